"""Choose from the output of `FeatureBuilder` what one model is to see."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from dasksemble._core.arrays import starts
from dasksemble._core.columns.features import plausible_range
from dasksemble._core.columns.kinds import FEW_LEVELS
from dasksemble._core.types import Features

__all__ = ["FeatureSets", "SmoothFeatures"]

_MOST_RAMPS = 24  # of one feature
_MOST_DENSE_INDICATORS = 256
_SAMPLED_ROWS = 10_000


def _columns_of(X: pd.DataFrame, sets: Sequence[str]) -> np.ndarray:
    return np.flatnonzero([name.rpartition("_")[0] in sets for name in X.columns])


def _sample(matrix: np.ndarray) -> np.ndarray:
    return matrix[:: len(matrix) // _SAMPLED_ROWS + 1]


def _n_recurring(codes: np.ndarray) -> int:
    """The levels that have several rows. Those come first, and one row says little of its level."""
    return max(int(np.count_nonzero(np.bincount(codes.astype(int)) > 1)), 1)


class FeatureSets(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Some sets of features as they are, which suits trees.

    Parameters
    ----------
    sets : the names of those to keep.
    """

    def __init__(self, sets: Sequence[str] = ("number",)) -> None:
        self.sets = sets

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Find the columns."""
        self.positions_ = _columns_of(X, self.sets)
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """A matrix in single precision."""
        return self._of_matrix()(X.to_numpy())

    def _of_matrix(self) -> Callable[[np.ndarray], np.ndarray]:
        """`transform` as a function of the frame's values, for many calls."""
        return lambda matrix: matrix[:, self.positions_]


class SmoothFeatures(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Centred features with no missing values, which suit linear models and networks.

    They include indicators of missing numbers, and of the levels of each category.

    Parameters
    ----------
    sets : those to keep. All but ``relevant`` are standardised, and kept near their range.
    n_ramps : int, default=0
        Piecewise linear functions between quantiles, shared out among the ``relevant`` features
        by their use. With them, a linear model is an additive one.
    levels : {"common", "all", "none"}, default="common"
        Those that get an indicator. "common" is up to 32 for each category, and about 256 in all.
        "all" is those with two or more rows, and gives a sparse matrix if they are many.
    """

    def __init__(
        self, sets: Sequence[str] = ("relevant",), n_ramps: int = 0, levels: str = "common"
    ) -> None:
        self.sets = sets
        self.n_ramps = n_ramps
        self.levels = levels

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Learn the scales, the knots and the levels."""
        matrix, relevant = X.to_numpy(), _columns_of(X, ["relevant"])
        self.positions_ = _columns_of(X, self.sets)
        ranges = [plausible_range(matrix[:, at].astype(float)) for at in self.positions_]
        self.low_, self.high_ = np.transpose(ranges)
        kept = np.clip(matrix[:, self.positions_], self.low_, self.high_)
        is_known = ~np.isnan(kept)
        n_known = np.maximum(is_known.sum(axis=0), 1)
        self.mean_ = kept.sum(axis=0, where=is_known) / n_known
        spread = np.sqrt(np.square(kept - self.mean_).sum(axis=0, where=is_known) / n_known)
        is_scaled = np.isin(self.positions_, relevant) | (self.low_ == self.high_)
        self.scale_ = np.where(is_scaled, 1, spread)

        numbers = _columns_of(X, ["number"])
        self.gaps_ = numbers[np.isnan(matrix[:, numbers]).any(axis=0)]
        self._fit_ramps(_sample(matrix), relevant)
        self._fit_levels(matrix, _columns_of(X, [] if self.levels == "none" else ["code"]))
        self.centre_ = self._dense_of_matrix()(_sample(matrix)).mean(axis=0)
        return self

    def _fit_ramps(self, sample: np.ndarray, relevant: np.ndarray) -> None:
        self.knots_: dict[int, np.ndarray] = {}
        variances = np.square(np.nan_to_num(sample[:, relevant])).mean(axis=0)
        shares = variances / (variances.sum() or 1)
        for position, share in zip(relevant.tolist(), shares, strict=True):
            n_ramps = int(min(share * self.n_ramps, _MOST_RAMPS))
            if n_ramps > 1:
                quantiles = np.linspace(0, 1, n_ramps + 1)
                knots = np.unique(np.nanquantile(sample[:, position], quantiles, method="nearest"))
                if len(knots) > 2:
                    self.knots_[position] = knots

    def _fit_levels(self, matrix: np.ndarray, codes: np.ndarray) -> None:
        if self.levels == "all":
            sizes = np.array([_n_recurring(matrix[:, at]) for at in codes], dtype=int)
        else:
            sizes = matrix[:, codes].max(axis=0).astype(int) + 1
            most = max(_MOST_DENSE_INDICATORS // max(len(codes), 1), 2)
            sizes = np.minimum(sizes, min(most, FEW_LEVELS))
        self.n_levels_ = dict(zip(codes.tolist(), sizes.tolist(), strict=True))
        self.is_sparse_ = self.levels == "all" and sizes.sum() > FEW_LEVELS + 2 * len(
            self.positions_
        )

    def _dense_of_matrix(self) -> Callable[[np.ndarray], np.ndarray]:
        """The dense features, before they are centred."""
        knots = list(self.knots_.values())
        ramp_columns = np.repeat(np.fromiter(self.knots_, int), [len(each) - 1 for each in knots])
        ramp_starts = np.array([start for each in knots for start in each[:-1]])
        ramp_widths = np.array([width for each in knots for width in np.diff(each)])
        n_levels = {} if self.is_sparse_ else self.n_levels_
        level_columns = np.repeat(np.fromiter(n_levels, int), list(n_levels.values()))
        levels = np.array([level for n in n_levels.values() for level in range(n)], np.float32)

        def dense_features(matrix: np.ndarray) -> np.ndarray:
            kept = matrix[:, self.positions_].clip(self.low_, self.high_)
            parts = [
                (kept - self.mean_) / self.scale_,
                np.isnan(matrix[:, self.gaps_]),
                ((matrix[:, ramp_columns] - ramp_starts) / ramp_widths).clip(0, 1),
                matrix[:, level_columns] == levels,
            ]
            dense = np.concatenate(parts, axis=1, dtype=float)
            dense[np.isnan(dense)] = 0
            return dense

        return dense_features

    def transform(self, X: pd.DataFrame) -> Features:
        """A dense matrix, or with all levels perhaps a sparse one."""
        return self._of_matrix()(X.to_numpy())

    def _of_matrix(self) -> Callable[[np.ndarray], Features]:
        """`transform` as a function of the frame's values, for many calls."""
        dense_features = self._dense_of_matrix()
        return lambda matrix: self._completed(dense_features(matrix), matrix)

    def _completed(self, dense: np.ndarray, matrix: np.ndarray) -> Features:
        dense -= self.centre_
        if not self.is_sparse_:
            return dense
        # Each row first gets one entry for each category, which is 0 if its level has no indicator.
        sizes = np.array(list(self.n_levels_.values()))
        codes = matrix[:, list(self.n_levels_)]
        has_indicator = codes < sizes
        n_rows, n_dense = dense.shape
        values = np.concatenate([dense, has_indicator], axis=1)
        columns = np.empty(values.shape, np.int32)
        columns[:, :n_dense] = np.arange(n_dense)
        columns[:, n_dense:] = n_dense + starts(sizes) + np.where(has_indicator, codes, 0)
        row_starts = np.arange(n_rows + 1) * values.shape[1]
        features = sparse.csr_matrix(
            (values.ravel(), columns.ravel(), row_starts), (n_rows, n_dense + sizes.sum())
        )
        features.eliminate_zeros()
        return features
