"""Turns pydantic's validation errors into one sentence that names the node, the field and the cure."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

from ocgl.schema.bodies import Node, NodeLabel
from ocgl.schema.errors import Refused, quoted

T = TypeVar("T")

# What a union accepts, in the users' words; pydantic would list each branch's complaint.
_ID = "a string or an integer"
_TIME = "an RFC 3339 time with its zone, or Unix seconds"
_EXPECTED = {
    "id": _ID,
    "ids": "a list of ids, each " + _ID,
    "nodes": "a list of ids, each " + _ID,
    "neighbors": "a list of ids, each " + _ID,
    "edges": 'a list of pairs of ids, or of [from, to, "type"], with each id ' + _ID,
    "links": 'an object with an id or a list of ids for each type, as in {"card": "card:9"}',
    "text": 'an object of strings, as in {"note": "Leave it at the door"}',
    "source": "a string, such as 'chargebacks-2027-03'",
    "label": "a string, a 64-bit integer or a boolean, and a node has only one",
    "kind": "a string, such as 'card'",
    "rename": "an object that maps old labels to new ones",
    "retention": "a duration such as '90s', '12h' or '60d'",
    "default_label": 'a label and a duration, as in {"label": "ok", "after": "60d"}',
    "time": _TIME,
    "label_time": _TIME,
    "features": 'a list of numbers, {"size", "indices", "values"}, or an object of numbers, booleans, strings, '
    "lists of strings (tags) and lists of numbers (vectors)",
}
_SIMILAR = 0.7  # the difflib ratio from which an unknown field is taken for a misspelling of a known one
_NODE_FIELDS, _LABEL_FIELDS = list(Node.__annotations__), list(NodeLabel.__annotations__)


class Excerpt(NamedTuple):
    """Where a piece of a large body comes from, so that a refusal can point at the right place."""

    span: slice | None = None  # of its bytes in the body; None for what remains around the long lists
    first: int = 0  # the place of its first item in the whole list


def validated(validate: Callable[..., T], given: Any, excerpt: Excerpt | None = None, **keywords: Any) -> T:
    """Return `validate(given, **keywords)`, or raise `Refused` with one sentence about the first error.

    `validate` must be a method of a pydantic model or `TypeAdapter`, whose fields the sentence may list.
    """
    try:
        return validate(given, **keywords)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_input=False)
    raise _refusal(errors, given, validate.__self__, excerpt)  # type: ignore[attr-defined]


def _fields(owner: Any) -> list[str]:
    """Return the names of the top-level fields of a pydantic model or adapter."""
    schema = owner.json_schema() if isinstance(owner, TypeAdapter) else owner.model_json_schema()
    return list(schema.get("properties", ()))


def _unknown(name: object, known: Sequence[str], otherwise: str) -> str:
    """Return the end of a sentence about an unknown field: a likely spelling, or the advice `otherwise`."""
    close = difflib.get_close_matches(str(name), known, n=1, cutoff=_SIMILAR)
    return f"field {quoted(name)}; " + (f"did you mean {quoted(close[0])}?" if close else otherwise)


def _item_prefix(path: list[int | str], given: Any, first: int) -> str:
    """Return a prefix such as "Node 'a': " if the error is in a field of one listed node or label, else ""."""
    if not (len(path) > 2 and path[0] in ("nodes", "labels") and isinstance(path[1], int)):
        return ""
    body = from_json(given) if isinstance(given, bytes | str) else given
    item = body[path[0]][path[1]]
    if not isinstance(item, dict) or path[2] in ("str", "int"):  # the list is one of ids
        return ""
    if isinstance(item.get("id"), str | int):
        return f"Node {quoted(item['id'])}: "
    return f"{path[0]}[{first + path[1]}]: "


def _unknown_field(field: str, prefix: str, in_nodes: bool, owner: Any) -> Refused:
    """Refuse an unknown field of the body or, with a `prefix`, of one of its nodes or labels."""
    if prefix and in_nodes:
        advice = "a feature goes inside 'features'."
        return Refused(f"{prefix}unknown {_unknown(field, _NODE_FIELDS, advice)}")
    known = _LABEL_FIELDS if prefix else _fields(owner)
    advice = f"the fields here are {', '.join(known) or 'none'}."
    return Refused(f"{prefix}{'unknown' if prefix else 'Unknown'} {_unknown(field, known, advice)}")


def _refusal(errors: list[ErrorDetails], given: Any, owner: Any, excerpt: Excerpt | None) -> Refused:
    """Describe one of the errors. An unknown field comes first, since a misspelling also explains others."""
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    kind, path, context = error["type"], list(error["loc"]), error.get("ctx", {})
    if kind == "json_invalid":
        cause = context["error"]
        if excerpt:  # a piece's lines and columns are not the body's
            span = excerpt.span
            cause = cause.partition(" at line ")[0] + (
                f" between bytes {span.start:,} and {span.stop:,}" if span else ""
            )
        return Refused(f"The body is not valid JSON: {cause}.")
    if not path:
        fields = ", ".join(_fields(owner))
        return Refused("The body must be a JSON object" + (f" with the fields {fields}." if fields else "."))
    first = excerpt.first if excerpt else 0
    in_nodes, prefix = path[0] == "nodes", _item_prefix(path, given, first)
    if prefix:
        path = path[2:]
    elif len(path) > 1 and isinstance(path[1], int):
        path[1] += first
    field = str(path[0])
    if kind == "extra_forbidden" and len(path) == 1:
        return _unknown_field(field, prefix, in_nodes, owner)
    if kind == "missing" and len(path) == 1:
        return Refused(f"{prefix}{'the' if prefix else 'The'} field {quoted(field)} is required; add it.")
    if kind == "too_long" and len(path) == 1 and not prefix:
        return Refused(f"A request takes at most {context['max_length']:,} {field}; split this one.", 413)
    if field == "features" and any(other["type"] == "finite_number" for other in errors):
        return Refused(f"{prefix}features holds NaN or an infinite number; send null for a missing value.")
    # `nodes` holds ids only in a deletion, where a bad one gives an error for each type that an id may have.
    if field in _EXPECTED and (prefix or len(errors) > 1 or field not in ("nodes", "labels")):
        return Refused(f"{prefix}{field} must be {_EXPECTED[field]}.")
    return Refused(f"{prefix}{'.'.join(str(part)[:64] for part in path)}: {error['msg']}.")
