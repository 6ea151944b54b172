"""The way from a table without labels to a finished sheet."""

import csv
import io
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from ocgl.cli.sheet_printer import SheetPrinter
from tests.cli.test_label import as_csv

SIZES = np.random.default_rng(0).normal(size=200) + 2 * (np.arange(200) % 2)
GUIDE = Path(__file__).parents[2] / "docs" / "catalogue.md"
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


def test_the_guides_commands_run_as_they_are_written(ocgl, tmp_path):
    goods = {"seating": ["chair", "stool"], "lighting": ["lamp", "bulb"], "kitchen": ["pan", "knife"]}
    truth = {f"item-{number}": list(goods)[number % 3] for number in range(900)}
    rng, items = np.random.default_rng(0), []
    for node, category in truth.items():
        good = rng.choice(goods[category]) if rng.random() < 0.8 else "gift"
        items.append({"id": node, "title": f"Used {good}", "supplier": rng.integers(10)})
    (tmp_path / "items.csv").write_bytes(as_csv(items))

    sheets, said = {}, ""
    for command, file in re.findall(r"^\$ ocgl (.+?)(?: > (\S+))?$", GUIDE.read_text(), re.M):
        printed = ocgl(*shlex.split(command))
        if file:  # the reader fills in each sheet
            sheets[file] = rows_of(printed)
            (tmp_path / file).write_bytes(
                as_csv([row | {"correction": truth[row["id"]]} for row in sheets[file]])
            )
        else:
            said += printed

    assert (len(sheets["batch.csv"]), len(sheets["sample.csv"])) == (50, 300)
    assert re.search(r"of 300 checked rows .*\nFrom a confidence of .* --accept-from", said)
    assert all(row["kept_label"] == truth[row["id"]] for row in sheets["suspects.csv"])
    labelled, accepted, left = (
        [row for row in sheets["catalogue.csv"] if row["status"] == status]
        for status in ("labelled", "accepted", "to review")
    )
    assert (len(labelled), len(accepted) + len(left)) == (350, 550)
    assert np.mean([row["label"] == truth[row["id"]] for row in accepted]) > 0.95
    assert len(accepted) > len(left) > 0
    assert len(sheets["rest.csv"]) == pytest.approx(len(left), abs=30)  # the model refits when it is idle
    assert {"reason_1", "title", "correction"} < sheets["rest.csv"][0].keys()


def test_the_reasons_that_support_a_prediction_come_first(capsys):
    reasons = [{"sentence": name, "score": score} for name, score in zip("abcd", [-4, 3, -2, 1], strict=True)]
    printer = SheetPrinter([], for_review=False, explain=True)
    printer.print_header()
    printer.print_row({"id": "n", "label": "ok", "confidence": 0.6, "explanation": {"reasons": reasons}}, [])
    assert capsys.readouterr().out.endswith(",b (+3.00),d (+1.00),a (-4.00),c (-2.00),\n")
