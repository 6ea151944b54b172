"""Answers a write of nodes: an arrival gets its decision, and a node that comes again unchanged gets it again."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.engine.entry import Entry
from ocgl.model.engine.explaining import explanation_of
from ocgl.model.engine.predictions import DIGITS, prediction_batch
from ocgl.model.engine.state import GraphState
from ocgl.model.quality.decisions import KEPT_CLASSES
from ocgl.model.reasons.editing import named_ids
from ocgl.schema.labels import Label
from ocgl.schema.replies import ClassProbability, Decision
from ocgl.schema.results import PredictionBatch

log = logging.getLogger(__name__)
Ranking = list[tuple[Label | None, float]]  # classes with their probabilities


def decision_of(state: GraphState, node: int) -> Decision | None:
    """Return a node's decision, or None if it got no prediction on arrival."""
    served, decisions = state.models.track_record.served, state.models.decisions
    if served.predicted[node] < 0:
        return None
    label, confidence, ranking = _decided(state, node)
    known = decisions.model[node] >= 0
    decision = Decision(
        label=label,
        confidence=confidence,
        top=[ClassProbability(label=name, probability=share) for name, share in ranking if name is not None],
        offset=int(served.offset[node]),
        time=float(decisions.time[node]) if known else None,
        model=int(decisions.model[node]) if known else None,
    )
    if explanation := decisions.explanation(node):
        decision["explanation"] = explanation
    return decision


def repeated(state: GraphState, nodes: Ints, arriving: np.ndarray) -> np.ndarray:
    """Return which nodes of a write have a decision, and are still as they were when they got it."""
    if arriving.all():
        return ~arriving
    served = state.models.track_record.served
    same = ~state.models.decisions.revised[nodes] & (state.graph.version[nodes] <= served.offset[nodes])
    return ~arriving & same & (served.predicted[nodes] >= 0)


def decide(
    state: GraphState,
    entry: Entry,
    nodes: Ints,
    arriving: np.ndarray,
    repeats: np.ndarray,
    probabilities: Floats,
) -> Generator[None, None, PredictionBatch]:
    """Keep the decisions of a write's arrivals, and return the predictions for its reply.

    Args:
        state: The graph, whose champion has just served the `probabilities`, [nodes, classes].
        entry: The write.
        nodes: The nodes of its ids.
        arriving: Which of them arrive.
        repeats: Which of them get their decisions again.
        probabilities: What the champion says of each of them now.
    """
    graph, models, args = state.graph, state.models, entry.event.args
    sizes, top_k = graph.classes.learned_sizes, args.get("top_k")
    new, labelled_classes = arriving, int(np.count_nonzero(sizes))
    if labelled_classes:
        overtaken = graph.label[nodes] >= 0
        if overtaken.any():  # their labels came first, so the track record has left them out
            served = models.track_record.served
            new = arriving & ~(overtaken & (served.predicted[nodes] >= 0))
            served.record(nodes, new & overtaken, probabilities, labelled_classes, -1)
            served.hindsight[nodes[new & overtaken]] = True
        models.decisions.record(nodes, new, probabilities, sizes, entry.at)

    batch = prediction_batch(graph.classes, entry.event.ids, probabilities, top_k)
    if repeats.any():
        labels, confidences, top = list(batch.labels), list(batch.confidences), list(batch.top or ())
        for place in np.flatnonzero(repeats).tolist():
            labels[place], confidences[place], ranking = _decided(state, nodes[place])
            if top_k:
                top[place] = _extended(ranking, top[place])[:top_k]
        batch.labels, batch.confidences, batch.top = labels, confidences, top if top_k else None
    if args.get("explain") and not batch.warning:
        for place, node in enumerate(nodes.tolist()):
            if repeats[place]:
                batch.explanations[place] = models.decisions.explanation(node)
                continue
            batch.explanations[place] = None
            with tolerating_failure("explain a decision"):
                explanation = explanation_of(graph, models, node, probabilities[place])
                if explanation and new[place]:
                    named = graph.find(named_ids(explanation)).tolist()
                    models.decisions.keep_explanation(node, explanation, named)
                batch.explanations[place] = explanation
            yield
    return batch


@contextmanager
def tolerating_failure(task: str) -> Iterator[None]:
    """Log a learner's exception in work that a write can do without, since an entry must never fail."""
    try:
        yield
    except ConnectionError:
        raise  # the store's fault, not the learner's
    except Exception:
        log.exception("A learner failed to %s", task)


def _decided(state: GraphState, node: int) -> tuple[Label | None, float | None, Ranking]:
    """Return a decision's label, confidence and likeliest classes. Those merged since have their shares added."""
    served, decisions = state.models.track_record.served, state.models.decisions
    names = state.graph.classes.labels
    best, confidence = int(served.predicted[node]), float(served.confidence[node])
    shares = {best: 1.0 if math.isnan(confidence) else confidence}
    for number, share in (
        (int(decisions.second[node]), served.runner_up_share[node]),
        (int(decisions.third[node]), decisions.third_share[node]),
    ):
        if number >= 0:
            shares[number] = min(shares.get(number, 0.0) + float(share), 1.0)
    scale = 10.0**DIGITS  # rounded exactly as `prediction_batch` does
    ranking = [(names[number], round(share * scale) / scale) for number, share in shares.items()]
    return names[best], None if math.isnan(confidence) else ranking[0][1], ranking


def _extended(kept: Ranking, present: Ranking) -> Ranking:
    """Add the classes that a decision doesn't keep, in their present order, within the probability that it left."""
    if len(present) <= KEPT_CLASSES:
        return kept
    shares = dict(kept)
    left = max(1 - sum(shares.values()), 0.0)
    left_now = 1 - sum(share for label, share in present if label in shares)
    others = [(label, share) for label, share in present if label not in shares]
    factor = left / max(left_now, sum(share for _, share in others), 10.0**-DIGITS)
    return kept + [(label, min(round(share * factor, DIGITS), kept[-1][1])) for label, share in others]
