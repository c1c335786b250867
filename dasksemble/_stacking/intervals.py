"""Conformal prediction intervals, from the residuals on level one.

The metalearner is cross-fitted, so that no residual comes from anything that has seen its row. A
small model then learns how large the residuals are, from what the ensemble and its models predict.
An interval reaches as many of those local scales to each side as covered the held-out rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dasksemble._core.arrays import weighted_quantile
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import Rows
from dasksemble._core.state import FittedState, LevelOne
from dasksemble._core.threads import limit_threads
from dasksemble._core.types import Estimator
from dasksemble._core.units import rounded, unit_weights
from dasksemble._learners.inspection import unfitted_copy
from dasksemble._stacking.level_one import splits_of_units
from dasksemble._stacking.metalearner import combine, fit_on_rows
from dasksemble._stacking.subtrees import fit_leafwise
from dasksemble.leafwise import Leafwise

_FOLDS = 5
_LEAST_ROWS_FOR_SCALE = 200  # with fewer, all intervals have one width
_MOST_ROWS_FOR_SCALE = 20_000
_LEAST_SIZE = 0.01  # of the mean residual, since the gamma loss takes no 0


@dataclass(frozen=True)
class LocalScale:
    """The expected size of a row's residual, in units of the mean size.

    Attributes
    ----------
    averaging : models x learners. It takes predictions to the mean of each learner's.
    centre, unit : the mean prediction and the mean size of a residual, on level one.
    """

    averaging: np.ndarray
    centre: float
    unit: float
    models: Sequence[Estimator] = ()

    def features(self, prediction: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """The prediction, how far each learner is from it, and how much the models disagree."""
        departures = Z @ self.averaging - prediction[:, None]
        return np.column_stack([prediction - self.centre, Z.std(axis=1), departures]) / self.unit

    def __call__(self, prediction: np.ndarray, Z: np.ndarray) -> np.ndarray:
        if not (self.models and len(Z)):
            return np.ones(len(Z))
        features = self.features(prediction, Z)
        return np.mean([model.predict(features) for model in self.models], axis=0)


class Interval(NamedTuple):
    """The distances from a prediction to the ends of its interval, where the local scale is 1."""

    scale: LocalScale
    to_lower: float
    to_upper: float

    def around(self, prediction: np.ndarray, Z: np.ndarray, outcome: Outcome) -> np.ndarray:
        """Rows x 2, given the predictions of the ensemble and those of its models."""
        reach = np.outer(self.scale(prediction, Z), [self.to_lower, self.to_upper])
        return outcome.clip(np.clip(prediction[:, None] + reach, *outcome.loss.range))


class Calibration(NamedTuple):
    """Level one's residuals, each divided by a local scale that was learned without it."""

    scale: LocalScale
    residuals: np.ndarray
    weight: np.ndarray

    def interval(self, confidence: float) -> Interval:
        """The narrower of two: one that is symmetric, and one that misses equally on each side."""
        n_rows = self.weight.sum() ** 2 / (self.weight @ self.weight)
        one_more = (n_rows + 1) / n_rows  # the new row counts too
        if confidence * one_more > 1 + 1e-12:
            raise ValueError(
                f"Level one has {n_rows:.0f} effective rows, and confidence={confidence} needs "
                f"{math.ceil(round(confidence / (1 - confidence), 6))}. Lower it, or fit on more "
                "rows or with more even weights."
            )
        share = min(confidence * one_more, 1)
        reach = weighted_quantile(np.abs(self.residuals), self.weight, share)
        candidates = [(-reach, reach)]
        if (share := (1 + confidence) / 2 * one_more) <= 1:
            lower = -weighted_quantile(-self.residuals, self.weight, share)
            candidates.append((lower, weighted_quantile(self.residuals, self.weight, share)))
        return Interval(self.scale, *min(candidates, key=np.ptp))


@limit_threads(1)
def calibrate(state: FittedState) -> Calibration:
    """Learn all that intervals need, from a fitted regressor's own level one."""
    if state.passthrough_names is not None:
        raise ValueError(
            "predict_interval refits the metalearner on parts of level one, and a fitted ensemble "
            "keeps no features to pass through. Fit with passthrough=False."
        )
    level_one = state.level_one
    level_one = level_one.take(np.flatnonzero(level_one.rows_by_model.weight_or_ones))
    rows = level_one.rows_by_model
    splits = list(splits_of_units(rows, _FOLDS, level_one.seed))
    if len(splits) < 2:
        raise ValueError(
            "Level one holds one row or group, so no interval can be checked on another. Fit "
            "with more folds, or a larger holdout."
        )
    prediction = np.empty(len(rows))
    for train, test in splits:
        prediction[test] = _predict_held_out(state, level_one.take(train), rows.take(test))

    residuals, weight = rows.y - prediction, rows.weight_or_ones
    unit = np.average(np.abs(residuals), weights=weight)
    scale = LocalScale(_averaging(level_one), prediction.mean(), unit)
    if len(rows) < _LEAST_ROWS_FOR_SCALE or unit == 0:
        return Calibration(scale, residuals, weight)

    sizes = rounded(np.abs(residuals) / unit + _LEAST_SIZE)
    sized = Rows(scale.features(prediction, rows.X), rows.columns | {"y": sizes})
    models = []
    for train, test in splits:
        spacing = math.ceil(len(train) / _MOST_ROWS_FOR_SCALE)
        models.append(_fit_sizes(sized.take(train[::spacing]), level_one.seed))
        residuals[test] /= models[-1].predict(sized.X[test])
    return Calibration(replace(scale, models=models), residuals, weight)


def _predict_held_out(state: FittedState, train: LevelOne, test: Rows) -> np.ndarray:
    """The ensemble's predictions for some rows, with its metalearner fitted on others."""
    fitted, outcome = state.metalearner.estimator, state.outcome
    if isinstance(fitted, Leafwise):
        of_leaves = (each for _, each, _ in fitted.metalearners.values() if each is not None)
        leafwise = fit_leafwise(fitted, next(of_leaves, "mean"), train).estimator
        return outcome.clip(leafwise.combine(test.X, test.columns["leaf"], outcome))
    refitted: Model = fit_on_rows(unfitted_copy(fitted), train.rows_by_model, outcome)
    return combine(state.combiner._replace(metalearner=refitted), test.X, test.X)


def _averaging(level_one: LevelOne) -> np.ndarray:
    pools = np.array([model.pool for model in level_one.models])
    is_member = pools[:, None] == np.unique(pools)
    return is_member / is_member.sum(axis=0)


def _fit_sizes(rows: Rows, seed: int) -> Estimator:
    from dasksemble.piloted import PilotedBoostingRegressor  # LightGBM is slow to import

    model = PilotedBoostingRegressor(
        loss="gamma",
        n_estimators=120,
        learning_rate=0.08,
        num_leaves=int(np.clip(len(rows) // 500, 3, 12)),
        min_child_samples=int(np.clip(len(rows) // 100, 25, 100)),
        random_state=seed,
    )
    return model.fit(rows.X, rows.y, unit_weights(rows.weight), rows.groups)
