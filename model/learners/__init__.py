"""Finds a learner or a backbone by its name, which is all that a graph's settings hold of it.

A name is built in, or installed by another package under the entry point group `ocgl.learners` or `ocgl.backbones`.
In a user's own process, a `Catalog` also names the classes that the user hands over. A service has none, so no request
can make it load any code but what its operator has installed.
"""

from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import EntryPoint, entry_points
from itertools import count
from typing import Any, Literal, get_args

from ocgl.model.learner import Learner
from ocgl.model.learners.user_files import Definition, read_reference
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import AUTO, ModelSettings
from ocgl.schema.validation import validated

_GROUP = "ocgl.learners"
_BACKBONE_GROUP = "ocgl.backbones"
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
LayerKind = Literal["gcn", "sage", "gat", "mlp"]  # the built-in backbones
_RESERVED = {*BUILT_IN, *get_args(LayerKind)}
_NAME_CHARACTERS = 56  # of a class's name; the setting `learner` takes 64, and a number may follow

# A function that finds a learner by its name, as `learner_class` and a `Catalog` do.
Learners = Callable[[str], type[Learner]]


def learner_class(name: str) -> type[Learner]:
    """Import and return the built-in or installed learner of this name. Raise `Refused` if there is none."""
    if name in BUILT_IN:
        return EntryPoint(name, f"{__name__}.{BUILT_IN[name]}", _GROUP).load()
    return _installed("learner", name, _GROUP, BUILT_IN)


def find_backbone(name: str, learners: Learners | None) -> Callable[..., Any]:
    """Return what builds a model that is installed, or in `learners` if that is a `Catalog`. Otherwise refuse."""
    if isinstance(learners, Catalog) and name in learners.given:
        return learners.find(name)
    return _installed("backbone", name, _BACKBONE_GROUP, get_args(LayerKind))


def _installed(kind: str, name: str, group: str, built_in: Iterable[str]) -> Any:
    installed = entry_points(group=group)
    if name not in installed.names:
        known = ", ".join([*built_in, *installed.names])
        raise Refused(
            f"There is no {kind} {quoted(name)}; use one of {known}. Give a class of your own to LocalGraph or "
            f"the evaluator, or install it for a service under the entry point group {group}."
        )
    return installed[name].load()


class Catalog:
    """Gives names to a user's own learners and backbones, and finds them again beside the built-in and installed ones.

    Pass the settings through `named`, and give the catalog to the engine as its `learners`. A catalog can be pickled
    whenever the classes in it can, and always if they were given as files.

    Attributes:
        given: Each class or function that was handed over, or its `Definition` in a file, by its name.

    Example:
        >>> from ocgl.model.engine.engine import Engine
        >>> from ocgl.model.learners.gradient.bare import Bare
        >>> from ocgl.schema.settings import Settings
        >>> class Mine(Bare): ...
        >>> catalog = Catalog()
        >>> settings = Settings(**catalog.named({"learner": Mine, "fanout": 5}))
        >>> settings.learner, catalog("Mine") is Mine
        ('Mine', True)
        >>> engine = Engine(settings, learners=catalog)
    """

    def __init__(self) -> None:
        self.given: dict[str, Any] = {}

    def __call__(self, name: str) -> type[Learner]:
        """Return the given, built-in or installed learner of this name. Raise `Refused` if there is none."""
        return _checked_learner(self.find(name)) if name in self.given else learner_class(name)

    def find(self, name: str) -> Any:
        """Return the class or function that was given under this name, or None."""
        return _loaded(self.given.get(name))

    def named(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return settings, or changes to them, with a name in place of each class, function and `file.py:Name`.

        Those may stand for `learner` and for `backbone` among the `options`, also in a `challenger`.

        Raises:
            Refused: A file or a name in it doesn't exist, or a learner is not a complete subclass of `Learner`.
        """
        named = dict(settings)
        if "learner" in named:
            learner = read_reference(named["learner"])
            if not isinstance(learner, str):
                _checked_learner(_loaded(learner))
                named["learner"] = self._add(learner)
        options = named.get("options")
        if isinstance(options, Mapping) and "backbone" in options:
            backbone = read_reference(options["backbone"])
            if callable(backbone) or isinstance(backbone, Definition):
                named["options"] = {**options, "backbone": self._add(backbone)}
        if isinstance(named.get("challenger"), Mapping):
            named["challenger"] = self.named(named["challenger"])
        return named

    def _add(self, code: Any) -> str:
        """Keep code under its own name. If that is taken, as by a class that was defined again, a number is added."""
        found = _loaded(code)
        found = getattr(found, "func", found)  # of a `functools.partial`
        own = getattr(found, "__name__", type(found).__name__)[:_NAME_CHARACTERS]
        names = (own if number == 1 else f"{own}-{number}" for number in count(1))
        name = next(name for name in names if name not in _RESERVED and self.given.get(name, code) == code)
        self.given[name] = code
        return name


def _loaded(code: Any) -> Any:
    return code.load() if isinstance(code, Definition) else code


def _checked_learner(learner: Any) -> type[Learner]:
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        raise Refused(
            f"{quoted(getattr(learner, '__name__', repr(learner)))} is no subclass of ocgl.model.learner.Learner. "
            "Give a learner's name or class; a network of your own goes in the option backbone."
        )
    if missing := sorted(learner.__abstractmethods__):
        raise Refused(f"The learner {learner.__name__} must define {', '.join(missing)}.")
    return learner


def learner_options(learner: Any, settings: ModelSettings, learners: Learners = learner_class) -> Any:
    """Check `settings.options` against a learner, or anything else with an `Options` model, and return them.

    If `learners` is a `Catalog`, the option `backbone` may name a network in it. Raises `Refused` for an unknown option
    or a bad value.
    """
    if unknown := sorted(settings.options.keys() - learner.Options.model_fields.keys()):
        known = ", ".join(learner.Options.model_fields) or "none"
        raise Refused(
            f"The learner {quoted(settings.learner)} has no option {quoted(unknown[0])}; it has: {known}."
        )
    return validated(learner.Options.model_validate, settings.options, context=learners)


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


def checked_options(settings: ModelSettings, learners: Learners = learner_class) -> dict[str, Any]:
    """Refuse an unknown learner or a bad option. Otherwise return the options that are not at their defaults."""
    options = learner_options(learners(settings.learner), settings, learners)
    return options.model_dump(mode="json", exclude_defaults=True)
