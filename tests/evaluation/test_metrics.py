"""The scores, with scikit-learn as the oracle, and the evaluator's choices of nodes to replay."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn import metrics as oracle

from ocgl.evaluation.metrics import continual_scores, final_scores
from ocgl.evaluation.selection import by_degree, by_distance, by_representation
from ocgl.evaluation.studies import expansion
from ocgl.model.quality import metrics
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.stream import Stream


def test_the_continual_scores_follow_the_matrix():
    matrix = [[90, None, None], [70, 80, None], [40, 60, 95]]
    anytime = [[None, None, None], [50, None, None], [60, 80, None]]
    assert continual_scores(matrix, anytime) == {"aa": 65, "af": -35, "aaa": 60}
    assert continual_scores(matrix[-1:], []) == {"aa": 65, "af": None, "aaa": None}


def test_the_final_scores_of_four_nodes():
    second = np.array([0.1, 0.1, 0.7, 0.4])
    scores = final_scores(np.stack([1 - second, second], 1), np.array([0, 0, 0, 1]))
    expected = {"accuracy": 50, "balanced_accuracy": 100 / 3, "auc": 200 / 3, "calibration_error": 150 / 4}
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("decimals", [0, 1, 12])  # from almost all scores tied to none
def test_the_ranking_metrics_are_scikit_learns(decimals):
    random = np.random.default_rng(0)
    is_positive = random.random(500) < 0.1
    scores = (random.normal(size=500) + is_positive).round(decimals)
    counts = metrics.counts_by_score(is_positive, scores)
    assert metrics.roc_auc(*counts) == pytest.approx(oracle.roc_auc_score(is_positive, scores))
    assert metrics.average_precision(*counts) == pytest.approx(
        oracle.average_precision_score(is_positive, scores)
    )


def test_counts_may_be_fractional_and_a_group_may_be_empty():
    positives, negatives = np.array([0, 0.3, 0, 0.2, 0.1]), np.array([0, 0.1, 0, 0.4, 2.5])
    labels, scores = [1] * 5 + [0] * 5, [5, 4, 3, 2, 1] * 2
    weights = np.append(positives, negatives)
    expected_auc = oracle.roc_auc_score(labels, scores, sample_weight=weights)
    expected_precision = oracle.average_precision_score(labels, scores, sample_weight=weights)
    assert metrics.roc_auc(positives, negatives) == pytest.approx(expected_auc)
    assert metrics.average_precision(positives, negatives) == pytest.approx(expected_precision)


@pytest.mark.parametrize("is_positive", [[], [True, True], [False, False]])
def test_a_ranking_needs_both_positives_and_negatives(is_positive):
    counts = metrics.counts_by_score(np.array(is_positive, bool), np.arange(len(is_positive)))
    assert metrics.roc_auc(*counts) is None
    assert metrics.average_precision(*counts) is None


def test_the_accuracies_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.choice(3, 300, p=[0.8, 0.15, 0.05])
    probabilities = random.dirichlet(np.ones(3), 300)
    scores, predicted = final_scores(probabilities, labels), probabilities.argmax(1)
    assert scores["accuracy"] == pytest.approx(100 * oracle.accuracy_score(labels, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(
        100 * oracle.balanced_accuracy_score(labels, predicted)
    )
    assert scores["auc"] is None


def test_scoring_a_replay_imports_no_heavy_library():
    script = "import sys, ocgl.evaluation.replay; assert not {'torch', 'numba', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.fixture
def broom():
    """A path 0 - 1 - 2 - 3, with the leaves 4 and 5 on node 0. Node 6 is alone."""
    links = np.zeros((7, 7))
    links[[0, 1, 2, 0, 0], [1, 2, 3, 4, 5]] = 1
    return csr_array(links + links.T)


def test_algorithm_3_starts_at_the_hub_and_draws_by_distance(broom):
    random = np.random.default_rng(0)
    draws = np.array([by_distance(broom, np.arange(7), 2, random) for _ in range(2_000)])
    assert not draws[:, 0].any()
    np.testing.assert_allclose(
        np.bincount(draws[:, 1]) / 2_000, np.array([0, 1, 2, 3, 1, 1, 4]) / 12, atol=0.03
    )


def test_algorithm_2_takes_the_furthest_node(broom):
    nodes = np.array([0, 1, 3, 4])
    pairs = {
        tuple(nodes[by_distance(broom, nodes, 2, np.random.default_rng(seed), True)]) for seed in range(30)
    }
    assert pairs == {(0, 3), (1, 3), (3, 4), (4, 3)}


def test_the_baselines_take_hubs_and_typical_nodes(broom):
    assert by_degree(broom, np.array([3, 2, 0]), 2).tolist() == [2, 1]
    rows = np.array([[0.0], [4], [5], [20], [21], [30]])
    assert by_representation(rows, np.array([0, 0, 0, 1, 1, 1]), 2).tolist() == [1, 4]


def test_expansion_counts_the_nodes_and_edges_of_each_hop(broom):
    edges = np.array([[0, 1], [1, 2], [2, 3], [0, 4], [0, 5]], np.int32)
    times = np.array([0.0, 1, 2, 9, 3, 4])
    study = expansion(
        Stream(Dataset("broom", np.ones((6, 1)), np.zeros(6, int), [0], edges, times), "time"), 1, 1
    )
    assert study["graph"] == [1, 2, 3, 4, 5, 6]
    assert study["fanouts"]["all"]["nodes"][-1] == [2, 3, 4]  # from node 3
    assert study["fanouts"]["all"]["edges"][-1] == [1, 2, 2]
    assert study["fanouts"]["all"]["nodes"][-2] == [2, 4, 5]  # from node 5, before node 3 came
    assert np.max(study["fanouts"]["1"]["edges"]) == 1
