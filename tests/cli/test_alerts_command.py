"""Alerts from a running service, through the command and the clients."""

import asyncio
import json
import subprocess
import sys
import time

from ocgl.client import AsyncClient
from tests import processes

RISKY = {"amount": 900}


def test_a_load_raises_none_and_live_nodes_reach_every_consumer(ocgl, client, service, graph, tmp_path):
    rows = [f"{i},{[10, 900][i % 2] + i % 7},{['ok', 'fraud'][i % 2]}" for i in range(60)]
    (tmp_path / "old.csv").write_text("\n".join(["id,amount,label", *rows]))
    (tmp_path / "open.csv").write_text("id,amount\nloaded,900\n")
    ocgl("load", "old.csv")
    assert "'fraud' above 0.2" in ocgl("graphs", "set", "--watch", "fraud", "--above", 0.2)
    ocgl("load", "open.csv")
    assert client.node("loaded")["decision"]["label"] == "fraud" and ocgl("alerts") == ""
    began = time.monotonic()
    assert client.alert_page(wait=0.3)["alerts"] == [] and time.monotonic() - began >= 0.3

    async def first_alert():
        async with AsyncClient(service.url, graph) as other:
            waiting = asyncio.ensure_future(anext(other.alerts(follow=True)))
            await other.add({"id": "a", "features": RISKY})
            return await asyncio.wait_for(waiting, 20)

    alert = asyncio.run(first_alert())
    assert alert["id"] == "a" and json.loads(ocgl("alerts")) == alert
    command = [sys.executable, "-m", "ocgl.cli.main", "alerts", "--follow", "--after", alert["cursor"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            for name in "bc":
                client.add({"id": name, "features": RISKY})
                assert json.loads(following.stdout.readline())["id"] == name
        finally:
            following.kill()
    path = f"/v1/graphs/{graph}/alerts"
    statuses = [
        service.http.get(f"{path}?{query}").status_code for query in ("after=1-5", "after=x", "wait=99")
    ]
    assert statuses == [410, 422, 422]
    assert "To go on" not in ocgl("alerts", "--after", "1-5", status=1)
    assert "go together" in ocgl("graphs", "set", "--watch", "fraud", status=1)
    assert "--above takes" in ocgl("graphs", "set", "--watch", "fraud", "--above", "20", status=1)
    assert "give --graph" in ocgl("alerts", "--graph", f"{graph}x", status=1)
    ocgl("graphs", "set", "--watch", "off")
    assert client.status()["settings"]["watch"] is None


def test_a_follower_waits_out_an_outage_and_after_an_error_says_where_to_go_on(
    client, service, graph, tmp_path
):
    client.create(watch={"label": "fraud", "above": 0.5})
    client.add(["low", "high"], [[0.0, 1.0], [9.0, 0.0]], labels=["ok", "fraud"])
    client.add(["before"], [[9.0, 0.0]])
    with processes.api(tmp_path, f"unix://{service.log.parent}/data/redis.sock") as api:
        command = [*processes.OCGL, "alerts", "--follow", "--url", api.url, "--graph", graph]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as following:
            try:
                assert json.loads(following.stdout.readline())["id"] == "before"
                api.stop()
                assert (
                    following.stderr.readline()
                    == f"{api.url} is unavailable. Trying again until it is back.\n"
                )
                client.add(["during"], [[9.0, 0.0]])
                api.start()
                alert = json.loads(following.stdout.readline())
                assert alert["id"] == "during"
                client.drop()
                printed, notes = following.communicate(timeout=60)
            finally:
                following.kill()
    assert (following.returncode, printed) == (1, "")
    advice, error = notes.splitlines()
    assert advice == f"To go on from here, give --after {alert['cursor']}" and "There is no graph" in error
