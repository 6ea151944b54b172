"""The event: one columnar type for every write and query, and its bytes.

The bytes are the length of a JSON header (uint32), the header, the edges (int32 pairs) and the
feature records, all little-endian. They are what the log holds and what the Python client sends.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NotRequired

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from ocgl.schema import limits
from ocgl.schema.archive import FORMAT, check_format
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.features import Features, Spelling, check_features
from ocgl.schema.labels import Label, check_labels, check_texts, trimmed
from ocgl.schema.operations import OPERATIONS, Operation
from ocgl.schema.times import check_range
from ocgl.schema.validation import validated

MEDIA_TYPE = "application/vnd.ocgl.event"
NO_EDGES: NDArray[np.int32] = np.empty((0, 2), np.int32)
SAVING = ("flush", "save", "imported")  # the writes that are answered only once they are in a checkpoint


@dataclass(frozen=True, slots=True)
class Event:
    """
    Users' writes are `nodes`, `labels`, `edges`, `delete`, `flush`, `classes`, `settings` and `resume`.
    The service's own are `tick` (a quiet moment), `save`, `relearn` and `imported` (the first after an import).
    Queries are `predict`, `what-if`, `status`, `preview`, `shape`, `node`, `page`, `uncertain`, `history` and
    `neighborhood`.
    """

    op: str
    ids: Sequence[str] = ()  # the nodes that it is about, in the order sent
    features: Features | None = None
    labels: Sequence[Label | None] = ()  # empty, or one for each id; None withdraws under `labels`
    times: Sequence[float | None] = ()  # likewise, in Unix seconds
    others: Sequence[str] = ()  # further ids that the edges mention; they may repeat
    edges: NDArray[np.int32] = field(default_factory=lambda: NO_EDGES)  # [edges, 2], into ids + others
    args: dict[str, Any] = field(default_factory=dict)  # top_k, explain, merge, rename, settings, ...
    kinds: Sequence[str | None] = ()  # empty, or one for each id; None leaves a node's kind as it is
    format: int = FORMAT  # an entry that an older version logged is applied with the meaning that it had

    @property
    def operation(self) -> Operation:
        """The definition of this event's operation."""
        return OPERATIONS[self.op]

    def to_bytes(self) -> bytes:
        header: dict[str, Any] = {"op": self.op, "format": self.format}
        for name in ("ids", "labels", "times", "kinds", "others", "args"):
            if value := getattr(self, name):
                header[name] = value
        parts = []
        if len(self.edges):
            header["edges"] = len(self.edges)
            parts.append(self.edges.astype("<i4", copy=False).tobytes())
        if features := self.features:
            sizes = [None if record is None else len(record) for record in features.records]
            header["features"] = (features.spelling, features.width, sizes)
            parts.extend(filter(None, features.records))
        text = orjson.dumps(header)
        text += b" " * (-len(text) % 4)  # aligns the edges
        return b"".join([len(text).to_bytes(4, "little"), text, *parts])

    @staticmethod
    def from_bytes(data: bytes) -> "Event":
        """Read bytes that the service wrote itself."""
        start = 4 + int.from_bytes(data[:4], "little")
        return _assemble({"format": 1} | orjson.loads(data[4:start]), data, start)


def _assemble(header: Any, data: bytes, at: int) -> Event:
    if count := header.pop("edges", 0):
        header["edges"] = np.frombuffer(data, "<i4", count * 2, at).reshape(count, 2)
        at += count * 8
    if "features" in header:
        spelling, width, sizes = header["features"]
        records = [None if size is None else data[at : (at := at + size)] for size in sizes]
        header["features"] = Features(spelling, width, records)
    return Event(**header)


_Size = Annotated[int, Field(ge=0, le=limits.BODY_BYTES)]
_STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


@with_config(_STRICT)
class _Args(TypedDict, total=False):
    top_k: Annotated[int, Field(ge=1, le=limits.TOP_ENTRIES)]
    explain: bool
    merge: bool


@with_config(_STRICT)
class _Header(TypedDict):
    op: str
    format: NotRequired[int]
    ids: NotRequired[list[str]]
    labels: NotRequired[list[Label | None]]
    times: NotRequired[list[float | None]]
    kinds: NotRequired[list[str | None]]
    others: NotRequired[list[str]]
    args: NotRequired[_Args]
    edges: NotRequired[_Size]
    features: NotRequired[tuple[Spelling, _Size, list[_Size | None]]]


_header = TypeAdapter(_Header)
_NODE_COLUMNS = {"ids", "labels", "times", "kinds", "others", "edges", "features", "args"}
_COLUMNS = {
    "nodes": _NODE_COLUMNS,
    "what-if": _NODE_COLUMNS,
    "labels": {"ids", "labels"},
    "edges": {"others", "edges"},
    "delete": {"ids", "others", "edges"},
    "predict": {"ids", "args"},
    "flush": set(),
    "resume": set(),
}


def read_event(data: bytes) -> Event:
    """Read and check bytes that a client sent."""
    start = 4 + int.from_bytes(data[:4], "little")
    header = validated(_header.validate_json, data[4:start])
    check_format(header.pop("format", FORMAT))  # whatever the client's version, the write is logged in ours
    op, count = header["op"], len(header.get("ids", ()))
    sizes = header["features"][2] if "features" in header else [None] * count
    fits = (
        op in _COLUMNS
        and header.keys() - {"op"} <= _COLUMNS[op]
        and start + header.get("edges", 0) * 8 + sum(filter(None, sizes)) == len(data)
        and len(sizes) == count
        and len(header.get("labels", () if op == "labels" else sizes)) == count
        and len(header.get("times", sizes)) == count
        and len(header.get("kinds", sizes)) == count
    )
    if fits:
        event = _assemble(header, data, start)
        if not len(event.edges) or 0 <= event.edges.min() <= event.edges.max() < count + len(event.others):
            return checked(event)
    raise Refused("The binary body's columns don't match its header; build it with ocgl.client.")


def checked(event: Event) -> Event:
    """The event with its labels trimmed, if it is within the limits of one request."""
    limits.check_count(len(event.ids), limits.NODES, "nodes, labels or ids")
    limits.check_count(len(event.edges), limits.EDGES, "edges")
    limits.check_count(len(event.ids) * event.args.get("top_k", 0), limits.TOP_ENTRIES, "ids × top_k")
    if event.args.get("explain"):
        limits.check_count(len(event.ids), limits.EXPLAINED, "ids with explain")
    check_texts(event.ids, "An id")
    if event.others:
        check_texts(event.others, "An id")
    if event.labels:
        try:
            check_labels(event.labels)
        except Refused as refusal:
            pairs = zip(event.ids, event.labels, strict=True)
            node = next(
                node for node, label in pairs if not 0 < len(str(label).strip().encode()) <= limits.TEXT_BYTES
            )
            raise Refused(f"Node {quoted(node)}: a{refusal.detail[1:]}") from None
        if any(isinstance(label, str) and label != label.strip() for label in set(event.labels)):
            event = replace(event, labels=[label and trimmed(label) for label in event.labels])
    check_range(event.ids, event.times)
    if event.kinds:
        check_texts([kind for kind in set(event.kinds) if kind is not None], "A kind")
    if event.args.get("merge") and event.op != "nodes":
        raise Refused("merge applies only to nodes that are stored; leave it out of this request.")
    if event.features:
        check_features(event.features, event.ids, nulls=bool(event.args.get("merge")))
    return event
