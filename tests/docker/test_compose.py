import json
import re
from contextlib import ExitStack

import httpx
import pytest
import redis

from ocgl.client import Client
from tests.docker.stack import DOCKER, Stack
from tests.processes import free_port, wait_until

NODES = 1_500
DASHBOARDS = [json.loads(file.read_text()) for file in sorted((DOCKER / "grafana/dashboards").iterdir())]


class Running(Stack):
    def get(self, port, path, key=None, **params):
        headers = {"authorization": f"Bearer {self.keys[key]}"} if key else {}
        url = f"http://127.0.0.1:{self.ports[port]}{path}"
        return self.http.get(url, params=params, headers=headers)

    def query(self, expression):
        """Return the values of a PromQL query that are numbers, or None while Prometheus is starting."""
        try:
            reply = self.get("9090", "/api/v1/query", query=expression)
        except httpx.ConnectError:
            return None
        assert reply.status_code in (200, 503), reply.text
        found = reply.json()["data"]["result"] if reply.is_success else []
        return [float(one["value"][1]) for one in found if one["value"][1] != "NaN"]

    def show_keys(self):
        return dict(line.split("=") for line in self.run("keys", "show").split())


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The services as after `docker compose --profile demo up --scale worker=2`, with a second graph.

    That has two classes, a challenger, and enough nodes with a link for their inputs to be compared.
    """
    stack = Running(tmp_path_factory.mktemp("compose"), DEMO_NODES=str(NODES), DEMO_RATE="500")
    assert stack.run("keys") == ""
    stack.keys, second = stack.show_keys(), {"9100": free_port()}
    with ExitStack() as running:
        stack.http = running.enter_context(httpx.Client(trust_env=False, timeout=60))
        stack.healthy("redis", running.enter_context(stack.start("redis")))
        running.enter_context(stack.prometheus([stack.ports["9100"], second["9100"]]))
        services = [("worker", None), ("worker", second), ("api", None)]
        started = [running.enter_context(stack.start(name, ports=ports)) for name, ports in services]
        for (name, ports), process in zip(services, started, strict=True):
            stack.healthy(name, process, ports)
        wait_until(lambda: stack.query("sum(up)") == [3], what="the first scrapes", pause=0.2)
        stack.run("demo")
        stack.run("demo", "ocgl", "replay", "synthetic:nodes=600,classes=2", "--graph", "two")
        with Client(
            f"http://127.0.0.1:{stack.ports['8000']}", "two", api_key=stack.keys["OCGL_API_KEY"]
        ) as client:
            client.configure(learner="closed-form", challenger={"fanout": 5})
            client.add([{"id": f"order:{n}", "links": {"card": f"card:{n % 10}"}} for n in range(8_000)])
        wait_until(
            lambda: stack.query('ocgl_nodes{graph="two"}') == [8_610], what="the last scrape", pause=0.2
        )
        yield stack


def test_every_panel_has_data(stack):
    for dashboard in DASHBOARDS:
        (selector,) = dashboard["templating"]["list"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", selector["query"]).groups()
        names = stack.get("9090", f"/api/v1/label/{label}/values", **{"match[]": metric}).json()["data"]
        assert names == ["demo", "two"]
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                expression = (
                    target["expr"].replace("$graph", "|".join(names)).replace("$__rate_interval", "5m")
                )
                assert stack.query(expression), f"{panel['title']}: {expression}"


def test_every_metric_of_an_alert_is_scraped_and_none_fires(stack):
    for metric in set(re.findall(r"ocgl_\w+", (DOCKER / "prometheus/alerts.yml").read_text())):
        assert stack.query(metric), metric
    assert stack.query('ALERTS{alertstate="firing"}') == []


def test_the_counts_are_those_that_were_sent(stack):
    status = stack.get("8000", "/v1/graphs/demo", "OCGL_READ_KEY").json()
    assert status["labelled"] == pytest.approx(0.6 * NODES, abs=10)
    for expression, expected in {
        'ocgl_nodes{graph="demo"}': NODES,
        'ocgl_batch_size_sum{graph="demo", op="nodes"}': NODES,
        'ocgl_batch_size_sum{graph="demo", op="labels"}': status["labelled"],
        'ocgl_edges{graph="demo"}': status["edges"],
        'ocgl_accuracy_ratio{graph="demo", window="overall"}': status["accuracy"],
    }.items():
        assert stack.query(expression) == [pytest.approx(expected)], expression
    requests = 'ocgl_requests_total{route="nodes", status="200"}'
    wait_until(lambda: stack.query(requests) == stack.query('sum(ocgl_events_total{op="nodes"})'), 30)


def test_scaled_workers_share_the_graphs_and_export_only_their_own(stack):
    assert stack.query("ocgl_workers") == [2]
    assert stack.query("count by (instance) (ocgl_nodes)") == [1, 1]
    assert stack.query('ocgl_nodes{job="ocgl-api"}') == []


def test_nothing_is_open_without_a_key(stack):
    for port in ("8000", "9100"):
        assert stack.get(port, "/metrics").status_code == 401
        assert stack.get(port, "/metrics", "GRAFANA_PASSWORD").status_code == 401
        assert stack.get(port, "/metrics", "OCGL_READ_KEY").status_code == 200
        assert stack.get(port, "/healthz").status_code == 200
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", stack.ports["6379"], protocol=2, retry=None).ping()


def test_keys_are_made_once_and_differ_between_installations(stack, tmp_path):
    stack.run("keys")
    assert stack.show_keys() == stack.keys
    other = Running(tmp_path)
    other.run("keys")
    keys = {*stack.keys.values(), *other.show_keys().values()}
    assert [len(key) for key in keys] == [48] * 6
