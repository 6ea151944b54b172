"""Sends seeded writes of every kind, and checks that a service treated them as one uninterrupted engine would."""

import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat

import httpx
import numpy as np
import orjson
import torch

from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.schema.results import as_reply
from ocgl.schema.shared_entries import request_count, results_by_request
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog

_HOUR, _BEGINNING, _IDS = 3_600, 1_600_000_000, 3_000
_AGING = {"retention": "30d", "default_label": {"label": "c0", "after": "2d"}}
_WATCH = {"watch": {"label": "c1", "above": 0.4}}
# Each kind of graph: its settings, and two changes that are sent in turn, each of which needs a new model.
KINDS = {
    "aging": (_AGING, [{"fanout": 5}, {"fanout": 10}]),
    "named": (
        {"challenger": {"learner": "closed-form", "ignore": ["device", "x0"]}},
        [{"options": {"half_life": 500}}, {"options": {"half_life": None}}],
    ),
    "gradient": ({"learner": "er", "options": {"hidden": 16, "budget": 100}}, [{"seed": 1}, {"seed": 0}]),
}


def on_log(url, graph, work):
    """Run `work(log)` on a graph's log."""

    async def run():
        server = RedisClient(url, 3)
        try:
            return await work(GraphLog(server, graph))
        finally:
            await server.close()

    return asyncio.run(run())


def _models(status):
    """Return the members of each role, and how many arrivals a challenger has been compared on."""
    challenger = status["challenger"]
    roles = [status, challenger] if challenger else [status]
    members = [[member["learner"] for member in role["members"]] for role in roles]
    return members, challenger and (challenger["error"], challenger["quality"]["overall"]["scored"])


def _alert_key(alert):
    return alert["cursor"], alert["id"], alert["offset"]


def _alerts_after(engine, cursor):
    """Return the keys of all of an engine's alerts after a cursor."""
    page = engine.read(Event("alerts", args={"after": cursor}))
    return (
        [*map(_alert_key, page["alerts"]), *_alerts_after(engine, page["cursor"])] if page["alerts"] else []
    )


def _place_in(stored, sent):
    """Return which of an entry's requests is the one that was sent, or None. Only single nodes share entries here."""
    if request_count(stored) == 1:
        return 0 if not sent or stored.to_bytes() == sent.to_bytes() else None
    nodes = list(zip(stored.ids, stored.features.records, stored.labels or repeat(None), strict=False))
    node = *sent.ids, *sent.features.records, *(sent.labels or [None])
    return nodes.index(node) if node in nodes else None


@dataclass
class Comparison:
    lost: list = field(default_factory=list)  # the offsets of acknowledged writes that the log lacks
    compared: int = 0  # predictions
    other_label: int = 0
    confidence_gap: float = 0.0
    other_counts: dict = field(default_factory=dict)
    alerts: int = 0  # that the consumer read
    wrong_alerts: list = field(
        default_factory=list
    )  # that it missed or read twice, or that were never raised

    def add(self, served, unbroken):
        for one, other in zip(served, unbroken, strict=True):
            self.compared += 1
            self.other_label += one["label"] != other["label"]
            gap = abs((one["confidence"] or 0) - (other["confidence"] or 0))
            self.confidence_gap = max(self.confidence_gap, gap)

    @property
    def same(self):
        close = self.other_label <= self.compared / 1_000 and self.confidence_gap <= 0.001
        return (
            self.compared > 0 and close and not self.lost and not self.other_counts and not self.wrong_alerts
        )


class Traffic:
    """One client of one graph. Like a careful user, it sends a request again until it is acknowledged."""

    def __init__(self, apis, redis_url, name, kind, seed=0, **settings):
        self.apis, self.redis_url, self.name, self.kind = apis, redis_url, name, kind
        self.rng, self.path = np.random.default_rng([seed, *name.encode()]), f"/v1/graphs/{name}"
        self.acknowledged, self.entries, self.statuses = [], [], Counter()
        self.answered_at, self.steps, self.changes, self.error = 0.0, 0, 0, None
        self._stop, self._thread = threading.Event(), None
        self.alerts, self.cursor = [], ""
        # Only live nodes raise alerts on arrival. In the other graphs, labels without a time raise them.
        self.beginning = int(time.time()) if kind == "gradient" else _BEGINNING
        self.request("PUT", "", KINDS[kind][0] | _WATCH | settings)
        self.copy_log()

    def request(self, method, route, body=None):
        """Send a request to the APIs in turn until one takes it. Fail after two minutes, or on any other error."""
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            api = self.apis[self.statuses.total() % len(self.apis)]
            try:
                reply = api.http.request(method, self.path + route, json=body)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                self.statuses["no connection"] += 1
            else:
                self.statuses[reply.status_code] += 1
                if reply.status_code not in (429, 503):
                    assert reply.status_code < 300, (route, reply.text)
                    return reply
                assert "retry-after" in reply.headers
            time.sleep(0.05)
        raise TimeoutError(f"{method} {self.path}{route} was refused for two minutes")

    def _node(self, number):
        rng, label = self.rng, number % 3
        values = (rng.normal(size=6) + 1.5 * np.eye(6)[label]).round(3).tolist()
        node = {"id": number, "features": values, "time": self.beginning + self.steps * 2 * _HOUR}
        if self.kind == "named":
            names = 6 + min(self.steps // 3, 14)  # new names keep coming, so the model is widened
            node["features"] = {f"x{i}": values[i % 6] for i in range(names)} | {"shop": f"s{number % 30}"}
        node["neighbors"] = [*(rng.integers(_IDS // 3, size=2) * 3 + label).tolist(), f"card-{number % 99}"]
        if self.kind == "named":
            node["features"]["tags"] = [f"t{label}", f"u{number % 5}"]
            node["text"] = {"note": f"parcel {['red', 'green', 'blue'][label]} number {number % 7}"}
        if self.kind != "gradient" and self.steps > 2:  # the first links come to a graph that has edges
            node["links"] = {"device": f"device-{number % 60}", "rated": node["neighbors"][:1]}
        if rng.random() < 0.6:
            node["label"] = f"c{label}"
            if rng.random() < 0.3:
                node["label_time"] = node["time"] + _HOUR
        return node

    def _write(self):
        rng, named = self.rng, self.kind == "named"
        # A first large request brings enough labels for both members of `auto` to answer.
        ids = rng.integers(_IDS, size=1_200 if named and self.steps == 1 else 40).tolist()
        if named and self.steps % 17 == 0:
            return "promote", {}
        ops = ["nodes", "labels", "edges", "delete", "classes", "labels/revert", "flush"]
        match rng.choice(ops, p=[0.67, 0.12, 0.05, 0.07, 0.03, 0.03, 0.03]) if self.steps > 1 else "nodes":
            case "nodes":
                card = {"id": f"card-{ids[0] % 99}", "kind": "card"}
                return "nodes", {"nodes": [*map(self._node, ids), card], "merge": self.steps % 2 == 1}
            case "labels":
                labels = rng.choice(["c0", "c1", "c2", "rare", None], 10)
                sent = [{"id": i, "label": c} for i, c in zip(ids, labels, strict=False)]
                for one in sent[::2]:
                    one["time"] = self.beginning + int(rng.integers(self.steps * 2)) * _HOUR
                return "labels", {"labels": sent, "source": f"batch-{rng.integers(2)}"}
            case "labels/revert":
                return "labels/revert", {"source": f"batch-{rng.integers(2)}"}
            case "edges":
                pairs = list(zip(ids[::2], ids[1::2], strict=True))
                return "edges", {
                    "edges": pairs + [[a, b, "rated"] for a, b in pairs[:3] if self.kind != "gradient"]
                }
            case "delete":
                edges = [[i, f"card-{i % 99}"] for i in ids[5:]] + [
                    [i, f"device-{i % 60}", "device"] for i in ids[5:]
                ]
                return "delete", {"nodes": ids[:5], "edges": edges}
            case "classes":
                return "classes", {"rename": [{"rare": "scarce"}, {"scarce": "c1"}][rng.integers(2)]}
        return "flush", {}

    def step(self, count=1):
        for _ in range(count):
            self.steps += 1
            op, body = self._write()
            began, reply = time.monotonic(), self.request("POST", f"/{op}", body)
            self.acknowledged.append((op, body, reply.json()))
            if reply.status_code == 200:
                self.answered_at = began
            if self.steps % 3 == 0:
                self.read_alerts()
            if self.steps % 8 == 0:
                self._post_together()

    def _post_together(self):
        """Post single nodes from several threads at once, so that some of them share an entry."""
        bodies = [{"nodes": [self._node(number)]} for number in self.rng.integers(_IDS, size=8).tolist()]
        with ThreadPoolExecutor(len(bodies)) as pool:
            replies = pool.map(lambda body: self.request("POST", "/nodes", body).json(), bodies)
            self.acknowledged += [("nodes", *pair) for pair in zip(bodies, replies, strict=True)]

    def read_alerts(self):
        """Read on from the cursor, as a consumer that keeps it does."""
        while True:
            page = self.request("GET", f"/alerts?after={self.cursor}").json()
            self.alerts += map(_alert_key, page["alerts"])
            self.cursor = page["cursor"]
            if not page["alerts"]:
                return

    def change_settings(self):
        self.changes += 1
        reply = self.request("PATCH", "", KINDS[self.kind][1][(self.changes - 1) % 2])
        self.acknowledged.append(("settings", None, reply.json()))

    def copy_log(self):
        """Copy the log's new entries. A reader's lease of a day keeps the log from being trimmed past them."""

        async def read(log):
            while entries := await log.read(len(self.entries), 0):
                assert entries[0].offset == len(self.entries) + 1, "the log has a gap"
                if self.entries and entries[0].previous_tag != self.entries[-1].tag:
                    self.entries.pop()  # a failover lost it
                else:
                    self.entries += entries
            (incarnation,) = await log.fields("born")
            await log.server.script(
                "renew_lease", log.keys, "copy", incarnation, 24 * _HOUR * 1_000, len(self.entries), 0, 0
            )

        on_log(self.redis_url, self.name, read)

    def start(self, pause=0.1):
        """Write in the background, with a quiet moment now and then."""

        def run():
            try:
                while not self._stop.wait(1.6 if self.steps % 40 == 39 else pause):
                    self.step()
                    with suppress(ConnectionError):
                        self.copy_log()
            except Exception as error:
                self.error = error

        self._stop.clear()
        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def answered_since(self, moment):
        if self.error:
            raise self.error
        return self.answered_at > moment

    def stop(self):
        self._stop.set()
        if self._thread:
            self._thread.join()
        if self.error:
            raise self.error

    def compare(self):
        """Compare each write's predictions, and all nodes' at the end, with an engine that applies the whole log."""
        self.stop()
        while self.request("POST", "/flush").status_code != 200:
            pass
        ids = [str(number) for number in range(_IDS)]
        last, status = self.request("POST", "/predict", {"ids": ids}).json(), self.request("GET", "").json()
        self.read_alerts()
        self.copy_log()
        torch.set_num_threads(1)
        engine, result, replies = Engine(), Comparison(), {}
        raised, result.alerts = [], len(self.alerts)
        for entry in self.entries:
            event = Event.from_bytes(entry.event)
            applied = run_to_end(engine.apply(entry.offset, entry.at, event))
            replies[entry.offset] = list(map(as_reply, results_by_request(event, applied)))
            raised += _alerts_after(engine, raised[-1][0] if raised else None)
            if entry.offset == last["offset"]:
                result.add(last["predictions"], engine.read(Event("predict", ids))["predictions"])
            if entry.offset == status["applied"]:
                own = engine.read(Event("status"))
                counts = (
                    "settings",
                    "nodes",
                    "edges",
                    "links",
                    "labelled",
                    "featureless",
                    "held",
                    "classes",
                    "class_sizes",
                    "error",
                )
                result.other_counts = {name: own[name] for name in counts if own[name] != status[name]}
                if _models(own) != _models(status):
                    result.other_counts["models"] = _models(own), _models(status)
        # An alert goes with its node, so the consumer may rightly miss those that the engine no longer has.
        missed = set(_alerts_after(engine, None)).difference(self.alerts)
        result.wrong_alerts = [*missed, *(Counter(self.alerts) - Counter(raised))]
        for op, body, reply in self.acknowledged:
            offset = reply["offset"]
            stored = Event.from_bytes(self.entries[offset - 1].event) if offset in replies else Event("")
            place = _place_in(stored, body and parse(op, orjson.dumps(body))) if stored.op == op else None
            if place is None:
                result.lost.append(offset)
            elif reply.get("predictions"):
                result.add(reply["predictions"], replies[offset][place]["predictions"])
        return result
