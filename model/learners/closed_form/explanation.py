"""Explains why a node got its class, by splitting the log-odds against the runner-up into parts that add up."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ocgl.model.arrays import Ints
from ocgl.model.learners.closed_form.arrays import like
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.lda import SHRINKAGES, TINY
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.learners.closed_form.roles import find_unfamiliar, smoothed_shares
from ocgl.model.learners.closed_form.votes import VOTE_COLUMNS
from ocgl.model.view import GraphView

_LISTED_NEIGHBORS = 10  # in an explanation, which a person should take in at a glance
_SEARCHED_NEIGHBORS = 256  # of a node, for those that voted; it bounds the work at a hub
_FOR_AND_AGAINST = [1, -1]  # the signs of the predicted class's and the runner-up's terms in the log-odds


class _Parts(NamedTuple):
    """The parts of the log-odds, under their names in a reply."""

    own_features: float
    neighbor_features: float
    neighbor_labels: float
    prior: float


def explanation(
    model: Ensemble, graph: GraphView, node: int, predicted: int, against: int | None
) -> dict[str, Any] | None:
    """Return a prediction's `explanation` (see `docs/learner.md`), or None if there is only one class."""
    nodes = np.array([node])
    logits = model.logits(graph, nodes)[0].tolist()
    with_labels = np.flatnonzero(graph.class_sizes[: len(logits)]).tolist()
    others = [label for label in with_labels if label != predicted and against in (None, label)]
    if not others or predicted >= len(logits):
        return None
    runner_up = max(others, key=logits.__getitem__)
    pair, log_odds = [predicted, runner_up], logits[predicted] - logits[runner_up]
    if len(find_unfamiliar(graph, nodes, model.unfamiliar, model.entity_kinds)):
        parts, votes_by_hop = _split_shares(model, graph, nodes, pair, log_odds)
    else:
        graph = graph.reading(model.kinds)
        parts, votes_by_hop = _split_stacked(model, graph, nodes, pair, log_odds)
    return {
        "against": graph.label(runner_up),
        "score": float(sum(parts)),
        "parts": {name: float(part) for name, part in parts._asdict().items()},
        "neighbors": _strongest_voters(model.reader, graph, nodes, pair, votes_by_hop),
    }


def _split_shares(
    model: Ensemble, graph: GraphView, nodes: Ints, pair: list[int], log_odds: float
) -> tuple[_Parts, list[np.ndarray]]:
    """Split the log-odds of a node that got the shares of the labels around it (see `roles.py`).

    Also returns, for one hop and for two, what the votes for each class of the `pair` add to the log-odds.
    """
    label_counts = model.reader.label_counts(graph, nodes)

    def terms(use_near: bool, use_far: bool) -> np.ndarray:
        used = np.array([[use_near], [use_far], [False]], np.float32)
        return np.log(smoothed_shares(label_counts * used, graph.class_sizes)[0, pair]) * _FOR_AND_AGAINST

    prior, with_far, with_both = terms(False, False), terms(False, True), terms(True, True)
    return _Parts(0, 0, log_odds - prior.sum(), prior.sum()), [with_both - with_far, with_far - prior]


def _split_stacked(
    model: Ensemble, graph: GraphView, nodes: Ints, pair: list[int], log_odds: float
) -> tuple[_Parts, list[np.ndarray]]:
    """Split the log-odds of a node that the stacker scored, and return the same as `_split_shares`.

    The node is scored once more as if all of its neighbours had the same features as it, and no labels. What the
    experts on features then give is `own_features`, and what the real neighbours add to that is `neighbor_features`.
    """
    reader, scorer = model.reader, model.scorer
    inputs, sparse = reader.inputs(graph, nodes, model.transform, reader.sparse_features(graph, nodes))
    sparse_scores = scorer.sparse_scores(sparse)

    def terms(inputs: NodeInputs) -> np.ndarray:
        """Return what each column adds to the log-odds through each class of the pair, [columns, 2]."""
        gates, columns = scorer.gates_and_columns(inputs, sparse_scores)
        return (scorer.weights.T @ gates * columns[:, pair, 0]).cpu().numpy() * _FOR_AND_AGAINST

    own_row_thrice = graph.means(nodes, reader.first, reader.second)[0][:, [0, 0, 0]].float()
    feature_views = model.transform.views(
        own_row_thrice, *(like(own_row_thrice, each) for each in (inputs.featured, inputs.degrees))
    )
    blank_label_view = [torch.zeros_like(view) for view in inputs.views[len(feature_views) :]]
    actual, alone = terms(inputs), terms(replace(inputs, views=feature_views + blank_label_view))

    # The columns are those of the feature views, the label view, the sparse expert, the votes, and the log prior.
    label_view = slice(len(feature_views) * len(SHRINKAGES), len(inputs.views) * len(SHRINKAGES))
    first_vote = len(actual) - VOTE_COLUMNS - 1
    reads_features = np.arange(len(actual)) < first_vote
    reads_features[label_view] = False
    by_count = actual[first_vote:-1].reshape(3, -1, 2).sum(1)  # [3 label counts, 2]

    has_features = bool(inputs.featured[0, 0])
    own = alone[reads_features].sum() if has_features else 0.0
    offset = float(scorer.offsets[pair[0]] - scorer.offsets[pair[1]])
    # What is left over is the raise of a rare class. It comes from the own view, which for a node without features
    # shows its neighbours'.
    rare_class_raise = log_odds - actual.sum() - offset
    parts = _Parts(
        own_features=own + (rare_class_raise if has_features else 0),
        neighbor_features=actual[reads_features].sum() - own + (0 if has_features else rare_class_raise),
        neighbor_labels=by_count.sum() + (actual - alone)[label_view].sum(),
        prior=actual[-1].sum() + alone[label_view].sum() + offset,
    )
    return parts, [by_count[0], by_count[1:].sum(0)]


def _strongest_voters(
    reader: NeighborhoodReader, graph: GraphView, nodes: Ints, pair: list[int], votes_by_hop: list[np.ndarray]
) -> list[dict[str, Any]]:
    """List the labelled nodes of the two classes that counted most, as an explanation's `neighbors`.

    What a class's votes add at one distance is shared among its nodes there, by their paths and their labels' weights.
    """
    if not reader.voting:
        return []
    near = graph.sampled(nodes, _SEARCHED_NEIGHBORS)[0]
    between, far = (each[0] for each in graph.two_hops(nodes, reader.first, _SEARCHED_NEIGHBORS))
    distances: dict[int, int] = {}
    scores: dict[int, float] = {}
    for hops, (found, by_class) in enumerate(zip((near, far), votes_by_hop, strict=True), 1):
        for label, total in zip(pair, by_class.tolist(), strict=True):
            voters, paths = np.unique(found[graph.labels(found) == label], return_counts=True)
            weights = paths * reader.label_weights(graph, voters) + TINY
            for voter, share in zip(voters.tolist(), (weights / weights.sum()).tolist(), strict=True):
                distances.setdefault(voter, hops)
                scores[voter] = scores.get(voter, 0.0) + total * share
    listed = sorted(scores, key=lambda voter: (-abs(scores[voter]), graph.id(voter)))[:_LISTED_NEIGHBORS]
    labels = graph.labels(np.array(listed, np.int64)).tolist()

    def via(voter: int) -> str | None:
        """Return the node through which a voter two hops away is reached. Of several, the least shared tells most."""
        paths = between[np.flatnonzero(far == voter) // _SEARCHED_NEIGHBORS]
        return graph.id(paths[graph.degrees(paths).argmin()]) if distances[voter] > 1 else None

    return [
        {
            "id": graph.id(voter),
            "label": graph.label(label),
            "hops": distances[voter],
            "via": via(voter),
            "score": scores[voter],
        }
        for voter, label in zip(listed, labels, strict=True)
    ]
