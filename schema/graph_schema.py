"""`GraphSchema`, which is what a graph's earlier writes have fixed, and `admit`, which checks a write against it.

The API admits each write before it is logged, so a worker never meets an entry that it can't apply.
"""

from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from ocgl.schema import limits
from ocgl.schema.errors import SchemaConflict
from ocgl.schema.event import Event
from ocgl.schema.labels import class_name
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.operations import Op
from ocgl.schema.settings import Settings
from ocgl.schema.times import Timescale, timescale


@dataclass(frozen=True)
class GraphSchema:
    """A graph's settings, feature layout, classes, kinds and timescale. It is stored beside the graph's log.

    The stored schema only grows, so it may list features, classes and kinds that no node has any more.
    """

    settings: Settings = field(default_factory=Settings)
    layout: FeatureLayout = field(default_factory=FeatureLayout)
    classes: frozenset[str] = frozenset()  # by `class_name`
    kinds: frozenset[str] = frozenset()
    timescale: Timescale | None = None  # None before the first nodes

    def to_bytes(self) -> bytes:
        return _adapter.dump_json(self)

    @staticmethod
    def from_bytes(data: bytes | str) -> "GraphSchema":
        return _adapter.validate_json(data)


_adapter = TypeAdapter(GraphSchema)


def resolved(schema: GraphSchema, event: Event) -> Event:
    """Return a renaming with the whitespace around its old names removed, and any other event as it is.

    A name keeps its whitespace if a class is spelled exactly so, which is possible in a graph of format 1.
    """
    if event.op != Op.CLASSES:
        return event
    rename = {
        old if old in schema.classes else class_name(old.strip()): new
        for old, new in event.args["rename"].items()
    }
    return replace(event, args={"rename": rename})


def admit(schema: GraphSchema, event: Event) -> GraphSchema:
    """Return the schema after a write, which is the very same object if nothing changes.

    Raises `SchemaConflict` if the write doesn't fit the schema, or would take the graph past a limit.
    """
    layout = schema.layout.extended(event)
    settings = Settings(**event.args["settings"]) if "settings" in event.args else schema.settings
    classes, kinds, scale = schema.classes, schema.kinds, schema.timescale
    if event.op == Op.CLASSES:
        rename = event.args["rename"]
        settings = settings.renamed(rename)
        classes = frozenset(class_name(rename.get(name, name)) for name in classes)
    mentioned = {class_name(label) for label in event.labels if label is not None}
    if settings.default_label:
        mentioned.add(class_name(settings.default_label.label))
    if not mentioned <= classes:
        classes |= mentioned
    if event.kinds and not kinds.issuperset(filter(None, event.kinds)):
        kinds = kinds.union(filter(None, event.kinds))
    if event.op == Op.NODES and event.ids and (event.times or not scale):
        scale = timescale(scale, event.ids, event.times, settings.aging)
    if (
        layout is schema.layout
        and settings is schema.settings
        and classes is schema.classes
        and kinds is schema.kinds
        and scale == schema.timescale
    ):
        return schema
    extended = GraphSchema(settings, layout, classes, kinds, scale)
    _check_limits(extended)
    return extended


def _check_limits(schema: GraphSchema) -> None:
    width, classes = schema.layout.width, len(schema.classes)
    if len(schema.kinds) > limits.KINDS:
        raise SchemaConflict(
            f"A graph takes at most {limits.KINDS:,} kinds; use a kind such as 'card', not an id."
        )
    if classes > limits.CLASSES:
        raise SchemaConflict(
            f"A graph takes at most {limits.CLASSES:,} classes; merge or withdraw some first."
        )
    if classes * width > limits.FEATURES_TIMES_CLASSES:
        raise SchemaConflict(
            f"Features × classes can be at most {limits.FEATURES_TIMES_CLASSES:,}, and this would make "
            f"{width:,} × {classes:,}; use fewer of either."
        )
