"""Which ids and labels are allowed, and which spellings of a label mean the same class."""

from collections.abc import Collection, Iterable
from typing import Annotated

from pydantic import Field

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.values import normalized

Label = str | Annotated[int, Field(ge=-(2**63), lt=2**63)] | bool
DEFAULT_SOURCE = "default"  # the source of the labels that the setting `default_label` gives


def class_name(label: Label) -> str:
    """Return the name of a label's class. `1` and `"1"` share one, as do `true`, `"true"` and `"True"`."""
    name = str(label)
    return name.lower() if name in ("True", "False") else name


def trimmed(label: Label) -> Label:
    """Return the label without the whitespace around it."""
    return label.strip() if isinstance(label, str) else label


def check_texts(texts: Collection[str], what: str) -> None:
    """Refuse a text that is empty or too long. `what` begins the message, as in "An id"."""
    if not all(texts):
        raise Refused(f"{what} can't be an empty string; give it a value.")
    # A character takes at most 4 bytes in UTF-8, so short texts need not be encoded.
    if max(map(len, texts), default=0) * 4 > limits.TEXT_BYTES:
        for text in texts:
            if len(text.encode()) > limits.TEXT_BYTES:
                raise Refused(f"{what} takes at most {limits.TEXT_BYTES} bytes; shorten {quoted(text)}.")


def check_labels(labels: Iterable[Label | None]) -> None:
    """Refuse a label that is empty or too long once it is normalised."""
    check_texts([normalized(label) for label in set(labels) if isinstance(label, str)], "A label")
