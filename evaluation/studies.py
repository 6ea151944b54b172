"""The numbers behind the papers' figures that compare no learners."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra

from ocgl.evaluation.by_task import ByTask, EpochOptions
from ocgl.evaluation.experiment import Experiment, Variant
from ocgl.evaluation.growing import GrowingGraph
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Trial
from ocgl.streams.stream import TRAIN, Stream

HOPS = 3
MEASURED = 300  # batches at most, evenly spread
BUFFER_SHARES = (0.01, 0.05, 0.1, 0.25, 1.0)
LABELS_PER_CLASS = 20  # few, so that there are nodes at each distance from them


def studies(experiment: Experiment, sweep: TrialRunner) -> dict[str, Any]:
    stream = experiment.trials()[0][1].stream(sweep.dataset)
    found = {"expansion": expansion(stream, experiment.batch_sizes[0], experiment.fanout)}
    if experiment.protocol == "task" and len(stream.tasks) > 1:
        found["distortion"] = distortion(stream, _trial(experiment, "joint"), sweep.device)
        found["dependency"] = dependency(experiment, sweep)
        found["buffer"] = buffer_sizes(experiment, sweep)
    return found


def expansion(stream: Stream, batch_size: int, fanout: int | None) -> dict[str, Any]:
    """OCGL's section 7: the nodes within each hop of a batch, and the edges followed to reach that hop."""
    graph, every = GrowingGraph(stream), len(stream.order) // (batch_size * MEASURED) + 1
    sizes: list[int] = []
    counts: dict[Any, dict[str, list]] = {limit: {"nodes": [], "edges": []} for limit in (None, fanout)}
    for number, batch in enumerate(stream.batches(batch_size)):
        graph.add([batch])
        if number % every == 0:
            sizes.append(graph.view.size)
            for limit, count in counts.items():
                found = graph.view.subgraph(graph.numbers(batch.nodes), HOPS, limit)
                count["nodes"].append(found.node_ends[1:].tolist())
                count["edges"].append(np.diff(found.edge_ends).tolist())
    fanouts = {str(limit or "all"): count for limit, count in counts.items()}
    return {"batch_size": batch_size, "graph": sizes, "fanouts": fanouts}


def distortion(stream: Stream, trial: Trial, device: str) -> dict[str, Any]:
    """SEA-ER's figure 3: by hops from the nearest training node, the mean distance from its embedding."""
    options = EpochOptions(**trial.options)
    loop = ByTask(stream, replace(trial, protocol="class"), options, torch.device(device))
    train, nodes = stream.nodes(TRAIN), np.arange(len(stream.dataset))
    labels = loop.labels[train]
    train = np.concatenate([train[labels == label][:LABELS_PER_CLASS] for label in np.unique(labels)])
    loop.task = len(stream.tasks) - 1
    loop.train(train, np.full(len(train), 1 / len(train)))

    numbers, rows = loop.graph.numbers(nodes), np.zeros((loop.graph.view.size, len(stream.dataset.classes)))
    rows[numbers] = loop.outputs(nodes).cpu().numpy()
    paths = {"indices": numbers[train], "return_predecessors": True, "unweighted": True, "min_only": True}
    hops, _, nearest = dijkstra(loop.graph.adjacency(), **paths)
    groups = {hop: numbers[hops[numbers] == hop] for hop in range(1, 6)}
    apart = {hop: np.linalg.norm(rows[g] - rows[nearest[g]], axis=1) for hop, g in groups.items() if len(g)}
    return {"hops": list(apart), "distance": [float(distances.mean()) for distances in apart.values()]}


def dependency(experiment: Experiment, sweep: TrialRunner) -> dict[str, list[float]]:
    """Figure 4: `bare` on the first task after learning it, once the second has arrived, and after learning that."""
    graphs = {"evolving": True, "constant": False}
    trials = [_trial(experiment, "bare", inductive=inductive) for inductive in graphs.values()]
    found = {}
    for name, runs in zip(graphs, experiment.repeated(sweep, trials), strict=True):
        moments = [[run["matrix"][0][0], run["before_training"][1][0], run["matrix"][1][0]] for run in runs]
        found[name] = np.array(moments, float).mean(0).tolist()
    return found


def buffer_sizes(experiment: Experiment, sweep: TrialRunner) -> dict[str, Any]:
    """Figure 6: `sea-er`'s forgetting by the share of each task that is kept."""
    trials = [_trial(experiment, "sea-er", buffer_share=share) for share in BUFFER_SHARES]
    forgetting = np.array([[run["af"] for run in runs] for runs in experiment.repeated(sweep, trials)], float)
    return {"shares": BUFFER_SHARES, "af": forgetting.mean(1).tolist()}


def _trial(experiment: Experiment, learner: str, **options: Any) -> Trial:
    shared = {name: value for name, value in experiment.options.items() if name in EpochOptions.model_fields}
    return replace(experiment, variants=[Variant(learner, learner)], options=shared | options).trials()[0][1]
