"""Replays a stream into a graph, be it a service's or one in this process, and scores the answers."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ocgl.schema.event import NO_EDGES, Event
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TEST, TRAIN, Stream

Send = Callable[[Event], dict[str, Any]]
THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.5, 0.8)


class Replay:
    """The test nodes are scored; in a user's history, all labelled nodes are, once two classes were known."""

    def __init__(self, stream: Stream, send: Send, edges: bool = True) -> None:
        self.stream, self._send, self._edges = stream, send, edges
        dataset = self.dataset = stream.dataset
        self._scored = stream.split == (TRAIN if stream.history else TEST)
        self._binary = len(dataset.classes) == 2
        self._rare = int(np.bincount(dataset.labels[dataset.labels >= 0]).argmin())
        self._right = np.zeros(len(dataset), bool)
        self._risk = np.zeros(len(dataset))  # the probability of the rarer of two classes
        self._latencies: list[float] = []
        self.sent = self.hits = self.tries = 0
        self.seconds = 0.0

    def run(self, batch_size: int, label_delay: int = 0, rate: float | None = None) -> Iterator[None]:
        """Yields after each batch. At a fixed rate, latency counts from when a request was due."""
        start, waiting = time.perf_counter(), set[str]()
        if label_delay and not self.stream.history:
            waiting = set(self.dataset.ids(self.stream.nodes(TRAIN)))
        for batch in self.stream.batches(batch_size, label_delay):
            event = batch.event if self._edges else replace(batch.event, others=(), edges=NO_EDGES)
            due = start + self.sent / rate if rate else time.perf_counter()
            if rate:
                time.sleep(max(0, due - time.perf_counter()))
            predictions = self._send(event)["predictions"]
            self._latencies.append(time.perf_counter() - due)
            if batch.late:
                self._send(batch.late)
                waiting.difference_update(batch.late.ids)
            self._score(batch.nodes, predictions)
            self.sent += len(batch.nodes)
            self.seconds = time.perf_counter() - start
            yield
        if waiting:
            nodes = self.stream.nodes(TRAIN)
            nodes = nodes[[node in waiting for node in self.dataset.ids(nodes)]]
            self._send(Event("labels", self.dataset.ids(nodes), labels=self.dataset.labels_of(nodes)))

    def _score(self, nodes: Nodes, predictions: list[dict[str, Any]] | None) -> None:
        if self.stream.history and predictions and predictions[0]["confidence"] is None:
            self._scored[nodes] = False
        scored = self._scored[nodes]
        self.tries += int(scored.sum())
        if predictions:
            guesses = self.dataset.indices_of([prediction["label"] for prediction in predictions])
            self._right[nodes] = guesses == self.dataset.labels[nodes]
            self.hits += int(self._right[nodes[scored]].sum())
            if self._binary:
                sure = np.array([prediction["confidence"] for prediction in predictions], float)
                self._risk[nodes] = np.nan_to_num(np.where(guesses == self._rare, sure, 1 - sure))

    def on_arrival(self) -> dict[str, Any]:
        """In percent. With two classes, also how well the rarer one is found."""
        labels, right = self.dataset.labels[self._scored], self._right[self._scored]
        scores: dict[str, Any] = {
            "scored": len(labels),
            "on_arrival": _mean(right),
            "balanced_on_arrival": _mean_of_groups(right, labels),
        }
        if self._binary and len(np.unique(labels)) == 2:
            from sklearn.metrics import average_precision_score, roc_auc_score

            rare, risk = labels == self._rare, self._risk[self._scored]
            scores["auc_on_arrival"] = 100 * float(roc_auc_score(rare, risk))
            scores["average_precision_on_arrival"] = 100 * float(average_precision_score(rare, risk))
            scores["rare_class"] = self.dataset.classes[self._rare]
            scores["thresholds"] = [
                {
                    "threshold": least,
                    "flagged": _mean(risk >= least),
                    "precision": _mean(rare[risk >= least]),
                    "recall": _mean(risk[rare] >= least),
                }
                for least in THRESHOLDS
            ]
        return scores

    def at_the_end(self) -> dict[str, float | None]:
        """The test nodes' accuracy after a flush, and `aa`, its mean over the tasks."""
        self._send(Event("flush"))
        nodes = self.stream.nodes(TEST)
        predictions = self._send(Event("predict", self.dataset.ids(nodes)))["predictions"]
        right = self.dataset.indices_of([each["label"] for each in predictions]) == self.dataset.labels[nodes]
        return {"aa": _mean_of_groups(right, self.stream.task[nodes]), "accuracy": _mean(right)}

    def speed(self) -> dict[str, Any]:
        milliseconds = 1_000 * np.percentile(self._latencies, [50, 95, 99, 100])
        return {
            "nodes": self.sent,
            "requests": len(self._latencies),
            "seconds": self.seconds,
            "nodes_per_second": self.sent / self.seconds,
            "latency_ms": dict(zip(("p50", "p95", "p99", "max"), milliseconds.tolist(), strict=True)),
        }


def _mean(values: Any) -> float | None:
    return 100 * float(np.mean(values)) if len(values) else None


def _mean_of_groups(right: np.ndarray, groups: Nodes) -> float | None:
    sizes = np.bincount(groups)
    return _mean(np.bincount(groups, right)[sizes > 0] / sizes[sizes > 0])
