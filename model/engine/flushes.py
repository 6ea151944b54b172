"""Fits a graph's models from scratch, for a flush or after drift, while later entries go on being applied.

The work is one generator, called a *run*, of which each tick takes a few steps. A run that is under way can't be
stored, so no checkpoint is taken until it ends. A worker that starts from the checkpoint before it applies the same
entries, and so repeats the same steps.
"""

from collections.abc import Callable, Generator, Iterator

from ocgl.model.engine.entry import Entry
from ocgl.model.engine.models import Models
from ocgl.model.graph.graph import Graph
from ocgl.model.learner import Pause
from ocgl.schema.operations import Op

# With no more labels than this, a run takes about a tenth of a second, and the entry that asks for it does all of it.
_FEW_LABELS = 1_024
# A tick takes one step, and one more for each so many ids that were written since the tick before. A step reads more
# nodes than that, so a run ends however fast labels come.
_IDS_PER_STEP = 256
_EDGES_PER_ID = 32  # this many edges count as one id, since they cost about as much to apply


class Flushes:
    """The run that is under way, and the flushes that wait for the next one.

    A flush that comes during a run needs another, since this one may have read what has been deleted since.

    Attributes:
        waiting_from: The offset of the earliest flush whose run has not begun, or 0. It is part of a checkpoint.
    """

    def __init__(self, graph: Graph, models: Models) -> None:
        self._graph, self._models = graph, models
        self.waiting_from = 0
        self._running_from = 0  # the same for the run that is under way
        self._run: Generator[Pause | None, None, None] | None = None
        self._pause: Pause | None = None  # the pause at which the run is waiting
        self._written = 0  # the ids that have been written since the run's last step
        self._when_done: list[Callable[[int], None]] = []  # from `restart`; called at the run's end

    @property
    def running(self) -> bool:
        """Whether a run is under way, during which no checkpoint may be taken."""
        return self._run is not None

    @property
    def pending(self) -> bool:
        """Whether ticks are needed, for a run that is under way or for one that has yet to begin."""
        return bool(self._run or self.waiting_from)

    @property
    def unfinished_from(self) -> int:
        """The offset of the earliest flush whose run has not ended, or 0."""
        return self._running_from or self.waiting_from

    @property
    def replaces_outdated(self) -> bool:
        """Whether the run under way is one that drift has begun."""
        return bool(self._when_done)

    def busy(self) -> bool:
        """Return whether the next step would have to wait for a learner's thread."""
        return self._pause is Pause.FOR_THREAD and self._models.busy()

    def request(self, offset: int) -> None:
        """Note the flush at this offset. `advance` does its work."""
        self.waiting_from = self.waiting_from or offset

    def abandon(self) -> None:
        """Stop any run, and keep the models from refitting by themselves until the one that `restart` begins."""
        if self._run:
            self._run.close()
        self._models.set_flushing(True)

    def restart(self, entry: Entry, when_done: Callable[[int], None]) -> Iterator[None]:
        """Begin a run in place of any that is under way. `when_done` gets the offset at which it ends."""
        self.abandon()
        self._when_done.append(when_done)
        self._begin()
        if self._is_done_at_once(entry):
            yield from self._take_steps(entry.offset, None)

    def advance(self, entry: Entry) -> Generator[None, None, bool]:
        """Do an entry's share of the pending work, and return whether a run has ended."""
        event, steps = entry.event, None
        if not self._is_done_at_once(entry):
            if self._run:
                self._written += len(event.ids) + len(event.edges) // _EDGES_PER_ID
            if event.op != Op.TICK:
                return False
            earned, self._written = divmod(self._written, _IDS_PER_STEP)
            steps = 1 + earned
        if not self._run:
            self._begin()
        yield from self._take_steps(entry.offset, steps)
        return not self._run

    def _is_done_at_once(self, entry: Entry) -> bool:
        return not entry.rules.leaves_work_to_ticks or self._graph.classes.learned_sizes.sum() <= _FEW_LABELS

    def _begin(self) -> None:
        self._running_from, self.waiting_from = self.unfinished_from, 0
        self._run, self._pause = self._models.flush(), None

    def _take_steps(self, offset: int, steps: int | None) -> Iterator[None]:
        """Take up to this many steps or, with None, all of them. A step that waits for a thread is a tick's first."""
        assert self._run
        for pause in self._run:
            if pause and steps:
                steps -= 1
                if not steps or pause is Pause.FOR_THREAD:
                    self._pause = pause
                    return
            yield
        self._run, self._pause, self._running_from, self._written = None, None, 0, 0
        self._models.set_flushing(False)
        while self._when_done:
            self._when_done.pop(0)(offset)
