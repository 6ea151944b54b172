"""The state that a graph's log produces."""

from dataclasses import dataclass, field

from ocgl.model.engine.expiry import GraphClock
from ocgl.model.engine.models import Models
from ocgl.model.features.records import FeatureRecords
from ocgl.model.graph.graph import Graph
from ocgl.schema.graph_schema import GraphSchema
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
    offset: int = 0  # of the last entry that was applied
    at: float = 0.0  # the Unix time at which that entry was stored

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

    def schema(self) -> GraphSchema:
        """Return the schema of what the graph holds now, without features, classes and kinds that are gone."""
        scale: Timescale | None = None
        if self.clock.delays:
            scale = "steps" if self.clock.time(self.at) < SMALL else "dates"
        classes, kinds = frozenset(self.graph.classes.numbers), self.graph.kinds.in_use()
        return GraphSchema(self.settings, self.layout_in_use(), classes, kinds, scale)
