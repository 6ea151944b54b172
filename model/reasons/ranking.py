"""Adds up the contributions of a role's members, and makes reasons of the inputs that counted most."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest
from typing import Any

from ocgl.model.reasons import sentences
from ocgl.model.reasons.subject import Contribution, Input, Sentence, Subject
from ocgl.schema import limits
from ocgl.schema.labels import class_name
from ocgl.schema.values import text_name

_LEAST_SCORE = 0.005  # a smaller one would be shown as 0.00
# A sentence may be about an aspect of its input that has at least this share of the strongest aspect's score.
_TELLING_SHARE = 0.25


def reasons(subject: Subject, contributions: Iterable[Contribution]) -> list[dict[str, Any]]:
    """Return an explanation's `reasons`, the strongest first, whichever of the two classes they favour."""
    aspects: dict[Input, list[Contribution]] = defaultdict(list)
    scores: dict[Input, float] = defaultdict(float)
    for each in contributions:
        aspects[each.input].append(each)
        scores[each.input] += each.score
    strongest = nlargest(limits.REASONS, scores, key=lambda source: abs(scores[source]))
    return [
        _reason(subject, source, scores[source], aspects[source])
        for source in strongest
        if abs(scores[source]) > _LEAST_SCORE
    ]


def _reason(subject: Subject, source: Input, score: float, aspects: list[Contribution]) -> dict[str, Any]:
    text, about, _ = _sentence(subject, source, score, aspects)
    reason = {
        "type": source.type,
        "name": text_name(source.name),
        "value": subject.value(source),
        "score": score,
    }
    label = None if about is None else subject.graph.label(about)
    if label is None:
        return reason | {"sentence": text}
    return reason | {"sentence": text + class_name(label), "label": label}


def _sentence(subject: Subject, source: Input, score: float, aspects: list[Contribution]) -> Sentence:
    """Return the sentence of the strongest aspect that pulls the way that the whole input does, and has one.

    That a number is ordinary can explain the commoner class. For the rarer one, an aspect that stands out comes first.
    """
    favoured, other = subject.pair[score < 0], subject.pair[score > 0]
    is_rarer = subject.graph.class_sizes[favoured] < subject.graph.class_sizes[other]
    aspects = sorted(aspects, key=lambda each: -each.score / score)
    ordinary = None
    for each in aspects:
        telling = each.score / aspects[0].score >= _TELLING_SHARE
        if telling and each.phrasing and (sentence := each.phrasing(subject, source, favoured)):
            if not (is_rarer and sentence.ordinary):
                return sentence
            ordinary = ordinary or sentence
    return ordinary or sentences.plain(subject, source, favoured)
