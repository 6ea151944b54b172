"""Turns a data frame, or ids with columns of links and text, into nodes as the HTTP API takes them.

Those are then checked and encoded as a JSON request's are, so a frame stores what the same JSON stores.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from ocgl.client.columns import as_json, as_list, id_column, id_list, label_column, one_each
from ocgl.client.frames import Frame
from ocgl.schema import values
from ocgl.schema.errors import Refused, quoted

Columns = Mapping[Any, Sequence[Any]]  # for each name, one value for each node

# The columns that are fields of a node. All the others are named features, unless an option names them.
_FIELDS = ("id", "features", "neighbors", "label", "time", "label_time")
# The columns that a frame of predictions has beside the id and the label.
_PREDICTION_FIELDS = {"confidence", "top", "error", "explanation", "correction"}
_NAMES_SHOWN = 10  # of a frame's columns in a refusal, which is enough to recognise the frame


def as_dicts(nodes: list[Any]) -> list[Any]:
    """Return a list of dicts as it is, and a list of ids as dicts."""
    return nodes if nodes and isinstance(nodes[0], Mapping) else [{"id": node} for node in id_column(nodes)]


def with_columns(nodes: list[Any], links: Any, text: Any) -> list[Any]:
    """Return the nodes with more links and texts, given as a column for each link type and each text's name."""
    for field, columns, read in (("links", links, id_list), ("text", text, _text)):
        if not isinstance(columns, Mapping | None):
            raise Refused(
                f"{field} names columns only if you pass a frame; otherwise it is a dict that has, under each "
                "name, one value for each node."
            )
        if columns and field == "links" and len(nodes) == 1:  # all of a flat list is this one node's
            columns = {
                name: column if len(as_list(column)) == 1 else [column] for name, column in columns.items()
            }
        if columns:
            cells = {
                name: list(map(read, one_each(as_list(column), len(nodes), f"values in {field}")))
                for name, column in columns.items()
            }
            added = (
                {name: value for name, value in row.items() if value} for row in _rows(cells, len(nodes))
            )
            nodes = [
                {**node, field: {**(node.get(field) or {}), **more}}
                for node, more in zip(nodes, added, strict=True)
            ]
    return nodes


def _text(cell: Any) -> Any:
    """Return a cell of a text column. A number there is read as its digits, as it is in a file."""
    value = values.plain(cell)
    return str(value) if isinstance(value, int | float) else value


def from_frames(
    nodes: Frame | list[Any], features: Frame | None, links: Any, text: Any, taken: Collection[str]
) -> list[Any]:
    """Return the nodes as dicts, if they, their features or both are a frame.

    `links` and `text` name columns. Like the columns that are `taken` for another use, those are no features.
    """
    frames = [frame for frame in (features, nodes) if isinstance(frame, Frame)]
    targets, texts = _link_targets(links), _column_names(text, "text")
    link_columns = {
        name: _link_column(_frame_with(name, frames, "links"), name, target)
        for name, target in targets.items()
    }
    text_columns = {name: _frame_with(name, frames, "text").column(name) for name in texts}
    used = {*targets, *texts, *taken}
    dicts = _frame_nodes(nodes, used) if isinstance(nodes, Frame) else as_dicts(nodes)
    if features is not None:
        rows = _feature_rows(features, [name for name in features.names if name not in used])
        one_each(rows, len(dicts), "rows of features")
        dicts = [{**node, "features": row} for node, row in zip(dicts, rows, strict=True)]
    return with_columns(dicts, link_columns, text_columns)


def _frame_nodes(frame: Frame, used: Collection[Any]) -> list[dict[str, Any]]:
    """Return each row of a frame as a node, without the `used` columns among its features."""
    refuse_predictions(frame)
    names = [name for name in frame.names if name not in _FIELDS and name not in used]
    if names and "features" in frame.names:
        raise Refused(f"A data frame with a features column can't have others, such as {quoted(names[0])}.")
    fields: dict[str, Sequence[Any]] = {"id": id_column(frame)}
    if names or "features" in frame.names:
        fields["features"] = _feature_rows(frame, names) if names else frame.column("features")
    if "neighbors" in frame.names:
        fields["neighbors"] = list(map(id_list, frame.keys("neighbors")))
    if "label" in frame.names:
        fields["label"] = label_column(frame.column("label"), len(frame))
    for name in {"time", "label_time"}.intersection(frame.names):
        fields[name] = list(map(values.seconds, frame.column(name)))
    return _rows(fields, len(frame))


def refuse_predictions(frame: Frame) -> None:
    """Refuse a frame that was made of a reply's predictions, whose labels are only the model's guesses."""
    others = [str(name) for name in frame.names if name not in _FIELDS]
    only_predictions = all(
        name in _PREDICTION_FIELDS or name.startswith("probability_of_") for name in others
    )
    if "label" in frame.names and "confidence" in others and only_predictions:
        raise Refused(
            "This frame holds predictions, which would replace what is stored about the nodes; "
            "send the labels that you have checked with label(ids, labels)."
        )


def _feature_rows(frame: Frame, names: list[Any]) -> list[dict[str, Any]]:
    """Return each row's values in these columns, by name."""
    categorical = frame.categorical - frame.codes_as_numbers
    columns: dict[str, Sequence[Any]] = {}
    for name in names:
        cells = frame.column(name)
        columns |= _flattened(str(name), list(map(_category, cells)) if name in categorical else cells)
    for name, column in columns.items():
        _check_type(name, column)
    return _rows(columns, len(frame))


def _check_type(name: str, column: Sequence[Any]) -> None:
    """Refuse, by its name, a column whose first value is of a type that no feature has, such as a duration."""
    try:
        as_json(next((cell for cell in column if cell is not None), None))
    except Refused as refusal:
        raise Refused(f"{refusal.detail[:-1]}; convert or drop the column {quoted(name)}.") from None


def _category(cell: Any) -> Any:
    """Return a cell of a categorical column as a string, so that a code such as 102 is not read as a number."""
    try:
        value = values.plain(cell)
    except Refused:  # such as an interval from `pandas.cut`
        return str(cell)
    return value if isinstance(value, str | bool | datetime | None) else str(value)


def _flattened(name: str, cells: list[Any]) -> Columns:
    """Return a column of structs as a column for each member, named like `address.city`, and any other as it is."""
    if dict not in set(map(type, cells)):
        return {name: cells}
    if not all(isinstance(cell, dict) or values.plain(cell) is None for cell in cells):
        raise Refused(f"The column {quoted(name)} mixes dicts with other values; give it one type.")
    rows = [cell if isinstance(cell, dict) else {} for cell in cells]
    columns: dict[str, Sequence[Any]] = {}
    for member in dict.fromkeys(member for row in rows for member in row):
        columns |= _flattened(f"{name}.{member}", [row.get(member) for row in rows])
    return columns


def _rows(columns: Columns, count: int) -> list[dict[str, Any]]:
    """Return `count` dicts, each with one value of every column."""
    if not columns:
        return [{} for _ in range(count)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _link_targets(links: Any) -> dict[Any, str]:
    """Return, for each column that `links` names, what comes before the colon in the ids that it points at."""
    if not isinstance(links, Mapping):
        return {name: str(name) for name in _column_names(links, "links")}
    if not all(isinstance(target, str) and target for target in links.values()):
        raise Refused('For a frame, links names its columns, as in ["card"] or {"rater": "user"}.')
    return dict(links)


def _column_names(names: Any, option: str) -> list[Any]:
    """Return the names that an option gives: none, one or several."""
    listed = [] if names is None else [names] if isinstance(names, Mapping) else as_list(names)
    if not all(isinstance(name, str | int) for name in listed):
        raise Refused(f"For a frame, {option} names its columns; pass a list of their names.")
    return listed


def _frame_with(name: Any, frames: list[Frame], option: str) -> Frame:
    """Return the first of the frames that has the column that an option names."""
    for frame in frames:
        if name in frame.names:
            return frame
    some = ", ".join(map(quoted, frames[0].names[:_NAMES_SHOWN]))
    raise Refused(f"{option} names the column {quoted(name)}, which the frame doesn't have; it has {some}.")


def _link_column(frame: Frame, name: Any, target: str) -> list[list[str]]:
    """Return the ids that each cell of a link column points at: `card:9` for the value 9 and the target `card`."""
    try:
        cells = list(map(id_list, frame.keys(name)))
    except Refused as refusal:
        raise Refused(
            f"The link column {quoted(name)}: {refusal.detail[0].lower()}{refusal.detail[1:]}"
        ) from None
    return [[f"{target}:{values.without_zero_fraction(value)}" for value in cell] for cell in cells]
