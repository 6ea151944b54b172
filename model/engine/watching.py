"""Applies the setting `watch`: it raises alerts in a write, and lists them for a query."""

from collections.abc import Iterator
from operator import is_

import numpy as np

from ocgl.model.arrays import NO_NODES, Floats, Ints, distinct
from ocgl.model.engine.deciding import decision_of, tolerating_failure
from ocgl.model.engine.entry import Entry
from ocgl.model.engine.predictions import DIGITS
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.nearby import Nearby
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.replies import Alert
from ocgl.schema.results import AlertPage
from ocgl.schema.times import SMALL

# What comes later than this after its time is history. A date without a time of day, in any zone, is still live, and
# so is the backlog of a queue that was down for a day.
_HISTORY_SECONDS = 2 * 86_400
# A write scores at most this many nodes again, plus some for each label of the watched class. So one chargeback
# reaches all the orders of a busy card, and a large file of them takes time in proportion to its size.
_BASE_RESCORED, _RESCORED_PER_LABEL = 1_024, 32
# After a refit, the search is repeated around this many of the latest labels. With more, too few of the nodes that it
# may score would be left for each.
_SEARCHED_AGAIN = 64


class Watching:
    """Raises the alerts of one entry. Without the setting `watch`, or for a marked history, it does nothing."""

    def __init__(self, state: GraphState, entry: Entry) -> None:
        self._state, self._graph, self._entry = state, state.graph, entry
        # The arrivals that are past the threshold, with their probabilities.
        self._arrivals: tuple[Ints, Floats] | None = None
        self._sent, self._old_labels = NO_NODES, np.empty(0, np.int16)
        self._fits = self._present_fits() if state.settings.watch else []

    def note_predictions(self, nodes: Ints, fresh: np.ndarray, probabilities: Floats) -> None:
        """Note the predictions, [nodes, classes], that the reply gives to the nodes which the mask `fresh` selects."""
        if (watched := self._watched_class()) >= 0:
            passing = fresh & self._passing(probabilities[:, watched])
            if passing.any():
                passing &= ~self._is_old(self._graph.time[nodes])
                places = np.flatnonzero(passing)
                places = np.sort(places[np.unique(nodes[places], return_index=True)[1]])
                self._arrivals = nodes[places], probabilities[places, watched]

    def note_labels(self, nodes: Ints) -> None:
        """Note that the entry is about to apply its labels to the nodes of its ids."""
        if self._state.settings.watch:
            self._sent, self._old_labels = nodes, self._graph.label[nodes]

    def raise_alerts(self) -> Iterator[None]:
        """Raise the alerts, once the entry's labels are learned."""
        state = self._state
        if not state.settings.watch:
            state.nearby, state.models.alerts.searched = None, []
            return
        state.nearby = state.nearby or Nearby(self._graph)
        yield from state.nearby.keep_up()
        if (watched := self._watched_class()) < 0:
            return
        if self._arrivals:
            nodes, probabilities = self._arrivals
            self._raise(nodes, np.full(len(nodes), -1), probabilities, watched)
        labelled = self._newly_labelled(watched)
        if len(labelled):
            log = state.models.alerts
            log.searched = (log.searched + labelled[-_SEARCHED_AGAIN:].tolist())[-_SEARCHED_AGAIN:]
            yield from self._search(labelled, watched, _BASE_RESCORED + _RESCORED_PER_LABEL * len(labelled))

    def search_again(self) -> Iterator[None]:
        """Search around the latest watched labels if the entry has replaced the model, which may only now know them."""
        if not (searched := self._state.models.alerts.searched):
            return
        fits = self._present_fits()
        if len(fits) == len(self._fits) and all(map(is_, fits, self._fits)):
            return
        if (watched := self._watched_class()) >= 0:
            labelled = distinct(np.array(searched, np.int64))
            yield from self._search(labelled[self._graph.label[labelled] == watched], watched, _BASE_RESCORED)

    def _present_fits(self) -> list[object]:
        """Return objects of which a refit or a swap replaces one. Unlike with `Models.solutions`, a label doesn't."""
        return [
            each for model in self._state.models.champion.serving for each in (model, model.learner.fitted())
        ]

    def _search(self, labelled: Ints, watched: int, limit: int) -> Iterator[None]:
        """Score up to `limit` nodes around the `labelled` ones, and raise their alerts."""
        state = self._state
        if not (len(labelled) and state.nearby and state.models.current):
            return
        nodes, causes = yield from state.nearby.around(
            labelled, lambda found: self._may_alert(found, watched), limit
        )
        for start in range(0, len(nodes), state.models.chunk):
            part = slice(start, start + state.models.chunk)
            with tolerating_failure("score the nodes around a label"):
                shares = state.models.probabilities(nodes[part])[:, watched]
                self._raise(nodes[part], causes[part], shares, watched)
            yield

    def _watched_class(self) -> int:
        """Return the watched class's number, or -1 if this entry raises no alerts."""
        watch, classes = self._state.settings.watch, self._graph.classes
        if not watch or self._entry.event.args.get("history") or np.count_nonzero(classes.learned_sizes) < 2:
            return -1
        return classes.find(watch.label)

    def _passing(self, probabilities: Floats) -> np.ndarray:
        watch = self._state.settings.watch
        assert watch
        return probabilities > watch.above

    def _is_old(self, times: np.ndarray) -> np.ndarray:
        """Return which times are in a history. Times that count steps say nothing about that."""
        return (times >= SMALL) & (times < self._entry.at - _HISTORY_SECONDS)

    def _may_alert(self, nodes: Ints, watched: int) -> np.ndarray:
        graph, alerts = self._graph, self._state.models.alerts
        return (graph.label[nodes] < 0) & ~graph.entities(nodes) & (alerts.raised_for[nodes] != watched)

    def _newly_labelled(self, watched: int) -> Ints:
        """Return the nodes that the entry has given the watched label, without the labels of a history.

        A label is part of a history if both its own time and the graph's clock are. So an old chargeback that
        comes to a live graph counts, and so does one without a time that comes to a loaded graph.
        """
        graph, event, nodes = self._graph, self._entry.event, self._sent
        if not len(nodes):
            return NO_NODES
        new = (graph.label[nodes] == watched) & (self._old_labels != watched)
        if new.any() and self._is_old(np.array(self._state.clock.time(self._entry.at))):
            if event.op == Op.NODES:
                new &= ~self._is_old(graph.label_time[nodes])
            elif event.label_times:
                new &= ~self._is_old(np.array(event.label_times, np.float64))
        return distinct(nodes[new])

    def _raise(self, nodes: Ints, causes: Ints, probabilities: Floats, watched: int) -> None:
        due = self._passing(probabilities) & self._may_alert(nodes, watched)
        if due.any():
            self._state.models.alerts.add(
                nodes[due], causes[due], probabilities[due], watched, self._entry.at
            )


def alerts(state: GraphState, query: Event) -> AlertPage:
    """Return the next page of alerts after the query's cursor."""
    log, ids, args = state.models.alerts, state.graph.ids, query.args
    labels = state.graph.label if args.get("unlabelled") else None
    numbers, cursor = log.page(args.get("after"), state.at, args.get("last", 0), labels)
    columns = (column[log.rows(numbers)].tolist() for column in log.ring)
    listed = [
        Alert(
            id=str(ids[node]),
            probability=round(probability, DIGITS),
            decision=decision_of(state, node),
            cause=ids[cause] if cause >= 0 else None,
            offset=offset,
            cursor=log.cursor(number + 1),
        )
        for number, node, cause, probability, offset, _ in zip(numbers.tolist(), *columns, strict=True)
    ]
    return AlertPage(listed, cursor)
