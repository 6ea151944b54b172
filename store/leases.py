"""Leases, the only coordination there is.

Whoever reads a graph holds a reader's lease, which keeps what it needs from being swept. A reader
that has caught up also serves: it answers queries, and writes wait for it. One of those owns the
graph: it alone writes checkpoints and the log's own entries.
"""

from dataclasses import dataclass

from ocgl.store.log import Holders, Log, holders

LIFETIME = 3.0  # seconds
RENEWAL = 0.5


@dataclass(frozen=True)
class Lease:
    head: int
    head_tag: bytes
    saved: int  # the checkpoint's offset
    first: int  # the offset from which this reader may answer, or -1
    tenure: str  # empty unless it is the owner
    slowest: int  # the lowest offset that a reader has applied
    store_full: bool
    holders: Holders


async def renew(
    log: Log, reader: str, born: bytes, applied: int, weight: int = 0, serve: bool = False
) -> Lease | None:
    """None if the graph that began with the tag `born` is gone."""
    reply = await log.server.script(
        "renew", log.keys, reader, born, int(LIFETIME * 1_000), applied, weight, int(serve)
    )
    if reply is None:
        return None
    head, tag, saved, first, tenure, slowest, full, serving = reply
    return Lease(head, tag, saved, first, tenure.decode(), slowest, bool(full), holders(serving))


async def release(log: Log, reader: str) -> None:
    await log.server.call(log.readers, "HDEL", log.readers, reader)
