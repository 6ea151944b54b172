"""The OpenAPI description, with the routes that `Front` serves itself."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, Path, Query
from fastapi.openapi.utils import get_openapi

from ocgl.schema import limits, replies
from ocgl.schema.requests import BODIES

GraphName = Annotated[str, Path(pattern=f"^{limits.GRAPH_NAME}$", examples=["default"])]
_ERRORS = {
    401: "No valid key.",
    403: "A foreign origin or host, or a write with the read key.",
    404: "No such graph or node.",
    408: "The body didn't arrive in time.",
    413: "Past a limit of one request.",
    422: "Bad input. Nothing was stored.",
    429: "The worker is too far behind. See Retry-After.",
    503: "Redis or the worker is away. See Retry-After.",
    507: "The store is full.",
}
ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": replies.Error, "description": text} for status, text in _ERRORS.items()
}
OVERVIEW = """Classifies the nodes of a graph while it is still arriving.

The WebSocket `/v1/graphs/{graph}/stream` takes the bodies of the POST routes as frames, each with its
route's name as `op` and an optional `ref`, and answers them in order."""

_NODE = {"id": "order-17", "features": [0.2, 1.0, 3.5], "neighbors": ["card-9", "order-4"]}
_EVENT_ROUTES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "nodes": (
        "Add or update nodes, and get predictions made before this request's labels are learned",
        replies.Predicted,
        {"nodes": [_NODE | {"label": "fraud"}], "top_k": 2},
    ),
    "labels": (
        "Set labels, or withdraw them with null",
        replies.Labelled,
        {"labels": [{"id": "order-4", "label": "ok"}]},
    ),
    "edges": ("Add edges", replies.Written, {"edges": [["order-4", "card-9"]]}),
    "delete": (
        "Delete edges, and nodes with their edges and labels",
        replies.Written,
        {"nodes": ["order-3"], "edges": [["order-4", "card-9"]]},
    ),
    "predict": (
        "Predict stored nodes (ids), or nodes that are scored and not stored",
        replies.Predicted,
        {"ids": ["order-17"], "top_k": 2},
    ),
    "classes": (
        "Rename classes, or merge them into existing ones",
        replies.Renamed,
        {"rename": {"scam": "fraud"}},
    ),
    "flush": ("Wait until all that was sent is fully learned and checkpointed", replies.Written, {}),
    "resume": ("Let the held nodes expire", replies.Written, {}),
}
_Wait = Annotated[bool, Query(description="False answers 202 as soon as the write is on disk.")]
_Timeout = Annotated[
    float, Query(ge=0, description="Seconds to wait for the worker. By default none for flush.")
]


def _signature(op: str, example: dict[str, Any]) -> Any:
    """A function that is never called: FastAPI describes the route by its parameters."""
    body: Any = Annotated[BODIES[op][0], Body(examples=[example])]

    def query(graph: GraphName, body: body) -> None: ...
    def write(graph: GraphName, body: body, wait: _Wait = True, timeout: _Timeout = 30) -> None: ...
    def bodiless(graph: GraphName, wait: _Wait = True, timeout: _Timeout = 30) -> None: ...

    return {"predict": query, "flush": bodiless, "resume": bodiless}.get(op, write)


def describe(app: FastAPI) -> dict[str, Any]:
    events = APIRouter(responses=ERRORS)
    for op, (summary, reply, example) in _EVENT_ROUTES.items():
        stored = {"model": reply, "description": "Stored, and not yet applied."}
        events.add_api_route(
            f"/v1/graphs/{{graph}}/{op}",
            _signature(op, example),
            methods=["POST"],
            summary=summary,
            operation_id=op,
            response_model=reply,
            responses={} if op == "predict" else {202: stored},
        )
    description = get_openapi(
        title=app.title, version=app.version, description=OVERVIEW, routes=[*events.routes, *app.routes]
    )
    description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return description | {"security": [{}, {"key": []}]}
