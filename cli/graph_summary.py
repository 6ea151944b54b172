"""Puts a graph's status and settings into words, as the rows of the tables that `ocgl graphs` prints."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from ocgl.cli.display import counted, describe_held_nodes, short_list
from ocgl.cli.settings_options import OFF
from ocgl.schema.errors import quoted

_LISTED = 12  # features or link types, which fill about two lines; --json has them all
_UNITS = {"d": 86_400, "h": 3_600, "min": 60}
_METRIC_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
}


def status_rows(status: Mapping[str, Any], graph: str) -> Iterator[tuple[str, str]]:
    """Yields the title and the text of each line that `ocgl graphs show` prints."""
    breakdown = f"{status['labelled']:,} labelled, {status['featureless']:,} without features"
    yield "nodes", f"{status['nodes']:,} ({breakdown})"
    if status["held"]:
        yield "held", describe_held_nodes(status["held"], graph)
    yield "edges", f"{status['edges']:,}"
    if status["links"]:
        yield (
            "links",
            short_list((f"{quoted(name)} ({size:,})" for name, size in status["links"].items()), _LISTED),
        )
    sizes = sorted(zip(status["classes"], status["class_sizes"], strict=True), key=lambda each: -each[1])
    yield "classes", short_list(f"{quoted(label)} ({size:,})" for label, size in sizes)
    if isinstance(features := status["features"], int):
        yield "features", f"vectors of {counted(features, 'value')}"
    else:
        described = (f"{quoted(name)} ({kind})" for name, kind in (features or {}).items())
        yield "features", short_list(described, _LISTED)
    if status["quality"]["overall"]["scored"]:
        yield "on arrival", _quality_text(status["quality"])
    elif len(status["classes"]) > 1:  # before that, there is no model to measure
        yield "on arrival", "no figures, since no labelled node had a prediction on arrival"
        yield "to estimate", "fill in `ocgl predict --sample 200 --for-review`, and give it to `ocgl label`"
    if hindsight := status["quality"]["hindsight"]:
        yield "not scored", f"{counted(hindsight, 'prediction')}, made with labels from after the node's time"
    if delay := status["quality"]["label_delay"]:
        yield (
            "label delay",
            f"median {_duration_text(delay['median'])}, 90% within {_duration_text(delay['p90'])}",
        )
    if status["nodes"]:
        yield "clock", clock_text(status["clock"])
    yield from settings_rows(status["settings"])
    if len(status["members"]) > 1:
        yield (
            "weights",
            ", ".join(f"{member['learner']} {member['weight']:.2f}" for member in status["members"]),
        )
    if status["relearning"] is not None:
        yield "new model", f"{status['relearning']:.0%} learned"
    if status["drift"]["changes"]:
        yield "drift", _drift_text(status["drift"])
    if drifting := status["inputs"]["drifting"]:
        yield "drifting", short_list(map(quoted, drifting), _LISTED)
    if written_back := status["inputs"]["written_back"]:
        yield (
            "written back",
            f"{short_list(map(quoted, written_back), _LISTED)}: set after the outcome; use --ignore",
        )
    if status["error"]:
        yield "error", status["error"]
    if status["challenger"]:
        yield from _challenger_rows(status["challenger"])


def _quality_text(quality: Mapping[str, Any]) -> str:
    """Returns the scores that are known of all predictions so far, and the number of those predictions."""
    metrics = quality["overall"]
    known = [name for name in _METRIC_TITLES if metrics[name] is not None]
    scores = ", ".join(f"{_METRIC_TITLES[name]} {metrics[name]:.1%}" for name in known)
    return f"{scores}, of {counted(metrics['scored'], 'prediction')}"


def _challenger_rows(challenger: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the lines on how the challenger compares with the model that answers."""
    progress = challenger["relearning"]
    learning = "" if progress is None else f"; it has learned {progress:.0%} of the stored labels"
    yield "challenger is", f"{challenger['verdict']}{learning}"
    if loss := challenger.get("log_loss"):
        yield (
            "  log loss",
            f"{loss['challenger']:.3g} against the champion's {loss['champion']:.3g}; the lower wins",
        )
    if challenger["quality"]["overall"]["scored"]:
        yield "  challenger", _quality_text(challenger["quality"])
        yield "  champion", _quality_text(challenger["champion"])
    if challenger["error"]:
        yield "  error", challenger["error"]


def _model_text(settings: Mapping[str, Any]) -> str:
    """Returns a model's learner with its settings, such as `auto (fanout=10, seed=0)`."""
    learner_settings = {name: settings[name] for name in ("fanout", "seed")} | settings["options"]
    listed = ", ".join(f"{name}={json.dumps(value)}" for name, value in learner_settings.items())
    ignoring = (
        f", ignoring {short_list(map(quoted, settings['ignore']), _LISTED)}" if settings["ignore"] else ""
    )
    return f"{settings['learner']} ({listed}){ignoring}"


def _drift_text(drift: Mapping[str, Any]) -> str:
    """Returns the latest change that the graph has noticed, and how many labels are set aside."""
    change = drift["changes"][-1]
    what = f"{short_list(map(quoted, change['classes']))} changed their meaning"
    if change["kind"] == "unit":
        what = f"the feature {quoted(change['feature'])} was multiplied by about {change['factor']:g}"
    return f"after {change['position']:,} labels, {what}; {drift['set_aside']:,} labels are set aside"


def settings_rows(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the title and the text of each setting."""
    yield "learner", _model_text(settings)
    if settings["challenger"]:
        yield "challenger", _model_text(settings["challenger"])
    yield "retention", settings["retention"] or OFF
    default = settings["default_label"]
    yield "default label", f"{quoted(default['label'])} after {default['after']}" if default else OFF
    if watch := settings["watch"]:
        yield "watch", f"{quoted(watch['label'])} above {watch['above']:g}"
    if settings["replicas"]:
        yield "replicas", str(settings["replicas"])


def _duration_text(seconds: float) -> str:
    """Returns a duration in the largest unit that it fills, such as `3.3 h`."""
    unit, size = next((each for each in _UNITS.items() if seconds >= each[1]), ("s", 1))
    return f"{seconds / size:,.1f} {unit}"


def clock_text(seconds: float) -> str:
    """Returns a Unix time as a date and a time of day in UTC."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
