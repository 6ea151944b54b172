"""Compares named features with vectors on Tolokers in random order, by the test ROC AUC after a flush.

OCGL_DATA=... python -m benchmarks.named [SEEDS]
"""

import sys

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy_streams import stored_graph
from ocgl.local import LocalGraph
from ocgl.streams.stream import TEST, TRAIN, Stream

VALUES = 12  # of a category


def spellings(dataset, seed):
    """Return the features in each form that is compared.

    The useful category is drawn from one half of its values or the other, by the label, 70% of the time.
    """
    rng, rows = np.random.default_rng(seed), dataset.rows
    scaled = rows * 10 ** rng.uniform(-6, 6, rows.shape[1])
    useless, unique = rng.integers(VALUES, size=len(rows)), np.arange(len(rows))
    half = np.where(rng.random(len(rows)) < 0.7, dataset.labels, 1 - dataset.labels)
    useful = half * (VALUES // 2) + rng.integers(VALUES // 2, size=len(rows))

    def named(numbers, category):
        return [
            {f"x{place}": value for place, value in enumerate(row)} | {"kind": f"k{code}"}
            for row, code in zip(numbers.tolist(), category.tolist(), strict=True)
        ]

    return {
        "vector": rows.tolist(),
        "named, rescaled, a useless category": named(scaled, useless),
        "named, rescaled, a category for each node": named(scaled, unique),
        "vector, a useful category one-hot": np.hstack([rows, np.eye(VALUES)[useful]]).tolist(),
        "named, the useful category": named(rows, useful),
    }


def auc(dataset, features, seed):
    stream, graph = Stream(dataset, "random", seed), LocalGraph()
    train, test = stream.nodes(TRAIN), stream.nodes(TEST)
    graph.add([{"id": node, "features": row} for node, row in enumerate(features)], edges=dataset.edges)
    graph.label(train, dataset.labels[train])
    graph.flush()
    predictions = graph.predict(test)["predictions"]
    risk = [each["confidence"] if each["label"] else 1 - each["confidence"] for each in predictions]
    return 100 * roc_auc_score(dataset.labels[test], risk)


def main(seeds=3):
    dataset, scores = stored_graph("tolokers"), {}
    for seed in range(int(seeds)):
        for name, features in spellings(dataset, seed).items():
            scores.setdefault(name, []).append(auc(dataset, features, seed))
    for name, values in scores.items():
        print(f"{name:45}{np.mean(values):5.1f} ± {np.std(values):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
