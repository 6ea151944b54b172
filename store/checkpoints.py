"""Checkpoints, and the records that the log is folded into.

Nothing stored is ever changed: pieces are named by their checksum and records by the offset that
wrote them. A checkpoint writes what is new, then its manifest, so a crash at any point leaves the
last one whole. What no checkpoint needs is swept once every reader is past it.
"""

import logging
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.store.log import Fenced, GraphLog

logger = logging.getLogger(__name__)
_FIELDS = 2_048  # in one command; Lua can't unpack many more
# Among the records of a graph that replaced another, this field holds the graph's first tag. It warns readers of
# the old graph, which may have had other records under the same names.
INCARNATION = b"born"


class GarbageCollected(ConnectionError):
    """Something stored is gone: the reader has fallen behind and must load the graph again."""


class Replaced(GarbageCollected):
    """An import has taken the place of the graph that the reader holds."""


@dataclass(frozen=True)
class Manifest:
    offset: int = 0
    tag: str = ""  # of the entry at that offset
    weight: int = 0
    parts: dict[str, list[str]] = field(default_factory=dict)  # each part's pieces

    def to_bytes(self) -> bytes:
        return orjson.dumps(asdict(self))


def _groups(items: Any, size: int = _FIELDS) -> Iterable[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))


class CheckpointSteps:
    """The writes of one checkpoint or one sweep, each of which Redis takes only right after the one before.

    A restart or a failover of Redis may lose the latest writes. Each step therefore leaves a random mark, and
    the next is refused unless that mark is still there. So a checkpoint with a hole is never committed, and a
    sweep never deletes on the strength of a checkpoint that was lost.
    """

    def __init__(self, log: GraphLog, fencing_token: str) -> None:
        self.log, self.fencing_token, self.mark = log, fencing_token, ""

    async def run(self, script: str, key: str, *args: Any) -> None:
        before, self.mark = self.mark, secrets.token_hex(8)
        keys = [*self.log.keys, key]
        if not await self.log.server.script(script, keys, self.fencing_token, before, self.mark, *args):
            raise Fenced

    async def begin(self) -> None:
        """Leave the first mark. The owner's earlier writes are all there for as long as later steps pass."""
        await self.run("fenced", self.log.meta)

    async def write(self, command: str, key: str, *args: Any) -> None:
        await self.run("fenced", key, command, *args)


class Checkpoints:
    def __init__(self, log: GraphLog) -> None:
        self.log, self.server = log, log.server

    async def manifest(self) -> Manifest:
        (stored,) = await self.log.fields("manifest")
        return Manifest(**orjson.loads(stored)) if stored else Manifest()

    async def piece(self, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        data = await self.server.call(self.log.pieces, "HGET", self.log.pieces, name)
        return data if data is not None and xxh3_128_hexdigest(data) == name else None

    async def parts(self, manifest: Manifest) -> dict[str, bytes]:
        """Those that are whole."""
        parts = {}
        for part, names in manifest.parts.items():
            pieces = [piece for name in names if (piece := await self.piece(name)) is not None]
            if len(pieces) == len(names):
                parts[part] = b"".join(pieces)
            elif await self.manifest() != manifest:
                raise GarbageCollected("a newer checkpoint has replaced the one being read")
            else:
                logger.error("The part %r of the checkpoint of %r is damaged", part, self.log.name)
        return parts

    async def pull(self, names: list[bytes], incarnation: bytes = b"") -> list[bytes]:
        """Return the named records of the graph that began with the tag `incarnation`."""
        key = self.log.records
        *records, incarnation = await self.server.call(key, "HMGET", key, *names, INCARNATION)
        if incarnation not in (None, incarnation):
            raise Replaced("the graph has been replaced")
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
    ) -> None:
        """`manifest` has the new position and the old parts; `obsolete` is record names, end to end."""
        log, named, steps = self.log, dict(manifest.parts), CheckpointSteps(self.log, fencing_token)
        await steps.begin()
        if (await self.manifest()).parts != manifest.parts:
            raise Fenced  # the checkpoint that this one adds to is no longer the graph's
        for batch in archive.batches(records):
            await steps.write("HSET", log.records, *chain.from_iterable(batch.items()))
        for part, data in parts.items():
            named[part] = []
            for piece in archive.pieces(data):
                named[part].append(name := xxh3_128_hexdigest(piece))
                await steps.write("HSET", log.pieces, name, piece)
        new = replace(manifest, parts=named).to_bytes()
        await steps.run("commit", log.garbage, manifest.offset, manifest.tag, new, obsolete, archive.FORMAT)

    async def garbage(self, offset: int) -> dict[bytes, list[bytes]]:
        """The names of the records that each checkpoint up to an offset made obsolete, until they are swept."""
        key, found = self.log.garbage, {}
        for checkpoint in await self.server.call(key, "HKEYS", key):
            if int(checkpoint) <= offset:
                names = await self.server.call(key, "HGET", key, checkpoint) or b""
                found[checkpoint] = list(_groups(names, archive.NAME_BYTES))
        return found

    async def sweep(self, fencing_token: str) -> int:
        """Only while no checkpoint is being written. Returns the offset up to which it swept."""
        steps = CheckpointSteps(self.log, fencing_token)
        await steps.begin()
        # In this order: a reader that comes after `log_status` loads this manifest, not an older one.
        log, manifest, log_status = self.log, await self.manifest(), await self.log.log_status()
        if not (log_status and log_status.settled):  # a reader at 0 may be loading an older checkpoint
            return 0
        await steps.write("XTRIM", log.stream, "MINID", log_status.settled + 1)
        for checkpoint, obsolete in (await self.garbage(log_status.settled)).items():
            for names in _groups(obsolete):
                await steps.write("HDEL", log.records, *names)
            await steps.write("HDEL", log.garbage, checkpoint)
        needed = {name.encode() for names in manifest.parts.values() for name in names}
        stored = await self.server.call(log.pieces, "HKEYS", log.pieces)
        for names in _groups([name for name in stored if name not in needed]):
            await steps.write("HDEL", log.pieces, *names)
        await steps.write("HSET", log.meta, "swept", log_status.settled)
        return log_status.settled
