"""Fit one scikit-learn estimator properly: with weights, groups, labels and threads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dasksemble._core.rows import Rows
from dasksemble._core.threads import allowed_threads
from dasksemble._learners.inspect import (
    FORESTS,
    STACKS,
    Ensemble,
    fresh,
    is_frozen,
    is_search,
    last_step,
    library_of,
    routes_weights,
    walk,
    weight_argument,
)
from dasksemble.calibration import WeightForwarder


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


def hides_weights(estimator: Any) -> bool:
    """Whether this would use weights to calibrate, but not pass them to its classifier."""
    if not isinstance(estimator, CalibratedClassifierCV) or estimator.estimator is None:
        return False
    inner = estimator.estimator
    return not (is_frozen(inner) or has_fit_parameter(inner, "sample_weight"))


def _adjustments(
    estimator: Any, rows: Rows, classify: bool, threads: tuple[int, int]
) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """Parameters to set for one fit: the estimator, its values during the fit, and after."""
    own, shared = allowed_threads(threads[0]), threads[1]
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
        if rows.weight is not None and hides_weights(inner) and not routes_weights(estimator):
            forwarder = WeightForwarder(inner.estimator, weight_argument(inner.estimator) or "")
            yield inner, {"estimator": forwarder}, {"estimator": inner.estimator}
        # Row positions mean nothing inside an estimator that has already split the rows.
        if "groups" in rows.columns and (split_at is None or not path.startswith(split_at)):
            cv = params.get("cv", "none")
            splits = is_search(inner) or isinstance(inner, (CalibratedClassifierCV, *STACKS))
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
