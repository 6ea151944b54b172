"""The benchmark of tables is fair: ocgl and the pipeline get each label when it is due, and no sooner."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import pipeline
from benchmarks.tables.counters import History
from benchmarks.tables.protocol import send
from benchmarks.tables.scores import scores
from benchmarks.tables.table import read_tables
from ocgl.local import LocalGraph

ROWS = 600


def made_up_table(folder, classes=2, timed=True):
    """A row a minute, whose label mostly follows its card, and comes up to 100 minutes later or never."""
    rng = np.random.default_rng(0)
    cards, ids = rng.integers(12, size=ROWS), np.array([f"r{row}" for row in range(ROWS)])
    labels = np.where(rng.random(ROWS) < 0.9, cards, rng.integers(12, size=ROWS)) % classes
    frame = pd.DataFrame(
        {"id": ids, "card": cards, "payee": rng.integers(12, size=ROWS), "x": rng.random(ROWS)}
    )
    frame["note"] = rng.choice(["by post", "at the door"], ROWS)
    frame["label"] = np.where(rng.random(ROWS) < 0.9, [f"c{label}" for label in labels], None)
    if timed:
        frame["time"] = 1_600_000_000 + 60 * frame.index
        frame["label_time"] = frame.time + rng.integers(6_000, size=ROWS)
    frame.to_csv(folder / "t.csv.gz", index=False)
    edges = {"source": rng.choice(ids[::2], ROWS), "target": rng.choice(ids[1::2], ROWS), "type": "cites"}
    pd.DataFrame(edges).to_csv(folder / "edges.csv", index=False)
    roles = {"links": {"card": "card", "payee": "card"}, "text": ["note"], "edges": "edges.csv"}
    (folder / "tables.json").write_text(json.dumps({"t": roles}))
    return next(read_tables(folder, []))


def test_a_label_is_sent_before_the_first_request_that_begins_at_its_time_or_later(tmp_path):
    table, sent = made_up_table(tmp_path), set()
    frame = table.frame
    for due, rows in table.requests(0, ROWS):
        assert sent.isdisjoint(due)
        sent.update(due)
        known = (
            frame.label.notna() & (frame.label_time <= frame.time[rows.start]) & (frame.index < rows.start)
        )
        assert sent == set(frame.index[known])


def test_a_table_without_times_sends_none_and_its_labels_a_hundred_rows_late(tmp_path):
    table, graph = made_up_table(tmp_path, timed=False), LocalGraph(device="cpu", learner="closed-form")
    assert scores(table, send(graph, table), start=300).score > 65
    assert graph.node("r0")["time"] > 1_600_000_000  # when it arrived, and not its position
    assert graph.status()["labelled"] == table.frame.label[:481].count()  # the last request begins at row 580


def test_a_history_sums_the_known_events_of_a_key():
    keys, known_from, times = np.array([0, 1, 0, -1, 0]), np.arange(1, 6), np.arange(5.0)
    history, values = History(np.array([0, 0, 1, 0, -1, 0]), keys, known_from, times), 2.0 ** times[:, None]
    assert history.sums(values)[:, 0].tolist() == [0, 1, 2, 5, 0, 21]
    assert history.sums(values, fade=0.5)[:, 0].tolist() == [0, 1, 2, 4.5, 0, 18.25]
    assert history.sums_since(values, np.full(6, 2))[:, 0].tolist() == [0, 0, 0, 4, 0, 20]


@pytest.mark.parametrize("classes", [2, 6])
def test_the_pipeline_learns_and_uses_nothing_that_has_not_been_sent(tmp_path, monkeypatch, classes):
    for name, value in {"GROWTH": 2, "SLOW_GROWTH": 2, "FIRST_FIT": 0.1, "ROUNDS": 30}.items():
        monkeypatch.setattr(pipeline, name, value)  # for speed
    table, now = made_up_table(tmp_path, classes), 500
    predictions = pipeline.predictions(table)
    assert scores(table, predictions, start=300).score > 60

    frame = table.frame.copy()
    frame.loc[(table.known_from >= now) & frame.label.notna(), "label"] = "c0"
    frame.loc[now:, ["card", "x", "note"]] = "3", 7.0, "by post"
    changed = pipeline.predictions(replace(table, frame=frame, edges=table.edges[table.edges.row < now]))
    assert [label for label, _ in changed[:now]] == [label for label, _ in predictions[:now]]
    assert [share for _, share in changed[:now]] == pytest.approx([share for _, share in predictions[:now]])
