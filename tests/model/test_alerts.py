"""With the setting `watch`, a node raises one alert: on arrival, or when a label comes for a node near it."""

import time

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.engine.models import Models
from ocgl.schema import limits
from ocgl.schema.errors import Refused
from tests.model.test_decisions import copied

DAY = 86_400
LONG_AGO = 1_600_000_000
WATCH = {"label": "fraud", "above": 0.5}


def order(name, card, risky=False, **more):
    noise = np.random.default_rng([*str(name).encode()]).normal()
    return {"id": name, "features": [8 * risky + noise, 1], "neighbors": [card]} | more


def history(**more):
    """Orders whose fraud shows in a feature or, for the stolen cards, only in the card's other orders."""
    stolen = [order(f"stolen-{i}", f"stolen-card-{i // 6}", label="fraud", **more) for i in range(60)]
    risky = [order(f"risky-{i}", f"new-card-{i // 6}", True, label="fraud", **more) for i in range(60)]
    return [*stolen, *risky, *(order(f"ok-{i}", f"card-{i // 6}", label="ok", **more) for i in range(600))]


@pytest.fixture
def graph():
    graph = LocalGraph(device="cpu", watch=WATCH)
    graph.add(history())
    graph.flush()
    return graph


def ids(graph, after=None):
    return [alert["id"] for alert in graph.alerts(after)]


def test_an_arrival_raises_one_alert_unless_it_is_labelled_or_an_entity(graph):
    nodes = [order("a", "x", True), order("b", "y"), order("a", "x", True)]
    nodes += [order("known", "z", True, label="ok"), order("shop", "w", True, kind="shop")]
    reply = graph.add(nodes)
    graph.add([*nodes, order("a", "another", True)])
    (alert,) = graph.alerts()
    assert (alert["id"], alert["cause"], alert["offset"]) == ("a", None, reply["offset"])
    assert alert["probability"] == pytest.approx(reply["predictions"][0]["confidence"])
    assert alert["decision"] == graph.node("a")["decision"]
    graph.add(order("b", "y", True))
    assert ids(graph, alert["cursor"]) == ["b"]


def test_a_late_label_alerts_the_nodes_that_share_a_link_newest_first_and_ids_leave_with_nodes(
    graph, tmp_path
):
    now = time.time()
    graph.add([order(i, "mine", time=now - 100 + i) for i in range(6)] + [order("other", "theirs")])
    graph = copied(graph, tmp_path)
    assert ids(graph) == []
    offset = graph.label({0: "fraud", 1: "fraud", 2: "fraud"})["offset"]
    alerts = list(graph.alerts())
    assert [(a["id"], a["cause"], a["offset"]) for a in alerts] == [(i, "0", offset) for i in "543"]
    assert {alert["decision"]["label"] for alert in alerts} == {"ok"}
    graph = copied(graph, tmp_path)
    graph.rename({"fraud": "scam"})
    graph.label({3: "scam"})
    assert graph.status()["settings"]["watch"]["label"] == "scam" and ids(graph, alerts[-1]["cursor"]) == []
    graph.delete([0, 4])
    graph.link([("takes", "their numbers")])
    assert [(alert["id"], alert["cause"]) for alert in graph.alerts()] == [("5", None), ("3", None)]
    assert ids(graph, alerts[1]["cursor"]) == ["3"]


def test_a_refit_searches_again_around_the_latest_live_labels(tmp_path):
    graph = LocalGraph(device="cpu", learner="closed-form", watch=WATCH, ignore=["card"])

    def at(card, name, risky=False, **more):
        return order(name, card, risky, **more) | {"neighbors": [], "links": {"card": card}}

    graph.add(
        [node | {"neighbors": [], "links": {"card": node["neighbors"]}} for node in history(time=LONG_AGO)]
    )
    graph.add([at(card, f"{card}-{i}") for card in ("mine", "gone") for i in range(5)])
    graph.add([at("stolen-card-0", "near a history")])
    graph.label({f"{card}-{i}": "fraud" for card in ("mine", "gone") for i in range(3)})
    graph.delete([f"gone-{i}" for i in range(3)])
    assert len(graph._engine.models.alerts.searched) == 3  # other nodes will get those numbers
    assert ids(graph) == []
    for one in (copied(graph, tmp_path), graph):
        one.configure(ignore=[])  # only this model can tell what the labels mean
        one.flush()
        assert sorted((alert["id"], alert["cause"]) for alert in one.alerts()) == [
            ("mine-3", "mine-0"),
            ("mine-4", "mine-0"),
        ]


def test_a_label_at_a_hub_scores_its_card_and_only_the_hubs_newest_nodes(graph, monkeypatch):
    now, scored, probabilities = time.time(), [], Models.probabilities
    numbers = np.random.default_rng(0).permutation(3_000).tolist()
    graph.add([order(i, "country", time=now - 5_000 + i) for i in numbers])
    graph.link([(0, "mine"), (1, "mine")])
    monkeypatch.setattr(
        Models, "probabilities", lambda *given: scored.extend(given[1]) or probabilities(*given)
    )
    graph.label({0: "fraud"})
    assert [int(graph._engine.graph.ids[node]) for node in scored] == [1, *range(2_999, 2_999 - 256, -1)]


def test_a_history_raises_none_but_a_label_that_comes_after_it_does():
    graph, then = LocalGraph(device="cpu", watch=WATCH), time.time() - 30 * DAY
    graph.add(history(time=then))
    graph.flush()
    graph.add([order("a", "x", True, time=then), *(order(i, "mine", time=then) for i in range(5))])
    graph.add(order(0, "mine", time=then, label="fraud"))
    graph.label({1: "fraud"}, times={1: then + DAY})
    assert ids(graph) == []
    graph.label({2: "fraud"})
    assert sorted(ids(graph)) == ["3", "4"]


def test_pages_are_bounded_and_a_cursor_that_is_too_old_or_of_another_history_gets_410(
    graph, monkeypatch, tmp_path
):
    monkeypatch.setattr(limits, "KEPT_ALERTS", 10)
    monkeypatch.setattr(limits, "PAGE_ALERTS", 4)
    start, earlier = graph.alert_page()["cursor"], copied(graph, tmp_path)
    graph.add([order(i, f"own-{i}", True) for i in range(10)])
    cursors = [alert["cursor"] for alert in graph.alerts(start)]
    assert len(cursors) == 10 and graph.alert_page(start)["cursor"] == cursors[3]
    graph.add([order(i, f"own-{i}", True) for i in range(10, 13)])
    for one in (graph, copied(graph, tmp_path)):
        assert ids(one) == ids(one, cursors[2]) == [str(i) for i in range(3, 13)]
    assert earlier.alert_page(cursors[0])["cursor"] == cursors[0]  # as a replica that lags would answer
    earlier.add([order(i, f"own-{i}", True) for i in range(2)])
    for one, cursor in ((graph, start), (graph, cursors[1]), (earlier, cursors[0]), (earlier, cursors[5])):
        with pytest.raises(Refused, match="no longer valid") as refusal:
            one.alert_page(cursor)
        assert refusal.value.status == 410


@pytest.mark.parametrize(
    "watch", [{"label": "fraud"}, WATCH | {"above": 1}, WATCH | {"above": 20}, WATCH | {"label": " "}]
)
def test_a_watch_that_could_never_alert_is_refused(watch):
    with pytest.raises(Refused, match=r"watch|label"):
        LocalGraph(device="cpu", watch=watch)


def test_watching_an_unknown_class_warns(graph):
    assert "no class 'Fraud'" in graph.configure(watch=WATCH | {"label": "Fraud"})["warning"]
