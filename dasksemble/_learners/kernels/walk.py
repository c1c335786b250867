"""The compiled loops that walk packed trees. Importing Numba is slow, so this loads on demand.

The arguments are the attributes of `PackedTrees`, X as rows x features, and `out` as outputs x
rows. A node sends a row left if its value is at most the threshold, and its right child follows
its left one. A leaf is its own right child, and sends every row there. Trees add to `out` in
their own order, so the sums round as their library's do.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import njit

u = np.uint32  # unsigned indices need no check for wrapping around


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
    n = min(out.shape[1], X.shape[0] - start)
    for first in range(0, n, 64):
        for f in range(len(columns)):
            column, fill = u(columns[f]), fills[f]
            for i in range(first, min(first + 64, n)):
                value = X[u(start + i), column]
                out[u(f), u(i)] = value if value == value else fill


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
    size = 256
    block, at = np.zeros((len(columns), size), nodes.threshold.dtype), np.empty(size, np.int32)
    for start in range(0, X.shape[0], size):
        gather(X, start, columns, fills, block)
        for tree in range(len(outputs)):
            at[:] = roots[tree]
            for k in range(roots[tree], roots[tree + 1]):
                left, threshold, node = np.int32(nodes[k].left), nodes[k].threshold, np.int32(k)
                if left > node:
                    x, right = block[nodes[k].feature], np.int32(left + 1)
                    for i in range(size):
                        child = left if x[i] <= threshold else right
                        at[i] = child if at[i] == node else at[i]
            for c in range(values.shape[1]):
                target = out[outputs[tree] + c, start : start + size]
                for i in range(len(target)):
                    target[i] += values[u(at[i]), c]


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
    """Large trees: move all unfinished rows down one level at a time, without a branch."""
    size, batch = min(X.shape[0], 4096), 256
    # Features that lie a power of two apart would evict each other from the cache.
    block = np.empty((len(columns), size + 272), nodes.threshold.dtype)
    at, active = np.empty(size, u), np.empty(batch, u)
    for start in range(0, X.shape[0], size):
        gather(X, start, columns, fills, block[:, :size])
        n = min(size, X.shape[0] - start)
        for tree in range(len(outputs)):
            at[:] = roots[tree]
            for first in range(0, n, batch):
                count = u(min(batch, n - first))
                for a in range(count):
                    active[a] = first + a
                while count:
                    for _ in range(3):
                        for a in range(count):
                            i = active[a]
                            node = nodes[at[i]]
                            at[i] = node.left + u(not block[node.feature, i] <= node.threshold)
                    kept = u(0)
                    for a in range(count):
                        i = active[kept] = active[a]
                        kept = u(kept + u(nodes[at[i]].threshold == nodes[at[i]].threshold))
                    count = kept
            for c in range(values.shape[1]):
                target = out[outputs[tree] + c, start : start + n]
                for i in range(n):
                    target[i] += values[at[i], c]
