"""Runs a replay with a progress bar, and collects its scores in a report."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ocgl.cli.display import progress
from ocgl.schema import limits

if TYPE_CHECKING:
    from ocgl.client.verbs import Verbs
    from ocgl.evaluation.replay import Replay
    from ocgl.streams.stream import Stream

BatchSize = Annotated[
    int, Option(min=1, max=limits.NODES, help="The number of nodes in a request, labelled or not.")
]
DEFAULT_BATCH_SIZE = 50


def replay_and_score(
    stream: "Stream",
    graph: "Verbs",
    batch_size: int,
    label_delay: int = 0,
    rate: float | None = None,
    watch: "Callable[[Replay], None] | None" = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Replays a stream into a graph, and returns the report that `ocgl replay --json` prints.

    A user's table is then replayed again without its edges, to show what they add. That second replay goes
    into a new graph with the same settings, in this process.

    Args:
        stream: The nodes to send.
        graph: A client of a service.
        batch_size: The number of nodes in a request.
        label_delay: Sends each label this many nodes after its own node.
        rate: The most nodes to send in a second.
        watch: Is called after each batch of the first replay, in place of the progress bar.
        device: Where the second replay runs.
    """
    from ocgl.evaluation.replay import Replay

    replay = Replay(stream, graph.send)
    if watch:
        for _ in replay.run(batch_size, label_delay, rate):
            watch(replay)
    else:
        replay.run_to_end("Replaying", progress, batch_size, label_delay, rate)
    report = replay.report()
    if stream.dataset.from_table:
        from ocgl.local import LocalGraph

        edgeless = LocalGraph(device=device, **graph.status()["settings"])  # type: ignore[arg-type]
        replay = Replay(stream, edgeless.send, edges=False)
        replay.run_to_end("Features only", progress, batch_size, label_delay)
        report["features_only"] = replay.scores()
    return report
