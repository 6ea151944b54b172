import asyncio

import numpy as np
import pytest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.graph_schema import GraphSchema
from ocgl.store import leases
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.large_values import PIECE_BYTES, LargeValue
from ocgl.store.log import Fenced, GraphLog, StoredSchema
from tests.processes import wait_until

pytestmark = pytest.mark.anyio
DIGEST = StoredSchema(GraphSchema()).digest


def append(log, op="edges", **checks):
    return log.append(Event(op), b"new", **{"expected": DIGEST, "backlog": 2**30} | checks)


def serve(log, reader, applied, weight=0):
    return leases.renew(log, reader, b"t1", applied, weight, loaded=True)


async def test_entries_have_dense_offsets_and_name_the_one_before(log):
    entries = await log.read(2, 0)
    assert [(e.offset, e.previous_tag, e.tag) for e in entries] == [
        (3, b"t2", b"t3"),
        (4, b"t3", b"t4"),
        (5, b"t4", b"t5"),
    ]


async def test_an_append_for_another_schema_or_head_stores_nothing(log):
    assert await append(log, expected="other") is None
    assert await append(log, expected="") is None
    assert await append(log, head=4) is None
    assert (await append(log, head=5))[0] == 6


async def test_the_slowest_worker_that_serves_sets_the_backlog(log):
    weights = [entry.weight for entry in await log.read(0, 0)]
    await serve(log, "slow", 2, weights[1])
    await serve(log, "fast", 5, weights[4])
    with pytest.raises(Refused) as refusal:
        await append(log, backlog=weights[4] - weights[2])
    assert refusal.value.status == 429
    await serve(log, "slow", 3, weights[2])
    assert await append(log, backlog=weights[4] - weights[2])


@pytest.mark.parametrize("share", [1.1, 0.5])
async def test_a_full_store_takes_deletions_and_leases_only(log, redis, share):
    redis.client.config_set("maxmemory", int(share * redis.client.info("memory")["used_memory"]))
    log = GraphLog(log.server.clone(2), log.name)  # one that has no reading from before the limit was lowered
    with pytest.raises(Refused) as refusal:
        await append(log)
    assert refusal.value.status == 507
    assert await append(log, "delete")
    assert (await serve(log, "a", 6)).store_full
    await log.delete()
    assert not redis.client.keys()


async def test_a_reader_serves_once_it_has_caught_up_with_the_slowest_and_only_from_the_head(log):
    await serve(log, "first", 4)
    assert (await serve(log, "second", 3)).serves_from == -1
    assert (await append(log))[1].keys() == {"first"}
    lease = await serve(log, "second", 4)
    assert (lease.serves_from, lease.fencing_token, lease.answering) == (6, "", set())
    assert (await append(log))[1].keys() == {"first", "second"}
    assert (await serve(log, "second", 6)).answering == {"second"}


async def test_an_owner_is_fenced_once_its_lease_has_lapsed(log, redis, monkeypatch):
    monkeypatch.setattr(leases, "LIFETIME", 0.001)
    lapsed = (await serve(log, "a", 5)).fencing_token
    began = redis.client.time()
    wait_until(lambda: redis.client.time() > (began[0], began[1] + 5_000))
    monkeypatch.undo()
    with pytest.raises(Fenced):
        await append(log, "tick", fencing_token=lapsed)
    fencing_token = (await serve(log, "b", 5)).fencing_token
    assert not (await serve(log, "a", 5)).fencing_token
    with pytest.raises(Fenced):
        await append(log, "tick", fencing_token=lapsed)
    assert await append(log, "tick", fencing_token=fencing_token)


@pytest.mark.parametrize("at_once", [1, 16])
async def test_writes_stop_at_four_fifths_of_the_memory_and_seldom_ask_for_it(log, redis, at_once):
    redis.client.config_set("maxmemory", limit := 40 * 2**20)
    log, large = GraphLog(log.server.clone(10), log.name), Event("edges", others=["x" * 50_000])

    async def fill():
        with pytest.raises(Refused, match="store is full"):
            for _ in range(1_000):
                await log.append(large, b"new", expected=DIGEST, backlog=2**40)

    await asyncio.gather(*(fill() for _ in range(at_once)))
    assert 0.72 < redis.client.info("memory")["used_memory"] / limit < 0.83
    assert redis.client.info("commandstats")["cmdstat_info"]["calls"] < redis.client.xlen(log.stream) / 2


async def test_a_limit_that_is_lowered_is_noticed(log, redis):
    redis.client.config_set("maxmemory", int(1.1 * redis.client.info("memory")["used_memory"]))
    async with asyncio.timeout(10):
        while not (await serve(log, "a", 5)).store_full:
            await asyncio.sleep(0.02)


async def test_the_first_entry_or_checkpoint_in_the_present_format_marks_the_graph(log, redis):
    redis.client.hset(log.meta, "format", 1)
    fencing_token = (await serve(log, "a", 5)).fencing_token
    assert await append(log, expected="other") is None
    assert int(redis.client.hget(log.meta, "format")) == 1
    await Checkpoints(log).save(fencing_token, Manifest(5, "t5"), {"state": b"{}"}, {}, b"")
    assert int(redis.client.hget(log.meta, "format")) == archive.FORMAT
    redis.client.hset(log.meta, "format", 1)
    assert await append(log)
    assert int(redis.client.hget(log.meta, "format")) == archive.FORMAT


async def test_nothing_is_written_to_a_graph_that_a_later_version_has_marked(log, redis):
    fencing_token = (await serve(log, "a", 5)).fencing_token
    redis.client.hset(log.meta, "format", archive.FORMAT + 1)
    assert await append(log) is None and await append(log, "tick", fencing_token=fencing_token) is None
    with pytest.raises(Fenced):
        await Checkpoints(log).save(fencing_token, Manifest(5, "t5"), {}, {}, b"")
    assert await log.fields("head", "format") == [b"5", b"%d" % (archive.FORMAT + 1)]


async def test_nothing_brings_a_deleted_graph_back(log, redis):
    fencing_token = (await serve(log, "a", 5)).fencing_token
    await log.delete()
    assert await serve(log, "a", 5) is None
    assert await append(log) is None
    await log.report_failure(b"t1", "late")
    with pytest.raises(Fenced):
        await append(log, "tick", fencing_token=fencing_token)
    assert not redis.client.keys()


LARGE = Event("nodes", list(map(str, range(20))), dense_features(np.ones((20, 2**16))))  # 5 MiB


def large_keys(redis):
    return redis.client.keys("*:large*")


async def test_a_large_entry_reaches_redis_in_pieces_and_leaves_with_the_log(log, redis):
    redis.client.config_set("proto-max-bulk-len", PIECE_BYTES)
    for tag in (b"t6", b"t7"):
        assert await log.append(LARGE, tag, expected=DIGEST, backlog=2**30)
    assert [entry.event == LARGE.to_bytes() for entry in await log.read(4, 0)] == [False, True, True]
    assert [redis.client.ttl(key) for key in large_keys(redis)] == [-1] * 3

    fencing_token = (await serve(log, "owner", 7)).fencing_token
    await Checkpoints(log).save(fencing_token, Manifest(6, "t6"), {}, {}, b"")
    await Checkpoints(log).collect_garbage(fencing_token)
    assert len(large_keys(redis)) == 2
    assert [entry.event == LARGE.to_bytes() for entry in await log.read(0, 0)] == [True]
    await log.delete()
    assert not redis.client.keys()


async def test_a_large_entry_that_is_refused_or_has_lost_a_piece_leaves_nothing(log, redis, monkeypatch):
    assert await log.append(LARGE, b"t6", expected="other") is None
    store = LargeValue.store

    async def losing(large, *args):
        await store(large, *args)
        redis.client.lpop(large.key)

    monkeypatch.setattr(LargeValue, "store", losing)
    assert await log.append(LARGE, b"t6", expected=DIGEST, backlog=2**30) is None
    assert not large_keys(redis) and not await log.read(5, 0)
