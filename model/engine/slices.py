"""Sliced work is a generator that yields wherever it may be paused, and returns its result at the end."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")


def run_to_end(slices: Generator[None, None, T]) -> T:
    """Run sliced work without pausing, and return its result."""
    while True:
        try:
            next(slices)
        except StopIteration as stop:
            return stop.value
