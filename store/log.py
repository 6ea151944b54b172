"""A graph's log: one stream with dense offsets, and the shape that appends compare and set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.store.client import RedisClient, pairs

LeaseHolders = dict[
    str, float
]  # the workers that answer a graph's queries, and the seconds left of each lease
_ADDS_NOTHING = ("delete", "flush", "save", "classes", "settings", "relearn", "resume")


class Fenced(Exception):
    """This worker no longer owns the graph."""


class BacklogFull(Refused):
    def __init__(self) -> None:
        super().__init__("The worker is too far behind on this graph; slow down and try again.", 429)


class LogEntry(NamedTuple):
    offset: int
    event: bytes
    at: float  # Redis's time
    tag: bytes  # unique, and the address for the reply
    after: bytes  # the tag of the entry before: offsets alone are used again after a failover
    weight: int  # of the log up to here


class LogStatus(NamedTuple):
    head: int
    holders: LeaseHolders
    applied: int  # by all of those
    settled: int  # up to here the log is in a checkpoint, and every reader has applied it
    failure: str  # why the last worker that tried couldn't follow the graph
    imported: int  # the first offset after the latest import, or 0; earlier entries went with the old graph


@dataclass(frozen=True)
class StoredSchema:
    shape: GraphSchema

    @cached_property
    def data(self) -> bytes:
        return self.shape.to_bytes()

    @cached_property
    def digest(self) -> str:
        return xxh3_128_hexdigest(self.data)


def holders(flat: Sequence[Any]) -> LeaseHolders:
    return {name.decode(): left / 1_000 for name, left in pairs(flat)}


def weight(event: Event, data: bytes) -> int:
    """Roughly in bytes, and raised for the work that an entry takes however small it is."""
    return len(data) + 1_024 * (2 + len(event.ids)) + 32 * len(event.edges)


def _entry(stream_id: bytes, fields: list[bytes]) -> LogEntry:
    event, at, tag, after, total = fields[1::2]  # in the order that `add_entry` in prelude.lua writes them
    return LogEntry(int(stream_id.removesuffix(b"-0")), event, int(at) / 1_000, tag, after, int(total))


class GraphLog:
    def __init__(self, server: RedisClient, name: str, upload: str = "") -> None:
        """With `upload`, the pieces and records are those of that import, which is not the graph yet."""
        self.server, self.name = server, name
        prefix = f"import:{upload}:" if upload else ""
        self.meta, self.readers, self.stream = map(self.key, ("meta", "readers", "log"))
        self.pieces, self.records = self.key(f"{prefix}pieces"), self.key(f"{prefix}records")
        self.garbage = self.key("garbage")
        self.keys = [self.meta, self.readers, self.stream]  # what each of a graph's scripts gets first

    def key(self, part: str) -> str:
        return f"ocgl:{{{self.name}}}:{part}"

    async def fields(self, *names: str) -> list[Any]:
        return await self.server.call(self.meta, "HMGET", self.meta, *names)

    async def read_schema(self) -> tuple[GraphSchema, str] | None:
        """With the digest that an append must name."""
        version, shape, digest = await self.fields("format", "shape", "digest")
        if shape is None:
            return None
        archive.check_format(int(version))
        return GraphSchema.from_bytes(shape), digest.decode()

    async def append(
        self,
        event: Event,
        tag: bytes,
        *,
        expected: str = "",
        shape: StoredSchema | None = None,
        head: int | None = None,
        backlog: int = 0,
        wait_for: int = 0,
        fencing_token: str = "",
    ) -> tuple[int, LeaseHolders] | None:
        """On disk when this returns. None if the graph's digest or head is not the expected one.

        The owner's own entries name its `fencing_token` instead.
        """
        data = event.to_bytes()
        adds = not fencing_token and event.op not in _ADDS_NOTHING
        new = (shape.digest, shape.data, shape.shape.settings.replicas) if shape else ("", "", "")
        checks = (backlog, "" if head is None else head, fencing_token)
        args = (data, tag, weight(event, data), expected, *new, archive.FORMAT, *checks)
        script = self.server.add if adds else self.server.script
        match await script("append", self.keys, *args, wait_for=wait_for):
            case [b"stored", offset, serving]:
                return offset, holders(serving)
            case [b"behind"]:
                raise BacklogFull
            case [b"fenced"]:
                raise Fenced
        return None

    async def read(self, after: int, wait: float) -> list[LogEntry]:
        blocking = ("BLOCK", int(wait * 1_000)) if wait else ()
        reply = await self.server.call(
            self.stream, "XREAD", "COUNT", 64, *blocking, "STREAMS", self.stream, f"{after}-0"
        )
        return [_entry(*stored) for stored in reply[0][1]] if reply else []

    async def log_status(self) -> LogStatus | None:
        """None if the graph doesn't exist."""
        if not (reply := await self.server.script("standing", self.keys)):
            return None
        head, serving, applied, settled, failure, imported = reply
        return LogStatus(head, holders(serving), applied, settled, failure.decode(), imported)

    async def report_failure(self, incarnation: bytes, cause: str) -> None:
        """It stands until a worker answers for the graph."""
        await self.server.script("fail", self.keys, incarnation, cause)

    async def delete(self, wait_for: int = 0) -> None:
        keys = (*self.keys, self.pieces, self.records, self.garbage)
        await self.server.call(self.meta, "UNLINK", *keys, wait_for=wait_for)
