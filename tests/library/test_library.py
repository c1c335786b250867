"""The built-in library on raw tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from dasksemble import (
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    default_library,
)
from dasksemble.encoding import TableEncoder
from tests.support import ESTIMATORS, Job, output, partitioned, regression

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def raw_table(n):
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=n), rng.integers(3, size=n)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D")
    X = pd.DataFrame(
        {
            0: np.where(rng.random(n) < 0.05, np.nan, x).astype("float32"),
            "text": np.array(["a", "b", None])[level],
            "level": pd.Categorical(rng.choice([10, 20], n)),
            "nullable": pd.array([None, *rng.integers(5, size=n - 1)], "Int64"),
            "arrow": pd.array(rng.normal(size=n), "float64[pyarrow]"),
            "flag": pd.array([None, *(rng.random(n - 1) < 0.5)], "boolean"),
            "when": when,
            "written": when.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "span": pd.to_timedelta(rng.random(n), "h"),
            "order_id": np.arange(n),
            "token": [f"t{i}" for i in range(n)],
            "empty": np.nan,
            "constant": 7,
            "infinite": np.where(rng.random(n) < 0.1, np.inf, 1),
        }
    )
    return X, 2 * x + 2 * level + 3 * (when.day_of_week >= 5) + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_raw_frame(kind, anywhere):
    X, y = raw_table(500)
    y = Job(kind, True).target(y)
    model = kind(cv=2, random_state=0).fit(partitioned(X[:400], [150]), y[:400], np.full(400, 2.0))
    assert model.score(X[400:], y[400:]) > 0.8
    new, missing = X[:5].assign(text="unseen", level=30), X[:5].assign(text=None, level=np.nan)
    assert_array_equal(output(model, new), output(model, missing))
    assert b"dasksemble._" not in pickle.dumps(model)


@pytest.mark.parametrize("n_rows", [5_000, 100_000])
@pytest.mark.parametrize("k", [0, 3])
def test_every_learner_of_the_larger_libraries_learns(n_rows, k):
    X, y = raw_table(2500)
    y = np.array(["x", "y", "z"])[np.digitize(y, np.quantile(y, [0.3, 0.6]))] if k else y
    library = default_library(bool(k), n_rows, X.shape[1])
    for _, learner in library:
        if hasattr(learner[-1].estimator, "num_leaves"):
            learner[-1].estimator.set_params(n_estimators=60)
    kind = SuperLearnerClassifier if k else SuperLearnerRegressor
    model = kind(library, cv=0.3, random_state=0).fit(X, y, np.ones(2500))
    assert model.cv_risk_.max() < (0.7 if k else 0.25 * y.var())
    expected = output(model, X[:100])
    assert_allclose([output(model, X[:100]) for _ in range(3)][-1], expected)


def test_encoder():
    X, _ = raw_table(60)
    encoder = TableEncoder("codes").fit(X)
    dropped = [name for name, kind in encoder.kinds_.items() if kind == "dropped"]
    assert dropped == ["token", "empty"] and encoder.kinds_["written"] == "date"
    codes = encoder.transform(X)
    assert_array_equal(codes[:, 4:8], codes[:, 8:12])
    assert_array_equal(codes[:, 6], X["when"].dt.day_of_week)
    assert_array_equal(encoder.transform(X.astype({"level": float})), codes)
    assert np.isfinite(TableEncoder().fit_transform(X)).all()


@pytest.mark.parametrize("kind", [SuperLearnerClassifier, SubsembleClassifier])
def test_sparse_text_and_tiny_input(kind):
    X, y = regression(200)
    assert kind(cv=2).fit(sparse.csr_array(X), y > 0).score(sparse.csr_array(X), y > 0) > 0.8
    text = ["good film" if value > 0 else "poor film" for value in y]
    assert kind(cv=2).fit(text, y > 0).score(text, y > 0) == 1
    assert kind().fit(X[:8], np.arange(8) % 2).predict_proba(X).shape == (200, 2)


def test_a_constant_target_and_an_extended_library():
    X, y = regression(60)
    assert_allclose(SuperLearnerRegressor(cv=2).fit(X, y * 0 + 4).predict(X), 4)
    extra = ("knn", make_pipeline(TableEncoder(), KNeighborsRegressor()))
    model = SubsembleRegressor([*default_library(False, 30, 3, scalable=True), extra], cv=2)
    names = list(model.fit(X, y).summary()["learner"].unique())
    assert names == ["boosting", "feature_boosting", "linear", "knn"]
