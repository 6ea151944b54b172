"""Reading a user's tables and edge files: the values that come out, and the errors for bad files."""

import gzip

import duckdb
import numpy as np
import orjson
import pytest

from ocgl.schema.errors import Refused
from ocgl.schema.graph_schema import GraphSchema, resolved
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table import Table

CLEAN = """\
id,amount,city,new,since,label
007,1234.5,Malmö,true,2024-01-31,1
1e5,,Köln,false,2024-02-01,
NA,-0.25,,true,,0
1234567890123456789,7,Köln,,2024-02-03,1
"""
NODES = {
    "007": ({"amount": 1234.5, "city": "Malmö", "new": True, "since": 1_706_659_200}, 1),
    "1e5": ({"city": "Köln", "new": False, "since": 1_706_745_600}, None),
    "NA": ({"amount": -0.25, "new": True}, 0),
    "1234567890123456789": ({"amount": 7, "city": "Köln", "since": 1_706_918_400}, 1),
}
SPREADSHEET = """\
\ufeffOrders; all shops;;;;\r
;;;;;\r
 ID ; amount ;city;new;since; Label;\r
007;1.234,50 €;Malmö;TRUE;31.01.2024;1,0;\r
\r
1e5;N/A; Köln ;FALSE;01.02.2024;N/A;\r
NA;(0,25);#N/A;TRUE;-;0,0;\r
;;;;;;\r
1234567890123456789;7;"Köln";;03.02.2024;1,0;\r
"""
AMERICAN = (
    CLEAN.replace("1234.5", '"$1,234.50"').replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/24")
)
ROWS = [
    {"id": int(node) if len(node) > 9 else node, "features": features, "label": label and 1.0}
    for node, (features, label) in NODES.items()
]
LINES = b"\n".join(map(orjson.dumps, ROWS))


@pytest.fixture
def read(tmp_path):
    def read(content, edges=None, **options):
        (path := tmp_path / "nodes").write_bytes(content.encode() if isinstance(content, str) else content)
        if edges is not None:
            (tmp_path / "edges").write_text(edges)
        table = Table(
            str(path), TableOptions(edges=None if edges is None else str(tmp_path / "edges"), **options)
        )
        table.check()
        if edges is not None:
            return [
                (each.others[a], each.others[b]) for each in table.edge_file.events() for a, b in each.edges
            ]
        return {
            node: (row, label)
            for event in (resolved(GraphSchema(), table.event(chunk)) for chunk in table.chunks())
            for node, row, label in zip(event.ids, event.features.rows, event.labels, strict=True)
        }

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        gzip.compress(CLEAN.encode()),
        SPREADSHEET,
        AMERICAN,
        LINES,
        CLEAN + CLEAN,
    ],
    ids=["clean", "tabs", "gzip", "spreadsheet", "american", "json-lines", "joined"],
)
def test_every_way_of_saving_gives_the_same_nodes(read, content):
    nodes = read(content)
    assert nodes == NODES
    assert type(nodes["007"][1]) is int


def test_parquet_keeps_its_types_and_flattens_its_objects(read, tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    table = f"FROM read_csv('{tmp_path}/clean.csv', types = {{id: VARCHAR, label: DOUBLE}})"
    duckdb.sql(f"COPY ({table}) TO '{tmp_path}/clean.parquet'")
    assert read(gzip.compress((tmp_path / "clean.parquet").read_bytes())) == NODES
    row = "SELECT 17 AS id, '01234' AS zip, [0.5, 2] AS e, "
    row += "{'city': 'Lund'} AS at, TIMESTAMPTZ '1970-01-01 02:00+01' AS t"
    duckdb.sql(f"COPY ({row}) TO '{tmp_path}/nested.parquet'")
    features = {"zip": "01234", "e": [0.5, 2], "at.city": "Lund", "t": 3_600}
    assert read((tmp_path / "nested.parquet").read_bytes()) == {"17": (features, None)}


def test_a_name_may_first_appear_late_and_a_late_date_decides_the_order(read):
    lines = "".join(f'{{"id": {number}, "day": "01/02/2024"}}\n' for number in range(10_000))
    nodes = read(lines + '{"id": "z", "day": "01/13/2024", "x": 2, "y": NaN}\n')
    assert (nodes["0"][0], nodes["z"][0]) == ({"day": 1_704_153_600}, {"day": 1_705_104_000, "x": 2})


def test_long_json_ids_are_not_rounded(read):
    ids = [str(10**24 + last) for last in (1, 2)]
    assert list(read("".join(f'{{"id": {node}, "x": 1}}\n' for node in ids))) == ids


def test_a_thousand_is_not_taken_for_one(tmp_path):
    (path := tmp_path / "nodes").write_text("id;shop;label\na;1.000;1,000\nb;1;1\nc;1.0;1,00\n")
    table = Table(str(path), TableOptions(link=["shop"]))
    table.check()
    (event,) = map(table.event, table.chunks())
    assert (event.others, event.labels) == (["shop:1.000", "shop:1", "shop:1"], ["1,000", 1, 1])


@pytest.mark.parametrize(
    ("content", "options", "value"),
    [
        ('id,x\na,"1,234"\n', {"decimal": ","}, 1.234),
        ('id,x\na,"1,234"\n', {"decimal": "."}, 1234),
        ("id,x\na,1.234\n", {}, 1.234),
        ("id;x;y\na;1.234;0,5\n", {}, 1234),
        ("id,x\na,12%\n", {}, 0.12),
        ("id,x\na,102.0\n", {"category": ["x"]}, "102"),
        ("id,x\na,Malmo\u0308\u00a0\n", {}, "Malmö"),
        ("id,x,y\na,2,1\nb,inf,1\nc,-Infinity,1\n", {}, 2),
        ("id,x\na,t\nb,f\n", {}, True),
        pytest.param("id,x\n" + "a,f\n" * 10_000 + "b,m\n", {}, "f", id="late letter"),
        ('{"id": "a", "x": 1735862400000}', {}, 1_735_862_400),
        ("id,x\na,4006381333931\n", {}, 4_006_381_333_931),
        ('id,x\na,"gift; a|b, gift"\n', {"tags": ["x"]}, ["a", "b", "gift"]),
        ("id,x\na,\"['b', 'a']\"\n", {"tags": ["x"]}, ["a", "b"]),
        ('{"id": "a", "x": ["b", "a", null]}', {}, ["a", "b"]),
        ('{"id": "a", "x": [7, 3]}\n{"id": "b", "x": [7]}', {}, ["3", "7"]),
        ('{"id": "a", "features": {"x": [0.5, NaN]}}', {}, [0.5, None]),
        ("id,x\na,02/01/1970\n", {"date_order": "day"}, 86_400),
        ("id,x\na,2 Jan 1970 1:00 PM\n", {}, 133_200),
        ("id,x\na,NA\nb,EU\n", {"category": ["X"]}, "NA"),
        ("id,x\na,1_000\n", {}, "1_000"),
        ("id,x\na,01007\nb,99999\nc,-\n", {}, "01007"),
        pytest.param("id,x\n" + "a,99999\n" * 10_000 + "b,01007\n", {}, "99999", id="late code"),
        ("id,x\na,05\nb,0.5\n", {}, 5),
        ("id,x\na,0\nb,10\n", {}, 0),
        ('id,"a\nnote",x\na,"two\nlines",3\n', {}, 3),
        ("id,x\na,Köln\n".encode("cp1252"), {"encoding": "cp1252"}, "Köln"),
    ],
)
def test_a_cell_has_its_right_value(read, content, options, value):
    assert read(content, **options)["a"][0]["x"] == value


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ('id,x\na,"1,234"\n', {}, "line 2: '1,234' in 'x' has two readings; pass --decimal"),
        ("id,x\na,01/02/2024\n", {}, "line 2: .* pass --date-order"),
        ('id,x,y\na,1,"two\nlines"\n\nb,2,\nc,3o,\n', {}, "line 6: 'x' holds numbers, but '3o'"),
        ("id,x\na,1\nb,2\nc,1e39\n", {}, "line 4"),
        ("id,x\na,1\nb,2,3\n", {}, "line 3: the header has 2 columns and this row 3"),
        ("id,x\na,1\nb\n", {}, "line 3"),
        ('id,x\na,"open\nb,2\n', {}, "line 2: .*quotes"),
        ("id,x\na,1\n,2\n", {}, "line 3: 'id' is empty"),
        ("id\na\n", {"edges": "from,to\na,b\na,#N/A\n"}, "line 3: 'to' has the spreadsheet's error #N/A"),
        (f"id,x\n{'é' * 129},1\n", {}, "line 2: 'id' takes at most 256 bytes"),
        ("id,x\na,1\nTotal,1\n", {}, "line 3: the last row seems to be a total"),
        ("id,x,x\na,1,2\n", {}, "two columns are named 'x'"),
        ("key,x\na,1\n", {}, "no column 'id'; give --id-column one of 'key', 'x'"),
        (
            "Export;Q3;;\nKey;Sum;Note;Zip\n" + 'a;1,5;"x, y\nz, w";1\n' * 9,
            {},
            "one of 'Key', 'Sum', 'Note', 'Zip'.$",
        ),
        ("name,state,age\nann,ID,31\nbob,WA,45\n", {}, "one of 'name', 'state', 'age'.$"),
        ("id,x\na,1\n", {"link": ["card"]}, "no column 'card'"),
        ("id,t\na,45306.4\n", {"time_column": "t"}, "spreadsheet's day numbers"),
        ("id,t\na,1700000000000000\n", {"time_column": "t"}, "line 2: 't' looks like microseconds"),
        ("id,t\na,1\nb,2\nc,1700000000000\n", {"time_column": "t"}, "line 4: 't' looks like milliseconds"),
        ("id,t\na,1700000000000\nb,1700000000000\nc,1700000000\n", {"time_column": "t"}, "line 4"),
        ("id,card\na,4.873214862074862e+18\n", {"link": ["card"]}, "line 2: .* has lost digits"),
        ("id;card\na;1\nb;4,87321E+18\n", {"link": ["card"]}, "line 3: .* has lost digits"),
        ('{"id": 1, "card": [7, 4.873214862074862e+18]}', {"link": ["card"]}, "has lost digits"),
        ("id,x\n9007199254740994.0,1\n", {}, "line 2: .* has lost digits"),
        (
            '{"id": 1, "label": "a"}\n{"id": 2, "label": ["games", "x11"]}',
            {},
            "line 2: .* a node has one label",
        ),
        ('{"id": 1, "card": {"n": 7}}', {"link": ["card"]}, "--link takes ids"),
        ('{"id": [1], "x": 1}', {}, "a node has one id"),
        ('{"id": 1, "e": [0.5, 1]}\n{"id": 2, "e": [0.5]}', {}, "line 2: 'e' holds vectors of 2 numbers"),
        ("id,Order Amount,order_amount\na,1,2\n", {}, "would be one feature"),
        ("id,x\na,1\n", {"text": ["x"], "tags": ["x"]}, "Both --text and --tags"),
        ("id,x\na,1\n", {"text": ["x"], "link": ["x"]}, "is the link column"),
        ("id,x\na,1\n", {"link": ["x:a", "x:b"]}, "twice"),
        ("id,x\na,1\n", {"sheet": "x"}, "is not a workbook"),
        pytest.param(f"id,x\na,b\nb,{'é' * 9_000}\n", {"text": ["x"]}, "line 3: .* 16 KiB", id="long text"),
        pytest.param(f"id,x\na,{'é' * 200}\n", {"tags": ["x"]}, "line 2: .* 256 bytes", id="long tag"),
        pytest.param(
            "id,label\n" + "".join(f"{row},{row * row % 997 + row // 300}\n" for row in range(900)),
            {},
            "'label' looks like a quantity",
            id="quantity",
        ),
        ("id,t\na,31122026\nb,4012027\n", {"time_column": "t"}, "dates without separators"),
        ("id,t\na,261231\nb,270104\n", {"time_column": "t"}, "dates without separators"),
        ("id,t\na,2026123123\nb,2027010400\n", {"time_column": "t"}, "dates without separators"),
        ("id,t\na,20270104\nb,20270105\nc,20270230\n", {"time_column": "t"}, "line 4: 't' holds dates"),
        ("id,t\na,1799020800\nb,1799020801\nc,20270104\n", {"time_column": "t"}, "'c'.*is ambiguous"),
        ("id,t\na,soon\n", {"time_column": "t"}, "must hold dates"),
        ("id,x\na,Köln\n".encode("cp1252"), {}, "--encoding"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "Can't read"),
        (b"PAR1 and no more", {}, "as Parquet"),
        (b"PK\x03\x04", {}, "as a workbook"),
        ('{"id": 1}\n{"id": 2\n', {}, "line 2: this is not one JSON object"),
        ('{"id": 1, "features": {"id": 7}}', {}, "Two keys both give the column 'id'"),
        ('{"id": 1, "a.b": 2, "a": {"b": 3}}', {}, "Two keys both give the column 'a.b'"),
        ('{"id": 1, "features": [1], "e": [2]}', {"vector_column": "e"}, "two vector columns"),
        (f'{{"id": 1, "neighbors": [{10**30}]}}', {}, "a list that can't be sent"),
        ("id,x\n", {}, "has no rows"),
        ("", {}, "has no header"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, options, words):
    with pytest.raises(Refused, match=words):
        read(content, **options)


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        ("from,to\nann,bob\nbob,007\n", {}),
        ("ann,bob\nbob,007\n", {}),
        ("weight,To,From\n0.5,bob,ann\n2,007,bob\n", {}),
        ("# who knows whom\nann bob\nbob 007\n", {}),
        ("Friends, 2024\nfrom,to\nann,bob\nbob,007\n", {}),
        ("weight;B;A\n0,5;bob;ann\n1;007;bob\n", {"source_column": "a", "target_column": "b"}),
        ("A,b,a\nann,bob,1\nbob,007,2\n", {"source_column": "A", "target_column": "b"}),
        ('{"a": "ann", "b": "bob"}\n{"a": "bob", "b": "007"}\n', {}),
    ],
)
def test_an_edge_file_loses_no_edge_and_gains_none(read, edges, options):
    assert read("id\nann\nbob\n", edges, **options) == [("ann", "bob"), ("bob", "007")]


def test_a_first_edge_whose_ids_were_saved_as_floats_is_not_taken_for_a_header(read):
    assert read("id\n1\n2\n", "1.0\t2.0\n2.0\t3.0\n") == [("1.0", "2.0"), ("2.0", "3.0")]


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        ("from,to\n1,1000\n", "the id '1' where the table has '0001'"),
        ("from,to\n1000.0,hub\n", "the id '1000.0' where the table has '1000'"),
        ("from,to\nann,bob\n", "No edge of"),
        ("from,to\nann,bob\n0001,hub\n", None),
    ],
)
def test_edges_that_miss_their_rows_get_a_warning(tmp_path, edges, words):
    (tmp_path / "nodes").write_text("id\n0001\n1000\n")
    (tmp_path / "edges").write_text(edges)
    table = Table(str(tmp_path / "nodes"), TableOptions(edges=str(tmp_path / "edges")))
    table.check()
    assert words in table.edge_warnings[0] if words else not table.edge_warnings


def test_rows_may_be_nodes_as_the_api_takes_them(tmp_path):
    def event(text, **options):
        (path := tmp_path / "nodes.jsonl").write_text(text)
        table = Table(str(path), TableOptions(**options))
        table.check()
        (event,) = map(table.event, table.chunks())
        return event

    nodes = event(
        '{"id": 1, "features": [0.5, 2], "neighbors": [2, "x"], "card": 9}\n{"id": 2}\n', link=["card"]
    )
    assert (nodes.features.width, nodes.features.records) == (2, [np.float32([0.5, 2]).tobytes(), None])
    names = [*nodes.ids, *nodes.others]
    assert [(names[a], names[b]) for a, b in nodes.edges] == [("1", "2"), ("1", "x"), ("1", "card:9")]
    assert event('{"id": 1, "features": {"size": 9, "indices": [3], "values": [1]}}').features.width == 9
    assert (
        event('{"id": 1, "e": [1, 2], "tags": ["a"]}', vector_column="e", ignore=["tags"]).features.width == 2
    )
    with pytest.raises(Refused, match="not both; --ignore 'price'"):
        event('{"id": 1, "e": [1, 2], "price": 3}', vector_column="e")
    with pytest.raises(Refused, match="Node '2': features has 1 values"):
        event('{"id": 1, "features": [1, 2]}\n{"id": 2, "features": [1]}')


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("20270104", 1_799_020_800),
        ("20270104.0", 1_799_020_800),
        ("202701040130", 1_799_026_200),
        ("20270104013005", 1_799_026_205),
        ("20270104T023005+01:00", 1_799_026_205),
        ("1799020800", 1_799_020_800),
        ("1799020800500", 1_799_020_800.5),
        ("743", 743),
    ],
)
def test_a_time_without_separators_is_read_as_its_date(tmp_path, cell, seconds):
    (path := tmp_path / "times.csv").write_text(f"id,t\na,{cell}\nb,\n")
    table = Table(str(path), TableOptions(time_column="t"))
    table.check()
    assert [table.event(chunk).times for chunk in table.chunks()] == [[seconds, None]]
