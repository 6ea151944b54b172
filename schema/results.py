"""What the engine returns for a write or a query, and the JSON replies that are made of it."""

from typing import Any

Result = dict[str, Any]


def as_reply(result: Result) -> dict[str, Any]:
    """Return the JSON reply for a result of `Engine.apply` or `Engine.answer`."""
    return result


def status_of(result: Result) -> int:
    """Return the HTTP status: 202 for nodes that were stored without getting predictions, otherwise 200."""
    return 202 if result.get("predictions", ()) is None else 200
