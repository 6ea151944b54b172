"""Compares a challenger with the champion, over the arrivals that both have scored."""

from collections.abc import Mapping

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.paired import (
    BASE,
    FIRST,
    PLACES,
    SECOND,
    SHORTLIST,
    PairedPredictions,
    fill_shortlist,
)
from ocgl.model.quality.track_record import TrackRecord
from ocgl.schema.replies import LogLosses, Verdict

_KEPT_OUTCOMES = 32_768  # enough for a few hundred labels of a rare class, and read in a few milliseconds
_LEAST_OUTCOMES = 100  # with fewer, the mean of the differences is too far from normal
# The standard errors by which the mean losses must differ. The usual 2 would often be passed by chance, because the
# verdict is looked at again and again.
_SIGNIFICANT = 3.0
_LEAST_PROBABILITY = 1e-6  # a lower one counts as this, so that one wrong label can't decide the test


class Comparison:
    """The champion's record since the challenger began, and a paired test of their log losses.

    Attributes:
        champion: What the champion answered for those arrivals. The challenger's role has its counterpart.
        predictions: The log-probabilities of both, the champion's first.
        lead: By how many standard errors the challenger's log loss is lower.
        losses: The mean log losses in that test, the champion's first. They are zero until there is a test.
    """

    def __init__(self) -> None:
        self.champion = TrackRecord()
        self.predictions = PairedPredictions(_KEPT_OUTCOMES)
        self.lead = 0.0
        self.losses = np.zeros(2)

    @property
    def verdict(self) -> Verdict:
        if abs(self.lead) < _SIGNIFICANT:
            return "undecided"
        return "better" if self.lead > 0 else "worse"

    @property
    def log_loss(self) -> LogLosses | None:
        champion, challenger = self.losses.tolist()
        return LogLosses(challenger=challenger, champion=champion) if self.losses.any() else None

    def record(self, nodes: Ints, champion: Floats, challenger: Floats, class_sizes: Ints) -> None:
        """Keep both models' probabilities for arriving nodes, each as [nodes, classes]."""
        if len(nodes) and np.count_nonzero(class_sizes) > 1:
            self.predictions.record(nodes, *_shortlisted(champion, challenger, class_sizes))

    def update(self, graph: Graph, quiet: bool) -> None:
        """Repeat the test if enough labels have come."""
        if not self.predictions.has_news(quiet):
            return
        scores, places, _ = self.predictions.outcomes(graph)
        logits = (scores[:, :, :BASE] + scores[:, :, BASE:]).astype(np.float64)  # [outcomes, places, models]
        losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(places)), places]
        losses = losses[np.count_nonzero(scores[:, :, BASE] > -np.inf, axis=1) > 1]
        self.losses = losses.mean(0) if len(losses) >= _LEAST_OUTCOMES else np.zeros(2)
        gains = losses[:, FIRST] - losses[:, SECOND]
        usable = len(gains) >= _LEAST_OUTCOMES and gains.std() > 0
        self.lead = float(gains.mean() / gains.std() * np.sqrt(len(gains))) if usable else 0.0

    def swap(self, challenger: TrackRecord) -> None:
        """Exchange the two sides, of which the challenger's is given."""
        champion, scores = self.champion, self.predictions.scores
        champion.served, challenger.served = challenger.served, champion.served
        champion.quality, challenger.quality = challenger.quality, champion.quality
        scores[:, :, [FIRST, SECOND]] = scores[:, :, [SECOND, FIRST]]
        self.lead, self.losses = -self.lead, np.roll(self.losses, 1)

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.predictions.state_dict() | {"lead": np.array([self.lead]), "losses": self.losses}

    def load_state_dict(self, state: Mapping[str, np.ndarray], graph: Graph) -> None:
        self.predictions.load_state_dict(state, graph)
        self.lead = float(state["lead"].item())
        self.losses[:] = state.get("losses", 0)  # an earlier checkpoint lacks them until the next test


@kernel
def _shortlisted(champion: Floats, challenger: Floats, class_sizes: Ints) -> tuple[np.ndarray, Floats]:
    """Return the nodes' shortlists, and as each place's scores the log of each model's probability for it."""
    shortlists = np.empty((len(champion), SHORTLIST), np.int16)
    scores, places = np.zeros((len(champion), PLACES, 3), np.float32), np.empty(len(class_sizes), np.int64)
    scores[:, :, BASE] = -np.inf
    for row in range(len(champion)):
        fill_shortlist(champion[row], challenger[row], class_sizes, shortlists[row], places)
        for c, place in enumerate(places):
            if place >= 0:
                scores[row, place, FIRST] += champion[row, c]
                scores[row, place, SECOND] += challenger[row, c]
                scores[row, place, BASE] = 0
    scores[:, :, :BASE] = np.log(np.maximum(scores[:, :, :BASE], _LEAST_PROBABILITY))
    return shortlists, scores
