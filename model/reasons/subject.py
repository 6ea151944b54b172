"""The node that is being explained, and the inputs to which a learner traces its score."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ocgl.model.arrays import NO_NODES, SAMPLING_STRIDE, Ints
from ocgl.model.graph.graph import ID_PREFIX
from ocgl.model.graph.links import UNTYPED, is_incoming, link_type_of
from ocgl.model.view import GraphView
from ocgl.schema.features import Row
from ocgl.schema.layout import NARROW_VECTOR

READ_LINKS = 256  # of each type and direction, which bounds the work at a hub
# This many node numbers are tried for `Subject.peers`. Half of them may be unused, and the median of the rest is still
# within a tenth of a spread.
_PEERS = 256
_LISTED_IDS = 5  # in the value of a reason about several links
NEIGHBORS = "neighbors"  # the name of the untyped edges, apart from those to entities such as `card:7`


class Input(NamedTuple):
    """Something that the user sent, and that one reason can be about."""

    type: Literal["feature", "word", "link", "time"]
    name: str  # a feature's or a text's key in the record, or a link's type
    # A word, a tag, the column of a plain vector, or for links whether they point at the node.
    part: str | int | None = None


TIME = Input("time", "time")  # the node's time, and what the whole stream was doing then


class Sentence(NamedTuple):
    """A reason's sentence. It names no node, and at most one class, whose name is to follow the `text`."""

    text: str
    about: int | None = None  # that class
    ordinary: bool = (
        False  # whether it tells of a number that doesn't stand out from those it is compared with
    )


# Is given the input and the class that it favours. Returns None if what it knows wouldn't explain that.
Phrasing = Callable[["Subject", Input, int], Sentence | None]


class Contribution(NamedTuple):
    """What one aspect of an input adds to the log odds, such as a card's labels or how busy it is."""

    input: Input
    score: float
    phrasing: Phrasing | None = None  # None if there is no more to say than the input's value


class Subject:
    """One node and the two classes between which its prediction is explained.

    Attributes:
        nodes: An array that holds only that node.
        pair: The predicted class, and the one that it beat. A positive score favours the first.
    """

    def __init__(self, graph: GraphView, node: int, predicted: int, against: int) -> None:
        self.graph, self.nodes, self.pair = graph, np.array([node]), [predicted, against]

    @cached_property
    def row(self) -> Row:
        """The node's named features and texts. It is empty in a graph of plain vectors."""
        return self.graph.record(int(self.nodes[0]))

    @cached_property
    def links(self) -> dict[Input, Ints]:
        """The other ends of the node's links, by the input that they belong to."""
        _, relations, others = self.graph.all_links(self.nodes, READ_LINKS)
        ends, types, ignored = defaultdict(list), self.graph.link_types, self.graph.ignored
        for relation, other in zip(relations.tolist(), others.tolist(), strict=True):
            if types[link_type_of(relation)] not in ignored:
                ends[self.link(relation, other)].append(other)
        return {link: np.array(own) for link, own in ends.items()}

    @cached_property
    def peers(self) -> Ints:
        """Other nodes from all over the graph, which show what is usual. They seldom change, and so stay cached."""
        size = self.graph.size
        nodes = np.unique(np.arange(_PEERS) * SAMPLING_STRIDE % (1 << size.bit_length()))
        nodes = nodes[nodes < size]
        return nodes[self.graph.featured(nodes) & self.graph.arrived(nodes) & (nodes != self.nodes[0])]

    def ends(self, link: Input) -> Ints:
        """Return the nodes at the other ends of an input's links."""
        return self.links.get(link, NO_NODES)

    def link(self, relation: int, other: int = -1) -> Input:
        """Return the input of a link with this relation (see `graph/links.py`). An untyped edge goes by its end."""
        if relation != UNTYPED:
            return Input("link", str(self.graph.link_types[link_type_of(relation)]), is_incoming(relation))
        return Input("link", self.noun(other) or NEIGHBORS, False)

    def noun(self, node: int) -> str | None:
        """Return the prefix of an entity's id, such as `card`. Return None for any other node."""
        if node < 0 or self.graph.sorts(np.array([node]))[0] == 0:
            return None
        found = ID_PREFIX.match(str(self.graph.id(node)).encode())
        return found[0].decode() if found else None

    def value(self, source: Input) -> Any:
        """Return an input's value as JSON, or None if it is missing or is a wide vector."""
        if source.type == "link":
            ids = [self.graph.id(end) for end in self.ends(source)[:_LISTED_IDS].tolist()]
            return ids[0] if len(ids) == 1 else ids or None
        if source.type == "time":
            return float(self.graph.times(self.nodes)[0])
        if isinstance(source.part, int):
            value = self._vector[source.part]
            return None if np.isnan(value) else float(str(value))  # the shortest digits of the float32
        value = source.part or self.row.get(source.name)
        return None if isinstance(value, list) and len(value) > NARROW_VECTOR else value

    @cached_property
    def _vector(self) -> np.ndarray:
        return self.graph.vector(int(self.nodes[0]))
