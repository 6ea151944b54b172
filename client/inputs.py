"""Turns the arguments of the verbs that send nodes and labels into events.

Dicts, frames and `HeteroData` all become the JSON of a request, which is then checked and encoded as the service
does it. Only plain ids and matrices take a shorter way.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from itertools import chain, compress
from typing import Any

import numpy as np

from ocgl.client import node_dicts, pyg
from ocgl.client.columns import (
    as_json,
    as_list,
    id_column,
    is_array,
    kind_column,
    label_column,
    one_each,
    time_column,
)
from ocgl.client.edges import with_edges, with_indexed_edges
from ocgl.client.frames import Frame, as_frame, as_node_frame
from ocgl.schema import limits, values
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.features import Features, dense_features, sparse_features
from ocgl.schema.operations import Op
from ocgl.schema.requests import build_event, validate_body

_TIMES = (date, np.datetime64)
_VALUES_AT_ONCE = 2**20  # a dense matrix is encoded in slices of this size, to bound the temporary arrays


def body_event(op: Op, body: dict[str, Any]) -> Event:
    """Return the event that the service would make of this JSON body, or raise the same refusal."""
    return build_event(op, validate_body(op, as_json(body)))


def label_event(
    ids: Any, labels: Any = ..., times: Any = None, source: str | None = None, create: bool = True
) -> Event:
    """Return the event for the arguments of `Verbs.label`, which documents them.

    Only a None that the caller wrote withdraws a label. A node whose label is a gap in the data is left out.
    """
    is_row = hasattr(ids, "iloc") and "label" in ids.index  # and no series of labels that is indexed by id
    frame = as_node_frame(ids) if is_row else as_frame(ids)
    if frame is not None:
        ids, times = frame, _named_column(times, [frame])
    if labels is not ...:
        may_withdraw = not is_array(labels)
    elif frame is not None and "label" in frame.names:
        node_dicts.refuse_predictions(frame)
        labels, may_withdraw = frame.column("label"), False
        if times is None and "label_time" in frame.names:
            times = frame.column("label_time")
    elif hasattr(ids, "items"):  # a dict, or a pandas series
        may_withdraw = isinstance(ids, Mapping)
        ids, labels = ids.keys(), ids.values() if may_withdraw else ids
    else:
        raise Refused(
            "label takes {id: label}, a frame with the columns id and label, or ids and their labels."
        )

    ids, given = id_column(ids), as_list(labels)
    column = label_column(given, len(ids))
    if isinstance(times, Mapping):
        by_id = dict(zip(id_column(times.keys()), times.values(), strict=True))
        times = list(map(by_id.get, ids))
    seconds = () if times is None else time_column(times, len(ids))
    if None in column:
        sent = [
            label is not None or (original is None and may_withdraw)
            for label, original in zip(column, given, strict=True)
        ]
        ids, column = list(compress(ids, sent)), list(compress(column, sent))
        seconds = list(compress(seconds, sent))
    args: dict[str, Any] = {} if create else {"create": False}
    if source is not None:
        args |= body_event(Op.LABELS, {"labels": [], "source": source}).args
    return Event(Op.LABELS, ids, labels=column, label_times=seconds, args=args)


def node_event(
    nodes: Any,
    features: Any = None,
    labels: Any = None,
    times: Any = None,
    edges: Any = None,
    kinds: Any = None,
    merge: bool = False,
    *,
    label_times: Any = None,
    links: Any = None,
    text: Any = None,
) -> Event:
    """Return the event for the arguments of `Verbs.add`, which documents them. None means not given."""
    pyg_edges = None
    if pyg.is_pyg(nodes) and not pyg.is_heterogeneous(nodes):
        graph = pyg.read_homogeneous(nodes, with_labels=labels is None)
        nodes, pyg_edges = graph.ids, graph.edges
        features = graph.features if features is None else features
        labels = graph.labels if labels is None else labels
        times = graph.times if times is None else times

    node_frame, feature_frame = as_node_frame(nodes), as_frame(features)
    frames = [frame for frame in (feature_frame, node_frame) if frame is not None]
    if pyg.is_pyg(nodes):
        if any(given is not None for given in (features, labels, times, label_times, kinds, links, text)):
            raise Refused(
                "A HeteroData brings its own features, labels, times and kinds; set them on its types."
            )
        dicts, ends, types = pyg.read_heterogeneous(nodes)
        event = _dicts_event(dicts)
        event = with_indexed_edges(event, event.ids, ends, types)
    elif frames:  # their gaps are left out, so in a merge they remove nothing
        taken = [name for name in (times, label_times) if isinstance(name, str)]
        times, label_times = _named_column(times, frames), _named_column(label_times, frames)
        rows = _listed(nodes) if node_frame is None else node_frame
        event = _dicts_event(node_dicts.from_frames(rows, feature_frame, links, text, taken))
        event = _with_written_dates(event, frames[0])
    else:
        event = _listed_event(_listed(nodes), links, text, merge)

    if features is not None and feature_frame is None:
        event = _with_matrix(event, features)
    event = _with_columns(event, labels, times, label_times, kinds)
    for more in (edges, pyg_edges):
        event = event if more is None else with_edges(event, more)
    return replace(event, args={"merge": True}) if merge else event


def _named_column(given: Any, frames: list[Frame]) -> Any:
    """Return the column that an argument names, or else the argument itself."""
    named = (frame.column(given) for frame in frames if isinstance(given, str) and given in frame.names)
    return next(named, given)


def _listed(nodes: Any) -> list[Any]:
    """Return one dict, several dicts, one id or several ids as a list."""
    return [nodes] if isinstance(nodes, Mapping) else as_list(nodes)


def _listed_event(nodes: list[Any], links: Any, text: Any, keep_nulls: bool) -> Event:
    """Return the event for dicts or ids, with the columns of their links and texts."""
    if links is None and text is None and not (nodes and isinstance(nodes[0], Mapping)):
        return Event(Op.NODES, id_column(nodes))
    return _dicts_event(node_dicts.with_columns(node_dicts.as_dicts(nodes), links, text), keep_nulls)


def _dicts_event(nodes: list[Any], keep_nulls: bool = False) -> Event:
    """Return the event for dicts, which are checked as the service checks JSON."""
    valid = []
    for start in range(0, len(nodes), limits.NODES):  # a body's type allows no more at a time
        body = as_json({"nodes": nodes[start : start + limits.NODES]})
        valid += validate_body(Op.NODES, body)["nodes"]
    event = build_event(Op.NODES, {"nodes": valid, "merge": keep_nulls})
    if event.features and event.features.spelling == "named" and (dates := _date_names(nodes)):
        return replace(event, features=replace(event.features, dates=dates))
    return event


def _date_names(nodes: list[Any]) -> tuple[str, ...]:
    """Return the names of the features that are given as dates, which JSON alone can't tell from strings."""
    rows = (row for node in nodes if isinstance(row := node.get("features"), dict))
    names: set[Any] = set()
    for row in rows:
        for name, value in row.items():
            if isinstance(value, _TIMES) and name not in names and values.plain(value) is not None:
                names.add(name)
    return tuple(sorted(map(str, names)))


def _with_written_dates(event: Event, frame: Frame) -> Event:
    """Mark as dates the features whose values are all ISO 8601 strings, as in a file. A categorical column is none."""
    features = event.features
    if not features or features.spelling != "named":
        return event
    rows = list(filter(None, features.rows))
    written = {
        name
        for name in set[str]().union(*rows) - set(map(str, frame.categorical))
        if not values.is_text_key(name) and all(_is_written_date(row[name]) for row in rows if name in row)
    }
    return replace(event, features=replace(features, dates=tuple(sorted(written.union(features.dates)))))


def _is_written_date(value: Any) -> bool:
    return isinstance(value, str) and values.date_seconds(value) is not None


def _with_columns(event: Event, labels: Any, times: Any, label_times: Any, kinds: Any) -> Event:
    """Return the event with the columns that were given as separate arguments."""
    count = len(event.ids)
    if labels is not None:
        event = replace(event, labels=label_column(labels, count))
    if times is not None:
        event = replace(event, times=time_column(times, count))
    if label_times is not None:
        event = replace(event, label_times=time_column(label_times, count))
    return event if kinds is None else replace(event, kinds=kind_column(kinds, count))


def _with_matrix(event: Event, matrix: Any) -> Event:
    """Return the event with a dense or sparse [nodes, width] matrix from NumPy, SciPy or torch as its features."""
    named = event.features.rows if event.features and event.features.spelling == "named" else ()
    if any(values.is_text_key(key) for row in named for key in row or ()):
        raise Refused(
            "text goes with named features, not with a matrix; pass a frame that has the vectors as a column."
        )
    features = _vectors(matrix)
    one_each(features.records, len(event.ids), "rows of features")
    return replace(event, features=features)


def _vectors(matrix: Any) -> Features:
    if hasattr(matrix, "tocsr"):
        rows = matrix.tocsr(copy=True)
        rows.sum_duplicates()
        return sparse_features(rows.shape[1], rows.indptr, rows.indices, rows.data)
    if hasattr(matrix, "detach"):
        matrix = matrix.detach().cpu().to_dense().float().numpy()
    try:
        with np.errstate(over="ignore"):
            rows = np.asarray(matrix, np.float32)
        count, width = rows.shape
    except (TypeError, ValueError):
        raise Refused("features must be a matrix of numbers with one row for each id.") from None
    step = 1 + _VALUES_AT_ONCE // max(width, 1)
    parts = (dense_features(rows[start : start + step]).records for start in range(0, count, step))
    return Features("dense", width, list(chain.from_iterable(parts)))
