"""A graph over plain HTTP, for tests that look at statuses."""

import json
import resource
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
from websockets.sync.client import connect

from tests.processes import wait_until

CROWD_FRAMES = 2_000


def orders(count=40, start=0, width=3):
    """Labelled nodes whose first feature and whose card both tell their class."""
    rows = np.random.default_rng(start).normal(size=(count, width)).round(3)
    return [
        {
            "id": str(i),
            "features": [row[0] + 4 * (i % 2), *row[1:]],
            "neighbors": [f"card-{i % 4}"],
            "label": i % 2,
        }
        for i, row in enumerate(rows.tolist(), start)
    ]


class Graph:
    def __init__(self, api, name):
        self.api, self.name, self.path = api, name, f"/v1/graphs/{name}"

    def send(self, method, route="", **more):
        return self.api.http.request(method, self.path + route, **more)

    def expect(self, status, method, route="", **more):
        reply = self.send(method, route, **more)
        assert reply.status_code == status, reply.text[:500]
        assert ("retry-after" in reply.headers) == (status in (429, 503))
        return reply.json() if reply.content else None

    def post(self, route, status=200, **body):
        return self.expect(status, "POST", route, json=body)

    def status(self):
        """As soon as a worker answers."""
        return wait_until(lambda: (reply := self.send("GET")).status_code == 200 and reply.json())

    def predictions(self, count=40):
        return self.post("/predict", ids=list(range(count)))["predictions"]

    def socket(self, **more):
        url = f"ws://127.0.0.1:{self.api.port}{self.path}/stream"
        return connect(url, proxy=None, max_size=None, **more)

    def handshake(self, headers=None):
        """A bare socket that has asked for the WebSocket, and the status that it got."""
        upgrade = {"Host": "localhost", "Connection": "Upgrade", "Upgrade": "websocket"}
        upgrade |= {"Sec-WebSocket-Version": 13, "Sec-WebSocket-Key": "A" * 22 + "=="} | (headers or {})
        lines, connection = "".join(f"{n}: {value}\r\n" for n, value in upgrade.items()), self.api.connect()
        connection.sendall(f"GET {self.path}/stream HTTP/1.1\r\n{lines}\r\n".encode())
        return connection, int(connection.recv(4_096).split()[1])

    def frame(self, frame, **more):
        """The reply to one frame on a new WebSocket."""
        with self.socket(**more) as socket:
            socket.send(frame if isinstance(frame, str | bytes) else json.dumps(frame))
            return json.loads(socket.recv(120))


@contextmanager
def crowd(graph, idle):
    """Idle WebSockets, and one that sends large queries and never reads. Gives how many it could send."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4_096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    query = json.dumps({"op": "predict", "ids": [1] * 10_000, "top_k": 10}).encode()
    frame, sent = b"\x81\xfe" + len(query).to_bytes(2, "big") + bytes(4) + query, 0
    with ExitStack() as stack:
        for _ in range(idle + 1):
            connection, status = graph.handshake()
            stack.enter_context(connection)
            assert status == 101
        connection.settimeout(1)
        with suppress(TimeoutError):
            while sent < CROWD_FRAMES:
                connection.sendall(frame)
                sent += 1
        yield sent


def assert_same(predictions, expected):
    assert [p["label"] for p in predictions] == [p["label"] for p in expected]
    gaps = [abs(p["confidence"] - q["confidence"]) for p, q in zip(predictions, expected, strict=True)]
    assert max(gaps) <= 0.001
