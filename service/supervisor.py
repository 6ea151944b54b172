"""Keeps child processes running, and takes them along when it goes."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

log = logging.getLogger(__name__)
REFUSED = 1  # the status of a child that has said why it can't run
_STOP_SECONDS = 30
_PR_SET_PDEATHSIG = 1


def _tie_to_parent() -> None:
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
            preexec_fn=_tie_to_parent,
        )

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def supervise(children: Sequence[Child]) -> int:
    """Until a signal comes, or a child can't run at all. They stop in reverse order. Returns a status."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: signals.append(number))
    try:
        for child in children:
            child.start()
        while not signals:
            time.sleep(0.1)
            for child in children:
                if (status := child.process.poll()) is None or time.monotonic() - child.started < 1:
                    continue
                if status == REFUSED and child.starts == 1 and time.monotonic() - child.started < child.trial:
                    if child.advice:
                        print(f"ocgl: {child.advice}", file=sys.stderr)
                    return REFUSED
                what = child.advice or f"The {child.name} ended with status {status}."
                log.warning("%s Starting it again.", what)
                child.start()
        return 0
    finally:
        for child in reversed(children):
            if child.starts:
                child.stop()
