"""Serves a worker's `/metrics`, `/healthz` and `/readyz` over HTTP.

The server runs on the worker's main event loop, so a worker that hangs also fails its health check.
"""

import socket
from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from ocgl.schema.errors import Refused
from ocgl.service.access import Access, bearer


async def serve_health_port(
    listener: socket.socket,
    access: Access,
    is_ready: Callable[[], bool],
    metrics: Callable[[], Awaitable[bytes]],
) -> None:
    """Start to serve on a listening socket, and return. Only `/metrics` needs a key."""

    async def handle(request: web.BaseRequest) -> web.Response:
        headers = {name.lower(): value for name, value in request.raw_headers}
        try:
            access.check_origin(headers)
            if request.path == "/metrics":
                access.may_write(bearer(headers))  # this refuses an unknown key; either valid key will do
                return web.Response(body=await metrics(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
            if request.path not in ("/healthz", "/readyz"):
                raise Refused("A worker serves only /metrics, /healthz and /readyz.", 404)
            if request.path == "/readyz" and not is_ready():
                raise Refused("This worker is loading its graphs, or handing them over.", 503)
        except Refused as refusal:
            status, body = refusal.answer
            return web.Response(
                body=body, status=status, headers=refusal.headers, content_type="application/json"
            )
        return web.json_response({"status": "ok"})

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.SockSite(runner, listener).start()
