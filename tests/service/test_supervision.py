import http.client
import json
import os
import signal
import socket
import stat
import subprocess

import psutil
import pytest
import redis

from tests import processes
from tests.api import Graph, assert_same, orders
from tests.processes import wait_until


def refusal(folder, *arguments, **environment):
    """Run a command that must refuse to start, and return the one line that it prints."""
    command = [*processes.OCGL, *map(str, arguments)]
    ended = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert (ended.returncode, ended.stdout) == (1, "")
    (line,) = [line for line in ended.stderr.splitlines() if not line.startswith('{"time"')]
    return line


def test_serve_restarts_its_children_keeps_its_folder_and_leaves_no_orphan(tmp_path):
    with processes.serve(tmp_path, "--redis-memory", 300, "--workers", 2) as service:
        graph, folder = Graph(service, "g"), tmp_path / "data"
        graph.post("/nodes", nodes=orders())
        graph.post("/flush")
        before = graph.predictions()
        private = redis.Redis(
            unix_socket_path=f"/proc/{service.child('worker').pid}/cwd/redis.sock", protocol=2
        )
        assert private.info("memory")["maxmemory"] == 300 * 2**20
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700

        children = psutil.Process(service.popen.pid).children()
        assert len(children) == 4
        for child in children:
            child.kill()
        assert "in use by another" in refusal(tmp_path, "serve", "--port", 0, "--data-dir", folder)
        service.ready()
        assert_same(graph.predictions(), before)

        children = psutil.Process(service.popen.pid).children()
        assert len(children) == 4
        service.kill()
        wait_until(lambda: not any(map(_running, children)), what="the children to end")

        service.start().ready()
        assert_same(graph.predictions(), before)
        children = psutil.Process(service.popen.pid).children()
        assert service.stop(signal.SIGINT) == 0
        assert not any(map(_running, children))
    assert "Traceback" not in service.log.read_text()


def test_a_request_that_waits_for_an_alert_is_answered_when_the_service_stops(tmp_path):
    with processes.serve(tmp_path) as service:
        graph = Graph(service, "g")
        graph.expect(201, "PUT", json={"watch": {"label": "fraud", "above": 0.5}})
        empty = graph.expect(200, "GET", "/alerts")
        waiting = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
        waiting.request("GET", "/v1/graphs/g/alerts?wait=60")
        graph.status()  # once this later request is answered, the API has read the first
        assert service.stop() == 0
        reply = waiting.getresponse()
        assert reply.status == 200 and json.load(reply) == empty
        waiting.close()
    assert "graceful shutdown exceeded" not in service.log.read_text()


def started(folder, *options):
    """Start `ocgl serve`, and return it as soon as its port takes connections."""
    service = processes.Listener("serve", folder, "--data-dir", folder / "data", *options)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", service.port)) == 0

    wait_until(listening)
    return service


def sentences(service):
    """Return the lines that the service has printed for the user, without its JSON logs."""
    return [line for line in service.log.read_text().splitlines() if not line.startswith('{"time"')]


def test_the_first_request_gets_predictions_and_a_restarted_api_waits_for_no_worker(tmp_path):
    with started(tmp_path) as service:
        graph = Graph(service, "g")
        assert not sentences(service)
        assert len(graph.post("/nodes", nodes=orders())["predictions"]) == 40
        assert sentences(service) == [f"ocgl is ready, and its console is at {service.url}/"]

        worker = service.child("worker")
        worker.suspend()
        service.child("api").kill()
        service.ready("/healthz")
        graph.post("/nodes", 202, nodes=orders(1, 40))
        worker.resume()
        assert len(sentences(service)) == 1


def test_graphs_that_cannot_be_loaded_do_not_keep_the_service_closed(tmp_path):
    with processes.Redis(tmp_path) as store:
        with processes.api(tmp_path, store.url) as api:
            for name in ("sound", "rotten", "gapped"):
                for start in (0, 40):
                    Graph(api, name).post("/nodes?wait=false", 202, nodes=orders(40, start))
        store.client.hset("ocgl:{rotten}:meta", "manifest", "rotten")
        store.client.xdel("ocgl:{gapped}:log", "1-0")
        with started(tmp_path, "--redis-url", store.url) as service:
            assert Graph(service, "sound").expect(200, "GET")["labelled"] == 80
            for name in ("rotten", "gapped"):
                Graph(service, name).expect(503, "GET")
                Graph(service, name).expect(204, "DELETE")


def test_a_worker_that_dies_while_it_starts_does_not_keep_the_service_closed(tmp_path):
    with started(tmp_path) as service:
        wait_until(lambda: service.child("worker")).kill()
        wait_until(lambda: "opens without it" in service.log.read_text())
        wait_until(lambda: service.child("worker")).suspend()
        Graph(service, "g").post("/edges", 202, edges=[])
        assert not sentences(service)
        service.child("worker").resume()


def _running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_port_that_is_taken_gets_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(tmp_path, "serve", "--port", taken.getsockname()[1])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        ([], {"PATH": ""}, "redis-server is not on the PATH"),
        (["--device", "cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "use cpu"),
        ([], {"OCGL_READ_KEY": "r"}, "different OCGL_API_KEY"),
        (["--wait-replicas", 1], {}, "no replicas"),
        (["--redis-url", "http://127.0.0.1:0"], {}, "must look like"),
    ],
)
def test_what_keeps_serve_from_starting_gets_one_line(tmp_path, arguments, environment, cause):
    assert cause in refusal(tmp_path, "serve", "--port", 0, *arguments, **environment)


def test_files_that_redis_cannot_read_get_one_line_and_stay_as_they_are(tmp_path):
    manifest = tmp_path / "ocgl-data" / "appendonlydir" / "appendonly.aof.manifest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text("rotten\n")
    assert "redis.log" in refusal(tmp_path, "serve", "--port", 0)
    assert manifest.read_text() == "rotten\n"


def test_a_redis_that_may_lose_writes_is_refused_unless_the_user_accepts_it(tmp_path):
    with processes.Redis(tmp_path, "--appendfsync", "everysec") as server:
        assert "--accept-data-loss" in refusal(tmp_path, "api", "--port", 0, "--redis-url", server.url)
        with processes.api(tmp_path, server.url, "--accept-data-loss") as api:
            Graph(api, "g").post("/edges", 202, edges=[])
