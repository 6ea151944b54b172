"""A stored graph as an export file, and back."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import suppress
from itertools import chain
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.features import Features, check_features
from ocgl.schema.graph_schema import GraphSchema
from ocgl.store import leases
from ocgl.store.checkpoints import INCARNATION, Checkpoints, Manifest
from ocgl.store.client import RedisClient, pairs
from ocgl.store.log import GraphLog, LeaseHolders, StoredSchema, holders, weight

_STAGED = 300  # seconds that the keys of an abandoned import stay
_STALLED = 60  # seconds after which an export that no one reads lets the store be swept again
_HEAD_BYTES = 16 * 2**20  # of the shape and of the state, which are read whole
_OFFSETS = 10**14  # Redis's scripts write larger numbers inexactly
DAMAGED = "The file doesn't hold a graph; export it again."
EXISTS = "A graph of this name exists; import with replace, or under another name."
_NOT_STORED = {
    b"exists": (EXISTS, 409),
    b"expired": ("The import stalled; try again.", 408),
}


async def export(log: GraphLog) -> AsyncGenerator[bytes, None]:
    """The last checkpoint, whatever is written meanwhile. A failed export has no last frame."""
    reader, (incarnation,) = f"export-{secrets.token_hex(8)}", await log.fields("born")
    read_at = time.monotonic()
    leased_until = read_at + leases.LIFETIME

    async def renew() -> bool:
        """False once the lease has lapsed, since records may have been swept meanwhile."""
        nonlocal leased_until
        began = time.monotonic()
        with suppress(Refused):
            if await leases.renew(log, reader, incarnation or b"", 0) and time.monotonic() < leased_until:
                leased_until = began + leases.LIFETIME
                return True
        return False

    async def pin() -> None:
        await asyncio.sleep(leases.RENEWAL)
        while time.monotonic() < read_at + _STALLED and await renew():
            await asyncio.sleep(leases.RENEWAL)

    pinning, writer = asyncio.create_task(pin()), archive.ArchiveWriter()
    try:
        if await renew():
            yield archive.HEADER
            async for frame in _frames(Checkpoints(log), writer):
                yield frame
                read_at = time.monotonic()
            if await renew() and not pinning.done():
                yield writer.end()
                return
        raise Refused("The export lost its hold on the graph; try again.", 503)
    finally:
        pinning.cancel()
        with suppress(Refused):
            await asyncio.shield(leases.release(log, reader))


async def _frames(store: Checkpoints, writer: archive.ArchiveWriter) -> AsyncGenerator[bytes, None]:
    manifest, key = await store.manifest(), store.log.records
    left_out = {INCARNATION, *chain.from_iterable((await store.garbage(manifest.offset)).values())}
    for part in sorted(manifest.parts, key=lambda part: part != "shape"):
        for name in manifest.parts[part]:
            if (piece := await store.piece(name)) is None:
                raise Refused("The graph's checkpoint is damaged or was deleted during the export.", 503)
            yield writer.piece(part, piece)
    cursor = None
    while cursor != b"0":
        cursor, flat = await store.server.call(key, "HSCAN", key, cursor or 0, "COUNT", 256)
        live = {
            name: record
            for name, record in pairs(flat)
            if archive.written_at(name) <= manifest.offset and name not in left_out
        }
        for batch in archive.batches(live):
            yield writer.records(batch)


def _check(outcome: bytes) -> None:
    if outcome != b"stored":
        raise Refused(*_NOT_STORED[outcome])


def _check_records(shape: GraphSchema, records: list[bytes | None]) -> None:
    features = Features(shape.layout.spelling or "dense", shape.layout.size, records)
    check_features(features, ["in the file"] * len(records))


class Upload:
    """An export file on its way to becoming a graph. Until `adopt`, it has keys of its own, which expire."""

    shape: GraphSchema  # these two are known once it is received
    manifest: Manifest

    def __init__(self, server: RedisClient, graph: str) -> None:
        self.server, self.token = server, secrets.token_hex(8)
        self.log, staged = GraphLog(server, graph), GraphLog(server, graph, self.token)
        self._keys = [staged.pieces, staged.records]
        self._begun = False

    async def receive(self, chunks: AsyncIterable[bytes]) -> None:
        """Check the file's frames and store them."""
        reader, heads = archive.ArchiveReader(), {"shape": b"", "state": b""}
        parts: dict[str, list[str]] = {}
        (pieces, records), shape = self._keys, None
        try:
            async for chunk in chunks:
                for item in reader.feed(chunk):
                    if isinstance(item, dict):
                        shape = shape or GraphSchema.from_bytes(heads["shape"])
                        _check_records(shape, list(item.values()))
                        for batch in archive.batches(item):
                            await self._stage(records, *chain.from_iterable(batch.items()))
                    else:
                        part, piece = item
                        await self._stage(pieces, name := xxh3_128_hexdigest(piece), piece)
                        parts.setdefault(part, []).append(name)
                        if part in heads and len(heads[part]) < _HEAD_BYTES:
                            heads[part] += piece
            reader.close()
            self.shape = GraphSchema.from_bytes(heads["shape"])
            offset = int(orjson.loads(heads["state"])["offset"])
        except (ValueError, KeyError, TypeError):
            raise Refused(DAMAGED) from None
        if not 0 <= offset < _OFFSETS:
            raise Refused(DAMAGED)
        self.manifest = Manifest(offset, self.token, 0, parts)

    async def _stage(self, key: str, *fields: Any) -> None:
        _check(await self.server.add("stage", [key, *self._keys], _STAGED, int(self._begun), *fields))
        self._begun = True

    async def keep(self) -> None:
        """Put off the expiry of what was received."""
        _check(await self.server.script("stage", [self._keys[0], *self._keys], _STAGED, 1))

    async def adopt(self, tag: bytes, replace: bool, wait_for: int = 0) -> tuple[int, LeaseHolders]:
        """Make it the graph in one step, with `imported` as the first entry of its log, under `tag`.

        Returns that entry's offset, and the workers of the graph that it replaced.
        """
        log, stored, event = self.log, StoredSchema(self.shape), Event("imported")
        data = event.to_bytes()
        meta = {"format": archive.FORMAT, "shape": stored.data, "digest": stored.digest}
        meta["replicas"] = self.shape.settings.replicas
        keys = [*log.keys, log.pieces, log.records, log.garbage, *self._keys]
        args = int(replace), self.manifest.to_bytes(), INCARNATION, data, tag, weight(event, data)
        outcome, *made = await self.server.script(
            "adopt", keys, *args, *chain.from_iterable(meta.items()), wait_for=wait_for
        )
        _check(outcome)
        return made[0], holders(made[1])

    async def discard(self) -> None:
        """Delete what was received and not adopted."""
        with suppress(Refused):
            await asyncio.shield(self.server.call(self._keys[0], "UNLINK", *self._keys))
