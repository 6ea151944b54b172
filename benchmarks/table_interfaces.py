"""The part of `interfaces.py` that times what a table needs: links, text, reasons, review, alerts and a challenger.

The table is the made-up shop's, with five links and a short note for each order. Nine orders in ten have a label.
"""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from benchmarks.traffic import Connection, request
from ocgl.streams.orders import order_node, orders
from tests import processes

REQUEST, REPEATS = 250, 9
_SPARE_ORDERS = 6_000  # that the timed writes send after the graph has its size
_STILL_SECONDS = 0.5  # without an entry, which is far longer than one urgent tick takes
_WORDS = [
    "gift",
    "wrap",
    "door",
    "back",
    "leave",
    "call",
    "first",
    "office",
    "urgent",
    "neighbour",
    "porch",
    "late",
]


def shop(count: int) -> Iterator[dict[str, Any]]:
    """Yield orders. Their further links range from one that few orders share to one that very many do."""
    rng = np.random.default_rng(0)
    for day in orders(days=count // 500 + 1, per_day=500):
        for order in day:
            node, card = order_node(order), crc32(str(order["card"]).encode())
            node["links"] |= {
                "address": f"address:{card}",
                "product": f"product:{rng.zipf(1.3) % 20_000}",
                "seller": f"seller:{rng.integers(50)}",
            }
            node["text"] = {"note": " ".join(_WORDS[word] for word in rng.integers(len(_WORDS), size=4))}
            yield node | ({"label": "fraud" if order["fraud"] else "ok"} if rng.random() < 0.9 else {})


def measure(folder: Path, nodes: int) -> dict[str, float]:
    """Return the median seconds of each request on a graph with this many orders, and its bytes for an order."""
    arrivals, rng, figures = shop(nodes + _SPARE_ORDERS), np.random.default_rng(1), {}
    with processes.serve(folder) as service:
        path = "/v1/graphs/g"

        def post(name: str, route: str, body: Callable[[], Any], repeats: int = REPEATS) -> None:
            connection = Connection(service.port)  # the API closes one that sat idle through a long flush
            times = connection.timed([request("g", route, body()) for _ in range(repeats)])
            figures[name] = float(np.median(times))

        def call(name: str, method: str, route: str, repeats: int = REPEATS, **more: Any) -> None:
            replies = [service.http.request(method, path + route, **more) for _ in range(repeats)]
            figures[name] = float(
                np.median([one.raise_for_status().elapsed.total_seconds() for one in replies])
            )

        def new(count: int, **more: Any) -> Callable[[], Any]:
            return lambda: {"nodes": list(islice(arrivals, count)), **more}

        def stored(count: int) -> list[str]:
            return [f"order-{number}" for number in rng.integers(nodes, size=count)]

        def chargebacks(count: int) -> Callable[[], Any]:
            return lambda: {
                "labels": [{"id": one, "label": "fraud"} for one in stored(count)],
                "source": "bank",
            }

        def log_is_still() -> bool:
            before = service.http.get(path).json()["applied"]
            time.sleep(_STILL_SECONDS)
            return service.http.get(path).json()["applied"] == before

        def memory() -> np.ndarray:
            return np.array([service.child(name).memory_info().rss for name in ("worker", "redis-server")])

        empty, began = memory(), time.perf_counter()
        load = (request("g", "nodes", new(1_000)()) for _ in range(nodes // 1_000))
        Connection(service.port).timed(load, seconds=np.inf)
        figures["Loading, for each 1,000 orders"] = (time.perf_counter() - began) * 1_000 / nodes
        call("POST /flush", "POST", "/flush", repeats=1, timeout=None)
        worker, redis = (memory() - empty) / nodes
        print(f"{nodes:,} orders: each adds {worker:,.0f} bytes to the worker, and {redis:,.0f} to Redis")

        post("POST /nodes, one order", "nodes", new(1), repeats=101)
        post(f"POST /nodes, {REQUEST} orders", "nodes", new(REQUEST))
        post("POST /nodes, one order with reasons", "nodes", new(1, explain=True))
        post("POST /predict, one id", "predict", lambda: {"ids": stored(1)}, repeats=101)
        post(f"POST /predict, {REQUEST} ids", "predict", lambda: {"ids": stored(REQUEST)})
        post("POST /predict, one id with reasons", "predict", lambda: {"ids": stored(1), "explain": True})
        call("GET the status", "GET", "")
        call("GET /nodes?linked_to, a hub", "GET", "/nodes?linked_to=seller:1")
        for order in ("margin", "risk", "suspect"):
            call(f"GET /review, {order}", "GET", f"/review?order={order}")
        call("PATCH, to watch a class", "PATCH", "", 1, json={"watch": {"label": "fraud", "above": 0.05}})
        # Until ticks have built the index, a label's search is put off.
        processes.wait_until(log_is_still, 600)
        post("POST /labels, one watched label", "labels", chargebacks(1))
        post("POST /labels, 100 watched labels", "labels", chargebacks(100), repeats=3)
        call("GET /alerts", "GET", "/alerts")
        post("POST /labels/revert, 300 labels", "labels/revert", lambda: {"source": "bank"}, repeats=1)
        call("PATCH, to add a challenger", "PATCH", "", 1, json={"challenger": {"ignore": ["note"]}})
        post("POST /nodes, one order while it catches up", "nodes", new(1), repeats=101)
        call("POST /flush, with a challenger", "POST", "/flush", repeats=1, timeout=None)
        post("POST /nodes, one order with a challenger", "nodes", new(1), repeats=101)
        call("POST /promote", "POST", "/promote", repeats=3)
    return figures
