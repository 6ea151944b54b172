"""A node's features as one record of bytes, the same in a request, the log and the store.

A vector has exactly one record, whichever way it was spelled: `width` float32 values or, where that
is shorter, its non-zero entries as (uint16 column, float32 value). NaN is a missing value.
Named features are a JSON object with sorted keys and no nulls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import ArrayLike

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import check_texts

ENTRY = np.dtype([("column", "<u2"), ("value", "<f4")])
LARGEST = float(np.finfo(np.float32).max)

Spelling = Literal["dense", "sparse", "named"]


@dataclass(frozen=True, slots=True)
class Features:
    spelling: Spelling
    width: int  # 0 for named features
    records: Sequence[bytes | None]  # one for each node; None where it was given no features


def dense_features(matrix: ArrayLike) -> Features:
    with np.errstate(over="ignore"):  # an overflow is refused with its node's id, by `check_features`
        values = np.asarray(matrix, "<f4")
    count, width = values.shape
    check_width(width)
    flat = np.flatnonzero(values != 0)
    starts = np.searchsorted(flat, np.arange(count + 1) * width)
    columns = flat - np.repeat(np.arange(count) * width, starts[1:] - starts[:-1])
    return Features("dense", width, _records(width, starts, columns, values.ravel()[flat]))


def sparse_features(width: int, starts: ArrayLike, columns: ArrayLike, values: ArrayLike) -> Features:
    """From compressed rows whose columns are within the width, ascending in each row."""
    check_width(width)
    with np.errstate(over="ignore"):
        numbers = np.asarray(values, "<f4")
    kept = np.flatnonzero(numbers != 0)
    records = _records(width, np.searchsorted(kept, starts), np.asarray(columns)[kept], numbers[kept])
    return Features("sparse", width, records)


def named_features(rows: Sequence[Mapping[str, Any]], keep_nulls: bool = False) -> Features:
    """Missing values (None or NaN) are left out. With `keep_nulls` they stay, to remove features in a merge.

    An empty row is the same as no features.
    """

    def canonical(row: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: int(value)
            if isinstance(value, float) and value.is_integer() and abs(value) < 2**53
            else value
            for name, value in row.items()
            if keep_nulls or (value is not None and value == value)
        }

    # Copied, since orjson's own result holds on to a buffer of 4 KiB.
    records = [
        b"%b" % orjson.dumps(canonical(row), option=orjson.OPT_SORT_KEYS) if row else None for row in rows
    ]
    return Features("named", 0, records)


def merged(stored: bytes | None, update: bytes) -> bytes | None:
    """A record of named features after an update, in which null removes one. None if no feature is left."""
    old = orjson.loads(stored or b"{}")
    new = {name: value for name, value in (old | orjson.loads(update)).items() if value is not None}
    if new == old:
        return stored
    return named_features([new]).records[0]


def _records(width: int, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> list[bytes | None]:
    entries = np.empty(len(values), ENTRY)
    entries["column"], entries["value"] = columns, values
    packed, size = entries.tobytes(), ENTRY.itemsize
    records: list[bytes | None] = []
    for start, end in pairwise(starts.tolist()):
        if (end - start) * size < width * 4:
            records.append(packed[start * size : end * size])
        elif end - start == width:
            records.append(values[start:end].tobytes())
        else:
            row = np.zeros(width, "<f4")
            row[columns[start:end]] = values[start:end]
            records.append(row.tobytes())
    return records


def spelled(record: bytes, spelling: Spelling, width: int) -> Any:
    """A record as users write it."""
    if spelling == "named":
        return orjson.loads(record)
    if len(record) == width * 4:
        row = np.frombuffer(record, "<f4")
    else:
        row, entries = np.zeros(width, "<f4"), np.frombuffer(record, ENTRY)
        row[entries["column"]] = entries["value"]
    columns = np.flatnonzero(row)
    vector = row if spelling == "dense" else {"size": width, "indices": columns, "values": row[columns]}
    # orjson writes a float32 with its shortest digits (0.2, not 0.200000003), and NaN as null.
    return orjson.loads(orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY))


def check_width(width: int) -> None:
    if not 0 < width <= limits.FEATURES:
        raise Refused(f"features takes 1 to {limits.FEATURES:,} values, not {width:,}.")


def check_features(features: Features, ids: Sequence[str], nulls: bool = False) -> None:
    """Refuse records that the engine couldn't read, naming the first node with one. A merge allows `nulls`."""
    if features.spelling != "named":
        check_width(features.width)

    def fault(records: list[bytes]) -> str | None:
        if features.spelling == "named":
            return _named_fault(records, nulls)
        return _vector_fault(records, features.width)

    if fault([record for record in features.records if record is not None]):
        for node, record in zip(ids, features.records, strict=True):
            if record is not None and (cause := fault([record])):
                raise Refused(f"Node {quoted(node)}: features {cause}.")


def _vector_fault(records: list[bytes], width: int) -> str | None:
    short = [record for record in records if len(record) != width * 4]
    if any(len(record) > width * 4 or len(record) % ENTRY.itemsize for record in short):
        return "has a record of the wrong length"
    values = np.frombuffer(b"".join(record for record in records if len(record) == width * 4), "<f4")
    if short:
        entries = np.frombuffer(b"".join(short), ENTRY)
        if entries["column"].max(initial=0) >= width:
            return f"has an index past its size of {width:,}"
        values = np.concatenate([values, entries["value"]])
    return _TOO_LARGE if np.isinf(values).any() else None


_TOO_LARGE = "holds a number too large for float32; scale it to below 3.4e38"


def _named_fault(records: list[bytes], nulls: bool) -> str | None:
    try:
        rows = [orjson.loads(record) for record in records]
    except orjson.JSONDecodeError:
        return "has a record that is not JSON"
    if not all(type(row) is dict for row in rows):
        return "has a record that is not an object"
    check_texts(list(set().union(*rows)), "A feature's name")
    for row in rows:
        for value in row.values():
            if type(value) is str or (nulls and value is None):
                continue
            if not isinstance(value, int | float):
                return "takes only numbers, booleans and strings as values"
            if abs(value) > LARGEST:
                return _TOO_LARGE
    return None
