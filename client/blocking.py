"""`Client`, the blocking client.

It speaks HTTP with a plain socket and httptools' parser, because the overhead of an HTTP library would be as
large as the time of a prediction.
"""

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

from ocgl.client.plans import Call
from ocgl.client.remote import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    Remote,
    Request,
    Response,
    decode_reply,
    no_answer,
)

_RECEIVE_BYTES = 2**16  # read at a time; most replies take one read


class _IncomingResponse:
    """Collects the headers and the body of one response. httptools' parser calls its `on_` methods."""

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.body, self.complete = bytearray(), False
        self.on_body = self.body.extend

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_message_complete(self) -> None:
        self.complete = True


class Client(Remote):
    """One graph of a running service. Threads may share it. `Verbs` documents what it can do.

    Args:
        url: The service's address. The default is OCGL_URL, or else http://127.0.0.1:8000.
        graph: The name of the graph that the verbs work on. Its first write creates it.
        api_key: The service's API key, or its read key. The default is OCGL_API_KEY.
        timeout: The seconds that one try waits for the service. `flush`, `save`, `restore` and `purge` have
            no such limit.
        retry_for: The seconds for which a call is tried again after a 429, 502, 503, 504 or a lost connection.
            `restore` and `purge` are never repeated, and `rename`, `revert` and `promote` only after a 429.

    Raises:
        Refused: If the URL, the graph's name or the key is malformed. No connection is made yet.

    Example:
        >>> with Client(url, "example") as client:
        ...     _ = client.add(["a", "b"], [[0.0, 1.0], [9.0, 0.0]], labels=["ok", "fraud"])
        ...     reply = client.add({"id": "c", "features": [8.5, 0.1], "neighbors": ["b"]})
        ...     client.drop()
        >>> reply["predictions"][0]["label"]
        'fraud'
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections. A later verb opens a new one."""
        while self._idle:
            self._idle.pop()[0].close()

    @cached_property
    def _idle(self) -> deque[tuple[socket.socket, float, int]]:
        """The connections that are not in use, each with the time of its last use and the id of its process."""
        return deque()

    def _call(self, call: Call) -> Any:
        pauses = self._pauses(call)
        while True:
            response = self._try_once(call)
            pause = self._pause_before_retry(call, response, pauses)
            if pause is None:
                return self._reply(response)
            time.sleep(pause)

    def _connection(self) -> socket.socket:
        """Return an idle connection or a new one. One that was inherited across a fork is never used."""
        with contextlib.suppress(IndexError):  # none is left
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
        # The service may refuse a request before it has read all of it.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(f"{request.method} {request.target} HTTP/1.1\r\n{lines}\r\n".encode() + body)
            if file:
                connection.sendfile(file)

    def _try_once(self, call: Call) -> Response:
        """Send a call's request once, and return the response or why none came."""
        request, incoming, connection = self._request(call), _IncomingResponse(), None
        parser = HttpResponseParser(incoming)
        try:
            connection = self._connection()
            self._send(connection, request)
            while not incoming.complete:
                data = connection.recv(_RECEIVE_BYTES)
                if not data:
                    raise ConnectionError("the connection was closed")
                parser.feed_data(data)
                if request.download and parser.get_status_code() == 200:
                    request.download.write(incoming.body)
                    incoming.body.clear()
        except (OSError, HttpParserError, HttpParserUpgrade) as error:
            if request.download and getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise  # the disk is full, which another try won't cure
            return no_answer(error)
        finally:
            if connection and incoming.complete and incoming.headers.get(b"connection") != b"close":
                self._idle.append((connection, time.monotonic(), os.getpid()))
            elif connection:
                connection.close()
        retry_after = incoming.headers.get(b"retry-after", b"").decode("latin-1")
        return Response(parser.get_status_code(), decode_reply(incoming.body), retry_after)
