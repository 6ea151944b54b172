"""The blocking client on one WebSocket, for `ocgl replay --transport ws`."""

from contextlib import ExitStack
from functools import cached_property

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ocgl.client.blocking import Client
from ocgl.client.plans import Call
from ocgl.client.remote import Response, decode_reply, no_answer
from ocgl.schema.operations import OPERATIONS, STREAM_PATH


class SocketClient(Client):
    """A `Client` for one thread that sends binary events as WebSocket frames, one at a time.

    Operations without a binary form, and writes that are not waited for, still go over HTTP.
    """

    _socket: ClientConnection | None = None

    @cached_property
    def _exit_stack(self) -> ExitStack:
        return ExitStack()

    def close(self) -> None:
        self._socket = None
        self._exit_stack.close()
        super().close()

    def _connected_socket(self) -> ClientConnection:
        if self._socket is None:
            url = (
                f"ws{self.url.removeprefix('http')}{self._path_prefix}{STREAM_PATH.format(graph=self.graph)}"
            )
            self._socket = self._exit_stack.enter_context(
                connect(url, additional_headers=self._headers, compression=None, max_size=None, proxy=None)
            )
        return self._socket

    def _try_once(self, call: Call) -> Response:
        operation = OPERATIONS.get(call.event.op)
        if operation is None or operation.columns is None or not call.wait:
            return super()._try_once(call)
        request = self._request(call)
        try:
            socket = self._connected_socket()
            socket.send(request.body)
            reply = decode_reply(socket.recv(request.timeout, decode=False))
        except InvalidStatus as refusal:  # of the handshake
            return Response(refusal.response.status_code, decode_reply(refusal.response.body))
        except (OSError, WebSocketException) as error:
            self.close()
            return no_answer(error)
        return Response((reply or {}).get("status", 200), reply)  # a frame leaves the status 200 out
