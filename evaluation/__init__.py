"""The evaluator, which scores learners without a server. Call `evaluate`, from `entry.py`, as `ocgl evaluate` does.

A user's table gets a backtest. A graph gets the experiments of two papers:

- OCGL, "Online Continual Graph Learning", makes one pass over a stream whose classes arrive a few at a time. Each
  such group of classes is a task. This is the protocol "class".
- SEA-ER, "Towards Robust Inductive Graph Incremental Learning via Experience Replay", adds a whole task at a time and
  trains on it for many epochs. A node is classified among its own task's classes. This is the protocol "task".

The main scores are the average accuracy over the tasks at the end (AA), the average forgetting (AF), and the average
anytime accuracy (AAA). `metrics.py` defines them.

An experiment goes through the modules in this order:

1. An `Experiment` (`experiment.py`, `presets.py`) expands into a `Trial` for each learner, batch size and seed, and
   `tuning.py` may choose the trials' options.
2. A `TrialRunner` (`runner.py`) runs the trials and saves their results.
3. `methods.py` hands each trial to a training loop: `online.py`, `by_task.py` or `offline.py`. Each of them reports to
   a `TaskScorer` (`scoring.py`).
4. `experiment_result.py` presents the scores with `experiment_table.py`, and adds the figures of `studies.py` and
   `experiment_plots.py`.

And a backtest through these:

1. `backtest.py` reads the table (`sources.py`), and makes a graph for each model (`past_graph.py`).
2. `replay.py` sends the rows to a graph, and scores its answers, with `cut_offs.py`. It is also behind `ocgl replay`.
3. `backtest_result.py` presents the scores with `replay_tables.py` and `backtest_plots.py`.

Both give a `Result` (`result.py`), which writes frames, CSV, LaTeX (`latex.py`) and HTML (`report.py`, `figures.py`).
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocgl.evaluation.entry import evaluate

__all__ = ["evaluate"]


def __getattr__(name: str) -> Any:
    """Imports `evaluate` only when it is asked for, so that `ocgl replay` starts without torch."""
    if name != "evaluate":
        raise AttributeError(name)
    from ocgl.evaluation.entry import evaluate

    return evaluate
