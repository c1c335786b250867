"""The named metalearners, as scikit-learn estimators.

Each is fitted on a level-one matrix and learns ``weights_``, one per model, and ``intercept_``.
For two classes the matrix has one column per model, the probability of the second class. For
more it has one column per model and class, a model's classes side by side.
"""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import (
    BaseEstimator,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dasksemble._core import limits
from dasksemble._core.losses import Loss
from dasksemble._core.most_probable import MostProbableClass
from dasksemble._core.outcomes import Classes, Continuous, Outcome
from dasksemble._core.regression_losses import Likelihood, regression_loss
from dasksemble._core.rows import Rows
from dasksemble._core.stored import Stored, upgraded_nonnegative
from dasksemble._solvers.auc_search import auc_weights
from dasksemble._solvers.least_squares import LeastSquares
from dasksemble._solvers.logistic import logistic_coefficients
from dasksemble._solvers.objective import Objective
from dasksemble._solvers.problem import Solution, weighted_sum
from dasksemble._solvers.shrinkage import (
    toward_constant,
    toward_equal_weights,
    toward_pool_means,
    without_idle_models,
)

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

_R_TRIM = 0.001  # the floor for probabilities in R's SuperLearner
_NEVER = -1e3  # the score of a class that gets no probability


class WeightedMetalearner(BaseEstimator):
    """The base of all named metalearners: one weight per model, and an intercept.

    The prediction is ``inverse_link(intercept_ + the sum of each model's term)``, so an ensemble
    can add up one model at a time, and skip those that have no weight.
    """

    weights_: np.ndarray
    intercept_: np.ndarray | float

    can_be_shrunk = True  # whether an average of two of its solutions is one too

    @property
    def solution(self) -> Solution:
        """The coefficients, model by model, and the intercept."""
        return Solution(self.weights_, self.intercept_)

    def with_solution(self, solution: Solution) -> Self:
        """A copy with another `solution` for the same models."""
        new = copy.copy(self)
        new.weights_, intercept = solution
        new.intercept_ = intercept if np.ndim(intercept) else float(intercept)
        return new

    def with_limits_of(self, other: WeightedMetalearner) -> Self:
        """A copy whose link lets predictions come as near to their range's end as either does."""
        new = copy.copy(self)
        for name in {"trim_", "floor_"} & vars(self).keys():
            setattr(new, name, min(getattr(self, name), getattr(other, name)))
        return new

    def term(self, model: int, predictions: np.ndarray) -> np.ndarray:
        """What the model with this number adds to the score."""
        return self.weights_[model] * self._loss().link(predictions)

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        """The prediction that a score stands for."""
        return self._loss().inverse_link(score)

    def has_link(self) -> bool:
        """Whether models are added up on another scale than that of their predictions."""
        return self._loss().has_link

    def restricted_to(self, keep: np.ndarray) -> Self:
        """A copy for only those models at which `keep` is true."""
        new = copy.copy(self)
        new.weights_ = self.weights_[keep]
        columns_per_model = self.n_features_in_ // len(keep)
        new.n_features_in_ = columns_per_model * len(new.weights_)
        return new

    def check_problem(self, outcome: Outcome, n_models: int) -> None:
        """Refuse, before any model is fitted, what this metalearner can't solve."""

    def fit_level_one(self, rows: Rows, outcome: Outcome) -> Self:
        """Fit on labelled rows of level one."""
        return self.fit(rows.X, outcome.as_given(rows.y), rows.weight)

    def _outcome(self) -> Outcome:
        raise NotImplementedError

    def _loss(self) -> Loss:
        """The loss that is minimised. Models are added up on the scale of its link."""
        return self._outcome().loss_called("squared_error")

    def _adapt_loss(self, y: np.ndarray, weight: np.ndarray) -> None:
        """Learn any attribute that `_loss` needs."""

    def _solve(self, objective: Objective) -> Solution:
        raise NotImplementedError

    def _fit(self, Z: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None) -> Self:
        weight = _checked_weights(sample_weight, len(y))
        self._adapt_loss(y, weight)
        loss = self._loss()
        self.weights_, intercept = self._solve(Objective(loss, loss.link(Z), y, weight))
        self.intercept_ = intercept if np.ndim(intercept) else float(intercept)
        return self


def _checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="weights")
    if weight.shape != (n_rows,) or weight.min() < 0 or not weight.any():
        raise ValueError("sample_weight needs one non-negative value per row, and not all zero.")
    return weight


class _Regressor(RegressorMixin, WeightedMetalearner):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the weights from level-one predictions `X`."""
        Z, target = validate_data(self, X, y, dtype=float, y_numeric=True)
        return self._fit(Z, target.astype(float, copy=False), sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Combine the models' predictions `X`."""
        check_is_fitted(self)
        Z = validate_data(self, X, dtype=float, reset=False)
        return self.inverse_link(self._loss().link(Z) @ self.weights_ + self.intercept_)

    def _outcome(self) -> Outcome:
        return Continuous()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # on anything other than predictions
        return tags


class _LeastSquaresRegressor(_Regressor):
    """Makes sense for squared error alone."""

    def check_problem(self, outcome: Outcome, n_models: int) -> None:
        if outcome.loss_name != "squared_error":
            raise ValueError(
                f'The metalearners "linear" and "nnls" minimise squared error, but the loss is '
                f'"{outcome.loss_name}". Use "nonnegative", "convex", "best" or "mean", or set '
                'loss="squared_error".'
            )


@dataclass(eq=False, repr=False, kw_only=True)
class _AnyLossRegressor(_Regressor):
    """Minimises its own loss. With none, that is the ensemble's, or else squared error."""

    loss: str | None = None
    quantile: float | None = None

    @property
    def _loss_name(self) -> str | None:
        return "quantile" if self.loss is None and self.quantile is not None else self.loss

    def check_problem(self, outcome: Outcome, n_models: int) -> None:
        if isinstance(outcome.loss, Likelihood) and self._loss_name not in (
            None,
            outcome.loss_name,
        ):
            raise ValueError(
                f'final_estimator has the loss "{self._loss_name}", which can predict outside the '
                f'range of the ensemble\'s "{outcome.loss_name}". Leave out its own loss.'
            )

    def fit_level_one(self, rows: Rows, outcome: Outcome) -> Self:
        if self._loss_name is None and outcome.loss_name != "squared_error":
            self.loss, self.quantile = outcome.loss_name, cast(Continuous, outcome).quantile
        return super().fit_level_one(rows, outcome)

    def _outcome(self) -> Outcome:
        return Continuous(loss_name=self._loss_name or "squared_error", quantile=self.quantile)

    def _adapt_loss(self, y: np.ndarray, weight: np.ndarray) -> None:
        loss = regression_loss(self._outcome().loss_name, self.quantile)
        if isinstance(loss, Likelihood):
            if np.ptp(y):  # a sample of rare counts may have only zeros
                loss.check_range((y.min(), y.max()), self._outcome().loss_name)
            self.floor_ = loss.adapted_to(y, weight).floor

    def _loss(self) -> Loss:
        loss = self._outcome().loss
        return replace(loss, floor=self.floor_) if isinstance(loss, Likelihood) else loss


class _AveragingRegressor(_AnyLossRegressor):
    """Averages the predictions themselves, whatever the link, and keeps the result in range."""

    def _loss(self) -> Loss:
        return self._outcome().loss_called("squared_error")

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        return super()._loss().limited(score)


class _Classifier(MostProbableClass, WeightedMetalearner):
    """Combines probabilities."""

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
        outcome = self._outcome()
        if Z.shape[1] % outcome.width:
            raise ValueError(
                f"X needs {outcome.width} columns per model, but has {Z.shape[1]} in all."
            )
        codes = np.searchsorted(self.classes_, present)[codes]
        return self._fit(outcome.by_model(Z), codes, sample_weight)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Combine the models' probabilities `X` into one column per class."""
        check_is_fitted(self)
        Z = validate_data(self, X, dtype=float, reset=False)
        prediction = self.inverse_link(self._sum_of_terms(Z) + self.intercept_)
        return self._outcome().as_output(prediction)

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        """A convex combination of probabilities can pass 0 or 1 by a rounding error."""
        return np.clip(score, 0, 1)

    def _sum_of_terms(self, Z: np.ndarray) -> np.ndarray:
        F = self._loss().link(self._outcome().by_model(Z))
        return weighted_sum(F, self.weights_)

    def fit_level_one(self, rows: Rows, outcome: Outcome) -> Self:
        self.classes = cast(Classes, outcome).labels  # level one may lack some of them
        return super().fit_level_one(rows, outcome)

    def _outcome(self) -> Classes:
        return Classes.of(self.classes_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on anything other than probabilities
        tags.classifier_tags.multi_class = self.classes is not None and np.size(self.classes) > 2
        return tags


class _OnLogits(_Classifier):
    """Minimises log loss. Combines logits, or for more than two classes log probabilities."""

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        return self._loss().inverse_link(score)

    def _adapt_loss(self, y: np.ndarray, weight: np.ndarray) -> None:
        self.trim_ = _R_TRIM

    def _loss(self) -> Loss:
        return self._outcome().log_loss.trimmed_at(self.trim_)


# Each of the next five classes is one way to choose weights, for any loss.


class _NonNegative(WeightedMetalearner):
    pools: ArrayLike | None
    cautious: bool
    prior_rows: float
    frugal: bool

    def _solve(self, objective: Objective) -> Solution:
        if self.pools is None:
            solve = partial(toward_equal_weights, prior_rows=self.prior_rows)
            solution = without_idle_models(objective, solve) if self.frugal else solve(objective)
        else:
            pools = np.asarray(self.pools)
            if len(pools) != objective.n_models:
                raise ValueError(
                    f"pools has {len(pools)} labels, but there are {objective.n_models} models."
                )
            solution = toward_pool_means(objective, pools)
        return toward_constant(objective, solution) if self.cautious else solution

    def restricted_to(self, keep: np.ndarray) -> Self:
        new = super().restricted_to(keep)
        if self.pools is not None:
            new.pools = np.asarray(self.pools)[keep].tolist()
        return new

    def __setstate__(self, state: Stored) -> None:
        super().__setstate__(upgraded_nonnegative(state))


class _Normalised(WeightedMetalearner):
    def _solve(self, objective: Objective) -> Solution:
        problem = objective.problem(intercept=False)
        weights = problem.nonnegative().weights
        return Solution(weights / weights.sum()) if weights.any() else problem.convex()


class _Convex(WeightedMetalearner):
    def _solve(self, objective: Objective) -> Solution:
        return objective.problem(intercept=False).convex()


class _Best(WeightedMetalearner):
    can_be_shrunk = False

    def _solve(self, objective: Objective) -> Solution:
        risks = self._outcome().loss.risks(objective.F, objective.y, objective.weight)
        weights = np.zeros(objective.n_models)
        weights[risks.argmin()] = 1
        return Solution(weights)


class _Mean(WeightedMetalearner):
    can_be_shrunk = False

    def _solve(self, objective: Objective) -> Solution:
        return Solution(np.full(objective.n_models, 1 / objective.n_models))


class NonNegativeRegressor(_NonNegative, _AnyLossRegressor):
    """``"nonnegative"``: the least loss with non-negative weights and a free intercept.

    For ``"poisson"`` and ``"gamma"`` it combines logarithms, and for ``"binomial"`` logits.

    Parameters
    ----------
    pools : array-like of shape (n_models,), default=None
        Models with the same label are shrunk toward a common weight, by an amount that is
        validated on the rows given, and those far worse than their pool get no weight.
    cautious : bool, default=False
        Also shrink toward the best constant, unless the models' skill is well beyond chance.
    prior_rows : float, default=0
        Without `pools`, shrink toward equal weights, about as this many more rows would that
        favoured them.
    frugal : bool, default=False
        Without `pools`, give no weight to the lightest models if they lower the risk by less than
        0.2%, so that predictions need not call them.
    loss : str, default=None
    quantile : float, default=None
        As for the ensembles. None is the loss of the ensemble that it is in, or squared error.
    """

    def __init__(
        self,
        pools: ArrayLike | None = None,
        cautious: bool = False,
        prior_rows: float = 0,
        frugal: bool = False,
        *,
        loss: str | None = None,
        quantile: float | None = None,
    ) -> None:
        super().__init__(loss=loss, quantile=quantile)
        self.pools = pools
        self.cautious = cautious
        self.prior_rows = prior_rows
        self.frugal = frugal


class NonNegativeClassifier(_NonNegative, _OnLogits):
    """``"nonnegative"``: log loss on logits, with non-negative weights and a free intercept.

    Probabilities are trimmed at a thousandth of the rarest class's share.

    Parameters
    ----------
    classes : array-like, default=None
        All labels. Every classifier in this module needs them for more than two classes.
    pools : array-like of shape (n_models,), default=None
    cautious : bool, default=False
    prior_rows : float, default=0
    frugal : bool, default=False
        As in `NonNegativeRegressor`.
    """

    def __init__(
        self,
        classes: ArrayLike | None = None,
        pools: ArrayLike | None = None,
        cautious: bool = False,
        prior_rows: float = 0,
        frugal: bool = False,
    ) -> None:
        self.classes = classes
        self.pools = pools
        self.cautious = cautious
        self.prior_rows = prior_rows
        self.frugal = frugal

    def _adapt_loss(self, y: np.ndarray, weight: np.ndarray) -> None:
        self.trim_ = self._outcome().log_loss.adapted_to(y, weight).trim


class LinearRegressor(_LeastSquaresRegressor):
    """``"linear"``: ordinary least squares, as in the Subsemble paper."""

    def _solve(self, objective: Objective) -> Solution:
        problem = LeastSquares(objective.F, objective.y, objective.weight, intercept=True)
        return problem.unconstrained()


class LinearClassifier(_Classifier):
    """``"linear"``: unpenalised logistic regression on probabilities, as in R's subsemble.

    For more than two classes, ``coef_`` has a matrix per model (its classes x the predicted
    classes), and a model's entry in ``weights_`` is the norm of its matrix.
    """

    def check_problem(self, outcome: Outcome, n_models: int) -> None:
        """It solves for all of its coefficients at once."""
        if outcome.width > 1:
            limits.check(
                n_models * outcome.width**2,
                limits.MULTINOMIAL_COEFFICIENTS,
                'coefficients (models x classes x classes) for final_estimator="linear"',
                'Use "nonnegative".',
            )

    def _solve(self, objective: Objective) -> Solution:
        Z = objective.F.reshape(len(objective.F), -1)
        coef, intercept = logistic_coefficients(Z, objective.y, objective.weight)
        n_classes = len(self.classes_)
        if n_classes == 2:
            self.coef_ = coef[:, 0]
            return Solution(self.coef_, intercept[0])

        # A class that level one lacks gets no probability.
        all_coef = np.zeros((Z.shape[1], n_classes))
        all_intercepts = np.full(n_classes, _NEVER)
        scored = np.unique(objective.y)
        if len(scored) == 2:  # a logistic regression scores the second class against the first
            all_intercepts[scored[0]] = 0
            scored = scored[1:]
        all_coef[:, scored] = coef
        all_intercepts[scored] = intercept
        self.coef_ = all_coef.reshape(-1, n_classes, n_classes)
        return Solution(np.linalg.norm(self.coef_, axis=(1, 2)), all_intercepts)

    @property
    def solution(self) -> Solution:
        return Solution(self.coef_, self.intercept_)

    def with_solution(self, solution: Solution) -> Self:
        coef = solution.weights
        weights = coef if coef.ndim == 1 else np.linalg.norm(coef, axis=(1, 2))
        new = super().with_solution(Solution(weights, solution.intercept))
        new.coef_ = coef
        return new

    def term(self, model: int, predictions: np.ndarray) -> np.ndarray:
        return np.dot(predictions, self.coef_[model])

    def inverse_link(self, score: np.ndarray) -> np.ndarray:
        return self._outcome().log_loss.inverse_link(score)

    def restricted_to(self, keep: np.ndarray) -> Self:
        new = super().restricted_to(keep)
        new.coef_ = self.coef_[keep]
        return new

    def _sum_of_terms(self, Z: np.ndarray) -> np.ndarray:
        return Z @ self.coef_.reshape(-1, *self._outcome().shape)


class NNLSRegressor(_Normalised, _LeastSquaresRegressor):
    """``"nnls"``: non-negative least squares with no intercept, then normalised to sum 1."""


class NNLSClassifier(_Normalised, _Classifier):
    """``"nnls"``: non-negative least squares on probabilities, then normalised to sum 1."""


class ConvexRegressor(_Convex, _AnyLossRegressor):
    """``"convex"``: the least loss on the simplex, on the same scale as ``"nonnegative"``."""


class ConvexClassifier(_Convex, _Classifier):
    """``"convex"``: the least-squares optimum on the simplex, on probabilities."""


class NNLogLikClassifier(_Normalised, _OnLogits):
    """``"nnloglik"``: non-negative log loss on logits trimmed at 0.001, then normalised."""


class ConvexLogLikClassifier(_Convex, _OnLogits):
    """``"convex_loglik"``: the log-loss optimum on the simplex, on logits trimmed at 0.001."""


class AUCClassifier(_Classifier):
    """``"auc"``: convex weights from a local search for the highest AUC; two classes only.

    The search starts from the best of the single models, their mean and the least-squares
    weights, and so never ends below any of them.
    """

    def check_problem(self, outcome: Outcome, n_models: int) -> None:
        outcome.require_two_classes('final_estimator="auc"', 'Use "nonnegative".')

    def _solve(self, objective: Objective) -> Solution:
        self.check_problem(self._outcome(), objective.n_models)
        return Solution(auc_weights(objective.F, objective.y, objective.weight))


class BestRegressor(_Best, _AveragingRegressor):
    """``"best"``: all weight on the model with the lowest loss."""


class BestClassifier(_Best, _Classifier):
    """``"best"``: all weight on the model with the lowest log loss."""


class MeanRegressor(_Mean, _AveragingRegressor):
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


# What ``final_estimator`` may name, for each type of ensemble.
NAMED_METALEARNERS: dict[str, dict[str, type[WeightedMetalearner]]] = {
    "regressor": {
        "nonnegative": NonNegativeRegressor,
        "linear": LinearRegressor,
        "nnls": NNLSRegressor,
        "convex": ConvexRegressor,
        "best": BestRegressor,
        "mean": MeanRegressor,
    },
    "classifier": {
        "nonnegative": NonNegativeClassifier,
        "linear": LinearClassifier,
        "nnls": NNLSClassifier,
        "convex": ConvexClassifier,
        "nnloglik": NNLogLikClassifier,
        "convex_loglik": ConvexLogLikClassifier,
        "auc": AUCClassifier,
        "best": BestClassifier,
        "mean": MeanClassifier,
    },
}
