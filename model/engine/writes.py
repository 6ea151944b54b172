"""Applies one entry of the log to an engine, in slices."""

import json
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocgl.model.arrays import NO_NODES, Floats, Ints, distinct, kernel
from ocgl.model.engine.editor import WARNINGS, Editor
from ocgl.model.engine.expiry import GraphClock, expiring
from ocgl.model.engine.holding import Passage, held_by_import, held_by_jump
from ocgl.model.engine.predictions import described
from ocgl.model.graph.graph import DEFAULTED
from ocgl.model.quality.calibration import LiveCalibration
from ocgl.model.quality.label_shift import LabelShift
from ocgl.schema.errors import quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Features
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings, seconds

if TYPE_CHECKING:
    from ocgl.model.engine.engine import Engine

Reply = dict[str, Any]
_AGED = 512  # nodes that an entry may expire or label, beyond twice its own
_NO_TIMES = np.empty(0)


def latest(nodes: Ints, column: Sequence[Any], nulls: bool = False) -> tuple[Ints, list[Any]]:
    """The last value that a request gives for each node."""
    given = {
        node: value for node, value in zip(nodes.tolist(), column, strict=False) if nulls or value is not None
    }
    return np.array(list(given), np.int64), list(given.values())


class Write(Editor):
    """One entry: its own op, then the holding, expiry and default labels that its time brings."""

    def __init__(self, engine: "Engine", offset: int, at: float, event: Event) -> None:
        super().__init__(engine, offset, at, event)
        self.sent = NO_NODES  # the nodes that the entry sends
        self.arrivals = _NO_TIMES  # the times of those that are new, and not entities
        self.aging_before = GraphClock(engine.aging.delays)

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
                nodes, created = yield from self.mention()
                reply["unknown"] = [self.graph.ids[node] for node in created]
                self.label(*latest(nodes, event.labels, nulls=True))
            case "edges":
                yield from self.mention()
            case "delete":
                nodes = self.graph.find([*event.ids, *event.others])
                pairs = nodes[event.edges]
                yield from self.unlink(*pairs[(pairs >= 0).all(axis=1)].T)
                nodes = nodes[: len(event.ids)]
                yield from self.delete(distinct(nodes[nodes >= 0]))
            case "flush":
                # The order of arrival is to leave no trace.
                engine.trend, engine.calibration = LabelShift(), LiveCalibration()
            case "resume":
                self.set_held(np.flatnonzero(self.graph.held), False)
            case "classes":
                reply["unknown"] = sorted(event.args["rename"].keys() - self.graph.classes.numbers)
                self.rename(event.args["rename"])
        changed = bool(self.touched)
        yield from self.teach(renew=event.op != "delete")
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
            warnings = [*self.warnings[:WARNINGS], reply.pop("warning", "")]
            reply = {"warning": " ".join(warnings).strip()} | reply
        return {"offset": self.offset} | reply

    def _configure(self, settings: Settings) -> None:
        old, self.engine.settings = self.engine.settings, settings
        dropped = {name: value for name, value in old.options.items() if name not in settings.options}
        if dropped and settings.learner != old.learner:
            self.warnings.append(
                f"The options of {old.learner} were dropped: {json.dumps(dropped)}; send them again to go back."
            )

    def _adapt(self, layout: FeatureLayout, asked: bool = False) -> Iterator[None]:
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
            self.set_held(nodes, True)
            self.warnings.append(
                f"The graph's clock has jumped, and the retention would delete much of the graph at once, so "
                f"{len(nodes):,} nodes are held; resume lets them expire."
            )

    def _already_expired(self, retention: str) -> Reply:
        """The reply's `expired`. Old nodes count even if there are enough of them to set the clock back."""
        clocks = [aging.clock(self.at) for aging in (self.aging_before, self.engine.aging) if aging.delays]
        nodes = expiring(self.graph, retention, max(clocks, default=self.at), self.sent)
        return (
            {"expired": [self.graph.ids[node] for node in dict.fromkeys(nodes.tolist())]}
            if len(nodes)
            else {}
        )

    def _nodes(self) -> Generator[None, None, Reply]:
        engine, graph, event = self.engine, self.graph, self.event
        nodes, _ = yield from self.mention()
        first = ~graph.sent[nodes]
        arriving, written = first, NO_NODES
        if event.features:
            had = graph.version[nodes] != 0
            written = self._write_features(nodes, event.features)
            self.models.drop(written)
            self.touch(written, relabelled=True)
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
            self.label(defaulted, [None] * len(defaulted))
            new = new[graph.kind[new] == 0]  # a card's time says nothing about how far a history has got
        graph.changed(nodes, self.offset)
        self.sent, self.arrivals = nodes, graph.time[new]
        engine.aging.arrived(self.at, self.arrivals)
        engine.quality.arrived(nodes, arriving)

        reply = yield from self._serve(nodes, arriving)
        if event.labels:
            self.label(*latest(nodes, event.labels))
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
            _remember_confidence(graph.raw_confidence, nodes, new, probabilities)
            self.engine.calibration.adjust(probabilities, graph.classes.learned_sizes)
        reply = described(graph.classes, event.ids, probabilities, event.args.get("top_k"))
        if np.count_nonzero(graph.classes.learned_sizes):
            places = graph.served, graph.confidence, graph.runner_up, graph.runner_up_share
            _remember(*places, nodes, new, probabilities, "warning" not in reply)
        return reply

    def _age(self) -> Iterator[None]:
        engine, graph, settings = self.engine, self.graph, self.engine.settings
        own = len(self.event.ids) if self.format_1 else max(len(self.event.ids), self.created)
        expired, unlabelled = engine.aging.sweep(graph, settings, self.at, _AGED + 2 * own, not self.format_1)
        graph.counters.expired += len(expired)
        graph.counters.defaulted += len(unlabelled)
        if settings.default_label and len(unlabelled):
            self.label(unlabelled, [settings.default_label.label] * len(unlabelled), DEFAULTED)
            yield from self.teach()
        if settings.retention and len(expired):
            left = np.setdiff1d((yield from self.delete(expired)), expired)
            left = left[(~graph.sent[left] | (graph.kind[left] != 0)) & (graph.degrees(left) == 0)]
            if not self.format_1:
                left = expiring(graph, settings.retention, engine.aging.clock(self.at), left)
            yield from self.delete(left)


@kernel
def _remember_confidence(confidence: Floats, nodes: Ints, new: np.ndarray, probabilities: Floats) -> None:
    for row in np.flatnonzero(new):
        confidence[nodes[row]] = probabilities[row].max()


@kernel
def _remember(
    served: np.ndarray, confidence: Floats, runner_up: np.ndarray, runner_up_share: Floats,
    nodes: Ints, new: np.ndarray, probabilities: Floats, sure: bool,
) -> None:  # fmt: skip
    """Keep the first two classes of the `new` nodes' predictions. Unless `sure`, there is only one class."""
    for row in np.flatnonzero(new):
        node, shares = nodes[row], probabilities[row]
        served[node] = best = shares.argmax()
        confidence[node] = shares[best] if sure else np.nan
        runner_up[node], runner_up_share[node] = -1, 0
        for c, share in enumerate(shares):
            if c != best and share > runner_up_share[node]:
                runner_up[node], runner_up_share[node] = c, share
