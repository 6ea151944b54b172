"""A worker's `/metrics`, `/healthz` and `/readyz`, served from its own loop so that a hang shows."""

import socket
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from ocgl.schema.errors import Refused
from ocgl.service.access import Access, bearer
from ocgl.service.api.fast_path import ERROR_HEADERS
from ocgl.service.metrics.worker import worker_metrics

if TYPE_CHECKING:
    from ocgl.service.worker.worker import Worker


async def open_port(worker: "Worker", listener: socket.socket, access: Access) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        headers = {name.lower(): value for name, value in request.raw_headers}
        try:
            access.check_origin(headers)
            if request.path == "/metrics":
                access.may_write(bearer(headers))  # either key will do
                text = await worker_metrics(worker)
                return web.Response(body=text, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
            if request.path not in ("/healthz", "/readyz"):
                raise Refused("A worker serves only /metrics, /healthz and /readyz.", 404)
            if request.path == "/readyz" and (worker.leaving or not worker.ready):
                raise Refused("This worker is loading its graphs, or handing them over.", 503)
        except Refused as refusal:
            status, body = refusal.answer
            extra = ERROR_HEADERS.get(status)
            return web.Response(body=body, status=status, headers=extra, content_type="application/json")
        return web.json_response({"status": "ok"})

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.SockSite(runner, listener).start()
