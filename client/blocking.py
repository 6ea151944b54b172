"""The blocking client, on the standard library's HTTP, which adds the least to a call."""

import contextlib
import shutil
import time
from collections import deque
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, Self

from ocgl.client.remote import CONNECT_SECONDS, IDLE_SECONDS, Remote, Response, lost
from ocgl.client.verbs import Call
from ocgl.schema.archive import PIECE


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
    def _idle(self) -> deque[tuple[HTTPConnection, float]]:
        return deque()

    def _call(self, call: Call) -> Any:
        pauses = self._pauses()
        while (pause := self._pause(call, response := self._exchange(call), pauses)) is not None:
            time.sleep(pause)
        return self._json(response)

    def _connection(self) -> HTTPConnection:
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < IDLE_SECONDS:
                    return connection
                connection.close()
        scheme, host = self.url.split("://")
        kind = HTTPSConnection if scheme == "https" else HTTPConnection
        return kind(host, timeout=CONNECT_SECONDS, blocksize=PIECE)

    def _exchange(self, call: Call) -> Response:
        request, connection = self._request(call), self._connection()
        try:
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(request.timeout)
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a refusal may have come
                connection.request(request.method, request.target, request.body, request.headers)
            response = connection.getresponse()
            if call.file and call.event.op == "export" and response.status == 200:
                call.file.seek(0)
                call.file.truncate()
                shutil.copyfileobj(response, call.file, PIECE)
            body = response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            return lost(error)
        self._idle.append((connection, time.monotonic()))
        return Response(response.status, body, response.getheader("Retry-After", ""))
