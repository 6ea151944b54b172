"""`LocalGraph`, which runs the service's engine in the caller's process."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ocgl.client.plans import Call
from ocgl.client.verbs import Verbs
from ocgl.model.device.choice import choose_device
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.learners import Catalog, checked_options
from ocgl.schema import archive
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event, checked
from ocgl.schema.graph_schema import admit, resolved
from ocgl.schema.operations import OPERATIONS, POSTED, Op, Sender
from ocgl.schema.results import Reply
from ocgl.schema.settings import Settings

_ALERT_POLL_SECONDS = 0.05  # between two looks, while a call waits for an alert from another thread's write


class LocalGraph(Verbs):
    """A graph and its model in memory, with the same methods as `ocgl.client.Client`.

    It needs no Redis and no server, and writes nothing to disk until `save`. Threads may share it. A service refits
    its model in quiet moments, but here there are none, so call `flush` after loading a large graph.

    Args:
        device: Where the model runs: "cpu", a GPU such as "cuda", or "auto" for a GPU if one works.
        **settings: The graph's settings, as `create` takes them, such as `learner`, `options`, `fanout`, `seed`,
            `retention` and `default_label`. Here and in `configure`, `learner` may also be a subclass of `Learner`
            or "file.py:Class", and the option `backbone` a PyTorch Geometric model's class or "file.py:Class". A saved
            graph holds only their names, so give the classes again before `restore`.

    Raises:
        Refused: A setting, the learner's name or one of its options is not valid.

    Example:
        >>> graph = LocalGraph(device="cpu")
        >>> features = [[0.1, 1.0], [0.2, 0.9], [1.0, 0.1], [0.9, 0.2]]
        >>> _ = graph.add(["a", "b", "c", "d"], features, labels=["ok", "ok", "fraud", "fraud"])
        >>> graph.add(["e"], [[0.95, 0.15]])["predictions"][0]["label"]
        'fraud'
    """

    def __init__(self, *, device: str = "auto", **settings: Any) -> None:
        self._device = choose_device(device)
        self._lock = threading.Lock()
        self._catalog = Catalog()
        self._engine = self._new_engine(self._changed_settings(Settings(), self._catalog.named(settings)))

    def _new_engine(self, settings: Settings | None = None) -> Engine:
        return Engine(settings, self._device, learners=self._catalog)

    def _settings_event(self, op: Op, settings: dict[str, Any]) -> Event:
        with self._lock:
            return super()._settings_event(op, self._catalog.named(settings))

    def _changed_settings(self, old: Settings, changes: dict[str, Any]) -> Settings:
        """Return settings with changes applied. Refuse an unknown learner, and options that it doesn't take."""
        settings = old.changed(changes)
        for model in filter(None, (settings, settings.challenger)):
            checked_options(model, self._catalog)
        return settings

    def _call(self, call: Call) -> Any:
        """Carry out one operation. Users' writes and queries go to the engine, unless `_HANDLERS` has them."""
        event = call.event
        if event.op == Op.ALERTS:
            return self._wait_for_alerts(event)
        with self._lock:
            if handler := _HANDLERS.get(event.op):
                return handler(self, call)
            operation = OPERATIONS.get(event.op)
            if operation and operation.sender is not Sender.SERVICE:
                if operation.is_query:
                    return self._engine.read(checked(event))
                if operation.is_write:
                    return self._write(checked(event))
            raise _unsupported(event)

    def _wait_for_alerts(self, query: Event) -> Reply:
        deadline = time.monotonic() + query.args.get("wait", 0)
        while True:
            with self._lock:
                reply = self._engine.read(query)
            if reply["alerts"] or time.monotonic() >= deadline:
                return reply
            time.sleep(_ALERT_POLL_SECONDS)

    def _list_graphs(self, call: Call) -> Reply:
        return {"graphs": ["default"]}

    def _create(self, call: Call) -> None:
        used = self._engine.offset
        defaults = Settings(learner=self._engine.settings.learner) if used else Settings()
        settings = self._changed_settings(defaults, call.event.args)
        if settings != self._engine.settings:
            self._refuse_if_used("This graph has other settings; change them with configure.")
            self._engine = self._new_engine(settings)

    def _drop(self, call: Call) -> None:
        self._engine = self._new_engine(Settings())

    def _configure(self, call: Call) -> Reply:
        return self._write(self._with_whole_settings(call.event)) | {
            "settings": self._engine.settings.model_dump()
        }

    def _preview(self, call: Call) -> Reply:
        query = self._with_whole_settings(call.event)
        return self._engine.read(query) | query.args

    def _export(self, call: Call) -> None:
        if not call.file:
            raise _unsupported(call.event)
        call.file.writelines(snapshot.exported(self._engine))

    def _import(self, call: Call) -> None:
        if not call.file:
            raise _unsupported(call.event)
        if not call.event.args.get("replace"):
            self._refuse_if_used("This graph is in use; restore with replace=True to replace it.")
        chunks = iter(partial(call.file.read, archive.PIECE), b"")
        self._engine = snapshot.imported(self._new_engine(), chunks)
        self._write(Event(Op.IMPORTED))

    def _with_whole_settings(self, event: Event) -> Event:
        """Turn an event with changes to the settings into one with all the settings, as the engine takes it."""
        settings = self._changed_settings(self._engine.settings, event.args)
        return replace(event, args={"settings": settings.model_dump()})

    def _refuse_if_used(self, detail: str) -> None:
        if self._engine.offset:
            raise Refused(detail, 409)

    def _now(self) -> float:
        """Return the Unix time at which a write is stored."""
        return time.time()

    def _write(self, event: Event) -> Reply:
        """Admit a write as the API would, apply it, and do the work that a worker would do after it."""
        engine = self._engine
        schema = engine.state.schema()
        event = resolved(schema, event)
        admit(schema, event)
        reply = engine.write(event, self._now())
        if event.op in (Op.SETTINGS, Op.RESUME):  # these can make many nodes due at once
            now = self._now()
            while engine.has_due_nodes(now):
                engine.write(Event(Op.TICK), now)
        self._finish_relearning()
        return reply

    def _finish_relearning(self) -> None:
        """Learn a new model to the end, since no worker will do that in the background."""
        engine = self._engine
        if not (engine.models.current or engine.models.relearning or engine.models.failure):
            engine.write(Event(Op.RELEARN), self._now())
        while engine.models.relearning:
            engine.write(Event(Op.TICK), self._now())


# The operations for which the service's API does more than pass an event to the engine.
_HANDLERS: Mapping[str, Callable[[LocalGraph, Call], Any]] = {
    Op.GRAPHS: LocalGraph._list_graphs,
    Op.CREATE: LocalGraph._create,
    Op.DROP: LocalGraph._drop,
    Op.SETTINGS: LocalGraph._configure,
    Op.PREVIEW: LocalGraph._preview,
    Op.EXPORT: LocalGraph._export,
    Op.IMPORT: LocalGraph._import,
}


def _unsupported(event: Event) -> Refused:
    return Refused(f"op must be one of {', '.join(POSTED)}, not {quoted(event.op)}.")
