"""The matrix products with which nodes are scored on the CPU.

A BLAS library first copies both matrices into blocks, which for matrices this small takes a good part of its time, and
torch's doesn't use the widest registers of every processor. These kernels read the matrices where they lie, start no
threads, and give a node the same result in a batch of any size.

The dense ones work on `_NODES` nodes at once, so that a weight is used several times while it is in a register. A
last block with fewer nodes repeats its last one.
"""

import numpy as np
from numba import njit

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.lanes import LANES, Lanes, load, plus_product, repeated, store, totals

# With two or three registers of sums for each node, a block fits into the 16 registers that any processor has.
_NODES = 4
# The weights may come from a file that a user imports, and kernels check no bounds. So the shapes are checked first.
_MISFIT = "the weights don't fit their inputs"
_Three = tuple[Lanes, Lanes, Lanes]
_Four = tuple[Lanes, Lanes, Lanes, Lanes]
_Block = tuple[_Three, _Three, _Three, _Three]  # for each node, its sums with three rows of weights
_Indices = tuple[int, int, int, int]
# A kernel that is compiled into its callers, whose registers it then shares.
_inlined = njit(forceinline=True, error_model="numpy")


@kernel
def product(x: Floats, weights: Floats, first_output: int) -> Floats:
    """Return `x @ weights`, for [nodes, inputs] and [inputs, outputs]. Columns before `first_output` are not set."""
    if x.shape[1] != len(weights):
        raise ValueError(_MISFIT)
    outputs = weights.shape[1]
    result = np.empty((len(x), outputs), np.float32)
    for first in range(0, len(x), _NODES):
        nodes = _block(first, len(x))
        for column in range(first_output, outputs, 2 * LANES):
            if column + 2 * LANES <= outputs:  # with a constant count, no lanes need to be masked
                _write_columns(x, weights, result, nodes, column, 2 * LANES)
            else:
                _write_columns(x, weights, result, nodes, column, outputs - column)
    return result


@kernel
def linear_scores(x: Floats, weights: Floats, biases: Floats) -> Floats:
    """Return `weights @ x.T + biases[:, None]`, [outputs, nodes], for [nodes, inputs] and [outputs, inputs]."""
    outputs, width = weights.shape
    if x.shape[1] != width or len(biases) != outputs:
        raise ValueError(_MISFIT)
    result = np.empty((outputs, len(x)), np.float32)
    whole = width - width % LANES
    for first in range(0, len(x), _NODES):
        nodes = _block(first, len(x))
        for output in range(0, outputs, 3):
            rows, zeros = _block(output, outputs), _zeros()[:3]
            sums = zeros, zeros, zeros, zeros
            for column in range(0, whole, LANES):
                sums = _plus_columns(sums, x, nodes, weights, rows, column, LANES)
            if whole < width:
                sums = _plus_columns(sums, x, nodes, weights, rows, whole, width - whole)
            for i in range(3):
                scores = totals((sums[0][i], sums[1][i], sums[2][i], sums[3][i]))
                scores = plus_product(scores, repeated(biases[at(rows[i])]), repeated(1))
                store(result, rows[i] * len(x) + first, min(_NODES, len(x) - first), scores)
    return result


@kernel
def sparse_scores(starts: Ints, columns: Ints, values: Floats, weights: Floats, biases: Floats) -> Floats:
    """Return `x @ weights + biases`, [nodes, outputs], for the three parts of a `SparseRows` x."""
    outputs, highest = weights.shape[1], 0
    for entry in range(len(columns)):
        highest = max(highest, columns[entry])
    if highest >= len(weights) or len(biases) != outputs:
        raise ValueError(_MISFIT)
    result = np.empty((len(starts) - 1, outputs), np.float32)
    for node in range(len(result)):
        for output in range(0, outputs, 2 * LANES):
            count = outputs - output
            left, right = load(biases, output, count), load(biases, output + LANES, count - LANES)
            for entry in range(at(starts[node]), at(starts[node + 1])):
                value, first = repeated(values[entry]), columns[entry] * outputs + output
                left = plus_product(left, value, load(weights, first, count))
                right = plus_product(right, value, load(weights, first + LANES, count - LANES))
            store(result, node * outputs + output, count, left)
            store(result, node * outputs + output + LANES, count - LANES, right)
    return result


@_inlined
def _write_columns(
    x: Floats, weights: Floats, result: Floats, nodes: _Indices, column: int, count: int
) -> None:
    """Compute up to two registers' worth of `product`'s columns for a block of nodes."""
    a, b, c, d = at(nodes[0]), at(nodes[1]), at(nodes[2]), at(nodes[3])
    outputs = weights.shape[1]
    left = right = _zeros()
    for i in range(len(weights)):
        inputs = repeated(x[a, i]), repeated(x[b, i]), repeated(x[c, i]), repeated(x[d, i])
        left = _plus_four(left, inputs, load(weights, i * outputs + column, count))
        right = _plus_four(right, inputs, load(weights, i * outputs + column + LANES, count - LANES))
    for j in range(_NODES):
        store(result, nodes[j] * outputs + column, count, left[j])
        store(result, nodes[j] * outputs + column + LANES, count - LANES, right[j])


@_inlined
def _plus_columns(
    sums: _Block, x: Floats, nodes: _Indices, weights: Floats, rows: _Indices, column: int, count: int
) -> _Block:
    """Add one register's worth of columns to the sums of `linear_scores`."""
    width = x.shape[1]
    by_row = (
        load(weights, rows[0] * width + column, count),
        load(weights, rows[1] * width + column, count),
        load(weights, rows[2] * width + column, count),
    )
    return (
        _plus_three(sums[0], by_row, load(x, nodes[0] * width + column, count)),
        _plus_three(sums[1], by_row, load(x, nodes[1] * width + column, count)),
        _plus_three(sums[2], by_row, load(x, nodes[2] * width + column, count)),
        _plus_three(sums[3], by_row, load(x, nodes[3] * width + column, count)),
    )


@_inlined
def _plus_three(sums: _Three, factors: _Three, common: Lanes) -> _Three:
    return (
        plus_product(sums[0], factors[0], common),
        plus_product(sums[1], factors[1], common),
        plus_product(sums[2], factors[2], common),
    )


@_inlined
def _plus_four(sums: _Four, factors: _Four, common: Lanes) -> _Four:
    return (*_plus_three(sums[:3], factors[:3], common), plus_product(sums[3], factors[3], common))


@_inlined
def _zeros() -> _Four:
    return repeated(0), repeated(0), repeated(0), repeated(0)


@_inlined
def _block(first: int, end: int) -> _Indices:
    """Return the next `_NODES` indices, of which those from `end` on are replaced by the last before it."""
    return first, min(first + 1, end - 1), min(first + 2, end - 1), min(first + 3, end - 1)
