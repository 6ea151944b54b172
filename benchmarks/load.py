"""Times `ocgl load` against sending the same nodes as ready-made binary events. Both end with a flush.

python -m benchmarks.load [ROWS] [csv|parquet|jsonl]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import duckdb
import psutil

from ocgl.client import Client
from ocgl.streams.orders import write_orders
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table import Table
from tests import processes

READING = TableOptions(time_column="time", link=["card", "device"], ignore=["label_time"])
OPTIONS = ["--time-column", "time", "--link", "card", "--link", "device", "--ignore", "label_time"]


def orders_file(folder, rows, kind):
    with (path := folder / "orders.csv").open("w") as file:
        write_orders(file, days=500, per_day=rows // 500)
    if kind != "csv":
        duckdb.sql(f"COPY (FROM '{path}') TO '{(path := path.with_suffix(f'.{kind}'))}'")
    return path


def binary(url, path):
    """Return the seconds that the file's events take to send and flush once they are made, and an empty remark."""
    table = Table(str(path), READING)
    table.check()
    events = list(map(table.event, table.chunks()))
    with Client(url) as client:
        start = time.perf_counter()
        for event in events:
            client.send(event)
        client.flush()
        return time.perf_counter() - start, ""


def command(url, path):
    """Return the seconds that `ocgl load` takes, and a remark on its own processor time and memory."""
    start, memory = time.perf_counter(), 0
    load = psutil.Popen([*processes.OCGL, "load", path, "--url", url, *OPTIONS], stdout=subprocess.DEVNULL)
    while load.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory, work = max(memory, load.memory_info().rss), sum(load.cpu_times()[:2])
        time.sleep(0.05)
    assert load.returncode == 0
    return time.perf_counter() - start, f"; the command {work:.1f} s and at most {memory / 2**20:.0f} MiB"


def main(rows=1_000_000, kind="csv"):
    rows, seconds = int(rows), {}
    with tempfile.TemporaryDirectory() as folder:
        path = orders_file(Path(folder), rows, kind)
        for way in (binary, command):
            with tempfile.TemporaryDirectory() as home, processes.serve(home) as service:
                seconds[way], used = way(service.url, path)
                work = sum(
                    sum(child.cpu_times()[:2]) for child in psutil.Process(service.popen.pid).children()
                )
            print(f"{way.__name__}: {seconds[way]:.1f} s, {rows / seconds[way]:,.0f} rows a second")
            print(f"  processor time: the service {work:.1f} s{used}", flush=True)
    print(f"ocgl load is {seconds[binary] / seconds[command]:.0%} as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
