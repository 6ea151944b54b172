"""Replay buffers, which choose the labelled nodes to keep. A buffer holds node numbers; features stay in the store."""

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.view import GraphView

# The neighbours read at each of two hops to estimate a node's distance from the buffer. More would miss fewer short
# paths, at a cost that grows with the square.
_DISTANCE_FANOUT = 10


class Reservoir:
    """A reservoir sample (Vitter, 1985): every node offered so far has the same chance of being held.

    Each array attribute, a subclass's included, is stored in checkpoints under its own name.
    """

    def __init__(self, budget: int) -> None:
        self.nodes = np.full(budget, -1, np.int64)  # the node in each slot, or -1 if the slot is free
        self.offered = np.zeros(1, np.int64)  # the number of nodes offered so far

    def offer(self, graph: GraphView, nodes: Ints, random: np.random.Generator) -> None:
        """Considers newly labelled nodes. They fill the free slots first, and then replace held nodes at random."""
        slots = random.integers(self.offered + 1 + np.arange(len(nodes)))
        free = np.flatnonzero(self.nodes < 0)[: len(nodes)]
        slots[: len(free)] = free
        accepted = slots < len(self.nodes)
        self.nodes[slots[accepted]] = nodes[accepted]
        self.offered += len(nodes)

    def draw(self, count: int, random: np.random.Generator) -> Ints:
        """Returns `count` different occupied slots at random, or all of them if there are fewer."""
        occupied = np.flatnonzero(self.nodes >= 0)
        return random.choice(occupied, min(count, len(occupied)), replace=False)

    def remove(self, nodes: Ints) -> None:
        """Frees the slots that hold any of these nodes."""
        if len(nodes):
            self.nodes[np.isin(self.nodes, nodes)] = -1

    def tensors(self) -> dict[str, Tensor]:
        """Returns the state by name. The tensors share the arrays' memory, so copying into them loads a state."""
        arrays = {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return {f"buffer.{name}": torch.from_numpy(array) for name, array in arrays.items()}


class CoverageBuffer(Reservoir):
    """A buffer that spreads over the graph: a node's chance of entering grows with its distance from the held nodes.

    This adapts algorithm 3 of the SEA-ER paper to a stream. A node's distance d is 1 or 2 if that many sampled hops
    reach a held node, and otherwise 3. The node gets the priority u^(1/d) for a uniform u, which is weighted reservoir
    sampling (Efraimidis and Spirakis, 2006). Each class has an equal share of the slots, for its highest priorities.

    A slot also stores the node's sampled neighbourhood as it was on entry, so that `SeaER` can tell how it has changed.
    """

    def __init__(self, budget: int, hops: int, fanout: int) -> None:
        super().__init__(budget)
        self.hops, self.fanout = hops, fanout
        self.priority = np.zeros(budget)
        positions = sum(fanout**hop for hop in range(hops + 1))
        # Each is [slots, positions]: the neighbourhood's nodes, their degrees then, and a hash of their ids.
        self.trees, self.degrees, self.keys = np.zeros((3, budget, positions), np.int32)

    def offer(self, graph: GraphView, nodes: Ints, random: np.random.Generator) -> None:
        """Considers newly labelled nodes, which compete with the held nodes by their priority."""
        occupied = np.flatnonzero(self.nodes >= 0)
        held = self.nodes[occupied]
        priority = random.random(len(nodes)) ** (1 / _distances(graph, nodes, held))
        kept = _highest_of_each_class(
            np.append(self.priority[occupied], priority),
            graph.labels(np.append(held, nodes)),
            len(self.nodes),
        )
        staying, entering = kept[: len(held)], kept[len(held) :]

        self.nodes[occupied[~staying]] = -1
        slots = np.flatnonzero(self.nodes < 0)[: entering.sum()]
        trees = self.sample_trees(graph, nodes[entering])
        self.nodes[slots], self.priority[slots] = nodes[entering], priority[entering]
        self.trees[slots], self.degrees[slots] = trees, graph.degrees(trees)
        self.keys[slots] = np.where(trees >= 0, _id_hashes(graph, trees), 0)

    def sample_trees(self, graph: GraphView, nodes: Ints) -> Ints:
        """Returns each node's present neighbourhood as a tree, [nodes, 1 + fanout + fanout² + ...], padded with -1.

        The root is at position 0, and the children of position p start at position p · fanout + 1.
        """
        levels = [nodes[:, None]]
        for hop in range(1, self.hops + 1):
            levels.append(graph.sampled(levels[-1].ravel(), self.fanout).reshape(-1, self.fanout**hop))
        return np.concatenate(levels, axis=1)

    def before(self, graph: GraphView, slots: Ints) -> Ints:
        """Returns the trees that these slots stored on entry, with -1 for the nodes that have since been deleted.

        A deleted node's number may have gone to another node, so the hashes of the ids are compared.
        """
        trees = self.trees[slots].astype(np.int64)
        same_id = _id_hashes(graph, trees) == self.keys[slots]
        exists = graph.featured(trees) | (graph.degrees(trees) > 0)
        return np.where(same_id & exists, trees, -1)


def _id_hashes(graph: GraphView, nodes: Ints) -> Ints:
    """Returns the upper half of the hash of each node's id, which fits in an int32."""
    return graph.keys(nodes) >> 32


def _distances(graph: GraphView, nodes: Ints, held: Ints) -> Ints:
    """Returns 1 or 2 for each node that reaches a `held` node in that many sampled hops, and 3 for the others."""
    hops = graph.two_hops(nodes, _DISTANCE_FANOUT, _DISTANCE_FANOUT)
    return np.select([np.isin(hop, held).any(1) for hop in hops], [1, 2], 3)


def _highest_of_each_class(priority: np.ndarray, labels: Ints, count: int) -> np.ndarray:
    """Returns a mask of at most `count` candidates: each class's highest priority, then its second, and so on."""
    order = np.lexsort((-priority, labels))
    rank_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    by_rank = order[np.lexsort((-priority[order], rank_in_class))]
    kept = np.zeros(len(order), bool)
    kept[by_rank[:count]] = True
    return kept
