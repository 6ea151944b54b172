"""A graph in this process that lives at the time of the history which it is sent."""

import math

from ocgl.local import LocalGraph
from ocgl.model.learners import Catalog
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.results import Reply
from ocgl.schema.settings import Settings


class PastGraph(LocalGraph):
    """A `LocalGraph` whose present is the latest time of any node or label that it was sent.

    So nodes get the default label and expire when they would have in a service that ran at the time, however fast the
    replay is. Until an event brings a time, the present is the real one.
    """

    def __init__(self, settings: Settings, catalog: Catalog, device: str) -> None:
        super().__init__(device=device)
        self._catalog = catalog
        self._engine = self._new_engine(settings)
        self._present = -math.inf

    def _now(self) -> float:
        return self._present if math.isfinite(self._present) else super()._now()

    def _write(self, event: Event) -> Reply:
        if times := [time for time in (*event.times, *event.label_times) if time is not None]:
            start = max(self._present, min(times))
            while self._engine.has_due_nodes(start):  # a service ages its nodes between two requests
                self._engine.write(Event(Op.TICK, args={"aging_only": True}), start)
            self._present = max(start, *times)
        reply = super()._write(event)
        if "warning" in reply and self._engine.graph.held.any():
            # A pause within one request would have been no jump of the clock for a service, so nothing is held.
            super()._write(Event(Op.RESUME))
        return reply
