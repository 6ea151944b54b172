"""The OpenAPI description. FastAPI describes its own routes, and this module adds the event routes to them."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, FastAPI, Path, Query
from fastapi.openapi.utils import get_openapi

from ocgl.schema import bodies, limits, replies
from ocgl.schema.operations import POSTED, Operation
from ocgl.service.api.graphs import WRITE_SECONDS

GraphName = Annotated[str, Path(pattern=f"^{limits.GRAPH_NAME}$", examples=["default"])]
_ERROR_MEANINGS = {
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
# The error responses that every route lists.
ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": replies.Error, "description": text} for status, text in _ERROR_MEANINGS.items()
}
_CONFLICT = {
    "model": replies.Error,
    "description": "An import replaced the graph, or there is no challenger.",
}
_OVERVIEW = """Classifies the nodes of a graph while it is still arriving.

The WebSocket `/v1/graphs/{graph}/stream` takes the bodies of the POST routes as frames, each with its
route's name as `op` and an optional `ref`, and answers them in order."""

_Wait = Annotated[bool, Query(description="False answers 202 as soon as the write is on disk.")]
_Timeout = Annotated[
    float, Query(ge=0, description="Seconds to wait for the worker. By default none for flush.")
]


def _stand_in(operation: Operation) -> Any:
    """Return a function with the parameters of an event route. FastAPI only reads its signature."""
    assert operation.route
    body: Any = Annotated[operation.body, Body(examples=[operation.route.example])]

    def query(graph: GraphName, body: body) -> None: ...
    def write(
        graph: GraphName, body: body, wait: _Wait = True, timeout: _Timeout = WRITE_SECONDS
    ) -> None: ...
    def bodiless(graph: GraphName, wait: _Wait = True, timeout: _Timeout = WRITE_SECONDS) -> None: ...

    if operation.is_query:
        return query
    return bodiless if operation.body is bodies.EmptyBody else write


def describe(app: FastAPI) -> dict[str, Any]:
    """Return the OpenAPI description of the event routes, which `FastPath` serves, and of `app`'s routes."""
    events = APIRouter(responses=ERRORS)
    for operation in POSTED.values():
        assert operation.route
        not_applied = {"model": operation.reply, "description": "Stored, and not yet applied."}
        events.add_api_route(
            operation.route.path,
            _stand_in(operation),
            methods=[operation.route.method],
            summary=operation.route.summary,
            operation_id=operation.route.name.replace("/", "_"),
            response_model=operation.reply,
            responses={202: not_applied, 409: _CONFLICT} if operation.is_write else {},
        )
    description = get_openapi(
        title=app.title, version=app.version, description=_OVERVIEW, routes=[*events.routes, *app.routes]
    )
    description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return description | {"security": [{}, {"key": []}]}
