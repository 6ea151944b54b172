"""What a graph has stored already, so that a command can tell what a file would change in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from ocgl.cli.consent import is_large_part
from ocgl.cli.display import some
from ocgl.client import Client, Status
from ocgl.schema import limits
from ocgl.schema.errors import quoted
from ocgl.schema.labels import Label, class_name


def id_pages(client: Client, label: Label | None = None) -> Iterator[list[str]]:
    """The ids of the graph's nodes, or of those with one label, a page at a time."""
    cursor: str | None = "0"
    while cursor is not None:
        page = client.page(label, cursor=cursor, limit=limits.NODES, ids_only=True)
        cursor = page["cursor"]
        yield [node["id"] for node in page["nodes"]]


class StoredNodes:
    """
    Which ids a graph has, and their classes. Each of the two is read from the service on its first use.

    An id is kept as its 64-bit hash, so a million nodes take about ten megabytes.
    """

    def __init__(self, client: Client, status: Status) -> None:
        self._client = client
        self.class_sizes = dict(zip(map(class_name, status["classes"]), status["class_sizes"], strict=True))

    def has(self, ids: Sequence[str]) -> list[bool]:
        """Whether the graph has each of these nodes."""
        return (_places(self._all, ids) >= 0).tolist()

    def classes(self, ids: Sequence[str]) -> list[str | None]:
        """The name of each node's class, or None if it has no label or is not stored."""
        (hashes, numbers), names = self._labelled, list(self.class_sizes)
        return [None if place < 0 else names[numbers[place]] for place in _places(hashes, ids).tolist()]

    def _hashes(self, label: Label | None) -> np.ndarray:
        return np.fromiter(map(hash, chain.from_iterable(id_pages(self._client, label))), np.int64)

    @cached_property
    def _all(self) -> np.ndarray:
        return np.sort(self._hashes(None))

    @cached_property
    def _labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The labelled nodes' hashes in ascending order, and the number of each one's class."""
        by_class = [self._hashes(name) for name in self.class_sizes]
        hashes = np.concatenate([np.empty(0, np.int64), *by_class])
        numbers = np.arange(len(by_class), dtype=np.int16).repeat(list(map(len, by_class)))
        order = hashes.argsort()
        return hashes[order], numbers[order]


def _places(hashes: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """Each id's place among ascending hashes, or -1."""
    wanted = np.fromiter(map(hash, ids), np.int64, len(ids))
    places = hashes.searchsorted(wanted)
    return np.where(hashes.searchsorted(wanted, "right") > places, places, -1)


class LabelChanges:
    """Counts how the labels of a file differ from the stored ones."""

    def __init__(self, stored: StoredNodes) -> None:
        self._stored = stored
        self.added = self.kept = 0
        self.overwritten: Counter[tuple[str, str | None]] = Counter()  # by the old class and the new

    def count(self, ids: Sequence[str], labels: Sequence[Label | None]) -> None:
        """Takes in some of the labels that would be sent. None withdraws a label."""
        for old, label in zip(self._stored.classes(ids), labels, strict=True):
            new = None if label is None else class_name(label)
            if old == new:
                self.kept += 1
            elif old is None:
                self.added += 1
            else:
                self.overwritten[old, new] += 1

    @property
    def is_drastic(self) -> bool:
        """Whether some class would lose a large part of its labels. A rare class is easily wiped out."""
        lost = Counter[str]()
        for (old, _), count in self.overwritten.items():
            lost[old] += count
        return any(is_large_part(count, self._stored.class_sizes[old]) for old, count in lost.items())

    def describe_overwritten(self) -> str:
        """For example: `3 stored labels (2 from 'ok' to 'fraud', 1 from 'ok' to none)`."""
        pairs = (
            f"{count:,} from {quoted(old)} to {'none' if new is None else quoted(new)}"
            for (old, new), count in self.overwritten.most_common()
        )
        total = self.overwritten.total()
        return f"{total:,} stored label{'s' * (total != 1)} ({some(pairs, 3)})"
