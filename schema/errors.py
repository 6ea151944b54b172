"""`Refused`, the one error that users see, and its form in HTTP."""

import orjson

# The headers that go with an error status.
ERROR_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    405: {"allow": "POST"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}
_QUOTED_CHARACTERS = 64  # enough to recognise an id, and few enough to keep a message on one line


class Refused(Exception):
    """A request was not carried out. The service answers with it, and the Python clients raise it.

    Args:
        detail: One sentence that names the cause and the cure.
        status: The HTTP status. The default, 422, means bad input.

    Example:
        >>> refusal = Refused("There is no graph 'orders'.", 404)
        >>> refusal.status, refusal.detail
        (404, "There is no graph 'orders'.")
    """

    def __init__(self, detail: str, status: int = 422) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status

    @property
    def answer(self) -> tuple[int, bytes]:
        """The HTTP status and the JSON body. Every refusal's body is built here."""
        return self.status, orjson.dumps({"detail": self.detail})

    @property
    def headers(self) -> dict[str, str]:
        """The HTTP headers that go with the status, such as Retry-After."""
        return ERROR_HEADERS.get(self.status, {})

    @staticmethod
    def from_answer(status: int, body: bytes) -> "Refused":
        """Rebuild the refusal whose `answer` another process has sent."""
        return Refused(orjson.loads(body)["detail"], status)


class SchemaConflict(Refused):
    """A write doesn't fit a graph's schema.

    The stored schema may list features and classes that no node has any more, so the API checks such a
    write once more, against what the graph really holds.
    """


def printable(value: object) -> str:
    """Return a value as text with its control characters escaped, so that it can't drive a terminal."""
    text = str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def quoted(text: object) -> str:
    """Return a user's id or name as it appears in a message: in quotes, on one line, and shortened."""
    text = str(text)
    return repr(text if len(text) <= _QUOTED_CHARACTERS else text[: _QUOTED_CHARACTERS - 3] + "...")
