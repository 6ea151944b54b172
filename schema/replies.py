"""The JSON replies that users get, as types for the OpenAPI description and the Python clients.

`results.py` builds the replies from what the engine returns.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from ocgl.schema.labels import Label
from ocgl.schema.settings import Settings


class Error(TypedDict):
    """The body of every refusal."""

    detail: Annotated[str, Field(description="One sentence that names the cause and the cure.")]


class ClassProbability(TypedDict):
    """One of a prediction's likeliest classes."""

    label: Label
    probability: float


class Prediction(TypedDict):
    """The predicted class of one node."""

    id: str
    label: Annotated[Label | None, Field(description="Null before the graph's first label.")]
    confidence: Annotated[float | None, Field(description="Null until the graph has two classes.")]
    top: NotRequired[list[ClassProbability]]
    explanation: NotRequired[dict[str, Any] | None]
    error: NotRequired[str]


class Decision(TypedDict):
    """The prediction that a node got on arrival."""

    label: Label | None
    confidence: Annotated[float | None, Field(description="Null if the graph had only one class.")]
    top: Annotated[list[ClassProbability], Field(description="The first three classes.")]
    offset: Annotated[int, Field(description="Of the write in which it was made.")]
    time: Annotated[float | None, Field(description="When that write was stored, in Unix seconds.")]
    model: Annotated[int | None, Field(description="Rises whenever a model is solved, refitted or promoted.")]
    explanation: NotRequired[Annotated[dict[str, Any], Field(description="If the write asked for one.")]]


class Written(TypedDict):
    """The reply to a write. The reply to a query has the offset of the last write that it reflects."""

    offset: Annotated[int, Field(description="The position in the graph's log.")]


class Alert(TypedDict):
    """An unlabelled node whose probability of the watched class has passed the threshold."""

    id: str
    probability: float
    decision: Decision | None
    cause: Annotated[str | None, Field(description="The node whose label raised it, if any is stored.")]
    offset: Annotated[int, Field(description="Of the write that raised it.")]
    cursor: Annotated[str, Field(description="For the alerts after this one.")]


class Alerts(Written):
    """One page of a graph's alerts, oldest first."""

    alerts: list[Alert]
    cursor: Annotated[str, Field(description="For the alerts after these.")]


class Predicted(Written):
    """The predictions for the nodes of a write or a query."""

    predictions: Annotated[list[Prediction] | None, Field(description="In the order sent. Null in a 202.")]
    expired: NotRequired[
        Annotated[list[str], Field(description="The ids that were already past the retention, if any.")]
    ]
    warning: NotRequired[str]


class Labelled(Written):
    """The reply to a write of labels."""

    unknown: NotRequired[
        Annotated[list[str], Field(description="The ids that nothing had mentioned before.")]
    ]
    warning: NotRequired[str]


class Reverted(Written):
    """The reply to a revert of one source's labels."""

    reverted: Annotated[int, Field(description="The nodes that got their earlier label back.")]
    warning: NotRequired[str]


class Renamed(Written):
    """The reply to a rename of classes."""

    unknown: NotRequired[Annotated[list[str], Field(description="The old names that no class had.")]]
    warning: NotRequired[str]


class Configured(TypedDict):
    """A graph's settings after it was created or changed."""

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
    """What is stored about one node, with its present prediction."""

    id: str
    features: list[float | None] | dict[str, Any] | None
    text: Annotated[dict[str, str] | None, Field(description="As it was sent.")]
    label: Label | None
    label_time: Annotated[float | None, Field(description="When the label became known, in Unix seconds.")]
    label_source: str | None
    time: float | None
    kind: str | None
    degree: int
    neighbors: Annotated[list[str], Field(description="At most 100.")]
    links: Annotated[dict[str, list[str]], Field(description="From this node: at most 100 of each type.")]
    decision: Annotated[Decision | None, Field(description="Null if it got no prediction on arrival.")]
    prediction: Prediction | None


class NodeId(TypedDict):
    """A node in a page that lists only ids."""

    id: str


class Page(Written):
    """One page of a graph's nodes."""

    nodes: list[StoredNode | NodeId]
    cursor: Annotated[str | None, Field(description="For the next page. Null on the last.")]


class CalibrationBin(TypedDict):
    """The mean confidence and the accuracy of the predictions in one tenth of the confidence."""

    scored: int
    confidence: float
    accuracy: float


class Figures(TypedDict):
    """The quality of the predictions on arrival, over all classes."""

    scored: Annotated[int, Field(description="Predictions on arrival whose labels have come.")]
    accuracy: float | None
    balanced_accuracy: Annotated[float | None, Field(description="The mean of the classes' recalls.")]
    roc_auc: Annotated[float | None, Field(description="Of the positive class against all others.")]
    average_precision: Annotated[float | None, Field(description="Of the positive class.")]
    calibration_error: float | None
    calibration: Annotated[list[CalibrationBin], Field(description="For each tenth of the confidence.")]


class ClassFigures(TypedDict):
    """The quality of the predictions on arrival for one class."""

    scored: int
    recall: float | None
    precision: float | None


class ClassQuality(TypedDict):
    """One class's quality on arrival, and on labels that the learner leaves out."""

    label: Label
    recent: ClassFigures
    overall: ClassFigures
    held_back: Annotated[float | None, Field(description="The accuracy now, on labels that are left out.")]
    best_held_back: float | None


class Threshold(TypedDict):
    """What one cut-off selects among the recent scored predictions."""

    above: float
    share: Annotated[float, Field(description="Of the predictions, those that are past the cut-off.")]
    precision: float | None
    recall: float | None


class Thresholds(TypedDict):
    """A range of cut-offs, in ascending order. A list is empty until it has a scored prediction."""

    probability: Annotated[list[Threshold], Field(description="Of the positive class. A hit has that label.")]
    confidence: Annotated[list[Threshold], Field(description="Of the predicted class. A hit is right.")]


class Confusion(TypedDict):
    """How often the recent nodes with one label were predicted as another class."""

    label: Label
    predicted: Label
    count: int


class QualityReport(TypedDict):
    """The live quality of a graph's predictions, both recent and over its whole life."""

    recent: Figures
    overall: Figures
    positive: Annotated[Label | None, Field(description="The watched class, or else the rarest.")]
    label_delay: Annotated[dict[str, float] | None, Field(description="Its median and p90, in seconds.")]
    hindsight: Annotated[
        int, Field(description="Stored nodes whose predictions don't count, since they knew later labels.")
    ]
    classes: list[ClassQuality]
    thresholds: Thresholds
    confusions: Annotated[list[Confusion], Field(description="The 20 commonest, the commonest first.")]


class QueuedNode(TypedDict):
    """A node in the review queue."""

    id: str
    label: Annotated[Label | None, Field(description="Its own. Only a suspect has one.")]
    prediction: Annotated[
        Prediction | None,
        Field(
            description="The present one, or for a suspect the one without its own label. Null without a model."
        ),
    ]
    priority: float


class Review(Written):
    """The nodes that a person should look at first."""

    nodes: Annotated[list[QueuedNode], Field(description="The highest priority first.")]
    searched: Annotated[int, Field(description="How many candidates these were chosen from.")]


class HistoryPoint(TypedDict):
    """The accuracy on arrival in one stretch of a graph's life."""

    time: float
    scored: Annotated[int, Field(description="Predictions scored up to here.")]
    accuracy: Annotated[float, Field(description="Of those since the point before.")]


class History(Written):
    """The accuracy on arrival over a graph's whole life."""

    arrived: Annotated[int, Field(description="Nodes, ever.")]
    points: list[HistoryPoint]


class Neighbor(TypedDict):
    """A node in a neighbourhood, with its distance from the centre in hops."""

    id: str
    label: Label | None
    hops: int
    degree: int


class Neighborhood(Written):
    """A node and two hops of the neighbours that the model samples for it."""

    nodes: Annotated[list[Neighbor], Field(description="The node itself, then by distance.")]
    edges: Annotated[list[tuple[int, int]], Field(description="Pairs of places in `nodes`.")]


class Member(TypedDict):
    """One of the learners whose probabilities are blended. A plain learner is the only member."""

    learner: str
    weight: Annotated[float, Field(description="Of its log-probabilities. The weights need not add up to 1.")]
    dormant: Annotated[bool, Field(description="Whether it has long had no weight, and so does little work.")]


Verdict = Literal["better", "worse", "undecided"]


class LogLosses(TypedDict):
    """The two models' mean log losses, from which a challenger's verdict comes. Lower is better."""

    challenger: float
    champion: float


class ChallengerStatus(TypedDict):
    """How a challenger compares with the model that answers, over the arrivals that both have scored."""

    verdict: Annotated[Verdict, Field(description="On the challenger, by a paired test on the log loss.")]
    log_loss: Annotated[LogLosses | None, Field(description="Null until there are enough labels to test.")]
    quality: Annotated[QualityReport, Field(description="The challenger's.")]
    champion: Annotated[QualityReport, Field(description="That of the model that answers.")]
    members: list[Member]
    relearning: Annotated[float | None, Field(description="How far it has got with the stored labels.")]
    error: Annotated[str | None, Field(description="Why its learner stopped, if it did.")]


class DriftChange(TypedDict):
    """A change that made earlier labels misleading."""

    kind: Annotated[Literal["meaning", "unit"], Field(description="Of some classes, or of a feature.")]
    position: Annotated[int, Field(description="How many labels had been learned before the change.")]
    time: Annotated[float, Field(description="When the first label after it became known.")]
    classes: Annotated[list[Label], Field(description="Those whose earlier labels are set aside.")]
    feature: Annotated[str | int | None, Field(description="The name or index of the one with a new unit.")]
    factor: Annotated[float | None, Field(description="About what that feature was multiplied by.")]
    since: Annotated[
        int | None,
        Field(description="If it ended an earlier change, that one's position. Older labels count."),
    ]


class Drift(TypedDict):
    """The changes that the graph has noticed in its data."""

    noticed: Annotated[int, Field(description="How many there have been, including those that were undone.")]
    set_aside: Annotated[int, Field(description="Labels that stay stored, but that no model learns from.")]
    changes: Annotated[list[DriftChange], Field(description="The latest ten that stand, oldest first.")]


class InputDrift(TypedDict):
    """One feature, text or link type in the recent arrivals and in earlier ones. Null while those are too few."""

    missing: Annotated[float | None, Field(description="The share of the recent arrivals that lack it.")]
    earlier_missing: float | None
    drift: Annotated[float | None, Field(description="A score of 1 or more is a clear change.")]


class PredictedShare(TypedDict):
    """One class's share of the predictions for the recent arrivals, and for earlier ones."""

    label: Label
    share: float | None
    earlier_share: float | None


class Inputs(TypedDict):
    """How the recent arrivals compare with earlier ones. It needs no labels."""

    features: dict[str, InputDrift]
    texts: dict[str, InputDrift]
    links: dict[str, InputDrift]
    classes: list[PredictedShare]
    drifting: Annotated[list[str], Field(description="The sorted names that have clearly changed.")]
    written_back: Annotated[
        list[str], Field(description="The features that seem to be set after the outcome.")
    ]


class Status(Written):
    """A graph's settings, size and live quality."""

    settings: Settings
    nodes: int
    edges: Annotated[int, Field(description="The pairs of neighbours, however they are joined.")]
    links: Annotated[dict[str, int], Field(description="The number of links of each type.")]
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
    drift: Drift
    inputs: Inputs
    error: Annotated[str | None, Field(description="Why the learner stopped, if it did.")]
    accuracy: Annotated[float | None, Field(description="Of the predictions on arrival, from 0 to 1.")]
    quality: QualityReport
    members: Annotated[list[Member], Field(description="The learners that answer.")]
    challenger: ChallengerStatus | None


class GraphNames(TypedDict):
    """The names of a service's graphs."""

    graphs: list[str]


class Purged(TypedDict):
    """The reply to a purge."""

    files: Annotated[
        bool, Field(description="Whether Redis's files were rewritten too, as the private Redis's are.")
    ]
