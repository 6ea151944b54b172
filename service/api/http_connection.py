"""uvicorn's HTTP connection, with a bound on a request's head and one packet for a small reply."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEAD_BYTES = 2**20


class _HeadWithBody:
    """Holds back a successful reply's head. Sent alone, it would wake the client for nothing."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1.1 200 ") and data.endswith(b"\r\n\r\n"):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""


class HttpConnection(HttpToolsProtocol):
    _head = 0  # bytes since the last of a body

    def data_received(self, data: bytes) -> None:
        self._head += len(data)
        super().data_received(data)
        if self._head > _HEAD_BYTES:  # httptools would keep a URL or headers that never end
            self.transport.abort()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle and self.scope["method"] == "POST":  # then a JSON body follows its head at once
            self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head = 0
        super().on_message_complete()
