"""Each method against its formula, worked by hand.

The network is one linear layer, scores = W x + b, with the parameters in the order W, b. Node a has
x = (1, 0) and class 0; node b has x = (0, 2) and class 1. At zero weights both classes have the
probability ½, so a's cross-entropy has ∂/∂W = [[−½, 0], [½, 0]] and ∂/∂b = [−½, ½].
"""

from math import log, sqrt, tanh

import numpy as np
import pytest
import torch

from ocgl.model.engine.engine import Engine
from ocgl.model.learners.gradient.buffers import CoverageBuffer, Reservoir
from ocgl.model.learners.gradient.kmm import MAX_WEIGHT, MIN_WEIGHT, matching_weights
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.settings import Settings

A, B = np.array([0]), np.array([1])


def tiny(name, **options):
    """A learner with an output unit for each class, that has otherwise learned nothing."""
    engine = Engine(
        Settings(learner=name, options={"backbone": "mlp", "layers": 1, "scale": False} | options)
    )
    engine.write(Event("nodes", ["a", "b"], dense_features([[1, 0], [0, 2]]), [0, 1]))
    learner = engine.models.serving().learner
    learner.load_state_dict(
        {name: t if name == "owners" else t * 0 for name, t in learner.state_dict().items()}
    )
    if hasattr(learner, "buffer"):
        learner.buffer.nodes[:] = -1
    return learner, engine.models.serving().view, engine


def put(learner, W=((0, 0), (0, 0)), b=(0, 0)):
    for weight in learner.weights:
        weight.data.copy_(torch.tensor(W if weight.dim() == 2 else b))


def check(tensors, W, b):
    for tensor in tensors:
        np.testing.assert_allclose(tensor.detach(), W if tensor.dim() == 2 else b, atol=1e-5)


def test_bare_takes_adams_step():
    learner, graph, _ = tiny("bare", lr=0.1)
    check(learner.gradient(graph, A), [[-0.5, 0], [0.5, 0]], [-0.5, 0.5])
    learner.update(graph, A)
    check(learner.weights, [[0.1, 0], [-0.1, 0]], [0.1, -0.1])


def test_er_averages_the_batch_and_the_replayed():
    learner, graph, _ = tiny("er")
    learner.remember(graph, B)  # its gradient is [[0, 1], [0, −1]], [½, −½]
    check(learner.gradient(graph, A), [[-0.25, 0.5], [0.25, -0.5]], [0, 0])


def test_agem_removes_the_part_of_the_gradient_that_opposes_the_replayed():
    learner, graph, _ = tiny("agem", project_step=False)
    learner.remember(graph, B)
    learner.update(graph, A)  # g · r = −½ and r · r = 5/2, so Adam is given g + r / 5
    check(
        [10 * moment for moment in learner.shadows["first_moment"]], [[-0.5, 0.2], [0.5, -0.2]], [-0.4, 0.4]
    )


def test_agem_keeps_adams_step_from_raising_the_replayed_loss():
    learner, graph, _ = tiny("agem", lr=1.0)
    learner.remember(graph, B)
    learner.shadows["second_moment"][0][:, 1] = 1e12  # Adam now all but holds b's column still
    learner.update(graph, A)  # its step d is [[1, 0], [−1, 0]], [1, −1]; d · r = 1, so d − r / 2.5
    check(learner.weights, [[1, -0.4], [-1, 0.4]], [0.8, -0.8])


def test_ewc_pulls_by_the_running_mean_of_squared_gradients():
    learner, graph, _ = tiny("ewc", strength=4)
    learner.remember(graph, A)
    learner.steps += 1
    learner.remember(graph, B)
    check(learner.shadows["importance"], [[0.5, 2], [0.5, 2]], [1, 1])
    put(learner, [[1, 1], [1, 1]])  # the probabilities stay at ½, and the pull is 2 Ω
    check(learner.gradient(graph, A), [[0.5, 4], [1.5, 4]], [-0.5, 0.5])


def test_mas_pulls_by_the_outputs_sensitivity():
    learner, graph, _ = tiny("mas", strength=0.5)
    put(learner, [[1, 0], [-3, 0]])
    learner.remember(graph, A)  # f = (1, −3), and ∂‖f‖²/∂W = 2 f xᵀ
    put(learner)
    check(learner.gradient(graph, A), [[-0.5 - 2 * 1 * 1, 0], [0.5 + 2 * 3 * 3, 0]], [-0.5, 0.5])


def test_lwf_distils_the_teacher_on_the_classes_that_it_knew():
    learner, graph, engine = tiny("lwf", lambda_dist=3, temperature=2, update_every=1)
    put(learner, b=[2 * log(3), 1e-9])
    learner.remember(graph, A)  # at T = 2 the teacher says (¾, ¼)
    teacher = [weight.clone() for weight in learner.shadows["teacher"]]
    put(learner)
    push = 0.5 + 3 * (0.75 - 0.5) / 2
    check(learner.gradient(graph, A), [[-push, 0], [push, 0]], [-push, push])

    engine.write(Event("nodes", ["c"], dense_features([[1, 1]]), [2]))
    learner.shadows["teacher"] = [torch.cat([weight, 0 * weight[:1]]) for weight in teacher]
    put(learner, [[0, 0]] * 3, [0] * 3)
    assert learner.gradient(graph, A)[1].tolist() == pytest.approx([-2 / 3 - 0.375, 1 / 3 + 0.375, 1 / 3])


def test_twp_penalises_the_gradients_size():
    learner, graph, _ = tiny("twp", beta=0.1)
    push = 0.5 + 0.1 * 4 * 0.25  # ‖∂L/∂θ‖₁ = 4 (1 − p), and ∂p/∂score = ¼
    check(learner.gradient(graph, A), [[-push, 0], [push, 0]], [-push, push])


@pytest.mark.parametrize(("lambda_l", "lambda_t"), [(1, 0), (0, 1)])
def test_twp_weighs_the_loss_and_the_attention(lambda_l, lambda_t):
    learner, graph, engine = tiny("twp", backbone="gcn", lambda_l=lambda_l, lambda_t=lambda_t)
    engine.write(Event("edges", others=["a", "b"], edges=np.array([[0, 1]], np.int32)))
    put(learner, [[1, 0], [0, 0]])
    learner.remember(graph, A)
    # a's scores are (x_a + x_b) / 2 · Wᵀ = (½, 0). Its attention is (s, 1 − s), from e = (w tanh w, 0) at w = 1.
    miss, s = 1 / (1 + np.exp(0.5)), 1 / (1 + np.exp(-tanh(1)))
    slope = (2 * s - 1) / sqrt(s**2 + (1 - s) ** 2) * s * (1 - s)
    attention = np.array([[slope * (tanh(1) + 1 - tanh(1) ** 2), 2 * slope], [0, 0]])
    W = lambda_l * (miss * np.array([[0.5, 1], [0.5, 1]])) ** 2 + lambda_t * attention**2
    check(learner.shadows["importance"], W, [lambda_l * miss**2] * 2)


def test_a_new_class_leaves_the_moments_and_importances_of_the_others():
    learner, graph, _ = tiny("ewc")
    learner.update(graph, A)
    learner.remember(graph, A)
    before = {name: tensors[0].clone() for name, tensors in learner.shadows.items()}
    learner._resize(np.arange(2), np.array([2]))
    for name, old in before.items():
        assert old.any()
        assert torch.equal(learner.shadows[name][0], torch.cat([old, torch.zeros(1, 2)]))


def test_a_loss_that_is_not_finite_is_a_failure_in_the_status():
    _, _, engine = tiny("er", backbone="gcn", layers=2)
    put_rows = dense_features([[3e38, 3e38], [-3e38, 3e38]])
    engine.models.serving().learner.weights[1].data.fill_(10)
    engine.write(Event("nodes", ["c", "d"], put_rows, [0, 1]))
    assert "FloatingPointError" in engine.read(Event("status"))["error"]


def test_a_reservoir_holds_early_and_late_nodes_alike():
    held = np.zeros(100)
    for seed in range(300):
        buffer, random = Reservoir(20), np.random.default_rng(seed)
        for nodes in np.arange(100).reshape(-1, 25):
            buffer.offer(None, nodes, random)
        held[buffer.nodes] += 1
    np.testing.assert_allclose(held.reshape(5, -1).mean(1) / 300, 0.2, atol=0.02)


@pytest.mark.parametrize("name", ["er", "agem", "sea-er"])
def test_a_node_without_a_label_leaves_the_buffer(name):
    learner, graph, engine = tiny(name)
    learner.remember(graph, np.array([0, 1]))
    engine.write(Event("delete", ["a"]))
    assert set(learner.buffer.nodes) == {-1, 1}


def test_matching_moves_weight_to_the_nodes_that_stand_where_others_were():
    # Three far-apart places held 2, 1 and 0 nodes, and hold one each now.
    now, before = np.array([[0.0], [100], [200]]), np.array([[0.0], [0], [100]])
    beta = matching_weights(now, before, np.zeros(3, int))
    np.testing.assert_allclose(beta, [2 - MIN_WEIGHT / 2, 1 - MIN_WEIGHT / 2, MIN_WEIGHT], atol=0.01)
    np.testing.assert_allclose(matching_weights(now, now, np.zeros(3, int)), 1)
    np.testing.assert_allclose(matching_weights(now, before, np.arange(3)), 1, atol=0.04)
    assert (
        matching_weights(100.0 * np.arange(9)[:, None], np.zeros((9, 1)), np.zeros(9, int)).max()
        == MAX_WEIGHT
    )


def test_sea_er_discounts_a_replayed_node_whose_neighbourhood_has_changed():
    learner, graph, engine = tiny("sea-er", backbone="gcn", memory_proportion=2)
    engine.write(Event("nodes", ["c", "d"], dense_features([[0, 2], [200, 0]]), [1, None]))
    learner.buffer.nodes[:] = -1
    learner.remember(graph, np.array([1, 2]))
    engine.write(Event("edges", others=["c", "d"], edges=np.array([[0, 1]], np.int32)))
    put(learner, [[1, 0], [0, 0]])
    # b and c both scored (0, 0); c now scores (100, 0). Class 0 has half of the loss, and so has class 1.
    expected = 0.5 * log(1 + np.exp(-1)) + 0.25 * ((2 - MIN_WEIGHT) * log(2) + MIN_WEIGHT * 100)
    assert learner.loss(graph, A).item() == pytest.approx(expected, rel=0.01)

    learner.buffer.nodes[:] = -1
    learner.remember(graph, np.array([2]))
    assert 3 in learner.buffer.before(graph, np.array([0]))
    engine.write(Event("delete", ["d"]))
    engine.write(Event("nodes", ["e"], dense_features([[1, 1]])))
    assert engine.graph.numbers["e"] == 3
    assert 3 not in learner.buffer.before(graph, np.array([0]))


def test_coverage_prefers_far_nodes_and_keeps_a_share_for_each_class():
    _, graph, engine = tiny("bare")
    edges = np.array([[0, 3]], np.int32)
    engine.write(
        Event("nodes", ["near", "far", "x"], dense_features(np.ones((3, 2))), [0, 0, 0], (), ["b"], edges)
    )
    far = 0
    for seed in range(400):
        buffer, random = CoverageBuffer(2, 1, 2), np.random.default_rng(seed)
        buffer.offer(graph, B, random)
        buffer.offer(graph, np.array([2, 3]), random)
        assert 1 in buffer.nodes
        far += 3 in buffer.nodes
    assert far / 400 == pytest.approx(3 / (3 + 1), abs=0.06)
