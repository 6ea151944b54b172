"""A stored graph as an export file, and back."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from ocgl.schema import archive
from ocgl.schema.errors import Refused
from ocgl.schema.features import Features, check_features
from ocgl.schema.shape import Shape
from ocgl.store import leases
from ocgl.store.checkpoints import Checkpoints, Manifest
from ocgl.store.log import Log, StoredShape
from ocgl.store.server import FULL, pairs

_STAGED = 300  # seconds that the keys of an abandoned import stay
_STALLED = 60  # seconds after which an export that no one reads lets the store be swept again
_HEAD_BYTES = 16 * 2**20  # of the shape and of the state, which are read whole
DAMAGED = "The file doesn't hold a graph; export it again."
EXISTS = "A graph of this name exists; delete it first, or import under another name."
_NOT_STORED = {
    b"exists": (EXISTS, 409),
    b"expired": ("The import stalled; try again.", 408),
    b"full": (FULL, 507),
}


async def export(log: Log) -> AsyncGenerator[bytes, None]:
    """The last checkpoint, whatever is written meanwhile. A failed export has no last frame."""
    reader, (born,) = f"export-{secrets.token_hex(8)}", await log.fields("born")
    read_at = time.monotonic()
    leased_until = read_at + leases.LIFETIME

    async def renew() -> bool:
        """False once the lease has lapsed, since records may have been swept meanwhile."""
        nonlocal leased_until
        began = time.monotonic()
        with suppress(Refused):
            if await leases.renew(log, reader, born or b"", 0) and time.monotonic() < leased_until:
                leased_until = began + leases.LIFETIME
                return True
        return False

    async def pin() -> None:
        await asyncio.sleep(leases.RENEWAL)
        while time.monotonic() < read_at + _STALLED and await renew():
            await asyncio.sleep(leases.RENEWAL)

    pinning, writer = asyncio.create_task(pin()), archive.Writer()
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


async def _frames(store: Checkpoints, writer: archive.Writer) -> AsyncGenerator[bytes, None]:
    manifest, key = await store.manifest(), store.log.records
    obsolete = set(chain.from_iterable((await store.garbage(manifest.offset)).values()))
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
            if archive.written_at(name) <= manifest.offset and name not in obsolete
        }
        for batch in archive.batches(live):
            yield writer.records(batch)


def _check(outcome: bytes) -> None:
    if outcome != b"stored":
        raise Refused(*_NOT_STORED[outcome])


def _check_records(shape: Shape, records: list[bytes | None]) -> None:
    features = Features(shape.layout.spelling or "dense", shape.layout.size, records)
    check_features(features, ["in the file"] * len(records))


async def restore(
    log: Log, chunks: AsyncIterable[bytes], accept: Callable[[Shape], Awaitable[None]], wait_for: int = 0
) -> int:
    """Make the graph from an export file, all of it or nothing. Returns its offset."""
    server, token = log.server, secrets.token_hex(8)
    staged = pieces, records = [log.key(f"import:{token}:{kind}") for kind in ("pieces", "records")]

    async def stage(key: str, *fields: Any) -> None:
        begun = int(bool(parts))
        _check(await server.script("stage", [key, *staged], _STAGED, begun, *fields, oom=False))

    reader, heads = archive.Reader(), {"shape": b"", "state": b""}
    parts: dict[str, list[str]] = {}
    shape = None
    try:
        async for chunk in chunks:
            for item in reader.feed(chunk):
                if isinstance(item, dict):
                    shape = shape or Shape.from_bytes(heads["shape"])
                    _check_records(shape, list(item.values()))
                    for batch in archive.batches(item):
                        await stage(records, *chain.from_iterable(batch.items()))
                else:
                    part, piece = item
                    await stage(pieces, name := xxh3_128_hexdigest(piece), piece)
                    parts.setdefault(part, []).append(name)
                    if part in heads and len(heads[part]) < _HEAD_BYTES:
                        heads[part] += piece
        reader.close()
        stored = StoredShape(Shape.from_bytes(heads["shape"]))
        offset = int(orjson.loads(heads["state"])["offset"])
        await accept(stored.shape)
        meta = {"format": archive.FORMAT, "born": token, "tag": token, "head": offset, "weight": 0}
        meta |= {"shape": stored.data, "digest": stored.digest, "replicas": stored.shape.settings.replicas}
        meta |= {"manifest": Manifest(offset, token, 0, parts).to_bytes(), "saved": offset}
        keys = [*log.keys, log.pieces, log.records, *staged]
        _check(await server.script("adopt", keys, *chain.from_iterable(meta.items()), wait_for=wait_for))
        return offset
    except (ValueError, KeyError, TypeError):
        raise Refused(DAMAGED) from None
    finally:
        with suppress(Refused):
            await asyncio.shield(server.call(pieces, "UNLINK", *staged))
