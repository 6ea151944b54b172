"""Why a node got its class: the log-odds against the runner-up, in parts that add up."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ocgl.model.arrays import Ints
from ocgl.model.learners.closed_form.arrays import like
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.lda import SHRINKAGES
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.learners.closed_form.roles import smoothed_shares, strangers
from ocgl.model.learners.closed_form.votes import VOTES
from ocgl.model.view import GraphView

_PARTS = ("own_features", "neighbor_features", "neighbor_labels", "prior")
_LISTED = 10
_SEARCHED = 256  # of a node's neighbours, for those that voted


def explanation(model: Ensemble, graph: GraphView, node: int, predicted: int) -> dict[str, Any] | None:
    """The `explanation` of a prediction, or None while there is no other class to compare with."""
    nodes = np.array([node])
    logits = model.logits(graph, nodes)[0].tolist()
    others = [c for c in np.flatnonzero(graph.class_sizes[: len(logits)]).tolist() if c != predicted]
    if not others or predicted >= len(logits):
        return None
    rival = max(others, key=logits.__getitem__)
    score = logits[predicted] - logits[rival]
    explained = _by_shares
    if not len(strangers(graph, nodes, model.unfamiliar)):
        explained, graph = _by_columns, graph.reading(model.kinds)
    parts, by_hop = explained(model, graph, nodes, predicted, rival, score)
    return {
        "against": graph.label(rival),
        "score": float(sum(parts)),
        "parts": dict(zip(_PARTS, map(float, parts), strict=True)),
        "neighbors": _voters(model.reader, graph, nodes, (predicted, rival), by_hop),
    }


def _by_shares(
    model: Ensemble, graph: GraphView, nodes: Ints, predicted: int, rival: int, score: float
) -> tuple[list[float], list[np.ndarray]]:
    """The `_PARTS` of a node that got the shares of the labels around it, and each hop's part for the two classes."""
    tallies, sizes = model.reader.tallies(graph, nodes), graph.class_sizes
    steps = [
        smoothed_shares(tallies * np.array([[near], [far], [0]], np.float32), sizes)[0]
        for near, far in ((0, 0), (0, 1), (1, 1))
    ]
    prior, with_far, with_all = np.log(np.array(steps)[:, [predicted, rival]]) * [1, -1]
    return [0, 0, score - prior.sum(), prior.sum()], [with_all - with_far, with_far - prior]


def _by_columns(
    model: Ensemble, graph: GraphView, nodes: Ints, predicted: int, rival: int, score: float
) -> tuple[list[float], list[np.ndarray]]:
    """The same for a node that the mixing scored.

    `own_features` is what the experts would say if all of the node's neighbours had the same features as it.
    """
    reader = model.reader
    inputs, bag = reader.inputs(graph, nodes, model.transform, reader.bag(graph, nodes))
    bag_scores = model.scorer.bag_scores(bag)

    def margins(inputs: NodeInputs) -> np.ndarray:
        """[columns, 2]: for the class, and against its rival."""
        gates, columns = model.scorer.terms(inputs, bag_scores)
        return (model.scorer.weights.T @ gates * columns[:, [predicted, rival], 0]).cpu().numpy() * [1, -1]

    own_rows = graph.means(nodes, reader.first, reader.second)[0][:, [0, 0, 0]].float()
    alike = model.transform.views(own_rows, like(own_rows, inputs.degrees))
    unlabelled = [torch.zeros_like(view) for view in inputs.views[len(alike) :]]
    actual, alone = margins(inputs), margins(replace(inputs, views=alike + unlabelled))
    features = np.arange(len(actual)) < len(actual) - VOTES - 1
    label_view = slice(len(alike) * len(SHRINKAGES), len(inputs.views) * len(SHRINKAGES))
    features[label_view] = False
    own = alone[features].sum() if inputs.featured[0, 0] else 0.0
    by_tally = actual[-VOTES - 1 : -1].reshape(3, -1, 2).sum(1)
    offset = float(model.scorer.offsets[predicted] - model.scorer.offsets[rival])
    head_start = score - actual.sum() - offset  # of a class with a handful of labels, from the own row
    parts = [
        own + head_start * bool(inputs.featured[0, 0]),
        actual[features].sum() - own + head_start * (not inputs.featured[0, 0]),
        by_tally.sum() + (actual - alone)[label_view].sum(),
        actual[-1].sum() + alone[label_view].sum() + offset,
    ]
    return parts, [by_tally[0], by_tally[1:].sum(0)]


def _voters(
    reader: NeighborhoodReader,
    graph: GraphView,
    nodes: np.ndarray,
    classes: tuple[int, int],
    by_hop: list[np.ndarray],
) -> list[dict[str, Any]]:
    """The labelled nodes of the two classes, each with its share of its class's votes at its distance."""
    if not reader.voting:
        return []
    near = graph.sampled(nodes, _SEARCHED)[0]
    far = graph.two_hops(nodes, reader.first, _SEARCHED)[1][0]
    shares: dict[int, tuple[int, float]] = {}
    for hops, (found, parts) in enumerate(zip((near, far), by_hop, strict=True), 1):
        for label, part in zip(classes, parts.tolist(), strict=True):
            voters, paths = np.unique(found[graph.labels(found) == label], return_counts=True)
            weights = paths * reader.label_weights(graph, voters) + 1e-30
            for voter, share in zip(voters.tolist(), (weights / weights.sum()).tolist(), strict=True):
                distance, so_far = shares.get(voter, (hops, 0.0))
                shares[voter] = distance, so_far + part * share
    listed = sorted(shares, key=lambda voter: (-abs(shares[voter][1]), graph.id(voter)))[:_LISTED]
    return [
        {
            "id": graph.id(voter),
            "label": graph.label(label),
            "hops": shares[voter][0],
            "score": shares[voter][1],
        }
        for voter, label in zip(listed, graph.labels(np.array(listed, np.int64)).tolist(), strict=True)
    ]
