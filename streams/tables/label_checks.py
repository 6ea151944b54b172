"""Refuses a column of labels that holds a quantity, such as a price, for which each value would be a class."""

import re
from collections.abc import Collection, Mapping

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import Label, class_name

_NUMBER = re.compile(r"[-+$€£]? ?(?!0\d)\d[\d., ]*(?:[eE][-+]?\d+)? ?[%€]?")  # 007 is a code
_MANY_VALUES = 30  # more than a scale of grades or ratings has
# Classes recur, also where there are hundreds. Of a quantity's values, at least this share occurs only once.
_SHARE_SEEN_ONCE = 0.4


def refuse_quantity(column: str, counts: Mapping[Label | None, int], classes: Collection[Label] = ()) -> None:
    """Refuses if the new labels are many numbers, of which a large part occur once.

    `counts` has the number of rows with each label, and `classes` are those that the graph has already.
    """
    known = set(map(class_name, classes))
    new = {
        label: count
        for label, count in counts.items()
        if label is not None and class_name(label) not in known
    }
    numbers = [count for label, count in new.items() if _NUMBER.fullmatch(str(label))]
    if len(numbers) > max(_MANY_VALUES, len(new) / 2) and numbers.count(1) >= _SHARE_SEEN_ONCE * len(numbers):
        raise Refused(
            f"{quoted(column)} looks like a quantity: it has {len(numbers):,} different numbers, and each would be "
            "a class. Group them into ranges, such as small and large. If they are classes, pass --many-classes."
        )
