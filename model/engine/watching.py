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
# The nodes that are indexed by the entry that sets `watch`, and by each tick until all are. They take 20 to 50 ms.
_INDEXED_PER_STEP = 16_384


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
        state, log = self._state, self._state.models.alerts
        if not state.settings.watch:
            state.nearby, log.searched, log.unindexed, log.put_off = None, [], 0, []
            return
        yield from self._keep_index()
        if log.put_off and not log.unindexed and not self._entry.event.args.get("history"):
            yield from self._search_around(log.put_off.pop(0), _RESCORED_PER_LABEL)
        if (watched := self._watched_class()) < 0:
            return
        if self._arrivals:
            nodes, probabilities = self._arrivals
            self._raise(nodes, np.full(len(nodes), -1), probabilities, watched)
        if labelled := self._newly_labelled(watched).tolist():
            log.searched = (log.searched + labelled[-_SEARCHED_AGAIN:])[-_SEARCHED_AGAIN:]
            if log.unindexed:
                log.put_off.append(labelled)
            else:
                yield from self._search_around(labelled, _RESCORED_PER_LABEL)

    def search_again(self) -> Iterator[None]:
        """Search around the latest watched labels if the entry has replaced the model, which may only now know them."""
        log = self._state.models.alerts
        if (
            not log.searched or log.unindexed
        ):  # while the index is being built, their first search is still to come
            return
        fits = self._present_fits()
        if len(fits) == len(self._fits) and all(map(is_, fits, self._fits)):
            return
        yield from self._search_around(log.searched, 0)

    def _keep_index(self) -> Iterator[None]:
        """Begin the index, do a step of building it, or let it follow the graph.

        The index may be further on than `AlertLog.unindexed` says, since it is shared and a load builds it whole.
        Only that stored count decides when searches begin, so that all replicas agree.
        """
        state, log = self._state, self._state.models.alerts
        is_new = not state.nearby
        if not state.nearby:
            state.nearby, log.unindexed = Nearby(self._graph), len(self._graph.ids)
        count = 0
        if not self._entry.rules.leaves_work_to_ticks:
            count = log.unindexed
        elif is_new or self._entry.event.op == Op.TICK:
            count = min(_INDEXED_PER_STEP, log.unindexed)
        yield from state.nearby.build(count) if count else state.nearby.keep_up()
        log.unindexed -= count

    def _present_fits(self) -> list[object]:
        """Return objects of which a refit or a swap replaces one. Unlike with `Models.solutions`, a label doesn't."""
        return [
            each for model in self._state.models.champion.serving for each in (model, model.learner.fitted())
        ]

    def _search_around(self, sent: list[int], rescored_per_label: int) -> Iterator[None]:
        """Score the nodes around those of the `sent` ones that still have the watched label, and raise their alerts."""
        state, watched, labelled = self._state, self._watched_class(), distinct(np.array(sent, np.int64))
        labelled = labelled[self._graph.label[labelled] == watched]
        if watched < 0 or not (len(labelled) and state.nearby and state.models.current):
            return
        limit = _BASE_RESCORED + rescored_per_label * len(labelled)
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
