"""Plain counters of an engine's work, read when the metrics are scraped. No answer depends on them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import wraps
from time import perf_counter
from typing import Any, TypeVar, cast

from ocgl.schema.event import Event

F = TypeVar("F", bound=Callable[..., Any])
SIZES = (1, 4, 16, 64, 256, 1_024, 4_096, 16_384)


class WorkCounters:
    def __init__(self) -> None:
        self.seconds = {"sampling": 0.0, "predicting": 0.0, "learning": 0.0}  # the last two contain the first
        self.expired = self.defaulted = 0  # nodes
        # For each kind of event: how many had up to each of `SIZES` items, or more; then all their items.
        self.batches: dict[str, list[int]] = defaultdict(lambda: [0] * (len(SIZES) + 2))

    def count(self, event: Event) -> None:
        size, batches = len(event.ids) or len(event.edges), self.batches[event.op]
        batches[bisect_left(SIZES, size)] += 1
        batches[-1] += size

    def learning(self, slices: Iterator[None]) -> Iterator[None]:
        """Times the slices, and not what runs between them."""
        began = perf_counter()
        for _ in slices:
            self.seconds["learning"] += perf_counter() - began
            yield
            began = perf_counter()
        self.seconds["learning"] += perf_counter() - began


def timed(stage: str) -> Callable[[F], F]:
    """For the methods of an object that has a `counters`."""

    def decorate(method: F) -> F:
        @wraps(method)
        def run(self: Any, *args: Any, **named: Any) -> Any:
            began = perf_counter()
            result = method(self, *args, **named)
            self.counters.seconds[stage] += perf_counter() - began
            return result

        return cast(F, run)

    return decorate
