"""Public graphs, downloaded from a local server that has small files in the publishers' layouts."""

import gzip
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from zipfile import ZipFile

import numpy as np
import pytest
from scipy import sparse

from ocgl.schema.errors import Refused
from ocgl.streams.datasets.downloads import SOURCES
from ocgl.streams.datasets.loading import load

ROWS = np.array([[0, 2.5], [105, 0], [-1, 1]], np.float32)
LABELS = np.array([1, 0, 1])
EDGES = sparse.coo_array(([1, 1, 1], ([0, 1, 2], [1, 0, 1])), (3, 3))


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(200)
        if self.server.announced:
            self.send_header("Content-Length", str(self.server.announced))
        self.end_headers()
        self.wfile.write(self.server.body)


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serves its `body` for every graph. `announced` is the length that it claims, if any."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.requests, server.announced = 0, None
        monkeypatch.setenv("OCGL_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, source in SOURCES.items():
            monkeypatch.setitem(SOURCES, name, source._replace(url=f"http://127.0.0.1:{server.server_port}/"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def zipped(members):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def gnn_benchmark(labels=LABELS):
    matrices = {"adj": EDGES.tocsr(), "attr": sparse.csr_array(np.resize(ROWS, (len(labels), 2)))}
    parts = ("data", "indices", "indptr", "shape")
    arrays = {f"{name}_{part}": getattr(matrix, part) for name, matrix in matrices.items() for part in parts}
    return saved(np.savez, **arrays, labels=labels, idx_to_class={0: "a pickle"})


def arxiv():
    tables = {"edge": np.stack(EDGES.coords, 1), "node-feat": ROWS, "node-label": LABELS}
    texts = {
        f"arxiv/raw/{name}.csv.gz": gzip.compress(saved(np.savetxt, table, fmt="%g", delimiter=","))
        for name, table in (tables | {"node_year": [2019, 2007, 2013]}).items()
    }
    return zipped(texts)


def reddit():
    nodes = saved(np.savez, feature=ROWS.astype(float), label=LABELS)
    return zipped({"reddit_data.npz": nodes, "reddit_graph.npz": saved(sparse.save_npz, EDGES)})


@pytest.mark.parametrize(
    ("name", "published"), [("coauthor-cs", gnn_benchmark), ("arxiv", arxiv), ("reddit", reddit)]
)
def test_a_graph_is_downloaded_once_and_keeps_its_values(publisher, name, published):
    publisher.body = published()
    for data in (load(name), load(name)):
        assert sparse.csr_array(data.rows).toarray().tolist() == ROWS.tolist()
        assert (data.labels.tolist(), data.edges.tolist()) == (LABELS.tolist(), [[1, 0], [2, 1]])
        assert name != "arxiv" or data.times.tolist() == [2019, 2007, 2013]
    assert publisher.requests == 1


def test_coras_classes_get_the_numbers_that_the_papers_use(publisher):
    publisher.body = gnn_benchmark(np.arange(7).repeat([298, 418, 818, 426, 217, 180, 351]))
    assert np.bincount(load("cora").labels).tolist() == [351, 217, 418, 818, 426, 298, 180]


@pytest.mark.parametrize("announces_its_length", [True, False])
@pytest.mark.parametrize(("name", "published"), [("corafull", gnn_benchmark), ("arxiv", arxiv)])
def test_a_truncated_download_is_never_reused(publisher, tmp_path, name, published, announces_its_length):
    whole = published()
    publisher.body, publisher.announced = whole[:-100], len(whole) if announces_its_length else None
    with pytest.raises(Refused, match=rf"^Can't download {name} \(.+\); try again"):
        load(name)
    assert not list((tmp_path / "data").iterdir())
    publisher.body = whole
    assert len(load(name)) == 3


def test_a_pickle_in_place_of_an_array_is_refused(publisher):
    publisher.body = gnn_benchmark(LABELS.astype(object))
    with pytest.raises(Refused, match="allow_pickle"):
        load("corafull")
