"""Hypothesis drives a real store and worker. A few dictionaries and sets say what the graph must hold."""

import itertools
import math
from collections import Counter
from typing import NamedTuple

import orjson
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from tests import processes
from tests.embedded import Service

OLD = 1_000_000_000
ids = st.sampled_from("abcdefg")
class_names = st.sampled_from(["x", "y", "z"])
values = st.none() | st.integers(-2, 2)
types = st.sampled_from(["card", "rater", "rated"])
sources = st.sampled_from(["bank", "analyst"])
# Labels without times are dated by the nodes, which are OLD or of the present. These times lie around both.
label_times = st.sampled_from([OLD - 5, OLD + 5, OLD + 9, OLD * 1.5, OLD * 4])
nodes = st.fixed_dictionaries(
    {"id": ids},
    optional={
        "features": st.tuples(values, values),
        "label": class_names,
        "neighbors": st.lists(ids, max_size=2),
        "links": st.dictionaries(types, st.lists(ids, max_size=2), max_size=2),
        "text": st.sampled_from([{}, {"note": " Ring  twice"}, {"title": "北京"}]),
        "tags": st.lists(st.sampled_from(["gift", "express"]), min_size=1, max_size=3),
        "label_time": label_times,
        "kind": st.sampled_from(["card", "seller"]),
    },
)
edge_lists = st.lists(st.tuples(ids, ids) | st.tuples(ids, ids, types), max_size=3)
GRADIENT = {"learner": "er", "options": {"hidden": 4, "budget": 4}}


class Dated(NamedTuple):
    """A node's label or withdrawal, with the one that a revert would bring back."""

    label: str | None = None
    time: float = -math.inf
    source: str | None = None
    earlier: "Dated | None" = None
    overruled: float = -math.inf  # the latest time of a label that this one replaced in spite of its date


class Machine(RuleBasedStateMachine):
    def __init__(self, service):
        super().__init__()
        self.service, self.name = service, f"g{next(service.names)}"
        self.features, self.texts, self.dated = {}, {}, {}  # `features` has every node
        self.edges, self.links = set(), set()  # the untyped pairs, and the triples
        self.sent, self.old = set(), set()
        self.newest = None  # the latest time of any node so far
        self.kinds, self.former = {}, {}  # `former` has the class that each name from before a rename means

    @property
    def labels(self):
        return {node: dated.label for node, dated in self.dated.items() if dated.label}

    @property
    def pairs(self):
        return self.edges | {frozenset(link[:2]) for link in self.links}

    @initialize(given=st.sampled_from([{}, GRADIENT]), named=st.booleans())
    def create(self, given, named):
        self.named = named
        self.settings = self.service.run(self.service.graphs.create(self.name, given))[1].model_dump()

    def teardown(self):
        if hasattr(self, "named"):
            self.service.run(self.service.graphs.delete(self.name))

    def write(self, op, **body):
        status, reply = self.service.run(
            self.service.graphs.perform(self.name, parse(op, orjson.dumps(body)))
        )
        assert status == 200
        return orjson.loads(reply)

    def date(self, time):
        """Return the date of a label that follows a node with this time. Each moment of the present is later."""
        return OLD + 1 if time == OLD else 2 * OLD + next(self.service.names)

    def set_labels(self, given, dates, source=None):
        """Apply (node, label, time) triples. `dates` gives the date for a node's label without a time."""
        last = {}
        for node, label, time in sorted(given, key=lambda one: one[2] or math.inf):
            last[node] = self.former.get(label, label), time
        for node, (label, time) in last.items():
            old = self.dated.get(node, Dated())
            sent = old.source != "default"
            if time and sent and (time < old.time or time <= old.overruled):
                continue
            if sent and label == old.label:
                self.dated[node] = old._replace(time=time or old.time)
            else:
                date, latest = time or dates(node), max(old.time, old.overruled) if sent else -math.inf
                earlier = old._replace(earlier=None, overruled=-math.inf) if source else None
                self.dated[node] = Dated(label, date, source, earlier, latest if latest > date else -math.inf)

    def step_back(self, nodes):
        for node in nodes:
            earlier = self.dated[node].earlier or Dated()
            self.dated[node] = Dated() if earlier.source == "default" and node in self.kinds else earlier

    def from_source(self, source):
        return {node for node, dated in self.dated.items() if dated.source == source}

    def change(self, **changes):
        status, reply = self.service.run(self.service.graphs.change(self.name, changes))
        assert status == 200
        self.settings = reply["settings"]

    def link(self, edges):
        for edge in edges:
            self.features = dict.fromkeys(edge[:2]) | self.features
        self.edges |= {frozenset(edge) for edge in edges if edge[0] != edge[1] and len(edge) == 2}
        self.links |= {edge for edge in edges if edge[0] != edge[1] and len(edge) == 3}

    def as_link(self, node, neighbor):
        pointing = {link[2] for link in self.links if link[1] == neighbor}
        return (node, neighbor, *pointing) if len(pointing) == 1 else (node, neighbor)

    def forget(self, gone):
        for node, stored in itertools.product(gone, (self.features, self.texts, self.dated, self.kinds)):
            stored.pop(node, None)
        self.edges = {edge for edge in self.edges if edge.isdisjoint(gone)}
        self.links = {link for link in self.links if set(gone).isdisjoint(link[:2])}
        self.sent, self.old = self.sent - set(gone), self.old - set(gone)

    def set_features(self, node, given, merge):
        if not self.named:
            self.features[node] = given
            return
        row = (self.features[node] or {}) | given if merge else given
        row = {name: value for name, value in row.items() if value is not None}
        if given:
            self.features[node] = row or None

    @rule(nodes=st.lists(nodes, min_size=1, max_size=4), old=st.booleans(), merge=st.booleans())
    def send_nodes(self, nodes, old, merge):
        nodes = [node | ({"time": OLD} if old else {}) for node in nodes]
        for node in nodes:
            self.link([(node["id"], node["id"])])
            self.link([(node["id"], to, kind) for kind, ends in node.get("links", {}).items() for to in ends])
        for node in nodes:
            self.link([self.as_link(node["id"], other) for other in node.get("neighbors", ())])
            tags, text = node.pop("tags", None), node.pop("text", None)
            if "label" not in node:
                node.pop("label_time", None)
            if text and self.named:
                node["text"] = text
                self.texts[node["id"]] = self.texts.get(node["id"], {}) | text if merge else text
            if "features" in node:
                amount, shop = node["features"]
                named = {"amount": amount} if amount is not None else {}
                named |= {} if shop is None else {"shop": None if merge and shop < 0 else f"s{shop}"}
                node["features"] = named | ({"tags": tags} if tags else {}) if self.named else [amount, shop]
                named |= {"tags": sorted(set(tags))} if tags else {}
                self.set_features(node["id"], named if self.named else node["features"], merge)
            if "kind" in node:
                self.kinds[node["id"]] = node["kind"]
            self.sent.add(node["id"])
            self.old |= {node["id"]} if old else set()
        times = {node["id"]: OLD if node["id"] in self.old else math.inf for node in nodes}
        self.newest = (
            max([self.newest or 0, *(times[node] for node in times.keys() - self.kinds.keys())]) or None
        )
        self.step_back(self.from_source("default") & self.kinds.keys())
        given = [(node["id"], node["label"], node.get("label_time")) for node in nodes if "label" in node]
        self.set_labels(given, lambda node: self.date(times[node]))
        self.write("nodes", nodes=nodes, merge=merge)

    @rule(
        given=st.lists(st.tuples(ids, st.none() | class_names, st.none() | label_times), max_size=3),
        source=st.none() | sources,
    )
    def send_labels(self, given, source):
        self.link([(node, node) for node, _, _ in given])
        self.set_labels(given, lambda _: self.date(self.newest), source)
        sent = [
            {"id": node, "label": label} | ({"time": time} if time else {}) for node, label, time in given
        ]
        self.write("labels", labels=sent, **({"source": source} if source else {}))

    @rule(source=sources | st.just("default"))
    def revert(self, source):
        nodes = self.from_source(source)
        self.step_back(nodes)
        assert self.write("labels/revert", source=source)["reverted"] == len(nodes)

    @rule(edges=edge_lists)
    def send_edges(self, edges):
        self.link(edges)
        self.write("edges", edges=edges)

    @rule(gone=st.lists(ids, max_size=2), edges=edge_lists)
    def delete(self, gone, edges):
        whole = {frozenset(edge) for edge in edges if len(edge) == 2}
        self.edges -= whole
        self.links = {link for link in self.links - set(edges) if frozenset(link[:2]) not in whole}
        self.forget(gone)
        self.write("delete", nodes=gone, edges=edges)

    @rule(rename=st.dictionaries(class_names, class_names))
    def rename(self, rename):
        former = self.former | {name: name for name in rename if name in self.labels.values()}
        self.former = {old: rename.get(new, new) for old, new in former.items() if old not in rename.values()}

        def renamed(dated):
            return dated and dated._replace(
                label=rename.get(dated.label, dated.label), earlier=renamed(dated.earlier)
            )

        self.dated = {node: renamed(dated) for node, dated in self.dated.items()}
        self.write("classes", rename=rename)

    @rule(changes=st.sampled_from([{"seed": 1}, {"fanout": 2}, {"learner": "closed-form"}, GRADIENT]))
    def change_model(self, changes):
        self.change(**changes)

    @rule(ignore=st.lists(types | st.sampled_from(["amount", "note"]), max_size=2))
    def ignore(self, ignore):
        self.change(ignore=ignore)

    @rule(challenger=st.sampled_from([None, {"learner": "auto"}, {"ignore": ["card", "shop"]}, GRADIENT]))
    def challenge(self, challenger):
        self.change(challenger=challenger)

    @precondition(lambda self: self.settings["challenger"])
    @rule()
    def promote(self):
        challenger = self.settings["challenger"]
        self.settings |= challenger | {"challenger": {name: self.settings[name] for name in challenger}}
        assert self.write("promote")["settings"] == self.settings

    def arrive_now(self):
        """Send enough live arrivals to set the graph's clock to the real time."""
        live = [f"live-{number}" for number in range(15)]
        self.write("nodes", nodes=[{"id": node} for node in live])
        self.write("delete", nodes=live)
        self.newest = math.inf

    @rule(label=class_names)
    def label_the_old(self, label):
        self.arrive_now()
        self.change(default_label={"label": label, "after": "1d"})
        self.change(default_label=None)
        due = {
            node
            for node in self.old - self.labels.keys() - self.kinds.keys()
            if self.features[node] is not None or node in self.texts
        }
        self.dated |= dict.fromkeys(due, Dated(self.former.get(label, label), OLD + 86_400, "default"))

    @rule()
    def expire_the_old(self):
        self.arrive_now()
        mentioned = sorted(self.features.keys() - self.sent)
        self.write("nodes", nodes=[{"id": node} for node in mentioned])  # which makes them young
        self.sent |= set(mentioned)
        self.change(retention="1d")
        self.change(retention=None)
        self.forget(self.old - self.kinds.keys())
        self.forget(self.old.difference(*self.pairs))  # an old entity goes only once it has no edges

    @rule(flush=st.booleans())
    def restart(self, flush):
        if flush:
            self.write("flush")
        query = Event("predict", sorted(self.features))
        before = self.service.run(self.service.ask(self.name, query))
        self.service.run(self.service.restart(self.name))
        after = self.service.run(self.service.ask(self.name, query))
        if after["offset"] == before["offset"]:  # else a quiet moment has refreshed the model
            for one, other in zip(after["predictions"], before["predictions"], strict=True):
                assert one == pytest.approx(other, abs=0.001)

    @invariant()
    def the_service_holds_what_the_oracle_does(self):
        self.former = {old: new for old, new in self.former.items() if new in self.labels.values()}
        stored = self.service.run(self.service.ask(self.name, Event("page")))["nodes"]
        assert {node["id"]: node["features"] for node in stored} == self.features
        assert {node["id"]: node["kind"] for node in stored if node["kind"]} == self.kinds
        assert {node["id"]: node["label"] for node in stored if node["label"]} == self.labels
        assert {
            frozenset((node["id"], other)) for node in stored for other in node["neighbors"]
        } == self.pairs
        links = {
            (node["id"], to, kind) for node in stored for kind, ends in node["links"].items() for to in ends
        }
        assert links == self.links
        assert {node["id"]: node["text"] for node in stored if node["text"]} == self.texts
        for node in (node for node in stored if node["label"]):
            dated = self.dated[node["id"]]
            assert node["label_source"] == dated.source
            if 2 * OLD <= dated.time < 3 * OLD:  # the present
                assert OLD * 1.5 < node["label_time"] < OLD * 4
            else:
                assert node["label_time"] == pytest.approx(dated.time, abs=1)
        status = self.service.run(self.service.ask(self.name, Event("status")))
        counts = [status[name] for name in ("nodes", "edges", "labelled", "error")]
        assert counts == [len(self.features), len(self.pairs), len(self.labels), None]
        assert status["settings"] == self.settings
        assert (status["challenger"] and status["challenger"]["error"]) is None
        assert status["links"] == Counter(kind for _, _, kind in self.links)
        assert {node["prediction"]["label"] for node in stored} <= {*self.labels.values(), None}


def test_random_writes_and_restarts_leave_what_a_dictionary_holds(tmp_path):
    plan = settings(
        max_examples=25,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with processes.Redis(tmp_path) as redis:
        service = Service(redis.url)
        with service.runner:
            try:
                run_state_machine_as_test(lambda: Machine(service), settings=plan)
            finally:
                service.run(service.close())
