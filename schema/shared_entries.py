"""Joins the writes of several requests into one event, and divides that event's result among them again.

Most of the work for an entry of the log is the same for one node as for dozens. So small requests that wait at the
same moment become one *shared entry* (see `service/api/group_commit.py`). The engine treats it as it would one request
with all their nodes: it predicts them all, and only then applies their labels.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from ocgl.schema.event import NO_EDGE_TYPES, NO_EDGES, UNTYPED, Event
from ocgl.schema.features import Features
from ocgl.schema.operations import Op
from ocgl.schema.results import Outcome, PredictionBatch, UnknownNames, WriteResult

SHARED_OPS = Op.NODES, Op.LABELS
SEPARATOR = b"\n"  # between the replies to a shared entry's requests; compact JSON never has it
_REQUEST_SIZES = "requests"  # the argument of a shared entry that lists how many ids each request has
# A request with more than this pays for its entry by itself, and would make the others wait.
MOST_SHARED_IDS, _MOST_EDGES, _MOST_RECORD_BYTES = 32, 1_024, 2**17


def sharing_key(event: Event) -> Hashable | None:
    """Return a value that writes must have in common to be joined, or None if this one needs an entry of its own."""
    if event.op not in SHARED_OPS or not 0 < len(event.ids) <= MOST_SHARED_IDS:
        return None
    features = event.features
    if len(event.edges) > _MOST_EDGES or (features and features.size > _MOST_RECORD_BYTES):
        return None
    form = features and (features.spelling, features.width, tuple(features.dates))
    # A write without times means the present, so beside one with times it would date what it mentions otherwise.
    return event.op, tuple(event.args.items()), form, bool(event.times), bool(event.label_times)


def joined(events: Sequence[Event]) -> Event:
    """Return one event for writes that have the same `sharing_key`, and no id in common.

    Example:
        >>> event = joined([Event(Op.NODES, ["a"], labels=["ok"]), Event(Op.NODES, ["b", "c"])])
        >>> event.ids, event.labels, request_count(event)
        (['a', 'b', 'c'], ['ok', None, None], 2)
    """
    first = events[0]
    if len(events) == 1:
        return first
    event = Event(
        first.op,
        [node for event in events for node in event.ids],
        first.features and Features.joined([event.features for event in events if event.features]),
        args=first.args,
        **{name: _joined_column(events, name) for name in ("labels", "times", "label_times", "kinds")},
        **_joined_edges(events),
    )
    return shared_by(event, [len(each.ids) for each in events])


def shared_by(event: Event, sizes: list[int]) -> Event:
    """Return an event as the entry of several requests, which have these numbers of its ids."""
    return replace(event, args=event.args | {_REQUEST_SIZES: sizes})


def _joined_column(events: Sequence[Event], name: str) -> Any:
    """Return one column of all the events, with None for the ids of those that lack it, or empty if all do."""
    columns = [getattr(event, name) for event in events]
    if not any(columns):
        return ()
    pairs = zip(events, columns, strict=True)
    return [value for event, column in pairs for value in column or [None] * len(event.ids)]


def _joined_edges(events: Sequence[Event]) -> dict[str, Any]:
    """Return the fields that hold the edges. Each end is renumbered to its place in the joined ids and others."""
    counts = [len(event.edges) for event in events]
    if not any(counts):
        return {"edges": NO_EDGES}
    ids, others = (np.array([len(getattr(event, name)) for event in events]) for name in ("ids", "others"))
    first_id, first_other = ids.cumsum() - ids, ids.sum() + others.cumsum() - others
    ends = np.concatenate([event.edges for event in events])
    # For each edge, [edges, 1]: its event's number of ids, and the shifts of an end in those ids and in the others.
    own, to_id, to_other = (each.repeat(counts)[:, None] for each in (ids, first_id, first_other - ids))
    link_types = list(dict.fromkeys(chain.from_iterable(event.link_types for event in events)))
    return {
        "others": [node for event in events for node in event.others],
        "edges": (ends + np.where(ends < own, to_id, to_other)).astype(np.int32),
        "link_types": link_types,
        "edge_types": np.concatenate([edge_types_among(event, link_types) for event in events])
        if link_types
        else NO_EDGE_TYPES,
    }


def edge_types_among(event: Event, link_types: list[str]) -> np.ndarray:
    """Return the types of an event's edges as indices into a longer list of link types."""
    if not len(event.edge_types):
        return np.full(len(event.edges), UNTYPED, np.int8)
    if event.link_types == link_types:
        return event.edge_types
    return np.array([*map(link_types.index, event.link_types), UNTYPED], np.int8)[event.edge_types]


def request_count(event: Event) -> int:
    """Return how many requests an entry stands for."""
    return len(event.args[_REQUEST_SIZES]) if _REQUEST_SIZES in event.args else 1


def results_by_request(event: Event, result: WriteResult) -> Iterator[WriteResult]:
    """Yield the part of an entry's result that concerns each of its requests, in their order."""
    if _REQUEST_SIZES not in event.args:
        yield result
        return
    for start, end in pairwise(accumulate(event.args[_REQUEST_SIZES], initial=0)):
        ids = event.ids[start:end]
        expired, warnings = result.expired, result.warnings
        if expired or warnings:
            subjects = [None, *ids, *event.labels[start:end]]
            expired = [node for node in expired if node in ids]
            warnings = {text: subject for text, subject in warnings.items() if subject in subjects}
        yield WriteResult(result.offset, _part_of(result.outcome, ids, slice(start, end)), expired, warnings)


def _part_of(outcome: Outcome, ids: Sequence[str], part: slice) -> Outcome:
    """Return what an outcome says about one request, whose `ids` are at the places `part` of the entry's."""
    if isinstance(outcome, UnknownNames):
        return replace(outcome, unknown=[node for node in outcome.unknown if node in ids])
    if not isinstance(outcome, PredictionBatch):
        return outcome
    explained = outcome.explanations
    return PredictionBatch(
        ids,
        outcome.labels[part],
        outcome.confidences[part],
        outcome.top and outcome.top[part],
        outcome.warning,
        explanations=explained
        and {at - part.start: explained[at] for at in range(part.start, part.stop) if at in explained},
    )
