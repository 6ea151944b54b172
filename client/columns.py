"""Turns the columns that users pass to the verbs (lists, arrays and series) into lists of plain values.

`schema/values.py` decides what each value means. Objects are recognised by their attributes, so that pandas, polars,
Arrow and torch are never imported.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from ocgl.client.frames import as_node_frame, is_frame
from ocgl.schema import values
from ocgl.schema.errors import Refused
from ocgl.schema.labels import Label, class_name

# The methods that give plain Python values: of NumPy, torch and pandas; of polars; of Arrow's arrays and scalars.
_TO_PYTHON = ("tolist", "to_list", "to_pylist", "as_py")


def as_json(value: Any) -> bytes:
    """Encode a value as JSON, with the arrays, times and missing values of other libraries converted."""
    try:
        return orjson.dumps(value, _json_value, orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_NON_STR_KEYS)
    except TypeError as error:
        cause = str(error.__cause__ or error).removesuffix(".")
        raise Refused(f"This input can't be sent: {cause[:1].lower()}{cause[1:]}.") from None


def _json_value(value: Any) -> Any:
    """Convert a value that JSON has no type for. A float32 gets its shortest digits, and a time becomes RFC 3339."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.float32 and value.ndim < 2:
        number = np.ascontiguousarray(value) if value.ndim else np.float32(value)
        return orjson.Fragment(orjson.dumps(number, option=orjson.OPT_SERIALIZE_NUMPY))
    if is_array(value) and getattr(getattr(value, "dtype", None), "kind", None) not in ("M", "m"):
        converted = _to_python(value)
        if type(converted) is not type(value):  # NumPy's long double has no Python type to become
            return converted
    value = values.plain(value)
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else value


def is_array(column: Any) -> bool:
    """Whether a column is an array or a series, in which None is a gap and not something that a caller wrote."""
    return any(hasattr(column, method) for method in _TO_PYTHON)


def _to_python(array: Any) -> Any:
    return next(getattr(array, method) for method in _TO_PYTHON if hasattr(array, method))()


def as_list(column: Any) -> list[Any]:
    """Return an iterable, an array or a series as a list, and a single value as a list of one."""
    if isinstance(column, str | int | float | None):
        return [column]
    if isinstance(column, Mapping | bytes) or is_frame(column):  # iterating would give keys or bytes
        raise Refused(
            f"A {type(column).__name__} is no list of ids, labels or times; pass a list or one column."
        )
    if hasattr(column, "to_pylist") and str(column.type).startswith("timestamp"):
        column = np.asarray(column)  # Arrow can't put nanoseconds in a list unless pandas is installed
    if isinstance(column, np.ndarray | np.generic) and column.dtype.kind == "M":
        return list(column.ravel())  # `tolist` would give nanoseconds
    column = _to_python(column) if is_array(column) else column
    return list(column) if isinstance(column, Iterable) and not isinstance(column, str) else [column]


def one_each(column: Sequence[Any], count: int, what: str) -> Sequence[Any]:
    """Return a column if it has exactly `count` values, and refuse it otherwise."""
    if len(column) != count:
        raise Refused(f"There are {count:,} ids and {len(column):,} {what}; give one for each id.")
    return column


def id_column(ids: Any) -> list[str]:
    """Return one id, several ids or those of a data frame as strings."""
    frame = as_node_frame(ids)
    column = as_list(ids if frame is None else frame.ids())
    if not set(map(type, column)) <= {str, int}:
        column = list(map(values.id_text, column))
        if None in column:
            raise Refused(f"The id at position {column.index(None):,} is missing; give it one.")
    return list(map(str, column))


def id_list(cell: Any) -> list[str]:
    """Return the ids in a cell that holds one, several or none."""
    return list(filter(None, map(values.id_text, as_list(cell))))


def label_column(labels: Any, count: int) -> Sequence[Label | None]:
    """Return exactly `count` labels, with None for each missing one."""
    column = one_each(as_list(labels), count, "labels")
    if set(map(type, column)) <= {str, int, bool, type(None)}:
        return column
    return list(map(values.label, column))


def class_of(label: Any) -> str:
    """Return the name of the class that `label_column` would give this label. So pandas' 1.0 names the class 1."""
    if (known := values.label(label)) is None:
        raise Refused("A missing value names no class; give a label.")
    return class_name(known)


def time_column(times: Any, count: int) -> Sequence[float | None]:
    """Return exactly `count` times in Unix seconds, or an empty column if all of them are missing."""
    column = list(map(values.seconds, one_each(as_list(times), count, "times")))
    return () if column.count(None) == count else column


def kind_column(kinds: Any, count: int) -> Sequence[str | None]:
    """Return `count` kinds, from one for all the nodes or one for each."""
    column = [kinds] * count if isinstance(kinds, str) else one_each(as_list(kinds), count, "kinds")
    return [values.id_text(kind, "A kind") for kind in column]
