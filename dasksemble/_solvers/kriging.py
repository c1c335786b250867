"""Matérn kernels, and a search for the metric and the noise of a Gaussian process."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from dasksemble._core import clock
from dasksemble._core.units import rounded

_BLOCK_ROWS = 150
_POOL_ROWS = 6_000  # a block is drawn from the rows of such a sample that lie near its first
_LEARNING_RATE = 0.12
_MIXING = 0.3  # the steps of the metric's rotation, beside those of its scales
_FIRST_LOG_NOISE = -2.0
_LEAST_NOISE = 1e-5
_MOST_SHARE_OF_TIME = 0.4


class Kernel(NamedTuple):
    """Distances are Euclidean after X is multiplied by `metric`. The signal's variance is 1."""

    metric: np.ndarray
    noise: float


def distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """From each row of A to each row of B."""
    squares = (-2 * A) @ B.T
    squares += np.square(A).sum(axis=1)[:, None]
    # Near 0, the root would magnify rounding errors. The addition keeps it away from there.
    squares += np.vecdot(B, B) + 1e-8
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def matern(distance: np.ndarray, is_smooth: bool) -> np.ndarray:
    """The kernel of order 3/2 if `is_smooth`, and otherwise of order 1/2."""
    decay = np.exp(-distance)
    return decay * (1 + distance) if is_smooth else decay


def learn_kernel(
    X: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    *,
    is_smooth: bool,
    rotates: bool,
    n_steps: int,
    rng: np.random.Generator,
) -> Kernel:
    """Climb the marginal likelihood by Adam, each step on one small block of nearby rows.

    The metric scales each feature, and if it `rotates` also mixes them.
    """
    width = X.shape[1]
    first_scale = -0.5 * np.log(X.var(axis=0).sum() or 1)
    # The logarithms of the scales and of the noise, then the matrix that mixes the features.
    parameters = np.r_[np.full(width, first_scale), _FIRST_LOG_NOISE, np.zeros(width**2)]
    mean, square = np.zeros((2, len(parameters)))
    least_variance = 0.01 * Y.var(axis=0).sum() + 1e-12  # a block's targets may all be equal

    def scales() -> np.ndarray:
        return np.exp(parameters[:width])[:, None]

    def kernel() -> Kernel:
        mixing = np.eye(width) + _MIXING * parameters[width + 1 :].reshape(width, width)
        return Kernel(scales() * mixing, np.exp(parameters[width]) + _LEAST_NOISE)

    for step in range(1, n_steps + 1):
        now = kernel()
        rows = _block(X, now.metric, rng)
        of_metric, of_noise = _gradients(
            X[rows], Y[rows], weight[rows], now, is_smooth, least_variance
        )
        of_scales, of_mixing = (of_metric * now.metric).sum(axis=1), of_metric * scales() * rotates
        gradient = np.r_[of_scales, of_noise, of_mixing.ravel()]
        mean += 0.2 * (gradient - mean)
        square += 0.05 * (np.square(gradient) - square)
        direction = mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.95**step)) + 0.05)
        parameters -= _LEARNING_RATE * min(1, 2.1 - 2 * step / n_steps) * direction
        if clock.share_used() > _MOST_SHARE_OF_TIME:
            break
    parameters = rounded(parameters)  # so that their last digits can't change the cells
    return kernel()


def _block(X: np.ndarray, metric: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half of the rows that lie nearest to a random one."""
    pool = rng.choice(len(X), min(len(X), _POOL_ROWS), replace=False)
    if len(pool) > 2 * _BLOCK_ROWS:
        offsets = (X[pool] - X[pool[0]]) @ metric
        squares = np.einsum("ij,ij->i", offsets, offsets).astype(np.float32)
        pool = pool[squares <= np.partition(squares, 2 * _BLOCK_ROWS)[2 * _BLOCK_ROWS]]
    return pool[:_BLOCK_ROWS]


def _gradients(
    X: np.ndarray,
    Y: np.ndarray,
    weight: np.ndarray,
    kernel: Kernel,
    is_smooth: bool,
    least_variance: float,
) -> tuple[np.ndarray, float]:
    """Those of the negative log likelihood, with the signal's variance at its best value.

    They are for the metric, and for the logarithm of the noise.
    """
    points, noise = X @ kernel.metric, kernel.noise / weight
    distance = distances(points, points)
    root = inverse_root(matern(distance, is_smooth), noise)
    precision = root @ root.T
    centred = Y - Y.mean(axis=0)
    dual = precision @ centred
    variance = np.sum(dual * centred) / len(Y) + least_variance
    of_covariance = precision - dual @ dual.T / variance

    slope = np.exp(-distance) / (1 if is_smooth else np.maximum(distance, 1e-3))
    pull = of_covariance * slope
    np.fill_diagonal(pull, 0)
    of_points = pull @ points - pull.sum(axis=1)[:, None] * points
    return X.T @ of_points, 0.5 * float(noise @ np.diag(of_covariance))


def cholesky(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The upper factor of the covariance with noise on its diagonal. It overwrites its input."""
    covariance[np.diag_indices(len(noise))] += noise + _LEAST_NOISE
    return linalg.cholesky(covariance.T, overwrite_a=True, check_finite=False)


def inverse_root(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The inverse of `cholesky`: a matrix R for which R R' is the precision."""
    return linalg.lapack.dtrtri(cholesky(covariance, noise), overwrite_c=True)[0]
