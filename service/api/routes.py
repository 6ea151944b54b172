"""The routes that look at and manage graphs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field, JsonValue, TypeAdapter
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from ocgl.schema import limits, replies
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.validation import validated
from ocgl.service.api.fast_path import check_parameters, read_body
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.openapi import ERRORS, GraphName
from ocgl.service.api.worker_calls import NO_WORKER, unpacked
from ocgl.store.purge import Purger

_object = TypeAdapter(dict[str, JsonValue])
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_IMPORT_SECONDS = 60  # between two chunks
_PAGE = 1_000


class Purged(BaseModel):
    files: bool = Field(description="Whether Redis's files were rewritten too, as the private Redis's are.")


class _AnyText(PathConvertor):
    regex = "(?s:.+)"  # an id may hold slashes and newlines


register_url_convertor("text", _AnyText())


def _settings_body(example: dict[str, Any]) -> dict[str, Any]:
    schema = {"$ref": "#/components/schemas/Settings"}
    return {"requestBody": {"content": {"application/json": {"schema": schema, "example": example}}}}


async def _settings(request: Request) -> dict[str, Any]:
    body = await read_body(request.receive, dict(request.scope["headers"]))
    return validated(_object.validate_json, body or b"{}")


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), _IMPORT_SECONDS):
            yield chunk
    except (TimeoutError, ClientDisconnect):
        raise Refused("The file stopped arriving; send it again.", 408) from None


async def _known_parameters(request: Request) -> None:
    """Refuse a parameter that the route doesn't take. A misspelt `dry_run` must not change a graph."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    if known:
        check_parameters(request.query_params, *known)
    elif request.query_params and request.scope["path"].startswith("/v1/"):  # a probe may add its own
        raise Refused(f"Unknown query parameter {quoted(min(request.query_params))}; this route takes none.")


def graph_routes(graphs: Graphs, purger: Purger) -> APIRouter:
    router = APIRouter(responses=ERRORS, dependencies=[Depends(_known_parameters)])
    exchange = graphs.exchange
    one = "/v1/graphs/{graph}"

    async def read(graph: str, query: Event) -> Response:
        status, body = await exchange.ask(graph, query)
        if status != 200:
            unpacked((status, body))
        return Response(body, media_type="application/json")

    @router.get("/healthz", summary="Whether the process is alive")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/readyz", summary="Whether Redis and a worker answer")
    async def ready() -> dict[str, str]:
        if not any(reply and reply["ready"] for reply in await exchange.call_all_workers(Event("ready"))):
            raise Refused(NO_WORKER, 503)
        return {"status": "ok"}

    @router.get("/v1/graphs", summary="List the graphs")
    async def list_graphs() -> replies.GraphNames:
        return {"graphs": sorted(await exchange.catalog.names())}

    @router.get(one, summary="A graph's settings, size and live quality", response_model=replies.Status)
    async def status(graph: GraphName) -> Response:
        return JSONResponse(await graphs.status(graph))

    @router.put(
        one,
        summary="Create a graph with settings",
        response_model=replies.Configured,
        status_code=201,
        responses={
            200: {"model": replies.Configured, "description": "It exists with these settings."},
            409: {"model": replies.Error, "description": "It exists with other settings."},
        },
        openapi_extra=_settings_body({"learner": "closed-form", "fanout": 10, "seed": 0}),
    )
    async def create(graph: GraphName, request: Request) -> Response:
        code, settings = await graphs.create(graph, await _settings(request))
        return JSONResponse({"settings": settings.model_dump()}, code)

    @router.patch(
        one,
        summary="Change settings; where needed, a new model is learned while the old one answers",
        response_model=replies.Configured | replies.Preview,
        responses={202: {"model": replies.Configured, "description": "Stored, and not yet applied."}},
        openapi_extra=_settings_body({"retention": "180d", "default_label": {"label": "ok", "after": "60d"}}),
    )
    async def change(
        graph: GraphName,
        request: Request,
        dry_run: Annotated[
            bool, Query(description="Change nothing, and count the nodes that would be deleted or labelled.")
        ] = False,
    ) -> Response:
        if dry_run:
            return JSONResponse(await graphs.preview(graph, await _settings(request)))
        code, reply = await graphs.change(graph, await _settings(request))
        return JSONResponse(reply, code)

    @router.delete(one, summary="Delete a graph with its model", status_code=204)
    async def delete_graph(graph: GraphName) -> None:
        await graphs.delete(graph)

    @router.get(one + "/nodes", summary="A page of nodes", response_model=replies.Page)
    async def page(
        graph: GraphName,
        label: Annotated[str, Query(description="Only the nodes with this label.")] = "",
        cursor: Annotated[str, Query(pattern="^[0-9]{0,10}$", description="From the page before.")] = "",
        limit: Annotated[
            int, Query(ge=1, le=limits.NODES, description=f"At most {_PAGE:,} whole nodes come.")
        ] = 100,
        ids_only: bool = False,
    ) -> Response:
        args = {"label": label or None, "cursor": int(cursor or 0), "ids_only": ids_only}
        return await read(
            graph, Event("page", args=args | {"limit": limit if ids_only else min(limit, _PAGE)})
        )

    @router.get(
        one + "/nodes/{id:text}", summary="One node and its prediction", response_model=replies.StoredNode
    )
    async def node(graph: GraphName, id: str) -> Response:
        return await read(graph, Event("node", [id]))

    @router.get(
        one + "/export",
        summary="The graph with its model, as one file",
        response_class=StreamingResponse,
        responses={200: {"content": _FILE}},
    )
    async def export(graph: GraphName) -> Response:
        return StreamingResponse(await graphs.export(graph), media_type="application/octet-stream")

    @router.put(
        one + "/import",
        summary="Create or replace a graph from an exported file",
        status_code=201,
        responses={409: {"model": replies.Error, "description": "The graph exists, and replace isn't set."}},
        openapi_extra={"requestBody": {"required": True, "content": _FILE}},
    )
    async def restore(
        graph: GraphName,
        request: Request,
        replace: Annotated[bool, Query(description="Swap the graph for the file's in one step.")] = False,
    ) -> replies.Written:
        return {"offset": await graphs.restore(graph, _chunks(request), replace)}

    @router.post("/v1/purge", summary="Remove all that was deleted so far from Redis's memory and files")
    async def purge() -> Purged:
        return Purged(files=await purger.purge())

    return router
