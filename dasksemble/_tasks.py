"""What runs inside the fit tasks: plain functions of rows and estimators."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import config_context

from dasksemble._kernels import least_squares
from dasksemble._kernels.least_squares import ImpreciseError, Moments
from dasksemble._learners import fit_learner, seeded
from dasksemble._models import Bounds, Models
from dasksemble._prediction import Predictor
from dasksemble._rows import Rows, Where, matches
from dasksemble._threads import inside_task, limit_threads


@dataclass
class Settings:
    """What all fits of one graph share."""

    classes: np.ndarray | None
    names: list[Any] | None
    config: dict[str, Any]
    threads: tuple[int, int] = (1, 1)

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @contextmanager
    def active(self) -> Iterator[None]:
        with inside_task(), limit_threads(self.threads[0]), config_context(**self.config):
            yield


@dataclass
class Fit:
    """One learner on one training set, and the rows that it must predict."""

    model: str  # its level-one column
    learner: str
    subset: Any
    fold: str | None  # None for a final model
    seed: int
    train: Where
    bounds: Bounds
    may_fail: bool
    tests: list[Where] = field(default_factory=list)
    keep: bool = False  # whether the model is wanted, or only its predictions
    within: Where = ()  # its subset, for a task that sees the moments of all subsets


@dataclass
class Result:
    rows: int = 0
    seconds: float = 0.0
    predictions: dict[Where, np.ndarray] = field(default_factory=dict)
    model: Any = None
    present: np.ndarray | None = None
    error: str | None = None
    dropped: list[str] = field(default_factory=list)  # the errors inside a nested ensemble


Results = dict[tuple[str, Where], Result]
Tests = Mapping[Where, Rows]


@contextmanager
def attempt(fit: Fit, results: Results) -> Iterator[Result]:
    """Time a fit, and say which one it was if it fails."""
    result = results.setdefault((fit.model, fit.train), Result())
    start = time.perf_counter()
    try:
        yield result
    except ImpreciseError:
        raise
    except Exception as error:
        subset = "" if fit.subset is None else f"subset {fit.subset}, "
        place = subset + (fit.fold or "final fit")
        message = f"Learner {fit.learner!r} failed ({place}): {type(error).__name__}: {error}"
        result.error = result.error or message
        if not fit.may_fail:
            kinds = (ValueError, TypeError, MemoryError)
            kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
            raise kind(f'{result.error}\nFix or remove it, or set on_error="drop".') from error
    result.seconds += time.perf_counter() - start


def predict_tests(
    fits: Sequence[Fit], results: Results, tests: Tests, settings: Settings
) -> Results:
    """Let the models predict, and free those that nobody wants."""
    by_test = defaultdict(list)
    for fit in fits:
        for where in fit.tests if results[fit.model, fit.train].error is None else ():
            by_test[where].append(fit)
    for where, group in by_test.items():
        done = [results[fit.model, fit.train] for fit in group]
        fitted, present = [r.model for r in done], [r.present for r in done]
        Z = None
        with attempt(group[0], results):
            Z = Models(fitted, present, settings.n_classes, group[0].bounds).matrix(tests[where].X)
        for m, fit in enumerate(group):
            with attempt(fit, results) as result:
                result.predictions[where] = _finite(np.full(1, np.nan) if Z is None else Z[:, m])
    for fit in fits:
        if not fit.keep:
            results[fit.model, fit.train].model = None
    return results


def _finite(prediction: np.ndarray) -> np.ndarray:
    if not np.isfinite(prediction).all():
        count = np.count_nonzero(~np.isfinite(prediction))
        raise ValueError(f"{count} of its predictions are NaN or infinite")
    return prediction


def training_rows(subset: Rows, fit: Fit) -> Rows:
    rows = subset.where(fit.train)
    if not len(rows):
        raise ValueError("no rows are left to train on; use fewer subsets or other folds")
    return rows


def fit_and_predict(
    estimator: Any, fits: Sequence[Fit], subset: Rows, tests: Tests, settings: Settings
) -> Results:
    """The general case: scikit-learn's ``fit`` on the training rows, then ``predict``."""
    results: Results = {}
    with settings.active():
        for fit in fits:
            with attempt(fit, results) as result:
                rows = training_rows(subset, fit)
                result.rows = len(rows)
                model = seeded(estimator, fit.seed, fit.learner)
                fitted = fit_learner(model, rows, settings.classes, settings.threads)
                result.model, result.present = fitted
                del rows, model, fitted
            predict_tests([fit], results, tests, settings)
    return results


def block_moments(rows: Rows, sizes: Mapping[str, int], kinds: Sequence[bool]) -> list[Moments]:
    with limit_threads(1):
        return [least_squares.moments(rows, sizes, weighted) for weighted in kinds]


def merge_moments(parts: Sequence[list[Moments]]) -> list[Moments]:
    with limit_threads(1):
        return [least_squares.merge(kind) for kind in zip(*parts, strict=True)]


def moment_kinds(estimators: Sequence[Any], weighted: bool) -> list[bool]:
    """Which moments these learners need: weighted ones, unweighted ones, or both."""
    if weighted and any(map(least_squares.has_scaler, estimators)):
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
    count = len(moments[0].weight)
    labels = dict(zip(sizes, np.indices(list(sizes.values())).reshape(-1, count), strict=True))
    with settings.active():
        for fit in fits:
            with attempt(fit, results) as result:
                within = tuple(pair for pair in fit.within if pair[0] in sizes)
                blocks = np.flatnonzero(matches(labels, fit.train + within, count))
                pooled = [kind.pool(blocks) for kind in moments]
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


def as_learner(ensemble: Any, outer: Mapping[Where, tuple[np.ndarray, Rows]], fit: Fit) -> Results:
    """A nested ensemble's result, in the form of any other learner's."""
    results: Results = {}
    with attempt(fit, results) as result:
        models, predictor = ensemble._fitted["models"], Predictor(ensemble)
        result.rows = int(models.drop_duplicates("subset")["rows"].sum())
        result.seconds, result.dropped = models["fit_time"].sum(), ensemble._fitted["errors"]
        result.model = ensemble if fit.keep else None
        result.present = np.arange(predictor.n_classes) if predictor.n_classes else None
        for where, (Z, rows) in outer.items():
            prediction = _finite(predictor.combine(Z, rows.X))
            result.predictions[where] = np.clip(prediction, *fit.bounds or (None, None))
    return results


def with_tests(
    function: Callable[..., Results],
    estimator: Any,
    fits: Sequence[Fit],
    source: Any,
    filters: Sequence[Where],
    rows: Sequence[Rows],
    *rest: Any,
) -> Results:
    return function(estimator, fits, source, dict(zip(filters, rows, strict=True)), *rest)
