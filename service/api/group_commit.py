"""`GroupCommit`, which lets small writes that wait at the same moment share one entry of the log.

A write goes to the log at once unless more requests than one are unanswered. Then it joins a *group*, which is appended
as soon as it has as many requests as are unanswered. So a lone client never waits, and many clients settle into two
halves: the API reads the requests of one while the worker applies those of the other.

The groups are formed here, before the log, because groups that a worker formed would differ between replicas.
"""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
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
    events: list[Event] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)
    appended: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    is_stored: bool = False
    answers: list[Answer] = field(default_factory=list)
    error: BaseException | None = None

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

    async def begin(self, graph: str, event: Event, options: WriteOptions) -> Answering:
        """Store a write, and return a coroutine that waits for its answer."""
        key = sharing_key(event)
        # A write that the schema might refuse goes alone, so that it takes no other with it.
        if key and self._unanswered[graph] > 1 and self._writer.fits_as_it_is(graph, event):
            group = self._join(graph, (key, options), event)
            place = len(group.events) - 1
            await group.appended.wait()
            if group.is_stored:
                return group.answer(place)
            # Another process may have changed the schema meanwhile. Then each write is tried by itself.
            if not (isinstance(group.error, Refused) and group.error.status in (409, 422)):
                raise group.error or asyncio.CancelledError
        requests = 1 if key else 0  # a write that could never be shared doesn't count as unanswered
        self._unanswered[graph] += requests
        return self._answer(graph, await self._store(graph, event, options, requests), options, requests)

    def _join(self, graph: str, key: tuple[Hashable, WriteOptions], event: Event) -> _Group:
        """Add a write to its group. A second write about one node starts the next group, so that it comes later."""
        group = self._groups.get(graph, {}).get(key)
        if group and not group.ids.isdisjoint(event.ids):
            self._release(graph, key)
            group = None
        if not group:
            group = _Group(asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._release, graph, key))
            self._groups.setdefault(graph, {})[key] = group
        group.events.append(event)
        group.ids.update(event.ids)
        self._release_due(graph)
        return group

    def _release_due(self, graph: str) -> None:
        """Append the graph's groups if they have as many requests as are unanswered, and any group that is full."""
        groups = self._groups.get(graph, {})
        all_due = sum(len(group.events) for group in groups.values()) >= self._unanswered[graph]
        for key in [key for key, group in groups.items() if all_due or len(group.ids) >= _FULL_GROUP_IDS]:
            self._release(graph, key)

    def _release(self, graph: str, key: tuple[Hashable, WriteOptions]) -> None:
        """Close a group to further writes, and start to append it."""
        group = self._groups[graph].pop(key)
        if not self._groups[graph]:
            del self._groups[graph]
        group.timer.cancel()
        self._unanswered[graph] += len(group.events)
        task = asyncio.create_task(self._commit(graph, group, key[1]))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _commit(self, graph: str, group: _Group, options: WriteOptions) -> None:
        """Store a group's entry, and hand out its answers or its error."""
        requests = len(group.events)
        try:
            stored = await self._store(graph, joined(group.events), options, requests)
            group.is_stored = True
            group.appended.set()
            status, bodies = await self._answer(graph, stored, options, requests)
            group.answers = [(status, body) for body in bodies.split(SEPARATOR)]
        except Exception as error:
            group.error = error
        finally:
            group.appended.set()
            group.answered.set()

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
