"""`FeatureLayout`, which maps a graph's features to the input columns of its model."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

from ocgl.schema import limits
from ocgl.schema.errors import SchemaConflict, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Row, Spelling

HASHED_COLUMNS = 1_024  # the values of all categorical features are hashed into these, after the numeric ones
_MIN_NUMERIC_COLUMNS = 16  # so that a graph's first few names don't each take a new model
_TYPES = {int: "number", float: "number", bool: "boolean", str: "category"}
_WASTEFUL = 4  # a layout that is this many times as wide as it needs to be is packed, which takes a new model


@dataclass(frozen=True)
class FeatureLayout:
    """The width of a graph's vectors, or the type and column of each of its named features.

    A column keeps its meaning for as long as a model lives. When no node has a name any more, its column is
    retired. Retired columns are given out again only in a new `generation`, for which a new model is learned.
    """

    spelling: Spelling | None = None  # of the first features that the graph received
    size: int = 0  # of a vector as sent
    names: dict[str, str] = field(default_factory=dict)  # each name's type, oldest first
    retired: list[int] = field(default_factory=list)  # the columns of names that no node has any more
    generation: int = 0

    @cached_property
    def columns(self) -> dict[str, int]:
        """The column of each number and boolean. Categories have none of their own, as they are hashed."""
        numeric = [name for name, kind in self.names.items() if kind != "category"]
        retired = set(self.retired)
        free = (column for column in count() if column not in retired)
        return dict(zip(numeric, free, strict=False))

    @property
    def hashed(self) -> int:
        """The number of columns for hashed categories: 0 if the graph has no categorical feature."""
        return HASHED_COLUMNS if len(self.columns) < len(self.names) else 0

    @property
    def width(self) -> int:
        """The number of input columns. The numeric ones grow by doubling, as each new width takes a new model."""
        if self.spelling != "named":
            return self.size
        numeric = len(self.columns) + len(self.retired)
        return max(_MIN_NUMERIC_COLUMNS, 1 << (numeric - 1).bit_length()) + self.hashed

    def reads(self, other: "FeatureLayout") -> bool:
        """Whether a model with this layout can decode the records of a graph with the other one."""
        same_records = (self.spelling == "named", self.size) == (other.spelling == "named", other.size)
        return same_records or not self.width

    def retiring(self, names: Collection[str]) -> "FeatureLayout":
        """Return this layout with the columns of these names retired. Its width stays the same."""
        gone = self.columns.keys() & names
        if not gone:
            return self
        kept = {name: kind for name, kind in self.names.items() if name not in gone}
        return replace(self, names=kept, retired=sorted(self.retired + [self.columns[name] for name in gone]))

    def keeping(self, names: Collection[str]) -> "FeatureLayout":
        """Return this layout with only these names. It is packed if its width changes or is mostly unused."""
        layout = self.retiring(self.names.keys() - names)
        layout = replace(layout, names={name: kind for name, kind in layout.names.items() if name in names})
        packed = layout._packed()
        wasteful = layout.width - layout.hashed >= _WASTEFUL * (packed.width - packed.hashed)
        return packed if wasteful or layout.width != self.width else layout

    def _packed(self) -> "FeatureLayout":
        """Return the next generation of this layout, in which the retired columns are used again."""
        return replace(self, retired=[], generation=self.generation + 1)

    def extended(self, event: Event) -> "FeatureLayout":
        """Return the layout after an event, which is this very object if nothing changes.

        Raises `SchemaConflict` if the event's features don't fit the graph's.
        """
        features = event.features
        if not features:
            return self
        if features.spelling == "named":
            rows = [
                (node, row) for node, row in zip(event.ids, features.rows, strict=True) if row is not None
            ]
            # A row without values doesn't decide that a graph has named features, except in format 1.
            featured = (
                node for node, row in rows if event.format == 1 or any(v is not None for v in row.values())
            )
        else:
            pairs = zip(event.ids, features.records, strict=True)
            featured = (node for node, record in pairs if record is not None)
        first = next(featured, None)
        if first is None:
            return self
        if self.spelling and (self.spelling == "named") != (features.spelling == "named"):
            kind = "named features" if self.spelling == "named" else f"vectors of {self.size:,} values"
            raise SchemaConflict(
                f"Node {quoted(first)}: features must be {kind}, as in the rest of this graph."
            )
        if features.spelling == "named":
            return self._with_names(rows)
        if self.spelling and features.width != self.size:
            raise SchemaConflict(
                f"Node {quoted(first)}: features has {features.width:,} values, but this graph's "
                f"width is {self.size:,}; send that many, with null for a missing value."
            )
        return self if self.spelling else replace(self, spelling=features.spelling, size=features.width)

    def _with_names(self, rows: list[tuple[str, Row]]) -> "FeatureLayout":
        """Return this layout with the new names in these (id, row) pairs. A name's first value fixes its type."""
        names = dict(self.names)
        for node, row in rows:
            for name, value in row.items():
                if value is None:
                    continue
                kind = _TYPES[type(value)]
                if names.setdefault(name, kind) != kind:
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
