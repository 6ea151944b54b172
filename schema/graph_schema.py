"""What a graph has committed to, and the one function that refuses what doesn't fit it."""

from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from ocgl.schema import limits
from ocgl.schema.errors import SchemaConflict
from ocgl.schema.event import Event
from ocgl.schema.labels import class_name
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings
from ocgl.schema.times import Timescale, timescale


@dataclass(frozen=True)
class GraphSchema:
    """The stored shape only grows, so it may still list features, classes and kinds that no node has."""

    settings: Settings = field(default_factory=Settings)
    layout: FeatureLayout = field(default_factory=FeatureLayout)
    classes: frozenset[str] = frozenset()
    kinds: frozenset[str] = frozenset()
    timescale: Timescale | None = None  # None before the first nodes

    def to_bytes(self) -> bytes:
        return _shape.dump_json(self)

    @staticmethod
    def from_bytes(data: bytes | str) -> "GraphSchema":
        return _shape.validate_json(data)


_shape = TypeAdapter(GraphSchema)


def resolved(shape: GraphSchema, event: Event) -> Event:
    """The event, with the spaces around the old names of a rename dropped.

    A name keeps them if a class is spelled just so, as one that was stored in format 1 can be.
    """
    if event.op != "classes":
        return event
    rename = {
        old if old in shape.classes else class_name(old.strip()): new
        for old, new in event.args["rename"].items()
    }
    return replace(event, args={"rename": rename})


def admit(shape: GraphSchema, event: Event) -> GraphSchema:
    """The shape after the event: the same object if nothing changes."""
    layout = shape.layout.extended(event)
    settings = Settings(**event.args["settings"]) if "settings" in event.args else shape.settings
    classes, kinds, scale = shape.classes, shape.kinds, shape.timescale
    if event.op == "classes":
        rename = event.args["rename"]
        settings = settings.renamed(rename)
        classes = frozenset(class_name(rename.get(name, name)) for name in classes)
    named = {class_name(label) for label in event.labels if label is not None}
    if settings.default_label:
        named.add(class_name(settings.default_label.label))
    if not named <= classes:
        classes |= named
    if event.kinds and not kinds.issuperset(filter(None, event.kinds)):
        kinds = kinds.union(filter(None, event.kinds))
    if event.op == "nodes" and event.ids and (event.times or not scale):
        scale = timescale(scale, event.ids, event.times, settings.aging)
    same = layout is shape.layout and settings is shape.settings and classes is shape.classes
    if same and kinds is shape.kinds and scale == shape.timescale:
        return shape
    if len(kinds) > limits.KINDS:
        raise SchemaConflict(
            f"A graph takes at most {limits.KINDS:,} kinds; use a kind such as 'card', not an id."
        )
    if len(classes) > limits.CLASSES:
        raise SchemaConflict(
            f"A graph takes at most {limits.CLASSES:,} classes; merge or withdraw some first."
        )
    if len(classes) * layout.width > limits.FEATURES_TIMES_CLASSES:
        raise SchemaConflict(
            f"Features × classes can be at most {limits.FEATURES_TIMES_CLASSES:,}, and this would make "
            f"{layout.width:,} × {len(classes):,}; use fewer of either."
        )
    return GraphSchema(settings, layout, classes, kinds, scale)
