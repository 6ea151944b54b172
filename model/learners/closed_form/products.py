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
from ocgl.model.lanes import LANES, Lanes, load, plus_product, repeated, store, total

# With two or three registers of sums for each node, a block fits into the 16 registers that any processor has.
_NODES = 4
# The weights may come from a file that a user imports, and kernels check no bounds. So the shapes are checked first.
_MISFIT = "the weights don't fit their inputs"
_ForEachNode = tuple[Lanes, Lanes, Lanes, Lanes]
_Nodes = tuple[int, int, int, int]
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
            rows = _block(output, outputs)[:3]
            sums = _zeros(), _zeros(), _zeros()
            for column in range(0, whole, LANES):
                sums = _plus_columns(sums, x, nodes, weights, rows, column, LANES)
            if whole < width:
                sums = _plus_columns(sums, x, nodes, weights, rows, whole, width - whole)
            for i in range(3):
                for j in range(_NODES):
                    result[at(rows[i]), at(nodes[j])] = total(sums[i][j]) + biases[at(rows[i])]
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
    x: Floats, weights: Floats, result: Floats, nodes: _Nodes, column: int, count: int
) -> None:
    """Compute up to two registers' worth of `product`'s columns for a block of nodes."""
    a, b, c, d = at(nodes[0]), at(nodes[1]), at(nodes[2]), at(nodes[3])
    outputs = weights.shape[1]
    left = right = _zeros()
    for i in range(len(weights)):
        inputs = repeated(x[a, i]), repeated(x[b, i]), repeated(x[c, i]), repeated(x[d, i])
        left = _plus_products(left, inputs, load(weights, i * outputs + column, count))
        right = _plus_products(right, inputs, load(weights, i * outputs + column + LANES, count - LANES))
    for j in range(_NODES):
        store(result, nodes[j] * outputs + column, count, left[j])
        store(result, nodes[j] * outputs + column + LANES, count - LANES, right[j])


@_inlined
def _plus_columns(
    sums: tuple[_ForEachNode, _ForEachNode, _ForEachNode],
    x: Floats,
    nodes: _Nodes,
    weights: Floats,
    rows: tuple[int, int, int],
    column: int,
    count: int,
) -> tuple[_ForEachNode, _ForEachNode, _ForEachNode]:
    """Add one register's worth of columns to the sums of `linear_scores`, for three rows of weights."""
    width = x.shape[1]
    inputs = (
        load(x, nodes[0] * width + column, count),
        load(x, nodes[1] * width + column, count),
        load(x, nodes[2] * width + column, count),
        load(x, nodes[3] * width + column, count),
    )
    return (
        _plus_products(sums[0], inputs, load(weights, rows[0] * width + column, count)),
        _plus_products(sums[1], inputs, load(weights, rows[1] * width + column, count)),
        _plus_products(sums[2], inputs, load(weights, rows[2] * width + column, count)),
    )


@_inlined
def _plus_products(sums: _ForEachNode, inputs: _ForEachNode, weights: Lanes) -> _ForEachNode:
    return (
        plus_product(sums[0], inputs[0], weights),
        plus_product(sums[1], inputs[1], weights),
        plus_product(sums[2], inputs[2], weights),
        plus_product(sums[3], inputs[3], weights),
    )


@_inlined
def _zeros() -> _ForEachNode:
    return repeated(0), repeated(0), repeated(0), repeated(0)


@_inlined
def _block(first: int, end: int) -> _Nodes:
    """Return the next `_NODES` indices, of which those from `end` on are replaced by the last before it."""
    return first, min(first + 1, end - 1), min(first + 2, end - 1), min(first + 3, end - 1)
