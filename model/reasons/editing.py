"""Keeps a stored explanation in step with the graph, when a node is deleted or a class is renamed."""

from collections.abc import Callable, Collection
from typing import Any

from ocgl.schema.labels import Label, class_name


def named_ids(explanation: dict[str, Any]) -> list[str]:
    """Return the ids that an explanation holds, in a fixed order and with repeats. Sentences hold none."""
    neighbors = explanation.get("neighbors", ())
    return [
        *(each["id"] for each in neighbors),
        *(each["via"] for each in neighbors if each.get("via")),
        *(end for reason in _reasons(explanation) for end in _linked_ids(reason)),
    ]


def remove_ids(explanation: dict[str, Any], deleted: Collection[str]) -> None:
    """Take ids out of an explanation. A reason that loses its last one goes, and its score joins the remainder."""
    explanation["neighbors"] = [each for each in explanation["neighbors"] if each["id"] not in deleted]
    for each in explanation["neighbors"]:
        if each.get("via") in deleted:
            each["via"] = None
    for reason in list(_reasons(explanation)):
        ids = _linked_ids(reason)
        left = [end for end in ids if end not in deleted]
        if ids and not left:
            explanation["reasons"].remove(reason)
            explanation["remainder"] += reason["score"]
        elif left != ids:
            reason["value"] = left


def rename_classes(explanation: dict[str, Any], renamed: Callable[[Label], Label]) -> None:
    """Replace each label in an explanation by what `renamed` makes of it. A sentence ends with its reason's."""
    if explanation.get("against") is not None:
        explanation["against"] = renamed(explanation["against"])
    for each in (*explanation.get("neighbors", ()), *_reasons(explanation)):
        if (old := each.get("label")) is not None:
            each["label"] = renamed(old)
            if "sentence" in each:
                each["sentence"] = each["sentence"].removesuffix(class_name(old)) + class_name(each["label"])


def _reasons(explanation: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the reasons that the engine gave. A user's own learner may have put anything under that name."""
    return explanation["reasons"] if "remainder" in explanation else []


def _linked_ids(reason: dict[str, Any]) -> list[str]:
    value = reason["value"] if reason["type"] == "link" else None
    return [value] if isinstance(value, str) else value or []
