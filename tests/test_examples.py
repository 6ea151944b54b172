"""Every example in a docstring runs, and prints what it says. So do the scripts in `examples/`."""

import doctest
import importlib
import runpy
import tomllib
from pathlib import Path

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


def test_the_research_example_compares_its_own_method_and_writes_its_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(ROOT / "examples/research.py"), run_name="__main__")["result"]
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
