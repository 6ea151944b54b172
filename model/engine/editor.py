"""The changes that an entry of the log is made of, and how the learners hear of them."""

from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints, distinct
from ocgl.model.graph.graph import SENT, WITHDRAWN
from ocgl.model.learner import Changes
from ocgl.schema.event import Event
from ocgl.schema.labels import Label, class_name
from ocgl.schema.settings import seconds

if TYPE_CHECKING:
    from ocgl.model.engine.engine import Engine

_SLICE = 16_384  # ids or edges between two yields
WARNINGS = 3  # in one reply


class Editor:
    """Changes a graph's nodes, edges and labels for one `Write`, and keeps count of what `teach` must pass on."""

    def __init__(self, engine: "Engine", offset: int, at: float, event: Event) -> None:
        self.engine, self.graph, self.models = engine, engine.graph, engine.models
        self.offset, self.at, self.event = offset, at, event
        self.touched: list[Ints] = []  # changed in any way, since the learners were last told
        self.relabelled: list[Ints] = []  # those of them with another label or other features
        self.created = 0  # nodes, sent or mentioned
        self.warnings: list[str] = []
        # Format 1 held no nodes, renewed none and spared no entities, and took every label as it was spelled.
        self.format_1 = event.format == 1

    def touch(self, nodes: Ints, relabelled: bool = False) -> None:
        if len(nodes):
            self.graph.changed(nodes, self.offset)
            self.touched.append(nodes)
            if relabelled:
                self.relabelled.append(nodes)

    def _touch_edges(self, a: Ints, b: Ints) -> None:
        if len(a):
            self.graph.changed(np.maximum(a, b), self.offset)  # an edge is stored with its later node
            self.touched.append(a)

    def mention(self) -> Generator[None, None, tuple[Ints, list[int]]]:
        """Create the nodes and edges that are new. Returns the event's own nodes, and the new ones."""
        graph, event = self.graph, self.event
        names, parts, created = [*event.ids, *event.others], [NO_NODES], []
        for start in range(0, len(names), _SLICE):
            if start:
                yield
            nodes, new = graph.add(names[start : start + _SLICE])
            parts.append(nodes)
            created += new
        nodes = np.concatenate(parts)
        self.touch(np.array(created, np.int64))
        self.created = len(created)
        for start in range(0, len(event.edges), _SLICE):
            if start:
                yield
            pairs = nodes[event.edges[start : start + _SLICE]]
            self._touch_edges(*graph.link(pairs[:, 0], pairs[:, 1]))
        return nodes[: len(event.ids)], created

    def _class(self, label: Label) -> int:
        classes = self.graph.classes
        if (number := classes.numbers.get(class_name(label))) is not None:
            return number
        if not self.format_1:
            label, warning = classes.meant(label)
            if warning and warning not in self.warnings[:WARNINGS]:
                self.warnings.append(warning)
        return classes.number(label)

    def label(self, nodes: Ints, labels: Sequence[Label | None], origin: int = SENT) -> None:
        graph, default = self.graph, self.engine.settings.default_label
        new = np.array([-1 if label is None else self._class(label) for label in labels], np.int16)
        if len(marked := nodes[graph.label_origin[nodes] != origin]):
            graph.label_origin[marked] = origin
            graph.changed(marked, self.offset)
        if (
            default and None in labels and not self.format_1
        ):  # or the default would undo the withdrawal at once
            old = self.engine.aging.clock(self.at) - graph.time[nodes] >= seconds(default.after)
            withdrawn = nodes[old & (new < 0) & (graph.version[nodes] != 0)]
            graph.label_origin[withdrawn] = WITHDRAWN
            graph.changed(withdrawn, self.offset)
        differs = graph.label[nodes] != new
        nodes, new = nodes[differs], new[differs]
        if len(nodes):
            self.engine.quality.relabel(graph, nodes, new, self.engine.aging.clock(self.at))
            self.engine.calibration.judge(graph, nodes, new)
            graph.set_labels(nodes, new)
            self.touch(nodes, relabelled=True)

    def unlink(self, a: Ints, b: Ints) -> Iterator[None]:
        for start in range(0, len(a), _SLICE):
            if start:
                yield
            self._touch_edges(*self.graph.unlink(a[start : start + _SLICE], b[start : start + _SLICE]))

    def delete(self, nodes: Ints) -> Generator[None, None, Ints]:
        """Returns the former neighbours."""
        graph = self.graph
        neighbors = np.concatenate([NO_NODES, *map(graph.neighbors, nodes.tolist())])
        yield from self.unlink(nodes.repeat(graph.degrees(nodes)), neighbors)
        self.engine.records.drop(self.offset, nodes)
        self.models.drop(nodes)
        graph.set_labels(nodes, np.full(len(nodes), -1, np.int16))
        self.touch(nodes, relabelled=True)
        yield from self.teach()
        graph.release(nodes)
        return neighbors

    def set_held(self, nodes: Ints, held: bool) -> None:
        self.graph.held[nodes] = held
        self.graph.changed(nodes, self.offset)

    def rename(self, rename: dict[str, Label]) -> None:
        """All names change at once, so two classes can swap theirs."""
        graph, classes = self.graph, self.graph.classes
        self.engine.settings = self.engine.settings.renamed(rename)
        kept = {name: number for name, number in classes.numbers.items() if name not in rename}
        renamed = {name: number for name, number in classes.numbers.items() if name in rename}
        classes.remember(renamed, set(map(class_name, rename.values())))
        for name, old in renamed.items():
            if (new := kept.setdefault(class_name(rename[name]), old)) == old:
                classes.rename(old, rename[name])
                continue
            self.engine.quality.merge(graph, old, new)
            nodes = np.flatnonzero(graph.label == old)
            graph.set_labels(nodes, np.full(len(nodes), new, np.int16))
            graph.set_learned_labels(
                nodes, np.where(graph.learned_label[nodes] < 0, -1, new).astype(np.int16)
            )
            graph.changed(nodes, self.offset)
            self._merge(old, new)

    def _merge(self, old: int, new: int | None) -> None:
        for column in (self.graph.served, self.graph.runner_up):
            nodes = np.flatnonzero(column == old)
            column[nodes] = -1 if new is None else new
            self.graph.changed(nodes, self.offset)
        self.graph.classes.merge(old, new)
        self.models.merge(old, new)

    def teach(self, renew: bool = False) -> Iterator[None]:
        """Tell the learners how the graph now differs from what they were last told.

        With `renew` the changes are new edges or labels, from which a node that was only mentioned gets its time.
        """
        if not self.touched:
            return
        graph, engine = self.graph, self.engine
        touched = distinct(np.concatenate(self.touched))
        mentioned = touched[~graph.sent[touched]] if renew or self.format_1 else NO_NODES
        if len(mentioned):
            arriving = self.event.op == "nodes" and not self.format_1
            untimed = self.at if arriving else engine.aging.clock(self.at)
            now = max((time for time in self.event.times if time is not None), default=untimed)
            graph.time[mentioned] = np.fmax(graph.time[mentioned], min(self.at, now))

        old = graph.learned_label[touched]
        new = np.where((graph.version[touched] != 0) | (graph.degrees(touched) > 0), graph.label[touched], -1)
        differs = old != new
        if self.relabelled:
            differs[np.searchsorted(touched, np.concatenate(self.relabelled))] = True
        self.touched, self.relabelled = [], []
        nodes, old, new = touched[differs], old[differs], new[differs]
        graph.set_learned_labels(nodes, new)
        graph.changed(np.concatenate([nodes, mentioned]), self.offset)
        fresh = nodes[(new >= 0) & (new != old)]
        graph.label_sequence[fresh] = np.arange(graph.labels_taught, graph.labels_taught + len(fresh))
        graph.labels_taught += len(fresh)
        withdrawn = old >= 0
        changes = Changes(
            self.offset, nodes[withdrawn], old[withdrawn].astype(np.int64), nodes[new >= 0], len(touched)
        )
        yield from self.models.learn(changes)
        for number in graph.classes.emptied():
            engine.quality.merge(graph, number, None)
            self._merge(number, None)
