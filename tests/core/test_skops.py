"""Ensembles in skops' format, which is also MLflow's default."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from dasksemble import SubsembleClassifier, SubsembleRegressor, SuperLearnerClassifier
from dasksemble.encoding import TableEncoder
from tests import stored_examples
from tests.stored_examples import labels, table
from tests.support import output, run

X, Y = table(200)
LEARNER = make_pipeline(TableEncoder(), Ridge())


def reloaded(model):
    data = skops.io.dumps(model)
    needs_trust = skops.io.get_untrusted_types(data=data)
    assert not [
        name for name in needs_trust if name.startswith(("dasksemble._", "dask.", "pandas.core"))
    ]
    return skops.io.loads(data, trusted=needs_trust)


def assert_alike(loaded, model, rows):
    assert_array_equal(output(loaded, rows), output(model, rows))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    pd.testing.assert_frame_equal(loaded.level_one_, model.level_one_)


def test_the_built_in_library():
    model = SuperLearnerClassifier(cv=2, random_state=0).fit(X, labels(Y, 3))
    assert_alike(reloaded(model), model, X)


@pytest.mark.parametrize(
    "levels",
    [
        pd.Index(["b", "a"]),
        pd.Index(["b", 1]),
        pd.Index([True, False]),
        pd.Index([2, 1], dtype="Int64"),
        pd.interval_range(0, 2),
        pd.date_range("2020", periods=2),
        pd.date_range("2020", periods=2, tz="Europe/Paris"),
        pd.period_range("2020", periods=2, freq="M"),
    ],
    ids=lambda levels: str(levels.dtype),
)
def test_levels_and_subset_labels_of_any_dtype(levels):
    column = pd.Categorical.from_codes(np.arange(200) % 2, levels, ordered=True)
    data = X[["x"]].assign(level=column)
    subset = None if levels.dtype == object else np.sort(np.asarray(column))
    model = SubsembleRegressor(LEARNER, cv=2).fit(data, Y, subset=subset)
    loaded = reloaded(model)
    assert_array_equal(loaded.predict(data), model.predict(data))
    assert list(loaded.summary()["subset"]) == list(model.summary()["subset"])
    stored = loaded._state().schema.categories["level"].categories
    assert stored.equals(levels) and stored.dtype == levels.dtype


@pytest.mark.parametrize("names", [[7, 3], [("a", "x"), ("a", "y")]], ids=str)
def test_any_column_names(names):
    data = X[["x", "text"]].set_axis(pd.Index(names), axis=1)
    model = SubsembleRegressor(LEARNER, cv=2).fit(data, Y)
    loaded = reloaded(model)
    assert_alike(loaded, model, data)
    assert loaded.column_kinds_ == model.column_kinds_


@pytest.mark.slow
def test_every_kind_of_ensemble():
    for _, model, rows in stored_examples.ensembles():
        assert_alike(reloaded(model), model, rows)


LOADER = """
import pickle, sys
import mlflow, skops.io
from numpy.testing import assert_array_equal

X, y, probabilities, predictions, updated = pickle.load(open("expected", "rb"))
mlflow.set_tracking_uri("sqlite:///mlflow.db")
assert_array_equal(mlflow.pyfunc.load_model(sys.argv[1]).predict(X), predictions)
for model in [
    pickle.load(open("model.pickle", "rb")),
    skops.io.load("model.skops", trusted=skops.io.get_untrusted_types(file="model.skops")),
    mlflow.sklearn.load_model(sys.argv[1]),
]:
    assert_array_equal(model.predict_proba(X), probabilities)
    assert_array_equal(model.partial_fit(X, y).predict_proba(X), updated)
print("alike")
"""
LOGGER = """
import pickle
import mlflow, skops.io

model = pickle.load(open("model.pickle", "rb"))
mlflow.set_tracking_uri("sqlite:///mlflow.db")
trusted = skops.io.get_untrusted_types(file="model.skops")
info = mlflow.sklearn.log_model(model, name="m", skops_trusted_types=trusted, pip_requirements=[])
assert info.flavors["sklearn"]["serialization_format"] == "skops"
print(info.model_uri)
"""


@pytest.mark.slow
def test_each_format_in_a_fresh_process(tmp_path):
    batches = [(rows, labels(y, 3)) for rows, y in (table(1000, seed) for seed in range(3))]
    model = SubsembleClassifier(cv=2, random_state=0).fit(*batches[0]).partial_fit(*batches[1])
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
    skops.io.dump(model, tmp_path / "model.skops")
    rows, y = batches[2]
    before = model.predict_proba(rows), model.predict(rows)
    updated = model.partial_fit(rows, y).predict_proba(rows)
    (tmp_path / "expected").write_bytes(pickle.dumps((rows, y, *before, updated)))
    uri = run(sys.executable, "-c", LOGGER, cwd=tmp_path).split()[-1]
    assert run(sys.executable, "-c", LOADER, uri, cwd=tmp_path).endswith("alike\n")
