"""Answers `GET /review`: scores an order's candidates with the present model, and lists the most urgent."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.engine.predictions import DIGITS, predict_stored, prediction_batch
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.live import positive_class
from ocgl.model.review import candidates
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.labels import class_name, trimmed
from ocgl.schema.operations import Op
from ocgl.schema.results import ReviewQueue
from ocgl.schema.spellings import known_label
from ocgl.schema.values import name_key

# A query scores this many nodes, and a few more for each that it lists. Writes wait meanwhile, and the default learner
# takes up to a tenth of a millisecond for each.
_BASE_CANDIDATES, _CANDIDATES_PER_LISTED = 768, 6
# A class with few labels can hardly be recognised without one of them, so even a right label gets next to no
# probability. This much, divided by the class's size, is added to it. On the table `packages`, up to 0.3 did as well.
_BENEFIT_OF_DOUBT = 0.1


class Ranked(NamedTuple):
    """The nodes that an order has scored, and the priority of each."""

    nodes: Ints
    priorities: np.ndarray
    left_out: Floats | None = (
        None  # [nodes, classes], if they were ranked by probabilities without their own labels
    )


def review(state: GraphState, query: Event) -> ReviewQueue:
    """Return the candidates with the highest priorities in the query's order, with the predictions that ranked them."""
    graph, args = state.graph, query.args
    count = _BASE_CANDIDATES + _CANDIDATES_PER_LISTED * args["limit"]
    nodes, priorities, left_out = _ORDERS[args["order"]](state, args, count)
    first = np.argsort(-priorities, kind="stable")[: args["limit"]]
    ids = [str(graph.ids[node]) for node in nodes[first].tolist()]
    predictions = None
    if left_out is not None:
        predictions = prediction_batch(graph.classes, ids, left_out[first], None)
    elif state.models.current:
        (predictions,) = predict_stored(graph, state.models, [Event(Op.PREDICT, ids)])
    labels = [graph.classes.label(label) for label in graph.label[nodes[first]].tolist()]
    return ReviewQueue(ids, labels, priorities[first].round(DIGITS).tolist(), predictions, len(nodes))


def _by_margin(state: GraphState, args: Mapping[str, Any], count: int) -> Ranked:
    """Rank unlabelled nodes by one minus the gap between their two likeliest classes."""
    graph, models = state.graph, state.models
    label, allowed = _class_asked(graph, args), candidates.reviewable(graph, labelled=False)
    if np.count_nonzero(graph.classes.learned_sizes) < 2 or not models.current:
        nodes = candidates.sample(graph, np.flatnonzero(allowed), args["limit"])
        return Ranked(nodes, np.ones(len(nodes)))
    nodes = candidates.for_margin(graph, models.track_record.served, allowed, count)
    probabilities = models.probabilities(nodes).astype(np.float64)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    kept = slice(None) if label is None else probabilities[:, label] >= second
    return Ranked(nodes[kept], (1 - first + second)[kept])


def _by_risk(state: GraphState, args: Mapping[str, Any], count: int) -> Ranked:
    """Rank unlabelled nodes by their probability of one class, times a feature if the query names one."""
    graph, models = state.graph, state.models
    asked = _class_asked(graph, args)
    label = positive_class(graph) if asked is None else asked
    if label < 0:
        raise Refused("The graph has fewer than two classes, so none is the rarest; label some nodes first.")
    feature = _numeric_feature(state, args["weight"]) if args["weight"] else None
    allowed = candidates.reviewable(graph, labelled=False)
    nodes = candidates.for_risk(graph, models.track_record.served, allowed, count, label)
    risks = models.probabilities(nodes)[:, label].astype(np.float64)
    return Ranked(nodes, risks * _values(state, nodes, feature) if feature else risks)


def _by_suspicion(state: GraphState, args: Mapping[str, Any], count: int) -> Ranked:
    """Rank labelled nodes by the likeliest other class against their label, which is left out if a member can."""
    graph, models = state.graph, state.models
    label, allowed = _class_asked(graph, args), candidates.reviewable(graph, labelled=True)
    if label is not None:
        allowed &= graph.label[: len(allowed)] == label
    nodes = candidates.for_suspicion(graph, models.track_record.served, allowed, count)
    left_out = models.serving().left_out_probabilities(nodes)
    probabilities = (models.probabilities(nodes) if left_out is None else left_out).astype(np.float64)
    labels = graph.label[nodes]
    is_own = labels[:, None] == np.arange(probabilities.shape[1])
    own = probabilities[is_own] + _BENEFIT_OF_DOUBT / graph.classes.learned_sizes[labels].clip(1)
    rival = probabilities.max(axis=1, where=~is_own, initial=0)
    return Ranked(nodes, rival / (rival + own), left_out)


def _class_asked(graph: Graph, args: Mapping[str, Any]) -> int | None:
    """Return the class that the query's `label` stands for, or None if it has no `label`."""
    if args["label"] is None:
        return None
    classes = graph.classes
    label, _ = classes.resolve(known_label(trimmed(args["label"]), frozenset(classes.numbers)))
    if class_name(label) not in classes.numbers:
        raise Refused(
            f"No node has the label {quoted(label)}; give one of the classes in the graph's status."
        )
    return classes.numbers[class_name(label)]


def _numeric_feature(state: GraphState, name: str) -> str:
    """Return the graph's spelling of a numeric feature's name."""
    numeric = [known for known, kind in state.layout.names.items() if kind == "number"]
    if name in numeric:
        return name
    for known in numeric:
        if name_key(known) == name_key(name):
            return known
    raise Refused(f"The graph has no numeric feature {quoted(name)}; give weight the name of one.")


def _values(state: GraphState, nodes: Ints, feature: str) -> np.ndarray:
    """Return each node's value of a numeric feature, or 0 where it has none."""
    values, featured, records = np.zeros(len(nodes)), state.graph.version[nodes] != 0, state.records
    values[featured] = [
        records.decoder.decode(each).get(feature) or 0 for each in records.read(nodes[featured])
    ]
    return values


_ORDERS = {"margin": _by_margin, "risk": _by_risk, "suspect": _by_suspicion}
