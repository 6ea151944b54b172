"""What `boosted` promises beyond what every learner does: it reads histories, and never a node's future."""

import threading

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ocgl.local import LocalGraph
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.learners.boosted import fit, forest
from ocgl.model.learners.boosted.rows import RowReader
from ocgl.schema.event import Event
from ocgl.schema.requests import build_event
from ocgl.schema.settings import Settings
from ocgl.schema.shared_entries import joined

START, MINUTE, DAY = 1_600_000_000, 60, 86_400
DELAY = 10 * MINUTE  # from an order to its label


def shop(count, seed=0):
    """Return orders, a minute apart, and their labels. A card is in a thief's hands for a while, and then clean."""
    rng = np.random.default_rng(seed)
    stolen_until, orders, labels = np.zeros(40), [], []
    for n in range(count):
        card = int(rng.integers(40))
        if rng.random() < 0.012:
            stolen_until[card] = n + 400
        fraud = rng.random() < (0.85 if n < stolen_until[card] else 0.02)
        orders.append(
            {
                "id": f"order-{n}",
                "time": START + MINUTE * n,
                "features": {
                    "amount": float(rng.lognormal(4 + 0.5 * fraud)),
                    "country": f"c{rng.integers(4)}",
                },
                "links": {"card": f"card:{card}"},
            }
        )
        labels.append("fraud" if fraud else "ok")
    return orders, labels


def new(**settings):
    return LocalGraph(device="cpu", learner="boosted", **settings)


def risks(reply):
    return [
        p["confidence"] if p["label"] == "fraud" else 1 - (p["confidence"] or 1) for p in reply["predictions"]
    ]


def live(graph, orders, labels, start=0, end=None, after_labels=None, size=10):
    """Send orders and then their labels, a few at a time. Return their risks on arrival."""
    found = []
    for first in range(start, end or len(orders), size):
        part, outcomes = orders[first : first + size], labels[first : first + size]
        found += risks(graph.add(part))
        graph.label([o["id"] for o in part], outcomes, times=[o["time"] + DELAY for o in part])
        if after_labels:
            after_labels(
                graph, [o["id"] for o, label in zip(part, outcomes, strict=True) if label == "fraud"]
            )
    assert graph.status()["error"] is None
    return found


def loaded(orders, labels, **settings):
    graph = new(**settings)
    graph.add(
        [o | {"label": y, "label_time": o["time"] + DELAY} for o, y in zip(orders, labels, strict=True)]
    )
    return graph


def auc(labels, found):
    return roc_auc_score(np.array(labels) == "fraud", found)


def learner_of(graph):
    return graph._engine.models.serving().learner


ORDERS, LABELS = shop(4_000)


@pytest.fixture(scope="module")
def usual():
    """The ROC AUC of the last thousand orders, after the others were loaded."""
    return auc(LABELS[3_000:], live(loaded(ORDERS[:3_000], LABELS[:3_000]), ORDERS, LABELS, 3_000))


def test_a_loaded_history_is_as_good_as_a_live_one(usual):
    assert usual > 0.83
    assert usual == pytest.approx(auc(LABELS[3_000:], live(new(), ORDERS, LABELS)[3_000:]), abs=0.02)


def test_neighbors_are_read_as_the_links_that_were_loaded(usual):
    def renewed(order):  # from here on there are new cards, which no typed link ever points at
        return {key: order[key] for key in ("id", "time", "features")} | {
            "neighbors": [order["links"]["card"] + "x"]
        }

    graph = loaded(ORDERS[:3_000], LABELS[:3_000])
    found = live(graph, list(map(renewed, ORDERS)), LABELS, 3_000, 3_400)
    assert auc(LABELS[3_100:3_400], found[100:]) > usual - 0.1


def test_recent_chargebacks_count_for_more_than_old_ones():
    graph, now = loaded(ORDERS, LABELS), ORDERS[-1]["time"]
    for card, age in (("card:recent", 30 * MINUTE), ("card:old", 365 * DAY)):
        past = [{"id": f"{card}-{n}", "time": now - age - n, "links": {"card": card}} for n in range(3)]
        graph.add([each | {"label": "fraud", "label_time": now - age + MINUTE} for each in past])
    recent, old = (
        risks(graph.what_if([ORDERS[0] | {"id": "next", "time": now, "links": {"card": card}}]))[0]
        for card in ("card:recent", "card:old")
    )
    assert recent > old + 0.1


def test_a_what_if_gets_what_the_arrival_then_gets():
    graph = loaded(ORDERS[:2_000], LABELS[:2_000])
    assert risks(graph.what_if(ORDERS[2_000:2_020])) == risks(graph.add(ORDERS[2_000:2_020]))


def test_a_training_row_holds_nothing_from_after_its_node_arrived():
    graph = loaded(ORDERS[:2_000], LABELS[:2_000])
    view, classifier = graph._engine.models.serving().view, learner_of(graph).model

    def rows():
        reader = RowReader(view, view.timelines(30, timed=True), classifier.plan)
        inputs = reader.inputs(
            graph._engine.graph.find([o["id"] for o in ORDERS[1_900:2_000]]), hindsight=False
        )
        classes = np.tile([0, 1], (100, 1))
        return reader.shared_columns(inputs), reader.class_columns(inputs, classes, np.full(3, 0.5))

    before = rows()
    live(graph, ORDERS, LABELS, 2_000, 2_200)
    pending = [o["id"] for o in ORDERS[1_991:2_000]]  # whose labels came after the last of those rows
    graph.label(pending, ["fraud"] * len(pending), times=[ORDERS[2_100]["time"]] * len(pending))
    for old, now in zip(before, rows(), strict=True):
        np.testing.assert_array_equal(old, now)


def test_a_later_chargeback_moves_a_stored_order_but_the_later_stream_does_not():
    graph, now = loaded(ORDERS[:3_000], LABELS[:3_000]), ORDERS[3_000]["time"]
    orders = [ORDERS[0] | {"id": f"o{n}", "time": now + n, "links": {"card": "card:new"}} for n in range(3)]
    graph.add(orders)
    first = risks(graph.predict(["o0"]))[0]
    graph.add(
        [
            {"id": f"late{n}", "time": now + DAY + n, "label": "fraud", "features": {"other": n}}
            for n in range(20)
        ]
    )
    assert risks(graph.predict(["o0"]))[0] == pytest.approx(first, abs=0.03)
    graph.label(["o1", "o2"], ["fraud", "fraud"], times=[now + 2 * DAY] * 2)
    assert risks(graph.predict(["o0"]))[0] > first + 0.2


def refund(graph, frauds):
    if frauds:
        graph.add([{"id": each, "features": {"refunded": True}} for each in frauds], merge=True)


def open_case(graph, frauds):
    if frauds:
        graph.link([(each, "case:1", "card") for each in frauds])


def join_ring(graph, frauds):
    if frauds:
        graph.link([(each, "ring:1") for each in frauds])


@pytest.mark.parametrize(
    ("afterwards", "sent"), [(refund, {}), (refund, {"refunded": False}), (open_case, {}), (join_ring, {})]
)
def test_what_is_added_after_the_outcome_does_not_hurt_the_arrivals(usual, afterwards, sent):
    orders = [order | {"features": order["features"] | sent} for order in ORDERS]
    found = live(new(), orders, LABELS, after_labels=afterwards, size=20)[3_000:]
    assert auc(LABELS[3_000:], found) > usual - 0.03
    assert np.mean(found) == pytest.approx(np.mean(np.array(LABELS[3_000:]) == "fraud"), abs=0.04)


def test_a_column_of_a_loaded_file_that_arrivals_lack_is_given_up(usual):
    history = [
        o | {"features": o["features"] | {"refunded": y == "fraud"}}
        for o, y in zip(ORDERS, LABELS, strict=True)
    ]
    found = live(loaded(history[:2_900], LABELS[:2_900]), ORDERS, LABELS, 2_900)
    assert auc(LABELS[3_000:], found[100:]) > usual - 0.02


@pytest.mark.parametrize("cure", ["an arrival has it", "they are deleted"])
def test_a_column_that_was_given_up_comes_back_at_once(cure):
    graph = loaded(ORDERS[:600], LABELS[:600])

    def reads_amount():
        small, large = (ORDERS[800] | {"features": {"amount": amount}} for amount in (10.0, 500.0))
        return risks(graph.what_if(small)) != risks(graph.what_if(large))

    broken = [order | {"features": {"country": "c0"}} for order in ORDERS[600:700]]
    graph.add(broken)
    graph.delete([order["id"] for order in ORDERS[:100]])  # these had it, so they change nothing
    graph.flush()
    assert not reads_amount()
    if cure == "an arrival has it":
        graph.add(ORDERS[700])
    else:
        graph.delete([order["id"] for order in broken])
    assert reads_amount()
    graph.flush()
    assert reads_amount()


def test_a_column_that_is_backfilled_and_then_sent_live_is_learned():
    scores = np.random.default_rng(1).normal(4 * (np.array(LABELS) == "fraud")).tolist()
    graph = loaded(ORDERS[:2_800], LABELS[:2_800])
    graph.add(
        [{"id": o["id"], "features": {"score": s}} for o, s in zip(ORDERS[:2_800], scores, strict=False)],
        merge=True,
    )
    live(graph, ORDERS, LABELS, 2_800, 3_000)  # the application doesn't send it yet
    orders = [o | {"features": o["features"] | {"score": s}} for o, s in zip(ORDERS, scores, strict=True)]
    assert auc(LABELS[3_060:3_260], live(graph, orders, LABELS, 3_000, 3_260)[60:]) > 0.98


def test_a_few_corrections_do_not_make_a_column_unreliable():
    graph = loaded(ORDERS, LABELS)
    graph.add([{"id": order["id"], "features": {"amount": 5.0}} for order in ORDERS[::40]], merge=True)
    assert graph._engine.models.serving().view.unreliable_inputs() == []


def test_histories_that_expiry_cuts_short_still_teach(usual):
    found = live(new(retention="1000min"), ORDERS, LABELS)
    assert auc(LABELS[3_000:], found[3_000:]) > usual - 0.04


def test_under_a_default_label_the_young_nodes_do_not_make_everything_look_like_fraud():
    graph, found = new(default_label={"label": "ok", "after": "1000min"}), []
    for first in range(0, len(ORDERS), 20):
        found += risks(graph.add(ORDERS[first : first + 20]))
        if frauds := [ORDERS[n]["id"] for n in range(first, first + 20) if LABELS[n] == "fraud"]:
            graph.label(frauds, ["fraud"] * len(frauds))
    assert auc(LABELS[3_000:], found[3_000:]) > 0.8
    assert np.mean(found[3_000:]) == pytest.approx(np.mean(np.array(LABELS[3_000:]) == "fraud"), abs=0.05)


def test_a_file_without_times_that_is_sorted_by_label_gives_the_same_model():
    nodes = [
        {"id": o["id"], "features": o["features"], "links": o["links"], "label": y}
        for o, y in zip(ORDERS, LABELS, strict=True)
    ]
    answers = []
    for ordered in (nodes[:2_000], sorted(nodes[:2_000], key=lambda node: node["label"])):
        graph = new()
        for first in range(0, 2_000, 500):
            graph.add(ordered[first : first + 500])
        graph.flush()
        answers.append(
            risks(
                graph.what_if([{k: o[k] for k in ("id", "features", "links")} for o in ORDERS[2_000:2_050]])
            )
        )
    np.testing.assert_allclose(*answers, atol=1e-5)


def test_a_flush_leaves_no_trace_of_deleted_nodes_or_corrected_labels():
    clean, graph = (
        loaded(ORDERS[:1_500], LABELS[:1_500]),
        loaded(ORDERS[:1_600], ["fraud"] * 50 + LABELS[50:1_600]),
    )
    graph.delete([order["id"] for order in ORDERS[1_500:1_600]])
    graph.label([o["id"] for o in ORDERS[:50]], LABELS[:50], times=[o["time"] + DELAY for o in ORDERS[:50]])
    for each in (clean, graph):
        each.flush()
    np.testing.assert_allclose(
        *(risks(each.what_if(ORDERS[1_500:1_550])) for each in (clean, graph)), atol=1e-5
    )


def test_a_copy_that_is_made_at_any_stage_of_a_fit_goes_on_alike():
    graph, stages, copies = loaded(ORDERS[:2_000], LABELS[:2_000]), set(), []
    for first in range(2_000, 2_700, 10):
        found = live(graph, ORDERS, LABELS, first, first + 10)
        for copy in copies:
            assert live(copy, ORDERS, LABELS, first, first + 10) == found
        under_way = learner_of(graph).fit
        stage = under_way and (under_way.taken > 0, under_way.replayed)
        if stage not in stages:
            stages.add(stage)
            copies.append(new())
            copies[-1]._engine = snapshot.imported(Engine(), snapshot.exported(graph._engine))
    assert stages == {None, (False, False), (True, False), (True, True)}


def test_writes_and_queries_go_on_while_the_forest_grows(monkeypatch):
    graph, may_grow, grown = loaded(ORDERS[:2_000], LABELS[:2_000]), threading.Event(), forest.grown
    monkeypatch.setattr(forest, "grown", lambda *args: may_grow.wait(60) and grown(*args))
    learner, engine, first = learner_of(graph), graph._engine, 2_000
    old = learner.model
    while not learner.busy():
        live(graph, ORDERS, LABELS, first, first := first + 10)
    live(graph, ORDERS, LABELS, first, first + 10)
    assert learner.busy()
    assert engine.wanted(engine.state.at) is None
    answered = 0
    for _ in engine.apply(engine.offset + 1, engine.state.at, Event("tick")):
        answered += len(engine.read(Event("predict", ["order-5"]))["predictions"])
        if answered == 5:
            assert learner.model is old
            may_grow.set()
    assert answered >= 5
    assert learner.model is not old


@pytest.mark.parametrize(
    ("requests", "size", "begins"),
    [(1, 10, [2_760, 3_180, 3_660, 4_210]), (10, 10, [3_840]), (1, 300, [4_800])],
)
def test_fits_are_put_off_in_a_rush_and_in_a_load(requests, size, begins):
    orders, labels = shop(4_800)
    bodies = [order | {"label": label} for order, label in zip(orders, labels, strict=True)]
    engine = Engine(Settings(learner="boosted"))
    engine.write(build_event("nodes", {"nodes": bodies[:2_400]}))
    learner, begun, each = engine.models.current.learner, set(), size // requests
    for start in range(2_400, len(bodies), size):
        parts = [bodies[first : first + each] for first in range(start, start + size, each)]
        engine.write(joined([build_event("nodes", {"nodes": part}) for part in parts]))
        begun.add(learner.progress.began)
    assert sorted(begun - {2_400}) == begins
    assert (learner.progress.allowance > 0.3 * learner.progress.size) == (len(begins) == 1)


def test_a_bounded_sample_keeps_a_class_that_stopped_arriving(monkeypatch):
    monkeypatch.setattr(fit, "MOST_NODES", 600)
    sizes = []
    monkeypatch.setattr(
        fit,
        "GrowingForest",
        lambda rows, *args: sizes.append(len(rows.right)) or forest.GrowingForest(rows, *args),
    )
    early = [
        order | {"features": {"amount": 1e6 + n, "country": "far"}} for n, order in enumerate(ORDERS[:60])
    ]
    graph = loaded(early + ORDERS[60:], ["early"] * 60 + LABELS[60:])
    assert 500 < sizes[0] < 700
    assert (
        graph.what_if([early[0] | {"id": "again", "time": ORDERS[-1]["time"]}])["predictions"][0]["label"]
        == "early"
    )
    found = risks(graph.predict([order["id"] for order in ORDERS[3_000:]]))
    assert np.mean(found) == pytest.approx(np.mean(np.array(LABELS[3_000:]) == "fraud"), abs=0.06)


def test_an_entitys_own_features_are_read():
    rng, graph = np.random.default_rng(0), new()
    ages = rng.uniform(0, 100, 1_200)  # each card has one order, so only its own age can tell
    graph.add(
        [{"id": f"card:{n}", "kind": "card", "features": {"age": age}} for n, age in enumerate(ages.tolist())]
    )
    orders = [order | {"links": {"card": f"card:{n}"}} for n, order in enumerate(ORDERS[:1_200])]
    labels = np.where(ages < 20, "fraud", "ok").tolist()
    assert auc(labels[900:], live(graph, orders, labels, size=50)[900:]) > 0.97


def test_deleting_all_nodes_while_a_fit_is_under_way_is_no_failure():
    graph = loaded(ORDERS, LABELS)
    graph.delete([order["id"] for order in ORDERS[:2_500]])
    assert not learner_of(graph).fit.taken
    graph.delete(list(graph.ids()))
    assert graph.status()["error"] is None
    assert auc(LABELS[1_000:1_500], live(graph, ORDERS, LABELS, end=1_500, size=50)[1_000:]) > 0.7


@pytest.mark.parametrize("sent", [{}, {"refunded": False}])
def test_the_blend_does_without_closed_form_while_the_outcome_is_written_back(sent):
    graph, orders = (
        LocalGraph(device="cpu"),
        [order | {"features": order["features"] | sent} for order in ORDERS],
    )
    live(graph, orders, LABELS, end=1_000, after_labels=refund, size=50)
    status = graph.status()
    assert status["inputs"]["written_back"] == ["refunded"]
    assert [member["weight"] > 0 for member in status["members"]] == [False, True]
    graph.add([{"id": order["id"], "features": {"amount": 1.0}} for order in ORDERS[:1_000]], merge=True)
    assert graph.status()["inputs"]["written_back"] == ["refunded"]  # an update of all classes alike is none
