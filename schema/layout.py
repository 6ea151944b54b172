"""How a graph's features become the columns that a model reads."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

from ocgl.schema import limits
from ocgl.schema.errors import SchemaConflict, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Spelling

HASHED_COLUMNS = 1_024  # shared by the categories of all names
_TYPES = {int: "number", float: "number", bool: "boolean", str: "category"}
_WASTEFUL = 4  # a layout that is this many times as wide as it needs to be is worth a new model


@dataclass(frozen=True)
class FeatureLayout:
    """The width of a graph's vectors, or the type and column of each of its named features.

    A column never changes its meaning under a model. When a name is freed its column is retired, and
    retired columns are given out again only in a new `generation`, for which a new model is learned.
    """

    spelling: Spelling | None = None  # of the first features that the graph received
    size: int = 0  # of a vector as sent
    names: dict[str, str] = field(default_factory=dict)  # each name's type, oldest first
    retired: list[int] = field(default_factory=list)  # the columns of names that were freed
    generation: int = 0

    @cached_property
    def columns(self) -> dict[str, int]:
        """A column of its own for each name that is not a category."""
        numeric, retired = (
            [name for name, kind in self.names.items() if kind != "category"],
            set(self.retired),
        )
        return dict(zip(numeric, (column for column in count() if column not in retired), strict=False))

    @property
    def hashed(self) -> int:
        return HASHED_COLUMNS if len(self.columns) < len(self.names) else 0

    @property
    def width(self) -> int:
        """Doubles as names arrive, since each new width means a new model."""
        if self.spelling != "named":
            return self.size
        return max(16, 1 << (len(self.columns) + len(self.retired) - 1).bit_length()) + self.hashed

    def reads(self, other: "FeatureLayout") -> bool:
        """Whether a model with this layout can decode the records of a graph with the other one."""
        same_records = (self.spelling == "named", self.size) == (other.spelling == "named", other.size)
        return same_records or not self.width

    def retiring(self, names: Collection[str]) -> "FeatureLayout":
        """This layout, as wide as before, with the columns of these names retired."""
        if not (gone := self.columns.keys() & names):
            return self
        kept = {name: kind for name, kind in self.names.items() if name not in gone}
        return replace(self, names=kept, retired=sorted(self.retired + [self.columns[name] for name in gone]))

    def keeping(self, names: Collection[str]) -> "FeatureLayout":
        """This layout with every name but these freed."""
        layout = self.retiring(self.names.keys() - names)
        layout = replace(layout, names={name: kind for name, kind in layout.names.items() if name in names})
        packed = layout._packed()
        wasteful = layout.width - layout.hashed >= _WASTEFUL * (packed.width - packed.hashed)
        return packed if wasteful or layout.width != self.width else layout

    def _packed(self) -> "FeatureLayout":
        return replace(self, retired=[], generation=self.generation + 1)

    def extended(self, event: Event) -> "FeatureLayout":
        """The layout after an event: the same object if nothing changes. Features that don't fit are refused."""
        if not (features := event.features):
            return self
        if features.spelling == "named":
            rows = [
                (node, row) for node, row in zip(event.ids, features.rows, strict=True) if row is not None
            ]
            # A row without values says nothing about the graph, though in format 1 it made it a named one.
            telling = (
                node for node, row in rows if event.format == 1 or any(v is not None for v in row.values())
            )
        else:
            pairs = zip(event.ids, features.records, strict=True)
            telling = (node for node, record in pairs if record is not None)
        if (first := next(telling, None)) is None:
            return self
        if self.spelling and (self.spelling == "named") != (features.spelling == "named"):
            kind = "named features" if self.spelling == "named" else f"vectors of {self.size:,} values"
            raise SchemaConflict(
                f"Node {quoted(first)}: features must be {kind}, as in the rest of this graph."
            )
        if features.spelling == "named":
            return self._naming(rows)
        if self.spelling and features.width != self.size:
            raise SchemaConflict(
                f"Node {quoted(first)}: features has {features.width:,} values, but this graph's "
                f"width is {self.size:,}; send that many, with null for a missing value."
            )
        return self if self.spelling else replace(self, spelling=features.spelling, size=features.width)

    def _naming(self, rows: list[tuple[str, dict[str, object]]]) -> "FeatureLayout":
        names = dict(self.names)
        for node, row in rows:
            for name, value in row.items():
                if value is not None and names.setdefault(name, kind := _TYPES[type(value)]) != kind:
                    raise SchemaConflict(
                        f"Node {quoted(node)}: the feature {quoted(name)} is a {names[name]} in this graph, "
                        f"not a {kind}; send it as one, or under another name."
                    )
        if len(names) > limits.FEATURE_NAMES:
            raise SchemaConflict(
                f"A graph takes at most {limits.FEATURE_NAMES:,} feature names; send a vector instead, or "
                "delete the nodes whose names are not needed."
            )
        if self.spelling and len(names) == len(self.names):
            return self
        layout = replace(self, spelling="named", names=names)
        return layout._packed() if layout.retired and layout.width != self.width else layout
