"""A Gaussian process that takes time in proportion to its rows, for the built-in library."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize, special
from sklearn.base import BaseEstimator, RegressorMixin

from dasksemble._core.arrays import occurring_codes
from dasksemble._core.most_probable import MostProbableClass
from dasksemble._core.threads import limit_threads
from dasksemble._core.units import with_weight
from dasksemble._solvers.cells import nearest, overlapping_cells
from dasksemble._solvers.kriging import cholesky, distances, learn_kernel, matern

__all__ = ["LocalProcessClassifier", "LocalProcessRegressor"]

_MOST_FEATURES = 32
_BATCH_ROWS = 512
_CALIBRATION_ROWS = 4_000
_DOUBT = 0.03  # added to a fitted indicator before its logarithm is taken
_MOST_SHARPNESS = 30


class _LocalProcess(BaseEstimator):
    """One exact Gaussian process in each of many overlapping cells, all with one learned kernel.

    It uses the first 32 features, so the most useful should come first.

    Parameters
    ----------
    smooth : whether the Matérn kernel has the order 3/2, and not 1/2.
    rotates : whether the metric may mix the features, besides scaling each.
    cell_rows : the rows for which there is one cell. A cell trains on 2.5 times as many.
    n_steps : those of the search for the metric and the noise.
    """

    gains_from_averaging = True

    def __init__(
        self,
        smooth: bool = False,
        rotates: bool = True,
        cell_rows: int = 150,
        n_steps: int = 40,
        random_state: int | None = None,
    ) -> None:
        self.smooth = smooth
        self.rotates = rotates
        self.cell_rows = cell_rows
        self.n_steps = n_steps
        self.random_state = random_state

    @limit_threads(1)  # on such small matrices, more threads are much slower
    def _fit(
        self, X: np.ndarray, Y: np.ndarray, weight: np.ndarray, n_left_out: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns about `n_left_out` rows, and each as it is predicted from all the others."""
        rng = np.random.default_rng(self.random_state)
        self.n_features_in_ = X.shape[1]
        X = _used_features(X)
        self.metric_, noise = learn_kernel(
            X, Y, weight, is_smooth=self.smooth, rotates=self.rotates, n_steps=self.n_steps, rng=rng
        )
        self.points_ = X @ self.metric_
        self.centres_, self.members_ = overlapping_cells(self.points_, self.cell_rows, rng)

        cell_of_row = nearest(self.points_, self.centres_)
        cell_step = max(len(X) // max(n_left_out, 1), 1)
        self.means_, self.duals_ = [], []
        left_out_rows, left_out = [np.empty(0, int)], [Y[:0]]
        for cell, rows in enumerate(self.members_):
            points, mean = self.points_[rows], np.average(Y[rows], axis=0, weights=weight[rows])
            covariance = matern(distances(points, points), self.smooth)
            factor = cholesky(covariance, noise / weight[rows])
            dual = linalg.cho_solve((factor, False), Y[rows] - mean, check_finite=False)
            self.means_.append(mean)
            self.duals_.append(dual)
            if n_left_out and cell % cell_step == 0:
                is_own = cell_of_row[rows] == cell
                root = linalg.lapack.dtrtri(factor, overwrite_c=True)[0][is_own]
                left_out_rows.append(rows[is_own])
                left_out.append(
                    Y[rows[is_own]] - dual[is_own] / np.square(root).sum(axis=1)[:, None]
                )
        return np.concatenate(left_out_rows), np.concatenate(left_out)

    def _predict(self, X: ArrayLike) -> np.ndarray:
        points = _used_features(np.asarray(X)) @ self.metric_
        prediction = np.empty((len(points), len(self.means_[0])))
        for cell, rows in occurring_codes(nearest(points, self.centres_), len(self.centres_)):
            members = self.points_.take(self.members_[cell], axis=0)
            for start in range(0, len(rows), _BATCH_ROWS):
                batch = rows[start : start + _BATCH_ROWS]
                similarity = matern(distances(points[batch], members), self.smooth)
                prediction[batch] = self.means_[cell] + similarity @ self.duals_[cell]
        return prediction


def _used_features(X: np.ndarray) -> np.ndarray:
    """A missing value counts as the mean, which is 0."""
    features = np.array(X[:, :_MOST_FEATURES], dtype=float, order="C")
    features[np.isnan(features)] = 0
    return features


class LocalProcessRegressor(RegressorMixin, _LocalProcess):
    """Local Gaussian processes on centred features."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the kernel, and solve each cell. A row's noise is the inverse of its weight."""
        X, y, weight = with_weight(X, y, sample_weight)
        self._fit(X, y[:, None], weight)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The posterior mean in each row's cell."""
        return self._predict(X)[:, 0]


class LocalProcessClassifier(MostProbableClass, _LocalProcess):
    """Local Gaussian processes for the classes' indicators, calibrated by leaving one row out."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the kernel, solve each cell, and calibrate."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        X, codes, weight = with_weight(X, codes, sample_weight)
        # The first class's indicator follows from the others, but the kernel needs them alike.
        first = 1 if len(self.classes_) == 2 else 0
        indicators = (codes[:, None] == np.arange(first, len(self.classes_))).astype(float)
        rows, left_out = self._fit(X, indicators, weight, _CALIBRATION_ROWS)
        self.sharpness_ = _sharpness(_evidence(left_out), codes[rows], weight[rows])
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """One column per class."""
        return special.softmax(_evidence(self._predict(X)) @ self.sharpness_, axis=1)


def _evidence(fitted: np.ndarray) -> np.ndarray:
    """Rows x classes x 2: each fitted indicator, and its logarithm."""
    if fitted.shape[1] == 1:
        fitted = np.concatenate([1 - fitted, fitted], axis=1)
    fitted = fitted[:, :, None]
    return np.concatenate([fitted, np.log(np.maximum(fitted, 0) + _DOUBT)], axis=2)


def _sharpness(evidence: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The two coefficients of the evidence that give the least log loss."""
    shares, truth = weight / weight.sum(), (np.arange(len(codes)), codes)

    def loss_and_gradient(sharpness: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = special.log_softmax(evidence @ sharpness, axis=1)
        errors = np.exp(log_probabilities)
        errors[truth] -= 1
        return -shares @ log_probabilities[truth], np.tensordot(errors * shares[:, None], evidence)

    bounds = [(0, _MOST_SHARPNESS)] * 2
    return optimize.minimize(loss_and_gradient, np.ones(2), jac=True, bounds=bounds).x
