"""Starts the child processes of `ocgl serve` and `ocgl api`, restarts those that end, and stops them all."""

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

logger = logging.getLogger(__name__)
REFUSED = 1  # the exit status of a child that has printed why it can't run
_STOP_SECONDS = 30  # between SIGTERM and SIGKILL; a worker needs most of it to hand its graphs over
_RESTART_SECONDS = 1  # the least time between two starts of a child, so that a crash loop doesn't use a core
_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>


def _prepare_child() -> None:
    """In a new child, make its files private, and on Linux have it get SIGTERM if the supervisor dies."""
    os.umask(0o077)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


@dataclass
class ChildProcess:
    """How to start one child process, and the process itself once it has been started."""

    name: str
    command: Sequence[str]
    folder: Path | None = None  # its working directory
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    descriptors: Sequence[int] = ()  # the open files that it inherits
    advice: str = ""  # shown when it ends, in place of its exit status
    # If it exits with `REFUSED` this soon after its first start, it is misconfigured, and the whole service ends.
    startup_seconds: float = 30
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
        """The seconds since its latest start."""
        return time.monotonic() - self.started

    def stop(self) -> None:
        """Ask the process to end, and kill it if it doesn't do so in time."""
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@dataclass(frozen=True)
class ReadyNotice:
    """The gate that a worker opens once it can answer, and the line to print then."""

    gate: StartupGate
    worker: ChildProcess
    message: str


def _signal_pipe() -> int:
    """Return a pipe from which each signal's number can be read as one byte, whichever thread received it."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    handled = [signal.SIGCHLD, signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        handled.append(signal.SIGHUP)
    for number in handled:
        signal.signal(number, lambda number, frame: None)
    return reading


def supervise(children: Sequence[ChildProcess], notice: ReadyNotice | None = None) -> int:
    """Keep the children running, and return the exit status for this process.

    It returns 0 after SIGINT, SIGTERM or SIGHUP, and `REFUSED` if a child can't run at all. The children start in
    the given order and stop in the reverse order, so the first one, such as Redis, outlives those that need it.
    """
    signals = _signal_pipe()
    try:
        for child in children:
            child.start()
        while True:
            if notice:
                readable, _, _ = select.select([signals, notice.gate.reading], [], [])
                if notice.gate.reading in readable:
                    print(notice.message, flush=True)
                    notice = None
            if os.read(signals, 1)[0] != signal.SIGCHLD:
                return 0
            for child in children:
                status = child.process.poll()
                if status is None:
                    continue
                if status == REFUSED and child.starts == 1 and child.age < child.startup_seconds:
                    if child.advice:
                        print(f"ocgl: {child.advice}", file=sys.stderr)
                    return REFUSED
                if notice and child is notice.worker:
                    # A stored graph may end the worker at every start, and only the API can delete it.
                    logger.warning("The worker ended before it was ready, so the API opens without it")
                    notice.gate.open()
                    notice = None
                cause = child.advice or f"The {child.name} ended with status {status}."
                logger.warning("%s Starting it again.", cause)
                time.sleep(max(_RESTART_SECONDS - child.age, 0))
                child.start()
    finally:
        for child in reversed(children):
            if child.starts:
                child.stop()
