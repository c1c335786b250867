"""Take an encoded table apart, and number the values of its columns."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dasksemble._core.building.targets import Documents
from dasksemble._core.types import Features


class EncodedTable(NamedTuple):
    """The output of ``TableEncoder("frame")``, taken apart."""

    numbers: np.ndarray
    codes: list[np.ndarray]
    texts: list[Documents]

    @classmethod
    def of(cls, X: Features) -> EncodedTable:
        if not isinstance(X, pd.DataFrame):
            return cls(np.asarray(X, dtype=float), [], [])
        is_number = np.array([dtype.kind in "biuf" for dtype in X.dtypes])
        others = [X[name].array for name in X.columns[~is_number]]
        if not is_number.any() or not all(map(_is_encoded, others)):
            raise ValueError('X is not encoded. Put TableEncoder("frame") before FeatureBuilder.')
        return cls(
            numbers=X.loc[:, is_number].to_numpy(float),
            codes=[each.codes for each in others if isinstance(each, pd.Categorical)],
            texts=[list(each) for each in others if not isinstance(each, pd.Categorical)],
        )

    @property
    def columns(self) -> list[np.ndarray]:
        """The numbers, then the categories."""
        return [*self.numbers.T, *self.codes]


def _is_encoded(column: pd.api.extensions.ExtensionArray) -> bool:
    """Whether it holds levels, or the numbers of each row's words."""
    return isinstance(column, pd.Categorical) or all(
        isinstance(row, np.ndarray) for row in column[:1]
    )


def by_frequency(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, commonest first, and each row's position among them."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    order = np.argsort(-np.bincount(codes), kind="stable")
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order))
    return values[order], position[codes]


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One number for each pair of positions."""
    return (first.astype(np.int64) << 32) + second


def split_pair_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The reverse of `pair_keys`."""
    return np.divmod(keys, 2**32)
