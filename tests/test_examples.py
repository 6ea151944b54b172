"""Every example in a docstring runs, and prints what it says."""

import doctest
import importlib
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
