"""A data folder of format 1 opens whole.

The sample is the folder of an `ocgl serve` of commit 63314d0, on Redis 7.0, that was killed with entries
beyond its checkpoints, and `expected.json` is what that service answered just before. It is never
written again. The orders are made up, and the entries do what format 2 would do otherwise:

- `shop` has named features, a retention in `m`, the classes "fraud" and "fraud ", and a feature `note` that
  only a deleted node had. Linked entities expire, a withdrawn label is defaulted, a renamed class's old name is
  used again, and nodes are sent again with other features and with `{}`.
- `jumped` loses its history to 8 nodes without a time.
- `unsaved` has no checkpoint. It has `{}` as features, the time 20270104, and the class "fraud " alone.
"""

import json
import tarfile
from pathlib import Path

from tests import processes
from tests.api import Graph

SAMPLE = Path(__file__).with_name("format-1-folder.tar.xz")


def assert_whole(service, expected):
    for name, stored in expected.items():
        graph = Graph(service, name)
        status, nodes = graph.status(), graph.expect(200, "GET", "/nodes?limit=1000")["nodes"]
        settings = stored["status"]["settings"] | {"ignore": [], "challenger": None, "watch": None}
        assert {field: status[field] for field in stored["status"]} == stored["status"] | {
            "settings": settings
        }
        assert [{field: node[field] for field in stored["nodes"][0]} for node in nodes] == stored["nodes"]
        assert all(node["prediction"]["label"] in status["classes"] for node in nodes)
        assert not status["links"] and not any(node["links"] or node["text"] for node in nodes)
        assert all((node["label"] is None) == (node["label_time"] is None) for node in nodes)


def test_a_folder_of_format_1_with_entries_in_its_log_opens_whole_and_can_be_changed(tmp_path):
    with tarfile.open(SAMPLE) as sample:
        sample.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    with processes.serve(tmp_path) as service:
        assert_whole(service, expected)
        for name in expected:
            Graph(service, name).post("/flush")
        service.stop()
        assert_whole(service.start().ready(), expected)
        assert "again from the records" not in service.log.read_text()

        shop, unsaved = Graph(service, "shop"), Graph(service, "unsaved")
        assert shop.expect(200, "PATCH", json={"replicas": 0})["settings"]["retention"] == "52560000m"
        shop.post("/nodes", 422, nodes=[{"id": "new", "features": {"country": 1.5}}])
        shop.post("/nodes", nodes=[{"id": "new", "features": {"note": "text"}}])
        shop.post("/classes", rename={"fraud ": "fraud", " scam ": " fraud"})
        assert sorted(shop.status()["classes"]) == ["fraud", "ok"]
        unsaved.post("/labels", labels=[{"id": "c", "label": "fraud "}, {"id": "d", "label": "fraud"}])
        assert unsaved.status()["class_sizes"] == [3, 1]
