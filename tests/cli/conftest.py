import os
import subprocess

import pytest

from ocgl.client import Client
from tests.processes import OCGL


@pytest.fixture
def ocgl(service, graph, tmp_path):
    """Runs the command on the test's graph, in the test's folder. `notes` is its last standard error."""

    def run(*words, status=0, stdin=b""):
        environment = os.environ | {"OCGL_URL": service.url, "OCGL_GRAPH": graph}
        done = subprocess.run(
            [*OCGL, *map(str, words)], input=stdin, capture_output=True, cwd=tmp_path, env=environment
        )
        assert done.returncode == status, done.stderr.decode()
        assert b"Traceback" not in done.stderr
        run.notes = done.stderr.decode()
        return (done.stderr if status and not done.stdout else done.stdout).decode()

    return run


@pytest.fixture
def client(service, graph):
    with Client(service.url, graph) as client:
        yield client
