"""Runs every kind of event once, so that no user's request waits for a kernel to be compiled."""

import numpy as np
import torch

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.settings import Settings


def warm_up(device: torch.device) -> None:
    rng = np.random.default_rng(0)
    ids = [str(node) for node in range(120)]
    edges = rng.integers(len(ids), size=(600, 2), dtype=np.int32)
    for width in (4, 600):
        engine = Engine(Settings(), device)
        features = dense_features(rng.random((len(ids), width)))
        engine.write(Event("nodes", ids, features, [node % 2 for node in range(len(ids))], edges=edges))
        engine.write(Event("nodes", ["last"]))
        engine.write(Event("labels", ids[:1], labels=[1]))
        engine.write(Event("delete", ids[:1]))
        engine.write(Event("flush"))
        engine.read(Event("predict", ids[1:2], args={"top_k": 2}))
        engine.read(Event("what-if", ids, features, edges=edges))
        engine.read(Event("preview", args={"settings": {}}))
        engine.models.serving().view.subgraph(np.arange(1, 3), 2, 2)
        snapshot.imported(Engine(device=device), snapshot.exported(engine))
