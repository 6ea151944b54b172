"""The one error that users see."""

import orjson


class Refused(Exception):
    """A request that was not carried out, with its HTTP status and one sentence on why."""

    def __init__(self, detail: str, status: int = 422) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status

    @property
    def answer(self) -> tuple[int, bytes]:
        """The status and the JSON body."""
        return self.status, orjson.dumps({"detail": self.detail})


class SchemaConflict(Refused):
    """A write doesn't fit a graph's shape. It may fit once what no node has any more is taken out of that."""


def quoted(text: object) -> str:
    """A user's id or name as it appears in a message: on one line, and short."""
    text = str(text)
    return repr(text if len(text) <= 64 else text[:61] + "...")
