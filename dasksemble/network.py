"""A small neural network for the built-in library."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, RegressorMixin

from dasksemble._core import clock
from dasksemble._core.most_probable import MostProbableClass
from dasksemble._core.regression_losses import regression_loss
from dasksemble._core.stored import Stored, upgraded_network
from dasksemble._core.threads import limit_threads
from dasksemble._core.units import coarse, with_weight
from dasksemble._solvers.perceptron import Trainer, scores

_BATCH_ROWS = 256
_LEAST_BATCHES = 8  # in an epoch
_WARM_UP_STEPS = 20
_KINK_WIDTH = 0.01  # in standard deviations of y


@dataclass(eq=False, repr=False)
class _Network(BaseEstimator):
    """A perceptron with rectified units and dropout, trained by AdamW for a set number of steps.

    It holds out no rows to stop on: in a stack, a network that overfits a little is worth more
    than one that has seen less.

    Parameters
    ----------
    hidden : the width of each hidden layer.
    epochs, least_steps : it trains for whichever is longer.
    learning_rate : that of the first half of the steps, from which it falls to nearly 0.
    """

    hidden: Sequence[int] = (128, 128)
    epochs: float = 24
    least_steps: int = 300
    learning_rate: float = 0.01
    random_state: int | None = None

    gains_from_averaging = True

    @limit_threads(1)  # on such small matrices, more threads are slower
    def _train(
        self,
        X: np.ndarray,
        targets: np.ndarray,
        weight: np.ndarray,
        first_scores: np.ndarray,
        slopes: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> Self:
        """`slopes` gives the loss's gradient, from the scores and the targets."""
        rng = np.random.default_rng(self.random_state)
        X, targets = np.ascontiguousarray(X, np.float32), targets.astype(np.float32)
        batch_rows = int(np.clip(len(X) // _LEAST_BATCHES, min(len(X), 32), _BATCH_ROWS))
        n_steps = max(int(self.epochs * len(X) / batch_rows), self.least_steps)
        row_shares = (weight / weight.mean() / batch_rows).astype(np.float32)[:, None]

        trainer = Trainer(X, self.hidden, first_scores, batch_rows, rng)
        for step, rows in enumerate(_batches(len(X), batch_rows, rng), start=1):
            progress = min(max(step / n_steps, clock.share_used()), 1)
            rate = min(step / _WARM_UP_STEPS, 1, 2.02 - 2 * progress) * self.learning_rate
            errors = slopes(trainer.forward(X[rows]), targets[rows])
            trainer.step(errors * row_shares[rows], rate)
            if progress == 1:
                break
        self.coefs_, self.intercepts_ = trainer.layers()
        self.n_features_in_ = X.shape[1]
        return self

    def _scores(self, X: ArrayLike) -> np.ndarray:
        """In double precision, so that a row's prediction does not depend on its batch."""
        return scores(np.asarray(X, float), self.coefs_, self.intercepts_)

    def __setstate__(self, state: Stored) -> None:
        super().__setstate__(upgraded_network(state))


def _batches(n_rows: int, batch_rows: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Epoch after epoch, each without the few rows that would not fill a batch."""
    while True:
        yield from rng.permutation(n_rows)[n_rows % batch_rows :].reshape(-1, batch_rows)


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkRegressor(RegressorMixin, _Network):
    """A perceptron for a scaled target, with any ``loss`` and ``quantile`` of the ensembles."""

    loss: str = "squared_error"
    quantile: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on scaled, dense features."""
        X, y, weight = with_weight(X, y, sample_weight)
        if self.loss == "squared_error":
            return self._train(X, coarse(y)[:, None], weight, np.zeros(1), np.subtract)
        loss = regression_loss(self.loss, self.quantile)
        smooth, one = loss.smoothed(_KINK_WIDTH), np.ones(1, np.float32)

        def slopes(score: np.ndarray, target: np.ndarray) -> np.ndarray:
            return smooth.derivatives(score, target, one)[0]

        first_score = np.array([loss.best_constant(y, weight)])
        return self._train(X, y[:, None], weight, first_score, slopes)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """One number per row."""
        return regression_loss(self.loss, self.quantile).inverse_link(self._scores(X)[:, 0])


class NetworkClassifier(MostProbableClass, _Network):
    """A perceptron for labels."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on scaled, dense features."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        X, codes, weight = with_weight(X, codes, sample_weight)
        log_counts = np.log(np.bincount(codes, weight, len(self.classes_)) + 0.5)
        if len(self.classes_) == 2:
            return self._train(X, codes[:, None], weight, np.diff(log_counts), _logistic_slopes)
        indicators = codes[:, None] == np.arange(len(self.classes_))
        return self._train(X, indicators, weight, log_counts - log_counts.mean(), _softmax_slopes)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """One column per class."""
        score = self._scores(X)
        if len(self.classes_) == 2:
            return special.expit(score * [-1, 1])
        return special.softmax(score, axis=1)


def _logistic_slopes(score: np.ndarray, is_second: np.ndarray) -> np.ndarray:
    return special.expit(score) - is_second


def _softmax_slopes(score: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """It has no probability so small that arithmetic on it would be slow."""
    odds = np.exp(np.maximum(score - score.max(axis=1, keepdims=True), -30))
    return odds / odds.sum(axis=1, keepdims=True) - indicators
