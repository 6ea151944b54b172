"""The console's files, and the routes that it reads a graph with."""

from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ocgl.schema import replies
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.service.api.openapi import ERRORS, GraphName
from ocgl.service.api.worker_calls import WorkerCalls, unpacked

_GRAPH = "/v1/graphs/{graph}"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_Limit = Annotated[int, Query(ge=1, le=1_000)]


def console_routes(exchange: WorkerCalls) -> APIRouter:
    router = APIRouter(responses=ERRORS)
    contents = {file.name: file.read_bytes() for file in (files("ocgl.service") / "console").iterdir()}

    @router.get("/console/{name}", include_in_schema=False)
    async def console_file(name: str) -> Response:
        if name not in contents:
            raise Refused(f"The console has no file {quoted(name)}.", 404)
        return Response(contents[name], headers=_HEADERS, media_type=_TYPES.get(name.rpartition(".")[2]))

    @router.get("/", include_in_schema=False)
    async def console() -> Response:
        return await console_file("index.html")

    @router.get(
        _GRAPH + "/uncertain", summary="The least confident recent predictions that have no label yet"
    )
    async def uncertain(graph: GraphName, limit: _Limit = 20) -> replies.Uncertain:
        return unpacked(await exchange.ask(graph, Event("uncertain", args={"limit": limit})))

    @router.get(
        _GRAPH + "/neighborhood", summary="Two hops of a node's sampled neighbours, with their labels"
    )
    async def neighborhood(graph: GraphName, id: str) -> replies.Neighborhood:
        return unpacked(await exchange.ask(graph, Event("neighborhood", [id])))

    @router.get(_GRAPH + "/history", summary="The accuracy on arrival over the graph's life")
    async def history(graph: GraphName) -> replies.History:
        return unpacked(await exchange.ask(graph, Event("history")))

    return router
