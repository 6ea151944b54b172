"""`ocgl replay`: sends a graph to a service as a stream, to measure the service's accuracy and speed."""

from typing import Annotated, Literal

from typer import Argument, Option

from ocgl.cli.confirmation import Yes, confirm
from ocgl.cli.dataset_argument import DATASET_HELP, ArrivalOrder, DefaultLabel, open_stream
from ocgl.cli.display import counted
from ocgl.cli.options import URL, Graph, Json, Url, connect, option_groups, status_if_exists
from ocgl.cli.replay_report import print_scores
from ocgl.cli.replay_run import DEFAULT_BATCH_SIZE, BatchSize, replay_and_score
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions


@option_groups
def replay(
    dataset: Annotated[str, Argument(help=DATASET_HELP)],
    table_options: TableOptions,
    url: Url = URL,
    graph: Graph = "default",
    order: ArrivalOrder = None,
    batch_size: BatchSize = DEFAULT_BATCH_SIZE,
    rate: Annotated[
        float | None, Option(min=0, help="Send this many nodes a second.  [default: no limit]")
    ] = None,
    label_delay: Annotated[int, Option(min=0, help="Send each label this many nodes after its node.")] = 0,
    transport: Annotated[
        Literal["http", "ws"], Option(help="Send the requests over HTTP, or over a WebSocket.")
    ] = "http",
    seed: Annotated[int, Option(min=0, help="The seed for the order, and for the choice of test nodes.")] = 0,
    default_label: DefaultLabel = None,
    as_json: Json = False,
    yes: Yes = False,
) -> None:
    """Send a graph to a service node by node, and score the answers.

    Each node is sent with its edges to earlier nodes. Use a new --graph for each run.
    """
    from ocgl.client.websocket import SocketClient

    with SocketClient(url, graph) if transport == "ws" else connect(url, graph) as client:
        status = status_if_exists(client)
        stream = open_stream(dataset, table_options, order, seed, default_label)
        if seed and stream.history:
            raise Refused(
                "A history is replayed in the order of its times and scored whole, so --seed decides nothing; "
                "leave it out, or set the model's seed with `ocgl graphs set --seed`."
            )
        if status and status["labelled"] and stream.dataset.from_table:
            raise Refused(
                f"The graph {quoted(graph)} has labels already, which could give the answers away; "
                "give --graph a new name."
            )
        if status and status["nodes"]:
            confirm(
                f"The graph {quoted(graph)} has {counted(status['nodes'], 'node')} already. A replay overwrites those "
                "with the same ids and teaches the model its own classes, so it is best given a new --graph.",
                yes,
            )
        print_scores(replay_and_score(stream, client, batch_size, label_delay, rate), as_json)
