"""A graph and its model in memory: no Redis, no server, and nothing on disk until `save`."""

import threading
import time
from dataclasses import replace
from functools import partial
from typing import Any

from ocgl.client.verbs import Call, Verbs
from ocgl.model.device.choice import choose_device
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.expiry import due
from ocgl.model.learners import learner_class, learner_options
from ocgl.schema import archive
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event, checked
from ocgl.schema.graph_schema import admit, resolved
from ocgl.schema.requests import BODIES
from ocgl.schema.settings import Settings

_QUERIES = ("predict", "what-if", "status", "node", "page")


class LocalGraph(Verbs):
    """Takes a graph's settings, as `create` does. Threads may share it."""

    def __init__(self, *, device: str = "auto", **settings: Any) -> None:
        self._device = choose_device(device)
        self._lock = threading.Lock()
        self._engine = Engine(_settings(Settings(), settings), self._device)

    def _call(self, call: Call) -> Any:
        with self._lock:
            event, engine = call.event, self._engine
            match event.op:
                case "export" if call.file:
                    call.file.writelines(snapshot.exported(engine))
                case "import" if call.file:
                    if not event.args.get("replace"):
                        self._check_unused("This graph is in use; restore with replace=True to replace it.")
                    chunks = iter(partial(call.file.read, archive.PIECE), b"")
                    self._engine = snapshot.imported(Engine(device=self._device), chunks)
                    self._write(Event("imported"))
                case "create":
                    if (settings := _settings(Settings(), event.args)) != engine.settings:
                        self._check_unused("This graph has other settings; change them with configure.")
                        self._engine = Engine(settings, self._device)
                case "graphs":
                    return {"graphs": ["default"]}
                case "drop":
                    self._engine = Engine(Settings(), self._device)
                case "settings":
                    settings = _settings(engine.settings, event.args)
                    self._write(replace(event, args={"settings": settings.model_dump()}))
                case "preview":
                    args = {"settings": _settings(engine.settings, event.args).model_dump()}
                    return engine.read(replace(event, args=args)) | args
                case op if op in _QUERIES:
                    return engine.read(checked(event))
                case op if op in BODIES:
                    return self._write(checked(event))
                case op:
                    raise Refused(f"op must be one of {', '.join(BODIES)}, not {quoted(op)}.")
            return None

    def _check_unused(self, refusal: str) -> None:
        if self._engine.offset:
            raise Refused(refusal, 409)

    def _write(self, event: Event) -> Any:
        shape = self._engine.shape
        admit(shape, event := resolved(shape, event))
        reply = self._engine.write(event)
        self._catch_up(aging=event.op in ("settings", "resume"))
        return reply

    def _catch_up(self, aging: bool) -> None:
        """No worker uses the quiet moments here, so a new model is learned at once.

        With `aging`, all the nodes that are due expire or get the default label now, too.
        """
        engine, now = self._engine, time.time()
        while aging and any(map(len, due(engine.graph, engine.settings, engine.aging.clock(now)))):
            engine.write(Event("tick"), now)
        while engine.models.successor or not engine.models.current:
            if not (event := engine.wanted(time.time())):
                return
            engine.write(event)


def _settings(old: Settings, changes: dict[str, Any]) -> Settings:
    settings = old.changed(changes)
    learner_options(learner_class(settings.learner), settings)
    return settings
