"""Opens and checks a user's table for a command, and warns of what is valid but seldom meant."""

import gc
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from ocgl.cli.display import counted, note, progress
from ocgl.schema.errors import quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.schema.labels import Label
    from ocgl.streams.tables.table import Table

# Allocations between two runs of the cycle collector. Rows hold no cycles, and at Python's default threshold
# the search for them takes a quarter of the time.
_GC_THRESHOLD = 100_000
_LOOKALIKES_SHOWN = 5  # the rest are only counted, so that the warnings fit on a screen


def checked_table(
    path: str,
    options: TableOptions,
    stored_types: Mapping[str, str] | None = None,
    classes: Collection["Label"] = (),
    refuse_predictions: bool = False,
) -> "Table":
    """Opens a table, and checks every row behind a progress bar.

    `stored_types` and `classes` are those of the graph that the table is for. With `refuse_predictions`, a
    sheet of predictions is refused.
    """
    from ocgl.streams.tables import prediction_sheet
    from ocgl.streams.tables.table import Table

    gc.set_threshold(_GC_THRESHOLD)
    table = Table(path, options, stored_types, classes)
    if refuse_predictions:
        telltale = prediction_sheet.telltale_column(table.column_names(), classes, options.label_column)
        if telltale:
            raise prediction_sheet.refusal(table.file.name, telltale)
    with progress("Checking") as advance:
        table.check(advance)
    return table


def print_warnings(table: "Table", classes: Iterable[object] = (), graph: str = "GRAPH") -> None:
    """Warns of edges that miss the table's rows, and of labels that look like another or like one of `classes`."""
    for warning in table.edge_warnings:
        note(f"Warning: {warning}")
    lookalikes = list(_lookalikes([*classes, *(label for label, _ in table.label_counts.most_common())]))
    for label, first in lookalikes[:_LOOKALIKES_SHOWN]:
        command = shlex.join(["ocgl", "graphs", "rename-class", graph, label, first])
        note(
            f"Warning: {quoted(label)} and {quoted(first)} are two classes. "
            f"If they mean one, fix the file, or after loading run: {command}"
        )
    if rest := lookalikes[_LOOKALIKES_SHOWN:]:
        note(f"Warning: {counted(len(rest), 'more label looks', 'more labels look')} like another.")


def _lookalikes(labels: list[object]) -> Iterator[tuple[str, str]]:
    """Yields each label with an earlier one from which it differs only in case, Unicode form or a final stop."""
    from ocgl.schema.values import normalized

    first_by_form: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if isinstance(label, str):
            form = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            first = first_by_form.setdefault(form, label)
            if normalized(first) != normalized(label):
                yield label, first
