"""Look inside the learners that users pass."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeGuard

from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import Pipeline

from dasksemble._core.columns.reading import Reading
from dasksemble._core.ensemble import Ensemble
from dasksemble._core.outcomes import Outcome
from dasksemble._core.types import Estimator, Features, loaded_types
from dasksemble.averaging import FoldMean
from dasksemble.encoding import TableEncoder
from dasksemble.regions import RegionalModel
from dasksemble.scaling import Scaled

FORESTS = (RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor, ExtraTreesClassifier)
STACKS = (StackingRegressor, StackingClassifier)
_SHAPE_CONSTRAINTS = (
    *("monotonic_cst", "monotone_constraints", "monotone_constraint", "mc"),
    *("interaction_cst", "interaction_constraints"),
)

type Steps = Sequence[tuple[str, Any]]  # a step may also be None or "passthrough"


class Part(NamedTuple):
    """One estimator inside a learner, with its own parameters. Its path enters its seed."""

    path: str
    estimator: Estimator
    params: dict[str, Any]


def parts_of(value: object, path: str = "") -> Iterator[Part]:
    """Each estimator in a learner that we may change, from the learner itself inward.

    That leaves out frozen estimators, and the learners of an ensemble, which sees to them itself.
    """
    if isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from parts_of(item, f"{path}/{number}")
    elif isinstance(value, dict):  # a search's grid can hold estimators
        for key, item in value.items():
            yield from parts_of(item, f"{path}[{key}]")
    elif is_estimator(value):
        params = value.get_params(deep=False)
        yield Part(path, value, params)
        if not isinstance(value, Ensemble):
            for name, inner in params.items():
                if not isinstance(inner, str | int | float | None):
                    yield from parts_of(inner, f"{path}/{name}")


def is_estimator(value: object) -> TypeGuard[Estimator]:
    """Whether this is an estimator that a fit would fit: not a class, and not a frozen one."""
    return hasattr(value, "get_params") and not isinstance(value, type | FrozenEstimator)


def unfitted_copy(estimator: Estimator) -> Estimator:
    if is_pygam(estimator):
        return copy.deepcopy(estimator)  # a clone would lose its terms
    try:
        return clone(estimator)
    except RuntimeError:  # CatBoost copies its list parameters, which clone does not allow
        return copy.deepcopy(estimator)


def is_pygam(estimator: object) -> bool:
    return isinstance(estimator, loaded_types("pygam", "GAM"))


def last_step(estimator: Estimator) -> Estimator:
    """The model at the end of any pipelines."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def apply_steps(steps: Steps, X: Features) -> Features:
    """What a pipeline's first steps make of X. A slice of it would refuse a stateless step."""
    for _, step in steps:
        if step not in (None, "passthrough"):
            X = step.transform(X)
    return X


def table_encoder_of(estimator: Estimator) -> TableEncoder | None:
    """The encoder that gets a learner's raw columns, if it begins with one."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[0][1]
    return estimator if isinstance(estimator, TableEncoder) else None


def single_models(model: Estimator) -> Iterator[Estimator]:
    """The fitted learners in an entry of ``estimators_``: of all its regions and folds."""
    if isinstance(model, RegionalModel):
        for inner in chain.from_iterable(model.estimators):
            yield from single_models(inner)
    elif isinstance(model, FoldMean):
        yield from model.estimators
    else:
        yield model


def reads_raw_columns(model: Estimator) -> bool:
    """Whether this fitted model sees X only through a `TableEncoder`, which takes any dtype."""
    return all(map(table_encoder_of, single_models(model)))


def readings_in(models: Sequence[Estimator]) -> dict[Hashable, Reading]:
    """How these fitted models read the raw columns that they use."""
    encoders = filter(None, map(table_encoder_of, chain.from_iterable(map(single_models, models))))
    return {
        name: reading
        for encoder in encoders
        for name, reading in encoder.readings_.items()
        if reading["kind"] != "dropped"
    }


def is_frozen(estimator: Estimator) -> bool:
    return isinstance(last_step(estimator), FrozenEstimator)


def is_built_in(estimator: Estimator) -> bool:
    return isinstance(last_step(estimator), Scaled)


def are_built_in(learners: Sequence[Estimator]) -> bool:
    """Whether all are, apart from constants such as "mean", which can't overfit or stray."""
    constants = DummyRegressor | DummyClassifier
    others = [each for each in learners if not isinstance(last_step(each), constants)]
    return bool(others) and all(map(is_built_in, others))


def gains_from_averaging(estimator: Estimator) -> bool:
    """Whether this is a built-in learner that is better as the mean of its fold models."""
    last = last_step(estimator)
    return isinstance(last, Scaled) and getattr(last.estimator, "gains_from_averaging", False)


def n_blind_steps(learner: Estimator) -> int:
    """The first steps of a built-in learner that never look at y, so that folds can share them."""
    is_candidate = isinstance(learner, Pipeline) and is_built_in(learner)
    return int(is_candidate and type(learner.steps[0][1]) is TableEncoder)


def is_search(estimator: Estimator) -> bool:
    """Whether this is a search such as ``GridSearchCV``. Those have no public base class."""
    return all(hasattr(estimator, name) for name in ("estimator", "cv", "refit"))


def has_shape_constraints(learner: Estimator) -> bool:
    """Whether its predictions must be monotone in a feature, or free of some interactions."""
    return any(
        isinstance(estimator, IsotonicRegression)
        or any(params.get(name) is not None for name in _SHAPE_CONSTRAINTS)
        for _, estimator, params in parts_of(learner)
    )


def solves_in_one_call(learner: Estimator) -> bool:
    """Whether its fit is mostly one call of compiled code, whose time explodes with the rows."""
    kinds = (
        *loaded_types("sklearn.svm", "SVC", "SVR", "NuSVC", "NuSVR"),
        *loaded_types(
            "sklearn.gaussian_process", "GaussianProcessRegressor", "GaussianProcessClassifier"
        ),
        *loaded_types("sklearn.kernel_ridge", "KernelRidge"),
        *loaded_types("sklearn.decomposition", "KernelPCA"),
    )
    return any(isinstance(part.estimator, kinds) for part in parts_of(learner))


def is_catboost(estimator: Estimator) -> bool:
    return isinstance(estimator, loaded_types("catboost", "CatBoost"))


def is_lightgbm_or_xgboost(estimator: Estimator) -> bool:
    boosters = loaded_types("lightgbm", "LGBMModel") + loaded_types("xgboost", "XGBModel")
    return isinstance(estimator, boosters)


def needs_calibration(estimator: Estimator, outcome: Outcome) -> bool:
    """Whether this is a classifier that has a decision function but no probabilities."""
    return not hasattr(estimator, outcome.prediction_method)
