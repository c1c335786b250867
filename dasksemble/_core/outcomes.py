"""What differs between regression and classification, so that other code seldom has to ask.

An outcome's class says how y is read. An instance is made once y has been counted, and also
says what a prediction looks like:

================  ====================================  ==================
Outcome           A row's prediction                    ``shape``
================  ====================================  ==================
`Continuous`      a number                              ``()``
`TwoClasses`      the probability of the second class   ``()``
`Classes`         the probability of each class         ``(n_classes,)``
================  ====================================  ==================
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble._core import limits
from dasksemble._core.checks import as_numbers
from dasksemble._core.losses import (
    BrierScore,
    LogisticLoss,
    LogLoss,
    Loss,
    SoftmaxLoss,
    SquaredError,
)
from dasksemble._core.regression_losses import LOSS_NAMES, regression_loss
from dasksemble._core.rows import Rows
from dasksemble._core.tally import CrossTable
from dasksemble._core.types import Bounds, Columns, Estimator, Splitter

_MOST_INDICATORS = 8


class Outcome(ABC):
    """What y is."""

    estimator_type: ClassVar[str]  # scikit-learn's tag for the learners that suit it
    prediction_method: ClassVar[str]  # the method that models predict with
    learner_methods: ClassVar[tuple[str, ...]]  # a learner needs one of these
    numeric_columns: ClassVar[tuple[str, ...]]  # the per-row arguments that must hold numbers
    loss_names: ClassVar[tuple[str, ...]]  # the losses that can measure its predictions
    other_metrics: ClassVar[tuple[str, ...]] = ()  # what `cross_validate` offers beside losses
    loss_name: str  # the ensemble's own

    # Reading y

    @classmethod
    def numbers_in(cls, columns: Columns, sources: Mapping[str, Hashable] | None = None) -> Columns:
        """The numeric columns as floats. `sources` names, for errors, any that came from X."""
        return {
            name: as_numbers(values, name, (sources or {}).get(name))
            for name, values in columns.items()
            if name in cls.numeric_columns
        }

    @classmethod
    @abstractmethod
    def strata(cls, y: np.ndarray) -> Columns:
        """The columns that subsets and folds are stratified by."""

    @classmethod
    @abstractmethod
    def checked_range(cls, y: np.ndarray) -> Bounds | None:
        """Refuse values of y that are of the wrong kind. Returns their range, if they have one."""

    @classmethod
    @abstractmethod
    def from_counts(cls, strata: CrossTable, groups: CrossTable | None) -> Outcome:
        """The outcome, once all rows have been counted. Refuses a y that can't be learned."""

    # Training

    @classmethod
    @abstractmethod
    def splitter(cls, n_folds: int, seed: int) -> Splitter:
        """scikit-learn's usual shuffled folds for this kind of y."""

    @classmethod
    @abstractmethod
    def group_splitter(cls, n_folds: int) -> Splitter:
        """The same for folds that keep groups whole."""

    @abstractmethod
    def as_given(self, y: np.ndarray) -> np.ndarray:
        """The y of labelled rows in the user's own terms."""

    @abstractmethod
    def as_labelled(self, y: np.ndarray) -> np.ndarray:
        """The reverse of `as_given`, for new rows."""

    @abstractmethod
    def informative_rows(self, y: np.ndarray) -> int:
        """How many of these rows a model can learn from."""

    @abstractmethod
    def check_level_one(self, n_rows: int, class_shares: np.ndarray) -> None:
        """Refuse a level one that is too small to learn from."""

    @abstractmethod
    def fit_tree(self, rows: Rows, **params: object) -> Estimator:
        """A decision tree with these parameters, of which only the splits are wanted."""

    @abstractmethod
    def as_numbers(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """A few columns of numbers that stand for y in choosing regions, the most telling first.

        Rows with no weight have no effect on the others' values.
        """

    def weighted_sum(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Divided by the total weight, this is the best constant prediction."""
        return np.asarray(weight @ y)

    # Predictions

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return ()

    @property
    def width(self) -> int:
        """The columns of level one that each model has."""
        return math.prod(self.shape)

    def column_names(self, models: Sequence[str]) -> list[str]:
        """The names of the level-one columns of these models."""
        return list(models)

    def column_index(self, models: Sequence[str]) -> pd.Index:
        """The same columns as an index that can select by model."""
        return pd.Index(models)

    def by_model(self, matrix: np.ndarray) -> np.ndarray:
        """Level-one columns as rows x models, or as rows x models x classes."""
        return matrix.reshape(len(matrix), matrix.shape[1] // self.width, *self.shape)

    @abstractmethod
    def from_output(self, output: np.ndarray, class_codes: np.ndarray | None) -> np.ndarray:
        """Predictions, from what `prediction_method` returned.

        `class_codes` gives the class of each column, since a classifier may not have met all.
        """

    def from_linear_score(self, score: np.ndarray) -> np.ndarray:
        """The predictions of a linear model, from its scores with the rows on the last axis."""
        return score

    def as_output(self, prediction: np.ndarray) -> np.ndarray:
        """What `prediction_method` returns for these predictions."""
        return prediction

    @abstractmethod
    def decide(self, prediction: np.ndarray) -> np.ndarray:
        """What ``predict`` returns for these predictions."""

    @property
    @abstractmethod
    def class_codes(self) -> np.ndarray | None:
        """The `class_codes` of a model that has met every class."""

    def within(self, bounds: Bounds | None) -> Outcome:
        """This outcome, with predictions that `clip` keeps within the bounds."""
        return self

    def clip(self, prediction: np.ndarray) -> np.ndarray:
        return prediction

    def without_certainty(self, prediction: np.ndarray, n_rows: int) -> np.ndarray:
        """A model that has met a class in none of its `n_rows` can't rule that class out."""
        return prediction

    @property
    def is_unbounded(self) -> bool:
        """Whether a linear model's score is its prediction, with no link and no clipping."""
        return False

    # Risks and scores

    @property
    def loss(self) -> Loss:
        """The loss behind ``cv_risk_`` and the default metalearner."""
        return self.loss_called(self.loss_name)

    @abstractmethod
    def loss_called(self, name: str) -> Loss:
        """One of `loss_names`."""

    def check_y_range(self, y_range: Bounds | None, loss_name: str) -> None:
        """Refuse a y that this loss can't take."""
        if y_range is not None:
            self.loss_called(loss_name).check_range(y_range, loss_name)

    @property
    @abstractmethod
    def risk_description(self) -> str:
        """That loss in words."""

    def require_two_classes(self, what: str, fix: str) -> None:
        raise ValueError(f"{what} needs two classes. {fix}")

    @abstractmethod
    def score_sums(self, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[float]:
        """What `score` needs to know of one chunk, given what ``predict`` returned for it."""

    @abstractmethod
    def score(self, sums: np.ndarray) -> float:
        """scikit-learn's default score, from one row of `score_sums` for each chunk."""


@dataclass(frozen=True)
class Continuous(Outcome):
    """y holds numbers."""

    bounds: Bounds | None = None
    loss_name: str = "squared_error"
    quantile: float | None = None

    estimator_type = "regressor"
    prediction_method = "predict"
    learner_methods = ("predict",)
    numeric_columns = ("y", "sample_weight")
    loss_names = LOSS_NAMES

    @classmethod
    def strata(cls, y: np.ndarray) -> Columns:
        return {}

    @classmethod
    def checked_range(cls, y: np.ndarray) -> Bounds:
        return float(y.min()), float(y.max())

    @classmethod
    def from_counts(cls, strata: CrossTable, groups: CrossTable | None) -> Outcome:
        return cls()

    @classmethod
    def splitter(cls, n_folds: int, seed: int) -> Splitter:
        return KFold(n_folds, shuffle=True, random_state=seed)

    @classmethod
    def group_splitter(cls, n_folds: int) -> Splitter:
        return GroupKFold(n_folds)

    def as_given(self, y: np.ndarray) -> np.ndarray:
        return y

    def as_labelled(self, y: np.ndarray) -> np.ndarray:
        return y

    def informative_rows(self, y: np.ndarray) -> int:
        return len(y)

    def check_level_one(self, n_rows: int, class_shares: np.ndarray) -> None:
        """Any row will do."""

    def fit_tree(self, rows: Rows, **params: object) -> Estimator:
        y = rows.y
        if 0 < y.std() < 1e-3 * max(abs(y.mean()), 1):
            y = (y - y.mean()) / y.std()  # or the tree's sums of squares would lose their digits
        return DecisionTreeRegressor(**params).fit(rows.X, y, rows.weight)

    def as_numbers(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """y in standard units, with its outliers drawn in."""
        clipped = np.clip(y, *np.quantile(y[weight > 0], [0.001, 0.999]))
        counted = clipped[weight > 0]
        return ((clipped - counted.mean()) / (counted.std() or 1))[:, None]

    def from_output(self, output: np.ndarray, class_codes: np.ndarray | None) -> np.ndarray:
        return output.astype(float, copy=False).reshape(-1)

    def decide(self, prediction: np.ndarray) -> np.ndarray:
        return prediction

    @property
    def class_codes(self) -> None:
        return None

    def within(self, bounds: Bounds | None) -> Outcome:
        return replace(self, bounds=bounds)

    def clip(self, prediction: np.ndarray) -> np.ndarray:
        """Infinity becomes NaN, so that it still shows as a fault."""
        if self.bounds is None:
            return prediction
        return np.where(np.isfinite(prediction), np.clip(prediction, *self.bounds), np.nan)

    @property
    def is_unbounded(self) -> bool:
        return self.bounds is None

    def loss_called(self, name: str) -> Loss:
        if name == "quantile" and self.quantile is None:
            raise ValueError('loss="quantile" needs an ensemble that has a quantile. Set its own.')
        return regression_loss(name, self.quantile if name == "quantile" else None)

    @property
    def risk_description(self) -> str:
        return self.loss.description

    def score_sums(self, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[float]:
        mean = np.average(y, weights=weight)
        return [weight.sum(), weight @ np.square(y - predicted), mean, weight @ np.square(y - mean)]

    def score(self, sums: np.ndarray) -> float:
        """R². For a constant y it is 1 if every prediction is right, and otherwise 0."""
        weight, error, mean, scatter = sums.T
        between_chunks = weight @ np.square(mean - np.average(mean, weights=weight))
        total_scatter = scatter.sum() + between_chunks
        if total_scatter == 0:
            return 0.0 if error.any() else 1.0
        return float(1 - error.sum() / total_scatter)


@dataclass(frozen=True, eq=False)
class Classes(Outcome):
    """y holds labels. Labelled rows hold each label's code: its position in `labels`."""

    labels: np.ndarray

    estimator_type = "classifier"
    prediction_method = "predict_proba"
    learner_methods = ("predict_proba", "decision_function")
    numeric_columns = ("sample_weight",)
    log_loss: ClassVar[LogLoss] = SoftmaxLoss()
    brier_score: ClassVar[Loss] = BrierScore()
    loss_names = ("log_loss", "brier", "squared_error")
    loss_name = "log_loss"
    other_metrics = ("auc",)

    @staticmethod
    def of(labels: np.ndarray) -> Classes:
        """The outcome that has these sorted labels."""
        return TwoClasses(labels) if len(labels) == 2 else Classes(labels)

    @classmethod
    def strata(cls, y: np.ndarray) -> Columns:
        return {"y": y}

    @classmethod
    def checked_range(cls, y: np.ndarray) -> None:
        has_fractions = y.dtype.kind == "f" and (y % 1).any()
        if has_fractions or y.dtype.kind == "c":
            raise ValueError(
                "Unknown label type: continuous. y holds fractions; use a regressor, or pass "
                "labels."
            )

    @classmethod
    def from_counts(cls, strata: CrossTable, groups: CrossTable | None) -> Outcome:
        labels = strata.levels["y"]
        limits.check(len(labels), limits.CLASSES, "classes", "Merge some, or use a regressor.")
        if labels.dtype == object:
            is_text = [isinstance(label, str) for label in labels]
            if any(is_text) and not all(is_text):
                raise ValueError("y mixes strings and numbers. Convert the labels to one type.")
            if not any(is_text):
                labels = np.array(labels.tolist())
            if labels.ndim != 1:
                raise ValueError("y holds tuples or lists. Give each row one string or number.")
        if groups is not None and len(labels) == 2:
            _require_two_groups_per_class(labels, groups)
        return cls.of(labels)

    @classmethod
    def splitter(cls, n_folds: int, seed: int) -> Splitter:
        return StratifiedKFold(n_folds, shuffle=True, random_state=seed)

    @classmethod
    def group_splitter(cls, n_folds: int) -> Splitter:
        return StratifiedGroupKFold(n_folds)

    def as_given(self, y: np.ndarray) -> np.ndarray:
        return self.labels[y]

    def as_labelled(self, y: np.ndarray) -> np.ndarray:
        codes = pd.Index(self.labels.astype(object)).get_indexer(y.astype(object))
        if (codes < 0).any():
            raise ValueError(
                f"y has labels such as {y[codes < 0][0]}, but the classes are {self.labels}. "
                "Convert the labels, or leave those rows out."
            )
        return codes

    def informative_rows(self, y: np.ndarray) -> int:
        """Those outside the commonest class."""
        return len(y) - int(np.bincount(y).max(initial=0))

    def check_level_one(self, n_rows: int, class_shares: np.ndarray) -> None:
        outside_commonest_class = n_rows * (1 - class_shares.max())
        if outside_commonest_class < 1 - 1e-9:
            raise ValueError(
                f"Level one would have {n_rows:,} rows, too few to hold a second class. Raise "
                "level_one_rows or the share in cv, or add rows of the rare class."
            )

    def fit_tree(self, rows: Rows, **params: object) -> Estimator:
        return DecisionTreeClassifier(**params).fit(rows.X, rows.y, rows.weight)

    def as_numbers(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Indicators of the commonest classes."""
        by_weight = np.argsort(-np.bincount(y, weight, len(self.labels)), kind="stable")
        return (y[:, None] == by_weight[: min(self.width, _MOST_INDICATORS)]).astype(float)

    def weighted_sum(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.bincount(y, weight, len(self.labels))

    def without_certainty(self, prediction: np.ndarray, n_rows: int) -> np.ndarray:
        """The classes that have no probability share that of half a row."""
        is_ruled_out = prediction == 0
        if not is_ruled_out.any():
            return prediction
        n_ruled_out = is_ruled_out.sum(axis=1, keepdims=True)
        doubt = np.where(n_ruled_out, 0.5 / (n_rows + 1), 0)
        return np.where(is_ruled_out, doubt / np.maximum(n_ruled_out, 1), prediction * (1 - doubt))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.labels),)

    def column_names(self, models: Sequence[str]) -> list[str]:
        return [f"{model}:{label}" for model in models for label in self.labels]

    def column_index(self, models: Sequence[str]) -> pd.Index:
        return pd.MultiIndex.from_product([models, self.labels])

    def from_output(self, output: np.ndarray, class_codes: np.ndarray | None) -> np.ndarray:
        output = _one_column_per_class(output, class_codes)
        full = np.zeros((len(output), len(self.labels)))
        full[:, class_codes] = output
        return full / full.sum(axis=1, keepdims=True)  # single-precision learners are slightly off

    def from_linear_score(self, score: np.ndarray) -> np.ndarray:
        return self.log_loss.inverse_link(score.T)

    def decide(self, prediction: np.ndarray) -> np.ndarray:
        return self.labels[prediction.argmax(axis=1)]

    @property
    def class_codes(self) -> np.ndarray:
        return np.arange(len(self.labels))

    def loss_called(self, name: str) -> Loss:
        return self.log_loss if name == "log_loss" else self.brier_score

    @property
    def risk_description(self) -> str:
        return f"log loss, {len(self.labels)} classes"

    def score_sums(self, predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[float]:
        if isinstance(predicted[0], str) != isinstance(y[0], str):
            raise ValueError(f"y has labels such as {y[0]}, but the classes are {self.labels}.")
        return [weight.sum(), weight @ (predicted != y)]

    def score(self, sums: np.ndarray) -> float:
        """Accuracy."""
        weight, wrong = sums.T
        return float(1 - wrong.sum() / weight.sum())


class TwoClasses(Classes):
    """y holds two labels, so one probability says it all."""

    log_loss = LogisticLoss()
    brier_score = SquaredError()

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def column_names(self, models: Sequence[str]) -> list[str]:
        return list(models)

    def column_index(self, models: Sequence[str]) -> pd.Index:
        return pd.Index(models)

    def from_output(self, output: np.ndarray, class_codes: np.ndarray | None) -> np.ndarray:
        output = _one_column_per_class(output, class_codes)
        assert class_codes is not None
        has_met_second = class_codes[-1] == 1
        return output[:, -1].astype(float) if has_met_second else np.zeros(len(output))

    def as_output(self, prediction: np.ndarray) -> np.ndarray:
        return np.column_stack([1 - prediction, prediction])

    def decide(self, prediction: np.ndarray) -> np.ndarray:
        codes = (prediction > 0.5).view(np.uint8)
        return self.labels[codes]

    def weighted_sum(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return super().weighted_sum(y, weight)[1]

    def without_certainty(self, prediction: np.ndarray, n_rows: int) -> np.ndarray:
        doubt = 0.5 / (n_rows + 1)
        return np.select([prediction == 0, prediction == 1], [doubt, 1 - doubt], prediction)

    def require_two_classes(self, what: str, fix: str) -> None:
        """There are two."""


def outcome_type_of(estimator: Estimator) -> type[Outcome]:
    """The kind of y that an estimator takes."""
    return Classes if is_classifier(estimator) else Continuous


def outcome_from_dict(stored: Mapping[str, Any]) -> Outcome:
    """The outcome that ``dataclasses.asdict`` turned into plain values."""
    return Classes.of(**stored) if "labels" in stored else Continuous(**stored)


def widest(ranges: Iterable[Bounds | None]) -> Bounds | None:
    """The range that spans all those that are not None."""
    known = [each for each in ranges if each is not None]
    if not known:
        return None
    return min(low for low, _ in known), max(high for _, high in known)


def _one_column_per_class(output: np.ndarray, class_codes: np.ndarray | None) -> np.ndarray:
    """Some learners, such as pyGAM's, give only the probability of the second of two classes."""
    assert class_codes is not None
    if output.ndim == 1 and len(class_codes) == 2:
        return np.column_stack([1 - output, output])
    if output.shape[1:] != class_codes.shape:
        raise ValueError(f"predict_proba gave shape {output.shape} for {len(class_codes)} classes")
    return output


def _require_two_groups_per_class(labels: np.ndarray, groups: CrossTable) -> None:
    for code, label in enumerate(labels.tolist()):
        own_groups = np.unique(groups.codes["groups"][groups.class_codes == code])
        if len(own_groups) == 1:
            (name,) = groups.levels["groups"][own_groups].tolist()
            raise ValueError(
                f"All rows of the class {label!r} are in one group, {name!r}, so no model can "
                "both learn that class and be validated on it. Use finer groups, or add data."
            )
