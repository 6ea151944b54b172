"""Keeps child processes running, and takes them along when it goes."""

import ctypes
import logging
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ocgl.service.process.startup_gate import StartupGate

log = logging.getLogger(__name__)
REFUSED = 1  # the status of a child that has said why it can't run
_STOP_SECONDS = 30
_RESTART_SECONDS = 1  # the least between two starts of a child
_PR_SET_PDEATHSIG = 1


def _prepare_child() -> None:
    """Its files are private, and it is stopped when the supervisor dies."""
    os.umask(0o077)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


@dataclass
class Child:
    name: str
    command: Sequence[str]
    folder: Path | None = None
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    descriptors: Sequence[int] = ()
    advice: str = ""  # for when it ends
    trial: float = 30  # seconds after the first start within which `REFUSED` ends the service
    starts: int = 0

    def start(self) -> None:
        self.starts += 1
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            self.command,
            cwd=self.folder,
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            pass_fds=self.descriptors,
            start_new_session=True,  # Ctrl-C reaches the supervisor alone, which stops the children in order
            preexec_fn=_prepare_child,
        )

    @property
    def age(self) -> float:
        return time.monotonic() - self.started

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@dataclass(frozen=True)
class Opening:
    """The gate that a worker opens once it can answer, and the line to print then."""

    gate: StartupGate
    worker: Child
    message: str


def _signals() -> int:
    """A descriptor that gives each signal's number as a byte, whichever thread the signal came to."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    handled = [signal.SIGCHLD, signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        handled.append(signal.SIGHUP)
    for number in handled:
        signal.signal(number, lambda number, frame: None)
    return reading


def supervise(children: Sequence[Child], opening: Opening | None = None) -> int:
    """Until a signal comes, or a child can't run at all. They stop in reverse order. Returns a status."""
    signals = _signals()
    try:
        for child in children:
            child.start()
        while True:
            if opening and opening.gate.reading in select.select([signals, opening.gate.reading], [], [])[0]:
                print(opening.message, flush=True)
                opening = None
            if os.read(signals, 1)[0] != signal.SIGCHLD:
                return 0
            for child in children:
                if (status := child.process.poll()) is None:
                    continue
                if status == REFUSED and child.starts == 1 and child.age < child.trial:
                    if child.advice:
                        print(f"ocgl: {child.advice}", file=sys.stderr)
                    return REFUSED
                if opening and child is opening.worker:
                    # A stored graph may end the worker at every start, and only the API can delete it.
                    log.warning("The worker ended before it was ready, so the API opens without it")
                    opening.gate.open()
                    opening = None
                what = child.advice or f"The {child.name} ended with status {status}."
                log.warning("%s Starting it again.", what)
                time.sleep(max(_RESTART_SECONDS - child.age, 0))
                child.start()
    finally:
        for child in reversed(children):
            if child.starts:
                child.stop()
