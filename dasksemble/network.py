"""A small neural network for the built-in library."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.neural_network import MLPClassifier, MLPRegressor

_HIDDEN_LAYERS = (64, 32)
_BATCH_ROWS = 512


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

    def _train(
        self,
        perceptron: type,
        X: ArrayLike,
        y: np.ndarray,
        sample_weight: ArrayLike | None,
        **fit_params: object,
    ) -> Self:
        X = np.asarray(X, np.float32)
        model = perceptron(
            hidden_layer_sizes=_HIDDEN_LAYERS,
            alpha=self.alpha,
            batch_size=min(_BATCH_ROWS, len(X)),
            learning_rate_init=0.01,
            random_state=np.random.RandomState(self.random_state),
        )
        weight = None
        if sample_weight is not None:
            weight = np.asarray(sample_weight)
            weight = weight / weight.mean() + 1e-9  # a batch of zeros would have no mean loss

        coefs, intercepts = [], []
        for epoch in range(self.epochs):
            model.partial_fit(X, y, sample_weight=weight, **fit_params)
            if epoch >= self.epochs // 2:
                coefs.append(copy.deepcopy(model.coefs_))
                intercepts.append(copy.deepcopy(model.intercepts_))
        model.coefs_ = _mean_of_each_layer(coefs)
        model.intercepts_ = _mean_of_each_layer(intercepts)
        self.model_ = model
        self.n_features_in_ = X.shape[1]
        return self


def _mean_of_each_layer(epochs: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.mean(layer, axis=0) for layer in zip(*epochs, strict=True)]


class NetworkRegressor(RegressorMixin, _Network):
    """A two-layer perceptron with averaged weights, on the standardised target."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on scaled, dense features."""
        y = np.asarray(y)
        self.mean_ = y.mean()
        self.scale_ = y.std() or 1
        target = ((y - self.mean_) / self.scale_).astype(np.float32)
        return self._train(MLPRegressor, X, target, sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict in the units of y."""
        return self.mean_ + self.scale_ * self.model_.predict(np.asarray(X, float))


class NetworkClassifier(ClassifierMixin, _Network):
    """A two-layer perceptron with averaged weights."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on scaled, dense features."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._train(MLPClassifier, X, codes, sample_weight, classes=np.unique(codes))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """One column per class."""
        return self.model_.predict_proba(np.asarray(X, float))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
