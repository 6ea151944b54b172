"""Checkpoints, and the records that the log is folded into.

Nothing stored is ever changed: pieces are named by their checksum and records by the offset that
wrote them. A checkpoint writes what is new, then its manifest, so a crash at any point leaves the
last one whole. What no checkpoint needs is swept once every reader is past it.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.store.log import Fenced, Log

logger = logging.getLogger(__name__)
_FIELDS = 2_048  # in one command; Lua can't unpack many more


class Swept(ConnectionError):
    """Something stored is gone: the reader has fallen behind and must load the graph again."""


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


class Checkpoints:
    def __init__(self, log: Log) -> None:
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
                raise Swept("a newer checkpoint has replaced the one being read")
            else:
                logger.error("The part %r of the checkpoint of %r is damaged", part, self.log.name)
        return parts

    async def pull(self, names: list[bytes]) -> list[bytes]:
        records = await self.server.call(self.log.records, "HMGET", self.log.records, *names)
        if None in records:
            raise Swept("a node's features are missing from the store")
        return records

    async def _write(self, tenure: str, command: str, key: str, *args: Any) -> None:
        if not await self.server.script("fenced", [*self.log.keys, key], tenure, command, *args):
            raise Fenced

    async def save(
        self,
        tenure: str,
        manifest: Manifest,
        parts: Mapping[str, bytes],
        records: Mapping[bytes, bytes],
        obsolete: bytes,
    ) -> None:
        """`manifest` has the new position and the old parts; `obsolete` is record names, end to end."""
        log, named = self.log, dict(manifest.parts)
        for batch in archive.batches(records):
            await self._write(tenure, "HSET", log.records, *chain.from_iterable(batch.items()))
        for part, data in parts.items():
            named[part] = []
            for piece in archive.pieces(data):
                named[part].append(name := xxh3_128_hexdigest(piece))
                await self._write(tenure, "HSET", log.pieces, name, piece)
        new = replace(manifest, parts=named).to_bytes()
        keys, entry = [*log.keys, log.garbage], (manifest.offset, manifest.tag)
        if not await self.server.script("commit", keys, tenure, *entry, new, obsolete):
            raise Fenced

    async def garbage(self, offset: int) -> dict[bytes, list[bytes]]:
        """The names of the records that each checkpoint up to an offset made obsolete, until they are swept."""
        key, found = self.log.garbage, {}
        for checkpoint in await self.server.call(key, "HKEYS", key):
            if int(checkpoint) <= offset:
                names = await self.server.call(key, "HGET", key, checkpoint) or b""
                found[checkpoint] = list(_groups(names, archive.NAME_BYTES))
        return found

    async def sweep(self, tenure: str) -> int:
        """Only while no checkpoint is being written. Returns the offset up to which it swept."""
        # In this order: a reader that comes after `standing` loads this manifest, not an older one.
        log, manifest, standing = self.log, await self.manifest(), await self.log.standing()
        if not (standing and standing.settled):  # a reader at 0 may be loading an older checkpoint
            return 0
        await self._write(tenure, "XTRIM", log.stream, "MINID", standing.settled + 1)
        for checkpoint, obsolete in (await self.garbage(standing.settled)).items():
            for names in _groups(obsolete):
                await self._write(tenure, "HDEL", log.records, *names)
            await self._write(tenure, "HDEL", log.garbage, checkpoint)
        needed = {name.encode() for names in manifest.parts.values() for name in names}
        stored = await self.server.call(log.pieces, "HKEYS", log.pieces)
        for names in _groups([name for name in stored if name not in needed]):
            await self._write(tenure, "HDEL", log.pieces, *names)
        return standing.settled
