"""Reads only the labels of a file: those of an ordinary table, or the corrections on a sheet of predictions."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from math import inf, isnan, nan
from typing import NamedTuple

from ocgl.schema import values
from ocgl.schema.errors import quoted
from ocgl.schema.labels import Label, class_name
from ocgl.streams.tables import prediction_sheet
from ocgl.streams.tables.cells import LETTERS, MISSING, parse_each, parse_label, parse_number
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.column_names import find_column, loose_name, matching_columns
from ocgl.streams.tables.label_checks import refuse_quantity
from ocgl.streams.tables.prediction_sheet import CONFIDENCE, CORRECTION, PREDICTED
from ocgl.streams.tables.roles import ColumnRole
from ocgl.streams.tables.table import Table


class Guess(NamedTuple):
    """What a row of a sheet of predictions has in the model's own columns."""

    label: Label
    confidence: float  # NaN if the sheet has lost it


@dataclass(frozen=True)
class LabelFile:
    """What `read_labels` found in a file, for `ocgl label` to send."""

    column: str  # the one that the labels came from
    is_sheet: bool  # whether the file is a sheet of predictions
    labels: dict[str, Label]  # by id
    unlabelled: list[str]  # the ids that have no label in any of their rows
    times: dict[str, float]  # by id, of the labels and the empty cells that have one
    guesses: dict[str, Guess]  # by id, of a sheet's rows
    first_lines: dict[str, int]  # by class, the line on which it first occurs


class LabelReader:
    """Reads cells as labels. A cell that spells one of the graph's classes is that class, even `NA` or `1.0`."""

    def __init__(self, classes: Sequence[Label]) -> None:
        self._classes = {values.normalized(class_name(label)): label for label in classes}

    def label(self, cell: str, missing: Container[str] = MISSING) -> Label | None:
        """Returns the graph's class that a cell spells, or else a new label, or None if the cell has no value."""
        text = cell.strip()
        composed = values.normalized(text)
        if composed in LETTERS and composed not in self._classes:
            return self._classes.get(class_name(LETTERS[composed]), composed)
        if composed in self._classes:
            return self._classes[composed]
        return None if text in missing else parse_label(text)


def read_labels(table: Table, classes: Sequence[Label], may_be_sheet: bool = True) -> LabelFile:
    """Reads and checks a table's ids, labels and label times. Its other columns may hold anything.

    `classes` are the graph's. Of an id's labels with different times, the latest stands.
    Without `may_be_sheet`, the file is an ordinary table whatever its header looks like.
    """
    file, columns = table.file, table.column_names()
    telltale = prediction_sheet.telltale_column(columns, classes) if may_be_sheet else None
    wanted = table.options.label_column or "label"
    # On a sheet, the corrections take the place of the predictions. Any other named column is read as it is.
    if telltale and loose_name(wanted) == PREDICTED:
        if not matching_columns(CORRECTION, columns):
            raise prediction_sheet.refusal(file.name, telltale)
        wanted = CORRECTION

    table.check_label_times()
    reader = LabelReader(classes)
    times: dict[str, float] = {}
    labels: dict[str, Label] = {}
    guesses: dict[str, Guess] = {}
    first_lines: dict[str, int] = {}
    all_ids: dict[str, None] = {}  # an ordered set
    column = None
    for chunk in table.chunks():
        ids = [prediction_sheet.unescaped(cell) if telltale else cell for cell in table.ids(chunk)]
        all_ids |= dict.fromkeys(ids)
        table.refuse_nested(chunk, wanted, "label")
        columns = [*dict.fromkeys([*columns, *chunk.columns])]
        found = matching_columns(wanted, chunk.columns)
        if not found:  # in JSON Lines, later rows may still have the key
            continue
        column = found[0]
        file.check_lengths(chunk, column)
        if telltale:
            guesses.update(_guesses(chunk, ids, reader))
        cells, known_at = chunk.columns[column], table.times(chunk, ColumnRole.LABEL_TIME).tolist()
        for line, node, cell, time in zip(chunk.lines, ids, cells, known_at, strict=True):
            label = reader.label(
                prediction_sheet.unescaped(cell) if telltale else cell, chunk.missing(column)
            )
            if label is None:
                if node not in labels and not isnan(time):
                    times[node] = time
                continue
            first_lines.setdefault(class_name(label), line)
            if node in labels and time < times.get(node, -inf):
                continue
            if node not in labels or time > times.get(node, inf):
                labels[node] = label
                times.pop(node, None)
                if not isnan(time):
                    times[node] = time
            earlier = labels[node]
            if class_name(earlier) != class_name(label):
                cause = f"{quoted(node)} is {quoted(label)} here and {quoted(earlier)} above; keep one."
                raise file.error_at(line, cause)
    column = column or find_column(wanted, columns, file.name, "--label-column")
    if not table.options.many_classes:
        refuse_quantity(column, Counter(labels.values()), classes)
    unlabelled = [node for node in all_ids if node not in labels]
    return LabelFile(column, bool(telltale), labels, unlabelled, times, guesses, first_lines)


def _guesses(chunk: Chunk, ids: list[str], reader: LabelReader) -> Iterator[tuple[str, Guess]]:
    """Yields the id and the prediction of each row of a sheet that has one."""
    labels, confidences = (
        next((chunk.columns[found] for found in matching_columns(name, chunk.columns)), [""] * len(ids))
        for name in (PREDICTED, CONFIDENCE)
    )
    # A spreadsheet may have saved them as 0,93 or as 93%. None is large enough to have grouped digits.
    numbers = parse_each(lambda text: parse_number(text.replace(",", "."), "."), confidences)
    for node, cell, number in zip(ids, labels, numbers, strict=True):
        if (label := reader.label(prediction_sheet.unescaped(cell))) is not None:
            yield node, Guess(label, nan if number is None else number)
