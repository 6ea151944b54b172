"""`PackedIds`, which holds the ends of a large request's edges as JSON text."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import orjson


@dataclass(frozen=True, slots=True)
class PackedIds(Collection[str]):
    """Ids in runs of JSON text, which are decoded one run at a time.

    As strings, two million ids would take ten times the memory, and encoding or freeing them would be one long call
    that no other thread can interrupt.

    Example:
        >>> ids = PackedIds.joined([PackedIds.of(["a", 7]), PackedIds.of(["b"])])
        >>> len(ids), list(ids)
        (3, ['a', '7', 'b'])
    """

    runs: list[bytes]  # each is the items of a list of strings, without the brackets; none is empty
    count: int

    @staticmethod
    def of(ids: Iterable[str | int]) -> "PackedIds":
        """Pack ids as one run. An integer becomes its digits."""
        texts = list(map(str, ids))
        return PackedIds([orjson.dumps(texts)[1:-1]] if texts else [], len(texts))

    @staticmethod
    def joined(parts: Iterable["PackedIds"]) -> "PackedIds":
        """Return the ids of several parts in order, without decoding them."""
        runs, count = [], 0
        for part in parts:
            runs += part.runs
            count += part.count
        return PackedIds(runs, count)

    def json_parts(self) -> list[bytes]:
        """Return the parts of the ids' JSON list, so that the caller can join them into a larger text."""
        return [b"[", *[part for run in self.runs for part in (b",", run)][1:], b"]"]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        for run in self.runs:
            yield from orjson.loads(b"[%b]" % run)

    def __contains__(self, node: object) -> bool:
        return any(node == each for each in self)
