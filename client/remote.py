"""What the blocking and the asynchronous client share: how a call is spelled in HTTP, and when it is retried.

This module does no I/O. Each client sends a `Request` in its own way, and hands back a `Response`.
"""

import logging
import os
import time
from collections.abc import Iterator
from itertools import repeat
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import orjson

from ocgl.client.plans import Call, Plan, verb
from ocgl.client.verbs import Verbs
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.operations import OPERATIONS, Op, Retry
from ocgl.schema.replies import Purged

logger = logging.getLogger("ocgl.client")

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_SECONDS = 10
IDLE_SECONDS = 2  # an idle connection is used again only for this long, since many servers close one after 5

_NO_ANSWER = 0  # the status of a response that never came
_OUTCOME_UNKNOWN = (_NO_ANSWER, 502, 503, 504)  # the request may or may not have been carried out
# The pause between two tries doubles, so that a short outage is soon over and a long one gets little traffic.
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2
_LONGEST_RETRY_AFTER_SECONDS = 10  # a proxy may ask for much longer than the caller means to wait
_FIRST_CONTACT_SECONDS = 1  # of retries for a service that has never answered, and usually isn't running
_QUIET_SECONDS = 1  # of an endless call's retries before it warns, since one lost connection is no outage


class Request(NamedTuple):
    """One HTTP request."""

    method: str
    target: str  # the path and the query string, already quoted
    body: bytes
    headers: dict[str, str]
    timeout: float | None
    upload: BinaryIO | None  # is sent in place of the body
    download: BinaryIO | None  # receives the body of a success


class Response(NamedTuple):
    """The outcome of one try of a request."""

    status: int
    reply: dict[str, Any] | None  # the decoded body; None if it is not a JSON object
    retry_after: str = ""  # the header of that name
    failure: str = ""  # why no answer came


def decode_reply(body: bytes | bytearray) -> dict[str, Any] | None:
    """Return the JSON object in a body, an empty one for an empty body, or None for anything else."""
    try:
        reply = orjson.loads(body or b"{}")
    except ValueError:
        return None
    return reply if isinstance(reply, dict) else None


def no_answer(error: Exception) -> Response:
    """Return the response that stands for a failed connection."""
    cause = getattr(error, "strerror", None) or error or type(error).__name__
    return Response(_NO_ANSWER, None, failure=str(cause))


class Remote(Verbs):
    """The base class of `Client` and `AsyncClient`. `Client` documents its arguments."""

    def __init__(
        self,
        url: str | None = None,
        graph: str = "default",
        *,
        api_key: str | None = None,
        timeout: float = 60,
        retry_for: float = 60,
    ) -> None:
        address = _checked_address(url or os.environ.get("OCGL_URL") or DEFAULT_URL)
        self.url = f"{address.scheme}://{address.netloc}"
        self.graph = limits.check_graph_name(graph)
        self.timeout, self.retry_for = timeout, retry_for
        self._path_prefix = quote(address.path.rstrip("/"))  # for a service behind a proxy
        key = (api_key or os.environ.get("OCGL_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise Refused("The API key must be printable ASCII on one line.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._has_answered = False

    @verb
    def purge(self) -> Plan[Purged]:
        """Remove all that was deleted so far, in every graph of the service, from Redis. It has no timeout.

        Returns:
            `files`, which says whether Redis's files were rewritten too. Only those of the Redis that
            `ocgl serve` runs itself are.

        Example:
            >>> from ocgl.client import Client
            >>> with Client(url) as client:
            ...     client.purge()
            {'files': True}
        """
        return (yield Call(Event(Op.PURGE)))

    def _request(self, call: Call) -> Request:
        """Spell a call in HTTP, as its operation's definition says. Each try gets a new request."""
        event, operation = call.event, OPERATIONS.get(call.event.op)
        if not (operation and operation.route):
            raise Refused(f"The client can't send an event {quoted(event.op)}.")
        route, headers, body = operation.route, self._headers, b""
        id_in_path = "{id}" in route.path
        path = route.path.format(graph=self.graph, id=_path_segment(event.ids[0]) if id_in_path else "")
        upload, download = (None, call.file) if route.method == "GET" else (call.file, None)

        if operation.columns is not None:
            body, headers = event.to_bytes(), headers | {"Content-Type": MEDIA_TYPE}
            query = "" if call.wait else "wait=false"
        elif route.method == "GET" or upload:
            query = _query_string(event.args | ({"id": event.ids[0]} if event.ids and not id_in_path else {}))
        else:
            body = orjson.dumps(event.args) if event.args else b""
            query = operation.selector

        if download:  # discard what an earlier try wrote
            download.seek(0)
            download.truncate()
        target = self._path_prefix + (f"{path}?{query}" if query else path)
        timeout = None if operation.long_running else self.timeout
        if timeout and event.op == Op.ALERTS:
            timeout += event.args.get("wait", 0)
        return Request(route.method, target, body, headers, timeout, upload, download)

    def _pauses(self, call: Call) -> Iterator[float]:
        """Yield the seconds to pause before each retry of one call, until the time for retries is over."""
        seconds = self.retry_for if self._has_answered else min(self.retry_for, _FIRST_CONTACT_SECONDS)
        if endless := call.endless and self._has_answered:
            seconds = _QUIET_SECONDS
        end, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
        while time.monotonic() < end:
            yield pause
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if endless:
            logger.warning("%s is unavailable. Trying again until it is back.", self.url)
            yield from repeat(_LONGEST_PAUSE_SECONDS)

    def _pause_before_retry(self, call: Call, response: Response, pauses: Iterator[float]) -> float | None:
        """Return the seconds to wait before the call is tried again, or None if this response is final."""
        status = response.status
        self._has_answered |= status != _NO_ANSWER
        if status == 429:
            may_retry = call.event.operation.retry is not Retry.NEVER
        else:
            may_retry = status in _OUTCOME_UNKNOWN and call.event.operation.retry is Retry.ALWAYS
        pause = next(pauses, None) if may_retry else None
        if pause is None:
            return None
        asked = float(response.retry_after) if response.retry_after.isdecimal() else 0
        return max(pause, min(asked, _LONGEST_RETRY_AFTER_SECONDS))

    def _reply(self, response: Response) -> dict[str, Any]:
        """Return the reply of a final response if it is a success, and raise `Refused` otherwise."""
        status, reply = response.status, response.reply
        if status == _NO_ANSWER:
            raise Refused(
                f"No answer from {self.url} ({response.failure}); start `ocgl serve`, or check the URL.", 503
            )
        if status == 401:
            cause = "refused the key" if self._headers else "needs a key"
            raise Refused(f"{self.url} {cause}; set OCGL_API_KEY to the service's key.", status)
        if reply is None:
            cause = f"{self.url} answered {status} without JSON; check that it is an ocgl service."
            raise Refused(cause, max(status, 400))
        if not 200 <= status < 300:
            raise Refused(str(reply.get("detail") or f"{self.url} answered {status}."), status)
        return reply


def _checked_address(url: str) -> SplitResult:
    """Parse a service's URL, which may lack its `http://`."""
    try:
        address = urlsplit(url if "://" in url else f"http://{url}")
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError
    except ValueError:
        raise Refused(f"The service's URL must look like {DEFAULT_URL}.") from None
    if "@" in address.netloc:
        raise Refused("The service's URL takes no password; set OCGL_API_KEY.")
    return address


def _path_segment(node: str) -> str:
    """Quote an id for a path. Dots are quoted too, or the id ".." would be read as the folder above."""
    return quote(node, safe="").replace(".", "%2E")


def _query_string(parameters: dict[str, Any]) -> str:
    """Spell URL parameters, with booleans as in JSON. One that is None is left out, to get its default."""
    given = {name: value for name, value in parameters.items() if value is not None}
    return urlencode(
        {name: str(value).lower() if type(value) is bool else value for name, value in given.items()}
    )
