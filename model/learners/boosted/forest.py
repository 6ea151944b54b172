"""Fits and runs the trees with LightGBM. This is the only file that knows the library.

The trees correct the linear model. Each of a node's candidate classes gets the trees' output for its row added to its
logit, and the loss is the cross-entropy over the candidates and "any other class". With two classes there is one
candidate, which makes this ordinary binary boosting. With more, one forest serves all classes, so its cost doesn't
grow with their number.
"""

import weakref
from collections.abc import Callable, Generator
from typing import NamedTuple

import lightgbm
import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.threads import awaited, started

_TREES = 120
_SETTINGS = {
    # Chosen on the first halves of fourteen tables. Noisy labels are the usual case, so a tree sees a third of the
    # columns, tries one random threshold in each, and makes only the splits that gain more than chance often does.
    "learning_rate": 0.1,
    "num_leaves": 24,
    "feature_fraction": 0.3,
    "extra_trees": True,
    "min_gain_to_split": 2,
    "min_data_in_leaf": 30,
    "min_data_per_group": 30,
    "lambda_l2": 3,
    # These save time, and cost no accuracy.
    "max_bin": 63,
    "bin_construct_sample_cnt": 10_000,
    "is_enable_sparse": False,
    "enable_bundle": False,
    # One thread leaves the other cores to the service, and gives the same trees on every worker.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "objective": "none",
    "feature_pre_filter": False,  # which would leave a tiny sample without columns
    "verbosity": -1,
}


class TrainingSet(NamedTuple):
    """The rows of a sample, as they were when the nodes arrived."""

    shared: Floats  # [nodes, columns], of which the first are the codes of categories
    by_class: Floats  # [nodes, candidates, columns]
    logits: Floats  # [nodes, candidates]: what the trees' outputs are added to
    others: Floats  # [nodes]: the same for all other classes together; -inf if there are none
    right: Ints  # [nodes]: which candidate is the node's class; one past the last for another class
    weights: Floats  # [nodes]; 0 for a node that has lost its label meanwhile

    @classmethod
    def blank(cls, shared: Floats, by_class: Floats, weights: Floats) -> "TrainingSet":
        """Return room for a node of each weight, whose columns are like those of these examples."""
        count = len(weights)
        return cls(
            shared=np.zeros((count, *shared.shape[1:]), np.float32),
            by_class=np.zeros((count, *by_class.shape[1:]), np.float32),
            logits=np.zeros((count, by_class.shape[1]), np.float32),
            others=np.zeros(count, np.float32),
            right=np.zeros(count, np.int64),
            weights=weights,
        )


class Forest:
    """Fitted trees, made from the text in which LightGBM stores them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._booster = lightgbm.Booster(model_str=text)

    def corrections(self, shared: Floats, by_class: Floats) -> np.ndarray:
        """Return what the trees add to each candidate's logit, [nodes, candidates]."""
        outputs = self._booster.predict(_joined(shared, by_class), raw_score=True, num_threads=1)
        return np.reshape(outputs, by_class.shape[:2])

    def contributions(self, shared: Floats, by_class: Floats) -> np.ndarray:
        """Return each column's SHAP value in each candidate's row, [nodes × candidates, columns]."""
        values = self._booster.predict(_joined(shared, by_class), pred_contrib=True, num_threads=1)
        return np.asarray(values)[:, :-1]  # the last is the mean output


class GrowingForest:
    """Fits a forest on a thread of its own, which stops early if this object is dropped.

    The result depends only on the arguments, so a worker that starts from a checkpoint can fit the same forest again.
    """

    def __init__(self, training: TrainingSet, categories: int, seed: int) -> None:
        owner = weakref.ref(self)
        self._future = started(
            lambda: grown(training, categories, seed, lambda: owner() is not None), "forest"
        )

    def done(self) -> bool:
        return self._future.done()

    def result(self) -> Generator[None, None, Forest | None]:
        """Wait for the forest, and yield meanwhile."""
        return (yield from awaited(self._future))


def grown(
    training: TrainingSet, categories: int, seed: int, wanted: Callable[[], bool] = lambda: True
) -> Forest | None:
    """Fit a forest to rows whose first columns are this many categories, for as long as it is `wanted`.

    Returns None if no column varies, as when the sample's nodes have been deleted meanwhile.
    """
    shared, by_class, logits, others, right, weights = training
    settings = _SETTINGS | {"seed": seed % 2**31}
    data = lightgbm.Dataset(
        _joined(shared, by_class), categorical_feature=list(range(categories)), params=settings
    )
    if not any(map(data.construct().feature_num_bin, range(data.num_feature()))):
        return None
    booster = lightgbm.Booster(settings, data)
    for _ in range(_TREES):
        if wanted():
            booster.update(fobj=lambda outputs, _: _derivatives(outputs, logits, others, right, weights))
    return Forest(booster.model_to_string())


def _joined(shared: Floats, by_class: Floats) -> Floats:
    """Return a row for each candidate of each node, [nodes × candidates, columns]."""
    nodes, candidates, _ = by_class.shape
    rows = np.empty((nodes, candidates, shared.shape[1] + by_class.shape[2]), np.float32)
    rows[:, :, : shared.shape[1]], rows[:, :, shared.shape[1] :] = shared[:, None], by_class
    return rows.reshape(nodes * candidates, -1)


@kernel
def _derivatives(
    outputs: np.ndarray, logits: Floats, others: Floats, right: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the gradient and the Hessian's diagonal of the weighted cross-entropy, for each row."""
    nodes, candidates = logits.shape
    gradients, hessians = np.empty(nodes * candidates, np.float32), np.empty(nodes * candidates, np.float32)
    odds = np.empty(candidates)
    for node in range(nodes):
        first, total = node * candidates, np.exp(np.float64(others[node]))
        for slot in range(candidates):  # the logits are log probabilities, so nothing overflows
            odds[slot] = np.exp(logits[node, slot] + outputs[first + slot])
            total += odds[slot]
        for slot in range(candidates):
            share = odds[slot] / total
            gradients[first + slot] = weights[node] * (share - (slot == right[node]))
            hessians[first + slot] = weights[node] * share * (1 - share)
    return gradients, hessians
