"""The API, a worker and Redis as three processes, each of which fails in turn."""

import json
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from benchmarks import faults
from tests import processes
from tests.api import Graph, assert_same, orders
from tests.processes import wait_until
from tests.service import faulty_worker


def test_kills_under_load_lose_nothing_and_change_no_prediction(tmp_path):
    kills = [
        ("api", "deletion"),
        ("redis", "records"),
        ("worker", "checkpoint"),
        ("redis", "trim"),
        ("all", "refresh"),
    ]
    comparisons, _ = faults.run(tmp_path, kills, seed=1)
    for traffic, comparison in comparisons.items():
        assert comparison.same, (traffic.name, comparison)
    assert sum(comparison.alerts for comparison in comparisons.values()) > 0


@pytest.fixture(scope="module")
def separate(tmp_path_factory):
    """Redis, a worker and an API, each of which a test can stop by itself."""
    folder = tmp_path_factory.mktemp("faults")
    command = [sys.executable, "-P", faulty_worker.__file__, "worker", "--redis-url"]
    with (
        processes.Redis(folder) as redis,
        processes.Process([*command, redis.url], folder / "worker.log") as worker,
        processes.api(folder, redis.url, "--backlog", 2).ready() as api,
    ):
        yield SimpleNamespace(redis=redis, worker=worker, api=api)
        assert "Traceback" not in api.log.read_text()


@pytest.fixture
def labelled_graph(separate):
    """A function that makes a graph with forty labelled nodes. The graphs are deleted after the test."""
    graphs = []

    def make(name="g"):
        graphs.append(graph := Graph(separate.api, name))
        graph.post("/nodes", nodes=orders())
        return graph

    yield make
    for graph in graphs:
        graph.send("DELETE")


def key(graph, part):
    return f"ocgl:{{{graph.name}}}:{part}"


def test_without_a_worker_writes_are_stored_up_to_a_bound_and_queries_fail_fast(separate, labelled_graph):
    graph = labelled_graph()
    separate.worker.pause()
    try:
        with ThreadPoolExecutor(8) as pool:
            waiting = [
                pool.submit(graph.post, "/flush", 202),
                pool.submit(graph.post, "/nodes", 202, nodes=[]),
            ]
            large = {"ids": [1] * 10_000, "top_k": 10}
            queries = [pool.submit(graph.send, "POST", "/predict", json=large) for _ in range(6)]
            assert {query.result().status_code for query in queries} == {429, 503}
            assert [reply.result().get("predictions") for reply in waiting] == [None, None]
        graph.post("/predict", 503, ids=[1])
        assert [separate.api.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        statuses = [
            graph.send("POST", "/nodes?wait=false", json={"nodes": orders(500, 500 * i)}).status_code
            for i in range(6)
        ]
        assert statuses == [202] * 4 + [429] * 2
        assert graph.frame({"op": "edges", "edges": []})["status"] == 429
    finally:
        separate.worker.resume()
    assert graph.status()["nodes"] == 2_004
    wait_until(lambda: graph.send("POST", "/flush").status_code == 200)


def test_without_redis_all_get_503_and_then_recover_unaided(separate, labelled_graph):
    graph = labelled_graph()
    graph.post("/flush")
    before = graph.predictions()
    requests = [("POST", "/edges", {"edges": []}), ("POST", "/predict", {"ids": [1]}), ("GET", "", None)]
    requests += [("GET", "/export", None), ("PUT", "", {}), ("PATCH", "", {}), ("DELETE", "", None)]
    separate.redis.kill()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda request: graph.expect(503, *request[:2], json=request[2]), requests))
    assert graph.frame({"op": "flush"})["status"] == 503
    assert [separate.api.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    separate.redis.start()
    graph.status()
    assert_same(graph.predictions(), before)


def test_a_redis_that_hangs_gives_503_too(separate, labelled_graph):
    graph = labelled_graph()
    separate.redis.pause()
    try:
        with ThreadPoolExecutor() as pool:
            replies = [
                pool.submit(graph.post, "/predict", 503, ids=[1]),
                pool.submit(graph.post, "/edges", 503, edges=[]),
            ]
            assert all("detail" in reply.result() for reply in replies)
    finally:
        separate.redis.resume()
    assert graph.status()["labelled"] == 40


def test_a_full_store_refuses_writes_while_queries_work_and_deleting_frees_it(separate, labelled_graph):
    other, graph, redis = labelled_graph(), Graph(separate.api, "large"), separate.redis.client
    redis.config_set("maxmemory", int((redis.info("memory")["used_memory"] + 24 * 2**20) / 0.8))

    def write(number):
        nodes = [{"id": 50 * number + i, "features": {"text": f"{number} {i} " * 3_000}} for i in range(50)]
        return graph.send("POST", "/nodes", json={"nodes": nodes})

    try:
        stored = 0
        while (reply := write(stored)).status_code != 507:
            assert reply.status_code in (200, 429) and stored < 100
            stored += reply.status_code == 200
        assert "delete nodes or graphs" in reply.json()["detail"]
        assert graph.status()["nodes"] == 50 * stored
        assert other.predictions()[1]["label"] == 1
        everything = {"nodes": list(range(50 * stored))}
        wait_until(lambda: graph.send("POST", "/delete", json=everything).status_code == 200)
        wait_until(lambda: write(0).status_code == 200)
        wait_until(lambda: redis.hlen(key(graph, "records")) <= 50)
    finally:
        redis.config_set("maxmemory", 0)
        graph.send("DELETE")


def test_a_full_disk_loses_nothing_that_was_acknowledged(separate, labelled_graph):
    """The kernel cuts a write short and then ends Redis, as Redis itself does when the disk is full."""
    graph, redis = labelled_graph(), separate.redis
    wait_until(lambda: not redis.client.info("persistence")["aof_rewrite_in_progress"])
    size = max((path.stat().st_mtime, path.stat().st_size) for path in redis.folder.glob("*/*.incr.aof"))[1]
    process = psutil.Process(redis.popen.pid)
    process.rlimit(resource.RLIMIT_CORE, (0, 0))
    process.rlimit(resource.RLIMIT_FSIZE, (size + 30_000,) * 2)
    stored = 40
    while (reply := graph.send("POST", "/nodes", json={"nodes": orders(100, stored)})).status_code < 300:
        stored += 100
        assert stored < 5_000
    assert reply.status_code == 503
    assert redis.popen.wait(60) != 0
    redis.start()
    assert graph.status()["labelled"] == stored > 40


def test_a_failing_learner_shows_in_the_status_and_stops_nothing_else(separate, labelled_graph):
    other = labelled_graph()
    for seed, cause in faulty_worker.CAUSES.items():
        graph = Graph(separate.api, "failing")
        graph.expect(201, "PUT", json={"seed": seed})
        graph.send("POST", "/nodes", json={"nodes": orders(20)})
        assert graph.post("/nodes", 202, nodes=orders(20, 20))["predictions"] is None
        graph.post("/flush")
        failures = separate.worker.log.read_text().count("A learner failed")
        graph.post("/nodes", 202, nodes=orders(20, 40))
        assert cause in graph.status()["error"]
        assert cause in graph.post("/predict", 503, ids=[1])["detail"]
        assert other.predictions()[1]["label"] == 1
        assert separate.worker.log.read_text().count("A learner failed") == failures

        graph.expect(200, "PATCH", json={"seed": 0})
        assert (graph.status()["error"], graph.status()["labelled"]) == (None, 60)
        assert graph.predictions()[1]["label"] == 1
        graph.expect(204, "DELETE")


def test_updating_the_same_nodes_for_ever_leaves_one_record_each(separate, labelled_graph):
    graph, redis = labelled_graph(), separate.redis.client
    for round in range(1, 9):
        graph.post("/nodes", nodes=[node | {"features": [round, 1, 2]} for node in orders()])
        graph.post("/flush")
    manifest = json.loads(redis.hget(key(graph, "meta"), "manifest"))
    pieces = {name for names in manifest["parts"].values() for name in names}
    wait_until(lambda: redis.hlen(key(graph, "pieces")) == len(pieces))
    assert [redis.hlen(key(graph, "records")), redis.xlen(key(graph, "log"))] == [40, 0]


@pytest.fixture(scope="module")
def restarted(separate):
    """Three graphs after a restart of the worker: one has a damaged model, one damaged nodes, and one relearns."""
    graphs = {name: Graph(separate.api, name) for name in ("current", "nodes-0", "sound")}
    redis = separate.redis.client
    for graph in graphs.values():
        graph.post("/nodes", nodes=orders(1_500 if graph.name == "sound" else 40))
        graph.post("/flush")
    before = graphs["current"].predictions()
    graphs["sound"].expect(200, "PATCH", json={"fanout": 3})
    graphs["sound"].send("GET", "/export")  # a checkpoint, with both models
    manifest = json.loads(redis.hget(key(graphs["sound"], "meta"), "manifest"))
    assert redis.hget(key(graphs["sound"], "pieces"), manifest["parts"]["successor"][0])
    separate.worker.kill()
    for name in ("current", "nodes-0"):
        manifest = json.loads(redis.hget(key(graphs[name], "meta"), "manifest"))
        redis.hset(key(graphs[name], "pieces"), manifest["parts"][name.replace("-", "/")][0], b"rotten")
    separate.worker.start()
    yield SimpleNamespace(graphs=graphs, before=before)
    for graph in graphs.values():
        graph.expect(204, "DELETE")


def test_a_damaged_model_is_learned_again_even_if_the_graph_is_never_idle(separate, restarted):
    graph = restarted.graphs["current"]
    wait_until(lambda: graph.send("POST", "/nodes?timeout=0.2", json={"nodes": orders(1)}).status_code == 200)
    assert "learning again from the records" in separate.worker.log.read_text()
    assert any(
        b'"relearn"' in entry[b"event"] for _, entry in separate.redis.client.xrange(key(graph, "log"))
    )
    graph.post("/flush")
    assert_same(graph.predictions(), restarted.before)


def test_damaged_nodes_give_an_error_that_says_so(restarted):
    graph = restarted.graphs["nodes-0"]
    wait_until(lambda: "'nodes/0' is damaged" in graph.expect(503, "GET")["detail"])
    graph.post("/flush", 202)


def test_relearning_goes_on_after_a_restart(separate, restarted):
    graph, fresh = restarted.graphs["sound"], Graph(separate.api, "fresh")
    wait_until(lambda: graph.status()["relearning"] is None)
    fresh.expect(201, "PUT", json={"fanout": 3})
    fresh.post("/nodes", nodes=orders(1_500))
    for one in (graph, fresh):
        one.post("/flush")
    assert_same(graph.predictions(), fresh.predictions())
    fresh.expect(204, "DELETE")
