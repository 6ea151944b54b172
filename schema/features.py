"""A node's features as one record of bytes, which is the same in a binary request, the log and the store.

A vector has exactly one record, whether it was sent dense or sparse: its `width` float32 values or, if that
is shorter, its non-zero entries as (uint16 column, float32 value). NaN is a missing value.

The record of named features is a JSON object with sorted keys. It has no nulls, except in a merge, where
null removes a feature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import ArrayLike

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import check_texts

ENTRY = np.dtype([("column", "<u2"), ("value", "<f4")])  # one non-zero value of a sparse record
LARGEST = float(np.finfo(np.float32).max)
_EXACT_INTEGERS = 2**53  # a float64 holds every integer below this exactly
_TOO_LARGE = "holds a number too large for float32; scale it to below 3.4e38"

Spelling = Literal["dense", "sparse", "named"]  # how a user wrote the features, and gets them back
Row = dict[str, Any]  # one node's named features


@dataclass(frozen=True, slots=True)
class Features:
    """The features of all the nodes of one event."""

    spelling: Spelling
    width: int  # of a vector; 0 for named features
    records: Sequence[bytes | None]  # one for each node; None where it was given no features
    _rows: list[Row | None] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def rows(self) -> list[Row | None]:
        """Named features as dicts, one for each record, with None where the record is None.

        The records are decoded on first use, and all later users share the result, so they must not
        change it.
        """
        rows = self._rows
        if rows is None:
            rows = [None if record is None else orjson.loads(record) for record in self.records]
            self._cache_rows(rows)
        return rows

    def release_rows(self) -> None:
        """Free the decoded rows, which take several times the memory of the records."""
        self._cache_rows(None)

    def _cache_rows(self, rows: list[Row | None] | None) -> None:
        object.__setattr__(self, "_rows", rows)  # the class is frozen, but the cache is no part of its value


def dense_features(matrix: ArrayLike) -> Features:
    """Encode a [nodes, width] matrix."""
    with np.errstate(over="ignore"):  # `check_features` refuses an overflow, and names its node
        values = np.asarray(matrix, "<f4")
    count, width = values.shape
    check_width(width)
    flat = np.flatnonzero(values != 0)
    starts = np.searchsorted(flat, np.arange(count + 1) * width)
    columns = flat - np.repeat(np.arange(count) * width, starts[1:] - starts[:-1])
    return Features("dense", width, _vector_records(width, starts, columns, values.ravel()[flat]))


def sparse_features(width: int, starts: ArrayLike, columns: ArrayLike, values: ArrayLike) -> Features:
    """Encode a matrix in CSR form. Each row's columns must be ascending and less than `width`."""
    check_width(width)
    with np.errstate(over="ignore"):
        numbers = np.asarray(values, "<f4")
    kept = np.flatnonzero(numbers != 0)
    records = _vector_records(width, np.searchsorted(kept, starts), np.asarray(columns)[kept], numbers[kept])
    return Features("sparse", width, records)


def named_features(
    rows: Sequence[Mapping[str, Any] | None], keep_nulls: bool = False, cache_rows: bool = False
) -> Features:
    """Encode one dict for each node. An empty dict is the same as None: the node has no features.

    Args:
        rows: Each node's features by name. Missing values (None or NaN) are left out.
        keep_nulls: Keeps the missing values as nulls, which remove those features in a merge.
        cache_rows: Keeps the dicts as `Features.rows`, so that the records need no decoding. It is only for
            values that were read from JSON, since any other, such as infinity, may decode differently.
    """
    canonical = (_canonical_row(row, keep_nulls) if row else None for row in rows)
    if not cache_rows:
        return Features("named", 0, list(map(_named_record, canonical)))
    cached = list(canonical)
    features = Features("named", 0, list(map(_named_record, cached)))
    features._cache_rows(cached)
    return features


def _canonical_row(row: Mapping[str, Any], keep_nulls: bool) -> Row:
    """Sort the names and write 2.0 as 2, so that equal features always give equal bytes."""
    canonical = {}
    for name in sorted(row):
        value = row[name]
        if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_INTEGERS:
            canonical[name] = int(value)
        elif keep_nulls or (value is not None and value == value):
            canonical[name] = value
    return canonical


def _named_record(row: Row | None) -> bytes | None:
    # The formatting makes a copy, since orjson's own result holds on to a buffer of 4 KiB.
    return None if row is None else b"%b" % orjson.dumps(row)


def _vector_records(
    width: int, starts: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> list[bytes | None]:
    """Encode each row of a CSR matrix without zeros, as sparse entries or densely, whichever is shorter."""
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
    """Decode a record into the JSON value that a user would send: a list, a sparse vector or a dict."""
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
    """Refuse a vector that is empty or too wide."""
    if not 0 < width <= limits.FEATURES:
        raise Refused(f"features takes 1 to {limits.FEATURES:,} values, not {width:,}.")


def check_features(features: Features, ids: Sequence[str], nulls: bool = False) -> None:
    """Refuse records that the engine couldn't read, and name the first node that has one.

    `nulls` allows null as the value of a named feature, as a merge needs.
    """
    if features.spelling != "named":
        check_width(features.width)
    # All records are checked together, which is fast. Only after a fault are they checked one by one.
    if _fault(features, nulls):
        for node, record in zip(ids, features.records, strict=True):
            if cause := _fault(Features(features.spelling, features.width, [record]), nulls):
                raise Refused(f"Node {quoted(node)}: features {cause}.")


def _fault(features: Features, nulls: bool) -> str | None:
    """Return what is wrong with the records, as the end of a sentence, or None if nothing is."""
    if features.spelling == "named":
        return _named_fault(features, nulls)
    return _vector_fault([record for record in features.records if record is not None], features.width)


def _vector_fault(records: list[bytes], width: int) -> str | None:
    sparse = [record for record in records if len(record) != width * 4]
    if any(len(record) > width * 4 or len(record) % ENTRY.itemsize for record in sparse):
        return "has a record of the wrong length"
    values = np.frombuffer(b"".join(record for record in records if len(record) == width * 4), "<f4")
    if sparse:
        entries = np.frombuffer(b"".join(sparse), ENTRY)
        if entries["column"].max(initial=0) >= width:
            return f"has an index past its size of {width:,}"
        values = np.concatenate([values, entries["value"]])
    return _TOO_LARGE if np.isinf(values).any() else None


def _named_fault(features: Features, nulls: bool) -> str | None:
    try:
        decoded = features.rows
    except orjson.JSONDecodeError:
        return "has a record that is not JSON"
    rows = [row for row in decoded if type(row) is dict]
    if len(rows) < sum(record is not None for record in features.records):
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
