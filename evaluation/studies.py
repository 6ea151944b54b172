"""Measurements for the papers' figures that don't compare learners. `experiment_plots.py` draws them for the report."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra

from ocgl.evaluation.by_task import EpochOptions, TaskTrainer
from ocgl.evaluation.experiment import Experiment, Variant
from ocgl.evaluation.growing_graph import GrowingGraph
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Trial
from ocgl.streams.stream import TRAIN, Stream

_EXPANSION_HOPS = 3  # the depth of the deepest network in the OCGL paper
# At most this many batches, evenly spread, are measured. That is enough for a curve, at a bounded cost.
_EXPANSION_BATCHES = 300
_DISTORTION_HOPS = 5  # the largest distance from a training node that is reported
_DISTORTION_LABELS = 20  # for each class; few, so that there are nodes at every distance from them
# These go from almost no replay, through the default, to keeping every node.
_BUFFER_SHARES = (0.01, 0.05, 0.1, 0.25, 1.0)


def studies(experiment: Experiment, runner: TrialRunner) -> dict[str, Any]:
    """Runs the studies that suit the experiment's protocol, and returns their results by name."""
    stream = _first_trial(experiment).stream(runner.dataset)
    results = {"expansion": expansion(stream, experiment.batch_sizes[0], experiment.fanout)}
    if experiment.protocol == "task" and len(stream.tasks) > 1:
        results["distortion"] = distortion(stream, _trial(experiment, "joint"), runner.device)
        results["dependency"] = dependency(experiment, runner)
        results["buffer"] = buffer_sizes(experiment, runner)
    return results


def expansion(stream: Stream, batch_size: int, fanout: int | None) -> dict[str, Any]:
    """Measures how much of the graph a batch reads, with and without sampling, as in the OCGL paper's section 7.

    Returns:
        `graph` has the graph's size at each measured batch. `fanouts` has, for "all" and for the given fan-out, the
        `nodes` within each hop and the `edges` followed to reach that hop, both as [measured batch][hop].
    """
    graph = GrowingGraph(stream)
    measure_every = len(stream.order) // (batch_size * _EXPANSION_BATCHES) + 1
    sizes: list[int] = []
    counts: dict[Any, dict[str, list]] = {limit: {"nodes": [], "edges": []} for limit in (None, fanout)}
    for number, batch in enumerate(stream.batches(batch_size)):
        graph.add([batch])
        if number % measure_every == 0:
            sizes.append(graph.view.size)
            for limit, count in counts.items():
                subgraph = graph.view.subgraph(graph.numbers(batch.nodes), _EXPANSION_HOPS, limit)
                count["nodes"].append(subgraph.node_ends[1:].tolist())
                count["edges"].append(np.diff(subgraph.edge_ends).tolist())
    fanouts = {str(limit or "all"): count for limit, count in counts.items()}
    return {"batch_size": batch_size, "graph": sizes, "fanouts": fanouts}


def distortion(stream: Stream, trial: Trial, device: str) -> dict[str, Any]:
    """Measures how well a trained network's embeddings keep distances in the graph, as in SEA-ER's figure 3.

    Returns:
        For each number of `hops` to the nearest training node, the mean `distance` between a node's embedding and
        that training node's.
    """
    options = trial.options_as(EpochOptions)
    trainer = TaskTrainer(stream, replace(trial, protocol="class"), options, torch.device(device))
    train = stream.nodes(TRAIN)
    labels = stream.dataset.labels[train]
    train = np.concatenate([train[labels == label][:_DISTORTION_LABELS] for label in np.unique(labels)])
    trainer.task = len(stream.tasks) - 1  # so that every class may be predicted
    trainer.train(train, np.full(len(train), 1 / len(train)))

    nodes = np.arange(len(stream.dataset))
    numbers = trainer.graph.numbers(nodes)
    embeddings = np.zeros((trainer.graph.view.size, len(stream.dataset.classes)))
    embeddings[numbers] = trainer.outputs(nodes).cpu().numpy()
    hops, _, nearest = dijkstra(
        trainer.graph.adjacency(),
        indices=numbers[train],
        return_predecessors=True,
        unweighted=True,
        min_only=True,
    )
    distances = {}
    for hop in range(1, _DISTORTION_HOPS + 1):
        group = numbers[hops[numbers] == hop]
        if len(group):
            distances[hop] = float(
                np.linalg.norm(embeddings[group] - embeddings[nearest[group]], axis=1).mean()
            )
    return {"hops": list(distances), "distance": list(distances.values())}


def dependency(experiment: Experiment, runner: TrialRunner) -> dict[str, list[float]]:
    """Separates the harm of a new task's nodes from that of training on them, as in SEA-ER's figure 4.

    Returns:
        For a graph that grows by task and for one that is whole from the start, the accuracy of `bare` on the first
        task at three moments: after learning it, after the second task has arrived, and after learning the second.
    """
    graphs = {"evolving": True, "constant": False}
    trials = [_trial(experiment, "bare", inductive=inductive) for inductive in graphs.values()]
    accuracies = {}
    for name, runs in zip(graphs, experiment.run_seeds(runner, trials), strict=True):
        moments = [[run["matrix"][0][0], run["before_training"][1][0], run["matrix"][1][0]] for run in runs]
        accuracies[name] = np.array(moments, float).mean(0).tolist()
    return accuracies


def buffer_sizes(experiment: Experiment, runner: TrialRunner) -> dict[str, Any]:
    """Measures the average forgetting of `sea-er` by the share of each task that it keeps, as in SEA-ER's figure 6."""
    trials = [_trial(experiment, "sea-er", buffer_share=share) for share in _BUFFER_SHARES]
    forgetting = np.array(
        [[run["af"] for run in runs] for runs in experiment.run_seeds(runner, trials)], float
    )
    return {"shares": _BUFFER_SHARES, "af": forgetting.mean(1).tolist()}


def _trial(experiment: Experiment, learner: str, **options: Any) -> Trial:
    """Returns a trial of `learner` with the experiment's settings, and those of its options that are `EpochOptions`."""
    shared = {name: value for name, value in experiment.options.items() if name in EpochOptions.model_fields}
    return _first_trial(replace(experiment, variants=[Variant(learner, learner)], options=shared | options))


def _first_trial(experiment: Experiment) -> Trial:
    _, trial = experiment.trials()[0]
    return trial
