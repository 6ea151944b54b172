"""`FeatureLayout`, which maps a graph's features to the input columns of its model.

The columns of named features come in this order:

1. The *numeric* columns: one for each number, boolean and date, and for each value of a narrow vector.
2. `HASHED_COLUMNS` for the values of all categories together, if there are any.
3. A `Block` for each text, set of tags and wide vector. Learners scale each block by itself, so that a long text or a
   wide vector doesn't drown the other features.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

from ocgl.schema import limits
from ocgl.schema.errors import SchemaConflict, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Row, Spelling
from ocgl.schema.times import date_reading
from ocgl.schema.values import SCALAR_TYPES, value_type

HASHED_COLUMNS = 1_024  # the values of all categorical features are hashed into these, after the numeric ones
# A vector of up to this many values, such as a latitude and a longitude, is read as so many numbers.
NARROW_VECTOR = 32
WIDE_VECTORS = 8  # in one graph; each adds to the work for every node
# The width of a block of hashed values. More columns mean fewer collisions, and a larger model for each class.
_BLOCK_WIDTHS = {"text": 4_096, "tags": 1_024}
# Further names of a type share its last block, which bounds the model's size.
_MOST_BLOCKS = {"text": 4, "tags": 2, "vector": WIDE_VECTORS}
_MIN_NUMERIC_COLUMNS = 16  # so that a graph's first few names don't each take a new model
_SCALARS = ("number", "boolean", "date")
_WASTEFUL = 4  # a layout that is this many times as wide as it needs to be is packed, which takes a new model


class Block(NamedTuple):
    """A run of columns that holds a text, a set of tags or a wide vector."""

    type: str  # "text", "tags" or "vector"
    # The names as they are in a record. Only a graph with many texts or sets of tags has several in a block.
    names: tuple[str, ...]
    start: int
    width: int


@dataclass(frozen=True)
class FeatureLayout:
    """The width of a graph's vectors, or the type and columns of each of its named features.

    A column keeps its meaning for as long as a model lives. When no node has a name any more, its columns are
    retired. Retired columns are given out again only in a new `generation`, for which a new model is learned. Any
    change to the `blocks` begins a new generation too.
    """

    spelling: Spelling | None = None  # of the first features that the graph received
    size: int = 0  # of a vector as sent
    names: dict[str, str] = field(default_factory=dict)  # each name's type, oldest first
    retired: list[int] = field(default_factory=list)  # the columns of names that no node has any more
    generation: int = 0
    vector_widths: dict[str, int] = field(default_factory=dict)  # of each name whose type is "vector"
    # False if the categories were first stored by format 1, which hashed each as it was spelled. They then stay as
    # they are sent, since a normalised one would no longer be the category that the model has learned.
    normalizes: bool = False
    # For each number whose first value can't be Unix seconds, what it would be as a date, such as "milliseconds".
    not_seconds: dict[str, str] = field(default_factory=dict)

    @cached_property
    def numeric_columns(self) -> dict[str, list[int]]:
        """The columns of each name that has numeric ones: one, or several for a narrow vector."""
        retired = set(self.retired)
        free = (column for column in count() if column not in retired)
        widths = {name: self.vector_widths.get(name, kind in _SCALARS) for name, kind in self.names.items()}
        return {
            name: list(islice(free, width)) for name, width in widths.items() if 0 < width <= NARROW_VECTOR
        }

    @cached_property
    def columns(self) -> dict[str, int]:
        """The column of each number, boolean and date."""
        return {name: own[0] for name, own in self.numeric_columns.items() if name not in self.vector_widths}

    @cached_property
    def numeric(self) -> int:
        """The number of numeric columns. Named ones grow by doubling, as each new width takes a new model."""
        if self.spelling != "named":
            return self.size
        used = sum(map(len, self.numeric_columns.values())) + len(self.retired)
        return max(_MIN_NUMERIC_COLUMNS, 1 << (used - 1).bit_length())

    @cached_property
    def categorical(self) -> int:
        """The number of columns for hashed categories: 0 if the graph has no categorical feature."""
        return HASHED_COLUMNS if "category" in self.names.values() else 0

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks, in the order of their columns."""
        blocks, start = [], self.numeric + self.categorical
        for kind, most in _MOST_BLOCKS.items():
            names = [name for name, each in self.names.items() if each == kind]
            names = [name for name in names if name not in self.numeric_columns]
            for place, name in enumerate(names[:most], 1):
                width = self.vector_widths.get(name) or _BLOCK_WIDTHS[kind]
                blocks.append(
                    Block(kind, (name,) if place < most else tuple(names[most - 1 :]), start, width)
                )
                start += width
        return tuple(blocks)

    @property
    def hashed(self) -> int:
        """The number of columns after the numeric ones: those of the categories and of the blocks."""
        return self.categorical + sum(block.width for block in self.blocks)

    @property
    def width(self) -> int:
        """The number of input columns."""
        return self.numeric + self.hashed

    @property
    def most_values(self) -> int:
        """The most values that one node's features can have. Eight bytes of text count as one."""
        by_type = {"text": limits.FREE_TEXT_BYTES // 8, "tags": limits.TAGS}
        return self.size + sum(
            self.vector_widths.get(name) or by_type.get(kind, 1) for name, kind in self.names.items()
        )

    def reads(self, other: "FeatureLayout") -> bool:
        """Whether a model with this layout can decode the records of a graph with the other one."""
        same_records = (self.spelling == "named", self.size) == (other.spelling == "named", other.size)
        return same_records or not self.width

    def retiring(self, names: Collection[str]) -> "FeatureLayout":
        """Return this layout with the numeric columns of these names retired. Its width stays the same."""
        gone = self.numeric_columns.keys() & names
        if not gone:
            return self
        retired = sorted(self.retired + [column for name in gone for column in self.numeric_columns[name]])
        return replace(self._without(gone), retired=retired)

    def keeping(self, names: Collection[str]) -> "FeatureLayout":
        """Return this layout with only these names. It is packed if its shape changes or is mostly unused."""
        gone = self.names.keys() - names
        layout = self.retiring(gone)._without(gone)
        packed = layout._packed()
        wasteful = layout.numeric >= _WASTEFUL * packed.numeric
        return packed if wasteful or (layout.width, layout.blocks) != (self.width, self.blocks) else layout

    def _without(self, gone: Collection[str]) -> "FeatureLayout":
        return replace(
            self,
            names={name: kind for name, kind in self.names.items() if name not in gone},
            vector_widths={name: width for name, width in self.vector_widths.items() if name not in gone},
            not_seconds={name: reading for name, reading in self.not_seconds.items() if name not in gone},
        )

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
            rows = zip(event.ids, features.each_row(), strict=True)
            # A row without values doesn't decide that a graph has named features, except in format 1.
            featured = (
                node
                for node, row in rows
                if row is not None and (event.format == 1 or any(v is not None for v in row.values()))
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
            layout = self if self.spelling else replace(self, normalizes=event.format > 1)
            return layout._with_names(zip(event.ids, features.each_row(), strict=True), features.dates)
        if self.spelling and features.width != self.size:
            raise SchemaConflict(
                f"Node {quoted(first)}: features has {features.width:,} values, but this graph's "
                f"width is {self.size:,}; send that many, with null for a missing value."
            )
        return self if self.spelling else replace(self, spelling=features.spelling, size=features.width)

    def _with_names(self, rows: Iterable[tuple[str, Row | None]], dates: Collection[str]) -> "FeatureLayout":
        """Return this layout with the new names in these (id, row) pairs. A name's first value fixes its type."""
        names, widths = dict(self.names), dict(self.vector_widths)
        readings: dict[str, str] = {}
        for node, row in rows:
            for name, value in (row or {}).items():
                if value is None or names.get(name, "") == SCALAR_TYPES.get(type(value)):
                    continue
                kind: str = value_type(name, value)
                if kind == "number" and (names[name] == "date" if name in names else name in dates):
                    kind = "date"
                if name not in names and kind == "number" and (reading := date_reading(value)):
                    readings[name] = reading
                if names.setdefault(name, kind) != kind:
                    raise SchemaConflict(
                        f"Node {quoted(node)}: the feature {quoted(name)} is {_described(names[name])} in this "
                        f"graph, not {_described(kind)}; send it as one, or under another name."
                    )
                if kind == "vector" and widths.setdefault(name, len(value)) != len(value):
                    raise SchemaConflict(
                        f"Node {quoted(node)}: the vector {quoted(name)} has {len(value):,} values, but its "
                        f"width in this graph is {widths[name]:,}; send that many, or use another name."
                    )
        if self.spelling and len(names) == len(self.names):
            return self
        _check_limits(names, widths)
        layout = replace(
            self, spelling="named", names=names, vector_widths=widths, not_seconds=self.not_seconds | readings
        )
        moved = (layout.retired and layout.width != self.width) or layout.blocks != self.blocks
        return layout._packed() if moved else layout


def _described(kind: str) -> str:
    return "a set of tags" if kind == "tags" else f"a {kind}"


def _check_limits(names: dict[str, str], vector_widths: dict[str, int]) -> None:
    """Refuse more names, or more or wider vectors, than a graph takes."""
    if len(names) > limits.FEATURE_NAMES:
        raise SchemaConflict(
            f"A graph takes at most {limits.FEATURE_NAMES:,} feature names; send a vector instead, or "
            "delete the nodes whose names are not needed."
        )
    if sum(width > NARROW_VECTOR for width in vector_widths.values()) > WIDE_VECTORS:
        raise SchemaConflict(
            f"A graph takes at most {WIDE_VECTORS} named vectors of over {NARROW_VECTOR} values; join some."
        )
    if sum(vector_widths.values()) > limits.FEATURES:
        raise SchemaConflict(
            f"A graph's named vectors take at most {limits.FEATURES:,} values in all; send narrower ones."
        )
