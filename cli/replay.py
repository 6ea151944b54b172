"""`ocgl replay`: the load script, and the test on a user's own history."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ocgl.cli.consent import Yes, confirm
from ocgl.cli.display import progress
from ocgl.cli.options import URL, Graph, Json, Url, connect, reads_tables, status_if_there
from ocgl.cli.scores import print_scores
from ocgl.cli.tables import checked_table, warn
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.client.verbs import Verbs
    from ocgl.evaluation.replay import Replay
    from ocgl.streams.stream import Order, Stream

DATASET_HELP = "An .npz file, a public graph's name, synthetic[:nodes=N,features=N], or a table of your own."
BatchSize = Annotated[int, Option(min=1, max=limits.NODES, help="Nodes in a request, labelled or not.")]
DefaultLabel = Annotated[str | None, Option(help="The label of a table's rows that have none.")]
_ENOUGH = 100  # answers, before an accuracy means something


@reads_tables
def replay(
    dataset: Annotated[str, Argument(help=DATASET_HELP)],
    reading: TableOptions,
    url: Url = URL,
    graph: Graph = "default",
    order: Annotated[
        Literal["class", "time", "random"] | None, Option(help="[default: time for a table, else class]")
    ] = None,
    batch_size: BatchSize = 50,
    rate: Annotated[float | None, Option(min=0, help="Nodes a second.  [default: no limit]")] = None,
    label_delay: Annotated[int, Option(min=0, help="Send each label this many nodes after its node.")] = 0,
    transport: Literal["http", "ws"] = "http",
    seed: Annotated[int, Option(min=0, help="For the order and the split.")] = 0,
    default_label: DefaultLabel = None,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Send a graph to a service node by node, and score the answers."""
    from ocgl.client.websocket import SocketClient

    with SocketClient(url, graph) if transport == "ws" else connect(url, graph) as client:
        status = status_if_there(client)
        stream = open_stream(dataset, reading, order, seed, default_label)
        if status and status["labelled"] and stream.dataset.from_table:
            raise Refused(
                f"The graph {quoted(graph)} has labels already, which could give the answers away; "
                "give --graph a new name."
            )
        if status and status["nodes"]:
            confirm(
                f"The graph {quoted(graph)} has {status['nodes']:,} nodes already. A replay overwrites those "
                "with the same ids and teaches the model its own classes, so it is best given a new --graph.",
                yes,
            )
        print_scores(scored(stream, client, batch_size, label_delay, rate), as_json)


def open_stream(
    dataset: str, reading: TableOptions, order: "Order | None", seed: int, default_label: str | None = None
) -> "Stream":
    from ocgl.streams.datasets.loading import is_table, load
    from ocgl.streams.stream import Stream
    from ocgl.streams.tables.history import table_dataset

    if is_table(dataset):
        warn(table := checked_table(dataset, reading))
        return Stream(table_dataset(table, default_label), order or "time", seed)
    check_no_reading(dataset, reading, default_label)
    return Stream(load(dataset), order or "class", seed)


def check_no_reading(dataset: str, reading: TableOptions, default_label: str | None) -> None:
    if reading != TableOptions() or default_label:
        raise Refused(f"The options for reading a table don't apply to {quoted(dataset)}.")


def evaluate_table(
    reading: TableOptions,
    default_label: str | None,
    learners: list[str] | None,
    device: str,
    as_json: bool,
    **given: Any,
) -> None:
    """`ocgl evaluate` on a user's table: the same replay, into a graph in this process."""
    from ocgl.local import LocalGraph

    settings = {name: given.pop(name) for name in ("options", "fanout", "seed") if name in given}
    dataset, order = given.pop("dataset"), given.pop("order", None)
    (batch_size,) = given.pop("batch_sizes", [50])
    if given:
        option = min(given).replace("_", "-")
        raise Refused(f"--{option} is for the papers' protocols, not for a table of your own.")
    names = learners or ["closed-form"]
    graphs = {name: LocalGraph(device=device, learner=name, **settings) for name in names}
    stream = open_stream(dataset, reading, order, settings.get("seed", 0), default_label)
    for name, graph in graphs.items():
        if len(graphs) > 1 and not as_json:
            print(f"\n{name}")
        print_scores(scored(stream, graph, batch_size, device=device) | {"learner": name}, as_json)


def scored(
    stream: "Stream",
    graph: "Verbs",
    batch_size: int,
    label_delay: int = 0,
    rate: float | None = None,
    watch: "Callable[[Replay], None] | None" = None,
    device: str = "auto",
) -> dict[str, Any]:
    """
    A table of the user's own is replayed a second time without its edges, on `device` in this process.
    `watch` is called after each batch of the first replay, in place of a progress bar.
    """
    from ocgl.evaluation.replay import Replay

    run = Replay(stream, graph.send)
    if watch:
        for _ in run.run(batch_size, label_delay, rate):
            watch(run)
    else:
        _follow("Replaying", run, run.run(batch_size, label_delay, rate))
    report = {"dataset": stream.dataset.name, **_scores(run), **run.speed()}
    if stream.dataset.from_table:
        from ocgl.local import LocalGraph

        alone = LocalGraph(device=device, **graph.status()["settings"])  # type: ignore[arg-type]
        run = Replay(stream, alone.send, edges=False)
        _follow("Features only", run, run.run(batch_size, label_delay))
        report["features_only"] = _scores(run)
    return report


def _follow(title: str, run: "Replay", batches: Iterable[None]) -> None:
    with progress(title, len(run.dataset)) as advance:
        done = 0
        for _ in batches:
            remark = f"accuracy on arrival {run.hits / run.tries:.1%}" if run.tries >= _ENOUGH else ""
            advance(run.sent - done, remark)
            done = run.sent


def _scores(run: "Replay") -> dict[str, Any]:
    return run.on_arrival() | ({} if run.stream.history else run.at_the_end())
