"""The pipeline that a team would build by hand, as the rival to ocgl. It uses none of ocgl's code.

Its models are refitted as the labels grow, each time on the labels that ocgl has been sent by then:

- A linear SVM on TF-IDF words and letter n-grams, categories, links, pairs of links, edges and neighbours' labels.
- With more than two classes, LightGBM and extremely randomised trees on the row's own columns.
- LightGBM on the own columns, the counters of `counters.py`, and what the models above said when each row arrived.
  With more than two classes, it ranks their likeliest few.

The answer is a weighted sum of their scores, or the last model's alone. That choice and the weights are made for each
table on its first half. Some of those rows are scored too, which favours the pipeline a little.
"""

from collections.abc import Callable
from itertools import pairwise

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.svm import LinearSVC

from benchmarks.tables import counters
from benchmarks.tables import scores as scoring
from benchmarks.tables.scores import UNSCORED_SHARE, Prediction
from benchmarks.tables.table import Table

FIRST_FIT = 0.05  # of the labels. Earlier fits would only answer rows that aren't scored.
GROWTH = 1.05  # of the labels, from one fit to the next
SLOW_GROWTH = 1.15  # for the two models that cost most, whose trees grow with the number of classes
CANDIDATES = 5  # classes that are ranked for a row
UNLIKELY = -9.0  # the log-probability of a class that a model doesn't know or doesn't rank
SVM_COST = 0.5
NUMBER_BINS = 10  # the SVM reads a number as its decile
TREES = {
    "learning_rate": 0.05,
    "num_leaves": 24,
    "feature_fraction": 0.3,
    "min_data_in_leaf": 40,
    "lambda_l2": 10,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
}
ROUNDS = 200
# Two classes are cheap, and noisy. They get small trees and randomised ones, since each kind wins on some tables.
TWO_CLASS_TREES = (TREES | {"num_leaves": 8, "learning_rate": 0.07}, TREES | {"extra_trees": True})
SOFTMAX_TREES = TREES | {
    "learning_rate": 0.2,
    "feature_fraction": 0.6,
    "min_data_in_leaf": 20,
    "lambda_l2": 3,
}
SOFTMAX_ROUNDS = 50

# Takes the rows to learn from and the rows to answer, and returns the latter's scores, [rows, classes].
Model = Callable[[np.ndarray, np.ndarray], np.ndarray]


def on_arrival(table: Table, labels: np.ndarray, model: Model, growth: float) -> np.ndarray:
    """Returns each row's scores, [rows, classes], from the last fit before its request. Before the first, zeros."""
    sent = table.label_order
    sent_at, starts, wanted = table.known_from[sent], [], FIRST_FIT * len(sent)
    while wanted < len(sent):
        starts.append(sent_at[int(wanted)])
        wanted = growth * np.searchsorted(sent_at, starts[-1], "right")
    scores = np.zeros((len(table), labels.max() + 1), np.float32)
    for start, end in pairwise([*starts, len(table)]):
        if len(np.unique(labels[known := sent[sent_at <= start]])) > 1:
            scores[start:end] = model(known, np.arange(start, end))
    return scores


def token_counts(table: Table) -> list[sparse.csr_matrix]:
    """Returns blocks of token counts, each [rows, tokens]. A token's column is only its name, as with hashing."""
    frame, blocks = table.frame, []
    for text in (frame[column].fillna("") for column in table.texts):
        blocks.append(CountVectorizer(ngram_range=(1, 2), token_pattern=r"[^\W_]+").fit_transform(text))
        blocks.append(CountVectorizer(analyzer="char_wb", ngram_range=(3, 5)).fit_transform(text))
    first = frame.iloc[: int(FIRST_FIT * len(frame))]
    keys = [
        np.digitize(
            frame[name], np.unique(first[name].quantile(np.linspace(0, 1, NUMBER_BINS + 1)).fillna(0))
        )
        if frame[name].dtype.kind in "if"
        else frame[name]
        for name in [*table.features, *table.links]
    ]
    values = np.column_stack([*keys, *counters.pair_keys(table), np.zeros(len(table))]).tolist()
    tokens = [[f"{place} {value}" for place, value in enumerate(row)] for row in values]
    blocks.append(CountVectorizer(analyzer=list).fit_transform(tokens))
    if len(table.edges):
        ids, tokens = frame.id.tolist(), [[] for _ in tokens]
        for source, target, kind, row in table.edges.itertuples(index=False):
            tokens[row].append(f"{kind} to {target}" if ids[row] == source else f"{kind} from {source}")
        blocks.append(CountVectorizer(analyzer=list).fit_transform(tokens))
    return blocks


def linear_svm(table: Table, labels: np.ndarray) -> Model:
    blocks = token_counts(table)
    shares = [
        sparse.csr_matrix(counts / (counts.sum(1, keepdims=True) + 1))
        for counts in counters.neighbor_labels(table, labels)
    ]

    def model(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        rows = np.concatenate([known, asked])
        weighted = [
            TfidfTransformer(sublinear_tf=True).fit(each[known]).transform(each[rows]) for each in blocks
        ]
        x = sparse.hstack([*weighted, *(each[rows] for each in shares)], "csr")
        svm = LinearSVC(C=SVM_COST, dual=True, tol=0.3, random_state=0).fit(x[: len(known)], labels[known])
        margins = svm.decision_function(x[len(known) :])
        # A class that was not yet seen lies far on the wrong side.
        scores = np.full((len(asked), labels.max() + 1), -2.0)
        scores[:, svm.classes_] = np.outer(margins, [-1, 1]) if margins.ndim == 1 else margins
        return scores

    return model


def log_probabilities(labels: np.ndarray, classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Returns the logarithms for all classes, given the probabilities of some, which may differ from row to row."""
    scores = np.full((len(probabilities), labels.max() + 1), UNLIKELY)
    scores[np.arange(len(scores))[:, None], classes] = np.log(probabilities + np.exp(UNLIKELY))
    return scores


def softmax_trees(columns: counters.Columns, labels: np.ndarray) -> Model:
    def model(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        classes, y = np.unique(labels[known], return_inverse=True)
        data = lightgbm.Dataset(columns.own[known], y, categorical_feature=list(range(columns.categories)))
        settings = SOFTMAX_TREES | {"objective": "multiclass", "num_class": len(classes)}
        forest = lightgbm.train(settings, data, SOFTMAX_ROUNDS)
        return log_probabilities(labels, classes, forest.predict(columns.own[asked], num_threads=1))

    return model


def extra_trees(columns: counters.Columns, labels: np.ndarray) -> Model:
    def model(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        forest = ExtraTreesClassifier(min_samples_split=4, random_state=0).fit(
            columns.own[known], labels[known]
        )
        return log_probabilities(labels, forest.classes_, forest.predict_proba(columns.own[asked]))

    return model


def counter_trees(
    columns: counters.Columns,
    labels: np.ndarray,
    earlier: list[np.ndarray],
    candidates: np.ndarray,
    settings: dict,
) -> Model:
    """Returns trees that judge pairs of a row and one of its candidate classes, which are [rows, candidates]."""
    count, width = candidates.shape
    rows, classes = np.arange(count).repeat(width), candidates.ravel()
    margins = [scores - scores.max(1, keepdims=True) for scores in earlier] if width > 1 else []
    parts = [classes, *(column[rows] for column in [*columns.own.T, *columns.common])]
    parts += [scores[rows, classes] for scores in [*columns.by_class, *earlier, *margins]]
    x, y = np.array(parts, np.float32).T.reshape(count, width, -1), labels[:, None] == candidates

    def model(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        categories = list(range(1 + columns.categories))
        data = lightgbm.Dataset(
            x[known].reshape(-1, len(parts)), y[known].ravel(), categorical_feature=categories
        )
        forest = lightgbm.train(settings | {"objective": "binary"}, data, ROUNDS)
        logits = forest.predict(x[asked].reshape(-1, len(parts)), raw_score=True, num_threads=1)
        if width == 1:
            return np.outer(logits, [0, 1])
        return log_probabilities(labels, candidates[asked], softmax(logits.reshape(-1, width), axis=1))

    return model


def blend(members: list[np.ndarray], labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the sum of the members' scores, with the weights that give these rows the least log loss."""
    scores = np.stack(members, axis=-1)
    chosen, truth = scores[rows].astype(float), (np.arange(len(rows)), labels[rows])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(chosen @ weights, axis=1)
        return -logs[truth].mean(), (np.einsum("rc,rcm->rm", np.exp(logs), chosen) - chosen[truth]).mean(0)

    return scores @ minimize(loss, np.ones(len(members)), jac=True, bounds=[(0, None)] * len(members)).x


def predictions(table: Table) -> list[Prediction]:
    """Returns the pipeline's prediction for each row on arrival."""
    labels, names = pd.factorize(table.frame.label)
    columns, sent = counters.columns(table, labels), table.label_order
    first_half = sent[(sent >= UNSCORED_SHARE * table.half) & (table.known_from[sent] <= table.half)]
    members = [on_arrival(table, labels, linear_svm(table, labels), GROWTH)]
    candidates = np.ones((len(table), 1), int)
    if len(names) > 2:
        for model in (softmax_trees, extra_trees) if table.features else ():
            members.append(on_arrival(table, labels, model(columns, labels), SLOW_GROWTH))
        candidates = np.argsort(-blend(members, labels, first_half), axis=1)[:, :CANDIDATES]
        # The last blend only has to order the candidates.
        first_half = first_half[(candidates[first_half] == labels[first_half, None]).any(1)]
    members += [
        on_arrival(table, labels, counter_trees(columns, labels, members, candidates, settings), GROWTH)
        for settings in (TWO_CLASS_TREES if len(names) == 2 else [TREES])
    ]
    answers = []
    for chosen in (blend(members, labels, first_half), members[-1]):
        probabilities = softmax(chosen.astype(float), axis=1)
        answers.append(list(zip(names[probabilities.argmax(1)], probabilities.max(1).tolist(), strict=True)))
    return max(answers, key=lambda answer: scoring.scores(table, answer[: table.half]).score)
