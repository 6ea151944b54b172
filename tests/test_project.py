"""The README, the committed description and the package say and hold what they should."""

import json
import re
import subprocess
import sys
import tomllib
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
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_folder_of_source_is_packaged():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {
        file.parent.relative_to(ROOT)
        for top in setup["package-dir"].values()
        for file in (ROOT / top).rglob("*.py")
    }
    assert {".".join(["ocgl", *folder.parts]) for folder in folders} == set(setup["packages"])


@pytest.mark.parametrize("module", ["ocgl.cli.main", "ocgl.client", "ocgl.service.api"])
def test_the_command_the_client_and_the_api_start_without_torch(module):
    check = f"import sys, {module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check], check=False).returncode == 0
