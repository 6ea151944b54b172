"""The README, the committed description and the package say and hold what they should."""

import ast
import json
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_readmes_curl_lines_work_as_pasted(service):
    blocks = re.findall(r"```sh\n(curl .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    script = 'curl() { command curl -sS --noproxy "*" --fail-with-body "$@" && echo; }\n' + "".join(blocks)
    script = script.replace("localhost:8000", f"localhost:{service.port}")
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    service.http.delete("/v1/graphs/shop")
    _, arrival, label, status = map(json.loads, printed.splitlines())
    assert arrival["predictions"][0]["label"] == "fraud"
    assert label == {"offset": 3, "unknown": []}
    assert (status["labelled"], status["accuracy"]) == (5, 1)


def test_the_committed_openapi_description_is_the_served_one(service):
    """To renew it: curl localhost:8000/openapi.json | python -m json.tool --indent 1 > docs/openapi.json"""
    served, committed = (
        service.http.get("/openapi.json").json(),
        json.loads((ROOT / "docs/openapi.json").read_text()),
    )

    def outline(description):
        """What doesn't depend on the versions of FastAPI and pydantic."""
        schemas = description["components"]["schemas"].values()
        return (
            {
                (path, method, *sorted(route["responses"]))
                for path, item in description["paths"].items()
                for method, route in item.items()
            },
            {name for schema in schemas for name in schema.get("properties", ())},
        )

    assert outline(served) == outline(committed)
    for item in served["paths"].values():
        for route in item.values():
            body = route.get("requestBody", {}).get("content", {}).get("application/json")
            assert route["summary"]
            assert body is None or "example" in body or body["schema"]["examples"]


def test_every_link_in_the_docs_leads_to_a_file():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_wheel_holds_every_file_of_the_source(tmp_path):
    tops = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    for top in tops:
        shutil.copytree(ROOT / top, tmp_path / top, ignore=shutil.ignore_patterns("__pycache__"))
    source = {f"ocgl/{file.relative_to(tmp_path)}" for file in tmp_path.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("ocgl/")} == source


def imported_packages(folders):
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed, extras = config["project"]["dependencies"], config["project"]["optional-dependencies"]
    providers = packages_distributions()

    def name(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    def undeclared(folders, requirements):
        outside = set(imported_packages(folders)) - sys.stdlib_module_names - {"ocgl", "tests", "benchmarks"}
        declared = set(map(name, requirements))
        return {one for one in outside if declared.isdisjoint(map(name, providers.get(one, [one])))}

    assert not undeclared(config["tool"]["setuptools"]["package-dir"].values(), needed)
    assert not undeclared(["tests", "benchmarks"], needed + extras["dev"])
    assert all(">=" in requirement for requirement in needed)


@pytest.mark.parametrize(
    ("pythons", "printed"),
    [
        (
            {"python3": "3.14 Linux x86_64 glibc-2.28", "python3.11": "3.11 Linux x86_64 glibc-2.28"},
            "python3\n",
        ),
        ({"python3": "3.15 Darwin arm64 26.1", "python3.13": "3.13 Darwin arm64 26.1"}, "python3.13\n"),
        ({"python3": "3.9 Darwin arm64 14.0", "python3.12": "3.12 Darwin arm64 14.0"}, "python3.12\n"),
        ({"python3": "3.15 Linux aarch64 glibc-2.41"}, "needs 3.11 to 3.14"),
        ({"python3": "3.12 Darwin x86_64 15.1"}, "Intel Macs"),
        ({"python3": "3.12 Darwin arm64 13.6"}, "macOS 14"),
        ({"python3": "3.12 Linux x86_64 glibc-2.26"}, "glibc 2.28"),
        ({"python3": "3.12 Linux x86_64 -"}, "glibc 2.28"),
        ({}, "No Python"),
    ],
)
def test_make_picks_a_python_that_torch_has_a_wheel_for_or_says_why_not(tmp_path, pythons, printed):
    for name, facts in pythons.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {facts}\n")
        (tmp_path / name).chmod(0o755)
    ended = subprocess.run([ROOT / ".ci/python"], env={"PATH": tmp_path}, capture_output=True, text=True)
    if printed.startswith("python"):
        assert (ended.returncode, ended.stdout) == (0, printed)
    else:
        assert (ended.returncode, ended.stdout) == (1, "") and printed in ended.stderr


@pytest.mark.parametrize("module", ["ocgl.cli.main", "ocgl.client", "ocgl.service.api.app"])
def test_the_command_the_client_and_the_api_start_without_torch(module):
    check = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check], check=False).returncode == 0


def test_torch_is_loaded_before_lightgbm_which_may_need_its_openmp_runtime():
    loading = "import sys, ocgl.model.learners.boosted.forest; names = list(sys.modules)"
    check = f"{loading}; sys.exit(names.index('lightgbm') < names.index('torch'))"
    assert subprocess.run([sys.executable, "-P", "-c", check], check=False).returncode == 0
