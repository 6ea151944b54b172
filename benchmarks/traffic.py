"""A load generator that is cheap enough to share the cores with what it measures."""

import selectors
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, cycle, takewhile
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson

from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.features import spelled
from tests import processes


def seconds_of(work: Callable[[], object]) -> float:
    """Do the work, and return how long it took."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def request(graph: str, route: str, body: Any) -> bytes:
    """Return a whole HTTP request as bytes, to be built before timing starts. Events use the binary encoding."""
    kind, data = (
        (MEDIA_TYPE, body.to_bytes()) if isinstance(body, Event) else ("application/json", orjson.dumps(body))
    )
    head = f"POST /v1/graphs/{graph}/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    return f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data


def json_nodes(event: Event, spelling: Any = "dense") -> dict[str, Any]:
    """Return the JSON body that sends the same nodes as an event of vectors and untyped edges."""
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
    """One HTTP connection to a local port, which sends ready-made requests and expects the status 200."""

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
        """Send requests one after the other, and return the seconds that each took."""
        times = [time.perf_counter()]
        for data in requests:
            self.exchange(data)
            times.append(time.perf_counter())
            if times[-1] - times[0] > seconds:
                break
        return np.diff(times)


def paced_replies(
    port: int, requests: Iterable[bytes], rate: float, connections: int
) -> Iterator[tuple[float, float, bytes]]:
    """Send requests at a fixed rate. Yield when each was due, its seconds from then, and its reply."""
    idle, selector = [Connection(port) for _ in range(connections)], selectors.SelectSelector()
    unsent = iter(requests)
    began, sent, data = time.perf_counter(), 0, next(unsent, None)
    while data or len(idle) < connections:
        wait = began + sent / rate - time.perf_counter() if idle and data else 60
        if data and wait <= 0:
            connection = idle.pop()
            selector.register(connection.socket, selectors.EVENT_READ, (connection, began + sent / rate))
            connection.socket.sendall(data)
            sent, data = sent + 1, next(unsent, None)
        for key, _ in selector.select(max(wait, 0)):
            connection, due = key.data
            reply = connection.reply()
            yield due, time.perf_counter() - due, reply
            selector.unregister(connection.socket)
            idle.append(connection)


def paced(port: int, requests: Sequence[bytes], rate: float, connections: int) -> np.ndarray:
    """Return the seconds of each request that `paced_replies` sends."""
    return np.array([seconds for _, seconds, _ in paced_replies(port, requests, rate, connections)])


def concurrent_seconds(port: int, requests: Iterable[bytes], connections: int) -> float:
    """Send the requests with one in flight on each connection, and return the seconds until the last reply."""
    waiting, selector = iter(requests), selectors.DefaultSelector()
    opened = [Connection(port) for _ in range(connections)]
    began = time.perf_counter()
    for connection, data in zip(opened, waiting, strict=False):
        selector.register(connection.socket, selectors.EVENT_READ, connection)
        connection.socket.sendall(data)
    while selector.get_map():
        for key, _ in selector.select():
            key.data.reply()
            if data := next(waiting, b""):
                key.data.socket.sendall(data)
            else:
                selector.unregister(key.fileobj)
    return time.perf_counter() - began


def concurrent_rate(port: int, requests: Sequence[bytes], connections: int, seconds: float) -> float:
    """Send the requests over and over for some seconds, as `concurrent_seconds` does. Return the replies a second."""
    end, sent = time.perf_counter() + seconds, count()
    repeated = (data for data, _ in zip(cycle(requests), sent, strict=False))
    elapsed = concurrent_seconds(port, takewhile(lambda _: time.perf_counter() < end, repeated), connections)
    return (next(sent) - 1) / elapsed


@contextmanager
def serving(command: Sequence[Any], log: Path, port: int, environment: dict[str, str]) -> Iterator[None]:
    """Run a rival's server for the length of the block, which begins once it is ready."""

    def ready() -> bool:
        try:
            return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).status_code == 200
        except httpx.TransportError:
            return False

    with processes.Process(command, log, environment):
        processes.wait_until(ready)
        yield
