"""Counters of the work that an engine does. The metrics and the worker's pacing read them, but no answer does."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import wraps
from time import perf_counter
from typing import Any, TypeVar, cast

from ocgl.schema.event import Event

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
# The upper bounds of the histogram of batch sizes, in powers of four from a single node to a bulk load.
BATCH_BOUNDS = (1, 4, 16, 64, 256, 1_024, 4_096, 16_384)


class WorkCounters:
    """The time spent, the events handled and the nodes aged since an engine was created."""

    def __init__(self) -> None:
        # Sampling happens within predicting and learning, so its time is also part of theirs.
        self.seconds = {"sampling": 0.0, "predicting": 0.0, "learning": 0.0}
        self.expired = 0  # nodes that the retention deleted
        self.defaulted = 0  # nodes that got the default label
        # For each op: the events in each bucket of `BATCH_BOUNDS`, the larger events, and the sum of all sizes.
        self.batches: dict[str, list[int]] = defaultdict(lambda: [0] * (len(BATCH_BOUNDS) + 2))

    def count(self, event: Event) -> None:
        """Add an event to its op's histogram. Its size is its number of ids or, without any, of edges."""
        size, batches = len(event.ids) or len(event.edges), self.batches[event.op]
        batches[bisect_left(BATCH_BOUNDS, size)] += 1
        batches[-1] += size

    def events(self, op: str) -> int:
        """Return how many events with this op have been counted."""
        return sum(self.batches[op][:-1])

    def learning(self, slices: Iterator[T]) -> Iterator[T]:
        """Pass sliced work through and count its time as learning, without the pauses between its slices."""
        began = perf_counter()
        for each in slices:
            self.seconds["learning"] += perf_counter() - began
            yield each
            began = perf_counter()
        self.seconds["learning"] += perf_counter() - began


def time_spent(stage: str) -> Callable[[F], F]:
    """Return a decorator that adds a method's run time to `self.counters.seconds[stage]`."""

    def decorate(method: F) -> F:
        @wraps(method)
        def run(self: Any, *args: Any, **named: Any) -> Any:
            began = perf_counter()
            result = method(self, *args, **named)
            self.counters.seconds[stage] += perf_counter() - began
            return result

        return cast(F, run)

    return decorate
