"""Opens the table that a user hands to the evaluator or to a replay, whether it is a file or a data frame."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import narwhals as nw
from narwhals.dependencies import is_into_dataframe

from ocgl.evaluation.progress import Progress
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.datasets.loading import is_table
from ocgl.streams.tables.column_names import matching_columns
from ocgl.streams.tables.likely_mistakes import likely_mistakes
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table import Table


def is_own_table(data: Any) -> bool:
    """Whether the data is a user's table, as opposed to a graph for the papers' protocols."""
    return is_table(data) if isinstance(data, str) else is_into_dataframe(data)


def open_table(path: str, options: TableOptions, order: str | None, progress: Progress) -> Table:
    """Returns a checked table for a replay in this order, and warns of what is valid in it but seldom meant."""
    _require_time_order(options, order)
    table = Table(path, options)
    _require_time_order(table.options, order)  # the file's header may have named the column
    with progress("Checking", None) as advance:
        table.check(advance)
    for mistake in likely_mistakes(table):
        warnings.warn(mistake, stacklevel=1)
    return table


def _require_time_order(options: TableOptions, order: str | None) -> None:
    if options.label_time_column and order not in (None, "time"):
        raise Refused(
            f"With --order {order}, labels can't wait for their times; "
            f"use --order time, or give {quoted(options.label_time_column)} to --ignore and to no other option."
        )


@contextmanager
def as_files(data: Any, options: TableOptions) -> Iterator[tuple[str, TableOptions]]:
    """Yields the path and the options of a table of which the rows, the edges or both may be data frames.

    A frame goes through a temporary Parquet file, so that it is checked and read exactly as a file is. As in the
    clients, a named index can hold the ids, and a categorical column is a category.
    """
    with TemporaryDirectory(prefix="ocgl-") as folder:
        try:
            if is_into_dataframe(data):
                frame = nw.from_native(data, eager_only=True)
                index = nw.maybe_get_index(frame)
                if index is not None and index.name is not None and index.name not in frame.columns:
                    data = data.reset_index()
                    if not matching_columns(options.id_column, list(map(str, frame.columns))):
                        options = replace(options, id_column=str(index.name))
                typed = {*(options.text or ()), *(options.tags or ())}
                kinds = frame.schema.items()
                codes = [str(name) for name, kind in kinds if kind in (nw.Categorical, nw.Enum)]
                categories = [*(options.category or ()), *(name for name in codes if name not in typed)]
                data, options = _saved(data, Path(folder, "frame")), replace(options, category=categories)
            if is_into_dataframe(options.edges):
                options = replace(options, edges=_saved(options.edges, Path(folder, "edges")))
            yield data, options
        except nw.exceptions.DuplicateError:
            raise Refused("The data frame has two columns of one name; rename or drop one.") from None
        except Refused as refusal:
            raise Refused(refusal.detail.replace(f"{folder}/", "the ")) from None


def _saved(frame: Any, path: Path) -> str:
    import duckdb

    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.register("frame", frame).table("frame").write_parquet(str(path))
    except duckdb.Error as error:
        raise Refused(f"Can't read {path}: {str(error).splitlines()[0]}") from None
    return str(path)
