"""The API process. It holds no state of its own, and never imports torch."""

import asyncio
import gc
import resource
import socket
import sys
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.requests import BODIES
from ocgl.service.access import Access
from ocgl.service.api.console_routes import console_routes
from ocgl.service.api.fast_path import ERROR_HEADERS, EVENT_ROUTE, FastPath
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.http_connection import HttpConnection
from ocgl.service.api.in_flight import InFlightBytes
from ocgl.service.api.openapi import describe
from ocgl.service.api.routes import graph_routes
from ocgl.service.api.websocket import WebSocketSession
from ocgl.service.metrics.api import SharedMetrics, metrics_route
from ocgl.service.metrics.requests import RequestCounters
from ocgl.service.process.startup_gate import StartupGate
from ocgl.store.client import RedisClient
from ocgl.store.preflight import Vet
from ocgl.store.purge import Purger

_REDIS_SECONDS = 3
_UNREAD_SECONDS = 60
_PARAMETERS = {"graph": limits.BAD_GRAPH_NAME, "cursor": "cursor must be the one that the page before gave."}


def build(graphs: Graphs, purger: Purger, access: Access, sharing: SharedMetrics) -> FastPath:
    app, load = (
        FastAPI(title="ocgl", version=version("ocgl"), redoc_url=None, redirect_slashes=False),
        InFlightBytes(),
    )
    routers = [graph_routes(graphs, purger), console_routes(graphs.exchange)]
    names = [*BODIES, "metrics", *(getattr(route, "name", "") for one in routers for route in one.routes)]
    requests = RequestCounters(names, BODIES, sharing.file, sharing.row)
    for router in (*routers, metrics_route(graphs.exchange, requests, sharing.family)):
        app.include_router(router)
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]

    @app.websocket("/v1/graphs/{graph}/stream")
    async def stream(socket: WebSocket, graph: str) -> None:
        await WebSocketSession(socket, graph, graphs, access, load, requests).run()

    @app.exception_handler(Refused)
    async def refused(request: Request, refusal: Refused) -> Response:
        status, body = refusal.answer
        return Response(body, status, ERROR_HEADERS.get(status), "application/json")

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        name, message = error.errors()[0]["loc"][-1], error.errors()[0]["msg"]
        return await refused(request, Refused(_PARAMETERS.get(name, f"{name}: {message}.")))

    @app.exception_handler(404)
    async def no_route(request: Request, error: Exception) -> Response:
        if EVENT_ROUTE.fullmatch(request.scope["path"]):
            return await refused(request, Refused("This route takes POST, with a JSON body.", 405))
        return await refused(request, Refused("There is no such route; /docs lists them.", 404))

    return FastPath(app, graphs, access, load, requests)


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2_048
        )
    except OSError as error:
        cause = (error.strerror or "").split(" (")[0].lower()
        raise Refused(
            f"Can't listen on {host}:{port} ({cause}); choose another with {option} or --host."
        ) from None


class _Uvicorn(uvicorn.Server):
    async def main_loop(self) -> None:
        """Looks for a signal and renews the date header. uvicorn's ten times a second cost an idle API most."""
        while not await self.on_tick(0):
            await asyncio.sleep(0.5)


async def run_api(
    listener: socket.socket,
    url: str,
    access: Access,
    backlog: int,
    wait_replicas: int,
    vet: Vet,
    sharing: SharedMetrics,
    gate: StartupGate | None = None,
    private: Path | None = None,
) -> None:
    """Serve until a signal comes. `private` is the data folder, where the Redis is that of `ocgl serve`."""
    with suppress(ValueError):  # the usual soft limit of 1,024 files is too few for idle connections
        resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    if sys.platform == "linux":  # or closing a connection waits for ever for a client that doesn't read
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_SECONDS * 1_000)
    server = RedisClient(url, _REDIS_SECONDS)
    await vet(server)
    graphs, purger = Graphs(server, backlog, wait_replicas), Purger(server, private)
    config = uvicorn.Config(
        build(graphs, purger, access, sharing),
        http=HttpConnection,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        ws_max_size=limits.BODY_BYTES + 2**20,  # so a frame just past the limit still gets a reply
        ws_per_message_deflate=False,
    )
    if gate:
        gate.wait()  # connections queue up at the listener meanwhile
    async with asyncio.TaskGroup() as tasks:
        background = [
            tasks.create_task(graphs.exchange.mail.listen()),
            tasks.create_task(graphs.exchange.watch()),
        ]
        if private and sharing.row == 0:
            background.append(tasks.create_task(purger.run_regularly(private)))
        await graphs.exchange.mail.listening.wait()
        gc.freeze()
        gc.set_threshold(50_000)  # a parsed body is many small objects, and none of them in a cycle
        await _Uvicorn(config).serve([listener])
        for task in background:
            task.cancel()
