import asyncio
import time

from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.settings import Settings
from ocgl.service.worker import follower as following
from ocgl.service.worker.busy_poller import BusyPoller
from ocgl.store import leases
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog, StoredSchema
from ocgl.store.rpc import RpcChannel
from tests import processes


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


def test_a_costly_check_for_expired_nodes_is_not_repeated_until_the_graph_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "IDLE_SECONDS", 0.02)
    monkeypatch.setattr(leases, "LIFETIME", 600)
    engine, checks, reads = Engine(Settings()), [], []

    def costly(at):
        checks.append(engine.offset)
        began = time.thread_time()
        while time.thread_time() < began + 0.2:
            pass

    engine.wanted = costly

    async def follow(server):
        log, schema = GraphLog(server, "g"), StoredSchema(GraphSchema())
        read = log.read
        log.read = lambda *args: reads.append(args) or read(*args)
        await log.append(Event("edges"), b"t1", schema=schema)
        follower = following.Follower(log, b"t1", engine, RpcChannel(server, print), BusyPoller())
        lease = await leases.renew(log, "owner", b"t1", 1, loaded=True)
        follower.accept_lease(lease, time.monotonic() + 600, follower.progress())
        running = asyncio.create_task(follower.run(lambda: None))
        await until(lambda: checks)
        reads.clear()
        await until(lambda: len(reads) > 3)
        await log.append(Event("edges"), b"t2", expected=schema.digest, backlog=2**30)
        await until(lambda: 2 in checks)
        running.cancel()
        await server.close()

    with processes.Redis(tmp_path) as redis:
        asyncio.run(follow(RedisClient(redis.url)))
    assert checks == [1, 2]
