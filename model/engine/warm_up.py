"""Compiles the engine's kernels at start-up, so that no user's request has to wait for that."""

import numpy as np
import torch

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.quality.blend import FEW_LABELS
from ocgl.model.reasons.subject import Subject
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features, named_features
from ocgl.schema.operations import Op
from ocgl.schema.settings import ModelSettings, Settings, Watch

_NODES, _EDGES = 120, 600  # a graph that is small, but large enough for closed-form to fit a model
_WIDTHS = 4, 600  # closed-form runs different kernels for narrow and for wide features


def warm_up(device: torch.device) -> None:
    """Run each kind of write and query that has kernels, and a save and a load, on small random graphs."""
    rng = np.random.default_rng(0)
    ids = [str(node) for node in range(_NODES)]
    labels = [node % 2 for node in range(_NODES)]
    edges = rng.integers(_NODES, size=(_EDGES, 2), dtype=np.int32)
    vectors = [dense_features(rng.random((_NODES, width))) for width in _WIDTHS]
    texts = named_features([None] * _NODES, texts=[{"note": node} for node in ids])
    for features in (*vectors, texts):
        engine = Engine(Settings(learner="closed-form"), device)
        engine.write(Event(Op.NODES, ids, features, labels, edges=edges))
        engine.write(Event(Op.NODES, ["last"]))
        engine.write(Event(Op.LABELS, ids[:1], labels=[1]))
        types = np.arange(_EDGES, dtype=np.int8) % 2 - 1  # every other edge is a link
        engine.write(Event(Op.NODES, ids, edges=edges, link_types=["link"], edge_types=types))
        engine.write(Event(Op.DELETE, ids[:1]))
        engine.read(Event(Op.NODE, ids[1:2]))
        engine.write(Event(Op.FLUSH))
        engine.read(Event(Op.PREDICT, ids[1:2], args={"top_k": 2}))
        engine.read(Event(Op.WHAT_IF, ids, features, edges=edges))
        engine.read(Event(Op.PREVIEW, args={"settings": {}}))
        engine.models.serving().view.subgraph(np.arange(1, 3), 2, 2)
        snapshot.imported(Engine(device=device), snapshot.exported(engine))
    _warm_up_table(device, rng)


def _warm_up_table(device: torch.device, rng: np.random.Generator) -> None:
    """Run both members of `auto` and their blend, with two classes and then three, beside a challenger."""
    engine = Engine(
        Settings(
            challenger=ModelSettings(learner="closed-form", ignore=["link"]), watch=Watch(label=1, above=0.5)
        ),
        device,
    )
    start = 0
    for count, classes in ((FEW_LABELS + 1, 2), (_NODES, 3), (1, 3)):
        numbers = range(start, start + count)
        ids, times, start = list(map(str, numbers)), list(map(float, numbers)), numbers.stop
        rows = [{"amount": rng.random(), "shop": str(number % 5), "tags": ["gift"]} for number in numbers]
        features = named_features(rows, texts=[{"note": node} for node in ids])
        edges = rng.integers(count, size=(2 * count, 2), dtype=np.int32)
        types = np.arange(len(edges), dtype=np.int8) % 2 - 1
        arrivals = Event(
            Op.NODES, ids, features, times=times, edges=edges, link_types=["link"], edge_types=types
        )
        engine.write(arrivals)
        engine.write(Event(Op.LABELS, ids, labels=[number % classes for number in numbers]))
        engine.read(Event(Op.PREDICT, ids[:1], args={"explain": True}))
        _phrase_everything(engine, ids[-1])
        engine.write(Event(Op.FLUSH if count > 1 else Op.TICK))
    engine.read(Event(Op.WHAT_IF, ["supposed"], features))
    engine.write(Event(Op.DELETE, ids))
    snapshot.imported(Engine(device=device), snapshot.exported(engine))


def _phrase_everything(engine: Engine, name: str) -> None:
    """Put all that counts for a node into words, since its explanation may have needed only some of the kernels."""
    for model in engine.models.champion.serving:
        subject = Subject(engine.models.serving().view, engine.graph.numbers[name], 0, 1)
        for each in model.learner.contributions(model.view, subject):
            if each.phrasing:
                each.phrasing(subject, each.input, 0)
