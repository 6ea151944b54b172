import itertools
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.store import leases, transfer
from ocgl.store.checkpoints import Checkpoints, GarbageCollected
from ocgl.store.client import RedisUnavailable
from ocgl.store.log import Fenced

pytestmark = pytest.mark.anyio


def records(offset):
    """Return 2,500 records, which replace all of the earlier ones and are too many for one command."""
    return dict.fromkeys(archive.record_names(np.full(2_500, offset), np.arange(2_500)), b"r%d" % offset)


def parts(offset):
    return {"model": b"%d" % offset * (archive.PIECE + 1), "state": b"s%d" % offset}


async def own(log, applied=5):
    """Become the graph's owner, and return the fencing token."""
    return (await leases.renew(log, "owner", b"t1", applied, loaded=True)).fencing_token


async def save(log, offset, tag=None):
    checkpoints = Checkpoints(log)
    last = await checkpoints.manifest()
    manifest = replace(last, offset=offset, tag=tag or f"t{offset}")
    obsolete = b"".join(records(last.offset)) if last.offset else b""
    await checkpoints.save(await own(log), manifest, parts(offset), records(offset), obsolete)


async def assert_complete(log):
    """Check that the checkpoint, its records and the entries after it are all there, and return its offset."""
    checkpoints = Checkpoints(log)
    manifest = await checkpoints.manifest()
    assert await checkpoints.parts(manifest) == parts(manifest.offset)
    assert await checkpoints.fetch_records(list(records(manifest.offset))) == list(
        records(manifest.offset).values()
    )
    later = await log.read(manifest.offset, 0)
    assert [entry.offset for entry in later] == list(range(manifest.offset + 1, 6))
    return manifest.offset


@contextmanager
def crash_after(server, commands):
    """Let this many commands through, and fail the rest."""
    call, count = server.call, itertools.count()

    async def counted(*args, **more):
        if next(count) >= commands:
            raise RedisUnavailable("the test cut it off")
        return await call(*args, **more)

    server.call = counted
    with suppress(RedisUnavailable):
        yield
    server.call = call


async def test_a_crash_after_any_command_leaves_a_complete_checkpoint_and_in_the_end_no_garbage(log, redis):
    await save(log, 2)
    before, reached = dump(redis), set()
    for commands in itertools.count():
        roll_back(redis, before)
        finished = False
        with crash_after(log.server, commands):
            await save(log, 4)
            finished = await Checkpoints(log).collect_garbage(await own(log))
        reached.add(offset := await assert_complete(log))
        if offset < 4:
            await save(log, 4)
        await Checkpoints(log).collect_garbage(await own(log))
        assert await assert_complete(log) == 4
        assert [redis.client.hlen(key) for key in (log.records, log.pieces, log.garbage)] == [2_500, 3, 0]
        assert redis.client.xlen(log.stream) == 1
        if finished:
            break
    assert reached == {2, 4}


def dump(redis):
    return {key: redis.client.dump(key) for key in redis.client.keys("*")}


def roll_back(redis, keys):
    redis.client.flushall()
    for key, value in keys.items():
        redis.client.restore(key, 0, value)


@pytest.mark.parametrize("lost", [1, 2, 4, 8])
async def test_a_failover_that_loses_the_latest_commands_never_leaves_a_hole(log, redis, monkeypatch, lost):
    """The owner keeps its lease and its connection, as behind a managed server's proxy."""
    monkeypatch.setattr(leases, "LIFETIME", 600)
    await save(log, 1)
    start, call, fenced = dump(redis), log.server.call, 0
    for failover in itertools.count(lost):
        roll_back(redis, start)
        states = []

        async def failing_over(*args, states=states, failover=failover, **more):
            states.append(dump(redis) if len(states) == failover - lost else None)
            if len(states) == failover + 1:
                roll_back(redis, states[failover - lost])
            return await call(*args, **more)

        log.server.call = failing_over
        try:
            await save(log, 3)
            await Checkpoints(log).collect_garbage(await own(log))
        except Fenced:
            fenced += 1
        log.server.call = call
        await assert_complete(log)
        if len(states) <= failover:
            break
    assert fenced


async def test_a_checkpoint_that_adds_to_one_that_a_failover_lost_is_refused(log, redis):
    await save(log, 1)
    checkpoints, before = Checkpoints(log), dump(redis)
    await save(log, 2)
    manifest = replace(await checkpoints.manifest(), offset=4, tag="t4")
    roll_back(redis, before)
    with pytest.raises(Fenced):
        await checkpoints.save(await own(log), manifest, {"state": b"s4"}, {}, b"")
    assert await assert_complete(log) == 1


async def test_a_checkpoint_of_an_entry_that_a_failover_lost_is_refused(log):
    await save(log, 2)
    for offset, tag in ((4, "another history"), (6, "t6")):
        with pytest.raises(Fenced):
            await save(log, offset, tag)
    await Checkpoints(log).collect_garbage(await own(log))
    assert await assert_complete(log) == 2


async def test_garbage_collection_goes_as_far_as_the_slowest_reader_and_no_further(log):
    checkpoints = Checkpoints(log)
    await save(log, 1)
    loading = await checkpoints.manifest()
    await leases.renew(log, "replica", b"t1", 0)
    for offset in (2, 4):
        await save(log, offset)
    assert await checkpoints.collect_garbage(await own(log)) == 0
    assert await checkpoints.parts(loading) == parts(1)

    await leases.renew(log, "replica", b"t1", 3)
    assert await checkpoints.collect_garbage(await own(log)) == 3
    assert [entry.offset for entry in await log.read(0, 0)] == [4, 5]
    assert await checkpoints.fetch_records(list(records(2)))
    with pytest.raises(GarbageCollected):
        await checkpoints.fetch_records(list(records(1)))
    with pytest.raises(GarbageCollected):  # and not taken for damage
        await checkpoints.parts(loading)


async def test_a_damaged_part_is_left_out(log, redis):
    await save(log, 2)
    checkpoints = Checkpoints(log)
    manifest = await checkpoints.manifest()
    redis.client.hset(log.pieces, manifest.parts["model"][0], b"rotten")
    assert await checkpoints.parts(manifest) == {"state": b"s2"}


async def test_an_export_is_one_checkpoint_whatever_is_saved_and_collected_meanwhile(log):
    await save(log, 1)
    await save(log, 2)
    reader, found, later = archive.ArchiveReader(), {}, [3, 4, 5]
    async for frame in transfer.export(log):
        for item in reader.feed(frame):
            found |= item if isinstance(item, dict) else {}
            if later:
                await save(log, later.pop(0))
                await Checkpoints(log).collect_garbage(await own(log))
    reader.close()
    assert found == records(2)
    assert await Checkpoints(log).collect_garbage(await own(log)) == 5


async def test_an_export_that_is_not_read_releases_its_lease_and_then_fails(log, monkeypatch):
    monkeypatch.setattr(transfer, "_STALLED_SECONDS", 0)
    monkeypatch.setattr(leases, "LIFETIME", 0.5)
    await save(log, 2)
    frames = transfer.export(log)
    await anext(frames)
    while not await Checkpoints(log).collect_garbage(await own(log)):
        pass
    with pytest.raises(Refused, match="lost its hold"):
        async for _ in frames:
            pass
