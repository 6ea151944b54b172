"""Defines `Result`, which `evaluate` returns, and writes its table as text, HTML, a frame, CSV and LaTeX."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
import narwhals as nw

from ocgl.evaluation import latex, report
from ocgl.evaluation.figures import STYLE, Figure
from ocgl.evaluation.replay_tables import TextTable
from ocgl.evaluation.report import Plot
from ocgl.schema.errors import printable
from ocgl.streams.tables.prediction_sheet import escaped, writer

File = str | PathLike[str]
Columns = Mapping[str, Sequence[Any]]

# How every CSV table starts, so that an earlier one can be told from a user's own file.
CSV_OPENING = "learner,dataset,"


class Result(ABC):
    """The scores of an evaluation. It shows as a table in a notebook and in `print`.

    Each method that takes a `path` writes that file. Without one, it returns the text.

    Attributes:
        rows: A dict for each learner, with its scores in percent and its `settings`.
    """

    rows: list[dict[str, Any]]

    def to_frame(self, backend: Any = "pandas") -> Any:
        """Returns the table's numbers, unrounded, as a frame of the `backend` "pandas", "polars" or "pyarrow"."""
        return as_frame(self._columns(), backend)

    def to_csv(self, path: File | None = None) -> str | None:
        """Gives the same columns as `to_frame`, as CSV that is safe to open in a spreadsheet."""
        return written(as_csv(self._columns()), path)

    def to_latex(self, path: File | None = None) -> str | None:
        """Gives the table as a `tabular` environment, which needs no package. A comment above it has the caption."""
        return written(latex.tabular(self._paper_table()), path)

    def to_html(self, path: File | None = None) -> str | None:
        """Gives the report: one page with the tables, what their scores mean, and the figures."""
        title = f"ocgl evaluate: {self._columns()['dataset'][0]}"
        return written(report.page(title, self._tables(), self._terms(), self._styled_plots()), path)

    def figures(self) -> dict[str, Figure]:
        """Returns the report's figures by their headings. They are Matplotlib's, so `savefig` writes one."""
        return {plot.title: plot.figure for plot in self._styled_plots()}

    def __repr__(self) -> str:
        return "\n\n".join(map(_aligned, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(report.html_table, self._tables()))

    def _paper_table(self) -> TextTable:
        """Returns the table of scores with a line for each learner."""
        return self._tables()[0]

    def _styled_plots(self) -> list[Plot]:
        with matplotlib.rc_context(STYLE):
            return list(self._plots())

    @abstractmethod
    def _columns(self) -> Columns:
        """Returns the table's values by column, starting with `learner` and `dataset`."""

    @abstractmethod
    def _tables(self) -> list[TextTable]:
        """Returns the table of scores, followed by any others."""

    @abstractmethod
    def _terms(self) -> dict[str, str]:
        """Returns the meaning of each score in the first table."""

    @abstractmethod
    def _plots(self) -> Iterator[Plot]:
        """Draws the figures."""


def as_frame(columns: Columns, backend: Any) -> Any:
    """Returns columns as a data frame of the library `backend`."""
    return nw.from_dict(columns, backend=backend).to_native()


def as_csv(columns: Columns) -> str:
    """Returns columns as CSV, in which a spreadsheet takes no text for a formula."""
    file = io.StringIO()
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    writer(file).writerows(map(escaped, line) for line in lines)
    return file.getvalue()


def written(text: str, path: File | None) -> str | None:
    """Writes the text to the file, or returns it if there is none."""
    if path is None:
        return text
    Path(path).write_text(text, "utf-8", newline="")
    return None


def _aligned(table: TextTable) -> str:
    lines = [list(map(printable, line)) for line in table.lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in lines
    ]
    return "\n".join([*aligned, printable(table.caption)])
