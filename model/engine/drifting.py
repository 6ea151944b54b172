"""What drift does at the end of a write: it sets outdated labels aside, or brings them back, and refits the models.

A label that is set aside stays stored, but no learner sees it. So votes, histories and every later fit respect a
change, whichever model makes them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.drift.changes import Change, class_numbers
from ocgl.model.drift.outcomes import Outcomes
from ocgl.model.drift.swaps import find_swap
from ocgl.model.drift.units import find_unit_change
from ocgl.model.engine.entry import Entry
from ocgl.model.engine.linking import SLICE
from ocgl.model.engine.model import Model
from ocgl.model.engine.state import GraphState
from ocgl.model.learner import Changes
from ocgl.schema.labels import Label
from ocgl.schema.operations import Op

_REVIEW_LABELS = 256  # between two reviews, each of which makes a few passes over the latest labels
_WIDEST = 256  # numeric columns; with more, reading them costs too much, and a single one counts for little
_WITNESSES = 64  # for each change; enough to tell whether most of its labels were retracted
_FEWEST_LABELS = 8  # that a class needs after a change of unit before it loses its old ones
_SAME_UNIT = 1.5  # two changes of a column cancel out if their factors' product is within this ratio of 1
_SAMPLED_TIMES = 256  # nodes whose labels' times stand for the whole graph's


class Drifting:
    """Looks for drift after one entry. Create it before the entry changes any label."""

    def __init__(self, state: GraphState, entry: Entry) -> None:
        self._state, self._entry = state, entry
        self._graph, self._models, self._drift = state.graph, state.models, state.drift
        self._labels_before = state.graph.labels_taught

    def review(self) -> Iterator[None]:
        """Undo the changes whose labels have been retracted, and look for a new one if it is time to."""
        if self._drift.changes and (refuted := self._refuted()):
            self._state.flushes.abandon()
            yield from self._undo(refuted)
            yield from self._refit(None)
        if self._entry.event.op == Op.REVERT:
            yield from self._set_restored_aside()
        if self._graph.labels_taught // _REVIEW_LABELS != self._labels_before // _REVIEW_LABELS:
            yield from self._look()
        if self._drift.changes:
            self._drift.apply_to(self._graph)

    def _look(self) -> Iterator[None]:
        graph, model = self._graph, self._models.current
        if not (model and model.learner.follows_drift() and self._entry.rules.notices_drift):
            return
        if np.count_nonzero(graph.classes.learned_sizes) < 2 or self._state.flushes.replaces_outdated:
            return
        outcomes = Outcomes.latest(graph, self._models.track_record.served).counting_from(
            self._drift.counts_from(graph)
        )
        if not len(outcomes.nodes):
            return
        change = self._find_change(outcomes, model)
        if change and not self._is_backfill(outcomes, change):
            yield from self._adopt(change)
        elif self._drift.changes and (latest := self._drift.changes[-1]).feature is not None:
            yield from self._extend(latest, outcomes)

    def _find_change(self, outcomes: Outcomes, model: Model) -> Change | None:
        # A new unit is looked for first, since it may also make two classes look swapped.
        layout, read = model.cache.layout, partial(self._columns, model)
        # Some classes may still have labels from before the last such change, which would show it again.
        last = max(
            (change.position for change in self._drift.changes if change.feature is not None), default=0
        )
        if 0 < layout.numeric <= _WIDEST and (
            unit := find_unit_change(
                outcomes.select(outcomes.positions >= last), self._graph, model.learner.recall(), read
            )
        ):
            change = self._change(
                outcomes, unit.position, self._in_new_unit(outcomes, unit.position, unit.version)
            )
            names = (name for name, columns in layout.numeric_columns.items() if unit.column in columns)
            change.feature, change.factor = next(names, unit.column), unit.factor
            change.end_version = unit.version
            return change
        graph, served, blend = self._graph, self._models.track_record.served, self._models.champion.blend
        swap = find_swap(outcomes, graph, served)
        # The second member learns online, so the blend may stop being wrong while the old labels still mislead it.
        if blend and not swap:
            first = outcomes.of_first_member(blend.predictions).counting_from(self._drift.counts_from(graph))
            swap = find_swap(first, graph, served)
        return self._change(outcomes, swap.position, swap.classes) if swap else None

    def _columns(self, model: Model, nodes: Ints) -> Floats:
        """Return the numeric columns that a model reads, as they were sent, with NaN where there is no value."""
        width, featured = model.cache.layout.numeric, self._graph.version[nodes] != 0
        columns = np.full((len(nodes), width), np.nan, np.float32)
        rows = model.cache.uncached_features(nodes[featured])
        numeric = rows.columns < width
        owners = np.flatnonzero(featured).repeat(np.diff(rows.starts))
        columns[owners[numeric], rows.columns[numeric]] = rows.values[numeric]
        return columns

    def _change(self, outcomes: Outcomes, position: int, classes: list[int]) -> Change:
        graph = self._graph
        later = outcomes.nodes[outcomes.positions >= position]
        shown = later[np.isin(graph.learned_label[later], classes)]
        witnesses = shown[:: len(shown) // _WITNESSES + 1]
        return Change(
            number=self._drift.noticed + 1,
            position=position,
            time=float(graph.label_time[later[0]]),
            classes=self._names(classes),
            witnesses=witnesses.tolist(),
            witness_positions=graph.label_sequence[witnesses].tolist(),
        )

    def _is_backfill(self, outcomes: Outcomes, change: Change) -> bool:
        """Return whether the labels since a change are older than most, so that they can't outdate the others."""
        graph = self._graph
        nodes = np.arange(0, len(graph.ids), len(graph.ids) // _SAMPLED_TIMES + 1)
        nodes = nodes[(graph.learned_label[nodes] >= 0) & (graph.label_sequence[nodes] < change.position)]
        later = outcomes.nodes[outcomes.positions >= change.position]
        return bool(len(nodes) and np.median(graph.label_time[later]) < np.median(graph.label_time[nodes]))

    def _adopt(self, change: Change) -> Iterator[None]:
        """Set aside the labels from before a change or, if it cancels the last one, only those between the two."""
        drift = self._drift
        self._state.flushes.abandon()
        if drift.changes and _cancels(change, last := drift.changes[-1]):
            yield from self._undo(last)
            change.start, change.first_version = last.position, max(last.end_version, 1)
            change.retracted = last.retracted
            change.witnesses, change.witness_positions = last.witnesses, last.witness_positions
        drift.add(change)
        yield from self._set_aside(change, change.classes)
        yield from self._refit(change.classes if change.feature is None else None)

    def _extend(self, change: Change, outcomes: Outcomes) -> Iterator[None]:
        """Apply a change of unit to the classes that have only now got enough labels in the new unit."""
        labelled = self._names(self._in_new_unit(outcomes, change.position, change.end_version))
        if added := [label for label in labelled if label not in change.classes]:
            change.classes += added
            yield from self._set_aside(change, added)

    def _set_restored_aside(self) -> Iterator[None]:
        """Set aside the labels from before a change that a revert has just brought back."""
        graph, found = self._graph, False
        for change in self._drift.changes:
            if not change.start:
                restored = (graph.label_sequence >= self._labels_before) & (graph.label_time < change.time)
                nodes = np.flatnonzero(
                    restored & np.isin(graph.learned_label, class_numbers(graph, change.classes))
                )
                found |= bool(len(nodes))
                yield from self._mark(nodes, change.number)
        if found:
            yield from self._refit(None)

    def _refuted(self) -> Change | None:
        """Return the oldest change most of whose witnesses have been corrected, withdrawn or deleted by the user."""
        graph = self._graph
        for change in self._drift.changes:
            nodes, positions = np.array([change.witnesses, change.witness_positions], np.int64)
            standing = (graph.label[nodes] >= 0) & (graph.label_sequence[nodes] == positions)
            if not standing.all():
                lost = nodes[~standing]
                expired = 0 if self._entry.event.op == Op.DELETE else np.count_nonzero(~graph.in_use(lost))
                change.retracted += len(lost) - int(expired)
                change.witnesses = nodes[standing].tolist()
                change.witness_positions = positions[standing].tolist()
                if len(lost) > expired and change.retracted > len(change.witnesses):
                    return change
        return None

    def _undo(self, change: Change) -> Iterator[None]:
        """Bring back the labels that a change set aside. The later changes go too, since they may be its echo."""
        self._drift.changes = [other for other in self._drift.changes if other.number < change.number]
        yield from self._mark(np.flatnonzero(self._graph.set_aside >= change.number), 0)

    def _set_aside(self, change: Change, classes: list[Label]) -> Iterator[None]:
        graph = self._graph
        outdated = (graph.label_sequence >= change.start) & (graph.label_sequence < change.position)
        outdated |= (graph.version >= change.first_version) & (graph.version < change.end_version)
        outdated &= np.isin(graph.learned_label, class_numbers(graph, classes))
        yield from self._mark(np.flatnonzero(outdated), change.number)

    def _mark(self, nodes: Ints, number: int) -> Iterator[None]:
        """Set labels aside for the change with this number or, with 0, bring them back, and tell the learners."""
        graph = self._graph
        for start in range(0, len(nodes), SLICE):
            part = nodes[start : start + SLICE]
            old = graph.learned_label[part].astype(np.int64)
            graph.set_labels_aside(part, number)
            shown = part[graph.learned_label[part] >= 0]
            yield from self._models.learn(
                Changes(self._entry.offset, part[old >= 0], old[old >= 0], shown, len(part))
            )
            yield

    def _refit(self, classes: list[Label] | None) -> Iterator[None]:
        """Do what a flush does. The predictions until its end of these classes, or of all, count for nothing."""
        drift, models = self._drift, self._models

        def start_afresh(offset: int) -> None:
            drift.note_refit(offset, classes)
            for role in models.roles.values():
                role.start_afresh(offset)

        drift.apply_to(self._graph)
        yield from self._state.flushes.restart(self._entry, start_afresh)

    def _names(self, classes: list[int]) -> list[Label]:
        return [label for number in classes if (label := self._graph.classes.label(number)) is not None]

    def _in_new_unit(self, outcomes: Outcomes, position: int, version: int) -> list[int]:
        """Return the classes that have had enough labels since a change of unit to do without their older ones."""
        new = (outcomes.positions >= position) & (self._graph.version[outcomes.nodes] >= version)
        return np.flatnonzero(np.bincount(outcomes.labels[new]) >= _FEWEST_LABELS).tolist()


def _cancels(change: Change, last: Change) -> bool:
    """Return whether a change puts things back as they were before the last one."""
    if last.start or change.feature != last.feature:
        return False
    if change.factor and last.factor:
        return 1 / _SAME_UNIT < change.factor * last.factor < _SAME_UNIT
    return len(change.classes) == 2 and change.classes == last.classes
