"""Any table stores the same nodes, whether it comes as a file, as a data frame or as JSON over HTTP.

A table is drawn as Python values. Each way in writes those values as its users' tools do, and declares only what its
format can't: a CSV file needs `--category` for a code such as 102, and a frame doesn't. What every way has stored is
then compared with the nodes that `expected` works out, without any of the product's code.
"""

import csv
import json
import math
import unicodedata
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from ocgl.cli.main import app
from ocgl.client import Client

START = datetime(2024, 1, 1)
COMMAND = typer.main.get_command(app)


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # a key of `ARROW_TYPES`
    cells: list[Any]  # None is a missing value


ARROW_TYPES = {
    "id": pa.string(),
    "number": pa.float64(),
    "count": pa.int64(),
    "boolean": pa.bool_(),
    "category": pa.string(),
    "code": pa.int64(),  # a category whose values are whole numbers
    "date": pa.timestamp("us"),
    "tags": pa.list_(pa.string()),
    "vector": pa.list_(pa.float64()),
    "text": pa.string(),
    "link": None,  # strings or whole numbers
    "label": None,  # strings, whole numbers or booleans
    "time": pa.timestamp("us"),
    "label_time": pa.timestamp("us"),
}
STORED_TYPES = {"count": "number", "code": "category"}  # the others have the same names in a graph
FEATURE_TYPES = ("number", "count", "boolean", "category", "code", "date", "tags", "vector")

# Drawing tables.

SPELLINGS = ["Malmö", "Malmo\u0308", "Malmö\u00a0", " Malmö", "New York", "東京", "ไทย", "a/b", 'the "best"']
LETTERS = st.characters(categories=["L", "Mn", "Nd"], max_codepoint=0x9FFF)
# A made-up word starts with a letter that no marker of a missing value or of a boolean starts with.
WORDS = st.sampled_from(SPELLINGS) | st.text(LETTERS, max_size=6).map("w{}".format)
DECIMALS = st.builds(
    lambda digits, places: digits / 10**places, st.integers(-(10**9), 10**9), st.integers(0, 6)
)
MOMENTS = st.integers(0, 10**7).map(lambda seconds: START + timedelta(seconds=seconds))
DAYS = st.integers(-30_000, 5_000).map(lambda days: START + timedelta(days=days))
PROSE = st.text(
    st.characters(categories=["L", "M", "N", "P", "S", "Zs"], include_characters="\n\t"), max_size=20
)
CELLS = {
    "number": DECIMALS | st.sampled_from([1e-7, 1.234, 2.5e20, math.inf, -math.inf, math.nan]),
    "count": st.integers(-(10**12), 10**12),
    "boolean": st.booleans(),
    "category": WORDS | st.sampled_from(["102", "007", "1e5", "1.5", "true", "2024-01-05", "x, y"]),
    "code": st.integers(0, 10**6),
    "date": MOMENTS | DAYS,
    "tags": st.lists(WORDS | st.sampled_from(["7", "007"]), max_size=4),
    "vector": st.lists(DECIMALS, min_size=3, max_size=3),
    "text": st.builds("{}{}{}".format, PROSE, WORDS, PROSE),
}
IDS = WORDS.filter(lambda word: word == word.strip()) | st.sampled_from(["7", "007", "1e5", "NA"])
LINKS = st.sampled_from(
    [st.integers(0, 3), st.integers(10**13, 10**14), st.sampled_from(["c1", "007", "é", "e\u0301"])]
)
LABELS = st.sampled_from([WORDS, st.integers(-1, 3), st.booleans()])


@st.composite
def tables(draw):
    ids = draw(st.lists(IDS, min_size=2, max_size=8, unique=True))

    def cells(values):
        return draw(st.lists(values, min_size=len(ids), max_size=len(ids)))

    def with_gaps(values):
        return [
            None if gap == 3 else cell
            for gap, cell in zip(cells(st.integers(0, 3)), cells(values), strict=True)
        ]

    # Every table has every type of column, since drawing one costs far less than making a graph for each way.
    columns = [Column("id", "id", ids)]
    columns += [Column(f"My {name}", name, with_gaps(values)) for name, values in CELLS.items()]
    columns += [Column(name, "link", with_gaps(draw(LINKS))) for name in ("card", "buyer", "seller")]
    labels, times, delays = with_gaps(draw(LABELS)), cells(MOMENTS), with_gaps(st.integers(1, 10**7))
    label_times = [
        None if label is None or delay is None else time + timedelta(seconds=delay)
        for label, time, delay in zip(labels, times, delays, strict=True)
    ]
    return [
        *columns,
        Column("label", "label", labels),
        Column("time", "time", times),
        Column("label_time", "label_time", label_times),
    ]


# A buyer and a seller are both users, so two types of link may join one pair of nodes.
PREFIXES = {"card": "card", "buyer": "user", "seller": "user"}


def names(table, *types):
    return [column.name for column in table if column.type in types]


def rows(table, written):
    """Returns each row as a dict of `written(column, cell)`, with None for a missing value."""
    columns = [[None if cell is None else written(column, cell) for cell in column.cells] for column in table]
    return [dict(zip(names(table, *ARROW_TYPES), row, strict=True)) for row in zip(*columns, strict=True)]


def gathered(table, row, *types):
    return {name: row[name] for name in names(table, *types) if row[name] is not None}


# What a graph should hold.


def compared(text):
    return unicodedata.normalize("NFC", text).strip()


def meaning(column, cell):
    match column.type:
        case "number":
            return cell if math.isfinite(cell) else None
        case "category" | "code":
            return compared(str(cell))
        case "date" | "time" | "label_time":
            return cell.replace(tzinfo=UTC).timestamp()
        case "tags":
            return sorted(set(map(compared, cell))) or None
        case "link":
            return [f"{PREFIXES[column.name]}:{cell}"]
        case "label" if isinstance(cell, str):
            return compared(cell)
    return cell


def expected(table):
    facts, meant = {}, rows(table, meaning)
    for row in meant:
        node = {
            "features": gathered(table, row, *FEATURE_TYPES),
            "text": gathered(table, row, "text"),
            "links": gathered(table, row, "link"),
        }
        facts |= flattened(row["id"], node | gathered(table, row, "label", "time", "label_time"))
    for column in table:
        if column.type in CELLS and any(row[column.name] is not None for row in meant):
            facts["type of", column.name] = STORED_TYPES.get(column.type, column.type)
    return facts


def stored(client, table):
    facts = {("type of", name): type_ for name, type_ in (client.status()["features"] or {}).items()}
    for row in rows(table, meaning):
        node = client.node(row["id"])
        if (
            row["label_time"] is None and node["label_time"] is not None
        ):  # by default, just after the node's time
            assert node.pop("label_time") == pytest.approx(row["time"], rel=0, abs=1)
        fields = ("features", "text", "links", "label", "time", "label_time")
        facts |= flattened(row["id"], {field: node.get(field) for field in fields})
    return facts


def flattened(node_id, node):
    """Returns one entry for each value, so that a failure names the node and the column."""
    facts = {}
    for field, value in node.items():
        for name, part in value.items() if isinstance(value, dict) else [("", value)]:
            if part is not None:
                facts[node_id, field, name] = (
                    (part, "boolean") if isinstance(part, bool) else part
                )  # since True == 1
    return facts


# Files, through `ocgl load`.


def as_cell(column, cell):
    """Returns a value as a CSV file or a workbook has it, where a cell can't be a list."""
    match column.type:
        case "tags":
            return "|".join(cell)
        case "vector":
            return json.dumps(cell)
        case "number" if not math.isfinite(cell):
            return str(cell)
    return cell


def as_json(column, cell):
    return f"{cell.isoformat()}Z" if isinstance(cell, datetime) else cell


def write_csv(table, path):
    with path.open("w", encoding="utf-8", newline="") as file:
        # Spaces before an unquoted cell are padding, so a text that begins with one has to be quoted.
        writer = csv.DictWriter(file, names(table, *ARROW_TYPES), quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows(table, as_cell))


def write_xlsx(table, path):
    book = openpyxl.Workbook()
    book.active.append(names(table, *ARROW_TYPES))
    for row in rows(table, as_cell):
        book.active.append(list(row.values()))
    for row in book.active.iter_rows():
        for cell in row:
            if cell.data_type == "f":  # text that starts with "=" is no formula
                cell.data_type = "s"
    book.save(path)


def write_jsonl(table, path):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows(table, as_json)))


def write_parquet(table, path):
    pq.write_table(arrow_table(table), path)


def by_file(write, suffix, table, client, service, folder):
    write(table, path := folder / f"table.{suffix}")
    options = {
        "--time-column": ["time"],
        "--label-time-column": ["label_time"],
        "--link": [f"{name}:{PREFIXES[name]}" for name in names(table, "link")],
        "--text": names(table, "text"),
        "--category": names(table, "category", "code"),
        "--tags": names(table, "tags") if suffix in ("csv", "xlsx") else [],
    }
    words = [word for option, values in options.items() for value in values for word in (option, value)]
    COMMAND(["load", str(path), "--url", service.url, "--graph", client.graph, *words], standalone_mode=False)


# Frames, through the client.


def arrow_table(table):
    return pa.table({column.name: pa.array(column.cells, ARROW_TYPES[column.type]) for column in table})


def arrow_frame(table):
    frame = arrow_table(table)
    for name in names(table, "code"):
        frame = frame.set_column(frame.column_names.index(name), name, frame[name].dictionary_encode())
    return frame


def pandas_frame(table):
    """pandas infers the types itself, so whole numbers with gaps become floats."""
    frame = pd.DataFrame({column.name: column.cells for column in table})
    return frame.astype(dict.fromkeys(names(table, "code"), "category"))


def polars_frame(table):
    codes = pl.col(names(table, "code")).cast(pl.String).cast(pl.Categorical)
    return pl.from_arrow(arrow_table(table)).with_columns(codes)


def only_dates(table):
    return [
        each.name for each in table if each.type == "category" and set(each.cells) - {None} == {"2024-01-05"}
    ]


def by_frame(make, table, client, service, folder):
    # A column of nothing but ISO dates holds dates, as in a file, unless the graph has it as a category.
    client.add({"id": "first", "time": START, "features": dict.fromkeys(only_dates(table), "a category")})
    links = {name: PREFIXES[name] for name in names(table, "link")}
    client.add(make(table), links=links, text=names(table, "text"), label_times="label_time")


# JSON, over HTTP.


def as_request(column, cell):
    match column.type:
        case "number" if not math.isfinite(cell):
            return None  # JSON has no other way to write it
        case "code":
            return str(cell)
        case "link":
            return f"{PREFIXES[column.name]}:{cell}"
    return as_json(column, cell)


def by_http(table, client, service, folder):
    # JSON has no dates, so a string is a date only for a feature that the graph already has as one.
    dates = [column.name for column in table if column.type == "date" and any(column.cells)]
    client.add({"id": "first", "time": START, "features": dict.fromkeys(dates, START)})
    nodes = [
        gathered(table, row, "id", "label", "time", "label_time")
        | {
            "features": {name: row[name] for name in names(table, *FEATURE_TYPES)},
            "text": gathered(table, row, "text"),
            "links": gathered(table, row, "link"),
        }
        for row in rows(table, as_request)
    ]
    reply = service.http.post(f"/v1/graphs/{client.graph}/nodes", json={"nodes": nodes})
    assert reply.status_code == 200, reply.text


WAYS = {
    "csv": partial(by_file, write_csv, "csv"),
    "jsonl": partial(by_file, write_jsonl, "jsonl"),
    "parquet": partial(by_file, write_parquet, "parquet"),
    "xlsx": partial(by_file, write_xlsx, "xlsx"),
    "pandas": partial(by_frame, pandas_frame),
    "polars": partial(by_frame, polars_frame),
    "arrow": partial(by_frame, arrow_frame),
    "http": by_http,
}
LATER = START + timedelta(days=60)
AWKWARD = [
    Column("id", "id", ["007", "7", "NA", "Malmo\u0308"]),
    Column("amount", "number", [1.234, math.inf, None, 2.5e20]),
    Column("items", "count", [1, None, 0, 1]),
    Column("express", "boolean", [True, None, False, True]),
    Column("city", "category", ["Malmö", "Malmo\u0308", " Malmö\u00a0", "007"]),
    Column("store", "code", [102, None, 7, 102]),
    Column("born", "date", [datetime(1969, 7, 20), None, START, START + timedelta(milliseconds=1_500)]),
    Column("marks", "tags", [["gift", "express", "gift"], [], None, ["Malmo\u0308", "7"]]),
    Column("embedding", "vector", [[0.1, -0.4, 0.0], None, [1.0, 2.0, 3.0], [1e-6, 0.5, 1e9]]),
    Column("note", "text", [' Leave it "here",\nplease ', "=1+1", None, "请放在后门 Malmo\u0308"]),
    Column("card", "link", [10**14, None, 17, 17]),
    Column("buyer", "link", ["a", "007", None, "b"]),
    Column("seller", "link", ["a", "7", "b", None]),
    Column("label", "label", ["Malmo\u0308", "Malmö ", None, "ok"]),
    Column("time", "time", [START + timedelta(hours=hours) for hours in (2, 0, 1, 3)]),
    Column("label_time", "label_time", [LATER, None, None, LATER]),
]


# Each example makes a graph, so there are few, and a failure is not shrunk: its entries name the cell anyway.
@pytest.mark.parametrize("way", WAYS)
@settings(
    max_examples=12,
    deadline=None,
    phases=[Phase.explicit, Phase.reuse, Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
@given(table=tables())
@example(table=AWKWARD)
def test_any_table_stores_the_same_nodes_by_each_way_in(service, tmp_path_factory, way, table):
    with Client(service.url, f"test-{uuid.uuid4().hex[:12]}") as client:
        client.create()
        try:
            WAYS[way](table, client, service, tmp_path_factory.mktemp(way))
            assert stored(client, table) == expected(table)
        finally:
            client.drop()
