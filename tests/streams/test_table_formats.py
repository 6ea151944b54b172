"""Workbooks, folders of Parquet files, and the links, texts and label times in a table's events."""

from datetime import date, datetime

import openpyxl
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ocgl.schema.errors import Refused
from ocgl.schema.event import checked
from ocgl.schema.graph_schema import GraphSchema, resolved
from ocgl.schema.operations import Op
from ocgl.schema.requests import parse
from ocgl.schema.values import text_key
from ocgl.streams.tables.label_file import read_labels
from ocgl.streams.tables.label_schedule import scheduled_events
from ocgl.streams.tables.likely_mistakes import likely_mistakes
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table import Table


def checked_table(path, stored_types=None, **options):
    table = Table(str(path), TableOptions(**options), stored_types)
    table.check()
    return table


def only_event(path, stored_types=None, **options):
    table = checked_table(path, stored_types, **options)
    (chunk,) = table.chunks()
    return resolved(GraphSchema(), checked(table.event(chunk)))


def triples(event):
    names, types = [*event.ids, *event.others], [*event.link_types, None]
    numbers = event.edge_types if len(event.edge_types) else [-1] * len(event.edges)
    return {(names[a], names[b], types[number]) for (a, b), number in zip(event.edges, numbers, strict=True)}


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="nodes"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return saved


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return str(tmp_path / "book.xlsx")

    return workbook


def test_a_workbooks_cells_keep_their_values(workbook):
    orders = [
        [],
        [None, "Orders, March"],
        [],
        [None, "ID", "amount", "day", "new", "price", "label"],
        [None, 17, 1.234, date(1970, 1, 2), True, "0,5", 1],
        [],
        [None, "007", "#N/A", datetime(1970, 1, 2, 1), False, "1.234,5", None],
    ]
    event = only_event(workbook(Notes=[["Ask Ann", "first"]], Orders=orders))
    assert (event.ids, event.labels) == (["17", "007"], [1, None])
    assert event.features.rows == [
        {"amount": 1.234, "day": 86_400, "new": True, "price": 0.5},
        {"day": 90_000, "new": False, "price": 1234.5},
    ]


def test_a_workbook_with_several_tables_needs_the_sheets_name(workbook):
    path = workbook(Jan=[["id", "x"], ["a", 1]], Feb=[["id"], ["b"]], Pairs=[["from", "to"], ["b", 7]])
    with pytest.raises(Refused, match="give --sheet one of 'Jan', 'Feb'"):
        checked_table(path)
    with pytest.raises(Refused, match="has no sheet 'Mar'"):
        checked_table(path, sheet="Mar")
    assert only_event(path, sheet="feb").ids == ["b"]
    (edges,) = checked_table(path, sheet="Feb", edges=path).edge_file.events()
    assert triples(edges) == {("b", "7", None)}


def test_a_workbooks_error_names_the_row_on_the_screen(workbook):
    rows = [[], [], ["id", "card"], ["two\nlines", 1], ["b", 4_873_214_862_074_860]]
    with pytest.raises(Refused, match=r"row 5: .* has lost digits"):
        checked_table(workbook(Orders=rows), link=["card"])


def test_a_partitioned_folder_is_one_table(tmp_path):
    folder = tmp_path / "run=7" / "orders [new]"
    rows = {"id": ["a", "b", "c"], "month": [10, 2, 2], "city": ["Köln/Bonn", "Lund", None]}
    pq.write_to_dataset(pa.table(rows), folder, partition_cols=["month", "city"])
    (folder / "month=11").mkdir()
    pq.write_table(pa.table({"late": [1.5], "id": ["d"]}), folder / "month=11" / "000000_0")
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.crc").write_text("crc")
    event = only_event(folder)
    assert list(zip(event.ids, event.features.rows, strict=True)) == [
        ("b", {"month": 2, "city": "Lund"}),
        ("c", {"month": 2}),
        ("a", {"month": 10, "city": "Köln/Bonn"}),
        ("d", {"month": 11, "late": 1.5}),
    ]
    (folder / "more.csv").write_text("id\ne\n")
    with pytest.raises(Refused, match=r"more\.csv is not a Parquet file"):
        checked_table(folder)


def test_links_have_their_columns_type_and_may_share_a_prefix(saved):
    path = saved("id,Rater,rated,a:b,card\nx,1,2.0,7,\n")
    assert triples(only_event(path, link=["rater:user", "rated:user", "a:b", "card"])) == {
        ("x", "user:1", "rater"),
        ("x", "user:2", "rated"),
        ("x", "a:b:7", "a:b"),
    }
    path = saved('{"id": "x", "device": [1, "b"], "neighbors": ["y"]}\n{"id": "y", "device": 1}')
    assert triples(only_event(path, link=["device"])) == {
        ("x", "y", None),
        ("x", "device:1", "device"),
        ("x", "device:b", "device"),
        ("y", "device:1", "device"),
    }


def test_an_edge_files_type_column_gives_its_types(saved):
    nodes = saved("id\na\n")
    table = checked_table(nodes, edges=saved("from,to,Type\na,b,needs\nb,c,\nb,a,suggests\n", "edges"))
    assert triples(*table.edge_file.events()) == {
        ("a", "b", "needs"),
        ("b", "c", None),
        ("b", "a", "suggests"),
    }
    many = saved("from,to,type\n" + "".join(f"a,b,{number}\n" for number in range(200)), "edges")
    table = checked_table(nodes, edges=many)
    assert triples(*table.edge_file.events()) == {("a", "b", None)}
    assert "too many for link types" in table.edge_warnings[0]
    with pytest.raises(Refused, match="has over 32 values"):
        checked_table(nodes, edges=many, type_column="type")


def test_link_types_in_two_unicode_forms_are_one_and_those_in_two_cases_get_a_warning(saved):
    edges = saved("from,to,type\na,b,pay\u00e9\na,c,paye\u0301\na,d,Pay\u00e9\n", "edges")
    table = checked_table(saved("id\na\n"), edges=edges)
    assert list(table.edge_file.link_types) == ["payé", "Payé"]
    (warning,) = likely_mistakes(table)
    assert warning.startswith("'Payé' and 'payé' are two types of link")


def test_a_sheets_confidences_are_read_however_a_spreadsheet_has_formatted_them(saved):
    path = saved("id;label;confidence;correction\na;ok;0,75;\nb;ok;75%;\nc;ok;75,0 %;\nd;ok;7.5E-01;\n")
    guesses = read_labels(Table(path, TableOptions()), ["ok"]).guesses
    assert [guess.confidence for guess in guesses.values()] == [0.75] * 4


def test_unique_values_of_several_words_are_text(saved):
    rows = "".join(
        f"{n},A tool for job {n},用于处理第{n}号任务的工具,Pay on delivery {n % 3},user-{n},Ann Lee{n}\n"
        for n in range(40)
    )
    path = saved("id,title,chinese,terms,login,name\n" + rows)
    expected = {"title": "text", "chinese": "text", "terms": "category", "login": "category", "name": "text"}
    assert checked_table(path, text=["name"]).features.types == expected
    assert only_event(path).features.rows[0][text_key("title")] == "A tool for job 0"
    assert checked_table(path, {"Title": "category"}).features.types["title"] == "category"
    assert checked_table(path, {text_key("Login"): "text"}).features.keys["login"] == text_key("Login")


@pytest.mark.parametrize("as_parquet", [False, True])
def test_whole_nodes_give_the_same_event_as_a_request(saved, as_parquet):
    nodes = [
        {
            "id": "a",
            "time": "2026-01-04T12:00:00Z",
            "features": {"amount": 129.9, "tags": ["gift", "express"], "embedding": [0.1, -0.4]},
            "text": {"note": " Leave it at the back door"},
            "links": {"card": "card:9", "device": ["device:1", "device:2"]},
            "label": "fraud",
            "label_time": "2026-03-01T09:30:00Z",
        },
        {"id": "b", "text": {"title": "Late"}, "links": {"card": "card:9"}},
    ]
    path = saved("\n".join(orjson.dumps(node).decode() for node in nodes))
    if as_parquet:
        pq.write_table(pa.Table.from_pylist(nodes), path)
    event, request = (
        only_event(path),
        resolved(GraphSchema(), parse(Op.NODES, orjson.dumps({"nodes": nodes}))),
    )
    assert (event.features.rows, triples(event)) == (request.features.rows, triples(request))
    assert (event.labels, event.times, event.label_times) == (
        request.labels,
        request.times,
        request.label_times,
    )


def test_other_tables_may_have_objects_named_links_and_text(saved):
    path = saved('{"id": 1, "price": 3, "links": {"self": "/1"}, "text": "hi", "parts": [{"n": 2}]}')
    assert only_event(path).features.rows == [{"price": 3, "links.self": "/1", "text": "hi", "parts.0.n": 2}]


def test_nested_columns_may_be_empty_in_the_first_chunks(tmp_path):
    gaps = [None] * 2_000
    columns = {"at": [*gaps, {"city": "Lund"}], "tags": [*gaps, ["a"]], "parts": [*gaps, [{"n": 2}]]}
    pq.write_table(pa.table({"id": range(2_001), **columns}), tmp_path / "nodes")
    table = checked_table(tmp_path / "nodes")
    *_, last = map(table.event, table.chunks())
    assert last.features.rows[-1] == {"at.city": "Lund", "tags": ["a"], "parts.0.n": 2}


def test_a_graph_with_flattened_lists_and_numeric_dates_keeps_them(saved):
    path = saved('{"id": 1, "sizes": [3, 4], "day": "1970-01-02", "ms_at": 1735862400000}')
    stored = dict.fromkeys(["sizes.0", "sizes.1", "day", "ms_at"], "number")
    table = checked_table(path, stored)
    (features,) = (table.event(chunk).features for chunk in table.chunks())
    assert features.rows == [{"sizes.0": 3, "sizes.1": 4, "day": 86_400, "ms_at": 1_735_862_400_000}]
    assert not features.dates


def test_a_day_number_is_refused_for_a_feature_that_holds_dates(saved):
    with pytest.raises(Refused, match=r"line 3: 'day' holds dates .* 45691 looks like a spreadsheet's day"):
        checked_table(saved("id,day\na,1735862400\nb,45691\n"), {"day": "date"})


def test_labels_t_and_f_are_booleans_unless_the_graph_has_them_as_letters(saved):
    path = saved("id,label\na,t\nb,f\nc,\n")
    assert only_event(path).labels == [True, False, None]
    table = Table(path, TableOptions(), classes=["f"])
    table.check()
    assert table.labels(*table.chunks()) == ["t", "f", None]


def test_many_numbered_classes_that_recur_are_no_quantity(saved):
    path = saved("id,label\n" + "".join(f"{row},{row % 300}\n" for row in range(900)))
    assert len(checked_table(path).label_counts) == 300


@pytest.mark.parametrize("in_order", [True, False])
def test_no_label_is_sent_before_a_row_that_is_older(saved, in_order):
    start, count = 1_700_000_000, 25_000
    times = [start + (row if in_order else row * 7_919 % count) for row in range(count)]
    rows = "".join(f"{row},{time},{time + row % 500},{row % 2}\n" for row, time in enumerate(times))
    table = checked_table(saved("id,t,known,label\n" + rows), time_column="t", label_time_column="known")
    waiting, most_waiting, newest_label, labels = set(), 0, 0, {}
    for event in scheduled_events(table):
        if event.op == Op.NODES:
            assert set(event.labels) == {None}
            assert min(event.times) > newest_label
            waiting.update(event.ids)
        else:
            assert waiting.issuperset(event.ids)
            waiting.difference_update(event.ids)
            newest_label = max(newest_label, *event.label_times)
            labels.update(zip(event.ids, zip(event.labels, event.label_times, strict=True), strict=True))
        most_waiting = max(most_waiting, len(waiting))
    assert labels == {str(row): (row % 2, time + row % 500) for row, time in enumerate(times)}
    assert most_waiting < 1_000 or not in_order


def test_a_merged_cell_fills_the_rows_that_it_covers(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Orders"], ["id", "shop", "label"], ["a", "north", "ok"], ["b"], ["c", None, "bad"], ["d"]):
        book.active.append([None, *row])
    for cells in ("B1:D1", "C3:C5", "D3:D4"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "merged.xlsx")
    event = only_event(str(tmp_path / "merged.xlsx"))
    assert list(event.features.rows) == [{"shop": "north"}] * 3 + [{}]
    assert event.labels == ["ok", "ok", "bad", None]


@pytest.mark.parametrize("as_parquet", [False, True])
def test_a_format_with_types_is_read_as_a_frame_is(tmp_path, as_parquet):
    rows = [
        {"id": 17.0, "country": "NA", "to": "NA", "label": "N/A", "flag": True},
        {"id": 18.0, "country": "SE", "to": None, "label": None, "flag": False},
    ]
    path = tmp_path / "table"
    if as_parquet:
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_bytes(b"\n".join(map(orjson.dumps, rows)))
    event = only_event(str(path), link=["to"], ignore=["flag"])
    assert (event.ids, event.others, event.labels) == (["17", "18"], ["to:NA"], ["N/A", None])
    assert event.features.rows[0] == {"country": "NA"}
    with pytest.raises(Refused, match="'flag' holds only true and false"):
        checked_table(str(path), link=["flag"])
