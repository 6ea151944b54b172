"""Lists the nodes that a graph has stored, so that a command can tell what a file would change."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ocgl.client import Client, Status
from ocgl.schema import limits
from ocgl.schema.labels import Label, class_name
from ocgl.schema.values import text_key


def stored_types(status: Status | None) -> dict[str, str]:
    """Returns the type of each of a graph's named features, and of each text under its `values.text_key`."""
    features = status["features"] if status else None
    types = features if isinstance(features, dict) else {}
    # The status adds " (text)" to the name of a text if a feature has that name too.
    return {
        text_key(name.removesuffix(" (text)")) if kind == "text" else name: kind
        for name, kind in types.items()
    }


def node_pages(client: Client, ids_only: bool, **filters: Any) -> Iterator[Sequence[Mapping[str, Any]]]:
    """Yields the graph's nodes, in pages of the largest size. `filters` are those of `Client.page`."""
    limit = limits.NODES if ids_only else limits.PAGE_NODES
    cursor: str | None = "0"
    while cursor is not None:
        page = client.page(cursor=cursor, limit=limit, ids_only=ids_only, **filters)
        cursor = page["cursor"]
        yield page["nodes"]


class StoredNodes:
    """Knows which ids a graph has, and their classes. Each list is fetched from the service on its first use.

    An id is kept as its 64-bit hash, so a million nodes take about ten megabytes.
    """

    def __init__(self, client: Client, status: Status) -> None:
        self._client = client
        default = status["settings"]["default_label"]  # type: ignore[index]
        self.default_class = class_name(default["label"]) if default else None
        self.class_sizes = dict(zip(map(class_name, status["classes"]), status["class_sizes"], strict=True))

    def has(self, ids: Sequence[str]) -> list[bool]:
        """Whether the graph has each of these nodes."""
        return (_find(self._all_hashes, ids) >= 0).tolist()

    def classes(self, ids: Sequence[str]) -> list[str | None]:
        """Returns the name of each node's class, or None if it has no label or is not stored."""
        hashes, class_numbers = self._labelled
        names = list(self.class_sizes)
        return [None if index < 0 else names[class_numbers[index]] for index in _find(hashes, ids).tolist()]

    def _fetch_hashes(self, label: Label | None) -> np.ndarray:
        nodes = chain.from_iterable(node_pages(self._client, ids_only=True, label=label))
        return np.fromiter((hash(node["id"]) for node in nodes), np.int64)

    @cached_property
    def _all_hashes(self) -> np.ndarray:
        return np.sort(self._fetch_hashes(None))

    @cached_property
    def _labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The labelled nodes' hashes in ascending order, and the number of each one's class."""
        by_class = [self._fetch_hashes(name) for name in self.class_sizes]
        hashes = np.concatenate([np.empty(0, np.int64), *by_class])
        numbers = np.arange(len(by_class), dtype=np.int16).repeat(list(map(len, by_class)))
        order = hashes.argsort()
        return hashes[order], numbers[order]


def _find(hashes: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """Returns the index of each id's hash among the sorted `hashes`, or -1 if it isn't there."""
    wanted = np.fromiter(map(hash, ids), np.int64, len(ids))
    indices = hashes.searchsorted(wanted)
    return np.where(hashes.searchsorted(wanted, "right") > indices, indices, -1)
