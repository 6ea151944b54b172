"""Turns pydantic's findings into one sentence that names the node, the field and the cure."""

import difflib
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails, from_json

from ocgl.schema.errors import Refused, quoted

T = TypeVar("T")

# What a union accepts, in the users' words; pydantic would list each branch's complaint.
_ID = "a string or an integer"
_EXPECTED = {
    "id": _ID,
    "ids": "a list of ids, each " + _ID,
    "nodes": "a list of ids, each " + _ID,
    "neighbors": "a list of ids, each " + _ID,
    "edges": "a list of pairs of ids, each " + _ID,
    "label": "a string, a 64-bit integer or a boolean",
    "rename": "an object that maps old labels to new ones",
    "time": "an RFC 3339 time with its zone, or Unix seconds",
    "features": 'a list of numbers, {"size", "indices", "values"}, or an object of numbers, booleans and strings',
}
_SETTINGS = ("learner", "options", "fanout", "seed", "default_label", "after", "retention", "replicas")
_FIELDS = (*_EXPECTED, *_SETTINGS, "labels", "top_k", "explain", "op", "ref")


def validated(validate: Callable[[Any], T], given: Any) -> T:
    try:
        return validate(given)
    except ValidationError as error:
        raise _refusal(error.errors(include_url=False, include_input=False), given) from None


def _refusal(errors: list[ErrorDetails], given: Any) -> Refused:
    error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
    kind, path, context = error["type"], list(error["loc"]), error.get("ctx", {})
    if kind == "json_invalid":
        return Refused(f"The body is not valid JSON: {context['error']}.")
    where = ""
    if len(path) > 2 and path[0] in ("nodes", "labels") and isinstance(path[1], int):
        item = (from_json(given) if isinstance(given, bytes | str) else given)[path[0]][path[1]]
        if isinstance(item, dict) and path[2] not in ("str", "int"):
            named = isinstance(item.get("id"), str | int)
            where = f"Node {quoted(item['id'])}: " if named else f"{path[0]}[{path[1]}]: "
            path = path[2:]
    field = str(path[0]) if path else "The body"
    if kind == "extra_forbidden":
        close = set(difflib.get_close_matches(str(path[-1]), _FIELDS, 1, 0.7)) - {path[-1]}
        cure = f"did you mean {quoted(close.pop())}?" if close else "remove it."
        return Refused(f"{where}unknown field {quoted(path[-1])}; {cure}")
    if kind == "missing" and isinstance(path[-1], str) and field != "features":
        return Refused(f"{where}the field {quoted(path[-1])} is required; add it.")
    if kind == "too_long" and len(path) == 1 and not where:
        return Refused(f"A request takes at most {context['max_length']:,} {field}; split this one.", 413)
    if field == "features" and any(e["type"] == "finite_number" for e in errors):
        return Refused(f"{where}features holds NaN or an infinite number; send null for a missing value.")
    if field in _EXPECTED and (where or len(errors) > 1 or field == "edges"):
        return Refused(f"{where}{field} must be {_EXPECTED[field]}.")
    return Refused(f"{where}{'.'.join(str(part)[:64] for part in path) or field}: {error['msg']}.")
