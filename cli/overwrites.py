"""Finds what loading a table would destroy in a graph that has nodes, and asks before that happens."""

from itertools import compress

from ocgl.cli.consent import confirm
from ocgl.cli.display import progress
from ocgl.cli.stored import LabelChanges, StoredNodes
from ocgl.client import Client, Status
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import seconds
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.table import Table

_VECTORS_COMPARED = 1_000  # each takes a request


def check_overwrites(client: Client, status: Status, table: Table, merge: bool, yes: bool) -> LabelChanges:
    """Compares the table with the graph before anything is sent. Returns how the labels will change."""
    stored = StoredNodes(client, status)
    changes, aged, with_gaps = LabelChanges(stored), 0, dict[str, list[int]]()
    retention = status["settings"]["retention"] if table.roles.column("time") else None  # type: ignore[index]
    relabels = status["labelled"] and any(label is not None for label in table.labels)
    merges_vectors = merge and table.layout.size
    if not (retention or relabels or merges_vectors):
        return changes
    with progress("Comparing", table.rows) as advance:
        for chunk in table.chunks():
            ids = table.ids(chunk)
            if relabels:
                labels = table.labels_of(chunk)
                given = [label is not None for label in labels]
                changes.count(list(compress(ids, given)), list(compress(labels, given)))
            if retention:
                too_old = table.times(chunk, "time") < status["clock"] - seconds(retention)
                aged += sum(stored.has(list(compress(ids, too_old)))) if too_old.any() else 0
            if merges_vectors and len(with_gaps) < _VECTORS_COMPARED and (gaps := _gaps(table, chunk)):
                with_gaps.update(compress(gaps.items(), stored.has(list(gaps))))
            advance(len(ids))
    for node, places in list(with_gaps.items())[:_VECTORS_COMPARED]:
        _check_nothing_dropped(client, node, places)
    consequences = []
    if changes.is_drastic:
        consequences.append(f"overwrite {changes.describe_overwritten()}")
    if aged:
        consequences.append(f"move the time of {aged:,} stored nodes past the retention, which deletes them")
    if consequences:
        confirm(f"{table.file.name} would {' and '.join(consequences)}.", yes)
    return changes


def _gaps(table: Table, chunk: Chunk) -> dict[str, list[int]]:
    """For each node whose vector has missing values, their places in it."""
    vectors = chunk.nested.get(table.roles.column("vector") or "", ())
    gaps = {node: _missing_places(vector) for node, vector in zip(table.ids(chunk), vectors, strict=False)}
    return {node: places for node, places in gaps.items() if places}


def _missing_places(vector: object) -> list[int]:
    """Takes a vector in either of the API's spellings: a list, or `indices` and `values`."""
    if isinstance(vector, dict):
        entries = zip(vector["indices"], vector["values"], strict=True)
        return [place for place, value in entries if value is None or value != value]
    values = vector if isinstance(vector, list | tuple) else ()
    return [place for place, value in enumerate(values) if value is None or value != value]


def _check_nothing_dropped(client: Client, node: str, missing: list[int]) -> None:
    """A vector is stored whole, so a missing value in it would erase the stored one."""
    vector = client.node(node)["features"]
    if vector is not None and set(missing).difference(_missing_places(vector)):
        raise Refused(
            f"The vector of {quoted(node)} lacks values that the graph has stored; "
            "fill them in, or pass --replace-features."
        )
