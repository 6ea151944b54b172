"""Runs a replay with a progress bar, and collects its scores in a report."""

from collections.abc import Callable, Iterable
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
_MIN_SCORED_TO_SHOW = 100  # nodes; with fewer, the accuracy beside the progress bar would be mostly noise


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
        graph: A client of a service, or a `LocalGraph`.
        batch_size: The number of nodes in a request.
        label_delay: Sends each label this many nodes after its own node.
        rate: The most nodes to send in a second.
        watch: Is called after each batch of the first replay, in place of the progress bar.
        device: Where the second replay runs.
    """
    from ocgl.evaluation.replay import Replay

    replay = Replay(stream, graph.send)
    batches = replay.run(batch_size, label_delay, rate)
    if watch:
        for _ in batches:
            watch(replay)
    else:
        _run_with_progress("Replaying", replay, batches)
    report = {"dataset": stream.dataset.name, **_scores(replay), **replay.speed()}
    if stream.dataset.from_table:
        from ocgl.local import LocalGraph

        edgeless = LocalGraph(device=device, **graph.status()["settings"])  # type: ignore[arg-type]
        replay = Replay(stream, edgeless.send, edges=False)
        _run_with_progress("Features only", replay, replay.run(batch_size, label_delay))
        report["features_only"] = _scores(replay)
    return report


def _run_with_progress(title: str, replay: "Replay", batches: Iterable[None]) -> None:
    with progress(title, len(replay.dataset)) as advance:
        shown = 0
        for _ in batches:
            remark = ""
            if replay.tries >= _MIN_SCORED_TO_SHOW:
                remark = f"accuracy on arrival {replay.hits / replay.tries:.1%}"
            advance(replay.sent - shown, remark)
            shown = replay.sent


def _scores(replay: "Replay") -> dict[str, Any]:
    """A history has no scores at the end, because by then the model has seen all of its labels."""
    return replay.on_arrival() | ({} if replay.stream.history else replay.at_the_end())
