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
Edges = Annotated[list[tuple[Id, Id]], Field(max_length=limits.EDGES, fail_fast=True)]
TopK = Annotated[int, Field(ge=1, le=limits.TOP_ENTRIES, description="List the likeliest classes as `top`.")]
Numbers = Annotated[list[float | None], _FIRST_FAULT]
Scalar = Annotated[bool | str | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | None, _IN_ORDER]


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
    features: NotRequired[Annotated[Numbers | SparseVector | dict[str, Scalar] | None, _IN_ORDER]]
    neighbors: NotRequired[Annotated[list[Id], _FIRST_FAULT] | None]
    label: NotRequired[Label | None]
    time: NotRequired[Annotated[float | AwareDatetime | None, _IN_ORDER]]
    kind: NotRequired[Annotated[str | None, Field(description="Marks an entity, such as a card.")]]


@strict
class NodeLabel(TypedDict):
    """The label of one node. Null withdraws its label."""

    id: Id
    label: Label | None


@strict
class NodesBody(TypedDict):
    """Nodes to add or update."""

    nodes: Annotated[list[Node], _ONE_REQUEST]
    top_k: NotRequired[TopK | None]
    merge: NotRequired[
        Annotated[bool, Field(description="Keep the named features that are not given; null removes one.")]
    ]


@strict
class LabelsBody(TypedDict):
    """Labels to set or withdraw."""

    labels: Annotated[list[NodeLabel], _ONE_REQUEST]


@strict
class EdgesBody(TypedDict):
    """Undirected edges to add, each a pair of ids."""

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
