"""`ocgl load` and `ocgl predict`, against a running service."""

import csv
import gzip
import io
import subprocess

import pytest

from tests.processes import OCGL, wait_until

ORDERS = """\
id,amount,zip,card,label
007,12.5,01234,17.0,1.0
1e5,950,99999,,0.0
=1+1,20,01234,17.0,
-5,870,99999,18.0,0.0
"""
NAMED = '{"x": 1}'


def test_load_stores_what_the_file_says_and_twice_is_once(ocgl, client, tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\n007,1e5\n")
    command = ("load", "-", "--link", "card", "--category", "zip", "--edges", "edges.csv")
    printed = ocgl(*command, stdin=gzip.compress(ORDERS.encode()))
    assert "Warning" not in ocgl.notes
    assert "link to nodes named card:VALUE" in printed
    node, before = client.node("007"), client.status()
    assert (node["features"], node["label"]) == ({"amount": 12.5, "zip": "01234"}, 1)
    assert set(node["neighbors"]) == {"card:17", "1e5"}
    ocgl(*command, stdin=ORDERS.encode())
    assert client.node("007")["prediction"] == node["prediction"]
    assert [client.status()[name] for name in ("nodes", "edges", "labelled")] == [6, 4, 3]
    assert before["nodes"] == 6


def test_a_dry_run_and_a_bad_last_row_store_nothing(ocgl, client):
    assert "number, such as '12.5'" in ocgl(
        "load", "-", "--dry-run", "--url", "127.0.0.1:1", stdin=ORDERS.encode()
    )
    rows = "".join(f"{number},{number}\n" for number in range(15_000))
    message = ocgl("load", "-", stdin=f"id,amount\n{rows}last,12x\n".encode(), status=1)
    assert message.startswith("ocgl: standard input, line 15002: 'amount' holds numbers, but '12x'")
    assert client.graph not in client.graphs()


def test_text_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    printed = subprocess.check_output([*OCGL, "load", "-", "--dry-run"], input="id,city\na,Köln\n".encode())
    assert rb"such as 'K\xf6ln'" in printed


def test_a_later_file_keeps_to_the_graphs_names_and_types(ocgl, client):
    client.add({"id": "a", "features": {"size": "XL", "unit_price": 3}})
    ocgl("load", "-", stdin=b"ID,Size,Unit Price\nb,38,04\n")
    assert client.node("b")["features"] == {"size": "38", "unit_price": 4}
    assert "2 nodes" in ocgl("load", "-", stdin=b"id\nb\n")
    ocgl("load", "-", stdin=b"id,unit_price\nc,cheap\n", status=1)
    assert client.ids() == ["a", "b"]


@pytest.mark.parametrize(
    ("first", "second", "taken"),
    [
        ("[1, 2]", "[1]", "vectors of 2 values"),
        ("[1]", NAMED, "vectors of 1 value,"),
        (NAMED, "[1]", "named"),
    ],
)
def test_a_file_with_other_features_than_the_graphs_is_refused(ocgl, first, second, taken):
    first, second = (f'{{"id": 1, "features": {features}}}'.encode() for features in (first, second))
    ocgl("load", "-", stdin=first)
    ocgl("load", "-", stdin=first)
    ocgl("load", "-", stdin=second, status=1)
    assert f"takes {taken}" in ocgl.notes


def test_load_warns_of_lookalike_labels_and_of_edges_that_miss(ocgl, client, tmp_path):
    client.label({"0009": "Stays"})
    (tmp_path / "edges.csv").write_text("1,2\n")
    rows = b"id,label\n0001,Churned\n0002,churned\n0003,churned\n0004,stays.\n"
    ocgl("load", "-", "--edges", "edges.csv", stdin=rows)
    assert "the id '1' where the table has '0001'" in ocgl.notes
    assert f"ocgl graphs rename-class {client.graph} Churned churned\n" in ocgl.notes
    assert f"ocgl graphs rename-class {client.graph} stays. Stays\n" in ocgl.notes


def test_predict_writes_csv_in_which_formulas_stay_text(ocgl, client):
    ocgl("load", "-", stdin=ORDERS.encode())
    client.rename({1: "@home"})
    rows = list(csv.DictReader(io.StringIO(ocgl("predict", "--all", "--probability-of", "0"))))
    assert [row["id"] for row in rows] == ["007", "1e5", "'=1+1", "-5"]
    assert {row["label"] for row in rows} <= {"0", "'@home"}
    # The same batch as the command's, since batches of other sizes round the last digit differently.
    top = client.predict(["007", "1e5", "=1+1", "-5"], top_k=2)["predictions"][0]["top"]
    assert float(rows[0]["probability_of_0"]) == next(
        each["probability"] for each in top if each["label"] == 0
    )
    printed = ocgl("predict", "--ids-from", "-", stdin=b"ID,id\n007,nobody\n", status=1)
    assert printed == "id,label,confidence\nnobody,,\n"
    assert "no class 'fraud'" in ocgl("predict", "007", "--probability-of", "fraud", status=1)


def test_load_merges_features_unless_told_to_replace_them(ocgl, client):
    ocgl("load", "-", "--time-column", "t", stdin=b"id,x,y,t,label\na,1,2,2026-01-01,ok\n")
    for rows in (b"id,x,y,z,t\na,5,,new,\n", b"id,label,t\na,fraud,\n", b"id,x,y,label,t\na,N/A,,,\n"):
        ocgl("load", "-", "--time-column", "t", stdin=rows)
        node = client.node("a")
        assert (node["features"], node["time"]) == ({"x": 5, "y": 2, "z": "new"}, 1_767_225_600)
    assert node["label"] == "fraud"
    ocgl("load", "-", "--replace-features", stdin=b"id,x,y,label\na,6,,ok\n")
    assert "Overwrote 1 stored label (1 from 'fraud' to 'ok')" in ocgl.notes
    assert client.node("a")["features"] == {"x": 6}


@pytest.mark.parametrize("gapped", ["[null, 4]", '{"size": 2, "indices": [0, 1], "values": [null, 4]}'])
def test_a_gap_in_a_vector_erases_no_stored_value(ocgl, client, gapped):
    client.add(["a"], [[1, 2]])
    ocgl("load", "-", stdin=b'{"id": "a", "features": null}\n{"id": "b", "features": [3, null]}')
    rows = f'{{"id": "a", "features": {gapped}}}'.encode()
    ocgl("load", "-", stdin=rows, status=1)
    assert "pass --replace-features" in ocgl.notes
    assert client.node("a")["features"] == [1, 2]
    ocgl("load", "-", "--replace-features", stdin=rows)
    ocgl("load", "-", stdin=rows)
    assert client.node("a")["features"] == [None, 4]


def test_load_names_rows_past_the_retention_and_asks_before_it_ages_stored_nodes(ocgl, client):
    client.create(retention="30d")
    client.add(range(50))
    ocgl("load", "-", "--time-column", "t", stdin=b"id,t\nold,2020-01-01\n")
    assert "1 row was already past the retention, such as 'old'" in ocgl.notes
    ocgl("load", "-", "--time-column", "born", stdin=b"id,born\n7,1985-03-04\n", status=1)
    assert "move the time of 1 stored node past the retention" in ocgl.notes
    assert client.node(7)["time"] > 1_700_000_000


def test_rows_are_entities_only_where_an_option_says_so(ocgl, client):
    ocgl("load", "-", stdin=b"id,kind\na,debit\n")
    assert "an entity of the kind 'card'" in ocgl("load", "-", "--kind", "card", stdin=b"id,kind\nb,debit\n")
    ocgl("load", "-", "--kind-column", "kind", stdin=b"id,kind\nc,seller\nd,\n")
    assert [(node["kind"], node["features"]) for node in client.page()["nodes"]] == [
        (None, {"kind": "debit"}),
        ("card", {"kind": "debit"}),
        ("seller", None),
        (None, None),
    ]


def test_loading_a_history_again_brings_back_no_expired_node(ocgl, client, tmp_path):
    client.create(retention="100d")
    (tmp_path / "orders.csv").write_text(ocgl("sample", "--days", 300, "--per-day", 10))
    sizes = []
    for _ in range(2):
        ocgl("load", "orders.csv", "--link", "card", "--time-column", "time", "--ignore", "label_time")
        sizes.append(wait_until(lambda: not client.preview()["expiring"] and client.status()))
    assert "rows were already past the retention, such as 'order-0'" in ocgl.notes
    assert sizes[0]["nodes"] == sizes[1]["nodes"] < 2_500
    assert sizes[1]["clock"] >= sizes[0]["clock"]


def test_a_new_graph_takes_a_table_with_a_confidence_of_its_own(ocgl, client):
    ocgl("load", "-", stdin=b"id,confidence,label\na,0.5,yes\nb,0.1,no\n")
    assert client.node("a")["features"] == {"confidence": 0.5}


def test_load_stores_links_text_tags_dates_and_label_times(ocgl, client):
    rows = (
        b"id,rater,note,tags,day,Order Amount,store,t,known,label\n"
        b"a,7,Leave it,gift|express,2026-01-02,inf,102.0,2026-01-01,2026-03-01,fraud\n"
        b"b,7,,,2026-01-03,5,,2026-01-02,,ok\n"
    )
    options = (
        "--link rater:user --text note --tags tags --category store --time-column t --label-time-column known"
    )
    ocgl("load", "-", *options.split(), stdin=rows)
    node = client.node("a")
    assert node["features"] == {"tags": ["express", "gift"], "day": 1_767_312_000, "store": "102"}
    assert (node["links"], node["text"]) == ({"rater": ["user:7"]}, {"note": "Leave it"})
    assert (node["label"], node["label_time"], client.node("b")["label"]) == ("fraud", 1_772_323_200, "ok")
    client.add({"id": "c", "features": {"order_amount": 6, "day": "2026-01-02", "store": 102}})
    assert client.node("c")["features"] == {"Order Amount": 6, "day": 1_767_312_000, "store": "102"}
    ocgl("load", "-", stdin=b"id,Note,tags\nd,Ring,a;b\n")
    assert (client.node("d")["text"], client.node("d")["features"]) == (
        {"note": "Ring"},
        {"tags": ["a", "b"]},
    )
    shown = ocgl("graphs", "show")
    assert all(part in shown for part in ("'rater' (2)", "'note' (text)", "'day' (date)", "'tags' (tags)"))


def test_a_label_that_comes_after_its_node_has_expired_brings_no_node_back(ocgl, client):
    client.create(retention="100d")
    start, day = 1_700_000_000, 86_400
    rows = "".join(
        f"{n},1,{start + n * day // 10},{start + n * day // 10 + 150 * day},{n % 2}\n" for n in range(3_000)
    )
    options = ("--time-column", "t", "--label-time-column", "known")
    ocgl("load", "-", *options, stdin=f"id,x,t,known,label\n{rows}".encode())
    assert client.status()["featureless"] == 0
    assert client.node(2_999)["label"] == 1


def test_predict_ranks_classes_keeps_columns_and_leaves_out_entities(ocgl, client):
    def predicted(*options, **given):
        return list(csv.DictReader(io.StringIO(ocgl("predict", *options, **given))))

    rows = b"id,x,card,note,day,label\na,-1,1,=2+2,2026-01-02,p\nb,5,1,,,q\nc,9,2,,,r\nd,4,2,late,,\n"
    ocgl("load", "-", "--link", "card", "--text", "note", stdin=rows)
    assert [row["id"] for row in predicted("--all")] == ["a", "b", "c", "d"]
    assert len(predicted("--all", "--entities")) == 6
    (row,) = predicted("--unlabelled", "--top-k", 2, "--probability-of", "p", "--probability-of", "r")
    top = client.predict(["d"], top_k=3)["predictions"][0]["top"]
    assert (row["id"], row["label_2"], float(row["confidence_2"])) == (
        "d",
        top[1]["label"],
        top[1]["probability"],
    )
    probabilities = {each["label"]: each["probability"] for each in top}
    assert [float(row[f"probability_of_{name}"]) for name in "pr"] == [probabilities[name] for name in "pr"]
    for nodes in ("--all", "a"):
        row = predicted(nodes, "--keep", "Note", "--keep", "x", "--keep", "day")[0]
        assert (row["note"], row["x"], row["day"]) == ("'=2+2", "-1", "2026-01-02T00:00:00Z")
    keep = ("--keep", "label", "--keep", "x")
    listed = predicted("--ids-from", "-", *keep, stdin=b"id,label\nb,mine\nnobody,lost\n", status=1)
    assert [(row["kept_label"], row["x"]) for row in listed] == [("mine", "5"), ("lost", "")]
    assert "give --keep one of" in ocgl("predict", "--all", "--keep", "y", status=1)


def test_a_second_value_for_an_option_is_refused(ocgl):
    assert "--label-column takes one value" in ocgl(
        "load", "-", "--label-column=a", "--label-column=b", status=1
    )
    assert "--seed takes one value" in ocgl("graphs", "create", "--seed", 1, "--seed", 2, status=1)


def test_columns_named_time_and_label_time_need_no_options(ocgl, client):
    rows = b"id,x,label,time,label_time\na,1,ok,1700000000,1700007200\nb,2,bad,1700000060,1700007260\n"
    ocgl("load", "-", stdin=rows + b"c,1,ok,1700009000,1700016200\n")
    node = client.node("a")
    assert (node["features"], node["time"], node["label_time"]) == ({"x": 1}, 1_700_000_000, 1_700_007_200)
    assert "median 2.0 h, 90% within 2.0 h" in ocgl("graphs", "show")


def test_a_feature_that_could_be_the_rows_time_gets_a_hint(ocgl):
    rows = b"id,Time\na,1700000000\n"
    ocgl("load", "-", "--dry-run", stdin=rows)
    assert "pass --time-column Time" in ocgl.notes
    ocgl("load", "-", "--dry-run", "--time-column", "Time", stdin=rows)
    assert "Hint" not in ocgl.notes


def test_a_forgotten_link_option_is_refused(ocgl, client):
    assert ocgl("load", "-", "--link", "card", stdin=b"id,card\na,c1\n").endswith(
        f"Loaded 1 row. The graph '{client.graph}' has 2 nodes (2 without features), 1 edge and 0 labels.\n"
    )
    ocgl("load", "-", stdin=b"id,Card\nb,c1\n", status=1)
    assert "pass --link Card" in ocgl.notes
    ocgl("load", "-", "--category", "card", stdin=b"id,card\nb,c1\n")
    assert client.node("b")["features"] == {"card": "c1"}
