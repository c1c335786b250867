"""The compiled loops that walk packed trees. Importing Numba is slow, so this loads on demand.

The arguments are the attributes of `PackedTrees`, X as rows x features, and `out` as outputs x
rows. A node sends a row left if its value is at most the threshold, and its right child follows
its left one. A leaf is its own right child, and sends every row there. Trees add to `out` in
their own order, so the sums round as their library's do.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

unsigned = np.uint32  # Numba checks a signed index for wrapping around, which costs time

_TRANSPOSED_ROWS = 64  # at a time, so that they stay in the cache
_SWEEP_ROWS = 256
_DESCEND_ROWS = 4096
_BATCH_ROWS = 256  # that descend together
_LEVELS_PER_CHECK = 3  # between two checks for the rows that have reached a leaf
_PADDING = 272  # features that lie a power of two apart would evict each other from the cache


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return njit(function, nogil=True, error_model="numpy")


@_compiled
def gather(
    X: np.ndarray, start: int, columns: np.ndarray, fills: np.ndarray, out: np.ndarray
) -> None:
    """Transpose a block of rows, and replace NaN by the value that goes the right way."""
    n_rows = min(out.shape[1], X.shape[0] - start)
    for first in range(0, n_rows, _TRANSPOSED_ROWS):
        for feature in range(len(columns)):
            column, fill = unsigned(columns[feature]), fills[feature]
            for row in range(first, min(first + _TRANSPOSED_ROWS, n_rows)):
                value = X[unsigned(start + row), column]
                out[unsigned(feature), unsigned(row)] = fill if np.isnan(value) else value


@_compiled
def sweep(
    X: np.ndarray,
    columns: np.ndarray,
    fills: np.ndarray,
    nodes: np.recarray,
    values: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Small trees: test every node on all rows of a block, which vectorises."""
    block = np.zeros((len(columns), _SWEEP_ROWS), nodes.threshold.dtype)
    node_of_row = np.empty(_SWEEP_ROWS, np.int32)
    for start in range(0, X.shape[0], _SWEEP_ROWS):
        gather(X, start, columns, fills, block)
        for tree in range(len(outputs)):
            node_of_row[:] = roots[tree]
            for number in range(roots[tree], roots[tree + 1]):  # parents come before children
                node = np.int32(number)
                left = np.int32(nodes[number].left)
                if left <= node:  # a leaf
                    continue
                right = np.int32(left + 1)
                x, threshold = block[nodes[number].feature], nodes[number].threshold
                for row in range(_SWEEP_ROWS):
                    child = left if x[row] <= threshold else right
                    node_of_row[row] = child if node_of_row[row] == node else node_of_row[row]
            for output in range(values.shape[1]):
                target = out[outputs[tree] + output, start : start + _SWEEP_ROWS]
                for row in range(len(target)):
                    target[row] += values[unsigned(node_of_row[row]), output]


@_compiled
def descend(
    X: np.ndarray,
    columns: np.ndarray,
    fills: np.ndarray,
    nodes: np.recarray,
    values: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Large trees: move all unfinished rows down one level at a time.

    The loops add the results of comparisons where an ``if`` would be plainer, because the
    processor can't predict which way a row goes.
    """
    block_rows = min(X.shape[0], _DESCEND_ROWS)
    block = np.empty((len(columns), block_rows + _PADDING), nodes.threshold.dtype)
    node_of_row = np.empty(block_rows, unsigned)
    active_rows = np.empty(_BATCH_ROWS, unsigned)
    for start in range(0, X.shape[0], block_rows):
        gather(X, start, columns, fills, block[:, :block_rows])
        n_rows = min(block_rows, X.shape[0] - start)
        for tree in range(len(outputs)):
            node_of_row[:] = roots[tree]
            for first in range(0, n_rows, _BATCH_ROWS):
                n_active = unsigned(min(_BATCH_ROWS, n_rows - first))
                for i in range(n_active):
                    active_rows[i] = first + i
                while n_active:
                    for _ in range(_LEVELS_PER_CHECK):
                        for i in range(n_active):
                            row = active_rows[i]
                            node = nodes[node_of_row[row]]
                            goes_right = not block[node.feature, row] <= node.threshold
                            node_of_row[row] = node.left + unsigned(goes_right)
                    # Keep the rows that are not yet at a leaf. A leaf's threshold is NaN.
                    n_kept = unsigned(0)
                    for i in range(n_active):
                        row = active_rows[i]
                        active_rows[n_kept] = row
                        is_unfinished = not np.isnan(nodes[node_of_row[row]].threshold)
                        n_kept = unsigned(n_kept + unsigned(is_unfinished))
                    n_active = n_kept
            for output in range(values.shape[1]):
                target = out[outputs[tree] + output, start : start + n_rows]
                for row in range(n_rows):
                    target[row] += values[node_of_row[row], output]


@_compiled
def row_by_row(
    X: np.ndarray,
    columns: np.ndarray,
    fills: np.ndarray,
    nodes: np.recarray,
    values: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Very few rows: move one down all trees together, so that their waits for memory overlap."""
    x = np.empty((len(columns), 1), nodes.threshold.dtype)
    node_of_tree = np.empty(len(outputs), unsigned)
    active_trees = np.empty(len(outputs), unsigned)
    for row in range(X.shape[0]):
        gather(X, row, columns, fills, x)
        for tree in range(len(outputs)):
            node_of_tree[tree] = roots[tree]
            active_trees[tree] = tree
        n_active = unsigned(len(outputs))
        while n_active:
            n_kept = unsigned(0)
            for i in range(n_active):
                tree = active_trees[i]
                node = nodes[node_of_tree[tree]]
                goes_right = not x[node.feature, 0] <= node.threshold
                node_of_tree[tree] = node.left + unsigned(goes_right)
                active_trees[n_kept] = tree
                n_kept = unsigned(n_kept + unsigned(not np.isnan(node.threshold)))
            n_active = n_kept
        for tree in range(len(outputs)):
            for output in range(values.shape[1]):
                out[outputs[tree] + output, row] += values[node_of_tree[tree], output]
