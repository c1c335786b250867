"""Categorical splits, which send a set of levels to the left, and the columns that they read."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dasksemble._core.arrays import is_real_dtype, starts
from dasksemble._core.types import Features

WORD_BITS = 32

# The words of all categorical splits, and how many a split on each column has: 0 for a number.
type LevelWords = tuple[np.ndarray, np.ndarray] | None


class LevelSets(NamedTuple):
    """A library's categorical splits. A level goes left if the bit for its code is set.

    Attributes
    ----------
    nodes : the positions of those splits among all nodes.
    words : the bits of one split after another, in unsigned words of 32.
    n_words : for each split.
    """

    nodes: np.ndarray
    words: np.ndarray
    n_words: np.ndarray


class LevelTables:
    """The same sets as the compiled loops need them, with a bit for every value that can come.

    After a feature's codes, there is one slot for any other code, and one for a missing value.

    Attributes
    ----------
    n_codes : for each categorical feature.
    words : those of all splits. The splits of one feature have equally many.
    first_word : for each split.
    """

    def __init__(self, sets: LevelSets, feature: np.ndarray, missing_goes_left: np.ndarray) -> None:
        self.n_codes: dict[int, int] = {}
        self.first_word = np.empty(len(feature), np.intp)
        tables, n_used = [], 0
        for each in np.unique(feature).tolist():
            splits = np.flatnonzero(feature == each)
            table = _padded(sets, splits)
            self.n_codes[each] = n_codes = _highest_bit(table) + 1
            table = table[:, : self.n_words(each)]
            word, bit = divmod(n_codes + 1, WORD_BITS)
            table[:, word] |= missing_goes_left[splits].astype(np.uint32) << np.uint32(bit)
            self.first_word[splits] = n_used + table.shape[1] * np.arange(len(splits))
            n_used += table.size
            tables.append(table.ravel())
        self.words = np.concatenate(tables)

    def n_words(self, feature: int) -> int:
        return (self.n_codes[feature] + 1) // WORD_BITS + 1

    def to_slots(self, X: np.ndarray) -> None:
        """Replace each code by its slot, in place. A fraction is cut off, as LightGBM does it."""
        for feature, n_codes in self.n_codes.items():
            codes = np.trunc(X[:, feature])
            slots = np.where((codes >= 0) & (codes < n_codes), codes, n_codes)
            X[:, feature] = slots + np.isnan(codes)


def _padded(sets: LevelSets, splits: np.ndarray) -> np.ndarray:
    """Splits x words, with at least one empty word after each split's own."""
    n_words = sets.n_words[splits, None]
    position = np.arange(n_words.max() + 1)
    is_own = position < n_words
    table = np.zeros(is_own.shape, np.uint32)
    table[is_own] = sets.words[(starts(sets.n_words)[splits, None] + position)[is_own]]
    return table


def _highest_bit(table: np.ndarray) -> int:
    """The highest code that any split has, or -1."""
    union = np.bitwise_or.reduce(table, axis=0).astype("<u4")
    return int.from_bytes(union.tobytes(), "little").bit_length() - 1


def categoricals_by_position(X: Features) -> dict[int, pd.Index]:
    """The levels of each categorical column."""
    dtypes = enumerate(X.dtypes if isinstance(X, pd.DataFrame) else ())
    return {at: each.categories for at, each in dtypes if isinstance(each, pd.CategoricalDtype)}


def coded_matrix(X: Features, levels: Mapping[int, pd.Index]) -> np.ndarray | None:
    """X as floats, where the columns at these positions hold the codes of their levels, or NaN.

    None if another column holds anything but plain numbers. Names are not checked, since the
    ensemble has already put the columns in the order of the fit.
    """
    frame = pd.DataFrame(X, copy=False)
    matrix = np.empty(frame.shape[::-1])
    for position, (_, column) in enumerate(frame.items()):
        if position in levels:
            matrix[position] = _codes(column, levels[position])
        elif is_real_dtype(column.dtype) and column.dtype.itemsize <= 8:
            matrix[position] = column.to_numpy()
        else:
            return None
    return matrix.T


def _codes(column: pd.Series, levels: pd.Index) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        own_codes, values = column.array.codes, column.dtype.categories
    else:
        own_codes, values = pd.factorize(column)
    # As objects, since pandas builds the table of other dtypes in a way that threads can't share.
    found = levels.get_indexer(values.astype(object))
    return np.append(np.where(found < 0, np.nan, found), np.nan)[own_codes]
