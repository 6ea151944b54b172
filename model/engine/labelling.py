"""Decides which of a write's labels stand, and dates those that come without a time.

- A label without a time always applies.
- A label with a time applies unless the node has been sent a label, or a withdrawal, that is dated later.
- Every label that is sent beats a default label.
"""

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.engine.editor import Editor
from ocgl.model.engine.entry import Entry, last_values
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.label_history import JUST_AFTER
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.settings import seconds


def apply_labels(state: GraphState, editor: Editor, entry: Entry, nodes: Ints) -> None:
    """Apply the labels of an entry whose ids have these nodes."""
    graph, clock, event = state.graph, state.clock, entry.event
    withdraws = event.op == Op.LABELS  # among nodes, None only means that no label was given
    given = None  # the times that were sent, with NaN for none
    if any(time is not None for time in event.label_times):
        places = _last_of_each_node(event, nodes, withdraws)
        given = np.array(event.label_times, np.float64)[places]
        standing = ~graph.outdated(nodes[places], given)
        places, given = places[standing], given[standing]
        nodes, labels = nodes[places], [event.labels[place] for place in places.tolist()]
    else:
        nodes, labels = last_values(nodes, event.labels, keep_none=withdraws)
    if not len(nodes):
        return

    if withdraws:
        times = np.full(len(nodes), clock.label_date(entry.at))
    else:
        times = np.minimum(graph.time[nodes], entry.at) + JUST_AFTER
    clock.add_labels(entry.at, graph.latest_time(nodes, given_only=True))
    if given is not None:
        timed = ~np.isnan(given)
        times[timed] = given[timed]
        clock.add_labels(entry.at, float(given[timed].max(initial=-math.inf)))
        graph.keep_label_history()
    editor.label(nodes, labels, times, source=event.args.get("source"))
    if given is not None:  # a repeat changes nothing else, but a label from between the two must lose to it
        graph.set_label_times(nodes[timed], given[timed])

    default = state.settings.default_label
    if default and None in labels and entry.rules.withdrawal_blocks_default:
        editor.block_default_label(nodes, seconds(default.after))


def skip_unknown_ids(state: GraphState, entry: Entry) -> list[str]:
    """Take the labels of the ids that the graph doesn't have out of an entry, and return those ids."""
    event = entry.event
    known = state.graph.find(event.ids) >= 0
    entry.event = replace(
        event,
        ids=list(compress(event.ids, known)),
        labels=list(compress(event.labels, known)),
        label_times=list(compress(event.label_times, known)),
    )
    return list(dict.fromkeys(compress(event.ids, ~known)))


def _last_of_each_node(event: Event, nodes: Ints, withdraws: bool) -> Ints:
    """Return the place of each node's last label without a time or, if it has none, of its latest label."""
    latest: dict[int, tuple[float, int]] = {}
    columns = zip(nodes.tolist(), event.labels, event.label_times, strict=True)
    for place, (node, label, time) in enumerate(columns):
        if withdraws or label is not None:
            candidate = math.inf if time is None else time, place
            latest[node] = max(candidate, latest.get(node, candidate))
    return np.array([place for _, place in latest.values()], np.int64)
