"""Two APIs and three workers on a Redis cluster of three primaries with their replicas."""

import time
from collections import Counter

import pytest

from ocgl.schema.event import Event
from ocgl.store.log import Fenced
from tests import processes
from tests.api import Graph, assert_same, orders
from tests.fleet import Fleet, querying
from tests.processes import wait_until
from tests.traffic import Traffic, on_log


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with processes.Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def running(cluster, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet"), cluster.url, 2, 3, "--wait-replicas", 1) as fleet:
        yield fleet
    for process in (*fleet.apis, *fleet.workers):
        assert "Traceback" not in process.log.read_text()


@pytest.fixture
def fleet(running, cluster):
    """The fleet with all of its processes running, and without graphs."""
    cluster.wait_until_stable()
    running.wait_for_workers()
    yield running
    for name in wait_until(lambda: running.apis[0].http.get("/v1/graphs").json().get("graphs")):
        wait_until(lambda name=name: Graph(running.apis[0], name).send("DELETE").status_code in (204, 404))


def replicated(fleet, replicas, name="g"):
    graph = Graph(fleet.apis[0], name)
    graph.expect(201, "PUT", json={"replicas": replicas})
    graph.post("/nodes", nodes=orders())
    wait_until(lambda: len(fleet.serving(name)) == 1 + replicas and fleet.owner(name))
    return graph


def test_graphs_spread_over_shards_and_workers_and_predict_as_on_one_machine(fleet, cluster, service, graph):
    alone, graphs = Graph(service, graph), [Graph(fleet.apis[n % 2], f"g{n}") for n in range(6)]
    for one in (alone, *graphs):
        one.post("/nodes", nodes=orders())
        one.post("/flush")
        assert_same(one.predictions(), alone.predictions())
    assert len({cluster.shard(one.name)[0] for one in graphs}) == 3
    even = dict.fromkeys(fleet.workers, 2)
    wait_until(lambda: Counter(worker for one in graphs for worker in fleet.serving(one.name)) == even)


def test_an_answered_write_is_seen_by_every_replica_through_any_api(fleet):
    writer, reader = replicated(fleet, 2), Graph(fleet.apis[1], "g")
    slow = fleet.workers[0]
    for number in range(40, 70):
        if number == 55:
            slow.pause()
        offset = writer.post("/nodes", nodes=orders(1, number))["offset"]
        slow.resume()  # the write was answered only once its lease had lapsed
        for _ in range(3):
            reply = wait_until(lambda: (r := reader.send("GET", f"/nodes/{number}")).status_code != 503 and r)  # noqa: B023
            assert reply.json()["offset"] >= offset


def test_an_import_replaces_a_graph_on_every_shard(fleet, cluster):
    source = replicated(fleet, 1)
    file, expected = source.send("GET", "/export").content, source.predictions()
    for name in ("a", "b", "c"):
        graph, reader = Graph(fleet.apis[0], name), Graph(fleet.apis[1], name)
        reader.post("/nodes", nodes=orders(60, width=5))
        graph.expect(201, "PUT", "/import?replace=true", content=file)
        assert_same(reader.predictions(), expected)
        reader.post("/nodes", nodes=orders(1, 40))
    assert len({cluster.shard(name)[0] for name in "abc"}) == 3
    assert fleet.apis[0].http.post("/v1/purge").json() == {"files": False}


def test_a_paused_owner_is_replaced_and_fenced_off(fleet):
    graph = replicated(fleet, 1)
    owner, fencing_token = fleet.owner("g"), fleet.fencing_token("g")
    owner.pause()
    try:
        graph.post("/nodes", nodes=orders(20, 40))
        graph.post("/flush")
        assert fleet.owner("g") not in (owner, None)
        with pytest.raises(Fenced):
            on_log(
                fleet.url, "g", lambda log: log.append(Event("tick"), b"late", fencing_token=fencing_token)
            )
        before = graph.predictions(60)
    finally:
        owner.resume()
    fleet.wait_for_workers()
    wait_until(lambda: owner in fleet.serving("g"))
    for _ in range(3):
        assert_same(graph.predictions(60), before)


def test_sigterm_hands_a_graph_over_and_no_query_fails(fleet):
    graph = replicated(fleet, 0)
    owner = fleet.owner("g")
    with querying(graph) as replies:
        assert owner.stop() == 0
        assert fleet.serving("g") and None not in fleet.serving("g") and owner not in fleet.serving("g")
        graph.post("/nodes", nodes=orders(1, 40))
    owner.start()
    assert {status for _, _, status in replies} == {200}


def test_no_acknowledged_write_is_lost_with_a_worker_an_api_or_a_primary(fleet, cluster):
    graphs = [Traffic(fleet.apis, fleet.url, kind, kind, replicas=1) for kind in ("aging", "named")]

    def recovery():
        since = time.monotonic()
        wait_until(lambda: all(traffic.answered_since(since) for traffic in graphs))

    for traffic in graphs:
        traffic.start(pause=0.05)
    wait_until(lambda: len(fleet.serving("aging")) == 2)
    with querying(Graph(fleet.apis[1], "aging")) as replies:
        owner = wait_until(lambda: fleet.owner("aging"))
        owner.kill()
        wait_until(lambda: fleet.owner("aging") not in (owner, None))
        owner.start()
        fleet.apis[0].kill()
        recovery()
        fleet.apis[0].start()

        primary, replica = cluster.shard("aging")
        primary.kill()
        wait_until(lambda: replica.client.info("replication")["role"] == "master")
        primary.start()  # until the shard has a replica again, writes get 503
        recovery()
        cluster.wait_until_stable()
        for node in cluster.nodes:  # a planned failover closes no connection
            if node.client.info("replication")["role"] == "slave" and node in (primary, cluster.nodes[-1]):
                node.run("CLUSTER FAILOVER")
                wait_until(lambda node=node: node.client.info("replication")["role"] == "master")
                cluster.wait_until_stable()
        recovery()
    assert {status for _, _, status in replies} <= {200, 503}
    for traffic in graphs:
        assert (comparison := traffic.compare()).same, (traffic.name, comparison)


def test_a_worker_rebuilds_when_a_failover_loses_entries_that_it_has_applied(fleet, cluster, tmp_path):
    graph = replicated(fleet, 1)
    graph.post("/flush")
    before, (primary, replica) = graph.predictions(), cluster.shard("g")
    with processes.api(tmp_path, fleet.url) as unreplicated_api:
        primary.run("ACL SETUSER default -psync -sync")
        primary.run("CLIENT KILL TYPE replica")
        lost = Graph(unreplicated_api, "g").post(
            "/nodes", nodes=[node | {"label": "lost"} for node in orders(20, 30)]
        )
        Graph(unreplicated_api, "g").post("/flush")
    primary.kill()
    wait_until(lambda: replica.client.info("replication")["role"] == "master")
    primary.start()
    cluster.wait_until_stable()
    offsets = []
    while not offsets or offsets[-1] <= lost["offset"]:  # the same offsets, for other entries
        if (reply := graph.send("POST", "/flush")).status_code == 200:
            offsets.append(reply.json()["offset"])
    for _ in range(3):
        assert (graph.status()["classes"], graph.status()["nodes"]) == ([0, 1], 44)
        assert_same(graph.predictions(), before)
    assert any("loading it again" in worker.log.read_text() for worker in fleet.workers)
