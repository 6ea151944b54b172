"""The edges that one layer of a network reads, in the forms that the different layers need."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ocgl.model.graph.sampling import Subgraph
from ocgl.model.learners.gradient.sparse import SparseMatrix


@dataclass(frozen=True)
class Block:
    """The bipartite graph of one layer, as in DGL: the layer reads a row for each source and gives one for each target.

    Nodes are numbered by their position among the sources, and the targets are the first sources. Below, S(v) is the
    sample of target v's neighbours, and d_v is v's degree in the whole graph.
    """

    starts: np.ndarray  # [targets + 1]: where each target's sample starts in `neighbors`
    neighbors: np.ndarray  # [edges]
    degrees: np.ndarray  # [sources], in the whole graph

    @staticmethod
    def whole(adjacency: csr_array) -> "Block":
        """Returns the block of a whole graph, from a symmetric adjacency matrix without self-loops."""
        return Block(adjacency.indptr, adjacency.indices, np.diff(adjacency.indptr))

    @staticmethod
    def of(subgraph: Subgraph, layers: int) -> list["Block"]:
        """Returns a block for each layer, in the order of the layers, so the last one's targets are the queried nodes.

        If the subgraph has no hops, as for an MLP, the blocks have no edges.
        """
        edge_sources, edge_targets = subgraph.edges
        within_hop = subgraph.node_ends
        most_targets = within_hop[max(len(within_hop) - 2, 0)]  # the outermost hop's nodes are only sources
        starts = np.searchsorted(edge_targets, np.arange(most_targets + 1))
        blocks = []
        for hop in reversed(range(layers)):
            targets, sources = within_hop.take([hop, hop + 1], mode="clip")
            edges = starts[targets]
            blocks.append(Block(starts[: targets + 1], edge_sources[:edges], subgraph.degrees[:sources]))
        return blocks

    @property
    def targets(self) -> int:
        """The number of targets."""
        return len(self.starts) - 1

    @cached_property
    def mean(self) -> SparseMatrix:
        """GraphSAGE's aggregation, [targets, sources]: each u in S(v) has the weight 1 / |S(v)|."""
        counts = np.diff(self.starts)
        weights = np.repeat(1 / np.maximum(counts, 1, dtype=np.float32), counts)
        return SparseMatrix(self.starts, self.neighbors, weights, len(self.degrees))

    @cached_property
    def symmetric(self) -> SparseMatrix:
        """GCN's symmetrically normalised aggregation with self-loops, [targets, sources].

        An edge has the weight 1 / √((d_u + 1)(d_v + 1)). For a sampled neighbour, that is multiplied by d_v / |S(v)|
        to stand for the neighbours left out, which makes the sum an unbiased estimate of the whole one.
        """
        counts, targets = np.diff(self.starts), np.arange(self.targets)
        starts = self.starts + np.arange(self.targets + 1)
        columns = np.insert(self.neighbors, self.starts[:-1], targets)  # each row starts with its self-loop
        inverse_root = (self.degrees + 1).astype(np.float32) ** -0.5
        stands_for = (self.degrees[targets] / np.maximum(counts, 1)).astype(np.float32)
        weights = np.repeat(inverse_root[targets] * stands_for, counts + 1)
        weights[starts[:-1]] = inverse_root[targets]
        return SparseMatrix(starts, columns, weights * inverse_root[columns], len(self.degrees))

    @cached_property
    def edges(self) -> "BlockEdges":
        """The block's edges, with a self-loop on each target, for layers with attention."""
        looped = self.symmetric
        count = len(looped.columns)
        positions, ones = np.arange(count + 1), np.ones(count, np.float32)
        return BlockEdges(
            of_source=SparseMatrix(positions, looped.columns, ones, looped.width),
            to_target=SparseMatrix(looped.starts, positions[:-1], ones, count),
        )


@dataclass(frozen=True)
class BlockEdges:
    """Moves rows between nodes and edges, for layers that compute a value on each edge.

    Indexing and scattering would do the same, but on a GPU they add in no fixed order, either forwards or in their
    gradients. So each move here is a product with a `SparseMatrix`.
    """

    of_source: SparseMatrix  # [edges, sources]; gives each edge its source's row
    to_target: SparseMatrix  # [targets, edges]; sums the rows of each target's edges

    @property
    def of_target(self) -> SparseMatrix:
        """The matrix of [edges, targets] that gives each edge its target's row."""
        return self.to_target.transposed

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalises scores of [edges, heads] over the edges of each target."""
        starts = torch.as_tensor(self.to_target.starts, dtype=torch.int64, device=scores.device)
        highest = torch.segment_reduce(scores.detach(), "max", offsets=starts)  # keeps `exp` finite
        exponentials = (scores - self.of_target @ highest).exp()
        return exponentials / (self.of_target @ (self.to_target @ exponentials))
