"""Leases on a graph, which are the only coordination between processes.

There are three levels:

- A *reader* is a worker or an export that holds a lease. What it still needs is not garbage collected.
- A *serving* reader is a worker that has caught up with the log. It answers queries, and writes wait for it.
- The *owner* is one of the serving readers. It alone writes checkpoints, collects garbage and appends `tick`
  entries. Each such write carries its fencing token, which Redis rejects once the lease has expired.
"""

from dataclasses import dataclass

from ocgl.store.log import GraphLog

# A dead worker's graphs are taken over after this many seconds. A shorter lease would be lost in brief stalls.
LIFETIME = 3.0
RENEWAL = 0.5  # seconds between renewals, so several in a row may fail before a lease expires


@dataclass(frozen=True)
class Lease:
    """What a reader learns about the graph and about its own role each time that it renews its lease."""

    head: int  # the offset of the log's last entry
    head_tag: bytes  # that entry's tag
    checkpoint_offset: int
    serves_from: int  # the offset that this reader must reach before it answers, or -1 if it doesn't serve
    fencing_token: str  # empty unless this reader is the owner
    low_watermark: int  # up to this offset the log is in a checkpoint, and every reader has applied it
    store_full: bool  # whether writes that add data are being refused for lack of memory
    answering: set[str]  # the readers that have reached their `serves_from`


async def renew(
    log: GraphLog, reader: str, incarnation: bytes, applied: int, weight: int = 0, loaded: bool = False
) -> Lease | None:
    """Take or renew a lease. Return None if this incarnation of the graph has been deleted or replaced.

    `applied` and `weight` say how far the reader has applied the log. A reader can begin to serve only when it
    passes `loaded`, which means that its engine holds the checkpoint.
    """
    args = reader, incarnation, int(LIFETIME * 1_000), applied, weight, int(loaded)
    reply = await log.server.script("renew_lease", log.keys, *args)
    if not reply:
        return None
    head, head_tag, checkpoint_offset, serves_from, fencing_token, low_watermark, answering = reply
    return Lease(
        head,
        head_tag,
        checkpoint_offset,
        serves_from,
        fencing_token.decode(),
        low_watermark,
        store_full=not await log.server.headroom(log.meta).allows(0),
        answering={name.decode() for name in answering},
    )


async def release(log: GraphLog, reader: str) -> None:
    """Give up a lease, so that others need not wait for it to expire."""
    await log.server.call(log.readers, "HDEL", log.readers, reader)
