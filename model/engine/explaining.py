"""Puts a prediction's `explanation` together from what the champion's members say of it."""

import math
from typing import Any

import numpy as np

from ocgl.model.arrays import Floats
from ocgl.model.engine.models import Models
from ocgl.model.engine.role import Role
from ocgl.model.graph.graph import Graph
from ocgl.model.reasons.ranking import reasons
from ocgl.model.reasons.subject import Subject
from ocgl.schema.labels import class_name


def explanation_of(graph: Graph, models: Models, node: int, probabilities: Floats) -> dict[str, Any] | None:
    """Return the explanation of a node's served probabilities, or None if the learner has none.

    If the live calibration has lowered the score, all of its parts shrink too. The correction for label shift, which
    only an arrival has, counts as `prior`.
    """
    role, model = models.champion, models.serving()
    sizes = model.view.class_sizes
    ranked = np.argsort(np.where(sizes > 0, -probabilities, 1), kind="stable")[:2].tolist()
    blended = role.blend and role.blend.has_begun(sizes)
    explanation = model.explain(node, *ranked[: 2 if blended or model.learner.follows_drift() else 1])
    if not (explanation and {"against", "score", "parts", "neighbors"} <= explanation.keys()):
        return explanation  # a user's own learner may give it any form
    against = graph.classes.numbers.get(class_name(explanation["against"]), ranked[1])
    subject = Subject(model.view, node, ranked[0], against)
    if blended:
        _add_trees(explanation, role, subject)
    weighted = [
        each._replace(score=weight * each.score)
        for member, weight in zip(role.serving, role.weights().tolist(), strict=True)
        if weight
        for each in member.learner.contributions(member.view, subject)
    ]
    explanation["reasons"] = reasons(subject, weighted)
    if probabilities[subject.pair[1]]:
        served, parts = _log_odds(probabilities, subject), explanation["parts"]
        if explanation["score"]:
            _scale(explanation, min(max(served / explanation["score"], role.record.calibration.sharpness), 1))
        parts["prior"] = parts.get("prior", 0.0) + served - explanation["score"]
        explanation["score"] = served
    explanation["remainder"] = explanation["score"] - sum(each["score"] for each in explanation["reasons"])
    return explanation


def _add_trees(explanation: dict[str, Any], role: Role, subject: Subject) -> None:
    """Scale the first member's explanation to that member's weight, and add the rest of the log odds as `trees`."""
    weight, parts = float(role.weights()[0]), explanation["parts"]
    _scale(explanation, weight)
    # The blend weighs each member's evidence beyond the classes' shares, and counts those shares once.
    parts["prior"] += (1 - weight) * _log_odds(subject.graph.class_sizes, subject)
    explanation["score"] = _log_odds(role.probabilities(subject.nodes, 1, calibrated=False)[0], subject)
    parts["trees"] = explanation["score"] - sum(parts.values())


def _log_odds(shares: np.ndarray, subject: Subject) -> float:
    above, below = shares[subject.pair].clip(np.finfo(np.float32).smallest_subnormal).tolist()
    return math.log(above / below)


def _scale(explanation: dict[str, Any], factor: float) -> None:
    for name in explanation["parts"]:
        explanation["parts"][name] *= factor
    for scored in (explanation, *explanation["neighbors"], *explanation.get("reasons", ())):
        scored["score"] *= factor
