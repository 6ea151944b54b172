"""A worker's Prometheus metrics, which are read from its followers and their engines at the time of the scrape.

`families.py` defines each metric's type and help text.
"""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import psutil
import torch
from prometheus_client import generate_latest

from ocgl.model.engine.measurements import Measurements
from ocgl.schema.labels import class_name
from ocgl.schema.operations import OPERATIONS
from ocgl.schema.results import as_reply
from ocgl.service.metrics.families import MetricFamilies
from ocgl.service.worker.follower import Follower
from ocgl.service.worker.graph_thread import GraphThread

_MAX_CLASSES = 20  # only a graph's largest classes are reported, which bounds the number of time series
_MAX_INPUTS = 20  # likewise, only those with the highest drift scores
_BUSY_SECONDS = 1.0  # a graph whose thread takes longer than this to finish a step reports only its progress
# The operations that carry a batch of ids or edges, whose sizes are reported.
_BATCHED_OPS = [str(op) for op, operation in OPERATIONS.items() if operation.columns]
_FIGURES = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision", "calibration_error")
_VERDICTS = {"better": 1, "undecided": 0, "worse": -1}
_WINDOWS = ("recent", "overall")


async def worker_metrics(threads: Mapping[str, GraphThread], device: torch.device) -> bytes:
    """Return the metrics of this process and of each loaded graph, in Prometheus's text format."""
    families = MetricFamilies()
    families.process("worker", psutil.Process(), {})
    reserved = torch.cuda.memory_reserved(device) if device.type == "cuda" else 0
    families.add("worker_gpu_memory_bytes", reserved)
    for graph, thread in list(threads.items()):
        follower, labels = thread.follower, {"graph": graph}
        if not follower.loaded:
            continue
        _add_progress(families, follower, labels)
        try:
            measurements = await asyncio.wait_for(thread.call(follower.engine.measurements), _BUSY_SECONDS)
        except TimeoutError:
            continue
        _add_work(families, measurements, labels)
        if follower.serving:  # while it catches up, its status describes the past
            status = as_reply(measurements.status)
            _add_graph_state(families, status, labels)
            _add_quality(families, status["quality"], labels)
            _add_classes(families, status, labels)
            _add_inputs(families, status["inputs"], labels)
    return await asyncio.to_thread(generate_latest, families)


def _add_progress(families: MetricFamilies, follower: Follower, labels: dict[str, str]) -> None:
    """Add how far the follower is behind the log, and how far the checkpoint is behind the follower."""
    applied = follower.position.offset
    head = follower.lease.head if follower.lease else 0
    stored_at = follower.applying_stored_at
    families.add("lag_entries", max(head - applied, 0), labels)
    families.add("lag_seconds", max(time.time() - stored_at, 0) if stored_at else 0, labels)
    families.add("checkpoint_age_seconds", time.monotonic() - follower.saved_at, labels)
    families.add("unsaved_entries", applied - follower.saved.offset, labels)


def _add_work(families: MetricFamilies, measurements: Measurements, labels: dict[str, str]) -> None:
    """Add the counts of what the engine has done since it was loaded."""
    for op in _BATCHED_OPS:
        histogram = measurements.batches[op]  # the count in each bucket, and last the sum of the sizes
        families.add("events_total", sum(histogram[:-1]), labels | {"op": op})
        families.histogram("batch_size", measurements.batch_bounds, histogram, labels | {"op": op})
    for stage, seconds in measurements.work_seconds.items():
        families.add("work_seconds_total", seconds, labels | {"stage": stage})
    for hop, size in enumerate(measurements.sample_sizes, 1):
        families.add("neighborhood_nodes", size, labels | {"hop": str(hop)})
    families.add("expired_nodes_total", measurements.expired, labels)
    families.add("default_labels_total", measurements.defaulted, labels)
    if measurements.cache_reads is not None:
        families.add("cache_reads_total", measurements.cache_reads, labels)
        families.add("cache_misses_total", measurements.cache_misses, labels)


def _add_graph_state(families: MetricFamilies, status: dict[str, Any], labels: dict[str, str]) -> None:
    """Add the graph's size and clock, and the state of its learner."""
    families.add("nodes", status["nodes"], labels)
    families.add("featureless_nodes", status["featureless"], labels)
    families.add("labelled_nodes", status["labelled"], labels)
    families.add("held_nodes", status["held"], labels)
    families.add("edges", status["edges"], labels)
    families.add("classes", len(status["classes"]), labels)
    families.add("clock_timestamp_seconds", status["clock"], labels)
    progress = status["relearning"]
    families.add("relearning_progress_ratio", 1 if progress is None else progress, labels)
    families.add("drift_changes_total", status["drift"]["noticed"], labels)
    families.add("set_aside_labels", status["drift"]["set_aside"], labels)
    families.add("learner_failed", status["error"] is not None, labels)
    for member in status["members"]:
        families.add("member_weight", member["weight"], labels | {"learner": member["learner"]})
    if challenger := status["challenger"]:
        families.add("challenger_verdict", _VERDICTS[challenger["verdict"]], labels)


def _add_quality(families: MetricFamilies, quality: dict[str, Any], labels: dict[str, str]) -> None:
    """Add the quality of the predictions over all classes, and the delay with which labels come."""
    for window in _WINDOWS:
        families.add("scored_predictions", quality[window]["scored"], labels | {"window": window})
        for figure in _FIGURES:
            families.add(f"{figure}_ratio", quality[window][figure], labels | {"window": window})
    for statistic, seconds in (quality["label_delay"] or {}).items():
        families.add("label_delay_seconds", seconds, labels | {"statistic": statistic})


def _add_classes(families: MetricFamilies, status: dict[str, Any], labels: dict[str, str]) -> None:
    """Add the size and quality of each of the largest classes.

    Forgetting is how far a class's accuracy on its held-back labels has fallen from the best that it has been.
    """
    classes = zip(
        status["class_sizes"], status["quality"]["classes"], status["inputs"]["classes"], strict=True
    )
    for size, quality, predicted in sorted(classes, key=lambda each: -each[0])[:_MAX_CLASSES]:
        class_labels = labels | {"class": class_name(quality["label"])}
        now, best = quality["held_back"], quality["best_held_back"]
        families.add("class_nodes", size, class_labels)
        families.add("class_predicted_ratio", predicted["share"], class_labels)
        families.add("class_held_back_ratio", now, class_labels)
        families.add(
            "class_forgetting_ratio", None if now is None or best is None else best - now, class_labels
        )
        for window in _WINDOWS:
            for figure in ("recall", "precision"):
                families.add(
                    f"class_{figure}_ratio", quality[window][figure], class_labels | {"window": window}
                )


def _add_inputs(families: MetricFamilies, inputs: dict[str, Any], labels: dict[str, str]) -> None:
    """Add the number of drifting inputs, and the figures of those that have moved the furthest."""
    families.add("drifting_inputs", len(inputs["drifting"]), labels)
    listed = [
        (figures, {"kind": kind, "input": name})
        for kind in ("feature", "text", "link")
        for name, figures in inputs[f"{kind}s"].items()
    ]
    for figures, own in sorted(listed, key=lambda pair: -(pair[0]["drift"] or 0))[:_MAX_INPUTS]:
        families.add("input_drift_score", figures["drift"], labels | own)
        families.add("input_missing_ratio", figures["missing"], labels | own)
