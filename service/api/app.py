"""Assembles the API's application and runs it. The process holds no state of its own, and never imports torch."""

import asyncio
import gc
import socket
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.operations import POSTED, STREAM_PATH
from ocgl.service.access import Access
from ocgl.service.api.console_routes import console_routes
from ocgl.service.api.fast_path import EVENT_ROUTE, FastPath
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.http_connection import HttpConnection
from ocgl.service.api.in_flight import InFlightBytes
from ocgl.service.api.metrics import SharedMetrics, metrics_route
from ocgl.service.api.openapi import describe
from ocgl.service.api.request_counters import RequestCounters
from ocgl.service.api.routes import health_routes, operation_routes
from ocgl.service.api.websocket import WebSocketSession
from ocgl.service.api.websocket_connection import WebSocketConnection
from ocgl.service.process.concurrency import allow_concurrency
from ocgl.service.process.startup_gate import StartupGate
from ocgl.store.client import RedisClient
from ocgl.store.preflight import RedisCheck
from ocgl.store.purge import Purger

_REDIS_SECONDS = 3  # for Redis to answer, after which a request gets 503 and its client can try again
_UNREAD_SECONDS = 60  # after which a connection whose client doesn't read is dropped
_KEEP_ALIVE_SECONDS = 75  # longer than the 60 of common load balancers, so that they close first
_SHUTDOWN_SECONDS = 5  # for the requests in flight to finish after a signal
_TICK_SECONDS = 0.5  # trades how soon a signal is noticed against the processor time of an idle API
_LISTEN_BACKLOG = 2_048  # connections that may wait to be accepted, as they do while the service starts
# A frame that is at most this far past the limit still gets a reply. A larger one closes the WebSocket.
_FRAME_SLACK_BYTES = 2**20
_GC_THRESHOLD = 50_000  # a parsed body is many small objects and no cycles, so collecting often is wasted
# For these parameters, pydantic's message would only quote a regular expression.
_PARAMETER_MESSAGES = {
    "graph": limits.BAD_GRAPH_NAME,
    "cursor": "cursor must be the one that the page before gave.",
}


def build(graphs: Graphs, purger: Purger, access: Access, sharing: SharedMetrics) -> FastPath:
    """Return the whole ASGI application: the fast path, with FastAPI behind it."""
    app = FastAPI(
        title="ocgl", version=version("ocgl"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    in_flight = InFlightBytes()
    routers = [health_routes(graphs.calls), operation_routes(graphs, purger), console_routes(access)]
    names = [getattr(route, "name", "") for router in routers for route in router.routes]
    event_routes = [str(op) for op in POSTED]
    counters = RequestCounters([*event_routes, "metrics", *names], event_routes, sharing.file, sharing.row)
    for router in (*routers, metrics_route(graphs.calls, counters, sharing.family)):
        app.include_router(router)
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]

    @app.websocket(STREAM_PATH)
    async def stream(socket: WebSocket, graph: str) -> None:
        await WebSocketSession(socket, graph, graphs, access, in_flight, counters).run()

    @app.exception_handler(Refused)
    async def refused(request: Request, refusal: Refused) -> Response:
        status, body = refusal.answer
        return Response(body, status, refusal.headers, "application/json")

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        name, message = first["loc"][-1], first["msg"]
        return await refused(request, Refused(_PARAMETER_MESSAGES.get(name, f"{name}: {message}.")))

    @app.exception_handler(404)
    async def no_route(request: Request, error: Exception) -> Response:
        if EVENT_ROUTE.fullmatch(request.scope["path"]):
            return await refused(request, Refused("This route takes POST, with a JSON body.", 405))
        return await refused(request, Refused("There is no such route; /docs lists them.", 404))

    return FastPath(app, graphs, access, in_flight, counters)


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    """Open a listening socket. If that fails, the refusal advises the command-line `option` for the port."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=_LISTEN_BACKLOG
        )
    except OSError as error:
        cause = (error.strerror or "").split(" (")[0].lower()
        raise Refused(
            f"Can't listen on {host}:{port} ({cause}); choose another with {option} or --host."
        ) from None


class _Uvicorn(uvicorn.Server):
    """uvicorn's server with a slower timer. Its own ten ticks a second are most of what an idle API costs.

    It calls `on_stop` after a signal, before it waits for the requests in flight.
    """

    def __init__(self, config: uvicorn.Config, on_stop: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stop = on_stop

    async def main_loop(self) -> None:
        """Look for a signal, and renew the Date header, at every tick."""
        while not await self.on_tick(0):
            await asyncio.sleep(_TICK_SECONDS)
        self._on_stop()


async def run_api(
    listener: socket.socket,
    url: str,
    access: Access,
    backlog: int,
    wait_replicas: int,
    preflight: RedisCheck,
    sharing: SharedMetrics,
    gate: StartupGate | None = None,
    private: Path | None = None,
) -> None:
    """Run one API process until a signal comes.

    Args:
        listener: The listening socket, which several API processes may share.
        url: The address of Redis.
        access: The keys.
        backlog: How far a worker may be behind on a graph, in bytes, before writes get 429.
        wait_replicas: How many Redis replicas must have a write before it is acknowledged.
        preflight: The check that Redis must pass before anything is served.
        sharing: This process's place among those behind the same port.
        gate: If given, nothing is served until the supervisor opens it.
        private: The data folder, if Redis is the private one of `ocgl serve`. A purge then rewrites its files.
    """
    allow_concurrency()
    if sys.platform == "linux":  # or closing a connection waits for ever for a client that doesn't read
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_SECONDS * 1_000)
    server = RedisClient(url, _REDIS_SECONDS)
    await preflight(server)
    graphs, purger = Graphs(server, backlog, wait_replicas), Purger(server, private)
    config = uvicorn.Config(
        build(graphs, purger, access, sharing),
        http=HttpConnection,
        ws=WebSocketConnection,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ws_max_size=limits.BODY_BYTES + _FRAME_SLACK_BYTES,
        ws_per_message_deflate=False,
    )
    if gate:
        gate.wait()  # connections queue up at the listener meanwhile
    async with asyncio.TaskGroup() as tasks:
        background = [
            tasks.create_task(graphs.calls.rpc.listen()),
            tasks.create_task(graphs.calls.watch()),
        ]
        if private and sharing.row == 0:  # one process is enough
            background.append(tasks.create_task(purger.run_regularly(private)))
        await graphs.calls.rpc.listening.wait()
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        await _Uvicorn(config, graphs.end_waits).serve([listener])
        for task in background:
            task.cancel()
