"""Ids and labels: which spellings are the same, and which are allowed."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import Field

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted

Label = str | Annotated[int, Field(ge=-(2**63), lt=2**63)] | bool


def class_name(label: Label) -> str:
    """One name for the spellings of a class: `1` and `"1"`; `true`, `"true"` and `"True"`."""
    name = str(label)
    return name.lower() if name in ("True", "False") else name


def trimmed(label: Label) -> Label:
    """Spaces around a label are no part of it."""
    return label.strip() if isinstance(label, str) else label


def check_texts(texts: Sequence[str], what: str) -> None:
    if not all(texts):
        raise Refused(f"{what} can't be an empty string; give it a value.")
    if max(map(len, texts), default=0) * 4 > limits.TEXT_BYTES:
        for text in texts:
            if len(text.encode()) > limits.TEXT_BYTES:
                raise Refused(f"{what} takes at most {limits.TEXT_BYTES} bytes; shorten {quoted(text)}.")


def check_labels(labels: Iterable[Label | None]) -> None:
    check_texts([label.strip() for label in set(labels) if isinstance(label, str)], "A label")
