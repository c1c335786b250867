"""What a fitted ensemble predicts for one batch of rows in memory."""

from functools import cached_property
from typing import Literal, cast

import numpy as np
import pandas as pd

from dasksemble._core.absent_classes import AbsentClasses, needed_models
from dasksemble._core.outcomes import Classes
from dasksemble._core.state import FittedState
from dasksemble._core.types import Features
from dasksemble._learners.inspection import reads_raw_columns
from dasksemble._learners.kernels.linear import linear_scores
from dasksemble._learners.predicting import ModelGroup
from dasksemble._stacking.intervals import Calibration, Interval, calibrate
from dasksemble._stacking.metalearner import combine
from dasksemble._stacking.passthrough import with_features
from dasksemble.averaging import FoldMean
from dasksemble.metalearners import WeightedMetalearner
from dasksemble.regions import RegionalModel

# A public method; `transform` with the features after it; the outcome's own form of a prediction;
# or the interval around that.
type Method = (
    Literal["predict", "predict_proba", "decision_function", "transform"]
    | Literal["transform_with_features", "prediction"]
    | Interval
)

_LEAST_PROBABILITY = 2.0**-53  # 1 less this is the greatest float below 1


class Predictor:
    """Predicts from one fitted state, so a later ``fit`` does not change it.

    Parameters
    ----------
    owner : the name of the ensemble's class, for errors.
    """

    def __init__(self, state: FittedState, owner: str) -> None:
        self.owner = owner
        self.schema = state.schema
        self.outcome = state.outcome
        self.column_names = state.level_one.column_names
        views = [each.view for each in state.estimators if isinstance(each, RegionalModel)]
        self.n_regions = max((view.n_regions for view in views), default=1)
        means = [each for each in state.estimators if isinstance(each, FoldMean)]
        self.n_fold_models = max((len(each.estimators) for each in means), default=0)
        self.takes_any_dtype = (
            self.schema.names is not None
            and state.passthrough_names is None
            and all(map(reads_raw_columns, state.estimators))
        )
        self.passthrough_names = state.passthrough_names
        self._models = state.final_models
        self._scopes = state.scopes
        self._absent = state.absent_classes()
        self._combiner = state.combiner
        self._state = state

    def __getstate__(self) -> dict[str, object]:
        """A worker packs the trees for itself, and needs nothing of level one."""
        local = ("_all_models", "_weighted_sum", "_state", "calibration")
        return {name: value for name, value in vars(self).items() if name not in local}

    @cached_property
    def calibration(self) -> Calibration:
        """For a regressor's intervals."""
        return calibrate(self._state)

    def __call__(self, method: Method, X: Features) -> np.ndarray:
        if self.takes_any_dtype and isinstance(X, pd.DataFrame):
            X = self.schema.select(X)
        else:
            X = self.schema.match_families(self.schema.conform(X))
        if method == "transform":
            return self._transformed(X)
        if method == "transform_with_features":
            return cast(np.ndarray, self._with_features(X))  # or a frame, or a sparse matrix
        if method == "decision_function":
            return self._decision_scores(X)
        if isinstance(method, Interval):
            Z = self._by_model(X)
            return method.around(combine(self._combiner, Z, X), Z, self.outcome)
        prediction = self._prediction(X)
        if method == "prediction":
            return prediction
        if method == "predict":
            return self.outcome.decide(prediction)
        return self.outcome.as_output(prediction)

    def _by_model(self, X: Features) -> np.ndarray:
        Z = self._all_models.predict(X)
        return Z if self._absent is None else self._absent.filled(Z)

    def _transformed(self, X: Features) -> np.ndarray:
        return self._by_model(X).reshape(X.shape[0], len(self.column_names))

    def _with_features(self, X: Features) -> Features:
        """The metalearner's input."""
        Z, names = self._transformed(X), self.passthrough_names
        return Z if names is None else with_features(Z, names, X)

    def _decision_scores(self, X: Features) -> np.ndarray:
        """The metalearner's own, if it has one for each class; or else from the probabilities."""
        metalearner, class_codes = self._combiner.metalearner
        outcome = cast(Classes, self.outcome)
        has_all_classes = len(cast(np.ndarray, class_codes)) == len(outcome.labels)
        if hasattr(metalearner, "decision_function") and has_all_classes and X.shape[0]:
            return np.asarray(metalearner.decision_function(self._with_features(X)), dtype=float)
        return outcome.log_loss.trimmed_at(_LEAST_PROBABILITY).link(self._prediction(X))

    def _prediction(self, X: Features) -> np.ndarray:
        if isinstance(self._combiner.metalearner.estimator, WeightedMetalearner) and X.shape[0]:
            return self._weighted_sum(X)
        return combine(self._combiner, self._by_model(X), X)

    @cached_property
    def _all_models(self) -> ModelGroup:
        return ModelGroup(self._models, self.outcome, self._scopes)

    @cached_property
    def _weighted_sum(self) -> _WeightedSum:
        metalearner = cast(WeightedMetalearner, self._combiner.metalearner.estimator)
        # With no weight at all, one model still checks the input.
        numbers = np.flatnonzero(needed_models(metalearner.weights_, self._absent)).tolist() or [0]
        scopes = self._scopes and [self._scopes[number] for number in numbers]
        models = ModelGroup([self._models[number] for number in numbers], self.outcome, scopes)
        absent = self._absent and self._absent.select(numbers)
        return _WeightedSum(models, numbers, absent, metalearner)


class _WeightedSum:
    """A named metalearner's prediction as a running sum over the models with these numbers."""

    def __init__(
        self,
        models: ModelGroup,
        numbers: list[int],
        absent: AbsentClasses | None,
        metalearner: WeightedMetalearner,
    ) -> None:
        self.models = models
        self.numbers = numbers
        self.absent = absent
        self.metalearner = metalearner
        self.outcome = outcome = models.outcome
        # A weighted sum of linear models is one linear model.
        self.merged_coefficients = None
        if self.models.linear and outcome.is_unbounded and not metalearner.has_link():
            weights = metalearner.weights_[self.numbers][self.models.linear]
            self.merged_coefficients = weights[None] @ self.models.coefficients[:, 0]

    def __call__(self, X: Features) -> np.ndarray:
        merged = None
        if self.merged_coefficients is not None:
            merged = linear_scores(self.merged_coefficients, X)
        score = np.asarray(self.metalearner.intercept_)
        if merged is not None:
            score = score + merged[0]
        predictions = self.models.predict_each(X, skip_linear=merged is not None)
        if self.absent is not None:
            predictions = enumerate(self.absent.filled(self.models.predict(X)).swapaxes(0, 1))
        for position, prediction in predictions:
            score = score + self.metalearner.term(self.numbers[position], prediction)
        return self.outcome.clip(self.metalearner.inverse_link(score))
