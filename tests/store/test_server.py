import asyncio
import os

import pytest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.store import preflight, rpc
from ocgl.store.catalog import Catalog
from ocgl.store.client import ONE_IF_ANY, RedisClient, RedisUnavailable
from ocgl.store.preflight import check_redis_url
from tests import processes

pytestmark = pytest.mark.anyio


async def test_a_command_whose_reply_is_lost_is_not_sent_again(server, redis):
    server.timeout = 0.2
    redis.pause()
    with pytest.raises(RedisUnavailable):
        await server.call("n", "INCR", "n")
    redis.resume()
    assert await server.call("n", "GET", "n") in (None, b"1")
    assert redis.client.info("commandstats").get("cmdstat_incr", {"calls": 0})["calls"] <= 1


async def test_a_cancelled_command_never_hands_its_reply_to_the_next(server):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(server.call("list", "BLPOP", "list", 0.2), 0.05)
    assert await server.call("n", "INCR", "n") == 1


async def test_thousands_of_commands_share_a_bounded_number_of_connections(server, redis):
    server.timeout = 60
    counts = await asyncio.gather(*(server.call("n", "INCR", "n") for _ in range(3_000)))
    assert sorted(counts) == list(range(1, 3_001))
    assert redis.client.info("stats")["total_connections_received"] < 300


async def test_a_write_that_no_replica_confirms_is_not_acknowledged(redis):
    server = RedisClient(redis.url)
    with pytest.raises(RedisUnavailable, match="too few replicas"):
        await server.call("n", "INCR", "n", wait_for=1)
    await server.close()


async def test_by_default_a_write_waits_for_a_replica_only_while_there_is_one(redis, tmp_path):
    def write():
        return server.call("n", "INCR", "n", wait_for=ONE_IF_ANY)

    redis.client.config_set("repl-diskless-sync-delay", 0)
    with processes.Redis(tmp_path, "--replicaof", "127.0.0.1", redis.port) as replica:
        processes.wait_until(lambda: redis.client.info().get("slave0", {}).get("state") == "online")
        server = RedisClient(redis.url)
        assert await write() == int(replica.client.get("n")) == 1
        replica.pause()
        with pytest.raises(RedisUnavailable, match="too few replicas"):
            await write()
        replica.kill()
        assert await write() == 3
    await server.close()


async def test_the_rpc_channel_carries_large_messages_reports_lost_ones_and_reconnects(server, redis):
    received, lost = asyncio.Queue(), asyncio.Queue()
    inbox = rpc.RpcChannel(server, lambda sender, messages: received.put_nowait(messages), lost.put_nowait)
    listening = asyncio.create_task(inbox.listen())
    await inbox.listening.wait()
    large = rpc.Message(1, 200, "", bytes(33 * 2**20))  # Redis would drop a subscriber for this
    inbox.send(rpc.random_name(), large)
    assert await lost.get() == [large]
    redis.run("CLIENT KILL TYPE pubsub")
    assert await lost.get() is None
    await inbox.listening.wait()
    inbox.send(inbox.name, large)
    assert await received.get() == [large]
    assert not redis.client.keys()
    listening.cancel()


async def test_a_message_finds_its_way_past_a_server_that_has_died(server, redis, tmp_path):
    received, stale = asyncio.Queue(), RedisClient(redis.url)
    inbox = rpc.RpcChannel(server, lambda sender, messages: received.put_nowait(messages))
    listening = asyncio.create_task(inbox.listen())
    await inbox.listening.wait()
    with processes.Redis(tmp_path) as dead:
        stale.addresses.insert(0, ("127.0.0.1", dead.port))
    rpc.RpcChannel(stale, print, lambda messages: received.put_nowait(None)).send(
        inbox.name, message := rpc.Message(1, 200, "", b"{}")
    )
    assert await received.get() == [message]
    listening.cancel()
    await stale.close()


@pytest.mark.parametrize(
    ("setting", "value", "cause", "may_accept"),
    [
        ("maxmemory-policy", "allkeys-lru", "may evict", False),
        ("maxmemory-policy", "volatile-ttl", "may evict", False),
        ("appendfsync", "everysec", "--accept-data-loss", True),
        ("appendonly", "no", "--accept-data-loss", True),
        ("no-appendfsync-on-rewrite", "yes", "--accept-data-loss", True),
    ],
)
async def test_a_redis_that_could_lose_data_is_refused(server, redis, setting, value, cause, may_accept):
    await preflight.check_redis(server, accept_data_loss=False)
    redis.client.config_set(setting, value)
    with pytest.raises(Refused, match=cause):
        await preflight.check_redis(server, accept_data_loss=False)
    if may_accept:
        await preflight.check_redis(server, accept_data_loss=True)
    else:
        with pytest.raises(Refused, match=cause):
            await preflight.check_redis(server, accept_data_loss=True)


async def test_a_store_of_a_newer_format_is_refused_untouched(log, redis):
    await Catalog(log.server).register(log.name)
    redis.client.hset(log.meta, "format", archive.FORMAT + 1)
    changes = redis.client.info("persistence")["rdb_changes_since_last_save"]
    with pytest.raises(Refused, match="upgrade ocgl"):
        await preflight.check_redis(log.server, accept_data_loss=False)
    assert redis.client.info("persistence")["rdb_changes_since_last_save"] == changes


def test_a_redis_that_is_still_loading_its_data_is_waited_for(tmp_path):
    slow = "--key-load-delay", 2_000, "--loading-process-events-interval-bytes", 1_024
    with processes.Redis(tmp_path, *slow) as redis:
        redis.client.mset({f"key-{number}": os.urandom(1_024) for number in range(500)})
        redis.client.bgrewriteaof()
        processes.wait_until(lambda: not redis.client.info()["aof_rewrite_in_progress"])
        redis.stop()
        assert redis.start().client.info()["loading"]
        check_redis_url(redis.url, accept_data_loss=False)
        assert redis.client.dbsize() == 500
