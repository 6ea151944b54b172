"""The blocking client on one WebSocket, for `ocgl replay --transport ws`."""

from contextlib import ExitStack
from functools import cached_property

import orjson
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ocgl.client.blocking import Client
from ocgl.client.remote import BINARY_OPS, Response, lost
from ocgl.client.verbs import Call


class SocketClient(Client):
    """For one thread. What the WebSocket has no frame for goes over HTTP."""

    _socket: ClientConnection | None = None

    @cached_property
    def _opened(self) -> ExitStack:
        return ExitStack()

    def close(self) -> None:
        self._socket = None
        self._opened.close()
        super().close()

    def _exchange(self, call: Call) -> Response:
        if call.event.op not in BINARY_OPS or not call.wait:
            return super()._exchange(call)
        request = self._request(call)
        try:
            self._socket = self._socket or self._opened.enter_context(
                connect(
                    f"ws{self.url.removeprefix('http')}{self._graphs}/{self.graph}/stream",
                    additional_headers=self._headers,
                    compression=None,
                    max_size=None,
                    proxy=None,
                )
            )
            self._socket.send(request.body)
            frame = self._socket.recv(request.timeout, decode=False)
        except InvalidStatus as refusal:
            return Response(refusal.response.status_code, bytes(refusal.response.body))
        except (OSError, WebSocketException) as error:
            self.close()
            return lost(error)
        return Response(orjson.loads(frame).get("status", 200) if b'"detail"' in frame else 200, frame)
