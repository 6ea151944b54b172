"""Streams a stored graph out as an export file, and turns an uploaded export file into a graph.

The file's format is defined in `schema/archive.py`.
"""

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
from ocgl.schema.operations import Op
from ocgl.store import leases
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.client import RedisClient, pairs
from ocgl.store.log import (
    INCARNATION,
    GraphLog,
    LeaseHolders,
    StoredSchema,
    entry_weight,
    parse_holders,
)

_UPLOAD_EXPIRY_SECONDS = 300  # the keys of an abandoned import disappear after this long
# An export that no one reads gives up its lease, so that garbage can be collected again.
_STALLED_SECONDS = 60
_MAX_PARSED_BYTES = 16 * 2**20  # the schema and the state are parsed here, so their size in memory is bounded
_OFFSET_LIMIT = 10**14  # Redis's scripts write larger numbers inexactly
_RECORDS_PER_SCAN = 256  # few enough that Redis is not blocked for long when the records are large
DAMAGED = "The file doesn't hold a graph; export it again."
EXISTS = "A graph of this name exists; import with replace, or under another name."
_NOT_STORED = {
    b"exists": (EXISTS, 409),
    b"expired": ("The import stalled; try again.", 408),
}


async def export(log: GraphLog) -> AsyncGenerator[bytes, None]:
    """Yield the graph's latest checkpoint as the frames of an export file, whatever is written meanwhile.

    The export holds a reader's lease, which keeps its checkpoint from being garbage collected. If it fails, the
    file lacks its closing frame, so it can't be mistaken for a whole one.
    """
    reader = f"export-{secrets.token_hex(8)}"
    (incarnation,) = await log.fields(INCARNATION)
    read_at = time.monotonic()
    leased_until = read_at + leases.LIFETIME

    async def renew() -> bool:
        """Renew the lease. Return False if it has lapsed, since records may have been deleted meanwhile."""
        nonlocal leased_until
        began = time.monotonic()
        with suppress(Refused):
            if await leases.renew(log, reader, incarnation or b"", 0) and time.monotonic() < leased_until:
                leased_until = began + leases.LIFETIME
                return True
        return False

    async def keep_lease() -> None:
        await asyncio.sleep(leases.RENEWAL)
        while time.monotonic() < read_at + _STALLED_SECONDS and await renew():
            await asyncio.sleep(leases.RENEWAL)

    keeping, writer = asyncio.create_task(keep_lease()), archive.ArchiveWriter()
    try:
        if await renew():
            yield archive.HEADER
            async for frame in _frames(Checkpoints(log), writer):
                yield frame
                read_at = time.monotonic()
            if await renew() and not keeping.done():
                yield writer.end()
                return
        raise Refused("The export lost its hold on the graph; try again.", 503)
    finally:
        keeping.cancel()
        with suppress(Refused):
            await asyncio.shield(leases.release(log, reader))


async def _frames(checkpoints: Checkpoints, writer: archive.ArchiveWriter) -> AsyncGenerator[bytes, None]:
    """Yield the checkpoint's parts, the schema first, and then the feature records that it refers to."""
    manifest, key = await checkpoints.manifest(), checkpoints.log.records
    obsolete = await checkpoints.obsolete_records(manifest.offset)
    left_out = {INCARNATION.encode(), *chain.from_iterable(obsolete.values())}
    for part in sorted(manifest.parts, key=lambda part: part != "shape"):
        for name in manifest.parts[part]:
            if (piece := await checkpoints.piece(name)) is None:
                raise Refused("The graph's checkpoint is damaged or was deleted during the export.", 503)
            yield writer.piece(part, piece)
    cursor = None
    while cursor != b"0":
        cursor, flat = await checkpoints.server.call(
            key, "HSCAN", key, cursor or 0, "COUNT", _RECORDS_PER_SCAN
        )
        live = {
            name: record
            for name, record in pairs(flat)
            if archive.written_at(name) <= manifest.offset and name not in left_out
        }
        for batch in archive.batches(live):
            yield writer.records(batch)


def _check_stored(outcome: bytes) -> None:
    if outcome != b"stored":
        raise Refused(*_NOT_STORED[outcome])


def _check_records(schema: GraphSchema, records: list[bytes | None]) -> None:
    """Check a file's feature records as those of a request would be checked."""
    features = Features(schema.layout.spelling or "dense", schema.layout.size, records)
    check_features(features, ["in the file"] * len(records))


class Upload:
    """An export file on its way to becoming a graph.

    The API calls `receive`, has a worker check that the file loads, and then calls `adopt`. Until then the file's
    content is under keys of its own, which expire, so an existing graph of the same name is not touched.
    """

    # These two are set by `receive`.
    schema: GraphSchema
    manifest: Manifest

    def __init__(self, server: RedisClient, graph: str) -> None:
        self.server = server
        self.token = secrets.token_hex(8)  # names the temporary keys, and becomes the graph's incarnation
        self.log = GraphLog(server, graph)
        staged = GraphLog(server, graph, self.token)
        self._keys = [staged.pieces, staged.records]
        self._begun = False

    async def receive(self, chunks: AsyncIterable[bytes]) -> None:
        """Check the file's frames and store them."""
        reader = archive.ArchiveReader()
        parts: dict[str, list[str]] = {}  # the checksums of each part's pieces
        parsed = {"shape": b"", "state": b""}  # the two parts that are read here: the schema, and the offset
        pieces, records = self._keys
        schema = None
        try:
            async for chunk in chunks:
                for item in reader.feed(chunk):
                    if isinstance(item, dict):
                        schema = schema or GraphSchema.from_bytes(parsed["shape"])
                        await asyncio.to_thread(_check_records, schema, list(item.values()))
                        for batch in archive.batches(item):
                            await self._stage(records, *chain.from_iterable(batch.items()))
                    else:
                        part, piece = item
                        checksum = xxh3_128_hexdigest(piece)
                        await self._stage(pieces, checksum, piece)
                        parts.setdefault(part, []).append(checksum)
                        if part in parsed and len(parsed[part]) < _MAX_PARSED_BYTES:
                            parsed[part] += piece
            reader.close()
            self.schema = GraphSchema.from_bytes(parsed["shape"])
            offset = int(orjson.loads(parsed["state"])["offset"])
        except (ValueError, KeyError, TypeError):
            raise Refused(DAMAGED) from None
        if not 0 <= offset < _OFFSET_LIMIT:
            raise Refused(DAMAGED)
        self.manifest = Manifest(offset, self.token, 0, parts)

    async def _stage(self, key: str, *fields: Any) -> None:
        """Add names and values to one of the upload's two hashes."""
        args = _UPLOAD_EXPIRY_SECONDS, int(self._begun), *fields
        _check_stored(await self.server.script_if_room("stage_upload", [key, *self._keys], *args))
        self._begun = True

    async def renew_expiry(self) -> None:
        """Renew the expiry of what was received."""
        _check_stored(
            await self.server.script("stage_upload", [self._keys[0], *self._keys], _UPLOAD_EXPIRY_SECONDS, 1)
        )

    async def adopt(self, tag: bytes, replace: bool, wait_for: int = 0) -> tuple[int, LeaseHolders]:
        """Make the upload the graph in one step. Its log begins with an `imported` entry that has this tag.

        Return that entry's offset, and the workers that served the graph that it replaced.
        """
        log, stored, event = self.log, StoredSchema(self.schema), Event(Op.IMPORTED)
        data = event.to_bytes()
        meta = {"format": archive.FORMAT, "shape": stored.data, "digest": stored.digest}
        meta["replicas"] = self.schema.settings.replicas
        keys = [*log.keys, log.pieces, log.records, log.garbage, log.large_events, *self._keys]
        args = int(replace), self.manifest.to_bytes(), INCARNATION, data, tag, entry_weight(event, data)
        outcome, *details = await self.server.script(
            "adopt_upload", keys, *args, *chain.from_iterable(meta.items()), wait_for=wait_for
        )
        _check_stored(outcome)
        offset, old_workers = details
        return offset, parse_holders(old_workers)

    async def discard(self) -> None:
        """Delete what was received and not adopted."""
        with suppress(Refused):
            await asyncio.shield(self.server.call(self._keys[0], "UNLINK", *self._keys))
