"""A jump of the clock or an import never expires much of a graph, and ordinary aging is never held up."""

import numpy as np
import pytest

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from tests.model.test_years import DAY, NOW, label, send, tick_until_idle

LONG_AGO = NOW - 2_000 * DAY


def timed(times, prefix="order"):
    return [{"id": f"{prefix}-{i}", "features": [1], "time": float(time)} for i, time in enumerate(times)]


def live(count, **more):
    return [{"id": f"live-{i}", "features": [1], "neighbors": [f"phone-{i}"]} | more for i in range(count)]


def history(end=LONG_AGO):
    """Four orders a day for 150 days, and a card for every four: 750 nodes."""
    orders = timed(np.linspace(end - 150 * DAY, end, 600))
    return [order | {"neighbors": [f"card-{i // 4}"]} for i, order in enumerate(orders)]


def load(engine, nodes, size=100, at=NOW):
    replies = [send(engine, "nodes", at, nodes=nodes[i : i + size]) for i in range(0, len(nodes), size)]
    tick_until_idle(engine, at)
    return replies


def replayed(end=LONG_AGO, **settings):
    engine = Engine(Settings(retention="180d", **settings))
    load(engine, history(end), 4)  # so that each card has the time of its own last order
    return engine


def sizes(engine):
    status = engine.read(Event("status"))
    return status["nodes"], status["held"]


def copied(engine):
    return snapshot.imported(Engine(), snapshot.exported(engine))


def configure(engine, at=NOW, **changes):
    engine.write(Event("settings", args={"settings": engine.settings.changed(changes).model_dump()}), at)
    tick_until_idle(engine, at)


@pytest.fixture
def holding():
    engine = replayed()
    load(engine, live(8))
    return engine


@pytest.mark.parametrize("end", [LONG_AGO, NOW - 60 * DAY])
@pytest.mark.parametrize("time", [{}, {"time": NOW}])
@pytest.mark.parametrize(("count", "size"), [(8, 1), (8, 8), (2_000, 2_000)])
def test_live_nodes_after_a_history_hold_it(end, time, count, size):
    engine = replayed(end)
    replies = load(engine, live(count, **time), size)
    assert sizes(engine) == (750 + 2 * count, 750)
    assert "750 nodes are held" in replies[-1]["warning"]


@pytest.mark.parametrize("outages", [1, 3])
def test_outages_within_a_history_do_not_make_its_leap_to_the_present_usual(outages):
    engine, end = Engine(Settings(retention="180d")), NOW - 75 * DAY
    times = np.linspace(end - 170 * DAY, end, 1_500)
    for outage in range(outages):
        times = times[abs(times - (end - (40 + 40 * outage) * DAY)) > 11 * DAY]
    load(engine, timed(times))
    load(engine, live(8))
    assert sizes(engine) == (len(times) + 16, len(times))


@pytest.mark.parametrize("order", ["one request", "newest first", "shuffled"])
def test_a_history_is_held_however_it_was_sent(order):
    engine, nodes = Engine(Settings(retention="180d")), history()
    if order == "shuffled":
        np.random.default_rng(0).shuffle(nodes)
    nodes = nodes[::-1] if order == "newest first" else nodes
    load(engine, nodes + live(8), 1_000 if order == "one request" else 100)
    assert len(engine.graph.numbers) == 766
    assert engine.graph.held[engine.graph.find([node["id"] for node in nodes])].all()


def test_even_a_tiny_history_is_held_when_the_clock_jumps_to_the_present():
    engine = Engine(Settings(retention="180d"))
    load(engine, timed([LONG_AGO] * 3) + live(8), 3)
    assert sizes(engine) == (19, 3)


def test_small_jumps_add_up():
    engine = replayed()
    for step in range(1, 30):
        load(engine, timed([LONG_AGO + step * 10 * DAY] * 8, f"step{step}"))
    assert sum(node.startswith("order") for node in engine.graph.numbers) >= 0.9 * 600


def test_a_jump_that_expires_under_a_tenth_is_not_held():
    engine = replayed(NOW - 40 * DAY)
    load(engine, live(8))
    assert sizes(engine) == (766 - 50, 0)


@pytest.mark.parametrize("days", [60, 400])
@pytest.mark.parametrize("first", ["a quiet moment", "a write"])
def test_a_graph_that_was_stopped_for_long_is_held(days, first):
    engine = copied(replayed(NOW))
    if first == "a write":
        send(engine, "labels", NOW + days * DAY, labels=[{"id": "order-0", "label": "fraud"}])
    tick_until_idle(engine, NOW + days * DAY)
    assert sizes(engine) == (750, 750)


def test_a_backfill_is_named_in_the_reply_and_held_when_live_nodes_return():
    engine = replayed(NOW)
    old = timed(np.linspace(NOW - 300 * DAY, NOW - 200 * DAY, 200), "old")
    assert load(engine, old, 200)[0]["expired"] == [node["id"] for node in old]
    load(engine, live(8))
    assert len(engine.graph.numbers) == 966
    send(engine, "resume")
    assert sizes(engine) == (766, 0)


def _weekdays():
    hours = np.arange(24 * 70)
    return hours[hours // 24 % 7 < 5] * 3_600


HISTORIES = {
    "steady": ("50d", np.arange(600) * DAY / 2),
    "dates without times of day": ("3d", np.arange(30).repeat(30) * DAY),
    "months": ("180d", np.arange(24).repeat(30) * 30 * DAY),
    "closed at weekends": ("10d", _weekdays()),
    "thin and irregular": ("20d", np.random.default_rng(0).exponential(DAY, 600).cumsum()),
    "a slow start": ("30d", np.append(np.arange(-9, 0) * 100 * DAY, np.arange(600) * DAY / 4)),
}


@pytest.mark.parametrize("size", [1, 7, 100, 10_000])
@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_sent_oldest_first_is_never_held(name, size):
    retention, times = HISTORIES[name]
    engine = Engine(Settings(retention=retention))
    load(engine, timed(LONG_AGO + times), size)
    nodes, held = sizes(engine)
    assert held == 0
    assert nodes < len(times) / 3


@pytest.mark.parametrize("retention", [2, 180 * DAY])
@pytest.mark.parametrize("time", [{}, {"time": LONG_AGO}])
def test_nodes_that_age_while_the_graph_runs_all_expire(retention, time):
    engine = Engine(Settings(retention=f"{retention}s"))
    load(engine, live(1_000, **time), 1_000)
    tick_until_idle(engine, NOW + retention + 3)
    assert sizes(engine) == (0, 0)


def test_a_shorter_retention_expires_what_its_preview_said(monkeypatch):
    monkeypatch.setattr("time.time", lambda: NOW)
    engine, changes = replayed(NOW), {"retention": "50d", "default_label": {"label": "ok", "after": "25d"}}
    preview = engine.read(Event("preview", args={"settings": changes}))
    configure(engine, **changes)
    assert sizes(engine) == (preview["nodes"] - preview["expiring"], 0) == (207 + 52, 0)  # orders and cards
    assert engine.read(Event("status"))["labelled"] == preview["defaulting"] == 100


def test_only_resume_lets_held_nodes_go(holding):
    for retention in ("10d", None, "180d"):
        configure(holding, retention=retention)
    assert "expired" not in load(holding, history())[0]
    engine = copied(holding)
    assert (sizes(engine), engine.wanted(NOW)) == ((766, 750), None)
    send(engine, "resume")
    tick_until_idle(engine)
    assert sizes(engine) == (16, 0)


def test_later_nodes_age_as_usual(holding):
    tick_until_idle(holding, NOW + 180 * DAY + 1)
    assert sizes(holding) == (750, 750)


def test_a_held_card_outlives_its_orders_and_a_deleted_nodes_place_is_not_held(holding):
    send(holding, "delete", nodes=[f"order-{i}" for i in range(4)])
    load(holding, timed([NOW] * 4, "new"))
    assert sizes(holding) == (766, 746)


def test_held_nodes_get_the_default_label():
    engine = replayed(default_label={"label": "ok", "after": "60d"})
    assert label(engine, "order-599") is None
    load(engine, live(8))
    assert (label(engine, "order-599"), label(engine, "live-0")) == ("ok", None)


@pytest.mark.parametrize(("wait", "expected"), [(1, (40, 0)), (3, (40, 40))])
def test_an_import_is_held_if_it_is_past_the_retention(wait, expected):
    engine = Engine(Settings(retention="2s"))
    load(engine, live(20))
    engine = copied(engine)
    engine.write(Event("imported"), NOW + wait)
    tick_until_idle(engine, NOW + wait)
    assert sizes(engine) == expected
