"""A data set as it would have arrived: a split, an order, tasks, and batches of events."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor
from typing import Literal

import numpy as np
from scipy import sparse

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes

Order = Literal["class", "time", "random"]
TRAIN, VALIDATION, TEST = 0, 1, 2
SHARES = (0.6, 0.2, 0.2)
PERIODS = 5  # the tasks of a stream that isn't ordered by class


@dataclass(frozen=True, slots=True)
class Batch:
    task: int
    nodes: Nodes
    event: Event  # the nodes, their edges to earlier nodes, and the labels that come with them
    late: Event | None  # the delayed labels that are due after it


class Stream:
    """
    `order` lists the nodes as they arrive, and `tasks` cuts it into consecutive parts: two classes
    each in class order, else five equal periods. `split` and `task` have an entry for each node.
    """

    def __init__(
        self,
        dataset: Dataset,
        order: Order = "class",
        seed: int = 0,
        classes_per_task: int = 2,
        whole: bool = False,  # classes that are too few for a task of their own join the last
    ) -> None:
        self.dataset = dataset
        count, labels = len(dataset), dataset.labels
        rng = np.random.default_rng(seed)
        self.split = _split(labels, rng)
        self.order = rng.permutation(count)
        self.history = dataset.history and order == "time"
        if self.history:
            self.split, self.order = np.where(labels < 0, UNLABELLED, TRAIN), np.arange(count)
        if order == "time":
            if dataset.times is None:
                raise Refused(f"{dataset.name} has no times; use --order class or random.")
            self.order = self.order[np.argsort(dataset.times[self.order], kind="stable")]
        if order == "class":
            tasks = max(1, (floor if whole else ceil)(len(dataset.classes) / classes_per_task))
            self.task = np.where(labels < 0, rng.integers(tasks, size=count), labels // classes_per_task)
            self.task = np.minimum(self.task, tasks - 1)
            self.order = self.order[np.argsort(self.task[self.order], kind="stable")]
        else:
            self.task = np.empty(count, np.int64)
            self.task[self.order] = np.arange(count) * min(PERIODS, count) // count
        self._bounds = np.searchsorted(self.task[self.order], np.arange(self.task.max() + 2)).tolist()
        self.tasks = [self.order[start:end] for start, end in pairwise(self._bounds)]
        self._label_times = dataset.label_times if order == "time" else None
        self._earlier = _earlier(dataset, self.order)

    def nodes(self, part: int, task: int | None = None) -> Nodes:
        """The TRAIN, VALIDATION or TEST nodes of one task or of all, in their order of arrival."""
        nodes = self.order if task is None else self.tasks[task]
        return nodes[self.split[nodes] == part]

    def batches(self, size: int, label_delay: int = 0, task: int | None = None) -> Iterator[Batch]:
        """
        The batches of one task or of all; none spans two tasks. A training node's label comes with
        it, or `label_delay` nodes later. Labels that are due after the last node are not sent.
        """
        dataset = self.dataset
        delayed = bool(label_delay) or self._label_times is not None
        taught, due = self._due(label_delay)
        for number in range(len(self.tasks)) if task is None else [task]:
            first, last = self._bounds[number : number + 2]
            for start, end in pairwise([*self._starts(first, last, size), last]):
                late = None
                if delayed and len(nodes := taught[slice(*np.searchsorted(due, [start, end]))]):
                    late = Event("labels", dataset.ids(nodes), labels=dataset.labels_of(nodes))
                yield Batch(number, self.order[start:end], self._event(start, end, not delayed), late)

    def _due(self, label_delay: int) -> tuple[Nodes, Nodes]:
        """The training nodes, and the places in the order after which their labels come, soonest first."""
        places = np.flatnonzero(self.split[self.order] == TRAIN)
        taught, due, times = self.order[places], places + label_delay, self.dataset.times
        if times is not None and self._label_times is not None:
            due = np.maximum(due, np.searchsorted(times[self.order], self._label_times[taught], "right") - 1)
        soonest = np.argsort(due, kind="stable")
        return taught[soonest], due[soonest]

    def _starts(self, first: int, last: int, size: int) -> Iterator[int]:
        """In a history, a batch ends before a node that would show in the neighbourhood of one in it."""
        if not self.history:
            yield from range(first, last, size)
            return
        start, near = first - size, set[int]()
        bounds, earlier = self._earlier.indptr.tolist(), self._earlier.indices
        for place in range(first, last):
            neighbors = earlier[bounds[place] : bounds[place + 1]].tolist()
            if place - start == size or not near.isdisjoint(neighbors):
                start, near = place, set()
                yield start
            near.update(neighbors, [int(self.order[place])])

    def _event(self, start: int, end: int, labelled: bool) -> Event:
        dataset, nodes = self.dataset, self.order[start:end]
        starts = self._earlier.indptr[start : end + 1]
        others, places = np.unique(self._earlier.indices[starts[0] : starts[-1]], return_inverse=True)
        edges = np.empty((len(places), 2), np.int32)
        edges[:, 0], edges[:, 1] = np.arange(len(nodes)).repeat(np.diff(starts)), places + len(nodes)
        taught = (self.split[nodes] == TRAIN) & labelled
        labels = zip(dataset.labels_of(nodes), taught.tolist(), strict=True) if taught.any() else ()
        return Event(
            "nodes",
            dataset.ids(nodes),
            dataset.features(nodes),
            [label if sent else None for label, sent in labels],
            dataset.times[nodes].tolist() if self.history and dataset.times is not None else (),
            dataset.ids(others),
            edges,
            kinds=() if dataset.kinds is None else dataset.kinds[nodes].tolist(),
        )


def _split(labels: Nodes, rng: np.random.Generator) -> Nodes:
    """Each class in the same shares. A node without a label is in no part."""
    shuffled = rng.permutation(len(labels))
    nodes = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, firsts, sizes = np.unique(labels[nodes], return_index=True, return_counts=True)
    share = (np.arange(len(nodes)) - firsts.repeat(sizes) + 0.5) / sizes.repeat(sizes)
    split = np.empty(len(labels), np.int8)
    split[nodes] = np.searchsorted(np.cumsum(SHARES), share)
    split[labels == UNLABELLED] = UNLABELLED
    return split


def _earlier(dataset: Dataset, order: Nodes) -> sparse.csr_array:
    """[place in the order, node]: the neighbours that were there first. Hubs always were."""
    places = np.full(len(dataset) + dataset.hubs, -1, np.int32)
    places[order] = np.arange(len(order))
    one, other = dataset.edges.T
    later = np.maximum(places[one], places[other])
    earlier = np.where(places[one] == later, other, one)
    return sparse.csr_array((np.ones(len(later), bool), (later, earlier)), (len(order), len(places)))
