"""One graph on one worker: loads its checkpoint, applies its log and, as the owner, saves and ticks."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import orjson

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.schema.event import SAVING, Event
from ocgl.service.worker.busy_poller import BusyPoller
from ocgl.store.checkpoints import Checkpoints, GarbageCollected, Manifest
from ocgl.store.leases import Lease
from ocgl.store.log import Fenced, GraphLog, LogEntry
from ocgl.store.rpc import Message, RpcChannel, random_name

log = logging.getLogger(__name__)
T = TypeVar("T")

QUIET = 1.0  # seconds without an entry after which the owner spends time on ticks
SAVE_WEIGHT = 96 * 2**20  # of unsaved entries; it bounds the time that recovery takes
SAVE_SECONDS = 60
SAVE_WORK = 5  # seconds spent on unsaved entries, which a recovery would spend again
_LOOKING = 0.002  # the share of a quiet owner's time that goes on looking for a tick's work
_PAUSE = 0.2  # seconds before what Redis refused is tried again
_TURN = 0.002  # seconds of work after which waiting queries are let in


class Diverged(Exception):
    """The log is no longer the one that was applied."""


@dataclass(frozen=True)
class Position:
    offset: int = 0
    tag: bytes = b""
    weight: int = 0


class Follower:
    def __init__(
        self, source: GraphLog, incarnation: bytes, engine: Engine, mail: RpcChannel, busy_poller: BusyPoller
    ) -> None:
        self.log, self.incarnation, self.engine, self.mail, self.busy_poller = (
            source,
            incarnation,
            engine,
            mail,
            busy_poller,
        )
        self.store = Checkpoints(source)
        self.position = self.saved = Position()  # `saved` lacks its tag and weight on a replica
        self.saved_at = time.monotonic()
        self.worked = 0.0  # seconds since the last checkpoint began
        self.loaded = False
        self.applying: float | None = None  # when the entry at hand was stored
        self.lease: Lease | None = None
        self.leased_until = 0.0
        self.leased = asyncio.Event()
        self._held: list[tuple[LogEntry, bytes]] = []  # replies that wait for a checkpoint
        self._ahead: set[int] = set()  # another worker's checkpoints that this one has yet to reach
        self._storing: asyncio.Task[None] | None = None
        self._swept = 0  # the offset up to which this worker has swept the store
        self._look_at = 0.0  # not before then, unless an entry comes
        self._stretch = 1.0  # of SAVE_WEIGHT and SAVE_WORK

    @property
    def serving(self) -> bool:
        caught_up = self.lease is not None and 0 <= self.lease.first <= self.position.offset
        return caught_up and time.monotonic() < self.leased_until

    def renewed(self, lease: Lease, until: float, seen: tuple[Position, Position]) -> None:
        """`seen` is this follower's position and checkpoint from before the renewal."""
        position, saved = seen
        rolled_back = lease.head < position.offset or lease.saved < saved.offset
        replaced = 0 < position.offset == lease.head and lease.head_tag != position.tag
        if rolled_back or replaced:
            raise Diverged
        self.lease, self.leased_until = lease, until
        self.leased.set()
        self._ahead = {offset for offset in self._ahead | {lease.saved} if offset > self.saved.offset}
        if reached := [offset for offset in self._ahead if offset <= self.position.offset]:
            self._checkpointed(Position(max(reached), b"", self.position.weight))

    async def run(self, ask_renewal: Callable[[], None]) -> None:
        await self.leased.wait()
        await self._load()
        ask_renewal()
        busy, caught_up, active_at = True, False, 0.0
        try:
            while True:
                saved = self.lease.saved if self.lease else 0
                try:
                    entries = await self.log.read(self.position.offset, 0 if busy else QUIET / 2)
                except Refused:
                    await asyncio.sleep(_PAUSE)
                    continue
                if not entries and saved > self.position.offset:
                    raise Diverged  # the entries in between were trimmed
                for entry in entries:
                    if await self._apply(entry) != "tick":
                        active_at = time.monotonic()
                    await self._keep()
                self.applying = None
                if not caught_up and len(entries) < 2:
                    caught_up = True
                    ask_renewal()
                if not entries:
                    await self._keep()
                busy = not caught_up or (time.monotonic() - active_at > QUIET and await self._tick())
        finally:
            if self._storing:
                self._storing.cancel()

    async def _load(self) -> None:
        manifest = await self.store.manifest()
        if manifest.parts:
            await load_checkpoint(self.engine, self.store, manifest)
            if (event := self.engine.wanted(time.time())) and event.op == "relearn":
                await self._relearn(event)
        self.position = self.saved = Position(manifest.offset, manifest.tag.encode(), manifest.weight)
        self.loaded = True

    async def _relearn(self, event: Event) -> None:
        """At once and by any worker: a busy graph has no quiet moment, and its owner may have a model."""
        log.warning("The graph %r has no usable model; learning again from the records", self.log.name)
        _, digest = await self.log.read_schema() or (None, "")
        if not (
            digest and await self.log.append(event, random_name().encode(), expected=digest, backlog=2**53)
        ):
            raise Diverged

    async def _apply(self, entry: LogEntry) -> str:
        if entry.offset != self.position.offset + 1 or entry.after != self.position.tag:
            raise Diverged
        event, self.applying = Event.from_bytes(entry.event), entry.at
        began = time.monotonic()
        with self.busy_poller:
            reply = await sliced(self.engine.apply(entry.offset, entry.at, event))
        self._look_at = 0
        self.position = Position(entry.offset, entry.tag, entry.weight)
        self._reply(entry, orjson.dumps(reply), hold=event.op in SAVING)
        await asyncio.sleep(0)
        await sliced(self.engine.work_ahead())  # while the sender prepares its next write
        self.worked += time.monotonic() - began
        return event.op

    def _reply(self, entry: LogEntry, body: bytes, hold: bool = False) -> None:
        inbox, _, number = entry.tag.decode().partition(" ")
        if hold:
            self._held.append((entry, body))
        elif number:
            self.mail.send(inbox, Message(int(number), 200, "", body))

    def _checkpointed(self, position: Position) -> None:
        self.saved, self.saved_at = position, time.monotonic()
        self.engine.records.folded(position.offset)
        held, self._held = self._held, []
        for entry, body in held:
            self._reply(entry, body, hold=entry.offset > position.offset)

    @property
    def _fencing_token(self) -> str:
        return self.lease.fencing_token if self.lease and self.serving else ""

    async def _tick(self) -> bool:
        """Add the entry that the engine wants, if any. With `retention`, it reads each node's time to tell."""
        if not self._fencing_token or time.monotonic() < self._look_at:
            return False
        began = time.thread_time()
        if not (event := self.engine.wanted(time.time())):
            self._look_at = time.monotonic() + (time.thread_time() - began) / _LOOKING
            return False
        try:
            return bool(
                await self.log.append(event, random_name().encode(), fencing_token=self._fencing_token)
            )
        except (Fenced, Refused):
            return False

    async def _keep(self) -> None:
        """Start a checkpoint or a sweep if one is due. Either goes on while further entries are applied."""
        if not (lease := self.lease) or not self._fencing_token:
            return
        if self._storing and (self._held or self._storing.done()):
            await self._storing
            self._storing = None
        if self._storing:
            return
        due = self._checkpoint_due(lease)
        if self._swept < lease.settled:
            self._storing = asyncio.create_task(self._store(self._sweep(lease.fencing_token)))
        if due:
            if self._storing:
                await self._storing
            await self._store(self._checkpoint(lease.fencing_token))

    def _checkpoint_due(self, lease: Lease) -> bool:
        return self.position.offset > self.saved.offset and (
            bool(self._held)
            or self.position.weight - self.saved.weight > SAVE_WEIGHT * self._stretch
            or self.worked > SAVE_WORK * self._stretch
            or time.monotonic() - self.saved_at > (QUIET if lease.store_full else SAVE_SECONDS)
        )

    async def _checkpoint(self, fencing_token: str) -> None:
        position, records, last = self.position, self.engine.records, await self.store.manifest()
        if last.offset < self.saved.offset:
            raise Diverged
        if last.offset >= position.offset:
            return
        self.worked = 0
        parts = await sliced(snapshot.save(self.engine, since=last.offset))
        # On a large graph with changes all over it, fewer checkpoints keep their cost in proportion.
        self._stretch = max(1, 2 * sum(map(len, parts.values())) / SAVE_WEIGHT)
        manifest = Manifest(position.offset, position.tag.decode(), position.weight, last.parts)
        unfolded, obsolete = dict(records.unfolded), b"".join(names for _, names in records.replaced)

        async def upload() -> None:
            await self.store.save(fencing_token, manifest, parts, unfolded, obsolete)
            self._checkpointed(position)

        self._storing = asyncio.create_task(self._store(upload()))

    async def _sweep(self, fencing_token: str) -> None:
        self._swept = await self.store.sweep(fencing_token)

    async def _store(self, work: Awaitable[None]) -> None:
        """Failed work is simply due again."""
        try:
            await work
        except (Fenced, Refused, GarbageCollected) as error:
            cause = str(error) or "the lease is lost"
            log.warning("A checkpoint of %r was put off: %s", self.log.name, cause)
            await asyncio.sleep(_PAUSE)


async def load_checkpoint(engine: Engine, store: Checkpoints, manifest: Manifest) -> None:
    """Fill a new engine from the store."""
    parts = await store.parts(manifest)
    if lost := sorted(manifest.parts.keys() - parts.keys() - snapshot.DISPENSABLE):
        raise ValueError(f"the stored part {lost[0]!r} is damaged; import the graph from an export")
    await sliced(snapshot.load(engine, parts))


async def sliced(work: Generator[None, None, T]) -> T:
    """Run work, and between its slices let the queries and the other graphs have their turn."""
    began = time.monotonic()
    while True:
        try:
            next(work)
        except StopIteration as stop:
            return stop.value
        if time.monotonic() - began > _TURN:
            await _let_others_run()
            began = time.monotonic()


async def _let_others_run() -> None:
    """A letter takes a few turns of the loop to be read, answered and sent."""
    for _ in range(4):
        await asyncio.sleep(0)
