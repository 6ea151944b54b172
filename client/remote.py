"""A graph of a running service: how a call is spelled in HTTP, and when it is tried again."""

import os
import time
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

import orjson

from ocgl.client.verbs import Call, Plan, Verbs, verb
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.operations import Op, Purged

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_SECONDS = 10
IDLE_SECONDS = 2  # a server closes an idle connection after 5
BINARY_OPS = ("nodes", "labels", "edges", "delete", "predict", "what-if", "flush", "resume")
_ROUTES = {  # of the other ops, below the graph's path
    "create": ("PUT", ""),
    "settings": ("PATCH", ""),
    "preview": ("PATCH", "?dry_run=true"),
    "classes": ("POST", "/classes"),
    "status": ("GET", ""),
    "drop": ("DELETE", ""),
    "export": ("GET", "/export"),
}
_UNTIMED = ("flush", "export", "import", "purge")


class Request(NamedTuple):
    method: str
    target: str
    body: bytes
    headers: dict[str, str]
    timeout: float | None
    upload: BinaryIO | None  # in place of the body
    download: BinaryIO | None  # for the body of a success


class Response(NamedTuple):
    status: int  # 0 where the connection failed; the body then says how
    body: bytes | bytearray
    retry_after: str = ""


def lost(error: Exception) -> Response:
    return Response(0, str(getattr(error, "strerror", None) or error or type(error).__name__).encode())


def _repeatable(op: str, status: int) -> bool:
    """Done twice, a renaming could undo a swap, and an import would meet or replace the graph that it made."""
    return op not in ("import", "purge") and (
        status == 429 or (status in (0, 502, 503, 504) and op != "classes")
    )


class Remote(Verbs):
    def __init__(
        self,
        url: str | None = None,
        graph: str = "default",
        *,
        api_key: str | None = None,
        timeout: float = 60,
        retry_for: float = 60,
    ) -> None:
        """
        `url` and `api_key` default to OCGL_URL and OCGL_API_KEY. One try may take `timeout` seconds.
        After a 429, a 503 or a lost connection, a call is tried again for `retry_for` seconds.
        """
        url = url or os.environ.get("OCGL_URL") or DEFAULT_URL
        try:
            address = urlsplit(url if "://" in url else f"http://{url}")
            if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
                raise ValueError
        except ValueError:
            raise Refused(f"The service's URL must look like {DEFAULT_URL}.") from None
        if "@" in address.netloc:
            raise Refused("The service's URL takes no password; set OCGL_API_KEY.")
        self.url, self.graph = f"{address.scheme}://{address.netloc}", limits.check_graph_name(graph)
        self.timeout, self.retry_for = timeout, retry_for
        self._graphs = f"{quote(address.path.rstrip('/'))}/v1/graphs"
        key = (api_key or os.environ.get("OCGL_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise Refused("The API key must be printable ASCII on one line.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._reached = False

    @verb
    def purge(self) -> Plan[Purged]:
        """Remove all that was deleted so far, in every graph, from Redis's memory and files."""
        return (yield Call(Event(Op.PURGE)))

    def _request(self, call: Call) -> Request:
        event, op, headers = call.event, call.event.op, self._headers
        method, path, body = "GET", f"{self._graphs}/{self.graph}", b""
        if op in BINARY_OPS:
            method, body, headers = "POST", event.to_bytes(), headers | {"Content-Type": MEDIA_TYPE}
            path += f"/{'predict' if op == 'what-if' else op}{'' if call.wait else '?wait=false'}"
        elif op == "import":
            method, path = "PUT", f"{path}/import{'?replace=true' if event.args.get('replace') else ''}"
        elif op in _ROUTES:
            method, route = _ROUTES[op]
            path, body = path + route, orjson.dumps(event.args) if event.args else b""
        elif op == "node":
            path += "/nodes/" + quote(event.ids[0], safe="").replace(".", "%2E")
        elif op == "page":
            path += "/nodes?" + urlencode(event.args)
        elif op == "purge":
            method, path = "POST", self._graphs.removesuffix("graphs") + "purge"
        elif op == "graphs":
            path = self._graphs
        else:
            raise Refused(f"The client can't send an event {quoted(op)}.")
        upload, download = (call.file, None) if op == "import" else (None, call.file)
        if download:  # what an earlier try wrote
            download.seek(0)
            download.truncate()
        timeout = None if op in _UNTIMED else self.timeout
        return Request(method, path, body, headers, timeout, upload, download)

    def _pauses(self) -> Iterator[float]:
        """A service that has never answered gets only a moment, since it is usually not running."""
        end = time.monotonic() + (self.retry_for if self._reached else min(self.retry_for, 1))
        pause = 0.05
        while time.monotonic() < end:
            yield pause
            pause = min(2 * pause, 2)

    def _pause(self, call: Call, response: Response, pauses: Iterator[float]) -> float | None:
        """Seconds until the next try, or None after a success. Raises what is final."""
        status = response.status
        self._reached |= status != 0
        if 200 <= status < 300:
            return None
        if _repeatable(call.event.op, status) and (pause := next(pauses, None)):
            asked = float(response.retry_after) if response.retry_after.isdecimal() else 0
            return max(pause, min(asked, 10))
        if not status:
            cause = response.body.decode()
            raise Refused(f"No answer from {self.url} ({cause}); start `ocgl serve`, or check the URL.", 503)
        if status == 401:
            cause = "refused the key" if self._headers else "needs a key"
            raise Refused(f"{self.url} {cause}; set OCGL_API_KEY to the service's key.", status)
        detail = self._json(response).get("detail")
        raise Refused(str(detail or f"{self.url} answered {status}."), status)

    def _json(self, response: Response) -> dict[str, Any]:
        try:
            return dict(orjson.loads(response.body or b"{}"))
        except (ValueError, TypeError):
            cause = f"{self.url} answered {response.status} without JSON; check that it is an ocgl service."
            raise Refused(cause, max(response.status, 400)) from None
