"""Linear models as coefficients, so that many predict in one matrix product."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from sklearn import linear_model
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from dasksemble._core.arrays import as_matrix
from dasksemble._core.rows import DeferredRows
from dasksemble._core.types import Estimator, Features
from dasksemble._learners.kernels.grid import fits_one_task
from dasksemble._learners.kernels.protocol import FitKernel, Kernel, Workload, changes_only
from dasksemble._learners.sample_weights import routes_weights

_MODELS = (
    linear_model.BayesianRidge,
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
    linear_model.HuberRegressor,
    linear_model.Lasso,
    linear_model.LassoCV,
    linear_model.LinearRegression,
    linear_model.LogisticRegression,
    linear_model.Ridge,
    linear_model.RidgeCV,
    linear_model.SGDRegressor,
)
# Their parameters that have no say once the model is fitted.
_FIT_ONLY = """
    alpha alphas alpha_1 alpha_2 alpha_init alpha_per_target average C class_weight compute_score
    copy_X cv dual early_stopping eps epsilon eta0 fit_intercept gcv_mode intercept_scaling
    l1_ratio lambda_1 lambda_2 lambda_init learning_rate loss max_iter n_alphas n_iter_no_change
    n_jobs penalty positive power_t precompute random_state scoring selection shuffle solver
    store_cv_results tol validation_fraction verbose warm_start
"""


class LinearKernel(Kernel):
    """Predicts for fitted linear models, also behind a scaler."""

    known_parameters: ClassVar[Mapping[type, str]] = dict.fromkeys(_MODELS, _FIT_ONLY)

    def accepts(self, estimator: Estimator) -> bool:
        _, model = split_scaler(estimator)
        if not (super().accepts(model) and isinstance(model.coef_, np.ndarray)):  # not sparse
            return False
        return (
            type(model) is linear_model.LogisticRegression or len(np.atleast_2d(model.coef_)) == 1
        )

    def coefficients(self, estimator: Estimator) -> np.ndarray:
        """For each score, those of the unscaled features, then the intercept."""
        scaler, model = split_scaler(estimator)
        slopes = np.atleast_2d(model.coef_).astype(float)
        intercepts = np.zeros(len(slopes)) + model.intercept_
        if scaler is not None and scaler.with_std:
            slopes /= scaler.scale_
        if scaler is not None and scaler.with_mean:
            intercepts -= slopes @ scaler.mean_
        return np.column_stack([slopes, intercepts])


def linear_scores(coefficients: np.ndarray, X: Features | DeferredRows) -> np.ndarray | None:
    """Scores x rows. None unless X is a finite matrix of the right width.

    The public call then accepts or refuses it.
    """
    slopes, intercepts = coefficients[:, :-1], coefficients[:, -1:]
    if X.shape[1:] != slopes.shape[1:]:
        return None
    batches = X.batches() if isinstance(X, DeferredRows) else [as_matrix(X)]
    scores = np.empty((len(coefficients), X.shape[0]))
    start = 0
    with np.errstate(invalid="ignore", over="ignore"):
        for matrix in batches:
            if matrix is None:
                return None
            stop = start + len(matrix)
            np.matmul(slopes, matrix.astype(float, copy=False).T, out=scores[:, start:stop])
            start = stop
        scores += intercepts
        return scores if np.isfinite(scores.sum()) else None


def is_plain_pipeline(estimator: Estimator) -> bool:
    """Whether this is scikit-learn's own pipeline, with no parameter that changes its steps."""
    return type(estimator) is Pipeline and changes_only(estimator, "steps memory verbose")


def split_scaler(estimator: Estimator) -> tuple[StandardScaler | None, Estimator]:
    """The model behind at most one StandardScaler, and that scaler. Else the estimator itself."""
    if is_plain_pipeline(estimator):
        *front, model = (step for _, step in estimator.steps)
        if not front:
            return None, model
        is_scaler = len(front) == 1 and type(front[0]) is StandardScaler
        if is_scaler and changes_only(front[0], "copy with_mean with_std"):
            return front[0], model
    return None, estimator


class LinearFitKernel(FitKernel):
    """Fits a linear model, also behind a scaler, from one square matrix per block."""

    @abstractmethod
    def reproduces(self, model: Estimator) -> bool:
        """Whether the kernel gives the model's own result for these values of its parameters."""

    def accepts(self, estimator: Estimator) -> bool:
        scaler, model = split_scaler(estimator)
        if scaler is not None and routes_weights(estimator):
            return False  # the scaler may get weights too
        return super().accepts(model) and self.reproduces(model)

    def pays(self, work: Workload) -> bool:
        is_tall = work.subset_rows >= 4 * work.n_features
        return work.is_numeric and is_tall and fits_one_task(work.n_blocks, work.n_features)
