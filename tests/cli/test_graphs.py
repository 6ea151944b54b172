"""`ocgl graphs`, `export` and `import`, and what all commands share: help, errors and confirmation."""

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
        "learner": "auto (fanout=5, seed=0, half_life=500.0)",
        "retention": "off",
        "default label": "'0' after 60d",
    }
    assert client.graph in ocgl("graphs", "list")
    assert "duration" in ocgl("graphs", "set", "--retention", "soon", status=1)
    ocgl("graphs", "delete", client.graph)
    assert client.graph not in client.graphs()


@pytest.mark.parametrize(
    ("unit", "shown"),
    [(1, "'a', 'b' changed their meaning"), (100, "the feature 'amount' was multiplied by about 100")],
)
def test_a_noticed_change_is_shown(ocgl, client, unit, shown):
    for start in range(0, 1_600, 200):
        late = start >= 1_000
        amounts = [(10 + 5 * (n % 2) + n % 7 / 7) * (unit if late else 1) for n in range(start, start + 200)]
        nodes = [{"id": start + n, "features": {"amount": amount}} for n, amount in enumerate(amounts)]
        client.add(nodes, labels=list("ba" if late and unit == 1 else "ab") * 100)
    assert re.search(
        rf"drift +after [\d,]+ labels, {shown}; [\d,]+ labels are set aside", ocgl("graphs", "show")
    )


def test_a_challenger_is_set_shown_and_promoted(ocgl, client):
    client.add([{"id": n, "features": {"amount": n % 2, "country": "SE"}, "label": n % 2} for n in range(9)])
    assert "no challenger" in ocgl("graphs", "promote", status=1)
    ocgl("graphs", "set", "--ignore", "contry")
    assert "'contry' to ignore yet" in ocgl.notes
    ocgl("graphs", "set", "--ignore", "off", "--challenger", "closed-form", "--challenger-ignore", "country")
    client.add([{"id": "new", "features": {"amount": 1}, "label": 1}])
    shown = ocgl("graphs", "show")
    assert re.search("weights +closed-form 1.00, boosted 0.00", shown)
    assert re.search(r"challenger is +undecided\n +challenger +accuracy .*\n +champion +accuracy", shown)
    assert re.search(
        r"learner +closed-form \(.*\), ignoring 'country'\nchallenger +auto", ocgl("graphs", "promote")
    )
    assert "challenger" not in ocgl("graphs", "set", "--challenger", "off")


def test_a_challenger_is_shown_with_the_figures_behind_its_verdict(ocgl, client):
    client.create(learner="closed-form", challenger={"ignore": ["amount"]})
    for start in range(0, 400, 100):
        numbers = range(start, start + 100)
        client.add([{"id": n, "features": {"amount": n % 2, "age": n % 7}, "label": n % 2} for n in numbers])
    shown = ocgl("graphs", "show")
    losses = re.search(r"challenger is +worse\n +log loss +(\S+) against the champion's (\S+);", shown)
    assert float(losses[1]) > 0.5 > float(losses[2])
    assert re.search(r"\n +challenger .*average precision .*\n +champion .*average precision 100.0%", shown)
    before = client.status()["challenger"]["log_loss"]
    client.promote()
    after = client.status()["challenger"]["log_loss"]
    assert (after["champion"], after["challenger"]) == (before["challenger"], before["champion"])


def add_aged(client, ages):
    """Adds a node for each age in days, all in one request, so that the clock starts at the last ones' time."""
    client.add(range(len(ages)), [[1]] * len(ages), times=[time.time() - 86_400 * age for age in ages])


def counts(client):
    client.flush()
    status = client.status()
    return status["nodes"], status["labelled"]


def test_a_retention_that_deletes_nodes_says_how_many_and_needs_a_yes(ocgl, client):
    add_aged(client, [300] * 3 + [100] * 30 + [1] * 20)
    assert "this deletes 0 and" in ocgl("graphs", "set", "--retention", "400d")
    command = ("graphs", "set", "--retention", "180d")
    assert "Of the graph's 53 nodes, this deletes 3 and" in ocgl(*command, status=1)
    assert "this deletes 3 and" in ocgl(*command, typed="", status=1)
    assert client.status()["settings"]["retention"] == "400d"
    ocgl(*command, typed="y")
    assert counts(client) == (50, 0)
    ocgl("graphs", "set", "--retention", "50d", "--yes")
    assert counts(client) == (20, 0)


def test_a_default_label_for_many_nodes_needs_a_yes(ocgl, client):
    add_aged(client, [300] * 3 + [100] * 30 + [1] * 20)
    command = ("graphs", "set", "--default-label", "ok", "--after")
    assert "gives 33 the default label" in ocgl(*command, "60d", status=1)
    assert "gives 3 the default label" in ocgl(*command, "200d")
    assert counts(client) == (53, 3)
    ocgl(*command, "60d", "--yes")
    assert counts(client) == (53, 33)


def test_merging_two_classes_needs_a_yes(ocgl, client):
    client.label({"a": "ok", "b": "ok", "c": 1})
    assert "merges the 2 labels of 'ok' into the 1 of '1'" in ocgl(
        "graphs", "rename-class", "ok", "1.0", status=1
    )
    assert client.ids("ok") == ["a", "b"]
    ocgl("graphs", "rename-class", "ok", "1.0", "--yes")
    assert client.status()["classes"] == [1]


def test_delete_asks_on_a_terminal(ocgl, client):
    client.create()
    assert "Nothing was changed" in ocgl("graphs", "delete", client.graph, typed="n", status=1)
    assert client.graph in client.graphs()
    ocgl("graphs", "delete", client.graph, typed="yes")
    assert client.graph not in client.graphs()


def test_no_variable_makes_a_command_destructive(ocgl, client, monkeypatch):
    client.add([{"id": node, "features": {"x": 1, "y": 2}, "label": node} for node in "ab"])
    ocgl("export", "backup")
    for name in ("YES", "REPLACE", "REPLACE_FEATURES", "WITHDRAW_EMPTY", "CREATE", "NOT_PREDICTIONS"):
        monkeypatch.setenv(f"OCGL_{name}", "1")
    for name, value in {"RETENTION": "1s", "DEFAULT_LABEL": "ok", "AFTER": "1s"}.items():
        monkeypatch.setenv(f"OCGL_{name}", value)
    ocgl("graphs", "set", "--fanout", 5, "--yes")
    ocgl("graphs", "rename-class", "a", "b", status=1)
    ocgl("graphs", "delete", status=1)
    ocgl("import", "backup", status=1)
    ocgl("load", "-", stdin=b"id,x\na,5\n")
    ocgl("load", "-", stdin=b"id,label,confidence\na,b,1\n", status=1)
    ocgl("label", "-", stdin=b"id,label\na,\nc,b\n", status=1)
    settings, node = client.status()["settings"], client.node("a")
    assert (settings["fanout"], settings["retention"], settings["default_label"]) == (5, None, None)
    assert (node["features"], node["label"], client.ids()) == ({"x": 5, "y": 2}, "a", ["a", "b"])


def test_held_nodes_are_shown_survive_an_import_and_go_when_resumed(ocgl, client):
    client.create(retention="30d")
    add_aged(client, [100] * 200)
    advice = f"200 nodes are kept from expiring.*`ocgl graphs resume {client.graph}`"
    ocgl("load", "-", stdin=("id\n" + "".join(f"live-{number}\n" for number in range(20))).encode())
    assert re.search(advice, ocgl.notes)
    assert re.search(advice, ocgl("graphs", "show"))
    ocgl("export", "backup")
    ocgl("graphs", "resume", typed="n", status=1)
    assert counts(client) == (220, 0)
    ocgl("graphs", "resume")
    assert counts(client) == (20, 0)
    assert "held" not in ocgl("graphs", "show")
    ocgl("import", "backup", "--replace", typed="n", status=1)
    assert counts(client) == (20, 0)
    ocgl("import", "backup", "--replace")
    assert "are kept from expiring" in ocgl.notes
    assert counts(client) == (220, 0)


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
    assert "end its name in .html" in ocgl("evaluate", "synthetic", "--report", mine, status=1)
    assert mine.read_text() == "id\n"
    (page := tmp_path / "index.html").write_text("<!doctype html><title>Mine</title>")
    assert "is not an earlier report" in ocgl("evaluate", "synthetic", "--report", page, status=1)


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
