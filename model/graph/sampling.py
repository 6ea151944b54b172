"""Compiled loops that read a bounded neighbourhood of each node. `GraphView` calls them.

An adjacency list is in hashed order (see `edges.py`), so a sample of k neighbours is simply its first k.
Samples are padded with -1, and so may the `nodes` be that a function is given, except in `subgraph`.

`device/mirror.py` does the same sampling again in tensors, because these loops can't run on a GPU, and its
many small tensor operations would be slow on a CPU. Change the two together:
`test_the_mirror_reads_what_the_cpu_does_after_any_change` in `tests/model/test_device.py` holds them equal.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.graph.adjacency import (
    PackedArrays,
    entry_at,
    key_of,
    prefetch,
    size_of,
    value_at,
    value_of,
)
from ocgl.model.graph.edges import VOTED_NEIGHBORS, add_label_counts, combine_hashes

# log(1 + degree) for the degrees that nearly all nodes have, since a look-up is several times as fast.
_LOG_DEGREES = np.log1p(np.arange(1_024)).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Subgraph:
    """A sampled neighbourhood of some nodes, as `GraphView.subgraph` gives it to a graph network.

    Attributes:
        nodes: The nodes in the order of a breadth-first search, so the queried ones come first.
        edges: [2, edges]: each edge's source and target, as indices into `nodes`. Sorted by target.
        node_ends: [hops + 1]: how many of the nodes lie within each distance of the queried ones.
        edge_ends: [hops + 1]: how many of the edges were followed to reach those.
        degrees: Each node's degree in the whole graph.
        queried: The index of each queried node in `nodes`, since a node may be queried twice.
    """

    nodes: Ints
    edges: Ints
    node_ends: Ints
    edge_ends: Ints
    degrees: Ints
    queried: Ints


@kernel
def one_hop(neighbors: PackedArrays, nodes: Ints, fanout: int) -> Ints:
    """Return each node's first neighbours, [nodes, fanout]. Other functions here take the result as `near`."""
    sample = np.full((len(nodes), fanout), -1, np.int64)
    for row, node in enumerate(nodes):
        if node >= 0:
            for i in range(min(size_of(neighbors, node), fanout)):
                sample[row, i] = value_at(neighbors, node, i)
    return sample


@kernel
def skippable(node: int, labels: np.ndarray, versions: Ints, kinds: np.ndarray) -> bool:
    """Return whether a node is an unlabelled entity: one with a kind, or without features (version 0)."""
    return labels[node] < 0 and (kinds[node] != 0 or versions[node] == 0)


@kernel
def skip_other_prefixes(
    near: Ints, labels: np.ndarray, versions: Ints, kinds: np.ndarray, prefixes: np.ndarray, kept: Ints
) -> None:
    """Replace by padding, in place, each `skippable` neighbour whose id's prefix is not one of the `kept`."""
    for row in range(len(near)):
        for i, node in enumerate(near[row]):
            if node >= 0 and prefixes[node] not in kept and skippable(node, labels, versions, kinds):
                near[row, i] = -1


@kernel
def two_hops(neighbors: PackedArrays, nodes: Ints, near: Ints, second: int) -> Ints:
    """Return each node, its `near` neighbours, and `second` neighbours of each of those, in one row.

    The shape is [nodes, 1 + first + first × second], where `first` is the width of `near`. The second hop
    never leads back to the node itself.
    """
    first = near.shape[1]
    sample = np.full((len(nodes), 1 + first + first * second), -1, np.int64)
    prefetch(neighbors, near)
    for row, node in enumerate(nodes):
        sample[row, 0] = node
        for i in range(min(size_of(neighbors, node), first) if node >= 0 else 0):
            neighbor = near[row, i]
            sample[row, 1 + i] = neighbor
            if neighbor < 0:
                continue
            skip = 0  # becomes 1 once the node itself has come up among its neighbour's neighbours
            for j in range(min(size_of(neighbors, neighbor) - 1, second)):
                skip |= value_at(neighbors, neighbor, j) == node
                sample[row, at(1 + first + i * second + j)] = value_at(neighbors, neighbor, j + skip)
    return sample


@kernel
def neighbor_label_counts(
    neighbors: PackedArrays,
    label_counts: PackedArrays,
    labels: NDArray[np.int16],
    nodes: Ints,
    near: Ints,
    classes: int,
) -> Floats:
    """Return the votes for each class around each node, [nodes, 3, classes], as `GraphView.tallies` defines them."""
    counts = np.zeros((len(nodes), 3, classes), np.float32)
    prefetch(label_counts, near)
    for row, node in enumerate(nodes):
        if node < 0:
            continue
        add_label_counts(label_counts, node, counts[row, 0])
        summed, weighted = counts[row, 1], counts[row, 2]
        for i in range(min(size_of(neighbors, node), near.shape[1])):
            neighbor = near[row, i]
            if neighbor < 0:
                continue
            own_vote = labels[node] if i < VOTED_NEIGHBORS else -1  # the class that it voted for there
            weight = np.float32(1) / np.float32(size_of(neighbors, neighbor))
            for j in range(size_of(label_counts, neighbor)):
                entry = entry_at(label_counts, neighbor, j)
                label = key_of(entry)
                votes = np.float32(value_of(entry) - (label == own_vote))
                summed[at(label)] += votes
                weighted[at(label)] += votes * weight
    return counts


@kernel
def _log_degree(degree: int) -> np.float32:
    return _LOG_DEGREES[at(degree)] if degree < len(_LOG_DEGREES) else np.log(np.float32(1 + degree))


@kernel
def log_degrees(neighbors: PackedArrays, nodes: Ints, near: Ints) -> Floats:
    """Return [nodes, 2]: log(1 + degree) of each node, and the mean of the same over its `near` neighbours.

    A neighbour that was skipped in `near` doesn't count towards the node's degree.
    """
    logs = np.zeros((len(nodes), 2), np.float32)
    for row, node in enumerate(nodes):
        degree = size_of(neighbors, node) if node >= 0 else 0
        count = 0
        for i in range(min(degree, near.shape[1])):
            if near[row, i] < 0:
                degree -= 1
            else:
                logs[row, 1] += _log_degree(size_of(neighbors, near[row, i]))
                count += 1
        logs[row, 0] = _log_degree(degree)
        logs[row, 1] = logs[row, 1] / max(count, 1)
    return logs


@kernel
def subgraph(
    neighbors: PackedArrays, keys: Ints, index_of: Ints, queried: Ints, hops: int, fanout: int, seed: int
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Search breadth-first from the queried nodes, and return the fields of a `Subgraph` except `degrees`.

    `keys` has the hash of every node's id. `index_of` is scratch space with an element for every node, all -1
    before and after. A negative seed takes each node's first neighbours, and any other makes a random draw.
    """
    nodes = [0][:0]  # an empty list whose type Numba can infer
    sources, targets = nodes[:], nodes[:]
    node_ends, edge_ends = np.zeros(hops + 1, np.int64), np.zeros(hops + 1, np.int64)
    for node in queried:
        if index_of[node] < 0:
            index_of[node] = len(nodes)
            nodes.append(node)
    node_ends[0] = len(nodes)
    for hop in range(hops):
        for target in range(node_ends[hop - 1] if hop else 0, node_ends[hop]):
            node = nodes[target]
            degree = size_of(neighbors, node)
            # Any run of a list in hashed order is a uniform sample, so a draw only picks where the run starts.
            first = combine_hashes(seed, keys[node]) % degree if seed >= 0 and degree > fanout else 0
            for i in range(min(degree, fanout)):
                source = value_at(neighbors, node, (first + i) % degree)
                if index_of[source] < 0:
                    index_of[source] = len(nodes)
                    nodes.append(source)
                sources.append(index_of[source])
                targets.append(target)
        node_ends[hop + 1], edge_ends[hop + 1] = len(nodes), len(sources)
    found, queried_indices = np.array(nodes), index_of[queried]
    index_of[found] = -1
    return found, np.stack((np.array(sources), np.array(targets))), node_ends, edge_ends, queried_indices
