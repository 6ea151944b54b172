"""The evaluator behind `ocgl evaluate`, which runs the experiments of two papers without a server.

- OCGL, "Online Continual Graph Learning", makes one pass over a stream whose classes arrive a few at a time. Each
  such group of classes is a task. This is the protocol "class".
- SEA-ER, "Towards Robust Inductive Graph Incremental Learning via Experience Replay", adds a whole task at a time and
  trains on it for many epochs. A node is classified among its own task's classes. This is the protocol "task".

The main scores are the average accuracy over the tasks at the end (AA), the average forgetting (AF), and the average
anytime accuracy (AAA). `metrics.py` defines them.

An evaluation goes through the modules in this order:

1. An `Experiment` (`experiment.py`, `presets.py`) expands into a `Trial` for each learner, batch size and seed, and
   `tuning.py` may choose the trials' options.
2. A `TrialRunner` (`runner.py`) runs the trials and saves their results.
3. `methods.py` hands each trial to a training loop: `online.py`, `by_task.py` or `offline.py`. Each of them reports to
   a `TaskScorer` (`scoring.py`).
4. `table.py` and `report.py` present the results. The report adds the figures of `studies.py` and `plots.py`.

`replay.py` stands apart. It is behind `ocgl replay`, and scores a running graph from the outside.
"""
