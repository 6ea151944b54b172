"""What a graph has committed to, and the one function that refuses what doesn't fit it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import orjson
from pydantic import TypeAdapter

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Spelling
from ocgl.schema.labels import class_name
from ocgl.schema.settings import Settings

HASHED_COLUMNS = 1_024  # shared by the categories of all names
_TYPES = {int: "number", float: "number", bool: "boolean", str: "category"}


@dataclass(frozen=True)
class Layout:
    """How a graph's features become vectors."""

    spelling: Spelling | None = None  # of the first features that the graph received
    size: int = 0  # of a vector as sent
    names: dict[str, str] = field(default_factory=dict)  # each name's type, oldest first

    @cached_property
    def columns(self) -> dict[str, int]:
        """A column of its own for each name that is not a category."""
        numeric = [name for name, kind in self.names.items() if kind != "category"]
        return {name: column for column, name in enumerate(numeric)}

    @property
    def hashed(self) -> int:
        return HASHED_COLUMNS if len(self.columns) < len(self.names) else 0

    @property
    def width(self) -> int:
        """Doubles as names arrive, since each new width means a new model."""
        if self.spelling != "named":
            return self.size
        return max(16, 1 << (len(self.columns) - 1).bit_length()) + self.hashed

    def extended(self, event: Event) -> "Layout":
        features = event.features
        if features is None or not any(record is not None for record in features.records):
            return self
        given = (
            (node, record)
            for node, record in zip(event.ids, features.records, strict=True)
            if record is not None
        )
        if self.spelling and (self.spelling == "named") != (features.spelling == "named"):
            kind = "named features" if self.spelling == "named" else f"vectors of {self.size:,} values"
            raise Refused(
                f"Node {quoted(next(given)[0])}: features must be {kind}, as in the rest of this graph."
            )
        if features.spelling != "named":
            if self.spelling and features.width != self.size:
                raise Refused(
                    f"Node {quoted(next(given)[0])}: features has {features.width:,} values, but this graph's "
                    f"width is {self.size:,}; send that many, with null for a missing value."
                )
            return self if self.spelling else Layout(features.spelling, features.width)
        names = dict(self.names)
        for node, record in given:
            for name, value in orjson.loads(record).items():
                if value is not None and names.setdefault(name, kind := _TYPES[type(value)]) != kind:
                    raise Refused(
                        f"Node {quoted(node)}: the feature {quoted(name)} is a {names[name]} in this graph, "
                        f"not a {kind}; send it as one, or under another name."
                    )
        if len(names) > limits.FEATURE_NAMES:
            raise Refused(
                f"A graph takes at most {limits.FEATURE_NAMES:,} feature names; send a vector instead."
            )
        return self if self.spelling and len(names) == len(self.names) else Layout("named", 0, names)


@dataclass(frozen=True)
class Shape:
    settings: Settings = field(default_factory=Settings)
    layout: Layout = field(default_factory=Layout)
    classes: frozenset[str] = frozenset()  # may still list classes whose labels are gone

    def to_bytes(self) -> bytes:
        return _shape.dump_json(self)

    @staticmethod
    def from_bytes(data: bytes) -> "Shape":
        return _shape.validate_json(data)


_shape = TypeAdapter(Shape)


class TooManyClasses(Refused):
    """May pass once the classes without labels are taken out of the shape."""


def admit(shape: Shape, event: Event) -> Shape:
    """The shape after the event: the same object if nothing changes."""
    layout = shape.layout.extended(event)
    settings = Settings(**event.args["settings"]) if "settings" in event.args else shape.settings
    classes = shape.classes
    if event.op == "classes":
        rename = event.args["rename"]
        settings = settings.renamed(rename)
        classes = frozenset(class_name(rename.get(name, name)) for name in classes)
    named = {class_name(label) for label in event.labels if label is not None}
    if settings.default_label:
        named.add(class_name(settings.default_label.label))
    if not named <= classes:
        classes |= named
    if layout is shape.layout and settings is shape.settings and classes is shape.classes:
        return shape
    if len(classes) > limits.CLASSES:
        raise TooManyClasses(
            f"A graph takes at most {limits.CLASSES:,} classes; merge or withdraw some first."
        )
    if len(classes) * layout.width > limits.FEATURES_TIMES_CLASSES:
        raise TooManyClasses(
            f"Features × classes can be at most {limits.FEATURES_TIMES_CLASSES:,}, and this would make "
            f"{layout.width:,} × {len(classes):,}; use fewer of either."
        )
    return replace(shape, settings=settings, layout=layout, classes=classes)
