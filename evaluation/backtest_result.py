"""The result of a backtest on a user's table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ocgl.evaluation import backtest_plots
from ocgl.evaluation.backtest import Run
from ocgl.evaluation.experiment_table import backbones_note
from ocgl.evaluation.replay import Replay
from ocgl.evaluation.replay_tables import SCORE_TITLES, TextTable, cut_off_tables, score_lines, warm_up_note
from ocgl.evaluation.report import Plot
from ocgl.evaluation.result import Columns, File, Result, as_csv, as_frame, written
from ocgl.model.engine.predictions import DIGITS
from ocgl.schema.errors import quoted
from ocgl.schema.labels import class_name
from ocgl.streams.tables import prediction_sheet

# How every file of predictions starts, so that an earlier one can be told from a user's own file.
PREDICTIONS_OPENING = "id,learner,true_label,scored,"
_MEANINGS = {
    "on_arrival": "The share of the scored rows whose label was predicted when they arrived, from what was known then.",
    "balanced_on_arrival": "The same share for each class, averaged over the classes.",
    "auc_on_arrival": "The chance that a row of the class in the table of thresholds is ranked above another row. "
    "Guessing gives 50%.",
    "average_precision_on_arrival": "The area under that class's curve of precision and recall. Guessing gives the "
    "class's share of the rows.",
    "accuracy": "The share of the scored rows that are predicted correctly once all rows have arrived.",
    "aa": "That share within each part of the stream, averaged over the parts.",
}


class BacktestResult(Result):
    """The scores of each model of a backtest, and the prediction that each row got on arrival.

    Each of the `rows` is what `ocgl evaluate --json` prints for a model. Its `features_only` has the same scores
    without the table's edges.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self.rows = []
        self._passes: dict[str, tuple[Replay, dict[str, Any]]] = {}  # with their scores, by their names
        for run in runs:
            row = run.linked.report() | {"features_only": run.features_only.scores()}
            self.rows.append(row | {"learner": run.name, "settings": run.settings.model_dump()})
            self._passes[run.name] = run.linked, row
            if run.features_only is not run.linked:
                self._passes[f"{run.name}, features only"] = run.features_only, row["features_only"]

    def predictions(self, backend: Any = "pandas") -> Any:
        """Returns each row's prediction on arrival by each model, as a frame like that of `to_frame`."""
        return as_frame(self._predictions(), backend)

    def predictions_to_csv(self, path: File | None = None) -> str | None:
        """Gives the same columns as `predictions`, as CSV that is safe to open in a spreadsheet."""
        return written(as_csv(self._predictions()), path)

    def _predictions(self) -> Columns:
        columns: dict[str, list[Any]] = {}
        for run in self._runs:
            replay = run.linked
            dataset, nodes = replay.dataset, replay.stream.order
            confidence = replay.confidence[nodes]
            risk = np.where(np.isnan(confidence), np.nan, replay.risk[nodes].round(DIGITS))
            # A row that is too young to be scored may have a label all the same.
            known = np.maximum(replay.truth, dataset.labels)
            own = {
                "id": dataset.ids(nodes),
                "learner": [run.name] * len(nodes),
                "true_label": replace(dataset, labels=known).labels_of(nodes),
                "scored": replay.scored[nodes].tolist(),
                "warm_up": (replay.scored & ~replay.warmed_up)[nodes].tolist(),
                prediction_sheet.PREDICTED: replace(dataset, labels=replay.predicted).labels_of(nodes),
                prediction_sheet.CONFIDENCE: _with_gaps(confidence),
                prediction_sheet.PROBABILITY_OF + class_name(dataset.classes[replay.rare_class]): _with_gaps(
                    risk
                ),
            }
            for name, values in own.items():
                columns.setdefault(name, []).extend(values)
        return columns

    def _columns(self) -> Columns:
        reports = [scores for _, scores in self._passes.values()]
        columns = {"learner": list(self._passes), "dataset": [self.rows[0]["dataset"]] * len(reports)}
        names = ["scored", *(name for name in SCORE_TITLES if name in reports[0])]
        return columns | {name: [report.get(name) for report in reports] for name in names}

    def _tables(self) -> list[TextTable]:
        lines = [["", *self._passes], *score_lines(*(scores for _, scores in self._passes.values()))]
        first = self.rows[0]
        caption = f"{first['dataset']}: {first['scored']:,} of {first['nodes']:,} rows are scored."
        tables = [TextTable("Scores", lines, caption + backbones_note(self.rows))]
        for row in self.rows:
            for table in cut_off_tables(row):
                title, caption = f"{table.title}: {row['learner']}", f"{row['learner']}: {table.caption}"
                tables.append(TextTable(title, table.lines, caption) if len(self.rows) > 1 else table)
        return tables

    def _paper_table(self) -> TextTable:
        table = super()._paper_table()  # has a column for each model, and a few of those fill a page's width
        return replace(table, lines=[list(column) for column in zip(*table.lines, strict=True)])

    def _terms(self) -> dict[str, str]:
        return {title: _MEANINGS[name] for name, title in SCORE_TITLES.items() if name in self.rows[0]}

    def _plots(self) -> Iterator[Plot]:
        first = self.rows[0]
        replays = {name: replay for name, (replay, scores) in self._passes.items() if scores["scored"]}
        ranked = {name: replay for name, (replay, scores) in self._passes.items() if "thresholds" in scores}
        if "acceptance" in first:
            caption = f"{warm_up_note(first)} Accepting the surest answers first, how many of them are right."
            yield Plot("Precision by the share accepted", backtest_plots.acceptance(replays), caption)
        if "thresholds" in first:
            rare = quoted(first["rare_class"])
            caption = f"{warm_up_note(first)} Each point is a threshold on the probability of {rare}."
            yield Plot("Precision and recall", backtest_plots.precision_recall(ranked), caption)
            caption = (
                f"{warm_up_note(first)} The share of {rare} that is caught by reviewing the riskiest first."
            )
            yield Plot("Caught by review budget", backtest_plots.budgets(ranked), caption)
        if replays:
            caption = "The score within each tenth of the scored rows, in their order of arrival."
            yield Plot("Over time", backtest_plots.over_time(replays), caption)


def _with_gaps(numbers: np.ndarray) -> list[float | None]:
    return [None if np.isnan(number) else number for number in numbers.tolist()]
