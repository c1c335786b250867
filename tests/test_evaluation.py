import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble import (
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    cross_validate,
    cv_auc,
)
from tests import reference_cases as R
from tests.support import Seen, as_kind, classification, partitioned, regression


@pytest.mark.parametrize("name", ["e_cvsl_reg_NNLS", "e_cvsl_bin_NNLS"])
def test_matches_R(name, anywhere):
    case = R.load(name)
    train = R.table(case["train"])[[*R.FEATURES, "y", "fold", "inner_fold"]]
    binary = case["family"] == "binomial"
    kind = SuperLearnerClassifier if binary else SuperLearnerRegressor
    result = cross_validate(
        kind(R.learners(case), final_estimator="nnls"),
        partitioned(train, [100]),
        "y",
        fold="fold",
        inner_fold="inner_fold",
        loss="squared_error",
    )
    assert_allclose(result.weights, case["coef"], atol=1e-8)
    assert_allclose(result.predictions["ensemble"], case["sl_pred"], atol=1e-8)
    assert_allclose(result.predictions.iloc[:, 2:], case["library_pred"], atol=1e-8)
    assert_allclose(result.predictions["best"], case["discrete_pred"], atol=1e-8)
    for ours, theirs in {"risk": "ave", "se": "se", "min": "min", "max": "max"}.items():
        assert_allclose(result.risk[ours], case["summary"][theirs], atol=1e-8)


@pytest.mark.parametrize("case", R.load("f_cvauc")["cases"])
def test_cv_auc_matches_R(case):
    data, ties = R.table("auc.csv"), R.load("not_from_R")["f_cvauc.json"]
    for prefix, groups in {"": None, "pooled_": data["id"]}.items():
        arguments = data["y"], data[case["column"]], data["fold"]
        auc, se, ci = cv_auc(*arguments, groups=groups, confidence=case["confidence"])
        assert auc == pytest.approx(case["cv_auc"], abs=1e-12)
        if case["column"] == "pred":
            assert_allclose([se, *ci], [case[f"{prefix}se"], *case[f"{prefix}ci"]], atol=1e-12)
        else:
            assert se == pytest.approx(ties[f"pred_tied_{prefix}se_half_ties"], abs=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 2], [0, 0, 0], [0, 0, 0]), "two classes"),
        (([0, 1, 1], [0, 0, 0], [0, 0, 1]), "one class only"),
        (([0, 1], [0, np.nan], [0, 0]), "prediction is NaN"),
        (([0, 1], [0, 1, 2], [0, 0]), "y has 2, prediction has 3"),
    ],
)
def test_cv_auc_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        cv_auc(*arguments)


def test_shared_fits_equal_a_plain_nested_loop(monkeypatch):
    X, y = regression()
    fold, calls, fit = np.arange(240) % 10, [], KNeighborsRegressor.fit
    model = SuperLearnerRegressor([KNeighborsRegressor(), Ridge()])
    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(KNeighborsRegressor, "fit", lambda *a: calls.append(1) or fit(*a))
        result = cross_validate(model, X, y, fold=fold)
    assert len(calls) == 55
    for v in range(10):
        train = fold != v
        expected = clone(model).fit(X[train], y[train], fold=fold[train]).predict(X[~train])
        assert_allclose(result.predictions["ensemble"][~train], expected)


def test_time_series_outside_and_inside():
    X, y = regression()
    model = SuperLearnerRegressor([KNeighborsRegressor(), Ridge()], cv=TimeSeriesSplit(2))
    result = cross_validate(model, as_kind(X, "dask_array"), y, cv=TimeSeriesSplit(3))
    assert list(result.predictions.index) == list(range(60, 240))
    for train, test in TimeSeriesSplit(3).split(X):
        expected = clone(model).fit(X[train], y[train]).predict(X[test])
        assert_allclose(result.predictions.loc[test, "ensemble"], expected)


@pytest.mark.parametrize("cv", ["auto", 3, 0.3])
def test_no_outer_row_is_seen_at_any_depth(cv):
    X = np.arange(240.0)[:, None] // 2
    inner = SubsembleRegressor(Seen(), cv=cv, final_estimator="mean")
    for model in (inner, SuperLearnerRegressor([Seen(), inner], cv=2, final_estimator="mean")):
        result = cross_validate(model, X, X[:, 0], groups=X[:, 0])
        assert len(result.predictions) == 240 and not result.predictions.to_numpy().any()


def test_no_skill_on_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 5)), rng.normal(size=600)
    model = SubsembleRegressor([DecisionTreeRegressor(), KNeighborsRegressor(1)], random_state=0)
    assert cross_validate(model, X, y, cv=3).risk["risk"].min() > 0.98 * y.var()
    model = SubsembleClassifier([DecisionTreeClassifier(), KNeighborsClassifier(1)], random_state=0)
    auc = cross_validate(model, X, y > 0, cv=3, loss="auc").risk.loc["ensemble"]
    assert auc["ci_low"] < 0.5 < auc["ci_high"]


@pytest.mark.parametrize(
    ("loss", "metric", "k"),
    [
        ("log_loss", log_loss, 2),
        ("log_loss", log_loss, 3),
        ("brier", brier_score_loss, 2),
        ("brier", brier_score_loss, 3),
        ("auc", roc_auc_score, 2),
    ],
)
def test_losses_equal_scikit_learns(loss, metric, k):
    X, y = classification(k=k)
    weight, model = np.exp(X[:, 0]), SuperLearnerClassifier(GaussianNB(), cv=2, random_state=0)
    result = cross_validate(model, X, y, cv=3, sample_weight=weight, loss=loss)
    p = result.predictions["gaussiannb"].to_numpy()
    folds = [
        metric(y[f], p[f], sample_weight=weight[f]) for f in (result.fold == v for v in range(3))
    ]
    assert_allclose(result.risk.loc["gaussiannb", ["risk", "max"]], [np.mean(folds), max(folds)])


def test_copies_of_a_row_do_not_shrink_the_standard_error():
    X, y = regression()
    model, rows = SuperLearnerRegressor(Ridge(1e-9)), np.arange(240).repeat(4)
    once = cross_validate(model, X, y, fold=np.arange(240) % 3)
    copies = cross_validate(model, X[rows], y[rows], fold=rows % 3, groups=rows)
    assert_allclose(copies.risk.loc["ridge"], once.risk.loc["ridge"])
