"""One run: a learner, its options, a protocol and a seed. And what the run gives."""

import runpy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from ocgl.model.learner import Learner
from ocgl.model.learners import learner_class
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Order, Stream

Protocol = Literal["class", "task"]
Result = dict[str, Any]  # JSON: the scores of `metrics.SCORES`, `matrix`, `anytime` and `seconds`


@dataclass(frozen=True)
class Trial:
    learner: str = "closed-form"
    options: dict[str, Any] = field(default_factory=dict)
    protocol: Protocol = "class"
    order: Order = "class"
    classes_per_task: int = 2
    batch_size: int | None = 50  # None where a method trains on whole tasks
    fanout: int | None = 10  # None: all
    anytime_every: int = 1  # batches between two validations; 0: never
    seed: int = 0
    tuning: int = 0  # if not 0, only this many tasks are run, and scored on their validation nodes

    @property
    def settings(self) -> Settings:
        learner = self.learner[-64:]  # a file's path may be longer than a name
        return Settings(learner=learner, options=self.options, fanout=self.fanout, seed=self.seed)

    def stream(self, dataset: Dataset) -> Stream:
        """Under the task protocol, classes left over join the last task: a head needs two."""
        return Stream(dataset, self.order, self.seed, self.classes_per_task, whole=self.protocol == "task")


@cache
def find_learner(name: str) -> type[Learner]:
    """A registered learner, or `file.py:Class`. Only the evaluator runs a file that it is given."""
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        return learner_class(name)
    if not Path(file).is_file():
        raise Refused(f"There is no file {quoted(file)}.")
    found = runpy.run_path(file).get(attribute)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise Refused(f"{file} has no subclass of ocgl.model.learner.Learner named {quoted(attribute)}.")
    if missing := sorted(found.__abstractmethods__):
        raise Refused(f"{attribute} in {file} must define {', '.join(missing)}.")
    return found
