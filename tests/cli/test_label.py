"""`ocgl label`, and sheets of predictions that come back."""

import csv
import io
import shlex

import openpyxl
import pytest

LABELS = {f"n{number}": "fraud" if number < 20 else "ok" for number in range(300)}


@pytest.fixture
def shop(client):
    """300 labelled nodes, of which 20 are fraud, and the unlabelled node `new`."""
    labels = LABELS | {"new": None}
    client.add([{"id": node, "features": {"x": len(node)}, "label": label} for node, label in labels.items()])
    return client


def stored(client):
    return {node["id"]: (node["features"], node["label"]) for node in client.page(limit=1_000)["nodes"]}


def as_csv(rows, columns=None, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), columns or rows[0], extrasaction="ignore", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def sheet(ocgl, *options):
    return list(csv.DictReader(io.StringIO(ocgl("predict", "--all", *options))))


def test_label_sends_only_labels_and_says_what_changed(ocgl, shop):
    before = stored(shop)
    rows = b"Note;ID;x;Label\nlate;n20;9; fraud \n;n21;12x;\n;new;9;ok\n;n0;9;fraud\n"
    assert ocgl("label", "-", "--dry-run", stdin=rows).startswith("Would send 3 labels")
    assert stored(shop) == before
    assert ocgl("label", "-", stdin=rows).splitlines()[:-1] == [
        "Sent 3 labels from 'Label':",
        "  1 for nodes that had none",
        "  1 the same as before",
        "  in place of 1 stored label (1 from 'ok' to 'fraud')",
        "  left as they are, for an empty cell: 1",
    ]
    assert stored(shop) == before | {"n20": ({"x": 3}, "fraud"), "new": ({"x": 3}, "ok")}
    ocgl("label", "-", "--withdraw-empty", stdin=rows)
    assert shop.node("n21")["label"] is None


def test_an_unknown_id_is_named_and_gets_a_node_only_when_asked(ocgl, shop):
    rows = b'{"id": "nobody", "label": "ok"}\n{"id": "new", "label": "ok"}\n'
    ocgl("label", "-", stdin=rows, status=1)
    assert "1 of these ids ('nobody')" in ocgl.notes
    assert (shop.node("new")["label"], shop.status()["nodes"]) == ("ok", 301)
    assert "new nodes: 1" in ocgl("label", "-", "--create", stdin=rows)
    assert shop.node("nobody")["label"] == "ok"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (b"id,label\nnew,ok\nnew,fraud\n", "line 3: 'new' is 'fraud' here and 'ok' above"),
        (b"id,status\nnew,ok\n", "give --label-column one of 'id', 'status'"),
        (b"id,label\nnew,\n", "has no labels"),
        (
            b"id,label\nnew,Fraud\n",
            "add classes that the graph doesn't have: 'Fraud' in line 2 (did you mean 'fraud'?)",
        ),
        (b'{"id": "new", "label": ["ok"]}', "a node has one label"),
    ],
)
def test_a_doubtful_file_changes_nothing(ocgl, shop, rows, cause):
    assert cause in ocgl("label", "-", stdin=rows, status=1)
    assert shop.node("new")["label"] is None


@pytest.mark.parametrize("command", ["load", "label"])
def test_wiping_out_a_rare_class_needs_a_yes(ocgl, shop, command):
    stale = as_csv([{"id": node, "label": "ok"} for node in LABELS])
    ocgl(command, "-", stdin=stale, status=1)
    assert "would overwrite 20 stored labels (20 from 'fraud' to 'ok')" in ocgl.notes
    assert len(shop.ids("fraud")) == 20
    ocgl(command, "-", "--yes", stdin=stale)
    assert len(shop.ids("ok")) == 300


@pytest.mark.parametrize("command", ["load", "label"])
def test_a_sheet_of_predictions_is_refused_however_it_was_edited(ocgl, shop, command):
    before, rows = stored(shop), sheet(ocgl, "--probability-of", "fraud")
    retyped = [
        {"Confidence ": "99,5%", "Seen by": "Ann", "LABEL": row["label"], "ID": row["id"]} for row in rows
    ]
    for content in (
        as_csv(rows),
        as_csv(rows, ["label", "id", "probability_of_fraud"]),
        as_csv(rows, ["id", "confidence"]),
        b"\xef\xbb\xbfScores;;;\r\n" + as_csv(retyped, delimiter=";"),
        b'{"id": "n0", "label": "ok", "confidence": 0.9}',
    ):
        assert "ocgl predict --for-review" in ocgl(command, "-", "--yes", stdin=content, status=1)
    ocgl(command, "-", "--yes", "--label-column", "label", stdin=as_csv(rows), status=1)
    ocgl(command, "-", "--yes", stdin=as_csv(sheet(ocgl, "--for-review")), status=1)
    assert stored(shop) == before


def test_a_table_that_only_looks_like_a_sheet_can_be_loaded(ocgl, client):
    ocgl("load", "-", stdin=b"id,label,probability_of_rain\na,dry,0.1\n")
    rows = b"id,label,confidence\na,wet,4\n"
    ocgl("load", "-", "--dry-run", stdin=rows, status=1)
    ocgl("load", "-", "--not-predictions", stdin=rows, status=1)
    assert "look like a model's" in ocgl.notes
    ocgl("load", "-", "--not-predictions", "--yes", stdin=rows)
    assert stored(client) == {"a": ({"probability_of_rain": 0.1, "confidence": 4}, "wet")}


def test_only_the_corrections_of_a_reviewed_sheet_are_sent(ocgl, shop, monkeypatch):
    before, rows = stored(shop), sheet(ocgl, "--for-review")
    assert list(rows[0]) == ["id", "label", "confidence", "correction"]
    rows = [row | {"label": "ok", "correction": "fraud" * (row["id"] == "new")} for row in rows]
    monkeypatch.setenv("OCGL_LABEL_COLUMN", "label")
    assert "Sent 1 label from 'correction'" in ocgl("label", "-", "--yes", stdin=as_csv(rows))
    ocgl("label", "-", "--withdraw-empty", stdin=as_csv(rows), status=1)
    ocgl("load", "-", stdin=as_csv(rows), status=1)
    assert stored(shop) == before | {"new": ({"x": 3}, "fraud")}


def test_ids_and_labels_come_back_from_a_sheet_as_they_were(ocgl, client):
    ids = ["=1+1", "'=1+1", "''@a", "'plain", "plain", " plain", "\tx", "-5", "-a", "+46 70", "007"]
    classes = ["@home", "'@home", "NA", "1.0", True, 7, "Köln"]
    client.add(ids, [[1]] * len(ids))
    client.label({f"example-{place}": label for place, label in enumerate(classes)})
    rows = [row for row in sheet(ocgl, "--for-review") if not row["id"].startswith("example")]
    assert not any(row["id"][0] in "=@+\t " for row in rows)
    cells = ["'@home", "''@home", "NA", "1.0", "TRUE", "7.0", "Ko\u0308ln"] * 2
    rows = [row | {"correction": cell} for row, cell in zip(rows, cells, strict=False)]
    ocgl("label", "-", stdin=as_csv(rows))
    assert [client.node(node)["label"] for node in ids] == (classes * 2)[: len(ids)]
    again = csv.DictReader(
        io.StringIO(ocgl("predict", "--ids-from", "-", "--for-review", stdin=as_csv(rows)))
    )
    assert [row["id"] for row in again] == [row["id"] for row in rows]


def test_chargebacks_replace_default_labels_without_a_question(ocgl, shop):
    shop.configure(default_label={"label": "ok", "after": "60d"})
    ocgl("label", "-", stdin=as_csv([{"id": f"n{number}", "label": "fraud"} for number in range(20, 120)]))
    assert len(shop.ids("fraud")) == 120


def test_the_printed_command_takes_the_labels_back(ocgl, shop):
    before = stored(shop)
    printed = ocgl("label", "-", stdin=b"id,label\nnew,ok\nn20,fraud\n")
    assert repr(shop.node("new")["label_source"]) in printed
    command = shlex.split(printed.rpartition("run: ocgl ")[2])
    assert "Took back 2 labels" in ocgl(*command)
    assert stored(shop) == before
    assert "No node" in ocgl(*command, status=1)


def test_of_an_ids_labels_with_times_the_latest_stands(ocgl, shop):
    rows = b"id,label,at\nnew,ok,2026-01-01\nnew,fraud,2026-03-01\nnew,ok,2026-02-01\n"
    ocgl("label", "-", "--time-column", "at", "--source", "bank", stdin=rows)
    node = shop.node("new")
    assert (node["label"], node["label_time"], node["label_source"]) == ("fraud", 1_772_323_200, "bank")


def test_label_takes_the_option_that_it_asks_for_when_dates_have_two_readings(ocgl, shop):
    rows = b"id,label,label_time\nnew,fraud,01/03/2026\n"
    assert "pass --date-order" in ocgl("label", "-", stdin=rows, status=1)
    ocgl("label", "-", "--date-order", "day", stdin=rows)
    assert shop.node("new")["label_time"] == 1_772_323_200


def test_a_file_with_only_a_header_is_said_to_have_no_labels(ocgl, shop):
    assert "has no labels" in ocgl("label", "-", stdin=b"id,label,label_time\n", status=1)


def test_a_reviewed_sheet_comes_back_as_a_workbook(ocgl, shop, tmp_path):
    ids = ["007", "7", "4873214862074862001"]
    shop.add([{"id": node, "features": {"x": 1}} for node in ids])
    rows = list(csv.reader(io.StringIO(ocgl("predict", *ids, "--for-review", "--keep", "x", "--top-k", 2))))
    book = openpyxl.Workbook()
    book.active.append(["Checked by Ann"])
    book.active.append(rows[0])
    for row, correction in zip(rows[1:], ["fraud", None, "ok"], strict=True):
        book.active.append([*(float(cell) if cell.isdigit() else cell for cell in row[:-1]), correction])
    book.save(tmp_path / "review.xlsx")
    ocgl("label", "review.xlsx")
    assert [shop.node(node)["label"] for node in ids] == ["fraud", None, "ok"]
    assert ocgl("predict", "--ids-from", "review.xlsx") == ocgl("predict", *ids)


def test_after_a_revert_the_model_is_as_if_the_labels_had_never_come(ocgl, shop):
    shop.flush()
    before = shop.predict(["new", "n0", "n200"])["predictions"]
    wrong = as_csv([{"id": f"n{number}", "label": "fraud"} for number in range(100, 200)])
    ocgl("label", "-", "--source", "slip", "--yes", stdin=wrong)
    assert shop.predict(["new", "n0", "n200"])["predictions"] != before
    assert ocgl("revert", "slip") == "Took back 100 labels of the source 'slip'.\n"
    assert shop.predict(["new", "n0", "n200"])["predictions"] == before


def test_an_edit_in_a_sheets_label_column_is_never_dropped_in_silence(ocgl, shop):
    rows = {row["id"]: row for row in sheet(ocgl, "--for-review")}
    rows["new"]["correction"], rows["n200"]["label"] = "ok", "fraud"
    edited = as_csv(list(rows.values()))
    refusal = ocgl("label", "-", stdin=edited, status=1)
    assert "1 row without a correction ('n200') was edited" in refusal
    assert shop.node("new")["label"] is None

    only_edited = as_csv([row | {"correction": ""} for row in rows.values()])
    assert "('n200') was edited" in ocgl("label", "-", "--yes", stdin=only_edited, status=1)

    # As if the model had changed since, and one confidence had stayed by chance.
    older = [row if node == "n200" else row | {"confidence": "0.6"} for node, row in rows.items()]
    assert ocgl("label", "-", stdin=as_csv(older)).startswith("Sent 1 label from")
    assert "can't be found" in ocgl.notes
    assert "Warning" not in ocgl.notes


def test_a_renamed_correction_column_never_lets_the_guesses_replace_labels(ocgl, shop):
    before = stored(shop)
    rows = as_csv([{"id": "n20", "label": "fraud", "confidence": 0.6, "Right one": "ok"}])
    assert "--label-column" in ocgl("label", "-", stdin=rows, status=1)
    refusal = ocgl("label", "-", "--not-predictions", stdin=rows, status=1)
    assert "overwrite 1 stored label (1 from 'ok' to 'fraud') with what look like" in refusal
    assert "1 the same as before" in ocgl("label", "-", "--label-column", "Right one", stdin=rows)
    assert stored(shop) == before


def test_label_says_how_often_a_sheet_was_right_and_from_which_confidence(ocgl, shop):
    rows = [
        {
            "id": f"n{100 + n}",
            "label": "ok" if n >= 30 else "fraud",
            "confidence": n / 100,
            "correction": "ok",
        }
        for n in range(100)
    ]
    unchecked = rows[0] | {"id": "new", "correction": ""}
    printed = ocgl("label", "-", "--dry-run", stdin=as_csv([*rows, unchecked]))
    assert "right in 70 of 100 checked rows (70.0%)" in printed
    assert "From a confidence of 0.27, they were right in 70 of 73 (95.9%)" in printed
    assert (
        "No confidence is high enough yet to accept rows unchecked. "
        "That takes 95% right among at least 50 of the surest rows."
    ) in ocgl("label", "-", "--dry-run", stdin=as_csv(rows[:50]))
    printed = ocgl("label", "-", "--dry-run", stdin=as_csv(rows[:49]))
    assert "right in 19 of 49 checked rows" in printed and "confidence" not in printed
    assert "fill in the right rows too" in ocgl("label", "-", "--dry-run", stdin=as_csv(rows[:30]))


def test_predict_keeps_a_stored_label_and_links(ocgl, shop):
    shop.link([("n0", "card:7", "card")])
    rows = {row["id"]: row for row in sheet(ocgl, "--keep", "label", "--keep", "Card")}
    kept = [(rows[node]["kept_label"], rows[node]["card"]) for node in ("n0", "new")]
    assert kept == [("fraud", "card:7"), ("", "")]
    assert ocgl("predict", "n0", "--keep", "card").endswith(",card:7\n")


def test_a_sheet_and_the_review_queue_show_the_reasons(ocgl, shop):
    explanation = shop.predict("new", explain=True)["predictions"][0]["explanation"]
    (reason,) = explanation["reasons"]
    row, unknown = csv.DictReader(
        io.StringIO(ocgl("predict", "new", "nobody", "--explain", "--for-review", status=1))
    )
    assert (row["against"], row["reason_2"], unknown["reason_1"]) == (explanation["against"], "", "")
    assert row["reason_1"] == f"{reason['sentence']} ({reason['score']:+.2f})" and reason["name"] == "x"
    assert reason["sentence"] in ocgl("review", "--explain")
    assert "Sent 1 label" in ocgl("label", "-", "--yes", stdin=as_csv([row | {"correction": "ok"}]))
