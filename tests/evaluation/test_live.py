"""What the evaluator measures is what the service serves."""

from ocgl.model.engine.engine import Engine
from ocgl.model.learners import BUILT_IN
from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream
from tests import processes
from tests.api import Graph, assert_same


def test_each_learner_serves_what_the_evaluators_engine_predicts_also_after_a_restart(tmp_path):
    events = [batch.event for batch in Stream(synthetic(400, 16, classes=4)).batches(50)]
    engines = {name: Engine(Settings(learner=name)) for name in BUILT_IN}

    def send(service, part):
        for name, engine in engines.items():
            for event in part:
                Graph(service, name).expect(
                    200, "POST", "/nodes", content=event.to_bytes(), headers={"content-type": MEDIA_TYPE}
                )
                engine.write(event)

    with processes.serve(tmp_path, "--device", "cpu") as service:
        for name in engines:
            Graph(service, name).expect(201, "PUT", json={"learner": name})
        Graph(service, "file").expect(422, "PUT", json={"learner": "mine.py:Mine"})
        send(service, events[:5])
        service.stop()
        service.start().ready()
        for name in engines:
            Graph(service, name).status()
        send(service, events[5:])
        for name, engine in engines.items():
            if name in ("auto", "boosted", "closed-form"):  # a service also refits these in its idle moments
                Graph(service, name).expect(200, "POST", "/flush")
                engine.write(Event("flush"))
            expected = engine.read(Event("predict", list(map(str, range(400)))))["predictions"]
            assert_same(Graph(service, name).predictions(400), expected)
