"""A graph's settings."""

from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue
from pydantic_core import PydanticCustomError

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.labels import Label, check_labels, class_name
from ocgl.schema.validation import validated

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def seconds(duration: str) -> float:
    return float(duration[:-1]) * _SECONDS[duration[-1]]


def _duration(text: str) -> str:
    number = text[:-1]
    if not (text[-1:] in _SECONDS and number.isascii() and number.isdigit() and 0 < float(number) < 1e10):
        raise PydanticCustomError("duration", "Input should be a duration such as '90s', '12h' or '60d'")
    return text


Duration = Annotated[str, AfterValidator(_duration), Field(examples=["60d"])]


def _is_json(value: Any) -> bool:
    try:
        return orjson.loads(orjson.dumps(value)) == value
    except TypeError:
        return False


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class DefaultLabel(_Strict):
    label: Label
    after: Duration


class Settings(_Strict):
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

    def changed(self, changes: dict[str, Any]) -> "Settings":
        """These settings with a user's changes. Options are merged, and `null` resets one."""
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
        if settings.default_label:
            check_labels([settings.default_label.label])
        return settings

    def renamed(self, rename: dict[str, Label]) -> "Settings":
        """The default label follows its class."""
        if not (default := self.default_label) or class_name(default.label) not in rename:
            return self
        label = rename[class_name(default.label)]
        return self.model_copy(update={"default_label": DefaultLabel(label=label, after=default.after)})

    def same_model(self, other: "Settings") -> bool:
        names = ("learner", "options", "fanout", "seed")
        return all(getattr(self, name) == getattr(other, name) for name in names)
