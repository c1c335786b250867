"""The four public estimators."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags

from dasksemble import _engine
from dasksemble._core.ensemble import Ensemble, Subsemble
from dasksemble._core.outcomes import Classes, Continuous
from dasksemble._core.stored import upgraded
from dasksemble._data.collections import by_rows, is_lazy
from dasksemble._html import ensemble_view, unfitted_view
from dasksemble._learners.fitting import check_can_fit
from dasksemble._learners.naming import named_learners
from dasksemble._planning.parameters import check_final_estimator
from dasksemble._prediction.predictor import Predictor, predictor_of
from dasksemble._prediction.scoring import score
from dasksemble._stacking.level_one import level_one_columns
from dasksemble._stacking.metalearner import fit_metalearner
from dasksemble.leafwise import Leafwise
from dasksemble.metalearners import NAMED_METALEARNERS


class _WithOutput(TransformerMixin):
    def transform(self, X: Any) -> Any:  # scikit-learn wraps this one for set_output
        return self._predictor()("transform", X)


@dataclass(eq=False, repr=False)
class _Stack(_WithOutput, Ensemble, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    def _fit(self, X: Any, **arguments: Any) -> Self:
        fitted = _engine.fit(self, X, arguments)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(fitted)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _predictor(self) -> Predictor:
        self._check_fitted()
        return predictor_of(self)

    def predict(self, X: Any) -> Any:
        """Predict a value or a class for each row.

        Parameters
        ----------
        X : array, sparse matrix, frame or Dask collection of shape (n_samples, n_features)
            A frame's columns are matched by name, and extra ones are ignored.

        Returns
        -------
        ndarray of shape (n_samples,), or for Dask input a lazy Series or array.
        """
        return self._predictor()("predict", X)

    def transform(self, X: Any) -> Any:
        """The final models' predictions, in the columns of ``level_one_``; lazy for Dask input."""
        X = by_rows(X)
        return self._predictor()("transform", X) if is_lazy(X) else super().transform(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for a regressor, accuracy for a classifier. Takes the same inputs as `fit`."""
        return score(self._predictor(), X, y, sample_weight)

    def summary(self) -> pd.DataFrame:
        """One row per model.

        The columns are its learner and subset, the rows that the final model trained on, its
        risk and weight, the seconds that all its fits took, and the basis of its risk.
        """
        self._check_fitted()
        table = self._fitted["models"].drop(columns="pool")
        table.insert(3, "risk", self.cv_risk_)
        table.insert(4, "weight", getattr(self, "weights_", np.nan))
        return table

    def _copy(self) -> Self:
        self._check_fitted()
        new = copy.copy(self)
        new.estimators_ = list(self.estimators_)
        return new

    def restack(self, final_estimator: Any) -> Self:
        """A new ensemble with the same models and another metalearner. No learner is refitted."""
        new = self._copy()
        if self._fitted["passthrough"]:
            raise ValueError(
                "A fitted ensemble keeps no features to pass through. Call fit again with the "
                "other final_estimator; with checkpoint=, no learner is refitted."
            )
        classes = getattr(self, "classes_", None)
        check_final_estimator(final_estimator, classes is not None, False)
        outcome = Continuous() if classes is None else Classes.of(classes)
        if isinstance(final_estimator, str):
            kind = NAMED_METALEARNERS[outcome.estimator_type][final_estimator]
            kind.check_problem(outcome, len(self.estimators_))
        else:
            weighted = "sample_weight" in self._fitted["targets"]
            check_can_fit("final_estimator", final_estimator, outcome, weighted)
        new.final_estimator = final_estimator
        for name in ("weights_", "intercept_"):
            new.__dict__.pop(name, None)
        tree = self.final_estimator_ if isinstance(self.final_estimator_, Leafwise) else None
        fit_metalearner(new, leafwise=tree)
        return new

    def prune(self) -> Self:
        """A new ensemble with the same predictions, without the models that have no weight."""
        new = self._copy()
        if not hasattr(self, "weights_"):
            raise ValueError(
                'prune needs weights_, from one named metalearner. Try .restack("nonnegative").'
            )
        keep = self.weights_.to_numpy() != 0
        keep[self.cv_risk_.argmin()] |= not keep.any()
        models, numbers = self._fitted["models"][keep], np.flatnonzero(keep)
        present = [self._fitted["present"][m] for m in numbers]
        new._fitted = self._fitted | {"models": models, "present": present}
        new.estimators_ = [self.estimators_[m] for m in numbers]
        columns = level_one_columns(list(models.index), getattr(self, "classes_", None))
        new.level_one_ = self.level_one_[columns].copy()
        new.cv_risk_, new.weights_ = self.cv_risk_[keep], self.weights_[keep]
        new.final_estimator_ = self.final_estimator_.restricted_to(keep)
        return new

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` returns."""
        self._check_fitted()
        if input_features is not None:
            if len(input_features) != getattr(self, "n_features_in_", 1):
                raise ValueError("input_features should have length equal to number of features.")
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array(self.level_one_.columns, dtype=object)

    def _learners(self) -> list[tuple[str, Any]]:
        pairs = named_learners(self.estimators)
        return pairs if all(hasattr(learner, "get_params") for _, learner in pairs) else []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, also each learner by name, and ``name__parameter``."""
        params = super().get_params(deep)
        for name, learner in self._learners() if deep else ():
            if not isinstance(learner, type):
                params[name] = learner
                params.update({f"{name}__{k}": v for k, v in learner.get_params().items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A learner's name replaces it, and ``name__parameter`` reaches it."""
        self.estimators = params.pop("estimators", self.estimators)
        pairs = self._learners()
        if any(name in params for name, _ in pairs):
            self.estimators = [(name, params.pop(name, learner)) for name, learner in pairs]
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        learners = [each for _, each in self._learners() if not isinstance(each, type)]
        inputs = [get_tags(e).input_tags for e in learners if hasattr(e, "__sklearn_tags__")]
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        return tags

    def _repr_html_(self) -> str:
        return ensemble_view(self) if self.__sklearn_is_fitted__() else unfitted_view(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if get_config()["display"] == "diagram" else {}
        return {"text/plain": repr(self), **html}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(upgraded(state))


@dataclass(eq=False, repr=False, kw_only=True)
class _Regressor(RegressorMixin, _Stack):
    clip: bool = False

    score = _Stack.score


class _Classifier(ClassifierMixin, _Stack):
    score = _Stack.score

    def predict_proba(self, X: Any) -> Any:
        """Probabilities of shape (n_samples, n_classes), in the order of ``classes_``.

        For Dask input, a lazy DataFrame or array.
        """
        return self._predictor()("probabilities", X)


@dataclass(eq=False, repr=False, kw_only=True)
class _Subsemble(_Stack, Subsemble):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        subset: Any = None,
        fold: Any = None,
    ) -> Self:
        """Fit each learner on each subset, then the metalearner on level one.

        Every argument after `X` is one value per row, or the name of a column of `X`, which is
        then not a feature.

        Parameters
        ----------
        X : array, sparse matrix, frame or Dask collection of shape (n_samples, n_features)
        y : the target.
        sample_weight : weights for the learners, the metalearner and the risks.
        groups : labels of rows that must stay on one side of every split.
        subset : labels that override ``subsets``. Subsets are ordered by sorted label.
        fold : labels that override ``cv``.
        """
        labels = {"groups": groups, "subset": subset, "fold": fold}
        return self._fit(X, y=y, sample_weight=sample_weight, **labels)


@dataclass(eq=False, repr=False)
class SubsembleRegressor(_Regressor, _Subsemble):
    """Fit regressors on disjoint subsets of the rows, and learn how to combine them.

    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> X, y = make_regression(1000, 5, random_state=0)
    >>> SubsembleRegressor(Ridge(), subsets=4, cv=5, random_state=0).fit(X, y).level_one_.shape
    (1000, 4)
    """


@dataclass(eq=False, repr=False)
class SubsembleClassifier(_Classifier, _Subsemble):
    """Fit classifiers on disjoint, stratified subsets of the rows, and learn how to combine them.

    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> SubsembleClassifier(GaussianNB(), random_state=0).fit(X, y).predict_proba(X).shape
    (150, 3)
    """


class _SuperLearner(_Stack):
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, fold: Any = None
    ) -> Self:
        """Cross-validate each learner, then fit the metalearner on level one.

        Every argument after `X` is one value per row, or the name of a column of `X`, which is
        then not a feature.

        Parameters
        ----------
        X : array, sparse matrix, frame or Dask collection of shape (n_samples, n_features)
        y : the target.
        sample_weight : weights for the learners, the metalearner and the risks.
        groups : labels of rows that must stay on one side of every split.
        fold : labels that override ``cv``.
        """
        return self._fit(X, y=y, sample_weight=sample_weight, groups=groups, fold=fold)


@dataclass(eq=False, repr=False)
class SuperLearnerRegressor(_Regressor, _SuperLearner):
    """Stack regressors, each fitted on all rows. A Subsemble can be one of them.

    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> model = SuperLearnerRegressor([("ridge", Ridge()), ("knn", KNeighborsRegressor())])
    >>> list(model.fit(*load_diabetes(return_X_y=True)).weights_.index)
    ['ridge', 'knn']
    """


@dataclass(eq=False, repr=False)
class SuperLearnerClassifier(_Classifier, _SuperLearner):
    """Stack classifiers, each fitted on all rows. A Subsemble can be one of them.

    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> model = SuperLearnerClassifier([GaussianNB(), DecisionTreeClassifier()])
    >>> model.fit(*load_iris(return_X_y=True)).level_one_.shape
    (150, 6)
    """


_SHARED_DOC = """Parameters
    ----------
    estimators : estimator, list of estimators or of (name, estimator) pairs, default=None
        The learners. None is the built-in library.
    final_estimator : str or estimator, default="nonnegative"
        The metalearner: "nonnegative", "linear", "nnls", "convex", "best" or "mean"; for
        classifiers also "nnloglik", "convex_loglik" or "auc"; or any scikit-learn estimator.
    cv : "auto", int, float or splitter, default="auto"
        A number of folds, the share of one holdout, or a splitter whose test sets are
        disjoint. "auto" is 10 folds on small data, then fewer, and a holdout from 100,000 rows.
    level_one_rows : "auto", int or None, default="auto"
        The most rows that the metalearner trains on. "auto" is 100,000, or more for a rare class.
    passthrough : bool, default=False
        Also hand the features to a scikit-learn metalearner.
    on_error : {"raise", "drop"}, default="raise"
        Whether a failing model stops the fit, or is left out with a warning.
    checkpoint : path or fsspec URL, default=None
        A folder of finished fits, from which a repeated call resumes.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and every learner whose own ``random_state`` is None.
    verbose : "auto" or bool, default="auto"
        "auto" shows a progress bar on a terminal or in a notebook, after two seconds.
    subsets : "auto", int, tuple of int, "partitions", "supervised" or clusterer, default="auto"
        Subsemble only. How rows fall into subsets.
    assignment : {"crossprod", "divisor"}, default="crossprod"
        Subsemble only. Each learner on each subset, or learner ``j mod L`` on subset ``j``.
    clip : bool, default=False
        Regressors only. Truncate all predictions to the training range of y.

    Attributes
    ----------
    level_one_ : DataFrame of shape (n_level_one_rows, n_columns)
        Held-out predictions, indexed by row position. One column per model, or for more than
        two classes one per model and class.
    weights_ : Series of shape (n_models,)
        With ``intercept_``, for a named metalearner.
    cv_risk_ : Series of shape (n_models,)
        Each model's mean squared error or log loss on level one.
    estimators_ : list
        The final models, in column order.
    final_estimator_ : estimator
        The fitted metalearner.
    column_kinds_, column_notes_ : dict
        With the built-in library: how each column was read, and for some columns what was
        dropped or read as missing.
    n_subsets_, classes_, n_features_in_, feature_names_in_
        As in scikit-learn."""

for _public in (
    SubsembleRegressor,
    SubsembleClassifier,
    SuperLearnerRegressor,
    SuperLearnerClassifier,
):
    _public.__doc__ = (_public.__doc__ or "").replace("{parameters}", _SHARED_DOC)
