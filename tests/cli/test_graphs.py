import json
import os
import re
import subprocess
import sys
import time
from importlib.metadata import version

import pytest

from ocgl.cli.main import main
from ocgl.client import Client


def test_graphs_are_created_changed_listed_and_deleted(ocgl, client):
    ocgl("graphs", "create", "--fanout", 5, "--retention", "180d")
    changes = "--retention off --default-label 0 --after 60d --option half_life=500"
    ocgl("graphs", "set", client.graph, *changes.split())
    client.label({"a": "old"})
    ocgl("graphs", "rename-class", "old", "newer")
    ocgl("graphs", "rename-class", client.graph, "newer", "new", "--graph", "another")
    shown = json.loads(ocgl("graphs", "show", "--json"))
    wanted = {
        "fanout": 5,
        "retention": None,
        "default_label": {"label": 0, "after": "60d"},
        "options": {"half_life": 500},
    }
    assert wanted.items() <= shown["settings"].items()
    assert shown["classes"] == ["new"]
    summary = dict(re.split("  +", line) for line in ocgl("graphs", "show").splitlines())
    assert re.fullmatch(r"20\d\d-\d\d-\d\d \d\d:\d\d UTC", summary.pop("clock"))
    assert summary == {
        "nodes": "1 (1 labelled, 1 without features)",
        "edges": "0",
        "classes": "'new' (1)",
        "features": "none yet",
        "learner": "closed-form (fanout=5, seed=0, half_life=500.0)",
        "retention": "off",
        "default label": "'0' after 60d",
    }
    assert client.graph in ocgl("graphs", "list")
    assert "duration" in ocgl("graphs", "set", "--retention", "soon", status=1)
    ocgl("graphs", "delete", client.graph)
    assert client.graph not in client.graphs()


def test_setting_ages_says_what_they_did(ocgl, client):
    ages = [300] * 1_500 + [100] * 30 + [1] * 20  # days; more than one entry expires
    client.add(range(1_550), [[1]] * 1_550, times=[time.time() - 86_400 * age for age in ages])
    printed = ocgl("graphs", "set", "--retention", "180d", "--default-label", "ok", "--after", "60d")
    assert "had 1,550 nodes and 0 labels, and now has 50 and 30. " in printed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("lod", "Did you mean 'load'?"),
        ("api", "--redis-url"),
        ("graphs create m --fanout all", "see `ocgl graphs create --help`"),
        ("replay x --order none", "--order"),
    ],
)
def test_a_usage_error_is_one_line(ocgl, words, cause):
    (line,) = ocgl(*words.split(), status=2).splitlines()
    assert line.startswith("ocgl: ")
    assert cause in line


def test_version_and_help(ocgl, monkeypatch):
    assert ocgl("--version") == f"ocgl {version('ocgl')}\n"
    monkeypatch.setenv("OCGL_VERSION", "1")
    assert "evaluate" in ocgl()
    assert "rename-class" in ocgl("graphs")


@pytest.mark.parametrize(
    ("cores", "given", "threads"), [(2, "", "1"), (8, "", "2"), (64, "", "4"), (2, "7", "7")]
)
def test_every_command_has_few_threads_unless_told(monkeypatch, cores, given, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(sys, "argv", ["ocgl", "--version"])
    with pytest.raises(SystemExit):
        main()
    assert os.environ["OMP_NUM_THREADS"] == threads


def test_no_output_replaces_a_file_of_another_kind(ocgl, client, tmp_path):
    client.create()
    (mine := tmp_path / "mine.csv").write_text("id\n")
    assert "is not an export" in ocgl("export", mine, status=1)
    assert "is not an HTML page" in ocgl("evaluate", "synthetic", "--report", mine, status=1)
    assert mine.read_text() == "id\n"


def test_an_export_imports_and_a_failed_one_keeps_the_old_file(ocgl, client, service, tmp_path):
    client.add(range(4), [[0, 1], [0, 2], [5, 0], [6, 0]], labels=["a", "a", "b", None])
    client.flush()
    (tmp_path / "backup").touch()
    client.save(tmp_path / "backup")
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
