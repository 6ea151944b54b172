"""Applies one entry of the log to an engine, in slices."""

import json
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocgl.model.adjacency import Ints, kernel
from ocgl.model.aging import Aging, expiring
from ocgl.model.graph import DEFAULTED, NO_NODES, SENT, WITHDRAWN, distinct
from ocgl.model.holding import Passage, held_by_import, held_by_jump
from ocgl.model.learner import Changes
from ocgl.model.predictions import described
from ocgl.model.sparse import Floats
from ocgl.model.trend import Trend
from ocgl.schema.errors import quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Features
from ocgl.schema.labels import Label, class_name
from ocgl.schema.layout import Layout
from ocgl.schema.settings import Settings, seconds

if TYPE_CHECKING:
    from ocgl.model.engine import Engine

Reply = dict[str, Any]
_SLICE = 16_384  # ids or edges between two yields
_AGED = 512  # nodes that an entry may expire or label, beyond twice its own
_WARNINGS = 3  # in one reply
_NO_TIMES = np.empty(0)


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
        self.sent = NO_NODES  # the nodes that the entry sends
        self.arrivals = _NO_TIMES  # the times of those that are new, and not entities
        self.created = 0  # nodes, sent or mentioned
        self.aging_before = Aging(engine.aging.delays)
        self.warnings: list[str] = []
        # Format 1 held no nodes, renewed none and spared no entities, and took every label as it was spelled.
        self.format_1 = event.format == 1

    def run(self) -> Generator[None, None, Reply]:
        engine, event = self.engine, self.event
        reply: Reply = {}
        retention = engine.settings.retention  # what a new retention expires is the user's wish, and no jump
        if "settings" in event.args:
            self._configure(Settings(**event.args["settings"]))
        layout = engine.layout_in_use()
        yield from self._adapt(layout)  # on its own first, as the event may bring a freed name back
        yield from self._adapt(
            layout.extended(event), asked="settings" in event.args or event.op == "relearn"
        )
        match event.op:
            case "nodes":
                reply = yield from self._nodes()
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
                self._set_held(np.flatnonzero(self.graph.held), False)
            case "classes":
                reply["unknown"] = sorted(event.args["rename"].keys() - self.graph.classes.numbers)
                self._rename(event.args["rename"])
        changed = bool(self.touched)
        yield from self._teach(renew=event.op != "delete")
        if retention and engine.settings.retention and not self.format_1 and event.op != "resume":
            self._hold(max(retention, engine.settings.retention, key=seconds))
            reply = self._already_expired(retention) | reply
        if engine.settings.aging:
            yield from self._age()
        yield from self._adapt(engine.layout_in_use())
        if event.op in ("tick", "flush"):
            yield from self.models.refresh(self.offset, whole=event.op == "flush")
        elif changed:
            yield from self.models.catch_up(self.offset, 64 + 2 * len(event.ids))
        if model := self.models.current:
            engine.quality.review(self.graph, model.learner, quiet=event.op in ("tick", "flush"))
        if self.warnings:
            warnings = [*self.warnings[:_WARNINGS], reply.pop("warning", "")]
            reply = {"warning": " ".join(warnings).strip()} | reply
        return {"offset": self.offset} | reply

    def _configure(self, settings: Settings) -> None:
        old, self.engine.settings = self.engine.settings, settings
        dropped = {name: value for name, value in old.options.items() if name not in settings.options}
        if dropped and settings.learner != old.learner:
            self.warnings.append(
                f"The options of {old.learner} were dropped: {json.dumps(dropped)}; send them again to go back."
            )

    def _adapt(self, layout: Layout, asked: bool = False) -> Iterator[None]:
        """Take on a layout, and see to a model for it. After a failure, a new one has to be `asked` for."""
        engine, models = self.engine, self.models
        if changed := layout is not engine.layout:
            models.follow(engine.layout, layout)
            engine.layout, engine.records.named = layout, layout.spelling == "named"
        if asked or (changed and (models.successor or not models.failure)):
            yield from models.adapt(
                self.offset, engine.settings, layout, asked and self.event.op == "relearn"
            )

    def _hold(self, retention: str) -> None:
        """Keep a jump of the clock or an import from expiring much of the graph."""
        engine, event = self.engine, self.event
        if event.op == "imported":
            nodes = held_by_import(self.graph, retention, engine.aging.clock(self.at))
        else:
            watched = event.op == "tick" and not event.args.get("late")
            passage = Passage(self.aging_before, engine.at, self.at, self.arrivals, watched)
            nodes = held_by_jump(self.graph, retention, engine.aging, passage)
        if len(nodes):
            self._set_held(nodes, True)
            self.warnings.append(
                f"The graph's clock has jumped, and the retention would delete much of the graph at once, so "
                f"{len(nodes):,} nodes are held; resume lets them expire."
            )

    def _set_held(self, nodes: Ints, held: bool) -> None:
        self.graph.held[nodes] = held
        self.graph.changed(nodes, self.offset)

    def _already_expired(self, retention: str) -> Reply:
        """The reply's `expired`. Old nodes count even if there are enough of them to set the clock back."""
        clocks = [aging.clock(self.at) for aging in (self.aging_before, self.engine.aging) if aging.delays]
        nodes = expiring(self.graph, retention, max(clocks, default=self.at), self.sent)
        return (
            {"expired": [self.graph.ids[node] for node in dict.fromkeys(nodes.tolist())]}
            if len(nodes)
            else {}
        )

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
        self.created = len(created)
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
        arriving, written = first, NO_NODES
        if event.features:
            had = graph.version[nodes] != 0
            written = self._write_features(nodes, event.features)
            self.models.drop(written)
            self._touch(written, relabelled=True)
            arriving = first | (~had & (graph.version[nodes] != 0))
        new = nodes[first]
        if len(new) < len(nodes) and not self.format_1:
            graph.time[written[graph.untimed[written]]] = self.at
        graph.sent[new], graph.time[new], graph.untimed[new] = True, self.at, True
        if event.times:
            timed, times = latest(nodes, event.times)
            graph.time[timed], graph.untimed[timed] = times, False
        if event.kinds:
            entities, kinds = latest(nodes, event.kinds)
            graph.set_kinds(entities, kinds)
            defaulted = entities[graph.label_origin[entities] == DEFAULTED]
            self._label(defaulted, [None] * len(defaulted))
            new = new[graph.kind[new] == 0]  # a card's time says nothing about how far a history has got
        graph.changed(nodes, self.offset)
        self.sent, self.arrivals = nodes, graph.time[new]
        engine.aging.arrived(self.at, self.arrivals)
        engine.quality.arrived(nodes, arriving)

        reply = yield from self._serve(nodes, arriving)
        if event.labels:
            self._label(*latest(nodes, event.labels))
        return reply

    def _write_features(self, nodes: Ints, features: Features) -> Ints:
        """Returns the nodes whose features have changed. A vector is one value, so a merge replaces it."""
        records, named = self.engine.records, features.spelling == "named"
        if named and not records.named:
            return NO_NODES  # these are rows without any value
        if not (named and self.event.args.get("merge")):
            return records.write(self.offset, *latest(nodes, features.records))
        written, too_large = records.merge(self.offset, nodes, features.records)
        self.warnings += [
            f"Node {quoted(self.graph.ids[node])} keeps its features, since the merged ones would be larger "
            "than a request may be; remove some."
            for node in too_large
        ]
        return written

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

    def _class(self, label: Label) -> int:
        classes = self.graph.classes
        if (number := classes.numbers.get(class_name(label))) is not None:
            return number
        if not self.format_1:
            label, warning = classes.meant(label)
            if warning and warning not in self.warnings[:_WARNINGS]:
                self.warnings.append(warning)
        return classes.number(label)

    def _label(self, nodes: Ints, labels: Sequence[Label | None], origin: int = SENT) -> None:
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
        engine, graph, settings = self.engine, self.graph, self.engine.settings
        own = len(self.event.ids) if self.format_1 else max(len(self.event.ids), self.created)
        expired, unlabelled = engine.aging.sweep(graph, settings, self.at, _AGED + 2 * own, not self.format_1)
        graph.meter.expired += len(expired)
        graph.meter.defaulted += len(unlabelled)
        if settings.default_label and len(unlabelled):
            self._label(unlabelled, [settings.default_label.label] * len(unlabelled), DEFAULTED)
            yield from self._teach()
        if settings.retention and len(expired):
            left = np.setdiff1d((yield from self._delete(expired)), expired)
            left = left[(~graph.sent[left] | (graph.kind[left] != 0)) & (graph.degrees(left) == 0)]
            if not self.format_1:
                left = expiring(graph, settings.retention, engine.aging.clock(self.at), left)
            yield from self._delete(left)

    def _rename(self, rename: dict[str, Label]) -> None:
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
            graph.set_taught(nodes, np.where(graph.taught[nodes] < 0, -1, new).astype(np.int16))
            graph.changed(nodes, self.offset)
            self._merge(old, new)

    def _merge(self, old: int, new: int | None) -> None:
        nodes = np.flatnonzero(self.graph.served == old)
        self.graph.served[nodes] = -1 if new is None else new
        self.graph.changed(nodes, self.offset)
        self.graph.classes.merge(old, new)
        self.models.merge(old, new)

    def _teach(self, renew: bool = False) -> Iterator[None]:
        """Tell the learners how the graph now differs from what they were last told.

        With `renew` the changes are new edges or labels, from which a node that was only mentioned gets its time.
        """
        if not self.touched:
            return
        graph, engine = self.graph, self.engine
        touched = distinct(np.concatenate(self.touched))
        mentioned = touched[~graph.sent[touched]] if renew or self.format_1 else NO_NODES
        if len(mentioned):
            untimed = self.at if len(self.arrivals) and not self.format_1 else engine.aging.clock(self.at)
            now = max((time for time in self.event.times if time is not None), default=untimed)
            graph.time[mentioned] = np.fmax(graph.time[mentioned], min(self.at, now))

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
