import json
import subprocess
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests import processes
from tests.processes import program, wait_until


class Scrape:
    def __init__(self, url):
        reply = httpx.get(f"{url}/metrics", trust_env=False, timeout=60)  # on a new connection
        assert reply.status_code == 200
        self.text = reply.text
        self.samples = [one for family in text_string_to_metric_families(self.text) for one in family.samples]

    def matching(self, name, **labels):
        return [
            one for one in self.samples if one.name == f"ocgl_{name}" and labels.items() <= one.labels.items()
        ]

    def total(self, name, **labels):
        return sum(one.value for one in self.matching(name, **labels))


def nodes(count, labels, start=0, **more):
    return [
        {"id": i, "features": [i % len(labels), 1], "neighbors": ["hub"], "label": labels[i % len(labels)]}
        | more
        for i in range(start, start + count)
    ]


def post(service, graph, route, **body):
    return service.http.post(f"/v1/graphs/{graph}/{route}", json=body)


def test_one_scrape_counts_what_was_sent_by_either_transport(service, graph):
    before = Scrape(service.url)
    post(service, graph, "nodes", nodes=nodes(20, ["a", "b"]))
    post(service, graph, "nodes", nodes=nodes(10, ["a", "b"], 20))
    post(service, graph, "nodes", nodes=[{"id": "x", "features": [1]}])
    service.http.get(f"/v1/graphs/{graph}/nodes/absent")
    with connect(f"ws://127.0.0.1:{service.port}/v1/graphs/{graph}/stream", proxy=None) as socket:
        for frame in ({"op": "predict", "ids": [1, 2, 3]}, {"op": "nonsense"}):
            socket.send(json.dumps(frame))
            socket.recv()
    after = Scrape(service.url)
    for transport, route, status, count in (
        ("http", "nodes", "200", 2),
        ("http", "nodes", "422", 1),
        ("http", "node", "404", 1),
        ("websocket", "predict", "200", 1),
        ("websocket", "other", "422", 1),
    ):
        labels = {"transport": transport, "route": route, "status": status}
        assert after.total("requests_total", **labels) - before.total("requests_total", **labels) == count
    assert after.total("request_duration_seconds_count") == after.total("requests_total")
    sizes = [after.total(name, graph=graph) for name in ("nodes", "edges", "labelled_nodes", "classes")]
    assert sizes == [31, 30, 30, 2]
    assert [after.total("batch_size_sum", graph=graph, op=op) for op in ("nodes", "predict")] == [30, 3]
    assert after.total("batch_size_bucket", graph=graph, op="nodes", le="16.0") == 1
    assert after.total("scored_predictions", graph=graph, window="overall") == 10
    assert [after.total("neighborhood_nodes", graph=graph, hop=hop) for hop in "12"] == [1, 3]
    assert [one.value > 0 for one in after.matching("work_seconds_total", graph=graph)] == [True] * 3


def test_classes_are_bounded_and_stay_text_that_promtool_accepts(service, graph):
    odd = 'a"} 1\n# \\ <b>'
    post(service, graph, "nodes", nodes=nodes(60, [odd, odd, *range(28)]))
    scrape = Scrape(service.url)
    classes = [one.labels["class"] for one in scrape.matching("class_nodes", graph=graph)]
    assert (len(classes), classes[0]) == (20, odd)
    subprocess.run([program("promtool"), "check", "metrics"], input=scrape.text.encode(), check=True)


def test_deleted_graphs_and_unknown_names_leave_no_series(service, graph):
    post(service, graph, "nodes", nodes=nodes(4, ["a", "b"]))
    assert graph in Scrape(service.url).text
    service.http.delete(f"/v1/graphs/{graph}")
    assert post(service, graph, "predict", ids=[1]).status_code == 404
    for path in (f"/{graph}", f"/console/{graph}", f"/v1/graphs/{graph}/{graph}"):
        assert service.http.get(path).status_code == 404
    assert graph not in Scrape(service.url).text


def test_expiry_default_labels_and_the_clock_are_shown(service, graph):
    settings = {"retention": "10d", "default_label": {"label": "ok", "after": "2d"}}
    service.http.put(f"/v1/graphs/{graph}", json=settings)
    for start, count, days in ((0, 3, 20), (3, 5, 5), (8, 20, 1)):
        post(service, graph, "nodes", nodes=nodes(count, [None], start, time=time.time() - days * 86_400))
    scrape = Scrape(service.url)
    assert scrape.total("expired_nodes_total", graph=graph) == 3
    assert scrape.total("default_labels_total", graph=graph) == 5
    assert abs(time.time() - 86_400 - scrape.total("clock_timestamp_seconds", graph=graph)) < 600


def test_held_nodes_are_counted_until_they_are_allowed_to_expire(service, graph):
    service.http.put(f"/v1/graphs/{graph}", json={"retention": "180d"})
    post(service, graph, "nodes", nodes=nodes(2_000, [None], time=1_600_000_000, neighbors=[]))
    post(service, graph, "nodes", nodes=nodes(20, [None], 2_000, neighbors=[]))
    assert Scrape(service.url).total("held_nodes", graph=graph) == 2_000
    post(service, graph, "resume")
    assert [one.value for one in Scrape(service.url).matching("held_nodes", graph=graph)] == [0]


def test_the_members_weights_and_a_challengers_verdict_are_shown(service, graph):
    service.http.put(f"/v1/graphs/{graph}", json={"challenger": {"seed": 1}})
    post(service, graph, "nodes", nodes=[{"id": "a", "features": {"amount": 1}, "label": "ok"}])
    scrape = Scrape(service.url)
    weights = {one.labels["learner"]: one.value for one in scrape.matching("member_weight", graph=graph)}
    assert weights == {"closed-form": 1, "boosted": 0}
    assert [one.value for one in scrape.matching("challenger_verdict", graph=graph)] == [0]


def test_api_processes_show_the_same_counts_and_what_is_missing(tmp_path):
    with processes.Redis(tmp_path) as redis, processes.api(tmp_path, redis.url, "--workers", 2) as api:
        wait_until(lambda: len(Scrape(api.url).matching("api_cpu_seconds_total")) == 2)
        for sent in range(1, 13):
            if sent == 7:
                api.child("api").kill()
                api.ready("/healthz")
            body = {"edges": [["a", sent]]}
            httpx.post(f"{api.url}/v1/graphs/g/edges?wait=false", json=body, trust_env=False)
            scrape = Scrape(api.url)
            assert scrape.total("requests_total", route="edges", status="202") == sent
        assert [one.value for name in ("workers", "graph_workers") for one in scrape.matching(name)] == [0, 0]
        assert scrape.total("backlog_bytes", graph="g") > 0
        assert scrape.total("redis_up") == 1
        redis.stop()
        assert [one.value for one in Scrape(api.url).matching("redis_up")] == [0]
