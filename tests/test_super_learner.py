import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.linear_model import BayesianRidge, ElasticNet, Lasso, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

from dasksemble import (
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    expand_grid,
)
from dasksemble.metalearners import Logit
from tests import reference_cases as R
from tests.support import Seen, Signature, Unfittable, as_kind, classification, frame, regression

METHODS = {
    "NNLS": "nnls",
    "CC_LS": "convex",
    "NNloglik": "nnloglik",
    "CC_nloglik": "convex_loglik",
    "AUC": "auc",
}
REGRESSORS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]
CLASSIFIERS = [("nb", GaussianNB()), ("tree", DecisionTreeClassifier(max_depth=3, random_state=0))]


@pytest.mark.parametrize("name", sorted(path.stem for path in R.FOLDER.glob("d_*.json")))
def test_matches_R(name):
    case = R.load(name)
    train, test, method = R.table(case["train"]), R.table(case["test"]), case["method"]
    binary = case["family"] == "binomial"
    kind = SuperLearnerClassifier if binary else SuperLearnerRegressor
    weight = train["weight"] if case["weighted"] else None
    model = kind(R.learners(case), final_estimator=METHODS[method])
    model.fit(train[R.FEATURES], train["y"], weight, fold=train["fold"])

    assert_allclose(model.level_one_, case["Z"], atol=1e-8, rtol=0)
    assert_allclose(model.transform(test), case["test_library_pred"], atol=1e-8, rtol=0)
    assert model.restack("best").weights_.argmax() == case["discrete_index"]
    if method == "NNloglik" or not binary:  # R divides by n, not by the sum of the weights
        scale = 1 if weight is None else weight.mean()
        assert_allclose(model.cv_risk_ * scale, case["cv_risk"], atol=1e-8, rtol=0)
    if method == "AUC":
        floor = max(case["ensemble_auc_on_Z"], 1 - min(case["cv_risk"]))
        assert roc_auc_score(train["y"], model.level_one_ @ model.weights_) >= floor - 1e-12
        return
    atol = 1e-4 if "loglik" in method else 1e-8
    prediction = model.predict_proba(test)[:, 1] if binary else model.predict(test)
    assert_allclose(model.weights_, case["coef"], atol=atol, rtol=0)
    assert_allclose(prediction, case["test_pred"], atol=atol, rtol=0)
    if "loglik" in method:
        exact = np.array(R.load("not_from_R")[f"{name}.json"]["coef_raw"])
        assert_allclose(model.weights_, exact / exact.sum(), atol=1e-8, rtol=0)


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("kind", ["numpy", "dask_frame"])
@pytest.mark.parametrize("k", [0, 2, 3])
def test_equals_scikit_learns_stacking(k, kind, passthrough):
    X, y = classification(k=k) if k else regression()
    weight = np.exp(X[:, 1] / 2)
    if k:
        options = {"final_estimator": LogisticRegression(), "cv": StratifiedKFold(4)}
        kinds, learners, method = (
            (SuperLearnerClassifier, StackingClassifier),
            CLASSIFIERS,
            "predict_proba",
        )
    else:
        options = {"final_estimator": Ridge(), "cv": KFold(4, shuffle=True, random_state=0)}
        kinds, learners, method = (SuperLearnerRegressor, StackingRegressor), REGRESSORS, "predict"
    ours, theirs = (each(learners, passthrough=passthrough, **options) for each in kinds)
    ours.fit(as_kind(X, kind), y, weight)
    expected = getattr(theirs.fit(X, y, sample_weight=weight), method)(X)
    assert_allclose(np.asarray(getattr(ours, method)(as_kind(X, kind))), expected, atol=1e-9)


@pytest.mark.parametrize(
    "final",
    [
        make_pipeline(Logit(), LogisticRegression()),
        LogisticRegression(l1_ratio=1, solver="saga", tol=0.01),
        HistGradientBoostingClassifier(max_iter=20),
        RandomForestClassifier(20),
        MLPClassifier(8, learning_rate_init=0.05, tol=0.01),
        GaussianNB(),
        XGBClassifier(n_estimators=10),
        GridSearchCV(LogisticRegression(), {"fit_intercept": [False, True]}, cv=2),
    ],
    ids=lambda final: type(final).__name__,
)
@pytest.mark.parametrize("k", [2, 3])
def test_any_classifier_as_metalearner(final, k):
    X, y = classification(600, k=k)
    y = np.array(["a", "b", "c"])[y]
    model = SuperLearnerClassifier(CLASSIFIERS, final_estimator=final, cv=3, random_state=0)
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 1.35 / k
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("final", [Ridge(), Lasso(0.01), ElasticNet(0.01)])
def test_restack_equals_a_fresh_fit_and_fits_no_learner(final, monkeypatch):
    X, y = regression()
    model = SuperLearnerRegressor(REGRESSORS, random_state=0).fit(X, y)
    before = model.predict(X)
    expected = clone(model).set_params(final_estimator=final).fit(X, y).predict(X)
    monkeypatch.setattr(DecisionTreeRegressor, "fit", Unfittable.fit)
    restacked = model.restack(final)
    assert_allclose(restacked.predict(X), expected)
    assert not hasattr(restacked, "weights_")
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("k", [2, 3])
def test_prune_keeps_the_predictions(k):
    X, y = classification(k=k)
    model = SuperLearnerClassifier(CLASSIFIERS, final_estimator="best").fit(X, y)
    pruned = model.prune()
    assert len(pruned.estimators_) == len(pruned.summary()) == 1 and len(model.estimators_) == 2
    assert_array_equal(pruned.predict_proba(X), model.predict_proba(X))
    assert_allclose(
        pruned.final_estimator_.predict_proba(pruned.transform(X)), model.predict_proba(X)
    )


def test_summary():
    X, y = regression()
    model = SubsembleRegressor(REGRESSORS, subsets=2).fit(X, y)
    summary = model.summary()
    assert list(summary.index) == ["ridge[0]", "ridge[1]", "tree[0]", "tree[1]"]
    assert summary["subset"].tolist() == [0, 1, 0, 1] and (summary["rows"] == 120).all()
    assert summary["risk"].equals(model.cv_risk_) and summary["weight"].equals(model.weights_)
    assert (summary["fit_time"] > 0).all()


def test_subsemble_candidate_equals_fitting_it_in_each_fold(anywhere):
    X, y = regression()
    data, fold = as_kind(X, "dask_frame", [80, 160]), np.arange(240) % 4
    subset = np.arange(240) // 80
    candidate = SubsembleRegressor(
        REGRESSORS, subsets="partitions", cv=KFold(3, shuffle=True, random_state=0)
    )
    model = SuperLearnerRegressor([("full", BayesianRidge()), ("parts", candidate)])
    model.fit(data, y, fold=fold)
    for v in range(4):
        train = fold != v
        expected = clone(candidate).fit(X[train], y[train], subset=subset[train]).predict(X[~train])
        assert_allclose(model.level_one_["parts"][~train], expected)
    assert_allclose(model.transform(X)[:, 1], clone(candidate).fit(X, y, subset=subset).predict(X))


def test_nested_subsembles_leak_nothing_and_make_one_graph():
    X = np.arange(300.0)[:, None]
    candidates = [SubsembleRegressor(Seen(), subsets=J, final_estimator="mean") for J in (2, 3)]
    graphs = []
    with Callback(start=graphs.append):
        model = SuperLearnerRegressor(candidates, cv=3).fit(as_kind(X, "dask_array"), X[:, 0])
    assert len(graphs) == 2  # the census, and the fit
    assert not model.level_one_.to_numpy().any()
    assert [len(each.ids_) for each in model.estimators_[1].estimators_] == [100] * 3


def test_full_fit_too_large_for_a_worker_is_refused(cluster):
    X = da.zeros((2_000_000, 100), chunks=(500_000, -1))
    with pytest.raises(
        MemoryError, match=r'1\.6 GB.*2\.0 GB.*SubsembleRegressor\(learner, subsets="323MB"'
    ):
        SuperLearnerRegressor(Unfittable()).fit(X, da.zeros(2_000_000, chunks=500_000))


def test_expand_grid():
    pipeline = make_pipeline(Ridge())
    candidates = expand_grid(pipeline, {"ridge__alpha": [1, 1e6]}, "r")
    model = SuperLearnerRegressor(candidates).fit(*regression())
    assert model.cv_risk_.idxmin() == "r(ridge.alpha=1)"
    assert [each[-1].alpha for each in model.estimators_] == [1, 1e6] and pipeline[-1].alpha == 1


def test_passthrough_keeps_a_frames_names():
    X, y = regression()
    model = SuperLearnerRegressor(Signature(), final_estimator=Ridge(), passthrough=True)
    names = model.fit(frame(X), y).final_estimator_.feature_names_in_
    assert list(names) == ["signature", "x0", "x1", "x2"]
