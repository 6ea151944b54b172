"""The default learner on nodes, neighbours and classes that are unlike those it has learned from."""

import numpy as np
import pandas as pd
import pytest

from ocgl.local import LocalGraph


def chance_of(label, reply):
    tops = [each["top"] for each in reply["predictions"]]
    return np.array([next(share["probability"] for share in top if share["label"] == label) for top in tops])


def reports(count, rng, prefix="report", features=True):
    """Generate sales reports by 100 sellers. One in ten is fraud, and those are a little dearer."""
    fraud = rng.random(count) < 0.1
    return [
        {
            "id": f"{prefix}-{n}",
            "features": {"amount": rng.normal() + is_fraud} if features else None,
            "neighbors": [f"seller:{rng.integers(100)}"],
            "label": "fraud" if is_fraud else "ok",
        }
        for n, is_fraud in enumerate(fraud.tolist())
    ]


def sold_by(seller, nodes, label):
    return [node | {"id": f"{node['id']}/{seller}", "neighbors": [seller], "label": label} for node in nodes]


@pytest.mark.parametrize("posted", [False, True], ids=["mentioned", "posted with a kind"])
def test_a_seller_gets_the_smoothed_shares_of_its_reports(posted):
    rng, graph = np.random.default_rng(0), LocalGraph()
    graph.add(reports(3_000, rng) + sold_by("seller:bad", reports(11, rng), "fraud"))
    graph.add(sold_by("seller:new", reports(5, rng), None))
    if posted:
        graph.add(
            [{"id": f"seller:{name}", "kind": "seller", "features": {"age": 3}} for name in ("bad", "new")]
        )
    graph.flush()
    status = graph.status()
    usual = dict(zip(status["classes"], status["class_sizes"], strict=True))["fraud"] / status["labelled"]
    reply = graph.predict(["seller:bad", "seller:new"], top_k=2, explain=True)
    assert chance_of("fraud", reply) == pytest.approx([(11 + 2 * usual) / 13, usual], abs=1e-3)
    bad = reply["predictions"][0]
    assert bad["explanation"]["score"] == pytest.approx(
        np.log(bad["confidence"] / (1 - bad["confidence"])), abs=1e-3
    )
    assert bad["explanation"]["parts"]["own_features"] == 0
    assert {each["label"] for each in bad["explanation"]["neighbors"]} == {"fraud"}


def test_where_orders_have_no_features_a_seller_is_still_told_from_an_order():
    rng, graph = np.random.default_rng(0), LocalGraph()
    graph.add(
        reports(3_000, rng, features=False) + sold_by("seller:bad", reports(11, rng, features=False), "fraud")
    )
    graph.flush()
    assert chance_of("fraud", graph.predict("seller:bad", top_k=2)) > 0.8


def test_a_new_kind_of_neighbour_says_nothing_until_a_flush_learns_what_it_says():
    rng, graph = np.random.default_rng(0), LocalGraph()
    graph.add(reports(3_000, rng))
    graph.flush()
    later = reports(600, rng, "later")
    for node in later:
        node["neighbors"].append(f"device:{node['label']}{rng.integers(5)}")
    graph.add(later)
    plain = {"id": "asked", "features": {"amount": 0.0}, "neighbors": ["seller:1"]}
    on_a_bad_device = plain | {"neighbors": ["seller:1", "device:fraud0"]}
    without, with_it = (chance_of("fraud", graph.what_if(node, top_k=2)) for node in (plain, on_a_bad_device))
    assert with_it == pytest.approx(without, abs=1e-5)
    graph.flush()
    assert chance_of("fraud", graph.what_if(on_a_bad_device, top_k=2)) > 0.5 > without


def test_where_ids_are_free_text_a_chargeback_counts_whatever_word_an_id_begins_with():
    rng, graph = np.random.default_rng(0), LocalGraph()
    names = ["".join(rng.choice(list("abcdefgh"), 6)) + "-smith" for _ in range(300)]
    nodes = reports(3_000, rng)
    for node in nodes:
        node["neighbors"] = [names[rng.integers(30) if node["label"] == "fraud" else rng.integers(30, 300)]]
    graph.add(nodes + sold_by("zoe-jones", reports(1, rng), None))
    graph.flush()
    graph.add(sold_by("xavier-jones", reports(5, rng), "fraud"))
    asked = {"id": "asked", "features": {"amount": 0.0}, "neighbors": ["xavier-jones"]}
    assert chance_of("fraud", graph.what_if(asked, top_k=2)) > 0.5


@pytest.mark.parametrize(("width", "offset"), [(3, [6, 6, 6]), (8, [0] * 7 + [8]), (16, [0] * 15 + [10])])
def test_a_far_class_with_one_label_among_thousands_gets_its_nodes_and_no_others(width, offset):
    rng, graph = np.random.default_rng(0), LocalGraph()
    labels = rng.integers(2, size=8_000)
    usual, far = (
        rng.normal(size=(8_000, width)) + 0.5 * labels[:, None],
        rng.normal(size=(501, width)) + offset,
    )
    graph.add(range(7_000), usual[:7_000], labels=labels[:7_000])
    graph.flush()
    graph.add(["first"], far[:1], labels=["far"])
    for _ in ("before a flush", "and after"):
        found, mistaken = (
            graph.what_if(range(-len(rows), 0), rows)["predictions"] for rows in (far[1:], usual[7_000:])
        )
        assert np.mean([each["label"] == "far" for each in found]) > 0.9
        assert np.mean([each["label"] == "far" for each in mistaken]) < 0.005
        graph.flush()
    answer = graph.what_if(["asked"], 0.6 * np.array([offset]), explain=True, top_k=2)["predictions"][0]
    first, second = (share["probability"] for share in answer["top"])
    assert answer["explanation"]["score"] == pytest.approx(np.log(first / second), rel=0.05)


@pytest.fixture(scope="module")
def sales(data):
    """The last 16,000 reports of the public table of sales, as nodes."""
    if not (path := data.parent / "tables" / "sales.csv.gz").exists():
        pytest.skip("there is no folder of real tables beside OCGL_DATA")
    table = pd.read_csv(path).tail(16_000).astype(object)
    return [
        {
            "id": row["id"],
            "features": {"quantity": row["quantity"], "value": row["value"]},
            "neighbors": [f"seller:{row['seller']}", f"product:{row['product']}"],
            "label": row["label"],
        }
        for row in table.where(table.notna(), None).to_dict("records")
    ]


def test_on_real_sales_a_device_changes_nothing_and_a_seller_gets_its_shares(sales):
    graph, asked = LocalGraph(), sales[12_000:13_000]
    graph.add(sales[:12_000])
    with_devices = [node | {"neighbors": [*node["neighbors"], f"device:{node['id']}"]} for node in asked]
    without, with_them = (
        chance_of("fraud", graph.what_if(nodes, top_k=2)) for nodes in (asked, with_devices)
    )
    assert 0.05 < np.mean(without >= 0.5) < 0.2
    np.testing.assert_allclose(with_them, without, atol=1e-4)
    graph.add(sales[12_000:])
    assert chance_of("fraud", graph.predict("seller:v2468", top_k=2)) > 0.8


def test_sellers_that_are_posted_with_features_and_no_kind_get_their_shares_too():
    rng, graph = np.random.default_rng(0), LocalGraph(learner="closed-form")
    graph.add(reports(3_000, rng) + sold_by("seller:bad", reports(11, rng), "fraud"))
    graph.add(sold_by("seller:new", reports(5, rng), None))
    graph.add([{"id": f"seller:{name}", "features": {"rating": 4}} for name in ("bad", "new")])
    for _ in ("before a flush", "and after"):
        bad, new = chance_of("fraud", graph.predict(["seller:bad", "seller:new"], top_k=2))
        assert bad > 0.8
        assert new == pytest.approx(0.1, abs=0.02)
        graph.flush()


def test_on_real_sales_an_order_whose_seller_has_no_profile_yet_is_not_flagged_for_it(sales):
    rng, graph = np.random.default_rng(0), LocalGraph()
    graph.add(sales[:12_000])
    known = dict.fromkeys(node["neighbors"][0] for node in sales[:13_000])
    graph.add(
        [
            {"id": name, "kind": "seller", "features": {"region": rng.choice(["N", "S", "W"])}}
            for name in known
        ]
    )
    graph.flush()
    strangers = [node for node in sales[13_000:14_500] if node["neighbors"][0] not in known]
    assert np.mean(chance_of("fraud", graph.what_if(strangers, top_k=2)) >= 0.5) < 0.1


# With the seeds 0 and 2, the three labels happen to be of one class.
@pytest.mark.parametrize(
    ("new", "labels", "seed"),
    [(5, 5_000, 0), (30, 64, 0), (100, 3, 0), (100, 3, 2), (300, 3, 0), (300, 3, 2)],
)
def test_many_useless_numbers_at_once_cost_neither_accuracy_nor_confidence(new, labels, seed):
    rng, graph = np.random.default_rng(seed), LocalGraph()

    def table(first, count, useless):
        classes = rng.integers(2, size=count)
        telling = 100 + 20 * (rng.normal(size=(count, 3)) + 1.5 * classes[:, None])
        frame = pd.DataFrame(np.hstack([telling, rng.normal(40, 12, (count, useless))])).add_prefix("x")
        return pd.concat([frame, pd.DataFrame({"id": first + np.arange(count), "label": classes})], axis=1)

    graph.add(table(0, 12_000 if labels > 64 else 4_000, 0))
    graph.flush()
    for first in range(0, labels, 500):
        graph.add(table(20_000 + first, min(labels, 500), new))
    asked = table(30_000, 1_500, new)
    for _ in ("before a flush", "and after"):
        answers = pd.DataFrame(graph.what_if(asked)["predictions"])
        assert (answers["label"] == asked["label"]).mean() > 0.88  # 0.90 is the best that can be had
        assert answers["confidence"].mean() == pytest.approx(0.9, abs=0.03)
        graph.flush()


@pytest.mark.parametrize(("wrong", "stale"), [("rare", True), ("ok", False)])
def test_a_label_that_is_taken_from_a_tiny_class_makes_the_model_due_for_a_refit(wrong, stale):
    rng, graph = np.random.default_rng(0), LocalGraph()
    graph.add(reports(3_000, rng) + sold_by("seller:1", reports(1, rng), "rare"))
    graph.add(sold_by("seller:2", reports(1, rng), wrong))
    graph.flush()
    graph.label({"report-0/seller:2": "fraud"})
    assert graph._engine.models.stale() == stale
