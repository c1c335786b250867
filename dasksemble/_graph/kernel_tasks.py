"""The tasks that fit by a kernel. Each falls back to the general case if the kernel declines."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dasksemble._core.filters import matches
from dasksemble._core.rows import Rows
from dasksemble._core.threads import limit_threads
from dasksemble._graph.tasks import (
    Fit,
    Results,
    Settings,
    Tests,
    attempt,
    fit_and_predict,
    predict_tests,
)
from dasksemble._learners.kernels import ImpreciseError, least_squares, logistic
from dasksemble._learners.kernels.least_squares import Moments
from dasksemble._learners.kernels.linear import split_scaler
from dasksemble._learners.seeds import seeded


def _blocks_used(fits: Sequence[Fit], sizes: Mapping[str, int]) -> np.ndarray:
    """Fits x blocks: whether the fit trains on the block."""
    codes = np.indices(list(sizes.values())).reshape(len(sizes), math.prod(sizes.values()))
    labels = dict(zip(sizes, codes, strict=True))
    filters = (fit.train + tuple(pair for pair in fit.within if pair[0] in sizes) for fit in fits)
    return np.array([matches(labels, where, codes.shape[1]) for where in filters])


def block_moments(rows: Rows, sizes: Mapping[str, int], kinds: Sequence[bool]) -> list[Moments]:
    with limit_threads(1):
        return [least_squares.moments(rows, sizes, weighted) for weighted in kinds]


def merge_moments(parts: Sequence[list[Moments]]) -> list[Moments]:
    with limit_threads(1):
        return [least_squares.merge(kind) for kind in zip(*parts, strict=True)]


def moment_kinds(estimators: Sequence[Any], weighted: bool) -> list[bool]:
    """Which moments these learners need: weighted ones, unweighted ones, or both."""
    if weighted and any(split_scaler(estimator)[0] for estimator in estimators):
        return [True, False]
    return [weighted]


def fit_from_moments(
    estimator: Any,
    fits: Sequence[Fit],
    moments: Sequence[Moments],
    tests: Tests,
    settings: Settings,
    sizes: Mapping[str, int],
) -> Results:
    results: Results = {}
    with settings.active():
        for fit, uses in zip(fits, _blocks_used(fits, sizes), strict=True):
            with attempt(fit, results) as result:
                pooled = [kind.pool(np.flatnonzero(uses)) for kind in moments]
                if not fit.keep:
                    result.model = least_squares.coefficients_only(estimator, pooled[0])
                if result.model is None:
                    model = seeded(estimator, fit.seed, fit.learner)
                    names = settings.names if fit.keep else None
                    result.model = least_squares.fit(model, pooled[0], pooled[-1], names)
                result.rows = int(pooled[-1].rows)
        return predict_tests(fits, results, tests, settings)


def fit_least_squares(
    estimator: Any,
    fits: Sequence[Fit],
    subset: Rows,
    tests: Tests,
    settings: Settings,
    sizes: Mapping[str, int],
) -> Results:
    """All fits of a least-squares learner on one subset."""
    try:
        moments = block_moments(subset, sizes, moment_kinds([estimator], subset.weight is not None))
        return fit_from_moments(estimator, fits, moments, tests, settings, sizes)
    except ImpreciseError:
        return fit_and_predict(estimator, fits, subset, tests, settings)


def fit_logistic(
    estimator: Any,
    fits: Sequence[Fit],
    subset: Rows,
    tests: Tests,
    settings: Settings,
    sizes: Mapping[str, int],
) -> Results:
    """All fits of a binary logistic regression on one subset."""
    results: Results = {}
    uses, block, start = _blocks_used(fits, sizes), subset.blocks(sizes), time.perf_counter()
    with settings.active():
        try:
            thetas, steps = logistic.solve(estimator, subset, block, uses)
        except ImpreciseError:
            return fit_and_predict(estimator, fits, subset, tests, settings)
        seconds = (time.perf_counter() - start) / len(fits)
        counts = uses @ np.bincount(block, minlength=uses.shape[1])
        for fit, theta, count in zip(fits, thetas, counts, strict=True):
            with attempt(fit, results) as result:
                result.rows, result.seconds, result.present = int(count), seconds, np.arange(2)
                result.model = logistic.as_fitted(theta, steps, settings.classes)
                if fit.keep:
                    model = seeded(estimator, fit.seed, fit.learner)
                    result.model = logistic.adopt(model, result.model, subset, fit.train)
        return predict_tests(fits, results, tests, settings)
