"""The user's options for reading a table. The command line derives its options and their help from them."""

from dataclasses import dataclass, field
from typing import Any, Literal


def _option(help_text: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": help_text})


@dataclass(frozen=True)
class TableOptions:
    """Says what a table's columns are for, and how to read cells that could be read in two ways.

    `ocgl load`, `replay`, `evaluate` and `demo` have one option for each field.
    """

    id_column: str = _option("The column with the nodes' ids.", "id")
    label_column: str | None = _option("The column with the labels.  [default: label, if there is one]")
    many_classes: bool = _option("The labels are classes, although they look like a quantity.", False)
    time_column: str | None = _option(
        "The column with the nodes' times, as dates or Unix seconds.  [default: time, beside a column label_time]"
    )
    label_time_column: str | None = _option(
        "The column with the times at which the labels became known.  [default: label_time, if there is one]"
    )
    vector_column: str | None = _option(
        "A column with lists of numbers, which are sent as vectors in place of named features."
    )
    kind: str | None = _option("Mark every row as an entity of this kind, such as card.")
    kind_column: str | None = _option("The column with each row's kind, if only some rows are entities.")
    link: list[str] | None = _option(  # noqa: RUF009
        "Link each row to the node COLUMN:VALUE. With COLUMN:PREFIX, as in rater:user, link it to PREFIX:VALUE. "
        "May be repeated."
    )
    text: list[str] | None = _option("Read this column as free text. May be repeated.")  # noqa: RUF009
    tags: list[str] | None = _option(  # noqa: RUF009
        "Read this column as tags that are separated by | or ; or a comma. May be repeated."
    )
    category: list[str] | None = _option(  # noqa: RUF009
        "Read this column as a category, even if it looks like numbers. May be repeated."
    )
    ignore: list[str] | None = _option("Leave this column out. May be repeated.")  # noqa: RUF009
    edges: str | None = _option("A second file, with one edge in each row.")
    source_column: str | None = _option(
        "The edge file's column with one end of each edge.  [default: source, src, from, or the first]"
    )
    target_column: str | None = _option(
        "The edge file's column with the other end.  [default: target, dst, to, or the second]"
    )
    type_column: str | None = _option(
        "The edge file's column with each edge's type.  [default: type, if there is one]"
    )
    sheet: str | None = _option("The workbook's sheet to read.  [default: the one that has the ids]")
    edge_sheet: str | None = _option("The sheet to read, if the edge file is a workbook.")
    decimal: Literal[".", ","] | None = _option("The decimal mark, if the file's numbers leave it open.")
    date_order: Literal["day", "month"] | None = _option(
        "What comes first in a date such as 01/02/2024, if the file's dates leave it open."
    )
    # This codec is UTF-8 that also drops a byte-order mark.
    encoding: str = _option("The text encoding.  [default: utf-8]", "utf-8-sig")
