"""The DATASET argument of `replay`, `evaluate` and `demo`: a graph's name, or a user's own table."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ocgl.cli.display import progress, warnings_as_notes
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.streams.stream import Order, Stream

DATASET_HELP = (
    "The graph to use: a table of your own, an .npz file, a PyG graph in a .pt file, the name of a public "
    "graph such as cora, or synthetic[:nodes=N,features=N] for a generated one."
)
ArrivalOrder = Annotated[
    Literal["class", "time", "random"] | None,
    Option(help="The order in which the nodes arrive.  [default: time for a table, else class]"),
]
DefaultLabel = Annotated[str | None, Option(help="Give this label to the rows of a table that have none.")]


def open_stream(
    dataset: str,
    table_options: TableOptions,
    order: "Order | None",
    seed: int,
    default_label: str | None = None,
) -> "Stream":
    """Reads or generates the graph. Without an `order`, a table arrives by time and any other graph by class."""
    from ocgl.evaluation.sources import open_table
    from ocgl.streams.datasets.loading import is_table, load
    from ocgl.streams.stream import Stream
    from ocgl.streams.tables.to_dataset import table_dataset

    if is_table(dataset):
        with warnings_as_notes():
            table = open_table(dataset, table_options, order, progress)
        return Stream(table_dataset(table, default_label), order or "time", seed)
    if table_options != TableOptions() or default_label:
        raise Refused(f"The options for reading a table don't apply to {quoted(dataset)}.")
    return Stream(load(dataset), order or "class", seed)
