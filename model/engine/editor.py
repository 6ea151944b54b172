"""The steps that writes are made of, each of which keeps the graph, its features and its models in agreement."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints, distinct
from ocgl.model.engine.entry import Entry, last_values
from ocgl.model.engine.expiry import GraphClock
from ocgl.model.engine.linking import SLICE, EdgeBatch, added_batches, id_slices
from ocgl.model.engine.models import Models
from ocgl.model.engine.revising import note_late_edges
from ocgl.model.features.records import FeatureRecords
from ocgl.model.graph.label_history import DEFAULTED, SENT, WITHDRAWN
from ocgl.model.learner import Changes
from ocgl.schema.errors import quoted
from ocgl.schema.features import Features
from ocgl.schema.labels import Label, class_name
from ocgl.schema.operations import Op
from ocgl.schema.shared_entries import request_count


class Editor:
    """Changes a graph for one entry of the log, and collects the changes until `notify_learners` passes them on."""

    def __init__(self, records: FeatureRecords, models: Models, clock: GraphClock, entry: Entry) -> None:
        self._graph, self._records, self._models = records.graph, records, models
        self._clock, self._entry = clock, entry
        self._touched: list[Ints] = []  # nodes that changed in any way since the learners were last told
        self._relabelled: list[Ints] = []  # those of them that have another label or other features
        self.created = 0  # how many nodes the entry has created, by sending or by mentioning them
        self.relinked: list[Ints] = []  # the ends of new edges that came with nodes which were sent before
        self.warnings: dict[str, Label | None] = {}
        self._graph.begin_entry(entry.offset)
        for columns in models.columns.values():
            columns.begin_entry(entry.offset)

    @property
    def has_changes(self) -> bool:
        """Whether anything has changed that the learners haven't been told of."""
        return bool(self._touched)

    def warn(self, warning: str, subject: Label | None = None) -> None:
        """Add a sentence to the write's reply. In a shared entry, only requests with the `subject` get it.

        The subject is the id or the label that the sentence is about.
        """
        self.warnings[warning] = subject

    def add_nodes_and_edges(self) -> Generator[None, None, tuple[Ints, Ints]]:
        """Create the event's nodes and edges that are new. Return the nodes of its `ids`, and all those created."""
        graph, event = self._graph, self._entry.event
        slices = id_slices(event)
        nodes, created = graph.add(next(slices, ()))
        for ids in slices:
            yield
            more_nodes, more_created = graph.add(ids)
            nodes, created = np.append(nodes, more_nodes), np.append(created, more_created)
        for columns in self._models.columns.values():
            columns.reserve(len(graph.ids))
        self._touch(created)
        self.created = len(created)
        own = nodes[: len(event.ids)]
        resends = event.op == Op.NODES and len(event.edges) > 0 and graph.sent[own].any()
        for place, batch in enumerate(added_batches(graph, event, nodes)):
            if self._records.named or graph.links:
                note_late_edges(graph, batch, nodes[: len(event.ids)] if event.op == Op.NODES else NO_NODES)
            if resends:
                self._relink(batch, own[~graph.sent[own]])
            else:
                self._touch(graph.link(*batch))
            if graph.links:
                graph.links.forget_unused_types()  # a type whose only edges lead from nodes to themselves
            if place or len(batch[0]) == SLICE:
                yield
        return nodes[: len(event.ids)], created

    def write_features(self, nodes: Ints, features: Features, merge: bool) -> Ints:
        """Store the nodes' features, and return the nodes whose features have changed.

        With `merge`, named features are merged into the stored ones. A vector is one value, so it is replaced.
        """
        records, named = self._records, features.spelling == "named"
        if named and not records.named:
            return NO_NODES  # the graph has taken no layout from these rows, so none of them has a value
        if named:
            records.decoder.add_entry(features)
        if named and merge:
            written, too_large = records.merge(nodes, features.records)
            for node in too_large:
                self.warn(
                    f"Node {quoted(self._graph.ids[node])} keeps its features, since the merged ones would be "
                    "larger than a request may be; remove some.",
                    self._graph.ids[node],
                )
        else:
            written = records.write(*last_values(nodes, records.completed(nodes, features.records)))
        self._models.drop_cached(written)
        self._touch(written, relabelled=True)
        return written

    def label(
        self,
        nodes: Ints,
        labels: Sequence[Label | None],
        times: np.ndarray,
        origin: int = SENT,
        source: str | None = None,
    ) -> None:
        """Set the labels of distinct nodes (None withdraws one), which became known at these times.

        A label that the node has been sent before keeps its time and its source.
        """
        graph = self._graph
        classes = np.array([-1 if label is None else self._class_of(label) for label in labels], np.int16)
        steps = (graph.label[nodes] != classes) | (graph.label_origin[nodes] == DEFAULTED)
        stepping = nodes[steps]
        if len(stepping):
            graph.step_labels(stepping, times[steps], source)
        graph.set_label_origin(nodes, origin)
        self._add_delays(nodes, classes, origin)
        self._set_classes(nodes, classes)

    def revert(self, nodes: Ints) -> None:
        """Give distinct nodes the labels that they had before their present ones."""
        classes = self._graph.classes
        labels = self._graph.step_labels_back(nodes)
        self._set_classes(
            nodes, np.array([-1 if one is None else classes.number(one) for one in labels], np.int16)
        )

    def block_default_label(self, nodes: Ints, after: float) -> None:
        """Keep the default label, which is due `after` so many seconds, from undoing a withdrawal at once."""
        graph = self._graph
        old = self._clock.time(self._entry.at) - graph.time[nodes] >= after
        graph.set_label_origin(nodes[old & (graph.label[nodes] < 0) & (graph.version[nodes] != 0)], WITHDRAWN)

    def unlink(self, batches: Iterable[EdgeBatch]) -> Iterator[None]:
        """Remove those of the edges that the graph has. An untyped one stands for all between its two nodes."""
        for place, batch in enumerate(batches):
            if place:
                yield
            self._touch(self._graph.unlink(*batch))

    def delete(self, nodes: Ints) -> Generator[None, None, Ints]:
        """Delete distinct nodes with their edges, features and labels. Return their former neighbours."""
        graph = self._graph
        neighbors = np.concatenate([NO_NODES, *map(graph.neighbors, nodes.tolist())])
        owners = nodes.repeat(graph.degrees(nodes))
        slices = (slice(start, start + SLICE) for start in range(0, len(owners), SLICE))
        yield from self.unlink((owners[part], neighbors[part], None) for part in slices)
        self._records.drop(nodes)
        self._models.drop_cached(nodes)
        # Unlike a withdrawal through `label`, this keeps their outcomes in the live quality.
        graph.set_labels(nodes, np.full(len(nodes), -1, np.int16))
        self._touch(nodes, relabelled=True)
        yield from self.notify_learners()  # while the numbers still belong to these nodes
        graph.remove(nodes)
        for columns in self._models.columns.values():
            columns.forget(nodes)
        return neighbors

    def rename_classes(self, rename: dict[str, Label]) -> None:
        """Rename classes, and merge those that end up with one name. Two classes can swap their names."""
        classes = self._graph.classes
        by_new_name = {name: number for name, number in classes.numbers.items() if name not in rename}
        renamed = {name: number for name, number in classes.numbers.items() if name in rename}
        self._graph.rename_earlier_labels(lambda label: rename.get(class_name(label), label))
        self._models.decisions.rename_classes(lambda label: rename.get(class_name(label), label))
        classes.add_former_names(renamed, set(map(class_name, rename.values())))
        for name, number in renamed.items():
            target = by_new_name.setdefault(class_name(rename[name]), number)
            if target == number:
                classes.rename(number, rename[name])
            else:
                self._merge_class(number, target)

    def notify_learners(self, renew: bool = False) -> Iterator[None]:
        """Tell the learners how the graph differs from what they were last told, and remove emptied classes.

        Set `renew` if the changes are new edges or labels, from which nodes that were only mentioned get their time.
        """
        if not self._touched:
            return
        graph = self._graph
        touched = distinct(np.concatenate(self._touched))
        if renew or not self._entry.rules.renews_by_arrival:
            mentioned = touched[~graph.sent[touched]]
            if len(mentioned):
                graph.renew_mentioned(mentioned, self._time_of_mention())

        old, new = graph.learned_label[touched], graph.learnable_labels(touched)
        differs = old != new
        if self._relabelled:  # a node with other features is learned again, even under the same label
            differs[np.searchsorted(touched, np.concatenate(self._relabelled))] = True
        self._touched, self._relabelled = [], []
        nodes, old, new = touched[differs], old[differs], new[differs]
        graph.set_learned_labels(nodes, new)
        withdrawn = old >= 0
        event = self._entry.event
        requests = request_count(event)
        changes = Changes(
            offset=self._entry.offset,
            withdrawn=nodes[withdrawn],
            withdrawn_from=old[withdrawn].astype(np.int64),
            labelled=nodes[new >= 0],
            touched=len(touched),
            requests=requests,
            live=self._entry.rules.leaves_work_to_ticks and len(event.ids) <= requests,
        )
        yield from self._models.learn(changes)
        for number in graph.classes.emptied():
            self._merge_class(number, None)

    def _relink(self, batch: EdgeBatch, arrivals: Ints) -> None:
        """Add edges, and note the ends of the new ones in `relinked`, except for those that come from `arrivals`."""
        a, b, types = batch
        arriving = np.isin(a, arrivals)
        for part in (arriving, ~arriving):
            ends = (
                self._graph.link(a[part], b[part], None if types is None else types[part])
                if part.any()
                else NO_NODES
            )
            self._touch(ends)
        self.relinked.append(ends)

    def _touch(self, nodes: Ints, relabelled: bool = False) -> None:
        if len(nodes):
            self._touched.append(nodes)
            if relabelled:
                self._relabelled.append(nodes)

    def _add_delays(self, nodes: Ints, classes: np.ndarray, origin: int) -> None:
        """Note how long dated labels took to come, before they are stored.

        Labels without times count only if their nodes got predictions, since a graph's first load shows no delay.
        They are dated by the newest node, but in a quiet graph they have waited until the clock's time.
        """
        event = self._entry.event
        undated = origin == SENT and event.op == Op.LABELS and not event.label_times
        came = self._clock.time(self._entry.at) if undated else -math.inf
        for record in self._models.track_records.values():
            record.quality.add_delays(
                self._graph, record.served, nodes, classes, came, bool(event.label_times)
            )

    def _set_classes(self, nodes: Ints, classes: np.ndarray) -> None:
        """Store labels that have been dated (-1: none), and score the nodes' predictions against them."""
        graph = self._graph
        differs = graph.label[nodes] != classes
        nodes, classes = nodes[differs], classes[differs]
        if len(nodes):
            for record in self._models.track_records.values():
                record.score(graph, nodes, classes, self._clock.time(self._entry.at))
            for paired in self._models.paired.values():
                paired.score(graph, nodes)
            graph.replace_labels(nodes, classes)
            self._touch(nodes, relabelled=True)

    def _class_of(self, label: Label) -> int:
        """Return the number of a label's class, which is created if it is new."""
        classes = self._graph.classes
        number = classes.numbers.get(class_name(label))
        if number is not None:
            return number
        if self._entry.rules.resolves_labels:
            sent, (label, warning) = label, classes.resolve(label)
            if warning:
                self.warn(warning, sent)
        return classes.number(label)

    def _merge_class(self, old: int, new: int | None) -> None:
        for record in self._models.track_records.values():
            record.merge_class(self._graph, old, new)
        self._graph.merge_class(old, new)
        self._models.merge_class(old, new)

    def _time_of_mention(self) -> float:
        """Return the time that this entry gives to the nodes it mentions, which is never in the future.

        That is the latest time in the event. Without any, it is the time that the event's own nodes get or, for
        edges and labels, the time of the graph's clock.
        """
        entry = self._entry
        arriving = entry.event.op == Op.NODES and entry.rules.renews_by_arrival
        untimed = entry.at if arriving else self._clock.time(entry.at)
        return min(entry.at, max((time for time in entry.event.times if time is not None), default=untimed))
