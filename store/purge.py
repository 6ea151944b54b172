"""Removes deleted data from Redis's memory, and from the files of the private Redis.

A deleted node lingers in three places, which a purge clears in this order:

1. in the log and the old checkpoint, until the next garbage collection;
2. as the name of a class or a feature in the graph's stored schema;
3. in the append-only file, until Redis rewrites it.

A purge doesn't need to know what was deleted, so it can't miss any kind of deletion.
"""

import asyncio
import logging
import secrets
import time
from pathlib import Path

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema, admit
from ocgl.schema.operations import Op
from ocgl.store import private_redis
from ocgl.store.catalog import Catalog
from ocgl.store.checkpoints import Checkpoints
from ocgl.store.client import RedisClient
from ocgl.store.log import ANY_BACKLOG, INCARNATION, GraphLog, StoredSchema

logger = logging.getLogger(__name__)
# Seconds between regular purges. Deleted data is promised to be gone within a day, so half of it is left for retries.
INTERVAL = 12 * 3_600
_RETRY_SECONDS = 3_600  # a failed regular purge waits this long, since each try rewrites all of the files
_CLOCK_CHECK_SECONDS = 60  # one long sleep would stand still while a laptop is suspended
_COLLECTION_SECONDS = 600  # for one graph's checkpoint and garbage collection, which an export delays
_POLL_SECONDS = 0.1
_TRIM_TRIES = 200  # on a busy graph, the new schema must be stored in a gap between two writes


class Purger:
    """Purges all graphs for the API, on request and at regular intervals.

    `folder` is the data folder of the private Redis. It is None for any other Redis, whose files are left alone.
    """

    def __init__(self, server: RedisClient, folder: Path | None) -> None:
        self.server, self.folder = server, folder
        self._one_at_a_time = asyncio.Lock()

    async def purge(self) -> bool:
        """Remove everything that was deleted before the call, and return whether the files were cleared too."""
        async with self._one_at_a_time:
            logs = [GraphLog(self.server, name) for name in await Catalog(self.server).names()]
            outcomes = await asyncio.gather(*map(_purge_graph, logs), return_exceptions=True)
            if self.folder:  # even if one graph failed, for the sake of the others
                await private_redis.rewrite_files(self.server, self.folder)
            for outcome in outcomes:
                if outcome:
                    raise outcome
            return self.folder is not None

    async def run_regularly(self, folder: Path) -> None:
        """Purge every `INTERVAL` seconds. The time of the last purge is kept in a file, so it survives restarts."""
        stamp = folder / private_redis.PURGE_STAMP
        while True:
            try:
                if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > INTERVAL:
                    await self.purge()
                    stamp.touch()
            except Exception as error:  # the API goes on serving, whatever went wrong
                logger.error("Deleted data may still be in Redis's files; trying again in an hour: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_CLOCK_CHECK_SECONDS)


async def _purge_graph(log: GraphLog) -> None:
    await _force_garbage_collection(log)
    await _trim_schema(log)


async def _append_save(
    log: GraphLog, digest: str, schema: StoredSchema | None = None, head: int | None = None
) -> bool:
    """Append a request for a checkpoint, whatever the backlog. Return False if the digest or head has changed."""
    tag = secrets.token_hex(8).encode()
    return bool(
        await log.append(Event(Op.SAVE), tag, expected=digest, schema=schema, head=head, backlog=ANY_BACKLOG)
    )


async def _force_garbage_collection(log: GraphLog) -> None:
    """Have the graph's owner checkpoint all that is in the log now, and wait until it has collected the garbage."""
    incarnation, target = await log.fields(INCARNATION, "head")
    asked, deadline = False, time.monotonic() + _COLLECTION_SECONDS
    while True:
        current, collected, digest, failure = await log.fields(INCARNATION, "swept", "digest", "failure")
        # A graph that was deleted or replaced meanwhile has taken everything with it.
        if not incarnation or current != incarnation or int(collected or 0) >= int(target):
            return
        if failure or not await Catalog(log.server).workers():
            raise _not_purged(log, "no worker follows it; start one, or delete the graph")
        if time.monotonic() > deadline:
            raise _not_purged(log, "its worker is far behind or an export is running; try again later")
        asked = asked or await _append_save(log, digest.decode())
        await asyncio.sleep(_POLL_SECONDS)


async def _trim_schema(log: GraphLog) -> None:
    """Take the classes and feature names that no node has any more out of the stored schema.

    The schema in a checkpoint lists only those that are in use. This starts from there, adds what the later log
    entries bring, and stores the result if the log has not grown in the meantime.
    """
    checkpoints = Checkpoints(log)
    schema, offset, tag = None, 0, b""  # the trimmed schema, and the last entry that it takes into account
    for _ in range(_TRIM_TRIES):
        if schema is None:
            if not (manifest := await checkpoints.manifest()).parts:
                return  # the graph has been deleted since the garbage collection
            pieces = [await checkpoints.piece(name) or b"" for name in manifest.parts["shape"]]
            if not all(pieces):
                continue  # a newer checkpoint has just replaced this one
            schema = GraphSchema.from_bytes(b"".join(pieces))
            offset, tag = manifest.offset, manifest.tag.encode()
        stored, digest, head, head_tag = await log.fields("shape", "digest", "head", "tag")
        if not stored or schema == GraphSchema.from_bytes(stored):
            return
        if head_tag == tag and await _append_save(log, digest.decode(), StoredSchema(schema), int(head)):
            return
        entries = await log.read(offset, 0)
        if not entries or entries[0].previous_tag != tag:
            schema = None  # the log was trimmed or replaced, so there is a newer checkpoint to start from
            continue
        for entry in entries:
            schema = admit(schema, Event.from_bytes(entry.event))
            offset, tag = entry.offset, entry.tag
    raise _not_purged(
        log, "its list of classes and features can't be renewed; pause the writes and try again"
    )


def _not_purged(log: GraphLog, cause: str) -> Refused:
    return Refused(f"Deleted data of the graph {quoted(log.name)} may remain, because {cause}.", 503)
