"""The DATASET argument of `replay`, `evaluate` and `demo`: a graph's name, or a user's own table."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from ocgl.cli.table_check import checked_table, print_warnings
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.streams.stream import Order, Stream

DATASET_HELP = (
    "The graph to use: a table of your own, an .npz file, the name of a public graph such as cora, or "
    "synthetic[:nodes=N,features=N] for a generated one."
)
DefaultLabel = Annotated[str | None, Option(help="Give this label to the rows of a table that have none.")]


def open_stream(
    dataset: str,
    table_options: TableOptions,
    order: "Order | None",
    seed: int,
    default_label: str | None = None,
) -> "Stream":
    """Reads or generates the graph. Without an `order`, a table arrives by time and any other graph by class."""
    from ocgl.streams.datasets.loading import is_table, load
    from ocgl.streams.stream import Stream
    from ocgl.streams.tables.to_dataset import table_dataset

    if is_table(dataset):
        _require_time_order(table_options, order)
        table = checked_table(dataset, table_options)
        _require_time_order(table.options, order)  # the file's header may have named the column
        print_warnings(table)
        return Stream(table_dataset(table, default_label), order or "time", seed)
    refuse_table_options(dataset, table_options, default_label)
    return Stream(load(dataset), order or "class", seed)


def _require_time_order(options: TableOptions, order: str | None) -> None:
    if options.label_time_column and order not in (None, "time"):
        raise Refused(
            f"With --order {order}, labels can't wait for their times; "
            f"use --order time, or give {quoted(options.label_time_column)} to --ignore and to no other option."
        )


def refuse_table_options(dataset: str, table_options: TableOptions, default_label: str | None) -> None:
    """Refuses the options that only a table has a use for, so that none is silently ignored."""
    if table_options != TableOptions() or default_label:
        raise Refused(f"The options for reading a table don't apply to {quoted(dataset)}.")
