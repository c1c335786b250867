"""Predict with fitted models, by a kernel where there is one and by the public call otherwise."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dasksemble._core.history import Scope
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import DeferredRows, materialised
from dasksemble._core.types import Features
from dasksemble._learners.feature_steps import FeatureSteps, Step
from dasksemble._learners.inspection import reads_raw_columns
from dasksemble._learners.kernels import LINEAR, TREE_KERNELS
from dasksemble._learners.kernels.linear import linear_scores
from dasksemble._learners.kernels.protocol import find_kernel
from dasksemble._learners.tree_predictor import FoldTrees, TreePredictor, unwrap
from dasksemble.averaging import FoldMean
from dasksemble.regions import RegionalModel

_SCORES_PER_PRODUCT = 64


class ModelGroup:
    """Fitted models that predict the same rows. The linear ones share one matrix product.

    Parameters
    ----------
    scopes : what each model knows, if they come from several batches.

    Attributes
    ----------
    linear : the numbers of the linear models.
    coefficients : those models x scores x features, with the intercept last.
    """

    def __init__(
        self, models: Sequence[Model], outcome: Outcome, scopes: Sequence[Scope] | None = None
    ) -> None:
        self.outcome = outcome
        self.predictors: list[_Predictor] = []
        self.linear: list[int] = []
        steps, coefficients = FeatureSteps(), []
        for number, model in enumerate(models):
            if scopes is not None and not scopes[number].is_whole:
                self.predictors.append(_in_scope(model, scopes[number], steps))
                continue
            self.predictors.append(_predictor(model, outcome, steps))
            own = LINEAR.coefficients(model.estimator) if LINEAR.accepts(model.estimator) else ()
            if len(own) == outcome.width:  # a classifier may not have met all classes
                self.linear.append(number)
                coefficients.append(own)
        self.coefficients = np.array(coefficients)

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
        batch = _Batch(X)
        for number, predictor in enumerate(self.predictors):
            if number not in done:
                yield number, self.outcome.clip(predictor(batch))

    def _linear_scores(self, X: Features | DeferredRows) -> Iterator[tuple[int, np.ndarray]]:
        step = max(_SCORES_PER_PRODUCT // self.outcome.width, 1)
        for start in range(0, len(self.linear), step):
            batch = slice(start, start + step)
            scores = linear_scores(np.concatenate(self.coefficients[batch]), X)
            if scores is not None:
                by_model = scores.reshape(-1, *self.outcome.shape, X.shape[0])
                yield from zip(self.linear[batch], by_model, strict=True)


class _Batch:
    """The rows to predict, and what the steps that models have in common have made of them."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self._after: dict[Step, _Batch] = {}

    def after(self, steps: Sequence[Step]) -> _Batch:
        batch = self
        for step in steps:
            if step not in batch._after:
                batch._after[step] = _Batch(step(batch.X))
            batch = batch._after[step]
        return batch


type _Predictor = Callable[[_Batch], np.ndarray]


def _predictor(model: Model, outcome: Outcome, steps: FeatureSteps) -> _Predictor:
    estimator = model.estimator
    if isinstance(estimator, RegionalModel):
        return _regional_predictor(estimator, outcome)
    if isinstance(estimator, FoldMean):
        return _fold_mean_predictor(estimator, outcome, steps)
    return _SingleModel(model, outcome, steps)


def _in_scope(model: Model, scope: Scope, steps: FeatureSteps) -> _Predictor:
    """For a model whose batch lacked some of today's classes or levels."""
    predict = _predictor(model, scope.outcome, steps)
    first_steps = [] if reads_raw_columns(model.estimator) else [scope.with_known_levels]
    return lambda batch: scope.widened(predict(batch.after(first_steps)))


class _SingleModel:
    """A model as the steps that make its features, and the rest, which predicts from those."""

    def __init__(self, model: Model, outcome: Outcome, steps: FeatureSteps) -> None:
        self.shared_steps, self.own_step, last = steps.split(model.estimator)
        self.rest = _by_kernel_or_public_call(Model(last, model.class_codes), outcome)

    def features(self, batch: _Batch) -> Features:
        return self.own_step(batch.after(self.shared_steps).X)

    def __call__(self, batch: _Batch) -> np.ndarray:
        return self.rest(self.features(batch))


def _fold_mean_predictor(mean: FoldMean, outcome: Outcome, steps: FeatureSteps) -> _Predictor:
    folds = [_SingleModel(each, outcome, steps) for each in mean.models]
    trees = [fold.rest for fold in folds if isinstance(fold.rest, TreePredictor)]
    together = FoldTrees(trees) if len(trees) == len(folds) else None
    clip = mean.outcome.clip

    def predict(batch: _Batch) -> np.ndarray:
        if together is not None and together.suits(batch.X.shape[0]):
            predictions = together([fold.features(batch) for fold in folds])
        else:
            predictions = [fold(batch) for fold in folds]
        return clip(np.array(predictions)).sum(axis=0) / len(folds)

    return predict


def _by_kernel_or_public_call(
    model: Model, outcome: Outcome
) -> Callable[[Features | DeferredRows], np.ndarray]:
    kernel = find_kernel(TREE_KERNELS, unwrap(model.estimator).model)
    if kernel is not None:
        return TreePredictor(model, outcome, kernel)
    return lambda X: model.predict(X.copy(), outcome)  # it may overwrite X


def _regional_predictor(regional: RegionalModel, outcome: Outcome) -> _Predictor:
    groups = [ModelGroup(regional.models_of(j), outcome) for j in range(regional.view.n_regions)]

    def predict_region(region: int, rows: Features) -> list[np.ndarray]:
        return list(groups[region].predict(rows).swapaxes(0, 1))

    def predict(batch: _Batch) -> np.ndarray:
        return regional.predict_with(predict_region, materialised(batch.X))

    return predict
