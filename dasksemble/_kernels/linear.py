"""Linear models as coefficients, so that many predict in one matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import linear_model as lm
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

_REGRESSORS = (
    *(lm.LinearRegression, lm.Ridge, lm.Lasso, lm.ElasticNet, lm.BayesianRidge),
    *(lm.RidgeCV, lm.LassoCV, lm.ElasticNetCV, lm.HuberRegressor, lm.SGDRegressor),
)


def split_scaler(estimator: Any) -> tuple[StandardScaler | None, Any]:
    """The model behind at most one StandardScaler, and that scaler."""
    if type(estimator) is Pipeline:
        *front, model = (step for _, step in estimator.steps)
        if [type(step) for step in front] in ([], [StandardScaler]):
            return next(iter(front), None), model
    return None, estimator


def affine(estimator: Any) -> np.ndarray | None:
    """The coefficients, then the intercept, of a prediction or of a binary classifier's logit."""
    scaler, model = split_scaler(estimator)
    binary = type(model) is lm.LogisticRegression and len(model.classes_) == 2
    if not ((binary or type(model) in _REGRESSORS) and isinstance(model.coef_, np.ndarray)):
        return None
    theta = np.append(model.coef_, model.intercept_).astype(float)
    if scaler and scaler.with_std:
        theta[:-1] /= scaler.scale_
    if scaler and scaler.with_mean:
        theta[-1] -= theta[:-1] @ scaler.mean_
    return theta
