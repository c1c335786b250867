"""Non-negative weights for many subsets, shrunk toward each learner's common weight.

With many subsets the plain solution keeps a handful of models and so discards most of the data.
"""

from __future__ import annotations

import numpy as np

from dasksemble._solvers.exact import LogLoss, SquaredError, weighted_sum

_STRENGTHS = (30.0, 3.0, 0.3)
_MOST_FREE_WEIGHTS = 1024  # past this, a pool's models always share one weight
_OUTLIER_DEVIATIONS = 10
_HALF_EVIDENCE = 8  # with a likelihood-ratio statistic of this size, half of a solution is kept

Fit = tuple[np.ndarray, np.ndarray]


def _sound(risk: np.ndarray, pools: np.ndarray) -> np.ndarray:
    """The models whose risk is not far above that of the rest of their pool."""
    keep = np.ones(len(risk), dtype=bool)
    for pool in np.unique(pools):
        members = pools == pool
        middle = np.median(risk[members])
        deviation = 1.4826 * np.median(np.abs(risk[members] - middle))
        keep[members] = risk[members] <= middle + _OUTLIER_DEVIATIONS * deviation
    return keep


def _constant(
    loss: type[SquaredError | LogLoss], F: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """The best intercept with no model."""
    return loss(F[:, :1] * 0, y, weight, True).nonnegative()[1]


def toward_constant(
    loss: type[SquaredError | LogLoss], F: np.ndarray, y: np.ndarray, weight: np.ndarray, fit: Fit
) -> Fit:
    """Pull a solution toward the best constant, as far as its skill may be due to chance."""
    weights, intercept = fit
    constant, score = _constant(loss, F, y, weight), weighted_sum(F, weights)
    with_models, without = (
        np.average(loss.losses(each, y), weights=weight)
        for each in (score + intercept, score * 0 + constant)
    )
    if not 0 < with_models < without:
        return fit
    rows = weight.sum() ** 2 / (weight @ weight)
    gain = 2 * (without - with_models) if loss is LogLoss else np.log(without / with_models)
    evidence = rows * gain  # the likelihood-ratio statistic
    kept = 1 / (1 + (_HALF_EVIDENCE / evidence) ** 2)
    return kept * weights, kept * intercept + (1 - kept) * constant


class _Path:
    """Solutions on some rows, from the most constrained to the free one."""

    def __init__(
        self,
        loss: type[SquaredError | LogLoss],
        data: tuple[np.ndarray, np.ndarray, np.ndarray],
        pools: np.ndarray,
        sound: np.ndarray,
    ) -> None:
        self.loss, self.data, self.pools, self.sound = loss, data, pools, sound
        members = (np.unique(pools)[:, None] == pools) & sound
        self.means = members / members.sum(axis=1, keepdims=True)
        self._full: SquaredError | LogLoss | None = None

    def solve(self, step: str | float) -> Fit:
        F, y, weight = self.data
        if step == "constant":
            return np.zeros(F.shape[1]), _constant(self.loss, F, y, weight)
        if step in ("mean", "pooled"):
            pooled = np.stack([weighted_sum(F, mean) for mean in self.means], axis=1)
            problem = self.loss(pooled, y, weight, step == "pooled")
            weights, intercept = problem.nonnegative() if step == "pooled" else problem.convex()
            return weights @ self.means, intercept
        if step == "free":
            return self.loss(F, y, weight, True).nonnegative()
        self._full = self._full or self.loss(F[:, self.sound], y, weight, True)
        weights = np.zeros(F.shape[1])
        weights[self.sound], intercept = self._full.nonnegative(self.pools[self.sound], float(step))
        return weights, intercept


def shrunk_weights(
    loss: type[SquaredError | LogLoss],
    F: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    pools: np.ndarray,
) -> Fit:
    """Validate each amount of shrinkage on two halves of the rows, and take the strongest
    that is within two standard errors of the best."""
    risk = np.array([weight @ loss.losses(F[:, m], y) for m in range(F.shape[1])])
    sound = _sound(risk, pools)
    whole = _Path(loss, (F, y, weight), pools, sound)
    # Alternate within sorted targets, so that both halves have every class.
    order = np.argsort(y, kind="stable")
    order = order[weight[order] > 0]
    if len(order) < 4:
        return whole.solve("mean")
    halves = np.sort(order[::2]), np.sort(order[1::2])
    paths = [_Path(loss, (F[rows], y[rows], weight[rows]), pools, sound) for rows in halves]

    def held_out(step: str | float) -> np.ndarray:
        losses = []
        for path, other in zip(paths, paths[::-1], strict=True):
            (weights, intercept), (F, y, weight) = path.solve(step), other.data
            losses.append(weight * loss.losses(weighted_sum(F, weights) + intercept, y))
        return np.concatenate(losses)

    tried: dict[str | float, np.ndarray] = {step: held_out(step) for step in ("mean", "pooled")}
    # The plain mean keeps the models' noise whole, so it has to show some skill first.
    skill = held_out("constant") - tried["mean"]
    if skill.mean() <= _margin(skill):
        del tried["mean"]
    if F.shape[1] <= _MOST_FREE_WEIGHTS:
        previous = tried["pooled"]
        for strength in _STRENGTHS:
            tried[strength] = held_out(strength)
            if tried[strength].sum() >= previous.sum():
                break
            previous = tried[strength]
        tried["free"] = held_out("free")
    best = min(tried.values(), key=np.sum)
    excess = {step: losses - best for step, losses in tried.items()}
    return whole.solve(next(step for step, e in excess.items() if e.mean() <= _margin(e)))


def _margin(differences: np.ndarray) -> float:
    """Two standard errors of their mean."""
    return 2 * differences.std() / len(differences) ** 0.5
