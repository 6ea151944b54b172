"""Keeps one graph's engine up to date on one worker.

A follower loads the latest checkpoint, then applies each log entry in order and sends its reply. While its worker
owns the graph (see `store/leases.py`), it also writes the checkpoints, collects the garbage, and appends a `tick`
entry when the engine has work that no write pays for: a flush's, or what the passing of time makes due.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.operations import OPERATIONS, Op
from ocgl.schema.results import as_json, status_of
from ocgl.schema.shared_entries import SEPARATOR, results_by_request
from ocgl.service.worker.busy_poller import BusyPoller
from ocgl.service.worker.pacing import Pacer
from ocgl.service.worker.time_slicing import run_in_slices
from ocgl.store.checkpoints import Checkpoints, GarbageCollected, Manifest
from ocgl.store.leases import Lease
from ocgl.store.log import ANY_BACKLOG, Fenced, GraphLog, LogEntry
from ocgl.store.rpc import Message, RpcChannel, random_name

logger = logging.getLogger(__name__)

# Ticks begin only after this long without a write, so that they don't compete with a stream. Urgent ones don't wait.
IDLE_SECONDS = 1.0
_THREAD_POLL_SECONDS = 0.02  # between two looks at a learner's thread that an urgent tick is waiting for
# A client that sends one write after another would get only one in between two urgent ticks. So the next tick waits
# until the writes pause for the first time, or have had the second, which is about as long as a tick takes.
_WRITES_PAUSE_SECONDS, _WRITES_TURN_SECONDS = 0.003, 0.02
# The entries whose work is that of fitting a model, and gives way to queries.
_BACKGROUND_OPS = frozenset({Op.TICK, Op.SETTINGS, Op.RELEARN, Op.PROMOTE})

# A checkpoint is due when the entries since the last one pass any of these limits. The first two bound the time
# that a recovery takes, since it applies those entries again. The third lets a slow graph's log be trimmed too.
_CHECKPOINT_WEIGHT = 96 * 2**20  # see `entry_weight`
_CHECKPOINT_WORK_SECONDS = 5  # spent on applying them
_CHECKPOINT_AGE_SECONDS = 60
_CHECKPOINT_AGE_WHEN_FULL = 1.0  # a full store needs checkpoints, because only they free what was deleted

_TICK_CHECK_SHARE = 0.002  # the most of an idle owner's time that may go on checking whether a tick is due
_RETRY_SECONDS = 0.2  # before a read or a checkpoint that Redis refused is tried again


class Diverged(Exception):
    """The stored log no longer continues what the engine has applied, so the graph must be loaded again.

    This happens when a failover of Redis loses entries, or when the log was trimmed while the lease had lapsed.
    """


@dataclass(frozen=True)
class LogPosition:
    """A log entry's offset and tag, and the log's total weight up to it."""

    offset: int = 0
    tag: bytes = b""
    weight: int = 0


class FollowerProgress(NamedTuple):
    """How far a follower had got when the heartbeat began to renew its lease."""

    loaded: bool
    applied: LogPosition
    saved: LogPosition


@dataclass
class _HeldReply:
    """The reply to a write such as `flush`, which is sent only once a checkpoint includes the write and its work."""

    entry: LogEntry
    status: int
    body: bytes
    due: int  # the offset that the checkpoint must have. It stays ahead of the log until the work is done


class Follower:
    """One graph on one worker: its engine, its position in the log and its lease.

    A `GraphThread` runs `run` as a task, passes each renewed lease to `accept_lease`, and answers queries from
    `engine` while `serving` is true. All of that happens on the graph's own thread.
    """

    def __init__(
        self, log: GraphLog, incarnation: bytes, engine: Engine, rpc: RpcChannel, busy_poller: BusyPoller
    ) -> None:
        self.log = log
        self.incarnation = incarnation
        self.engine = engine
        self._rpc = rpc
        self._busy_poller = busy_poller
        self._checkpoints = Checkpoints(log)
        self._pacer = Pacer(engine.graph.counters, self._writes_wait)

        self.loaded = False  # whether the engine holds the checkpoint
        self.position = LogPosition()  # of the last entry that was applied
        self._begun = 0  # the offset of the last entry whose work has begun
        # The Unix time of the entry being applied; None when idle.
        self.applying_stored_at: float | None = None

        self.lease: Lease | None = None
        self._leased_until = 0.0
        self._has_lease = asyncio.Event()

        # The latest checkpoint. If another worker wrote it, only the offset is exact.
        self.saved = LogPosition()
        self.saved_at = time.monotonic()
        # The offsets of the owner's checkpoints not yet reached here.
        self._checkpoints_ahead: set[int] = set()
        self._held_replies: list[_HeldReply] = []

        # What only the owner uses.
        self._work_seconds = 0.0  # spent on entries since the last checkpoint began
        self._checkpoint_spacing = 1.0  # multiplies the limits on weight and work
        # A checkpoint's upload, or a garbage collection.
        self._background_write: asyncio.Task[None] | None = None
        self._uploading = 0  # the offset of the latest checkpoint whose upload has begun
        self._collected = 0  # the offset up to which this worker has collected garbage
        self._next_tick_check = 0.0
        self._last_tick = 0  # the offset of the latest tick that this worker has appended

    @property
    def serving(self) -> bool:
        """Whether queries may be answered: the lease is valid, and the engine has every acknowledged write."""
        caught_up = self.lease is not None and 0 <= self.lease.serves_from <= self.position.offset
        return caught_up and time.monotonic() < self._leased_until

    @property
    def _fencing_token(self) -> str:
        """The token for the owner's writes, or an empty string if this worker is not the owner just now."""
        return self.lease.fencing_token if self.lease and self.serving else ""

    def progress(self) -> FollowerProgress:
        """Return how far this follower has got. The heartbeat calls this from the main thread."""
        # `loaded` is read first, because it is set only after the position that goes with it.
        return FollowerProgress(self.loaded, self.position, self.saved)

    def accept_lease(self, lease: Lease, valid_until: float, before: FollowerProgress) -> None:
        """Take over a renewed lease, or raise `Diverged` if it shows that the store has lost something.

        The lease is compared with the progress from `before` the renewal, since entries that were applied later
        may rightly be beyond its head.
        """
        applied = before.applied
        rolled_back = lease.head < applied.offset or lease.checkpoint_offset < before.saved.offset
        rewritten = 0 < applied.offset == lease.head and lease.head_tag != applied.tag
        if rolled_back or rewritten:
            raise Diverged
        self.lease = lease
        self._leased_until = valid_until
        self._has_lease.set()

        # A worker that is not the owner learns of checkpoints only from its leases.
        known = self._checkpoints_ahead | {lease.checkpoint_offset}
        self._checkpoints_ahead = {offset for offset in known if offset > self.saved.offset}
        reached = [offset for offset in self._checkpoints_ahead if offset <= self.position.offset]
        if reached:
            self._on_checkpoint(LogPosition(max(reached), b"", self.position.weight))

    async def run(self, renew_lease_now: Callable[[], None]) -> None:
        """Load the graph, and follow its log until cancelled.

        `renew_lease_now` is called after loading and after catching up, so that serving begins without waiting
        for the next heartbeat.
        """
        await self._has_lease.wait()  # without a lease, the checkpoint could be deleted while it is read
        await self._load()
        renew_lease_now()
        try:
            await self._follow_log(renew_lease_now)
        finally:
            if self._background_write:
                self._background_write.cancel()

    async def _load(self) -> None:
        manifest = await self._checkpoints.manifest()
        if manifest.parts:
            await load_checkpoint(self.engine, self._checkpoints, manifest)
            wanted = self.engine.wanted(time.time())
            if wanted and wanted.op == Op.RELEARN:
                await self._request_relearning(wanted)
        self.position = self.saved = LogPosition(manifest.offset, manifest.tag.encode(), manifest.weight)
        self.loaded = True

    async def _request_relearning(self, event: Event) -> None:
        """Append a `relearn` entry, because the checkpoint's model couldn't be loaded.

        This isn't left to the owner's ticks: a busy graph is never idle, and the owner may still have its model.
        """
        logger.warning("The graph %r has no usable model; learning again from the records", self.log.name)
        stored = await self.log.read_schema()
        if not stored:
            raise Diverged
        _, digest = stored
        if not await self.log.append(event, random_name().encode(), expected=digest, backlog=ANY_BACKLOG):
            raise Diverged

    async def _follow_log(self, renew_lease_now: Callable[[], None]) -> None:
        caught_up = urgent = False
        entries_expected = True  # if not, the next read blocks until an entry comes
        last_write_at = last_tick_at = 0.0
        while True:
            checkpoint_offset = self.lease.checkpoint_offset if self.lease else 0
            wait = _THREAD_POLL_SECONDS if urgent else IDLE_SECONDS / 2
            try:
                entries = await self.log.read(self.position.offset, 0 if entries_expected else wait)
            except Refused:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if not entries and checkpoint_offset > self.position.offset:
                raise Diverged  # the entries in between were trimmed

            for entry in entries:
                if await self._apply(entry) == Op.TICK:
                    last_tick_at = time.monotonic()
                else:
                    last_write_at = time.monotonic()
                await self._maintain_store()
            self.applying_stored_at = None
            if not caught_up and len(entries) < 2:  # under steady writes, a read may never come back empty
                caught_up = True
                renew_lease_now()
            if not entries:
                await self._maintain_store()

            urgent, now = self.engine.urgent, time.monotonic()
            if urgent and now < min(
                last_write_at + _WRITES_PAUSE_SECONDS, last_tick_at + _WRITES_TURN_SECONDS
            ):
                entries_expected = True
                continue
            may_tick = urgent or now - last_write_at > IDLE_SECONDS
            entries_expected = (may_tick and await self._append_tick()) or not caught_up

    async def _apply(self, entry: LogEntry) -> str:
        """Apply one entry to the engine, send or hold its reply, and return its op."""
        if entry.offset != self.position.offset + 1 or entry.previous_tag != self.position.tag:
            raise Diverged
        event = Event.from_bytes(entry.event)
        self._begun, self.applying_stored_at = entry.offset, entry.at
        give_way = self._pacer.give_way if event.op in _BACKGROUND_OPS else None
        began = time.monotonic()
        with self._busy_poller:
            result = await run_in_slices(self.engine.apply(entry.offset, entry.at, event), give_way)
            self._next_tick_check = 0
            self.position = LogPosition(entry.offset, entry.tag, entry.weight)
            # The reply is queued before the poller starts, which would first offer the core to other processes.
            status, body = status_of(result), SEPARATOR.join(map(as_json, results_by_request(event, result)))
            if OPERATIONS[event.op].waits_for_checkpoint:
                self._held_replies.append(_HeldReply(entry, status, body, entry.offset))
            else:
                self._send_reply(entry, status, body)
        for reply in self._held_replies:
            if 0 < self.engine.flushes.unfinished_from <= reply.entry.offset:
                reply.due = entry.offset + 1
        # Let the reply go out, and do the rest of the learning while the client prepares its next write.
        await asyncio.sleep(0)
        await run_in_slices(self.engine.work_ahead(), give_way)
        event.release_rows()
        self._work_seconds += time.monotonic() - began
        if give_way:
            await give_way()
        return event.op

    async def _writes_wait(self) -> bool:
        """Return whether the log has an entry whose work has not begun, as far as Redis says."""
        try:
            (head,) = await self.log.fields("head")
        except Refused:
            return True
        return int(head or 0) > self._begun

    def _send_reply(self, entry: LogEntry, status: int, body: bytes) -> None:
        """Send a reply to the address in the entry's tag. The service's own entries have none."""
        inbox, _, request_number = entry.tag.decode().partition(" ")
        if request_number:
            self._rpc.send(inbox, Message(int(request_number), status, "", body))

    def _on_checkpoint(self, position: LogPosition) -> None:
        """Note that a checkpoint is stored: free the records that it holds, and send the replies that waited."""
        self.saved = position
        self.saved_at = time.monotonic()
        self.engine.records_saved(position.offset)
        held, self._held_replies = self._held_replies, []
        for reply in held:
            if reply.due > position.offset:
                self._held_replies.append(reply)
            else:
                self._send_reply(reply.entry, reply.status, reply.body)

    async def _append_tick(self) -> bool:
        """As the owner, append the entry that the engine wants in an idle moment. Return whether there was one.

        With a retention, the check reads every node's time. So after a check that found nothing, the next one
        waits in proportion to its cost, or until another entry has been applied. Only one tick is in the log
        at a time, since the one before decides whether another is needed.
        """
        if not self._fencing_token or time.monotonic() < self._next_tick_check:
            return False
        if self._last_tick > self.position.offset:
            return True
        began = time.thread_time()
        event = self.engine.wanted(time.time())
        if not event:
            self._next_tick_check = time.monotonic() + (time.thread_time() - began) / _TICK_CHECK_SHARE
            return False
        try:
            stored = await self.log.append(event, random_name().encode(), fencing_token=self._fencing_token)
        except (Fenced, Refused):
            return False
        self._last_tick = stored[0] if stored else 0
        return bool(stored)

    async def _maintain_store(self) -> None:
        """As the owner, start a garbage collection or a checkpoint if one is due.

        Their writes go on in the background while further entries are applied, but never both at once.
        """
        lease = self.lease
        if not lease or not self._fencing_token:
            return
        if self._background_write:
            # It is waited for only if a reply needs the next checkpoint, and so needs it as soon as possible.
            if not self._reply_is_due(after=self._uploading) and not self._background_write.done():
                return
            await self._background_write
            self._background_write = None
        checkpoint_due = self._checkpoint_due(lease)
        if self._collected < lease.low_watermark:
            collection = self._collect_garbage(lease.fencing_token)
            self._background_write = asyncio.create_task(self._try_writing(collection))
        if checkpoint_due:
            if self._background_write:
                await self._background_write
            await self._try_writing(self._start_checkpoint(lease.fencing_token))

    def _checkpoint_due(self, lease: Lease) -> bool:
        max_age = _CHECKPOINT_AGE_WHEN_FULL if lease.store_full else _CHECKPOINT_AGE_SECONDS
        if self.engine.flushes.running:  # its work so far can't be stored
            return False
        return self.position.offset > self.saved.offset and (
            self._reply_is_due(after=self.saved.offset)
            or self.position.weight - self.saved.weight > _CHECKPOINT_WEIGHT * self._checkpoint_spacing
            or self._work_seconds > _CHECKPOINT_WORK_SECONDS * self._checkpoint_spacing
            or time.monotonic() - self.saved_at > max_age
        )

    def _reply_is_due(self, after: int) -> bool:
        """Return whether a checkpoint now would release a held reply that one at this offset wouldn't."""
        return any(after < reply.due <= self.position.offset for reply in self._held_replies)

    async def _start_checkpoint(self, fencing_token: str) -> None:
        """Serialize what has changed since the stored checkpoint, and start to upload it in the background."""
        position = self.position
        previous = await self._checkpoints.manifest()
        if previous.offset < self.saved.offset:
            raise Diverged  # a failover has lost a checkpoint, whose records the engine has already freed
        if previous.offset >= position.offset:
            return
        self._work_seconds, self._uploading, give_way = 0, position.offset, self._pacer.give_way
        parts = await run_in_slices(snapshot.save(self.engine, since=previous.offset), give_way)
        # A large graph with changes all over it has large checkpoints. They are spaced out so that the log between
        # two of them weighs at least twice as much as one, which keeps their cost in proportion.
        self._checkpoint_spacing = max(1, 2 * sum(map(len, parts.values())) / _CHECKPOINT_WEIGHT)
        manifest = Manifest(position.offset, position.tag.decode(), position.weight, previous.parts)
        records, obsolete = self.engine.unsaved_records()
        unfinished = self.engine.flushes.unfinished_from

        async def upload() -> None:
            await self._checkpoints.save(
                fencing_token, manifest, parts, records, obsolete, unfinished, give_way
            )
            self._on_checkpoint(position)

        self._background_write = asyncio.create_task(self._try_writing(upload()))

    async def _collect_garbage(self, fencing_token: str) -> None:
        self._collected = await self._checkpoints.collect_garbage(fencing_token)

    async def _try_writing(self, work: Awaitable[None]) -> None:
        """Run a checkpoint or a garbage collection. One that the store refuses stays due, so it is tried again."""
        try:
            await work
        except (Fenced, Refused, GarbageCollected) as error:
            cause = str(error) or "the lease is lost"
            logger.warning("A checkpoint of %r was put off: %s", self.log.name, cause)
            await asyncio.sleep(_RETRY_SECONDS)


async def load_checkpoint(engine: Engine, checkpoints: Checkpoints, manifest: Manifest) -> None:
    """Fill a new engine from a checkpoint. Raise ValueError if a part that can't be rebuilt is damaged."""
    parts = await checkpoints.parts(manifest)
    damaged = sorted(manifest.parts.keys() - parts.keys() - snapshot.DISPENSABLE)
    if damaged:
        raise ValueError(f"the stored part {damaged[0]!r} is damaged; import the graph from an export")
    await run_in_slices(snapshot.load(engine, parts))
