"""Reads the fields of rows that are nodes in the form that the HTTP API takes, through the API's own parser."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.requests import parse
from ocgl.streams.tables.chunks import Chunk, as_rows
from ocgl.streams.tables.options import TableOptions

OBJECT_FIELDS = ("links", "text")
_OPTIONS = {"time": "time_column", "label_time": "label_time_column", "kind": "kind_column"}
_FIELDS = {"id", "features", "neighbors", "label", *OBJECT_FIELDS, *_OPTIONS}


def has_whole_nodes(chunk: Chunk) -> bool:
    """Whether the rows have `links` or `text` as the API takes them, and no key that it doesn't take.

    In any other table, columns with these names are ordinary features.
    """
    objects = [chunk.nested[name] for name in OBJECT_FIELDS if name in chunk.nested]
    return (
        bool(objects)
        and _FIELDS.issuperset([*chunk.columns, *chunk.nested])
        and all(type(cell) is dict or not cell for cells in objects for cell in cells)
    )


def with_node_fields(options: TableOptions, chunk: Chunk) -> TableOptions:
    """Returns the options with the columns `time`, `label_time` and `kind` in the roles that the API gives them."""
    taken = {*(options.ignore or ()), *(options.category or ()), *(["kind"] if options.kind else [])}
    taken |= {getattr(options, option) for option in _OPTIONS.values()}
    changes: dict[str, Any] = {
        option: getattr(options, option) or name
        for name, option in _OPTIONS.items()
        if name in chunk.columns and name not in taken
    }
    return replace(options, **changes)


def parse_fields(ids: list[str], fields: Mapping[str, list[Any]], file_name: str) -> Event:
    """Returns the event of nodes with these fields, so that a file is held to the same rules as a request."""
    if not fields:
        return Event(Op.NODES, ids)
    try:
        return parse(Op.NODES, orjson.dumps({"nodes": as_rows({"id": ids, **fields})}, default=float))
    except Refused as refusal:
        raise Refused(f"{file_name}: {refusal.detail}") from None
    except orjson.JSONEncodeError as error:
        raise Refused(f"{file_name} has a list that can't be sent: {error}.") from None


def without_nulls(cells: list[Any]) -> list[Any]:
    """Drops the null keys of each object. A Parquet struct has every row's keys in every row."""
    return [
        {key: value for key, value in cell.items() if value is not None}
        if type(cell) is dict
        else cell or None
        for cell in cells
    ]
