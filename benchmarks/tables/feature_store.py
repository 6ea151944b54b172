"""The baseline for speed on tables: FastAPI, each link's counters in a Redis hash, and a LightGBM forest.

A request makes one pipelined read and one pipelined write, which Redis syncs. The forest is trained beforehand, and
its retraining isn't counted. `speed.py` starts it as

    FEATURE_STORE_REDIS=URL FEATURE_STORE_MODEL=FOLDER uvicorn benchmarks.tables.feature_store:build --factory
"""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import redis.asyncio
from fastapi import FastAPI
from pydantic import BaseModel

TREES = 200
NO_COUNTERS: dict[bytes, Any] = {}


class Node(BaseModel):
    id: str
    time: float = 0
    features: dict[str, float | str] = {}
    links: dict[str, str] = {}
    label: str | None = None


class Nodes(BaseModel):
    nodes: list[Node]


class Prediction(BaseModel):
    id: str
    label: str
    confidence: float


class Predictions(BaseModel):
    predictions: list[Prediction]


@dataclass
class Columns:
    """What the forest reads: a node's numbers and categories, and each link's rows, labels and last time."""

    numbers: list[str]
    categories: dict[str, dict[str, int]]
    links: list[str]
    classes: list[str]

    def row(self, node: Node, counters: Mapping[str, Mapping[bytes, Any]]) -> list[Any]:
        features = node.features
        row = [features.get(name, math.nan) for name in self.numbers]
        row += [codes.get(str(features.get(name)), math.nan) for name, codes in self.categories.items()]
        for link in self.links:
            known = counters.get(f"{link}:{node.links.get(link)}", NO_COUNTERS)
            labelled = int(known.get(b"0", 0)) + (positive := int(known.get(b"1", 0)))
            last = float(known.get(b"time", math.nan))
            row += int(known.get(b"rows", 0)), labelled, (positive + 1) / (labelled + 2), node.time - last
        return row

    def counted(self, node: Node) -> list[bytes]:
        """Return the counters that a node raises at each of its links."""
        return [b"rows"] if node.label is None else [b"rows", b"%d" % self.classes.index(node.label)]


def keys_of(node: Node) -> list[str]:
    return [f"{link}:{other}" for link, other in node.links.items()]


def train(rows: list[dict[str, Any]], folder: Path) -> None:
    """Fit the forest to the labelled rows of a table with two classes, and save it with its columns."""
    nodes = [Node(**row) for row in rows]
    values = defaultdict(set)
    for node in nodes:
        for name, value in node.features.items():
            values[name].add(value)
    categories = {name: seen for name, seen in values.items() if str in map(type, seen)}
    columns = Columns(
        [name for name in values if name not in categories],
        {name: {str(value): code for code, value in enumerate(seen)} for name, seen in categories.items()},
        sorted({link for node in nodes for link in node.links}),
        sorted({node.label for node in nodes if node.label is not None}),
    )
    counters: dict[str, Counter[bytes]] = defaultdict(Counter)
    x, y = [], []
    for node in nodes:
        if node.label is not None:
            x.append(columns.row(node, counters))
            y.append(columns.classes.index(node.label))
        for key in keys_of(node):
            counters[key].update(columns.counted(node))
            counters[key][b"time"] = int(node.time)
    forest = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(np.array(x), y), TREES)
    forest.save_model(folder / "forest.txt")
    (folder / "columns.json").write_text(json.dumps(asdict(columns)))


def build() -> FastAPI:
    folder = Path(os.environ["FEATURE_STORE_MODEL"])
    store = redis.asyncio.Redis.from_url(os.environ["FEATURE_STORE_REDIS"], protocol=2)
    forest = lightgbm.Booster(model_file=folder / "forest.txt")
    columns = Columns(**json.loads((folder / "columns.json").read_text()))
    app = FastAPI()

    @app.get("/readyz")
    async def ready() -> bool:
        return bool(await store.ping())

    @app.post("/v1/graphs/{graph}/nodes")
    async def add(graph: str, body: Nodes) -> Predictions:
        raised: dict[str, Counter[bytes]] = defaultdict(Counter)  # so that a request writes each counter once
        times = {}
        for node in body.nodes:
            for key in keys_of(node):
                raised[key].update(columns.counted(node))
                times[key] = node.time
        pipe = store.pipeline(transaction=False)
        for key in raised:
            pipe.hgetall(f"{graph}:{key}")
        counters = dict(zip(raised, await pipe.execute(), strict=True))

        rows = np.array([columns.row(node, counters) for node in body.nodes])
        shares = np.asarray(forest.predict(rows, num_threads=1)).tolist()

        pipe.mset({f"{graph}:row:{node.id}": node.model_dump_json() for node in body.nodes})  # for retraining
        for key, counts in raised.items():
            pipe.hset(f"{graph}:{key}", "time", times[key])
            for name, count in counts.items():
                pipe.hincrby(f"{graph}:{key}", name, count)
        await pipe.execute()
        return Predictions(
            predictions=[
                Prediction(id=node.id, label=columns.classes[share > 0.5], confidence=max(share, 1 - share))
                for node, share in zip(body.nodes, shares, strict=True)
            ]
        )

    return app
