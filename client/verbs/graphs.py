"""The verbs for a graph as a whole: its status, its settings, its classes and its export file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from ocgl.client.columns import as_json, class_of
from ocgl.client.export_files import writing_export
from ocgl.client.inputs import body_event
from ocgl.client.plans import Call, Plan, PlanRunner, verb
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.labels import Label
from ocgl.schema.operations import Op
from ocgl.schema.replies import (
    Configured,
    Preview,
    Renamed,
    Status,
    Written,
)


class GraphVerbs(PlanRunner):
    """The part of `Verbs` that creates, describes, changes, saves and deletes a graph."""

    def _settings_event(self, op: Op, settings: dict[str, Any]) -> Event:
        """Return an event whose arguments are the settings as plain JSON values, without NumPy's types."""
        return Event(op, args=orjson.loads(as_json(settings)))

    @verb
    def status(self) -> Plan[Status]:
        """Return the graph's settings, size and classes, and the quality of its predictions so far.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add({"id": "order-1", "neighbors": ["card-9"], "label": "ok"})
            >>> status = graph.status()
            >>> status["nodes"], status["edges"], status["classes"]
            (2, 1, ['ok'])
        """
        return (yield Call(Event(Op.STATUS)))

    @verb
    def graphs(self) -> Plan[list[str]]:
        """Return the names of the service's graphs. A `LocalGraph` has just one.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> LocalGraph().graphs()
            ['default']
        """
        return (yield Call(Event(Op.GRAPHS)))["graphs"]

    @verb
    def create(self, **settings: Any) -> Plan[None]:
        """Create the graph with settings. Without this, its first write creates it with the defaults.

        Args:
            **settings: Any of `learner`, `options`, `fanout`, `seed`, `ignore`, `challenger`, `default_label`,
                `retention`, `watch` and `replicas`.

        Raises:
            Refused: With the status 409, if the graph exists with other settings.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> graph.create(fanout=5)
            >>> graph.status()["settings"]["fanout"]
            5
        """
        yield Call(self._settings_event(Op.CREATE, settings))

    @verb
    def configure(self, **changes: Any) -> Plan[Configured]:
        """Change the graph's settings. If that takes a new model, the old one answers until it is ready.

        Args:
            **changes: The settings to change, named as for `create`. `options` are merged into the present
                ones, and None resets an option.

        Returns:
            The graph's new `settings`, and a `warning` if options were dropped or a name to ignore is unknown.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> graph.configure(retention="180d")["settings"]["retention"]
            '180d'
        """
        return (yield Call(self._settings_event(Op.SETTINGS, changes)))

    @verb
    def preview(self, **changes: Any) -> Plan[Preview]:
        """Count the nodes that `configure(**changes)` would delete or label now, without changing anything.

        Args:
            **changes: As for `configure`.

        Returns:
            The resulting `settings`, the number of `nodes`, and how many of them would be deleted (`expiring`)
            or get the default label (`defaulting`).

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b"])
            >>> preview = graph.preview(retention="30d")
            >>> preview["nodes"], preview["expiring"]
            (2, 0)
        """
        status = yield Call(Event(Op.STATUS))
        if "held" not in status:  # such an old service would ignore `dry_run`, and make the change
            raise Refused("The service is too old to preview a change of settings; upgrade it.")
        return (yield Call(self._settings_event(Op.PREVIEW, changes)))

    @verb
    def promote(self) -> Plan[Configured]:
        """Swap the challenger and the model that answers. A second call swaps them back.

        Returns:
            The graph's new `settings`, and the write's `offset`.

        Raises:
            Refused: With the status 409, if the graph has no challenger.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph(challenger={"ignore": ["country"]})
            >>> graph.status()["challenger"]["verdict"]
            'undecided'
            >>> settings = graph.promote()["settings"]
            >>> settings["ignore"], settings["challenger"]["ignore"]
            (['country'], [])
        """
        return (yield Call(Event(Op.PROMOTE)))

    @verb
    def resume(self) -> Plan[Written]:
        """Let the held nodes expire. A graph holds nodes back when a large part of it would expire at once.

        Returns:
            The write's `offset`.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph(retention="30d")
            >>> _ = graph.resume()
            >>> graph.status()["held"]
            0
        """
        return (yield Call(Event(Op.RESUME)))

    @verb
    def rename(self, classes: Mapping[Any, Label]) -> Plan[Renamed]:
        """Rename classes, or merge them.

        Args:
            classes: `{old: new}`. If a class `new` exists, `old` is merged into it.

        Returns:
            The write's `offset`, and as `unknown` the old names that no class had.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.label({"a": "scam", "b": "fraud"})
            >>> _ = graph.rename({"scam": "fraud"})
            >>> graph.status()["classes"]
            ['fraud']
        """
        rename = {class_of(old): new for old, new in classes.items()}
        return (yield Call(body_event(Op.CLASSES, {"rename": rename})))

    @verb
    def drop(self) -> Plan[None]:
        """Delete the whole graph, with its settings and its model.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a"])
            >>> graph.drop()
            >>> _ = graph.add(["b"])
            >>> graph.ids()
            ['b']
        """
        yield Call(Event(Op.DROP))

    @verb
    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> Plan[None]:
        """Write the graph and its model to an export file, which appears only once it is complete.

        Args:
            path: The file to write. An earlier export there is replaced.
            replace: Replaces the earlier export even if it is over four times as large as the new one.

        Raises:
            Refused: With the status 409, if `path` holds something else, or a much larger export.

        Example:
            >>> import os, tempfile
            >>> from ocgl.local import LocalGraph
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     LocalGraph().save(f"{folder}/backup.ocgl")
            ...     os.listdir(folder)
            ['backup.ocgl']
        """
        with writing_export(Path(path), replace) as file:
            yield Call(Event(Op.EXPORT), file=file)

    @verb
    def restore(self, path: str | os.PathLike[str], *, replace: bool = False) -> Plan[None]:
        """Create the graph, with its settings and its model, from an export file.

        Args:
            path: A file that `save` or `ocgl export` wrote.
            replace: If the graph exists, swaps it for the file's in one step.

        Raises:
            Refused: With the status 409, if the graph exists and `replace` is false.

        Example:
            >>> import tempfile
            >>> from ocgl.local import LocalGraph
            >>> graph, copy = LocalGraph(), LocalGraph()
            >>> _ = graph.add(["a"])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     graph.save(f"{folder}/backup.ocgl")
            ...     copy.restore(f"{folder}/backup.ocgl")
            >>> copy.ids()
            ['a']
        """
        with open(path, "rb") as file:
            yield Call(Event(Op.IMPORT, args={"replace": True} if replace else {}), file=file)
