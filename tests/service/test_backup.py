import lzma
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema import archive
from ocgl.schema.event import Event
from tests import processes
from tests.api import Graph, assert_same, orders

SAMPLE = Path(__file__).with_name("format-1.ocgl.xz")  # forty made-up orders, with the default learner


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A second service and its Redis. With so little memory, it pulls every record that it reads."""
    folder = tmp_path_factory.mktemp("backup")
    with (
        processes.Redis(folder) as redis,
        processes.serve(folder, "--redis-url", redis.url, "--memory", 1) as service,
    ):
        service.redis = redis
        yield service


@pytest.fixture(scope="module")
def file(service):
    graph = Graph(service, "exported")
    graph.post("/nodes", nodes=orders())
    yield graph.send("GET", "/export").content
    graph.expect(204, "DELETE")


def test_an_export_of_a_graph_that_is_being_written_is_one_moment_of_it(service, graph):
    source = Graph(service, graph)

    def write(round):
        """Each round replaces every node's features, so a mixture of two would show."""
        source.post("/nodes", nodes=[node | {"features": [round] * 60} for node in orders(300)])
        source.post("/flush?wait=false", 202)

    write(1)
    with ThreadPoolExecutor(1) as pool:
        writes, files = [pool.submit(write, round) for round in range(2, 12)], []
        while not writes[-1].done() or not files:
            files.append(source.send("GET", "/export").content)
        assert not any(write.exception() for write in writes)
    for file in files:
        engine = snapshot.imported(Engine(), iter([file]))
        nodes = engine.read(Event("page", args={"limit": 1_000}))["nodes"]
        assert len({node["features"][0] for node in nodes if node["features"]}) == 1
        assert len(engine.records.unsaved) == 300


def test_an_import_into_another_service_predicts_and_goes_on_learning_alike(service, other, graph):
    source, copy = Graph(service, graph), Graph(other, "copy")
    source.post("/nodes", nodes=orders(200))
    source.post("/delete", nodes=[100, 101])
    source.post("/flush")
    file = source.send("GET", "/export").content
    copy.expect(201, "PUT", "/import", content=file)
    assert_same(copy.predictions(), source.predictions())
    assert_same(*(one.post("/nodes", nodes=orders(20, 200))["predictions"] for one in (copy, source)))
    assert "replace" in copy.expect(409, "PUT", "/import", content=file)["detail"]
    assert copy.status()["labelled"] == 218
    copy.expect(204, "DELETE")


def without_nodes(file):
    """Every frame of the file has a valid checksum, but the graph in it does not load."""
    writer = archive.ArchiveWriter()
    items = [
        item
        for item in archive.ArchiveReader().feed(file)
        if isinstance(item, tuple) and item[0] != "nodes/0"
    ]
    return b"".join([archive.HEADER, *(writer.piece(*item) for item in items), writer.end()])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file[:-1], "cut off"),
        (lambda file: file[: len(file) // 2], "cut off"),
        (lambda file: b"", "cut off"),
        (lambda file: file[:-100] + bytes([file[-100] ^ 1]) + file[-99:], "damaged"),
        (lambda file: b"id,label\n1,ok\n", "not a file that ocgl export wrote"),
        (lambda file: archive.MAGIC + b"\xff\0\0\0" + file[len(archive.HEADER) :], "upgrade ocgl"),
        (lambda file: archive.HEADER + archive.ArchiveWriter().end(), "doesn't hold a graph"),
        (without_nodes, "doesn't hold a graph"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_nothing_behind(other, file, spoil, cause):
    graph = Graph(other, "spoiled")
    assert cause in graph.expect(422, "PUT", "/import", content=spoil(file))["detail"]
    graph.expect(404, "GET")
    assert not other.redis.client.keys("ocgl:{spoiled}*")


def test_an_upload_that_is_broken_off_leaves_nothing_behind(other, file):
    with other.connect() as connection:
        head = (
            f"PUT /v1/graphs/broken/import HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(file)}\r\n\r\n"
        )
        connection.sendall(head.encode() + file[:-1])
        processes.wait_until(lambda: other.redis.client.keys("ocgl:{broken}*"))
    processes.wait_until(lambda: not other.redis.client.keys("ocgl:{broken}*"), 30)


def test_a_graph_that_would_not_fit_the_worker_is_refused_however_it_comes(other, file):
    first, second, third = (Graph(other, name) for name in "abc")
    for graph in (first, second):
        graph.post("/edges", edges=[])
    processes.wait_until(lambda: other.redis.client.hvals("ocgl:workers")[0].endswith(b",0]"))
    assert "memory" in third.expect(507, "PUT", "/import", content=file)["detail"]
    third.post("/edges", 507, edges=[])
    second.post("/nodes", 507, nodes=orders())  # its first features would give it a model
    first.expect(204, "DELETE")
    processes.wait_until(lambda: second.send("POST", "/nodes", json={"nodes": orders()}).status_code == 200)
    second.expect(204, "DELETE")


def test_the_sample_of_format_1_opens_whole_and_so_does_a_store_made_from_it(other):
    """The sample is never written again: a change that breaks this test needs a new format."""
    graph = Graph(other, "sample")
    graph.expect(201, "PUT", "/import", content=lzma.decompress(SAMPLE.read_bytes()))

    def assert_whole():
        status, node = graph.status(), graph.expect(200, "GET", "/nodes/1")
        assert [status[name] for name in ("nodes", "edges", "labelled", "classes")] == [44, 40, 40, [0, 1]]
        assert (status["settings"]["seed"], status["error"], status["relearning"]) == (7, None, None)
        assert node["features"] == {"size": 200, "indices": [0, 1, 2, 4], "values": [4.105, -0.536, 0.362, 1]}
        assert (node["label"], node["neighbors"], node["time"]) == (1, ["card-1"], 1_700_000_001)
        assert [prediction["label"] for prediction in graph.predictions()] == [0, 1] * 20
        assert "again from the records" not in other.log.read_text()
        return graph.predictions()

    before = assert_whole()
    other.stop()
    other.redis.kill()
    other.redis.start()
    other.start().ready()
    assert_same(assert_whole(), before)
    graph.expect(204, "DELETE")
