"""Replays a data set as batches of events, as if its nodes were arriving one after another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, floor, isnan
from typing import Literal

import numpy as np
from scipy import sparse

from ocgl.schema.errors import Refused
from ocgl.schema.event import UNTYPED, Event
from ocgl.schema.operations import Op
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes

Order = Literal["class", "time", "random"]
TRAIN, VALIDATION, TEST = 0, 1, 2
SHARES = (0.6, 0.2, 0.2)  # of each class in those three parts, as in the papers
PERIODS = 5  # the tasks of a stream that isn't ordered by class, so that forgetting can still be measured
# In a history, a label waits for the end of a batch for at most this share of its own delay, counted in nodes. With no
# wait at all, most batches would have one node, and a replay would take several times as long.
_LABEL_SLACK = 0.1


@dataclass(frozen=True, slots=True)
class Batch:
    """The nodes that arrive in one request. Send `event`, and then `late` if there is one."""

    task: int
    nodes: Nodes
    event: Event  # the nodes, their edges with earlier nodes, and the labels that come with them
    late: Event | None  # the delayed labels that are due once these nodes have arrived


class Stream:
    """A data set's nodes in an order of arrival, cut into tasks and split into training, validation and test.

    Every node arrives, but only the training nodes' labels are ever sent. A user's history in time order
    is not split: all of its labelled nodes count as training nodes.

    Args:
        dataset: The graph.
        order: `class` sends a few classes at a time, in random order within them, and each such group is a
            task. `time` follows the data set's times, and `random` shuffles. Both make five tasks of equal size.
        seed: Decides the split and the random part of the order.
        classes_per_task: The number of classes in a task, in class order.
        whole: Whether classes that are too few for a full task join the last one, and don't form their own.

    Attributes:
        order: The nodes' numbers in their order of arrival.
        tasks: `order`, cut into one array for each task.
        task: Each node's task, [nodes].
        split: Each node's part, [nodes]: TRAIN, VALIDATION, TEST, or UNLABELLED for a node without a label.
        history: Whether this is a user's history in time order.

    Raises:
        Refused: The order is `time`, and the data set has no times.

    Example:
        >>> from ocgl.streams.datasets.loading import load
        >>> stream = Stream(load("synthetic:nodes=200,classes=4"), order="class")
        >>> [sorted(set(stream.dataset.labels_of(nodes))) for nodes in stream.tasks]
        [[0, 1], [2, 3]]
        >>> batch = next(stream.batches(50))
        >>> batch.task, len(batch.event.ids)
        (0, 50)
    """

    def __init__(
        self,
        dataset: Dataset,
        order: Order = "class",
        seed: int = 0,
        classes_per_task: int = 2,
        whole: bool = False,
    ) -> None:
        self.dataset = dataset
        count, labels = len(dataset), dataset.labels
        rng = np.random.default_rng(seed)
        self.split = _stratified_split(labels, rng)
        self.order = rng.permutation(count)
        self.history = dataset.history and order == "time"
        if self.history:  # rows with equal times keep the file's order
            self.split = np.where(labels < 0, UNLABELLED, TRAIN)
            self.order = np.arange(count)
        if order == "time":
            if dataset.times is None:
                raise Refused(f"{dataset.name} has no times; use --order class or random.")
            self.order = self.order[np.argsort(dataset.times[self.order], kind="stable")]
        if order == "class":
            tasks = max(1, (floor if whole else ceil)(len(dataset.classes) / classes_per_task))
            # A node without a label arrives in a random task.
            self.task = np.where(labels < 0, rng.integers(tasks, size=count), labels // classes_per_task)
            self.task = np.minimum(self.task, tasks - 1)
            self.order = self.order[np.argsort(self.task[self.order], kind="stable")]
        else:
            self.task = np.empty(count, np.int64)
            self.task[self.order] = np.arange(count) * min(PERIODS, count) // count
        # A "position" is an index into `order`. Task k has those from `_bounds[k]` up to `_bounds[k + 1]`.
        self._bounds = np.searchsorted(self.task[self.order], np.arange(self.task.max() + 2)).tolist()
        self.tasks = [self.order[start:end] for start, end in pairwise(self._bounds)]
        self._label_times = dataset.label_times if order == "time" else None
        # Each node's position. Hubs count as having been there from the start.
        self._positions = np.full(count + dataset.hubs, -1, np.int32)
        self._positions[self.order] = np.arange(count)
        self._earlier = self._earlier_neighbors(dataset.edges)
        # Like any edge, a link is sent with the later of its ends, whichever way it points.
        sent_at = self._positions[dataset.links[:, :2]].max(axis=1)
        soonest = np.argsort(sent_at, kind="stable")
        self._links, self._link_positions = dataset.links[soonest], sent_at[soonest]

    def nodes(self, part: int, task: int | None = None) -> Nodes:
        """Returns the numbers of the nodes in one part of the split, in their order of arrival.

        Args:
            part: TRAIN, VALIDATION or TEST.
            task: The only task to include. By default all are.
        """
        nodes = self.order if task is None else self.tasks[task]
        return nodes[self.split[nodes] == part]

    def batches(self, size: int, label_delay: int = 0, task: int | None = None) -> Iterator[Batch]:
        """Yields the stream as events. No batch spans two tasks.

        Args:
            size: The most nodes in a batch, labelled or not.
            label_delay: Sends each training label this many nodes after its own node. In time order, a label
                also waits for its label time. Labels that are due after the last node are never sent.
            task: The only task to include. By default all are.
        """
        delayed = bool(label_delay) or self._label_times is not None
        training, due = self._label_schedule(label_delay)
        # The last position that a batch may have if it includes a given one.
        deadlines = np.full(len(self.order) + label_delay, len(self.order))
        if self._label_times is not None:
            slack = _LABEL_SLACK * (due - self._positions[training])
            np.minimum.at(deadlines, due, due + slack.astype(int))
        for number in range(len(self.tasks)) if task is None else [task]:
            first, last = self._bounds[number : number + 2]
            for start, end in pairwise([*self._batch_starts(first, last, size, deadlines), last]):
                late = None
                if delayed:
                    low, high = np.searchsorted(due, [start, end])
                    late = self._label_event(training[low:high]) if high > low else None
                yield Batch(number, self.order[start:end], self._event(start, end, not delayed), late)

    def _earlier_neighbors(self, pairs: Nodes) -> sparse.csr_array:
        """Returns a matrix, [positions, nodes], whose row marks the neighbours that arrived before that position.

        So each of the pairs appears once, at its later end.
        """
        positions = self._positions
        one, other = pairs.T
        later = np.maximum(positions[one], positions[other])
        earlier = np.where(positions[one] == later, other, one)
        return sparse.csr_array(
            (np.ones(len(later), bool), (later, earlier)), (len(self.order), len(positions))
        )

    def _label_event(self, nodes: Nodes) -> Event:
        """Returns the event for these nodes' labels. In a history, each has its label time if the data gives one."""
        times = self._label_times[nodes].tolist() if self.history and self._label_times is not None else []
        return Event(
            Op.LABELS,
            self.dataset.ids(nodes),
            labels=self.dataset.labels_of(nodes),
            label_times=[None if isnan(time) else time for time in times],
        )

    def _label_schedule(self, label_delay: int) -> tuple[Nodes, Nodes]:
        """Returns the training nodes, and the position after which each one's label is due, soonest first."""
        positions = np.flatnonzero(self.split[self.order] == TRAIN)
        training, due = self.order[positions], positions + label_delay
        times = self.dataset.times
        if times is not None and self._label_times is not None:
            known = _fill_label_times(self._label_times, times)[training]
            arrived_by_then = np.searchsorted(times[self.order], known, "right")
            due = np.maximum(due, arrived_by_then - 1)
        soonest = np.argsort(due, kind="stable")
        return training[soonest], due[soonest]

    def _batch_starts(self, first: int, last: int, size: int, deadlines: Nodes) -> Iterator[int]:
        """Yields the position at which each batch starts.

        In a history, two nodes that are neighbours or share a neighbour are sent in separate batches, so the
        earlier one is never scored with knowledge of the later. A batch also ends by the `deadlines` of its
        positions, so that the labels which became due in it are not much later than they really were.
        """
        if not self.history:
            yield from range(first, last, size)
            return
        end = first  # the position at which the next batch starts at the latest
        near: set[int] = set()  # the batch's nodes and their neighbours
        matrix = self._earlier_neighbors(self.dataset.neighbor_pairs)
        bounds, earlier = matrix.indptr.tolist(), matrix.indices
        for position in range(first, last):
            neighbors = earlier[bounds[position] : bounds[position + 1]].tolist()
            if position == end or not near.isdisjoint(neighbors):
                end, near = position + size, set()
                yield position
            end = min(end, int(deadlines[position]) + 1)
            near.update(neighbors, [int(self.order[position])])

    def _event(self, start: int, end: int, with_labels: bool) -> Event:
        """Returns the event for the nodes at these positions, each with its edges with earlier nodes."""
        dataset, nodes = self.dataset, self.order[start:end]
        starts = self._earlier.indptr[start : end + 1]
        others, other_indices = np.unique(self._earlier.indices[starts[0] : starts[-1]], return_inverse=True)
        edges = np.empty((len(other_indices), 2), np.int32)  # indices into `nodes` followed by `others`
        edges[:, 0] = np.arange(len(nodes)).repeat(np.diff(starts))
        edges[:, 1] = other_indices + len(nodes)
        brings_label = (self.split[nodes] == TRAIN) & with_labels
        labels = (
            zip(dataset.labels_of(nodes), brings_label.tolist(), strict=True) if brings_label.any() else ()
        )
        event = Event(
            Op.NODES,
            dataset.ids(nodes),
            dataset.features(nodes),
            [label if sent else None for label, sent in labels],
            dataset.times[nodes].tolist() if self.history and dataset.times is not None else (),
            dataset.ids(others),
            edges,
            kinds=() if dataset.kinds is None else dataset.kinds[nodes].tolist(),
        )
        return self._with_links(event, start, end) if len(self._links) else event

    def _with_links(self, event: Event, start: int, end: int) -> Event:
        """Returns the event for the nodes at these positions with their typed edges after its untyped ones."""
        low, high = np.searchsorted(self._link_positions, [start, end])
        if low == high:
            return event
        ends, types = self._links[low:high, :2], self._links[low:high, 2]
        indices = self._positions[ends] - start  # into the event's ids, and negative for an earlier node
        is_earlier = indices < 0
        others, other_indices = np.unique(ends[is_earlier], return_inverse=True)
        indices[is_earlier] = len(event.ids) + len(event.others) + other_indices
        used, type_indices = np.unique(types, return_inverse=True)
        return replace(
            event,
            others=[*event.others, *self.dataset.ids(others)],
            edges=np.concatenate([event.edges, indices], dtype=np.int32),
            link_types=[self.dataset.link_types[index] for index in used.tolist()],
            edge_types=np.concatenate([np.full(len(event.edges), UNTYPED), type_indices], dtype=np.int8),
        )


def _stratified_split(labels: Nodes, rng: np.random.Generator) -> Nodes:
    """Returns each node's part. Every class is split in the same shares, and an unlabelled node is in no part."""
    shuffled = rng.permutation(len(labels))
    nodes = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, firsts, sizes = np.unique(labels[nodes], return_index=True, return_counts=True)
    # Each node's quantile within its class, which the shuffle has made random.
    quantile = (np.arange(len(nodes)) - firsts.repeat(sizes) + 0.5) / sizes.repeat(sizes)
    split = np.empty(len(labels), np.int8)
    split[nodes] = np.searchsorted(np.cumsum(SHARES), quantile)
    split[labels == UNLABELLED] = UNLABELLED
    return split


def _fill_label_times(label_times: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """Gives each label without a time the longest delay in the data, so that it is never known too early."""
    longest_delay = np.nanmax(label_times - arrivals, initial=0)
    return np.where(np.isnan(label_times), arrivals + longest_delay, label_times)
