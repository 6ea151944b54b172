"""Which labelled nodes are kept for replay. A buffer holds nodes; their features stay in the store."""

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.view import GraphView


class Reservoir:
    """Every node offered so far is held with the same chance (Vitter, 1985)."""

    def __init__(self, budget: int) -> None:
        self.nodes = np.full(budget, -1, np.int64)  # -1: a free slot
        self.offered = np.zeros(1, np.int64)

    def offer(self, graph: GraphView, nodes: Ints, random: np.random.Generator) -> None:
        slots = random.integers(self.offered + 1 + np.arange(len(nodes)))
        free = np.flatnonzero(self.nodes < 0)[: len(nodes)]
        slots[: len(free)] = free
        taken = slots < len(self.nodes)
        self.nodes[slots[taken]] = nodes[taken]
        self.offered += len(nodes)

    def draw(self, count: int, random: np.random.Generator) -> Ints:
        """The slots of at most `count` different nodes."""
        held = np.flatnonzero(self.nodes >= 0)
        return random.choice(held, min(count, len(held)), replace=False)

    def remove(self, nodes: Ints) -> None:
        if len(nodes):
            self.nodes[np.isin(self.nodes, nodes)] = -1

    def tensors(self) -> dict[str, Tensor]:
        """The state, sharing its memory."""
        arrays = {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return {f"buffer.{name}": torch.from_numpy(array) for name, array in arrays.items()}


class Coverage(Reservoir):
    """SEA-ER's algorithm 3 on a stream: a node's chance grows with its distance from the buffer.

    The distance d is 1 or 2 where the node's sampled hops reach the buffer, else 3. The node draws
    the priority u^(1/d) (Efraimidis and Spirakis, 2006), and each class keeps an equal share of
    the slots for its highest. A slot also keeps the node's sampled neighbourhood, as it was then.
    """

    def __init__(self, budget: int, hops: int, fanout: int) -> None:
        super().__init__(budget)
        self.hops, self.fanout = hops, fanout
        self.priority = np.zeros(budget)
        size = sum(fanout**hop for hop in range(hops + 1))
        self.trees, self.degrees, self.keys = np.zeros((3, budget, size), np.int32)

    def offer(self, graph: GraphView, nodes: Ints, random: np.random.Generator) -> None:
        held = np.flatnonzero(self.nodes >= 0)
        near, far = (np.isin(hop, self.nodes[held]).any(1) for hop in graph.two_hops(nodes, 10, 10))
        drawn = random.random(len(nodes)) ** (1 / np.select([near, far], [1, 2], 3))

        priority = np.append(self.priority[held], drawn)
        labels = graph.labels(np.append(self.nodes[held], nodes))
        order = np.lexsort((-priority, labels))
        rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])  # within the class
        kept = np.zeros(len(order), bool)
        kept[order[np.lexsort((-priority[order], rank))[: len(self.nodes)]]] = True

        self.nodes[held[~kept[: len(held)]]] = -1
        entering = kept[len(held) :]
        slots = np.flatnonzero(self.nodes < 0)[: entering.sum()]
        trees = self.now(graph, nodes[entering])
        self.nodes[slots], self.priority[slots] = nodes[entering], drawn[entering]
        self.trees[slots], self.degrees[slots] = trees, graph.degrees(trees)
        self.keys[slots] = np.where(trees >= 0, graph.keys(trees) >> 32, 0)

    def now(self, graph: GraphView, nodes: Ints) -> Ints:
        """[nodes, 1 + fanout + fanout² ...]: the children of place p are at p · fanout + 1 and on."""
        levels = [nodes[:, None]]
        for hop in range(1, self.hops + 1):
            levels.append(graph.sampled(levels[-1].ravel(), self.fanout).reshape(-1, self.fanout**hop))
        return np.concatenate(levels, axis=1)

    def before(self, graph: GraphView, slots: Ints) -> Ints:
        """The stored trees, less the nodes that are gone: another node may have their number."""
        trees = self.trees[slots].astype(np.int64)
        same = graph.keys(trees) >> 32 == self.keys[slots]
        stored = graph.featured(trees) | (graph.degrees(trees) > 0)
        return np.where(same & stored, trees, -1)
