"""A worker's metrics, read from its engines at the time of the scrape."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

import psutil
import torch
from prometheus_client import generate_latest

from ocgl.model.engine.inspection import sampled_sizes
from ocgl.model.quality.counters import SIZES
from ocgl.schema.event import Event
from ocgl.schema.labels import class_name
from ocgl.service.metrics.families import MetricFamilies
from ocgl.service.worker.follower import Follower

if TYPE_CHECKING:
    from ocgl.service.worker.worker import Worker

CLASSES = 20  # of a graph, the largest
_EVENTS = ("nodes", "labels", "edges", "delete", "predict", "what-if")
_FIGURES = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision", "calibration_error")
_WINDOWS = ("recent", "overall")


async def worker_metrics(worker: "Worker") -> bytes:
    families, device = MetricFamilies(), worker.device
    families.process("worker", psutil.Process(), {})
    reserved = torch.cuda.memory_reserved(device) if device.type == "cuda" else 0
    families.add("worker_gpu_memory_bytes", reserved)
    for name, follower in list(worker.followers.items()):
        if follower.loaded:
            status, labels = follower.engine.read(Event("status")), {"graph": name}
            _progress(families, follower, labels)
            _work(families, follower, labels)
            if follower.serving:  # until then, its figures are those of an earlier time
                _graph(families, status, labels)
                _quality(families, status, labels)
            await asyncio.sleep(0.001)  # lets waiting queries in
    return await asyncio.to_thread(generate_latest, families)


def _progress(families: MetricFamilies, follower: Follower, labels: dict[str, str]) -> None:
    applied, head = follower.position.offset, follower.lease.head if follower.lease else 0
    families.add("lag_entries", max(head - applied, 0), labels)
    families.add("lag_seconds", max(time.time() - follower.applying, 0) if follower.applying else 0, labels)
    families.add("checkpoint_age_seconds", time.monotonic() - follower.saved_at, labels)
    families.add("unsaved_entries", applied - follower.saved.offset, labels)


def _work(families: MetricFamilies, follower: Follower, labels: dict[str, str]) -> None:
    engine, counters = follower.engine, follower.engine.graph.counters
    for op in _EVENTS:
        families.add("events_total", sum(counters.batches[op][:-1]), labels | {"op": op})
        families.histogram("batch_size", SIZES, counters.batches[op], labels | {"op": op})
    for stage, seconds in counters.seconds.items():
        families.add("work_seconds_total", seconds, labels | {"stage": stage})
    for hop, size in enumerate(sampled_sizes(engine), 1):
        families.add("neighborhood_nodes", size, labels | {"hop": str(hop)})
    families.add("expired_nodes_total", counters.expired, labels)
    families.add("default_labels_total", counters.defaulted, labels)
    if model := engine.models.current:
        families.add("cache_reads_total", model.cache.reads, labels)
        families.add("cache_misses_total", model.cache.misses, labels)


def _graph(families: MetricFamilies, status: dict[str, Any], labels: dict[str, str]) -> None:
    families.add("nodes", status["nodes"], labels)
    families.add("featureless_nodes", status["featureless"], labels)
    families.add("labelled_nodes", status["labelled"], labels)
    families.add("held_nodes", status["held"], labels)
    families.add("edges", status["edges"], labels)
    families.add("classes", len(status["classes"]), labels)
    families.add("clock_timestamp_seconds", status["clock"], labels)
    progress = status["relearning"]
    families.add("relearning_progress_ratio", 1 if progress is None else progress, labels)
    families.add("learner_failed", status["error"] is not None, labels)


def _quality(families: MetricFamilies, status: dict[str, Any], labels: dict[str, str]) -> None:
    quality = status["quality"]
    for window in _WINDOWS:
        families.add("scored_predictions", quality[window]["scored"], labels | {"window": window})
        for figure in _FIGURES:
            families.add(f"{figure}_ratio", quality[window][figure], labels | {"window": window})
    for statistic, seconds in (quality["label_delay"] or {}).items():
        families.add("label_delay_seconds", seconds, labels | {"statistic": statistic})
    by_size = sorted(zip(status["class_sizes"], quality["classes"], strict=True), key=lambda pair: -pair[0])
    for size, one in by_size[:CLASSES]:
        named = labels | {"class": class_name(one["label"])}
        now, best = one["held_back"], one["best_held_back"]
        families.add("class_nodes", size, named)
        families.add("class_held_back_ratio", now, named)
        families.add("class_forgetting_ratio", None if now is None or best is None else best - now, named)
        for window in _WINDOWS:
            for figure in ("recall", "precision"):
                families.add(f"class_{figure}_ratio", one[window][figure], named | {"window": window})
