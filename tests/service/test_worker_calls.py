import asyncio
import math

import pytest

from ocgl.schema.event import Event
from ocgl.service.api.graphs import Graphs
from ocgl.store import leases
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog
from tests import processes


@pytest.mark.parametrize("op", ["edges", "flush"])
def test_a_write_whose_reply_is_lost_does_not_wait_for_ever(tmp_path, op):
    """The test plays a worker that holds its lease and does its work, but is never heard."""

    async def run(server):
        graphs, log = Graphs(server, 2**30, 0), GraphLog(server, "g")
        await graphs.perform("g", Event("edges"), wait=False)
        (incarnation,) = await log.fields("born")
        fencing_token = (await leases.renew(log, "worker", incarnation, 1, loaded=True)).fencing_token
        write = asyncio.create_task(await graphs.begin("g", Event(op), True, math.inf))
        (entry,) = await log.read(1, 0)
        if op == "flush":
            await Checkpoints(log).save(fencing_token, Manifest(2, entry.tag.decode()), {}, {}, b"")
        watching = asyncio.create_task(graphs.calls.watch())
        while not (await asyncio.wait([write], timeout=0.1))[0]:
            await leases.renew(log, "worker", incarnation, 2, loaded=True)
        watching.cancel()
        await server.close()
        return write.result()

    with processes.Redis(tmp_path) as redis:
        assert asyncio.run(asyncio.wait_for(run(RedisClient(redis.url)), 60)) == (202, b'{"offset":2}')


def test_a_flush_is_not_taken_for_lost_while_a_checkpoint_lacks_its_work(tmp_path):
    async def run(server):
        graphs, log = Graphs(server, 2**30, 0), GraphLog(server, "g")
        for op in ("edges", "flush"):
            await graphs.perform("g", Event(op), wait=False)
        (incarnation,) = await log.fields("born")
        fencing_token = (await leases.renew(log, "worker", incarnation, 2, loaded=True)).fencing_token
        (entry,) = await log.read(1, 0)
        await Checkpoints(log).save(fencing_token, Manifest(2, entry.tag.decode()), {}, {}, b"", unfinished=2)
        status = await log.log_status()
        call = graphs.calls.expect("g", math.inf, is_query=False)
        call.mark_stored(2, ["worker"], waits_for_checkpoint=True)
        await graphs.calls._review("g", [call])
        await server.close()
        return status.low_watermark, call.deadline

    with processes.Redis(tmp_path) as redis:
        assert asyncio.run(run(RedisClient(redis.url))) == (2, math.inf)
