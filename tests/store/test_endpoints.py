"""Servers that are not a plain Redis primary: managed ones, Sentinels, replicas and clusters without host names."""

import asyncio
import re
from contextlib import asynccontextmanager
from importlib.resources import files

import hiredis
import pytest
from redis.crc import key_slot

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.store import discovery, leases
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog, StoredSchema
from ocgl.store.preflight import check_redis, check_redis_url
from tests import processes
from tests.processes import wait_until

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def managed(redis, hidden):
    """A proxy that answers INFO itself, without the hidden fields. Its Redis refuses INFO, in scripts too."""
    fields = {name: value for name, value in redis.client.info().items() if name not in hidden}
    info = "".join(f"{name}:{value}\r\n" for name, value in fields.items()).encode()
    redis.run("ACL SETUSER default -info -config")

    async def copy(source, target):
        while data := await source.read(2**16):
            target.write(data)

    async def relay(incoming, outgoing):
        replies, upstream = await asyncio.open_connection("127.0.0.1", redis.port)
        copying, commands = asyncio.create_task(copy(replies, outgoing)), hiredis.Reader()
        while data := await incoming.read(2**16):
            commands.feed(data)
            while command := commands.gets():
                if command[0] == b"INFO":
                    outgoing.write(b"$%d\r\n%s\r\n" % (len(info), info))
                else:
                    upstream.write(hiredis.pack_command(tuple(command)))
        copying.cancel()
        upstream.close()
        outgoing.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        server = RedisClient(f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        try:
            yield server
        finally:
            await server.close()


@pytest.mark.parametrize(
    "hidden",
    [(), ("maxmemory",), ("maxmemory", "maxmemory_policy", "used_memory", "run_id", "loading", "role")],
)
async def test_a_server_that_refuses_info_in_scripts_and_hides_fields_stores_a_graph(redis, hidden, caplog):
    async with managed(redis, hidden) as server:
        await check_redis(server, accept_data_loss=False, provider_syncs=True)
        log = GraphLog(server, "g")
        assert await log.append(Event("edges"), b"t1", schema=StoredSchema(GraphSchema())) == (1, {})
        lease = await leases.renew(log, "worker", b"t1", 1, loaded=True)
        await Checkpoints(log).save(lease.fencing_token, Manifest(1, "t1"), {"state": b"{}"}, {}, b"")
        assert await Checkpoints(log).collect_garbage(lease.fencing_token) == 1 and not lease.store_full
        assert list(await discovery.memory_use(server)) == ["redis"]
    assert ("memory limit" in caplog.text) == ("maxmemory" in hidden)
    assert ("evicts keys" in caplog.text) == ("maxmemory_policy" in hidden)


def test_no_script_calls_a_command_that_managed_servers_refuse():
    for script in (files("ocgl.store") / "lua").iterdir():
        assert not re.search(r"call\('(INFO|CONFIG|MEMORY|ROLE)", script.read_text()), script.name


@pytest.mark.parametrize(
    "blocking", [("--rename-command", "CONFIG", ""), ("--user", "default on nopass ~* &* +@all -config")]
)
def test_where_config_is_blocked_the_user_can_state_that_writes_are_synced_or_accept_a_loss(
    tmp_path, blocking
):
    options = [word for option in blocking for word in option.split(" ")]
    with processes.Redis(tmp_path, *options) as redis:
        with pytest.raises(Refused, match=r"--provider-syncs .* --accept-data-loss"):
            check_redis_url(redis.url, accept_data_loss=False)
        check_redis_url(redis.url, accept_data_loss=False, provider_syncs=True)
        check_redis_url(redis.url, accept_data_loss=True)


def test_the_users_word_does_not_count_against_the_servers(redis):
    redis.client.config_set("appendfsync", "everysec")
    with pytest.raises(Refused, match="doesn't sync every write"):
        check_redis_url(redis.url, accept_data_loss=False, provider_syncs=True)


def test_a_sentinel_and_a_replica_are_refused_with_the_way_to_the_primary(redis, tmp_path):
    port, config = processes.free_port(), tmp_path / "sentinel.conf"
    config.write_text(f"bind 127.0.0.1\nport {port}\ndir {tmp_path}\n")
    with (
        processes.Process(["redis-server", config, "--sentinel"], tmp_path / "sentinel.log"),
        pytest.raises(Refused, match=r"names a Sentinel.*primary"),
    ):
        check_redis_url(f"redis://127.0.0.1:{port}", accept_data_loss=True)
    with (
        processes.Redis(tmp_path, "--replicaof", "127.0.0.1", redis.port) as replica,
        pytest.raises(Refused, match=r"names a replica.*primary"),
    ):
        check_redis_url(replica.url, accept_data_loss=True)


async def test_cluster_nodes_that_give_no_host_are_found_at_the_host_that_named_them(tmp_path):
    options = "--cluster-enabled", "yes", "--cluster-preferred-endpoint-type", "unknown-endpoint"
    bus = processes.free_port()
    with (
        processes.Redis(tmp_path, *options, "--cluster-port", processes.free_port()) as first,
        processes.Redis(tmp_path, *options, "--cluster-port", bus) as second,
    ):
        first.run("CLUSTER ADDSLOTSRANGE", 0, 8_191)
        second.run("CLUSTER ADDSLOTSRANGE", 8_192, 16_383)
        first.run("CLUSTER MEET", "127.0.0.1", second.port, bus)
        wait_until(lambda: all(b"cluster_state:ok" in node.run("CLUSTER INFO") for node in (first, second)))
        server = RedisClient(first.url)
        assert set(await discovery.discover(server)) == {
            None,
            ("127.0.0.1", first.port),
            ("127.0.0.1", second.port),
        }

        assert key_slot(b"b") < 8_192 <= key_slot(b"a")
        await server.call("a", "SET", "a", "moved")
        assert second.client.get("a") == b"moved"
        second.run("CLUSTER SETSLOT", key_slot(b"b"), "IMPORTING", first.run("CLUSTER MYID"))
        first.run("CLUSTER SETSLOT", key_slot(b"b"), "MIGRATING", second.run("CLUSTER MYID"))
        await server.call("b", "SET", "b", "asked")
        assert second.client.dbsize() == 2

        second.client.config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(Refused, match="may evict"):
            await check_redis(server, accept_data_loss=False)
        await server.close()
