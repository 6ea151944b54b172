"""The verbs: all that a program can do with a graph, shared by `Client`, `AsyncClient` and `LocalGraph`.

Each verb is a plan (see `plans.py`): it yields a `Call` for each request and gets the reply back.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from ocgl.client.columns import as_json, id_column
from ocgl.client.edges import with_edges
from ocgl.client.export_files import writing_export
from ocgl.client.inputs import body_event, label_event, node_event
from ocgl.client.plans import Call, Plan, verb
from ocgl.client.sending import SeenColumns, send_in_parts, send_nodes
from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.labels import Label, class_name
from ocgl.schema.operations import Op
from ocgl.schema.parameters import AlertParameters, ReviewParameters
from ocgl.schema.replies import (
    Alert,
    Alerts,
    Configured,
    Labelled,
    Page,
    Predicted,
    Preview,
    Renamed,
    Reverted,
    Review,
    Status,
    StoredNode,
    Written,
)
from ocgl.schema.validation import validated

FOLLOW_SECONDS = 20  # that each request waits for an alert, well within the usual proxies' timeouts


class Verbs:
    """The base class of the three clients. A subclass implements `_call`, which makes one request.

    Every verb raises `Refused`, with an HTTP status and one sentence, if its request is not carried out.
    Input that is too large for one request is sent as several, and their replies are joined.

    The examples use a `LocalGraph`, and work in the same way with a `Client`.
    """

    def _call(self, call: Call) -> Any:
        """Make one request, and return its reply."""
        raise NotImplementedError

    def _run(self, plan: Plan[Any]) -> Any:
        """Make each of a plan's calls, and return its result."""
        try:
            call = next(plan)
            while True:
                try:
                    reply = self._call(call)
                except Refused as refusal:
                    call = plan.throw(refusal)
                else:
                    call = plan.send(reply)
        except StopIteration as stop:
            return stop.value
        finally:
            plan.close()

    def _settings_event(self, op: Op, settings: dict[str, Any]) -> Event:
        """Return an event whose arguments are the settings as plain JSON values, without NumPy's types."""
        return Event(op, args=orjson.loads(as_json(settings)))

    @cached_property
    def _seen_columns(self) -> SeenColumns:
        return SeenColumns()

    @verb
    def add(
        self,
        nodes: Any,
        features: Any = None,
        *,
        labels: Any = None,
        times: Any = None,
        label_times: Any = None,
        edges: Any = None,
        links: Any = None,
        text: Any = None,
        kinds: Any = None,
        merge: bool = False,
        top_k: int | None = None,
        explain: bool = False,
        wait: bool = True,
    ) -> Plan[Predicted]:
        """Store or update nodes, and predict them before their labels are learned.

        Args:
            nodes: One node as a dict (`id`, and optionally `features`, `text`, `links`, `neighbors`, `label`,
                `label_time`, `time` and `kind`), several such dicts, a pandas, polars or Arrow frame, a PyG
                `Data` or `HeteroData`, or just ids.
            features: A NumPy, SciPy or torch matrix with one row for each node, or a frame of named features.
            labels: One label for each node, with None or NaN where it is not known.
            times: One time for each node, as a datetime or in Unix seconds. One without a zone is in UTC.
                For a frame, it may be the name of a column.
            label_times: When each label became known, given like `times`.
            edges: Edges to add with the nodes, in any form that `link` takes.
            links: For a frame, its link columns: `["card"]` makes links of the type `card` to `card:VALUE`,
                and `{"rater": "user"}` makes links of the type `rater` to `user:VALUE`. Otherwise
                `{type: targets}`, with an id, a list of ids or None for each node.
            text: For a frame, its columns of free text. Otherwise `{name: texts}`, with one for each node.
            kinds: Marks the nodes as entities: one kind for all, such as "card", or one for each.
            merge: Keeps a stored node's named features that are not given; by default the given ones replace
                them all. None in a dict then removes a feature, and a gap in a frame leaves it as it is.
            top_k: Lists this many of the likeliest classes in each prediction, as `top`.
            explain: Adds an `explanation` to each prediction, and keeps it with the node's decision.
            wait: If false, returns as soon as the nodes are stored, without predictions.

        Returns:
            The write's `offset` in the graph's log, and `predictions` in the order of the nodes. A node that is
            sent again unchanged gets the prediction that it got on arrival.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b"], [[0.0, 1.0], [9.0, 0.0]], labels=["ok", "fraud"])
            >>> reply = graph.add({"id": "c", "features": [8.5, 0.1], "neighbors": ["b"]})
            >>> reply["predictions"][0]["label"]
            'fraud'
            >>> import pandas as pd
            >>> orders = pd.DataFrame({"id": ["order-1"], "card": [9], "note": ["At the back door"]})
            >>> shop = LocalGraph()
            >>> _ = shop.add(orders, links=["card"], text=["note"])
            >>> shop.node("order-1")["text"], shop.node("order-1")["neighbors"]
            ({'note': 'At the back door'}, ['card:9'])
        """

        def event_of(nodes: Any, features: Any) -> Event:
            event = node_event(
                nodes,
                features,
                labels,
                times,
                edges,
                kinds,
                merge,
                label_times=label_times,
                links=links,
                text=text,
            )
            return _with_prediction_args(event, top_k, explain)

        return send_nodes(event_of, nodes, features, self._seen_columns, wait)

    @verb
    def label(
        self,
        ids: Any,
        labels: Any = ...,
        *,
        times: Any = None,
        source: str | None = None,
        create: bool = True,
        wait: bool = True,
    ) -> Plan[Labelled]:
        """Set or withdraw the labels of nodes.

        None in a dict or a list withdraws a label. NaN, and any gap in a series or an array, means that the
        label is not known, so that node is left as it is.

        Args:
            ids: A dict `{id: label}`, a pandas series of labels that is indexed by id, a frame with the
                columns `id` and `label` (and optionally `label_time`), or just ids.
            labels: One label for each id, if `ids` holds no labels.
            times: When each label became known, as a datetime or in Unix seconds: one for each id,
                `{id: time}`, or the name of a frame's column. Of two labels with a time for one node, the later
                one stands. A label without a time always applies.
            source: A short name for where the labels come from, by which `revert` can take them back.
            create: If false, an id that nothing has mentioned is skipped, and does not become a node. A service
                then doesn't create the graph either, and refuses with the status 404.
            wait: If false, returns as soon as the labels are stored, before they are learned.

        Returns:
            The write's `offset`, and as `unknown` the ids that nothing had mentioned before.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b"])
            >>> graph.label({"a": "ok", "c": "fraud"})["unknown"]
            ['c']
        """
        return send_in_parts(label_event(ids, labels, times, source, create), wait)

    @verb
    def revert(self, source: str, *, ids: Any = None) -> Plan[Reverted]:
        """Give each node whose present label is from a source the label that it had before.

        Args:
            source: The name that the labels were sent under. Default labels have the source "default".
            ids: Reverts only these nodes. They are given as for `predict`, and there must be at least one.

        Returns:
            The write's `offset`, and as `reverted` the number of nodes that it changed.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a"], labels=["ok"])
            >>> _ = graph.label({"a": "fraud"}, source="wrong-file")
            >>> graph.revert("wrong-file")["reverted"], graph.node("a")["label"]
            (1, 'ok')
        """
        event = body_event(Op.REVERT, {"source": source})
        if ids is not None:
            event = replace(event, ids=list(dict.fromkeys(id_column(ids))))
            if not event.ids:  # an event without ids would revert the whole source
                raise Refused("ids is empty; give at least one, or leave it out to revert the whole source.")
        return send_in_parts(event)

    @verb
    def link(self, edges: Any, *, wait: bool = True) -> Plan[Written]:
        """Add edges. An id that is new becomes a node without features.

        Args:
            edges: A list, array or frame whose rows are `(a, b)` for an edge with no type and no direction,
                or `(from, to, type)` for a typed link; or a sparse adjacency matrix.
            wait: If false, returns as soon as the edges are stored.

        Returns:
            The write's `offset`.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.link([("order-1", "card-9"), ("order-2", "card-9", "card")])
            >>> graph.node("card-9")["degree"]
            2
        """
        return send_in_parts(with_edges(Event(Op.EDGES), edges), wait)

    @verb
    def delete(self, ids: Any = (), *, edges: Any = (), wait: bool = True) -> Plan[Written]:
        """Delete nodes and edges. Those that don't exist are ignored.

        Args:
            ids: The nodes to delete, each with its edges and its label.
            edges: Single edges to delete, in any form that `link` takes. A pair deletes all the edges between
                its two nodes, and a triple only that link.
            wait: If false, returns as soon as the deletion is stored.

        Returns:
            The write's `offset`.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b"])
            >>> _ = graph.delete(["a"])
            >>> graph.ids()
            ['b']
        """
        return send_in_parts(with_edges(Event(Op.DELETE, id_column(ids)), edges), wait)

    @verb
    def predict(self, ids: Any, *, top_k: int | None = None, explain: bool = False) -> Plan[Predicted]:
        """Predict stored nodes with the present model.

        Args:
            ids: One id, several, or a frame with a column `id` or a named index.
            top_k: Lists this many of the likeliest classes in each prediction, as `top`.
            explain: Adds an `explanation` to each prediction, if the learner can give one.

        Returns:
            `predictions` in the order of the ids. That of an unknown id has an `error` and no label.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b", "c"], [[0, 1], [9, 0], [8, 0]], labels=["ok", "fraud", None])
            >>> [prediction["label"] for prediction in graph.predict(["c", "nobody"])["predictions"]]
            ['fraud', None]
        """
        return send_in_parts(_with_prediction_args(Event(Op.PREDICT, id_column(ids)), top_k, explain))

    @verb
    def what_if(
        self,
        nodes: Any,
        features: Any = None,
        *,
        edges: Any = None,
        links: Any = None,
        text: Any = None,
        top_k: int | None = None,
        explain: bool = False,
    ) -> Plan[Predicted]:
        """Predict nodes as if they were added, without storing them.

        Args:
            nodes: The nodes, in any form that `add` takes.
            features: A matrix with one row for each node, or a frame of named features.
            edges: Their edges, in any form that `link` takes.
            links: Their typed links, or a frame's link columns, as for `add`.
            text: Their free text, or a frame's text columns, as for `add`.
            top_k: Lists this many of the likeliest classes in each prediction, as `top`.
            explain: Adds an `explanation` to each prediction, if the learner can give one.

        Returns:
            `predictions` in the order of the nodes.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b"], [[0.0, 1.0], [9.0, 0.0]], labels=["ok", "fraud"])
            >>> graph.what_if({"id": "c", "features": [8.5, 0.1]})["predictions"][0]["label"]
            'fraud'
            >>> graph.ids()
            ['a', 'b']
        """

        def event_of(nodes: Any, features: Any) -> Event:
            event = node_event(nodes, features, edges=edges, links=links, text=text)
            return _with_prediction_args(replace(event, op=Op.WHAT_IF), top_k, explain)

        return send_nodes(event_of, nodes, features, self._seen_columns)

    @verb
    def send(self, event: Event, *, wait: bool = True) -> Plan[dict[str, Any]]:
        """Send a ready-made event, such as a batch from `ocgl.streams`.

        Args:
            event: A write or a query.
            wait: If false, a write returns as soon as it is stored.

        Returns:
            The reply of the event's operation.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> from ocgl.schema.event import Event
            >>> LocalGraph().send(Event("labels", ["a"], labels=["ok"]))["unknown"]
            ['a']
        """
        return send_in_parts(event, wait)

    @verb
    def flush(self) -> Plan[Written]:
        """Wait until all that was sent is fully learned and, in a service, checkpointed. It has no timeout.

        Returns:
            The flush's `offset`.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b"], wait=False)
            >>> graph.flush()["offset"] == graph.status()["applied"]
            True
        """
        return (yield Call(Event(Op.FLUSH)))

    @verb
    def node(self, id: str | int) -> Plan[StoredNode]:
        """Return a stored node.

        Args:
            id: The node's id.

        Returns:
            Its features, text, time, kind and degree, its label with that label's time and source, up to 100 of
            its neighbours and links, the `decision` that it got on arrival, and its present `prediction`.

        Raises:
            Refused: With the status 404, if there is no such node.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add({"id": "order-1", "features": {"amount": 12.5}, "neighbors": ["card-9"]})
            >>> node = graph.node("order-1")
            >>> node["features"], node["neighbors"]
            ({'amount': 12.5}, ['card-9'])
        """
        return (yield Call(Event(Op.NODE, id_column([id]))))

    @verb
    def page(
        self,
        label: Label | None = None,
        *,
        linked_to: str | int | None = None,
        unlabelled: bool = False,
        entities: bool = True,
        cursor: str = "0",
        limit: int = 100,
        ids_only: bool = False,
    ) -> Plan[Page]:
        """Return one page of the stored nodes.

        Args:
            label: Lists only the nodes with this label.
            linked_to: Lists only the neighbours of the node with this id.
            unlabelled: Lists only the nodes without a label.
            entities: If false, leaves out the nodes that have a kind or were only mentioned.
            cursor: Where to continue: the `cursor` of the page before.
            limit: The most nodes to list. A service lists up to 1,000 whole nodes, or 10,000 ids.
            ids_only: Gives only each node's `id`.

        Returns:
            `nodes`, each as `node` returns it, and the `cursor` of the next page, which is None after the last.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b", "c"])
            >>> first = graph.page(limit=2, ids_only=True)
            >>> graph.page(cursor=first["cursor"], ids_only=True)["nodes"]
            [{'id': 'c'}]
        """
        filters: dict[str, Any] = {} if linked_to is None else {"linked_to": id_column([linked_to])[0]}
        if unlabelled:
            filters["unlabelled"] = True
        if not entities:
            filters["entities"] = False
        return (yield _page_call(label, cursor, limit, ids_only, **filters))

    @verb
    def ids(self, label: Label | None = None) -> Plan[list[str]]:
        """Return the ids of all stored nodes, reading as many pages as it takes.

        Args:
            label: Lists only the nodes with this label.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.label({"a": "ok", "b": "fraud"})
            >>> graph.ids("fraud")
            ['b']
        """
        ids, cursor = [], "0"
        while cursor is not None:
            page = yield _page_call(label, cursor, limits.NODES, ids_only=True)
            ids += [node["id"] for node in page["nodes"]]
            cursor = page["cursor"]
        return ids

    @verb
    def review(
        self, order: str = "margin", *, label: Label | None = None, weight: str | None = None, limit: int = 20
    ) -> Plan[Review]:
        """Return the nodes that a person should look at first. Entities are left out.

        Args:
            order: "margin" lists the unlabelled nodes whose two likeliest classes are closest, "risk" those that
                are likeliest to have `label`, and "suspect" the labelled nodes whose label looks wrong.
            label: For "risk", the class, by default the watched or rarest. For "margin", one of the two
                likeliest classes. For "suspect", the nodes' own label.
            weight: For "risk", a numeric feature by which the probability is multiplied, such as an amount.
            limit: The most nodes to list, up to 1,000.

        Returns:
            `nodes`, each with its `id`, own `label`, present `prediction` and `priority`, the highest first; and
            the number of candidates that were `searched`.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph()
            >>> _ = graph.add(["a", "b", "c", "d"], [[0, 1], [1, 1], [8, 1], [9, 1]], labels=["ok", "ok", "bad", "bad"])
            >>> _ = graph.add(["low", "high"], [[0.5, 1], [8.5, 1]])
            >>> [node["id"] for node in graph.review("risk", label="bad")["nodes"]]
            ['high', 'low']
        """
        given = {"order": order, "label": None if label is None else class_name(label), "weight": weight}
        parameters = validated(ReviewParameters.model_validate, given | {"limit": limit})
        return (yield Call(Event(Op.REVIEW, args=parameters.event_args())))

    @verb
    def alert_page(
        self, after: str | None = None, *, wait: float = 0, last: int = 0, unlabelled: bool = False
    ) -> Plan[Alerts]:
        """Return up to 1,000 of the alerts that the setting `watch` has raised, oldest first.

        Args:
            after: The `cursor` of a page or of an alert. Without it, the page starts at the oldest that is kept.
            wait: The seconds to wait for an alert if there is none yet, up to 60.
            last: If not 0, skips all but the newest so many, up to 1,000.
            unlabelled: Skips the alerts whose nodes have been labelled since.

        Returns:
            `alerts`, and the `cursor` to go on from.

        Raises:
            Refused: With the status 410, if the cursor is no longer valid.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph(watch={"label": "fraud", "above": 0.2})
            >>> graph.alert_page()["alerts"]
            []
        """
        given = {"after": after or "", "wait": wait, "last": last, "unlabelled": unlabelled}
        parameters = validated(AlertParameters.model_validate, given)
        return (yield Call(Event(Op.ALERTS, args=parameters.event_args())))

    def alerts(
        self, after: str | None = None, *, follow: bool = False, last: int = 0, unlabelled: bool = False
    ) -> Iterator[Alert]:
        """Iterate over the alerts that the setting `watch` has raised, oldest first.

        Args:
            after: The `cursor` of the last alert that you have handled. Without it, all that are kept come.
            follow: Goes on for ever, and yields new alerts as they come.
            last: If not 0, starts with the newest so many, up to 1,000. None of the later alerts is skipped.
            unlabelled: Skips the alerts whose nodes have been labelled since.

        Raises:
            Refused: With the status 410, if the cursor is no longer valid.

        Example:
            >>> from ocgl.local import LocalGraph
            >>> graph = LocalGraph(watch={"label": "fraud", "above": 0.5})
            >>> _ = graph.add(["a", "b"], [[0.0, 1.0], [9.0, 0.0]], labels=["ok", "fraud"])
            >>> _ = graph.add(["c", "d"], [[8.5, 0.1], [0.1, 0.9]])
            >>> [alert["id"] for alert in graph.alerts()]
            ['c']
        """
        while True:
            # A request with `last` must not wait, or it would skip some of the alerts that come meanwhile.
            wait = FOLLOW_SECONDS if follow and not last else 0
            page = self.alert_page(after, wait=wait, last=last, unlabelled=unlabelled)
            if not (page["alerts"] or follow):
                return
            yield from page["alerts"]
            after, last = page["cursor"], 0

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
        rename = {str(old): new for old, new in classes.items()}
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


def _with_prediction_args(event: Event, top_k: int | None, explain: bool = False) -> Event:
    """Add `top_k` and `explain` to an event, checking them as the service would check them in JSON."""
    if top_k is None and not explain:
        return event
    args = body_event(Op.PREDICT, {"ids": [], "top_k": top_k, "explain": explain}).args
    return replace(event, args=event.args | args)


def _page_call(label: Label | None, cursor: str, limit: int, ids_only: bool, **filters: Any) -> Call:
    args: dict[str, Any] = {"cursor": int(cursor), "limit": limit, "ids_only": ids_only, **filters}
    if label is not None:
        args["label"] = class_name(label)
    return Call(Event(Op.PAGE, args=args))
