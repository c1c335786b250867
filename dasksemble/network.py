"""A small neural network for the built-in library."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.neural_network import MLPClassifier, MLPRegressor


class _Network(BaseEstimator):
    """scikit-learn's perceptron, trained for a set number of epochs in single precision.

    Its weights are the mean over the second half of the epochs, which takes the place of a
    falling learning rate and of early stopping.
    """

    def __init__(
        self, epochs: int = 30, alpha: float = 0.3, random_state: int | None = None
    ) -> None:
        self.epochs = epochs
        self.alpha = alpha
        self.random_state = random_state

    def _train(self, kind: type, X: Any, y: np.ndarray, weight: Any, **extra: Any) -> Self:
        X, state = np.asarray(X, np.float32), np.random.RandomState(self.random_state)
        options = {"batch_size": min(512, len(X)), "learning_rate_init": 0.01}
        self.model_ = model = kind(
            hidden_layer_sizes=(64, 32), alpha=self.alpha, random_state=state, **options
        )
        weight = None if weight is None else np.divide(weight, np.mean(weight)) + 1e-9
        history = []
        for _ in range(self.epochs):
            model.partial_fit(X, y, sample_weight=weight, **extra)
            history.append([layer.copy() for layer in model.coefs_ + model.intercepts_])
        means = [np.mean(layer, axis=0) for layer in zip(*history[self.epochs // 2 :], strict=True)]
        model.coefs_, model.intercepts_ = means[:3], means[3:]
        self.n_features_in_ = X.shape[1]
        return self


class NetworkRegressor(RegressorMixin, _Network):
    """A two-layer perceptron with averaged weights, on the standardised target."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on scaled, dense features."""
        self.mean_, self.scale_ = np.mean(y), np.std(y) or 1
        target = ((np.asarray(y) - self.mean_) / self.scale_).astype(np.float32)
        return self._train(MLPRegressor, X, target, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Predict in the units of y."""
        return self.mean_ + self.scale_ * self.model_.predict(np.asarray(X, float))


class NetworkClassifier(ClassifierMixin, _Network):
    """A two-layer perceptron with averaged weights."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on scaled, dense features."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._train(MLPClassifier, X, codes, sample_weight, classes=np.unique(codes))

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column per class."""
        return self.model_.predict_proba(np.asarray(X, float))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
