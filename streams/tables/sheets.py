"""The sheet that `ocgl predict` prints: how its cells are escaped, and how it is recognised if it comes back.

Its `label` column holds the model's guesses. Read as true labels, they would overwrite the real ones.
"""

import re
from collections.abc import Collection, Iterable

from ocgl.schema.labels import Label, class_name
from ocgl.streams.tables.headers import loose

PREDICTED, CONFIDENCE, CORRECTION = "label", "confidence", "correction"
PROBABILITY_OF = "probability_of_"  # followed by a class
HOW_TO_CORRECT = (
    "To send corrections, fill in the correction column of `ocgl predict --for-review`, "
    "and give that sheet to `ocgl label`."
)

# A spreadsheet would run these as formulas, or a reader would strip their spaces. A text that already
# has apostrophes before such a start gets one more, so that removing one always restores the original.
_NEEDS_ESCAPE = re.compile(r"'*(?:\s|[=@]|[-+](?!\d+(\.\d+)?$))")


def escaped(value: object) -> str:
    """An id or a label as a cell. A spreadsheet shows a cell that starts with an apostrophe as text."""
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return "'" + text if _NEEDS_ESCAPE.match(text) else text


def unescaped(cell: str) -> str:
    """The text that `escaped` was given."""
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell) else cell


def prediction_column(
    columns: Collection[str], classes: Iterable[Label] = (), label_column: str | None = None
) -> str | None:
    """
    A column that shows a table to be a sheet of predictions, or None if it is an ordinary table.

    Only the header counts, since a spreadsheet may have rewritten every number. The columns may
    stand in any order, among any others.
    """
    signs = {loose(PROBABILITY_OF + class_name(label)) for label in classes}
    others = set(map(loose, columns)) - {CONFIDENCE, CORRECTION}
    if others & {PREDICTED, loose(label_column or PREDICTED)} or len(others) == 1:  # labels, or only the ids
        signs |= {CONFIDENCE, CORRECTION}
    return next((name for name in columns if loose(name) in signs), None)
