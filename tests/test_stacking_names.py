"""What code that was written for scikit-learn's stacking relies on."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble import SubsembleRegressor, SuperLearnerClassifier, SuperLearnerRegressor
from tests.support import KINDS, as_kind, classification, frame, regression

STUMP = DecisionTreeRegressor(max_depth=1)
CLASSIFIERS = [("bayes", GaussianNB()), ("stump", DecisionTreeClassifier(max_depth=1))]


def test_named_estimators():
    X, y = regression()
    learners = [("ridge", Ridge()), ("gone", "drop"), ("stump", STUMP)]
    ours = SuperLearnerRegressor(learners).fit(X, y).named_estimators_
    theirs = StackingRegressor(learners).fit(X, y).named_estimators_
    assert list(ours) == ["ridge", "stump", "gone"] and ours["gone"] == "drop"
    assert_allclose(ours.ridge.coef_, theirs.ridge.coef_)
    model = SubsembleRegressor(Ridge()).fit(X, y)
    assert model.named_estimators_["ridge[1]"] is model.estimators_[1]


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("k", [2, 3])
def test_decision_function_of_a_scikit_learn_metalearner(k, passthrough):
    X, y = classification(k=k)
    options = {"final_estimator": LogisticRegression(), "cv": StratifiedKFold(3)}
    ours, theirs = (
        kind(CLASSIFIERS, passthrough=passthrough, **options).fit(X, y)
        for kind in (SuperLearnerClassifier, StackingClassifier)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-8)


@pytest.mark.parametrize("final", ["nonnegative", "best", GaussianNB(), LinearSVC()], ids=str)
@pytest.mark.parametrize("k", [2, 3])
def test_decision_function_gives_the_probabilities(k, final):
    X, y = classification(k=k)
    model = SuperLearnerClassifier(CLASSIFIERS, final_estimator=final, cv=3).fit(X, y)
    scores, probabilities = model.decision_function(X), model.predict_proba(X)
    if k == 2:
        assert_allclose(special.expit(scores), probabilities[:, 1], atol=1e-12)
    else:
        assert_allclose(special.softmax(scores, axis=1), probabilities, atol=1e-12)
    assert np.isfinite(scores).all() and model.decision_function(X[:0]).shape == scores[:0].shape
    for kind in ("dask_array", "dask_frame"):
        assert_allclose(model.decision_function(as_kind(X, kind)).compute(), scores)


@pytest.mark.parametrize("kind", KINDS)
def test_passthrough_with_no_other_change(kind):
    X, y = regression()
    learners, folds = [("stump", STUMP)], KFold(4)
    theirs = StackingRegressor(learners, passthrough=True, cv=folds).fit(X, y)
    ours = SuperLearnerRegressor(learners, passthrough=True, cv=folds).fit(as_kind(X, kind), y)
    assert ours.score(as_kind(X, kind), y) > theirs.score(X, y) - 0.01
    assert_allclose(np.asarray(ours.transform(as_kind(X, kind))), theirs.transform(X))
    assert list(ours.get_feature_names_out()[:3]) == ["stump", "x0", "x1"]


def test_passthrough_takes_raw_columns():
    rng = np.random.default_rng(0)
    X = frame(rng.normal(size=(600, 2))).assign(shop=rng.choice(["a", "b", None], 600))
    y = np.where(X["x0"] + 3 * (X["shop"] == "a") + rng.normal(size=600) / 3 > 1, "yes", "no")
    X.loc[::20, "x1"] = np.nan
    model = SuperLearnerClassifier("mean", passthrough=True, cv=3).set_output(transform="pandas")
    assert log_loss(y, model.fit(X, y).predict_proba(X)) < 0.2
    for transformed in (model.transform(X), model.transform(dd.from_pandas(X, 3)).compute()):
        assert transformed["mean"].dtype == float
        assert list(transformed.columns) == ["mean", "x0", "x1", "shop"]
        assert list(transformed["shop"].dropna()) == list(X["shop"].dropna())


def test_passthrough_keeps_a_sparse_matrix_sparse():
    X, y = regression()
    matrix = sparse.csr_matrix(X)
    model = SuperLearnerRegressor(STUMP, passthrough=True, cv=3).fit(matrix, y)
    assert model.score(matrix, y) > Ridge().fit(X, y).score(X, y) - 0.02
    assert_allclose(model.transform(matrix)[:, 1:].toarray(), X)


def test_passthrough_follows_the_loss():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    rate = np.exp(np.abs(X[:, 0]) + X[:, 1] / 2)
    y = rng.poisson(rate)
    model = SuperLearnerRegressor("boosting", passthrough=True, loss="poisson", cv=3).fit(X, y)
    assert mean_poisson_deviance(y, model.predict(X)) < 1.1 * mean_poisson_deviance(y, rate)


def test_with_your_own_metalearner_transform_gives_only_predictions():
    X, y = regression()
    model = SuperLearnerRegressor(STUMP, final_estimator=Ridge(), passthrough=True).fit(X, y)
    assert model.transform(X).shape == (len(X), 1)
