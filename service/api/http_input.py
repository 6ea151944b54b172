"""Reads and checks the parts of an HTTP request: its URL parameters and its body."""

import asyncio
import io
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from urllib.parse import parse_qsl

from fastapi import Request
from starlette.types import Receive, Scope

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.service.api.http_connection import BODY_ARRIVED
from ocgl.service.api.in_flight import Reservation

_BODY_SECONDS = 30  # for a whole body, so that a stalled client doesn't hold its bytes for ever
TOO_LARGE = f"A body or frame takes at most {limits.BODY_BYTES // 2**20} MiB; split this one."


def _check_parameters(given: Sequence[tuple[str, str]], *known: str) -> None:
    """Refuse a parameter that isn't known, and one that is repeated, since only its last value would count."""
    counts = Counter(name for name, _ in given)
    if unknown := counts.keys() - known:
        takes = ", ".join(known) or "none"
        raise Refused(f"Unknown query parameter {quoted(min(unknown))}; this route takes {takes}.")
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise Refused(f"The query parameter {quoted(repeated[0])} is repeated; give it once.")


async def refuse_unknown_parameters(request: Request) -> None:
    """A FastAPI dependency that refuses the parameters that a route doesn't take.

    If they were ignored, a misspelt `dry_run` would change a graph.
    """
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    _check_parameters(request.query_params.multi_items(), *known)


def write_options(query_string: bytes) -> tuple[bool, float | None]:
    """Return the parameters `wait` and `timeout` of an event route or the WebSocket. None is the default."""
    if not query_string:
        return True, None
    pairs = parse_qsl(query_string.decode("latin-1"), keep_blank_values=True)
    _check_parameters(pairs, "wait", "timeout")
    given = dict(pairs)
    wait = given.get("wait", "true").lower()
    if wait not in ("true", "false", "1", "0"):
        raise Refused("wait must be true or false.")
    try:
        timeout = float(given["timeout"]) if "timeout" in given else None
    except ValueError:
        timeout = math.nan
    if timeout is not None and not timeout >= 0:  # true for NaN too
        raise Refused("timeout must be a number of seconds, 0 or more.")
    return wait in ("true", "1"), timeout


async def read_body(
    scope: Scope, receive: Receive, headers: dict[bytes, bytes], reservation: Reservation | None = None
) -> bytes:
    """Read a body within the limits of size and time. Each chunk is added to `reservation` as it arrives."""
    if int(headers.get(b"content-length", 0)) > limits.BODY_BYTES:
        raise Refused(TOO_LARGE, 413)
    body = io.BytesIO()  # which grows as the chunks arrive, and whose value is no copy
    try:
        async with nullcontext() if BODY_ARRIVED in scope else asyncio.timeout(_BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                size = body.write(message["body"])
                if body.tell() > limits.BODY_BYTES:
                    raise Refused(TOO_LARGE, 413)
                if reservation:
                    reservation.add(size)
                if not message["more_body"]:
                    return body.getvalue()
    except TimeoutError:
        pass
    raise Refused(f"The body didn't arrive whole within {_BODY_SECONDS} seconds; send it again.", 408)
