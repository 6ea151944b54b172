"""The types of `Event.args`. Each `Operation` that has arguments names one of these."""

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ocgl.schema import limits
from ocgl.schema.bodies import strict
from ocgl.schema.labels import Label


@strict
class PredictionArgs(TypedDict, total=False):
    """The options of a request that returns predictions."""

    top_k: Annotated[int, Field(ge=1, le=limits.TOP_ENTRIES)]
    explain: bool
    merge: bool


@strict
class SourceArgs(TypedDict, total=False):
    """Where a request's labels come from, or the source whose labels are reverted."""

    source: str


@strict
class NodesArgs(PredictionArgs, total=False):
    """The options of a write of nodes. `ocgl load` marks its writes as `history`, so that they raise no alerts."""

    history: bool


@strict
class LabelsArgs(SourceArgs, total=False):
    """The options of a write of labels, with `history` as for nodes. If `create` is false, it adds no node."""

    history: bool
    create: bool


class RenameArgs(TypedDict):
    """The new label of each class that is renamed, by its old name."""

    rename: dict[str, Label]


class SettingsArgs(TypedDict):
    """All of a graph's settings, as `Settings.model_dump` gives them.

    The write that creates a graph carries them too, whatever its operation.
    """

    settings: dict[str, Any]


class TickArgs(TypedDict, total=False):
    """`late` marks a tick after a long silence, during which the service may have been stopped.

    `aging_only` marks one that leaves the models alone, because a learner's thread was busy.
    """

    late: bool
    aging_only: bool


class MetricsArgs(TypedDict):
    """Only the worker that was started by the same `ocgl serve`, and so has this `family`, answers."""

    family: str


class DropArgs(TypedDict):
    """The graph that a worker is to unload. It keeps the graph if its incarnation is `unless_born`."""

    graph: str
    unless_born: NotRequired[str]


class TryImportArgs(TypedDict):
    """An uploaded export file: the graph that it is for, the upload's token and its checkpoint's manifest."""

    graph: str
    upload: str
    manifest: dict[str, Any]
