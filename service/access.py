"""Access control: the API key, the read key, and the rule that a service without a key is only for localhost.

Which operations the read key may send is part of their definitions, in `schema/operations.py`.
"""

import ipaddress
import secrets
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlsplit

from ocgl.schema.errors import Refused

READ_ONLY = "The read key may only query and read /metrics; use the API key."
_FOREIGN = "Without a key, only requests to and from localhost are served; set OCGL_API_KEY."


def is_loopback(host: str | None) -> bool:
    """Return whether a host is localhost or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@lru_cache(64)
def _is_local(host: bytes, origin: bytes | None) -> bool:
    """Whether a request's Host header is a loopback name, and its Origin, if it has one, is that same host."""
    try:
        name = urlsplit(f"//{host.decode('ascii')}").hostname
    except ValueError:
        return False
    return is_loopback(name) and origin in (None, b"http://" + host)


@dataclass(frozen=True)
class Access:
    """The service's keys, with which the API and a worker's health port check requests. Empty means none."""

    api_key: str = field(default="", repr=False)
    read_key: str = field(default="", repr=False)

    def check_address(self, host: str) -> None:
        """Refuse to start if listening on `host` with these keys would be unsafe."""
        if not self.api_key and not is_loopback(host):
            raise Refused(f"Listening on {host} needs a key; set OCGL_API_KEY to a long random string.")
        if self.read_key and self.api_key in ("", self.read_key):
            raise Refused("OCGL_READ_KEY needs a different OCGL_API_KEY beside it; set both, or neither.")

    def check_origin(self, headers: dict[bytes, bytes]) -> None:
        """Refuse a foreign host or origin, if the service has no key.

        Nothing else would then keep a web page from reaching the service through the user's browser.
        """
        if not self.api_key and not _is_local(headers.get(b"host", b""), headers.get(b"origin")):
            raise Refused(_FOREIGN, 403)

    def may_write(self, key: bytes) -> bool:
        """Return True for the API key, or if none is needed, and False for the read key. Refuse any other."""
        if not self.api_key or secrets.compare_digest(key, self.api_key.encode()):
            return True
        if self.read_key and secrets.compare_digest(key, self.read_key.encode()):
            return False
        raise Refused("This service needs a valid key; send it as 'Authorization: Bearer <key>'.", 401)


def bearer(headers: dict[bytes, bytes]) -> bytes:
    """Return the key in the Authorization header, or an empty one."""
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""
