"""A damaged checkpoint or export file is refused, or its model is learned again."""

from operator import attrgetter

import numpy as np
import pytest

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream


@pytest.fixture
def engine():
    engine = Engine(Settings())
    for batch in Stream(synthetic(300, 8, classes=2)).batches(100):
        engine.write(batch.event)
    return engine


@pytest.mark.parametrize("value", [-2, 30_000])
@pytest.mark.parametrize(
    ("array", "place"),
    [
        ("graph.label", 1),
        ("graph.learned_label", 1),
        ("models.track_record.served.predicted", 1),
        ("models.track_record.label_shift.window.nodes", -1),
        ("models.track_record.label_shift.window.likeliest", -1),
        ("models.track_record.quality.log.totals", 1),
    ],
)
def test_a_file_with_a_number_out_of_range_is_refused(engine, array, place, value):
    attrgetter(array)(engine)[place] = value
    with pytest.raises(ValueError, match=r"out of range|don't fit"):
        snapshot.imported(Engine(), snapshot.exported(engine))


def test_a_stored_model_with_a_class_out_of_range_is_learned_again(engine):
    engine.models.current.learner.model.transform.voters[0] = 2**40
    restored = snapshot.imported(Engine(), snapshot.exported(engine))
    assert restored.wanted(0).op == "relearn"
    restored.write(Event("relearn"))
    assert restored.probabilities(np.arange(5)).shape == (5, 2)


def test_a_file_with_a_repeated_edge_is_refused(engine):
    node = int(np.flatnonzero(engine.graph.degrees(np.arange(300)) > 1)[-1])
    neighbors = engine.graph.edges.neighbors[node]
    neighbors[:] = neighbors[engine.graph.neighbors(node).argmin()]
    with pytest.raises(ValueError, match="an edge is repeated"):
        snapshot.imported(Engine(), snapshot.exported(engine))
