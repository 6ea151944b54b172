"""A stored graph as an export file, and back."""

import asyncio
import secrets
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
from ocgl.store.server import FULL

_STAGED = 300  # seconds that the keys of an abandoned import stay
_PINNED = 3_600  # seconds that an export may keep the store from being swept
_DAMAGED = "The file doesn't hold a graph; export it again."
EXISTS = "A graph of this name exists; delete it first, or import under another name."


async def export(log: Log) -> AsyncGenerator[bytes, None]:
    """The last checkpoint, whatever is written meanwhile. A failed export has no last frame."""
    reader, (born,) = f"export-{secrets.token_hex(8)}", await log.fields("born")

    async def pin() -> None:
        for _ in range(int(_PINNED / leases.RENEWAL)):
            await asyncio.sleep(leases.RENEWAL)
            async with asyncio.timeout(leases.LIFETIME - 2 * leases.RENEWAL):
                await leases.renew(log, reader, born, 0)

    await leases.renew(log, reader, born or b"", 0)
    pinning = asyncio.create_task(pin())
    try:
        store, writer = Checkpoints(log), archive.Writer()
        manifest = await store.manifest()
        obsolete = set(chain.from_iterable((await store.garbage(manifest.offset)).values()))
        yield archive.HEADER
        for part in sorted(manifest.parts, key=lambda part: part != "shape"):
            for name in manifest.parts[part]:
                if (piece := await store.piece(name)) is None:
                    raise Refused("The graph's checkpoint is damaged or was deleted during the export.", 503)
                yield writer.piece(part, piece)
        cursor = None
        while cursor != b"0":
            cursor, flat = await log.server.call(log.records, "HSCAN", log.records, cursor or 0, "COUNT", 256)
            found = zip(flat[::2], flat[1::2], strict=True)
            live = {n: r for n, r in found if archive.written_at(n) <= manifest.offset and n not in obsolete}
            for batch in archive.batches(live):
                yield writer.records(batch)
        if pinning.done() or await log.fields("born") != [born]:
            raise Refused("The export lost its hold on the graph; try again.", 503)
        yield writer.end()
    finally:
        pinning.cancel()
        with suppress(Refused):
            await asyncio.shield(leases.release(log, reader))


async def restore(log: Log, chunks: AsyncIterable[bytes], accept: Callable[[Shape], Awaitable[None]]) -> int:
    """Make the graph from an export file, all of it or nothing. Returns its offset."""
    server, token = log.server, secrets.token_hex(8)
    staged = pieces, records = [log.key(f"import:{token}:{kind}") for kind in ("pieces", "records")]

    async def stage(key: str, *fields: Any) -> None:
        if not await server.script("stage", [key, *staged], _STAGED, *fields, oom=False):
            raise Refused(FULL, 507)

    reader, heads = archive.Reader(), {"shape": b"", "state": b""}
    parts: dict[str, list[str]] = {}
    shape = None
    try:
        async for chunk in chunks:
            for item in reader.feed(chunk):
                if isinstance(item, dict):
                    shape = shape or Shape.from_bytes(heads["shape"])
                    layout, values = shape.layout, list(item.values())
                    check_features(
                        Features(layout.spelling or "dense", layout.size, values), ["in the file"] * len(item)
                    )
                    for batch in archive.batches(item):
                        await stage(records, *chain.from_iterable(batch.items()))
                else:
                    part, piece = item
                    parts.setdefault(part, []).append(xxh3_128_hexdigest(piece))
                    await stage(pieces, parts[part][-1], piece)
                    if part in heads:
                        heads[part] += piece
        reader.close()
        stored = StoredShape(Shape.from_bytes(heads["shape"]))
        offset = int(orjson.loads(heads["state"])["offset"])
        await accept(stored.shape)
        meta = {"format": archive.FORMAT, "born": token, "tag": token, "head": offset, "weight": 0}
        meta |= {"shape": stored.data, "digest": stored.digest, "replicas": stored.shape.settings.replicas}
        fields = (*chain.from_iterable(meta.items()), *Manifest(offset, token, 0, parts).fields())
        outcome = await server.script("adopt", [*log.keys, log.pieces, log.records, *staged], *fields)
        if outcome != b"stored":
            raise (
                Refused(EXISTS, 409)
                if outcome == b"exists"
                else Refused("The import stalled; try again.", 408)
            )
        return offset
    except (ValueError, KeyError, TypeError):
        raise Refused(_DAMAGED) from None
    finally:
        with suppress(Refused):
            await asyncio.shield(server.call(pieces, "UNLINK", *staged))
