"""Exact solvers for the metalearners' weights.

Features are rows x models, or rows x models x classes for a softmax with one weight per model.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import linalg, optimize, special


def _on_simplex(root: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minimise |root w - target| over the simplex.

    There the residual is A w, with A = root - target 1'. The non-negative minimiser of
    |A u|^2 + (sum(u) - 1)^2 is a multiple of the answer, so one NNLS call is exact.
    """
    A = root - target[:, None]
    A /= np.linalg.norm(A, axis=0).max() or 1
    u = _nnls(np.vstack([A, np.ones(A.shape[1])]), np.append(np.zeros(len(A)), 1))
    return u / u.sum()


def _nnls(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    scale = np.linalg.norm(A, axis=0)
    scale[scale == 0] = np.inf
    return optimize.nnls(A / scale, b, maxiter=100 * A.shape[1])[0] / scale


def _contrasts(pools: np.ndarray) -> np.ndarray:
    """The projection that takes weights to their differences from their pool's mean."""
    same = pools[:, None] == pools
    return np.eye(len(pools)) - same / same.sum(axis=1)


def _shrunk(root: np.ndarray, target: np.ndarray, penalty: np.ndarray | None) -> np.ndarray:
    if penalty is None:
        return _nnls(root, target)
    A, b = np.vstack([root, penalty]), np.append(target, np.zeros(len(penalty)))
    weights = linalg.lstsq(A, b, lapack_driver="gelsy")[0]
    return weights if weights.min() >= 0 else _nnls(A, b)


def _penalty(root: np.ndarray, pools: np.ndarray | None, strength: float) -> np.ndarray | None:
    """Rows that pull weights to their pool's mean, relative to the data's own curvature."""
    if pools is None:
        return None
    contrasts = _contrasts(pools)
    return contrasts * np.sqrt(strength * np.square(root @ contrasts).sum() / len(pools))


class SquaredError:
    """Weighted least squares, reduced once to a triangular system."""

    def __init__(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray, intercept: bool) -> None:
        if F.ndim == 3:
            n_classes = F.shape[2]
            F, y = F.transpose(0, 2, 1).reshape(-1, F.shape[1]), np.eye(n_classes)[y].ravel()
            weight = np.repeat(weight, n_classes)
        self.mean = np.append(weight @ F, weight @ y) / weight.sum() * intercept

        def blocks() -> Iterator[np.ndarray]:
            step = max(2**16 // len(self.mean), 8 * len(self.mean))
            for rows in (slice(start, start + step) for start in range(0, len(F), step)):
                block = np.empty((len(y[rows]), len(self.mean)), order="F")
                np.subtract(F[rows], self.mean[:-1], out=block[:, :-1])
                np.subtract(y[rows], self.mean[-1], out=block[:, -1])
                block *= np.sqrt(weight[rows, None])
                yield block

        # Cholesky is several times quicker than QR, and as exact unless columns nearly coincide.
        gram = sum(block.T @ block for block in blocks())
        R, failed = linalg.lapack.dpotrf(gram)
        if failed or (R.diagonal() ** 2 < 1e-7 * np.diagonal(gram)).any():
            R = R[:0]
            for block in blocks():
                R = linalg.qr(np.vstack([R, block]), mode="raw", check_finite=False)[1]
        self.root, self.target = R[:, :-1], R[:, -1]
        # Centring leaves rounding noise in a constant column, which must not be fitted.
        noise = 1e-12 * np.abs(self.mean[:-1]) * np.sqrt(weight.sum())
        self.root[:, np.linalg.norm(self.root, axis=0) <= noise] = 0

    def _with_intercept(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return weights, self.mean[-1] - self.mean[:-1] @ weights

    def free(self) -> tuple[np.ndarray, np.ndarray]:
        return self._with_intercept(linalg.lstsq(self.root, self.target, cond=1e-10)[0])

    def convex(self) -> tuple[np.ndarray, np.ndarray]:
        return self._with_intercept(_on_simplex(self.root, self.target))

    def nonnegative(
        self, pools: np.ndarray | None = None, strength: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        penalty = _penalty(self.root, pools, strength)
        return self._with_intercept(_shrunk(self.root, self.target, penalty))

    @staticmethod
    def losses(score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square(score - y)


def weighted_sum(F: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return F @ weights if F.ndim == 2 else weights @ F


class LogLoss:
    """Logistic or softmax regression by Newton steps, each an exact constrained solve."""

    def __init__(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray, intercept: bool) -> None:
        self.F, self.y, self.weight = F, y, weight / weight.sum()
        self.n_free = intercept * (1 if F.ndim == 2 else F.shape[2])

    @staticmethod
    def losses(score: np.ndarray, y: np.ndarray) -> np.ndarray:
        if score.ndim == 1:
            return -special.log_expit(np.where(y, score, -score))
        return special.logsumexp(score, axis=1) - score[np.arange(len(y)), y]

    def _score(self, theta: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        score = weighted_sum(self.F[rows], theta[self.n_free :])
        return score + theta[: self.n_free] if self.n_free else score

    def _derivatives(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian, intercepts first."""
        gradient, hessian = np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
        add = self._add_binary if self.F.ndim == 2 else self._add_softmax
        step = max(2**19 // self.F[0].size, self.n_free, 64)
        for start in range(0, len(self.y), step):
            rows = slice(start, start + step)
            add(rows, self._score(theta, rows), gradient, hessian)
        return gradient, hessian

    def _add_binary(
        self, rows: slice, score: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
    ) -> None:
        y, weight = self.y[rows], self.weight[rows]
        p, q = special.expit(score), special.expit(-score)  # 1 - p would round to zero
        design = np.column_stack([np.ones((len(y), self.n_free)), self.F[rows]])
        gradient += (weight * np.where(y, -q, p)) @ design
        design *= np.sqrt(weight * p * q)[:, None]
        hessian += design.T @ design

    def _add_softmax(
        self, rows: slice, score: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
    ) -> None:
        """The intercepts' blocks have a closed form, so no row needs a classes x classes matrix."""
        F, y, weight, k = self.F[rows], self.y[rows], self.weight[rows], self.n_free
        p = special.softmax(score, axis=1)
        p[p < 1e-100] = 0  # their products would be subnormal, which is slow
        mass = weight[:, None] * p
        centred = F - F @ p[:, :, None]  # rows x models x classes
        gradient[k:] -= weight @ centred[np.arange(len(y)), :, y]
        weighted = centred * mass[:, None, :]
        hessian[k:, k:] += (weighted @ centred.transpose(0, 2, 1)).sum(axis=0)
        if k:
            gradient[:k] += mass.sum(axis=0) - np.bincount(y, weight, k)
            cross = weighted.sum(axis=0)
            hessian[k:, :k] += cross
            hessian[:k, k:] += cross.T
            p *= np.sqrt(weight)[:, None]
            hessian[:k, :k] -= p.T @ p
            # Each row of this block sums to zero, which gives its diagonal without cancellation.
            np.fill_diagonal(hessian[:k, :k], 0)
            np.fill_diagonal(hessian[:k, :k], -hessian[:k, :k].sum(axis=1))

    def _minimise(
        self, convex: bool, pools: np.ndarray | None, strength: float
    ) -> tuple[np.ndarray, np.ndarray]:
        k, m = self.n_free, self.F.shape[1]
        theta, penalty = np.append(np.zeros(k), np.full(m, 1 / m)), None

        def objective(theta: np.ndarray) -> float:
            extra = 0 if penalty is None else np.square(penalty @ theta[k:]).sum() / 2
            return self.weight @ self.losses(self._score(theta), self.y) + extra

        value = objective(theta)
        for iteration in range(100):
            gradient, hessian = self._derivatives(theta)
            # Damping makes duplicate columns solvable, and does not move the optimum.
            hessian += np.diag(1e-10 * hessian.diagonal() + 1e-14)
            root = linalg.cholesky(hessian)
            target = root @ theta - linalg.solve_triangular(root, gradient, trans="T")
            if iteration == 0:
                penalty = _penalty(root[k:, k:], pools, strength)
                # A constant model does nothing that the intercept does not, so it gets no weight.
                floor = 1e-8 * hessian.diagonal()[k:] + 1e-13
                useful = convex | (np.square(root[k:, k:]).sum(axis=0) > floor)
            system = root[k:, k:] * useful, target[k:]
            weights = _on_simplex(*system) if convex else _shrunk(*system, penalty)
            free = linalg.solve_triangular(root[:k, :k], target[:k] - root[:k, k:] @ weights)
            step, before = np.append(free, weights) - theta, value
            for _ in range(50):
                if (value := objective(theta + step)) <= before + 1e-15:
                    break
                step /= 2
            theta += step
            # Under separation the loss falls to this bound, which keeps the weights finite.
            if before - value < 1e-13 or value < 1e-8:
                break
        intercept = theta[:k] if k > 1 else theta[:k].sum()
        return np.maximum(theta[k:], 0), intercept

    def convex(self) -> tuple[np.ndarray, np.ndarray]:
        return self._minimise(True, None, 0)

    def nonnegative(
        self, pools: np.ndarray | None = None, strength: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._minimise(False, pools, strength)
