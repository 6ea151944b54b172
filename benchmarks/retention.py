"""Measures the memory of Redis and the worker under a steady stream of orders, over five retention periods.

python -m benchmarks.retention [ORDERS_A_DAY]
"""

import sys
import tempfile

import numpy as np

from benchmarks import markdown
from ocgl.client import Client
from ocgl.streams.orders import order_node, orders
from tests import processes

PERIOD, PERIODS = 180, 5  # days


def main(per_day=500):
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.Redis(folder) as store,
        processes.serve(folder, "--redis-url", store.url) as service,
        Client(service.url) as client,
    ):
        client.create(retention=f"{PERIOD}d", default_label={"label": "ok", "after": "60d"})
        markdown.head("Period", "Nodes", "Redis, mean MiB", "Most", "Worker, mean MiB", "Most")
        samples, worker = [], service.child("worker")
        for day, placed in enumerate(orders(PERIOD * PERIODS, int(per_day)), 1):
            client.add([order_node(order) for order in placed])
            client.label({order["id"]: "fraud" for order in placed if order["fraud"]})
            samples.append((store.client.info("memory")["used_memory"], worker.memory_info().rss))
            if day % PERIOD == 0:
                used, held = (np.array(samples) / 2**20).T
                figures = client.status()["nodes"], used.mean(), used.max(), held.mean(), held.max()
                markdown.row(day // PERIOD, *(f"{figure:,.0f}" for figure in figures))
                samples = []


if __name__ == "__main__":
    main(*sys.argv[1:])
