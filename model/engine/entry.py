"""One entry of the log, as the parts of the engine that apply it see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.engine.format_1 import EntryRules
from ocgl.schema.event import Event


@dataclass(slots=True)
class Entry:
    """A write with its place in the log."""

    offset: int
    at: float  # the Unix time at which it was stored; a replay uses this and never the present time
    event: Event
    rules: EntryRules


def last_values(nodes: Ints, column: Sequence[Any], keep_none: bool = False) -> tuple[Ints, list[Any]]:
    """Return the distinct nodes for which a column of an event has a value, and the last value of each.

    None means that no value was given, unless `keep_none` is set.
    """
    pairs = zip(nodes[: len(column)].tolist(), column, strict=False)
    given = {node: value for node, value in pairs if keep_none or value is not None}
    return np.array(list(given), np.int64), list(given.values())
