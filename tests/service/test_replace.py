"""`PUT /import?replace=true`, on two APIs and two workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from ocgl.schema import archive
from ocgl.schema.event import Event
from ocgl.store.checkpoints import Checkpoints, Replaced
from tests import processes
from tests.api import Graph, assert_same, orders
from tests.fleet import Fleet
from tests.processes import wait_until
from tests.traffic import on_log

REPLACE = "/import?replace=true"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replace")
    with processes.Redis(folder) as redis, Fleet(folder, redis.url, 2, 2) as running:
        running.redis = redis
        yield running
    for process in (*running.apis, *running.workers):
        assert "Traceback" not in process.log.read_text()


@pytest.fixture(scope="module")
def backup(fleet):
    """The file of a graph with 3 features and the seed 7, and its predictions."""
    graph = Graph(fleet.apis[0], "backup")
    graph.expect(201, "PUT", json={"seed": 7, "replicas": 1})
    graph.post("/nodes", nodes=orders())
    yield graph.send("GET", "/export").content, graph.predictions()
    graph.expect(204, "DELETE")


@pytest.fixture
def old(fleet):
    """A graph with 5 features, the seed 1 and a longer log, part of which is in a checkpoint."""
    graph = Graph(fleet.apis[0], "g")
    graph.expect(201, "PUT", json={"seed": 1, "replicas": 1})
    for start in range(0, 80, 10):
        graph.post("/nodes", nodes=[node | {"neighbors": ["old-card"]} for node in orders(10, start, 5)])
        if start == 40:
            graph.post("/flush")
    wait_until(lambda: len(fleet.serving("g")) == 2)
    yield graph
    graph.expect(204, "DELETE")


def test_every_api_and_replica_has_the_files_graph_and_nothing_of_the_old_one_is_left(fleet, backup, old):
    (file, predictions), other = backup, Graph(fleet.apis[1], "g")
    last = other.post("/nodes", nodes=orders(1, 90, 5))["offset"]  # so this API knows the old schema
    assert old.expect(201, "PUT", REPLACE, content=file)["offset"] > last
    for _ in range(4):
        assert_same(other.predictions(), predictions)
    assert "width is 3" in other.post("/nodes", 422, nodes=orders(1, 91, 5))["detail"]
    other.post("/nodes", nodes=orders(1, 91))
    wait_until(lambda: len(fleet.serving("g")) == 2)
    assert [(old.status()["nodes"], old.status()["settings"]["seed"]) for _ in range(2)] == [(45, 7)] * 2

    redis = fleet.redis.client
    assert not redis.keys("ocgl:{g}:import*") and redis.ttl("ocgl:{g}:records") == -1
    assert not any(b"old-card" in piece for piece in redis.hvals("ocgl:{g}:pieces"))
    assert not any(b"old-card" in entry[b"event"] for _, entry in redis.xrange("ocgl:{g}:log"))
    again = Graph(fleet.apis[0], "again")
    again.expect(201, "PUT", REPLACE, content=old.send("GET", "/export").content)
    assert redis.hlen("ocgl:{again}:records") == 41
    assert_same(again.predictions(), old.predictions())
    again.expect(204, "DELETE")


def test_clients_that_write_and_query_meanwhile_only_ever_meet_the_old_graph_or_the_new(fleet, backup, old):
    other, done, written, seeds = Graph(fleet.apis[1], "g"), threading.Event(), {}, set()

    def client(name):
        for number in range(100_000):
            reply = other.send("POST", "/edges", json={"edges": [[f"{name}-{number}", "hub"]]})
            assert reply.status_code in (200, 409), reply.text
            written[f"{name}-{number}"] = reply.json().get("offset", 0)
            status = other.send("GET")
            assert status.status_code in (200, 503), status.text
            seeds.add(status.json()["settings"]["seed"] if status.is_success else 1)
            if done.is_set():
                return

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client, name) for name in "abc"]
        try:
            wait_until(lambda: len(written) > 10)
            for _ in range(3):
                swapped = old.expect(201, "PUT", REPLACE, content=backup[0])["offset"]
            wait_until(lambda: max(written.copy().values()) > swapped + 10, 30)
        finally:
            done.set()
            for one in clients:
                one.result()
    assert seeds == {1, 7}
    stored = {node["id"] for node in old.expect(200, "GET", "/nodes?ids_only=true&limit=10000")["nodes"]}
    assert stored & written.keys() == {node for node, offset in written.items() if offset > swapped}


@pytest.mark.parametrize("route", ["/edges", "/flush"])
def test_a_write_that_waits_across_the_swap_is_told_that_it_is_gone(fleet, backup, old, route):
    """A lease that never advances stands for a slow replica, which the write waits for."""
    redis = fleet.redis.client
    head = int(redis.hget("ocgl:{g}:meta", "head"))
    redis.hset("ocgl:{g}:readers", "stuck", f"[{2**45},{head},0,0]")
    with ThreadPoolExecutor(1) as pool:
        body = {"edges": [["late", "hub"]]} if route == "/edges" else {}
        waiting = pool.submit(Graph(fleet.apis[1], "g").post, route, 409, **body)
        wait_until(lambda: int(redis.hget("ocgl:{g}:meta", "head")) > head)
        old.expect(201, "PUT", REPLACE, content=backup[0])
        assert "replaced the graph" in waiting.result()["detail"]
    old.expect(404, "GET", "/nodes/late")


def without(file, unwanted):
    """Every frame of the file has a valid checksum, but the graph in it does not load."""
    writer, frames = archive.ArchiveWriter(), []
    for item in archive.ArchiveReader().feed(file):
        if (item[0] if isinstance(item, tuple) else "records") != unwanted:
            frames.append(writer.piece(*item) if isinstance(item, tuple) else writer.records(item))
    return b"".join([archive.HEADER, *frames, writer.end()])


def test_a_file_that_is_refused_leaves_the_old_graph_whole(fleet, backup, old):
    file, before, offset = backup[0], old.predictions(), old.status()["offset"]
    for bad in (file[:-1], b"id,label\n", without(file, "nodes/0"), without(file, "records")):
        old.expect(422, "PUT", REPLACE, content=bad)
    old.expect(409, "PUT", "/import?replace=false", content=file)
    assert_same(old.predictions(), before)
    assert old.status()["offset"] == offset and not fleet.redis.client.keys("ocgl:{g}:import*")


def test_a_file_whose_load_reads_its_records_is_taken(fleet, old):
    """A file of format 1 doesn't say which feature names are in use, so they are counted from the records."""
    source, writer, frames = Graph(fleet.apis[0], "named"), archive.ArchiveWriter(), [archive.HEADER]
    source.post("/nodes", nodes=[node | {"features": {"amount": node["features"][0]}} for node in orders()])
    for item in archive.ArchiveReader().feed(source.send("GET", "/export").content):
        if isinstance(item, dict):
            frames.append(writer.records(item))
        elif item[0] == "state":
            state = orjson.loads(item[1])
            del state["feature_counts"]
            frames.append(writer.piece("state", orjson.dumps(state)))
        else:
            frames.append(writer.piece(*item))
    old.expect(201, "PUT", REPLACE, content=b"".join([*frames, writer.end()]))
    assert_same(old.predictions(), source.predictions())
    source.expect(204, "DELETE")


def test_an_import_holds_the_nodes_that_aged_in_the_file(fleet, old):
    source = Graph(fleet.apis[0], "aging")
    source.expect(201, "PUT", json={"retention": "4s"})
    source.post("/nodes", nodes=orders(200))
    file = source.send("GET", "/export").content
    wait_until(lambda: source.status()["nodes"] == 0 or source.status()["held"])
    old.expect(201, "PUT", REPLACE, content=file)
    old.post("/flush")
    assert old.status()["labelled"] == 200 <= old.status()["held"]
    source.expect(204, "DELETE")


def test_a_reader_of_the_old_graph_never_gets_the_new_ones_records(fleet, backup, old):
    incarnation = fleet.redis.client.hget("ocgl:{g}:meta", "born")
    old.expect(201, "PUT", REPLACE, content=backup[0])
    names = [name for name in fleet.redis.client.hkeys("ocgl:{g}:records") if len(name) == archive.NAME_BYTES]
    with pytest.raises(Replaced):
        on_log(fleet.url, "g", lambda log: Checkpoints(log).fetch_records(names, incarnation))


def test_the_first_entry_after_an_import_says_so(fleet, backup, old):
    redis = fleet.redis.client
    with ThreadPoolExecutor(1) as pool:
        head = int(redis.hget("ocgl:{g}:meta", "head"))
        first = pool.submit(redis.xread, {"ocgl:{g}:log": f"{head}-0"}, 1, 60_000)
        offset = old.expect(201, "PUT", REPLACE, content=backup[0])["offset"]
        ((number, entry),) = first.result()[0][1]
    assert (number, Event.from_bytes(entry[b"event"]).op) == (b"%d-0" % offset, "imported")


@pytest.mark.parametrize(
    ("method", "route"),
    [
        ("PATCH", "?dryrun=true"),
        ("PUT", "?replace=true"),
        ("DELETE", "?dry_run=true"),
        ("PUT", "/import?overwrite=true"),
        ("GET", "/nodes/1?as_of=1"),
    ],
)
def test_an_unknown_parameter_is_refused_and_nothing_is_done(old, method, route):
    before = old.status()["offset"]
    assert "Unknown query parameter" in old.expect(422, method, route, json={"seed": 2})["detail"]
    assert old.status()["offset"] == before


def test_a_dry_run_counts_what_new_settings_would_do_and_changes_nothing(fleet):
    graph = Graph(fleet.apis[0], "aged")
    graph.expect(404, "PATCH", "?dry_run=true", json={})
    graph.post("/nodes", nodes=[{"id": i, "features": [i], "time": 1_600_000_000} for i in range(7)])
    graph.post("/nodes", nodes=[{"id": i, "features": [i], "time": 1_700_000_000} for i in range(7, 27)])
    reply = graph.expect(200, "PATCH", "?dry_run=true", json={"retention": "30d"})
    assert (reply["nodes"], reply["expiring"], reply["settings"]["retention"]) == (27, 7, "30d")
    graph.expect(422, "PATCH", "?dry_run=true", json={"retention": "soon"})
    assert (graph.status()["offset"], graph.status()["settings"]["retention"]) == (2, None)
    graph.expect(204, "DELETE")
