"""Removes what was deleted from Redis's memory, and from the files of the private Redis.

A deleted node lingers in three places: in the log and the old checkpoint until the next sweep, as a class or a
feature's name in the graph's shape, and in the append-only file until Redis rewrites it. A purge clears them in
that order. It needn't know what was deleted, so no kind of deletion can be missed.
"""

import asyncio
import logging
import secrets
import time
from pathlib import Path

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema, admit
from ocgl.store import private_redis
from ocgl.store.catalog import Catalog
from ocgl.store.checkpoints import Checkpoints
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog, StoredSchema

logger = logging.getLogger(__name__)
INTERVAL = 12 * 3_600  # seconds between regular purges; half of the promised day is left for trying again
_RETRY_SECONDS = 3_600  # after a regular purge that failed, since each try rewrites all of the files
_LOOK_SECONDS = 60  # between two looks at the clock; one long sleep would stand still while a laptop sleeps
_SWEEP_SECONDS = 600  # for one graph's checkpoint and sweep, which a running export delays
_POLL_SECONDS = 0.1
_TRIES = 200  # to get in between two writes to a busy graph


class Purger:
    """Purges a store. `folder` is the data folder of the private Redis; any other Redis's files are left alone."""

    def __init__(self, server: RedisClient, folder: Path | None) -> None:
        self.server, self.folder = server, folder
        self._turn = asyncio.Lock()

    async def purge(self) -> bool:
        """Return once all that was deleted before the call is gone. True if that includes the files."""
        async with self._turn:
            logs = [GraphLog(self.server, name) for name in await Catalog(self.server).names()]
            outcomes = await asyncio.gather(*map(_clear, logs), return_exceptions=True)
            if self.folder:  # even if one graph failed, for the sake of the others
                await private_redis.rewrite_files(self.server, self.folder)
            for outcome in outcomes:
                if outcome:
                    raise outcome
            return self.folder is not None

    async def run_regularly(self, folder: Path) -> None:
        """Purge whenever the last regular purge is `INTERVAL` old. A file keeps its time across restarts."""
        stamp = folder / private_redis.PURGE_STAMP
        while True:
            try:
                if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > INTERVAL:
                    await self.purge()
                    stamp.touch()
            except Exception as error:  # the API goes on serving, whatever went wrong
                logger.error("Deleted data may still be in Redis's files; trying again in an hour: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_LOOK_SECONDS)


async def _clear(log: GraphLog) -> None:
    await _sweep(log)
    await _trim_shape(log)


async def _append_save(
    log: GraphLog, digest: str, shape: StoredSchema | None = None, head: int | None = None
) -> bool:
    """Ask for a checkpoint, however far behind the worker is. False if the digest or the head has changed."""
    tag = secrets.token_hex(8).encode()
    return bool(await log.append(Event("save"), tag, expected=digest, shape=shape, head=head, backlog=2**53))


async def _sweep(log: GraphLog) -> None:
    """Wait until the graph's owner has checkpointed and swept all that is in the log now."""
    incarnation, target = await log.fields("born", "head")
    asked, deadline = False, time.monotonic() + _SWEEP_SECONDS
    while True:
        still_born, swept, digest, failure = await log.fields("born", "swept", "digest", "failure")
        # A graph that was deleted or replaced meanwhile has taken everything with it.
        if not incarnation or still_born != incarnation or int(swept or 0) >= int(target):
            return
        if failure or not await Catalog(log.server).workers():
            raise _not_purged(log, "no worker follows it; start one, or delete the graph")
        if time.monotonic() > deadline:
            raise _not_purged(log, "its worker is far behind or an export is running; try again later")
        asked = asked or await _append_save(log, digest.decode())
        await asyncio.sleep(_POLL_SECONDS)


async def _trim_shape(log: GraphLog) -> None:
    """Take the classes and feature names that no node has any more out of the stored shape.

    The checkpoint's shape lists only those in use. The entries after it are admitted to that shape again.
    """
    store, shape, offset, tag = Checkpoints(log), None, 0, b""
    for _ in range(_TRIES):
        if shape is None:
            if not (manifest := await store.manifest()).parts:
                return  # the graph has been deleted since the sweep
            pieces = [await store.piece(name) or b"" for name in manifest.parts["shape"]]
            if not all(pieces):
                continue  # a newer checkpoint has just replaced this one
            shape, offset, tag = (
                GraphSchema.from_bytes(b"".join(pieces)),
                manifest.offset,
                manifest.tag.encode(),
            )
        stored, digest, head, head_tag = await log.fields("shape", "digest", "head", "tag")
        if not stored or shape == GraphSchema.from_bytes(stored):
            return
        if head_tag == tag and await _append_save(log, digest.decode(), StoredSchema(shape), int(head)):
            return
        entries = await log.read(offset, 0)
        if not entries or entries[0].after != tag:
            shape = None  # the log was trimmed or replaced, so there is a newer checkpoint to start from
            continue
        for entry in entries:
            shape, offset, tag = admit(shape, Event.from_bytes(entry.event)), entry.offset, entry.tag
    raise _not_purged(
        log, "its list of classes and features can't be renewed; pause the writes and try again"
    )


def _not_purged(log: GraphLog, cause: str) -> Refused:
    return Refused(f"Deleted data of the graph {quoted(log.name)} may remain, because {cause}.", 503)
