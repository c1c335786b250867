import contextlib
import functools
import importlib
import sqlite3
import subprocess
import sys
from typing import ClassVar

import dask.dataframe as dd
import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeRegressor

from dasksemble import SubsembleRegressor, SuperLearnerRegressor, cross_validate
from tests.support import as_kind, frame, regression

X, Y = regression()


class Logged(RegressorMixin, BaseEstimator):
    """A random tree that adds a line to a file for each fit."""

    def __init__(self, log, random_state=None):
        self.log, self.random_state = log, random_state

    def fit(self, X, y, sample_weight=None):
        with open(self.log, "a") as file:
            file.write("fit\n")
        self.tree_ = ExtraTreeRegressor(random_state=self.random_state).fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return self.tree_.predict(X)


def fits(log):
    count = len(log.read_text().split()) if log.exists() else 0
    log.unlink(missing_ok=True)
    return count


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def model(tmp_path, log):
    options = {"cv": 3, "level_one_rows": 100, "checkpoint": tmp_path / "store"}
    return SubsembleRegressor([("first", Logged(log))], **options)


def test_only_missing_and_damaged_fits_are_redone(model, log, anywhere):
    data = as_kind(X, "dask_frame")
    expected, level_one = model.fit(data, Y).predict(X), model.level_one_
    assert fits(log) == 8
    assert_array_equal(model.fit(data, Y).predict(X), expected)
    assert fits(log) == 0
    entries = [path for path in (model.checkpoint / "fits").iterdir() if path.stat().st_size > 200]
    entries[0].unlink()
    entries[1].write_bytes(entries[1].read_bytes()[:-9])
    assert_array_equal(model.fit(data, Y).predict(X), expected)
    assert fits(log) == 2 and model.level_one_.equals(level_one)


def test_adding_a_learner_fits_that_learner_alone(model, log, tmp_path):
    before = model.fit(X, Y).level_one_
    model.set_params(estimators=[("new", Logged(tmp_path / "new")), *model.estimators])
    after = model.set_params(final_estimator="convex").fit(X, Y).level_one_
    assert (fits(log), fits(tmp_path / "new")) == (8, 8)
    assert after[before.columns].equals(before)


def test_evaluation_and_nested_ensembles_resume(model, log):
    outer = SuperLearnerRegressor([model, Ridge()], cv=2, checkpoint=model.checkpoint)
    expected = cross_validate(outer, X, Y, cv=2).predictions
    assert fits(log) == 2 * 3 * 8
    assert cross_validate(outer, X, Y, cv=2).predictions.equals(expected) and not fits(log)


@pytest.mark.parametrize(
    "change",
    [
        {"cv": 4},
        {"cv": KFold(3)},
        {"subsets": 3},
        {"clip": True},
        {"random_state": 1},
        {"first__random_state": 1},
        {"level_one_rows": 99},
    ],
)
def test_other_parameters_are_not_answered_from_the_store(model, change):
    model.set_params(random_state=0).fit(X, Y)
    resumed = model.set_params(**change).fit(X, Y).level_one_
    assert resumed.equals(model.set_params(checkpoint=None).fit(X, Y).level_one_)


def test_a_rewritten_file_is_not_answered_from_the_store(model, log, tmp_path):
    df = frame(X, y=Y, w=1.0)
    for column in df:
        df.loc[200, column] += 1
        df.to_parquet(tmp_path / "data.parquet")
        model.fit(dd.read_parquet(tmp_path / "data.parquet"), "y", sample_weight="w")
        assert fits(log) == 8


def test_edited_code_is_not_answered_from_the_store(model):
    model.set_params(random_state=0)
    for function in (lambda X: X[:, :1], lambda X: X[:, :2]):
        model.set_params(estimators=make_pipeline(FunctionTransformer(function), Ridge()))
        assert model.fit(X, Y).estimators_[0][-1].n_features_in_ == function(X).shape[1]


def test_folder_is_private_and_versioned(model):
    model.fit(X, Y)
    paths = [model.checkpoint, *model.checkpoint.rglob("*")]
    assert not any(path.stat().st_mode & 0o077 for path in paths)
    marker = model.checkpoint / "dasksemble-format"
    assert marker.read_text() == "1\n"
    marker.write_text("2\n")
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        model.fit(X, Y)


@pytest.mark.parametrize("cache", ["", "filecache::", "simplecache::"])
@pytest.mark.parametrize("url", ["memory://{}/run[1]/a", "file://{}/run[1]", "local://{}/a"])
def test_fsspec_url(model, log, tmp_path, cache, url):
    model.set_params(checkpoint=cache + url.format(tmp_path)).fit(X, Y).fit(X, Y)
    assert fits(log) == 8


def test_a_full_disk_is_a_clear_error(tmp_path):
    program = """
import resource, sys, dask.array as da
from sklearn.tree import ExtraTreeRegressor
from dasksemble import SubsembleRegressor
X = da.random.default_rng(0).random((1000, 2))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for data in (X.compute(), X):
    try:
        SubsembleRegressor(ExtraTreeRegressor(), checkpoint=sys.argv[1]).fit(data, X[:, 0])
    except OSError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-B", "-c", program, tmp_path], text=True)
    assert "Could not write to the checkpoint" in printed and "Free some space" in printed
    assert "Could not write the scratch file" in printed and "temporary-directory" in printed
    assert not list(tmp_path.rglob("*.partial"))


COLUMNS, OPTIONS, POWER, LIMIT = [0], {"power": 1}, np.int64(1), None


@functools.lru_cache
def cached_power():
    return POWER


def with_attribute(X):
    return X**with_attribute.power


def importing(X):
    from feature_package import helpers

    return helpers.make(X)


with_attribute.power = 1


class Configured(RegressorMixin, BaseEstimator):
    OPTIONS: ClassVar = {"alpha": 1}
    mean_: float  # from Python 3.14, an annotation adds a function to the class

    @property
    def coef_(self):
        return self.ridge_.coef_

    def fit(self, X, y):
        self.ridge_ = Ridge(**self.OPTIONS).fit(X, y)
        return self

    def predict(self, X):
        return self.ridge_.predict(X)


def stored_fits(model):
    return set((model.checkpoint / "fits").iterdir())


def assert_refitted_after(change, model, learner):
    """The store answers an unchanged call, and after the change gives what no store would."""
    model.set_params(estimators=learner, random_state=0)
    old, stored = model.fit(X, Y).level_one_, stored_fits(model)
    assert model.fit(X, Y).level_one_.equals(old) and stored_fits(model) == stored
    change()
    new = model.fit(X, Y).level_one_
    assert not new.equals(old)
    assert new.equals(clone(model).set_params(checkpoint=None).fit(X, Y).level_one_)


def transformed(function):
    return make_pipeline(FunctionTransformer(function), Ridge())


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (lambda X: X[:, COLUMNS], "COLUMNS", [1]),
        (lambda X: X ** OPTIONS["power"], "OPTIONS", {"power": 2}),
        (lambda X: X**POWER, "POWER", np.int64(2)),
        (lambda X: X[:, :LIMIT], "LIMIT", 1),
        (lambda X: frame(X).eval("x0 ** @POWER").to_frame(), "POWER", np.int64(2)),
        (functools.wraps(np.power)(lambda X: X**POWER), "POWER", np.int64(2)),
        (lambda X: X ** cached_power.__wrapped__(), "POWER", np.int64(2)),
    ],
)
def test_a_changed_global_is_not_answered_from_the_store(model, monkeypatch, function, name, value):
    assert_refitted_after(
        lambda: monkeypatch.setitem(globals(), name, value), model, transformed(function)
    )


def test_changed_attributes_are_not_answered_from_the_store(model, monkeypatch):
    change = monkeypatch.setattr
    assert_refitted_after(lambda: change(Configured, "OPTIONS", {"alpha": 99}), model, Configured())
    assert_refitted_after(
        lambda: change(with_attribute, "power", 2), model, transformed(with_attribute)
    )


def test_an_edited_module_is_not_answered_from_the_store(model, tmp_path, monkeypatch):
    (folder := tmp_path / "feature_package").mkdir()
    (folder / "__init__.py").touch()
    (folder / "helpers.py").write_text("POWER = 1\ndef make(X): return X**POWER")
    monkeypatch.syspath_prepend(tmp_path)
    helpers = importlib.import_module("feature_package.helpers")

    def edit():
        (folder / "helpers.py").write_text("POWER = 1\ndef make(X): return abs(X)**POWER")
        importlib.reload(helpers)

    assert_refitted_after(edit, model, transformed(importing))
    assert_refitted_after(
        lambda: setattr(helpers, "POWER", 3), model, transformed(lambda X: helpers.make(X))
    )


def test_the_built_in_learners_keys_hold_their_code_and_lightgbms_version(model, monkeypatch):
    def new_fits():
        before = stored_fits(model)
        return len(stored_fits(model.fit(X, Y)) - before)

    model.set_params(estimators=None).fit(X, Y)
    assert new_fits() == 0
    monkeypatch.setattr(lightgbm, "__version__", "99")
    assert new_fits() == 24
    monkeypatch.setattr("dasksemble._execution.versions._own_source", lambda: "edited")
    assert new_fits() == 24


class Wrapper:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.power = 1

    def __call__(self, X):
        return self.__wrapped__(X) ** self.power


def test_a_wrappers_own_state_is_in_the_key(model):
    learner = transformed(Wrapper(np.abs))
    assert_refitted_after(lambda: setattr(learner[0].func, "power", 2), model, learner)


def test_numpys_global_generator_is_not_in_the_key(model):
    search = RandomizedSearchCV(Ridge(), {"alpha": stats.loguniform(0.1, 10)}, n_iter=1, cv=2)
    stored = stored_fits(model.set_params(estimators=search).fit(X, Y))
    np.random.random()
    assert stored_fits(model.fit(X, Y)) == stored


def test_what_cannot_be_described_is_fitted_again(model):
    connection = sqlite3.connect(":memory:")
    model.set_params(estimators=transformed(lambda X: X * bool(connection)))
    with pytest.warns(UserWarning, match="always fitted again"), contextlib.closing(connection):
        assert model.fit(X, Y).level_one_.equals(model.fit(X, Y).level_one_)
