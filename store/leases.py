"""Leases, the only coordination there is.

Whoever reads a graph holds a reader's lease, which keeps what it needs from being swept. A reader
that has caught up also serves: it answers queries, and writes wait for it. One of those owns the
graph: it alone writes checkpoints and the log's own entries.
"""

from dataclasses import dataclass

from ocgl.store.log import GraphLog

LIFETIME = 3.0  # seconds
RENEWAL = 0.5


@dataclass(frozen=True)
class Lease:
    head: int
    head_tag: bytes
    saved: int  # the checkpoint's offset
    first: int  # the offset from which this reader may answer, or -1
    fencing_token: str  # empty unless it is the owner
    settled: int  # as in `Standing`
    store_full: bool
    answering: set[str]  # the readers that have reached their `first`


async def renew(
    log: GraphLog, reader: str, incarnation: bytes, applied: int, weight: int = 0, loaded: bool = False
) -> Lease | None:
    """None if the graph that began with the tag `incarnation` is gone."""
    args = reader, incarnation, int(LIFETIME * 1_000), applied, weight, int(loaded)
    if not (reply := await log.server.script("renew", log.keys, *args)):
        return None
    head, tag, saved, first, fencing_token, settled, answering = reply
    answering = {name.decode() for name in answering}
    full = not await log.server.headroom(log.meta).allows(0)
    return Lease(head, tag, saved, first, fencing_token.decode(), settled, full, answering)


async def release(log: GraphLog, reader: str) -> None:
    await log.server.call(log.readers, "HDEL", log.readers, reader)
