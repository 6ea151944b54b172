"""Finds the jumps of the clock, and the imports, that would expire a large part of a graph at once.

Time passes in the ordinary way when arrivals fill it, as in a replayed history, or when a running graph
watches it go by. A jump is a stretch of time that had neither, and that is much longer than the pauses
which are usual between this graph's nodes.
"""

from dataclasses import dataclass

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints
from ocgl.model.engine.expiry import GraphClock, expiring
from ocgl.model.graph.graph import Graph
from ocgl.schema.settings import seconds

SHARE = 0.1  # of a graph; no more than this expires at once without the user's consent
WATCHED = 300  # seconds; a running graph notices within this time that a node is due
_SHORTEST = 0.01  # of the retention; a shorter pause is never a jump
_UNUSUAL = 4  # a jump is this many times as long as the longest usual pause, so a holiday weekend is none
_HANDFUL = 10  # nodes; in a thin history, any pause may expire as many
_SAMPLE = 16_384  # nodes looked at, which bounds the work and gives a share to within half a percent
_STRIDE = 2_654_435_761  # a large prime, so the sample doesn't follow any pattern in the nodes' order


@dataclass(frozen=True, slots=True)
class Passage:
    """How the clock moved from one entry of the log to the next."""

    before: GraphClock  # as the last entry left it
    last_at: float  # when the last entry was stored
    at: float  # when this one was
    arrivals: np.ndarray  # the times of this entry's new nodes
    watched: bool  # whether the graph is known to have been running in between


def held_by_import(graph: Graph, retention: str, clock: float) -> Ints:
    """All the nodes of a graph that was just imported, if too many are past the retention; else none."""
    nodes = np.flatnonzero(~np.isnan(graph.time))
    at_stake = np.count_nonzero(~graph.linked_entities(nodes))
    return nodes if len(expiring(graph, retention, clock, nodes)) > SHARE * at_stake else NO_NODES


def held_by_jump(graph: Graph, retention: str, aging: GraphClock, passage: Passage) -> Ints:
    """The nodes from before a jump, if it would expire too many; else none. Small jumps add up in `aging`."""
    before, arrivals, lifetime = passage.before, passage.arrivals, seconds(retention)
    start, running, end = before.clock(passage.last_at), before.clock(passage.at), aging.clock(passage.at)
    if len(arrivals) and not before.delays:  # a graph's first request may itself end in a jump
        start = running = float(np.median(arrivals))
    watched_from = start if passage.watched else max(start, running - WATCHED)
    shortest = _SHORTEST * lifetime
    if (end - start) - (running - watched_from) <= shortest:
        return NO_NODES

    # The moments at which nodes arrived cut the time that has passed into pauses.
    moments = np.concatenate([[start, end], arrivals, passage.last_at - np.array(before.delays)])
    moments = np.unique(moments.clip(start, end))
    pauses = np.diff(moments)
    if pauses.max() <= shortest or not graph.ids:
        return NO_NODES
    size = len(graph.ids)
    nodes = np.arange(min(size, _SAMPLE)) * _STRIDE % size
    weight = size / len(nodes)
    nodes = nodes[~np.isnan(graph.time[nodes]) & ~graph.linked_entities(nodes)]
    times = np.sort(graph.time[nodes[~graph.held[nodes]]])
    jumps = pauses > np.clip(_UNUSUAL * _usual_pause(times[times <= end], start), shortest, lifetime)

    deadlines = times + lifetime
    unwatched = (deadlines < watched_from) | (deadlines >= running)
    lost = np.diff(np.searchsorted(deadlines[unwatched], moments)) * jumps  # in each pause
    if not lost.any():
        return NO_NODES
    aging.skipped += float(lost.sum() * weight)
    # Even a handful of nodes is held when the clock skips a whole retention and lands in the present.
    to_present = pauses.max() > lifetime and passage.at - end <= max(shortest, WATCHED)
    landing = moments[np.flatnonzero(lost)[-1] + 1]
    at_stake = len(nodes) * weight - np.count_nonzero(arrivals >= landing)
    if aging.skipped <= max(SHARE * at_stake, 0 if to_present else _HANDFUL):
        return NO_NODES
    aging.skipped = 0
    return np.flatnonzero(graph.time < landing - shortest)  # not the first few arrivals, which caused it


def _usual_pause(times: np.ndarray, start: float) -> float:
    """The longest pause between sorted times, leaving out the longest since `start`, which is in question.

    The oldest and the newest nodes are left out too, so that stray times and earlier jumps set no example.
    """
    ends = int(SHARE * len(times))
    times = times[ends : len(times) - ends]
    pauses, recent = np.diff(times), times[1:] > start
    return max(pauses[~recent].max(initial=0), np.sort(pauses[recent])[:-1].max(initial=0))
