"""Strings among the learners."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge

from dasksemble import (
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    default_library,
)
from dasksemble._core.penalties import logistic_regression
from tests.support import classification, frame, regression

X, Y = regression()
OPTIONS = {"cv": 2, "random_state": 0}


def test_a_name_is_that_learner_of_the_library():
    library = dict(default_library(False, len(Y), X.shape[1]))
    by_name = SuperLearnerRegressor(["linear", ("trees", "boosting"), Ridge()], **OPTIONS)
    pairs = [("linear", library["linear"]), ("trees", library["boosting"]), Ridge()]
    expected = SuperLearnerRegressor(pairs, **OPTIONS).fit(X, Y)
    assert by_name.fit(X, Y).level_one_.equals(expected.level_one_)
    assert list(by_name.weights_.index) == ["linear", "trees", "ridge"]


def test_mean_and_glm_for_numbers_beside_a_category():
    level = np.arange(len(Y)) % 3
    table, y = frame(X, level=np.array(list("abc"))[level]), Y + level**2
    weight = np.linspace(1, 3, len(y))
    model = SuperLearnerRegressor(["mean", "glm"], **OPTIONS).fit(table, y, weight)
    dummies = np.column_stack([X, level == 1, level == 2])
    assert_allclose(model.transform(table)[:, 0], np.average(y, weights=weight))
    expected = LinearRegression().fit(dummies, y, weight).predict(dummies)
    assert_allclose(model.transform(table)[:, 1], expected, atol=1e-8)


def test_mean_and_glm_for_classes():
    X, y = classification()
    model = SuperLearnerClassifier(("mean", "glm"), **OPTIONS).fit(X, y)
    assert_allclose(model.transform(X)[:, 0], y.mean())
    expected = logistic_regression(0, tol=1e-10).fit(X, y).predict_proba(X)[:, 1]
    assert_allclose(model.transform(X)[:, 1], expected, atol=1e-4)


def test_drop_removes_a_learner():
    model = SubsembleRegressor([("a", Ridge()), ("b", "glm"), ("c", "mean")], **OPTIONS)
    dropped = clone(model).set_params(c="drop", a="drop").fit(X, Y)
    alone = SubsembleRegressor({"b": "glm"}, **OPTIONS).fit(X, Y)
    assert_array_equal(dropped.predict(X), alone.predict(X))
    assert dropped.get_params()["a"] == "drop"
    assert dropped.set_params(a=Ridge(), a__alpha=3).get_params()["a__alpha"] == 3


@pytest.mark.parametrize(
    ("estimators", "features", "message"),
    [
        ("boostin", X, "one of .*'boosting'.*got 'boostin'"),
        ([("a", "drop")], X, 'all are "drop"'),
        (["network"], sparse.csr_matrix(X), "'network' needs a dense table.*'linear'"),
        (["boosting"], ["some text"] * len(Y), "'boosting' needs a .*table.*'linear'"),
    ],
)
def test_refusals(estimators, features, message):
    with pytest.raises(ValueError, match=message):
        SuperLearnerRegressor(estimators).fit(features, Y)


def test_a_name_has_no_parameters_to_set():
    with pytest.raises(ValueError, match="pipeline from default_library"):
        SuperLearnerRegressor(["boosting"]).set_params(boosting__n_estimators=3)
