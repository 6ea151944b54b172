"""A load generator that is cheap enough to share the cores with what it measures."""

import selectors
import socket
import time
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import orjson

from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.features import spelled


def request(graph: str, route: str, body: Any) -> bytes:
    """A whole HTTP request, made before the clock starts. An event is sent in the binary encoding."""
    kind, data = (
        (MEDIA_TYPE, body.to_bytes()) if isinstance(body, Event) else ("application/json", orjson.dumps(body))
    )
    head = f"POST /v1/graphs/{graph}/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def json_nodes(event: Event, spelling: Any = "dense") -> dict[str, Any]:
    assert event.features
    names, width = [*event.ids, *event.others], event.features.width
    nodes: list[dict[str, Any]] = [
        {"id": node, "features": spelled(record or b"", spelling, width), "neighbors": [], "label": label}
        for node, record, label in zip(
            event.ids, event.features.records, event.labels or cycle([None]), strict=False
        )
    ]
    for node, other in event.edges.tolist():
        nodes[node]["neighbors"].append(names[other])
    return {"nodes": nodes}


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), 600)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(None)
        self.reader = self.socket.makefile("rb")

    def reply(self) -> bytes:
        status, size = self.reader.readline(), 0
        while (line := self.reader.readline()) not in (b"\r\n", b""):
            if line.startswith(b"content-length"):
                size = int(line[15:])
        body = self.reader.read(size)
        assert status.startswith(b"HTTP/1.1 200"), (status, body)
        return body

    def exchange(self, data: bytes) -> bytes:
        self.socket.sendall(data)
        return self.reply()

    def timed(self, requests: Iterable[bytes], seconds: float = 600) -> np.ndarray:
        """Each request's seconds, one after the other."""
        times = [time.perf_counter()]
        for data in requests:
            self.exchange(data)
            times.append(time.perf_counter())
            if times[-1] - times[0] > seconds:
                break
        return np.diff(times)

    def paced(self, requests: Sequence[bytes], rate: float) -> np.ndarray:
        """Each request's seconds from when it was due, however late it could be sent."""
        began, delays = time.perf_counter(), []
        for number, data in enumerate(requests):
            time.sleep(max(0, (due := began + number / rate) - time.perf_counter()))
            self.exchange(data)
            delays.append(time.perf_counter() - due)
        return np.array(delays)


def concurrent_rate(port: int, requests: Sequence[bytes], connections: int, seconds: float) -> float:
    """Replies a second, with one request in flight on each connection."""
    waiting, selector, done = cycle(requests), selectors.DefaultSelector(), 0
    opened = [Connection(port) for _ in range(connections)]
    began = time.perf_counter()
    for connection in opened:
        selector.register(connection.socket, selectors.EVENT_READ, connection)
        connection.socket.sendall(next(waiting))
    while (elapsed := time.perf_counter() - began) < seconds:
        for key, _ in selector.select(seconds):
            key.data.reply()
            key.data.socket.sendall(next(waiting))
            done += 1
    for connection in opened:
        connection.reply()
    return done / elapsed
