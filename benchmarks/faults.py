"""Kills the API, the worker, Redis or all of them under load, and compares with an unbroken run.

python -m benchmarks.faults --kills 200
"""

import itertools
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import typer

from benchmarks import markdown
from tests import processes
from tests.traffic import KINDS, Comparison, Traffic

VICTIMS = ("api", "worker", "redis", "all")
# When to kill. At "records" a checkpoint stores feature records, and at "trim" the log is trimmed.
MOMENTS = ("random", "refresh", "records", "checkpoint", "trim", "relearning", "deletion")
# The key and the command that Redis announces when a moment has come.
_NOTIFICATIONS = {
    "records": ("records", b"hset"),
    "checkpoint": ("pieces", b"hset"),
    "trim": ("log", b"xtrim"),
    "deletion": ("meta", b"del"),
}
_DOOMED = "/v1/graphs/doomed"


def _bring_about(moment: str, traffic: Traffic, redis: processes.Redis, rng: random.Random) -> None:
    """Make the service enter one of the `MOMENTS`, and return as that begins."""
    http = traffic.apis[0].http
    if moment == "relearning":
        traffic.change_settings()
    elif moment == "refresh":
        traffic.request("POST", "/flush?wait=false")
        time.sleep(rng.uniform(0, 0.03))
    elif moment in _NOTIFICATIONS:
        key, command = _NOTIFICATIONS[moment]
        graph = "doomed" if moment == "deletion" else traffic.name
        if moment == "deletion":
            http.post(_DOOMED + "/nodes", json={"nodes": [{"id": 1, "features": [1], "label": 1}]})
            http.post(_DOOMED + "/flush?wait=false")
        with redis.client.pubsub() as notifications, ExitStack() as later:
            notifications.subscribe(f"__keyspace@0__:ocgl:{{{graph}}}:{key}")
            notifications.get_message(timeout=10)
            if moment == "deletion":
                connection = later.enter_context(traffic.apis[0].connect())
                connection.sendall(f"DELETE {_DOOMED} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            for _ in range(100):
                if moment != "deletion":
                    traffic.request("POST", "/flush?wait=false")
                while notification := notifications.get_message(timeout=1):
                    if notification["data"] == command:
                        return
            raise TimeoutError(f"no {moment} came")


def run(
    folder: Path, kills: Sequence[tuple[str, str]], seed: int
) -> tuple[dict[Traffic, Comparison], dict[str, list[float]]]:
    """Return each graph's comparison, and the seconds from each kill until every graph had answered a write."""
    rng, recoveries = random.Random(seed), defaultdict(list)
    with ExitStack() as stack:
        # A small log is rewritten often, and a small cache makes the worker read records from the store.
        options = "--notify-keyspace-events", "Kght", "--auto-aof-rewrite-min-size", "8mb"
        redis = stack.enter_context(processes.Redis(folder, *options))
        worker = stack.enter_context(processes.worker(folder, redis.url, "--threads", 1, "--cache-memory", 1))
        api = stack.enter_context(processes.api(folder, redis.url).ready())
        graphs = [Traffic([api], redis.url, kind, kind, seed) for kind in KINDS]
        for traffic in graphs:
            traffic.step(3)
            traffic.request("POST", "/flush")  # so that every recovery begins with a checkpoint
            traffic.start(pause=0.05)
        for victim, moment in kills:
            time.sleep(rng.uniform(0.5, 1.5))
            _bring_about(moment, rng.choice(graphs), redis, rng)
            chosen = {"redis": [redis], "worker": [worker], "api": [api], "all": [redis, worker, api]}[victim]
            for process in chosen:
                process.popen.kill()
            killed_at = time.monotonic()
            for process in chosen:
                process.popen.wait()
                process.start()
            processes.wait_until(lambda at=killed_at: all(traffic.answered_since(at) for traffic in graphs))
            recoveries[victim].append(time.monotonic() - killed_at)
        for traffic in graphs:
            traffic.stop()
            traffic.step(5)  # the last flush would hide a recovery that went wrong
        assert api.http.delete(_DOOMED).status_code in (204, 404)
        comparisons = {traffic: traffic.compare() for traffic in graphs}
        assert not redis.client.keys("ocgl:{doomed}*"), "a deleted graph left keys behind"
        for process in (api, worker):
            said = process.log.read_text()
            assert '"level":"error"' not in said and "Traceback" not in said, said
        return comparisons, recoveries


def main(kills: int = 200, seed: int = 0) -> None:
    plan = list(itertools.islice(itertools.cycle(itertools.product(VICTIMS, MOMENTS)), kills))
    random.Random(seed).shuffle(plan)
    with tempfile.TemporaryDirectory() as folder:
        comparisons, recoveries = run(Path(folder), plan, seed)
    markdown.head("Graph", "Acknowledged", "Lost", "Compared", "Other label", "Largest gap in confidence")
    for traffic, found in comparisons.items():
        counts = len(traffic.acknowledged), len(found.lost), found.compared, found.other_label
        markdown.row(traffic.name, *(f"{count:,}" for count in counts), f"{found.confidence_gap:.7f}")
    markdown.head("Killed", "Times", "Median seconds until all graphs answer", "Longest")
    for victim, seconds in sorted(recoveries.items()):
        markdown.row(victim, len(seconds), f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}")
    if differing := {traffic.name: found for traffic, found in comparisons.items() if not found.same}:
        raise SystemExit(f"These differ from an unbroken run: {differing}")


if __name__ == "__main__":
    typer.run(main)
