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


def affine(model: Any) -> np.ndarray | None:
    """The coefficients, then the intercept, of a prediction or of a binary classifier's logit."""
    if type(model) is Pipeline:
        *scalers, last = (step for _, step in model.steps)
        theta = affine(last) if all(type(step) is StandardScaler for step in scalers) else None
        for scaler in scalers[::-1] if theta is not None else ():
            assert theta is not None
            if scaler.with_std:
                theta[:-1] /= scaler.scale_
            if scaler.with_mean:
                theta[-1] -= theta[:-1] @ scaler.mean_
        return theta
    binary = type(model) is lm.LogisticRegression and len(model.classes_) == 2
    if (binary or type(model) in _REGRESSORS) and isinstance(model.coef_, np.ndarray):
        return np.append(model.coef_, model.intercept_).astype(float)
    return None
