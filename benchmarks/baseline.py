"""The baseline for speed: the graph in Redis sets, and a GCN with replay in the API's process.

python -m benchmarks.baseline REDIS_URL PORT THREADS DEVICE
"""

import random
import sys

import numpy as np
import redis
import torch
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from torch_geometric.nn import GCN

FANOUT, HIDDEN, STEP, BUFFER, CLASSES = 10, 256, 50, 1_000, 16


class Node(BaseModel):
    id: str
    features: list[float]
    neighbors: list[str] = []
    label: int | None = None


class Nodes(BaseModel):
    nodes: list[Node]


class Query(BaseModel):
    ids: list[str]


class Prediction(BaseModel):
    id: str
    label: int
    confidence: float


class Predictions(BaseModel):
    predictions: list[Prediction]


class Classifier:
    def __init__(self, store: redis.Redis, name: str, width: int, device: str) -> None:
        self.store, self.name, self.device = store, name, device
        self.model = GCN(width, HIDDEN, 2, CLASSES).to(device)
        self.optimiser = torch.optim.Adam(self.model.parameters(), 1e-3)
        self.missing = bytes(4 * width)
        self.buffer: list[tuple[str, int]] = []
        self.seen = 0

    def store_nodes(self, nodes: list[Node]) -> None:
        pipe = self.store.pipeline(transaction=False)
        for node in nodes:
            pipe.set(f"{self.name}:x:{node.id}", np.array(node.features, np.float32).tobytes())
            if node.label is not None:
                pipe.set(f"{self.name}:y:{node.id}", node.label)
            if node.neighbors:
                pipe.sadd(f"{self.name}:n:{node.id}", *node.neighbors)
            for neighbor in node.neighbors:
                pipe.sadd(f"{self.name}:n:{neighbor}", node.id)
        pipe.execute()

    def logits(self, ids: list[str]) -> torch.Tensor:
        places = {node: place for place, node in enumerate(dict.fromkeys(ids))}
        frontier, sources, targets = list(places), [], []
        for _ in range(2):
            pipe = self.store.pipeline(transaction=False)
            for node in frontier:
                pipe.srandmember(f"{self.name}:n:{node}", FANOUT)
            known = len(places)
            for node, neighbors in zip(frontier, pipe.execute(), strict=True):
                sources += [places.setdefault(neighbor.decode(), len(places)) for neighbor in neighbors]
                targets += [places[node]] * len(neighbors)
            frontier = list(places)[known:]
        rows = self.store.mget([f"{self.name}:x:{node}" for node in places])
        x = torch.frombuffer(bytearray().join(row or self.missing for row in rows), dtype=torch.float32)
        edges = torch.from_numpy(np.array([sources, targets], np.int64)).to(self.device)
        return self.model(x.view(len(places), -1).to(self.device), edges)[[places[node] for node in ids]]

    @torch.no_grad()
    def predict(self, ids: list[str]) -> Predictions:
        confidences, labels = self.logits(ids).softmax(1).max(1)
        found = zip(ids, labels.tolist(), confidences.tolist(), strict=True)
        return Predictions(predictions=[Prediction(id=i, label=y, confidence=p) for i, y, p in found])

    def learn(self, examples: list[tuple[str, int]]) -> None:
        for start in range(0, len(examples), STEP):
            new = examples[start : start + STEP]
            ids, labels = zip(*new, *random.sample(self.buffer, min(len(new), len(self.buffer))), strict=True)
            loss = torch.nn.functional.cross_entropy(
                self.logits(list(ids)), torch.tensor(labels, device=self.device)
            )
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            for example in new:
                self.seen += 1
                if len(self.buffer) < BUFFER:
                    self.buffer.append(example)
                elif (place := random.randrange(self.seen)) < BUFFER:
                    self.buffer[place] = example


def build(store: redis.Redis, device: str) -> FastAPI:
    app = FastAPI()
    graphs: dict[str, Classifier] = {}

    @app.get("/readyz")
    async def ready() -> bool:
        return bool(store.ping())

    @app.post("/v1/graphs/{graph}/nodes")
    async def add(graph: str, body: Nodes) -> Predictions:
        if graph not in graphs:
            graphs[graph] = Classifier(store, graph, len(body.nodes[0].features), device)
        graphs[graph].store_nodes(body.nodes)
        predictions = graphs[graph].predict([node.id for node in body.nodes])
        graphs[graph].learn([(node.id, node.label) for node in body.nodes if node.label is not None])
        return predictions

    @app.post("/v1/graphs/{graph}/predict")
    async def predict(graph: str, body: Query) -> Predictions:
        return graphs[graph].predict(body.ids)

    return app


if __name__ == "__main__":
    url, port, threads, device = sys.argv[1:]
    torch.set_num_threads(int(threads))
    app = build(redis.Redis.from_url(url, protocol=2), device)
    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", timeout_keep_alive=600)
