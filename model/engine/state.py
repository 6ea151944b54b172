"""The state that a graph's log produces."""

from dataclasses import dataclass, field

from ocgl.model.drift.changes import NoticedChanges
from ocgl.model.drift.inputs import InputWindows
from ocgl.model.engine.expiry import GraphClock
from ocgl.model.engine.flushes import Flushes
from ocgl.model.engine.models import Models
from ocgl.model.features.records import FeatureRecords
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.nearby import Nearby
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.labels import class_name
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings
from ocgl.schema.times import SMALL, Timescale


@dataclass(slots=True)
class GraphState:
    """Everything about one graph. Writes change it, queries read it, and a snapshot stores it."""

    graph: Graph
    records: FeatureRecords
    models: Models
    settings: Settings
    layout: FeatureLayout = field(default_factory=FeatureLayout)
    clock: GraphClock = field(default_factory=GraphClock)
    drift: NoticedChanges = field(default_factory=NoticedChanges)
    inputs: InputWindows = field(default_factory=InputWindows)
    nearby: Nearby | None = None  # the index for the setting `watch`, while that is set
    offset: int = 0  # of the last entry that was applied
    at: float = 0.0  # the Unix time at which that entry was stored
    flushes: Flushes = field(init=False)

    def __post_init__(self) -> None:
        self.flushes = Flushes(self.graph, self.models)

    def set_layout(self, layout: FeatureLayout) -> None:
        """Adopt a layout, which also tells the records whether they hold named features."""
        self.layout = layout
        self.records.named = layout.spelling == "named"

    def layout_in_use(self) -> FeatureLayout:
        """Return the layout without the features that no node has any more, or itself if there are none."""
        layout, counts = self.layout, self.records.feature_counts
        if layout.spelling and not self.graph.featured:
            return FeatureLayout(generation=layout.generation + 1)
        return layout.keeping(counts) if len(counts) < len(layout.names) else layout

    def class_names(self) -> frozenset[str]:
        """Return the names of the classes that nodes have, or that a revert could give back to them."""
        return frozenset(self.graph.classes.numbers).union(map(class_name, self.graph.earlier_labels()))

    def schema(self) -> GraphSchema:
        """Return the schema of what the graph holds now, without the names that nothing uses any more."""
        scale: Timescale | None = None
        if self.clock.delays:
            scale = "steps" if self.clock.time(self.at) < SMALL else "dates"
        kinds, link_types = frozenset(self.graph.kinds.in_use()), frozenset(self.graph.links.types.in_use())
        return GraphSchema(
            self.settings, self.layout_in_use(), self.class_names(), kinds, scale, link_types=link_types
        )
