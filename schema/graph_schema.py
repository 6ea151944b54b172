"""`GraphSchema`, which is what a graph's earlier writes have fixed, and `admit`, which checks a write against it.

The API resolves and admits each write before it is logged, so the log holds only the graph's own spellings, and a
worker never meets an entry that it can't apply.
"""

from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from ocgl.schema import limits
from ocgl.schema.errors import SchemaConflict
from ocgl.schema.event import Event, check_link_type_count
from ocgl.schema.labels import class_name
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.operations import Op
from ocgl.schema.settings import Settings
from ocgl.schema.spellings import known_label, with_known_features, with_known_labels, with_known_link_types
from ocgl.schema.times import Timescale, timescale
from ocgl.schema.values import is_text_key


@dataclass(frozen=True)
class GraphSchema:
    """A graph's settings, feature layout, classes, kinds, link types and timescale. It is stored beside its log.

    The stored schema only grows, so it may list features, classes, kinds and link types that are gone.
    """

    settings: Settings = field(default_factory=Settings)
    layout: FeatureLayout = field(default_factory=FeatureLayout)
    classes: frozenset[str] = frozenset()  # by `class_name`
    kinds: frozenset[str] = frozenset()
    timescale: Timescale | None = None  # None before the first nodes
    link_types: frozenset[str] = frozenset()

    def to_bytes(self) -> bytes:
        return _adapter.dump_json(self)

    @staticmethod
    def from_bytes(data: bytes | str) -> "GraphSchema":
        return _adapter.validate_json(data)


_adapter = TypeAdapter(GraphSchema)


def resolved(schema: GraphSchema, event: Event) -> Event:
    """Return a checked write or query with its names, values and labels spelled as this graph stores them.

    The API calls this before `admit`, as `LocalGraph` does, and the engine calls it for a query. It raises
    `SchemaConflict` for a value of a date feature that would be misread.
    """
    if event.features:
        event = with_known_features(event, schema.layout)
    if event.link_types:
        event = with_known_link_types(event, schema.link_types)
    if event.labels:
        event = with_known_labels(event, schema.classes)
    if event.op == Op.CLASSES:
        rename = {
            class_name(known_label(old, schema.classes)): known_label(new, schema.classes)
            for old, new in event.args["rename"].items()
        }
        return replace(event, args={"rename": rename})
    if event.op == Op.PAGE and event.args.get("label"):
        return replace(event, args=event.args | {"label": known_label(event.args["label"], schema.classes)})
    if event.op == Op.SETTINGS:
        for name in ("default_label", "watch"):
            if setting := event.args["settings"].get(name):
                setting = setting | {"label": known_label(setting["label"], schema.classes)}
                event = replace(event, args={"settings": event.args["settings"] | {name: setting}})
    return event


def admit(schema: GraphSchema, event: Event) -> GraphSchema:
    """Return the schema after a write, which is the very same object if nothing changes.

    Raises `SchemaConflict` if the write doesn't fit the schema, or would take the graph past a limit.
    """
    layout = schema.layout.extended(event)
    settings = Settings(**event.args["settings"]) if "settings" in event.args else schema.settings
    classes, kinds, scale = schema.classes, schema.kinds, schema.timescale
    if event.op == Op.PROMOTE:
        settings = settings.promoted()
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
    if event.label_times:
        timescale(scale, event.ids, event.label_times, settings.aging, "label time")
    link_types = schema.link_types
    if event.op != Op.DELETE and not link_types.issuperset(event.link_types):
        link_types = link_types.union(event.link_types)
    if (
        layout is schema.layout
        and settings is schema.settings
        and classes is schema.classes
        and kinds is schema.kinds
        and link_types is schema.link_types
        and scale == schema.timescale
    ):
        return schema
    extended = GraphSchema(settings, layout, classes, kinds, scale, link_types)
    _check_limits(extended)
    return extended


def _check_limits(schema: GraphSchema) -> None:
    width, classes = schema.layout.width, len(schema.classes)
    check_link_type_count(len(schema.link_types))
    if sum(map(is_text_key, schema.layout.names)) > limits.TEXTS:
        raise SchemaConflict(
            f"A graph takes at most {limits.TEXTS} names of texts; join some texts into one."
        )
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
