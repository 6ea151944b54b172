"""Finds a learner by its name. Another package can add one under the entry point group `ocgl.learners`."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ocgl.model.learner import Learner
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import AUTO, ModelSettings
from ocgl.schema.validation import validated

_GROUP = "ocgl.learners"
# Each is imported only when it is asked for, since the gradient learners' libraries are slow to import.
BUILT_IN = {
    AUTO: "closed_form.learner:ClosedForm",  # its first member, whose options it takes
    "closed-form": "closed_form.learner:ClosedForm",
    "boosted": "boosted.learner:Boosted",
    "slda": "slda:Slda",
    "bare": "gradient.bare:Bare",
    "er": "gradient.er:ER",
    "agem": "gradient.agem:AGEM",
    "ewc": "gradient.ewc:EWC",
    "mas": "gradient.mas:MAS",
    "lwf": "gradient.lwf:LwF",
    "twp": "gradient.twp:TWP",
    "sea-er": "gradient.sea_er:SeaER",
}


def learner_class(name: str) -> type[Learner]:
    """Import and return the built-in or installed learner of this name. Raise `Refused` if there is none."""
    if name in BUILT_IN:
        return EntryPoint(name, f"{__name__}.{BUILT_IN[name]}", _GROUP).load()
    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        raise Refused(
            f"There is no learner {quoted(name)}; use one of {', '.join([*BUILT_IN, *installed.names])}."
        )
    return installed[name].load()


def learner_options(learner: Any, settings: ModelSettings) -> Any:
    """Check `settings.options` against a learner, or anything else with an `Options` model, and return them.

    Raises `Refused` for an unknown option or a bad value.
    """
    if unknown := sorted(settings.options.keys() - learner.Options.model_fields.keys()):
        known = ", ".join(learner.Options.model_fields) or "none"
        raise Refused(
            f"The learner {quoted(settings.learner)} has no option {quoted(unknown[0])}; it has: {known}."
        )
    return validated(learner.Options.model_validate, settings.options)


def member_settings(settings: ModelSettings, tabular: bool) -> list[ModelSettings]:
    """Return the settings of the learners that serve a graph: one or, for `auto` on a `tabular` graph, two.

    A graph is tabular if it has named features, text or typed links that are not ignored.
    """
    if settings.learner != AUTO:
        return [settings]
    members = [settings.model_copy(update={"learner": "closed-form"})]
    if tabular:
        members.append(settings.model_copy(update={"learner": "boosted", "options": {}}))
    return members


def checked_options(settings: ModelSettings) -> dict[str, Any]:
    """Refuse an unknown learner or a bad option. Otherwise return the options that are not at their defaults."""
    options = learner_options(learner_class(settings.learner), settings)
    return options.model_dump(mode="json", exclude_defaults=True)
