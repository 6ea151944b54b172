"""The WebSocket. A client may send frames ahead; they take effect, and are answered, in the order sent."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import orjson
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.websockets import WebSocket, WebSocketDisconnect

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.frames import decode_frame
from ocgl.schema.json_pieces import LARGE_BYTES
from ocgl.schema.operations import Sender
from ocgl.service.access import READ_ONLY, Access, bearer
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.http_input import TOO_LARGE, write_options
from ocgl.service.api.in_flight import InFlightBytes, Reservation
from ocgl.service.api.offloading import offloaded, parsing_turn
from ocgl.service.api.request_counters import OTHER, RequestCounters
from ocgl.service.api.websocket_connection import EncodedText
from ocgl.service.api.worker_calls import Answer

# These bound what one client can make the API hold, and for how long.
_MAX_UNANSWERED = 64  # frames that are read before their replies are sent
_KEY_SECONDS = 10  # for the first frame, if it must bring the key
_KEY_FRAME_BYTES = 4_096  # that are decoded of that frame, whose sender is still unknown
_SEND_SECONDS = 30  # after which a client that doesn't read its replies is disconnected


@dataclass(frozen=True)
class _PendingReply:
    """The reply to one frame, waiting for its turn to be sent."""

    ref: Any
    answer: "asyncio.Future[Answer]"
    route: str  # for the request metrics, as is `began`
    began: float
    entries: int  # ids × top_k, a measure of the reply's size


class WebSocketSession:
    """One client's connection to one graph.

    One task reads frames and starts their operations, and another sends the replies in the same order.
    """

    def __init__(
        self,
        socket: WebSocket,
        graph: str,
        graphs: Graphs,
        access: Access,
        in_flight: InFlightBytes,
        counters: RequestCounters,
    ) -> None:
        self.socket, self.graph, self.graphs = socket, graph, graphs
        self.access, self.in_flight, self.counters = access, in_flight, counters
        self.may_write = False
        self.wait = True  # this and the timeout come from the URL, and apply to every write
        self.timeout: float | None = None
        self.pending: asyncio.Queue[_PendingReply] = asyncio.Queue(_MAX_UNANSWERED)
        self.pending_entries = 0
        self.pending_are_queries = False  # they are either all queries or all writes

    async def run(self) -> None:
        """Check the client's access, and serve it until it disconnects."""
        socket, headers = self.socket, dict(self.socket.scope["headers"])
        key_in_frame = bool(self.access.api_key) and b"authorization" not in headers  # as from a browser
        try:
            self.access.check_origin(headers)
            if not key_in_frame:
                self.may_write = self.access.may_write(bearer(headers))
        except Refused:
            await socket.close(WS_1008_POLICY_VIOLATION)  # before the handshake, this is a 403
            return
        await socket.accept()
        with suppress(WebSocketDisconnect, TimeoutError):
            try:
                if key_in_frame:
                    self.may_write = self.access.may_write(await self._receive_key())
                limits.check_graph_name(self.graph)
                self.wait, self.timeout = write_options(socket.scope["query_string"])
            except Refused as refusal:
                await self._send(None, refusal.answer)
                await socket.close(WS_1008_POLICY_VIOLATION)
                return
            await self._serve()

    async def _serve(self) -> None:
        """Read frames and send replies until either fails, and raise that error."""
        tasks = [asyncio.create_task(self._read_frames()), asyncio.create_task(self._send_replies())]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
        finally:
            for task in tasks:
                task.cancel()

    async def _receive(self) -> tuple[bytes, bool]:
        """Return the next frame, and whether it is text."""
        message = await self.socket.receive()
        if message["type"] != "websocket.receive":
            raise WebSocketDisconnect
        if message.get("text") is not None:
            return message["text"].encode(), True
        data = message["bytes"]
        return (data.data, True) if isinstance(data, EncodedText) else (data, False)

    async def _receive_key(self) -> bytes:
        """Return the key in the first frame, or an empty one if that frame is late or has none."""
        with suppress(TimeoutError, ValueError, LookupError, TypeError, AttributeError):
            frame, _ = await asyncio.wait_for(self._receive(), _KEY_SECONDS)
            return orjson.loads(frame[:_KEY_FRAME_BYTES])["key"].encode()
        return b""

    async def _read_frames(self) -> None:
        while True:
            await self._handle_frame(*await self._receive())
            # This bounds what is kept for a client that doesn't read.
            if self.pending_entries > limits.TOP_ENTRIES:
                await self.pending.join()

    async def _handle_frame(self, frame: bytes, is_text: bool) -> None:
        """Start a frame's operation, and queue its reply. A refused frame is answered in its turn too."""
        ref, route, began, entries = None, OTHER, perf_counter(), 0
        is_large = len(frame) > LARGE_BYTES
        try:
            if len(frame) > limits.BODY_BYTES:
                raise Refused(TOO_LARGE, 413)
            async with parsing_turn(self.graph, len(frame)):
                if not is_text:
                    event = await offloaded(self.graph, is_large, read_event, frame)
                else:
                    text_frame = await offloaded(self.graph, is_large, decode_frame, frame)
                    if text_frame.is_key_only:
                        return  # a browser sent its key, and this service needs none
                    ref = text_frame.ref
                    event = await offloaded(self.graph, is_large, text_frame.event)
                    del text_frame  # its decoded fields take much more memory than the event
            assert event.operation.route
            route = event.operation.route.name
            answer = await self._begin(event, len(frame))
            entries = len(event.ids) * event.args.get("top_k", 1)
        except Refused as refusal:
            answer = asyncio.get_running_loop().create_future()
            answer.set_result(refusal.answer)
        self.pending_entries += entries
        await self.pending.put(_PendingReply(ref, answer, route, began, entries))

    async def _begin(self, event: Event, size: int) -> "asyncio.Future[Answer]":
        """Start an operation whose frame had `size` bytes, and return the future of its answer."""
        operation = event.operation
        if not (self.may_write or operation.sender is Sender.READER):
            raise Refused(READ_ONLY, 403)
        # Writes reach a worker through the log and queries directly, so one kind could overtake the other.
        if operation.is_query != self.pending_are_queries:
            await self.pending.join()
            self.pending_are_queries = operation.is_query
        reservation = Reservation(self.in_flight, self.graph, operation.is_query, size)
        try:
            waiting = await self.graphs.begin(self.graph, event, self.wait, self.timeout)
        except BaseException:
            reservation.release()
            raise
        answer = asyncio.ensure_future(_answer_or_refusal(waiting))
        answer.add_done_callback(lambda _: reservation.release())
        return answer

    async def _send_replies(self) -> None:
        while True:
            reply = await self.pending.get()
            answer = await reply.answer
            self.counters.count("websocket", reply.route, answer[0], reply.began)
            await self._send(reply.ref, answer)
            self.pending_entries -= reply.entries
            del reply, answer  # or an idle connection would keep its last reply in memory
            self.pending.task_done()

    async def _send(self, ref: Any, answer: Answer) -> None:
        """Send an answer's JSON object with `ref` added, and `status` unless it is 200, without decoding it."""
        status, body = answer
        head = orjson.dumps({"ref": ref} if status == 200 else {"ref": ref, "status": status})
        async with asyncio.timeout(_SEND_SECONDS):
            await self.socket.send_text((head[:-1] + b"," + body[1:]).decode())


async def _answer_or_refusal(waiting: Awaitable[Answer]) -> Answer:
    try:
        return await waiting
    except Refused as refusal:
        return refusal.answer
