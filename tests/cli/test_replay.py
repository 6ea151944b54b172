"""`ocgl replay`, `ocgl demo`, and `ocgl evaluate` on a table."""

import json
import re
import socket
import subprocess

import httpx
import pytest
import torch

from ocgl.client import Client
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.loading import load
from tests.processes import OCGL, free_port


@pytest.mark.parametrize("transport", ["http", "ws"])
def test_replay_sends_the_whole_graph_and_three_fifths_of_its_labels(ocgl, client, transport):
    name = "synthetic:nodes=1500,classes=4"
    report = json.loads(ocgl("replay", name, "--transport", transport, "--label-delay", 100, "--json"))
    status = client.status()
    assert (status["nodes"], status["edges"]) == (1_500, len(load(name).edges))
    assert status["labelled"] == pytest.approx(900, abs=2)
    assert 40 < report["on_arrival"] < report["accuracy"]
    assert report["aa"] > 80
    assert report["latency_ms"]["p50"] <= report["latency_ms"]["p99"]


def test_a_replay_stores_a_table_as_load_does(ocgl, client, service, graph, tmp_path):
    rows = [
        {
            "id": f"user:{number}",
            "joined": 1_700_000_000 + 100 * (7 * number % 30),
            "born": f"19{70 + number}-03-01",
            "is": "moderator" if number % 10 == 0 else None,
            "bio": f"Likes walks, and the number {number}",
            "likes": ["cats", "dogs", "tea"][: number % 4],
            "embedding": [number / 10, -1.5],
            "follows": (number + 1) % 32,
            "invited_by": (number + 1 + number % 2) % 30,
            "label": ["ok", "spam", None][number % 3],
            "checked": 1_700_003_000 + number if number % 3 < 2 else None,
        }
        for number in range(30)
    ]
    (tmp_path / "users.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (tmp_path / "edges.csv").write_text(
        "from,to,type\nuser:1,user:2,rated\nuser:2,user:1,rated\nuser:1,user:9,\n"
    )
    words = (
        "users.jsonl --edges edges.csv --link follows:user --link invited_by:user --text bio --kind-column is"
    )
    words += " --time-column joined --label-time-column checked"
    ocgl("replay", *words.split())
    ocgl("load", *words.split(), "--graph", f"{graph}-loaded")

    def contents(client):
        fields = ("features", "text", "links", "kind", "time", "label", "label_time", "degree")
        nodes = {node: [client.node(node)[field] for field in fields] for node in client.ids()}
        return nodes, {name: client.status()[name] for name in ("features", "links", "edges")}

    with Client(service.url, f"{graph}-loaded") as loaded:
        expected = contents(loaded)
        loaded.drop()
    assert contents(client) == expected
    assert expected[1]["links"] == {"follows": 30, "invited_by": 30, "rated": 2}
    assert expected[1]["features"] == {"born": "date", "bio": "text", "likes": "tags", "embedding": "vector"}


def test_a_history_is_not_replayed_into_a_graph_that_knows_its_labels(ocgl, client):
    client.label({"a": "ok"})
    message = ocgl("replay", "-", stdin=b"id,x,label\na,1,ok\nb,2,fraud\n", status=1)
    assert "give --graph a new name" in message


def test_a_seed_is_refused_where_it_would_decide_nothing(ocgl):
    rows = b"id,t,label\na,1,ok\nb,2,fraud\n"
    assert "--seed decides nothing" in ocgl(
        "replay", "-", "--time-column", "t", "--seed", 1, stdin=rows, status=1
    )


def test_a_replay_into_a_graph_with_nodes_needs_a_yes(ocgl, client):
    client.add([7], [[1, 2]])
    command = ("replay", "synthetic:nodes=50,features=2")
    assert "has 1 node already" in ocgl(*command, status=1)
    assert (client.ids(), client.node(7)["features"]) == (["7"], [1, 2])
    ocgl(*command, "--yes")
    assert client.status()["nodes"] == 50


def test_both_passes_over_a_table_run_on_the_device_that_was_given(ocgl, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "ocgl.local.graph.choose_device", lambda name: asked.append(name) or torch.device("cpu")
    )
    rows = "".join(f"{number},{number % 2},{number % 7},{'fraud' * (number % 2)}\n" for number in range(100))
    words = "evaluate - --link card --device cpu --default-label ok --json"
    report = json.loads(ocgl(*words.split(), stdin=f"id,x,card,label\n{rows}".encode()))
    assert report["accuracy"] == report["features_only"]["accuracy"] == 100
    assert asked == ["cpu", "cpu"]


def test_a_table_is_evaluated_with_the_default_learner_or_with_several_side_by_side(ocgl):
    rows = "".join(f"{number},{number % 2},{'ab'[number % 2]}\n" for number in range(100))
    table = f"id,x,label\n{rows}".encode()
    assert json.loads(ocgl("evaluate", "-", "--json", stdin=table))["learner"] == Settings().learner
    both = ["evaluate", "-", "--learner", "closed-form", "--learner", "er"]
    printed = ocgl(*both, "--option", "votes=false", "--option", "budget=20", stdin=table)
    assert printed.count("features only") == 2
    assert re.search(r"closed-form +er\n(.*\n)*accuracy at the end +100.0% +[\d.]+%", printed)
    assert 'no option "budge"' in ocgl(*both, "--option", "budge=20", stdin=table, status=1).replace("'", '"')


def test_demo_takes_the_default_label_that_its_refusal_asks_for(ocgl, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    rows = b"id,x,label\na,1,fraud\nb,2,\n"
    assert "--default-label for empty cells" in ocgl("demo", "-", stdin=rows, status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = ["--default-label", "ok", "--port", taken.getsockname()[1]]
        assert "The service didn't start" in ocgl("demo", "-", *words, stdin=rows, status=1)


def test_mistakes_are_one_line(ocgl):
    assert "no data set 'corra'" in ocgl("replay", "corra", status=1)
    message = ocgl("replay", "synthetic", "--url", f"127.0.0.1:{free_port()}", status=1)
    assert "start `ocgl serve`" in message
    assert message.count("\n") == 1


def test_demo_learns_and_leaves_nothing_running():
    words = ["demo", "synthetic:nodes=1000,classes=4", "--port", str(port := free_port())]
    printed = subprocess.check_output([*OCGL, *words], stdin=subprocess.DEVNULL, text=True)
    assert f"http://127.0.0.1:{port}/" in printed
    curve = [int(share) for share in re.findall(r"^ +[\d,]+ +(\d+)% #*$", printed, re.M)]
    assert len(curve) == 10
    assert sum(curve[:3]) < sum(curve[-3:])
    assert float(re.search(r"at the end, it gets ([\d.]+)%", printed)[1]) > 80
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False)
