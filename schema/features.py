"""A node's features as one record of bytes, which is the same in a binary request, the log and the store.

A vector has exactly one record, whether it was sent dense or sparse: its `width` float32 values or, if that
is shorter, its non-zero entries as (uint16 column, float32 value). NaN is a missing value.

The record of named features is a JSON object with sorted keys. It has no nulls, except in a merge, where
null removes a feature. It holds the node's texts too. `values.py` lists what its values may be.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from operator import is_
from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import ArrayLike

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import check_texts
from ocgl.schema.values import EXACT_INTEGERS, feature, plain, text_key, text_keys, text_name

ENTRY = np.dtype([("column", "<u2"), ("value", "<f4")])  # one non-zero value of a sparse record
LARGEST = float(np.finfo(np.float32).max)
_TOO_LARGE = "features holds a number too large for float32; scale it to below 3.4e38"
# Records of more bytes than this are checked one at a time, and their rows, which take ten times as much, aren't kept.
_BULK_BYTES = 2**20

Spelling = Literal["dense", "sparse", "named"]  # how a user wrote the features, and gets them back
Row = dict[str, Any]  # one node's named features


@dataclass(frozen=True, slots=True)
class Features:
    """The features of all the nodes of one event."""

    spelling: Spelling
    width: int  # of a vector; 0 for named features
    records: Sequence[bytes | None]  # one for each node; None where it was given no features
    # The named features that are dates. Their values are RFC 3339 as sent, and Unix seconds once resolved.
    dates: Sequence[str] = ()
    _rows: list[Row | None] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def size(self) -> int:
        """The bytes of all the records."""
        return sum(map(len, filter(None, self.records)))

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

    def each_row(self) -> Iterable[Row | None]:
        """Return `rows` for one pass. If they are many and not decoded yet, each is decoded in turn and not kept."""
        if self._rows is None and self.size > _BULK_BYTES:
            return (None if record is None else orjson.loads(record) for record in self.records)
        return self.rows

    def with_rows(self, change: Callable[[int, Row], Row], dates: Collection[str]) -> "Features":
        """Return named features with each row changed, or this very object if nothing changes.

        `change` gets a row's place and the row, and returns it or another canonical row. It may add to `dates`.
        """
        records, rows = [], []
        for place, (old, record) in enumerate(zip(self.each_row(), self.records, strict=True)):
            new = old and change(place, old)
            records.append(record if new is old else _named_record(new))
            if self._rows is not None:
                rows.append(new)
        if not self.dates and all(map(is_, records, self.records)):
            return self
        features = Features("named", 0, records, sorted(dates))
        features._cache_rows(rows or None)
        return features

    @staticmethod
    def joined(parts: Sequence["Features"]) -> "Features":
        """Return the features of several events as those of one. They have the same spelling, width and dates."""
        first = parts[0]
        records = [record for part in parts for record in part.records]
        features = Features(first.spelling, first.width, records, first.dates)
        if first.spelling == "named":
            features._cache_rows([row for part in parts for row in part.rows])
        return features

    def release_rows(self) -> None:
        """Free the decoded rows, which take several times the memory of the records."""
        rows = list(self._rows or ())
        self._cache_rows(None)
        while rows:  # freeing millions of values in one step would keep other threads waiting
            rows.pop()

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
    rows: Sequence[Mapping[str, Any] | None],
    keep_nulls: bool = False,
    cache_rows: bool = False,
    texts: Sequence[Mapping[str, Any] | None] = (),
    dates: Iterable[str] = (),
) -> Features:
    """Encode one dict for each node. An empty dict is the same as None: the node has no features.

    Args:
        rows: Each node's features by name. The values may be anything that `values.feature` takes, and missing ones
            are left out. A `date`, `datetime` or `datetime64` marks its name as a date.
        keep_nulls: Keeps the missing values as nulls, which remove those features and texts in a merge.
        cache_rows: Keeps the dicts as `Features.rows`, so that the records need no decoding.
        texts: Empty, or each node's texts by name.
        dates: The names of further dates, whose values are RFC 3339 strings.

    Example:
        >>> named_features([{"tags": ["b", "a"], "amount": 2.0, "age": None}]).records
        [b'{"amount":2,"tags":["a","b"]}']
    """
    marked = set(dates)
    if texts:
        rows = [_with_texts(row, text, keep_nulls) for row, text in zip(rows, texts, strict=True)]
    canonical = (_canonical_row(row, keep_nulls, marked) if row else None for row in rows)
    cached = list(canonical) if cache_rows else None
    records = list(map(_named_record, canonical if cached is None else cached))
    features = Features("named", 0, records, tuple(sorted(marked)))
    features._cache_rows(cached)
    return features


def _with_texts(row: Mapping[str, Any] | None, texts: Mapping[str, Any] | None, keep_nulls: bool) -> Row:
    """Return a node's features together with its texts. A number in a column of text is read as its digits."""
    joined = dict(row or ())
    for name, value in (texts or {}).items():
        text = "" if (value := plain(value)) is None else str(value)
        if text.strip() or keep_nulls:
            joined[text_key(name)] = text if text.strip() else None
    return joined


def _canonical_row(row: Mapping[str, Any], keep_nulls: bool, dates: set[str]) -> Row:
    """Sort the names and write each value in its one form, so that equal features always give equal bytes.

    The names of dates are added to `dates`.
    """
    canonical = {}
    for name in sorted(row):
        value = row[name]
        kind = type(value)
        if kind is float and value % 1 == 0 and abs(value) < EXACT_INTEGERS:
            value = int(value)  # as `feature` would, which is too slow for so common a value
        elif not (kind is str or kind is int or kind is bool or (kind is float and value % 1 > 0)):
            try:
                value = feature(value)
            except Refused as refusal:
                raise Refused(f"The feature {quoted(name)}: a{refusal.detail[1:]}") from None
            if isinstance(value, datetime):
                value = value.isoformat()
                dates.add(name)
            elif value is None and not keep_nulls:
                continue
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
    # Checking all the records together is faster, but it takes memory, and doesn't tell whose the fault is.
    if (features._rows is None and features.size > _BULK_BYTES) or _fault(features, nulls):
        for node, record in zip(ids, features.records, strict=True):
            if cause := _fault(Features(features.spelling, features.width, [record]), nulls):
                raise Refused(f"Node {quoted(node)}: {cause}.")


def _fault(features: Features, nulls: bool) -> str | None:
    """Return what is wrong with the records, as a sentence without its full stop, or None if nothing is."""
    if features.spelling == "named":
        return _named_fault(features, nulls)
    return _vector_fault([record for record in features.records if record is not None], features.width)


def _vector_fault(records: list[bytes], width: int) -> str | None:
    sparse = [record for record in records if len(record) != width * 4]
    if any(len(record) > width * 4 or len(record) % ENTRY.itemsize for record in sparse):
        return "features has a record of the wrong length"
    values = np.frombuffer(b"".join(record for record in records if len(record) == width * 4), "<f4")
    if sparse:
        entries = np.frombuffer(b"".join(sparse), ENTRY)
        if entries["column"].max(initial=0) >= width:
            return f"features has an index past its size of {width:,}"
        values = np.concatenate([values, entries["value"]])
    return _TOO_LARGE if np.isinf(values).any() else None


def _named_fault(features: Features, nulls: bool) -> str | None:
    try:
        decoded = features.rows
    except orjson.JSONDecodeError:
        return "features has a record that is not JSON"
    rows = [row for row in decoded if type(row) is dict]
    if len(rows) < sum(record is not None for record in features.records):
        return "features has a record that is not an object"
    names = set().union(*rows)
    texts = text_keys(names)
    check_texts(list(names - texts if texts else names), "A feature's name")
    if texts:
        check_texts(list(map(text_name, texts)), "A text's name")
        if cause := _text_fault(rows, texts):
            return cause
    for row in rows:
        for value in row.values():
            kind = type(value)
            if kind is float or kind is int:
                if not -LARGEST <= value <= LARGEST:
                    return _TOO_LARGE
            elif kind is str or kind is bool or (nulls and value is None):
                continue
            elif cause := _list_fault(row, value):
                return cause
    return None


def _text_fault(rows: list[Row], keys: set[str]) -> str | None:
    for row in rows:
        for key in keys.intersection(row):
            if not isinstance(row[key], str | None):
                return f"text {quoted(text_name(key))} must be a string"
            if len((row[key] or "").encode()) > limits.FREE_TEXT_BYTES:
                most = limits.FREE_TEXT_BYTES // 2**10
                return f"text {quoted(text_name(key))} takes at most {most} KiB as UTF-8; shorten it"
    return None


def _list_fault(row: Row, value: Any) -> str | None:
    """Return what keeps one of a row's values from being a set of tags or a vector, or None if it is either."""
    types = set(map(type, value)) if type(value) is list else set()
    if types == {str}:
        if len(value) > limits.TAGS:
            cause = (
                f"takes at most {limits.TAGS:,} tags, not {len(value):,}; send fewer, or send them as text"
            )
        elif max(len(tag.encode()) for tag in value) > limits.TEXT_BYTES:
            cause = f"has a tag of over {limits.TEXT_BYTES} bytes; shorten it, or send it as text"
        else:
            return None
    elif not (types & {int, float} and types <= {int, float, type(None)}):
        cause = "must be a number, a boolean, a string, a list of strings or a list of numbers"
    elif len(value) > limits.VECTOR_WIDTH:
        cause = f"takes at most {limits.VECTOR_WIDTH:,} numbers, not {len(value):,}; send a shorter vector"
    else:
        return _TOO_LARGE if max(map(abs, filter(None, value)), default=0) > LARGEST else None
    return f"the feature {quoted(next(name for name in row if row[name] is value))} {cause}"
