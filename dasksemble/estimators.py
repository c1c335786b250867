"""The four public estimators."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch, Tags, get_tags

from dasksemble import _engine, _updates
from dasksemble._core.arrays import as_matrix
from dasksemble._core.checks import is_option
from dasksemble._core.ensemble import Ensemble, Entry, Subsemble
from dasksemble._core.inference import check_confidence
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Classes
from dasksemble._core.state import FittedState
from dasksemble._core.stored import (
    FITTED_ATTRIBUTES,
    Stored,
    from_stored,
    to_stored,
    upgraded_ensemble,
)
from dasksemble._core.types import Argument, Data, Estimator, LazyCollection
from dasksemble._data.collections import chunked_by_rows, is_lazy
from dasksemble._html import ensemble_view, unfitted_view
from dasksemble._learners.inspection import is_pygam
from dasksemble._learners.naming import DROP, named_entries
from dasksemble._learners.requests import warn_of_dropped
from dasksemble._prediction.batches import apply_predictor
from dasksemble._prediction.cache import are_same, predictor_of
from dasksemble._prediction.predictor import Predictor
from dasksemble._prediction.scoring import score
from dasksemble._stacking.revising import pruned, restacked
from dasksemble._summary import model_table, region_table
from dasksemble.metalearners import WeightedMetalearner

# An array for data in memory, and a lazy collection for Dask input.
type Output = np.ndarray | LazyCollection


class _WithOutput(TransformerMixin):
    """scikit-learn wraps this ``transform`` for ``set_output``, which would compute a lazy one."""

    def transform(self, X: Data) -> Output:
        return self._transform(X)


@dataclass(eq=False, repr=False)
class _Stack(_WithOutput, Ensemble, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """What the four estimators share. The work of ``fit`` is done by `_engine`."""

    def _fit(self, X: Data, **arguments: Argument) -> Self:
        state = _engine.fit(self, X, arguments)
        warn_of_dropped(state.errors, stacklevel=3)
        self._set_state(state)
        return self

    def _set_state(self, state: FittedState) -> None:
        """In one step, so that another thread predicts with the old state or the new."""
        kept = {name: each for name, each in vars(self).items() if name not in FITTED_ATTRIBUTES}
        self.__dict__ = kept | self._fitted_attributes(state) | {"_fitted": state}

    def _fitted_attributes(self, state: FittedState) -> dict[str, object]:
        level_one, metalearner = state.level_one, state.metalearner.estimator
        rows = pd.Index(level_one.targets["row"], name="row")
        models = pd.Index(level_one.model_names, name="model")
        named = dict(zip(level_one.model_names, state.estimators, strict=False))
        dropped = {name: DROP for name, entry in self._learners() if is_option(entry, DROP)}
        attributes = {
            "estimators_": list(state.estimators),
            "named_estimators_": Bunch(**named | dropped),
            "final_estimator_": metalearner,
            "level_one_": pd.DataFrame(
                level_one.predictions, rows, level_one.column_names, copy=False
            ),
            "cv_risk_": pd.Series([model.risk for model in level_one.models], models, name="risk"),
            "n_subsets_": len(state.blocks.subset_labels),
        }
        if isinstance(metalearner, WeightedMetalearner):
            attributes["weights_"] = pd.Series(metalearner.weights_, models, name="weight")
            attributes["intercept_"] = metalearner.intercept_
        if state.schema.width is not None:
            attributes["n_features_in_"] = state.schema.width
        if state.schema.names and all(isinstance(name, str) for name in state.schema.names):
            attributes["feature_names_in_"] = np.array(state.schema.names, dtype=object)
        if state.column_kinds:
            attributes["column_kinds_"] = state.column_kinds
            attributes["column_notes_"] = state.column_notes
        return attributes

    def _state(self) -> FittedState:
        """The fitted state, with any model that the user has put in the place of ours."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        attributes = vars(self)  # read once, since another thread may be updating
        state, estimators = attributes["_fitted"], attributes["estimators_"]
        final = attributes["final_estimator_"]
        if final is state.metalearner.estimator and are_same(estimators, state.estimators):
            return state
        metalearner = Model(final, state.metalearner.class_codes)
        return replace(state, estimators=list(estimators), metalearner=metalearner)

    def _with_state(self, state: FittedState) -> Self:
        new = copy.copy(self)
        new._set_state(state)
        return new

    def _predictor(self) -> Predictor:
        return predictor_of(self, self._state())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def predict(self, X: Data) -> Output:
        """Predict a value or a class for each row.

        Parameters
        ----------
        X : array, sparse matrix, frame or Dask collection of shape (n_samples, n_features)
            A frame's columns are matched by name, and extra ones are ignored. A list of dicts
            counts as a frame.

        Returns
        -------
        ndarray of shape (n_samples,), or for Dask input a lazy Series or array.
        """
        return apply_predictor(self._predictor(), "predict", X)

    def transform(self, X: Data) -> Output:
        """The final models' predictions, in the columns of ``level_one_``; lazy for Dask input.

        With ``passthrough=True`` and the default metalearner, the features follow. If some are
        not numbers, the result is a frame.
        """
        X = chunked_by_rows(X)
        if is_lazy(X):
            return self._transform(X)
        return super().transform(X)

    def _transform(self, X: Data) -> Output:
        if not self._state().transform_has_features:
            return apply_predictor(self._predictor(), "transform", X)
        whole = apply_predictor(self._predictor(), "transform_with_features", X)
        if not isinstance(whole, pd.DataFrame):
            return whole
        if (matrix := as_matrix(whole)) is not None:
            return matrix
        return whole.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else whole

    def score(self, X: Data, y: Argument, sample_weight: Argument = None) -> float:
        """R² for a regressor, accuracy for a classifier. Takes the same inputs as `fit`."""
        return score(self._predictor(), X, y, sample_weight)

    def summary(self, regions: bool = False) -> pd.DataFrame:
        """One row per model.

        The columns are its learner and subset, the rows that the final model trained on, its
        risk and weight, the seconds that all its fits took, and the basis of its risk. With
        `Regions`, ``cut_on`` lists the columns that each view is cut on. Models that
        ``time_limit`` left unfinished come last, with no weight and the basis "skipped".

        Parameters
        ----------
        regions : bool, default=False
            Give one row per model and region instead, with its rule, its rows and its risk.
        """
        state = self._state()
        if regions:
            return region_table(state)
        return model_table(state, getattr(self, "weights_", np.nan))

    def restack(self, final_estimator: str | Estimator) -> Self:
        """A new ensemble with the same models and another metalearner. No learner is refitted."""
        new = self._with_state(restacked(self._state(), final_estimator))
        new.final_estimator = final_estimator
        return new

    def prune(self, idle_for: int = 1) -> Self:
        """A new ensemble with the same predictions, without the models that have no weight.

        Parameters
        ----------
        idle_for : int, default=1
            After ``partial_fit``: keep a model until it has had no weight this often in a row.
        """
        return self._with_state(pruned(self._state(), idle_for))

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the columns that `transform` returns."""
        state = self._state()
        names = state.level_one.column_names
        if state.transform_has_features:
            numbered = [f"x{number}" for number in range(state.schema.width or 1)]
            given = state.schema.names or numbered if input_features is None else input_features
            names = [*cast(list[str], state.passthrough_names), *map(str, given)]
        if input_features is not None:
            if len(input_features) != getattr(self, "n_features_in_", 1):
                raise ValueError("input_features should have length equal to number of features.")
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
        return np.array(names, dtype=object)

    def _learners(self) -> list[tuple[str, Entry]]:
        """The named learners; none if the parameter is not valid, which only `fit` may refuse."""
        pairs = named_entries(self.estimators)
        given = [learner for _, learner in pairs if not isinstance(learner, str)]
        are_valid = all(
            hasattr(each, "get_params") and not isinstance(each, type) for each in given
        )
        return pairs if are_valid else []

    @property
    def named_estimators(self) -> Bunch:
        """The unfitted learners by name."""
        return Bunch(**dict(self._learners()))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, also each learner by name, and ``name__parameter``."""
        params = super().get_params(deep)
        if deep:
            for name, learner in self._learners():
                params[name] = learner
                inner = {} if isinstance(learner, str) else learner.get_params()
                params |= {f"{name}__{key}": value for key, value in inner.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A learner's name replaces it, and ``name__parameter`` reaches it."""
        self.estimators = params.pop("estimators", self.estimators)
        pairs = self._learners()
        if any(name in params for name, _ in pairs):
            self.estimators = [(name, params.pop(name, learner)) for name, learner in pairs]
        for name, learner in self._learners():
            if isinstance(learner, str) and any(key.startswith(f"{name}__") for key in params):
                raise ValueError(
                    f"The learner {name!r} is the string {learner!r}, which has no parameters. To "
                    "tune a built-in learner, pass its pipeline from default_library instead."
                )
        final = params.get("final_estimator", self.final_estimator)
        if isinstance(final, str) and any(key.startswith("final_estimator__") for key in params):
            raise ValueError(
                f"final_estimator is the string {final!r}, which has no parameters. Pass an "
                "estimator, such as LogisticRegression() or RidgeCV()."
            )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        new = super().__sklearn_clone__()
        if any(is_pygam(learner) for _, learner in self._learners()):
            new.estimators = copy.deepcopy(self.estimators)  # their clones would lose their terms
        return new

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tagged = [each for _, each in self._learners() if hasattr(each, "__sklearn_tags__")]
        inputs = [get_tags(learner).input_tags for learner in tagged]
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        return tags

    def _repr_html_(self) -> str:
        if not self.__sklearn_is_fitted__():
            return unfitted_view(self)
        return ensemble_view(self, self._state(), self.summary())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if get_config()["display"] == "diagram" else {}
        return {"text/plain": repr(self), **html}

    def __getstate__(self) -> Stored:
        attributes = super().__getstate__()
        if not self.__sklearn_is_fitted__():
            return attributes
        others = {
            name: value for name, value in attributes.items() if name not in FITTED_ATTRIBUTES
        }
        return others | {"_fitted": to_stored(self._state())}

    def __setstate__(self, attributes: Stored) -> None:
        if "_fitted" not in attributes:
            self.__dict__.update(attributes)
            return
        attributes = upgraded_ensemble(attributes)
        self.__dict__.update(attributes)
        self._set_state(from_stored(attributes["_fitted"]))


@dataclass(eq=False, repr=False, kw_only=True)
class _Regressor(RegressorMixin, _Stack):
    loss: str = "auto"
    quantile: float | None = None
    clip: bool = False

    score = _Stack.score  # the mixin's would not take Dask input

    def predict_interval(self, X: Data, confidence: float = 0.9) -> Output:
        """For each row, an interval that holds its y with about this probability.

        The intervals are conformal, from the residuals on level one, and are wider where those
        were larger for similar predictions. The first call learns that; no learner is refitted.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends. For Dask input, a lazy array, or a lazy DataFrame with the
            columns "lower" and "upper".
        """
        check_confidence(confidence)
        predictor = self._predictor()
        return apply_predictor(predictor, predictor.calibration.interval(confidence), X)


class _Classifier(ClassifierMixin, _Stack):
    score = _Stack.score

    def predict_proba(self, X: Data) -> Output:
        """Probabilities of shape (n_samples, n_classes), in the order of ``classes_``.

        For Dask input, a lazy DataFrame or array.
        """
        return apply_predictor(self._predictor(), "predict_proba", X)

    def decision_function(self, X: Data) -> Output:
        """Scores of shape (n_samples,) for two classes, and otherwise (n_samples, n_classes).

        They are those of a scikit-learn metalearner that has some. Otherwise they are the logit
        of the second class, or the logarithm of each class's probability. Lazy for Dask input.
        """
        return apply_predictor(self._predictor(), "decision_function", X)

    def _fitted_attributes(self, state: FittedState) -> dict[str, object]:
        return super()._fitted_attributes(state) | {"classes_": cast(Classes, state.outcome).labels}


@dataclass(eq=False, repr=False, kw_only=True)
class _Subsemble(_Stack, Subsemble):
    def fit(
        self,
        X: Data,
        y: Argument,
        sample_weight: Argument = None,
        groups: Argument = None,
        subset: Argument = None,
        fold: Argument = None,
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
        return self._fit(
            X, y=y, sample_weight=sample_weight, groups=groups, subset=subset, fold=fold
        )

    def partial_fit(
        self,
        X: Data,
        y: Argument,
        sample_weight: Argument = None,
        groups: Argument = None,
        subset: Argument = None,
        fold: Argument = None,
        *,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Add new rows as new subsets, and weigh all models again. No earlier model is refitted.

        The batch is split and validated as `fit` would do it, and takes the same arguments. Its
        rows must be new, since the earlier models are validated on them too. If the call fails,
        the ensemble stays as it was.

        Parameters
        ----------
        classes : array-like, default=None
            Classifiers only: all labels that will ever come. Needed only if the first batch
            lacks some.
        """
        earlier = self._state() if self.__sklearn_is_fitted__() else None
        arguments = {"y": y, "sample_weight": sample_weight, "groups": groups}
        arguments |= {"subset": subset, "fold": fold}
        state = _updates.partial_fit(self, earlier, X, arguments, classes)
        warn_of_dropped(state.errors[len(earlier.errors) if earlier else 0 :], stacklevel=2)
        self._set_state(state)
        return self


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
    """Fit classifiers on disjoint subsets of the rows, and learn how to combine them.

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
        self,
        X: Data,
        y: Argument,
        sample_weight: Argument = None,
        groups: Argument = None,
        fold: Argument = None,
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
    estimators : learner, list of learners or of (name, learner) pairs, default=None
        None is the built-in library. A learner is an estimator, the name of a built-in one such
        as "boosting" or "glm", or "drop" to leave it out.
    final_estimator : str or estimator, default="nonnegative"
        The metalearner: "nonnegative", "linear", "nnls", "convex", "best" or "mean"; for
        classifiers also "nnloglik", "convex_loglik" or "auc"; or any scikit-learn estimator.
    cv : "auto", int, float or splitter, default="auto"
        A number of folds, the share of one holdout, or a splitter whose test sets are
        disjoint. "auto" is 10 folds on small data, then fewer, and a holdout from 100,000 rows,
        or sooner with regions.
    refit : "auto" or bool, default="auto"
        True: final models train on whole subsets. False: the final model is the mean of the fold
        models. "auto" refits your own learners, except after a holdout; each built-in one chooses.
    time_limit : float or None, default=None
        Seconds for the whole fit. Learners run in list order, and those left unfinished are
        skipped. The built-in library goes deeper with more time.
    level_one_rows : "auto", int or None, default="auto"
        The most rows that the metalearner trains on. "auto" is 100,000, or 20,000 for regions,
        or more for a rare class.
    passthrough : bool, default=False
        Also hand the features to the metalearner. The default one is then a penalised linear
        model, which has no ``weights_``.
    on_error : {"raise", "drop"}, default="raise"
        Whether a failing model stops the fit, or is left out with a warning.
    checkpoint : path or fsspec URL, default=None
        A folder of finished fits, from which a repeated call resumes.
    random_state : int, RandomState or None, default=None
        Seeds the splits, and every learner whose own ``random_state`` is None.
    verbose : "auto" or bool, default="auto"
        "auto" shows a progress bar on a terminal or in a notebook, after two seconds.
    subsets : str, int, Regions, tuple or clusterer, default="auto"
        Subsemble only. How rows fall into subsets. "auto" is `Regions`, but random subsets for
        linear learners and for small, sparse or text X. A size such as "500MB" is "auto" with
        that bound on a subset. An int is that many random subsets, and a tuple holds ints and
        `Regions`. There are also "partitions" and "supervised".
    assignment : {"crossprod", "divisor"}, default="crossprod"
        Subsemble only. Each learner on each subset, or learner ``j mod L`` on subset ``j``.
    loss : str, default="auto"
        Regressors only. What the metalearner and the built-in learners minimise, and what risks
        measure: "squared_error", "absolute_error", "quantile", "poisson", "gamma", or "binomial"
        for y between 0 and 1. "auto" is squared error, unless `quantile` is given or all learners
        declare the same quantile or the median.
    quantile : float or None, default=None
        Regressors only. The quantile to predict, such as 0.9.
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
        Each model's mean loss on level one; log loss for a classifier.
    estimators_ : list
        The final models, in column order.
    named_estimators_ : Bunch
        The same by name.
    final_estimator_ : estimator
        The fitted metalearner.
    column_kinds_, column_notes_ : dict
        With the built-in library: how each column was read, and for some columns what was
        dropped or read as missing.
    n_subsets_ : int
        The number of subsets; 1 in a Super Learner.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn."""

for _public in (
    SubsembleRegressor,
    SubsembleClassifier,
    SuperLearnerRegressor,
    SuperLearnerClassifier,
):
    _public.__doc__ = (_public.__doc__ or "").replace("{parameters}", _SHARED_DOC)
