"""Sends the largest legal requests to one graph, and times the queries of another graph meanwhile.

python -m benchmarks.isolation [CASE ...]

Each case gets a new API process, whose peak memory is read from Linux's /proc. The probe's queries go through that
process too, one after the other, until the large requests are answered and the worker has finished with them.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from websockets.sync.client import connect

from benchmarks import markdown
from benchmarks.traffic import Connection, request
from ocgl.schema.event import MEDIA_TYPE
from ocgl.schema.requests import parse
from tests import processes
from tests.api import orders

PATH, MIB = "/v1/graphs/large", 2**20
PROBE_PAUSE = 0.002  # seconds between two queries, which leaves the cores to what is measured


@dataclass
class Call:
    """One request to the large graph. A body that isn't bytes is sent as JSON."""

    route: str
    body: Any = b""
    method: str = "POST"
    kind: str = "application/json"

    def __post_init__(self) -> None:
        if not isinstance(self.body, bytes):
            self.body = orjson.dumps(self.body, option=orjson.OPT_SERIALIZE_NUMPY)

    def send(self, api: processes.Listener) -> bytes:
        if self.route == "stream":
            with connect(f"ws://127.0.0.1:{api.port}{PATH}/stream", proxy=None, max_size=None) as socket:
                socket.send(self.body, text=True)
                reply = socket.recv(600, decode=False)
            assert b'"status"' not in reply[:40], reply[:300]
            return reply
        url, headers = f"{PATH}/{self.route}", {"content-type": self.kind}
        answer = api.http.request(self.method, url, content=self.body, headers=headers)
        assert answer.status_code in (200, 201), answer.text[:300]
        return answer.content


# The calls that prepare the graph, and those that are made at once.
Case = tuple[Sequence[Call], Sequence[Call]]


def nodes(features: Sequence[Any], classes: int = 2, **body: Any) -> dict[str, Any]:
    """Return a body of nodes with these features, a twentieth of them labelled, or one for each class."""
    labelled = max(len(features) // 20, classes)
    listed = [
        {"id": i, "features": row, "neighbors": [i // 2], "label": i % classes if i < labelled else None}
        for i, row in enumerate(features)
    ]
    return body | {"nodes": listed}


def digits(count: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, 10, (count, width)) / 10


def million_edges() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 500_000, (1_000_000, 2))


def many_classes(*calls: Call) -> Case:
    return [Call("nodes", nodes(digits(10_000, 16), 1_000))], calls


def large_queries(count: int) -> Case:
    return many_classes(
        *[Call("predict", {"ids": list(range(10_000)), "top_k": 10 if count == 1 else 1})] * count
    )


def what_if(count: int) -> Case:
    ends = million_edges()[:, 0].reshape(count, -1).copy()
    supposed = [{"id": f"new-{i}", "neighbors": row} for i, row in enumerate(ends)]
    return [Call("nodes", {"nodes": orders()})], [Call("predict", {"nodes": supposed})]


def names() -> Case:
    rows = [{f"f{(200 * i + k) % 4_096}": k + 0.5 for k in range(200)} for i in range(10_000)]
    return [], [Call("nodes?timeout=600", nodes(rows))]


def texts() -> Case:
    rng, body = np.random.default_rng(0), nodes([{"amount": i} for i in range(2_000)])
    for node in body["nodes"]:
        node["text"] = {"note": " ".join(f"w{word}" for word in rng.integers(0, 50_000, 2_200).tolist())}
    return [], [Call("nodes?timeout=600", body)]


def dense(route: str = "nodes?timeout=600", **fields: Any) -> Call:
    return Call(route, nodes(digits(10_000, 795), **fields))


def binary(op: str, body: Any) -> Case:
    return [], [Call(op, parse(op, Call(op, body).body).to_bytes(), kind=MEDIA_TYPE)]


def deletion() -> Case:
    edges = million_edges()
    return [Call("edges", {"edges": edges})], [Call("delete", {"nodes": np.arange(10_000), "edges": edges})]


CASES: dict[str, Callable[[], Case]] = {
    "query": partial(large_queries, 1),
    "eight-queries": partial(large_queries, 8),
    "review": lambda: many_classes(Call("review?limit=1000", method="GET")),
    "merge": lambda: many_classes(Call("classes", {"rename": {str(label): 1 for label in range(2, 1_000)}})),
    "labels": lambda: many_classes(
        Call("labels", {"labels": [{"id": i, "label": i % 999} for i in range(10_000)]})
    ),
    "what-if": partial(what_if, 10_000),
    "what-if-hub": partial(what_if, 1),
    "edges": lambda: ([], [Call("edges", {"edges": million_edges()})]),
    "binary-edges": lambda: binary("edges", {"edges": million_edges()}),
    "delete": deletion,
    "names": names,
    "texts": texts,
    "dense": lambda: ([], [dense()]),
    "frame": lambda: ([], [dense("stream", op="nodes")]),
    "page": lambda: ([Call("nodes", nodes(digits(1_000, 2_000)))], [Call("nodes?limit=1000", method="GET")]),
    "import": lambda: ([Call("nodes", nodes(digits(4_000, 795))), Call("export", method="GET")], []),
}


def memory(api: processes.Listener, field: str) -> int:
    status = Path(f"/proc/{api.popen.pid}/status").read_text()
    return 1_024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def probe(port: int, pipe: Any) -> None:
    """Query the other graph until a message comes, and then send back the waits and the number of refusals."""
    connection, query = Connection(port), request("probe", "predict", {"ids": [1]})
    connection.exchange(query)
    pipe.send("ready")
    waits, refused = [], 0
    while not (waits and pipe.poll()):
        began = time.perf_counter()
        try:
            connection.exchange(query)
        except AssertionError:
            refused += 1
        waits.append(1e3 * (time.perf_counter() - began))
        time.sleep(PROBE_PAUSE)
    pipe.send((waits, refused))


def measure(name: str, steady: processes.Listener, folder: Path, url: str) -> None:
    preparation, calls = CASES[name]()
    replies = [call.send(steady) for call in preparation]
    calls = calls or [Call("import?replace=true", replies[-1], "PUT")]

    with processes.api(folder, url) as api:
        # The probe has a process of its own, or it would also wait while this one copies or masks a large body.
        ours, its = multiprocessing.Pipe()
        prober = multiprocessing.get_context("fork").Process(target=probe, args=(api.port, its), daemon=True)
        prober.start()
        ours.recv()
        before, began = memory(api, "VmRSS"), time.perf_counter()
        with ThreadPoolExecutor(len(calls)) as pool:
            list(pool.map(lambda call: call.send(api), calls))
        seconds = time.perf_counter() - began
        Call("edges?timeout=600", {"edges": []}).send(api)  # which waits for all the work on earlier writes
        ours.send("stop")
        waits, refused = ours.recv()
        prober.join()
        peak, size = memory(api, "VmHWM") - before, sum(len(call.body) for call in calls)
    ratio = f"{peak / size:.1f}" if size > MIB else ""
    figures = size / MIB, seconds, np.median(waits), max(waits)
    markdown.row(name, *(f"{figure:.1f}" for figure in figures), refused, f"{peak / MIB:.0f}", ratio)
    steady.http.delete(PATH).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"all by default: {', '.join(CASES)}")
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.Redis(folder) as redis,
        processes.worker(folder, redis.url, "--device", "cpu"),
        processes.api(folder, redis.url).ready() as steady,
    ):
        steady.http.post("/v1/graphs/probe/nodes", json={"nodes": orders()}).raise_for_status()
        waits = "probe's median (ms)", "longest (ms)", "refused"
        markdown.head("case", "body (MiB)", "took (s)", *waits, "API's peak (MiB)", "÷ body")
        for name in parser.parse_args().cases or CASES:
            measure(name, steady, Path(folder), redis.url)


if __name__ == "__main__":
    main()
