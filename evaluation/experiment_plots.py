"""Draws an experiment's figures, from its rows or from the results of `studies.py`."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from ocgl.evaluation.experiment import Row
from ocgl.evaluation.figures import COLOURS, Figure, new_figure

_MAX_ANNOTATED_TASKS = 10  # with more tasks than this, the legend and the numbers in the matrix would not fit
_DARK_CELL = 55  # the accuracy above which a cell of the matrix is dark enough to need white text


def _mean_over_seeds(values: Any) -> np.ma.MaskedArray:
    """Returns the mean over the first axis, which is the seeds, leaving out the values that are None."""
    return np.ma.masked_invalid(np.array(values, float)).mean(0)


def _curves(row: Row) -> tuple[list[int], np.ma.MaskedArray]:
    """Returns the nodes that had arrived at each validation, and the accuracies then, [validations, tasks].

    The accuracies are means over the seeds, and end where the shortest run ends.
    """
    runs = [run["anytime"] for run in row["runs"]]
    length = min(len(run["nodes"]) for run in runs)
    return runs[0]["nodes"][:length], _mean_over_seeds([run["tasks"][:length] for run in runs])


def anytime(rows: Sequence[Row]) -> Figure:
    """Plots each learner's average accuracy (AA) on the validation nodes as the stream goes on."""
    figure, axes = new_figure(height=4)
    for row, colour in zip(rows, cycle(COLOURS)):
        nodes, tasks = _curves(row)
        axes.plot(nodes, tasks.mean(1), label=row["learner"], color=colour, linewidth=1.1)
    axes.set(xlabel="Nodes arrived", ylabel="AA on validation nodes, %", ylim=(0, 101))
    figure.legend(loc="outside right upper")
    return figure


def by_task(row: Row) -> Figure:
    """Plots one learner's accuracy on each task over the stream, beside its performance matrix."""
    figure, (left, right) = new_figure(2)
    matrix = _mean_over_seeds([run["matrix"] for run in row["runs"]])
    stages, tasks = matrix.shape  # a method that learns all tasks at once has one stage, the last
    if row["aaa"] is None:
        left.plot(range(tasks - stages + 1, tasks + 1), matrix, marker="o")
        left.set(xlabel="Tasks learned", ylabel="Test accuracy, %", xlim=(0.5, tasks + 0.5))
        left.locator_params(axis="x", integer=True)
    else:
        left.plot(*_curves(row), linewidth=1.1)
        left.set(xlabel="Nodes arrived", ylabel="Validation accuracy, %")
    left.set_ylim(-2, 102)
    extent = 0.5, tasks + 0.5, tasks + 0.5, tasks - stages + 0.5
    figure.colorbar(right.imshow(matrix, "Blues", vmin=0, vmax=100, extent=extent), label="Test accuracy, %")
    right.set(xlabel="Task", ylabel="Tasks learned")
    right.locator_params(integer=True, min_n_ticks=1)
    if tasks <= _MAX_ANNOTATED_TASKS:
        figure.legend(left.lines, [f"Task {task + 1}" for task in range(tasks)], loc="outside left upper")
        for (i, j), value in np.ma.ndenumerate(matrix):
            colour = "white" if value > _DARK_CELL else "black"
            right.text(j + 1, tasks - stages + i + 1, f"{value:.0f}", ha="center", va="center", color=colour)
    return figure


def expansion(study: dict[str, Any]) -> Figure:
    """Plots the nodes and the edges that a batch reads at each hop, against the size of the graph."""
    figure, panels = new_figure(2)
    labels = {"nodes": "Nodes within the hop", "edges": "Edges into the hop"}
    for axes, (kind, label) in zip(panels, labels.items(), strict=True):
        for fanout, counts in study["fanouts"].items():
            for hop, values in enumerate(np.maximum(counts[kind], 1).T):
                name = f"Hop {hop + 1}, fan-out {fanout}" if kind == "nodes" else None
                style = {"color": COLOURS[hop], "alpha": 1 if fanout == "all" else 0.4, "linewidth": 1}
                axes.plot(study["graph"], values, label=name, **style)
        axes.set(xlabel="Nodes in the graph", ylabel=label, yscale="log")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
    panels[0].plot(study["graph"], study["graph"], ":", color="grey", label="The whole graph")
    figure.legend(loc="outside right upper")
    return figure


def distortion(study: dict[str, Any]) -> Figure:
    """Plots the distance between embeddings against the distance in the graph."""
    figure, axes = new_figure(width=5.5)
    axes.plot(study["hops"], study["distance"], marker="o")
    axes.set(xlabel="Hops to the nearest training node", ylabel="Distance of the embeddings")
    axes.set_xticks(study["hops"])
    return figure


def dependency(study: dict[str, list[float]]) -> Figure:
    """Plots the accuracy on the first task as the second task arrives and is then learned."""
    figure, axes = new_figure(width=5.5)
    moments = ["Task 1 learned", "Task 2 arrived", "Task 2 learned"]
    for graph, accuracies in study.items():
        axes.plot(moments, accuracies, marker="o", label=f"{graph} graph")
    axes.set(ylabel="Test accuracy on task 1, %")
    axes.legend()
    return figure


def buffer_sizes(study: dict[str, Any]) -> Figure:
    """Plots the average forgetting, which SEA-ER calls ATF, against the size of the buffer."""
    figure, axes = new_figure(width=5.5)
    axes.plot([f"{share:.0%}" for share in study["shares"]], study["af"], marker="o")
    axes.set(xlabel="Share of each task's training nodes in the buffer", ylabel="ATF, points")
    return figure
