"""Defines the CSV sheet that `ocgl predict` prints, and recognises such a sheet when a user sends it back.

A sheet's `label` column holds the model's predictions. Read as true labels, they would overwrite the real ones.
"""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TextIO

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import Label, class_name
from ocgl.streams.tables.column_names import loose_name

# The names of a sheet's columns:
PREDICTED = "label"
CONFIDENCE = "confidence"
CORRECTION = "correction"
STATUS = "status"
AGAINST = "against"
REASON = "reason"  # followed by its rank
PROBABILITY_OF = "probability_of_"  # followed by a class

# A spreadsheet would run these as formulas, or a reader would strip their spaces. A text that already
# has apostrophes before such a start gets one more, so that removing one always restores the original.
_NEEDS_ESCAPE = re.compile(r"'*(?:\s|[=@]|[-+](?!\d+(\.\d+)?$))")
# A spreadsheet would save these as another number or as a date: 007, 1e5, 1.10, 3-4, or a number of 12 digits.
_REWRITTEN = re.compile(r"'*(?!(0|-?[1-9]\d{0,10})$)-?\d[-+\d.,:/eE]*$")


def header(
    top_k: int,
    classes: Sequence[str],
    kept: Sequence[str],
    for_review: bool,
    explained: bool = False,
    has_status: bool = False,
) -> list[str]:
    """Returns a sheet's column names. A kept column gets a prefix if it could be taken for one of the others."""
    names = ["id", PREDICTED, CONFIDENCE]
    for rank in range(2, top_k + 1):
        names += f"{PREDICTED}_{rank}", f"{CONFIDENCE}_{rank}"
    names += (PROBABILITY_OF + name for name in classes)
    if has_status:
        names.append(STATUS)
    if explained:
        names += AGAINST, *(f"{REASON}_{rank}" for rank in range(1, limits.REASONS + 1))
    for name in kept:
        while loose_name(name) in map(loose_name, [*names, CORRECTION]):
            name = f"kept_{name}"
        names.append(escaped(name))
    return [*names, CORRECTION] if for_review else names


def writer(file: TextIO) -> Any:
    """Returns a CSV writer whose lines end in a line feed alone.

    Told of that ending, some versions of Python leave a carriage return in a cell unquoted. A spreadsheet would start
    a new row there, perhaps with a formula.
    """
    return csv.writer(SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n")))


def escaped(value: object, must_return: bool = False) -> str:
    """Returns a value as a cell. A leading apostrophe makes a spreadsheet show it as plain text.

    With `must_return`, the cell is also kept from being read as a number or a date and saved in another form.
    """
    if value is None:
        return ""
    if not isinstance(value, str):
        return str(value).lower()
    protected = (must_return or value.startswith("'")) and _REWRITTEN.match(value)
    return "'" + value if protected or _NEEDS_ESCAPE.match(value) else value


def unescaped(cell: str) -> str:
    """Removes the apostrophe that `escaped` added, if it added one."""
    return (
        cell[1:] if cell.startswith("'") and (_NEEDS_ESCAPE.match(cell) or _REWRITTEN.match(cell)) else cell
    )


def telltale_column(
    columns: Collection[str], classes: Iterable[Label] = (), label_column: str | None = None
) -> str | None:
    """Returns a column that shows a table to be a sheet of predictions, or None for an ordinary table.

    That is the probability of one of the graph's `classes`. It is also `confidence` or `correction`, if the table
    has labels or nothing else but ids. Only the header counts, since a spreadsheet may have rewritten every
    number. The columns may stand in any order, among any others.
    """
    telltales = {loose_name(PROBABILITY_OF + class_name(label)) for label in classes}
    others = set(map(loose_name, columns)) - {CONFIDENCE, CORRECTION}
    has_labels = bool(others & {PREDICTED, loose_name(label_column or PREDICTED)})
    if has_labels or len(others) == 1:
        telltales |= {CONFIDENCE, CORRECTION}
    return next((name for name in columns if loose_name(name) in telltales), None)


def refusal(file_name: str, telltale: str) -> Refused:
    """Returns the error for a sheet whose predictions were about to be sent as labels."""
    return Refused(
        f"{file_name} has a column {quoted(telltale)}, so it seems to hold predictions, which would overwrite "
        "true labels. To send corrections, fill in the correction column of `ocgl predict --for-review`, "
        "and give that sheet to `ocgl label`. If they are in another column, name it in `ocgl label --label-column`. "
        "Pass --not-predictions only if a model did not write the file's labels."
    )
