"""Holds back the API processes of `ocgl serve` until its first worker can answer."""

import os
import select
from dataclasses import dataclass


@dataclass(frozen=True)
class StartupGate:
    """A pipe that the supervisor and its children share. It is open once anything has been written to it.

    No one reads from it, so it stays open, and a child that is started again doesn't wait.
    """

    reading: int  # the file descriptors of the pipe's two ends
    writing: int

    @property
    def is_open(self) -> bool:
        return bool(select.select([self.reading], [], [], 0)[0])

    def open(self) -> None:
        if not self.is_open:
            os.write(self.writing, b"!")

    def wait(self) -> None:
        """Block until the gate is open."""
        select.select([self.reading], [], [])
