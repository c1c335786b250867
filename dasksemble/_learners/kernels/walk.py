"""The compiled loops that walk packed trees. Importing Numba is slow, so this loads on demand.

The arguments are the attributes of `PackedTrees`, X as rows x features, and `out` as outputs x
rows. A node sends a row left if its value is at most the threshold, and its right child follows
its left one. A leaf is its own right child, and sends every row there. Trees add to `out` in
their own order, so the sums round as their library's do.

`levels` is None if no split is categorical, and Numba then compiles no code for them. Such a
split's threshold is the position of its first word.
"""

from typing import Any

import numpy as np

from dasksemble._learners.kernels.compiling import compiled
from dasksemble._learners.kernels.level_splits import LevelWords

unsigned = np.uint32  # Numba checks a signed index for wrapping around, which costs time

_TRANSPOSED_ROWS = 64  # at a time, so that they stay in the cache
_DESCEND_ROWS = 4096
_BATCH_ROWS = 256  # that descend together
_LEVELS_PER_CHECK = 5  # between two checks for the rows that have reached a leaf
_WORD_SHIFT, _BIT_MASK = unsigned(5), unsigned(31)  # a word has 32 bits
# Caps a float before it becomes an integer. As the first argument of min, it also replaces NaN.
_LARGEST_POSITION: Any = np.float32(2**30)
_PADDING = 272  # features that lie a power of two apart would evict each other from the cache


@compiled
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


@compiled
def goes_right(value: float, threshold: float, column: int, levels: LevelWords) -> np.uint32:
    """1 or 0. It does the work of both kinds of split, since a branch would take longer."""
    by_number = unsigned(not value <= threshold)
    if levels is None:
        return by_number
    words, n_words = levels
    is_categorical = unsigned(n_words[column] > 0)
    # The positions are 0 for a numeric split, whose value and threshold may be no integers.
    slot = unsigned(np.int32(min(_LARGEST_POSITION, abs(value))) * is_categorical)
    first_word = unsigned(np.int32(min(_LARGEST_POSITION, abs(threshold))) * is_categorical)
    word = words[first_word + (slot >> _WORD_SHIFT)]
    by_level = unsigned(~word >> (slot & _BIT_MASK))
    return unsigned(by_level & is_categorical | by_number & ~is_categorical)


@compiled
def descend(
    X: np.ndarray,
    columns: np.ndarray,
    fills: np.ndarray,
    nodes: np.recarray,
    values: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    levels: LevelWords,
    out: np.ndarray,
) -> None:
    """Move all unfinished rows down one level at a time.

    The loops add the results of comparisons where an ``if`` would be plainer, because the
    processor can't predict which way a row goes. And the steps store only at their own counter,
    since in many virtual machines every load waits for the addresses of all earlier stores.
    """
    block_rows = min(X.shape[0], _DESCEND_ROWS)
    block = np.empty((len(columns), block_rows + _PADDING), nodes.threshold.dtype)
    node_of_row = np.empty(block_rows, unsigned)
    active_rows = np.empty(_BATCH_ROWS, unsigned)
    active_nodes = np.empty(_BATCH_ROWS, unsigned)
    is_unfinished = np.empty(_BATCH_ROWS, unsigned)
    for start in range(0, X.shape[0], block_rows):
        gather(X, start, columns, fills, block[:, :block_rows])
        n_rows = min(block_rows, X.shape[0] - start)
        for tree in range(len(outputs)):
            for first in range(0, n_rows, _BATCH_ROWS):
                n_active = unsigned(min(_BATCH_ROWS, n_rows - first))
                for i in range(n_active):
                    active_rows[i], active_nodes[i] = first + i, roots[tree]
                while n_active:
                    for _ in range(_LEVELS_PER_CHECK):
                        for i in range(n_active):
                            node = nodes[active_nodes[i]]
                            value = block[node.feature, active_rows[i]]
                            side = goes_right(value, node.threshold, node.feature, levels)
                            active_nodes[i] = node.left + side
                    # Keep the rows that are not yet at a leaf. A leaf's threshold is NaN.
                    for i in range(n_active):
                        is_unfinished[i] = not np.isnan(nodes[active_nodes[i]].threshold)
                    n_kept = unsigned(0)
                    for i in range(n_active):
                        row, at, keep = active_rows[i], active_nodes[i], is_unfinished[i]
                        node_of_row[row] = at
                        active_rows[n_kept], active_nodes[n_kept] = row, at
                        n_kept = unsigned(n_kept + keep)
                    n_active = n_kept
            for output in range(values.shape[1]):
                target = out[outputs[tree] + output, start : start + n_rows]
                for row in range(n_rows):
                    target[row] += values[node_of_row[row], output]


@compiled
def row_by_row(
    X: np.ndarray,
    columns: np.ndarray,
    fills: np.ndarray,
    nodes: np.recarray,
    values: np.ndarray,
    roots: np.ndarray,
    outputs: np.ndarray,
    levels: LevelWords,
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
                side = goes_right(x[node.feature, 0], node.threshold, node.feature, levels)
                node_of_tree[tree] = node.left + side
                active_trees[n_kept] = tree
                n_kept = unsigned(n_kept + unsigned(not np.isnan(node.threshold)))
            n_active = n_kept
        for tree in range(len(outputs)):
            for output in range(values.shape[1]):
                out[outputs[tree] + output, row] += values[node_of_tree[tree], output]
