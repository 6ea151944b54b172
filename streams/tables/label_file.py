"""The labels in a user's file: those of an ordinary table, or the corrections on a sheet of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import normalize

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import Label, class_name
from ocgl.streams.tables import cells, sheets
from ocgl.streams.tables.headers import find_column, loose, meant
from ocgl.streams.tables.table import Table


@dataclass(frozen=True)
class LabelFile:
    """What `read_labels` found in a file."""

    column: str  # the one that the labels came from
    is_sheet: bool
    labels: dict[str, Label]  # by id
    empty: list[str]  # the ids that have no label in any of their rows


def read_labels(table: Table, classes: Sequence[Label], may_be_sheet: bool = True) -> LabelFile:
    """
    Reads and checks the ids and the labels, so the other columns may hold anything.

    `classes` are the graph's. A cell that spells one of them is that class, even if it is `NA` or `1.0`.
    """
    file, columns, asked = table.file, table.column_names(), table.reading.label_column
    # A column that the user names is taken at their word, unless it is the one with the predictions.
    sign = sheets.prediction_column(columns, classes) if may_be_sheet else None
    if sign and loose(asked or sheets.PREDICTED) == sheets.PREDICTED:
        if not meant(sheets.CORRECTION, columns):
            raise table.sheet_refusal(sign)
        asked = sheets.CORRECTION
    name, known = asked or "label", {normalize("NFC", class_name(label)): label for label in classes}
    labels: dict[str, Label] = {}
    mentioned: dict[str, None] = {}  # an ordered set
    column = None
    for chunk in table.chunks():
        ids = [sheets.unescaped(cell) if sign else cell for cell in table.ids(chunk)]
        mentioned |= dict.fromkeys(ids)
        if f"{name}.0" in chunk.columns:  # as a list is flattened
            raise Refused(f"{file.name} has lists in {quoted(name)}; a node has one label.")
        columns = [*dict.fromkeys([*columns, *chunk.columns])]
        if not (found := meant(name, chunk.columns)):  # in JSON Lines, later rows may have the key
            continue
        file.check_lengths(chunk, column := found[0])
        for line, node, cell in zip(chunk.lines, ids, chunk.columns[column], strict=True):
            text = (sheets.unescaped(cell) if sign else cell).strip()
            composed = normalize("NFC", text)  # some systems write ö as o and a diaeresis
            if composed in known or text not in cells.MISSING:
                label = known[composed] if composed in known else cells.label(text)
                if class_name(earlier := labels.setdefault(node, label)) != class_name(label):
                    cause = f"{quoted(node)} is {quoted(label)} here and {quoted(earlier)} above; keep one."
                    raise file.fault(line, cause)
    column = column or find_column(name, columns, file.name, "--label-column")
    if sign and not labels:
        raise Refused(
            f"{file.name} is a sheet of predictions, and its column {quoted(column)} is empty. "
            "Write the right labels there; the model's own are never sent."
        )
    return LabelFile(column, bool(sign), labels, [node for node in mentioned if node not in labels])
