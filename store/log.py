"""A graph's log of writes, and the names of all of its keys in Redis.

The keys share the hash tag `ocgl:{name}`, so a cluster keeps them on one server, where a script can change them
together:

    log      A stream of the entries since the last garbage collection. Their offsets are consecutive.
    large    A sorted set of the keys that hold large entries' events, by offset (see `large_values.py`).
    readers  The leases (see `leases.py`).
    pieces   The pieces of the checkpoint, by checksum (see `checkpoints.py`).
    records  The nodes' feature records.
    garbage  For each checkpoint, the names of the records that it made obsolete.
    meta     A hash with the fields below.

The fields of `meta`:

    format             The version of the stored format.
    born               The *incarnation*: a unique tag that tells this graph from earlier ones of the same name.
    shape, digest      The graph's schema and its checksum, which each append compares and may set.
    replicas           The setting of that name, copied here so that placement need not parse the schema.
    head, tag, weight  The last entry's offset and tag, and the log's total weight (see `entry_weight`).
    applied_weight     The total weight that the slowest serving worker has applied.
    manifest, saved    The latest checkpoint's manifest and offset.
    unfinished         The offset of the earliest flush whose work that checkpoint lacks, or 0.
    swept              The offset up to which garbage has been collected.
    owner, step        The owner's fencing token, and the mark of its latest write (see `CheckpointSteps`).
    imported, failure  As in `LogStatus`.
"""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.operations import OPERATIONS
from ocgl.store.client import RedisClient, RedisUnavailable, pairs
from ocgl.store.large_values import PIECE_BYTES, LargeValue

# The workers that serve a graph, each with the seconds that are left of its lease.
LeaseHolders = dict[str, float]

# The field that holds the incarnation, in `meta` and among the records of a graph that replaced another.
INCARNATION = "born"
ANY_BACKLOG = 2**53  # as the `backlog` of an append that must succeed however far behind the workers are
_ENTRIES_PER_READ = 64  # more would save round trips while catching up, but hold more large entries in memory

# The work of applying an entry, expressed in bytes so that it can be added to the entry's size.
_WEIGHT_PER_ENTRY = 2_048
_WEIGHT_PER_NODE = 1_024
_WEIGHT_PER_EDGE = 32


class Fenced(Exception):
    """Redis rejected a write because this worker no longer owns the graph, or an earlier write was lost."""


class BacklogFull(Refused):
    """A write was refused because too much of the log is still waiting for the workers."""

    def __init__(self) -> None:
        super().__init__("The worker is too far behind on this graph; slow down and try again.", 429)


class LogEntry(NamedTuple):
    """One write, as a worker reads it from the log."""

    offset: int
    event: bytes
    at: float  # when it was stored, in Unix seconds of Redis's clock
    # The tag is unique. Where a process waits for the reply, it is "<its inbox> <the request's number>".
    tag: bytes
    # A failover may lose entries and use their offsets again. A worker notices because this tag doesn't match.
    previous_tag: bytes
    weight: int  # of the whole log up to and including this entry


class LogStatus(NamedTuple):
    """How far a graph's log and its workers have got. The API routes queries and ends hopeless waits by it."""

    head: int  # the offset of the last entry
    holders: LeaseHolders
    applied: int  # the offset that every serving worker has reached
    low_watermark: int  # the log up to here is in a checkpoint, and every reader has applied it
    failure: str  # why the last worker that tried couldn't follow the graph, or empty
    imported: int  # the first offset after the latest import, or 0; earlier entries went with the old graph
    finished: int  # as `low_watermark`, but before any flush whose work the checkpoint lacks


@dataclass(frozen=True)
class StoredSchema:
    """A graph's schema with its serialized form and its checksum, each computed once."""

    schema: GraphSchema

    @cached_property
    def data(self) -> bytes:
        return self.schema.to_bytes()

    @cached_property
    def digest(self) -> str:
        return xxh3_128_hexdigest(self.data)


def parse_holders(reply: Sequence[Any]) -> LeaseHolders:
    """Parse what `serving_workers` in prelude.lua returns."""
    return {name.decode(): milliseconds / 1_000 for name, milliseconds in pairs(reply)}


def entry_weight(event: Event, data: bytes) -> int:
    """Estimate the cost of an entry as its size in bytes plus an allowance for the work of applying it.

    The backlog and the interval between checkpoints are limited by weight, so many small entries count too.
    """
    return (
        len(data)
        + _WEIGHT_PER_ENTRY
        + _WEIGHT_PER_NODE * len(event.ids)
        + _WEIGHT_PER_EDGE * len(event.edges)
    )


def _parse_entry(stream_id: bytes, fields: list[bytes]) -> LogEntry:
    # The values come in the order in which `add_entry` in prelude.lua writes them.
    event, milliseconds, tag, previous_tag, weight = fields[1::2]
    offset = int(stream_id.removesuffix(b"-0"))
    return LogEntry(offset, event, int(milliseconds) / 1_000, tag, previous_tag, int(weight))


class GraphLog:
    """A handle on one graph's keys. The API appends through it, and the workers read. It caches nothing."""

    def __init__(self, server: RedisClient, name: str, upload: str = "") -> None:
        """With an `upload` token, `pieces` and `records` are those of that import, which isn't the graph yet."""
        self.server = server
        self.name = name
        prefix = f"import:{upload}:" if upload else ""
        self.meta = self.key("meta")
        self.readers = self.key("readers")
        self.stream = self.key("log")
        self.pieces = self.key(f"{prefix}pieces")
        self.records = self.key(f"{prefix}records")
        self.garbage = self.key("garbage")
        self.large_events = self.key("large")
        # The first keys of each script that works on a graph.
        self.keys = [self.meta, self.readers, self.stream]

    def key(self, suffix: str) -> str:
        return f"ocgl:{{{self.name}}}:{suffix}"

    async def fields(self, *names: str) -> list[Any]:
        """Return the named fields of `meta` as bytes, with None for each that is not set."""
        return await self.server.call(self.meta, "HMGET", self.meta, *names)

    async def read_schema(self) -> tuple[GraphSchema, str] | None:
        """Return the stored schema and its digest, or None if the graph doesn't exist."""
        version, schema, digest = await self.fields("format", "shape", "digest")
        if schema is None:
            return None
        archive.check_format(int(version))
        return GraphSchema.from_bytes(schema), digest.decode()

    async def append(
        self,
        event: Event,
        tag: bytes,
        *,
        expected: str = "",
        schema: StoredSchema | None = None,
        head: int | None = None,
        backlog: int = 0,
        wait_for: int = 0,
        fencing_token: str = "",
    ) -> tuple[int, LeaseHolders] | None:
        """Append an event if the graph is still as the caller saw it. The entry is on disk when this returns.

        Args:
            event: The write, which the caller has checked against the schema.
            tag: The entry's unique tag, which is also the address for the reply.
            expected: The digest of the schema that the event was checked against. Empty for a new graph.
            schema: The schema after this event, if the event changes it.
            head: If given, the offset at which the log must still end.
            backlog: The most weight that may be waiting for the workers.
            wait_for: The number of Redis replicas that must confirm the write.
            fencing_token: For the owner's own entries. It is checked in place of `expected`, `head` and `backlog`.

        Returns:
            The entry's offset and the workers that serve the graph. None if nothing was stored, because the
            digest or the head is not the expected one, or because a later version of ocgl has written the graph.

        Raises:
            BacklogFull: The workers are too far behind.
            Fenced: The fencing token is no longer valid.
            Refused: The event adds data and the store is full, or Redis is not available.
        """
        data = await asyncio.to_thread(event.to_bytes) if event.is_large else event.to_bytes()
        new_schema = (schema.digest, schema.data, schema.schema.settings.replicas) if schema else ("", "", "")
        conditions = archive.FORMAT, backlog, "" if head is None else head, fencing_token
        # A full store still takes the writes that add no data, since they are the way to free memory.
        run = self.server.script_if_room if OPERATIONS[event.op].adds_data else self.server.script
        args = tag, entry_weight(event, data), expected, *new_schema, *conditions
        if len(data) <= PIECE_BYTES:
            outcome = await run("append_entry", self.keys, data, *args, wait_for=wait_for)
        else:
            large = LargeValue.at(self.key(f"large:{secrets.token_hex(8)}"), len(data))
            keys = [*self.keys, self.large_events, large.key]
            try:
                await large.store(run, [data])
                outcome = await run(
                    "append_entry", keys, large.to_bytes(), *args, large.pieces, wait_for=wait_for
                )
            finally:
                with suppress(Refused):
                    await large.discard(self.server)
        match outcome:
            case [b"stored", offset, serving]:
                return offset, parse_holders(serving)
            case [b"behind"]:
                raise BacklogFull
            case [b"fenced"]:
                raise Fenced
        return None

    async def read(self, after: int, wait: float) -> list[LogEntry]:
        """Return the next entries after an offset. If there are none, wait up to `wait` seconds for one."""
        blocking = ("BLOCK", int(wait * 1_000)) if wait else ()
        reply = await self.server.call(
            self.stream, "XREAD", "COUNT", _ENTRIES_PER_READ, *blocking, "STREAMS", self.stream, f"{after}-0"
        )
        entries = [_parse_entry(*stored) for stored in reply[0][1]] if reply else []
        for place, entry in enumerate(entries):
            if large := LargeValue.referred_to(entry.event):
                if not (event := await large.read(self.server)):
                    raise RedisUnavailable("an entry was deleted while it was read")
                entries[place] = entry._replace(event=event)
        return entries

    async def log_status(self) -> LogStatus | None:
        """Return how far the log and its workers have got, or None if the graph doesn't exist."""
        reply = await self.server.script("log_status", self.keys)
        if not reply:
            return None
        head, serving, applied, low_watermark, failure, imported, finished = reply
        return LogStatus(
            head, parse_holders(serving), applied, low_watermark, failure.decode(), imported, finished
        )

    async def report_failure(self, incarnation: bytes, cause: str) -> None:
        """Store why a worker can't follow the graph. The API shows it until some worker serves the graph."""
        await self.server.script("report_failure", self.keys, incarnation, cause)

    async def delete(self, wait_for: int = 0) -> None:
        """Delete all of the graph's keys in one step."""
        keys = [*self.keys, self.pieces, self.records, self.garbage, self.large_events]
        await self.server.script("delete_graph", keys, wait_for=wait_for)
