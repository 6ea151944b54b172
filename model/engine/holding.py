"""Detects the jumps of the clock, and the imports, that would expire a large part of a graph at once.

The nodes at risk are then *held*: they don't expire until the user resumes. Time passes in the ordinary way when
arrivals fill it, as in a replayed history, or when the graph is running while it goes by. A *jump* is a stretch of
time with neither, which is much longer than the usual pauses between this graph's nodes.
"""

from dataclasses import dataclass

import numpy as np

from ocgl.model.arrays import NO_NODES, SAMPLING_STRIDE, Ints
from ocgl.model.engine.expiry import GraphClock, expiring
from ocgl.model.graph.graph import Graph
from ocgl.schema.settings import seconds

NOTICE_SECONDS = 300  # a running graph notices within this time that a node is due
_MAX_SHARE = 0.1  # of a graph; no more than this expires at once without the user's consent
_SHORTEST_JUMP = 0.01  # of the retention; a shorter pause expires too little to be worth a search
_UNUSUAL = 4  # a jump is this many times as long as the longest usual pause, so a holiday weekend is none
_RECURRING = 4  # a pause that a history has this often is part of its rhythm, as weekends are
_HANDFUL = 10  # nodes; in a thin history, any pause may expire this many
_SAMPLE = 16_384  # nodes that are looked at, which bounds the work and gives a share to within half a percent


@dataclass(frozen=True, slots=True)
class ClockAdvance:
    """How the clock moved from one entry of the log to the next."""

    before: GraphClock  # the clock as the previous entry left it
    last_at: float  # the Unix time at which the previous entry was stored
    at: float  # the Unix time at which this entry was stored
    arrivals: np.ndarray  # the times of this entry's new nodes
    running: bool  # whether the graph is known to have been running in between


def held_by_import(graph: Graph, retention: str, now: float) -> Ints:
    """Return all the nodes of a newly imported graph if too many are past the retention, and otherwise none."""
    nodes = np.flatnonzero(~np.isnan(graph.time))
    at_risk = np.count_nonzero(~graph.linked_entities(nodes))
    return nodes if len(expiring(graph, retention, now, nodes)) > _MAX_SHARE * at_risk else NO_NODES


def held_by_jump(graph: Graph, retention: str, clock: GraphClock, advance: ClockAdvance) -> Ints:
    """Return the nodes from before a jump if it would expire too many, and otherwise none.

    Small jumps add up in `clock.skipped`, so that a run of them is treated like one large jump.
    """
    before, arrivals, lifetime = advance.before, advance.arrivals, seconds(retention)
    shortest = _SHORTEST_JUMP * lifetime

    # The clock went from `start` to `end`. The real time that passed took it to `ticked`, and the arrivals did
    # the rest. Only from `observed` to `ticked` was the graph running, as far as is known.
    start, ticked, end = before.time(advance.last_at), before.time(advance.at), clock.time(advance.at)
    if len(arrivals) and not before.delays:  # a graph's first request may itself end in a jump
        start = ticked = float(np.median(arrivals))
    observed = start if advance.running else max(start, ticked - NOTICE_SECONDS)
    if (end - start) - (ticked - observed) <= shortest:
        return NO_NODES

    # The moments at which nodes arrived cut that time into pauses. The unusually long ones are jumps.
    moments = np.concatenate([[start, end], arrivals, advance.last_at - np.array(before.delays)])
    moments = np.unique(moments.clip(start, end))
    pauses = np.diff(moments)
    if pauses.max() <= shortest or not graph.ids:
        return NO_NODES
    sample, weight = _sample_at_risk(graph)
    times = np.sort(graph.time[sample[~graph.held[sample]]])
    in_present = advance.at - end <= max(shortest, NOTICE_SECONDS)
    # An outage within a history is no precedent for the leap from its end to the present.
    leaves_history = in_present and advance.at - ticked > shortest
    usual = _usual_pause(times[times <= end], start, _RECURRING if leaves_history else 1)
    jumps = pauses > np.clip(_UNUSUAL * usual, shortest, lifetime)

    # Count the nodes whose retention ran out during each jump, unobserved.
    deadlines = times + lifetime
    unobserved = (deadlines < observed) | (deadlines >= ticked)
    lost = np.diff(np.searchsorted(deadlines[unobserved], moments)) * jumps
    if not lost.any():
        return NO_NODES
    clock.skipped += float(lost.sum() * weight)

    # Even a handful of nodes is held when the clock skips a whole retention and lands in the present.
    to_present = pauses.max() > lifetime and in_present
    landing = moments[np.flatnonzero(lost)[-1] + 1]  # the end of the last jump that expired anything
    at_risk = len(sample) * weight - np.count_nonzero(arrivals >= landing)
    if clock.skipped <= max(_MAX_SHARE * at_risk, 0 if to_present else _HANDFUL):
        return NO_NODES
    clock.skipped = 0
    return np.flatnonzero(graph.time < landing - shortest)  # without the first few arrivals, which caused it


def _sample_at_risk(graph: Graph) -> tuple[Ints, float]:
    """Return a sample of the nodes that can expire, and how many nodes each of them stands for."""
    size = len(graph.ids)
    nodes = np.arange(min(size, _SAMPLE)) * SAMPLING_STRIDE % size
    return nodes[~np.isnan(graph.time[nodes]) & ~graph.linked_entities(nodes)], size / len(nodes)


def _usual_pause(times: np.ndarray, start: float, occurrences: int) -> float:
    """Return the longest pause that occurs this often between sorted times, but for the longest since `start`.

    That one is in question. The oldest and newest nodes are left out too, so that stray times and earlier
    jumps set no example.
    """
    ends = int(_MAX_SHARE * len(times))
    times = times[ends : len(times) - ends]
    pauses, recent = np.diff(times), times[1:] > start
    earlier = np.sort(np.concatenate([pauses[~recent], np.sort(pauses[recent])[:-1]]))
    return float(earlier[-occurrences]) if len(earlier) >= occurrences else 0.0
