"""Every example in a docstring runs, and prints what it says. So do the scripts in `examples/`."""

import doctest
import importlib
import re
import runpy
import tomllib
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
MODULES = [
    ".".join(["ocgl", *file.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")
    for folder in FOLDERS
    for file in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in file.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_run(name, service, monkeypatch, tmp_path):
    monkeypatch.setenv("OCGL_URL", service.url)
    monkeypatch.chdir(tmp_path)
    before = set(service.http.get("/v1/graphs").json()["graphs"])
    results = doctest.testmod(importlib.import_module(name), extraglobs={"url": service.url})
    for graph in set(service.http.get("/v1/graphs").json()["graphs"]) - before:
        service.http.delete(f"/v1/graphs/{graph}")
    assert results.attempted
    assert not results.failed


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    """Runs a script of `examples/` in the test's folder, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_risk_example_finds_fraud_before_its_chargeback_and_notices_a_broken_feed(run_example):
    desk = run_example("risk.py")
    assert len(desk["checked"]) < 0.05 * len(desk["recent"])
    assert desk["found"]["the desk"] > max(0.8, desk["found"]["the largest orders"] + 0.3)
    assert set(desk["sources"]) == {"alert on arrival", "alert after another order's label", "review queue"}
    assert desk["decision"]["label"] == "ok"
    assert desk["decision"]["confidence"] >= 0.8
    assert (desk["drifting_before"], desk["drifting"]) == ([], ["amount"])


def test_the_catalogue_example_accepts_what_is_right_and_leaves_the_rest_to_review(run_example):
    example = run_example("catalogue.py")
    assert example["as_plain_text"](pd.Series(["=1+1", "\t@a", "a=b"])).tolist() == ["'=1+1", "'\t@a", "a=b"]
    truth = pd.Series(example["truth"])
    sheet = pd.read_csv("catalogue.csv", index_col="id")
    assert sorted(sheet.index) == sorted(truth.index)
    assert sheet["status"].iloc[0] == "to review"
    right = (sheet["label"] == truth[sheet.index]).groupby(sheet["status"])
    assert (right.size()["labelled"], right.mean()["labelled"]) == (400, 1)
    assert right.size()["accepted"] > 0.4 * len(truth)
    assert right.mean()["accepted"] > 0.97 > 0.85 > right.mean()["to review"]


def test_the_research_example_compares_its_own_method_and_writes_its_files(run_example, tmp_path):
    result = run_example("research.py")["result"]
    bare, er, focal, _ = result.rows
    assert bare["af"] < -30
    assert min(er["aa"], focal["aa"]) > bare["aa"] + 20
    assert er["aaa"] != focal["aaa"]
    assert {file.suffix for file in tmp_path.iterdir() if file.stat().st_size} == {
        ".csv",
        ".tex",
        ".html",
        ".pdf",
    }


def test_the_examples_import_only_what_the_docs_show():
    def imports(files):
        text = "".join(file.read_text() for file in files)
        found = re.findall(r"^from (ocgl\S*) import (.+)", text, re.M)
        return {(module, name) for module, names in found for name in names.split(", ")}

    assert set() < imports(ROOT.glob("examples/*.py")) <= imports(ROOT.glob("docs/*.md"))
