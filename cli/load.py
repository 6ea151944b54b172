"""`ocgl load`: a user's own files into a graph."""

import gc
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ocgl.cli.display import note, print_table, progress
from ocgl.cli.options import URL, Graph, Url, connect, reads_tables
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.reading import Reading

if TYPE_CHECKING:
    from ocgl.client import Client, Status
    from ocgl.schema.event import Event
    from ocgl.streams.table import Table

_SHOWN = 40  # columns
_TWINS = 5
_STYLES = {",": " with a decimal comma", "day": ", day first", "month": ", month first"}


@reads_tables
def load(
    nodes: Annotated[
        str, Argument(help="CSV, TSV, Parquet or JSON Lines, also gzipped; - for standard input.")
    ],
    reading: Reading,
    url: Url = URL,
    graph: Graph = "default",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the files, show how they read, and stop.")
    ] = False,
) -> None:
    """Send a table of nodes, and perhaps one of edges, to a service."""
    with connect(url, graph) as client:
        status = None if dry_run else graph_status(client)
        types = (status and status["features"]) or {}
        table = checked_table(nodes, reading, types if isinstance(types, dict) else {})
        print_table(_described(table))
        warn(table, status["classes"] if status else (), graph)
        if dry_run:
            return
        _check_fit(table, types, graph)
        edge_file = table.edge_file
        with progress("Sending", table.rows + (edge_file.count if edge_file else 0)) as advance:
            # Edges go first, so that each label is learned with its neighbourhood.
            for event in _sent(client, edge_file.events() if edge_file else ()):
                advance(len(event.edges))
            for event in _sent(client, map(table.event, table.chunks())):
                advance(len(event.ids))
        with progress("Learning"):
            client.flush()
        status = client.status()
    print(
        f"Loaded {table.rows:,} rows. The graph {quoted(graph)} has {status['nodes']:,} nodes "
        f"({status['featureless']:,} without features), {status['edges']:,} edges and {status['labelled']:,} labels."
    )
    if len(status["classes"]) < 2:
        note(
            "Predictions need labels of two classes; see --label-column, or `ocgl graphs set --default-label`."
        )


def graph_status(client: "Client") -> "Status | None":
    return client.status() if client.graph in client.graphs() else None


def checked_table(path: str, reading: Reading, types: Mapping[str, str] | None = None) -> "Table":
    from ocgl.streams.table import Table

    gc.set_threshold(
        100_000
    )  # a chunk's rows hold no cycles, and looking for them takes a quarter of the time
    table = Table(path, reading, types)
    with progress("Checking") as advance:
        table.check(advance)
    return table


def warn(table: "Table", classes: Iterable[object] = (), graph: str = "GRAPH") -> None:
    """Of what is read as it is written, but is seldom meant so. `classes` are the graph's."""
    if table.warning:
        note(f"Warning: {table.warning}")
    labels = dict.fromkeys([*classes, *(label for label, _ in table.labels.most_common())])
    usual: dict[str, str] = {}
    twins = [
        (label, first)
        for label in labels
        if isinstance(label, str) and (first := usual.setdefault(_folded(label), label)) != label
    ]
    for label, first in twins[:_TWINS]:
        command = shlex.join(["ocgl", "graphs", "rename-class", graph, label, first])
        note(
            f"Warning: {quoted(label)} and {quoted(first)} are two classes. "
            f"If they mean one, fix the file, or after loading run: {command}"
        )
    if twins[_TWINS:]:
        note(f"Warning: {len(twins) - _TWINS:,} more labels look like another.")


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def _sent(client: "Client", events: Iterable["Event"]) -> Iterator["Event"]:
    """Reads the next event while the service works on the one before."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as sender:
        sending = None
        for event in events:
            if sending:
                sending.result()
            sending = sender.submit(client.send, event)
            yield event
        if sending:
            sending.result()


def _check_fit(table: "Table", types: Mapping[str, str] | int, graph: str) -> None:
    vectors = isinstance(types, int)
    if (vectors and table.features) or (table.layout.size and types and types != table.layout.size):
        taken = f"vectors of {types:,} values" if vectors else "named features"
        raise Refused(f"The graph {quoted(graph)} takes {taken}, unlike this file; give --graph a new name.")
    if isinstance(types, int):
        return
    for name, column in table.features.items():
        kind = "number" if column.kind == "date" else column.kind
        if (known := types.get(table.feature_name(name), kind)) != kind:
            raise Refused(
                f"{quoted(name)} is a {known} in the graph {quoted(graph)} and a {kind} here; "
                "rename the column, leave it out with --ignore, or give --graph a new name."
            )


def _described(table: "Table") -> Iterator[tuple[str, str]]:
    yield "column", "read as"
    features = 0
    for name, role in table.roles.items():
        features += role == "feature"
        if role == "label":
            classes = [(label, count) for label, count in table.labels.most_common() if label is not None]
            counts = [f"{count:,} {quoted(label)}" for label, count in classes[:5]]
            counts += [f"{len(classes) - 5:,} more classes"] * (len(classes) > 5)
            yield name, f"label: {', '.join([*counts, f'{table.labels[None]:,} without'])}"
        elif role == "link":
            yield name, f"link to nodes named {table.prefix(name)}VALUE"
        elif name not in table.guesses:
            yield name, role
        elif role != "feature" or features <= _SHOWN:
            yield name, ("" if role == "feature" else f"{role}: ") + _kind(table, name)
    if features > _SHOWN:
        rest = [name for name, role in table.roles.items() if role == "feature"][_SHOWN:]
        kinds = Counter(table.columns[name].kind if name in table.columns else "empty" for name in rest)
        yield f"{len(rest):,} more", ", ".join(f"{kind}: {count:,}" for kind, count in kinds.items())
    if table.edge_file:
        yield " - ".join(table.edge_file.ends), f"the ends of {table.edge_file.count:,} edges"


def _kind(table: "Table", name: str) -> str:
    if name not in table.columns:
        return "empty"
    column, guess = table.columns[name], table.guesses[name]
    style = _STYLES.get(column.style, "") if guess.dispute or len(guess.readings) == 1 else ""
    unit = " (sent as Unix seconds)" * (column.kind == "date" and table.roles[name] == "feature")
    return f"{column.kind}{style}{unit}, such as {quoted(guess.example)}"
