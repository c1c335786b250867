"""``refit``: the mean of the fold models as the final model, against plain loops."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

from dasksemble import (
    Regions,
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerRegressor,
    cross_validate,
)
from dasksemble.averaging import FoldMean
from tests.support import KINDS, as_kind, classification, regression

X, Y = regression()
NEW = regression(30, seed=1)[0]
ROW = np.arange(len(Y))


def mean_of_fold_models(learner, X, y, fold, new):
    models = [clone(learner).fit(X[fold != v], y[fold != v]) for v in np.unique(fold)]
    return np.mean([model.predict(new) for model in models], axis=0)


@settings(max_examples=8)
@given(st.integers(1, 3), st.integers(2, 5), st.sampled_from(KINDS))
def test_each_final_model_is_the_mean_of_its_fold_models(n_subsets, n_folds, kind):
    subset, fold = ROW // n_folds % n_subsets, ROW % n_folds
    learners = [Ridge(30.0), KNeighborsRegressor()]
    model = SubsembleRegressor(learners, refit=False)
    model.fit(as_kind(X, kind), Y, subset=subset, fold=fold)
    expected = [
        mean_of_fold_models(each, X[subset == j], Y[subset == j], fold[subset == j], NEW)
        for each in learners
        for j in range(n_subsets)
    ]
    assert_allclose(np.asarray(model.transform(as_kind(NEW, kind, [9]))).T, expected)
    assert model.summary()["rows"].tolist() == 2 * np.bincount(subset).tolist()
    refitted = clone(model).set_params(refit=True).fit(X, Y, subset=subset, fold=fold)
    assert_allclose(model.level_one_, refitted.level_one_)


def test_probabilities_where_a_fold_lacks_a_class(anywhere):
    X, y = classification(k=3)
    y[0] = 3
    labels, fold = np.array(list("abcd"))[y], ROW % 3
    model = SubsembleClassifier(GaussianNB(), subsets=1, refit=False).fit(X, labels, fold=fold)
    expected = np.zeros((len(NEW), 4))
    for v in range(3):
        plain = GaussianNB().fit(X[fold != v], y[fold != v])
        expected[:, plain.classes_] += plain.predict_proba(NEW) / 3
    stored = pickle.dumps(model)
    (final,) = pickle.loads(stored).estimators_
    assert_allclose(final.predict_proba(NEW), expected, atol=1e-12)
    assert_allclose(model.transform(NEW), expected, atol=1e-12)
    assert list(final.classes_) == list("abcd") and b"dasksemble._" not in stored


def test_an_evaluation_predicts_by_the_mean_of_the_inner_fold_models():
    outer, inner, learner = ROW % 2, ROW % 3, KNeighborsRegressor()
    model = SuperLearnerRegressor([("knn", learner)], refit=False)
    held_out = cross_validate(model, X, Y, fold=outer, inner_fold=inner).predictions["knn"]
    for v in range(2):
        rest = outer != v
        expected = mean_of_fold_models(learner, X[rest], Y[rest], inner[rest], X[~rest])
        assert_allclose(held_out[~rest], expected)


def test_regions_and_nesting():
    X, y = regression(900)
    inner = SubsembleRegressor(KNeighborsRegressor(), subsets=Regions(2), cv=3, refit=False)
    model = SuperLearnerRegressor([("inner", inner)], cv=2, refit=False, random_state=0).fit(X, y)
    ensembles = model.estimators_[0].estimators
    assert_allclose(model.transform(NEW)[:, 0], np.mean([e.predict(NEW) for e in ensembles], 0))
    view = ensembles[0].estimators_[0]
    assert [len(mean.estimators) for (mean,) in view.estimators] == [3, 3]
    assert_allclose(ensembles[0].transform(NEW)[:, 0], view.predict(NEW))
    assert cross_validate(inner, X, y, cv=2).risk["risk"]["ensemble"] < 0.3 * y.var()


def test_a_forest_is_not_validated_out_of_bag_if_its_fold_models_are_wanted():
    model = SuperLearnerRegressor(RandomForestRegressor(50, max_depth=1), refit=False).fit(X, Y)
    assert model.summary()["risk_basis"].tolist() == ["cross-validated"]
    assert len(model.estimators_[0].estimators) == 10


@pytest.mark.parametrize(("refit", "n_rows"), [("auto", 180), (False, 180), (True, 240)])
def test_only_true_refits_after_a_holdout(refit, n_rows):
    model = SuperLearnerRegressor(Ridge(), cv=0.25, refit=refit).fit(X, Y)
    trained = ROW if refit is True else np.setdiff1d(ROW, model.level_one_.index)
    assert_allclose(model.transform(NEW)[:, 0], Ridge().fit(X[trained], Y[trained]).predict(NEW))
    assert model.summary()[["rows", "risk_basis"]].to_numpy().tolist() == [[n_rows, "holdout"]]


@pytest.mark.parametrize(
    ("cv", "averages"), [(5, True), (KFold(5), True), (2, False), (TimeSeriesSplit(), False)]
)
def test_auto_averages_built_in_boosting_where_the_folds_suit(cv, averages):
    model = SuperLearnerRegressor(["boosting", Ridge()], cv=cv, random_state=0).fit(X, Y)
    assert [isinstance(each, FoldMean) for each in model.estimators_] == [averages, False]


def test_a_checkpoint_serves_both_choices(tmp_path):
    options = {"cv": 3, "random_state": 0}
    for refit in (True, False, False):
        model = SubsembleRegressor(KNeighborsRegressor(), refit=refit, **options)
        expected = model.fit(X, Y).predict(NEW)
        assert_allclose(model.set_params(checkpoint=tmp_path).fit(X, Y).predict(NEW), expected)


def test_a_bad_value_is_refused():
    with pytest.raises(ValueError, match="refit must be"):
        SuperLearnerRegressor(Ridge(), refit="no").fit(X, Y)
