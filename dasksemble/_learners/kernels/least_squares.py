"""All fold fits of a least-squares learner from one pass over the rows.

These learners see their rows only through the weighted mean and scatter of (X, y). So the pass
takes those moments per block, each training set adds up its blocks, and the learner's own
``fit`` runs on a few stand-in rows that have the same moments.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import blas, lapack, solve_triangular
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge

from dasksemble._core.arrays import as_matrix, compact, take
from dasksemble._core.rows import Rows
from dasksemble._learners.kernels import ImpreciseError
from dasksemble._learners.kernels.linear import split_scaler
from dasksemble._learners.kernels.parameters import changes_only

# Pivots of the correlation matrix. Between these, a direction is neither safely absent nor
# resolved well enough by a scatter matrix, whose condition number is the square of the data's.
_ABSENT, _RESOLVED = 5e-14, 1e-7


def supports(model: Any) -> bool:
    common = "fit_intercept copy_X tol"
    penalised = f"{common} alpha max_iter random_state"
    if type(model) is Ridge:
        is_exact = model.solver in ("auto", "cholesky", "svd")
        return is_exact and changes_only(model, f"{penalised} solver")
    if type(model) in (Lasso, ElasticNet):
        known = f"{penalised} l1_ratio precompute warm_start positive selection"
        return isinstance(model.precompute, bool) and changes_only(model, known)
    return type(model) is LinearRegression and changes_only(model, f"{common} n_jobs")


class Moments(NamedTuple):
    """Per block: rows, their total weight, the mean of (X, y), and the scatter around it."""

    rows: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray

    def pool(self, blocks: np.ndarray) -> Moments:
        """The moments of the union of some blocks."""
        weight = self.weight[blocks]
        if not weight.any():
            raise ImpreciseError
        mean = weight @ self.mean[blocks] / weight.sum()
        shifts = (self.mean[blocks] - mean) * np.sqrt(weight)[:, None]
        scatter = self.scatter[blocks].sum(axis=0) + shifts.T @ shifts
        return Moments(self.rows[blocks].sum(), weight.sum(), mean, scatter)


def moments(rows: Rows, sizes: Mapping[str, int], weighted: bool) -> Moments:
    """The moments of each combination of the labels in `sizes`, in row-major order."""
    X = as_matrix(rows.X)
    if X is None:
        raise ImpreciseError
    size, p = int(np.prod(list(sizes.values()))), X.shape[1]
    block = rows.blocks(sizes)
    weight = rows.columns["sample_weight"] if weighted else np.ones(len(rows))
    count, total = np.bincount(block, minlength=size), np.bincount(block, weight, size)
    out = Moments(count, total, np.zeros((size, p + 1)), np.zeros((size, p + 1, p + 1)))
    out.mean[:, p] = np.bincount(block, weight * rows.y, size) / np.where(total, total, 1)
    y = rows.y - out.mean[block, p]
    out.scatter[:, p, p], drift = (np.bincount(block, weight * v, size) for v in (y * y, y))

    order = np.argsort(compact(block, size), kind="stable")
    factors = np.stack([weight[order], (weight * y)[order]])
    # Picking rows out of columns is slow unless it is done for all blocks at once.
    ordered = None if X.flags.c_contiguous else take(X, order)
    stops = np.cumsum(count)
    # Each array operation hands the GIL to another thread and back, so the loop has few.
    with np.errstate(invalid="ignore", over="ignore"):
        for b in np.flatnonzero(total):
            own = slice(stops[b] - count[b], stops[b])
            x = (take(X, order[own]) if ordered is None else ordered[own]).astype(float, copy=False)
            sums, products = factors[:, own] @ x
            out.mean[b, :p] = sums / total[b]
            out.scatter[b, p, :p] = out.scatter[b, :p, p] = products - drift[b] * out.mean[b, :p]
            x -= out.mean[b, :p]
            if weighted:
                x *= np.sqrt(factors[0, own, None])
            out.scatter[b, :p, :p] = x.T @ x
    return out


def merge(parts: Sequence[Moments]) -> Moments:
    """The moments of the same blocks over several chunks."""
    weight = sum(part.weight for part in parts)
    total = sum(part.weight[:, None] * part.mean for part in parts)
    mean = total / np.where(weight, weight, 1)[:, None]
    shifts = np.stack([(part.mean - mean) * np.sqrt(part.weight)[:, None] for part in parts], 1)
    scatter = shifts.transpose(0, 2, 1) @ shifts
    for part in parts:
        scatter += part.scatter
    return Moments(np.sum([part.rows for part in parts], axis=0), np.asarray(weight), mean, scatter)


def _stand_ins(pooled: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """X, y and weights with the given moments, and whether the columns are independent."""
    S, mean, p = pooled.scatter, pooled.mean, len(pooled.mean) - 1
    if not np.isfinite(S).all():
        raise ImpreciseError
    norm = np.sqrt(S.diagonal()[:p])
    relative = norm / np.sqrt(pooled.weight) / np.maximum(np.abs(mean[:p]), 1e-300)
    norm = np.where(relative < 1e-13, 0, norm)  # constant, but for the rounding of its mean
    scale = np.where(norm, norm, np.inf)
    U, order, rank, _ = lapack.dpstrf(S[:p, :p] / scale / scale[:, None], tol=_ABSENT)
    U, order = np.triu(U[:rank]), order - 1
    if not rank or U[-1, rank - 1] ** 2 < _RESOLVED or (relative[norm > 0] < _RESOLVED).any():
        raise ImpreciseError
    explained = solve_triangular(U[:, :rank], (S[p, :p] / scale)[order[:rank]], trans="T")
    root = np.zeros((p + 1, p + 1))
    root[:rank, order], root[:rank, p] = U * norm[order], explained
    root[p, p] = np.sqrt(max(S[p, p] - blas.ddot(explained, explained), 0))
    rows = mean + np.vstack([root, -root]) * np.sqrt((p + 1) / pooled.weight)
    weight = np.full(len(rows), pooled.weight / len(rows))
    return rows[:, :p], rows[:, p], weight, rank == np.count_nonzero(norm)


def coefficients_only(estimator: Any, pooled: Moments) -> LinearRegression | None:
    """A bare stand-in for a fold model, where a well-conditioned linear solve gives it."""
    if type(estimator) not in (LinearRegression, Ridge) or not estimator.fit_intercept:
        return None
    S, mean, alpha = pooled.scatter, pooled.mean, getattr(estimator, "alpha", 0)
    if not (isinstance(alpha, int | float) and alpha >= 0):
        return None
    A = S[:-1, :-1] + alpha * np.eye(len(S) - 1)
    factor, coef, failed = lapack.dposv(A, S[-1, :-1])
    cutoff = max(_RESOLVED, 1e3 * estimator.tol**2 * (type(estimator) is LinearRegression))
    if failed or not lapack.dpocon(factor, np.abs(A).sum(axis=0).max())[0] > cutoff:
        return None
    model = LinearRegression()
    model.coef_, model.intercept_ = coef, mean[-1] - mean[:-1] @ coef
    return model


def fit(estimator: Any, pooled: Moments, unweighted: Moments, names: list[Any] | None) -> Any:
    """Fit in place. A scaler takes the unweighted moments, as it would in ``Pipeline.fit``."""
    scaler, model = split_scaler(estimator)
    X, y, weight, independent = _stand_ins(pooled)
    if not independent and (getattr(model, "alpha", 1) == 0 or _keeps_noise(model)):
        raise ImpreciseError

    def framed(X: np.ndarray) -> Any:
        return X if names is None else pd.DataFrame(X, columns=names)

    features = framed(X)
    if scaler:
        plain, _, counts, _ = (
            (X, y, weight, None) if unweighted is pooled else _stand_ins(unweighted)
        )
        features = scaler.fit(framed(plain), sample_weight=counts).transform(features)
        scaler.n_samples_seen_ = np.round(scaler.n_samples_seen_)
    model.fit(features, y, sample_weight=weight)
    return estimator


def _keeps_noise(model: Any) -> bool:
    """Whether the learner would fit directions that the moments have rounded to nothing."""
    return type(model) is LinearRegression and model.tol < 1e-6
