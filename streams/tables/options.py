"""How a user's table is to be read: one definition for `load`, `replay` and `evaluate`."""

from dataclasses import dataclass, field
from typing import Any, Literal


def _option(text: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class TableOptions:
    id_column: str = _option("The column of the nodes' ids.", "id")
    label_column: str | None = _option("The column of the labels.  [default: label, if there is one]")
    time_column: str | None = _option("The column of the nodes' times: dates, or Unix seconds.")
    label_time_column: str | None = _option("The column of the times at which the labels became known.")
    vector_column: str | None = _option("A column of lists, to send as vectors in place of named features.")
    kind: str | None = _option("Mark every row as an entity of this kind, such as card.")
    kind_column: str | None = _option("The column of the rows' kinds, where only some are entities.")
    link: list[str] | None = _option("A column whose values link the rows that share them. Repeatable.")  # noqa: RUF009
    category: list[str] | None = _option("A column of codes that look like numbers. Repeatable.")  # noqa: RUF009
    ignore: list[str] | None = _option("A column to leave out. Repeatable.")  # noqa: RUF009
    edges: str | None = _option("A file with one edge a row.")
    source_column: str | None = _option("One end of an edge.  [default: source, src, from, or the first]")
    target_column: str | None = _option("The other end.  [default: target, dst, to, or the second]")
    decimal: Literal[".", ","] | None = _option("The decimal mark, where the file doesn't show it.")
    date_order: Literal["day", "month"] | None = _option("What comes first in 01/02/2024, likewise.")
    encoding: str = _option("The files' text encoding.  [default: utf-8]", "utf-8-sig")
