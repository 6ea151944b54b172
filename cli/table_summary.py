"""Describes how each column of a checked table is read. `ocgl load` prints that before it sends anything."""

import shlex
from collections import Counter
from collections.abc import Iterator

from ocgl.cli.display import counted, short_list
from ocgl.schema.errors import quoted
from ocgl.streams.tables.column_names import matching_columns
from ocgl.streams.tables.roles import ColumnRole
from ocgl.streams.tables.table import Table

_FEATURES_SHOWN = 40  # about a screenful; the rest are counted by type
_NOTATIONS = {
    ",": " with a decimal comma",
    "day": ", day first",
    "month": ", month first",
    "milliseconds": " in milliseconds",
}


def summary_rows(table: Table) -> Iterator[tuple[str, str]]:
    """Yields a header, and then each column's name with its description."""
    yield "column", "read as"
    hidden = [name for name, role in table.roles.items() if role == ColumnRole.FEATURE][_FEATURES_SHOWN:]
    yield from ((name, _describe_column(table, name)) for name in table.roles if name not in hidden)
    if hidden:
        counts = Counter(table.features.types.get(name, "empty") for name in hidden)
        yield f"{len(hidden):,} more", ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    if table.options.kind:
        yield "(every row)", f"an entity of the kind {quoted(table.options.kind)}"
    if table.edge_file:
        yield " - ".join(table.edge_file.end_columns), f"the ends of {counted(table.edge_file.count, 'edge')}"
        if table.edge_file.link_types and table.edge_file.type_column:
            yield (
                table.edge_file.type_column,
                f"their types: {short_list(map(quoted, table.edge_file.link_types))}",
            )


def time_hint(table: Table) -> str | None:
    """Returns a hint if the rows are sent without times, although a feature could be their time."""
    types = table.features.types
    named = [name for name in matching_columns("time", types) if types[name] in ("number", "date")]
    likely = named or [name for name, kind in types.items() if kind == "date"]
    if table.options.time_column or table.options.kind or not likely:
        return None
    return (
        f"Hint: the rows have no time, so they all arrive now. If {quoted(likely[0])} says when each one happened, "
        f"pass --time-column {shlex.quote(likely[0])}, so that the model can learn from their history."
    )


def _describe_column(table: Table, name: str) -> str:
    role = table.roles[name]
    if role == ColumnRole.LABEL:
        counts = table.label_counts.most_common()
        labels = [f"{count:,} {quoted(label)}" for label, count in counts if label is not None]
        return f"label: {short_list(labels)}; {table.label_counts[None]:,} without"
    if role == ColumnRole.LINK:
        return f"link to nodes named {table.roles.links[name].prefix}VALUE"
    if lists := table.features.lists.get(name):
        kind = table.features.types.get(name, "empty")
        return f"vector of {counted(lists.width, 'number')}" if kind == "vector" else kind
    if name not in table.inference:
        return role
    description = _describe_type(table, name)
    return description if role == ColumnRole.FEATURE else f"{role}: {description}"


def _describe_type(table: Table, name: str) -> str:
    if name not in table.types:
        return "empty"
    column_type, inference = table.types[name], table.inference[name]
    notation_matters = inference.ambiguous or len(inference.candidates) == 1
    notation = _NOTATIONS.get(column_type.notation, "") if notation_matters else ""
    return f"{column_type.name}{notation}, such as {quoted(inference.example)}"
