"""The types of the JSON bodies that users post.

pydantic checks each request against them, and the OpenAPI description shows them, docstrings included.
"""

from typing import Annotated, NotRequired

from pydantic import AwareDatetime, ConfigDict, Field, JsonValue, with_config
from typing_extensions import TypedDict

from ocgl.schema import limits
from ocgl.schema.labels import Label

# No unknown fields, no coercion between types, and no NaN or infinity.
strict = with_config(ConfigDict(extra="forbid", strict=True, allow_inf_nan=False))
_IN_ORDER = Field(union_mode="left_to_right")  # takes the first type that fits, without trying the rest
_FIRST_FAULT = Field(fail_fast=True)  # only one fault is reported, so a list stops at its first
_ONE_REQUEST = Field(max_length=limits.NODES, fail_fast=True)

Id = Annotated[str | int, _IN_ORDER]
Ids = Annotated[list[Id], _FIRST_FAULT]
Edge = Annotated[tuple[Id, Id] | tuple[Id, Id, str | None], _IN_ORDER]
Time = Annotated[float | AwareDatetime | None, _IN_ORDER]
Source = Annotated[str, Field(description="A short name for where labels come from.")]
Edges = Annotated[list[Edge], Field(max_length=limits.EDGES, fail_fast=True)]
TopK = Annotated[int, Field(ge=1, le=limits.TOP_ENTRIES, description="List the likeliest classes as `top`.")]
Numbers = Annotated[list[float | None], _FIRST_FAULT]
Integer = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Tags = Annotated[list[Annotated[str | Integer | None, _IN_ORDER]], _FIRST_FAULT]
Value = Annotated[bool | str | Integer | float | Numbers | Tags | None, _IN_ORDER]


@strict
class SparseVector(TypedDict):
    """A vector of `size` values, all of which are zero except those at `indices`."""

    size: int
    indices: Annotated[list[int], _FIRST_FAULT]
    values: Numbers


@strict
class Node(TypedDict):
    """A node as it is posted. Its features are a dense vector, a sparse vector or values by name."""

    id: Id
    features: NotRequired[Annotated[Numbers | SparseVector | dict[str, Value] | None, _IN_ORDER]]
    text: NotRequired[Annotated[dict[str, str | None] | None, Field(description="Free text by name.")]]
    links: NotRequired[
        Annotated[
            dict[str, Annotated[Id | Ids | None, _IN_ORDER]] | None,
            Field(description="For each link type, the id or the ids that this node points at."),
        ]
    ]
    neighbors: NotRequired[Ids | None]
    label: NotRequired[Label | None]
    time: NotRequired[Time]
    label_time: NotRequired[Annotated[Time, Field(description="When the label became known.")]]
    kind: NotRequired[Annotated[str | None, Field(description="Marks an entity, such as a card.")]]


@strict
class NodeLabel(TypedDict):
    """The label of one node. Null withdraws its label."""

    id: Id
    label: Label | None
    time: NotRequired[Annotated[Time, Field(description="When the label became known.")]]


@strict
class NodesBody(TypedDict):
    """Nodes to add or update."""

    nodes: Annotated[list[Node], _ONE_REQUEST]
    top_k: NotRequired[TopK | None]
    explain: NotRequired[
        Annotated[bool, Field(description="Explain each prediction, and keep that with the decision.")]
    ]
    merge: NotRequired[
        Annotated[bool, Field(description="Keep the named features that are not given; null removes one.")]
    ]


@strict
class LabelsBody(TypedDict):
    """Labels to set or withdraw."""

    labels: Annotated[list[NodeLabel], _ONE_REQUEST]
    source: NotRequired[Source | None]
    create: NotRequired[
        Annotated[bool, Field(description="False skips the unknown ids, and creates no node or graph.")]
    ]


@strict
class RevertBody(TypedDict):
    """The source whose labels are to be replaced by those that the nodes had before."""

    source: Source
    ids: NotRequired[Annotated[list[Id], _ONE_REQUEST, Field(min_length=1, description="Only these nodes.")]]


@strict
class EdgesBody(TypedDict):
    """Edges to add: `[a, b]` has no type and no direction, and `[from, to, type]` has both."""

    edges: Edges


@strict
class DeleteBody(TypedDict, total=False):
    """The nodes and the edges to delete."""

    nodes: Annotated[list[Id], _ONE_REQUEST]
    edges: Edges


@strict
class PredictBody(TypedDict, total=False):
    """What to predict: either the `ids` of stored nodes, or `nodes` that are not stored."""

    ids: Annotated[list[Id], _ONE_REQUEST]
    nodes: Annotated[list[Node], _ONE_REQUEST]
    top_k: TopK | None
    explain: bool


@strict
class ClassesBody(TypedDict):
    """The new label of each class that is renamed, by its old label."""

    rename: Annotated[dict[str, Label], Field(max_length=limits.CLASSES)]


@strict
class EmptyBody(TypedDict):
    """The body of a route that takes no input."""


class FrameHead(TypedDict, total=False):
    """The fields that a WebSocket frame has in addition to those of its route's body."""

    op: JsonValue
    ref: JsonValue
    key: JsonValue
