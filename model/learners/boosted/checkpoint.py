"""Converts a classifier and a fit in progress to named arrays, and back. Plans and forests are stored as text."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import orjson

from ocgl.model.arrays import under
from ocgl.model.graph.columns import check_indices
from ocgl.model.learners.boosted.classifier import Classifier
from ocgl.model.learners.boosted.counts import LabelCounts
from ocgl.model.learners.boosted.fit import Fit
from ocgl.model.learners.boosted.forest import Forest, TrainingSet
from ocgl.model.learners.boosted.linear import LinearModel
from ocgl.model.learners.boosted.neighbors import NearestExamples
from ocgl.model.learners.boosted.plan import Plan

Arrays = dict[str, np.ndarray]
_FIT_ARRAYS = ("nodes", "keys", "outputs", "weights", "rows", "times", "steps")


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays with a prefix before each name, which `under` takes off again."""
    return {prefix + name: array for name, array in arrays.items()}


def classifier_arrays(classifier: Classifier) -> Arrays:
    forest = classifier.forest.text if classifier.forest else None
    small = {"plan": asdict(classifier.plan), "candidates": classifier.candidates, "forest": forest}
    return {
        "json": np.frombuffer(orjson.dumps(small), np.uint8).copy(),
        "classes": classifier.classes,
        "counts": classifier.counts.table,
        "waiting": classifier.waiting,
        "sizes": classifier.sizes,
        **prefixed("linear/", vars(classifier.linear)),
        **prefixed("nearest/", vars(classifier.nearest)),
    }


def restored_classifier(arrays: Arrays, cached_numbers: int) -> Classifier:
    """Rebuild a classifier. Kernels check no indices, so this raises `ValueError` if the arrays don't fit together."""
    small = orjson.loads(arrays["json"].tobytes())
    plan, classes = Plan(**small["plan"]), arrays["classes"]
    linear, nearest = LinearModel(**under("linear/", arrays)), NearestExamples(**under("nearest/", arrays))
    plan.check(cached_numbers)
    linear.check(len(classes))
    nearest.check(len(plan.measured))
    check_indices(np.array([max(small["candidates"], 2) - 1]), len(classes), "the number of candidates")
    forest = Forest(small["forest"]) if small["forest"] else None
    return Classifier(
        plan,
        classes,
        arrays["sizes"].reshape(classes.shape),
        small["candidates"],
        linear,
        LabelCounts(arrays["counts"]),
        nearest,
        arrays["waiting"],
        forest,
    )


def fit_arrays(fit: Fit) -> Arrays:
    return {
        **{name: getattr(fit, name) for name in _FIT_ARRAYS},
        "taken": np.array(fit.taken),
        **prefixed("classifier/", classifier_arrays(fit.classifier)),
        **prefixed("training/", fit.training._asdict()),
    }


def restored_fit(arrays: Arrays, cached_numbers: int, seed: int) -> Fit:
    """Rebuild a fit. If its forest was growing, the next `replay` starts that again."""
    classifier = restored_classifier(under("classifier/", arrays), cached_numbers)
    training = TrainingSet(**under("training/", arrays))
    check_indices(arrays["outputs"], len(classifier.classes), "a node's class", lowest=0)
    if len({len(each) for each in training}) > 1 or training.logits.shape != training.by_class.shape[:2]:
        raise ValueError("the rows have the wrong shape")
    sample = {name: arrays[name] for name in _FIT_ARRAYS}
    return Fit(classifier, **sample, training=training, seed=seed, taken=int(arrays["taken"]))
