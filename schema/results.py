"""What the engine returns for a write or a query, and the JSON replies that are made of it.

The engine knows nothing of HTTP. It returns a `WriteResult` or a `QueryResult`, and the worker or `LocalGraph`
passes that to `as_json` or `as_reply`. The replies themselves are described in `replies.py`.

The answer to a new query is a frozen dataclass here. Its fields become the keys of the reply, after `offset`, so it
needs no further code unless its reply has another form.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from itertools import repeat
from typing import Any

import orjson

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.labels import Label
from ocgl.schema.replies import (
    Alert,
    ChallengerStatus,
    Decision,
    Drift,
    HistoryPoint,
    Inputs,
    Member,
    Neighbor,
    QualityReport,
)
from ocgl.schema.settings import Settings

Reply = dict[str, Any]
_MAX_WARNINGS = 3  # in one reply, which keeps it readable when a whole request has the same fault
# NumPy lets go of the interpreter's lock for an instant as it decodes each node of a page. That is too short for a
# waiting thread to take the lock, yet it restarts the time after which the thread would demand it. So a page pauses.
_PAUSE_EVERY_SECONDS = 0.0004


class NodeNotFound(Refused):
    """A query is about a node that the graph doesn't have."""

    def __init__(self, node: str) -> None:
        super().__init__(f"There is no node {quoted(node)} in this graph.", 404)


class ModelUnavailable(Refused):
    """A query needs a model, but the graph's has failed or is still being learned."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail, 503)


@dataclass(slots=True)
class PredictionBatch:
    """The predictions for the nodes of one request, as columns in the order of `ids`."""

    ids: Sequence[str]
    labels: Sequence[Label | None]  # None before the graph's first label
    confidences: Sequence[float | None]  # None until two classes have labels
    top: Sequence[list[tuple[Label | None, float]]] | None = None  # the likeliest classes, if asked for
    warning: str | None = None  # why there are no labels or no confidences
    unknown: Sequence[int] = ()  # the places of the ids that the graph doesn't have
    explanations: dict[int, dict[str, Any] | None] = field(default_factory=dict)  # by place, if asked for


@dataclass(frozen=True)
class NoPredictions:
    """Nodes were stored while the graph had no working model."""


@dataclass(frozen=True)
class UnknownNames:
    """The ids that a write labelled, or the classes that it renamed, which the graph didn't have."""

    unknown: list[Any]


@dataclass(frozen=True)
class RevertedLabels:
    """How many nodes a revert has given their earlier labels."""

    reverted: int


@dataclass(frozen=True)
class NewSettings:
    """All of a graph's settings after a promotion, as JSON values."""

    settings: dict[str, Any]


Outcome = PredictionBatch | NoPredictions | UnknownNames | RevertedLabels | NewSettings | None


@dataclass(slots=True)
class WriteResult:
    """The result of applying one entry of the log."""

    offset: int
    outcome: Outcome  # None for the writes that have nothing to report
    expired: Sequence[str | None]  # the ids of the nodes sent that were already past the retention
    warnings: Mapping[str, Label | None]  # each sentence, with the id or the label that it is about, if any


@dataclass(slots=True)
class QueryResult:
    """The answer to a query, and the offset of the last entry that had been applied."""

    offset: int
    answer: object  # a `PredictionBatch`, a `GraphSchema`, or one of the dataclasses below


Result = WriteResult | QueryResult


@dataclass(frozen=True)
class GraphStatus:
    """A graph's settings, size and live quality. `replies.Status` describes the fields."""

    settings: Settings
    nodes: int
    edges: int
    links: dict[str, int]
    labelled: int
    featureless: int
    held: int
    classes: list[Label | None]
    class_sizes: list[int]
    features: int | dict[str, str] | None
    applied: int
    clock: float
    relearning: float | None
    drift: Drift
    inputs: Inputs
    error: str | None
    accuracy: float | None
    quality: QualityReport
    members: list[Member]
    challenger: ChallengerStatus | None


@dataclass(frozen=True)
class SettingsEffect:
    """How many of a graph's nodes other settings would delete, and give the default label."""

    nodes: int
    expiring: int
    defaulting: int


@dataclass(frozen=True)
class NodeDetails:
    """What is stored about one node. `replies.StoredNode` describes the fields."""

    id: str
    features: Any
    text: dict[str, str] | None
    label: Label | None
    label_time: float | None
    label_source: str | None
    time: float | None
    kind: str | None
    degree: int
    neighbors: list[str | None]
    links: dict[str, list[str | None]]
    decision: Decision | None


@dataclass(frozen=True)
class NodeLookup:
    """One node with its present prediction, if a model serves."""

    node: NodeDetails
    predictions: PredictionBatch | None


@dataclass(frozen=True)
class NodePage:
    """A page of nodes with their present predictions, if a model serves."""

    nodes: Iterable[NodeDetails]  # for one pass, during which each node's features are decoded
    predictions: PredictionBatch | None
    next_node: int | None  # the cursor at which the next page starts; None on the last page


@dataclass(frozen=True)
class AlertPage:
    """A page of alerts, and the cursor after them."""

    alerts: list[Alert]
    cursor: str


@dataclass(frozen=True)
class IdPage:
    """A page of the nodes' ids alone."""

    ids: list[str | None]
    next_node: int | None


@dataclass(frozen=True)
class ReviewQueue:
    """The head of the review queue, as columns in the order of `ids`. `replies.Review` describes the fields."""

    ids: list[str]
    labels: list[Label | None]
    priorities: list[float]
    predictions: PredictionBatch | None
    searched: int


@dataclass(frozen=True)
class SampledNeighborhood:
    """A node and two hops of its sampled neighbours. Each edge is a pair of places in `nodes`."""

    nodes: list[Neighbor]
    edges: list[list[int]]


@dataclass(frozen=True)
class AccuracyHistory:
    """The accuracy on arrival over a graph's life, and the number of nodes that have ever arrived."""

    arrived: int
    points: list[HistoryPoint]


def as_reply(result: Result) -> Reply:
    """Return the JSON reply for a result of `Engine.apply` or `Engine.answer`."""
    reply: Reply = {"offset": result.offset}
    if isinstance(result, QueryResult):
        return reply | _fields(result.answer)
    fields = {} if result.outcome is None else _fields(result.outcome)
    if result.warnings:  # a reply has one `warning`, so the predictions' own goes at the end of it
        warnings = list(result.warnings)[:_MAX_WARNINGS]
        reply["warning"] = " ".join([*warnings, fields.pop("warning", "")]).strip()
    if result.expired:
        reply["expired"] = result.expired
    return reply | fields


def as_json(result: Result) -> bytes:
    """Return the text of `as_reply`.

    A page's nodes are encoded one by one. Holding all their values, and encoding or freeing those, would keep the
    interpreter's lock from other threads for too long.
    """
    if not (isinstance(result, QueryResult) and isinstance(page := result.answer, NodePage)):
        return orjson.dumps(as_reply(result))
    empty = QueryResult(result.offset, replace(page, nodes=()))
    head, tail = orjson.dumps(as_reply(empty)).split(b"[]")
    nodes, paused_at = [], time.monotonic()
    for node in _stored_nodes(page.nodes, page.predictions):
        nodes.append(orjson.dumps(node))
        if time.monotonic() - paused_at > _PAUSE_EVERY_SECONDS:
            time.sleep(0)
            paused_at = time.monotonic()
    return b"".join([head, b"[", b",".join(nodes), b"]", tail])  # a long join releases the lock


def status_of(result: Result) -> int:
    """Return the HTTP status: 202 for nodes that were stored without getting predictions, otherwise 200."""
    return 202 if isinstance(result, WriteResult) and isinstance(result.outcome, NoPredictions) else 200


@singledispatch
def _fields(answer: object) -> Reply:
    """Return the keys that an answer adds to a reply. By default they are the fields of its dataclass."""
    return dict(vars(answer))


@_fields.register
def _prediction_fields(batch: PredictionBatch) -> Reply:
    predictions: list[Reply] = [
        {"id": node, "label": label, "confidence": confidence}
        for node, label, confidence in zip(batch.ids, batch.labels, batch.confidences, strict=True)
    ]
    if batch.top is not None:
        for prediction, top in zip(predictions, batch.top, strict=True):
            prediction["top"] = [{"label": label, "probability": probability} for label, probability in top]
    for place, explanation in batch.explanations.items():
        predictions[place]["explanation"] = explanation
    for place in batch.unknown:
        predictions[place] = {
            "id": batch.ids[place],
            "label": None,
            "confidence": None,
            "error": "unknown node",
        }
    if batch.warning:
        return {"predictions": predictions, "warning": batch.warning}
    return {"predictions": predictions}


@_fields.register
def _no_prediction_fields(_: NoPredictions) -> Reply:
    return {"predictions": None}


@_fields.register
def _status_fields(status: GraphStatus) -> Reply:
    return vars(status) | {"settings": status.settings.model_dump()}


@_fields.register
def _schema_fields(schema: GraphSchema) -> Reply:
    return {"shape": schema.to_bytes().decode()}


@_fields.register
def _lookup_fields(lookup: NodeLookup) -> Reply:
    return next(_stored_nodes([lookup.node], lookup.predictions))


@_fields.register
def _node_page_fields(page: NodePage) -> Reply:
    return {"nodes": list(_stored_nodes(page.nodes, page.predictions)), "cursor": _cursor(page.next_node)}


@_fields.register
def _id_page_fields(page: IdPage) -> Reply:
    return {"nodes": [{"id": node} for node in page.ids], "cursor": _cursor(page.next_node)}


@_fields.register
def _review_fields(queue: ReviewQueue) -> Reply:
    predictions = _listed_predictions(queue.predictions)
    nodes = [
        {"id": node, "label": label, "prediction": prediction, "priority": priority}
        for node, label, prediction, priority in zip(
            queue.ids, queue.labels, predictions, queue.priorities, strict=False
        )
    ]
    return {"nodes": nodes, "searched": queue.searched}


def _stored_nodes(nodes: Iterable[NodeDetails], batch: PredictionBatch | None) -> Iterator[Reply]:
    for node, prediction in zip(nodes, _listed_predictions(batch), strict=False):
        yield vars(node) | {"prediction": prediction}


def _listed_predictions(batch: PredictionBatch | None) -> Iterable[Reply | None]:
    """Return the prediction of each listed node, or None without end if no model serves."""
    return _prediction_fields(batch)["predictions"] if batch else repeat(None)


def _cursor(next_node: int | None) -> str | None:
    return None if next_node is None else str(next_node)
