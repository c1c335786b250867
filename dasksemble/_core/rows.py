"""The value that tasks pass around: some rows of X, with their targets and labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dasksemble._core.arrays import as_matrix, concat, nbytes, take
from dasksemble._core.filters import RowFilter, matches
from dasksemble._core.types import Columns, Features

_CACHED_VALUES = 2**17  # as many numbers as a processor's cache holds


class DeferredRows:
    """Some rows of a matrix in this process, which are not copied until a model reads them."""

    def __init__(self, matrix: np.ndarray, index: np.ndarray) -> None:
        self.matrix = matrix
        self.index = index
        self.shape = len(index), matrix.shape[1]

    def copy(self) -> np.ndarray:
        return take(self.matrix, self.index)

    def batches(self) -> Iterator[np.ndarray]:
        """The rows in pieces that fit the processor's cache."""
        n_rows, width = self.shape
        step = max(_CACHED_VALUES // width, 16)
        for start in range(0, n_rows, step):
            yield take(self.matrix, self.index[start : start + step])

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the chosen rows as an array, not the whole matrix."""
        return np.asarray, (self.copy(),)


def materialised(X: Features | DeferredRows) -> Features:
    """Deferred rows as a copy, and any others as they are."""
    return X.copy() if isinstance(X, DeferredRows) else X


@dataclass
class Rows:
    """Features, and columns that are aligned with them.

    Attributes
    ----------
    X : `Features`; `DeferredRows` from `where_deferred`; or None, where only targets are needed.
    columns : ``y``, and ``sample_weight`` and ``groups`` if they were given. Once rows are
        labelled, there is also ``row`` (the position in the input) and each label column, and
        classes and groups are codes.
    """

    X: Any
    columns: Columns

    def __len__(self) -> int:
        return len(self.y)

    def __sizeof__(self) -> int:
        """What Dask takes for the size of a task's result."""
        features = 0 if self.X is None else nbytes(self.X)
        return features + sum(column.nbytes for column in self.columns.values())

    @property
    def y(self) -> np.ndarray:
        return self.columns["y"]

    @property
    def weight(self) -> np.ndarray | None:
        return self.columns.get("sample_weight")

    @property
    def weight_or_ones(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def groups(self) -> np.ndarray | None:
        return self.columns.get("groups")

    @property
    def units(self) -> np.ndarray:
        """The independent unit that each row belongs to: its group, or else the row itself."""
        return self.columns["row"] if self.groups is None else self.groups

    def with_features(self, X: Features | DeferredRows | None) -> Rows:
        return Rows(X, self.columns)

    def targets(self) -> Rows:
        """The same rows without their features."""
        return self.with_features(None)

    def take(self, index: np.ndarray | slice) -> Rows:
        """Rows by position."""
        if isinstance(self.X, DeferredRows):
            X: Features | DeferredRows | None = DeferredRows(self.X.matrix, self.X.index[index])
        else:
            X = None if self.X is None else take(self.X, index)
        return Rows(X, {name: column[index] for name, column in self.columns.items()})

    def matches(self, row_filter: RowFilter) -> np.ndarray:
        return matches(self.columns, row_filter, len(self))

    def where(self, *filters: RowFilter) -> Rows:
        """A copy of the rows that pass any of the filters."""
        passes = reduce(np.logical_or, map(self.matches, filters))
        return self.take(np.flatnonzero(passes))

    def where_deferred(self, row_filter: RowFilter) -> Rows:
        """Like `where`, but the features are not copied yet if they are a row-major matrix."""
        is_matrix = isinstance(self.X, np.ndarray) and as_matrix(self.X) is not None
        if not (is_matrix and self.X.flags.c_contiguous):
            return self.where(row_filter)
        index = np.flatnonzero(self.matches(row_filter))
        return self.targets().take(index).with_features(DeferredRows(self.X, index))

    def materialised(self) -> Rows:
        """The same rows, with any deferred features copied."""
        return self.with_features(materialised(self.X))

    @staticmethod
    def concat(pieces: Sequence[Rows]) -> Rows:
        first = pieces[0]
        X = None if first.X is None else concat([piece.X for piece in pieces])
        columns = {name: concat([p.columns[name] for p in pieces]) for name in first.columns}
        return Rows(X, columns)
