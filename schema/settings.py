"""A graph's settings: their types and defaults, and how a user's changes are applied and checked."""

import re
from functools import lru_cache
from string import ascii_lowercase
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue
from pydantic_core import PydanticCustomError

from ocgl.schema import limits
from ocgl.schema.errors import Refused, SchemaConflict, quoted
from ocgl.schema.labels import Label, check_labels, class_name
from ocgl.schema.validation import validated
from ocgl.schema.values import name_key, normalized

# `m` could be read as months, so it is refused in new settings. In stored ones it means minutes.
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(f"([0-9]+)({'|'.join(_SECONDS)})")
_LARGEST_NUMBER = 1e10  # in a duration; over 300 years even as seconds
AUTO = "auto"  # the learner that chooses its members by what the graph holds
_SAME_OPTIONS = {AUTO, "closed-form"}  # a change from one of these learners to the other keeps the options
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


class Watch(_Strict):
    """The class for which an unlabelled node raises an alert, once its probability is `above` a threshold."""

    label: Label
    above: float = Field(ge=0, lt=1)


def _distinct_names(names: list[str]) -> list[str]:
    return sorted({normalized(name) or name for name in names})


class ModelSettings(_Strict):
    """How one model is learned: the graph's own, or a challenger."""

    learner: str = Field(default=AUTO, max_length=64, description="The learning method.")
    options: dict[str, JsonValue] = Field(default={}, description="The learner's own options.")
    fanout: Annotated[int, Field(ge=1, le=limits.FANOUT)] | None = Field(
        default=10,
        description="Bounds the neighbours read at each hop. closed-form reads 3 × this, then ⅓ ×.",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="The source of all the learner's randomness.")
    ignore: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=limits.TEXT_BYTES)]],
        AfterValidator(_distinct_names),
    ] = Field(
        default=[],
        max_length=limits.FEATURE_NAMES,
        description="The names of features, texts and link types that the model doesn't read. They stay stored.",
    )

    @property
    def ignored_keys(self) -> frozenset[str]:
        """The `name_key` of each ignored name, so that any of its spellings is ignored."""
        return frozenset(map(name_key, self.ignore))

    def options_for(self, learner: JsonValue) -> dict[str, JsonValue]:
        """Return the options that carry over to a learner: all of them if it takes the same ones, or else none."""
        related = self.learner in _SAME_OPTIONS and isinstance(learner, str) and learner in _SAME_OPTIONS
        return self.options if related or learner == self.learner else {}

    def check(self) -> None:
        """Refuse the values that stored settings may have, but a user may not give."""
        if not _is_json(self.options):
            raise Refused("options holds NaN, an infinite number or an integer of more than 64 bits.")
        if self.fanout is None:
            raise Refused(f"fanout must be a number from 1 to {limits.FANOUT}.")


class Settings(ModelSettings):
    """How a graph is learned, how long its nodes are kept, and how many workers serve it."""

    default_label: DefaultLabel | None = Field(
        default=None,
        description="The label of a node with features that is still unlabelled at the given age.",
    )
    retention: Duration | None = Field(default=None, description="The age at which a node is deleted.")
    watch: Watch | None = Field(default=None, description="What raises an alert. Null raises none.")
    replicas: int = Field(
        default=0, ge=0, le=15, description="Further workers that follow the log and share queries."
    )
    challenger: ModelSettings | None = Field(
        default=None,
        description="A second model, which scores every arrival and never answers. What it leaves out is the "
        "graph's own, and null removes it.",
    )

    @property
    def aging(self) -> bool:
        """Whether anything happens to a node as it gets older."""
        return bool(self.retention or self.default_label)

    @property
    def all_ignored(self) -> set[str]:
        """The names that the graph's own model or its challenger ignores."""
        return {*self.ignore, *(self.challenger.ignore if self.challenger else ())}

    def champion(self) -> ModelSettings:
        """Return the settings of the model that answers."""
        return ModelSettings(**self.model_dump(include=set(ModelSettings.model_fields)))

    def promoted(self) -> "Settings":
        """Return these settings with the challenger's and the graph's own swapped, or refuse if there is none."""
        if not self.challenger:
            raise SchemaConflict(
                "This graph has no challenger to promote; set one with the setting challenger.", 409
            )
        return self.model_copy(update=dict(self.challenger) | {"challenger": self.champion()})

    def changed(self, changes: dict[str, Any]) -> "Settings":
        """Return these settings with a user's changes, or refuse the changes.

        The given options are merged into the present ones, and `null` resets one. A learner that takes other options
        starts without any. A given challenger replaces the present one, and is completed from the new settings.
        """
        own = {name: value for name, value in changes.items() if name != "challenger"}
        options = changes.get("options", {})
        if isinstance(options, dict):
            options = self.options_for(changes.get("learner", self.learner)) | options
        settings = validated(
            Settings.model_validate, _without_nulls(self.model_dump() | own | {"options": options})
        )
        if "challenger" in changes:
            challenger = changes["challenger"]
            if isinstance(challenger, dict):
                options = settings.options_for(challenger.get("learner", settings.learner))
                challenger = _without_nulls(
                    settings.champion().model_dump() | {"options": options} | challenger
                )
            settings = validated(Settings.model_validate, settings.model_dump() | {"challenger": challenger})
        for model in filter(None, (settings, settings.challenger)):
            model.check()
        _check_unit("retention", settings.retention, self.retention)
        if settings.watch and settings.watch != self.watch:
            check_labels([watched := settings.watch.label])
            settings = settings._watching(normalized(watched) if isinstance(watched, str) else watched)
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

    def _watching(self, label: Label) -> "Settings":
        assert self.watch
        return self.model_copy(update={"watch": Watch(label=label, above=self.watch.above)})

    def renamed(self, rename: dict[str, Label]) -> "Settings":
        """Return these settings with the default and the watched label renamed, if they are among those in `rename`."""
        settings, default, watch = self, self.default_label, self.watch
        if default and class_name(default.label) in rename:
            settings = settings._defaulting_to(rename[class_name(default.label)])
        if watch and class_name(watch.label) in rename:
            settings = settings._watching(rename[class_name(watch.label)])
        return settings


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a model's settings without the options that are `null`, and with an empty list for a null `ignore`."""
    options = fields["options"]
    if isinstance(options, dict):
        options = {name: value for name, value in options.items() if value is not None}
    return fields | {"options": options, "ignore": [] if fields["ignore"] is None else fields["ignore"]}
