"""Sends a data set to a graph as a client would, and measures the quality and the speed of the answers.

`ocgl replay`, `ocgl demo` and the backtest use it. The graph may be a service's or one in this process, so this module
must not import torch.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ocgl.evaluation import cut_offs
from ocgl.evaluation.metrics import counts_by_group, percent
from ocgl.evaluation.progress import Progress
from ocgl.model.quality import metrics
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import NO_EDGE_TYPES, NO_EDGES, Event
from ocgl.schema.operations import Op
from ocgl.schema.settings import Watch
from ocgl.streams.datasets.dataset import UNLABELLED, Nodes
from ocgl.streams.stream import TEST, TRAIN, Stream

Send = Callable[[Event], dict[str, Any]]  # sends one request to the graph, and returns its JSON reply

# The rare class counts as impossible unless it is among this many likeliest classes. That bounds a reply's size.
_TOP_K = 100
_MIN_SCORED_TO_SHOW = 100  # nodes; with fewer, the accuracy beside the progress bar would be mostly noise
# The share of the scored nodes that counts as the warm-up. A model with few labels gives probabilities unlike those
# that it gives later, which would skew a cut-off. A larger share would leave few cases of a rare class to measure.
_WARM_UP = 0.25


class Replay:
    """One pass of a stream through a graph, with the prediction that each node got on arrival.

    For a benchmark data set, the test nodes are scored. For a user's own history every labelled node is, except those
    that arrived before the graph knew two classes.

    Args:
        stream: The nodes, in their order of arrival.
        send: Delivers a request to the graph.
        edges: If false, no edges are sent, which shows what the features achieve alone.
        truth: The class that each node is scored against, or UNLABELLED, in place of the data set's labels.
        watch: The class whose ranking is reported in place of the rare one's, and a further threshold for it.

    Attributes:
        truth: Each node's true class. Like the next four, it has an entry for each of the data set's nodes.
        scored: Whether the node counts in the scores.
        predicted: Its predicted class, or a negative number if it got none.
        confidence: That class's probability, or NaN.
        risk: The probability of `rare_class`.
        rare_class: The class whose ranking is reported.
        sent: The nodes sent so far.
        tries: How many of those are scored.
        hits: How many of the scored nodes were predicted correctly.
        seconds: The time from the start to the end of the latest batch.
    """

    def __init__(
        self,
        stream: Stream,
        send: Send,
        edges: bool = True,
        truth: Nodes | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.stream, self.dataset = stream, stream.dataset
        self._send, self._edges = send, edges
        self.truth = labels = self.dataset.labels if truth is None else truth
        classes = self.dataset.classes
        self._binary = len(classes) == 2
        self._ranked = self._binary or self.dataset.from_table  # whether the rare class's ranking is reported
        sizes = np.bincount(labels[labels >= 0], minlength=len(classes))
        self.rare_class = metrics.rare_class(classes, sizes) if self._ranked else 0
        self._thresholds = sorted({*cut_offs.THRESHOLDS, *([watch.above] if watch else ())})
        if watch:
            (self.rare_class,) = self.dataset.indices_of([watch.label]).tolist()
            if self.rare_class < 0:
                raise Refused(
                    f"{self.dataset.name} has no class {quoted(watch.label)} to watch; check the name."
                )
        self.scored = labels != UNLABELLED if stream.history else stream.split == TEST
        self.predicted = np.full(len(labels), UNLABELLED)
        self.confidence = np.full(len(labels), np.nan)
        self.risk = np.zeros(len(labels))
        self._final_scores: dict[str, float | None] = {}
        self._latencies: list[float] = []  # of each batch, in seconds
        self.sent = self.hits = self.tries = 0
        self.seconds = 0.0

    def run(self, batch_size: int, label_delay: int = 0, rate: float | None = None) -> Iterator[None]:
        """Sends the whole stream, and yields after each batch so that the caller can show progress.

        Args:
            batch_size: The most nodes in a request.
            label_delay: How many nodes after its own node a label is sent. For a benchmark data set, the labels that
                are still outstanding at the end are sent then.
            rate: The nodes to send each second, or None for as fast as possible. At a fixed rate, latency counts from
                when a request was due, so that a slow reply also counts against the requests that it held up.
        """
        start = time.perf_counter()
        outstanding = set[str]()  # the ids whose labels have not been sent yet
        if label_delay and not self.stream.history:
            outstanding = set(self.dataset.ids(self.stream.nodes(TRAIN)))
        for batch in self.stream.batches(batch_size, label_delay):
            event = batch.event if self._edges else _without_edges(batch.event)
            if self._ranked and not self._binary:
                event = replace(event, args={"top_k": _TOP_K})
            due = start + self.sent / rate if rate else time.perf_counter()
            if rate:
                time.sleep(max(0, due - time.perf_counter()))
            predictions = self._send(event)["predictions"]
            self._latencies.append(time.perf_counter() - due)
            if batch.late:
                self._send(batch.late)
                outstanding.difference_update(batch.late.ids)
            self._record(batch.nodes, predictions)
            self.sent += len(batch.nodes)
            self.seconds = time.perf_counter() - start
            yield
        if outstanding:
            nodes = self.stream.nodes(TRAIN)
            nodes = nodes[[node in outstanding for node in self.dataset.ids(nodes)]]
            self._send(Event(Op.LABELS, self.dataset.ids(nodes), labels=self.dataset.labels_of(nodes)))
        if not self.stream.history:  # at the end of a history, the model has seen the labels of all its nodes
            self._final_scores = self._at_the_end()

    def run_to_end(
        self, title: str, progress: Progress, batch_size: int, label_delay: int = 0, rate: float | None = None
    ) -> None:
        """Does all of `run`, and tells `progress` of the nodes sent and the accuracy so far."""
        with progress(title, len(self.dataset)) as advance:
            shown = 0
            for _ in self.run(batch_size, label_delay, rate):
                shows_accuracy = self.tries >= _MIN_SCORED_TO_SHOW
                advance(
                    self.sent - shown,
                    f"accuracy on arrival {self.hits / self.tries:.1%}" if shows_accuracy else "",
                )
                shown = self.sent

    @property
    def warmed_up(self) -> np.ndarray:
        """Whether each node is scored and came after the warm-up. Cut-offs are judged on these nodes alone."""
        arrivals = self.stream.order[self.scored[self.stream.order]]
        warmed_up = self.scored.copy()
        warmed_up[arrivals[: int(_WARM_UP * len(arrivals))]] = False
        return warmed_up

    def report(self) -> dict[str, Any]:
        """Returns the scores and the speed of a finished replay, as `ocgl replay --json` prints them."""
        return {"dataset": self.dataset.name, **self.scores(), **self._speed()}

    def scores(self) -> dict[str, Any]:
        """Returns the scores of a finished replay, in percent.

        With two classes, and for a user's own table, they say how well the rare class is found. For a table with more,
        they also say how many answers are sure enough to be accepted.
        """
        scored = self.scored
        labels = self.truth[scored]
        correct = self.predicted[scored] == labels
        by_class = counts_by_group(correct, labels)
        scores: dict[str, Any] = {
            "scored": len(labels),
            "on_arrival": percent(metrics.accuracy(*by_class)),
            "balanced_on_arrival": percent(metrics.balanced_accuracy(*by_class)),
        }
        is_rare, risk = labels == self.rare_class, self.risk[scored]
        if self._ranked and is_rare.any() and not is_rare.all():
            ranked = metrics.counts_by_score(is_rare, risk)
            scores["auc_on_arrival"] = percent(metrics.roc_auc(*ranked))
            scores["average_precision_on_arrival"] = percent(metrics.average_precision(*ranked))
            scores["rare_class"] = self.dataset.classes[self.rare_class]
        return scores | (self._cut_offs() if self._ranked else {}) | self._final_scores

    def _cut_offs(self) -> dict[str, Any]:
        """Returns what each threshold, budget and confidence achieves after the warm-up, and the warm-up's size."""
        nodes, amounts = self.warmed_up, self.dataset.amounts
        labels = self.truth[nodes]
        scores: dict[str, Any] = {"warm_up": int(self.scored.sum()) - len(labels)}
        is_rare, risk = labels == self.rare_class, self.risk[nodes]
        if is_rare.any() and not is_rare.all():
            scores["thresholds"] = [cut_offs.at_threshold(each, is_rare, risk) for each in self._thresholds]
            if amounts is not None:
                scores["budgets"] = cut_offs.review_budgets(is_rare, risk, amounts[nodes])
        if not self._binary and len(labels):
            correct = self.predicted[nodes] == labels
            scores["acceptance"] = cut_offs.acceptance(correct, np.nan_to_num(self.confidence[nodes]))
        return scores

    def _at_the_end(self) -> dict[str, float | None]:
        """Flushes the graph and predicts the test nodes again.

        Returns:
            Their `accuracy`, and `aa`, the average of the accuracies on each task. Both are in percent.
        """
        self._send(Event(Op.FLUSH))
        nodes = self.stream.nodes(TEST)
        predictions = self._send(Event(Op.PREDICT, self.dataset.ids(nodes)))["predictions"]
        correct = self._classes(predictions) == self.truth[nodes]
        by_task = counts_by_group(correct, self.stream.task[nodes])
        return {
            "aa": percent(metrics.balanced_accuracy(*by_task)),
            "accuracy": percent(metrics.accuracy(*by_task)),
        }

    def _speed(self) -> dict[str, Any]:
        """Returns the throughput, and the percentiles of the latency of the requests that carried nodes."""
        milliseconds = 1_000 * np.percentile(self._latencies, [50, 95, 99, 100])
        return {
            "nodes": self.sent,
            "requests": len(self._latencies),
            "seconds": self.seconds,
            "nodes_per_second": self.sent / self.seconds,
            "latency_ms": dict(zip(("p50", "p95", "p99", "max"), milliseconds.tolist(), strict=True)),
        }

    def _record(self, nodes: Nodes, predictions: list[dict[str, Any]] | None) -> None:
        """Keeps one batch's predictions. If the reply had none, its scored nodes count as wrong."""
        if self.stream.history and predictions and predictions[0]["confidence"] is None:
            self.scored[nodes] = False  # the graph does not know two classes yet
        scored = self.scored[nodes]
        self.tries += int(scored.sum())
        if not predictions:
            return
        predicted = self.predicted[nodes] = self._classes(predictions)
        confidence = self.confidence[nodes] = np.array([each["confidence"] for each in predictions], float)
        self.hits += int((predicted == self.truth[nodes])[scored].sum())
        if self._binary:
            self.risk[nodes] = np.nan_to_num(
                np.where(predicted == self.rare_class, confidence, 1 - confidence)
            )
        elif self._ranked:
            for node, prediction in zip(nodes, predictions, strict=True):
                shares = np.array([each["probability"] for each in prediction["top"]])
                self.risk[node] = shares[self._classes(prediction["top"]) == self.rare_class].sum()

    def _classes(self, predictions: list[dict[str, Any]]) -> np.ndarray:
        """Returns the predicted classes, numbered as in the data set."""
        return self.dataset.indices_of([prediction["label"] for prediction in predictions])


def _without_edges(event: Event) -> Event:
    return replace(event, others=(), edges=NO_EDGES, link_types=(), edge_types=NO_EDGE_TYPES)
