"""Sends a data set to a graph as a client would, and measures the quality and the speed of the answers.

`ocgl replay` and `ocgl demo` use it. The graph may be a service's or one in this process, so this module must not
import torch.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ocgl.evaluation.metrics import counts_by_group, percent
from ocgl.model.quality import metrics
from ocgl.schema.event import NO_EDGE_TYPES, NO_EDGES, Event
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TEST, TRAIN, Stream

Send = Callable[[Event], dict[str, Any]]  # sends one request to the graph, and returns its JSON reply

# The probabilities of the rare class at which precision and recall are reported. Most are low, since a rare class is
# often worth flagging well before it is the likelier one.
_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.5, 0.8)
_TOP_K = (
    10  # with more classes, the rare one counts as impossible wherever it is not among this many likeliest
)


class Replay:
    """One pass of a stream through a graph, with the prediction that each node got on arrival.

    For a benchmark data set, the test nodes are scored. For a user's own history every labelled node is, except those
    that arrived before the graph knew two classes.

    Args:
        stream: The nodes, in their order of arrival.
        send: Delivers a request to the graph.
        edges: If false, no edges are sent, which shows what the features achieve alone.

    Attributes:
        sent: The nodes sent so far.
        tries: How many of those are scored.
        hits: How many of the scored nodes were predicted correctly.
        seconds: The time from the start to the end of the latest batch.
    """

    def __init__(self, stream: Stream, send: Send, edges: bool = True) -> None:
        self.stream, self.dataset = stream, stream.dataset
        self._send, self._edges = send, edges
        labels = self.dataset.labels
        classes = self.dataset.classes
        self._binary = len(classes) == 2
        self._ranked = self._binary or self.dataset.from_table  # whether the rare class's ranking is reported
        sizes = np.bincount(labels[labels >= 0], minlength=len(classes))
        self._rare_class = metrics.rare_class(classes, sizes) if self._ranked else 0
        # These three have an entry for each of the data set's nodes.
        self._scored = stream.split == (TRAIN if stream.history else TEST)
        self._correct = np.zeros(len(labels), bool)
        self._risk = np.zeros(len(labels))  # the probability of the rare class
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
            self._send(Event("labels", self.dataset.ids(nodes), labels=self.dataset.labels_of(nodes)))

    def on_arrival(self) -> dict[str, Any]:
        """Returns the scores of the predictions that nodes got on arrival, in percent.

        With two classes, and for a user's own table, it also reports how well the rare class is found.
        """
        labels = self.dataset.labels[self._scored]
        by_class = counts_by_group(self._correct[self._scored], labels)
        scores: dict[str, Any] = {
            "scored": len(labels),
            "on_arrival": percent(metrics.accuracy(*by_class)),
            "balanced_on_arrival": percent(metrics.balanced_accuracy(*by_class)),
        }
        is_rare, risk = labels == self._rare_class, self._risk[self._scored]
        if self._ranked and is_rare.any() and not is_rare.all():
            ranked = metrics.counts_by_score(is_rare, risk)
            scores["auc_on_arrival"] = percent(metrics.roc_auc(*ranked))
            scores["average_precision_on_arrival"] = percent(metrics.average_precision(*ranked))
            scores["rare_class"] = self.dataset.classes[self._rare_class]
            scores["thresholds"] = [_at_threshold(threshold, is_rare, risk) for threshold in _THRESHOLDS]
        return scores

    def at_the_end(self) -> dict[str, float | None]:
        """Flushes the graph and predicts the test nodes again.

        Returns:
            Their `accuracy`, and `aa`, the average of the accuracies on each task. Both are in percent.
        """
        self._send(Event("flush"))
        nodes = self.stream.nodes(TEST)
        predictions = self._send(Event("predict", self.dataset.ids(nodes)))["predictions"]
        correct = self._classes(predictions) == self.dataset.labels[nodes]
        by_task = counts_by_group(correct, self.stream.task[nodes])
        return {
            "aa": percent(metrics.balanced_accuracy(*by_task)),
            "accuracy": percent(metrics.accuracy(*by_task)),
        }

    def speed(self) -> dict[str, Any]:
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
            self._scored[nodes] = False  # the graph does not know two classes yet
        scored = self._scored[nodes]
        self.tries += int(scored.sum())
        if not predictions:
            return
        predicted = self._classes(predictions)
        self._correct[nodes] = predicted == self.dataset.labels[nodes]
        self.hits += int(self._correct[nodes[scored]].sum())
        if self._binary:
            confidence = np.array([prediction["confidence"] for prediction in predictions], float)
            self._risk[nodes] = np.nan_to_num(
                np.where(predicted == self._rare_class, confidence, 1 - confidence)
            )
        elif self._ranked:
            for node, prediction in zip(nodes, predictions, strict=True):
                shares = np.array([each["probability"] for each in prediction["top"]])
                self._risk[node] = shares[self._classes(prediction["top"]) == self._rare_class].sum()

    def _classes(self, predictions: list[dict[str, Any]]) -> np.ndarray:
        """Returns the predicted classes, numbered as in the data set."""
        return self.dataset.indices_of([prediction["label"] for prediction in predictions])


def _without_edges(event: Event) -> Event:
    return replace(event, others=(), edges=NO_EDGES, link_types=(), edge_types=NO_EDGE_TYPES)


def _at_threshold(threshold: float, is_rare: np.ndarray, risk: np.ndarray) -> dict[str, float | None]:
    """Returns the share of nodes whose risk reaches the threshold, and the precision and recall of flagging them."""
    flagged = risk >= threshold
    caught = (flagged & is_rare).sum()
    return {
        "threshold": threshold,
        "flagged": percent(metrics.ratio(flagged.sum(), len(flagged))),
        "precision": percent(metrics.ratio(caught, flagged.sum())),
        "recall": percent(metrics.ratio(caught, is_rare.sum())),
    }
