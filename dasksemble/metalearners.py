"""The named metalearners, as scikit-learn estimators.

Each is fitted on a level-one matrix and learns ``weights_``, one per model, and ``intercept_``.
For two classes the matrix has one column per model, the probability of the second class. For
more it has one column per model and class, a model's classes side by side.
"""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, special
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dasksemble._core.losses import auc_placements, risks, trim_for
from dasksemble._core.penalties import logistic_regression
from dasksemble._solvers.exact import LogLoss, SquaredError, weighted_sum
from dasksemble._solvers.shrinkage import shrunk_weights, toward_constant

__all__ = [
    "AUCClassifier",
    "BestClassifier",
    "BestRegressor",
    "ConvexClassifier",
    "ConvexLogLikClassifier",
    "ConvexRegressor",
    "LinearClassifier",
    "LinearRegressor",
    "Logit",
    "MeanClassifier",
    "MeanRegressor",
    "NNLSClassifier",
    "NNLSRegressor",
    "NNLogLikClassifier",
    "NonNegativeClassifier",
    "NonNegativeRegressor",
]

_Fit = tuple[np.ndarray, Any]


class _Weighted(BaseEstimator):
    """Predicts ``link(intercept + sum(weight * feature(model's prediction)))``."""

    weights_: np.ndarray
    intercept_: Any

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        raise NotImplementedError

    def _prepare(self, y: np.ndarray, weight: np.ndarray) -> None:
        """Learn what `_features` needs."""

    def _features(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def _term(self, model: int, predictions: np.ndarray) -> np.ndarray:
        return self.weights_[model] * self._features(predictions)

    def _link(self, score: np.ndarray) -> np.ndarray:
        return score

    def _fit(self, Z: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None) -> Self:
        weight = np.ones(len(y))
        if sample_weight is not None:
            weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="weights")
            if weight.shape != y.shape or weight.min() < 0 or not weight.any():
                raise ValueError(
                    "sample_weight needs one non-negative value per row, and not all zero."
                )
        self._prepare(y, weight)
        self.weights_, intercept = self._solve(self._features(Z), y, weight)
        self.intercept_ = intercept if np.ndim(intercept) else float(intercept)
        return self

    def _restrict(self, keep: np.ndarray) -> Self:
        """A copy for the models in `keep` alone."""
        new = copy.copy(self)
        new.weights_ = self.weights_[keep]
        new.n_features_in_ = self.n_features_in_ // len(keep) * int(keep.sum())
        if getattr(self, "pools", None) is not None:
            new.pools = np.asarray(self.pools)[keep].tolist()
        return new


class _Regressor(RegressorMixin, _Weighted):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the weights from level-one predictions `X`."""
        Z, target = validate_data(self, X, y, dtype=float, y_numeric=True)
        return self._fit(Z, target.astype(float, copy=False), sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Combine the models' predictions `X`."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=float, reset=False) @ self.weights_ + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # on anything other than predictions
        return tags


class _Classifier(ClassifierMixin, _Weighted):
    def __init__(self, classes: ArrayLike | None = None) -> None:
        self.classes = classes

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the weights from level-one probabilities `X`."""
        Z, labels = validate_data(self, X, y, dtype=float)
        check_classification_targets(labels)
        codes, present = pd.factorize(labels, sort=True)
        if self.classes is None and len(present) > 2:
            raise ValueError(
                "Only binary classification is supported unless `classes` lists the labels, "
                "which tells how many columns each model has."
            )
        if len(present) < 2:
            raise ValueError("Level one holds one class only. Validate on rows of two or more.")
        self.classes_ = present if self.classes is None else np.unique(self.classes)
        if not np.isin(present, self.classes_).all():
            raise ValueError(f"y has the labels {present}, but classes is {self.classes_}.")
        codes = np.searchsorted(self.classes_, present)[codes]
        return self._fit(self._by_model(Z), codes, sample_weight)

    def _by_model(self, Z: np.ndarray) -> np.ndarray:
        n_classes = len(self.classes_)
        if n_classes > 2 and Z.shape[1] % n_classes:
            raise ValueError(f"X needs {n_classes} columns per model, but has {Z.shape[1]} in all.")
        return Z if n_classes == 2 else Z.reshape(len(Z), -1, n_classes)

    def _score(self, Z: np.ndarray) -> np.ndarray:
        return weighted_sum(self._features(self._by_model(Z)), self.weights_)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Combine the models' probabilities `X` into one column per class."""
        check_is_fitted(self)
        Z = validate_data(self, X, dtype=float, reset=False)
        p = self._link(self._score(Z) + self.intercept_)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _link(self, score: np.ndarray) -> np.ndarray:
        return np.clip(score, 0, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on anything other than probabilities
        tags.classifier_tags.multi_class = self.classes is not None and np.size(self.classes) > 2
        return tags


def _inverse_link(score: np.ndarray) -> np.ndarray:
    return special.expit(score) if score.ndim == 1 else special.softmax(score, axis=1)


class _OnLogits(_Classifier):
    """Combines logits, or for more than two classes log probabilities."""

    def _prepare(self, y: np.ndarray, weight: np.ndarray) -> None:
        self.trim_ = 0.001

    def _features(self, predictions: np.ndarray) -> np.ndarray:
        if len(self.classes_) > 2:
            return np.log(np.clip(predictions, self.trim_, 1))
        p = np.clip(predictions, self.trim_, 1 - self.trim_)
        return np.log(p / (1 - p))

    def _link(self, score: np.ndarray) -> np.ndarray:
        return _inverse_link(score)


def _nonnegative(
    model: NonNegativeRegressor | NonNegativeClassifier,
    F: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> _Fit:
    loss = SquaredError if isinstance(model, NonNegativeRegressor) else LogLoss
    if model.pools is None:
        fit = loss(F, y, weight, True).nonnegative()
    elif len(pools := np.asarray(model.pools)) == F.shape[1]:
        fit = shrunk_weights(loss, F, y, weight, pools)
    else:
        raise ValueError(f"pools has {len(pools)} labels, but there are {F.shape[1]} models.")
    return toward_constant(loss, F, y, weight, fit) if model.cautious else fit


def _normalised(weights: np.ndarray, problem: SquaredError | LogLoss) -> _Fit:
    """Weights that sum to 1. If all are zero, the best that do."""
    return (weights / weights.sum(), 0) if weights.any() else problem.convex()


class _NNLS(_Weighted):
    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        problem = SquaredError(F, y, weight, False)
        return _normalised(problem.nonnegative()[0], problem)


class _Convex(_Weighted):
    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        return SquaredError(F, y, weight, False).convex()


class _Best(_Weighted):
    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        best = risks(F, y, weight, isinstance(self, _Classifier)).argmin()
        return 1.0 * (np.arange(F.shape[1]) == best), 0


class _Mean(_Weighted):
    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        return np.full(F.shape[1], 1 / F.shape[1]), 0


class NonNegativeRegressor(_Regressor):
    """``"nonnegative"``: least squares with non-negative weights and a free intercept.

    Parameters
    ----------
    pools : array-like of shape (n_models,), default=None
        Models with the same label are shrunk toward a common weight, by an amount that is
        validated on the rows given, and those far worse than their pool get no weight.
    cautious : bool, default=False
        Also shrink toward the best constant, unless the models' skill is well beyond chance.
    """

    cautious = False  # in pickle format 1

    def __init__(self, pools: ArrayLike | None = None, cautious: bool = False) -> None:
        self.pools = pools
        self.cautious = cautious

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        return _nonnegative(self, F, y, weight)


class NonNegativeClassifier(_OnLogits):
    """``"nonnegative"``: log loss on logits, with non-negative weights and a free intercept.

    Probabilities are trimmed at a thousandth of the rarest class's share.

    Parameters
    ----------
    classes : array-like, default=None
        All labels. Every classifier in this module needs them for more than two classes.
    pools : array-like of shape (n_models,), default=None
    cautious : bool, default=False
        As in `NonNegativeRegressor`.
    """

    cautious = False  # in pickle format 1

    def __init__(
        self,
        classes: ArrayLike | None = None,
        pools: ArrayLike | None = None,
        cautious: bool = False,
    ) -> None:
        self.classes = classes
        self.pools = pools
        self.cautious = cautious

    def _prepare(self, y: np.ndarray, weight: np.ndarray) -> None:
        self.trim_ = trim_for(y, weight)

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        return _nonnegative(self, F, y, weight)


class LinearRegressor(_Regressor):
    """``"linear"``: ordinary least squares, as in the Subsemble paper."""

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        return SquaredError(F, y, weight, True).free()


class LinearClassifier(_Classifier):
    """``"linear"``: unpenalised logistic regression on probabilities, as in R's subsemble.

    For more than two classes, ``coef_`` has a matrix per model (its classes x the predicted
    classes), and a model's entry in ``weights_`` is the norm of its matrix.
    """

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        # Whitening removes collinear columns, so that Newton's method converges.
        Z = F.reshape(len(F), -1)
        problem = SquaredError(Z, y, weight, True)
        _, spread, axes = linalg.svd(problem.root / np.sqrt(weight.sum()), full_matrices=False)
        whiten = axes[spread > 1e-9].T / spread[spread > 1e-9]
        whiten = np.column_stack([whiten, np.zeros(Z.shape[1])])  # never without a column
        model = logistic_regression(1e-10, solver="newton-cholesky", tol=1e-11, warm_start=True)
        data = (Z - problem.mean[:-1]) @ whiten, y, weight / weight.mean()
        if (
            np.bincount(y[::32], weight[::32], y.max() + 1).min()
            > 20 * whiten.shape[1] * weight.mean()
        ):
            model.fit(*(column[::32] for column in data))  # saves half of the steps on all rows
        model.fit(*data)
        coef = whiten @ model.coef_.T
        intercept = model.intercept_ - problem.mean[:-1] @ coef
        if F.ndim == 2:
            self.coef_ = coef[:, 0]
            return self.coef_, intercept[0]
        # A class that level one lacks gets no probability.
        self.coef_, intercepts = np.zeros((Z.shape[1], F.shape[2])), np.full(F.shape[2], -1e3)
        intercepts[model.classes_[0]] = 0
        fitted = model.classes_[-len(intercept) :]
        self.coef_[:, fitted], intercepts[fitted] = coef, intercept
        self.coef_ = self.coef_.reshape(-1, F.shape[2], F.shape[2])
        return np.linalg.norm(self.coef_, axis=(1, 2)), intercepts

    def _score(self, Z: np.ndarray) -> np.ndarray:
        return Z @ self.coef_.reshape(-1, *self.coef_.shape[2:])

    def _term(self, model: int, predictions: np.ndarray) -> np.ndarray:
        return np.dot(predictions, self.coef_[model])

    def _link(self, score: np.ndarray) -> np.ndarray:
        return _inverse_link(score)

    def _restrict(self, keep: np.ndarray) -> Self:
        new = super()._restrict(keep)
        new.coef_ = self.coef_[keep]
        return new


class NNLSRegressor(_NNLS, _Regressor):
    """``"nnls"``: non-negative least squares with no intercept, then normalised to sum 1."""


class NNLSClassifier(_NNLS, _Classifier):
    """``"nnls"``: non-negative least squares on probabilities, then normalised to sum 1."""


class ConvexRegressor(_Convex, _Regressor):
    """``"convex"``: the least-squares optimum on the simplex."""


class ConvexClassifier(_Convex, _Classifier):
    """``"convex"``: the least-squares optimum on the simplex, on probabilities."""


class NNLogLikClassifier(_OnLogits):
    """``"nnloglik"``: non-negative log loss on logits trimmed at 0.001, then normalised."""

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        problem = LogLoss(F, y, weight, False)
        return _normalised(problem.nonnegative()[0], problem)


class ConvexLogLikClassifier(_OnLogits):
    """``"convex_loglik"``: the log-loss optimum on the simplex, on logits trimmed at 0.001."""

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        return LogLoss(F, y, weight, False).convex()


class AUCClassifier(_Classifier):
    """``"auc"``: convex weights from a local search for the highest AUC; two classes only.

    The search starts from the best of the single models, their mean and the least-squares
    weights, and so never ends below any of them.
    """

    def _solve(self, F: np.ndarray, y: np.ndarray, weight: np.ndarray) -> _Fit:
        if F.ndim == 3:
            raise ValueError('"auc" needs two classes. Use final_estimator="nonnegative".')
        positive, corners = y == 1, np.eye(F.shape[1])

        def auc(score: np.ndarray) -> float:
            return round(auc_placements(score, positive, weight)[0], 12)

        singles = np.array([auc(column) for column in F.T])
        convex = SquaredError(F, y, weight, False).convex()[0]
        starts = [corners[singles.argmax()], corners.mean(axis=0), convex]
        promising = np.lexsort((-singles, -convex))[:24]
        searched = []
        for weights in starts if F.size < 2**16 else [max(starts, key=lambda w: auc(F @ w))]:
            best = auc(F @ weights)
            for step in (0.5, 0.25, 0.25, 0.1, 0.1, 0.05, 0.05, 0.02, 0.02, 0.01):
                for move in (sign * step * corners[m] for m in promising for sign in (1, -1)):
                    trial = np.maximum(weights + move, 0)
                    if trial.any() and (value := auc(F @ (trial := trial / trial.sum()))) > best:
                        weights, best = trial, value
            searched.append((best, weights))
        return max(searched, key=lambda found: found[0])[1], 0


class BestRegressor(_Best, _Regressor):
    """``"best"``: all weight on the model with the lowest mean squared error."""


class BestClassifier(_Best, _Classifier):
    """``"best"``: all weight on the model with the lowest log loss."""


class MeanRegressor(_Mean, _Regressor):
    """``"mean"``: equal weights."""


class MeanClassifier(_Mean, _Classifier):
    """``"mean"``: equal weights on probabilities."""


class Logit(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Turn probabilities into logits, in a pipeline in front of any metalearner.

    Parameters
    ----------
    trim : float, default=1e-6
        Probabilities are first clipped to ``[trim, 1 - trim]``.
    """

    def __init__(self, trim: float = 1e-6) -> None:
        self.trim = trim

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Record the columns of `X`."""
        if not 0 < self.trim < 0.5:
            raise ValueError(f"trim must be between 0 and 0.5, got {self.trim!r}.")
        validate_data(self, X)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The logit of each entry of `X`."""
        check_is_fitted(self)
        p = validate_data(self, X, dtype=float, reset=False)
        return special.logit(np.clip(p, self.trim, 1 - self.trim))


# For each name: its regressor, if it has one, and its classifier.
_BY_NAME: dict[str, tuple[type[_Regressor] | None, type[_Classifier]]] = {
    "nonnegative": (NonNegativeRegressor, NonNegativeClassifier),
    "linear": (LinearRegressor, LinearClassifier),
    "nnls": (NNLSRegressor, NNLSClassifier),
    "convex": (ConvexRegressor, ConvexClassifier),
    "nnloglik": (None, NNLogLikClassifier),
    "convex_loglik": (None, ConvexLogLikClassifier),
    "auc": (None, AUCClassifier),
    "best": (BestRegressor, BestClassifier),
    "mean": (MeanRegressor, MeanClassifier),
}
