"""The routes that FastAPI serves, apart from the console's files and the metrics.

Each route's method, path and description come from its `Operation`. A query that is sent with GET needs no
code here, since `_query_endpoint` makes its handler. The other operations have handlers of their own.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import JsonValue, TypeAdapter
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from ocgl.schema import replies
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.json_pieces import bounded
from ocgl.schema.operations import OPERATIONS, Op, Operation
from ocgl.schema.replies import Purged
from ocgl.schema.validation import validated
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.http_input import read_body, refuse_unknown_parameters
from ocgl.service.api.openapi import ERRORS, GraphName
from ocgl.service.api.worker_calls import NO_WORKER, Answer, WorkerCalls
from ocgl.store.purge import Purger

_json_object = TypeAdapter(dict[str, JsonValue])
_FILE_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_CHUNK_SECONDS = 60  # the longest silence in an upload; the whole of a large file may take much longer


class _AnyText(PathConvertor):
    """Matches the rest of a path, since a node's id may hold slashes and newlines."""

    regex = "(?s:.+)"


register_url_convertor("text", _AnyText())


def health_routes(calls: WorkerCalls) -> APIRouter:
    """Return the liveness and readiness probes. They ignore URL parameters, which some probes add."""
    router = APIRouter(responses=ERRORS)

    @router.get("/healthz", summary="Whether the process is alive")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz", summary="Whether Redis and a worker answer")
    async def ready() -> dict[str, str]:
        if not any(reply and reply["ready"] for reply in await calls.call_all_workers(Event(Op.READY))):
            raise Refused(NO_WORKER, 503)
        return {"status": "ok"}

    return router


def operation_routes(graphs: Graphs, purger: Purger) -> APIRouter:
    """Return the routes of all the operations that are not posted as events."""
    router = APIRouter(responses=ERRORS)

    @_route(router, Op.GRAPHS)
    async def list_graphs() -> replies.GraphNames:
        return {"graphs": sorted(await graphs.calls.catalog.names())}

    @_route(router, Op.STATUS)
    async def status(graph: GraphName) -> Response:
        return JSONResponse(await graphs.status(graph))

    _route(
        router,
        Op.ALERTS,
        responses={410: {"model": replies.Error, "description": "The cursor is no longer valid."}},
    )(_query_endpoint(graphs.alerts, OPERATIONS[Op.ALERTS]))

    @_route(
        router,
        Op.CREATE,
        status_code=201,
        responses={
            200: {"model": replies.Configured, "description": "It exists with these settings."},
            409: {"model": replies.Error, "description": "It exists with other settings."},
        },
        openapi_extra=_describe_settings_body(Op.CREATE),
    )
    async def create(graph: GraphName, request: Request) -> Response:
        code, settings = await graphs.create(graph, await _read_settings(request))
        return JSONResponse({"settings": settings.model_dump()}, code)

    @_route(
        router,
        Op.SETTINGS,
        response_model=replies.Configured | replies.Preview,
        responses={202: {"model": replies.Configured, "description": "Stored, and not yet applied."}},
        openapi_extra=_describe_settings_body(Op.SETTINGS),
    )
    async def change(
        graph: GraphName,
        request: Request,
        dry_run: Annotated[
            bool, Query(description="Change nothing, and count the nodes that would be deleted or labelled.")
        ] = False,
    ) -> Response:
        changes = await _read_settings(request)
        if dry_run:
            return JSONResponse(await graphs.preview(graph, changes))
        code, reply = await graphs.change(graph, changes)
        return JSONResponse(reply, code)

    @_route(router, Op.DROP, status_code=204)
    async def delete_graph(graph: GraphName) -> None:
        await graphs.delete(graph)

    @_route(router, Op.EXPORT, response_class=StreamingResponse, responses={200: {"content": _FILE_CONTENT}})
    async def export(graph: GraphName) -> Response:
        return StreamingResponse(await graphs.export(graph), media_type="application/octet-stream")

    @_route(
        router,
        Op.IMPORT,
        status_code=201,
        responses={409: {"model": replies.Error, "description": "The graph exists, and replace isn't set."}},
        openapi_extra={"requestBody": {"required": True, "content": _FILE_CONTENT}},
    )
    async def restore(
        graph: GraphName,
        request: Request,
        replace: Annotated[bool, Query(description="Swap the graph for the file's in one step.")] = False,
    ) -> replies.Written:
        return {"offset": await graphs.restore(graph, _read_chunks(request), replace)}

    @_route(router, Op.PURGE)
    async def purge() -> Purged:
        return {"files": await purger.purge()}

    # Every GET query without a handler above is simply passed to a worker.
    handled = {getattr(route, "name", None) for route in router.routes}
    for operation in OPERATIONS.values():
        route = operation.route
        if operation.is_query and route and route.method == "GET" and route.name not in handled:
            _route(router, operation.op)(_query_endpoint(graphs.calls.ask, operation))
    return router


def _route(router: APIRouter, op: Op, **options: Any) -> Callable[[Any], Any]:
    """Return a decorator that adds a handler as the route of `op`. `options` go to FastAPI's `api_route`."""
    operation = OPERATIONS[op]
    route = operation.route
    assert route
    options.setdefault("response_model", operation.reply)
    return router.api_route(
        route.path.replace("{id}", "{id:text}"),
        methods=[route.method],
        name=route.name,
        summary=route.summary,
        dependencies=[Depends(refuse_unknown_parameters)],
        **options,
    )


def _query_endpoint(
    ask: Callable[[str, Event], Awaitable[Answer]], operation: Operation
) -> Callable[..., Any]:
    """Return a handler that sends a GET query to a worker, and passes the reply on without decoding it."""

    async def endpoint(graph: str, **given: Any) -> Response:
        parameters = validated(operation.parameters.model_validate, given)
        ids = [given["id"]] if "id" in given else []
        status, body = await ask(graph, Event(operation.op, ids, args=parameters.event_args()))
        if status >= 400:
            raise Refused.from_answer(status, body)
        return Response(body, media_type="application/json")

    endpoint.__signature__ = _query_signature(operation)  # type: ignore[attr-defined]
    return endpoint


def _query_signature(operation: Operation) -> inspect.Signature:
    """Return the signature from which FastAPI learns a query's parameters, to check and describe them."""
    assert operation.route
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("graph", keyword, annotation=GraphName)]
    for name, field in operation.parameters.model_fields.items():
        annotation: Any = field.annotation
        if f"{{{name}}}" not in operation.route.path:
            annotation = Annotated[annotation, Query(description=field.description), *field.metadata]
        default = inspect.Parameter.empty if field.is_required() else field.default
        parameters.append(inspect.Parameter(name, keyword, default=default, annotation=annotation))
    return inspect.Signature(parameters)


def _describe_settings_body(op: Op) -> dict[str, Any]:
    """Return the OpenAPI description of a body of settings, which FastAPI doesn't read and so can't describe."""
    route = OPERATIONS[op].route
    assert route
    content = {"schema": {"$ref": "#/components/schemas/Settings"}, "example": route.example}
    return {"requestBody": {"content": {"application/json": content}}}


async def _read_settings(request: Request) -> dict[str, Any]:
    """Return the JSON object in a request's body. `Settings.changed` checks its fields."""
    body = await read_body(request.scope, request.receive, dict(request.scope["headers"]))
    return validated(_json_object.validate_json, await asyncio.to_thread(bounded, body or b"{}"))


async def _read_chunks(request: Request) -> AsyncIterator[bytes]:
    """Yield an uploaded file as it arrives. It has no limit on its size."""
    stream = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), _CHUNK_SECONDS):
            yield chunk
    except (TimeoutError, ClientDisconnect):
        raise Refused("The file stopped arriving; send it again.", 408) from None
