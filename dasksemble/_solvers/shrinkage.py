"""Shrink non-negative weights, where the plain solution would follow noise.

With many subsets, it keeps a handful of models and so discards most of the data. With few rows,
it takes luck for skill. And it gives tiny weights to models that then slow every prediction.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from dasksemble._solvers.objective import Objective
from dasksemble._solvers.problem import Problem, Shrinkage, Solution, weighted_sum

_STRENGTHS = (30.0, 3.0, 0.3)
_MOST_FREE_WEIGHTS = 1024  # past this, a pool's models always share one weight
_OUTLIER_DEVIATIONS = 10
_MAD_TO_STANDARD_DEVIATION = 1.4826
_NEGLIGIBLE = 0.002  # of the risk, or where the signal is weak, of what the models explain
_HALF_EVIDENCE = 8  # with a likelihood-ratio statistic of this size, half of a solution is kept


def toward_constant(objective: Objective, solution: Solution) -> Solution:
    """Pull a solution toward the best constant, as far as its skill may be due to chance."""
    constant = objective.best_constant()
    risk, null_risk = objective.avoidable_risk(solution), objective.avoidable_risk(constant)
    if not 0 < risk < null_risk:
        return solution
    evidence = _effective_rows(objective) * objective.loss.likelihood_ratio(risk, null_risk)
    kept = 1 / (1 + (_HALF_EVIDENCE / evidence) ** 2)
    intercept = kept * solution.intercept + (1 - kept) * constant.intercept
    return Solution(kept * solution.weights, intercept)


def toward_equal_weights(objective: Objective, prior_rows: float) -> Solution:
    """The non-negative solution, with a pull toward equal weights that fades as rows are added."""
    one_pool = np.zeros(objective.n_models, dtype=int)
    shrinkage = Shrinkage(one_pool, prior_rows / _effective_rows(objective))
    return objective.problem(intercept=True).nonnegative(shrinkage if prior_rows else None)


def without_idle_models(objective: Objective, solve: Callable[[Objective], Solution]) -> Solution:
    """Leave out the lightest model and solve again, for as long as the risk hardly rises."""
    solution = solve(objective)
    risk, null_risk = map(objective.avoidable_risk, [solution, objective.best_constant()])
    if not 0 <= risk < null_risk:
        return solution
    most_risk = risk * (1 + _NEGLIGIBLE * (1 - risk / null_risk))
    while np.count_nonzero(solution.weights) > 1:
        used = np.flatnonzero(solution.weights)
        kept = np.delete(used, solution.weights[used].argmin())
        weights = np.zeros(objective.n_models)
        weights[kept], intercept = solve(objective.with_scores(objective.F[:, kept]))
        if objective.avoidable_risk(Solution(weights, intercept)) > most_risk:
            break
        solution = Solution(weights, intercept)
    return solution


def _effective_rows(objective: Objective) -> float:
    weight = objective.weight
    return weight.sum() ** 2 / (weight @ weight)


class _Candidates:
    """Solutions on some rows. The methods go from the most constrained to the free one.

    Parameters
    ----------
    pools : the pool of each model.
    is_sound : the models that take part, in all but the free solution.
    """

    def __init__(self, objective: Objective, pools: np.ndarray, is_sound: np.ndarray) -> None:
        self.objective = objective
        self.pools = pools
        self.is_sound = is_sound
        is_member = (np.unique(pools)[:, None] == pools) & is_sound
        self.averaging = is_member / is_member.sum(axis=1, keepdims=True)  # pools x models

    @cached_property
    def _pool_means(self) -> Objective:
        means = [weighted_sum(self.objective.F, weights) for weights in self.averaging]
        return self.objective.with_scores(np.stack(means, axis=1))

    @cached_property
    def _sound_problem(self) -> Problem:
        sound = self.objective.with_scores(self.objective.F[:, self.is_sound])
        return sound.problem(intercept=True)

    def constant(self) -> Solution:
        return self.objective.best_constant()

    def mean(self) -> Solution:
        """A convex combination of the pools' means."""
        weights, intercept = self._pool_means.problem(intercept=False).convex()
        return Solution(weights @ self.averaging, intercept)

    def pooled(self) -> Solution:
        """One weight for each pool, and an intercept."""
        weights, intercept = self._pool_means.problem(intercept=True).nonnegative()
        return Solution(weights @ self.averaging, intercept)

    def shrunk(self, strength: float) -> Solution:
        """One weight for each model, pulled toward that of its pool."""
        solution = self._sound_problem.nonnegative(Shrinkage(self.pools[self.is_sound], strength))
        weights = np.zeros(self.objective.n_models)
        weights[self.is_sound] = solution.weights
        return Solution(weights, solution.intercept)

    def free(self) -> Solution:
        return self.objective.problem(intercept=True).nonnegative()


type _Method = Callable[[_Candidates], Solution]


def toward_pool_means(objective: Objective, pools: np.ndarray) -> Solution:
    """Shrink the weights of each pool of models toward one common weight.

    Each amount of shrinkage is validated on two halves of the rows. The choice is the strongest
    that is within two standard errors of the best.
    """
    is_sound = _sound_models(objective, pools)
    on_all_rows = _Candidates(objective, pools, is_sound)
    # Rows alternate in the order of y, so that both halves have every class.
    order = np.argsort(objective.y, kind="stable")
    order = order[objective.weight[order] > 0]
    if len(order) < 4:
        return on_all_rows.mean()
    first = _Candidates(objective.take(np.sort(order[0::2])), pools, is_sound)
    second = _Candidates(objective.take(np.sort(order[1::2])), pools, is_sound)

    losses = _validated_methods(first, second)
    best = min(losses.values(), key=np.sum)
    chosen = next(method for method, own in losses.items() if not is_clearly_worse(own, best))
    return chosen(on_all_rows)


def _validated_methods(first: _Candidates, second: _Candidates) -> dict[_Method, np.ndarray]:
    """The methods worth trying, most constrained first, each with its held-out losses."""

    def held_out(method: _Method) -> np.ndarray:
        pairs = [(first, second.objective), (second, first.objective)]
        return np.concatenate([test.weight * test.losses(method(train)) for train, test in pairs])

    losses: dict[_Method, np.ndarray] = {}
    # The plain mean keeps the models' noise whole, so it has to show some skill first.
    of_mean = held_out(_Candidates.mean)
    if is_clearly_worse(held_out(_Candidates.constant), of_mean):
        losses[_Candidates.mean] = of_mean
    previous = losses[_Candidates.pooled] = held_out(_Candidates.pooled)
    if first.objective.n_models > _MOST_FREE_WEIGHTS:
        return losses
    for strength in _STRENGTHS:
        method = partial(_Candidates.shrunk, strength=strength)
        losses[method] = held_out(method)
        if losses[method].sum() >= previous.sum():
            break
        previous = losses[method]
    losses[_Candidates.free] = held_out(_Candidates.free)
    return losses


def is_clearly_worse(losses: np.ndarray, rival: np.ndarray) -> bool:
    """Whether the mean loss exceeds the rival's, on the same rows, by two standard errors."""
    excess = losses - rival
    return excess.mean() > 2 * excess.std() / len(excess) ** 0.5


def _sound_models(objective: Objective, pools: np.ndarray) -> np.ndarray:
    """Whether each model's risk is not far above that of the rest of its pool."""
    by_model = objective.F.swapaxes(0, 1)
    risk = np.array([objective.weight @ objective.loss.values_at(f, objective.y) for f in by_model])
    is_sound = np.ones(len(risk), dtype=bool)
    for pool in np.unique(pools):
        members = pools == pool
        median = np.median(risk[members])
        deviation = _MAD_TO_STANDARD_DEVIATION * np.median(np.abs(risk[members] - median))
        is_sound[members] = risk[members] <= median + _OUTLIER_DEVIATIONS * deviation
    return is_sound
