"""Sliced work is a generator that yields wherever it may be paused, and returns its result at the end."""

from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

T = TypeVar("T")


def run_to_end(slices: Generator[None, None, T]) -> T:
    """Run sliced work without pausing, and return its result."""
    while True:
        try:
            next(slices)
        except StopIteration as stop:
            return stop.value


def for_as_long_as(wanted: Callable[[], bool], slices: Iterator[T]) -> Iterator[T]:
    """Pass sliced work through, and give it up if it is no longer `wanted` when its next slice is due."""
    if wanted():
        for each in slices:
            yield each
            if not wanted():
                return
