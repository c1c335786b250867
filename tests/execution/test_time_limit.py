"""``time_limit``. How closely a limit is kept is measured by benchmarks/accuracy.py."""

import pickle
import sys
import threading
import time
from contextlib import suppress

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

from dasksemble import Regions, SubsembleRegressor, SuperLearnerRegressor, cross_validate, plots
from dasksemble._core.threads import limit_threads
from tests.support import KINDS, ROOT, as_kind, regression, run, until

X, Y = regression(600)
STARTED = []


class Endless(RegressorMixin, BaseEstimator):
    """It swallows errors, as some learners do."""

    def fit(self, X, y):
        while True:
            try:
                time.sleep(0.01)
            except Exception:
                continue

    def predict(self, X):
        raise AssertionError("It was never fitted.")


class Noted(KNeighborsRegressor):
    def fit(self, X, y):
        STARTED.append(self.n_neighbors)
        return super().fit(X, y)


def is_idle():
    return not any(thread.name == "dasksemble-timed" for thread in threading.enumerate())


def test_unfinished_learners_are_skipped_and_stopped(anywhere):
    learners = [("knn", KNeighborsRegressor()), ("endless", Endless()), ("later", Ridge())]
    options = {"subsets": 2, "cv": 3, "random_state": 0}
    expected = SubsembleRegressor(learners[:1], **options).fit(X, Y).predict(X)
    model = SubsembleRegressor(learners, time_limit=6, **options).fit(X, Y)
    assert_allclose(model.predict(X), expected)
    table = pickle.loads(pickle.dumps(model)).summary()
    assert table["risk_basis"].tolist() == 2 * ["cross-validated"] + 4 * ["skipped"]
    assert table["learner"].unique().tolist() == ["knn", "endless", "later"]
    assert not table["weight"][2:].any() and len(model.weights_) == 2
    assert "skipped for lack of time: 4" in model._repr_html_()
    until(is_idle)


def test_plots_with_skipped_models():
    model = SuperLearnerRegressor([Ridge(), Noted(), Endless()], cv=2, time_limit=2).fit(X, Y)
    assert len(plots.plot_weights(model).patches) == 3
    assert plots.plot_correlation(model).images[0].get_array().shape == (2, 2)


def test_a_limit_too_short_for_any_learner():
    for learner, limit in [(Endless(), 0.2), (None, 1e-3)]:
        with pytest.raises(TimeoutError, match=f"time_limit={limit} is too short.*Raise the"):
            SubsembleRegressor(learner, time_limit=limit).fit(X, Y)
    until(is_idle)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("subsets", [3, Regions(2), "supervised"], ids=str)
def test_an_ample_limit_changes_nothing(kind, subsets):
    scaled = [make_pipeline(StandardScaler(), KNeighborsRegressor(k)) for k in (2, 3)]
    model = SubsembleRegressor([Ridge(), *scaled], subsets=subsets, cv=2, random_state=0)
    limited = clone(model).set_params(time_limit=1000)
    assert_allclose(*(each.fit(as_kind(X, kind), Y).level_one_ for each in (model, limited)))


def test_learners_start_in_list_order():
    STARTED.clear()
    nested = SubsembleRegressor([Noted(2), Noted(3)], subsets=2, cv=2)
    with dask.config.set(scheduler="sync"):
        model = SuperLearnerRegressor([Noted(1), nested, Noted(4)], cv=2, time_limit=1000)
        model.fit(as_kind(X, "dask_array"), Y)
    assert sorted(STARTED) == STARTED and np.unique(STARTED).tolist() == [1, 2, 3, 4]


def test_a_nested_ensemble_is_skipped_whole_or_in_part():
    partly = SubsembleRegressor([Noted(), Endless()], subsets=2, cv=2)
    learners = [("partly", partly), ("late", SubsembleRegressor(Ridge()))]
    model = SuperLearnerRegressor(learners, cv=2, time_limit=2).fit(X, Y)
    assert model.summary()["risk_basis"].tolist() == ["cross-validated", "skipped"]
    assert model.estimators_[0].summary()["risk_basis"].tolist().count("skipped") == 2


def test_an_evaluation_reports_the_learners_that_finished():
    model = SuperLearnerRegressor([Ridge(), Endless()], cv=2, time_limit=1)
    result = cross_validate(model, X, Y, cv=2)
    assert result.risk.index.tolist() == ["ensemble", "best", "ridge"]
    assert result.skipped == ("endless",) and "lack of time: endless" in repr(result)


def test_features_that_are_built_for_each_learner_give_the_same_model(monkeypatch):
    model = SuperLearnerRegressor(["boosting", "linear"], cv=2, time_limit=1000, random_state=0)
    expected = model.fit(X, Y).transform(X)
    monkeypatch.setattr("dasksemble._graph.dispatch._MOST_WAITING_VALUES", 0)
    assert_allclose(model.fit(X, Y).transform(X), expected)
    assert model.estimators_[0][1] is not model.estimators_[1][1]


def test_a_thread_limit_ends_with_the_thread_that_failed_to_release_it():
    before = threadpool_info()
    left_open = limit_threads(1)
    thread = threading.Thread(target=left_open.__enter__)
    thread.start()
    thread.join()
    with limit_threads(1):
        pass
    assert threadpool_info() == before
    with suppress(ValueError):
        left_open.__exit__(None, None, None)


def test_a_checkpoint_keeps_what_finished(tmp_path):
    options = {"cv": 2, "checkpoint": tmp_path, "random_state": 0}
    learners = [("first", Noted(1)), ("slow", Endless())]
    STARTED.clear()  # the list is part of the learner's key
    SuperLearnerRegressor(learners, time_limit=2, **options).fit(X, Y)
    STARTED.clear()
    SuperLearnerRegressor([learners[0], ("slow", Noted(2))], time_limit=99, **options).fit(X, Y)
    assert STARTED == [2, 2, 2]


def test_an_error_is_not_taken_for_lateness():
    with pytest.raises(ValueError, match="Learner 'noted' failed"):
        SuperLearnerRegressor([Ridge(), Noted(-1)], time_limit=99).fit(X, Y)


@pytest.mark.parametrize("limit", [0, -1, "60", True, np.nan, np.inf])
def test_bad_limits(limit):
    with pytest.raises(ValueError, match="time_limit must be"):
        SuperLearnerRegressor(Ridge(), time_limit=limit).fit(X, Y)


def test_only_the_outermost_ensemble_takes_a_limit():
    with pytest.raises(ValueError, match="on the outermost"):
        SuperLearnerRegressor(SubsembleRegressor(Ridge(), time_limit=9)).fit(X, Y)


@pytest.mark.slow
def test_a_long_compiled_call_is_killed_and_python_exits_cleanly():
    script = """
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.svm import SVR
from dasksemble import SuperLearnerRegressor
from tests.execution.test_time_limit import is_idle, until
X = np.random.default_rng(0).normal(size=(90_000, 21))
model = SuperLearnerRegressor([Ridge(), SVR(C=1000)], cv=2, time_limit=8).fit(X[:, 1:], X[:, 0])
until(is_idle, 10)
print(model.summary()["risk_basis"].tolist())
"""
    assert run(sys.executable, "-c", script, cwd=ROOT) == "['cross-validated', 'skipped']\n"
