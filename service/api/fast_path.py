"""Every request's first stop: access, and the routes that carry events.

Those routes are served here, in plain ASGI, because a framework's routing and dependency solving
would cost more than the prediction. Everything else goes on to FastAPI.
"""

import asyncio
import math
import re
from collections.abc import Iterable
from time import perf_counter
from urllib.parse import parse_qsl

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import MEDIA_TYPE, Event, read_event
from ocgl.schema.requests import BODIES, parse
from ocgl.service.access import READ_ONLY, Access, bearer
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.in_flight import InFlightBytes, Reservation
from ocgl.service.metrics.requests import OTHER, RequestCounters

EVENT_ROUTE = re.compile(rf"/v1/graphs/([^/]+)/({'|'.join(BODIES)})")
_OPEN = re.compile(r"/(healthz|readyz|console/[\w.-]+)?")
_BINARY = MEDIA_TYPE.encode()
_BODY_SECONDS = 30
TOO_LARGE = f"A body or frame takes at most {limits.BODY_BYTES // 2**20} MiB; split this one."
ERROR_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    405: {"allow": "POST"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


def check_parameters(given: Iterable[str], *known: str) -> None:
    if unknown := set(given).difference(known):
        raise Refused(f"Unknown query parameter {quoted(min(unknown))}; this route takes {', '.join(known)}.")


def write_options(query: bytes) -> tuple[bool, float | None]:
    """`wait` and `timeout`."""
    if not query:
        return True, None
    given = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    check_parameters(given, "wait", "timeout")
    wait = given.get("wait", "true").lower()
    if wait not in ("true", "false", "1", "0"):
        raise Refused("wait must be true or false.")
    try:
        timeout = float(given["timeout"]) if "timeout" in given else None
    except ValueError:
        timeout = math.nan
    if timeout is not None and not timeout >= 0:
        raise Refused("timeout must be a number of seconds, 0 or more.")
    return wait in ("true", "1"), timeout


async def read_body(receive: Receive, headers: dict[bytes, bytes], share: Reservation | None = None) -> bytes:
    if int(headers.get(b"content-length", 0)) > limits.BODY_BYTES:
        raise Refused(TOO_LARGE, 413)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                chunks.append(message["body"])
                if (size := size + len(chunks[-1])) > limits.BODY_BYTES:
                    raise Refused(TOO_LARGE, 413)
                if share:
                    share.take(len(chunks[-1]))
                if not message["more_body"]:
                    return b"".join(chunks)
    except TimeoutError:
        pass
    raise Refused(f"The body didn't arrive whole within {_BODY_SECONDS} seconds; send it again.", 408)


class FastPath:
    def __init__(
        self, app: ASGIApp, graphs: Graphs, access: Access, load: InFlightBytes, requests: RequestCounters
    ) -> None:
        self.app, self.graphs, self.access, self.load, self.requests = app, graphs, access, load, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path, method, headers = scope["path"], scope["method"], dict(scope["headers"])
        route = EVENT_ROUTE.fullmatch(path) if method == "POST" else None
        began = perf_counter()
        try:
            self.access.check_origin(headers)
            if (
                self.access.api_key
                and not _OPEN.fullmatch(path)
                and not self.access.may_write(bearer(headers))
            ):
                reads = route[2] == "predict" if route else method == "GET" and not _is_export(path)
                if not reads:
                    raise Refused(READ_ONLY, 403)
            if not route:
                return await self._passed_on(scope, receive, send, began)
            status, body = await self._event(route[1], route[2], scope["query_string"], headers, receive)
        except Refused as refusal:
            status, body = refusal.answer
        except Exception:
            if route:
                self.requests.count("http", route[2], 500, began)
            raise
        self.requests.count("http", route[2] if route else OTHER, status, began)
        sent = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status in ERROR_HEADERS:
            sent += [(name.encode(), value.encode()) for name, value in ERROR_HEADERS[status].items()]
        await send({"type": "http.response.start", "status": status, "headers": sent})
        return await send({"type": "http.response.body", "body": body})

    async def _passed_on(self, scope: Scope, receive: Receive, send: Send, began: float) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["route"].name if "route" in scope else OTHER
                self.requests.count("http", route, message["status"], began)
            await send(message)

        await self.app(scope, receive, counting)

    async def _event(
        self, graph: str, op: str, query: bytes, headers: dict[bytes, bytes], receive: Receive
    ) -> tuple[int, bytes]:
        limits.check_graph_name(graph)
        wait, timeout = write_options(query)
        if op != "predict":
            self.graphs.writer.shed(graph)
        share, binary = Reservation(self.load, op == "predict"), headers.get(b"content-type") == _BINARY
        try:
            event = _decoded(op, await read_body(receive, headers, share), binary)
            return await self.graphs.perform(graph, event, wait, timeout)
        finally:
            share.give_back()


def _decoded(op: str, body: bytes, binary: bool) -> Event:
    if not binary:
        return parse(op, body)
    event = read_event(body)
    if event.op != op and (op, event.op) != ("predict", "what-if"):
        raise Refused(f"The binary body is for {quoted(event.op)}; send it to that route.")
    return event


def _is_export(path: str) -> bool:
    return path.removesuffix("\n").split("/")[4:] == ["export"]  # a route also matches with a final newline
