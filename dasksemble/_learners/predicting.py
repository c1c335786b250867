"""Predict with fitted models, by a kernel where there is one and by the public call otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import DeferredRows
from dasksemble._core.types import Features
from dasksemble._learners.kernels import LINEAR, TREE_KERNELS
from dasksemble._learners.kernels.linear import linear_scores
from dasksemble._learners.kernels.protocol import find_kernel
from dasksemble._learners.tree_predictor import TreePredictor, unwrap
from dasksemble.regions import RegionalModel

_MODELS_PER_PRODUCT = 64


class ModelGroup:
    """Fitted models that predict the same rows. The linear ones share one matrix product.

    Attributes
    ----------
    linear : the numbers of the linear models.
    coefficients : one row for each of those, with the intercept last.
    """

    def __init__(self, models: Sequence[Model], outcome: Outcome) -> None:
        self.outcome = outcome
        self.predictors = [_predictor(model, outcome) for model in models]
        self.linear: list[int] = []
        if outcome.width == 1:
            self.linear = [m for m, each in enumerate(models) if LINEAR.accepts(each.estimator)]
        self.coefficients = np.array(
            [LINEAR.coefficients(models[m].estimator) for m in self.linear]
        )

    def predict(self, X: Features | DeferredRows) -> np.ndarray:
        """Rows x models, or rows x models x classes."""
        by_model = np.empty((len(self.predictors), X.shape[0], *self.outcome.shape))
        if X.shape[0]:
            for number, prediction in self.predict_each(X):
                by_model[number] = prediction
        return by_model.swapaxes(0, 1)

    def predict_each(
        self, X: Features | DeferredRows, skip_linear: bool = False
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each model's number and predictions, in no fixed order."""
        done = set(self.linear) if skip_linear else set()
        if not skip_linear:
            for number, score in self._linear_scores(X):
                done.add(number)
                yield number, self.outcome.clip(self.outcome.from_linear_score(score))
        for number, predictor in enumerate(self.predictors):
            if number not in done:
                yield number, self.outcome.clip(predictor(X))

    def _linear_scores(self, X: Features | DeferredRows) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, len(self.linear), _MODELS_PER_PRODUCT):
            batch = slice(start, start + _MODELS_PER_PRODUCT)
            scores = linear_scores(self.coefficients[batch], X)
            if scores is not None:
                yield from zip(self.linear[batch], scores, strict=True)


def _predictor(model: Model, outcome: Outcome) -> Callable[[Features | DeferredRows], np.ndarray]:
    if isinstance(model.estimator, RegionalModel):
        return _regional_predictor(model.estimator, outcome)
    kernel = find_kernel(TREE_KERNELS, unwrap(model.estimator).model)
    if kernel is not None:
        return TreePredictor(model, outcome, kernel)
    return lambda X: model.predict(X.copy(), outcome)  # a learner may overwrite its input


def _regional_predictor(
    regional: RegionalModel, outcome: Outcome
) -> Callable[[Features | DeferredRows], np.ndarray]:
    groups = [ModelGroup(regional.models_of(j), outcome) for j in range(regional.view.n_regions)]

    def predict_region(region: int, rows: Features) -> list[np.ndarray]:
        return list(groups[region].predict(rows).swapaxes(0, 1))

    def predict(X: Features | DeferredRows) -> np.ndarray:
        return regional.predict_with(predict_region, X.copy() if isinstance(X, DeferredRows) else X)

    return predict
