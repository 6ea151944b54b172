"""The OCGL paper's training loop: one pass over the stream, through the same engine that the service runs."""

import numpy as np
import torch

from ocgl.evaluation.scoring import TaskScorer
from ocgl.evaluation.trial import LearnerFailed, Trial, TrialResult
from ocgl.model.engine.engine import Engine
from ocgl.streams.datasets.dataset import Dataset, Nodes
from ocgl.streams.stream import Stream

# The nodes in one forward pass. It is far more than the service uses, because no query is waiting here, and the nodes
# of a large pass share many of their neighbours.
_PREDICTION_CHUNK = 8_192


def run_online(stream: Stream, trial: Trial, device: torch.device) -> TrialResult:
    """Writes the stream to a new engine batch by batch, and scores it along the way.

    Raises:
        LearnerFailed: If the engine had to stop the learner.
    """
    assert trial.batch_size
    engine = Engine(trial.settings, device, learners=trial.catalog)
    engine.chunk = _PREDICTION_CHUNK
    scorer = TaskScorer(stream, trial, lambda nodes: class_probabilities(engine, stream.dataset, nodes))
    batches = arrived = 0
    for task in range(scorer.task_count):
        for batch in stream.batches(trial.batch_size, task=task):
            engine.write(batch.event)
            if batch.late:
                engine.write(batch.late)
            if engine.models.failure:
                raise LearnerFailed(f"{trial.settings.learner}: {engine.models.failure}")
            batches += 1
            arrived += len(batch.nodes)
            if trial.anytime_every and batches % trial.anytime_every == 0:
                scorer.validate(arrived)
        scorer.end_task(task)
    return scorer.result()


def class_probabilities(engine: Engine, dataset: Dataset, nodes: Nodes) -> np.ndarray:
    """Returns [nodes, the data set's classes], with 0 for the classes that the engine has not seen."""
    result = np.zeros((len(nodes), len(dataset.classes)), np.float32)
    # The engine numbers the classes in their order of arrival.
    columns = dataset.indices_of(engine.graph.classes.labels)
    probabilities = engine.probabilities(engine.graph.find(dataset.ids(nodes)))
    result[:, columns[columns >= 0]] = probabilities[:, columns >= 0]
    return result
