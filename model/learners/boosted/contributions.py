"""Traces the log odds of `boosted` back to a node's features, words and links.

The linear model's part is exact: each term's value times its weight. The trees' part is LightGBM's own SHAP value for
each column. The trees also read the linear model's scores, and those columns pass their part on to the terms.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.graph.links import UNTYPED, link_type_of
from ocgl.model.graph.timelines import first_from, time_at
from ocgl.model.learners.boosted import histories
from ocgl.model.learners.boosted.causes import Aspect, Cause, column_causes, terms_of_word, traced_terms
from ocgl.model.learners.boosted.classifier import Classifier
from ocgl.model.learners.boosted.linear import Steps
from ocgl.model.learners.boosted.plan import CACHED_NUMBERS, own_numbers
from ocgl.model.learners.boosted.rows import RowInputs, RowReader
from ocgl.model.learners.boosted.visits import ANY, BEFORE_ALL, WINDOWS, latest_labels
from ocgl.model.reasons import evidence, sentences
from ocgl.model.reasons.columns import number_inputs
from ocgl.model.reasons.subject import TIME, Contribution, Input, Phrasing, Sentence, Subject

# A column passes on at most this many times what the inputs behind it gave themselves. The rest is in the remainder,
# or a term that hardly counts would get all the credit whenever it is the only one with the right sign.
_MOST_GAIN = 3.0
_RECENT_LABELS = 20  # that a sentence about recent labels counts
_LATEST_MEMBERS = 5  # they have five sixths of the weight in the comparison that follows the last few members
_OF_NUMBERS = (Aspect.NUMBER, Aspect.COMPARED, Aspect.COMPARED_LATEST)


def contributions(model: Classifier, reader: RowReader, subject: Subject) -> Iterator[Contribution]:
    """Yield what each aspect of a node's inputs adds to the log odds of the subject's pair of classes."""
    plan, outputs = model.plan, model.outputs(reader.graph)
    pair = outputs[subject.pair]
    if pair.min() < 0:
        return
    inputs = reader.inputs(subject.nodes, hindsight=True)
    by_term = model.linear.leads(inputs.terms, outputs, *pair)
    linear = list(traced_terms(subject, reader, inputs, by_term))
    scores: dict[Cause, float] = defaultdict(float)
    for _, cause, score in linear:
        scores[cause] += score * (model.linear_weight if model.forest else 1)
    for cause, score in _of_trees(model, reader, inputs, pair).items():
        if cause.aspect == Aspect.LINEAR_SCORE:
            _pass_on(
                score, [(each, own) for source, each, own in linear if cause.of in (None, source)], scores
            )
        elif cause.aspect == Aspect.NEARNESS:
            leads = model.nearest.leads(plan.points(inputs.numbers)[0], *pair).tolist()
            numbers = (Cause(Aspect.NUMBER, int(place)) for place, _, _ in plan.measured)
            _pass_on(score, list(zip(numbers, leads, strict=True)), scores)
        else:
            scores[cause] += score
    facts = _Facts(reader, inputs, subject, by_term)
    for cause, score in scores.items():
        if score and (source := facts.input_of(cause)):
            yield Contribution(source, score, partial(facts.sentence, cause))


def _of_trees(model: Classifier, reader: RowReader, inputs: RowInputs, pair: Ints) -> dict[Cause, float]:
    """Return what each cause adds to the lead of one output over another through the forest."""
    scores: dict[Cause, float] = defaultdict(float)
    if not model.forest:
        return scores
    online = model.run(reader.graph, inputs, Steps.scoring(1))
    signs = (online.candidates[0, :, None] == pair) @ np.array([1.0, -1.0])
    if not signs.any():
        return scores
    shared, by_class = model.rows(reader, inputs, online)
    by_column = signs[signs != 0] @ model.forest.contributions(shared, by_class[:, signs != 0])
    causes = column_causes(model.plan, online.shared.shape[1], model.measures_nearness)
    for own, score in zip(causes, by_column.tolist(), strict=True):
        for cause in own if score else ():
            scores[cause] += score / len(own)
    # A number's comparisons with one group are one aspect, which is told by the comparison that counted more.
    for latest in [cause for cause in scores if cause.aspect == Aspect.COMPARED_LATEST]:
        recent = latest._replace(aspect=Aspect.COMPARED)
        weaker, stronger = sorted((latest, recent), key=lambda cause: abs(scores[cause]))
        scores[stronger] += scores.pop(weaker)
    return scores


def _pass_on(score: float, parts: list[tuple[Cause, float]], scores: dict[Cause, float]) -> None:
    """Share a column's score among those of its parts that pull the same way, in proportion."""
    agreeing = [(cause, own) for cause, own in parts if own * score > 0]
    gain = min(score / sum(own for _, own in agreeing), _MOST_GAIN) if agreeing else 0
    for cause, own in agreeing:
        scores[cause] += gain * own


class _Facts:
    """Names the input of each `Cause`, and looks up the facts for its sentence if one is wanted."""

    def __init__(self, reader: RowReader, inputs: RowInputs, subject: Subject, by_term: Floats) -> None:
        self._graph, self._timelines, self._plan = reader
        self._inputs, self._subject, self._by_term = inputs, subject, by_term

    def input_of(self, cause: Cause) -> Input | None:
        """Return the input that a cause is an aspect of, or None if the user has no name for it any more."""
        if not isinstance(cause.of, int):
            return cause.of
        return self._number(cause.of)[0] if cause.aspect in _OF_NUMBERS else self._links[cause.of]

    def sentence(self, cause: Cause, subject: Subject, source: Input, favoured: int) -> Sentence | None:
        """Put a cause into words. With the cause bound, this is a `Phrasing`."""
        phrasing = self._phrasing(*cause)
        return phrasing(subject, source, favoured) if phrasing else None

    def _phrasing(self, aspect: Aspect, of: Any, other: Any) -> Phrasing | None:
        if aspect == Aspect.VALUE:
            if of.type == "word":
                return partial(
                    evidence.word, *terms_of_word(self._subject, self._plan, self._inputs, self._by_term, of)
                )
            # A category that the class lacks needs no check here: the trees do learn what a rare value means.
            return None if of == TIME else evidence.value if isinstance(of.part, str) else sentences.plain
        if aspect in _OF_NUMBERS:
            return self._usual(of, other, aspect == Aspect.COMPARED_LATEST)
        visits = self._visits(of)
        if not len(visits):
            return None
        match aspect:
            case Aspect.LINKS:
                return sentences.link_count
            case Aspect.END_LABELS:
                return sentences.labels_at_ends
            case Aspect.END_NUMBER:
                number = self._numeric[other]
                return number and partial(sentences.feature_of_end, number.name)
            case Aspect.PAIR:
                partner = other if isinstance(other, Input) else self._links[other]
                return partner and partial(sentences.together, partner)
            case Aspect.LABELS | Aspect.RECENT_LABELS:
                return self._labels(of, visits, aspect == Aspect.RECENT_LABELS)
        return self._activity(aspect, visits[0]) if len(visits) == 1 and visits[0]["direct"] else None

    def _visits(self, group: int) -> np.ndarray:
        return self._inputs.visits[self._inputs.visits["group"] == group]

    @cached_property
    def _links(self) -> list[Input | None]:
        """The input of each group, the stream's included."""
        return [*map(self._link_of, range(self._plan.groups)), TIME]

    def _link_of(self, group: int) -> Input | None:
        """Return a group's input. An untyped edge keeps its own name where it has joined the group of a type."""
        relation, ends = self._route(group)[0], self._visits(group)["other"].tolist()
        typed = self._subject.link(relation) if self._graph.link_types[link_type_of(relation)] else None
        if not ends or (typed and len(self._subject.ends(typed))):
            return typed
        return self._subject.link(UNTYPED, ends[0])

    def _route(self, group: int) -> list[int]:
        return next(route for route in self._plan.routes if route[2] == group)

    def _number(self, place: int) -> tuple[Input | None, Input | None, list[int]]:
        """Return the input of one of the plan's numbers, that of its divisor if it is a ratio, and their columns.

        A ratio counts for the feature that is missing, or else for the one that is usually larger.
        """
        columns = [column for column in self._plan.numbers[place] if column >= 0]
        if len(columns) == 1:
            return self._numeric[columns[0]], None, columns
        if np.median(self._plan.quantiles[place]) < 0:
            columns.reverse()
        if (per := self._numeric[columns[1]]) and self._subject.value(per) is None:
            columns.reverse()
        return self._numeric[columns[0]], self._numeric[columns[1]], columns

    @cached_property
    def _numeric(self) -> list[Input | None]:
        """The input in each cached column."""
        return number_inputs(self._graph.layout, list(range(min(self._graph.layout.numeric, CACHED_NUMBERS))))

    def _usual(self, place: int, group: int | None, latest: bool) -> Phrasing:
        """Compare a number with those of the whole graph, or of a group's recent members or only its `latest`."""
        _, per, columns = self._number(place)
        others, at = self._subject.peers, None if group is None else self._links[group]
        if group is not None and at:
            found = histories.recent_members(
                self._inputs.moment, self._visits(group), self._timelines.arrivals
            )
            latest = latest and bool((found[:, _LATEST_MEMBERS:] >= 0).any())
            found = found[:, : _LATEST_MEMBERS if latest else None]
            others = np.unique(found[found >= 0])
        values = np.sinh(own_numbers(self._graph, others)[:, columns].astype(float))
        values = values[values[:, 1:].all(1)]
        return partial(
            sentences.against_usual, values[:, 0] / values[:, 1:].prod(1), per, at, latest=latest and bool(at)
        )

    def _labels(self, group: int, visits: np.ndarray, recent: bool) -> Phrasing:
        """Count the labels in a group's history: all that the trees read, or only the `recent` ones."""
        recent, whole = recent or group == self._plan.groups, visits.copy()
        whole["end_recent"] = whole["end_long"]
        longest = (whole["end_long"] - whole["first_label"]).max()
        most = _RECENT_LABELS if recent and longest > _RECENT_LABELS else histories.LONG_LABELS
        counts, classes, ages = (
            np.zeros(self._graph.classes, np.int64),
            np.empty(most, np.int64),
            np.empty(most),
        )
        for visit in visits if most == _RECENT_LABELS else whole:
            found = latest_labels(visit, self._subject.nodes[0], self._timelines.labels, classes, ages)
            counts += np.bincount(classes[:found], minlength=len(counts))
        relation = ANY if group == self._plan.groups else self._route(group)[3]
        role = None if relation == ANY else self._subject.link(relation)
        return partial(sentences.labels_around, counts, role, bool(longest > most))

    def _activity(self, aspect: Aspect, visit: np.void) -> Phrasing:
        """Count the members of one timeline from before the node, or without times all the others."""
        arrivals = self._timelines.arrivals
        other, first, end = visit["other"], visit["first_member"], visit["end_member"]
        members, last_hour, gap = int(end - first), 0, np.nan
        if aspect == Aspect.UNLABELLED:
            labelled = int(visit["end_label"] - visit["first_label"])
            return partial(sentences.unlabelled, members, max(members - labelled, 0))
        if not self._plan.timed:
            members = max(members - int(arrivals.times[self._subject.nodes[0]] >= 0), 0)
        elif members:
            last_hour = int(
                end - first_from(arrivals, other, first, end, visit["time"] - WINDOWS[0], BEFORE_ALL)
            )
            gap = visit["time"] - time_at(arrivals, other, end - 1)
        return partial(sentences.activity, members, last_hour, gap)
