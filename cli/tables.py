"""What the commands say about a user's table: how it reads, and what seems amiss."""

import gc
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from ocgl.cli.display import note, progress, some
from ocgl.schema.errors import quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.schema.labels import Label
    from ocgl.streams.tables.table import Table

_FEATURES_SHOWN, _TWINS_SHOWN = 40, 5
_STYLES = {",": " with a decimal comma", "day": ", day first", "month": ", month first"}


def checked_table(
    path: str,
    reading: TableOptions,
    types: Mapping[str, str] | None = None,
    classes: Iterable["Label"] | None = None,
) -> "Table":
    """
    Opens a table and checks every row. `types` and `classes` are those of the graph that it is for.
    If `classes` are given, even none, a sheet of predictions is refused.
    """
    from ocgl.streams.tables.sheets import prediction_column
    from ocgl.streams.tables.table import Table

    gc.set_threshold(100_000)  # rows hold no cycles, and looking for them takes a quarter of the time
    table = Table(path, reading, types)
    if classes is not None and (
        sign := prediction_column(table.column_names(), classes, reading.label_column)
    ):
        raise table.sheet_refusal(sign)
    with progress("Checking") as advance:
        table.check(advance)
    return table


def described(table: "Table") -> Iterator[tuple[str, str]]:
    """A line for each column."""
    yield "column", "read as"
    rest = [name for name, role in table.roles.items() if role == "feature"][_FEATURES_SHOWN:]
    yield from ((name, _reading(table, name)) for name in table.roles if name not in rest)
    if rest:
        kinds = Counter(table.columns[name].kind if name in table.columns else "empty" for name in rest)
        yield f"{len(rest):,} more", ", ".join(f"{kind}: {count:,}" for kind, count in kinds.items())
    if table.reading.kind:
        yield "(every row)", f"an entity of the kind {quoted(table.reading.kind)}"
    if table.edge_file:
        yield " - ".join(table.edge_file.ends), f"the ends of {table.edge_file.count:,} edges"


def _reading(table: "Table", name: str) -> str:
    role = table.roles[name]
    if role == "label":
        counts = table.labels.most_common()
        labels = [f"{count:,} {quoted(label)}" for label, count in counts if label is not None]
        return f"label: {some(labels)}; {table.labels[None]:,} without"
    if role == "link":
        return f"link to nodes named {table.roles.link_prefix(name)}VALUE"
    if name not in table.guesses:
        return role
    kind = "empty"
    if column := table.columns.get(name):
        guess = table.guesses[name]
        style = _STYLES.get(column.style, "") if guess.dispute or len(guess.fitting) == 1 else ""
        unit = " (sent as Unix seconds)" if column.kind == "date" and role == "feature" else ""
        kind = f"{column.kind}{style}{unit}, such as {quoted(guess.example)}"
    return kind if role == "feature" else f"{role}: {kind}"


def warn(table: "Table", classes: Iterable[object] = (), graph: str = "GRAPH") -> None:
    """Of what is read as it is written, but is seldom meant so. `classes` are the graph's."""
    if table.warning:
        note(f"Warning: {table.warning}")
    twins = list(_twins([*classes, *(label for label, _ in table.labels.most_common())]))
    for label, first in twins[:_TWINS_SHOWN]:
        command = shlex.join(["ocgl", "graphs", "rename-class", graph, label, first])
        note(
            f"Warning: {quoted(label)} and {quoted(first)} are two classes. "
            f"If they mean one, fix the file, or after loading run: {command}"
        )
    if rest := twins[_TWINS_SHOWN:]:
        note(f"Warning: {len(rest):,} more labels look like another.")


def _twins(labels: list[object]) -> Iterator[tuple[str, str]]:
    """Each label that looks like an earlier one, with that one."""
    firsts: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if isinstance(label, str):
            look = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
            if firsts.setdefault(look, label) != label:
                yield label, firsts[look]
