"""Writes and reads a graph's checkpoints, and collects the garbage that they leave behind.

A checkpoint is the engine's state at one offset of the log. It consists of:

- named *parts* (blocks of nodes, the model, ...), each cut into *pieces* that are stored under their checksum;
- the nodes' feature *records*, each stored under its node's number and the offset that wrote it;
- a *manifest*, which gives the offset and lists the pieces of each part.

Nothing that is stored is ever changed. A checkpoint writes its new records and pieces first and its manifest
last, so a crash at any point leaves the previous checkpoint whole. The log entries, records and pieces that the
latest checkpoint doesn't need are deleted once every reader has passed it.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.store.log import INCARNATION, Fenced, GraphLog

logger = logging.getLogger(__name__)
_RECORDS_PER_FETCH = 512  # Redis serves no one else while it copies them, and a long text makes one 16 KiB
_FIELDS_PER_COMMAND = 2_048  # Lua's `unpack` can't take many more


class GarbageCollected(ConnectionError):
    """Something that a reader needs has been deleted. The reader has fallen behind, and must load again."""


class Replaced(GarbageCollected):
    """An import has taken the place of the graph that the reader holds."""


@dataclass(frozen=True)
class Manifest:
    """Says where in the log a checkpoint was taken and what it consists of. The default means no checkpoint."""

    offset: int = 0
    tag: str = ""  # of the log entry at that offset
    weight: int = 0  # of the log up to that entry
    parts: dict[str, list[str]] = field(default_factory=dict)  # the checksums of each part's pieces, in order

    def to_bytes(self) -> bytes:
        return orjson.dumps(asdict(self))


def _slices(items: Any, size: int = _FIELDS_PER_COMMAND) -> Iterable[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))


class CheckpointSteps:
    """Sends the writes of one checkpoint or garbage collection, so that each succeeds only after the one before.

    A restart or a failover of Redis may lose the latest writes. Each step therefore leaves a random mark, and
    the next is refused unless that mark is still there. So a checkpoint with a hole is never committed, and
    garbage is never deleted on the strength of a checkpoint that was lost. A refused step raises `Fenced`, as
    does any step of a worker that no longer owns the graph.
    """

    def __init__(self, log: GraphLog, fencing_token: str) -> None:
        self.log = log
        self.fencing_token = fencing_token
        self.mark = ""

    async def run(self, script: str, key: str, *args: Any) -> None:
        """Run a script that calls `take_step`, with `key` after the graph's usual keys."""
        previous_mark, self.mark = self.mark, secrets.token_hex(8)
        keys = [*self.log.keys, key]
        if not await self.log.server.script(
            script, keys, self.fencing_token, previous_mark, self.mark, *args
        ):
            raise Fenced

    async def begin(self) -> None:
        """Leave the first mark. While later steps succeed, none of the owner's earlier writes has been lost."""
        await self.run("fenced_write", self.log.meta)

    async def write(self, command: str, key: str, *args: Any) -> None:
        """Run one Redis command as the next step."""
        await self.run("fenced_write", key, command, *args)


class Checkpoints:
    """The checkpoints of one graph. Any reader may load them; only the owner saves and collects garbage."""

    def __init__(self, log: GraphLog) -> None:
        self.log = log
        self.server = log.server

    async def manifest(self) -> Manifest:
        """Return the latest checkpoint's manifest, or an empty one if there is no checkpoint yet."""
        (stored,) = await self.log.fields("manifest")
        return Manifest(**orjson.loads(stored)) if stored else Manifest()

    async def piece(self, checksum: str) -> bytes | None:
        """Return a piece, or None if it is missing or damaged."""
        data = await self.server.call(self.log.pieces, "HGET", self.log.pieces, checksum)
        return data if data is not None and xxh3_128_hexdigest(data) == checksum else None

    async def parts(self, manifest: Manifest) -> dict[str, bytes]:
        """Return a checkpoint's parts by name. A damaged part is logged and left out."""
        parts = {}
        for part, checksums in manifest.parts.items():
            pieces = [await self.piece(checksum) for checksum in checksums]
            if None not in pieces:
                parts[part] = b"".join(filter(None, pieces))
            elif await self.manifest() != manifest:
                raise GarbageCollected("a newer checkpoint has replaced the one being read")
            else:
                logger.error("The part %r of the checkpoint of %r is damaged", part, self.log.name)
        return parts

    async def fetch_records(self, names: list[bytes], incarnation: bytes = b"") -> list[bytes]:
        """Return the named feature records of one incarnation of the graph, a bounded number with each round trip.

        An imported graph may have different records under the same names as the graph that it replaced. So the
        import stores its incarnation among the records, and a reader of the old graph gets `Replaced`.
        """
        key, records = self.log.records, []
        for part in _slices(names, _RECORDS_PER_FETCH):
            *found, stored_incarnation = await self.server.call(key, "HMGET", key, *part, INCARNATION)
            if stored_incarnation not in (None, incarnation):
                raise Replaced("the graph has been replaced")
            records += found
        if None in records:
            raise GarbageCollected("a node's features are missing from the store")
        return records

    async def save(
        self,
        fencing_token: str,
        manifest: Manifest,
        parts: Mapping[str, bytes],
        records: Mapping[bytes, bytes],
        obsolete: bytes,
        unfinished: int = 0,
        give_way: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0),
    ) -> None:
        """Store a checkpoint as a set of changes to the previous one, or raise `Fenced`.

        Args:
            fencing_token: The token from the owner's lease.
            manifest: The new checkpoint's position in the log, with the previous checkpoint's parts.
            parts: The parts that are new or have changed.
            records: The feature records that were written since the previous checkpoint, by name.
            obsolete: The names of the records that were replaced or deleted since then, concatenated.
            unfinished: The offset of the earliest flush whose work has yet to be done, or 0.
            give_way: Awaited after each write. Queries pass through the same Redis, and wait while it writes.
        """
        log, steps = self.log, CheckpointSteps(self.log, fencing_token)
        await steps.begin()
        if (await self.manifest()).parts != manifest.parts:
            raise Fenced  # the checkpoint that this one adds to is no longer the graph's
        for batch in archive.batches(records):
            await steps.write("HSET", log.records, *chain.from_iterable(batch.items()))
            await give_way()
        checksums = dict(manifest.parts)
        for part, data in parts.items():
            checksums[part] = []
            for piece in archive.pieces(data):
                checksum = xxh3_128_hexdigest(piece)
                checksums[part].append(checksum)
                await steps.write("HSET", log.pieces, checksum, piece)
                await give_way()
        new_manifest = replace(manifest, parts=checksums).to_bytes()
        await steps.run(
            "commit_checkpoint",
            log.garbage,
            manifest.offset,
            manifest.tag,
            new_manifest,
            obsolete,
            archive.FORMAT,
            unfinished,
        )

    async def obsolete_records(self, offset: int) -> dict[bytes, list[bytes]]:
        """Return the names of the records that are obsolete as of `offset` but have not been deleted yet.

        They are grouped by the offset of the checkpoint that made them obsolete.
        """
        key, found = self.log.garbage, {}
        for checkpoint in await self.server.call(key, "HKEYS", key):
            if int(checkpoint) <= offset:
                names = await self.server.call(key, "HGET", key, checkpoint) or b""
                found[checkpoint] = list(_slices(names, archive.NAME_BYTES))
        return found

    async def collect_garbage(self, fencing_token: str) -> int:
        """Delete the log entries, records and pieces that no one needs, and return the offset that was reached.

        It must not run while a checkpoint is being written, whose pieces are not in any manifest yet.
        """
        log, steps = self.log, CheckpointSteps(self.log, fencing_token)
        await steps.begin()
        # In this order, a reader that takes its lease after the status is read loads this manifest or a later one.
        manifest = await self.manifest()
        status = await log.log_status()
        low_watermark = status.low_watermark if status else 0
        if not low_watermark:  # a reader at offset 0 may be loading an older checkpoint
            return 0
        await steps.run("trim_log", log.large_events, low_watermark)
        for checkpoint, obsolete in (await self.obsolete_records(low_watermark)).items():
            for names in _slices(obsolete):
                await steps.write("HDEL", log.records, *names)
            await steps.write("HDEL", log.garbage, checkpoint)
        needed = {checksum.encode() for checksums in manifest.parts.values() for checksum in checksums}
        stored = await self.server.call(log.pieces, "HKEYS", log.pieces)
        for checksums in _slices([checksum for checksum in stored if checksum not in needed]):
            await steps.write("HDEL", log.pieces, *checksums)
        await steps.write("HSET", log.meta, "swept", low_watermark)
        return low_watermark
