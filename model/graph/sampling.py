"""Bounded neighbourhoods. Each list of neighbours is in hashed order, so a sample is a prefix."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Ints, at, kernel
from ocgl.model.graph.adjacency import LOW, SIZE, START
from ocgl.model.graph.edges import VOTES, add_tally, mix


@dataclass(frozen=True, slots=True)
class Subgraph:
    """Nodes in the order found, the queried ones first; edges in the order of their targets."""

    nodes: Ints
    edges: Ints  # [2 (source, target), edges], as places in `nodes`
    node_ends: Ints  # [hops + 1]: how many nodes lie within each distance
    edge_ends: Ints  # [hops + 1]: how many edges were followed to get there
    degrees: Ints  # in the whole graph
    queried: Ints  # the place of each queried node, since they may repeat


@kernel
def one_hop(heads: Ints, items: Ints, nodes: Ints, fanout: int) -> Ints:
    sample = np.full((len(nodes), fanout), -1, np.int64)
    for row, node in enumerate(nodes):
        if node >= 0:
            for i in range(min(heads[node, SIZE], fanout)):
                sample[row, i] = items[heads[node, START] + i] & LOW
    return sample


@kernel
def _read_ahead(heads: Ints, items: Ints, nodes: Ints) -> Ints:
    """Brings the nodes' lists into the processor's cache. In a loop this tight, the reads overlap."""
    firsts = np.empty(nodes.size, np.int64)
    for place, node in enumerate(nodes.ravel()):
        firsts[place] = items[heads[node, START]] if node >= 0 and heads[node, SIZE] else 0
    return firsts


@kernel
def skippable(node: int, labels: np.ndarray, versions: Ints, kinds: np.ndarray) -> bool:
    """Whether a node is an unlabelled entity: one that has a kind, or no features."""
    return labels[node] < 0 and (kinds[node] != 0 or versions[node] == 0)


@kernel
def leave_out(
    near: Ints, labels: np.ndarray, versions: Ints, kinds: np.ndarray, prefixes: np.ndarray, kept: Ints
) -> None:
    """Turn into padding each `skippable` neighbour whose prefix is not one of the `kept`."""
    for row in range(len(near)):
        for i, node in enumerate(near[row]):
            if node >= 0 and prefixes[node] not in kept and skippable(node, labels, versions, kinds):
                near[row, i] = -1


@kernel
def two_hops(heads: Ints, items: Ints, nodes: Ints, near: Ints, second: int) -> Ints:
    """[nodes, 1 + first + first × second]: each node, its `near` neighbours, and theirs but for the node itself."""
    first = near.shape[1]
    sample = np.full((len(nodes), 1 + first + first * second), -1, np.int64)
    _read_ahead(heads, items, near)
    for row, node in enumerate(nodes):
        sample[row, 0] = node
        for i in range(min(heads[node, SIZE], first) if node >= 0 else 0):
            sample[row, 1 + i] = neighbor = near[row, i]
            if neighbor < 0:
                continue
            start, size, passed = heads[at(neighbor), START], heads[at(neighbor), SIZE], 0
            for j in range(min(size - 1, second)):  # one of its neighbours is the node
                passed |= items[at(start + j)] & LOW == node
                sample[row, at(1 + first + i * second + j)] = items[at(start + j + passed)] & LOW
    return sample


@kernel
def tallies(
    heads: Ints,
    items: Ints,
    tally_heads: Ints,
    tally_items: Ints,
    labels: NDArray[np.int16],
    nodes: Ints,
    near: Ints,
    classes: int,
) -> NDArray[np.float32]:
    counts = np.zeros((len(nodes), 3, classes), np.float32)
    _read_ahead(tally_heads, tally_items, near)
    for row, node in enumerate(nodes):
        if node < 0:
            continue
        add_tally(tally_heads, tally_items, node, counts[row, 0])
        own, summed, weighted = labels[node], counts[row, 1], counts[row, 2]
        for i in range(min(heads[node, SIZE], near.shape[1])):
            if near[row, i] < 0:
                continue
            neighbor, mine = at(near[row, i]), own if i < VOTES else -1
            start, weight = tally_heads[neighbor, START], np.float32(1) / np.float32(heads[neighbor, SIZE])
            for place in range(start, start + tally_heads[neighbor, SIZE]):
                label = tally_items[at(place)] >> 32
                votes = np.float32((tally_items[at(place)] & LOW) - (label == mine))
                summed[at(label)] += votes
                weighted[at(label)] += votes * weight
    return counts


@kernel
def log_degrees(heads: Ints, nodes: Ints, near: Ints) -> NDArray[np.float32]:
    logs = np.zeros((len(nodes), 2), np.float32)
    for row, node in enumerate(nodes):
        degree, count = heads[node, SIZE] if node >= 0 else 0, 0
        for i in range(min(degree, near.shape[1])):
            if near[row, i] < 0:
                degree -= 1
            else:
                logs[row, 1] += np.log(np.float32(1 + heads[near[row, i], SIZE]))
                count += 1
        logs[row, 0], logs[row, 1] = np.log(np.float32(1 + degree)), logs[row, 1] / max(count, 1)
    return logs


@kernel
def subgraph(
    heads: Ints, items: Ints, keys: Ints, place_of: Ints, queried: Ints, hops: int, fanout: int, seed: int
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """`place_of` is scratch space, all -1 before and after. A seed below 0 takes the fixed sample."""
    nodes = [0][:0]  # an empty list whose type Numba can tell
    sources, targets = nodes[:], nodes[:]
    node_ends, edge_ends = np.zeros(hops + 1, np.int64), np.zeros(hops + 1, np.int64)
    for node in queried:
        if place_of[node] < 0:
            place_of[node] = len(nodes)
            nodes.append(node)
    node_ends[0] = len(nodes)
    for hop in range(hops):
        for target in range(node_ends[hop - 1] if hop else 0, node_ends[hop]):
            start, size = heads[nodes[target], START], heads[nodes[target], SIZE]
            # Any run of a list in hashed order is a uniform sample, so a draw is a random first place.
            first = mix(seed, keys[nodes[target]]) % size if seed >= 0 and size > fanout else 0
            for i in range(min(size, fanout)):
                source = items[start + (first + i) % size] & LOW
                if place_of[source] < 0:
                    place_of[source] = len(nodes)
                    nodes.append(source)
                sources.append(place_of[source])
                targets.append(target)
        node_ends[hop + 1], edge_ends[hop + 1] = len(nodes), len(sources)
    found, places = np.array(nodes), place_of[queried]
    place_of[found] = -1
    return found, np.stack((np.array(sources), np.array(targets))), node_ends, edge_ends, places
