"""The settings of the papers' tables."""

from typing import Any

from ocgl.evaluation.experiment import Experiment, Variant

_OURS = (
    Variant("slda", "slda"),
    Variant("closed-form (strict)", "closed-form", {"votes": False, "refresh": 0}),
    Variant("closed-form", "closed-form"),
)
_EACH_BATCH = {"update_every": 1}  # the paper gives only LwF an interval, and tunes it
_OCGL = (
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
_SEA_ER = (
    *(Variant(name, name) for name in ("bare", "joint", "er", "er-degree", "er-rep")),
    Variant("sea-er (unweighted)", "sea-er", {"reweight": False}),
    Variant("sea-er", "sea-er"),
)
_RAW = {"scale": False, "columns": 65_536}  # the papers feed the features in as they are


def _ocgl(dataset: str, fanout: int | None, **network: Any) -> Experiment:
    sizes = (50, 250) if dataset in ("arxiv", "reddit") else (10, 50)
    network = _RAW | {"backbone": "gcn", "layers": 2, "hidden": 256, "step_size": 250} | network
    return Experiment(dataset, _OCGL + _OURS, network, batch_sizes=sizes, fanout=fanout, seeds=5, tune=True)


def _sea_er(dataset: str, classes: int, hidden: int) -> Experiment:
    network = _RAW | {"backbone": "sage", "layers": 2, "hidden": hidden}
    variants = _SEA_ER + _OURS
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
