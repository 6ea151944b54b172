"""`GroupCommit`, which lets small writes that wait at the same moment share one entry of the log.

A write goes to the log at once unless more requests than one are unanswered. Then it joins a *group*, which is appended
as soon as it has as many requests as are unanswered. So a lone client never waits, and many clients settle into two
halves: the API reads the requests of one while the worker applies those of the other.

The groups are formed here, before the log, because groups that a worker formed would differ between replicas.
"""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ocgl.schema.drafts import Draft, built
from ocgl.schema.errors import Refused, SchemaConflict
from ocgl.schema.event import Event
from ocgl.schema.json_pieces import LARGE_BYTES
from ocgl.schema.shared_entries import SEPARATOR, joined, sharing_key
from ocgl.service.api.log_writer import LogWriter, StoredWrite
from ocgl.service.api.worker_calls import Answer

_FULL_GROUP_IDS = 256  # with this many ids, an entry's fixed cost is already negligible
# A group waits no longer than this, so that writes are stored even while the worker is slow or gone. It is the time
# that a worker needs for a full group.
_HOLD_SECONDS = 0.02

Answering = Coroutine[Any, Any, Answer]


class WriteOptions(NamedTuple):
    """Whether a write's sender waits for a worker's answer, and for how many seconds."""

    wait: bool
    timeout: float


@dataclass
class _Group:
    """Writes that are to share an entry. Their senders wait for `appended`, and then for `answered`."""

    timer: asyncio.TimerHandle
    writes: list[Any] = field(default_factory=list)  # either all events or all drafts
    ids: set[str] = field(default_factory=set)
    draft_bytes: int = 0
    appended: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    is_stored: bool = False
    answers: list[Answer] = field(default_factory=list)
    error: BaseException | None = None

    @property
    def is_full(self) -> bool:
        """Whether more writes would save little, or make the drafts too large to build on the event loop."""
        return len(self.ids) >= _FULL_GROUP_IDS or self.draft_bytes >= LARGE_BYTES

    async def answer(self, place: int) -> Answer:
        """Wait for the answer to the write at this place in the group."""
        await self.answered.wait()
        if self.error:
            raise self.error
        return self.answers[place]


class GroupCommit:
    """Passes one API process's writes to its `LogWriter`, singly or in groups."""

    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._unanswered = Counter[str]()  # for each graph, the small requests that have been passed on
        self._groups: dict[str, dict[tuple[Hashable, WriteOptions], _Group]] = {}  # by graph and key
        self._tasks: set[asyncio.Task[None]] = set()

    async def begin(self, graph: str, write: Event | Draft, options: WriteOptions) -> Answering:
        """Store a write, and return a coroutine that waits for its answer.

        A write that the schema refuses, or must change for, goes alone, so that it takes no other with it. For drafts
        that is only known of their whole group. If it doesn't fit, each of them is treated as an event.
        """
        if isinstance(write, Draft):
            is_busy = self._unanswered[graph] > 1
            if is_busy and (answer := await self._share(graph, write.key, write, options)):
                return answer
            write = built([write])
        key = sharing_key(write)
        may_share = key and self._unanswered[graph] > 1 and self._writer.fits_as_it_is(graph, write)
        if may_share and (answer := await self._share(graph, key, write, options)):
            return answer
        requests = 1 if key else 0  # a write that could never be shared doesn't count as unanswered
        self._unanswered[graph] += requests
        return self._answer(graph, await self._store(graph, write, options, requests), options, requests)

    async def _share(
        self, graph: str, key: Hashable, write: Event | Draft, options: WriteOptions
    ) -> Answering | None:
        """Store a write with its group, as `begin` does. Return None if the group didn't fit the schema."""
        group, place = self._join(graph, (key, options), write)
        # Only a WebSocket needs to know early that its write is stored, and it sends no drafts.
        await (group.answered if group.draft_bytes else group.appended).wait()
        if group.is_stored:
            return group.answer(place)
        if isinstance(group.error, Refused) and group.error.status in (409, 422):
            return None  # which also happens when another process has changed the schema meanwhile
        raise group.error or asyncio.CancelledError

    def _join(
        self, graph: str, key: tuple[Hashable, WriteOptions], write: Event | Draft
    ) -> tuple[_Group, int]:
        """Add a write to its group, and return that with the write's place in it.

        A second write about one node starts the next group, so that it comes later.
        """
        group = self._groups.get(graph, {}).get(key)
        if group and not group.ids.isdisjoint(write.ids):
            self._release(graph, key)
            group = None
        if not group:
            group = _Group(asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._release, graph, key))
            self._groups.setdefault(graph, {})[key] = group
        group.writes.append(write)
        group.ids.update(write.ids)
        group.draft_bytes += write.size if isinstance(write, Draft) else 0
        if group.is_full:
            self._release(graph, key)
        self._release_due(graph)
        return group, len(group.writes) - 1

    def _release_due(self, graph: str) -> None:
        """Append the graph's groups if they have as many requests as are unanswered."""
        groups = self._groups.get(graph, {})
        if sum([len(group.writes) for group in groups.values()]) >= self._unanswered[graph]:
            for key in list(groups):
                self._release(graph, key)

    def _release(self, graph: str, key: tuple[Hashable, WriteOptions]) -> None:
        """Close a group to further writes, and start to append it."""
        group = self._groups[graph].pop(key)
        if not self._groups[graph]:
            del self._groups[graph]
        group.timer.cancel()
        self._unanswered[graph] += len(group.writes)
        task = asyncio.create_task(self._commit(graph, group, key[1]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _commit(self, graph: str, group: _Group, options: WriteOptions) -> None:
        """Store a group's entry, and hand out its answers or its error."""
        requests = len(group.writes)
        try:
            stored = await self._store(graph, self._event_of(graph, group), options, requests)
            group.is_stored = True
            group.appended.set()
            status, bodies = await self._answer(graph, stored, options, requests)
            group.answers = [(status, body) for body in bodies.split(SEPARATOR)]
        except Exception as error:
            group.error = error
        finally:
            group.appended.set()
            group.answered.set()

    def _event_of(self, graph: str, group: _Group) -> Event:
        """Return a group's event. If its drafts don't fit the graph together, count them as answered, and refuse."""
        if not group.draft_bytes:
            return joined(group.writes)
        with suppress(Exception):  # whatever it is, it happens again when its own draft is built alone
            event = built(group.writes)
            if self._writer.fits_as_it_is(graph, event):
                return event
        self._count_answers(graph, len(group.writes))
        raise SchemaConflict("These writes don't fit the graph together.")

    async def _store(self, graph: str, event: Event, options: WriteOptions, requests: int) -> StoredWrite:
        """Append an entry for `requests` unanswered requests. If that fails, they count as answered."""
        try:
            return await self._writer.store(graph, event, options.timeout)
        except BaseException:
            self._count_answers(graph, requests)
            raise

    async def _answer(self, graph: str, stored: StoredWrite, options: WriteOptions, requests: int) -> Answer:
        """Wait for the answer to a stored entry, and then count its `requests` as answered."""
        try:
            return await self._writer.answer(stored, options.wait)
        finally:
            self._count_answers(graph, requests)

    def _count_answers(self, graph: str, requests: int) -> None:
        """Note that requests have been answered, which may make the waiting groups due."""
        self._unanswered[graph] -= requests
        self._release_due(graph)
        if not self._unanswered[graph]:
            del self._unanswered[graph]
