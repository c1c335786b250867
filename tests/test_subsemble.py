import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble import SubsembleClassifier, SubsembleRegressor
from tests import reference_cases as R
from tests.support import (
    KINDS,
    Seen,
    SeenClassifier,
    Signature,
    Unfittable,
    as_kind,
    classification,
    partitioned,
    plain_loop,
    regression,
)

CASES = sorted(path.stem for path in R.FOLDER.glob("[abc]_*.json"))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_matches_R(name, lazy):
    case = R.load(name)
    train, test = R.table(case["train"]), R.table(case["test"])
    binary = case["family"] == "binomial"
    options = {
        "final_estimator": {"glm": "linear", "nnls": "nnls"}[case["metalearner"]],
        "assignment": case["multi_type"],
    }
    if binary:
        model = SubsembleClassifier(R.learners(case), **options)
    else:
        model = SubsembleRegressor(R.learners(case), clip=True, **options)
    X = train[[*R.FEATURES, "y", "subset", "fold"]]
    weight = train["weight"] if case["weighted"] else None
    X = partitioned(X, [40, 100]) if lazy else X
    model.fit(X, "y", sample_weight=weight, subset="subset", fold="fold")

    assert_allclose(model.level_one_, case["Z"], atol=1e-8, rtol=0)
    assert_allclose(model.weights_, case["meta_coef"], atol=1e-8, rtol=0)
    assert_allclose(model.intercept_, case.get("meta_intercept") or 0, atol=1e-8, rtol=0)
    assert_allclose(model.transform(test), case["test_subpred"], atol=1e-8, rtol=0)
    prediction = model.predict_proba(test)[:, 1] if binary else model.predict(test)
    assert_allclose(prediction, case["test_pred"], atol=1e-8, rtol=0)


@st.composite
def layouts(draw):
    J, V = draw(st.integers(1, 4)), draw(st.integers(2, 4))
    n = draw(st.integers(12 * J * V, 250))
    cuts = draw(st.lists(st.integers(0, n), max_size=4))
    return J, V, n, draw(st.sampled_from(KINDS)), cuts, draw(st.integers(0, 1000))


@given(layouts(), st.integers(1, 4), st.booleans())
def test_regression_equals_plain_loop(layout, p, weighted):
    J, V, n, kind, cuts, seed = layout
    X, y = regression(n, p, seed)
    rng = np.random.default_rng(seed)
    subset, fold = np.divmod(rng.permutation(n) % (J * V), V)
    weight = rng.uniform(0.5, 2, n) if weighted else None
    learners = [Ridge(), DecisionTreeRegressor(max_depth=2, random_state=0)]
    model = SubsembleRegressor(learners, final_estimator="linear")
    model.fit(as_kind(X, kind, cuts), y, weight, subset=subset, fold=fold)

    Z, P = plain_loop(learners, X, y, subset, fold, X, weight)
    expected = LinearRegression(tol=1e-12).fit(Z, y, weight).predict(P)
    assert_allclose(model.level_one_, Z, atol=1e-9)
    assert_allclose(np.asarray(model.transform(as_kind(X, kind, cuts))), P, atol=1e-9)
    assert_allclose(np.asarray(model.predict(as_kind(X, kind, cuts))), expected, atol=1e-6)
    assert_allclose(model.cv_risk_, np.average((Z.T - y) ** 2, axis=1, weights=weight))


@given(layouts(), st.integers(2, 4))
def test_classification_equals_plain_loop(layout, k):
    J, V, n, kind, cuts, seed = layout
    X, y = classification(n, 2, k, seed)
    subset, fold = np.divmod(np.random.default_rng(seed).permutation(n) % (J * V), V)
    learners = [GaussianNB(), DecisionTreeClassifier(max_depth=2, random_state=0)]
    model = SubsembleClassifier(learners, final_estimator="mean")
    model.fit(as_kind(X, kind, cuts), y, subset=subset, fold=fold)

    Z, P = plain_loop(learners, X, y, subset, fold, X)
    assert_allclose(model.level_one_, Z, atol=1e-9)
    probabilities = np.asarray(model.predict_proba(as_kind(X, kind, cuts)))
    assert_allclose(probabilities[:, int(k == 2) :], P.reshape(n, 2 * J, -1).mean(1), atol=1e-9)


@given(layouts())
def test_random_blocks_are_balanced_and_equal_plain_loop(layout):
    J, V, n, kind, cuts, seed = layout
    X, y = regression(n, 2, seed)
    X[:, 0] = np.random.default_rng(seed).permutation(n) + X[:, 0] / 100
    options = {"subsets": J, "cv": V, "random_state": seed}
    spy = SubsembleRegressor(Signature(), **options).fit(X, y)
    subset = np.argmax([np.isin(X[:, 0], model.ids_) for model in spy.estimators_], axis=0)
    fold = np.unique(spy.level_one_.iloc[:, 0], return_inverse=True)[1]
    blocks = np.bincount(subset * V + fold)
    assert len(blocks) == J * V and np.ptp(blocks) <= 1

    model = SubsembleRegressor(BayesianRidge(), **options).fit(as_kind(X, kind, cuts), y)
    assert_allclose(model.level_one_, plain_loop([BayesianRidge()], X, y, subset, fold, X)[0])


@given(layouts(), st.sampled_from(["folds", 0.3, "auto"]), st.sampled_from([None, 20]))
def test_no_model_predicts_a_row_that_it_trained_on(layout, cv, rows):
    J, V, n, kind, cuts, seed = layout
    X = np.arange(n, dtype=float)[:, None]
    cv = V if cv == "folds" else cv
    model = SubsembleRegressor(Seen(), subsets=J, cv=cv, level_one_rows=rows, random_state=seed)
    model.fit(as_kind(X, kind, cuts), X[:, 0])

    assert not model.level_one_.to_numpy().any()
    assert model.level_one_.index.is_monotonic_increasing and model.level_one_.index.is_unique
    assert len(model.level_one_) <= (rows or n)
    trained = np.concatenate([each.ids_ for each in model.estimators_])
    assert len(set(trained)) == len(trained) == pytest.approx(n * 0.7 if cv == 0.3 else n, abs=J)
    for each in model.estimators_:
        assert_array_equal(each.ids_, each.y_)
        assert_array_equal(each.ids_, np.sort(each.ids_))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_one_seed_gives_one_model_on_every_scheduler(kind, cluster):
    X, y = regression(20_000)  # enough rows for several shuffle windows
    forest = make_pipeline(StandardScaler(), ExtraTreesRegressor(2, max_depth=3))
    model = SubsembleRegressor([forest, Ridge()], subsets=3, level_one_rows=500, random_state=1)
    expected = model.fit(X, y).predict(X)
    for scheduler in ("sync", "threads", cluster):
        with dask.config.set(scheduler=scheduler):
            data = as_kind(X, kind, (5000, 8192, 17_000))
            assert_allclose(np.asarray(model.fit(data, y).predict(data)), expected, atol=1e-9)
    assert not np.allclose(model.set_params(random_state=2).fit(X, y).predict(X), expected)


def test_a_learners_seed_does_not_depend_on_its_place():
    X, y = regression()
    forest = ("forest", ExtraTreesRegressor(2))
    alone = SubsembleRegressor([forest], cv=2, random_state=0).fit(X, y)
    second = SubsembleRegressor([("ridge", Ridge()), forest], cv=2, random_state=0).fit(X, y)
    assert_array_equal(second.level_one_[alone.level_one_.columns], alone.level_one_)
    assert len({model.random_state for model in alone.estimators_}) == 2


def test_partitions_are_subsets(anywhere):
    X = np.arange(100.0)[:, None]
    data = as_kind(X, "dask_frame", [0, 30, 30, 100])
    model = SubsembleRegressor(Seen(), subsets="partitions", cv=3).fit(data, X[:, 0])
    assert [each.ids_.tolist() for each in model.estimators_] == [[*range(30)], [*range(30, 100)]]
    assert model.n_subsets_ == 2 and not model.level_one_.to_numpy().any()


def test_classification_is_stratified():
    X, y = np.arange(600.0)[:, None], np.arange(600) < 12
    model = SubsembleClassifier(SeenClassifier(), subsets=4, cv=3).fit(X, y)
    assert [each.seen_.y_.sum() for each in model.estimators_] == [3] * 4


def test_auto_uses_a_holdout_and_a_bounded_sample_on_large_data():
    X, y = regression(150_000, 1)
    model = SubsembleRegressor(Ridge()).fit(X, y)
    assert len(model.level_one_) == 15_000 and model.summary()["rows"].sum() == 135_000
    assert len(model.set_params(cv=3).fit(X, y).level_one_) == 100_000


def test_scratch_files_are_private_and_removed(tmp_path):
    class Looks(Seen):
        def fit(self, X, y):
            (folder,) = tmp_path.iterdir()
            raise ValueError(
                f"mode {folder.stat().st_mode & 0o777:o}, {len(list(folder.iterdir()))}"
            )

    X, y = regression()
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        SubsembleRegressor(Seen()).fit(as_kind(X, "dask_array"), y)
        assert not list(tmp_path.iterdir())
        with pytest.raises(ValueError, match="mode 700, 3"):
            SubsembleRegressor(Looks()).fit(as_kind(X, "dask_array"), y)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subsets": 0}, "subsets must be"),
        ({"subsets": 2.5}, "subsets must be"),
        ({"subsets": 10**6}, "limit is 10,000"),
        ({"subsets": "partitions"}, "needs a Dask"),
        ({"subsets": 100, "cv": 5}, "240 rows.*500.*Lower subsets"),
        ({"cv": 1}, "cv must be"),
        ({"cv": 1.0}, "cv must be"),
        ({"cv": 0.001}, "240 rows"),
        ({"level_one_rows": 0}, "level_one_rows must be"),
        ({"assignment": "all"}, "assignment must be"),
        ({"final_estimator": "auc"}, "final_estimator must be"),
        ({"final_estimator": GaussianNB()}, "final_estimator is not a regressor"),
        ({"passthrough": True, "final_estimator": "mean"}, "Pass a scikit-learn estimator"),
        ({"random_state": -1}, "random_state must be"),
        ({"estimators": []}, "estimators is empty"),
        ({"estimators": Ridge}, r"Pass an instance: Ridge\(\)"),
        ({"estimators": "ridge"}, "A string in estimators must be"),
        ({"estimators": [3]}, "not a scikit-learn estimator"),
        ({"estimators": [("a", Ridge()), ("a", Ridge())]}, "must be unique"),
        ({"estimators": [Unfittable(), GaussianNB()]}, "'gaussiannb' is not a regressor"),
        ({"estimators": [Unfittable()] * 3, "assignment": "divisor"}, "3 learners and 2 subsets"),
    ],
)
def test_bad_parameters_are_refused_before_any_fit(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SubsembleRegressor(**{"estimators": Unfittable(), **options}).fit(*regression())
