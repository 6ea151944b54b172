"""The WebSocket. Clients may send ahead; frames take effect, and are answered, in the order sent."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import orjson
from starlette.websockets import WebSocket, WebSocketDisconnect

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.requests import frame_head, parse
from ocgl.service.access import READ_ONLY, Access, bearer
from ocgl.service.api.fast_path import TOO_LARGE, write_options
from ocgl.service.api.graphs import QUERIES, Graphs
from ocgl.service.api.in_flight import InFlightBytes, Reservation
from ocgl.service.api.worker_calls import Answer
from ocgl.service.metrics.requests import OTHER, RequestCounters

_AHEAD = 64  # frames taken in before their replies are out
_KEY_SECONDS = 10
_SEND_SECONDS = 30  # after which a client that doesn't read is cut off


@dataclass(frozen=True)
class _Turn:
    ref: Any
    answer: "asyncio.Future[Answer]"
    route: str
    began: float
    entries: int  # in its reply


class WebSocketSession:
    def __init__(
        self,
        socket: WebSocket,
        graph: str,
        graphs: Graphs,
        access: Access,
        load: InFlightBytes,
        requests: RequestCounters,
    ) -> None:
        self.requests = requests
        self.socket, self.graph, self.graphs, self.access, self.load = socket, graph, graphs, access, load
        self.turns: asyncio.Queue[_Turn] = asyncio.Queue(_AHEAD)
        self.querying, self.entries = False, 0  # of the replies that are not yet out

    async def run(self) -> None:
        socket, headers = self.socket, dict(self.socket.scope["headers"])
        try:
            self.access.check_origin(headers)
            by_frame = bool(self.access.api_key) and b"authorization" not in headers
            may_write = by_frame or self.access.may_write(bearer(headers))
        except Refused:
            return await socket.close(1008)  # before the handshake, this is a 403
        await socket.accept()
        with suppress(WebSocketDisconnect, TimeoutError):
            try:
                if by_frame:
                    may_write = self.access.may_write(await self._key())
                limits.check_graph_name(self.graph)
                options = write_options(socket.scope["query_string"])
            except Refused as refusal:
                await self._send(None, refusal.answer)
                return await socket.close(1008)
            tasks = [asyncio.create_task(self._read(may_write, *options)), asyncio.create_task(self._write())]
            try:
                for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
            finally:
                for task in tasks:
                    task.cancel()
        return None

    async def _frame(self) -> str | bytes:
        message = await self.socket.receive()
        if message["type"] != "websocket.receive":
            raise WebSocketDisconnect
        return message["bytes"] if message.get("text") is None else message["text"]

    async def _key(self) -> bytes:
        with suppress(TimeoutError, ValueError, LookupError, TypeError, AttributeError):
            frame = await asyncio.wait_for(self._frame(), _KEY_SECONDS)
            return orjson.loads(frame[:4_096])["key"].encode()
        return b""

    async def _read(self, may_write: bool, wait: bool, timeout: float | None) -> None:
        while True:
            await self._take(await self._frame(), may_write, wait, timeout)
            if self.entries > limits.TOP_ENTRIES:  # bounds what is kept for a client that doesn't read
                await self.turns.join()

    async def _take(self, frame: str | bytes, may_write: bool, wait: bool, timeout: float | None) -> None:
        ref, route, began, entries = None, OTHER, perf_counter(), 0
        try:
            if isinstance(frame, bytes):
                event = read_event(_bounded(frame))
            else:
                head = frame_head(body := _bounded(frame.encode()))
                ref = head.get("ref")
                if "key" in head and "op" not in head:
                    return  # a browser's key, where none was needed
                event = parse(head.get("op"), body, frame=True)
            route = "predict" if event.op in QUERIES else event.op
            answer = await self._begin(event, len(frame), may_write, wait, timeout)
            entries = len(event.ids) * event.args.get("top_k", 1)
        except Refused as refusal:
            answer = asyncio.get_running_loop().create_future()
            answer.set_result(refusal.answer)
        self.entries += entries
        await self.turns.put(_Turn(ref, answer, route, began, entries))

    async def _begin(
        self, event: Event, size: int, may_write: bool, wait: bool, timeout: float | None
    ) -> "asyncio.Future[Answer]":
        query = event.op in QUERIES
        if not (query or may_write):
            raise Refused(READ_ONLY, 403)
        if query != self.querying:  # queries and writes travel apart, so neither may overtake the other
            await self.turns.join()
            self.querying = query
        share = Reservation(self.load, query, size)
        try:
            answer = asyncio.ensure_future(
                _answered(await self.graphs.begin(self.graph, event, wait, timeout))
            )
        except BaseException:
            share.give_back()
            raise
        answer.add_done_callback(lambda _: share.give_back())
        return answer

    async def _write(self) -> None:
        while True:
            turn = await self.turns.get()
            answer = await turn.answer
            self.requests.count("websocket", turn.route, answer[0], turn.began)
            await self._send(turn.ref, answer)
            self.entries -= turn.entries
            del turn, answer  # or an idle connection would keep its last reply
            self.turns.task_done()

    async def _send(self, ref: Any, answer: Answer) -> None:
        status, body = answer
        head = orjson.dumps({"ref": ref} if status == 200 else {"ref": ref, "status": status})
        async with asyncio.timeout(_SEND_SECONDS):
            await self.socket.send_text((head[:-1] + b"," + body[1:]).decode())


def _bounded(frame: bytes) -> bytes:
    if len(frame) > limits.BODY_BYTES:
        raise Refused(TOO_LARGE, 413)
    return frame


async def _answered(answer: Any) -> Answer:
    try:
        return await answer
    except Refused as refusal:
        return refusal.answer
