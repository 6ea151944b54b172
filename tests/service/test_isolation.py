"""What one graph waits for, or has in flight, holds up and shuts out no other graph."""

import asyncio
import math
import threading
import time
from unittest.mock import AsyncMock, Mock

import orjson
import pytest
import torch

from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.schema.results import as_json
from ocgl.schema.settings import Settings
from ocgl.service.access import Access
from ocgl.service.api.fast_path import FastPath
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.in_flight import InFlightBytes, Reservation
from ocgl.service.api.offloading import offloaded, parsing_turn
from ocgl.service.api.worker_calls import PendingCall
from ocgl.service.worker import turns
from ocgl.service.worker.heartbeat import Heartbeat
from ocgl.service.worker.worker import Worker
from ocgl.store.client import RedisClient
from tests import processes
from tests.api import orders
from tests.embedded import Service

MIB = 2**20
NODES = parse("nodes", orjson.dumps({"nodes": orders()}))
QUERY = Event("predict", ["1"])


class Stall:
    """Blocks the thread that calls a function with certain arguments, from `armed` until `released`."""

    def __init__(self, monkeypatch, owner, name, applies):
        self.reached, self.released, original = threading.Event(), threading.Event(), getattr(owner, name)
        self.armed = False

        def stalled(*args, **named):
            if self.armed and applies(*args):
                self.reached.set()
                assert self.released.wait(60)
            return original(*args, **named)

        monkeypatch.setattr(owner, name, stalled)


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with processes.Redis(tmp_path_factory.mktemp("redis")) as running:
        yield running


def with_two_graphs(redis, stall, scenario):
    """Run a scenario with an API's `Graphs` and a worker that caches nothing, both in this process."""

    async def run():
        server, stop = RedisClient(redis.url), asyncio.Event()
        graphs, worker = Graphs(server, 2**30, 0), Worker(server, torch.device("cpu"), 2**40, 0)
        working = asyncio.create_task(worker.run(stop))
        background = asyncio.gather(graphs.calls.rpc.listen(), graphs.calls.watch())
        while not worker.is_ready():
            await asyncio.sleep(0.01)
        for graph in ("busy", "other"):
            await graphs.perform(graph, NODES)
            await graphs.perform(graph, Event("flush"))
            await graphs.perform(graph, Event("edges"))
        stall.armed = True
        await scenario(graphs)
        for graph in ("busy", "other"):
            await graphs.delete(graph)
        stop.set()
        await working
        background.cancel()

    asyncio.run(asyncio.wait_for(run(), 120))


STALLS = {
    "a query": (Engine, "answer", lambda _, events: len(events[0].ids) > 1, Event("predict", ["1", "2"])),
    "a write": (Engine, "apply", lambda *args: args[3].op == "delete", Event("delete", ["3"])),
    "a cache miss": (Heartbeat, "fetch_records", lambda *args: args[1] == "busy", Event("node", ["1"])),
}


@pytest.mark.parametrize("name", STALLS)
def test_another_graph_is_read_and_written_in_the_middle_of_a_step(redis, monkeypatch, name):
    *where, request = STALLS[name]
    stall = Stall(monkeypatch, *where)

    async def scenario(graphs):
        slow = asyncio.create_task(graphs.perform("busy", request))
        assert await asyncio.to_thread(stall.reached.wait, 60)
        assert (await graphs.perform("other", QUERY))[0] == 200
        assert (await graphs.perform("other", Event("labels", ["1"], labels=[0])))[0] == 200
        assert not slow.done()
        stall.released.set()
        assert (await slow)[0] == 200

    with_two_graphs(redis, stall, scenario)


def test_too_many_queries_of_one_graph_are_refused_for_that_graph_alone(redis, monkeypatch):
    stall = Stall(monkeypatch, *STALLS["a query"][:3])

    async def scenario(graphs):
        large = Event("predict", ["1", "2"], args={"top_k": 50_000})
        waiting = [asyncio.create_task(graphs.perform("busy", large)) for _ in range(3)]
        assert await asyncio.to_thread(stall.reached.wait, 60)
        with pytest.raises(Refused, match="Too many queries"):
            await graphs.perform("busy", QUERY)
        assert (await graphs.perform("other", QUERY))[0] == 200
        stall.released.set()
        assert [status for status, _ in await asyncio.gather(*waiting)] == [200] * 3

    with_two_graphs(redis, stall, scenario)


def test_a_short_step_is_waited_for_by_other_threads(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 60)
    monkeypatch.setattr(turns.Turn, "_ends_at", 0.0)
    steps = []

    def step():
        with turns.Turn():
            steps.append("second")

    with turns.Turn():
        (second := threading.Thread(target=step)).start()
        second.join(0.05)
        steps.append("first")
    second.join()
    assert steps == ["first", "second"]


def test_one_graphs_bodies_leave_room_for_the_others_and_the_total_stays_bounded():
    in_flight = InFlightBytes()
    held = [Reservation(in_flight, "busy", True, 32 * MIB) for _ in range(8)]
    with pytest.raises(Refused, match="in flight"):
        Reservation(in_flight, "busy", True)
    held += [Reservation(in_flight, f"other-{number}", True, 32 * MIB) for number in range(8)]
    with pytest.raises(Refused, match="in flight"):
        Reservation(in_flight, "one more", True)
    for reservation in held:
        reservation.release()
    assert not any(in_flight.totals) and not in_flight.by_graph


def test_wide_nodes_and_texts_shorten_a_page_but_not_one_of_ids_alone():
    wide = {"features": {"size": 65_536, "indices": [0], "values": [1]}}
    for fields, whole in ((wide, 30), ({"text": dict.fromkeys("abcdefghij", "x")}, 97)):
        engine = Engine(Settings())
        engine.write(parse("nodes", orjson.dumps({"nodes": [{"id": i} | fields for i in range(120)]})))
        pages = [engine.read(Event("page", args={"limit": 999, "ids_only": only})) for only in (False, True)]
        assert [len(page["nodes"]) for page in pages] == [whole, 120]


@pytest.mark.parametrize("count", [0, 3])
def test_a_page_that_is_encoded_node_by_node_is_its_whole_reply(count):
    nodes = [
        {"id": "[]", "features": {"tags": ["a"]}, "text": {"note": "b"}, "label": 1},
        {"id": 2},
        {"id": 3},
    ]
    engine = Engine(Settings())
    engine.write(parse("nodes", orjson.dumps({"nodes": nodes[:count]})))
    query = Event("page", args={"limit": 2})
    assert as_json(engine.answer([query])[0]) == orjson.dumps(engine.read(query))


def test_a_large_body_is_parsed_while_the_loop_goes_on_and_a_graph_takes_one_thread():
    async def run():
        release, started = threading.Event(), []

        def parse_slowly(name):
            started.append(name)
            return release.wait(60)

        slow = [asyncio.create_task(offloaded("busy", True, parse_slowly, name)) for name in "ab"]
        while not started:
            await asyncio.sleep(0)
        assert await offloaded("other", True, list, started) == ["a"]
        release.set()
        assert await asyncio.gather(*slow) == [True, True]

    asyncio.run(run())


@pytest.mark.parametrize(
    ("size", "expected"), [(64_000, ["first", "query", "second"]), (200, ["first", "second", "query"])]
)
def test_the_loop_serves_others_between_two_bodies_that_came_together_unless_they_are_small(size, expected):
    async def run():
        served = []

        async def post(name):
            async with parsing_turn("flooded", size):
                served.append(name)
                if name == "first":  # a query comes in while this body is parsed
                    asyncio.get_running_loop().call_soon(served.append, "query")

        await asyncio.gather(post("first"), post("second"))
        return served

    assert asyncio.run(run()) == expected


def test_a_query_passes_the_waiting_writes_which_are_refused_unparsed_once_the_backlog_is_full(redis):
    """The bodies are not JSON, so the status tells whether one was parsed."""

    async def run():
        graphs = Graphs(RedisClient(redis.url), MIB, 0)
        api, body = FastPath(None, graphs, Access(), InFlightBytes(), Mock()), b"x" * 64_000

        async def post(route):
            path, headers = f"/v1/graphs/flooded/{route}", [(b"host", b"localhost")]
            scope = {"type": "http", "method": "POST", "path": path, "headers": headers, "query_string": b""}
            receive = AsyncMock(return_value={"type": "http.request", "body": body, "more_body": False})
            await api(scope, receive, send := AsyncMock())
            return send.await_args_list[0].args[0]["status"]

        async with parsing_turn(("flooded", False), len(body)):  # as an earlier write would
            write = asyncio.create_task(post("nodes"))
            assert await asyncio.wait_for(post("predict"), 60) == 422
            assert not write.done()
            graphs.writer._shed_until["flooded"] = math.inf
        assert await write == 429

    asyncio.run(run())


def test_no_query_is_lost_while_a_graphs_thread_is_replaced(redis, monkeypatch):
    """A lost query would be given up only at its deadline, and then be asked again."""
    overdue, finish = [], PendingCall.finish

    def noting(call, answer):
        if time.monotonic() > call.deadline:
            overdue.append(call)
        finish(call, answer)

    monkeypatch.setattr(PendingCall, "finish", noting)
    service = Service(redis.url)
    with service.runner:
        service.run(service.graphs.perform("replaced", Event("nodes", ["a"])))
        for _ in range(40):
            service.run(service.restart("replaced"))
            assert service.run(service.ask("replaced", Event("status")))["nodes"] == 1
        service.run(service.close())
    assert not overdue
