"""Weigh the models of all batches on the level one of the latest.

There are two candidates. The prior averages the earlier ensemble and the batch's own, by their
sizes, and is right if nothing has changed. The refit knows only this batch, and is right if much
has. The result lies between them, as near to the refit as held-out rows support.
"""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from dasksemble._core.absent_classes import neutral_intercepts
from dasksemble._core.history import Batch, class_shares, classes_with_models
from dasksemble._core.models import Model
from dasksemble._core.state import LevelOne
from dasksemble._core.types import Estimator
from dasksemble._solvers.problem import Solution
from dasksemble._solvers.shrinkage import is_clearly_worse
from dasksemble._stacking.level_one import splits_of_units
from dasksemble._stacking.metalearner import fit_metalearner
from dasksemble.metalearners import NonNegativeClassifier, WeightedMetalearner

_SHARES_OF_REFIT = np.array([0, 0.25, 0.5, 0.75, 1])
_SMALL_BATCH = 0.1  # of the size of the earlier batches
_TOTAL_WEIGHTS = 2, 10  # a classifier's total is capped between these, by the earlier one
_NEGLIGIBLE_SHARE = 0.005  # of all weight, for the models of one batch together


def fit_weights(
    final_estimator: str | Estimator, level_one: LevelOne, batches: Sequence[Batch]
) -> WeightedMetalearner:
    """A named metalearner, on a level one that may lack some classes."""
    fitted = fit_metalearner(final_estimator, level_one, level_one.predictions).estimator
    return _neutral_on(level_one.absent_classes, cast(WeightedMetalearner, fitted), batches)


def reweighed(
    earlier: WeightedMetalearner,
    own: WeightedMetalearner,
    final_estimator: str | Estimator,
    level_one: LevelOne,
    batches: Sequence[Batch],
) -> WeightedMetalearner:
    """The metalearner of all models. `own` is that of the last batch, whose models come last."""
    level_one = level_one.take(np.flatnonzero(level_one.rows_by_model.weight_or_ones))
    if not level_one.outcome.informative_rows(level_one.targets["y"]):
        raise ValueError(
            "The rows of this batch that can validate the earlier models hold one class only. "
            "They are those with weight, in groups that no earlier batch had. Add such rows."
        )
    refit = fit_weights(final_estimator, level_one, batches)
    if not refit.can_be_shrunk:
        return refit
    earlier = _tempered(earlier, _TOTAL_WEIGHTS[1])
    most_weight = np.clip(1.5 * earlier.weights_.sum(), *_TOTAL_WEIGHTS)
    own, refit = _tempered(own, most_weight), _tempered(refit.with_limits_of(earlier), most_weight)

    def refit_on(rows: LevelOne) -> WeightedMetalearner:
        return _tempered(fit_weights(final_estimator, rows, batches), most_weight)

    *before, batch = batches
    batch_of_model = np.array([model.batch for model in level_one.models])
    weight_shares = _shares_of_batches(earlier.weights_, batch_of_model, before)
    earlier = _neutral_on(~classes_with_models(before), earlier, batches)
    own_share = batch.size / (batch.size + _effective_size(weight_shares, before))
    prior = refit.with_solution(_side_by_side(earlier.solution, own.solution, own_share))

    # A small batch may hold one corner of the data, and must not undo what large ones have taught.
    usual_size = weight_shares @ [each.size for each in before]
    reach = min(batch.size / usual_size / _SMALL_BATCH, 1) ** 2
    share = reach * _validated_share(prior, refit_on, level_one)
    solution = _between(prior.solution, refit.solution, share)
    return refit.with_solution(_without_negligible_batches(solution, batch_of_model))


def with_base_rates(
    metalearner: WeightedMetalearner, before: Sequence[Batch], after: Sequence[Batch]
) -> WeightedMetalearner:
    """Move the intercept by the change in the classes' shares."""
    coefficients, intercept = metalearner.solution
    shift = np.log(class_shares(after) / class_shares(before))
    if np.ndim(intercept) == 0:  # it is the logit of the second of two classes
        shift = shift[1] - shift[0]
    shifted = metalearner.with_solution(Solution(coefficients, intercept + shift))
    return _neutral_on(~classes_with_models(after), shifted, after)


def _tempered(metalearner: WeightedMetalearner, most_weight: float) -> WeightedMetalearner:
    """If a batch's classes separate, its weights grow without bound, and would swamp all others."""
    total = metalearner.weights_.sum()
    if total <= most_weight or not isinstance(metalearner, NonNegativeClassifier):
        return metalearner
    weights, intercept = metalearner.solution
    factor = most_weight / total
    return metalearner.with_solution(Solution(factor * weights, factor * intercept))


def _neutral_on(
    is_absent: np.ndarray, metalearner: WeightedMetalearner, batches: Sequence[Batch]
) -> WeightedMetalearner:
    """A fit drives the intercept of an absent class far down. Only the default has one to mend."""
    if not (is_absent.any() and isinstance(metalearner, NonNegativeClassifier)):
        return metalearner
    weights, intercepts = metalearner.solution
    shares = class_shares(batches)
    mended = neutral_intercepts(np.asarray(intercepts), weights.sum(), shares, is_absent)
    return metalearner.with_solution(Solution(weights, mended))


def _shares_of_batches(
    weights: np.ndarray, batch_of_model: np.ndarray, batches: Sequence[Batch]
) -> np.ndarray:
    """Each batch's share of these weights. If all are zero, its share of the rows."""
    totals = np.bincount(batch_of_model[: len(weights)], np.abs(weights), len(batches))
    if not totals.any():
        totals = np.array([batch.size * batch.has_models for batch in batches])
    return totals / totals.sum()


def _effective_size(weight_shares: np.ndarray, batches: Sequence[Batch]) -> float:
    """The size of one batch whose model would vary as little as this average of the batches'.

    That is their total if the weights follow their sizes, and less if some have lost theirs.
    """
    sizes = np.array([batch.size for batch in batches])
    variance = np.sum(weight_shares**2 / sizes)
    # A batch of one class has no weight, but counts through the intercept.
    share_with_models = sizes[[batch.has_models for batch in batches]].sum() / sizes.sum()
    return 1 / variance / share_with_models


def _side_by_side(first: Solution, second: Solution, share_of_second: float) -> Solution:
    """The average of two ensembles that have no model in common."""
    return _between(
        Solution(np.concatenate([first.weights, 0 * second.weights]), first.intercept),
        Solution(np.concatenate([0 * first.weights, second.weights]), second.intercept),
        share_of_second,
    )


def _between(start: Solution, end: Solution, share: float) -> Solution:
    return Solution(
        (1 - share) * start.weights + share * end.weights,
        (1 - share) * start.intercept + share * end.intercept,
    )


def _validated_share(
    prior: WeightedMetalearner,
    refit_on: Callable[[LevelOne], WeightedMetalearner],
    level_one: LevelOne,
) -> float:
    """The refit's share that does best on held-out halves; 0 unless that is clearly worse."""
    outcome, rows = level_one.outcome, level_one.rows_by_model
    loss = outcome.loss.adapted_to(rows.y, rows.weight)
    losses = np.empty((len(_SHARES_OF_REFIT), len(rows)))
    for train, test in splits_of_units(rows, n_folds=2, seed=level_one.seed):
        if not outcome.informative_rows(rows.y[train]):
            return 0
        refit = refit_on(level_one.take(train))
        Z = level_one.predictions[test]
        for number, share in enumerate(_SHARES_OF_REFIT):
            blend = prior.with_solution(_between(prior.solution, refit.solution, share))
            prediction = Model(blend, outcome.class_codes).predict(Z, outcome)
            losses[number, test] = loss.values(outcome.clip(prediction), rows.y[test])
    losses *= rows.weight_or_ones
    best = losses.sum(axis=1).argmin()
    return _SHARES_OF_REFIT[best] if is_clearly_worse(losses[0], losses[best]) else 0


def _without_negligible_batches(solution: Solution, batch_of_model: np.ndarray) -> Solution:
    """Averaging never takes a weight to zero, so no model could ever be pruned."""
    weights = solution.weights
    if weights.ndim > 1 or weights.min() < 0 or not weights.any():
        return solution  # such weights may cancel each other
    of_batch = np.bincount(batch_of_model, weights)
    is_kept = of_batch >= min(_NEGLIGIBLE_SHARE * weights.sum(), of_batch.max() / 2)
    kept = weights * is_kept[batch_of_model]
    return Solution(kept * (weights.sum() / kept.sum()), solution.intercept)
