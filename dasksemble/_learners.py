"""Name, seed and inspect the learners that users pass."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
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
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from dasksemble._rows import derive_seed

FORESTS = (RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor, ExtraTreesClassifier)
_BLIND_TO_Y = {
    *("ColumnTransformer", "Pipeline", "OneHotEncoder", "OrdinalEncoder", "PCA"),
    *("SimpleImputer", "StandardScaler", "MinMaxScaler", "RobustScaler", "TableEncoder"),
}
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
