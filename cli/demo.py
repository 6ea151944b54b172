"""`ocgl demo`: a service on a temporary folder, with a stream going into it."""

import contextlib
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from ocgl.cli.display import note
from ocgl.cli.options import connect, reads_tables
from ocgl.cli.replay import DATASET_HELP, BatchSize, Rate, open_stream, print_scores, scored
from ocgl.cli.serve import Device
from ocgl.schema.errors import Refused
from ocgl.streams.reading import Reading

HOST = "127.0.0.1"
_START_SECONDS = 300  # the first start compiles the graph's kernels


@reads_tables
def demo(
    reading: Reading,
    dataset: Annotated[str, Argument(help=DATASET_HELP)] = "synthetic",
    port: Annotated[
        int | None, Option(min=1, max=65_535, help="[default: 8000, or any that is free]")
    ] = None,
    batch_size: BatchSize = 50,
    rate: Rate = None,
    device: Device = "auto",
) -> None:
    """Start a service, replay a stream into it, and show the accuracy as it goes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stream = open_stream(dataset, reading, None, 0)
    note("Starting Redis, the API and a worker ...")
    with temporary_service(port or _free_port(), device) as url, connect(url) as client:
        print(f"The console is at {url}/", flush=True)
        note(
            f"Sending {stream.dataset.name}: {len(stream.dataset):,} nodes, {len(stream.dataset.classes)} classes"
        )
        print_scores(scored(stream, client, batch_size, rate=rate))
        if sys.stdin.isatty() and sys.stdout.isatty():
            note(f"Still serving at {url}/ until Ctrl-C, which also deletes the graph.")
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()


def _free_port() -> int:
    try:
        probe = socket.create_server((HOST, 8000))
    except OSError:
        probe = socket.create_server((HOST, 0))
    with probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def temporary_service(port: int, device: str) -> Iterator[str]:
    import httpx

    with (
        TemporaryDirectory(prefix="ocgl-demo-") as folder,
        (log := Path(folder) / "log").open("wb") as output,
    ):
        options = ["--host", HOST, "--port", str(port), "--data-dir", f"{folder}/data", "--redis-url", ""]
        command = [sys.executable, "-P", "-m", "ocgl.cli.main", "serve", *options, "--device", device]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        url, deadline = f"http://{HOST}:{port}", time.monotonic() + _START_SECONDS
        try:
            while child.poll() is None and time.monotonic() < deadline:
                # Only once the child has the port, or another program's answer could be taken for its own.
                with contextlib.suppress(httpx.TransportError):
                    if url in log.read_text() and httpx.get(f"{url}/readyz", trust_env=False).is_success:
                        break
                time.sleep(0.1)
            else:
                last = log.read_text().strip().rpartition("\n")[2]
                raise Refused(f"The service didn't start: {last.removeprefix('ocgl: ')}")
            yield url
        finally:
            child.terminate()
            child.wait()


def sample(
    days: Annotated[int, Option(min=1, max=36_500)] = 365,
    per_day: Annotated[int, Option(min=1, max=1_000_000, help="Orders a day.")] = 40,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Print a made-up shop's orders as CSV, to try `load` and `replay` on."""
    from ocgl.streams.orders import write_orders

    write_orders(sys.stdout, days, per_day, seed)
