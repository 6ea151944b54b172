"""`ocgl evaluate`, from its arguments to its table, JSON and report."""

import json
import re
from pathlib import Path

import pytest
import typer

from ocgl.cli.main import app
from ocgl.model.learners import learner_class
from ocgl.schema.errors import Refused
from ocgl.streams.orders import write_orders

DATASET = "synthetic:nodes=600,features=16,classes=4"
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/learners.md").read_text(), re.S
)


@pytest.fixture
def evaluate(capfd):
    def printed(words):
        typer.main.get_command(app)(["evaluate", *words.split()], standalone_mode=False)
        return capfd.readouterr().out

    return printed


def test_json_is_one_object_with_the_means_first(evaluate):
    row = json.loads(evaluate(f"{DATASET} --learner er --option hidden=8 --fanout all --seeds 2 --json"))
    assert list(row)[:4] == ["learner", "aa", "af", "aaa"]
    assert (row["settings"]["fanout"], row["settings"]["options"]["hidden"]) == ("all", 8)
    assert [run["seed"] for run in row["runs"]] == [0, 1]


def test_the_table_says_when_validation_was_less_frequent(evaluate):
    words = "--learner slda --learner offline --learner er-degree --option epochs=5 --anytime-every 3"
    heading, *rows, caption = evaluate(f"{DATASET} {words}").splitlines()
    assert heading.split()[:5] == ["Learner", "Batch", "AA", "AF", "AAA"]
    assert [row.split()[0] for row in rows] == ["slda", "offline", "er-degree"]
    assert "every 3 batches" in caption
    assert "AAA" not in evaluate(f"{DATASET} --learner slda --anytime-every 1000")


def test_two_classes_get_an_auc_and_an_override_beats_the_preset(evaluate):
    words = "--preset ocgl-8 --learner er --no-tune --seeds 1 --batch-size 20 --order time --json"
    row = json.loads(evaluate(f"synthetic:nodes=400,classes=2 {words}"))
    assert row["auc"] > 80
    assert (row["settings"]["fanout"], row["settings"]["batch_size"]) == (5, 20)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Give a data set"),
        ("synthetic --learner sgd", "no learner 'sgd'"),
        ("synthetic --learner er --option rate=1", "no option 'rate'; use one of: backbone"),
        ("synthetic --learner er --option lr=-1", "lr: Input should be greater than 0"),
        ("synthetic --fanout 0", "--fanout takes a number"),
        ("synthetic --preset table", "no preset 'table'"),
        ("synthetic --protocol task --order random", "needs --order class"),
        ("synthetic --protocol task --classes-per-task 1", "--classes-per-task 2 or more"),
        ("orders.csv --jobs 2", "--jobs is for the papers' protocols"),
        ("orders.csv --runs saved", "--runs is for the papers' protocols"),
        ("synthetic --learner missing.py:Mine", "no file 'missing.py'"),
        ("synthetic --report /missing/page.html", "a folder that exists"),
        ("synthetic --report table.tex", "an HTML page, not a '.tex' file"),
        ("synthetic --order random --classes-per-task 3", "--classes-per-task needs --order class"),
        ("synthetic --learner er --no-tune --tune-limit 3", "--tune-limit or --no-tune"),
        ("synthetic --tune", "no options left to tune"),
        ("synthetic --learner joint --fanout 5", "no use for --fanout"),
        ("synthetic --learner offline --batch-size 5", "no use for --batch-size"),
        ("synthetic --protocol task --learner er --anytime-every 2", "no use for --anytime-every"),
        ("orders.csv --order random --label-time-column known", "labels can't wait for their times"),
        ("synthetic --retention 9d", "--retention is for a table of your own"),
        ("synthetic --amount value", "--amount is for a table of your own"),
        ("synthetic --link card", "--link is for a table of your own"),
        ("synthetic --predictions scores.csv", "--predictions is for a table of your own"),
        ("synthetic --table scores.xlsx", "end its name in .csv or .tex"),
        ("orders.csv --table a.csv --predictions a.csv", "a file of their own"),
        ("orders.csv --after 60d", "--default-label and --after go together"),
        ("orders.csv --retention 6m", "ambiguous"),
        ("synthetic:nodes=2", "too few labelled nodes"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(evaluate, words, cause):
    with pytest.raises(Refused, match=cause):
        evaluate(words)


@pytest.mark.parametrize(("example", "name"), [(0, "NearestMean"), (1, "Focal")])
def test_the_docs_learners_run_from_a_file_in_the_evaluator_only(evaluate, tmp_path, example, name):
    (tmp_path / "mine.py").write_text(EXAMPLES[example])
    learner = f"{tmp_path}/mine.py:{name}"
    assert (
        json.loads(evaluate(f"{DATASET} --learner {learner} --order random --batch-size 10 --json"))["aa"]
        > 65
    )
    with pytest.raises(Refused, match="no learner"):
        learner_class(learner)
    with pytest.raises(Refused, match="defines nothing named 'Other'"):
        evaluate(f"{DATASET} --learner {tmp_path}/mine.py:Other")


def test_an_installed_package_adds_a_learner(tmp_path, monkeypatch):
    (tmp_path / "nearest.py").write_text(EXAMPLES[0])
    (package := tmp_path / "nearest-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: nearest\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[ocgl.learners]\nnearest-mean = nearest:NearestMean\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert learner_class("nearest-mean").__name__ == "NearestMean"


def test_the_report_shows_every_figure_and_loads_nothing_else(evaluate, tmp_path, browser):
    file, report = tmp_path / "<b>$^$.py", tmp_path / "report.html"
    file.write_text(EXAMPLES[0])
    learners = f"--learner sea-er --learner {file}:NearestMean --option epochs=5 --option hidden=8"
    evaluate(f"{DATASET} --protocol task {learners} --report {report}")
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert page.locator("td:first-child").all_inner_texts() == ["sea-er", f"{file}:NearestMean"]
    assert page.locator("th").all_inner_texts()[2:4] == ["ATP", "ATF"]
    assert page.locator("dt").all_inner_texts() == page.locator("th").all_inner_texts()[2:]
    meanings = [text.partition(":")[0] for text in page.locator("dd").all_inner_texts()]
    assert meanings[:3] == ["Average accuracy", "Average forgetting", "Average anytime accuracy"]
    assert (
        page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 300)")
        == [True] * 7
    )


def test_a_few_mistyped_labels_leave_the_rare_classs_scores_standing(evaluate, tmp_path):
    with (clean := tmp_path / "clean.csv").open("w") as file:
        write_orders(file, 120, 40, 0)
    (mistyped := tmp_path / "mistyped.csv").write_text(clean.read_text().replace(",fraud,", ",Fraud,", 1))
    options = "--link card --link device --time-column time --ignore label_time --json"
    expected, found = (json.loads(evaluate(f"{path} {options}")) for path in (clean, mistyped))
    assert found["rare_class"] == "fraud"
    assert found["auc_on_arrival"] == pytest.approx(expected["auc_on_arrival"], abs=5)
    assert len(found["thresholds"]) == len(expected["thresholds"])
