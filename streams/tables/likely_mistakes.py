"""Writes the warnings about things in a checked table that are valid, but probably not what the user meant."""

import shlex
import unicodedata
from collections.abc import Iterable, Iterator

from ocgl.schema.errors import quoted
from ocgl.schema.values import normalized
from ocgl.streams.tables.table import Table

_LOOKALIKES_SHOWN = 5  # the rest are only counted, so that the warnings fit on a screen


def likely_mistakes(table: Table, classes: Iterable[object] = (), graph: str = "GRAPH") -> Iterator[str]:
    """Yields warnings about the edge file, and about labels that resemble another or one of `classes`."""
    yield from table.edge_warnings
    for name, first in _lookalikes(table.edge_file.link_types if table.edge_file else ()):
        yield f"{quoted(name)} and {quoted(first)} are two types of link. If they mean one, fix the edge file."
    lookalikes = list(_lookalikes([*classes, *(label for label, _ in table.label_counts.most_common())]))
    for label, first in lookalikes[:_LOOKALIKES_SHOWN]:
        command = shlex.join(["ocgl", "graphs", "rename-class", graph, label, first])
        yield (
            f"{quoted(label)} and {quoted(first)} are two classes. "
            f"If they mean one, fix the file, or after loading run: {command}"
        )
    if rest := len(lookalikes[_LOOKALIKES_SHOWN:]):
        yield f"{rest:,} more {'label looks' if rest == 1 else 'labels look'} like another."


def _lookalikes(names: Iterable[object]) -> Iterator[tuple[str, str]]:
    """Yields each name with an earlier one from which it differs only in case, Unicode form or a final stop."""
    first_by_form: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if isinstance(name, str):
            form = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
            first = first_by_form.setdefault(form, name)
            if normalized(first) != normalized(name):
                yield name, first
