"""Traces the log odds of `closed-form` back to a node's features, words and links.

An input's contribution is what the experts' scores lose without it: with a typical number in its place, with its word
or category left out, or with typical features and labels at its links. The stacker compresses those scores, so each
expert's loss is scaled by a slope of that compression (see `_ExpertSlopes`).
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.graph.edges import VOTED_NEIGHBORS
from ocgl.model.learners.closed_form.arrays import Array, like
from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.roles import find_unfamiliar, smoothed_shares
from ocgl.model.learners.closed_form.votes import label_view, vote_columns
from ocgl.model.reasons import evidence, sentences
from ocgl.model.reasons.columns import TRACED_TERMS, column_shares
from ocgl.model.reasons.subject import Contribution, Input, Phrasing, Sentence, Subject
from ocgl.model.view import HOP_FALLBACKS, GraphView

_COMPARED_NODES = 64  # of an entity, whose median a sentence calls usual


class _ExpertSlopes(NamedTuple):
    """How one expert ranks the two classes. Each array has a row for each of its shrinkages."""

    weights: np.ndarray  # in the stacker, [shrinkages, 1]
    distances: np.ndarray  # the u of each class, whose column is −log(u), [shrinkages, 2]
    leads: np.ndarray  # of the predicted class's score, with each column of the view, [shrinkages, width]

    def by_column(self) -> np.ndarray:
        """Return how the log odds change with each column, at the compression's mean slope between the two classes."""
        predicted, against = self.distances.T
        slope = np.divide(
            np.log(against / predicted), against - predicted, 1 / predicted, where=against != predicted
        )
        return (self.weights[:, 0] * slope) @ self.leads

    def scores(self, pulls: np.ndarray, owners: Ints) -> np.ndarray:
        """Turn `pulls` on the lead, [shrinkages, any], into log odds. The pulls of one of the `owners` go together.

        Where the two classes are level the compression is steepest, and its slope there would make inputs that cancel
        look many times as strong as they are. So those that pull one way get the mean slope over their whole pull,
        with and without the others. This is DeepLIFT's RevealCancel rule.
        """
        is_for = np.stack([np.bincount(owners, each)[owners] > 0 for each in pulls])
        lead, nearer = np.diff(self.distances), self.distances.min(1, keepdims=True)

        def without(pull: np.ndarray | float) -> np.ndarray:
            return np.sign(lead - pull) * np.log1p(np.abs(lead - pull) / nearer)

        def slope(own: np.ndarray, other: np.ndarray) -> np.ndarray:
            gain = (without(0) - without(own) + without(other) - without(own + other)) / 2
            return np.divide(gain, own, np.zeros_like(gain), where=own != 0)

        up, down = ((pulls * side).sum(1, keepdims=True) for side in (is_for, ~is_for))
        return (self.weights * np.where(is_for, slope(up, down), slope(down, up)) * pulls).sum(0)


class _Slopes(NamedTuple):
    """How the log odds change with what the stacker reads, near one node."""

    dense: list[_ExpertSlopes]  # of each view, the labels' last
    sparse: list[_ExpertSlopes]  # of each part of the sparse features
    votes: np.ndarray  # with each vote column's lead of the predicted class


def contributions(model: Ensemble, graph: GraphView, subject: Subject) -> Iterator[Contribution]:
    """Yield what each of a node's inputs adds to the log odds of the subject's pair of classes."""
    reader, nodes, pair = model.reader, subject.nodes, subject.pair
    if len(find_unfamiliar(graph, nodes, model.unfamiliar, model.entity_kinds)):
        yield from label_contributions(graph, subject, reader.label_counts(graph, nodes), reader.first)
        return
    graph = graph.reading(model.kinds)
    slopes = _slopes(model, graph, subject)
    yield from _of_features(model, graph, subject, slopes)

    def by_votes(counts: Floats) -> np.ndarray:
        blank = np.zeros((len(counts), 3), np.int64)  # these make only the gates, which the slopes include
        columns, _ = vote_columns(counts, model.counts, blank[:, :2].astype(np.float32), blank)
        view = label_view(counts, _numpy(model.transform.voters))
        of_view = slopes.dense[-1].by_column()
        return slopes.votes @ (columns[:, pair[0]] - columns[:, pair[1]]) + view @ of_view

    yield from label_contributions(graph, subject, reader.label_counts(graph, nodes), reader.first, by_votes)


def _numpy(array: Array) -> np.ndarray:
    return like(np.empty(0), array)


def _slopes(model: Ensemble, graph: GraphView, subject: Subject) -> _Slopes:
    reader, scorer, (predicted, against) = model.reader, model.scorer, subject.pair
    sparse = reader.sparse_features(graph, subject.nodes)
    inputs, sparse = reader.inputs(graph, subject.nodes, model.transform, sparse)
    gates, columns = scorer.gates_and_columns(inputs, scorer.sparse_scores(sparse))
    weights, first = _numpy(scorer.weights.T @ gates), 0
    dense: list[_ExpertSlopes] = []
    of_sparse: list[_ExpertSlopes] = []
    distances = np.exp(-_numpy(columns)[:, subject.pair, 0].astype(float))
    for expert in model.experts:
        own, is_sparse = slice(first, first := first + len(expert.biases)), isinstance(expert, DiagonalLda)
        by_class = expert.weights.permute(1, 2, 0) if is_sparse else expert.weights
        leads = _numpy(by_class[:, predicted] - by_class[:, against])
        (of_sparse if is_sparse else dense).append(_ExpertSlopes(weights[own], distances[own], leads))
    return _Slopes(dense, of_sparse, weights[first:, 0])


def _of_features(
    model: Ensemble, graph: GraphView, subject: Subject, slopes: _Slopes
) -> Iterator[Contribution]:
    """Yield the contributions of the node's own features, and of the features at its links."""
    reader, transform, nodes = model.reader, model.transform, subject.nodes
    on_device, featured, degrees, _ = graph.summarize(nodes, reader.first, reader.second, False)
    means, typical = _numpy(on_device.float())[0].astype(float), _typical_rows(model)
    # Each change is [3 hops, row width]: what an input adds to the typical mean rows.
    changed = [*_at_links(model, graph, subject, typical, featured[0])]
    if featured[0, 0]:
        changed += _own_changes(model, graph, subject, slopes, means[0] - typical[0])
    if not changed:
        return
    shown = [next(hop for hop in order if featured[0, hop]) for order in HOP_FALLBACKS]
    changes = np.stack([np.zeros_like(means), *(change for _, change in changed)])
    batch = (
        (means - changes[:, shown]).astype(np.float32),
        *(each.repeat(len(changes), 0) for each in (featured, degrees)),
    )
    views = transform.views(*(like(transform.scales, each) for each in batch))
    losses = np.zeros(len(changed))
    for view, expert in zip(map(_numpy, views), slopes.dense, strict=False):
        losses += expert.scores(expert.leads @ (view[0] - view[1:]).T, np.arange(len(changed)))
    for (each, _), loss in zip(changed, losses.tolist(), strict=True):
        yield each._replace(score=each.score + loss)


def _typical_rows(model: Ensemble) -> np.ndarray:
    """Return the rows that the transform maps to zeros, [3 hops, row width]."""
    transform, numeric = model.transform, model.reader.encoder.numeric
    rows = _numpy(-transform.shifts / transform.scales).astype(float)
    values = _numpy(transform.medians) + _numpy(transform.widths) * np.sinh(rows[:, :numeric])
    rows[:, :numeric] = values * rows[:, numeric : 2 * numeric]
    return rows


def _own_changes(
    model: Ensemble, graph: GraphView, subject: Subject, slopes: _Slopes, unusual: np.ndarray
) -> Iterator[tuple[Contribution, np.ndarray]]:
    """Yield the numbers and the strongest sparse inputs, with what each adds to the sparse experts and the rows.

    `unusual` is the node's own row less the typical one.
    """
    encoder, numeric = model.reader.encoder, model.reader.encoder.numeric
    features = graph.features(subject.nodes) if encoder.parts else FeatureVectors.unpacked([b""], numeric)
    inputs, owners, columns, shares, terms = column_shares(
        subject, sorted({*range(numeric), *features.columns.tolist()})
    )
    values, by_entry = np.zeros(features.width), np.zeros(len(columns))
    for part, sparse in zip(encoder.parts, encoder.sparse_rows(features), strict=True):
        values[part.start + sparse.columns.numpy()] = sparse.values.numpy()
    amounts, is_numeric = shares * values[columns], columns < numeric
    for part, expert in zip(encoder.parts, slopes.sparse, strict=True):
        own = (columns >= part.start) & (columns < part.end)
        by_entry[own] = expert.scores(expert.leads[:, columns[own] - part.start] * amounts[own], owners[own])
    scores = np.bincount(owners, by_entry, len(inputs))

    traced = np.union1d(owners[is_numeric], np.argsort(-np.abs(scores), kind="stable")[:TRACED_TERMS])
    rows = np.full(len(inputs), -1)
    rows[traced] = np.arange(len(traced))
    rows, changes = rows[owners], np.zeros((len(traced), 3, len(unusual)))
    for value_or_flag in (columns[is_numeric], numeric + columns[is_numeric]):
        changes[rows[is_numeric], 0, value_or_flag] = unusual[value_or_flag]
    starts = accumulate(encoder.projected_widths, initial=2 * numeric)
    for part, start, width in zip(encoder.parts, starts, encoder.projected_widths, strict=False):
        own = (rows >= 0) & (columns >= part.start) & (columns < part.end)
        used, places = np.unique(columns[own] - part.start, return_inverse=True)
        entries = np.zeros((len(traced), len(used)), np.float32)
        np.add.at(entries, (rows[own], places), amounts[own])
        changes[:, 0, start : start + width] = entries @ part.projection[used, :width].float().numpy()

    numbers = dict(zip(owners[is_numeric].tolist(), columns[is_numeric].tolist(), strict=True))
    for owner, change in zip(traced.tolist(), changes, strict=True):
        source = inputs[owner]
        phrasing: Phrasing | None = None
        if owner in numbers:
            phrasing = partial(_against_usual, model, numbers[owner], None)
        elif source.type == "word":
            phrasing = partial(evidence.word, terms[owners == owner], by_entry[owners == owner])
        elif graph.layout.names.get(source.name) in ("category", "tags"):
            phrasing = evidence.value
        yield Contribution(source, float(scores[owner]), phrasing), change


def _against_usual(
    model: Ensemble, column: int, at: Input | None, subject: Subject, source: Input, favoured: int
) -> Sentence | None:
    """Compare a numeric feature with those of the whole graph, or of the other nodes `at` a link."""
    graph = subject.graph
    others = graph.sampled(subject.ends(at), _COMPARED_NODES).ravel() if at else subject.peers
    rows = graph.rows(others[graph.featured(others) & (others != subject.nodes[0])])
    values, present = _numpy(rows[:, [column, model.reader.encoder.numeric + column]]).T
    return sentences.against_usual(values[present > 0], None, at, subject, source, favoured)


def _link_weights(subject: Subject, near: Ints) -> np.ndarray:
    """Return the share of each sampled neighbour that belongs to each of the subject's links, [links, neighbours]."""
    belongs = np.array([(near[:, None] == ends).any(1) for ends in subject.links.values()]).reshape(
        -1, len(near)
    )
    return belongs / belongs.sum(0).clip(1)


def _at_links(
    model: Ensemble, graph: GraphView, subject: Subject, typical: np.ndarray, featured: Ints
) -> Iterator[tuple[Contribution, np.ndarray]]:
    """Yield how the features at each link, at one hop and at two, change the mean rows."""
    near, far = (each[0] for each in graph.two_hops(subject.nodes, model.reader.first, model.reader.second))
    weights = _link_weights(subject, near)
    for hop, (found, shares) in enumerate(
        ((near, weights), (far, weights.repeat(model.reader.second, 1))), 1
    ):
        if featured[hop]:
            has_features = graph.featured(found)
            rows, shares = _numpy(graph.rows(found[has_features]).float()), shares[:, has_features]
            changes = np.zeros((len(shares), *typical.shape))
            changes[:, hop] = shares @ (rows - typical[hop]) / featured[hop]
            if hop > 1:
                yield from _split_off_numbers(model, subject, changes)
            for link, change in zip(subject.links, changes, strict=True):
                if change.any():
                    yield Contribution(link, 0.0, partial(sentences.features_at, hop)), change


def _split_off_numbers(
    model: Ensemble, subject: Subject, changes: np.ndarray
) -> Iterator[tuple[Contribution, np.ndarray]]:
    """Take the node's own named numbers out of the `changes` of its links to entities, and yield them by feature.

    The prices of a product's other sales count as a yardstick for this one's, so their part belongs to the price.
    """
    links, numeric = list(subject.links), model.reader.encoder.numeric
    places = np.flatnonzero(
        [len(ends) == 1 and bool(subject.noun(ends[0])) for ends in subject.links.values()]
    )
    for name, column in subject.graph.layout.columns.items():
        if len(places) and name in subject.row and column < numeric:
            own, change = changes[:, 2, column::numeric][:, :2], np.zeros(changes.shape[1:])
            at = links[places[np.abs(own[places, 0]).argmax()]]
            change[2, [column, numeric + column]], own[places] = own[places].sum(0), 0
            yield (
                Contribution(Input("feature", name), 0.0, partial(_against_usual, model, column, at)),
                change,
            )


def label_contributions(
    graph: GraphView,
    subject: Subject,
    counts: Floats,
    fanout: int,
    log_odds: Callable[[Floats], np.ndarray] | None = None,
) -> Iterator[Contribution]:
    """Yield what the labels at each link add, at one hop and at two, given the node's label `counts`.

    They are compared with as many labels in the shares of the whole graph, so a card with the usual mix adds nothing.
    `log_odds` scores a batch of such counts. By default their `smoothed_shares` do, as for an unfamiliar node.
    """
    if not (counts.any() and subject.links):
        return
    nodes, classes = subject.nodes, np.arange(graph.classes)
    near = graph.sampled(nodes, fanout)[0]
    around = graph.tallies(near, 1)[:, 0]
    around[:VOTED_NEIGHBORS] = (around[:VOTED_NEIGHBORS] - (graph.labels(nodes) == classes)).clip(0)
    by_neighbor = [
        graph.labels(near)[:, None] == classes,
        around,
        around / graph.degrees(near).clip(1)[:, None],
    ]
    weights = _link_weights(subject, near)
    by_link = np.stack([weights @ each for each in by_neighbor], 1)  # [links, 3, classes], as the counts are
    totals = by_link.sum(0)
    parts = counts * by_link / np.where(totals > 0, totals, 1)  # the counts may be faded, or reach further
    unusual = parts - parts.sum(2, keepdims=True) * graph.class_sizes / graph.class_sizes.sum()
    by_hop = unusual[:, None] * np.array([[1, 0, 0], [0, 1, 1]])[:, :, None]
    without = (counts - by_hop.reshape(-1, *counts.shape[1:])).clip(0)
    batch = np.concatenate([counts, without], dtype=np.float32)
    scores = (
        log_odds(batch)
        if log_odds
        else np.log(smoothed_shares(batch, graph.class_sizes)[:, subject.pair]) @ [1, -1]
    )
    losses = (scores[0] - scores[1:]).reshape(-1, 2).tolist()
    for link, (at_ends, further), shares in zip(subject.links, losses, weights, strict=True):
        yield Contribution(link, at_ends, sentences.labels_at_ends)
        yield Contribution(
            link, further, partial(sentences.labels_around, (shares > 0) @ around, None, False)
        )
