"""The CPU's own matrix products equal NumPy's, for shapes that end inside a register or a block of nodes."""

from itertools import product as combinations

import numpy as np
import pytest
from scipy.sparse import csr_array

from ocgl.model.learners.closed_form.products import linear_scores, product, sparse_scores

SHAPES = list(combinations([0, 1, 4, 7], [1, 16, 43], [1, 3, 17, 32, 70]))  # nodes, inputs, outputs


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def parts_of(x):
    matrix = csr_array(x)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


def test_the_products_equal_numpys():
    for nodes, inputs, outputs in SHAPES:
        x, weights, biases = random(nodes, inputs).clip(0), random(inputs, outputs), random(outputs)
        expected, last = x @ weights, outputs - 1
        np.testing.assert_allclose(product(x, weights, 0), expected, atol=1e-4)
        np.testing.assert_allclose(product(x, weights, last)[:, last], expected[:, last], atol=1e-4)
        np.testing.assert_allclose(linear_scores(x, weights.T.copy(), biases).T, expected + biases, atol=1e-4)
        np.testing.assert_allclose(sparse_scores(*parts_of(x), weights, biases), expected + biases, atol=1e-4)


def test_a_node_gets_the_same_bits_in_any_batch():
    x, weights, biases = random(7, 43), random(43, 43), random(43)
    together = product(x, weights, 0), linear_scores(x, weights, biases).T
    for node in range(len(x)):
        alone = x[node : node + 1]
        assert np.array_equal(product(alone, weights, 0)[0], together[0][node])
        assert np.array_equal(linear_scores(alone, weights, biases)[:, 0], together[1][node])


def test_one_nodes_infinity_reaches_no_other():
    x, weights = random(3, 5), random(5, 5)
    x[1] = np.inf
    assert np.isfinite(linear_scores(x, weights, random(5))[:, [0, 2]]).all()


@pytest.mark.parametrize(
    "multiply",
    [
        lambda x: product(x, random(4, 3), 0),
        lambda x: linear_scores(x, random(3, 4), random(3)),
        lambda x: linear_scores(x, random(3, 5), random(2)),
        lambda x: sparse_scores(*parts_of(x), random(4, 3), random(3)),
        lambda x: sparse_scores(*parts_of(x), random(5, 3), random(2)),
    ],
)
def test_weights_of_another_shape_are_refused(multiply):
    with pytest.raises(ValueError, match="don't fit"):
        multiply(random(2, 5))
