import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeRegressor

from dasksemble import SubsembleRegressor, SuperLearnerRegressor, cross_validate
from dasksemble._checkpoint import Store
from tests.support import as_kind, frame, regression

X, Y = regression()
STORED = Path(__file__).parent / "stored"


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


def test_fsspec_url(model, log, tmp_path):
    model.set_params(checkpoint=f"memory://{tmp_path.name}").fit(X, Y).fit(X, Y)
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


def stored_example(folder):
    data = np.arange(120.0).reshape(60, 2) ** 2 % 17
    with dask.config.set(scheduler="sync"):
        return SubsembleRegressor(Ridge(), cv=2, checkpoint=folder).fit(data, data[:, 0] % 5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_stored_checkpoint_resumes(tmp_path):
    """The store was written with random_state=None, so this needs its seed."""
    folder = shutil.copytree(STORED / "checkpoint-1", tmp_path / "store")
    names = [path.name for path in (folder / "fits").iterdir()]
    assert all(Store(folder).load(name) is not None for name in names)
    level_one, version = pickle.loads((STORED / "checkpoint-1.expected").read_bytes())
    assert_allclose(stored_example(folder).level_one_, level_one)
    if version == sklearn.__version__:  # another version's fits are redone
        assert len(list((folder / "fits").iterdir())) == len(names)
