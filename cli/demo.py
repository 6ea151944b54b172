"""`ocgl demo`: starts a service in a temporary folder, and replays a data set into it."""

import contextlib
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ocgl.cli.dataset_argument import DATASET_HELP, DefaultLabel, open_stream
from ocgl.cli.display import note
from ocgl.cli.options import Device, connect, option_groups
from ocgl.cli.replay_report import print_scores
from ocgl.cli.replay_run import DEFAULT_BATCH_SIZE, BatchSize, replay_and_score
from ocgl.schema.errors import Refused, printable
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.evaluation.replay import Replay

_HOST = "127.0.0.1"
_DEFAULT_PORT = 8000
_PACED_SECONDS = 20  # on a terminal the replay is slowed down, so that there is time to watch the console
_RATE_HELP = f"Nodes a second; 0 for no limit.  [default: all in {_PACED_SECONDS} s on a terminal]"
_LINES = 10  # in the chart
_BAR_WIDTH = 25  # characters for an accuracy of 100%


@option_groups
def demo(
    reading: TableOptions,
    dataset: Annotated[str, Argument(help=DATASET_HELP)] = "synthetic",
    port: Annotated[int | None, Option(min=1, max=65_535, help="[default: 8000, or a free one]")] = None,
    batch_size: BatchSize = DEFAULT_BATCH_SIZE,
    rate: Annotated[float | None, Option(min=0, help=_RATE_HELP)] = None,
    default_label: DefaultLabel = None,
    device: Device = "auto",
) -> None:
    """Start a service, replay a stream into it, and show the accuracy as it goes."""
    from ocgl.streams.datasets.loading import is_table

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM cleans up as Ctrl-C does
    # In random order the task stays equally hard throughout, so a rise in accuracy shows learning.
    stream = open_stream(dataset, reading, "time" if is_table(dataset) else "random", 0, default_label)
    note("Starting Redis, the API and a worker ...")
    with _temporary_service(port or _free_port(), device) as url, connect(url) as client:
        print(f"The console is at {url}/", flush=True)
        data = stream.dataset
        print(
            f"{printable(data.name)}: {len(data):,} nodes of {len(data.classes):,} classes arrive. The model "
            "starts from nothing, answers each\nnode at once, and learns from those that bring a label.\n",
            flush=True,
        )
        if rate is None and sys.stdout.isatty():
            rate = len(data) / _PACED_SECONDS
        report = replay_and_score(
            stream, client, batch_size, rate=rate, watch=_AccuracyChart(), device=device
        )
        print()
        if data.from_table:
            print_scores(report)
        elif (accuracy := report["accuracy"]) is not None:
            print(
                f"Asked again at the end, it gets {accuracy:.1f}% right of nodes whose labels it never saw."
            )
        if sys.stdin.isatty() and sys.stdout.isatty():
            note(f"Still serving at {url}/ until Ctrl-C, which also deletes the graph.")
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()


class _AccuracyChart:
    """Prints a line for each tenth of a replay, with the accuracy on arrival within that tenth."""

    def __init__(self) -> None:
        self.lines = 0  # printed so far
        self.hits = self.tries = 0  # the replay's counts of right and of scored predictions at the last line

    def __call__(self, run: "Replay") -> None:
        lines = _LINES * run.sent // len(run.dataset)
        if lines == self.lines or run.tries == self.tries:
            return
        if not self.lines:
            print("nodes so far  right on arrival")
        share = (run.hits - self.hits) / (run.tries - self.tries)
        print(f"{run.sent:>12,}  {share:>4.0%} {'#' * round(_BAR_WIDTH * share)}", flush=True)
        self.lines, self.hits, self.tries = lines, run.hits, run.tries


def _free_port() -> int:
    """Return the default port if it is free, and otherwise any free port."""
    try:
        probe = socket.create_server((_HOST, _DEFAULT_PORT))
    except OSError:
        probe = socket.create_server((_HOST, 0))
    with probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def _temporary_service(port: int, device: str) -> Iterator[str]:
    """Run `ocgl serve` in a temporary folder, and yield its URL once it is ready."""
    with (
        TemporaryDirectory(prefix="ocgl-demo-") as folder,
        (log := Path(folder) / "log").open("wb") as errors,
    ):
        options = ["--host", _HOST, "--port", str(port), "--data-dir", f"{folder}/data", "--redis-url", ""]
        command = [sys.executable, "-P", "-m", "ocgl.cli.main", "serve", *options, "--device", device]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as child:
            try:
                assert child.stdout
                if not child.stdout.readline():  # its one line says that it is ready
                    last = log.read_text().strip().rpartition("\n")[2]
                    raise Refused(f"The service didn't start: {last.removeprefix('ocgl: ')}")
                yield f"http://{_HOST}:{port}"
            finally:
                child.terminate()
