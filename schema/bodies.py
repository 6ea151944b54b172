"""The JSON bodies that users send."""

from typing import Annotated, NotRequired

from pydantic import AwareDatetime, ConfigDict, Field, JsonValue, with_config
from typing_extensions import TypedDict

from ocgl.schema import limits
from ocgl.schema.labels import Label

strict = with_config(ConfigDict(extra="forbid", strict=True, allow_inf_nan=False))
_IN_ORDER = Field(union_mode="left_to_right")
_FIRST_FAULT = Field(fail_fast=True)  # or a long list of faults would be collected, to report one
_A_REQUEST = Field(max_length=limits.NODES, fail_fast=True)

Id = Annotated[str | int, _IN_ORDER]
Edges = Annotated[list[tuple[Id, Id]], Field(max_length=limits.EDGES, fail_fast=True)]
TopK = Annotated[int, Field(ge=1, le=limits.TOP_ENTRIES, description="List the likeliest classes as `top`.")]
Numbers = Annotated[list[float | None], _FIRST_FAULT]
Scalar = Annotated[bool | str | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | None, _IN_ORDER]


@strict
class SparseVector(TypedDict):
    size: int
    indices: Annotated[list[int], _FIRST_FAULT]
    values: Numbers


@strict
class Node(TypedDict):
    id: Id
    features: NotRequired[Annotated[Numbers | SparseVector | dict[str, Scalar] | None, _IN_ORDER]]
    neighbors: NotRequired[Annotated[list[Id], _FIRST_FAULT] | None]
    label: NotRequired[Label | None]
    time: NotRequired[Annotated[float | AwareDatetime | None, _IN_ORDER]]
    kind: NotRequired[Annotated[str | None, Field(description="Marks an entity, such as a card.")]]


@strict
class NodeLabel(TypedDict):
    id: Id
    label: Label | None


@strict
class NodesBody(TypedDict):
    nodes: Annotated[list[Node], _A_REQUEST]
    top_k: NotRequired[TopK | None]
    merge: NotRequired[
        Annotated[bool, Field(description="Keep the named features that are not given; null removes one.")]
    ]


@strict
class LabelsBody(TypedDict):
    labels: Annotated[list[NodeLabel], _A_REQUEST]


@strict
class EdgesBody(TypedDict):
    edges: Edges


@strict
class DeleteBody(TypedDict, total=False):
    nodes: Annotated[list[Id], _A_REQUEST]
    edges: Edges


@strict
class PredictBody(TypedDict, total=False):
    ids: Annotated[list[Id], _A_REQUEST]
    nodes: Annotated[list[Node], _A_REQUEST]
    top_k: TopK | None
    explain: bool


@strict
class ClassesBody(TypedDict):
    rename: Annotated[dict[str, Label], Field(max_length=limits.CLASSES)]


@strict
class EmptyBody(TypedDict):
    pass


class FrameHead(TypedDict, total=False):
    """What a WebSocket frame has beside a body."""

    op: JsonValue
    ref: JsonValue
    key: JsonValue
