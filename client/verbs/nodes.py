"""The verbs that send nodes, labels and edges, and those that predict nodes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from ocgl.client.columns import id_column
from ocgl.client.edges import with_edges
from ocgl.client.inputs import body_event, label_event, node_event
from ocgl.client.plans import Call, Plan, PlanRunner, verb
from ocgl.client.sending import SeenColumns, send_in_parts, send_nodes
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.replies import (
    Labelled,
    Predicted,
    Reverted,
    Written,
)


class NodeVerbs(PlanRunner):
    """The part of `Verbs` that an application calls as its data arrives."""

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


def _with_prediction_args(event: Event, top_k: int | None, explain: bool = False) -> Event:
    """Add `top_k` and `explain` to an event, checking them as the service would check them in JSON."""
    if top_k is None and not explain:
        return event
    args = body_event(Op.PREDICT, {"ids": [], "top_k": top_k, "explain": explain}).args
    return replace(event, args=event.args | args)
