"""Fit one scikit-learn estimator properly: seeded, with weights, groups, labels and threads."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dasksemble._rows import Rows, derive_seed

FORESTS = (RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor, ExtraTreesClassifier)
_BLIND_TO_Y = {
    *("ColumnTransformer", "Pipeline", "OneHotEncoder", "OrdinalEncoder", "PCA"),
    *("SimpleImputer", "StandardScaler", "MinMaxScaler", "RobustScaler", "TableEncoder"),
}
_STACKS = (StackingRegressor, StackingClassifier)
_VOTES = (VotingRegressor, VotingClassifier)


class Ensemble(BaseEstimator):
    """Marks this library's estimators for the stages that they are built on."""


def last_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def library_of(estimator: Any) -> str:
    """The package that an estimator comes from, or that its base class does."""
    packages = [base.__module__.partition(".")[0] for base in type(estimator).__mro__]
    return next((p for p in packages if p in ("lightgbm", "xgboost", "catboost")), packages[0])


def is_frozen(estimator: Any) -> bool:
    return isinstance(last_step(estimator), FrozenEstimator)


def has_out_of_bag(estimator: Any) -> bool:
    """Whether every training row has trees that never saw its target."""
    forest = last_step(estimator)
    front = [step for _, step in estimator.steps[:-1]] if isinstance(estimator, Pipeline) else []
    return (
        type(forest) in FORESTS
        and forest.bootstrap is True
        and isinstance(forest.n_estimators, int)
        and forest.n_estimators >= 50
        and (forest.max_samples is None or 0 < forest.max_samples <= 1)
        and not (forest.oob_score or getattr(forest, "class_weight", None))
        and all(type(step).__name__ in _BLIND_TO_Y for _, step, _ in walk(front))
    )


def named(estimators: Any) -> list[tuple[str, Any]]:
    """The ``estimators`` parameter as pairs. Appending a learner renames no other."""
    if isinstance(estimators, dict):
        return list(estimators.items())
    items = estimators if isinstance(estimators, list | tuple) else [estimators]
    taken = {item[0] for item in items if _is_pair(item)}
    pairs = []
    for item in items:
        if not _is_pair(item):
            core = last_step(item)
            name = stem = type(core.estimator if is_frozen(core) else core).__name__.lower()
            number = 1
            while name in taken:
                number += 1
                name = f"{stem}_{number}"
            taken.add(name)
            item = (name, item)
        pairs.append((item[0], item[1]))
    return pairs


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def walk(value: Any, path: str = "") -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each estimator in a nest that we may change, outermost first, with its parameters."""
    if isinstance(value, list | tuple):
        for i, item in enumerate(value):
            yield from walk(item, f"{path}/{i}")
    elif hasattr(value, "get_params") and not isinstance(value, type | FrozenEstimator):
        params = value.get_params(deep=False)
        yield path, value, params
        if not isinstance(value, Ensemble):
            for name, inner in params.items():
                if not isinstance(inner, str | int | float | None):
                    yield from walk(inner, f"{path}/{name}")


def fresh(estimator: Any) -> Any:
    try:
        return clone(estimator)
    except RuntimeError:  # CatBoost copies its list parameters, which clone does not allow
        return copy.deepcopy(estimator)


def seeded(estimator: Any, seed: int, name: str) -> Any:
    """A clone in which every unset ``random_state`` is set.

    The name does not enter the seeds of a pipeline's transformers, so learners can share them.
    """
    estimator = fresh(estimator)
    is_pipeline = isinstance(estimator, Pipeline)
    steps = [step for _, step in estimator.steps] if is_pipeline else [estimator]
    for i, step in enumerate(steps):
        for path, inner, params in walk(step):
            value = derive_seed(seed, name if step is steps[-1] else i, path)
            if params.get("random_state", 0) is None:
                inner.set_params(random_state=value)
            if getattr(params.get("cv"), "random_state", 0) is None:
                inner.set_params(cv=seeded_splitter(params["cv"], value))
    return estimator


def seeded_splitter(splitter: Any, seed: int) -> Any:
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter.random_state = seed
    return splitter


def _is_search(estimator: Any) -> bool:
    return all(hasattr(estimator, name) for name in ("estimator", "cv", "refit"))


def routes_weights(estimator: Any) -> bool:
    """Whether the user has said, through metadata routing, where the weights should go."""
    if not get_config()["enable_metadata_routing"]:
        return False
    return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))


def weight_argument(estimator: Any) -> str | None:
    """The argument of ``fit`` that takes weights to the model, or None if there is none."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_argument(last)
        return inner and f"{name}__{inner}"
    if _is_search(estimator):
        return weight_argument(estimator.estimator)
    if isinstance(estimator, TransformedTargetRegressor):
        return weight_argument(estimator.regressor) if estimator.regressor else "sample_weight"
    if isinstance(estimator, _STACKS + _VOTES):
        members = [member for _, member in estimator.estimators if member != "drop"]
        return "sample_weight" if set(map(weight_argument, members)) == {"sample_weight"} else None
    takes = isinstance(estimator, FrozenEstimator) or has_fit_parameter(estimator, "sample_weight")
    return "sample_weight" if takes else None


def _group_splits(cv: Any, rows: Rows, classify: bool) -> list[Any]:
    groups = rows.columns["groups"]
    if cv is None or isinstance(cv, int):
        folds = min(cv or 5, len(np.unique(groups)))
        cv = StratifiedGroupKFold(folds) if classify else GroupKFold(folds)
    return list(cv.split(np.empty((len(rows), 1)), rows.y, groups))


def _calibrated(estimator: Any, rows: Rows) -> CalibratedClassifierCV:
    """Probabilities for a classifier that has only a decision function."""
    units = rows.columns.get("groups", rows.columns["row"])
    folds = min(5, *(len(np.unique(units[rows.y == code])) for code in np.unique(rows.y)))
    if folds < 2:  # nothing can be held out
        return CalibratedClassifierCV(estimator, cv=[(np.arange(len(rows)),) * 2], ensemble=True)
    cv = folds if "groups" in rows.columns else StratifiedKFold(folds)
    return CalibratedClassifierCV(estimator, cv=cv, ensemble=False)


def _adjustments(
    estimator: Any, rows: Rows, classify: bool, threads: tuple[int, int]
) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """Parameters to set for one fit: the estimator, its values during the fit, and after."""
    own, shared = threads
    split_at = None
    for path, inner, params in walk(estimator):
        library, n_jobs = library_of(inner), params.get("n_jobs", 1)
        if library == "catboost":
            defaults = {"thread_count": own, "allow_writing_files": False}
            if not params.keys() & {"verbose", "silent", "logging_level", "verbose_eval"}:
                defaults["verbose"] = False
            yield inner, {k: v for k, v in defaults.items() if params.get(k, -1) == -1}, {}
        elif n_jobs is None or n_jobs < 0:
            # Predictions run one thread to a task.
            if library in ("lightgbm", "xgboost"):
                yield inner, {"n_jobs": own}, {"n_jobs": 1}
            elif isinstance(inner, FORESTS):
                yield inner, {"n_jobs": shared}, {"n_jobs": None}
            elif n_jobs is not None:
                yield inner, {"n_jobs": None}, {}
        # Row positions mean nothing inside an estimator that has already split the rows.
        if "groups" in rows.columns and (split_at is None or not path.startswith(split_at)):
            cv = params.get("cv", "none")
            splits = _is_search(inner) or isinstance(inner, (CalibratedClassifierCV, *_STACKS))
            by_default = cv is None and splits and not is_frozen(params.get("estimator"))
            by_count = isinstance(cv, int) and (splits or type(inner).__name__.endswith("CV"))
            by_groups = hasattr(cv, "split") and "Group" in type(cv).__name__
            if (by_default or by_count or by_groups) and not isinstance(inner, Ensemble):
                split_at = path + "/"
                yield inner, {"cv": _group_splits(cv, rows, classify)}, {"cv": cv}


@contextmanager
def _adjusted(
    estimator: Any, rows: Rows, classify: bool, threads: tuple[int, int]
) -> Iterator[None]:
    adjustments = list(_adjustments(estimator, rows, classify, threads))
    for inner, during, _ in adjustments:
        inner.set_params(**during)
    yield
    for inner, _, after in adjustments:
        if after:
            inner.set_params(**after)


def fit_transformer(transformer: Any, rows: Rows, classes: np.ndarray | None) -> Any:
    """Fit the first steps of a pipeline as the pipeline would, and return what they pass on."""
    with _adjusted(transformer, rows, classes is not None, (1, 1)):
        return transformer.fit_transform(rows.X, rows.y if classes is None else classes[rows.y])


def _fit(
    estimator: Any, rows: Rows, y: np.ndarray, classify: bool, threads: tuple[int, int]
) -> Any:
    arguments, weights = {}, "sample_weight"
    with _adjusted(estimator, rows, classify, threads), ExitStack() as stack:
        if rows.weight is None or not routes_weights(estimator):
            if get_config()["enable_metadata_routing"]:
                stack.enter_context(config_context(enable_metadata_routing=False))
            weights = "" if rows.weight is None else weight_argument(estimator) or weights
            if "groups" in rows.columns and isinstance(last_step(estimator), Ensemble):
                prefix = (weight_argument(estimator) or "").removesuffix("sample_weight")
                arguments[f"{prefix}groups"] = rows.columns["groups"]
        if weights:
            arguments[weights] = rows.columns["sample_weight"]
        estimator.fit(rows.X, y, **arguments)
    return estimator


def fit_learner(
    estimator: Any, rows: Rows, classes: np.ndarray | None, threads: tuple[int, int] = (1, 1)
) -> tuple[Any, np.ndarray | None]:
    """Fit an estimator in place, on rows that it may overwrite.

    `threads` holds the threads that the fit has to itself, and those that it may share.
    Returns the model and, for a classifier, the class code of each column that it predicts.
    """
    if is_frozen(estimator):
        if isinstance(estimator, Pipeline):
            estimator.fit(rows.X, rows.y if classes is None else classes[rows.y])
        if classes is None:
            return estimator, None
        if not hasattr(estimator, "predict_proba"):
            estimator = CalibratedClassifierCV(FrozenEstimator(estimator))
            estimator = _fit(estimator, rows, classes[rows.y], True, threads)
        return estimator, np.searchsorted(classes, estimator.classes_)
    if classes is None:
        return _fit(estimator, rows, rows.y, False, threads), None

    present = np.flatnonzero(np.bincount(rows.y))
    labels, ranks = classes[present], np.arange(len(present))
    if len(present) == 1:
        return DummyClassifier().fit(np.empty((1, 0)), labels), present
    if not hasattr(estimator, "predict_proba"):
        estimator = _calibrated(estimator, rows)
    if labels.dtype.kind in "iu" and labels[0] == 0 and labels[-1] == ranks[-1]:
        return _fit(
            _relabel(estimator, labels, labels), rows, classes[rows.y], True, threads
        ), present
    try:
        own = _relabel(fresh(estimator), labels, labels)
        return _fit(own, Rows(rows.X.copy(), rows.columns), classes[rows.y], True, threads), present
    except Exception as error:
        try:  # some learners, such as XGBoost, take only the labels 0 to k - 1
            y = np.searchsorted(present, rows.y)
            return _fit(_relabel(estimator, labels, ranks), rows, y, True, threads), present
        except Exception:
            raise error from error.__cause__


def _relabel(estimator: Any, labels: np.ndarray, seen_as: np.ndarray) -> Any:
    """Key each ``class_weight`` by the labels that the learner will see."""
    for _, inner, params in walk(estimator):
        if isinstance(weights := params.get("class_weight"), dict):
            pairs = zip(labels.tolist(), seen_as.tolist(), strict=True)
            inner.set_params(class_weight={new: weights.get(old, 1.0) for old, new in pairs})
    return estimator


def check_learners(
    pairs: Sequence[tuple[str, Any]], classes: np.ndarray | None, weighted: bool
) -> None:
    """Refuse learners that can't work with this target or these weights."""
    for name, estimator in pairs:
        if weighted and not (weight_argument(estimator) or routes_weights(estimator)):
            raise ValueError(
                f"sample_weight was given, but {name!r} ({type(last_step(estimator)).__name__}) "
                "does not take it in fit. Remove that estimator, or fit without weights."
            )
        if classes is not None and is_frozen(estimator):
            known = set(classes.tolist())
            if unknown := [c for c in np.asarray(estimator.classes_).tolist() if c not in known]:
                raise ValueError(
                    f"The frozen model {name!r} predicts the classes {unknown}, which are not in "
                    "y. Give y the labels that the model was trained on."
                )
        for _, inner, params in walk(estimator) if classes is not None else ():
            weights = params.get("class_weight")
            if isinstance(weights, dict) and not weights.keys() & set(np.asarray(classes).tolist()):
                raise ValueError(
                    f"The class_weight of {name!r} ({type(inner).__name__}) has the keys "
                    f"{list(weights)}, but y has the labels {classes}. Key it by those labels."
                )
