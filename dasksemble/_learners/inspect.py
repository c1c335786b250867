"""Name, seed and inspect the learners that users pass."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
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
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dasksemble.encoding import TableEncoder
from dasksemble.scaling import Scaled

FORESTS = (RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor, ExtraTreesClassifier)
_BLIND_TO_Y = (
    *(OneHotEncoder, OrdinalEncoder, TableEncoder, SimpleImputer),
    *(PCA, StandardScaler, MinMaxScaler, RobustScaler),
)
STACKS = (StackingRegressor, StackingClassifier)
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


def is_built_in(estimator: Any) -> bool:
    return isinstance(last_step(estimator), Scaled)


def table_encoder_of(estimator: Any) -> TableEncoder | None:
    """The encoder that gets a learner's raw columns, if it begins with one."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[0][1]
    return estimator if isinstance(estimator, TableEncoder) else None


def apply_steps(steps: Sequence[tuple[str, Any]], X: Any) -> Any:
    """What a pipeline's first steps make of X. A slice of it would refuse a stateless step."""
    for _, step in steps:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X


def _is_blind_to_y(step: Any) -> bool:
    """Exact types only: another library's ``OrdinalEncoder`` orders levels by the mean of y."""
    if type(step) is Pipeline:
        return all(_is_blind_to_y(inner) for _, inner in step.steps)
    if type(step) is ColumnTransformer:
        parts = [step.remainder, *(inner for _, inner, _ in step.transformers)]
        return all(map(_is_blind_to_y, parts))
    return isinstance(step, str | None) or type(step) in _BLIND_TO_Y


def has_out_of_bag(estimator: Any) -> bool:
    """Whether every training row has trees that never saw its target."""
    if type(estimator) is Pipeline:
        *front, last = (step for _, step in estimator.steps)
        return all(map(_is_blind_to_y, front)) and has_out_of_bag(last)
    return (
        type(estimator) in FORESTS
        and estimator.bootstrap is True
        and isinstance(estimator.n_estimators, int)
        and estimator.n_estimators >= 50
        and (estimator.max_samples is None or 0 < estimator.max_samples <= 1)
        and not (estimator.oob_score or getattr(estimator, "class_weight", None))
        # Trees order the levels of a category by y before they draw their rows.
        and getattr(estimator, "categorical_features", None) is None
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
    elif isinstance(value, dict):  # a search's grid can hold estimators
        for key, item in value.items():
            yield from walk(item, f"{path}[{key}]")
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


def is_search(estimator: Any) -> bool:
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
    if is_search(estimator):
        return weight_argument(estimator.estimator)
    if isinstance(estimator, TransformedTargetRegressor):
        return weight_argument(estimator.regressor) if estimator.regressor else "sample_weight"
    if isinstance(estimator, CalibratedClassifierCV) and estimator.estimator is not None:
        return weight_argument(estimator.estimator) and "sample_weight"
    if isinstance(estimator, STACKS + _VOTES):
        members = [member for _, member in estimator.estimators if member != "drop"]
        return "sample_weight" if set(map(weight_argument, members)) == {"sample_weight"} else None
    takes = isinstance(estimator, FrozenEstimator) or has_fit_parameter(estimator, "sample_weight")
    return "sample_weight" if takes else None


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
