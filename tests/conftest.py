import os
import uuid
from pathlib import Path

import pytest

from tests import processes


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One `ocgl serve` for all tests that leave it running."""
    with processes.serve(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    path = processes.program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def graph(service):
    """The name of a graph that is deleted after the test."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    yield name
    service.http.delete(f"/v1/graphs/{name}")


@pytest.fixture(scope="session")
def data():
    """The folder of public graphs."""
    if "OCGL_DATA" not in os.environ:
        pytest.skip("OCGL_DATA doesn't name a folder with the public graphs")
    return Path(os.environ["OCGL_DATA"])
