"""The result of an experiment under one of the papers' protocols."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ocgl.evaluation import experiment_plots
from ocgl.evaluation.experiment import Experiment
from ocgl.evaluation.experiment_table import caption, headings, table
from ocgl.evaluation.figures import Figure
from ocgl.evaluation.replay_tables import TextTable
from ocgl.evaluation.report import Plot
from ocgl.evaluation.result import Columns, Result
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.studies import studies

_MEANINGS = {
    "aa": "Average accuracy: the test accuracy on each task at the end of the stream, averaged over the tasks. A task "
    "is a group of classes that arrive together or, in time or random order, a fifth of the stream.",
    "af": "Average forgetting: the change in each earlier task's test accuracy, from just after it was learned to the "
    "end, averaged over those tasks. It is negative when the model forgets, so higher is better.",
    "aaa": "Average anytime accuracy: AA on the validation nodes that have arrived, measured after each batch and "
    "averaged over the stream. It says how good the model was while it learned, and not only at the end.",
    "accuracy": "The share of all test nodes that are predicted correctly at the end.",
    "balanced_accuracy": "The same share for each class, averaged over the classes.",
    "auc": "The chance that a test node of one class is ranked above one of the other. Guessing gives 50.",
    "calibration_error": "The mean gap between the confidence and the accuracy, over 15 bins. Lower is better.",
}
# The heading, the caption and the plot of each result of `studies`.
_STUDIES: dict[str, tuple[str, str, Callable[[Any], Figure]]] = {
    "expansion": (
        "Neighbourhood expansion",
        "What a network of one to three layers reads for one batch.",
        experiment_plots.expansion,
    ),
    "distortion": (
        "Distortion",
        "A straight line means that the embeddings keep distances in the graph.",
        experiment_plots.distortion,
    ),
    "dependency": (
        "Structural dependency",
        "Fine-tuning: the cost of the new nodes, and of learning them.",
        experiment_plots.dependency,
    ),
    "buffer": (
        "Buffer size",
        "The forgetting of sea-er; nearer to zero is better.",
        experiment_plots.buffer_sizes,
    ),
}


class ExperimentResult(Result):
    """Runs an experiment, and holds its scores.

    Each of the `rows` has the mean scores, their `deviation`, the `settings`, and each seed's result in `runs`. The
    studies behind some figures are run when the figures are first asked for.
    """

    def __init__(self, experiment: Experiment, runner: TrialRunner) -> None:
        self._experiment, self._runner = experiment, runner
        self.rows = experiment.rows(runner)

    @cached_property
    def _studies(self) -> dict[str, Any]:
        return studies(self._experiment, self._runner)

    def _columns(self) -> Columns:
        columns = {"learner": [row["learner"] for row in self.rows]}
        for name in ("dataset", "batch_size", "seeds"):
            columns[name] = [row["settings"][name] for row in self.rows]
        for score in headings(self.rows):
            columns[score] = [row[score] for row in self.rows]
            if self._experiment.seeds > 1:
                columns[f"{score}_deviation"] = [row["deviation"][score] for row in self.rows]
        return columns

    def _tables(self) -> list[TextTable]:
        return [TextTable("Scores", table(self.rows), caption(self.rows))]

    def _terms(self) -> dict[str, str]:
        return {heading: _MEANINGS[score] for score, heading in headings(self.rows).items()}

    def _plots(self) -> Iterator[Plot]:
        curves = [row for row in self.rows if row["aaa"] is not None]
        for size in dict.fromkeys(row["settings"]["batch_size"] for row in curves):
            figure = experiment_plots.anytime(
                [row for row in curves if row["settings"]["batch_size"] == size]
            )
            yield Plot(f"Anytime accuracy, batches of {size}", figure, "AAA is the mean height of a curve.")
        for name, study in self._studies.items():
            title, text, plot = _STUDIES[name]
            yield Plot(title, plot(study), text)
        for row in self.rows:
            size, options = row["settings"]["batch_size"], row["settings"]["options"]
            title = f"Accuracy by task: {row['learner']}" + (f", batches of {size}" if size else "")
            listed = ", ".join(f"{name} = {value}" for name, value in options.items()) or "none"
            text = "AA is the mean of the matrix's last row, and AF compares that row with the diagonal."
            yield Plot(title, experiment_plots.by_task(row), f"{text} Options: {listed}.")
