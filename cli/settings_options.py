"""The options that give a graph's settings, for `ocgl graphs create`, `ocgl graphs set` and `ocgl evaluate`."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from ocgl.cli.confirmation import destructive_option
from ocgl.cli.options import parse_learner_option
from ocgl.schema.errors import Refused

OFF = "off"


@dataclass(frozen=True)
class SettingsOptions:
    """What the user typed for a graph's settings. A command gets one option for each field from `option_groups`."""

    learner: Annotated[
        str | None, Option(help="The learning method, such as auto, closed-form or boosted.")
    ] = None
    option: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="Set one of the learner's options, or reset it with null. May be repeated.",
        ),
    ] = None
    fanout: Annotated[int | None, Option(help="The most neighbours that are read at each hop.")] = None
    seed: Annotated[int | None, Option(help="The seed for the model's random choices.")] = None
    ignore: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A feature, text or link type that the model doesn't read. Repeat it for all of them, since it "
            "replaces the list. Use off to read everything.",
        ),
    ] = None
    challenger: Annotated[
        str | None,
        Option(
            metavar="LEARNER",
            help="Compare a second model with the one that answers, or use off to remove it. This and the next "
            "four options replace the challenger, and what they leave out is the graph's own.",
        ),
    ] = None
    challenger_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="As --option, for the challenger.")
    ] = None
    challenger_fanout: Annotated[int | None, Option(help="As --fanout, for the challenger.")] = None
    challenger_seed: Annotated[int | None, Option(help="As --seed, for the challenger.")] = None
    challenger_ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="As --ignore, for the challenger.")
    ] = None
    retention: Annotated[
        str | None,
        destructive_option(help="Delete nodes when they reach this age, such as 180d. Use off to keep them."),
    ] = None
    default_label: Annotated[
        str | None,
        destructive_option(
            help="Give this label to nodes that still have none at the age --after. Use off to stop that."
        ),
    ] = None
    after: Annotated[
        str | None, destructive_option(help="The age at which a node gets the default label, such as 60d.")
    ] = None
    watch: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="Raise an alert when an unlabelled node's probability of this label is --above a threshold. "
            "Use off to stop that.",
        ),
    ] = None
    above: Annotated[float | None, Option(help="The probability for --watch, such as 0.2.")] = None
    replicas: Annotated[
        int | None, Option(help="The number of further workers that share the graph's queries.")
    ] = None

    def changes(self) -> dict[str, Any]:
        """Returns the settings that were given, as `create` and `configure` take them."""
        from ocgl.streams.tables.cells import parse_label

        settings = _model_settings(self.learner, self.option, self.fanout, self.seed, self.ignore)
        if self.replicas is not None:
            settings["replicas"] = self.replicas
        if self.retention is not None:
            settings["retention"] = None if self.retention == OFF else self.retention
        rival = _model_settings(
            self.challenger,
            self.challenger_option,
            self.challenger_fanout,
            self.challenger_seed,
            self.challenger_ignore,
        )
        if rival:
            settings["challenger"] = None if self.challenger == OFF else rival
        if self.default_label and self.after:
            settings["default_label"] = {"label": parse_label(self.default_label), "after": self.after}
        elif self.default_label == OFF:
            settings["default_label"] = None
        elif self.default_label or self.after:
            raise Refused("--default-label and --after go together, as in --default-label ok --after 60d.")
        if self.watch and self.above is not None:
            if not 0 <= self.above < 1:
                raise Refused(
                    f"--above takes a probability from 0 to below 1, such as 0.2, not {self.above:g}."
                )
            settings["watch"] = {"label": parse_label(self.watch), "above": self.above}
        elif self.watch == OFF:
            settings["watch"] = None
        elif self.watch or self.above is not None:
            raise Refused("--watch and --above go together, as in --watch fraud --above 0.2.")
        return settings


def _model_settings(
    learner: str | None,
    options: list[str] | None,
    fanout: int | None,
    seed: int | None,
    ignore: list[str] | None,
) -> dict[str, Any]:
    """Returns those of a model's settings that were given."""
    given = {
        "learner": learner,
        "options": dict(map(parse_learner_option, options)) if options else None,
        "fanout": fanout,
        "seed": seed,
        "ignore": [] if ignore == [OFF] else ignore or None,
    }
    return {key: value for key, value in given.items() if value is not None}
