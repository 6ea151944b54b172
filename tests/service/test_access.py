import json
import re
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.service.access import Access
from tests import processes
from tests.api import Graph, orders

API_KEY, READ_KEY, PASSWORD = "the-api-key", "the-read-key", "the-redis-password"
# The user that docs/scaling.md tells operators to make.
RULES = re.search(
    r"ACL SETUSER ocgl on >\S+ (.+)", (Path(__file__).parents[2] / "docs/scaling.md").read_text()
)[1]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A Redis that takes only TLS, and only a user with the documented rights."""
    folder = tmp_path_factory.mktemp("access")
    with processes.SecureRedis(folder, "--user", "ocgl", "on", f">{PASSWORD}", *RULES.split()) as redis:
        redis.run("ACL SETUSER default off")
        yield redis


@pytest.fixture(scope="module")
def locked(secured):
    url = secured.tls_url(f"ocgl:{PASSWORD}")
    environment = {"OCGL_API_KEY": API_KEY, "OCGL_READ_KEY": READ_KEY, "OCGL_REDIS_URL": url}
    with processes.serve(secured.folder, environment=environment) as service:
        graph = Graph(service, "g")
        graph.expect(200, "POST", "/nodes", json={"nodes": orders()}, headers=bearer(API_KEY))
        yield graph
        commands = [" ".join(service.child(word).cmdline()) for word in ("api", "worker")]
    for secret in (API_KEY, READ_KEY, PASSWORD):
        assert secret not in service.log.read_text() + "".join(commands)


def operations(graph):
    """Every route that the service describes."""
    paths = graph.api.http.get("/openapi.json", headers=bearer(API_KEY)).json()["paths"]
    return [(method.upper(), path.format(graph="g", id=1)) for path in paths for method in paths[path]]


@pytest.mark.parametrize("headers", [{}, bearer("wrong"), bearer(API_KEY[:-1]), {"Authorization": API_KEY}])
def test_without_a_valid_key_only_health_and_the_console_answer(locked, headers):
    pages = "/", "/docs", "/openapi.json", "/console/access"
    for method, path in [*operations(locked), *(("GET", page) for page in pages)]:
        reply = locked.api.http.request(method, path, headers=headers, params={"key": API_KEY})
        assert reply.status_code == (200 if path in ("/", "/docs", "/healthz", "/readyz") else 401), path
        assert reply.status_code == 200 or reply.headers["www-authenticate"] == "Bearer"


def test_the_read_key_only_queries(locked):

    disguised = [("GET", locked.path + route) for route in ("/export%0A", "/%65xport", "/export?x=/nodes")]
    for method, path in [*operations(locked), *disguised]:
        reply = locked.api.http.request(method, path, headers=bearer(READ_KEY), json={"ids": [1]})
        reads = path.endswith("/predict") or (method == "GET" and "xport" not in path)
        assert (reply.status_code != 403) == reads, (method, path)
    binary = {"content-type": "application/vnd.ocgl.event"} | bearer(READ_KEY)
    locked.expect(422, "POST", "/predict", content=Event("delete", ["1"]).to_bytes(), headers=binary)
    assert locked.api.http.get("/metrics", headers=bearer(READ_KEY)).status_code == 200
    assert locked.expect(200, "GET", headers=bearer(READ_KEY))["labelled"] == 40


@pytest.mark.parametrize("by_frame", [False, True])
@pytest.mark.parametrize(("key", "write"), [(API_KEY, None), (READ_KEY, 403)])
def test_a_websocket_takes_a_key_in_its_header_or_first_frame(locked, key, write, by_frame):
    with locked.socket(additional_headers={} if by_frame else bearer(key)) as socket:
        if by_frame:
            socket.send(json.dumps({"key": key}))
        frames = ['{"op": "predict", "ids": [1]}', '{"op": "edges", "edges": []}', Event("flush").to_bytes()]
        for frame in frames:
            socket.send(frame)
        assert [json.loads(socket.recv(60)).get("status") for _ in frames] == [None, write, write]


@pytest.mark.parametrize(
    "first", ['{"key": "wrong"}', '{"key": 1}', '{"op": "delete", "nodes": [1]}', "[", b"\0"]
)
def test_a_websocket_without_a_valid_key_is_closed(locked, first):
    with locked.socket() as socket:
        socket.send(first)
        assert json.loads(socket.recv(60))["status"] == 401
        with pytest.raises(ConnectionClosed):
            socket.recv(60)
    with pytest.raises(InvalidStatus):
        locked.socket(additional_headers=bearer("wrong")).close()


def test_the_documented_redis_user_can_do_all_that_the_service_needs(locked, secured):
    copy, key = Graph(locked.api, "copy"), bearer(API_KEY)
    copy.expect(
        201, "PUT", "/import", content=locked.send("GET", "/export", headers=key).content, headers=key
    )
    copy.expect(200, "POST", "/delete", json={"nodes": [1]}, headers=key)
    copy.expect(200, "POST", "/flush", headers=key)
    processes.wait_until(lambda: secured.client.hlen("ocgl:{copy}:records") == 39)
    large = {"nodes": [{"id": i, "neighbors": ["x" * 250, "y" * 250]} for i in range(10_000)]}
    copy.expect(200, "POST", "/predict", json=large, headers=key)  # too large for pub/sub
    copy.expect(204, "DELETE", headers=key)
    assert secured.run("ACL LOG") == []


@pytest.mark.parametrize(
    ("user", "trusted", "cause"),
    [("ocgl:wrong-password", True, "user or password"), (f"ocgl:{PASSWORD}", False, "certificate")],
)
def test_a_refusal_by_redis_names_its_cause_and_not_the_password(secured, tmp_path, user, trusted, cause):
    url = secured.tls_url(user) if trusted else secured.tls_url(user).split("?")[0]
    api = processes.Listener("api", tmp_path, "--redis-url", url)
    assert api.popen.wait(60) == 1
    (line,) = api.log.read_text().splitlines()
    assert cause in line and user.split(":")[1] not in line
    secured.run("ACL LOG RESET")


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://evil.example"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}]
    + [{"Host": host} for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "[")],
)
def test_without_a_key_a_foreign_origin_or_host_is_refused(service, graph, headers):
    graph = Graph(service, graph)
    graph.expect(403, "POST", "/edges", json={"edges": []}, headers=headers)
    graph.expect(403, "GET", headers=headers)
    connection, status = graph.handshake(headers)
    connection.close()
    assert status == 403
    graph.expect(404, "GET", headers={"Origin": service.url})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.com"])
def test_any_address_but_loopback_needs_a_key(host):
    with pytest.raises(Refused, match="OCGL_API_KEY"):
        Access().check_address(host)
    Access(API_KEY).check_address(host)


def test_nothing_in_the_service_unpickles():
    root = Path(__file__).parents[2]
    for package in ("schema", "store", "model", "service", "client", "local"):
        for path in (root / package).rglob("*.py"):
            assert not re.search(
                r"(import|from) (pickle|marshal|joblib)|(?<!safetensors\.)torch\.load\(|allow_pickle=True",
                path.read_text(),
            )
