"""Reads only the labels of a file: those of an ordinary table, or the corrections on a sheet of predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from unicodedata import normalize

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import Label, class_name
from ocgl.streams.tables import prediction_sheet
from ocgl.streams.tables.cells import MISSING, parse_label
from ocgl.streams.tables.column_names import find_column, matching_columns, normalized
from ocgl.streams.tables.prediction_sheet import CORRECTION, PREDICTED
from ocgl.streams.tables.table import Table


@dataclass(frozen=True)
class LabelFile:
    """What `read_labels` found in a file, for `ocgl label` to send."""

    column: str  # the one that the labels came from
    is_sheet: bool  # whether the file is a sheet of predictions
    labels: dict[str, Label]  # by id
    unlabelled: list[str]  # the ids that have no label in any of their rows


def read_labels(table: Table, classes: Sequence[Label], may_be_sheet: bool = True) -> LabelFile:
    """Reads and checks a table's ids and labels. Its other columns may hold anything.

    `classes` are the graph's. A cell that spells one of them is that class, even if it is `NA` or `1.0`.
    Without `may_be_sheet`, the file is an ordinary table whatever its header looks like.
    """
    file, columns = table.file, table.column_names()
    telltale = prediction_sheet.telltale_column(columns, classes) if may_be_sheet else None
    wanted = table.options.label_column or "label"
    # On a sheet, the corrections take the place of the predictions. Any other named column is read as it is.
    if telltale and normalized(wanted) == PREDICTED:
        if not matching_columns(CORRECTION, columns):
            raise prediction_sheet.refusal(file.name, telltale)
        wanted = CORRECTION

    classes_by_name = {normalize("NFC", class_name(label)): label for label in classes}
    labels: dict[str, Label] = {}
    all_ids: dict[str, None] = {}  # an ordered set
    column = None
    for chunk in table.chunks():
        ids = [prediction_sheet.unescaped(cell) if telltale else cell for cell in table.ids(chunk)]
        all_ids |= dict.fromkeys(ids)
        if f"{wanted}.0" in chunk.columns:  # the first part of a flattened list
            raise Refused(f"{file.name} has lists in {quoted(wanted)}; a node has one label.")
        columns = [*dict.fromkeys([*columns, *chunk.columns])]
        found = matching_columns(wanted, chunk.columns)
        if not found:  # in JSON Lines, later rows may still have the key
            continue
        column = found[0]
        file.check_lengths(chunk, column)
        for line, node, cell in zip(chunk.lines, ids, chunk.columns[column], strict=True):
            label = _label(prediction_sheet.unescaped(cell) if telltale else cell, classes_by_name)
            if label is None:
                continue
            earlier = labels.setdefault(node, label)
            if class_name(earlier) != class_name(label):
                cause = f"{quoted(node)} is {quoted(label)} here and {quoted(earlier)} above; keep one."
                raise file.error_at(line, cause)
    column = column or find_column(wanted, columns, file.name, "--label-column")
    if telltale and not labels:
        raise Refused(
            f"{file.name} is a sheet of predictions, and its column {quoted(column)} is empty. "
            "Write the right labels there; the model's own are never sent."
        )
    return LabelFile(column, bool(telltale), labels, [node for node in all_ids if node not in labels])


def _label(cell: str, classes_by_name: Mapping[str, Label]) -> Label | None:
    """Returns the graph's class that a cell spells, or else a new label, or None if the cell has no value."""
    text = cell.strip()
    composed = normalize("NFC", text)  # some systems write ö as an o and a combining diaeresis
    if composed in classes_by_name:
        return classes_by_name[composed]
    return None if text in MISSING else parse_label(text)
