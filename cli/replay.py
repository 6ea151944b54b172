"""`ocgl replay`: the load script, and the test on a user's own history."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ocgl.cli.display import note, print_table, progress
from ocgl.cli.options import URL, Graph, Json, Url, connect, reads_tables
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.reading import Reading

if TYPE_CHECKING:
    from ocgl.client.verbs import Verbs
    from ocgl.evaluation.replay import Replay
    from ocgl.streams.stream import Order, Stream

DATASET_HELP = "An .npz file, a public graph's name, synthetic[:nodes=N,features=N], or a table of your own."
BatchSize = Annotated[int, Option(min=1, max=limits.NODES, help="Nodes in a request, labelled or not.")]
Rate = Annotated[float | None, Option(min=0, help="Nodes a second.  [default: as fast as it goes]")]
DefaultLabel = Annotated[str | None, Option(help="The label of a table's rows that have none.")]
_ENOUGH = 100  # answers, before an accuracy means something
_TITLES = {
    "on_arrival": "accuracy on arrival",
    "balanced_on_arrival": "balanced accuracy on arrival",
    "auc_on_arrival": "ROC AUC on arrival",
    "average_precision_on_arrival": "average precision on arrival",
    "accuracy": "accuracy at the end",
    "aa": "the same, as a mean over tasks",
}


@reads_tables
def replay(
    dataset: Annotated[str, Argument(help=DATASET_HELP)],
    reading: Reading,
    url: Url = URL,
    graph: Graph = "default",
    order: Annotated[
        Literal["class", "time", "random"] | None, Option(help="[default: time for a table, else class]")
    ] = None,
    batch_size: BatchSize = 50,
    rate: Rate = None,
    label_delay: Annotated[int, Option(min=0, help="Send each label this many nodes after its node.")] = 0,
    transport: Literal["http", "ws"] = "http",
    seed: Annotated[int, Option(min=0, help="For the order and the split.")] = 0,
    default_label: DefaultLabel = None,
    as_json: Json = False,
) -> None:
    """Send a graph to a service node by node, and score the answers."""
    from ocgl.cli.load import graph_status
    from ocgl.client.websocket import SocketClient

    with SocketClient(url, graph) if transport == "ws" else connect(url, graph) as client:
        status = graph_status(client)
        stream = open_stream(dataset, reading, order, seed, default_label)
        if status and status["labelled"]:
            used = f"The graph {quoted(graph)} has labels already"
            if stream.dataset.names is not None:
                raise Refused(f"{used}, which could give the answers away; give --graph a new name.")
            note(f"{used}, so the scores are not those of a first pass.")
        print_scores(scored(stream, client, batch_size, label_delay, rate), as_json)


def open_stream(
    dataset: str, reading: Reading, order: "Order | None", seed: int, default_label: str | None = None
) -> "Stream":
    from ocgl.cli.load import checked_table, warn
    from ocgl.streams.datasets import is_table, load
    from ocgl.streams.history import table_dataset
    from ocgl.streams.stream import Stream

    if is_table(dataset):
        warn(table := checked_table(dataset, reading))
        return Stream(table_dataset(table, default_label), order or "time", seed)
    check_no_reading(dataset, reading, default_label)
    return Stream(load(dataset), order or "class", seed)


def check_no_reading(dataset: str, reading: Reading, default_label: str | None) -> None:
    if reading != Reading() or default_label:
        raise Refused(f"The options for reading a table don't apply to {quoted(dataset)}.")


def evaluate_table(
    reading: Reading,
    default_label: str | None,
    learners: list[str] | None,
    device: str,
    as_json: bool,
    **given: Any,
) -> None:
    """`ocgl evaluate` on a user's table: the same replay, into a graph in this process."""
    from ocgl.local import LocalGraph

    settings = {name: given.pop(name) for name in ("options", "fanout", "seed") if name in given}
    dataset, order, (batch_size,) = (
        given.pop("dataset"),
        given.pop("order", None),
        given.pop("batch_sizes", [50]),
    )
    if given:
        raise Refused(
            f"--{min(given).replace('_', '-')} is for the papers' protocols, not for a table of your own."
        )
    graphs = {
        name: LocalGraph(device=device, learner=name, **settings) for name in learners or ["closed-form"]
    }
    stream = open_stream(dataset, reading, order, settings.get("seed", 0), default_label)
    for name, graph in graphs.items():
        if len(graphs) > 1 and not as_json:
            print(f"\n{name}")
        print_scores(scored(stream, graph, batch_size) | {"learner": name}, as_json)


def scored(
    stream: "Stream",
    graph: "Verbs",
    batch_size: int,
    label_delay: int = 0,
    rate: float | None = None,
    watch: "Callable[[Replay], None] | None" = None,
) -> dict[str, Any]:
    """
    A table of the user's own is replayed a second time, in this process and without its edges.
    `watch` is called after each batch of the first replay, and shows the progress in its own way.
    """
    from ocgl.evaluation.replay import Replay

    def scores(
        run: "Replay", title: str, rate: float | None, watch: "Callable[[Replay], None] | None" = None
    ) -> dict[str, Any]:
        with progress(title, len(stream.dataset), shown=not watch) as advance:
            done = 0
            for _ in run.run(batch_size, label_delay, rate):
                if watch:
                    watch(run)
                    continue
                remark = f"accuracy on arrival {run.hits / run.tries:.1%}" if run.tries >= _ENOUGH else ""
                advance(run.sent - done, remark)
                done = run.sent
        return run.on_arrival() | ({} if stream.history else run.at_the_end())

    run = Replay(stream, graph.send)
    report = {"dataset": stream.dataset.name, **scores(run, "Replaying", rate, watch), **run.speed()}
    if stream.dataset.names is not None:
        from ocgl.local import LocalGraph

        alone = LocalGraph(**graph.status()["settings"])  # type: ignore[arg-type]
        report["features_only"] = scores(Replay(stream, alone.send, edges=False), "Features only", None)
    return report


def print_scores(report: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(report), flush=True)
        return
    columns = [report, *filter(None, [report.get("features_only")])]
    rows = [["", "with edges", "features only"]] if len(columns) > 1 else []
    for name, title in _TITLES.items():
        if report.get(name) is not None:
            rows.append([title, *(_percent(column.get(name)) for column in columns)])
    print_table(rows)
    if len(columns) > 1:
        print(f"Scored on arrival: {report['scored']:,} rows\n")
        if "thresholds" in report:
            _print_thresholds(report)
    latency = report["latency_ms"]
    print(
        f"{report['nodes']:,} nodes in {report['seconds']:.1f} s, {report['nodes_per_second']:,.0f} a second; "
        f"a request took {latency['p50']:.1f} ms (median), {latency['p99']:.1f} ms (p99)",
        flush=True,
    )


def _print_thresholds(report: dict[str, Any]) -> None:
    names = ("flagged", "precision", "recall")
    rows = [[f"probability of {quoted(report['rare_class'])}", *names]]
    for row in report["thresholds"]:
        rows.append([f"{row['threshold']} or more", *(_percent(row[name]) for name in names)])
    print_table(rows)
    print()


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"
