"""The blocking client: a socket and httptools' parser, since an HTTP library costs as much as a prediction."""

import contextlib
import errno
import os
import socket
import ssl
import time
from collections import deque
from functools import cached_property
from typing import Any, Self
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from ocgl.client.remote import CONNECT_SECONDS, IDLE_SECONDS, Remote, Request, Response, lost
from ocgl.client.verbs import Call

_RECEIVED = 2**16  # bytes at a time


class _Incoming:
    """The parser's callbacks for one response."""

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.body, self.complete = bytearray(), False
        self.on_body = self.body.extend

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_message_complete(self) -> None:
        self.complete = True


class Client(Remote):
    """One graph of a service. Threads may share it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    @cached_property
    def _idle(self) -> deque[tuple[socket.socket, float, int]]:
        """Open connections, each with the time of its last use and the process that opened it."""
        return deque()

    def _call(self, call: Call) -> Any:
        pauses = self._pauses()
        while (pause := self._pause(call, response := self._exchange(call), pauses)) is not None:
            time.sleep(pause)
        return self._json(response)

    def _connection(self) -> socket.socket:
        with contextlib.suppress(IndexError):
            while True:
                connection, since, process = self._idle.pop()
                if time.monotonic() - since < IDLE_SECONDS and process == os.getpid():
                    return connection
                connection.close()
        address = urlsplit(self.url)
        secure = address.scheme == "https"
        port = address.port or (443 if secure else 80)
        connection = socket.create_connection((address.hostname, port), CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(connection, server_hostname=address.hostname) if secure else connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _send(self, connection: socket.socket, request: Request) -> None:
        body, file = request.body, request.upload
        size = os.fstat(file.fileno()).st_size if file else len(body)
        headers = request.headers | {"Host": self.url.partition("//")[2], "Content-Length": str(size)}
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        connection.settimeout(request.timeout)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a refusal may have come
            connection.sendall(f"{request.method} {request.target} HTTP/1.1\r\n{lines}\r\n".encode() + body)
            if file:
                connection.sendfile(file)

    def _exchange(self, call: Call) -> Response:
        request, incoming, connection = self._request(call), _Incoming(), None
        parser = HttpResponseParser(incoming)
        try:
            self._send(connection := self._connection(), request)
            while not incoming.complete:
                if not (data := connection.recv(_RECEIVED)):
                    raise ConnectionError("the connection was closed")
                parser.feed_data(data)
                if request.download and parser.get_status_code() == 200:
                    request.download.write(incoming.body)
                    incoming.body.clear()
        except (OSError, HttpParserError, HttpParserUpgrade) as error:
            if request.download and getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            return lost(error)
        finally:
            if connection and incoming.complete and incoming.headers.get(b"connection") != b"close":
                self._idle.append((connection, time.monotonic(), os.getpid()))
            elif connection:
                connection.close()
        retry_after = incoming.headers.get(b"retry-after", b"").decode("latin-1")
        return Response(parser.get_status_code(), incoming.body, retry_after)
