"""Says what each of the forest's columns and each of the linear model's terms was computed from.

The functions here list them in the order in which `rows.py`, `classifier.py` and `terms.py` write them, so change those
together. Each list is zipped strictly with the real one, and so `tests/model/test_reasons.py` notices a difference.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum, auto
from functools import cache
from heapq import nlargest
from itertools import product
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.features.text import text_terms, words_of
from ocgl.model.graph.timelines import STREAM
from ocgl.model.learners.boosted import histories, neighbors, terms
from ocgl.model.learners.boosted.plan import Plan
from ocgl.model.learners.boosted.rows import RowInputs, RowReader
from ocgl.model.reasons.columns import TRACED_TERMS, number_inputs
from ocgl.model.reasons.subject import TIME, Input, Subject
from ocgl.schema.values import is_text_key


class Aspect(IntEnum):
    """What was read, and what a `Cause`'s `of` then is."""

    VALUE = auto()  # an `Input`
    NUMBER = auto()  # a place in `Plan.numbers`
    COMPARED = auto()  # the same, which was compared with the members of the group `other`
    COMPARED_LATEST = auto()  # likewise, but with only the last few members
    # For these it is a group.
    LINKS = auto()
    ACTIVITY = auto()
    UNLABELLED = auto()
    LABELS = auto()
    RECENT_LABELS = auto()
    END_LABELS = auto()
    END_NUMBER = auto()  # `other` is the number's column
    PAIR = auto()  # `other` is a group, or a category's `Input`
    # These columns are made of many inputs.
    LINEAR_SCORE = auto()  # a source of terms, or None for all
    NEARNESS = auto()


class Cause(NamedTuple):
    """One aspect of one input. A column or a term with several causes is shared evenly among them."""

    aspect: Aspect
    of: Input | int | None = None
    other: Input | int | None = None


def column_causes(plan: Plan, counted: int, has_nearness: bool) -> list[list[Cause]]:
    """Return the causes of each column of a row. `counted` is the number of keys that `LabelCounts` gets."""
    groups, categories = range(plan.all_groups), _categories(plan)
    shared = histories.SHARED_COLUMNS if plan.timed else histories.UNTIMED_SHARED_COLUMNS
    by_class = histories.CLASS_COLUMNS if plan.timed else histories.UNTIMED_CLASS_COLUMNS
    first = categories + [Cause(Aspect.NUMBER, place) for place in range(len(plan.numbers))]
    if plan.timed:
        first += [Cause(Aspect.VALUE, TIME)] * 2 + [Cause(Aspect.NUMBER, place) for place in plan.dates]
    first += [Cause(_shared_aspect(column), group) for group, column in product(groups, range(shared))]
    # Without times, members have no order that a user would know, and so none of them are the latest.
    comparisons = [Aspect.COMPARED_LATEST if plan.timed else Aspect.COMPARED, *[Aspect.COMPARED] * 2]
    first += [
        Cause(aspect, place, group) for group, aspect, place in product(groups, comparisons, plan.compared)
    ]
    first += [Cause(Aspect.END_NUMBER, group, column) for group, column in product(groups, plan.end_numbers)]
    keys = ([[each] for each in categories] + _pairs(plan, [True] * terms.PAIRED))[:counted]
    linear = [[Cause(Aspect.LINEAR_SCORE, source)] for source in (None, None, None, *range(terms.SOURCES))]
    last = [Cause(Aspect.NEARNESS)] * (neighbors.COLUMNS * has_nearness)
    last += [Cause(_class_aspect(column), group) for group, column in product(groups, range(by_class))]
    return [[each] for each in first] + keys + linear + keys + [[each] for each in last]


def traced_terms(
    subject: Subject, reader: RowReader, inputs: RowInputs, scores: np.ndarray
) -> Iterator[tuple[int, Cause, float]]:
    """Share the `scores` of one node's terms among their causes. Yield each share with its source of terms."""
    plan, entries, visits, row = reader.plan, inputs.terms.entries, inputs.visits, subject.row
    sizes, linked = (
        Counter(visits["group"].tolist()),
        visits[(visits["direct"] > 0) & (visits["other"] != STREAM)],
    )
    is_single = [sizes[group] == 1 and group in linked["group"] for group in range(plan.groups)]
    grids = terms.grids_for(min(len(plan.numbers), terms.LEADING_NUMBERS))[:, :, 0].tolist()
    hints = _hint_causes(plan.all_groups)
    listed = {
        terms.VALUES: _value_causes(subject, plan, inputs),
        terms.LINKS: [[Cause(Aspect.LABELS, group)] for group in linked["group"].tolist()],
        terms.PAIRS: _pairs(plan, is_single + [bool(row.get(name)) for name in plan.categories]),
        terms.TILES: [[Cause(Aspect.NUMBER, place) for place in grid if place >= 0] for grid in grids],
        terms.HINTS: [[hints[key]] for key in entries["shared"][entries["source"] == terms.HINTS].tolist()],
    }
    for source, causes in listed.items():
        for own, score in zip(causes, scores[entries["source"] == source].tolist(), strict=True):
            yield from ((source, cause, score / len(own)) for cause in own)
    by_input: dict[Input, float] = defaultdict(float)
    for origin, score in _traced_texts(subject, reader, scores[entries["source"] == terms.TEXT]):
        by_input[origin] += score
    for origin in nlargest(TRACED_TERMS, by_input, key=lambda each: abs(by_input[each])):
        yield terms.TEXT, Cause(Aspect.VALUE, origin), by_input[origin]


def terms_of_word(
    subject: Subject, plan: Plan, inputs: RowInputs, scores: Floats, word: Input
) -> tuple[Ints, Floats]:
    """Return the hashes of one word's terms, as `text_terms` has them, and its share of the `scores` of those."""
    names = list(filter(is_text_key, plan.termed))
    starts, hashes, _ = text_terms([subject.row.get(name) or "" for name in names])
    own = slice(*starts[names.index(word.name) :][:2])
    words, term_words = words_of(subject.row[word.name])
    shares = (term_words == words.index(str(word.part))).mean(1)
    scores = scores[inputs.terms.entries["source"] == terms.TEXT][own] * shares
    return hashes[own][shares > 0], scores[shares > 0]


def _categories(plan: Plan) -> list[Cause]:
    return [Cause(Aspect.VALUE, Input("feature", name)) for name in plan.categories]


def _shared_aspect(column: int) -> Aspect:
    if column == histories.LINKS:
        return Aspect.LINKS
    return Aspect.UNLABELLED if column in (histories.PENDING, histories.LAST_PENDING) else Aspect.ACTIVITY


def _class_aspect(column: int) -> Aspect:
    if column == histories.OWN_LABEL:
        return Aspect.END_LABELS
    return Aspect.LABELS if column < histories.UNTIMED_CLASS_COLUMNS else Aspect.RECENT_LABELS


def _pairs(plan: Plan, present: list[bool]) -> list[list[Cause]]:
    """Return the causes of the pairs of those groups and categories that are `present`."""
    keys = [*range(plan.groups), *(each.of for each in _categories(plan))][: terms.PAIRED]
    keys = [key for key, has in zip(keys, present, strict=False) if has]
    return [
        [
            Cause(Aspect.VALUE, one) if isinstance(one, Input) else Cause(Aspect.PAIR, one, other)
            for one, other in ((a, b), (b, a))
        ]
        for place, a in enumerate(keys)
        for b in keys[:place]
    ]


@cache
def _hint_causes(groups: int) -> dict[int, Cause]:
    """Return the cause of each kind of hint, by the hash of its shared weight."""
    aspects = [Aspect.END_LABELS] + [Aspect.RECENT_LABELS] * (terms.HINT_KINDS - 1)
    causes = (Cause(aspect, group) for group, aspect in product(range(groups), aspects))
    return {terms.mixed(kind, -1): cause for kind, cause in enumerate(causes)}


def _value_causes(subject: Subject, plan: Plan, inputs: RowInputs) -> list[list[Cause]]:
    found: list[list[Cause]] = [[]]  # the intercept has none
    for name in plan.termed:
        if not (name in plan.categories or is_text_key(name)):
            value = subject.row.get(name, [])
            tags = value if type(value) is list else [None]
            found += [[Cause(Aspect.VALUE, Input("feature", name, tag))] for tag in tags]
    for place, missing in enumerate(np.isnan(inputs.numbers[0]).tolist()):
        found += [[Cause(Aspect.NUMBER, place)]] * (place < terms.LEADING_NUMBERS if missing else 2)
    return found + [
        [each] for name, each in zip(plan.categories, _categories(plan), strict=True) if subject.row.get(name)
    ]


def _traced_texts(subject: Subject, reader: RowReader, scores: np.ndarray) -> Iterator[tuple[Input, float]]:
    """Yield the score of each word, and then of each value of a wide vector."""
    graph, _, plan = reader
    for name in filter(is_text_key, plan.termed):
        words, term_words = words_of(subject.row.get(name) or "")
        own, scores = np.split(scores, [len(term_words)])
        by_word = np.bincount(term_words.ravel(), own.repeat(2) / 2, len(words)).tolist()
        yield from zip((Input("word", name, word) for word in words), by_word, strict=True)
    columns = terms.wide_terms(graph, plan, subject.nodes)[1].tolist() if plan.wide else []
    for origin, score in zip(number_inputs(graph.layout, columns), scores.tolist(), strict=True):
        if origin:
            yield origin, score
