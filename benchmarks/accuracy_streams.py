"""The streams of the accuracy benchmark: seven public graphs, and the harder streams that users have."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse

from ocgl.schema.event import NO_EDGES
from ocgl.schema.features import Features
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes, simple_edges
from ocgl.streams.datasets.loading import load
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import TRAIN, Order, Stream

Random = np.random.Generator


@dataclass(frozen=True)
class Case:
    """One row of the benchmark: how its stream is made, how it is scored, and which offline model it is held to."""

    data: Callable[[Random], Dataset]
    order: Order = "random"
    metric: str = "accuracy"  # or "aa", "auc", "ap"
    labels: Callable[[Stream, Random], None] | None = None  # changes the labels that are sent
    delay: int = 0  # nodes between a node and its label
    rival: str = "network"  # or "linear": logistic regression; or "history", scored on arrival

    def stream(self, seed: int) -> Stream:
        rng = np.random.default_rng([seed, 1])
        stream = Stream(self.data(rng), self.order, seed)
        if self.labels:
            self.labels(stream, rng)
        late = stream.order[len(stream.order) - self.delay :]  # their labels never come
        stream.split[late[stream.split[late] == TRAIN]] = UNLABELLED
        return stream


@dataclass(frozen=True, eq=False)
class PartlyBlank(Dataset):
    """A stream in which some nodes are sent without features."""

    blank: np.ndarray | None = None

    def features(self, nodes: Nodes) -> Features:
        assert self.blank is not None
        whole = super().features(nodes)
        pairs = zip(whole.records, self.blank[nodes], strict=True)
        return replace(whole, records=[None if blank else record for record, blank in pairs])


@cache
def stored_graph(name: str) -> Dataset:
    """Return the graph of this name from the folder `OCGL_DATA`. Nothing is downloaded."""
    return load(str(Path(os.environ["OCGL_DATA"]) / f"{name}.npz"))


def public(
    name: str, change: Callable[[Dataset, Random], Dataset] | None = None
) -> Callable[[Random], Dataset]:
    return lambda rng: change(stored_graph(name), rng) if change else stored_graph(name)


def two_percent(stream: Stream, rng: Random) -> None:
    stream.split[rng.permutation(stream.nodes(TRAIN))[len(stream.order) // 50 :]] = UNLABELLED


def twenty_a_class(stream: Stream, rng: Random) -> None:
    training = rng.permutation(stream.nodes(TRAIN))
    for label in range(len(stream.dataset.classes)):
        stream.split[training[stream.dataset.labels[training] == label][20:]] = UNLABELLED


def single_example(stream: Stream, rng: Random) -> None:
    training = rng.permutation(stream.nodes(TRAIN))
    stream.split[training[stream.dataset.labels[training] == 0][1:]] = UNLABELLED


def tenth_wrong(stream: Stream, rng: Random) -> None:
    labels, classes, training = stream.dataset.labels.copy(), len(stream.dataset.classes), stream.nodes(TRAIN)
    wrong = rng.choice(training, len(training) // 10, replace=False)
    labels[wrong] = (labels[wrong] + rng.integers(1, classes, len(wrong))) % classes
    stream.dataset = replace(stream.dataset, labels=labels)


def one_in_a_hundred(data: Dataset, rng: Random) -> Dataset:
    """Make the task the first class against the rest, and thin that class out to one node in a hundred."""
    rare, others = np.flatnonzero(data.labels == 0), np.flatnonzero(data.labels != 0)
    kept = np.concatenate([others, rng.permutation(rare)[: len(others) // 99]])
    numbers = np.full(len(data), -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    edges = numbers[data.edges]
    return Dataset(
        data.name, data.rows[kept], 1 * (data.labels[kept] == 0), range(2), edges[edges.min(1) >= 0]
    )


def no_edges(data: Dataset, rng: Random) -> Dataset:
    return replace(data, edges=NO_EDGES)


def blanked(data: Dataset, blank: np.ndarray) -> Dataset:
    return PartlyBlank(data.name, data.rows, data.labels, data.classes, data.edges, blank=blank)


def no_features(data: Dataset, rng: Random) -> Dataset:
    return blanked(data, np.ones(len(data), bool))


def half_blank(data: Dataset, rng: Random) -> Dataset:
    return blanked(data, rng.random(len(data)) < 0.5)


def bipartite(data: Dataset, rng: Random) -> Dataset:
    """Make a graph with two sides, of which only the side without features has labels."""
    side = rng.random(len(data)) < 0.5
    across = data.edges[side[data.edges[:, 0]] != side[data.edges[:, 1]]]
    return blanked(replace(data, edges=across, labels=np.where(side, data.labels, UNLABELLED)), side)


def wild_columns(data: Dataset, rng: Random) -> Dataset:
    """Scale the columns from millionths to millions, and add two constants, missing values and an outlier."""
    rows = data.rows[np.arange(len(data))]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    rows = rows * 10.0 ** rng.uniform(-6, 6, rows.shape[1])
    rows = np.column_stack([rows, np.full((len(rows), 2), [0.1, 7e6])]).astype(np.float32)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    rows[rng.integers(len(rows)), 0] = 1e30
    return replace(data, rows=rows)


def embeddings(labels: Nodes, width: int, signal: float, rng: Random) -> np.ndarray:
    """Make features like a text encoder's: unit length, a shared direction, and a slowly falling spectrum."""
    spectrum = np.arange(10, width + 10) ** -0.5
    centres = rng.standard_normal((labels.max() + 1, width)) * spectrum**1.25 * signal
    rows = (centres[labels] + rng.standard_normal((len(labels), width)) * spectrum).astype(np.float32)
    rows[:, -1] += 2
    rows = rows @ np.linalg.qr(rng.standard_normal((width, width), np.float32)).Q
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def embedded(width: int) -> Callable[[Dataset, Random], Dataset]:
    return lambda data, rng: replace(data, rows=embeddings(data.labels, width, 0.13, rng))


def long_tail(rng: Random) -> Dataset:
    shares = 1 / np.arange(5, 805)
    labels = np.concatenate([np.arange(800).repeat(3), rng.choice(800, 17_600, p=shares / shares.sum())])
    return Dataset("long-tail", embeddings(labels, 768, 0.5, rng), labels, range(800), NO_EDGES)


def orders(rng: Random, count: int = 30_000, cards: int = 4_000) -> Dataset:
    """Generate orders linked by their cards. Some cards are stolen at some time, and then mostly used for fraud."""
    shares = 1 / np.arange(20, cards + 20)
    card = rng.choice(cards, count, p=shares / shares.sum())
    stolen_at = np.where(rng.random(cards) < 0.1, rng.uniform(-count, count, cards), np.inf)
    times = np.arange(count, dtype=np.float64)
    labels = 1 * (rng.random(count) < np.where(times > stolen_at[card], 0.6, 0.01))
    rows = (
        rng.standard_normal((count, 8)) + 0.5 * rng.standard_normal((cards, 8))[card] + 0.4 * labels[:, None]
    )
    rows[:, 0] = np.exp(3 + rows[:, 0])
    edges = np.stack([np.arange(count), count + card], 1).astype(np.int32)
    return Dataset("orders", rows.astype(np.float32), labels, range(2), edges, times, hubs=cards)


def mines(rng: Random, side: int = 100) -> Dataset:
    """Generate Minesweeper: half of the cells show how many mines they touch. A neighbour's label misleads."""
    cells = np.arange(side**2).reshape(side, side)
    shifts = [(cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])]
    shifts += [(cells[1:, 1:], cells[:-1, :-1]), (cells[1:, :-1], cells[:-1, 1:])]
    edges = simple_edges(np.concatenate([np.stack(pair, 2).reshape(-1, 2) for pair in shifts]), side**2)
    labels = 1 * (rng.random(side**2) < 0.2)
    touched = np.bincount(edges.ravel(), labels[edges[:, ::-1]].ravel()).astype(int).clip(max=5)
    shown = np.where(rng.random(side**2) < 0.5, touched + 1, 0)
    return Dataset("mines", np.eye(7, dtype=np.float32)[shown], labels, range(2), edges)


def sentences(rng: Random, count: int = 12_000, classes: int = 12) -> Dataset:
    """Generate a chain of words. Each word's class follows from the previous one's, and is seldom the same."""
    follows = rng.dirichlet(np.full(classes, 0.2), classes).cumsum(1)
    labels = np.zeros(count, int)
    for place, draw in enumerate(rng.random(count - 1)):
        labels[place + 1] = follows[labels[place]].searchsorted(draw)
    edges = np.stack([np.arange(1, count), np.arange(count - 1)], 1).astype(np.int32)
    return Dataset("sentences", embeddings(labels, 300, 0.2, rng), labels, range(classes), edges)


def generated(rng: Random) -> Dataset:
    return synthetic(seed=int(rng.integers(2**32)))


amazon, cora, pubmed = public("amazon_computers"), public("cora"), public("pubmed")

GRAPHS = {
    "amazon_computers": Case(amazon, "class", "aa"),
    "coauthor_cs": Case(public("coauthor_cs"), "class", "aa"),
    "cora": Case(cora, "class", "aa"),
    "pubmed": Case(pubmed, "time", "aa"),
    "tolokers": Case(public("tolokers"), metric="auc"),
    "actor": Case(public("actor"), "class", "aa"),
    "flickr_attributed": Case(public("flickr_attributed"), "class", "aa"),
}
HARD = {
    "2% labelled, amazon": Case(amazon, labels=two_percent),
    "2% labelled, pubmed": Case(pubmed, labels=two_percent),
    "20 a class, cora": Case(cora, labels=twenty_a_class),
    "20 a class, coauthor": Case(public("coauthor_cs"), labels=twenty_a_class),
    "5,000 late, pubmed": Case(pubmed, "time", delay=5_000),
    "10% wrong, cora": Case(cora, labels=tenth_wrong),
    "1 in 100, pubmed, AUC": Case(public("pubmed", one_in_a_hundred), metric="auc"),
    "1 in 100, pubmed, AP": Case(public("pubmed", one_in_a_hundred), metric="ap"),
    "single example, cora": Case(cora, labels=single_example),
    "cards on arrival, AUC": Case(orders, "time", "auc", delay=2_000, rival="history"),
    "cards on arrival, AP": Case(orders, "time", "ap", delay=2_000, rival="history"),
    "no edges, cora": Case(public("cora", no_edges)),
    "no features, cora": Case(public("cora", no_features)),
    "half featureless, cora": Case(public("cora", half_blank)),
    "bipartite, amazon": Case(public("amazon_computers", bipartite)),
    "wild columns, tolokers": Case(public("tolokers", wild_columns), metric="auc"),
    "wild columns, synthetic": Case(lambda rng: wild_columns(generated(rng), rng)),
    "384 embeddings, cora": Case(public("cora", embedded(384))),
    "1,536 embeddings, cora": Case(public("cora", embedded(1_536))),
    "800 classes, no edges": Case(long_tail, rival="linear"),
    "minesweeper": Case(mines, metric="auc"),
    "sentences": Case(sentences),
}
