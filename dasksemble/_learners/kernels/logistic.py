"""All fold fits of a logistic regression on one subset, by Newton's method.

The fits differ in a fold each, so their optima are close. The Hessian of each block is taken
once, near the first optimum, and then every fit steps with the sum of its own blocks' Hessians.
One pass over the rows gives the gradients of all fits.

K classes have K - 1 free scores, from which `_contrasts` gives one for each class. A fit's
``theta`` has a row for each free score: its coefficients, then its intercept. ``uses[f, b]`` says
whether fit f trains on block b.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import ClassVar, NamedTuple, cast

import numpy as np
from scipy import linalg, special
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import validate_data

from dasksemble._core.arrays import as_matrix, positions_by_code, take
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Classes, Outcome
from dasksemble._core.penalties import HAS_ALPHA, alpha_of
from dasksemble._core.rows import Rows
from dasksemble._core.types import Estimator, Features
from dasksemble._learners.kernels.grid import BlockGrid, fits_one_task
from dasksemble._learners.kernels.linear import LinearFitKernel, split_scaler
from dasksemble._learners.kernels.protocol import SolvedFits, Workload
from dasksemble._learners.requests import FitKey, FitRequest, FitSettings, ImpreciseError

_LEAST_VALUES = 2**16  # on a smaller subset, the kernel saves nothing
_PIECE_ROWS = 2048
_MOST_STEPS = 30


class LogisticKernel(LinearFitKernel):
    known_parameters: ClassVar[Mapping[type, str]] = {
        LogisticRegression: "alpha C l1_ratio solver tol max_iter random_state warm_start n_jobs"
    }

    def reproduces(self, model: Estimator) -> bool:
        return (
            model.solver in ("auto", "lbfgs", "newton-cholesky", "newton-cg")
            and not model.l1_ratio
            and alpha_of(model) is not None
            # Fewer iterations or a looser tolerance ask for an early stop, not for the optimum.
            and model.max_iter >= 100
            and model.tol <= 1e-4
        )

    def pays(self, work: Workload) -> bool:
        if not isinstance(work.outcome, Classes):
            return False
        n_coefficients = (len(work.outcome.labels) - 1) * work.n_features
        return (
            super().pays(work)
            and fits_one_task(work.n_blocks, n_coefficients)
            and work.subset_rows * work.n_features >= _LEAST_VALUES
            and work.n_fits > 2
            and n_coefficients <= 30 * work.n_fits  # or a Hessian costs more than the fits
        )

    def solve(
        self,
        learner: Estimator,
        requests: Sequence[FitRequest],
        subset: Rows,
        grid: BlockGrid,
        settings: FitSettings,
    ) -> SolvedFits:
        uses = np.array([grid.used_by(request) for request in requests])
        block = grid.block_of_each_row(subset)
        n_classes = len(cast(Classes, settings.outcome).labels)
        try:
            with np.errstate(all="ignore"):
                thetas, n_steps = _Newton(learner, subset, block, uses, n_classes).solve()
        except linalg.LinAlgError as error:
            raise ImpreciseError from error
        keys = [request.key for request in requests]
        counts = uses @ np.bincount(block, minlength=grid.n_blocks)
        return _Optima(
            learner=learner,
            subset=subset,
            outcome=settings.outcome,
            thetas=dict(zip(keys, thetas, strict=True)),
            counts=dict(zip(keys, counts.tolist(), strict=True)),
            n_steps=n_steps,
        )


class _Piece(NamedTuple):
    """Rows of one block, few enough for the processor's cache."""

    block: int
    design: np.ndarray  # the centred features, then a column of ones
    y: np.ndarray
    weight: np.ndarray


def _contrasts(n_classes: int) -> np.ndarray:
    """Classes x free scores, with orthonormal columns so that the penalty stays the same.

    As in scikit-learn, the first of two classes scores 0, and the scores of more sum to 0.
    """
    return np.array([[0.0], [1.0]]) if n_classes == 2 else linalg.helmert(n_classes).T


class _Newton:
    def __init__(
        self, learner: Estimator, rows: Rows, block: np.ndarray, uses: np.ndarray, n_classes: int
    ) -> None:
        X, weight = as_matrix(rows.X), rows.weight_or_ones
        if X is None:
            raise ImpreciseError
        X = np.ascontiguousarray(X)
        scaler, model = split_scaler(learner)
        self.uses = uses
        self.contrasts = _contrasts(n_classes)
        self.n_scores = n_classes - 1
        self.n_blocks = uses.shape[1]
        self.tol = model.tol
        self.mean_weight = weight.mean()
        self.centre = X[:_PIECE_ROWS].mean(axis=0, dtype=float)
        self.pieces = list(self._pieces(X, rows.y, weight, block))

        by_cell = np.bincount(block * n_classes + rows.y, weight, self.n_blocks * n_classes)
        self.class_weights = (uses @ by_cell.reshape(-1, n_classes)).T  # classes x fits
        if not (self.class_weights.min() > 0 and np.isfinite(self.centre).all()):
            raise ImpreciseError

        self.penalty = np.full((len(uses), X.shape[1] + 1), alpha_of(model), float)
        self.penalty[:, -1] = 0
        if scaler is not None and scaler.with_std:
            # Scaling a feature is the same as scaling its penalty by its variance.
            self.penalty *= self._variances()

    def _pieces(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, block: np.ndarray
    ) -> Iterator[_Piece]:
        for number, members in enumerate(positions_by_code(block, self.n_blocks)):
            for first in range(0, len(members), _PIECE_ROWS):
                index = members[first : first + _PIECE_ROWS]
                design = np.ones((len(index), X.shape[1] + 1))
                np.subtract(take(X, index), self.centre, out=design[:, :-1])
                yield _Piece(number, design, y[index], weight[index])

    def _variances(self) -> np.ndarray:
        """Fits x columns, unweighted as in a scaler, and 1 for a constant column."""
        sums, squares = np.zeros_like(self.penalty), np.zeros_like(self.penalty)
        for block, design, _, _ in self.pieces:
            is_used = self.uses[:, block]
            sums[is_used] += design.sum(axis=0)
            squares[is_used] += np.einsum("ij,ij->j", design, design)
        n_rows = sums[:, -1:]
        variance = squares / n_rows - np.square(sums / n_rows)
        return np.where(variance > 1e-12 * squares / n_rows, variance, 1)

    def solve(self) -> tuple[np.ndarray, int]:
        """For each fit, scikit-learn's rows of coefficients and intercept; and the steps taken."""
        start = self._near_optimum()
        inverses = self._inverse_hessians(self._block_hessians(start), self.uses)
        thetas = np.tile(start, (len(self.uses), 1, 1))
        previous = np.inf
        for n_steps in range(1, _MOST_STEPS):
            decrement = self._step(thetas, inverses, self.uses)
            if not decrement < previous:
                break
            if decrement < max(self.tol**2, 1e-26):
                thetas[..., -1] -= thetas[..., :-1] @ self.centre
                return (thetas if self.n_scores == 1 else self.contrasts @ thetas), n_steps
            previous = decrement
        raise ImpreciseError

    def _near_optimum(self) -> np.ndarray:
        """A rough solution for all rows of the subset."""
        n_features = len(self.centre)
        all_blocks = np.ones((1, self.n_blocks))
        thetas = np.zeros((1, self.n_scores, n_features + 1))
        log_weights = np.log(self.class_weights[:, 0])
        thetas[0, :, -1] = (log_weights - log_weights[0]) @ self.contrasts
        # Far from the optimum, 60 rows of the rarest class per feature give a good enough Hessian.
        rarer_rows = self.class_weights.min() / self.mean_weight
        stride = int(np.clip(rarer_rows / 60 / n_features, 1, 8))
        for _ in range(_MOST_STEPS):
            inverses = self._inverse_hessians(self._block_hessians(thetas[0], stride), all_blocks)
            if self._step(thetas, inverses, all_blocks) < 1e-3:
                break
        return thetas[0]

    def _block_hessians(self, theta: np.ndarray, stride: int = 1) -> np.ndarray:
        """Each block's Hessian at one theta, estimated from every `stride`-th row."""
        hessians = np.zeros((self.n_blocks, *theta.shape, *theta.shape))
        for piece in self.pieces:
            design, weight = piece.design[::stride], stride * piece.weight[::stride]
            p = special.softmax(self.contrasts @ theta @ design.T, axis=0)
            # The curvature of two scores is the covariance of their contrasts, over the classes.
            centred = self.contrasts.T[:, :, None] - (self.contrasts.T @ p)[:, None]
            for a, b in combinations_with_replacement(range(self.n_scores), 2):
                curvature = weight * (p * centred[a] * centred[b]).sum(axis=0)
                hessians[piece.block, a, :, b] += _weighted_gram(
                    design, curvature, is_positive=a == b
                )
        for a, b in combinations(range(self.n_scores), 2):
            hessians[:, b, :, a] = hessians[:, a, :, b]
        return hessians.reshape(self.n_blocks, theta.size, theta.size)

    def _inverse_hessians(self, block_hessians: np.ndarray, uses: np.ndarray) -> np.ndarray:
        """One for each fit, with its penalty."""
        penalties = np.tile(self.penalty[: len(uses), None], self.n_scores)
        penalties = penalties * np.eye(penalties.shape[2])
        hessians = np.tensordot(uses, block_hessians, 1) + penalties
        scale = 1 / np.sqrt(np.diagonal(hessians, axis1=1, axis2=2))
        scale = scale[:, :, None] * scale[:, None, :]
        inverses = np.linalg.inv(hessians * scale)
        if not np.abs(inverses).max() < 1e10:
            raise ImpreciseError
        return inverses * scale

    def _gradients(self, thetas: np.ndarray, uses: np.ndarray) -> np.ndarray:
        gradients = thetas * self.penalty[: len(thetas), None]
        of_all_fits = thetas.reshape(-1, thetas.shape[2])
        for block, design, y, weight in self.pieces:
            slopes = self._slopes(of_all_fits @ design.T, y)
            slopes *= weight
            gradients += uses[:, block, None, None] * (slopes @ design).reshape(thetas.shape)
        return gradients

    def _slopes(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Those of the loss. They and the free scores are (fits x scores) x rows."""
        if self.n_scores == 1:
            return 1 / (1 + np.exp(-scores)) - y
        odds = self.contrasts @ scores.reshape(-1, self.n_scores, len(y))
        odds -= odds.max(axis=1, keepdims=True)
        np.exp(odds, out=odds)
        slopes = self.contrasts.T @ odds / odds.sum(axis=1, keepdims=True) - self.contrasts[y].T
        return slopes.reshape(scores.shape)

    def _step(self, thetas: np.ndarray, inverses: np.ndarray, uses: np.ndarray) -> float:
        """Move in place. Returns the largest Newton decrement per unit of weight."""
        gradients = self._gradients(thetas, uses).reshape(len(thetas), -1)
        moves = np.matvec(inverses, gradients)
        thetas -= moves.reshape(thetas.shape)
        decrements = np.vecdot(gradients, moves)
        return float(decrements.max() / self.class_weights.min())


def _weighted_gram(design: np.ndarray, weight: np.ndarray, is_positive: bool) -> np.ndarray:
    """With positive weights, BLAS can use the symmetry and do half of the work."""
    if not is_positive:
        return (design * weight[:, None]).T @ design
    scaled = design * np.sqrt(weight)[:, None]
    return scaled.T @ scaled


@dataclass(frozen=True)
class _Optima:
    """Turns each fit's theta into an estimator with the attributes that ``fit`` would give it."""

    learner: Estimator
    subset: Rows
    outcome: Outcome
    thetas: Mapping[FitKey, np.ndarray]
    counts: Mapping[FitKey, int]
    n_steps: int

    def finish(self, request: FitRequest) -> tuple[Model, int]:
        # A fold model only predicts, so it needs neither the user's parameters nor the scaler.
        learner = request.seeded(self.learner) if request.keep_model else LogisticRegression()
        scaler, model = split_scaler(learner)
        theta, class_codes = self.thetas[request.key], cast(Classes, self.outcome).class_codes
        model.coef_ = theta[:, :-1].copy()
        model.intercept_ = theta[:, -1].copy()
        model.classes_ = self.outcome.as_given(class_codes)
        model.n_features_in_ = theta.shape[1] - 1
        model.n_iter_ = np.array([self.n_steps])
        if HAS_ALPHA:  # the same versions record their solver
            model.solver_ = "lbfgs" if model.solver == "auto" else model.solver
        if request.keep_model:
            X = self.subset.X if scaler is None else self._fit_scaler(scaler, model, request)
            validate_data(model, X, skip_check_array=True)  # records the feature names
        return Model(learner, class_codes), self.counts[request.key]

    def _fit_scaler(self, scaler: Estimator, model: Estimator, request: FitRequest) -> Features:
        """Also moves the model to the scaled features. Returns one row of those."""
        rows = self.subset.where(request.train) if request.train else self.subset
        scaler.fit(rows.X)
        if scaler.with_mean:
            model.intercept_ += model.coef_ @ scaler.mean_
        if scaler.with_std:
            model.coef_ *= scaler.scale_
        return scaler.transform(take(rows.X, np.arange(1)))
