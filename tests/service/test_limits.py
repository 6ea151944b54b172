"""Each limit at its edge and past it, over HTTP and the WebSocket; and clients that misbehave."""

import json
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from websockets.exceptions import ConnectionClosed

from ocgl.schema import limits
from tests.api import CROWD_FRAMES, Graph, crowd, orders
from tests.processes import wait_until

MIB = 2**20


@pytest.fixture
def empty(service, graph):
    return Graph(service, graph)


@pytest.fixture
def trained(empty):
    empty.post("/nodes", nodes=orders())
    return empty


def sparse(size, index=0):
    return {"size": size, "indices": [index], "values": [1]}


def text(size):
    return "名" * (size // 3) + "x" * (size % 3)


def labelled(count):
    return {"labels": [{"id": i, "label": i} for i in range(count)]}


def widest(classes):
    return {"nodes": [{"id": i, "features": sparse(limits.FEATURES, i), "label": i} for i in range(classes)]}


# The route, the limit, the body for a number, and the status past the limit.
EDGES = {
    "nodes": ("nodes", 10_000, lambda n: {"nodes": [{"id": i} for i in range(n)]}, 413),
    "what-if nodes": ("predict", 10_000, lambda n: {"nodes": [{"id": i} for i in range(n)]}, 413),
    "labels": ("labels", 10_000, lambda n: {"labels": [{"id": i, "label": 0} for i in range(n)]}, 413),
    "ids": ("predict", 10_000, lambda n: {"ids": list(range(n))}, 413),
    "deleted nodes": ("delete", 10_000, lambda n: {"nodes": list(range(n))}, 413),
    "edges": ("edges", 1_000_000, lambda n: {"edges": [[1, 2]] * n}, 413),
    "neighbours": ("nodes", 1_000_000, lambda n: {"nodes": [{"id": 1, "neighbors": [2] * n}]}, 413),
    "ids × top_k": ("predict", 100_000, lambda n: {"ids": [1] * 100, "top_k": -(-n // 100)}, 413),
    "dense features": ("nodes", 65_536, lambda n: {"nodes": [{"id": 1, "features": [1] * n}]}, 422),
    "sparse features": ("nodes", 65_536, lambda n: {"nodes": [{"id": 1, "features": sparse(n)}]}, 422),
    "names": ("nodes", 4_096, lambda n: {"nodes": [{"id": 1, "features": dict.fromkeys(range(n), 1)}]}, 422),
    "classes": ("labels", 1_000, labelled, 422),
    "id": ("nodes", 256, lambda n: {"nodes": [{"id": text(n)}]}, 422),
    "neighbour's id": ("edges", 256, lambda n: {"edges": [[1, text(n)]]}, 422),
    "label": ("labels", 256, lambda n: {"labels": [{"id": 1, "label": text(n)}]}, 422),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_limit_holds_at_its_edge_and_names_itself_past_it(empty, name):
    op, limit, body, status = EDGES[name]
    empty.post("/edges", edges=[])
    past = body(limit + 1)
    detail = empty.post(f"/{op}", status, **past)["detail"]
    assert f"{limit:,}" in detail and len(detail) < 250
    reply = empty.frame(past | {"op": op, "ref": 1})
    assert reply == {"ref": 1, "status": status, "detail": detail}
    assert empty.status()["offset"] == 1
    empty.post(f"/{op}", **body(limit))
    assert "status" not in empty.frame(body(limit) | {"op": op})


def test_a_body_or_frame_takes_32_mib(empty):
    body, frame = '{"edges": []}', '{"edges": [], "op": "edges"}'
    empty.expect(200, "POST", "/edges", content=body.ljust(32 * MIB))
    assert "32 MiB" in empty.expect(413, "POST", "/edges", content=body.ljust(32 * MIB + 1))["detail"]
    with empty.socket() as socket:
        for size, status in ((32 * MIB + 1, 413), (32 * MIB, None)):
            socket.send(frame.ljust(size))
            assert json.loads(socket.recv(60)).get("status") == status
        with pytest.raises(ConnectionClosed):
            socket.send(frame.ljust(40 * MIB))
            socket.recv(60)


def test_the_widest_features_with_the_most_classes_fit_the_worker(empty, service):
    classes = limits.FEATURES_TIMES_CLASSES // limits.FEATURES
    worker = service.child("worker")
    before = worker.memory_info().rss
    assert "8,000,000" in empty.post("/nodes", 422, **widest(classes + 1))["detail"]
    empty.post("/nodes?timeout=120", **widest(classes))
    assert "8,000,000" in empty.post("/labels", 422, labels=[{"id": 1, "label": "one more"}])["detail"]
    empty.post("/flush")
    nodes = [
        {"id": f"n{i}", "features": sparse(limits.FEATURES, i), "neighbors": [i % 99]} for i in range(2_000)
    ]
    assert len(empty.post("/nodes?timeout=120", nodes=nodes)["predictions"]) == 2_000
    assert worker.memory_info().rss - before < 1_024 * MIB
    empty.expect(204, "DELETE")
    wait_until(lambda: worker.memory_info().rss - before < 100 * MIB, 30)


def test_classes_without_labels_make_room_for_others(empty):
    empty.post("/labels", **labelled(1_000))
    empty.post("/labels", labels=[{"id": 0, "label": None}])
    empty.post("/labels", labels=[{"id": 0, "label": "new"}])
    empty.post("/labels", 422, labels=[{"id": "x", "label": "newer"}])


def test_a_service_holds_64_graphs(service):
    room = 64 - len(service.http.get("/v1/graphs").json()["graphs"])
    *graphs, extra = [Graph(service, f"many-{number}") for number in range(room + 1)]
    try:
        for graph in graphs:
            graph.post("/edges?wait=false", 202, edges=[])
        assert "64 graphs" in extra.post("/edges", 507, edges=[])["detail"]
        assert extra.frame({"op": "edges", "edges": []})["status"] == 507
        graphs[0].expect(204, "DELETE")
        extra.post("/edges", edges=[])
    finally:
        for graph in (*graphs, extra):
            graph.send("DELETE")


@pytest.mark.parametrize("name", ["x" * 65, "a b", "{g}", "名", "g\n", "a.b"])
def test_a_bad_graph_name_is_refused_everywhere(service, name):
    graph = Graph(service, quote(name))
    details = {graph.expect(422, *request)["detail"] for request in (["GET"], ["PUT"], ["POST", "/flush"])}
    with graph.socket() as socket:
        assert details == {json.loads(socket.recv(30))["detail"]} == {limits.BAD_GRAPH_NAME}


def test_awkward_ids_and_labels_stay_as_they_are(trained):
    ids = ["a/b", "{x}", "..", ".", "名前", "two\nlines", "end\n", "export", "%2F", "a?b#c", " ", "\0", "/"]
    labels = {node: node if node == node.strip() else f"<{node}>" for node in ids}  # outer spaces are dropped
    nodes = [{"id": node, "features": [1, 2, 3], "neighbors": ids, "label": labels[node]} for node in ids]
    assert [p["id"] for p in trained.post("/nodes", nodes=nodes)["predictions"]] == ids
    trained.post("/flush")
    assert [p["id"] for p in trained.frame({"op": "predict", "ids": ids})["predictions"]] == ids
    for node in ids:
        stored = trained.expect(200, "GET", "/nodes/" + quote(node, safe="").replace(".", "%2E"))
        assert (stored["id"], stored["label"], {*stored["neighbors"], node}) == (node, labels[node], set(ids))
        assert [
            found["id"]
            for found in trained.expect(200, "GET", "/nodes", params={"label": labels[node]})["nodes"]
        ] == [node]
    trained.post("/delete", nodes=ids)
    assert trained.status()["nodes"] == 44


@pytest.mark.parametrize(
    "value",
    [
        pytest.param("[" * 100_000, id="unclosed"),
        pytest.param("[" * 100_000 + "]" * 100_000, id="deep list"),
        pytest.param('{"a":' * 150 + "1" + "}" * 150, id="deep object"),
        pytest.param("9" * 5_000, id="endless integer"),
        pytest.param("9" * 300, id="long integer"),
        "1e999",
        "NaN",
        r'"\ud800"',
    ],
)
def test_unreasonable_json_is_refused_wherever_it_stands(trained, value):
    for field in ("id", "features", "neighbors", "label", "time"):
        nodes = f'"nodes": [{{"id": 1, "{field}": {value}}}]'
        trained.expect(422, "POST", "/nodes", content=f"{{{nodes}}}")
        assert trained.frame(f'{{"op": "nodes", {nodes}}}')["status"] == 422
    assert trained.frame(f'{{"op": {value}, "ref": {value}}}')["status"] == 422
    for settings in (f'{{"seed": {value}}}', f'{{"options": {{"half_life": {value}}}}}', value):
        trained.expect(422, "PATCH", content=settings)
    assert trained.status()["offset"] == 1


def head(graph, *lines):
    return "\r\n".join([f"POST {graph.path}/nodes HTTP/1.1", "Host: localhost", *lines]).encode()


def test_a_body_that_never_ends_is_cut_off_at_the_limit(empty):
    with empty.api.connect() as connection:
        connection.sendall(head(empty, "Transfer-Encoding: chunked", "", ""))
        connection.sendall((b"100000\r\n" + b" " * MIB + b"\r\n") * 33)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_headers_that_never_end_are_cut_off(empty):
    with empty.api.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(head(empty, "X-Endless: "))
        for _ in range(64):
            connection.sendall(b"x" * MIB)


def test_stalled_bodies_hold_up_no_one(trained):
    with ExitStack() as stack:
        for _ in range(20):
            connection = stack.enter_context(trained.api.connect())
            connection.sendall(head(trained, f"Content-Length: {32 * MIB}", "Expect: 100-continue", "", ""))
            assert connection.recv(12) == b"HTTP/1.1 100"
        trained.post("/nodes", nodes=orders(2))


def test_idle_sockets_and_one_that_does_not_read_cost_the_others_nothing(trained, service):
    api = service.child("api")
    before = api.memory_info().rss
    with crowd(trained, 1_000) as frames:
        assert frames < CROWD_FRAMES, "the service kept reading from a client that doesn't"
        assert trained.predictions()[1]["label"] == 1
        assert "status" not in trained.frame({"op": "nodes", "nodes": orders(2)})
        assert api.memory_info().rss - before < 200 * MIB
