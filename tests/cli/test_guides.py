"""The code in the guides, run as it is written."""

import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from ocgl.client import Client
from ocgl.streams.orders import orders

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def follow(service, tmp_path, monkeypatch):
    """Gives the page's variables, and under `printed` what its code printed.

    `edit` may change each block of code before it is run.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCGL_URL", service.url)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(page, edit=lambda code: code):
        variables = {"printed": ""}
        for language, code in re.findall(
            r"^```(sh|python)\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S
        ):
            if language == "sh":
                variables["printed"] += subprocess.check_output(["sh", "-ec", edit(code)], text=True)
            else:
                with redirect_stdout(io.StringIO()) as output:
                    exec(edit(code), variables)
                variables["printed"] += output.getvalue()
        print(variables["printed"])
        return variables

    before = set(Client(service.url).graphs())
    yield run
    for name in set(Client(service.url).graphs()) - before:
        Client(service.url, name).drop()


def without_figures(text):
    """Returns a text's lines with every number replaced, since dates and scores vary from run to run."""
    return {" ".join(re.sub(r"\d[\d,.]*", "0", line).split()) for line in text.splitlines()}


def test_tutorial_goes_from_a_backtest_to_a_challengers_verdict(follow):
    page = follow("tutorial.md")
    printed, shop = page["printed"], page["shop"]
    shown = re.findall(r"^```text\n(.*?)^```", (DOCS / "tutorial.md").read_text(), re.M | re.S)
    assert without_figures("".join(shown)) - without_figures(printed) == {"..."}

    linked, alone = re.search(r"average precision on arrival +([\d.]+)% +([\d.]+)%", printed).groups()
    assert float(linked) > 50 > 20 > float(alone)
    precision, recall = re.search(r"0\.2 or more +\S+ +([\d.]+)% +([\d.]+)%", printed).groups()
    assert float(precision) > 60
    assert float(recall) > 40

    assert "Loaded 14,600 rows" in printed
    assert max(page["first"], page["second"]) < page["THRESHOLD"]

    queue = re.findall(r"^(order-\d+) +[\d.]+ +fraud", printed, re.M)
    frauds = {order["id"] for day in list(orders(365, 40))[-60:] for order in day if order["fraud"]}
    assert len(frauds.intersection(queue)) == 3

    alert = page["alert"]
    assert (alert["id"], alert["cause"]) == ("new-2", "new-1")
    assert alert["probability"] > 0.5
    assert alert["decision"]["confidence"] == pytest.approx(1 - page["second"], abs=1e-4)
    assert page["why"]["reasons"][0]["value"] == "device:d-new"

    assert re.search(r"challenger is +worse\n +log loss .*\n.* of 2,400 predictions", printed)
    assert shop.status()["challenger"] is None


def test_a_program_that_posts_neighbors_after_loading_links_scores_alike(follow):
    def as_neighbors(code):
        code = re.sub(r'"links": {"card": (.*), "device": (.*)},', r'"neighbors": [\1, \2],', code)
        assert '"links"' not in code
        return "" if re.search("ocgl evaluate|ocgl review|challenger|graphs show", code) else code

    page = follow("tutorial.md", as_neighbors)
    assert max(page["first"], page["second"]) < page["THRESHOLD"] < 0.5 < page["alert"]["probability"]
    assert sorted(page["shop"].node("new-2")["neighbors"]) == ["card:c-2", "device:d-new"]


def test_payments_gain_from_links_and_do_not_decay(follow):
    page = follow("payments.md")
    linked, unlinked = map(np.array, page["precision"].values())
    assert (linked > unlinked + 0.3).all()
    assert linked[-1] > linked[0] - 0.1
    status = Client(graph="linked").status()
    assert status["nodes"] - status["featureless"] == pytest.approx(180 * 50, abs=100)
    assert status["labelled"] == pytest.approx(120 * 50, abs=100)


def test_marketplace_changes_its_classes_while_queries_go_on(follow):
    page = follow("marketplace.md")
    status, answers = page["status"], page["answers"]
    assert len(answers) > 10
    assert all(answer["confidence"] for answer in answers)
    assert len(status["classes"]) == 280
    assert "oak seating" in status["classes"]
    assert not page["changes"].keys() & set(status["classes"])
    assert (status["settings"]["options"], status["relearning"]) == ({"half_life": 5_000}, None)
    assert np.mean(page["after"][:4]) > np.mean(page["before"][-4:]) - 0.05
    assert np.mean(page["after"][-4:]) > 0.8


def test_client_page_runs(follow):
    page = follow("client.md")
    assert page["reply"]["predictions"][0]["label"] == "fraud"
    assert page["scores"]["id"].tolist() == ["order-4", "order-5"]
    assert [reply["predictions"][0]["id"] for reply in page["replies"]] == ["order-4", "order-5"]
    copied, served = (page[name].predict("order-5")["predictions"][0] for name in ("copy", "shop"))
    assert copied == pytest.approx(served, abs=1e-3)
