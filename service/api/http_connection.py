"""uvicorn's HTTP connection with two changes: a request's head is bounded, and a small reply is one packet.

The head of a request or a reply is its first line and its headers.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 2**20  # far above any real request's
# A key in a request's scope, once all of its body is here. Most bodies come with their head, and need no timer.
BODY_ARRIVED = "ocgl.body_arrived"


class _HeadWithBody:
    """A transport that holds back the head of a 200 reply, and sends it together with the body.

    uvicorn writes the two separately, and the head alone would wake the client for nothing.
    """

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
    """The protocol that uvicorn runs for each connection to the API."""

    _head_bytes = 0  # received since the last byte of a body

    def data_received(self, data: Any) -> None:  # bytes or, in later versions of uvicorn, a memoryview
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES:  # httptools would buffer a URL or headers that never end
            self.transport.abort()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle and self.scope["method"] == "POST":  # a reply to POST always has its body ready
            self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self.scope[BODY_ARRIVED] = True  # type: ignore[literal-required]
        super().on_message_complete()
