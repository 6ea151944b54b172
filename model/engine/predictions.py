"""Turns a model's probabilities into predictions: labels, confidences and ranked classes."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.engine.explaining import explanation_of
from ocgl.model.engine.models import Models
from ocgl.model.graph.classes import Classes
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.served import likeliest
from ocgl.schema.event import Event
from ocgl.schema.labels import Label
from ocgl.schema.results import PredictionBatch

DIGITS = 7  # of a probability that users get, which is all that float32 holds
_SCALE = 10.0**DIGITS
_NO_LABELS = (
    "No node with features or edges had a label before this request, so there was nothing to predict from."
)
_ONE_CLASS = (
    "Only one class has labels, so there is no confidence yet; send labels of another class or, if those never "
    "come, use the setting default_label."
)


def predict_stored(graph: Graph, models: Models, queries: Sequence[Event]) -> list[PredictionBatch]:
    """Predict the `ids` of several queries in one forward pass, and return each query's predictions."""
    ids = list(chain.from_iterable(query.ids for query in queries))
    try:  # in a loop as tight as `itemgetter`'s, the look-ups wait for memory at the same time
        nodes, all_known = np.array(itemgetter(*ids)(graph.numbers) if ids else (), np.int64, ndmin=1), True
    except KeyError:
        nodes, all_known = graph.find(ids), False
    if all_known:
        probabilities = models.probabilities(nodes)
    else:
        probabilities = np.zeros((len(nodes), len(graph.classes)), np.float32)
        probabilities[nodes >= 0] = models.probabilities(nodes[nodes >= 0])
    batches, start = [], 0
    for query in queries:
        part = slice(start, start + len(query.ids))
        start = part.stop
        batch = prediction_batch(graph.classes, query.ids, probabilities[part], query.args.get("top_k"))
        if not all_known:
            batch.unknown = np.flatnonzero(nodes[part] < 0).tolist()
        if query.args.get("explain") and not batch.warning:
            for place, node in enumerate(nodes[part].tolist()):
                if node >= 0:
                    batch.explanations[place] = explanation_of(
                        graph, models, node, probabilities[part][place]
                    )
        batches.append(batch)
    return batches


def prediction_batch(
    classes: Classes, ids: Sequence[str], probabilities: Floats, top_k: int | None
) -> PredictionBatch:
    """Return the predictions for probabilities, [ids, classes], with the `top_k` likeliest classes if set."""
    names, labelled_classes = classes.labels, int(np.count_nonzero(classes.learned_sizes))
    best, confidences = _likeliest_of_each(probabilities)
    labels = [names[c] for c in best.tolist()] if labelled_classes else [None] * len(ids)
    top = _top_classes(classes, probabilities, min(top_k, labelled_classes)) if top_k else None
    if labelled_classes > 1:
        return PredictionBatch(ids, labels, confidences.tolist(), top)
    return PredictionBatch(
        ids, labels, [None] * len(ids), top, _ONE_CLASS if labelled_classes else _NO_LABELS
    )


def _top_classes(
    classes: Classes, probabilities: Floats, count: int
) -> list[list[tuple[Label | None, float]]]:
    """Return each node's `count` likeliest classes with their probabilities. Classes without labels rank last."""
    names = classes.labels
    best = np.argsort(np.where(classes.learned_sizes > 0, -probabilities, 1), kind="stable")[:, :count]
    shares = _rounded(np.take_along_axis(probabilities, best, axis=1))
    return [
        [(names[c], share) for c, share in zip(numbers, row, strict=True)]
        for numbers, row in zip(best.tolist(), shares.tolist(), strict=True)
    ]


@kernel
def _rounded(probabilities: np.ndarray) -> np.ndarray:
    return np.rint(probabilities.astype(np.float64) * _SCALE) / _SCALE


@kernel
def _likeliest_of_each(probabilities: Floats) -> tuple[Ints, np.ndarray]:
    """Return each row's likeliest class and its rounded probability. A row of zeros gives class 0."""
    classes, shares = np.empty(len(probabilities), np.int64), np.empty(len(probabilities), np.float32)
    for row in range(len(probabilities)):
        best, shares[row] = likeliest(probabilities[row], -1)
        classes[row] = max(best, 0)
    return classes, _rounded(shares)
