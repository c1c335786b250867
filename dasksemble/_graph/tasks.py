"""What runs inside the fit tasks: plain functions of rows and estimators."""

from __future__ import annotations

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, set_config
from sklearn.base import is_classifier

from dasksemble._core.filters import RowFilter
from dasksemble._core.rows import Rows
from dasksemble._core.threads import inside_task, limit_threads
from dasksemble._learners.fitting import fit_learner, fit_transformer
from dasksemble._learners.inspect import apply_steps, fresh, last_step
from dasksemble._learners.kernels import ImpreciseError
from dasksemble._learners.predicting import Bounds, Models, all_classes, clipped
from dasksemble._learners.seeds import seeded
from dasksemble.scaling import ScaledRegressor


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
    train: RowFilter
    bounds: Bounds
    may_fail: bool
    within: RowFilter  # its subset, for a task that sees the moments of all subsets
    tests: list[RowFilter] = field(default_factory=list)
    keep: bool = False  # whether the model is wanted, or only its predictions
    out_of_bag: list[RowFilter] = field(
        default_factory=list
    )  # training rows for a forest to predict


@dataclass
class Result:
    rows: int = 0
    seconds: float = 0.0
    predictions: dict[RowFilter, np.ndarray] = field(default_factory=dict)
    model: Any = None
    present: np.ndarray | None = None
    error: str | None = None
    dropped: list[str] = field(default_factory=list)  # the errors inside a nested ensemble
    bounds: Any = None  # the limits of a built-in regressor's predictions


Results = dict[tuple[str, RowFilter], Result]
Tests = Mapping[RowFilter, Rows]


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
                result.predictions[where] = finite(np.full(1, np.nan) if Z is None else Z[:, m])
    for fit in fits:
        if not fit.keep:
            results[fit.model, fit.train].model = None
    return results


def finite(prediction: np.ndarray) -> np.ndarray:
    if not np.isfinite(prediction).all():
        count = np.count_nonzero(~np.isfinite(prediction))
        raise ValueError(f"{count} of its predictions are NaN or infinite")
    return prediction


def _fit_one(
    model: Any, fit: Fit, rows: Rows, tests: Tests, settings: Settings, results: Results
) -> Result:
    with attempt(fit, results) as result:
        if not len(rows):
            raise ValueError("no rows are left to train on; use fewer subsets or other folds")
        result.rows = len(rows)
        if fit.out_of_bag:
            last_step(model).set_params(oob_score=True)
        result.model, result.present = fit_learner(model, rows, settings.classes, settings.threads)
        if isinstance(last := last_step(result.model), ScaledRegressor):
            result.bounds = last.bounds_
        if fit.out_of_bag:
            values = _take_out_of_bag(last_step(result.model), len(rows))
            if result.present is not None:
                values = all_classes(values, result.present, settings.n_classes)
            values = clipped(values, fit.bounds)
            result.predictions.update({w: values[rows.matches(w)] for w in fit.out_of_bag})
    predict_tests([fit], results, tests, settings)
    return result


def _take_out_of_bag(forest: Any, n: int) -> np.ndarray:
    """Each training row as predicted by the trees that never drew it. The forest forgets them."""
    if not hasattr(forest, "oob_score_"):  # the stand-in for a training set with one class
        return np.ones((n, 1))
    del forest.set_params(oob_score=False).oob_score_
    return vars(forest).pop(
        "oob_decision_function_" if is_classifier(forest) else "oob_prediction_"
    )


def fit_and_predict(
    estimator: Any, fits: Sequence[Fit], subset: Rows, tests: Tests, settings: Settings
) -> Results:
    """The general case: scikit-learn's ``fit`` on the training rows, then ``predict``."""
    results: Results = {}
    with settings.active():
        template = seeded(estimator, fits[0].seed, fits[0].learner)
        for fit in fits:
            model = template if fit is fits[-1] else fresh(template)
            result = _fit_one(model, fit, subset.where(fit.train), tests, settings, results)
            # The same parameters need checking once. Leaving the context undoes this.
            set_config(skip_parameter_validation=result.error is None)
    return results


class Prefix(NamedTuple):
    """The fitted first steps of some pipelines, and the rows as those steps leave them."""

    steps: list[Any]
    train: Rows
    tests: Tests


def fit_prefix(
    pipeline: Any, fits: Sequence[Fit], subset: Rows, tests: Tests, settings: Settings, length: int
) -> Prefix:
    (fit,) = fits
    with settings.active(), suppress(Exception):
        front, rows = seeded(pipeline, fit.seed, fit.learner)[:length], subset.where(fit.train)
        if not settings.n_classes or np.ptp(rows.y):
            train = Rows(fit_transformer(front, rows, settings.classes), rows.columns)
            new = {
                w: Rows(apply_steps(front.steps, t.X.copy()), t.columns)
                for w, t in tests.items()
                if len(t)
            }
            return Prefix(front.steps, train, {**tests, **new})
    # Each learner then meets the fault, or the single class, itself and under its own name.
    return Prefix([], subset.where(fit.train), tests)


def fit_after_prefix(
    pipeline: Any, fits: Sequence[Fit], prefix: Prefix, _tests: Tests, settings: Settings
) -> Results:
    (fit,), length = fits, len(prefix.steps)
    results: Results = {}
    with settings.active():
        model = seeded(pipeline, fit.seed, fit.learner)
        rest = model[-1] if len(model) == length + 1 else model[length:]
        result = _fit_one(rest, fit, copy.deepcopy(prefix.train), prefix.tests, settings, results)
    if length and result.model is not None:
        last = [(model.steps[-1][0], result.model)]
        model.steps = prefix.steps + (result.model.steps if len(model) > length + 1 else last)
        result.model = model
    return results


def with_tests(
    function: Callable[..., Results],
    estimator: Any,
    fits: Sequence[Fit],
    source: Any,
    filters: Sequence[RowFilter],
    rows: Sequence[Rows],
    *rest: Any,
) -> Results:
    return function(estimator, fits, source, dict(zip(filters, rows, strict=True)), *rest)
