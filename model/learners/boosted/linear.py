"""An online softmax regression over hashed terms, which learns by AdaGrad.

It is how text, ids and rare categories reach the trees, which read its scores. It also picks the candidate classes,
and it learns each label as it comes, while the trees are fitted only now and then.

The weights of all classes share one table. A term's weights lie side by side from the place that its hash gives, so
the table's size doesn't depend on the number of classes, and a new class needs no new room.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.learners.boosted.terms import SOURCES, Terms
from ocgl.schema import limits

SCORING = -1  # in place of a label: the step only scores its node
# The places past the last at which a term may begin. Outputs may outnumber the classes until the next fit.
_OVERHANG = limits.CLASSES * 2
# The bits of a table's size. More gain a tenth of a point on text, for twice the memory.
_LEAST_BITS, _MOST_BITS = 10, 20
# The learning rate runs from the first figure, where the labels are mostly noise, up to the second, where the model
# explains them all. Noisy labels need small steps, and clean ones are learned sooner with large ones.
_NOISY_RATE, _CLEAN_RATE = 0.05, 0.2
# A rare class has few steps to be learned in. With up to so many labels, it gets this rate at least, and with more that
# floor falls as their square root. Rare means under this share of the labels.
_FEW_LABELS, _RARE_RATE, _RARE_SHARE = 32, 0.3, 0.05
_LOSS_FADE = 0.999  # so the share of the loss that is explained is that of the last thousand labels
_FIRST_LOSS = 10.0  # that both sums begin with, so that a few lucky labels don't raise the rate
_LEAST_PROBABILITY = 1e-4  # bounds the loss of one label
_FIRST_SQUARE = 0.03  # added to each sum of squared gradients, so that a tiny gradient makes a small step
_LEAST_ERROR = 0.01  # an output that is nearer to its target is left alone, which saves most of the work


class Steps(NamedTuple):
    """Steps for the online models to take in order. Each either scores a node or learns it."""

    rows: Ints  # each step's node, as a row of the inputs
    labels: Ints  # the output to learn, or `SCORING`
    weights: Floats  # for how many labels each stands

    @classmethod
    def scoring(cls, nodes: int) -> "Steps":
        """Return the steps that score each of this many nodes."""
        return cls(np.arange(nodes), np.full(nodes, SCORING), np.ones(nodes, np.float32))


@dataclass(frozen=True)
class LinearModel:
    """The table of weights, and what AdaGrad keeps beside it."""

    weights: Floats
    squares: Floats  # the sum of each weight's squared gradients
    losses: np.ndarray  # the faded log loss of the model, and that of the classes' shares alone

    @classmethod
    def empty(cls, places: int) -> Self:
        """Return a model that has learned nothing, with at least this many places if the limit allows it."""
        return cls(new_table(places), new_table(places), np.full(2, _FIRST_LOSS))

    def check(self, outputs: int) -> None:
        """Raise `ValueError` unless stored arrays have the shapes that the kernel relies on."""
        check_table(self.weights, outputs)
        if self.weights.shape != self.squares.shape or self.losses.shape != (2,):
            raise ValueError("the linear model has the wrong shape")

    def run(self, terms: Terms, steps: Steps, outputs: Ints, sizes: Ints) -> Floats:
        """Take steps, and return what each source of terms adds to each logit, [scoring steps, `SOURCES`, outputs].

        `outputs` has the output of each of the graph's classes or -1, and `sizes` each output's number of labels.
        """
        self.check(len(sizes))
        return _run(self.weights, self.squares, self.losses, terms, steps, outputs, sizes)

    def leads(self, terms: Terms, outputs: Ints, output: int, rival: int) -> Floats:
        """Return what each term adds to the lead of one output over a rival. `outputs` is as in `run`."""
        return _leads(self.weights, terms.entries, outputs, output, rival)


def new_table(places: int) -> Floats:
    """Return a hashed table of zeros, with at least this many places if the limit allows it."""
    return np.zeros((1 << min(max(places.bit_length(), _LEAST_BITS), _MOST_BITS)) + _OVERHANG, np.float32)


def check_table(table: Floats, width: int) -> None:
    """Raise `ValueError` unless there is room for this many values at every `place_of` a table."""
    if not width <= _OVERHANG < len(table):
        raise ValueError("a hashed table has no room for all classes")


@kernel
def place_of(table: Floats, key: int) -> int:
    """Return where the values for a hash begin."""
    return (key >> 24) & (len(table) - _OVERHANG - 1)


@kernel
def _score(table: Floats, terms: np.ndarray, outputs: Ints, log_priors: np.ndarray, parts: Floats) -> None:
    """Write the parts of a node with these terms, [`SOURCES`, outputs]. The log priors count for the first source."""
    for part in range(SOURCES):
        for output, log_prior in enumerate(log_priors):
            parts[part, output] = 0 if part else log_prior
    for term in terms:
        place, value, source = place_of(table, term.hash), term.value, term.source
        for output in range(len(log_priors)):
            parts[at(source), at(output)] += value * table[at(place + output)]
        if term.hinted >= 0 and outputs[term.hinted] >= 0:
            parts[source, outputs[term.hinted]] += value * table[place_of(table, term.shared)]


@kernel
def _leads(table: Floats, terms: np.ndarray, outputs: Ints, output: int, rival: int) -> Floats:
    leads = np.empty(len(terms), np.float32)
    for i, term in enumerate(terms):
        place, hinted = place_of(table, term.hash), outputs[term.hinted] if term.hinted >= 0 else -1
        shared = table[place_of(table, term.shared)] * ((hinted == output) * 1.0 - (hinted == rival))
        leads[i] = term.value * (table[place + output] - table[place + rival] + shared)
    return leads


@kernel
def _softmax(parts: Floats, shares: Floats) -> None:
    top, total = -np.inf, 0.0
    for output in range(len(shares)):
        shares[output] = 0
        for source in range(SOURCES):
            shares[output] += parts[source, output]
        top = max(top, shares[output])
    for output in range(len(shares)):
        shares[output] = np.exp(shares[output] - top)
        total += shares[output]
    for output in range(len(shares)):
        shares[output] /= total


@kernel
def _descend(table: Floats, squares: Floats, place: int, gradient: np.float32, rate: np.float32) -> None:
    squares[at(place)] += gradient * gradient
    table[at(place)] -= rate * gradient / np.sqrt(squares[at(place)] + np.float32(_FIRST_SQUARE))


@kernel
def _run(
    table: Floats,
    squares: Floats,
    losses: np.ndarray,
    terms: Terms,
    steps: Steps,
    outputs: Ints,
    sizes: Ints,
) -> Floats:
    count, scored, labels = len(sizes), 0, sizes.sum()
    log_priors, least_rates = np.empty(count), np.zeros(count, np.float32)
    for output, size in enumerate(sizes):
        log_priors[output] = np.log(size / labels)
        if size < _RARE_SHARE * labels:
            least_rates[output] = _RARE_RATE * np.sqrt(min(_FEW_LABELS / size, 1.0))
    for label in steps.labels:
        scored += label == SCORING
    scores = np.empty((scored + 1, SOURCES, count), np.float32)  # a learning step uses the next free place
    errors, moved, scored = np.empty(count, np.float32), np.empty(count, np.int64), 0
    for step, row in enumerate(steps.rows):
        label, weight = steps.labels[step], steps.weights[step]
        own = terms.entries[terms.starts[row] : terms.starts[row + 1]]
        _score(table, own, outputs, log_priors, scores[scored])
        if label == SCORING:
            scored += 1
            continue
        _softmax(scores[scored], errors)
        losses[0] = _LOSS_FADE * losses[0] - weight * np.log(max(errors[label], _LEAST_PROBABILITY))
        losses[1] = _LOSS_FADE * losses[1] - weight * log_priors[label]
        rate = np.float32(
            _NOISY_RATE + (_CLEAN_RATE - _NOISY_RATE) * max(1 - losses[0] / losses[1], 0.0) ** 2
        )
        errors[label] -= 1
        n = 0
        for output in range(count):
            moved[n] = output
            n += abs(errors[output]) > _LEAST_ERROR
        for term in own[: len(own) if n else 0]:
            place, value = place_of(table, term.hash), weight * term.value
            for i in range(n):
                output = moved[i]
                _descend(
                    table, squares, place + output, value * errors[output], max(rate, least_rates[output])
                )
            if term.hinted >= 0 and outputs[term.hinted] >= 0:
                _descend(
                    table, squares, place_of(table, term.shared), value * errors[outputs[term.hinted]], rate
                )
    return scores[:scored]
