"""Give a seed to everything random in a learner that the user has not seeded."""

from __future__ import annotations

import copy
import inspect
from functools import partial
from typing import Any

from sklearn.base import is_classifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from dasksemble._core.seeds import derive_seed
from dasksemble._learners.inspect import fresh, library_of, walk


def seeded(estimator: Any, seed: int, name: str) -> Any:
    """A clone in which every unset seed is set.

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
            if others := _other_seeds(inner, params, value, estimator):
                inner.set_params(**others)
    return estimator


def other_seed_names(estimator: Any) -> list[str]:
    """Where `seeded` sets more than a ``random_state`` outside of any parameter grid."""
    names = []
    for path, inner, params in walk(estimator):
        names += [f"{path}/{name}" for name in _other_seeds(inner, params, 0, estimator)]
        if "[" in path and params.get("random_state", 0) is None:
            names.append(path)
    return names


def _other_seeds(inner: Any, params: dict[str, Any], seed: int, learner: Any) -> dict[str, Any]:
    """The parameters that seed an estimator whose ``random_state`` does not."""
    if type(inner) is TargetEncoder and isinstance(inner.cv, int):
        if params.get("random_state", "deprecated") != "deprecated" or not params.get("shuffle", 1):
            return {}
        stratify = inner.target_type != "continuous" and is_classifier(learner)
        splitter = StratifiedKFold if stratify else KFold
        return {"cv": splitter(inner.cv, shuffle=True, random_state=seed)}
    if "random_state" in params:
        return {}
    if library_of(inner) == "catboost":  # it lists only the parameters that were given
        return {} if "random_seed" in params else {"random_seed": seed}
    score = params.get("score_func")  # such as mutual_info_regression
    if inspect.isfunction(score) or isinstance(score, partial):
        parameter = inspect.signature(score).parameters.get("random_state")
        if parameter is not None and parameter.default is None:
            return {"score_func": partial(score, random_state=seed)}
    return {name: seed for name in ("seed", "random_seed") if params.get(name, 0) is None}


def seeded_splitter(splitter: Any, seed: int) -> Any:
    splitter = copy.deepcopy(splitter)
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter.random_state = seed
    return splitter
