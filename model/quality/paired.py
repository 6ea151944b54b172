"""What two models said of each node on arrival, kept until its label comes. The blend and the comparison use it.

So that a node's memory doesn't grow with the classes, each gets a *shortlist* of the classes that the two found
likeliest. An outcome is the label's *place*: one on the shortlist, or the last, which stands for all other classes.

Labels don't come as a fair sample. Chargebacks come weeks before the other labels, and a file may be sorted by label.
So the outcomes are put in the order of their nodes' arrival, and cut into *cohorts*. Where a cohort has far more or
fewer labels of a class than the graph's shares imply, the class's scores are shifted by the log of that ratio, as in
a case-control study (King and Zeng, 2001). A cohort of one class then says nothing about either model.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.columns import NodeColumn, NodeColumns, check_indices
from ocgl.model.graph.graph import Graph

SHORTLIST = 3  # classes; with up to four in the graph, nothing is lost
PLACES = SHORTLIST + 1
# The three scores of a place. Under the weights w, its logit is BASE + w[0] · FIRST + w[1] · SECOND.
FIRST, SECOND, BASE = range(3)

_COHORT = 256  # outcomes; enough to tell a class's share, and fewer than most classes of a sorted file have
# A share within this factor of the usual one is taken as real, since a model should get credit for following it.
_FAIR_RATIO = 4.0
_TYPICAL_SHIFT = 0.1  # a cohort is typical if the correction moves less than this share of its labels
# The outcomes are read again after this many labels, or after this share of those that are kept if that is more.
_LEAST_NEWS, _NEWS_SHARE = 32, 1 / 32
# The places in `PairedPredictions.totals`: all arrivals, all outcomes, and the labels since they were last read.
_ARRIVED, _SCORED, _NEWS = range(3)


class PairedOutcomes(NamedTuple):
    """Labelled nodes with what the two models said of them."""

    scores: Floats  # [outcomes, PLACES, 3]; BASE is -inf at a place that the label couldn't have had
    places: Ints  # each label's place
    ages: Ints  # how many outcomes came after each


class PairedPredictions(NodeColumns):
    """Each node's shortlist with its scores, and the latest `size` nodes that got a label.

    The labels are read from the graph when they are needed, so corrections, withdrawals and deletions count.
    """

    COLUMNS: ClassVar = {
        "shortlist": NodeColumn(np.dtype((np.int16, SHORTLIST)), -1),
        "scores": NodeColumn(np.dtype((np.float16, (PLACES, 3))), 0),
        "arrival": NodeColumn(np.int64, -1),
    }

    shortlist: NDArray[np.int16]  # padded with -1
    scores: NDArray[np.float16]
    arrival: Ints  # how many nodes were recorded before this one; -1 if it never was

    def __init__(self, size: int) -> None:
        super().__init__()
        self.latest = np.full(size, -1, np.int32)  # a ring buffer
        self.totals = np.zeros(3, np.int64)

    @property
    def scored(self) -> int:
        """The number of outcomes that there have ever been."""
        return int(self.totals[_SCORED])

    def record(self, nodes: Ints, shortlists: np.ndarray, scores: Floats) -> None:
        """Keep the shortlists and the scores of arriving nodes."""
        self.shortlist[nodes], self.scores[nodes] = shortlists, scores
        self.arrival[nodes] = self.totals[_ARRIVED] + np.arange(len(nodes))
        self.totals[_ARRIVED] += len(nodes)
        self._mark(nodes)

    def score(self, graph: Graph, nodes: Ints) -> None:
        """Note that these nodes are about to get other labels."""
        _add_outcomes(self.latest, self.totals, self.arrival, graph.label, nodes)

    def has_news(self, quiet: bool) -> bool:
        """Return whether enough labels have come to read the outcomes again. In a `quiet` moment, one is enough."""
        due = max(_LEAST_NEWS, _NEWS_SHARE * min(self.scored, len(self.latest)))
        return bool(self.totals[_NEWS] >= (1 if quiet else due))

    def outcomes(self, graph: Graph, typical_only: bool = False) -> PairedOutcomes:
        """Return the latest outcomes, corrected for the classes' shares in their cohorts, and reset `has_news`.

        With `typical_only`, the cohorts that needed much correction are left out.
        """
        self.totals[_NEWS] = 0
        nodes = np.roll(self.latest, -self.scored)[::-1]  # the latest first
        ages = np.flatnonzero((nodes >= 0) & (self.arrival[nodes] >= 0) & (graph.label[nodes] >= 0))
        ages = ages[np.unique(self.arrival[nodes[ages]], return_index=True)[1]]  # by arrival, each node once
        nodes = nodes[ages]
        scores = self.scores[nodes].astype(np.float32)
        places, typical = _correct(
            scores, self.shortlist[nodes], graph.label[nodes], graph.classes.stored_sizes
        )
        possible = scores[np.arange(len(nodes)), places, BASE] > -np.inf  # not so for a class's first labels
        if typical_only:
            possible &= typical
        return PairedOutcomes(scores[possible], places[possible], ages[possible])

    def merge_class(self, old: int) -> None:
        """Forget the nodes that have a class on their shortlist which no longer exists."""
        self.forget(np.flatnonzero((self.shortlist == old).any(1)))

    def restore(self, nodes: Ints, arrays: Mapping[str, np.ndarray], classes: int) -> None:
        if "shortlist" in arrays:
            check_indices(arrays["shortlist"], classes, "a node's class")
        self._restore_columns(nodes, arrays)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"latest": self.latest, "totals": self.totals}

    def load_state_dict(self, state: Mapping[str, np.ndarray], graph: Graph) -> None:
        """Resume from stored arrays. Raise `ValueError` if they don't fit the graph."""
        check_indices(state["latest"], len(graph.ids), "a labelled node")
        check_indices(state["totals"], 2**62, "a count of outcomes", lowest=0)
        self.latest[:], self.totals[:] = state["latest"], state["totals"]


@kernel
def fill_shortlist(
    first: Floats, second: Floats, class_sizes: Ints, shortlist: np.ndarray, places: Ints
) -> None:
    """Choose the shortlist for one node's two rows of probabilities, and write each class's place.

    A class without labels gets the place -1.
    """
    for c in range(len(places)):
        places[c] = SHORTLIST if class_sizes[c] else -1
    for place in range(SHORTLIST):
        best = -1
        for c in range(len(places)):
            if places[c] == SHORTLIST and (best < 0 or first[c] + second[c] > first[best] + second[best]):
                best = c
        shortlist[place] = best
        if best >= 0:
            places[best] = place


@kernel
def _add_outcomes(ring: np.ndarray, totals: Ints, arrival: Ints, old_labels: np.ndarray, nodes: Ints) -> None:
    for node in nodes:
        if arrival[node] >= 0:
            totals[_NEWS] += 1
            if old_labels[node] < 0:
                ring[totals[_SCORED] % len(ring)] = node
                totals[_SCORED] += 1


@kernel
def _sampling_ratios(labels: np.ndarray, shares: np.ndarray, occurs: np.ndarray) -> np.ndarray:
    """Return how many times its usual share each class has among a cohort's labels, or 1 where that is fair."""
    counts, ratios = np.zeros(len(shares)), np.ones(len(shares))
    for label in labels:
        counts[label] += 1
    for c in range(len(shares)):
        expected = shares[c] * len(labels)
        if not (occurs[c] and 1 / _FAIR_RATIO < (counts[c] + 1) / (expected + 1) < _FAIR_RATIO):
            ratios[c] = counts[c] / expected if counts[c] else 0.0
    return ratios


@kernel
def _correct(
    scores: Floats, shortlists: np.ndarray, labels: np.ndarray, class_sizes: Ints
) -> tuple[Ints, np.ndarray]:
    """Add the log of each place's sampling ratio to its BASE, in place.

    Returns the labels' places, and whether each is in a typical cohort.
    """
    shares, occurs = class_sizes / class_sizes.sum(), np.zeros(len(class_sizes), np.bool_)
    for label in labels:
        occurs[label] = True
    places, cohorts = np.full(len(labels), SHORTLIST), max(len(labels) // _COHORT, 1)
    typical = np.empty(len(labels), np.bool_)
    for cohort in range(cohorts):
        start, end = cohort * len(labels) // cohorts, (cohort + 1) * len(labels) // cohorts
        ratios = _sampling_ratios(labels[start:end], shares, occurs)
        log_ratios, all_sampled = np.log(ratios), (ratios * shares).sum()
        shifted = np.abs((ratios - 1) * shares).sum() / 2
        for row in range(start, end):
            typical[row] = shifted < _TYPICAL_SHIFT
            usual, sampled = 1.0, all_sampled  # the shares of the classes that are not on the shortlist
            for place, c in enumerate(shortlists[row]):
                if c >= 0:
                    scores[row, place, BASE] += log_ratios[c]
                    usual, sampled = usual - shares[c], sampled - ratios[c] * shares[c]
                    if c == labels[row]:
                        places[row] = place
            # Below this, the differences are rounding errors.
            scores[row, SHORTLIST, BASE] += np.log(sampled / usual) if min(usual, sampled) > 1e-9 else -np.inf
    return places, typical
