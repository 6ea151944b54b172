"""A flush on two replicas. Its trees grow only when the test lets them, so nothing here depends on timing."""

import asyncio
import math
import threading

import orjson

from ocgl.model.learners.boosted import forest
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.service.api.worker_calls import decoded_reply
from ocgl.store.log import GraphLog
from ocgl.streams.orders import order_node, orders
from tests import processes
from tests.embedded import Service

ORDERS = [
    order_node(order) | {"label": "fraud" if order["fraud"] else "ok"}
    for day in orders(days=4, per_day=300)
    for order in day
]
LOADED = 1_100
QUERY = Event("predict", [node["id"] for node in ORDERS[:20]])


async def until(condition):
    while not (value := await condition()):
        await asyncio.sleep(0.01)
    return value


def test_arrivals_overtake_a_flush_which_survives_the_loss_of_its_owner(tmp_path, monkeypatch):
    may_grow, growing, grown = threading.Event(), [], forest.grown

    def gated(*args):
        growing.append(args)
        assert may_grow.wait(120)
        return grown(*args)

    async def scenario(service):
        graphs = service.graphs
        log = GraphLog(graphs.server, "g")

        async def write(event):
            answer = await graphs.perform("g", event, timeout=math.inf)
            assert answer[0] == 200
            return decoded_reply(answer)

        async def arrive(start, end):
            return await write(parse("nodes", orjson.dumps({"nodes": ORDERS[start:end]})))

        async def replicas():
            holders = (await log.log_status()).holders
            return len(holders) == 2 and holders

        async def forests(count):
            await until(lambda: asyncio.sleep(0, len(growing) >= count))

        await graphs.create("g", {"replicas": 2})
        await until(replicas)
        await arrive(0, LOADED)
        saved = (await write(Event("save")))["offset"]
        monkeypatch.setattr(forest, "grown", gated)
        first = asyncio.create_task(write(Event("flush")))
        await forests(2)
        assert len((await arrive(LOADED, LOADED + 9))["predictions"]) == 9

        (owner,) = await log.fields("owner")
        await graphs.calls.call_worker(owner.decode().split()[0], Event("drop", args={"graph": "g"}), 60)
        await forests(3)  # it has loaded the graph again, and repeated the flush's steps
        await until(replicas)
        second = asyncio.create_task(write(Event("flush")))
        last = await arrive(LOADED + 9, LOADED + 20)
        assert not (first.done() or second.done())
        assert int((await log.fields("saved"))[0]) == saved

        may_grow.set()
        offset = (await first)["offset"]
        assert offset < last["offset"] < int((await log.fields("saved"))[0])
        await second
        assert len(growing) == 5
        assert await log.fields("unfinished") == [b"0"]
        one, other = [
            decoded_reply(await graphs.calls._request(worker, "g", QUERY.to_bytes(), 60))
            for worker in await replicas()
        ]
        assert one == other

    with processes.Redis(tmp_path) as redis:
        service = Service(redis.url, workers=2)
        with service.runner:
            try:
                service.run(asyncio.wait_for(scenario(service), 120))
            finally:
                may_grow.set()
                service.run(service.close())
