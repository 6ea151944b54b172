"""What users get back."""

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ocgl.schema.labels import Label
from ocgl.schema.settings import Settings


class Error(TypedDict):
    detail: Annotated[str, Field(description="One sentence that names the cause and the cure.")]


class ClassProbability(TypedDict):
    label: Label
    probability: float


class Prediction(TypedDict):
    id: str
    label: Annotated[Label | None, Field(description="Null before the graph's first label.")]
    confidence: Annotated[float | None, Field(description="Null until the graph has two classes.")]
    top: NotRequired[list[ClassProbability]]
    explanation: NotRequired[dict[str, Any] | None]
    error: NotRequired[str]


class Written(TypedDict):
    offset: Annotated[int, Field(description="The position in the graph's log.")]


class Predicted(Written):
    predictions: Annotated[list[Prediction] | None, Field(description="In the order sent. Null in a 202.")]
    expired: NotRequired[
        Annotated[list[str], Field(description="The ids that were already past the retention, if any.")]
    ]
    warning: NotRequired[str]


class Labelled(Written):
    unknown: NotRequired[
        Annotated[list[str], Field(description="The ids that nothing had mentioned before.")]
    ]
    warning: NotRequired[str]


class Renamed(Written):
    unknown: NotRequired[Annotated[list[str], Field(description="The old names that no class had.")]]
    warning: NotRequired[str]


class Configured(TypedDict):
    settings: Settings
    offset: NotRequired[int]
    warning: NotRequired[str]


class Preview(Written):
    """What a change of the settings would do now."""

    settings: Settings
    nodes: Annotated[int, Field(description="All the nodes of the graph.")]
    expiring: Annotated[int, Field(description="The nodes that would be deleted.")]
    defaulting: Annotated[int, Field(description="The nodes that would get the default label.")]


class StoredNode(TypedDict):
    id: str
    features: list[float | None] | dict[str, Any] | None
    label: Label | None
    time: float | None
    kind: str | None
    degree: int
    neighbors: Annotated[list[str], Field(description="At most 100.")]
    prediction: Prediction | None


class NodeId(TypedDict):
    id: str


class Page(Written):
    nodes: list[StoredNode | NodeId]
    cursor: Annotated[str | None, Field(description="For the next page. Null on the last.")]


class CalibrationBin(TypedDict):
    scored: int
    confidence: float
    accuracy: float


class Figures(TypedDict):
    scored: Annotated[int, Field(description="Predictions on arrival whose labels have come.")]
    accuracy: float | None
    balanced_accuracy: Annotated[float | None, Field(description="The mean of the classes' recalls.")]
    roc_auc: Annotated[float | None, Field(description="Of the positive class against all others.")]
    average_precision: Annotated[float | None, Field(description="Of the positive class.")]
    calibration_error: float | None
    calibration: Annotated[list[CalibrationBin], Field(description="For each tenth of the confidence.")]


class ClassFigures(TypedDict):
    scored: int
    recall: float | None
    precision: float | None


class ClassQuality(TypedDict):
    label: Label
    recent: ClassFigures
    overall: ClassFigures
    held_back: Annotated[float | None, Field(description="The accuracy now, on labels that are left out.")]
    best_held_back: float | None


class QualityReport(TypedDict):
    recent: Figures
    overall: Figures
    positive: Annotated[Label | None, Field(description="The rarest class, mistyped labels aside.")]
    label_delay: Annotated[dict[str, float] | None, Field(description="Its median and p90, in seconds.")]
    classes: list[ClassQuality]


class Uncertain(Written):
    predictions: Annotated[list[Prediction], Field(description="As served on arrival, least sure first.")]


class HistoryPoint(TypedDict):
    time: float
    scored: Annotated[int, Field(description="Predictions scored up to here.")]
    accuracy: Annotated[float, Field(description="Of those since the point before.")]


class History(Written):
    arrived: Annotated[int, Field(description="Nodes, ever.")]
    points: list[HistoryPoint]


class Neighbor(TypedDict):
    id: str
    label: Label | None
    hops: int
    degree: int


class Neighborhood(Written):
    nodes: Annotated[list[Neighbor], Field(description="The node itself, then by distance.")]
    edges: Annotated[list[tuple[int, int]], Field(description="Pairs of places in `nodes`.")]


class Status(Written):
    settings: Settings
    nodes: int
    edges: int
    labelled: int
    featureless: int
    held: Annotated[int, Field(description="Nodes that are kept from expiring until POST /resume.")]
    classes: list[Label]
    class_sizes: Annotated[list[int], Field(description="The labelled nodes of each class.")]
    features: Annotated[int | dict[str, str] | None, Field(description="The width, or each name's type.")]
    applied: Annotated[int, Field(description="The offset that the worker has reached.")]
    workers: Annotated[int, Field(description="How many serve this graph.")]
    clock: Annotated[float, Field(description="The graph's time at its last entry, in Unix seconds.")]
    relearning: Annotated[float | None, Field(description="How far a new model has got, from 0 to 1.")]
    error: Annotated[str | None, Field(description="Why the learner stopped, if it did.")]
    accuracy: Annotated[float | None, Field(description="Of the predictions on arrival, from 0 to 1.")]
    quality: QualityReport


class GraphNames(TypedDict):
    graphs: list[str]
