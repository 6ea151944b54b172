"""Every metric's name and help text, and `MetricFamilies`, which collects their samples for one scrape."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import psutil
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

# Each name is exported with the prefix `ocgl_`. One that ends in `_total` is a counter.
MEANINGS = {
    # The API
    "requests_total": "HTTP requests and WebSocket frames that were answered.",
    "request_duration_seconds": "The time from receiving a request's headers, or a whole frame, to its answer.",
    "api_resident_memory_bytes": "The resident memory of an API process.",
    "api_cpu_seconds_total": "The processor time of an API process.",
    # The store, as the API sees it
    "redis_up": "Whether Redis answered during this scrape.",
    "redis_memory_bytes": "The memory that a Redis server uses.",
    "redis_memory_limit_bytes": "A Redis server's maxmemory, if it has one. Writes are refused at 80% of it.",
    "workers": "The workers that are running.",
    "graph_workers": "The workers that serve a graph.",
    "backlog_bytes": "The weighted size of the log entries that a graph's slowest worker has yet to apply.",
    # The worker
    "worker_resident_memory_bytes": "The resident memory of a worker.",
    "worker_cpu_seconds_total": "The processor time of a worker.",
    "worker_gpu_memory_bytes": "The GPU memory that a worker has reserved; 0 on the CPU.",
    "events_total": "Writes applied and queries answered since the worker loaded the graph.",
    "batch_size": "The number of nodes, labels, ids or edges in one event.",
    "lag_entries": "Entries of the log that the worker has yet to apply.",
    "lag_seconds": "The age of the entry that the worker is applying.",
    "work_seconds_total": "The time spent in each stage. Sampling also counts as part of predicting and of learning.",
    "neighborhood_nodes": "The mean number of sampled nodes at each hop around the latest arrivals.",
    "cache_reads_total": "Feature rows that the model read.",
    "cache_misses_total": "Feature rows that were not in the cache. Every new node counts as a miss.",
    "checkpoint_age_seconds": "The time since the worker last saved, saw or loaded a checkpoint.",
    "unsaved_entries": "Entries applied since the checkpoint. A restart applies them again.",
    # A graph
    "nodes": "Stored nodes, including those that were only mentioned in an edge or a label.",
    "featureless_nodes": "Nodes without features.",
    "labelled_nodes": "Nodes with a label.",
    "edges": "Stored edges.",
    "classes": "Classes that have at least one labelled node.",
    "clock_timestamp_seconds": "The graph's clock at its last log entry.",
    "expired_nodes_total": "Nodes deleted because they were older than the retention.",
    "held_nodes": "Nodes that are kept from expiring, after a jump of the clock or an import, until POST /resume.",
    "default_labels_total": "Nodes that got the default label.",
    "relearning_progress_ratio": "The progress of learning a new model; 1 while none is being learned.",
    "drift_changes_total": "Changes that were noticed in the classes' meaning or in a feature's unit.",
    "set_aside_labels": "Labels from before a noticed change, which no model learns from.",
    "learner_failed": "Whether the learner has stopped with an error.",
    "member_weight": "The weight of a learner's log-probabilities in the predictions; 1 for a learner by itself.",
    "challenger_verdict": "1 if the challenger is better, -1 if it is worse, and 0 while that is undecided.",
    # Inputs
    "drifting_inputs": "Features, texts and link types that have clearly changed in the recent arrivals.",
    "input_drift_score": "How far an input has moved in the recent arrivals; 1 or more is a clear change.",
    "input_missing_ratio": "The share of the recent arrivals that lack an input.",
    "class_predicted_ratio": "A class's share of the predictions for the recent arrivals.",
    # Quality
    "scored_predictions": "Predictions on arrival whose labels have come.",
    "accuracy_ratio": "The share of the scored predictions that were right.",
    "balanced_accuracy_ratio": "The mean of the classes' recalls.",
    "roc_auc_ratio": "The area under the ROC curve of the watched or rarest class.",
    "average_precision_ratio": "The average precision of the watched or rarest class.",
    "calibration_error_ratio": "The mean gap between confidence and accuracy.",
    "label_delay_seconds": "The delay from a node's time to its label, over the recent window.",
    "class_nodes": "The labelled nodes of a class.",
    "class_recall_ratio": "The share of a class's nodes that were predicted right on arrival.",
    "class_precision_ratio": "The share of a class's predictions that were right.",
    "class_held_back_ratio": "The present model's accuracy on a class's held-out labels.",
    "class_forgetting_ratio": "How far a class's held-out accuracy is below its best so far.",
}


class MetricFamilies:
    """A Prometheus collector that is filled anew for each scrape, so a deleted graph leaves no series behind."""

    def __init__(self) -> None:
        self.metrics: dict[str, Metric] = {}

    def _metric(self, name: str, kind: str) -> Metric:
        if name not in self.metrics:
            self.metrics[name] = Metric(f"ocgl_{name.removesuffix('_total')}", MEANINGS[name], kind)
        return self.metrics[name]

    def add(self, name: str, value: float | None, labels: dict[str, str] | None = None) -> None:
        """Add a sample of a gauge or a counter. A value of None is not known yet, and is left out."""
        if value is not None:
            metric = self._metric(name, "counter" if name.endswith("_total") else "gauge")
            metric.add_sample(f"ocgl_{name}", labels or {}, value)

    def histogram(self, name: str, bounds: Sequence[float], cells: list, labels: dict[str, str]) -> None:
        """Add a histogram. `cells` are the count in each bucket, the count above the last bound, and the sum."""
        metric, counts = self._metric(name, "histogram"), list(accumulate(cells[:-1]))
        for bound, count in zip([*bounds, float("inf")], counts, strict=True):
            metric.add_sample(f"ocgl_{name}_bucket", labels | {"le": floatToGoString(bound)}, count)
        metric.add_sample(f"ocgl_{name}_count", labels, counts[-1])
        metric.add_sample(f"ocgl_{name}_sum", labels, cells[-1])

    def process(self, role: str, process: psutil.Process, labels: dict[str, str]) -> None:
        """Add the memory and the processor time of a process whose `role` is "api" or "worker"."""
        self.add(f"{role}_resident_memory_bytes", process.memory_info().rss, labels)
        self.add(f"{role}_cpu_seconds_total", sum(process.cpu_times()[:2]), labels)

    def collect(self) -> Iterator[Metric]:
        return iter(self.metrics.values())
