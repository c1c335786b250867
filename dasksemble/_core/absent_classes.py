"""A batch of ``partial_fit`` may lack some classes. Its models must not vote against those.

So for a class that it never met, a model repeats what the models that did meet it say. And a
metalearner that was fitted without a class gives it an intercept that neither helps nor harms.
"""

from dataclasses import dataclass, replace

import numpy as np

_LEAST_COMMON = 1e-3


@dataclass(frozen=True, eq=False)
class AbsentClasses:
    """Fills in the probabilities that some models lack.

    Attributes
    ----------
    has_met : models x classes.
    shares : those of the classes in all batches.
    has_weight : for each model.
    """

    has_met: np.ndarray
    shares: np.ndarray
    has_weight: np.ndarray

    @property
    def speaks_for(self) -> np.ndarray:
        """Models x classes: those with weight that have met a class, or else all that have."""
        with_weight = self.has_met & self.has_weight[:, None]
        return np.where(with_weight.any(axis=0), with_weight, self.has_met)

    def select(self, numbers: list[int]) -> AbsentClasses:
        return replace(self, has_met=self.has_met[numbers], has_weight=self.has_weight[numbers])

    def filled(self, Z: np.ndarray) -> np.ndarray:
        """Z is rows x models x classes. What it holds for a model's absent classes is ignored."""
        own = Z * self.has_met
        own /= own.sum(axis=2, keepdims=True)

        # Models are compared by their odds against the classes that all of them have met. Where
        # those have no probability, or there are none, each model's classes count by their share.
        speaks_for = self.speaks_for
        is_common = self.has_met[speaks_for.any(axis=1)].all(axis=0)
        of_common = own @ is_common + _LEAST_COMMON / (self.has_met @ self.shares)

        is_met = speaks_for.any(axis=0)
        odds = np.tile(self.shares, (len(Z), 1))
        said = np.einsum("rmc,mc->rc", own, speaks_for)
        np.divide(said, of_common @ speaks_for, out=odds, where=is_met)

        whole = own + odds[:, None] * of_common[:, :, None] * ~self.has_met
        return whole / whole.sum(axis=2, keepdims=True)


def needed_models(weights: np.ndarray, absent: AbsentClasses | None) -> np.ndarray:
    """For each model, whether the predictions of a named metalearner depend on it."""
    return (weights != 0) | (absent is not None and absent.speaks_for.any(axis=1))


def neutral_intercepts(
    intercepts: np.ndarray, total_weight: float, shares: np.ndarray, is_absent: np.ndarray
) -> np.ndarray:
    """The intercepts of a weighted sum of log probabilities, with new ones for absent classes.

    Where all models predict the classes' shares, an absent class then gets its share too.
    """
    neutral = (1 - total_weight) * np.log(shares)
    level = np.average(intercepts - neutral, weights=shares * ~is_absent)
    return np.where(is_absent, neutral + level, intercepts)
