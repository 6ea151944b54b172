"""Writes the warnings about things in a checked table that are valid, but probably not what the user meant."""

import shlex
import unicodedata
from collections.abc import Iterable, Iterator

from ocgl.schema.errors import quoted
from ocgl.schema.values import normalized
from ocgl.streams.tables.table import Table

_LOOKALIKES_SHOWN = 5  # the rest are only counted, so that the warnings fit on a screen


def likely_mistakes(table: Table, classes: Iterable[object] = (), graph: str = "GRAPH") -> Iterator[str]:
    """Yields warnings about edges that miss the table's rows, and labels that resemble another or one of `classes`."""
    yield from table.edge_warnings
    lookalikes = list(_lookalikes([*classes, *(label for label, _ in table.label_counts.most_common())]))
    for label, first in lookalikes[:_LOOKALIKES_SHOWN]:
        command = shlex.join(["ocgl", "graphs", "rename-class", graph, label, first])
        yield (
            f"{quoted(label)} and {quoted(first)} are two classes. "
            f"If they mean one, fix the file, or after loading run: {command}"
        )
    if rest := len(lookalikes[_LOOKALIKES_SHOWN:]):
        yield f"{rest:,} more {'label looks' if rest == 1 else 'labels look'} like another."


def _lookalikes(labels: list[object]) -> Iterator[tuple[str, str]]:
    """Yields each label with an earlier one from which it differs only in case, Unicode form or a final stop."""
    first_by_form: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if isinstance(label, str):
            form = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            first = first_by_form.setdefault(form, label)
            if normalized(first) != normalized(label):
                yield label, first
