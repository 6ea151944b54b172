"""The plans that several verbs share: sending an event in parts, and sending frames as a graph already holds them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ocgl.client.frames import Frame, as_frame, as_node_frame
from ocgl.client.plans import Call, Plan
from ocgl.client.splitting import join_replies, split
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.spellings import unstored_link_types

EventOf = Callable[[Any, Any], Event]  # makes a verb's event from its arguments `nodes` and `features`
ColumnOrders = dict[frozenset[Any], list[Any]]  # for each set of columns, the order in which it first came

_BY_POSITION = (
    "This graph holds vectors, which have no names, so the frame's columns must be in the order that it was "
    "first given; pass frame[columns].to_numpy() to fix that order."
)


@dataclass
class SeenColumns:
    """What a client remembers of the frames that it has sent."""

    orders: ColumnOrders = field(default_factory=dict)  # of those that went as vectors
    # The names of features that are known to be none of the graph's link types.
    features: set[str] = field(default_factory=set)


def send_in_parts(event: Event, wait: bool = True) -> Plan[Any]:
    """Send an event in as many parts as the limits demand, and return one reply for all."""
    replies = []
    for part in split(event):
        reply = yield Call(part, wait)
        if part.op == event.op:  # and not a group of edges that was split off a node
            replies.append(reply)
    return join_replies(replies) if len(replies) > 1 else reply


def send_nodes(
    event_of: EventOf, nodes: Any, features: Any, seen: SeenColumns, wait: bool = True
) -> Plan[Any]:
    """Send nodes, of which the nodes themselves or their features may be a frame.

    A frame's columns are named features, and its categorical columns are categories. A graph may hold such data in
    another form: as vectors, or with the codes of a category as numbers. If it refuses the frame for that reason,
    the frame is sent again in the graph's form.
    """
    node_frame, feature_frame = as_node_frame(nodes), as_frame(features)
    nodes = nodes if node_frame is None else node_frame
    if feature_frame is not None:
        if feature_frame.is_numbered:
            features, feature_frame = feature_frame.matrix(sorted(feature_frame.names)), None
        elif len(feature_frame.names) > limits.FEATURE_NAMES:
            return (yield from _send_as_vectors(event_of, nodes, feature_frame, seen.orders, wait))
        else:
            features = feature_frame
    if isinstance(nodes, Iterator):  # it may have to be read twice
        nodes = list(nodes)

    event = event_of(nodes, features)
    if node_frame is not None or feature_frame is not None:
        yield from _refuse_links_as_features(event, seen.features)
    try:
        return (yield from send_in_parts(event, wait))
    except Refused as refusal:
        frame = node_frame if feature_frame is None else feature_frame
        if refusal.status != 422 or frame is None:
            raise
        stored = (yield from _status()).get("features")
        if frame is feature_frame and stored == len(frame.names):
            return (yield from _send_as_vectors(event_of, nodes, frame, seen.orders, wait))
        types = stored if isinstance(stored, dict) else {}
        codes = frozenset(name for name in frame.categorical if types.get(str(name)) == "number")
        if not codes:
            raise
    numeric = replace(frame, codes_as_numbers=codes)
    event = event_of(nodes, numeric) if frame is feature_frame else event_of(numeric, features)
    return (yield from send_in_parts(event, wait))


def _refuse_links_as_features(event: Event, checked: set[str]) -> Plan[None]:
    """Refuse a frame's column that would become a feature, although the graph has links of that type.

    The graph is asked only about names that are not yet `checked`, so a stream of like frames pays once.
    """
    rows = event.features.rows if event.features and event.features.spelling == "named" else ()
    names = set[str]().union(*filter(None, rows)) - checked
    if not names:
        return
    status = yield from _status()
    features = status["features"] if isinstance(status.get("features"), dict) else ()
    for name in unstored_link_types(sorted(names), status.get("links", ()), features):
        raise Refused(
            f"The column {quoted(name)} is a type of link in this graph; name it in links=, "
            "or rename it if it is a feature."
        )
    checked |= names


def _status() -> Plan[dict[str, Any]]:
    """Return the graph's status, or nothing if there is none to be had, as before the graph's first write."""
    try:
        return (yield Call(Event(Op.STATUS)))
    except Refused:
        return {}


def _send_as_vectors(
    event_of: EventOf, nodes: Any, frame: Frame, orders: ColumnOrders, wait: bool
) -> Plan[Any]:
    """Send a frame's rows as vectors, with the columns in the order in which this client first saw them."""
    order = orders.setdefault(frozenset(frame.names), frame.names)
    reply = yield from send_in_parts(event_of(nodes, frame.matrix(order)), wait)
    return reply | {"warning": f"{_BY_POSITION} {reply.get('warning', '')}".strip()}
