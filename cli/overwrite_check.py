"""Finds what loading a table would destroy in a graph that has nodes, and asks before that happens."""

from itertools import compress

from ocgl.cli.confirmation import confirm
from ocgl.cli.display import counted, progress
from ocgl.cli.label_changes import LabelChanges
from ocgl.cli.stored_nodes import StoredNodes
from ocgl.client import Client, Status
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import seconds
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.prediction_sheet import telltale_column
from ocgl.streams.tables.roles import ColumnRole
from ocgl.streams.tables.table import Table

_VECTORS_COMPARED = 1_000  # each takes a request of its own, so comparing all could outlast the load


def check_overwrites(client: Client, status: Status, table: Table, merge: bool, yes: bool) -> LabelChanges:
    """Compares a checked table with the graph before anything is sent, and returns how the labels will change.

    It asks if many labels would be overwritten, or if an older time would make a stored node expire. If features
    are to be merged, it refuses a vector whose missing values would erase stored ones.
    """
    stored = StoredNodes(client, status)
    changes = LabelChanges(stored)
    retention = status["settings"]["retention"] if table.roles.column(ColumnRole.TIME) else None  # type: ignore[index]
    relabels = status["labelled"] and any(label is not None for label in table.label_counts)
    merges_vectors = merge and table.layout.size
    if not (retention or relabels or merges_vectors):
        return changes
    expiring = 0
    stored_with_gaps: dict[str, list[int]] = {}
    with progress("Comparing", table.rows) as advance:
        for chunk in table.chunks():
            ids = table.ids(chunk)
            if relabels:
                labels = table.labels(chunk)
                has_label = [label is not None for label in labels]
                changes.count(list(compress(ids, has_label)), list(compress(labels, has_label)))
            if retention:
                too_old = table.times(chunk, ColumnRole.TIME) < status["clock"] - seconds(retention)
                if too_old.any():
                    expiring += sum(stored.has(list(compress(ids, too_old))))
            if merges_vectors and len(stored_with_gaps) < _VECTORS_COMPARED:
                gaps = _gaps(table, chunk)
                if gaps:
                    stored_with_gaps.update(compress(gaps.items(), stored.has(list(gaps))))
            advance(len(ids))
    for node, missing in list(stored_with_gaps.items())[:_VECTORS_COMPARED]:
        _check_nothing_erased(client, node, missing)
    telltale = telltale_column(table.column_names(), status["classes"], table.options.label_column)
    consequences = changes.consequences(may_be_guesses=bool(telltale))
    if expiring:
        consequences.append(
            f"move the time of {counted(expiring, 'stored node')} past the retention, which deletes them"
        )
    if consequences:
        confirm(f"{table.file.name} would {' and '.join(consequences)}.", yes)
    return changes


def _gaps(table: Table, chunk: Chunk) -> dict[str, list[int]]:
    """Returns the indices of the missing values for each row whose vector has any, by id."""
    vectors = chunk.nested.get(table.roles.column(ColumnRole.VECTOR) or "", ())
    gaps = {node: _missing_indices(vector) for node, vector in zip(table.ids(chunk), vectors, strict=False)}
    return {node: indices for node, indices in gaps.items() if indices}


def _missing_indices(vector: object) -> list[int]:
    """Returns where a vector has None or NaN. It may be dense (a list), or sparse (`indices` and `values`)."""
    if isinstance(vector, dict):
        entries = zip(vector["indices"], vector["values"], strict=True)
        return [index for index, value in entries if value is None or value != value]
    values = vector if isinstance(vector, list | tuple) else ()
    return [index for index, value in enumerate(values) if value is None or value != value]


def _check_nothing_erased(client: Client, node: str, missing: list[int]) -> None:
    """Refuses if the stored vector has a value at a `missing` index, since a vector is replaced as a whole."""
    vector = client.node(node)["features"]
    if vector is not None and set(missing).difference(_missing_indices(vector)):
        raise Refused(
            f"The vector of {quoted(node)} lacks values that the graph has stored; "
            "fill them in, or pass --replace-features."
        )
