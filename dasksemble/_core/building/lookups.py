"""Look up the values of many columns at once, so that one row takes few calls of NumPy.

Arrays here are columns x rows.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from dasksemble._core.arrays import starts

_MOST_SEARCHED_ROWS = 256  # with more, it pays to build a hash table for each column
_MOST_ROWS_FOR_ALL_CURVES = 16  # with more, it pays to take one curve after another


class Positions:
    """Finds each value's position among the `known` values of its column, or gives -1."""

    def __init__(self, known: Sequence[np.ndarray]) -> None:
        self.known = known

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        if columns.shape[1] <= _MOST_SEARCHED_ROWS:
            keys, positions = self._sorted
            wanted = _keys(np.arange(len(columns))[:, None], columns)
            found = keys.searchsorted(wanted)
            return np.where(keys[found] == wanted, positions[found], -1)
        result = np.empty(columns.shape, np.intp)
        for known, column, out in zip(self.known, columns, result, strict=True):
            out[:] = pd.Index(known, dtype=columns.dtype).get_indexer(column)
        return result

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys of all known values, and their positions. The last key ends every search."""
        columns = [*self.known, np.zeros(1)]
        keys = np.concatenate([_keys(number, each) for number, each in enumerate(columns)])
        positions = np.concatenate([np.arange(len(each)) for each in columns])
        order = np.argsort(keys)
        return keys[order], positions[order]


def _keys(column_number: np.ndarray | int, values: np.ndarray) -> np.ndarray:
    """Complex numbers, which sort by column and then by value. NaN counts as infinity."""
    keys = np.empty(values.shape, complex)
    keys.real = column_number
    keys.imag = np.fmin(values, np.inf)
    return keys


class Tables:
    """Features that are read from tables, in single precision.

    Parameters
    ----------
    tables : pairs of a column's number, and an array with a row of features for each position in
        that column. Its last row is for the position -1.
    """

    def __init__(self, tables: Sequence[tuple[int, np.ndarray]]) -> None:
        features = [(at, each) for at, table in tables for each in np.atleast_2d(table.T)]
        self.columns = np.array([at for at, _ in features], dtype=np.intp)
        # Each feature's last value moves to the front, where the position -1 finds it.
        pieces = [piece for _, each in features for piece in (each[-1:], each[:-1])]
        self.values = np.concatenate([[], *pieces], dtype=np.float32)
        sizes = np.array([len(each) for _, each in features], dtype=np.intp)
        self.starts = starts(sizes)[:, None] + 1

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Features x rows."""
        index = positions[self.columns]
        index += self.starts
        return self.values.take(index)


class Curves:
    """``np.interp`` for each column, with its own pair of knots and values."""

    def __init__(self, curves: Sequence[np.ndarray]) -> None:
        self.curves = curves
        self.knots, self.values = np.concatenate([np.empty((2, 0)), *curves], axis=1)
        sizes = np.array([each.shape[1] for each in curves], dtype=np.intp)
        self.first = starts(sizes)[:, None]
        self.last = self.first + sizes[:, None] - 1
        self.keys = _keys(np.repeat(np.arange(len(curves)), sizes), self.knots)
        slopes = [np.append(np.diff(values) / np.diff(knots), 0) for knots, values in curves]
        self.slopes = np.concatenate([[], *slopes])

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        if columns.shape[1] > _MOST_ROWS_FOR_ALL_CURVES:
            result = np.empty_like(columns)
            for curve, column, out in zip(self.curves, columns, result, strict=True):
                out[:] = np.interp(column, *curve)
            return result
        x = columns.clip(self.knots[self.first], self.knots[self.last])
        knot = self.keys.searchsorted(_keys(np.arange(len(x))[:, None], x), side="right") - 1
        rise = self.slopes[knot] * (x - self.knots[knot])
        return self.values[knot] + np.where(self.first == self.last, 0, rise)  # also for NaN
