"""A graph's settings: their types and defaults, and how a user's changes are applied and checked."""

import re
from functools import lru_cache
from string import ascii_lowercase
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue
from pydantic_core import PydanticCustomError

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import Label, check_labels, class_name
from ocgl.schema.validation import validated
from ocgl.schema.values import normalized

# `m` could be read as months, so it is refused in new settings. In stored ones it means minutes.
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(f"([0-9]+)({'|'.join(_SECONDS)})")
_LARGEST_NUMBER = 1e10  # in a duration; over 300 years even as seconds
_MONTH = 30  # days, in the advice to someone who may have meant months


@lru_cache
def seconds(duration: str) -> float:
    """Convert a valid duration, such as "60d", to seconds."""
    number = duration.rstrip(ascii_lowercase)
    return float(number) * _SECONDS[duration.removeprefix(number)]


def _duration(text: str) -> str:
    match = _DURATION.fullmatch(text)
    if not (match and 0 < float(match[1]) < _LARGEST_NUMBER):
        raise PydanticCustomError("duration", "Input should be a duration such as '90s', '12h' or '60d'")
    return text


def _check_unit(name: str, duration: str | None, stored: str | None) -> None:
    """Refuse the ambiguous unit `m`, unless the graph already has this very duration."""
    if duration and duration.endswith("m") and duration != stored:
        number = int(float(duration[:-1]))
        raise Refused(
            f"{name} {quoted(duration)} is ambiguous; write '{number}min' for minutes, "
            f"or '{number * _MONTH}d' for months."
        )


Duration = Annotated[str, AfterValidator(_duration), Field(examples=["60d"])]


def _is_json(value: Any) -> bool:
    """Whether the value can be stored as JSON and read back unchanged."""
    try:
        return orjson.loads(orjson.dumps(value)) == value
    except TypeError:
        return False


class _Strict(BaseModel):
    """An immutable model that refuses unknown fields and converts no types."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class DefaultLabel(_Strict):
    """The label that a node gets if it still has none at the age `after`."""

    label: Label
    after: Duration


class Settings(_Strict):
    """How a graph is learned, how long its nodes are kept, and how many workers serve it."""

    learner: str = Field(default="closed-form", max_length=64, description="The learning method.")
    options: dict[str, JsonValue] = Field(default={}, description="The learner's own options.")
    fanout: Annotated[int, Field(ge=1, le=limits.FANOUT)] | None = Field(
        default=10,
        description="Bounds the neighbours read at each hop. closed-form reads 3 × this, then ⅓ ×.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="The source of all the learner's randomness.")
    default_label: DefaultLabel | None = Field(
        default=None,
        description="The label of a node with features that is still unlabelled at the given age.",
    )
    retention: Duration | None = Field(default=None, description="The age at which a node is deleted.")
    replicas: int = Field(
        default=0, ge=0, le=15, description="Further workers that follow the log and share queries."
    )

    @property
    def aging(self) -> bool:
        """Whether anything happens to a node as it gets older."""
        return bool(self.retention or self.default_label)

    def changed(self, changes: dict[str, Any]) -> "Settings":
        """Return these settings with a user's changes, or refuse the changes.

        The given options are merged into the present ones, and `null` resets one. A new learner starts
        without any.
        """
        same_learner = changes.get("learner", self.learner) == self.learner
        options = changes.get("options", {})
        if isinstance(options, dict):
            options = (self.options if same_learner else {}) | options
            options = {name: value for name, value in options.items() if value is not None}
        settings = validated(Settings.model_validate, self.model_dump() | changes | {"options": options})
        if not _is_json(settings.options):
            raise Refused("options holds NaN, an infinite number or an integer of more than 64 bits.")
        if settings.fanout is None:
            raise Refused(f"fanout must be a number from 1 to {limits.FANOUT}.")
        _check_unit("retention", settings.retention, self.retention)
        default, stored = settings.default_label, self.default_label
        if not default or default == stored:
            return settings
        _check_unit("default_label.after", default.after, stored.after if stored else None)
        check_labels([default.label])
        label = default.label
        return settings._defaulting_to(normalized(label) if isinstance(label, str) else label)

    def _defaulting_to(self, label: Label) -> "Settings":
        assert self.default_label
        default = DefaultLabel(label=label, after=self.default_label.after)
        return self.model_copy(update={"default_label": default})

    def renamed(self, rename: dict[str, Label]) -> "Settings":
        """Return these settings with the default label renamed, if its class is among those in `rename`."""
        default = self.default_label
        if not default or class_name(default.label) not in rename:
            return self
        return self._defaulting_to(rename[class_name(default.label)])

    def same_model(self, other: "Settings") -> bool:
        """Whether a model that was learned with these settings can go on serving under the other ones."""
        names = ("learner", "options", "fanout", "seed")
        return all(getattr(self, name) == getattr(other, name) for name in names)
