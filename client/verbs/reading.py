"""The verbs that read what a graph holds: its nodes, its review queue and its alerts."""

from collections.abc import Iterator
from typing import Any

from ocgl.client.columns import class_of, id_column
from ocgl.client.plans import Call, Plan, PlanRunner, verb
from ocgl.schema import limits
from ocgl.schema.event import Event
from ocgl.schema.labels import Label
from ocgl.schema.operations import Op
from ocgl.schema.parameters import AlertParameters, ReviewParameters
from ocgl.schema.replies import (
    Alert,
    Alerts,
    Page,
    Review,
    StoredNode,
)
from ocgl.schema.validation import validated

_FOLLOW_SECONDS = 20  # that each request waits for an alert, well within the usual proxies' timeouts


class ReadingVerbs(PlanRunner):
    """The part of `Verbs` that lists and looks up stored nodes. None of them changes the graph."""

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
        given = {"order": order, "label": None if label is None else class_of(label), "weight": weight}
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
        return (yield Call(_alerts_event(after, wait, last, unlabelled)))

    def alerts(
        self, after: str | None = None, *, follow: bool = False, last: int = 0, unlabelled: bool = False
    ) -> Iterator[Alert]:
        """Iterate over the alerts that the setting `watch` has raised, oldest first.

        Args:
            after: The `cursor` of the last alert that you have handled. Without it, all that are kept come.
            follow: Goes on for ever, and yields new alerts as they come. Once the service has answered this client,
                an outage of any length is waited out, with one warning in the log.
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
            page = self._next_alerts(after, follow, last, unlabelled)
            if not (page["alerts"] or follow):
                return
            yield from page["alerts"]
            after, last = page["cursor"], 0

    @verb
    def _next_alerts(self, after: str | None, follow: bool, last: int, unlabelled: bool) -> Plan[Alerts]:
        """Return the next page for `alerts`."""
        # A request with `last` must not wait, or it would skip some of the alerts that come meanwhile.
        wait = _FOLLOW_SECONDS if follow and not last else 0
        return (yield Call(_alerts_event(after, wait, last, unlabelled), endless=follow))


def _alerts_event(after: str | None, wait: float, last: int, unlabelled: bool) -> Event:
    given = {"after": after or "", "wait": wait, "last": last, "unlabelled": unlabelled}
    return Event(Op.ALERTS, args=validated(AlertParameters.model_validate, given).event_args())


def _page_call(label: Label | None, cursor: str, limit: int, ids_only: bool, **filters: Any) -> Call:
    args: dict[str, Any] = {"cursor": int(cursor), "limit": limit, "ids_only": ids_only, **filters}
    if label is not None:
        args["label"] = class_of(label)
    return Call(Event(Op.PAGE, args=args))
