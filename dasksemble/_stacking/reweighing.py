"""Weigh the models of all batches on the level one of the latest.

There are two candidates. The prior averages the earlier ensemble and the batch's own, by their
rows, and is right if nothing has changed. The refit knows only this batch, and is right if much
has. The result lies between them, as near to the refit as held-out rows support.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy import special

from dasksemble._core.history import Batch, class_shares
from dasksemble._core.models import Model
from dasksemble._core.state import LevelOne
from dasksemble._core.types import Estimator
from dasksemble._solvers.problem import Solution
from dasksemble._solvers.shrinkage import is_clearly_worse
from dasksemble._stacking.level_one import splits_of_units
from dasksemble._stacking.metalearner import fit_metalearner
from dasksemble.metalearners import WeightedMetalearner

_SHARES_OF_REFIT = 0, 0.25, 0.5, 0.75, 1
_MOST_ABSENT_SHARE = 0.05  # of all rows, in the classes that a batch lacks
_NEGLIGIBLE_SHARE = 0.005  # of all weight, for the models of one batch together


def fit_weights(final_estimator: str | Estimator, level_one: LevelOne) -> WeightedMetalearner:
    fitted = fit_metalearner(final_estimator, level_one, level_one.predictions)
    return cast(WeightedMetalearner, fitted.estimator)


def with_absent_classes_like(
    metalearner: WeightedMetalearner, level_one: LevelOne, reference: np.ndarray
) -> WeightedMetalearner:
    """A class that level one lacks has had its intercept driven far down. This restores it.

    On average, such a class gets the odds that it has in the `reference` probabilities.
    """
    coefficients, intercept = metalearner.solution
    if np.ndim(intercept) == 0:
        return metalearner
    is_absent = _absent_classes(level_one)

    def log_odds(scores: np.ndarray) -> np.ndarray:
        of_present = special.logsumexp(scores[:, ~is_absent], axis=1, keepdims=True)
        return (scores - of_present).mean(axis=0)

    scores = metalearner._scores(level_one.predictions)
    shift = log_odds(np.log(np.maximum(reference, 1e-12))) - log_odds(scores)
    return metalearner.with_solution(Solution(coefficients, intercept + is_absent * shift))


def reweighed(
    earlier: WeightedMetalearner,
    own: WeightedMetalearner,
    final_estimator: str | Estimator,
    level_one: LevelOne,
    batches: Sequence[Batch],
) -> WeightedMetalearner:
    """The metalearner of all models. `own` is that of the last batch, whose models come last."""
    level_one = level_one.take(np.flatnonzero(level_one.rows_by_model.weight_or_ones))
    refit = fit_weights(final_estimator, level_one)
    if not refit.can_be_shrunk:
        return refit
    refit = refit.with_limits_of(earlier)

    batch_of_model = np.array([model.batch for model in level_one.models])
    earlier_rows = _rows_behind(earlier, batch_of_model, batches[:-1])
    own_rows = batches[-1].rows_per_class.sum()
    prior = _side_by_side(earlier.solution, own.solution, own_rows / (own_rows + earlier_rows))
    solution = prior
    if _can_judge(level_one, batches):
        prior_model = refit.with_solution(prior)
        share = _validated_share(prior_model, final_estimator, level_one)
        solution = _between(prior, _like_prior(refit, prior_model, level_one).solution, share)
    return refit.with_solution(_without_negligible_batches(solution, batch_of_model))


def with_base_rates(
    metalearner: WeightedMetalearner, before: Sequence[Batch], after: Sequence[Batch]
) -> WeightedMetalearner:
    """Move the intercept by the change in the classes' shares."""
    coefficients, intercept = metalearner.solution
    shift = np.log(class_shares(after) / class_shares(before))
    if np.ndim(intercept) == 0:  # it is the logit of the second of two classes
        shift = shift[1] - shift[0]
    return metalearner.with_solution(Solution(coefficients, intercept + shift))


def _rows_behind(
    earlier: WeightedMetalearner, batch_of_model: np.ndarray, batches: Sequence[Batch]
) -> float:
    """The rows that the earlier ensemble is worth: all, unless weight has left some batches."""
    rows = np.array([batch.rows_per_class.sum() for batch in batches])
    sizes = np.abs(earlier.weights_)
    if not sizes.any():
        return rows.sum()
    shares = np.bincount(batch_of_model[: len(sizes)], sizes, len(rows)) / sizes.sum()
    share_with_models = rows[[batch.has_models for batch in batches]].sum() / rows.sum()
    return 1 / np.sum(shares**2 / rows) / share_with_models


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


def _absent_classes(level_one: LevelOne) -> np.ndarray:
    rows, n_classes = level_one.rows_by_model, len(cast(np.ndarray, level_one.outcome.class_codes))
    return np.bincount(rows.y, rows.weight, n_classes) == 0


def _can_judge(level_one: LevelOne, batches: Sequence[Batch]) -> bool:
    """Without a common class, weight would leave the only models that know it."""
    if level_one.outcome.class_codes is None:
        return True
    return class_shares(batches)[_absent_classes(level_one)].sum() <= _MOST_ABSENT_SHARE


def _like_prior(
    refit: WeightedMetalearner, prior: WeightedMetalearner, level_one: LevelOne
) -> WeightedMetalearner:
    if level_one.outcome.width == 1:
        return refit
    return with_absent_classes_like(refit, level_one, prior.predict_proba(level_one.predictions))


def _validated_share(
    prior: WeightedMetalearner, final_estimator: str | Estimator, level_one: LevelOne
) -> float:
    """The refit's share that does best on held-out halves; 0 unless that is clearly worse."""
    outcome, rows = level_one.outcome, level_one.rows_by_model
    loss = outcome.loss.adapted_to(rows.y, rows.weight)
    losses = np.empty((len(_SHARES_OF_REFIT), len(rows)))
    for train, test in splits_of_units(rows, n_folds=2, seed=level_one.seed):
        if not outcome.informative_rows(rows.y[train]):
            return 0
        half = level_one.take(train)
        refit = _like_prior(fit_weights(final_estimator, half), prior, half)
        for number, share in enumerate(_SHARES_OF_REFIT):
            blend = prior.with_solution(_between(prior.solution, refit.solution, share))
            prediction = Model(blend, outcome.class_codes).predict(
                level_one.predictions[test], outcome
            )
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
