import json
import subprocess
import sys

from ocgl.client import Client


def test_graphs_are_created_changed_listed_and_deleted(ocgl, client):
    ocgl("graphs", "create", "--fanout", 5, "--retention", "180d")
    ocgl(
        "graphs",
        "set",
        client.graph,
        "--retention",
        "off",
        "--default-label",
        "0",
        "--after",
        "60d",
        "--option",
        "half_life=500",
    )
    client.label({"a": "old"})
    ocgl("graphs", "rename-class", "old", "new")
    shown = json.loads(ocgl("graphs", "show", "--json"))
    wanted = {
        "fanout": 5,
        "retention": None,
        "default_label": {"label": 0, "after": "60d"},
        "options": {"half_life": 500},
    }
    assert wanted.items() <= shown["settings"].items()
    assert shown["classes"] == ["new"]
    assert "settings.fanout" in ocgl("graphs", "show")
    assert client.graph in ocgl("graphs", "list")
    assert "duration" in ocgl("graphs", "set", "--retention", "soon", status=1)
    ocgl("graphs", "delete", client.graph)
    assert client.graph not in client.graphs()


def test_an_export_imports_and_a_failed_one_keeps_the_old_file(ocgl, client, service, tmp_path):
    client.add(range(4), [[0, 1], [0, 2], [5, 0], [6, 0]], labels=["a", "a", "b", None])
    client.flush()
    ocgl("export", "backup")
    saved, before = (tmp_path / "backup").read_bytes(), client.predict(range(4))["predictions"]
    assert "exists" in ocgl("import", "backup", status=1)
    client.drop()
    ocgl("export", "backup", status=1)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("backup", saved)]
    (tmp_path / "cut").write_bytes(saved[:-5])
    assert "cut off" in ocgl("import", "cut", status=1)
    assert client.graph not in Client(service.url).graphs()
    ocgl("import", "backup")
    assert client.predict(range(4))["predictions"] == before


def test_help_and_the_client_import_nothing_heavy():
    code = """
import sys, ocgl.cli.main
assert not {"torch", "numpy", "scipy"} & sys.modules.keys()
from ocgl.client import AsyncClient, Client
assert not {"torch", "scipy", "pandas"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
