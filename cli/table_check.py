"""Opens and checks a user's table for a command."""

import gc
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from ocgl.cli.display import progress
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.schema.labels import Label
    from ocgl.streams.tables.table import Table

# Allocations between two runs of the cycle collector. Rows hold no cycles, and at Python's default threshold
# the search for them takes a quarter of the time.
_GC_THRESHOLD = 100_000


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
