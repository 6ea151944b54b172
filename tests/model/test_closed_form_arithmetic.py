"""The default learner's experts and fits, against direct calculations and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ocgl.model.engine.slices import run_to_end
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.lda import Lda
from ocgl.model.learners.closed_form.regression import StackingSample, fit_factor, fit_offsets, fit_weights
from ocgl.model.learners.closed_form.stacker import rivals

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def examples(count, width):
    labels = torch.arange(count) % 3
    return torch.randn(count, width) + torch.randn(3, width)[labels], labels, torch.rand(count) + 0.5


def solved(x, labels, weights, shrinkages=(0.1, 3.0), kind=Lda):
    lda = kind.empty(x.shape[1], CPU)
    lda.grow(3)
    lda.add(x if kind is Lda else sparse_rows(x), labels, weights)
    lda.solve(torch.tensor(shrinkages))
    return lda


def sparse_rows(x):
    rows = x.nonzero()
    return SparseRows(
        torch.searchsorted(rows[:, 0].contiguous(), torch.arange(len(x) + 1)), rows[:, 1], x[x != 0]
    )


def centred(scores):
    return scores - scores.mean(-1, keepdim=True)


def test_without_shrinkage_the_scores_are_scikit_learns():
    x, labels, _ = examples(900, 150)
    ours = solved(x, labels, torch.ones(900), (1e-6,)).scores(x)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(x.double(), labels).decision_function(x.double())
    np.testing.assert_allclose(centred(ours), centred(torch.tensor(theirs)), atol=0.05)


@pytest.mark.parametrize("width", [5, 200])
def test_a_left_out_score_is_that_of_a_fit_without_the_example(width):
    x, labels, weights = examples(30, width)
    left_out = solved(x, labels, weights).left_out(x, labels, weights)
    x, weights = x.double(), weights.double()
    spread = weights @ (x - weights @ x / weights.sum()).square().mean(1)
    everyone = torch.eye(3)[labels].T * weights
    within = x - (everyone @ x / everyone.sum(1, keepdim=True))[labels]
    whole = within.T * weights @ within
    for node in (0, 7, 29):
        others = weights * (torch.arange(30) != node)
        members = torch.eye(3)[labels].T * others
        means = members @ x / members.sum(1, keepdim=True)
        scatter = (x - means[labels]).T * others @ (x - means[labels])
        for place, shrinkage in enumerate((0.1, 3.0)):
            precision = weights.sum() * (scatter + shrinkage * spread * torch.eye(width)).inverse()
            expected = -0.5 * ((x[node] - means) @ precision * (x[node] - means)).sum(1)
            noise = (whole @ (whole + shrinkage * spread * torch.eye(width)).inverse()).trace()
            expected += 0.5 * noise / (members.sum(1) + 1)
            np.testing.assert_allclose(left_out[node, place], expected, rtol=5e-3)


def test_the_diagonal_expert_measures_from_the_mean_of_the_other_examples():
    x, labels, weights = examples(30, 40)
    x *= torch.rand(30, 40) < 0.3
    lda = solved(x, labels, weights, kind=DiagonalLda)
    members = torch.eye(3)[labels].T * weights * (torch.arange(30) != 4)
    expected = -0.5 * lda.precisions @ (x[4] - members @ x / members.sum(1, keepdim=True)).square().T
    expected += 0.5 * lda.noises / (members.sum(1) + 1)
    np.testing.assert_allclose(lda.left_out(sparse_rows(x), labels, weights)[4], expected, rtol=1e-4)


@pytest.mark.parametrize("kind", [Lda, DiagonalLda])
def test_a_small_class_is_not_put_behind_a_large_one_that_is_just_like_it(kind):
    x, labels = torch.randn(4_000, 300), (torch.arange(2_000) < 20).long()
    lda = solved(x[:2_000], labels, torch.ones(2_000), (3.0,), kind)
    large, small, _ = lda.scores(x[2_000:] if kind is Lda else sparse_rows(x[2_000:])).mean(0).view(-1, 3).T
    assert (abs(large - small) < 0.3 * 0.5 * lda.noises[:, 0] / 20).all()


def test_merged_classes_give_the_model_of_their_union():
    x, labels, weights = examples(60, 8)
    merged, union = solved(x, labels, weights), solved(x, labels.clamp(max=1), weights)
    merged.merge(2, 1)
    merged.solve(torch.tensor([0.1, 3.0]))
    torch.testing.assert_close(merged.scores(x), union.scores(x), atol=1e-3, rtol=1e-3)


def drawn_sample(columns, logits):
    """Return a stacking sample whose labels are drawn from the softmax of these logits."""
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    parts = rivals(columns, labels, torch.ones(logits.shape[1], dtype=torch.bool))
    return StackingSample(*parts, torch.ones(len(labels), 1), torch.ones(len(labels)))


@pytest.mark.parametrize("classes", [4, 300])
def test_the_stacker_finds_the_weights_that_drew_the_labels(classes):
    columns, truth = torch.randn(3_000, 3, classes), torch.tensor([1.5, 1.0, 0.0])
    prior_mean = torch.zeros(1, 3)
    weights, _ = run_to_end(
        fit_weights(drawn_sample(columns, truth @ columns), prior_mean, torch.eye(3), prior_mean)
    )
    np.testing.assert_allclose(weights[0], truth, atol=0.2)


def test_overconfident_logits_are_scaled_back_and_an_underpredicted_class_gets_an_offset():
    columns = torch.randn(5_000, 2, 3)
    sample = drawn_sample(columns, columns[:, 0])
    assert fit_factor(sample, 2 * sample.gaps[..., 0]) == pytest.approx(0.5, abs=0.06)
    sample = drawn_sample(columns, columns[:, 0] + torch.tensor([1.0, 0, 0]))
    offsets = fit_offsets(sample, sample.gaps[..., 0], 3, penalty=1)
    np.testing.assert_allclose(offsets - offsets[2], [1, 0, 0], atol=0.12)
