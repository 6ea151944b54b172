"""Applies one entry of the log. `Write.run` has the steps that all writes share, and `_HANDLERS` each op's own.

The work is done by generators. Wherever one yields, the worker may answer queries before it goes on.
"""

import json
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints, distinct
from ocgl.model.engine.aging import Aging
from ocgl.model.engine.deciding import decide, repeated
from ocgl.model.engine.drifting import Drifting
from ocgl.model.engine.editor import Editor
from ocgl.model.engine.entry import Entry, last_values
from ocgl.model.engine.labelling import apply_labels, skip_unknown_ids
from ocgl.model.engine.linking import SLICE, deleted_batches, id_slices
from ocgl.model.engine.missed_links import missed_links
from ocgl.model.engine.revising import note_arrivals
from ocgl.model.engine.state import GraphState
from ocgl.model.engine.watching import Watching
from ocgl.model.graph.label_history import DEFAULT_SOURCE, DEFAULTED
from ocgl.schema.errors import quoted
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.operations import Op
from ocgl.schema.results import NewSettings, NoPredictions, Outcome, RevertedLabels, UnknownNames, WriteResult
from ocgl.schema.settings import Settings, seconds
from ocgl.schema.values import name_key, text_name

Handling = Generator[None, None, Outcome]  # a handler's work in slices, and what it has to report
# With each write, a successor learns this many stored labels plus twice as many as the write has ids. So it catches
# up even if the graph is never quiet, and slows a write only in proportion to its size.
_BASE_CATCH_UP, _CATCH_UP_PER_ID = 64, 2
_NO_TIMES = np.empty(0)


class Write:
    """Applies one entry: its own operation first, then the learning and the aging that follow from it."""

    def __init__(self, state: GraphState, entry: Entry) -> None:
        self.state, self.entry = state, entry
        self.graph, self.models, self.event = state.graph, state.models, entry.event
        self.editor = Editor(state.records, state.models, state.clock, entry)
        self.watching = Watching(state, entry)
        self.sent = NO_NODES  # the nodes that the entry sends
        self.arrival_times = _NO_TIMES  # the times of those that are new and are not entities
        self.solutions = self.models.solutions()

    def run(self) -> Generator[None, None, WriteResult]:
        state, event, editor = self.state, self.event, self.editor
        aging = Aging(self.graph, state.clock, editor, self.entry)
        drifting = Drifting(state, self.entry)
        old_retention, link_types = state.settings.retention, list(self.graph.links.types.numbers)

        # 1. Adopt the entry's settings and features, and start a new model if they need one. Unused features are
        # freed first, in a step of their own, because the event may bring a freed name back with another type.
        if "settings" in event.args:
            self._configure(Settings(**event.args["settings"]))
        self._note_default_age()
        layout = state.layout_in_use()
        yield from self._adopt_layout(layout)
        requested = "settings" in event.args or event.op == Op.RELEARN
        yield from self._adopt_layout(layout.extended(event), requested)

        # 2. Change the graph, let the learners learn from that, and raise the alerts that follow.
        handler = _HANDLERS.get(event.op)
        outcome = (yield from handler(self)) if handler else None
        changed = editor.has_changes
        self._note_default_age()
        yield from editor.notify_learners(renew=event.op != Op.DELETE)
        yield from self.watching.raise_alerts()

        # 3. Let time pass. What a shorter retention deletes is the user's wish, so the longer one finds jumps.
        expired: Sequence[str | None] = ()
        retention = state.settings.retention
        if old_retention and retention and self.entry.rules.holds_nodes and event.op != Op.RESUME:
            aging.hold(max(old_retention, retention, key=seconds), state.at, self.arrival_times)
            expired = aging.already_expired(old_retention, self.sent)
        if state.settings.aging:
            yield from aging.expire_and_label(state.settings)
        yield from self._adopt_layout(state.layout_in_use())
        if link_types != list(self.graph.links.types.numbers):  # the members of `auto` depend on them
            yield from self._arrange_models()

        # 4. Act on any drift, and do the models' background work.
        yield from drifting.review()
        quiet = event.op == Op.TICK and not state.flushes.pending
        if quiet and not event.args.get("aging_only"):
            yield from self.models.refresh(self.entry.offset, self.entry.rules.leaves_work_to_ticks)
        elif changed:
            count = _BASE_CATCH_UP + _CATCH_UP_PER_ID * len(event.ids)
            yield from self.models.catch_up(self.entry.offset, count, self.entry.rules.leaves_work_to_ticks)
        if state.flushes.pending:
            quiet = yield from state.flushes.advance(self.entry)
        self.models.review(quiet)
        self.models.count_version(self.solutions)
        yield from self.watching.search_again()
        return WriteResult(self.entry.offset, outcome, expired, editor.warnings)

    def add_nodes(self) -> Handling:
        """Store nodes, predict them, and only then apply the labels that came with them."""
        graph, event = self.graph, self.event
        nodes, _ = yield from self.editor.add_nodes_and_edges()
        first = ~graph.sent[nodes]
        arriving = first  # a node arrives when it is first sent, and again when it first gets features
        resent, written = nodes[~first], NO_NODES
        old_times, old_kinds = graph.time[resent], graph.kind[resent]
        if event.features:
            had_features = graph.version[nodes] != 0
            written = self.editor.write_features(nodes, event.features, bool(event.args.get("merge")))
            arriving = first | (~had_features & (graph.version[nodes] != 0))
            if self.entry.rules.renews_untimed and np.count_nonzero(first) < len(nodes):
                graph.renew_untimed(written, self.entry.at)
        new = nodes[first]
        graph.set_sent(new, self.entry.at)
        if event.times:
            graph.set_times(*last_values(nodes, event.times))
        if event.kinds:
            self._set_kinds(*last_values(nodes, event.kinds))
            new = new[graph.kind[new] == 0]  # an entity's time says nothing about how far a history has got
        self.sent, self.arrival_times = nodes, graph.time[new]
        if len(resent):
            changed = np.isin(resent, np.concatenate([written, *self.editor.relinked]))
            changed |= (graph.time[resent] != old_times) | (graph.kind[resent] != old_kinds)
            self.models.decisions.revise(resent[changed])
        for warning, subject in missed_links(self.state, event, nodes):
            self.editor.warn(warning, subject)
        named = self.state.records.named
        if named or graph.links:
            rows = event.features.rows if named and event.features else ()
            note_arrivals(graph, self.state.inputs, nodes, arriving, rows)
        else:  # they are counted, so that a first link type shows as a change
            self.state.inputs.add(len(new))
        clock = self.state.clock
        clock.add_arrivals(self.entry.at, self.arrival_times)
        clock.add_node_time(graph.latest_time(nodes))

        outcome: Outcome = NoPredictions()
        hindsight = clock.hindsight(self.entry.at) if self.entry.rules.skips_hindsight else -math.inf
        self.solutions = self.models.count_version(self.solutions)
        probabilities = yield from self.models.predict_arrivals(nodes, arriving, hindsight)
        if probabilities is not None:
            repeats = repeated(self.state, nodes, arriving)
            outcome = yield from decide(self.state, self.entry, nodes, arriving, repeats, probabilities)
            self.watching.note_predictions(nodes, ~repeats, probabilities)
        if event.labels:
            self.watching.note_labels(nodes)
            apply_labels(self.state, self.editor, self.entry, nodes)
        return outcome

    def set_labels(self) -> Handling:
        """Set or withdraw labels. An unknown id gets a node, since a label may overtake the node itself."""
        skipped = [] if self.event.args.get("create", True) else skip_unknown_ids(self.state, self.entry)
        nodes, created = yield from self.editor.add_nodes_and_edges()
        self.watching.note_labels(nodes)
        apply_labels(self.state, self.editor, self.entry, nodes)
        return UnknownNames(skipped or [self.graph.ids[node] for node in created.tolist()])

    def revert_labels(self) -> Handling:
        """Give each node whose label is from the event's source the label that it had before."""
        source, ids = self.event.args["source"], self.event.ids
        nodes = self.graph.labelled_by(source)
        if ids:
            nodes = np.intersect1d(nodes, self.graph.find(ids))
        for start in range(0, len(nodes), SLICE):
            self.editor.revert(nodes[start : start + SLICE])
            yield from self.editor.notify_learners()
            yield
        if len(nodes) and not ids:  # the corrections may have been estimated from a whole source's labels
            for record in self.models.track_records.values():
                record.reset_corrections()
        if source == DEFAULT_SOURCE and self.state.settings.default_label:
            self.editor.warn(
                "The setting default_label labels these nodes again when they are due; remove it first to keep "
                "them unlabelled."
            )
        return RevertedLabels(len(nodes))

    def add_edges(self) -> Handling:
        yield from self.editor.add_nodes_and_edges()
        return None

    def delete(self) -> Handling:
        """Delete the event's edges and nodes. Those that the graph doesn't have are ignored."""
        event = self.event
        found = [NO_NODES]
        for ids in id_slices(event):
            found.append(self.graph.find(ids))
            yield
        nodes = np.concatenate(found)
        yield from self.editor.unlink(deleted_batches(self.graph, event, nodes))
        nodes = nodes[: len(event.ids)]
        nodes = distinct(nodes[nodes >= 0])
        arrived = nodes[~self.graph.entities(nodes)]
        if len(arrived):  # a node that only expires still shows what arrivals are like
            self.graph.revisions.take_back(self.models.track_record.served.offset[arrived])
        yield from self.editor.delete(nodes)
        return None

    def rename_classes(self) -> Handling:
        """Rename or merge classes, in the graph and in the settings `default_label` and `watch`."""
        yield from ()
        rename = self.event.args["rename"]
        unknown = sorted(rename.keys() - self.state.class_names())
        settings = self.state.settings = self.state.settings.renamed(rename)
        self.graph.watched = settings.watch.label if settings.watch else None
        self.editor.rename_classes(rename)
        return UnknownNames(unknown)

    def flush(self) -> Handling:
        """Forget what depends on the order of arrival, and ask for the models to be fitted from scratch."""
        yield from ()
        self.state.flushes.request(self.entry.offset)
        for record in self.models.track_records.values():
            record.reset_corrections()
        return None

    def promote(self) -> Handling:
        """Swap the champion and the challenger, in the settings and in the models."""
        self.state.settings = self.state.settings.promoted()
        if not self.models.promote():
            self.editor.warn(
                "The challenger was not ready, so the old model answers until it has learned the labels."
            )
        yield from self._arrange_models()
        return NewSettings(self.state.settings.model_dump())

    def resume(self) -> Handling:
        """Let the held nodes expire."""
        yield from ()
        self.graph.set_held(np.flatnonzero(self.graph.held), False)
        return None

    def _note_default_age(self) -> None:
        """Tell the learners up to which time nodes are old enough to have the default label."""
        graph, default = self.graph, self.state.settings.default_label
        graph.default_age = seconds(default.after) if default else 0.0
        graph.defaulted_until = (
            self.state.clock.time(self.entry.at) - graph.default_age if default else math.inf
        )

    def _configure(self, settings: Settings) -> None:
        old = self.state.settings
        self.state.settings = settings
        self.models.configure(settings)
        dropped = {name: value for name, value in old.options.items() if name not in settings.options}
        if dropped and settings.learner != old.learner:
            self.editor.warn(
                f"The options of {old.learner} were dropped: {json.dumps(dropped)}; send them again to go back."
            )
        watch, classes = settings.watch, self.graph.classes
        if watch and watch != old.watch and classes.numbers and classes.find(watch.label) < 0:
            self.editor.warn(f"The graph has no class {quoted(watch.label)} to watch yet; check the name.")
        keys = (*self.state.layout.names, *self.graph.links.types.numbers)
        known = {name_key(text_name(key)) for key in keys}
        for name in sorted(settings.all_ignored - old.all_ignored):
            if self.graph.numbers and name_key(name) not in known:
                self.editor.warn(
                    f"The graph has no feature, text or link type {quoted(name)} to ignore yet; check the name."
                )

    def _adopt_layout(self, layout: FeatureLayout, requested: bool = False) -> Iterator[None]:
        """Switch to a layout, and make sure that the models fit it and the settings.

        After a learner has failed, a change of the layout starts no new model. That has to be `requested`.
        """
        state = self.state
        changed = layout is not state.layout
        if changed:
            self.models.change_layout(state.layout, layout)
            state.set_layout(layout)
        if requested or changed:
            yield from self._arrange_models(requested)

    def _arrange_models(self, requested: bool = False) -> Iterator[None]:
        from_scratch = requested and self.event.op == Op.RELEARN
        ticks_follow = self.entry.rules.leaves_work_to_ticks
        return self.models.arrange(
            self.entry.offset, self.state.layout, requested, from_scratch, ticks_follow
        )

    def _set_kinds(self, nodes: Ints, kinds: Sequence[str]) -> None:
        """Make nodes entities. An entity gets no default label, so one that it already has is withdrawn."""
        self.graph.set_kinds(nodes, kinds)
        defaulted = nodes[self.graph.label_origin[nodes] == DEFAULTED]
        if len(defaulted):
            self.editor.revert(defaulted)


# The other writes (`settings`, `tick`, `save`, `relearn` and `imported`) need only the shared steps.
_HANDLERS: Mapping[str, Callable[[Write], Handling]] = {
    Op.NODES: Write.add_nodes,
    Op.LABELS: Write.set_labels,
    Op.REVERT: Write.revert_labels,
    Op.EDGES: Write.add_edges,
    Op.DELETE: Write.delete,
    Op.CLASSES: Write.rename_classes,
    Op.FLUSH: Write.flush,
    Op.PROMOTE: Write.promote,
    Op.RESUME: Write.resume,
}
