"""The OCGL paper's protocol: one pass over the stream, through the engine that the service runs."""

import numpy as np
import torch

from ocgl.evaluation.scoring import TaskScorer
from ocgl.evaluation.trial import Result, Trial, find_learner
from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.streams.datasets.dataset import Dataset, Nodes
from ocgl.streams.stream import Stream

CHUNK = 8_192  # nodes in a forward pass: no query waits here, and many share their neighbours


class LearnerFailed(Refused):
    """Ends an evaluation, but only disqualifies a candidate in tuning."""


def probabilities(engine: Engine, dataset: Dataset, nodes: Nodes) -> np.ndarray:
    """[nodes, the data set's classes]"""
    result = np.zeros((len(nodes), len(dataset.classes)), np.float32)
    columns = dataset.indices_of(engine.graph.classes.labels)
    shares = engine.probabilities(engine.graph.find(dataset.ids(nodes)))
    result[:, columns[columns >= 0]] = shares[:, columns >= 0]
    return result


def run_online(stream: Stream, trial: Trial, device: torch.device) -> Result:
    assert trial.batch_size
    engine = Engine(trial.settings, device, learners=lambda _: find_learner(trial.learner))
    engine.chunk = CHUNK
    scorer = TaskScorer(stream, trial, lambda nodes: probabilities(engine, stream.dataset, nodes))
    batches = arrived = 0
    for task in range(scorer.tasks):
        for batch in stream.batches(trial.batch_size, task=task):
            for event in filter(None, (batch.event, batch.late)):
                engine.write(event)
            if engine.models.failure:
                raise LearnerFailed(f"{trial.learner}: {engine.models.failure}")
            batches, arrived = batches + 1, arrived + len(batch.nodes)
            if trial.anytime_every and batches % trial.anytime_every == 0:
                scorer.validate(arrived)
        scorer.end_task(task)
    return scorer.result()
