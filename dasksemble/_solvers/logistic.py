"""Unpenalised logistic regression on level one, whose columns are often collinear."""

import numpy as np
from scipy import linalg

from dasksemble._core.penalties import logistic_regression
from dasksemble._solvers.least_squares import LeastSquares

_WARM_START_STRIDE = 32


def logistic_coefficients(
    Z: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients (columns x outputs) and the intercept of each output.

    As in scikit-learn, there is one output if y has two classes, and otherwise one per class.
    """
    # Whitening removes collinear columns, so that Newton's method converges.
    centred = LeastSquares(Z, y, weight, intercept=True)
    _, spread, axes = linalg.svd(centred.root / np.sqrt(weight.sum()), full_matrices=False)
    is_real = spread > 1e-9
    whiten = axes[is_real].T / spread[is_real]
    if not is_real.any():
        whiten = np.zeros((Z.shape[1], 1))  # the solver needs some column
    features = (Z - centred.means) @ whiten
    relative_weight = weight / weight.mean()

    # For more than two classes, a tiny penalty leaves the Hessian singular. With none, the solver
    # holds one class fixed.
    alpha = 1e-10 if len(np.unique(y)) == 2 else 0
    model = logistic_regression(alpha, solver="newton-cholesky", tol=1e-11, warm_start=True)
    sample = slice(None, None, _WARM_START_STRIDE)
    rarest_in_sample = np.bincount(y[sample], weight[sample], y.max() + 1).min()
    if rarest_in_sample > 20 * whiten.shape[1] * weight.mean():
        # This start saves half of the steps on all rows.
        model.fit(features[sample], y[sample], relative_weight[sample])
    model.fit(features, y, relative_weight)

    coef = whiten @ model.coef_.T
    return coef, model.intercept_ - centred.means @ coef
