"""Describes one run of the evaluator, and finds the learner that it names."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, TypeVar

from ocgl.model.learner import LearnerOptions
from ocgl.model.learners import Catalog
from ocgl.schema.errors import Refused
from ocgl.schema.settings import Settings
from ocgl.schema.validation import validated
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Order, Stream

Checked = TypeVar("Checked", bound=LearnerOptions)
Protocol = Literal["class", "task"]  # the OCGL paper's and the SEA-ER paper's
# A result's JSON has the scores in `metrics.SCORES`, and `matrix`, `anytime`, `seed` and `seconds`.
TrialResult = dict[str, Any]


class LearnerFailed(Refused):
    """A learner stopped, as when its loss is not finite. This ends an evaluation, but in tuning only that candidate."""


@dataclass(frozen=True)
class Trial:
    """Everything but the data set and the device that decides the result of one run.

    Attributes:
        learner: A learner's name or class, `file.py:Class`, or a method that only the evaluator has, such as "joint".
        options: The learner's options.
        protocol: With "class", a node is classified among all classes so far. With "task", among its own task's.
        order: The order in which the nodes arrive.
        classes_per_task: The classes that arrive together when the order is "class".
        batch_size: The nodes in a request, or None for a method that trains on whole tasks.
        fanout: The neighbours read at each hop, or None for all of them.
        anytime_every: The batches between two validations for the average anytime accuracy, or 0 for no validation.
        seed: Sets the split, the order within a task and the initial weights.
        tuning_tasks: If not 0, only this many tasks are run, and validation nodes are scored in place of test nodes.
    """

    learner: Any = "closed-form"
    options: dict[str, Any] = field(default_factory=dict)
    protocol: Protocol = "class"
    order: Order = "class"
    classes_per_task: int = 2
    batch_size: int | None = 50
    fanout: int | None = 10
    anytime_every: int = 1
    seed: int = 0
    tuning_tasks: int = 0

    @cached_property
    def catalog(self) -> Catalog:
        """Finds the learner and the backbone by the names that `settings` has for them."""
        catalog = Catalog()
        catalog.named({"learner": self.learner, "options": self.options})
        return catalog

    @cached_property
    def settings(self) -> Settings:
        """The settings of a graph that runs this trial."""
        named = self.catalog.named({"learner": self.learner, "options": self.options})
        return validated(Settings.model_validate, named | {"fanout": self.fanout, "seed": self.seed})

    def options_as(self, Options: type[Checked]) -> Checked:
        """Returns the options in a method's model of them, with the user's own backbone if they name one."""
        return Options.model_validate(self.settings.options, context=self.catalog)

    def described(self) -> dict[str, Any]:
        """Returns the fields as JSON, with a name in place of each class."""
        learner = self.learner if isinstance(self.learner, str) else self.settings.learner
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        return own | {"learner": learner, "options": self.settings.options}

    def stream(self, dataset: Dataset) -> Stream:
        """Returns the data set, split and ordered for this trial.

        Under the task protocol, classes that are left over join the last task, since a task of one class is trivial.
        """
        return Stream(dataset, self.order, self.seed, self.classes_per_task, whole=self.protocol == "task")


def learner_names(learners: Iterable[Any]) -> dict[str, Any]:
    """Returns each distinct learner by the name of its row: a text as it was given, and a class by its own name."""
    catalog = Catalog()
    return {
        learner if isinstance(learner, str) else catalog.named({"learner": learner})["learner"]: learner
        for learner in learners
    }
