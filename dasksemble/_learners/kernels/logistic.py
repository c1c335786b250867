"""All fold fits of a binary logistic regression on one subset, by Newton's method.

The fits differ in a fold each, so their optima are close. The Hessian of each block is taken
once, near the first optimum, and then every fit steps with the sum of its own blocks' Hessians.
One pass over the rows gives the gradients of all fits.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, special
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import validate_data

from dasksemble._core.arrays import as_matrix, positions_by_code, take
from dasksemble._core.filters import RowFilter
from dasksemble._core.penalties import HAS_ALPHA, alpha_of
from dasksemble._core.rows import Rows
from dasksemble._learners.kernels import ImpreciseError
from dasksemble._learners.kernels.linear import split_scaler
from dasksemble._learners.kernels.parameters import changes_only

_BLOCK_ROWS = 2048


def supports(model: Any) -> bool:
    return (
        type(model) is LogisticRegression
        and changes_only(
            model, "alpha C l1_ratio solver tol max_iter random_state warm_start n_jobs"
        )
        and model.solver in ("auto", "lbfgs", "newton-cholesky", "newton-cg")
        and not model.l1_ratio
        and alpha_of(model) is not None
        # Fewer iterations or a looser tolerance ask for an early stop, not for the optimum.
        and model.max_iter >= 100
        and model.tol <= 1e-4
    )


def solve(
    estimator: Any, rows: Rows, block: np.ndarray, uses: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each fit's coefficients, then its intercept; and the number of steps.

    ``uses[f, b]`` says whether fit f trains on block b.
    """
    (scaler, model), X, y = split_scaler(estimator), as_matrix(rows.X), rows.y
    if X is None:
        raise ImpreciseError
    X = np.ascontiguousarray(X)
    weight = np.ones(len(y)) if rows.weight is None else rows.weight
    center = X[:_BLOCK_ROWS].mean(axis=0, dtype=float)
    pieces = []
    for b, members in enumerate(positions_by_code(block, uses.shape[1])):
        for first in range(0, len(members), _BLOCK_ROWS):
            index = members[first : first + _BLOCK_ROWS]
            design = np.ones((len(index), X.shape[1] + 1))
            np.subtract(take(X, index), center, out=design[:, :-1])
            pieces.append((b, design, y[index], weight[index]))
    totals = [uses @ np.bincount(block, weight * (y == c), uses.shape[1]) for c in (0, 1)]
    if not (np.min(totals) > 0 and np.isfinite(center).all()):
        raise ImpreciseError
    ridge = np.tile(np.append(np.full(X.shape[1], alpha_of(model), float), 0), (len(uses), 1))
    if scaler and scaler.with_std:
        # Scaling a feature is the same as scaling its penalty by its variance.
        sums: Any = sum(uses[:, b, None] * d.sum(axis=0) for b, d, *_ in pieces)
        squares = sum(uses[:, b, None] * np.einsum("ij,ij->j", d, d) for b, d, *_ in pieces)
        variance = squares / sums[:, -1:] - np.square(sums / sums[:, -1:])
        ridge *= np.where(variance > 1e-12 * squares / sums[:, -1:], variance, 1)

    def hessians(theta: np.ndarray, stride: int = 1) -> np.ndarray:
        out = np.zeros((uses.shape[1], len(theta), len(theta)))
        for b, design, _, w in pieces:
            p = special.expit(design[::stride] @ theta)
            scaled = design[::stride] * np.sqrt(stride * w[::stride] * p * (1 - p))[:, None]
            out[b] += scaled.T @ scaled
        return out

    def gradients(thetas: np.ndarray, uses: np.ndarray) -> np.ndarray:
        out = thetas * ridge[: len(thetas)]
        for b, design, target, w in pieces:
            score = thetas @ design.T
            # tanh is vectorised, and expit is not.
            out += uses[:, b, None] * (((0.5 * np.tanh(0.5 * score) + (0.5 - target)) * w) @ design)
        return out

    def inverses(blocks: np.ndarray, uses: np.ndarray) -> np.ndarray:
        systems = np.tensordot(uses, blocks, 1) + ridge[: len(uses), None] * np.eye(ridge.shape[1])
        scale = 1 / np.sqrt(np.diagonal(systems, axis1=1, axis2=2))
        scale = scale[:, :, None] * scale[:, None, :]
        inverse = np.linalg.inv(systems * scale)
        if not np.abs(inverse).max() < 1e10:
            raise ImpreciseError
        return inverse * scale

    def step(thetas: np.ndarray, inverse: np.ndarray, uses: np.ndarray) -> float:
        """Move in place. Returns the largest Newton decrement per unit of weight."""
        gradient = gradients(thetas, uses)
        move = (inverse @ gradient[:, :, None])[:, :, 0]
        thetas -= move
        return float(((gradient * move).sum(axis=1) / np.min(totals, axis=0).min()).max())

    with np.errstate(all="ignore"):
        try:
            everything = np.ones((1, uses.shape[1]))
            start = np.append(np.zeros(X.shape[1]), np.log(totals[1][0] / totals[0][0]))[None]
            # Far from the optimum, a sample of the rows gives a good enough Hessian.
            stride = int(np.clip(np.min(totals) / weight.mean() / 60 / X.shape[1], 1, 8))
            for _ in range(30):
                if step(start, inverses(hessians(start[0], stride), everything), everything) < 1e-3:
                    break
            thetas = start.repeat(len(uses), axis=0)
            inverse, before = inverses(hessians(start[0]), uses), np.inf
            for steps in range(1, 30):
                decrement = step(thetas, inverse, uses)
                if not decrement < before:
                    break
                if decrement < max(model.tol**2, 1e-26):
                    thetas[:, -1] -= thetas[:, :-1] @ center
                    return thetas, steps
                before = decrement
        except linalg.LinAlgError:
            pass
    raise ImpreciseError


def as_fitted(theta: np.ndarray, steps: int, classes: Any) -> LogisticRegression:
    """A model for the unscaled features, with the attributes that ``fit`` would give it."""
    model = LogisticRegression()
    model.coef_, model.intercept_ = theta[None, :-1].copy(), theta[-1:].copy()
    model.classes_, model.n_features_in_, model.n_iter_ = classes, len(theta) - 1, np.array([steps])
    return model


def adopt(estimator: Any, fitted: LogisticRegression, subset: Rows, train: RowFilter) -> Any:
    """Make the user's own estimator predict what `fitted` does."""
    scaler, model = split_scaler(estimator)
    vars(model).update({name: v for name, v in vars(fitted).items() if name.endswith("_")})
    if HAS_ALPHA:  # the same versions record their solver
        model.solver_ = "lbfgs" if model.solver == "auto" else model.solver
    if scaler:
        scaler.fit(subset.where(train).X if train else subset.X)
        if scaler.with_mean:
            model.intercept_ += model.coef_ @ scaler.mean_
        if scaler.with_std:
            model.coef_ *= scaler.scale_
    seen = scaler.transform(take(subset.X, np.arange(1))) if scaler else subset.X
    validate_data(model, seen, skip_check_array=True)  # records the feature names
    return estimator
