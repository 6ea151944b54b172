"""`Event`, the one columnar type for every write and query, with its binary form and its checks.

The binary form is the length of a JSON header (uint32), the header, the edges (int32 pairs), their types (int8,
only if the header lists `link_types`) and the feature records, all little-endian. It is what the log holds, what
workers are sent and what the Python client sends.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NotRequired

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from ocgl.schema import limits
from ocgl.schema.archive import FORMAT, check_format
from ocgl.schema.arguments import LabelsArgs, NodesArgs
from ocgl.schema.bodies import strict
from ocgl.schema.errors import Refused, SchemaConflict, quoted
from ocgl.schema.features import Features, Spelling, check_features
from ocgl.schema.json_pieces import LARGE_BYTES, bounded, outline
from ocgl.schema.labels import DEFAULT_SOURCE, Label, check_labels, check_texts, trimmed
from ocgl.schema.operations import OPERATIONS, Op, Operation
from ocgl.schema.packed_ids import PackedIds
from ocgl.schema.times import check_range
from ocgl.schema.validation import Excerpt, validated
from ocgl.schema.values import normalized

MEDIA_TYPE = "application/vnd.ocgl.event"
NO_EDGES: NDArray[np.int32] = np.empty((0, 2), np.int32)
NO_EDGE_TYPES: NDArray[np.int8] = np.empty(0, np.int8)
UNTYPED = -1  # in `Event.edge_types`
_EDGE_BYTES = 8
_ID_BYTES = 16  # of a typical id, in an estimate of an event's size


@dataclass(frozen=True, slots=True)
class Event:
    """One write, query or command, with its data in columns.

    A request is parsed into an event once. The same event is then checked, logged and given to the engine.

    Example:
        >>> event = Event(Op.LABELS, ["order-4", "order-5"], labels=["ok", "fraud"])
        >>> Event.from_bytes(event.to_bytes()).labels
        ['ok', 'fraud']
    """

    op: str  # an `Op`, or its value
    ids: Sequence[str] = ()  # the nodes that it is about, in the order sent
    features: Features | None = None
    labels: Sequence[Label | None] = ()  # empty, or one for each id; in `Op.LABELS`, None withdraws a label
    times: Sequence[float | None] = ()  # empty, or one for each id, in Unix seconds
    others: Collection[str] = ()  # further ids that the edges mention; they may repeat
    # The edges' ends, [edges, 2], as indices into `ids` followed by `others`.
    edges: NDArray[np.int32] = field(default_factory=lambda: NO_EDGES)
    args: dict[str, Any] = field(default_factory=dict)  # see `Operation.args` and `Operation.parameters`
    kinds: Sequence[str | None] = ()  # empty, or one for each id; None leaves a node's kind as it is
    format: int = FORMAT  # an entry that an older version logged is applied with the meaning that it had
    link_types: Sequence[str] = ()  # the distinct names that `edge_types` refers to
    # Empty if no edge is typed. Otherwise [edges]: indices into `link_types`, or `UNTYPED`. A typed edge goes from
    # its first end to its second.
    edge_types: NDArray[np.int8] = field(default_factory=lambda: NO_EDGE_TYPES)
    label_times: Sequence[float | None] = ()  # empty, or one for each id: when its label became known

    @property
    def operation(self) -> Operation:
        """The definition of this event's operation."""
        return OPERATIONS[self.op]

    @property
    def is_large(self) -> bool:
        """Whether checking or encoding the event may take more than a few milliseconds."""
        size = _ID_BYTES * (len(self.ids) + len(self.others)) + (self.features.size if self.features else 0)
        return size > LARGE_BYTES

    def to_bytes(self) -> bytes:
        """Return the binary form. Empty columns are left out."""
        header: dict[str, Any] = {"op": self.op, "format": self.format}
        for name in ("ids", "labels", "times", "label_times", "kinds", "others", "args"):
            if value := getattr(self, name):
                header[name] = value
        parts = []
        if len(self.edges):
            header["edges"] = len(self.edges)
            parts.append(self.edges.astype("<i4", copy=False).tobytes())
            if len(self.edge_types) and self.link_types:
                header["link_types"] = self.link_types
                parts.append(self.edge_types.astype(np.int8, copy=False).tobytes())
        if features := self.features:
            sizes = [None if record is None else len(record) for record in features.records]
            header["features"] = (features.spelling, features.width, sizes)
            if features.dates:
                header["dates"] = features.dates
            parts.extend(filter(None, features.records))
        if type(self.others) is PackedIds:
            header.pop("others", None)
            text = [orjson.dumps(header)[:-1], b',"others":', *self.others.json_parts(), b"}"]
        else:
            text = [orjson.dumps(header)]
        size = sum(map(len, text))
        padding = -size % 4  # aligns the edges
        return b"".join([(size + padding).to_bytes(4, "little"), *text, b" " * padding, *parts])

    @staticmethod
    def from_bytes(data: bytes) -> "Event":
        """Read, without any checks, bytes that the service wrote itself. A client's go to `read_event`."""
        start = _header_end(data)
        header = _large_header(data, orjson.loads) if start > LARGE_BYTES else orjson.loads(data[4:start])
        return _assemble({"format": 1} | header, data, start)

    def release_rows(self) -> None:
        """Free the decoded named features, before a wait during which they are not needed."""
        if self.features:
            self.features.release_rows()


def _header_end(data: bytes) -> int:
    return 4 + int.from_bytes(data[:4], "little")


def _large_header(data: bytes, decode: Callable[[bytes], Any]) -> Any:
    """Decode a header in pieces (see `json_pieces.py`), and keep its `others` packed."""
    pieces = outline(data, slice(4, min(_header_end(data), len(data))), lambda path: path == ("others",))
    header = decode(pieces.text)
    if pieces.lists and not header["others"]:  # or else the key is repeated
        texts = (b'{"op":"","others":[%b]}' % data[run] for run in pieces.lists["others",])
        header["others"] = PackedIds.joined(PackedIds.of(decode(text)["others"]) for text in texts)
    return header


def _assemble(header: Any, data: bytes, position: int) -> Event:
    """Build an event from its decoded header, and the edges and records that start at `position`."""
    if count := header.pop("edges", 0):
        header["edges"] = np.frombuffer(data, "<i4", count * 2, position).reshape(count, 2)
        position += count * _EDGE_BYTES
        if "link_types" in header:
            header["edge_types"] = np.frombuffer(data, np.int8, count, position)
            position += count
    dates = tuple(header.pop("dates", ()))
    if "features" in header:
        spelling, width, sizes = header["features"]
        records: list[bytes | None] = []
        for size in sizes:
            if size is None:
                records.append(None)
            else:
                records.append(data[position : position + size])
                position += size
        header["features"] = Features(spelling, width, records, dates)
    return Event(**header)


_Size = Annotated[int, Field(ge=0, le=limits.BODY_BYTES)]


@strict
class _Args(NodesArgs, LabelsArgs):
    """All the arguments that a binary event from a client may have."""


@strict
class _Header(TypedDict):
    """The JSON header of a binary event that a client sent."""

    op: str
    format: NotRequired[int]
    ids: NotRequired[list[str]]
    labels: NotRequired[list[Label | None]]
    times: NotRequired[list[float | None]]
    label_times: NotRequired[list[float | None]]
    link_types: NotRequired[list[str]]
    dates: NotRequired[Annotated[list[str], Field(max_length=limits.FEATURE_NAMES)]]
    kinds: NotRequired[list[str | None]]
    others: NotRequired[list[str]]
    args: NotRequired[_Args]
    edges: NotRequired[_Size]  # how many
    features: NotRequired[tuple[Spelling, _Size, list[_Size | None]]]  # with the width and each record's size


_header_adapter = TypeAdapter(_Header)


def read_event(data: bytes) -> Event:
    """Read and check a binary event that a client sent."""
    start = _header_end(data)
    if len(data) > LARGE_BYTES and start > LARGE_BYTES:
        header = _large_header(
            data, lambda text: validated(_header_adapter.validate_json, bounded(text), Excerpt())
        )
    else:
        header = validated(_header_adapter.validate_json, data[4:start])
    check_format(header.pop("format", FORMAT))  # whatever the client's version, the write is logged in ours
    if _is_consistent(header, len(data) - start):
        event = _assemble(header, data, start)
        if len(data) > LARGE_BYTES and event.features and event.features.spelling == "named":
            for record in filter(None, event.features.records):
                bounded(record)
        edges, mentioned = event.edges, len(event.ids) + len(event.others)
        if not len(edges) or 0 <= edges.min() <= edges.max() < mentioned:
            return checked(event)
    raise Refused("The binary body's columns don't match its header; build it with ocgl.client.")


def _is_consistent(header: _Header, payload_bytes: int) -> bool:
    """Whether the header has only its operation's columns, of equal lengths, and accounts for every byte."""
    operation = OPERATIONS.get(header["op"])
    if operation is None or operation.columns is None or not header.keys() - {"op"} <= operation.columns:
        return False
    if "args" in header and not header["args"].keys() <= operation.args.__annotations__.keys():
        return False
    count, edge_bytes = len(header.get("ids", ())), _EDGE_BYTES + ("link_types" in header)
    sizes = header["features"][2] if "features" in header else [None] * count
    return (
        header.get("edges", 0) * edge_bytes + sum(filter(None, sizes)) == payload_bytes
        and len(sizes) == count
        and len(header.get("labels", () if operation.op is Op.LABELS else sizes)) == count
        and len(header.get("times", sizes)) == count
        and len(header.get("label_times", sizes)) == count
        and len(header.get("kinds", sizes)) == count
    )


def checked(event: Event) -> Event:
    """Return the event with its labels trimmed and its kinds and source normalised, or refuse it.

    This refuses what would be wrong for any graph. Whether it fits one particular graph is decided later, by
    `graph_schema.admit`.
    """
    limits.check_count(len(event.ids), limits.NODES, "nodes, labels or ids")
    limits.check_count(len(event.edges), limits.EDGES, "edges")
    limits.check_count(len(event.ids) * event.args.get("top_k", 0), limits.TOP_ENTRIES, "ids × top_k")
    if event.args.get("explain"):
        limits.check_count(len(event.ids), limits.EXPLAINED, "ids with explain")
    check_texts(event.ids, "An id")
    if event.others:
        check_texts(event.others, "An id")
    if event.labels:
        event = _with_checked_labels(event)
    check_range(event.ids, event.times)
    if event.label_times:
        check_range(event.ids, event.label_times, "label time")
    if event.kinds:
        event = replace(event, kinds=[kind and normalized(kind) for kind in event.kinds])
        check_texts([kind for kind in set(event.kinds) if kind is not None], "A kind")
    if event.link_types or len(event.edge_types):
        _check_link_types(event)
    if "source" in event.args or event.op == Op.REVERT:
        event = _with_checked_source(event)
    if event.args.get("merge") and event.op != Op.NODES:
        raise Refused("merge applies only to nodes that are stored; leave it out of this request.")
    if event.features:
        check_features(event.features, event.ids, nulls=bool(event.args.get("merge")))
    return event


def check_link_type_count(count: int) -> None:
    """Refuse more link types than a graph takes."""
    if count > limits.LINK_TYPES:
        raise SchemaConflict(
            f"A graph takes at most {limits.LINK_TYPES} link types; use a type such as 'card', not an id."
        )


def _check_link_types(event: Event) -> None:
    names, types = event.link_types, event.edge_types
    check_link_type_count(len(names))
    check_texts(list(map(normalized, names)), "A link type")
    check_texts(names, "A link type")
    in_range = not len(types) or UNTYPED <= types.min() <= types.max() < len(names)
    if not (in_range and len(types) in (0, len(event.edges)) and len(set(names)) == len(names)):
        raise Refused(
            "The edges' types don't match the list of link types; build the event with ocgl.client."
        )


def _with_checked_source(event: Event) -> Event:
    source = normalized(event.args.get("source", ""))
    check_texts([source], "A source")
    if source == DEFAULT_SOURCE and event.op != Op.REVERT:
        raise Refused(f"The source {quoted(source)} is that of the default labels; choose another name.")
    return replace(event, args=event.args | {"source": source})


def _with_checked_labels(event: Event) -> Event:
    """Trim the labels. An empty or overlong one is refused, with the id of the first node that has one."""
    try:
        check_labels(event.labels)
    except Refused as refusal:
        pairs = zip(event.ids, event.labels, strict=True)
        node = next(
            node for node, label in pairs if not 0 < len(normalized(str(label)).encode()) <= limits.TEXT_BYTES
        )
        raise Refused(f"Node {quoted(node)}: a{refusal.detail[1:]}") from None
    if any(isinstance(label, str) and label != label.strip() for label in set(event.labels)):
        return replace(event, labels=[label and trimmed(label) for label in event.labels])
    return event
