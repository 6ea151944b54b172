"""The backtest of a user's table: its settings, its clock, its files and its figures."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
import typer

from ocgl.cli.main import app
from ocgl.evaluation import evaluate
from ocgl.evaluation.cut_offs import acceptance, review_budgets
from ocgl.evaluation.past_graph import PastGraph
from ocgl.local import LocalGraph
from ocgl.model.learners import Catalog
from ocgl.schema.errors import Refused
from ocgl.schema.settings import Settings
from ocgl.streams.tables.prediction_sheet import unescaped

HOUR, START = 3_600, 1_600_000_000


def orders(count=240, classes=("ok", "ok", "ok", "fraud")):
    """An order an hour, whose `signal` tells of its label, and whose label is known 40 hours later."""
    random = np.random.default_rng(0)
    kinds, times = random.integers(len(classes), size=count), START + HOUR * np.arange(count)
    return pd.DataFrame(
        {
            "id": [f"order-{number}" for number in range(count)],
            "signal": np.unique(classes, return_inverse=True)[1][kinds] + random.normal(0, 0.3, count),
            "amount": random.lognormal(3, 1, count).round(2),
            "card": random.integers(100, size=count),
            "label": np.array(classes)[kinds],
            "time": times,
            "label_time": times + 40 * HOUR,
        }
    )


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def printed(frame, words):
        frame.to_csv("orders.csv", index=False, lineterminator="\r\n")
        arguments = ["evaluate", "orders.csv", "--learner", "closed-form", *words.split()]
        typer.main.get_command(app)(arguments, standalone_mode=False)
        return capfd.readouterr().out

    return printed


def test_evaluate_has_every_option_with_which_a_graph_is_created():
    root = typer.main.get_command(app)
    create, backtest = (
        {name for parameter in each.params for name in parameter.opts}
        for each in (root.commands["graphs"].commands["create"], root.commands["evaluate"])
    )
    assert create - backtest == {"name", "--url", "--graph", "--yes"}


def test_each_score_is_the_one_that_a_live_graph_gave(monkeypatch):
    frame = orders(150).assign(label=lambda rows: rows["label"].where(rows["label"] == "fraud"))
    settings = {"default_label": {"label": "ok", "after": "50h"}, "retention": "90h"}
    result = evaluate(frame, "closed-form", link="card", batch_size=1, **settings)

    live, risks = LocalGraph(learner="closed-form", **settings), []
    chargebacks = frame.dropna().set_index("label_time")["id"]
    for row in frame.itertuples():
        monkeypatch.setattr("time.time", lambda row=row: float(row.time))
        live.configure(**settings)  # as a service's tick would, this lets the time pass
        node = {"id": row.id, "time": row.time, "features": {"signal": row.signal, "amount": row.amount}}
        (answer,) = live.add(node | {"links": {"card": f"card:{row.card}"}}, top_k=2)["predictions"]
        shares = {each["label"]: each["probability"] for each in answer["top"]}
        risks.append(answer["confidence"] and shares["fraud"])
        if row.time in chargebacks:
            live.label([chargebacks[row.time]], ["fraud"], times=[row.time])

    predictions = result.predictions()
    assert predictions["confidence"].notna().sum() > 90
    np.testing.assert_allclose(predictions["probability_of_fraud"], np.array(risks, float), atol=1e-3)
    assert live.status()["nodes"] - live.status()["featureless"] == 91


def test_a_row_is_not_scored_while_its_default_label_could_still_be_wrong(command):
    frame = orders().assign(label=lambda rows: rows["label"].where(rows["label"] == "fraud"))
    frame["label_time"] = frame["label_time"].where(frame["label"].notna() & (frame.index < 200))
    command(frame, "--default-label ok --after 60h --predictions scores.csv")
    scores = pd.read_csv("scores.csv")
    assert scores.index[scores["scored"]][[0, -1]].tolist() == [scores["confidence"].first_valid_index(), 179]
    assert scores["confidence"].first_valid_index() >= 60
    assert set(scores["true_label"][:180]) == {"ok", "fraud"}
    assert scores["true_label"][180:].fillna("").tolist() == frame["label"][180:].fillna("").tolist()


def test_a_pause_in_a_history_holds_no_nodes_back():
    graph = PastGraph(Settings(retention="100h"), Catalog(), "cpu")
    for hours in (range(90), range(90, 95), [95, *range(1_000, 1_020)], [1_020]):
        graph.add([{"id": hour, "time": START + hour * HOUR, "features": {"x": hour}} for hour in hours])
    assert (graph.status()["nodes"], graph.status()["held"]) == (21, 0)


def test_the_predictions_give_the_printed_scores_and_are_safe_in_a_spreadsheet(command):
    frame = orders(classes=("ok", "ok", "ok", "=1+1"))
    frame.loc[100:101, "id"] = ["@SUM(A1)", "two\r=lines"]
    report = json.loads(command(frame, "--amount amount --predictions scores.csv --json"))
    with open("scores.csv", newline="") as file:
        lines = list(csv.reader(file))
    assert not any(cell.startswith(("=", "@")) for line in lines for cell in line)
    assert [unescaped(line[0]) for line in lines[1:]] == frame["id"].tolist()

    scores = pd.read_csv("scores.csv").assign(amount=frame["amount"]).query("scored")
    assert 100 * (scores["label"] == scores["true_label"]).mean() == pytest.approx(report["on_arrival"])
    scores = scores.query("not warm_up")
    losses = scores["amount"] * (scores["true_label"] == "'=1+1")
    queue = losses[(scores["probability_of_=1+1"] * scores["amount"]).sort_values(ascending=False).index]
    least, most = (100 * queue.iloc[: len(queue) // 10 + more].sum() / losses.sum() for more in (0, 1))
    (budget,) = (each for each in report["budgets"] if each["reviewed"] == 10)
    assert budget["amount"] < least <= budget["amount_weighted"] <= most


def test_every_table_and_curve_of_cut_offs_leaves_out_the_first_quarter_and_says_so():
    frame = orders(400, classes=("fraud", "ok", "ok", "ok", "refund", "refund"))
    frame.loc[:110, "signal"] = 0  # so the first answers are poor
    result = evaluate(frame.sample(frac=1, random_state=0), "closed-form", amount="amount", batch_size=10)
    (report,), scored = result.rows, result.predictions().query("scored")
    warm_up = len(scored) // 4
    assert report["warm_up"] == warm_up
    assert scored["warm_up"].tolist() == [True] * warm_up + [False] * (len(scored) - warm_up)
    assert report["on_arrival"] == pytest.approx(100 * (scored["label"] == scored["true_label"]).mean())

    later = scored[warm_up:].merge(frame[["id", "amount"]])
    is_case, risk = (later["true_label"] == "fraud").to_numpy(), later["probability_of_fraud"].to_numpy()
    (row,) = (each for each in report["thresholds"] if each["threshold"] == 0.2)
    assert row["precision"] == pytest.approx(100 * is_case[risk >= 0.2].mean())
    assert (
        row["precision"] > 100 * scored.query("probability_of_fraud >= 0.2")["true_label"].eq("fraud").mean()
    )
    assert report["budgets"] == review_budgets(is_case, risk, later["amount"].to_numpy())
    correct = (later["label"] == later["true_label"]).to_numpy()
    assert report["acceptance"] == acceptance(correct, later["confidence"].to_numpy())
    (curve,) = result.figures()["Precision by the share accepted"].axes[0].lines
    assert curve.get_ydata()[-1] == pytest.approx(100 * correct.mean())
    assert str(result).count(f"From the last {len(later)} scored rows, after a warm-up of {warm_up}.") == 3


def test_only_an_earlier_output_is_replaced(command):
    for option in ("--predictions", "--table"):
        with pytest.raises(Refused, match=f"is not an earlier {option[2:]} file"):
            command(orders(60), f"{option} orders.csv")
    for _ in range(2):
        command(orders(60), "--predictions scores.csv --table table.tex --report report.html")


def test_a_challenger_is_one_more_model_and_the_watched_class_is_ranked(command):
    words = "--challenger-ignore signal --watch ok --above 0.33 --option votes=false --json"
    champion, challenger = map(json.loads, command(orders(), words).splitlines())
    assert champion["auc_on_arrival"] > 90 > 70 > challenger["auc_on_arrival"]
    assert (challenger["learner"], challenger["settings"]["options"]) == ("challenger", {"votes": False})
    assert champion["rare_class"] == "ok"
    assert 0.33 in [each["threshold"] for each in champion["thresholds"]]


def test_the_amount_and_a_type_of_edge_can_be_hidden_from_the_model():
    frame = orders().drop(columns="signal")
    frame["loss"] = frame["amount"] * (frame["label"] == "fraud")
    edges = pd.DataFrame({"source": frame["id"], "target": frame["label"], "type": "outcome"})
    result = evaluate(frame, "closed-form", edges=edges, amount="loss", ignore=["loss", "outcome"])
    assert result.rows[0]["auc_on_arrival"] < 70
    assert result.rows[0]["budgets"][-1]["cases_weighted"] > 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"amount": "value"}, "the frame has no column 'value'; give --amount one of"),
        ({"amount": "label"}, "takes a column of numbers"),
        ({"watch": {"label": "spam", "above": 0.2}}, "no class 'spam' to watch"),
        ({"challenger": {"ignore": ["signl"]}}, "no feature, text or link type 'signl'"),
        ({"retention": "9d", "ignore": "label_time"}, "need the rows' ages"),
        ({"default_label": {"label": "ok", "after": "60d"}}, "give a shorter --after"),
        ({"seeds": 2}, "--seeds is for the papers' protocols"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(Refused, match=cause):
        evaluate(orders(60), **arguments)


def test_budgets_and_acceptance_count_ties_fairly():
    is_case, risk = np.arange(200) < 4, np.where(np.arange(200) < 2, 0.9, 0.1)
    budgets = review_budgets(is_case, risk, np.where(np.arange(200) == 3, 97.0, 1))
    assert budgets[1] == {
        "reviewed": 1,
        "cases": 50,
        "amount": 2,
        "cases_weighted": 50,
        "amount_weighted": 98,
    }
    assert budgets[-1]["cases"] == pytest.approx(50 + 50 * 38 / 198)
    assert review_budgets(is_case, risk, np.zeros(200))[0]["amount"] is None

    correct = ~np.isin(np.arange(200), [0, 120, 121, 160, 161, *range(180, 200)])
    levels = acceptance(correct, 1 - np.arange(200) / 1_000)
    assert [level["accepted"] for level in levels] == [92, 80, 60]
    assert acceptance(~correct, np.ones(200))[0] == {"precision": 95, "accepted": 0, "confidence": None}


def test_the_report_of_many_classes_has_acceptance_and_every_curve(command, tmp_path, browser):
    frame = orders(classes=("<b>$^$", "toys", "toys", "books", "books", "books"))
    printed = command(frame, "--link card --amount amount --report report.html --table table.csv")
    assert "rows accepted" in printed
    assert pd.read_csv("table.csv")["learner"].tolist() == ["closed-form", "closed-form, features only"]
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts()[:3] == ["Thresholds", "Review budgets", "Acceptance"]
    assert "probability of '<b>$^$'" in page.locator("th").all_inner_texts()
    assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 300)") == [True] * 4


def test_a_frame_is_scored_as_its_file_is(command):
    frame = orders()
    expected = json.loads(command(frame, "--category card --json"))
    frame = frame.astype({"card": "category"}).rename(columns={"id": "order"}).set_index("order")
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True)
    result = evaluate(frame, "closed-form")
    assert result.rows[0]["auc_on_arrival"] == expected["auc_on_arrival"]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.to_csv())), result.to_frame())
