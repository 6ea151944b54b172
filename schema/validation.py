"""Turns pydantic's findings into one sentence that names the node, the field and the cure."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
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
    "kind": "a string, such as 'card'",
    "rename": "an object that maps old labels to new ones",
    "retention": "a duration such as '90s', '12h' or '60d'",
    "default_label": 'a label and a duration, as in {"label": "ok", "after": "60d"}',
    "time": "an RFC 3339 time with its zone, or Unix seconds",
    "features": 'a list of numbers, {"size", "indices", "values"}, or an object of numbers, booleans and strings',
}
_NODE_FIELDS = ("id", "features", "neighbors", "label", "time", "kind")


def validated(validate: Callable[[Any], T], given: Any) -> T:
    """`validate` is a method of a pydantic model or adapter."""
    try:
        return validate(given)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)
    raise _refusal(errors, given, validate.__self__)  # type: ignore[attr-defined]


def _fields(owner: Any) -> list[str]:
    schema = owner.json_schema() if isinstance(owner, TypeAdapter) else owner.model_json_schema()
    return list(schema.get("properties", ()))


def _unknown(name: object, known: Sequence[str], otherwise: str) -> str:
    close = difflib.get_close_matches(str(name), known, 1, 0.7)
    return f"field {quoted(name)}; " + (f"did you mean {quoted(close[0])}?" if close else otherwise)


def _refusal(errors: list[ErrorDetails], given: Any, owner: Any) -> Refused:
    error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
    kind, path, context = error["type"], list(error["loc"]), error.get("ctx", {})
    if kind == "json_invalid":
        return Refused(f"The body is not valid JSON: {context['error']}.")
    if not path:
        fields = ", ".join(_fields(owner))
        return Refused(f"The body must be a JSON object{f' with the fields {fields}' * bool(fields)}.")
    where, of_node = "", path[0] == "nodes"
    if len(path) > 2 and path[0] in ("nodes", "labels") and isinstance(path[1], int):
        item = (from_json(given) if isinstance(given, bytes | str) else given)[path[0]][path[1]]
        if isinstance(item, dict) and path[2] not in ("str", "int"):
            named = isinstance(item.get("id"), str | int)
            where = f"Node {quoted(item['id'])}: " if named else f"{path[0]}[{path[1]}]: "
            path = path[2:]
    field = str(path[0])
    if kind == "extra_forbidden" and len(path) == 1:
        if where and of_node:
            return Refused(
                f"{where}unknown " + _unknown(field, _NODE_FIELDS, "a feature goes inside 'features'.")
            )
        fields_here = ["id", "label"] if where else _fields(owner)
        cure = f"the fields here are {', '.join(fields_here) or 'none'}."
        return Refused(f"{where}{'unknown' if where else 'Unknown'} {_unknown(field, fields_here, cure)}")
    if kind == "missing" and len(path) == 1:
        return Refused(f"{where}{'the' if where else 'The'} field {quoted(field)} is required; add it.")
    if kind == "too_long" and len(path) == 1 and not where:
        return Refused(f"A request takes at most {context['max_length']:,} {field}; split this one.", 413)
    if field == "features" and any(e["type"] == "finite_number" for e in errors):
        return Refused(f"{where}features holds NaN or an infinite number; send null for a missing value.")
    if field in _EXPECTED and (where or len(errors) > 1 or field not in ("nodes", "labels")):
        return Refused(f"{where}{field} must be {_EXPECTED[field]}.")
    return Refused(f"{where}{'.'.join(str(part)[:64] for part in path)}: {error['msg']}.")
