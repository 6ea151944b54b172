"""How good the predictions were that nodes got on arrival, judged when their labels come."""

from typing import Any

import numpy as np

from ocgl.model.adjacency import Ints
from ocgl.model.graph import Graph


class Quality:
    def __init__(self) -> None:
        self.scored = self.right = 0

    def relabel(self, graph: Graph, nodes: Ints, new: np.ndarray, clock: float) -> None:
        """These nodes are about to get another label (-1: none)."""
        served, old = graph.served[nodes], graph.label[nodes]
        for labels, sign in ((old, -1), (new, 1)):
            self.scored += sign * int(np.count_nonzero((served >= 0) & (labels >= 0)))
            self.right += sign * int(np.count_nonzero((served >= 0) & (labels == served)))

    def merge(self, old: int, new: int | None) -> None:
        """Class `old` is now part of `new`, or gone."""

    def report(self, graph: Graph) -> dict[str, Any]:
        return {"accuracy": self.right / self.scored if self.scored else None}

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"counts": np.array([self.scored, self.right])}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.scored, self.right = state["counts"].tolist()
