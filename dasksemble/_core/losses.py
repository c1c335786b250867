"""Losses, which give the risks of models and the objective of the metalearner.

A prediction is a number or a probability; for more than two classes, one probability per class.
A score is a prediction on the scale of the loss's link, where a metalearner adds models up.
For a classifier, y holds class codes. `regression_losses` has the other losses for numbers.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import special

from dasksemble._core.types import Bounds

_IN_WORDS = {
    "auc": "AUC",
    "brier": "Brier score",
    "quantile": "quantile loss",
    "poisson": "Poisson deviance",
    "gamma": "gamma deviance",
    "binomial": "binomial log loss",
}


def loss_in_words(name: str) -> str:
    """A value of ``loss``, for a title."""
    return _IN_WORDS.get(name, name.replace("_", " "))


class Loss(ABC):
    """The cost of each row's prediction. Unless a subclass says otherwise, there is no link."""

    range: ClassVar[Bounds] = -math.inf, math.inf  # that of y

    @property
    def description(self) -> str:
        """Its mean, in words."""
        return type(self).__name__

    def check_range(self, y_range: Bounds, name: str) -> None:  # noqa: B027
        """Refuse a y that the loss with this name can't take."""

    def limited(self, prediction: np.ndarray) -> np.ndarray:
        """The nearest prediction that has a finite loss."""
        return prediction

    @abstractmethod
    def values(self, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The loss of each row. It is never negative, so write a likelihood as its deviance."""

    def link(self, prediction: np.ndarray) -> np.ndarray:
        """The score of a prediction."""
        return prediction

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        """The prediction that a score stands for."""
        return score

    @property
    def has_link(self) -> bool:
        """Whether scores differ from predictions."""
        return type(self).link is not Loss.link

    def values_at(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The loss of each row, given its score. It is 0 where the prediction is perfect."""
        return self.values(self.inverse_link(score), y)

    def derivatives(
        self, score: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivative of each row's weighted loss with respect to its score.

        Newton's method needs them. A loss that has a solver of its own can leave them out.
        """
        raise NotImplementedError

    def smoothed(self, width: float) -> Loss:
        """A loss that has `derivatives`: this one, with any kink rounded off over this width."""
        return self

    def best_constant(self, y: np.ndarray, weight: np.ndarray) -> float:
        """The one score with the least loss, if y holds numbers."""
        return float(np.average(y, weights=weight))

    def dispersion(self, y: np.ndarray, weight: np.ndarray) -> float:
        """The noise in y about the best constant, which penalties must be in proportion to."""
        return 1.0

    def unit(self, y: np.ndarray, weight: np.ndarray) -> float:
        """The size of a usual loss, which the tolerances of a solver are relative to."""
        return 1.0

    def unavoidable_risk(self, y: np.ndarray, weight: np.ndarray) -> float:
        """What outliers add to the risk of every sensible model alike."""
        return 0.0

    def likelihood_ratio(self, risk: float, null_risk: float) -> float:
        """The likelihood-ratio statistic, per row, of a model against the best constant."""
        return np.log(null_risk / risk)  # since the dispersion is estimated too

    def adapted_to(self, y: np.ndarray, weight: np.ndarray | None) -> Self:
        """This loss, with any constant that depends on the data set for these rows."""
        return self

    def risks(self, Z: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Each model's mean loss. Z is rows x models, or rows x models x classes."""
        loss = self.adapted_to(y, weight)
        by_model = Z.swapaxes(0, 1)
        return np.array([np.average(loss.values(each, y), weights=weight) for each in by_model])


class SquaredError(Loss):
    """For the probability of the second of two classes, this is the Brier score."""

    description = "mean squared error"

    def values(self, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.square(prediction - y)


class BrierScore(Loss):
    """The squared error of each class's probability, summed over the classes."""

    def values(self, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        indicators = np.eye(prediction.shape[1])[y]
        return np.square(prediction - indicators).sum(axis=1)


@dataclass(frozen=True)
class LogLoss(Loss):
    """Minus the log of the probability of the true class.

    Attributes
    ----------
    trim : a floor for probabilities, which keeps losses and scores finite.
    """

    trim: float = 0.0

    def adapted_to(self, y: np.ndarray, weight: np.ndarray | None) -> Self:
        """The floor is a thousandth of the rarest class's share."""
        counts = np.bincount(y, weight)
        return self.trimmed_at(float(1e-3 * counts[counts > 0].min() / counts.sum()))

    def trimmed_at(self, trim: float) -> Self:
        return type(self)(trim)

    def likelihood_ratio(self, risk: float, null_risk: float) -> float:
        return 2 * (null_risk - risk)


class LogisticLoss(LogLoss):
    """Log loss for two classes. The score is the logit of the second."""

    def values(self, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        of_true_class = np.where(y, prediction, 1 - prediction)
        return -np.log(np.maximum(of_true_class, self.trim))

    def link(self, prediction: np.ndarray) -> np.ndarray:
        p = prediction.clip(self.trim, 1 - self.trim)
        return np.log(p / (1 - p))

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        return special.expit(score)

    def values_at(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -special.log_expit(np.where(y, score, -score))

    def derivatives(
        self, score: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        p = special.expit(score)
        q = special.expit(-score)  # 1 - p would round to zero
        return weight * np.where(y, -q, p), weight * p * q


class SoftmaxLoss(LogLoss):
    """Log loss for more than two classes. The scores are log probabilities."""

    def values(self, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        of_true_class = prediction[np.arange(len(y)), y]
        return -np.log(np.maximum(of_true_class, self.trim))

    def link(self, prediction: np.ndarray) -> np.ndarray:
        return np.log(np.clip(prediction, self.trim, 1))

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        return special.softmax(score, axis=1)

    def values_at(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return special.logsumexp(score, axis=1) - score[np.arange(len(y)), y]
