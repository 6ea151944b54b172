"""Schemathesis sends what the OpenAPI description allows, and what it doesn't."""

import subprocess
import sys
from pathlib import Path

from tests.api import Graph, orders


def test_no_request_gets_a_500(service, graph, tmp_path):
    Graph(service, graph).post("/nodes", nodes=orders())
    in_graph = f'"path.graph" = "{graph}"\n'
    # Each request for alerts would otherwise wait for up to a minute.
    alerts = '[[operations]]\ninclude-path-regex = "/alerts$"\n[operations.parameters]\n"query.wait" = 0\n'
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{in_graph}{alerts}{in_graph}")
    before = set(service.http.get("/v1/graphs").json()["graphs"])
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += ["--checks", "not_a_server_error,status_code_conformance", "--exclude-method", "DELETE"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "20", "--seed", "1", "--no-shrink"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    for name in set(service.http.get("/v1/graphs").json()["graphs"]) - before:
        Graph(service, name).expect(204, "DELETE")
    assert ended.returncode == 0, ended.stdout
    assert "Traceback" not in service.log.read_text()
