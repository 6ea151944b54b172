"""The outermost ASGI application. It checks every request's access, and serves the event routes itself.

The event routes are those to which users post writes and predictions. They are served in plain ASGI, because
FastAPI's routing and dependency solving would cost more than a prediction. All else is passed on to FastAPI.
"""

import re
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocgl.schema import limits
from ocgl.schema.drafts import Draft, drafted
from ocgl.schema.errors import ERROR_HEADERS, Refused, quoted
from ocgl.schema.event import MEDIA_TYPE, Event, read_event
from ocgl.schema.json_pieces import LARGE_BYTES
from ocgl.schema.large_bodies import parse_large
from ocgl.schema.operations import GRAPH_PATH, OPERATIONS, POSTED, Operation, Sender
from ocgl.service.access import READ_ONLY, Access, bearer
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.http_input import read_body, write_options
from ocgl.service.api.in_flight import InFlightBytes, Reservation
from ocgl.service.api.offloading import offloaded, parsing_turn
from ocgl.service.api.request_counters import OTHER, RequestCounters
from ocgl.service.api.worker_calls import Answer

EVENT_ROUTE = re.compile(GRAPH_PATH.format(graph="(?P<graph>[^/]+)") + f"/(?P<op>{'|'.join(POSTED)})")
_NEEDS_NO_KEY = re.compile(r"/(healthz|readyz|docs|console/[\w./-]+)?")
# The GET routes that the read key may not use. FastAPI also matches a path that ends in a newline.
_RESTRICTED_GETS = [
    re.compile(operation.route.path.format(graph="[^/]*", id="(?s:.+)") + "\n?")
    for operation in OPERATIONS.values()
    if operation.route and operation.route.method == "GET" and operation.sender is not Sender.READER
]
_BINARY = MEDIA_TYPE.encode()


class FastPath:
    """Wraps the FastAPI application `app`, and counts all HTTP requests in `counters`."""

    def __init__(
        self,
        app: ASGIApp,
        graphs: Graphs,
        access: Access,
        in_flight: InFlightBytes,
        counters: RequestCounters,
    ) -> None:
        self.app = app
        self.graphs = graphs
        self.access = access
        self.in_flight = in_flight
        self.counters = counters

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # a WebSocket checks its own access
            return await self.app(scope, receive, send)
        headers = dict(scope["headers"])
        match = EVENT_ROUTE.fullmatch(scope["path"]) if scope["method"] == "POST" else None
        route = match["op"] if match else OTHER
        began = perf_counter()
        try:
            self._check_access(scope, headers, POSTED.get(route))
            if not match:
                return await self._pass_on(scope, receive, send, began)
            status, body = await self._serve_event(match, scope, headers, receive)
        except Refused as refusal:
            status, body = refusal.answer
        except Exception:
            if match:
                self.counters.count("http", route, 500, began)
            raise
        self.counters.count("http", route, status, began)
        reply_headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status in ERROR_HEADERS:
            reply_headers += [(name.encode(), text.encode()) for name, text in ERROR_HEADERS[status].items()]
        await send({"type": "http.response.start", "status": status, "headers": reply_headers})
        return await send({"type": "http.response.body", "body": body})

    def _check_access(self, scope: Scope, headers: dict[bytes, bytes], posted: Operation | None) -> None:
        """Refuse a foreign origin, a wrong key, and whatever the read key may not do."""
        access, path = self.access, scope["path"]
        access.check_origin(headers)
        if not access.api_key or _NEEDS_NO_KEY.fullmatch(path) or access.may_write(bearer(headers)):
            return
        if posted:
            may_read = posted.sender is Sender.READER
        else:
            may_read = scope["method"] == "GET" and not any(each.fullmatch(path) for each in _RESTRICTED_GETS)
        if not may_read:
            raise Refused(READ_ONLY, 403)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send, began: float) -> None:
        """Let FastAPI serve the request, and count it under the name of the route that FastAPI chose."""

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = scope["route"].name if "route" in scope else OTHER
                self.counters.count("http", route, message["status"], began)
            await send(message)

        await self.app(scope, receive, count_and_send)

    async def _serve_event(
        self, match: re.Match[str], scope: Scope, headers: dict[bytes, bytes], receive: Receive
    ) -> Answer:
        """Read the body of a request to an event route, carry it out, and return the answer."""
        graph, operation = limits.check_graph_name(match["graph"]), POSTED[match["op"]]
        wait, timeout = write_options(scope["query_string"])
        is_query = operation.is_query
        if not is_query:
            self.graphs.writer.shed_load(graph)
        reservation = Reservation(self.in_flight, graph, is_query)
        try:
            is_binary = headers.get(b"content-type") == _BINARY
            body = await read_body(scope, receive, headers, reservation)
            async with parsing_turn((graph, is_query), len(body)):
                if not is_query:
                    self.graphs.writer.shed_load(graph)  # the backlog may have filled while this one waited
                event = await offloaded(graph, len(body) > LARGE_BYTES, _decode, operation, body, is_binary)
            del body
            return await self.graphs.perform(graph, event, wait, timeout)
        finally:
            reservation.release()


def _decode(operation: Operation, body: bytes, is_binary: bool) -> Event | Draft:
    """Return the checked event, or the draft, of a JSON or binary body that was posted to the operation's route."""
    if not is_binary:
        return (parse_large if len(body) > LARGE_BYTES else drafted)(operation.op, body)
    event = read_event(body)
    if event.operation.route is not operation.route:  # access was granted for the route, not for the body
        raise Refused(f"The binary body is for {quoted(event.op)}; send it to that route.")
    return event
