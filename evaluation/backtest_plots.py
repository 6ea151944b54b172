"""Draws a backtest's figures. Each has a curve for each finished replay, under the replay's name.

The curves of cut-offs leave out the warm-up, as their tables do.
"""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np

from ocgl.evaluation.cut_offs import caught, running_totals
from ocgl.evaluation.figures import COLOURS, Figure, new_figure
from ocgl.evaluation.metrics import percent
from ocgl.evaluation.replay import Replay
from ocgl.model.quality import metrics

Replays = Mapping[str, Replay]

_POINTS = 500  # of a curve; more would not show, and a million would make the page huge
_PERIODS = 10
_SMALLEST_BUDGET = 0.1  # percent of the rows, at the left end of a logarithmic axis


def precision_recall(replays: Replays) -> Figure:
    """Plots the precision of flagging the rare class against its recall."""
    figure, axes = new_figure()
    for replay, style in _styled(replays):
        _, flagged, found = running_totals(replay.risk[replay.warmed_up], _is_case(replay))
        points = np.unique(np.searchsorted(found, np.linspace(1, found[-1], _POINTS)))
        axes.plot(100 * found[points] / found[-1], 100 * found[points] / flagged[points], **style)
    axes.set(xlabel="Recall, %", ylabel="Precision, %", xlim=(0, 100), ylim=(0, 101))
    return _finished(figure)


def budgets(replays: Replays) -> Figure:
    """Plots the share of the rare class's rows that each review budget catches, and that of their amount."""
    first = next(iter(replays.values()))
    amounts = first.dataset.amounts
    has_losses = amounts is not None and amounts[first.warmed_up][_is_case(first)].any()
    figure, _ = new_figure(3 if has_losses else 1)
    reviewed = np.geomspace(_SMALLEST_BUDGET, 100, _POINTS)
    for replay, style in _styled(replays):
        is_case, risk = _is_case(replay), replay.risk[replay.warmed_up]
        panels = {"Cases, by probability": (risk, is_case)}
        if amounts is not None and has_losses:
            own = amounts[replay.warmed_up]
            panels["Amount, by probability"] = risk, is_case * own
            panels["Amount, by probability × amount"] = risk * own, is_case * own
        for axes, (title, ranking) in zip(figure.axes, panels.items(), strict=True):
            axes.plot(reviewed, caught(*ranking, reviewed), **style)
            axes.set(title=title, xlabel="Rows reviewed, %", xscale="log", ylim=(0, 101))
            axes.xaxis.set_major_formatter("{x:g}")
    figure.axes[0].set(ylabel="Caught, %")
    return _finished(figure)


def acceptance(replays: Replays) -> Figure:
    """Plots the precision of the surest answers against their share of the rows."""
    figure, axes = new_figure()
    for replay, style in _styled(replays):
        correct = (replay.predicted == replay.truth)[replay.warmed_up]
        _, accepted, hits = running_totals(np.nan_to_num(replay.confidence[replay.warmed_up]), correct)
        points = np.unique(np.searchsorted(accepted, np.linspace(0, accepted[-1], _POINTS)[1:]))
        axes.plot(100 * accepted[points] / accepted[-1], 100 * hits[points] / accepted[points], **style)
    axes.set(xlabel="Rows accepted, %", ylabel="Precision, %", xlim=(0, 100))
    return _finished(figure)


def over_time(replays: Replays) -> Figure:
    """Plots a score for each period of the stream: the average precision with two classes, and else the accuracy."""
    figure, axes = new_figure()
    for replay, style in _styled(replays):
        order, is_binary = replay.stream.order, len(replay.dataset.classes) == 2
        periods = [
            part for part in np.array_split(np.flatnonzero(replay.scored[order]), _PERIODS) if len(part)
        ]
        scores = []
        for nodes in (order[positions] for positions in periods):
            ranked = metrics.counts_by_score(replay.truth[nodes] == replay.rare_class, replay.risk[nodes])
            accuracy = float(np.mean(replay.predicted[nodes] == replay.truth[nodes]))
            scores.append(percent(metrics.average_precision(*ranked) if is_binary else accuracy))
        axes.plot([positions[-1] + 1 for positions in periods], np.array(scores, float), marker="o", **style)
        axes.set(xlabel="Rows arrived", ylabel="Average precision, %" if is_binary else "Accuracy, %")
    axes.set(xlim=(0, None), ylim=(0, 103))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return _finished(figure)


def _is_case(replay: Replay) -> np.ndarray:
    return replay.truth[replay.warmed_up] == replay.rare_class


def _styled(replays: Replays) -> Iterator[tuple[Replay, dict[str, Any]]]:
    for (name, replay), colour in zip(replays.items(), cycle(COLOURS)):
        yield replay, {"label": name, "color": colour, "linewidth": 1.2}


def _finished(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=4)
    return figure
