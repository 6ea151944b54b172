"""Measures the default learner's accuracy after one pass over each stream, beside a model trained offline.

OCGL_DATA=folder python -m benchmarks.accuracy [--only WORD ...] [--seeds 3 4 5] [--jobs 2]
"""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from timeit import repeat

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer

from benchmarks import markdown
from benchmarks.accuracy_streams import GRAPHS, HARD, Case
from ocgl.evaluation.metrics import final_scores
from ocgl.evaluation.offline import offline
from ocgl.evaluation.online import class_probabilities
from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TEST, TRAIN, VALIDATION, Stream

CASES = GRAPHS | HARD
PARTS = {"validation": VALIDATION, "test": TEST}
COLUMNS = ("flushed", "at the end", "offline", "ahead", "anytime", "on arrival")
COLUMNS += ("ECE on arrival", "ECE later", "query ms", "model MB", "nodes/s")
_LOOKS = 40  # at the anytime score, in a stream


def score(case: Case, stream: Stream, probabilities: np.ndarray, nodes: Nodes) -> float:
    """Return the case's metric in percent, for these nodes' probabilities, [nodes, classes]."""
    labels = stream.dataset.labels[nodes]
    if case.metric in ("auc", "ap"):
        measure = roc_auc_score if case.metric == "auc" else average_precision_score
        return 100 * measure(labels, probabilities[:, 1]) if len(set(labels)) == 2 else np.nan
    right, tasks = probabilities.argmax(1) == labels, stream.task[nodes] * (case.metric == "aa")
    return 100 * float(np.mean([right[tasks == task].mean() for task in np.unique(tasks)]))


def scored_nodes(case: Case, stream: Stream, part: int) -> Nodes:
    """Return a part's nodes. Scores on arrival count from halfway, when half of the rival's labels were sent."""
    nodes = stream.nodes(part)
    return nodes[len(nodes) // 2 :] if case.rival == "history" else nodes


def online(name: str, seed: int, arguments: argparse.Namespace) -> dict[str, float]:
    """Send one stream through an engine, and return ocgl's figures by the names in `COLUMNS`."""
    case, part = replace(CASES[name], order=arguments.order or CASES[name].order), PARTS[arguments.part]
    stream = case.stream(seed)
    engine = Engine(Settings(options=arguments.options, seed=seed), arguments.device)
    data, nodes = stream.dataset, scored_nodes(case, stream, part)
    predicted = partial(class_probabilities, engine, data)

    served, confidence, arrived = np.full(len(data), -1), np.zeros(len(data)), np.zeros(len(data), bool)
    batches, anytime, seconds = list(stream.batches(arguments.batch_size, case.delay)), [], 0.0
    for number, batch in enumerate(batches):
        start = time.perf_counter()
        answers = engine.write(batch.event)["predictions"]
        if batch.late:
            engine.write(batch.late)
        seconds += time.perf_counter() - start
        served[batch.nodes] = data.indices_of([answer["label"] for answer in answers])
        confidence[batch.nodes] = [answer["confidence"] or np.nan for answer in answers]
        arrived[batch.nodes] = True
        if (number + 1) % max(len(batches) // _LOOKS, 1) == 0 and len(present := nodes[arrived[nodes]]):
            anytime.append(score(case, stream, predicted(present), present))
    at_the_end = predicted(nodes)
    engine.write(Event("flush"))
    flushed = predicted(nodes)

    answered = nodes[np.isfinite(confidence[nodes])]
    on_arrival = np.repeat((1 - confidence[answered, None]) / (len(data.classes) - 1), len(data.classes), 1)
    on_arrival[np.arange(len(answered)), served[answered]] = confidence[answered]
    query = Event("predict", data.ids(nodes[:1]))
    if case.rival == "history":
        nodes, at_the_end, flushed = answered, on_arrival, on_arrival
    return {
        "flushed": score(case, stream, flushed, nodes),
        "at the end": score(case, stream, at_the_end, nodes),
        "on arrival": 100 * float(np.mean(served[answered] == data.labels[answered])),
        "anytime": float(np.nanmean(anytime)),
        "ECE on arrival": final_scores(on_arrival, data.labels[answered])["calibration_error"],
        "ECE later": final_scores(flushed, data.labels[nodes])["calibration_error"],
        "query ms": 1e3 * float(np.median(repeat(lambda: engine.read(query), number=1, repeat=200))),
        "model MB": sum(part.nbytes for part in engine.models.serving().learner.state_dict().values()) / 1e6,
        "nodes/s": len(data) / seconds,
    }


def history(case: Case, stream: Stream) -> np.ndarray:
    """Return [orders, columns]: each order's features, and what was known of its card when it arrived."""
    data, columns = stream.dataset, []
    card = data.edges[:, 1] - len(data)
    sums, counts = np.zeros((data.hubs, data.rows.shape[1])), np.zeros((data.hubs, 3))  # labels 0, 1; orders
    for order, row in enumerate(data.rows):
        if (known := order - case.delay - 1) >= 0 and stream.split[known] == TRAIN:
            counts[card[known], data.labels[known]] += 1
        good, bad, earlier = counts[card[order]]
        columns.append(
            [*row, *sums[card[order]] / max(earlier, 1), good, bad, earlier, bad / (good + bad + 1)]
        )
        sums[card[order]] += row
        counts[card[order], 2] += 1
    return np.array(columns)


def rival(name: str, seed: int, device: str) -> dict[str, float]:
    """Train a stream's offline model, and return its score on each of the `PARTS`."""
    case = CASES[name]
    stream = case.stream(seed)
    measure = partial(score, case, stream)
    if case.rival == "network":
        patience = 400 if name in GRAPHS else 100
        probabilities = offline(stream, seed, device, score=measure, patience=patience).probabilities
    else:
        x, models = stream.dataset.rows, [LogisticRegression(C=c) for c in (10, 100, 1_000)]
        if case.rival == "history":
            x = history(case, stream)
            models = [
                HistGradientBoostingClassifier(learning_rate=0.05, max_depth=4, random_state=seed),
                make_pipeline(QuantileTransformer(random_state=seed), LogisticRegression(max_iter=1_000)),
            ]
        training, held = stream.nodes(TRAIN), stream.nodes(VALIDATION)
        fitted = (
            model.fit(x[training], stream.dataset.labels[training]).predict_proba(x) for model in models
        )
        probabilities = max(fitted, key=lambda probabilities: measure(probabilities[held], held))
    parts = {name: scored_nodes(case, stream, part) for name, part in PARTS.items()}
    return {name: measure(probabilities[nodes], nodes) for name, nodes in parts.items()}


def row(name: str, figures: np.ndarray) -> None:
    markdown.row(name, *(f"{figure:.1f}" for figure in figures[:-1]), f"{figures[-1]:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add: Callable = parser.add_argument
    add("--only", nargs="*", default=[""], help="streams whose names start with one of these")
    add("--seeds", nargs="+", type=int, default=[3, 4, 5], help="the learner was tuned on 0, 1 and 2")
    add("--part", choices=PARTS, default="test")
    add("--order", choices=["class", "random"], help="instead of each stream's own; then without offline")
    add("--options", type=json.loads, default={}, help="the learner's, as JSON")
    add("--batch-size", type=int, default=17)
    add("--device", default="cpu")
    add("--jobs", type=int, default=1)
    add("--rivals", type=Path, help="a file that keeps the offline scores from run to run")
    arguments = parser.parse_args()

    names = [name for name in CASES if name.startswith(tuple(arguments.only))]
    kept = json.loads(arguments.rivals.read_text()) if arguments.rivals and arguments.rivals.exists() else {}
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        ours, theirs = {}, {}
        for name in names:
            for seed in arguments.seeds:
                ours[key := f"{name} {seed}"] = pool.submit(online, name, seed, arguments)
                if key not in kept and not arguments.order:
                    theirs[key] = pool.submit(rival, name, seed, arguments.device)
        markdown.head("stream", *COLUMNS)
        table = {}
        for name in names:
            runs = []
            for key in (f"{name} {seed}" for seed in arguments.seeds):
                if key in theirs:
                    kept[key] = theirs[key].result()
                run = ours[key].result()
                run["offline"] = np.nan if arguments.order else kept[key][arguments.part]
                run["ahead"] = run["flushed"] - run["offline"]
                runs.append([run[title] for title in COLUMNS])
            if arguments.rivals:
                arguments.rivals.write_text(json.dumps(kept))
            table[name] = np.mean(runs, axis=0)
            row(name, table[name])
            if table.keys() == GRAPHS.keys():
                row("mean of the seven", np.mean(list(table.values()), axis=0))


if __name__ == "__main__":
    main()
