"""Check an ensemble's parameters before any data is read."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np

from dasksemble._core import limits
from dasksemble._core.checks import is_count, is_option, require
from dasksemble._core.ensemble import Ensemble
from dasksemble._core.outcomes import Outcome, outcome_type_of
from dasksemble._learners.naming import named_learners
from dasksemble._learners.validity import check_final_estimator, check_is_estimator
from dasksemble._planning.subsets import is_clusterer


def is_splitter(cv: Any) -> bool:
    return hasattr(cv, "get_n_splits") or (isinstance(cv, list) and bool(cv))


def ensembles_in(ensemble: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The ensembles of one graph: this one and, in a Super Learner, those among its learners."""
    yield path, ensemble
    if ensemble.estimators is not None and not hasattr(ensemble, "subsets"):
        for name, learner in named_learners(ensemble.estimators):
            if isinstance(learner, Ensemble):
                yield from ensembles_in(learner, f"{path}{name}/")


def check_parameters(ensemble: Any) -> None:
    outcome_type = outcome_type_of(ensemble)
    if ensemble.estimators is not None:
        _check_library(
            named_learners(ensemble.estimators), outcome_type, ensemble.get_params(deep=False)
        )
    check_final_estimator(ensemble.final_estimator, outcome_type, ensemble.passthrough)

    subsets, cv = getattr(ensemble, "subsets", 1), ensemble.cv
    _check_subsets(subsets)
    if ensemble.passthrough and is_option(subsets, "supervised"):
        raise ValueError('subsets="supervised" does not take passthrough=True. Choose one.')
    share = isinstance(cv, Real) and not isinstance(cv, Integral) and 0 < float(cv) < 1
    valid = is_count(cv, 2) or share or is_option(cv, "auto") or is_splitter(cv)
    require(valid, "cv", cv, '"auto", 2 or more folds, a share between 0 and 1, or a splitter')
    rows, seed, store = ensemble.level_one_rows, ensemble.random_state, ensemble.checkpoint
    valid = rows is None or is_option(rows, "auto") or is_count(rows, 2)
    require(valid, "level_one_rows", rows, '"auto", None or an int of 2 or more')
    valid = seed is None or is_count(seed, 0)
    valid = valid or isinstance(seed, np.random.RandomState | np.random.Generator)
    require(valid, "random_state", seed, "None, a non-negative int or a RandomState")
    require(isinstance(store, str | os.PathLike | None), "checkpoint", store, "a folder or a URL")
    choices = {
        "assignment": ("crossprod", "divisor"),
        "on_error": ("raise", "drop"),
        "verbose": ("auto", True, False),
        "clip": (True, False),
        "passthrough": (True, False),
    }
    for name, allowed in choices.items():
        value = getattr(ensemble, name, allowed[0])
        require(np.isscalar(value) and value in allowed, name, value, f"one of {allowed}")


def _check_subsets(subsets: Any) -> None:
    if is_option(subsets, "auto", "partitions", "supervised") or is_clusterer(subsets):
        return
    counts = subsets if isinstance(subsets, tuple | list) else [subsets]
    valid = bool(counts) and all(map(is_count, counts)) and len(set(counts)) == len(counts)
    kinds = '"auto", "partitions", "supervised", a positive int, '
    kinds += "a tuple of distinct ones or a clusterer"
    require(valid, "subsets", subsets, kinds)
    limits.check(sum(counts), limits.SUBSETS, "subsets", "Ask for fewer.")


def _check_library(
    pairs: list[tuple[str, Any]], outcome_type: type[Outcome], reserved: dict[str, Any]
) -> None:
    if not pairs:
        raise ValueError(
            "estimators is empty. Pass at least one, or None for the built-in library."
        )
    counts = Counter(name for name, _ in pairs)
    for name, estimator in pairs:
        if counts[name] > 1 or "__" in name or name in reserved:
            raise ValueError(
                f"Rename the learner {name!r}: names must be unique, contain no '__', and differ "
                "from the ensemble's parameters."
            )
        check_is_estimator(estimator, f"The learner {name!r}", outcome_type)
        if isinstance(estimator, Ensemble):
            check_parameters(estimator)
