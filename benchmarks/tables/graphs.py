"""Gives a benchmark its graphs: in a service that it starts, in a running one, or in its own process."""

import argparse
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocgl.client import Client
from ocgl.local import LocalGraph
from tests import processes

Graph = Client | LocalGraph


def command_line(description: str | None, tables: bool = True, local: bool = True) -> argparse.ArgumentParser:
    """Returns a parser with the arguments that the commands share."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if tables:
        parser.add_argument("folder", type=Path, help="with tables.json; see benchmarks/tables/table.py")
        parser.add_argument("tables", nargs="*", help="by default, all of them")
    parser.add_argument("--learner", help="by default, that of a new graph")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--url", help="a running service; by default, the benchmark starts one")
    if local:
        where.add_argument("--local", action="store_true", help="keep the graphs in this process")
    return parser


@contextmanager
def service_url(args: argparse.Namespace) -> Iterator[str | None]:
    """Yields the address of the service to use, or None for `--local`."""
    if args.url or vars(args).get("local"):
        yield args.url
    else:
        with tempfile.TemporaryDirectory() as folder, processes.serve(folder) as service:
            yield service.url


@contextmanager
def new_graph(url: str | None, learner: str | None) -> Iterator[Graph]:
    """Yields an empty graph, and drops it afterwards. Its name is new, so no stored graph is touched."""
    graph = Client(url, f"benchmark-{uuid.uuid4().hex[:12]}") if url else LocalGraph(device="cpu")
    graph.create(**({"learner": learner} if learner else {}))
    try:
        yield graph
    finally:
        graph.drop()
