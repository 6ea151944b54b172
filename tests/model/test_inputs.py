"""The status names the inputs that have changed, and no others, without any labels."""

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.drift.inputs import WINDOW, InputWindows
from ocgl.model.graph.revisions import feature_input


class Shop:
    """Sends orders without labels, each after `change` has had its way with it."""

    def __init__(self):
        self.graph, self.rng, self.sent = (
            LocalGraph(device="cpu", learner="closed-form"),
            np.random.default_rng(0),
            0,
        )

    def order(self):
        self.sent += 1
        rng = self.rng
        features = {
            "amount": rng.lognormal(4, 1),
            "country": f"c{rng.integers(3)}",
            "gift": rng.random() < 0.2,
        }
        links = {"card": f"card:{rng.integers(500)}"}
        return {
            "id": self.sent,
            "features": features,
            "text": {"note": "word " * rng.integers(1, 9)},
            "links": links,
        }

    def send(self, count, change=lambda order: None):
        orders = [self.order() for _ in range(count)]
        for order in orders:
            change(order)
        self.graph.add(orders)
        return self.graph.status()["inputs"]


def in_cents(order):
    order["features"]["amount"] *= 100


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda order: order["features"].update(amount=None), ["amount"]),
        (in_cents, ["amount"]),
        (lambda order: order["features"].update(amount=0), ["amount"]),
        (lambda order: order["features"].update(total=order["features"].pop("amount")), ["amount", "total"]),
        (lambda order: order["features"].update(country="unknown"), ["country"]),
        (lambda order: order.pop("text"), ["note"]),
        (lambda order: order.pop("links"), ["card"]),
        (lambda order: order["links"].update(device="device:1"), ["device"]),
    ],
)
def test_a_change_shows_within_500_arrivals(change, names):
    shop = Shop()
    assert shop.send(1_001)["drifting"] == []
    assert shop.send(500, change)["drifting"] == names


def test_an_alert_ends_when_the_input_is_back_or_the_change_has_become_the_norm():
    shop = Shop()
    shop.send(8_000)
    inputs = shop.send(500, lambda order: order["features"].pop("gift"))
    assert (inputs["features"]["gift"]["missing"], inputs["features"]["gift"]["earlier_missing"]) == (1, 0)
    assert shop.send(500)["drifting"] == []
    assert shop.send(3_000, in_cents)["drifting"] == ["amount"]
    assert shop.send(2_500, in_cents)["drifting"] == []


def test_a_restored_graph_goes_on_with_the_same_figures(tmp_path):
    unbroken, resumed = Shop(), Shop()
    for shop in (unbroken, resumed):
        shop.send(1_100)
    resumed.graph.save(tmp_path / "shop.ocgl")
    resumed.graph.restore(tmp_path / "shop.ocgl", replace=True)
    assert resumed.send(150, in_cents) == unbroken.send(150, in_cents)


def test_a_vector_graph_shows_its_predicted_shares_and_its_first_link_type():
    graph = LocalGraph(device="cpu", learner="closed-form")
    graph.add(list("abcd"), [[0, 1], [1, 1], [8, 1], [9, 1]], labels=["ok", "ok", "fraud", "fraud"])
    graph.add(list(range(1_250)), [[0.5, 1]] * 1_000 + [[8.5, 1]] * 250)
    assert graph.status()["inputs"]["classes"] == [
        {"label": "ok", "share": 0, "earlier_share": 1},
        {"label": "fraud", "share": 1, "earlier_share": 0},
    ]
    graph.add([{"id": f"later {n}", "links": {"card": "card:1"}} for n in range(500)])
    assert graph.status()["inputs"]["drifting"] == ["card"]


def test_a_stationary_stream_never_drifts():
    rng, size, windows = np.random.default_rng(0), 100_000, InputWindows()
    columns = {
        "centred": rng.normal(size=size),
        "heavy": rng.standard_cauchy(size) ** 3,
        "count": rng.poisson(0.1, size),
        "category": rng.zipf(1.5, size).astype(str),
        "rare": np.where(rng.random(size) < 0.04, rng.lognormal(size=size), None),
        "sparse": np.where(rng.random(size) < 0.12, rng.lognormal(size=size), None),
    }
    rows = [
        dict(zip(columns, row, strict=True))
        for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
    scores = []
    for start in range(0, size, WINDOW):
        windows.add(WINDOW, rows[start : start + WINDOW])
        scores += [figures.drift or 0 for figures in windows.figures(map(feature_input, columns))]
    assert 0.3 < max(scores) < 1
