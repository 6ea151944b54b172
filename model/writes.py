"""Applies one entry of the log to an engine, in slices."""

from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocgl.model.adjacency import Ints, kernel
from ocgl.model.graph import NO_NODES, distinct
from ocgl.model.learner import Changes
from ocgl.model.predictions import described
from ocgl.model.sparse import Floats
from ocgl.model.trend import Trend
from ocgl.schema.event import Event
from ocgl.schema.labels import Label, class_name
from ocgl.schema.settings import Settings

if TYPE_CHECKING:
    from ocgl.model.engine import Engine

Reply = dict[str, Any]
_SLICE = 16_384  # ids or edges between two yields
_AGED = 512  # nodes that an entry may expire or label, beyond twice its own


def latest(nodes: Ints, column: Sequence[Any], nulls: bool = False) -> tuple[Ints, list[Any]]:
    """The last value that a request gives for each node."""
    given = {
        node: value for node, value in zip(nodes.tolist(), column, strict=False) if nulls or value is not None
    }
    return np.array(list(given), np.int64), list(given.values())


class Write:
    def __init__(self, engine: "Engine", offset: int, at: float, event: Event) -> None:
        self.engine, self.graph, self.models = engine, engine.graph, engine.models
        self.offset, self.at, self.event = offset, at, event
        self.touched: list[Ints] = []  # changed in any way, since the learners were last told
        self.relabelled: list[Ints] = []  # those of them with another label or other features

    def run(self) -> Generator[None, None, Reply]:
        engine, event = self.engine, self.event
        reply: Reply = {"offset": self.offset}
        yield from self._adapt()
        match event.op:
            case "nodes":
                reply |= yield from self._nodes()
            case "labels":
                nodes, created = yield from self._mention()
                reply["unknown"] = [self.graph.ids[node] for node in created]
                self._label(*latest(nodes, event.labels, nulls=True))
            case "edges":
                yield from self._mention()
            case "delete":
                nodes = self.graph.find([*event.ids, *event.others])
                pairs = nodes[event.edges]
                yield from self._unlink(*pairs[(pairs >= 0).all(axis=1)].T)
                nodes = nodes[: len(event.ids)]
                yield from self._delete(distinct(nodes[nodes >= 0]))
            case "flush":
                engine.trend = Trend()  # the order of arrival is to leave no trace
            case "resume":
                self._hold(np.flatnonzero(self.graph.held), False)
            case "imported":
                size = len(self.graph.ids)
                expired, _ = engine.aging.due(self.graph, engine.settings, self.at, 0, size)
                if len(expired) > len(self.graph.numbers) / 10:
                    self._hold(np.flatnonzero(~np.isnan(self.graph.time)), True)
            case "classes":
                reply["unknown"] = sorted(event.args["rename"].keys() - self.graph.classes.numbers)
                self._rename(event.args["rename"])
        changed = bool(self.touched)
        yield from self._teach()
        if engine.settings.retention or engine.settings.default_label:
            yield from self._age()
        if event.op in ("tick", "flush"):
            yield from self.models.refresh(self.offset, whole=event.op == "flush")
        elif changed:
            yield from self.models.catch_up(self.offset, 64 + 2 * len(event.ids))
        if model := self.models.current:
            engine.quality.review(self.graph, model.learner, quiet=event.op in ("tick", "flush"))
        return reply

    def _adapt(self) -> Iterator[None]:
        engine, event = self.engine, self.event
        layout, configured = engine.layout.extended(event), "settings" in event.args
        if configured:
            engine.settings = Settings(**event.args["settings"])
        failed = self.models.failure is not None and not configured
        changed, engine.layout = layout is not engine.layout, layout
        if configured or event.op == "relearn" or (changed and not failed):
            yield from self.models.adapt(self.offset, engine.settings, layout, anew=event.op == "relearn")

    def _hold(self, nodes: Ints, held: bool) -> None:
        self.graph.held[nodes] = held
        self.graph.changed(nodes, self.offset)

    def _touch(self, nodes: Ints, relabelled: bool = False) -> None:
        if len(nodes):
            self.graph.changed(nodes, self.offset)
            self.touched.append(nodes)
            if relabelled:
                self.relabelled.append(nodes)

    def _touch_edges(self, a: Ints, b: Ints) -> None:
        if len(a):
            self.graph.changed(np.maximum(a, b), self.offset)  # an edge is stored with its later node
            self.touched.append(a)

    def _mention(self) -> Generator[None, None, tuple[Ints, list[int]]]:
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
        self._touch(np.array(created, np.int64))
        for start in range(0, len(event.edges), _SLICE):
            if start:
                yield
            pairs = nodes[event.edges[start : start + _SLICE]]
            self._touch_edges(*graph.link(pairs[:, 0], pairs[:, 1]))
        return nodes[: len(event.ids)], created

    def _nodes(self) -> Generator[None, None, Reply]:
        engine, graph, event = self.engine, self.graph, self.event
        nodes, _ = yield from self._mention()
        first = ~graph.sent[nodes]
        arriving = first
        if event.features:
            had = graph.version[nodes] != 0
            if event.args.get("merge") and event.features.spelling == "named":
                written = engine.records.merge(self.offset, nodes, event.features.records)
            else:
                written = engine.records.write(self.offset, *latest(nodes, event.features.records))
            self.models.drop(written)
            self._touch(written, relabelled=True)
            arriving = first | (~had & (graph.version[nodes] != 0))
        graph.sent[nodes], graph.time[nodes[first]] = True, self.at
        if event.times:
            timed, times = latest(nodes, event.times)
            graph.time[timed] = times
        if event.kinds:
            graph.set_kinds(*latest(nodes, event.kinds))
        graph.changed(nodes, self.offset)
        engine.aging.arrived(self.at, graph.time[nodes[first]])
        engine.quality.arrived(nodes, arriving)

        reply = yield from self._serve(nodes, arriving)
        if event.labels:
            self._label(*latest(nodes, event.labels))
        return reply

    def _serve(self, nodes: Ints, arriving: np.ndarray) -> Generator[None, None, Reply]:
        """Predict, and remember the answers for the nodes that are new, to score them later."""
        graph, event = self.graph, self.event
        probabilities = yield from self.models.arrivals(nodes, self.engine.chunk)
        if probabilities is None or not self.models.current:
            return {"predictions": None}
        new = arriving & (graph.label[nodes] < 0)
        if (counts := self.models.current.learner.prior()) is not None:
            self.engine.trend.arrive(graph, nodes, new, probabilities, counts)
        reply = described(graph.classes, event.ids, probabilities, event.args.get("top_k"))
        if np.count_nonzero(graph.classes.taught):
            _remember(graph.served, graph.confidence, nodes, new, probabilities, "warning" not in reply)
        return reply

    def _label(self, nodes: Ints, labels: Sequence[Label | None]) -> None:
        graph, number = self.graph, self.graph.classes.number
        new = np.array([-1 if label is None else number(label) for label in labels], np.int16)
        differs = graph.label[nodes] != new
        nodes, new = nodes[differs], new[differs]
        if len(nodes):
            self.engine.quality.relabel(graph, nodes, new, self.engine.aging.clock(self.at))
            graph.set_labels(nodes, new)
            self._touch(nodes, relabelled=True)

    def _unlink(self, a: Ints, b: Ints) -> Iterator[None]:
        for start in range(0, len(a), _SLICE):
            if start:
                yield
            self._touch_edges(*self.graph.unlink(a[start : start + _SLICE], b[start : start + _SLICE]))

    def _delete(self, nodes: Ints) -> Generator[None, None, Ints]:
        """Returns the former neighbours."""
        graph = self.graph
        neighbors = np.concatenate([NO_NODES, *map(graph.neighbors, nodes.tolist())])
        yield from self._unlink(nodes.repeat(graph.degrees(nodes)), neighbors)
        self.engine.records.drop(self.offset, nodes)
        self.models.drop(nodes)
        graph.set_labels(nodes, np.full(len(nodes), -1, np.int16))
        self._touch(nodes, relabelled=True)
        yield from self._teach()
        graph.release(nodes)
        return neighbors

    def _age(self) -> Iterator[None]:
        engine, graph = self.engine, self.graph
        expired, unlabelled = engine.aging.sweep(
            graph, engine.settings, self.at, _AGED + 2 * len(self.event.ids)
        )
        graph.meter.expired += len(expired)
        graph.meter.defaulted += len(unlabelled)
        if default := engine.settings.default_label:
            self._label(unlabelled, [default.label] * len(unlabelled))
            yield from self._teach()
        if len(expired):
            left = np.setdiff1d((yield from self._delete(expired)), expired)
            yield from self._delete(left[~graph.sent[left] & (graph.degrees(left) == 0)])

    def _rename(self, rename: dict[str, Label]) -> None:
        """All names change at once, so two classes can swap theirs."""
        graph, classes = self.graph, self.graph.classes
        self.engine.settings = self.engine.settings.renamed(rename)
        kept = {name: number for name, number in classes.numbers.items() if name not in rename}
        for name, old in list(classes.numbers.items()):
            if name not in rename:
                continue
            if (new := kept.setdefault(class_name(rename[name]), old)) == old:
                classes.rename(old, rename[name])
                continue
            self.engine.quality.merge(graph, old, new)
            nodes = np.flatnonzero(graph.label == old)
            graph.set_labels(nodes, np.full(len(nodes), new, np.int16))
            graph.set_taught(nodes, np.where(graph.taught[nodes] < 0, -1, new).astype(np.int16))
            graph.changed(nodes, self.offset)
            self._merge(old, new)

    def _merge(self, old: int, new: int | None) -> None:
        nodes = np.flatnonzero(self.graph.served == old)
        self.graph.served[nodes] = -1 if new is None else new
        self.graph.changed(nodes, self.offset)
        self.graph.classes.rename(old, None)
        self.models.merge(old, new)

    def _teach(self) -> Iterator[None]:
        """Tell the learners how the graph now differs from what they were last told."""
        if not self.touched:
            return
        graph, engine = self.graph, self.engine
        touched = distinct(np.concatenate(self.touched))
        # A node that was only mentioned lives as long as the nodes that mention it.
        given = (time for time in self.event.times if time is not None)
        now = min(self.at, max(given, default=engine.aging.clock(self.at)))
        mentioned = touched[~graph.sent[touched]]
        graph.time[mentioned] = np.fmax(graph.time[mentioned], now)

        old = graph.taught[touched]
        new = np.where((graph.version[touched] != 0) | (graph.degrees(touched) > 0), graph.label[touched], -1)
        differs = old != new
        if self.relabelled:
            differs[np.searchsorted(touched, np.concatenate(self.relabelled))] = True
        self.touched, self.relabelled = [], []
        nodes, old, new = touched[differs], old[differs], new[differs]
        graph.set_taught(nodes, new)
        graph.changed(np.concatenate([nodes, mentioned]), self.offset)
        fresh = nodes[(new >= 0) & (new != old)]
        graph.serial[fresh] = np.arange(graph.labels_taught, graph.labels_taught + len(fresh))
        graph.labels_taught += len(fresh)
        withdrawn = old >= 0
        changes = Changes(
            self.offset, nodes[withdrawn], old[withdrawn].astype(np.int64), nodes[new >= 0], len(touched)
        )
        yield from self.models.learn(changes)
        for number in graph.classes.emptied():
            engine.quality.merge(graph, number, None)
            self._merge(number, None)


@kernel
def _remember(
    served: np.ndarray, confidence: Floats, nodes: Ints, new: np.ndarray, probabilities: Floats, sure: bool
) -> None:
    for row in np.flatnonzero(new):
        served[nodes[row]] = best = probabilities[row].argmax()
        confidence[nodes[row]] = probabilities[row, best] if sure else np.nan
