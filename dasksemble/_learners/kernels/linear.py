"""Linear models as coefficients, so that many predict in one matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import linear_model as lm
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from dasksemble._learners.kernels.parameters import changes_only

_REGRESSORS = (
    *(lm.LinearRegression, lm.Ridge, lm.Lasso, lm.ElasticNet, lm.BayesianRidge),
    *(lm.RidgeCV, lm.LassoCV, lm.ElasticNetCV, lm.HuberRegressor, lm.SGDRegressor),
)
# The parameters of those and of LogisticRegression that have no say once the model is fitted.
_FIT_ONLY = """
    alpha alphas alpha_1 alpha_2 alpha_init alpha_per_target average C class_weight compute_score
    copy_X cv dual early_stopping eps epsilon eta0 fit_intercept gcv_mode intercept_scaling
    l1_ratio lambda_1 lambda_2 lambda_init learning_rate loss max_iter n_alphas n_iter_no_change
    n_jobs penalty positive power_t precompute random_state scoring selection shuffle solver
    store_cv_results tol validation_fraction verbose warm_start
"""


def split_scaler(estimator: Any) -> tuple[StandardScaler | None, Any]:
    """The model behind at most one StandardScaler, and that scaler."""
    if type(estimator) is Pipeline and changes_only(estimator, "steps memory verbose"):
        *front, model = (step for _, step in estimator.steps)
        if not front:
            return None, model
        is_scaler = len(front) == 1 and type(front[0]) is StandardScaler
        if is_scaler and changes_only(front[0], "copy with_mean with_std"):
            return front[0], model
    return None, estimator


def affine(estimator: Any) -> np.ndarray | None:
    """The coefficients, then the intercept, of a prediction or of a binary classifier's logit."""
    scaler, model = split_scaler(estimator)
    binary = type(model) is lm.LogisticRegression and len(model.classes_) == 2
    if not ((binary or type(model) in _REGRESSORS) and isinstance(model.coef_, np.ndarray)):
        return None
    if not changes_only(model, _FIT_ONLY):
        return None
    theta = np.append(model.coef_, model.intercept_).astype(float)
    if scaler and scaler.with_std:
        theta[:-1] /= scaler.scale_
    if scaler and scaler.with_mean:
        theta[-1] -= theta[:-1] @ scaler.mean_
    return theta
