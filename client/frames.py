"""`Frame`, which gives the columns of a pandas, polars or Arrow table as plain lists.

narwhals hides the differences between those libraries. It is imported only when a frame comes, so that the client
starts quickly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from ocgl.schema.errors import Refused, quoted

_EXACT_IN_FLOAT32 = 2**24  # a float32 holds every integer below this exactly


@dataclass(frozen=True)
class Frame:
    """A user's data frame. The verbs read it one column at a time."""

    table: Any  # a narwhals DataFrame
    codes_as_numbers: frozenset[Any] = frozenset()  # the categorical columns that a graph stores as numbers

    def __len__(self) -> int:
        return len(self.table)

    @property
    def names(self) -> list[Any]:
        """The names of the columns. In pandas they need not be strings."""
        return self.table.columns

    @property
    def is_numbered(self) -> bool:
        """Whether the columns have only numbers for names, as in `pandas.DataFrame(matrix)`."""
        return all(isinstance(name, int) for name in self.names)

    @property
    def categorical(self) -> set[Any]:
        """The names of the columns that are declared to hold categories."""
        import narwhals as nw

        return {name for name, dtype in self.table.schema.items() if dtype in (nw.Categorical, nw.Enum)}

    def column(self, name: Any) -> list[Any]:
        """Return a column's values. A float32 gets its shortest digits, as in a file: 0.1, not 0.100000001."""
        import narwhals as nw

        series = self.table.get_column(name)
        dtype = series.dtype
        if dtype == nw.Datetime and series.implementation.is_pyarrow():
            return list(series.to_numpy())  # Arrow can't put nanoseconds in a list unless pandas is installed
        values = series.to_list()
        if dtype == nw.Float32:
            return shortest_digits(
                np.array([value if isinstance(value, float) else None for value in values], "f4")
            )
        if getattr(dtype, "inner", None) == nw.Float32:
            return [
                shortest_digits(np.array(row, "f4")) if isinstance(row, list | np.ndarray) else None
                for row in values
            ]
        return values

    def keys(self, name: Any) -> list[Any]:
        """Return a column of ids, or of values that become ids. It is refused if it has lost digits as float32."""
        import narwhals as nw

        series = self.table.get_column(name)
        if series.dtype == nw.Float32 and (series.abs() >= _EXACT_IN_FLOAT32).any():
            raise Refused(
                f"The ids in the column {quoted(name)} have lost digits, since they are stored as float32; "
                "read them as strings or integers."
            )
        return series.to_list()

    def ids(self) -> Any:
        """Return the column `id` or the named index. An index without a name is usually just row numbers."""
        import narwhals as nw

        if "id" in self.names:
            return self.keys("id")
        index = nw.maybe_get_index(self.table)
        if index is None or index.name is None:
            raise Refused("A data frame needs a column named id, or a named index: use frame.set_index(...).")
        return index

    def matrix(self, names: list[Any]) -> np.ndarray:
        """Return these columns, in this order, as one array."""
        return self.table[:, [self.names.index(name) for name in names]].to_numpy()


def shortest_digits(array: np.ndarray) -> list[Any]:
    """Return an array as lists of the shortest decimals that its type reads back exactly, with None for NaN."""
    return orjson.loads(orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY))


def is_frame(value: Any) -> bool:
    """Whether a value is a data frame. Its class is asked, because a lazy frame does work to list its columns."""
    return isinstance(value, Frame) or hasattr(type(value), "columns")


def as_frame(value: Any) -> Frame | None:
    """Return a data frame as a `Frame`, or None for any other value. A lazy frame is computed."""
    if isinstance(value, Frame):
        return value
    if not is_frame(value):
        return None
    import narwhals as nw

    try:
        table = nw.from_native(value, pass_through=True)
    except nw.exceptions.DuplicateError:
        names = list(getattr(value, "column_names", value.columns))
        twice = next(name for name in names if names.count(name) > 1)
        raise Refused(f"The data frame has two columns {quoted(twice)}; rename or drop one.") from None
    if isinstance(table, nw.LazyFrame):
        return Frame(table.collect())
    if isinstance(table, nw.DataFrame):
        return Frame(table)
    if hasattr(value, "__arrow_c_stream__"):  # such as Arrow's RecordBatch
        return Frame(nw.from_arrow(value, backend="pyarrow"))
    raise Refused(f"A {type(value).__name__} can't be read; convert it to a pandas, polars or Arrow table.")


def as_node_frame(value: Any) -> Frame | None:
    """Like `as_frame`, but one row of a pandas frame, as in `frame.iloc[0]`, is a frame too.

    pandas gives a row as a series whose index is the columns' names, and whose name is the row's index value.
    """
    if not hasattr(value, "iloc") or is_frame(value):
        return as_frame(value)
    if value.index.name is not None or value.index.inferred_type != "string":
        return None
    if "id" in value.index:
        return as_frame(value.to_frame().T)
    if value.name is None or str(value.name).lower().endswith("id"):
        return None
    could_be_ids = value.dtype.kind in "iu" or all(isinstance(cell, str) for cell in value)
    if could_be_ids or not isinstance(value.name, str):  # a number may be an id or just the row's position
        raise Refused(
            "This series may be one row of a frame, or a column of ids; pass frame.iloc[[0]] for a row, "
            "or series.tolist() for ids."
        )
    return as_frame(value.to_frame().T.rename_axis("id"))
