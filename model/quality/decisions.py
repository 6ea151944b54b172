"""What makes a served prediction a *decision*: its further classes, its time, its model and its explanation.

The label, the confidence and the offset are those of the champion's `ServedPredictions`, which are not copied.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.columns import NodeColumn, NodeColumns, check_indices
from ocgl.model.reasons import editing
from ocgl.schema.labels import Label

KEPT_CLASSES = 3  # of a decision's likeliest


class _Explanation(NamedTuple):
    """A kept explanation."""

    text: bytes  # JSON, which takes a fraction of the memory of its objects
    named: list[int]  # the node of each of its `named_ids`


class Decisions(NodeColumns):
    """The rest of each node's decision, indexed by the graph's node numbers.

    Attributes:
        version: The version of the model that answers now.
    """

    COLUMNS: ClassVar = {
        "second": NodeColumn(np.int16, -1),
        "third": NodeColumn(np.int16, -1),
        "third_share": NodeColumn(np.float32, np.nan),
        "time": NodeColumn(np.float64, np.nan),
        "model": NodeColumn(np.int32, -1),
        "revised": NodeColumn(np.bool_, False),
    }

    # The class in second place, or -1. Its probability is among the served predictions.
    second: NDArray[np.int16]
    third: NDArray[np.int16]
    third_share: Floats
    # When the entry was stored, or NaN in a checkpoint from before decisions were kept.
    time: NDArray[np.float64]
    model: NDArray[np.int32]  # the `version` then; -1 in such a checkpoint
    revised: NDArray[np.bool_]  # whether the node has been sent with changes since

    def __init__(self) -> None:
        self.version = 0
        self._explanations: dict[int, _Explanation] = {}
        # For each node, the nodes whose explanations name it.
        self._named_by: defaultdict[int, set[int]] = defaultdict(set)
        super().__init__()

    def record(self, nodes: Ints, new: np.ndarray, probabilities: Floats, sizes: Ints, at: float) -> None:
        """Keep the decisions of the nodes that the mask `new` selects. `sizes` has each class's labels."""
        columns = self.second, self.third, self.third_share, self.time, self.model, self.revised
        _record(columns, nodes, new, probabilities, sizes, at, self.version)
        if self._explanations:
            for node in nodes[new].tolist():
                self._drop_explanation(node)
        self._mark(nodes)

    def revise(self, nodes: Ints) -> None:
        """Note that the nodes are no longer as they were when they got their decisions."""
        self.revised[nodes] = True
        self._mark(nodes)

    def explanation(self, node: int) -> dict[str, Any] | None:
        """Return the explanation that was kept with a node's decision, if any."""
        kept = self._explanations.get(node)
        return orjson.loads(kept.text) if kept else None

    def keep_explanation(self, node: int, explanation: dict[str, Any], named: list[int]) -> None:
        """Keep an explanation, whose `named_ids` are these nodes, in place of any that the node has."""
        self._drop_explanation(node)
        self._add_explanation(node, explanation, named)
        self._mark(np.array([node]))

    def forget(self, nodes: Ints) -> None:
        """Remove the decisions of deleted nodes, and their ids in the explanations of others."""
        super().forget(nodes)
        if not self._explanations:
            return
        deleted = set(nodes.tolist())
        for node in deleted:
            self._drop_explanation(node)
        for node in set[int]().union(*(self._named_by.get(one, ()) for one in deleted)):
            text, named = self._explanations[node]
            explanation = orjson.loads(text)
            numbers = dict(zip(editing.named_ids(explanation), named, strict=True))
            editing.remove_ids(explanation, {name for name, number in numbers.items() if number in deleted})
            self.keep_explanation(
                node, explanation, [numbers[name] for name in editing.named_ids(explanation)]
            )

    def merge_class(self, old: int, new: int | None) -> None:
        """Put the class `new` or, with None, no class in the place of `old`."""
        for column in (self.second, self.third):
            self._replace_class(column, old, new)

    def rename_classes(self, renamed: Callable[[Label], Label]) -> None:
        """Replace each label in the explanations by what `renamed` makes of it."""
        for node, kept in self._explanations.items():
            explanation = orjson.loads(kept.text)
            editing.rename_classes(explanation, renamed)
            if (text := orjson.dumps(explanation)) != kept.text:
                self._explanations[node] = kept._replace(text=text)
                self._mark(np.array([node]))

    def stored_columns(self, start: int, end: int) -> dict[str, np.ndarray]:
        arrays, kept = super().stored_columns(start, end), self._explanations
        nodes = kept.keys() & range(start, end) if kept else ()
        if rows := [
            (node - start, orjson.Fragment(kept[node].text), kept[node].named) for node in sorted(nodes)
        ]:
            arrays["explanations"] = np.frombuffer(orjson.dumps(rows), np.uint8)
        return arrays

    def restore(self, nodes: Ints, arrays: Mapping[str, np.ndarray], classes: int) -> None:
        """Load the decisions of one stored block, for a graph with this many class numbers."""
        for name in {"second", "third"} & arrays.keys():
            check_indices(arrays[name], classes, "a decision's class")
        self._restore_columns(nodes, arrays)
        if "explanations" in arrays:
            for place, explanation, named in orjson.loads(arrays["explanations"].tobytes()):
                if len(editing.named_ids(explanation)) != len(named):
                    raise ValueError("an explanation's ids and nodes don't fit together")
                self._add_explanation(int(nodes[place]), explanation, named)

    def _add_explanation(self, node: int, explanation: dict[str, Any], named: list[int]) -> None:
        self._explanations[node] = _Explanation(orjson.dumps(explanation), named)
        for other in named:
            self._named_by[other].add(node)

    def _drop_explanation(self, node: int) -> None:
        kept = self._explanations.pop(node, None)
        for other in kept.named if kept else ():
            self._named_by[other].discard(node)
            if not self._named_by[other]:
                del self._named_by[other]


@kernel
def _record(
    columns: tuple[np.ndarray, ...],
    nodes: Ints,
    new: np.ndarray,
    probabilities: Floats,
    sizes: Ints,
    at: float,
    version: int,
) -> None:
    seconds, thirds, third_shares, times, models, revised = columns
    for row in np.flatnonzero(new):
        shares, node = probabilities[row], nodes[row]
        first = second = third = -1
        for c in range(len(shares)):
            if sizes[c] == 0:
                continue
            if first < 0 or shares[c] > shares[first]:
                first, second, third = c, first, second
            elif second < 0 or shares[c] > shares[second]:
                second, third = c, second
            elif third < 0 or shares[c] > shares[third]:
                third = c
        seconds[node], thirds[node] = second, third
        third_shares[node] = shares[third] if third >= 0 else 0
        times[node], models[node], revised[node] = at, version, False
