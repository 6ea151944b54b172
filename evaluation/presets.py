"""The experiments behind the papers' tables, for `ocgl evaluate --preset`.

"ocgl-8" is table 8 of the OCGL paper, and "sea-er-cora" is the column for Cora in table 2 of the SEA-ER paper. The
sizes of the networks, the batches and the fan-outs are the papers' own.
"""

from typing import Any

from ocgl.evaluation.experiment import Experiment, Variant

# Every preset also runs this project's own learners. The strict variant keeps the OCGL paper's rule that a learner
# may read only the labels of the present batch and of a small buffer.
_OWN_LEARNERS = (
    Variant("slda", "slda"),
    Variant("closed-form (strict)", "closed-form", {"votes": False, "refresh": 0}),
    Variant("closed-form", "closed-form"),
)
# The OCGL paper gives an interval only for LwF, and tunes it. So the other regularisers renew their anchor each batch.
_EACH_BATCH = {"update_every": 1}
_OCGL_METHODS = (
    Variant("bare", "bare"),
    Variant("er", "er"),
    Variant("ewc", "ewc", _EACH_BATCH),
    Variant("agem", "agem"),
    Variant("agem (gradient only)", "agem", {"project_step": False}),
    Variant("lwf", "lwf"),
    Variant("mas", "mas", _EACH_BATCH),
    Variant("twp", "twp", _EACH_BATCH),
    Variant("joint", "joint"),
)
_SEA_ER_METHODS = (
    *(Variant(name, name) for name in ("bare", "joint", "er", "er-degree", "er-rep")),
    Variant("sea-er (unweighted)", "sea-er", {"reweight": False}),
    Variant("sea-er", "sea-er"),
)
_RAW_FEATURES = {"scale": False, "columns": 65_536}  # neither paper mentions scaling the features


def _ocgl(dataset: str, fanout: int | None, **network: Any) -> Experiment:
    """Returns the experiment of an OCGL table. `network` has the options in which an ablation differs."""
    sizes = (50, 250) if dataset in ("arxiv", "reddit") else (10, 50)
    # A step holds the largest batch, so that each batch is learned in one step.
    network = _RAW_FEATURES | {"backbone": "gcn", "layers": 2, "hidden": 256, "step_size": 250} | network
    return Experiment(
        dataset, _OCGL_METHODS + _OWN_LEARNERS, network, batch_sizes=sizes, fanout=fanout, seeds=5, tune=True
    )


def _sea_er(dataset: str, classes: int, hidden: int) -> Experiment:
    """Returns the experiment of one data set in SEA-ER's table 2, with `classes` classes in each task."""
    network = _RAW_FEATURES | {"backbone": "sage", "layers": 2, "hidden": hidden, "weight_decay": 5e-4}
    variants = _SEA_ER_METHODS + _OWN_LEARNERS
    return Experiment(
        dataset, variants, network, protocol="task", classes_per_task=classes, anytime_every=0, seeds=3
    )


PRESETS = {
    "ocgl-1": _ocgl("corafull", None),
    "ocgl-2": _ocgl("arxiv", None),
    "ocgl-3": _ocgl("reddit", None, layers=1),
    "ocgl-4": _ocgl("amazon-computers", None),
    "ocgl-5": _ocgl("corafull", 5),
    "ocgl-6": _ocgl("arxiv", 10),
    "ocgl-7": _ocgl("reddit", 15),
    "ocgl-8": _ocgl("amazon-computers", 5),
    "ocgl-11": _ocgl("corafull", None, hidden=512),
    "ocgl-12": _ocgl("corafull", None, hidden=128),
    "ocgl-13": _ocgl("corafull", None, layers=1),
    "ocgl-14": _ocgl("corafull", None, layers=3),
    "ocgl-15": _ocgl("corafull", None, backbone="mlp"),
    "sea-er-cora": _sea_er("cora", 2, 32),
    "sea-er-coauthor-cs": _sea_er("coauthor-cs", 3, 128),
    "sea-er-reddit": _sea_er("reddit", 5, 256),
}
