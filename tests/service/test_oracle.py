"""Hypothesis drives a real store and worker. A few dictionaries and sets say what the graph must hold."""

import asyncio
import itertools

import orjson
import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.worker_calls import decoded_reply
from ocgl.service.worker.worker import Worker
from ocgl.store.client import RedisClient
from tests import processes

OLD = 1_000_000_000
ids = st.sampled_from("abcdefg")
labels = st.sampled_from(["x", "y", "z"])
values = st.none() | st.integers(-2, 2)
nodes = st.fixed_dictionaries(
    {"id": ids},
    optional={
        "features": st.tuples(values, values),
        "label": labels,
        "neighbors": st.lists(ids, max_size=2),
        "kind": st.sampled_from(["card", "seller"]),
    },
)
pairs = st.lists(st.tuples(ids, ids), max_size=3)
GRADIENT = {"learner": "er", "options": {"hidden": 4, "budget": 4}}


class Service:
    """The API's operations and a worker, both in this process so that a restart is quick."""

    def __init__(self, url):
        self.runner, self.url, self.names = asyncio.Runner(), url, itertools.count()
        self.run = self.runner.run
        self.run(self._start())

    async def _start(self):
        self.graphs = Graphs(RedisClient(self.url), 2**30, 0)
        calls = self.graphs.calls
        self.tasks = [asyncio.create_task(calls.rpc.listen()), asyncio.create_task(calls.watch())]
        self.worker, self.stop = Worker(RedisClient(self.url), torch.device("cpu"), 2**40, 1), asyncio.Event()
        self.working = asyncio.create_task(self.worker.run(self.stop))
        await calls.rpc.listening.wait()
        await self.worker.rpc.listening.wait()
        while not await calls.catalog.workers():
            await asyncio.sleep(0.01)

    async def restart(self, graph):
        """Make the worker forget the graph without saving it, so that it loads it again from the store."""
        await self.graphs.calls.call_all_workers(Event("drop", args={"graph": graph}), 60)

    async def ask(self, graph, query):
        for _ in range(1_000):
            try:
                return decoded_reply(await self.graphs.calls.ask(graph, query))
            except Refused as refusal:
                assert refusal.status == 503, refusal.detail
        raise TimeoutError

    async def close(self):
        self.stop.set()
        await self.working


class Machine(RuleBasedStateMachine):
    def __init__(self, service):
        super().__init__()
        self.service, self.name = service, f"g{next(service.names)}"
        self.features, self.labels, self.edges = {}, {}, set()  # `features` has every node
        self.sent, self.old, self.defaulted = set(), set(), set()
        self.kinds, self.former = {}, {}  # `former` has the class that each name from before a rename means

    @initialize(given=st.sampled_from([{}, GRADIENT]), named=st.booleans())
    def create(self, given, named):
        self.named = named
        self.service.run(self.service.graphs.create(self.name, given))

    def teardown(self):
        if hasattr(self, "named"):
            self.service.run(self.service.graphs.delete(self.name))

    def write(self, op, **body):
        status, _ = self.service.run(self.service.graphs.perform(self.name, parse(op, orjson.dumps(body))))
        assert status == 200

    def set_labels(self, given):
        self.defaulted -= given.keys()
        meant = {node: self.former.get(label, label) for node, label in given.items()}
        self.labels = {node: label for node, label in (self.labels | meant).items() if label}

    def change(self, **changes):
        assert self.service.run(self.service.graphs.change(self.name, changes))[0] == 200

    def link(self, edges):
        for edge in edges:
            self.features = dict.fromkeys(edge) | self.features
        self.edges |= {frozenset(edge) for edge in edges if edge[0] != edge[1]}

    def forget(self, gone):
        for node in gone:
            self.features.pop(node, None)
            self.labels.pop(node, None)
            self.kinds.pop(node, None)
            self.defaulted.discard(node)
        self.edges = {edge for edge in self.edges if edge.isdisjoint(gone)}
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
            self.link([(node["id"], other) for other in [node["id"], *node.get("neighbors", ())]])
            if "features" in node:
                amount, shop = node["features"]
                named = {"amount": amount} if amount is not None else {}
                named |= {} if shop is None else {"shop": None if merge and shop < 0 else f"s{shop}"}
                node["features"] = named if self.named else [amount, shop]
                self.set_features(node["id"], node["features"], merge)
            if "kind" in node:
                self.kinds[node["id"]] = node["kind"]
            self.sent.add(node["id"])
            self.old |= {node["id"]} if old else set()
        self.set_labels(dict.fromkeys(self.defaulted & self.kinds.keys()))
        self.set_labels({node["id"]: node["label"] for node in nodes if "label" in node})
        self.write("nodes", nodes=nodes, merge=merge)

    @rule(given=st.lists(st.tuples(ids, st.none() | labels), max_size=3))
    def send_labels(self, given):
        self.link([(node, node) for node, _ in given])
        self.set_labels(dict(given))
        self.write("labels", labels=[{"id": node, "label": label} for node, label in given])

    @rule(edges=pairs)
    def send_edges(self, edges):
        self.link(edges)
        self.write("edges", edges=edges)

    @rule(gone=st.lists(ids, max_size=2), edges=pairs)
    def delete(self, gone, edges):
        self.edges -= set(map(frozenset, edges))
        self.forget(gone)
        self.write("delete", nodes=gone, edges=edges)

    @rule(rename=st.dictionaries(labels, labels))
    def rename(self, rename):
        former = self.former | {name: name for name in rename if name in self.labels.values()}
        self.former = {old: rename.get(new, new) for old, new in former.items() if old not in rename.values()}
        self.labels = {node: rename.get(label, label) for node, label in self.labels.items()}
        self.write("classes", rename=rename)

    @rule(changes=st.sampled_from([{"seed": 1}, {"fanout": 2}, {"learner": "closed-form"}, GRADIENT]))
    def change_model(self, changes):
        self.change(**changes)

    def arrive_now(self):
        """Send enough live arrivals to set the graph's clock to the real time."""
        live = [f"live-{number}" for number in range(15)]
        self.write("nodes", nodes=[{"id": node} for node in live])
        self.write("delete", nodes=live)

    @rule(label=labels)
    def label_the_old(self, label):
        self.arrive_now()
        self.change(default_label={"label": label, "after": "1d"})
        self.change(default_label=None)
        due = {
            node
            for node in self.old - self.labels.keys() - self.kinds.keys()
            if self.features[node] is not None
        }
        self.set_labels(dict.fromkeys(due, label))
        self.defaulted |= due

    @rule()
    def expire_the_old(self):
        self.arrive_now()
        mentioned = sorted(self.features.keys() - self.sent)
        self.write("nodes", nodes=[{"id": node} for node in mentioned])  # which makes them young
        self.sent |= set(mentioned)
        self.change(retention="1d")
        self.change(retention=None)
        self.forget(self.old - self.kinds.keys())
        self.forget(self.old.difference(*self.edges))  # an old entity goes only once it has no edges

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
        } == self.edges
        status = self.service.run(self.service.ask(self.name, Event("status")))
        counts = [status[name] for name in ("nodes", "edges", "labelled", "error")]
        assert counts == [len(self.features), len(self.edges), len(self.labels), None]
        assert {node["prediction"]["label"] for node in stored} <= {*self.labels.values(), None}


def test_random_writes_and_restarts_leave_what_a_dictionary_holds(tmp_path):
    plan = settings(
        max_examples=15,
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
