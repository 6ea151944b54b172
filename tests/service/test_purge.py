"""A purge removes deleted data from Redis's memory and from the files of the private Redis."""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ocgl.store import private_redis, purge
from tests import processes
from tests.api import Graph
from tests.processes import wait_until

DAY = 86_400


def on_disk(folder, *addresses):
    """Return those of the addresses that occur in any file under the folder."""
    files = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    return {address for address in addresses if any(address.encode() in data for data in files)}


def customers(count, start=0, **more):
    return [
        {"id": f"kept-{i}", "features": {"mail": f"kept-{i}@example.org", "n": i}, "label": i % 2} | more
        for i in range(start, start + count)
    ]


def everywhere(address, **more):
    """Return a node that has the address as its id, its label, and the name and value of a feature."""
    features = {"mail": address, address: 1}
    return {"id": address, "features": features, "label": address, "neighbors": ["kept-1"]} | more


def run_purge(service):
    command = [*processes.OCGL, "purge", "--url", service.url]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("purge")
    with processes.serve(folder) as service:
        service.folder = folder / "data"
        yield service
    assert "Traceback" not in service.log.read_text()


def test_a_purge_removes_every_kind_of_deletion_from_the_files_while_a_client_writes(own):
    names = ("saved", "logged", "replaced", "expired", "dropped")
    saved, logged, replaced, expired, dropped = gone = [f"{name}@example.com" for name in names]
    shop, aging, whole = (Graph(own, name) for name in ("shop", "aging", "whole"))
    shop.post(
        "/nodes", nodes=[*customers(20), everywhere(saved), {"id": "x", "features": {"mail": replaced}}]
    )
    aging.post("/nodes", nodes=[everywhere(expired, time=time.time() - 9 * DAY), *customers(20)])
    whole.post("/nodes", nodes=[everywhere(dropped)])
    for graph in (shop, aging, whole):
        graph.post("/flush")
    assert run_purge(own).returncode == 0  # so they are in the base file too
    shop.post("/nodes", nodes=[everywhere(logged), {"id": "x", "features": {"mail": "none"}}])
    shop.post("/delete", nodes=[saved, logged])
    aging.expect(200, "PATCH", json={"retention": "8d"})
    wait_until(lambda: aging.send("GET", f"/nodes/{expired}").status_code == 404)
    whole.expect(204, "DELETE")
    (own.folder / "temp-rewriteaof-1.aof").write_text(saved)  # as a crash during a rewrite leaves it
    assert on_disk(own.folder, *gone) == set(gone)

    done = threading.Event()

    def write():
        for number in range(20, 100_000):
            shop.post("/nodes", nodes=customers(1, number))
            if done.is_set():
                break
        return number + 1

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            ended = run_purge(own)
        finally:
            done.set()
    assert (ended.stdout, ended.stderr) == ("What was deleted is gone from Redis's memory and files.\n", "")
    assert on_disk(own.folder, *gone, "kept-3@example.org") == {"kept-3@example.org"}
    assert (shop.status()["labelled"], shop.status()["classes"]) == (writing.result(), [0, 1])


def test_the_files_are_rewritten_unasked_within_a_day_even_across_a_restart(own):
    graph, address, stamp = Graph(own, "later"), "later@example.com", own.folder / private_redis.PURGE_STAMP
    graph.post("/nodes", nodes=[*customers(4), everywhere(address)])
    graph.post("/delete", nodes=[address])
    own.stop()
    assert on_disk(own.folder, address)
    assert purge.INTERVAL < DAY
    os.utime(stamp, (long_ago := time.time() - purge.INTERVAL - 1, long_ago))
    own.start().ready()
    wait_until(lambda: stamp.stat().st_mtime > long_ago + purge.INTERVAL)
    assert not on_disk(own.folder, address)
    assert graph.status()["labelled"] == 4


def test_a_redis_of_the_users_own_is_purged_in_memory_and_says_what_is_left(tmp_path):
    address = "own@example.com"
    with (
        processes.Redis(tmp_path, "--rdbcompression", "no", "--stream-node-max-entries", "1") as redis,
        processes.api(tmp_path, redis.url) as api,
    ):
        graph = Graph(api, "g")
        graph.post("/nodes?wait=false", 202, nodes=[*customers(4), everywhere(address)])
        graph.post("/delete?wait=false", 202, nodes=[address])
        refused = run_purge(api)
        assert refused.returncode == 1 and "'g' may remain, because no worker" in refused.stderr
        with processes.worker(tmp_path, redis.url):
            api.ready()
            assert "run BGREWRITEAOF" in run_purge(api).stdout
            assert not any(address.encode() in redis.client.dump(key) for key in redis.client.scan_iter())
        assert redis.client.info("persistence")["aof_rewrites"] == 0
