"""The way from a table without labels to a finished sheet."""

import csv
import io

import numpy as np

from ocgl.cli.sheet_printer import SheetPrinter
from tests.cli.test_label import as_csv

SIZES = np.random.default_rng(0).normal(size=200) + 2 * (np.arange(200) % 2)
TRUTH = {f"item-{n}": ["small", "large"][n % 2] for n in range(200)}


def rows_of(printed):
    return list(csv.DictReader(io.StringIO(printed)))


def corrected(rows):
    return as_csv([row | {"correction": TRUTH[row["id"]]} for row in rows])


def test_a_catalogue_goes_from_no_labels_to_a_finished_sheet(ocgl, client, graph):
    items = [{"id": node, "status": size} for node, size in zip(TRUTH, SIZES, strict=True)]
    ocgl("load", "-", stdin=as_csv(items))
    assert "console" in ocgl.notes and "ocgl review" in ocgl.notes

    batch = rows_of(ocgl("review", "--for-review", "--keep", "status", "--limit", 30))
    assert list(batch[0]) == ["id", "label", "confidence", "status", "correction"]
    assert [row["id"] for row in batch] == [node["id"] for node in client.review(limit=30)["nodes"]]
    ocgl("label", "-", stdin=corrected(batch))
    assert "ocgl predict --sample" in ocgl("graphs", "show", graph)
    assert "--for-review" in ocgl("review", "--keep", "status", status=1)

    sample = rows_of(ocgl("predict", "--sample", 60, "--for-review"))
    labelled = {row["id"] for row in batch + sample}
    assert len(labelled) == 90
    assert max(int(row["id"].removeprefix("item-")) for row in sample) > 150
    right = sum(row["label"] == TRUTH[row["id"]] for row in sample)
    assert f"right in {right} of 60 checked rows" in ocgl("label", "-", stdin=corrected(sample))
    client.flush()

    suspect = rows_of(ocgl("review", "--order", "suspect", "--for-review", "--keep", "label"))[0]
    assert suspect["label"] != suspect["kept_label"] == TRUTH[suspect["id"]]
    assert "with the label learned" in ocgl("review", "--order", "suspect", "--explain")

    finished = rows_of(ocgl("predict", "--all", "--accept-from", 0.8, "--keep", "status"))
    assert list(finished[0]) == ["id", "label", "confidence", "status", "kept_status"]
    for row in finished:
        if row["id"] in labelled:
            assert (row["label"], row["confidence"], row["status"]) == (TRUTH[row["id"]], "", "labelled")
        else:
            assert row["status"] == ("accepted" if float(row["confidence"]) >= 0.8 else "to review")
    left = [row["id"] for row in rows_of(ocgl("predict", "--unlabelled", "--below", 0.8))]
    assert left == [row["id"] for row in finished if row["status"] == "to review"]
    assert 0 < len(left) < 110


def test_the_reasons_that_support_a_prediction_come_first(capsys):
    reasons = [{"sentence": name, "score": score} for name, score in zip("abcd", [-4, 3, -2, 1], strict=True)]
    printer = SheetPrinter([], for_review=False, explain=True)
    printer.print_header()
    printer.print_row({"id": "n", "label": "ok", "confidence": 0.6, "explanation": {"reasons": reasons}}, [])
    assert capsys.readouterr().out.endswith(",b (+3.00),d (+1.00),a (-4.00),c (-2.00),\n")
