import copy
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_ml.wrappers import Incremental
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from dasksemble import Regions, SubsembleClassifier, SubsembleRegressor, SuperLearnerRegressor
from dasksemble.metalearners import NAMED_METALEARNERS
from tests.support import KINDS, as_kind, frame


def batch(seed, n=400, slope=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, slope * (2 * X[:, 0] + X[:, 1]) + rng.normal(size=n)


def blobs(seed, n=600, k=3):
    centres = 2.5 * np.eye(5)[:k]
    X, y = make_blobs(n, centers=centres, random_state=seed)
    return X, np.array(list("abcde"))[y]


def regressor(learner=None, **options):
    return SubsembleRegressor(learner or Ridge(), **{"cv": 3, "random_state": 0} | options)


def classifier(learner=None, **options):
    return SubsembleClassifier(learner or GaussianNB(), **{"cv": 3, "random_state": 0} | options)


def weight_by_batch(model):
    summary = model.summary()
    return summary.groupby("batch")["weight"].sum() / summary["weight"].sum()


def test_the_first_call_is_a_fit():
    X, y = batch(0)
    assert_array_equal(regressor().partial_fit(X, y).predict(X), regressor().fit(X, y).predict(X))
    assert not hasattr(SuperLearnerRegressor(), "partial_fit")


def test_level_one_equals_a_plain_loop():
    model = regressor(subsets=2).fit(*batch(0))
    earlier = list(model.estimators_)
    X, y = batch(1)
    subset, fold = np.arange(400) % 2, np.arange(400) // 2 % 3
    model.partial_fit(X, y, subset=subset, fold=fold)

    assert model.estimators_[:2] == earlier and model.n_subsets_ == 4
    assert list(model.weights_.index) == ["ridge[0]", "ridge[1]", "ridge[0@1]", "ridge[1@1]"]
    expected = np.column_stack([each.predict(X) for each in earlier] + [np.zeros(400)] * 2)
    for j, v in np.ndindex(2, 3):
        train = (subset == j) & (fold != v)
        expected[fold == v, 2 + j] = Ridge().fit(X[train], y[train]).predict(X[fold == v])
    assert_allclose(model.level_one_, expected)
    assert_allclose(model.cv_risk_, np.square(expected - y[:, None]).mean(axis=0))
    by_model = np.column_stack([each.predict(X) for each in model.estimators_])
    assert_allclose(model.predict(X), by_model @ model.weights_ + model.intercept_)


def test_like_batches_share_the_weight_by_their_rows():
    model = regressor(subsets=1)
    for seed, n in enumerate([1000, 2000, 1000]):
        model.partial_fit(*batch(seed, n))
    assert_allclose(weight_by_batch(model), [0.25, 0.5, 0.25], atol=0.02)


def test_batches_are_as_good_as_one_fit_with_as_many_subsets():
    X, y = batch(0, 4000)
    learner = DecisionTreeRegressor(min_samples_leaf=5)
    whole, model = regressor(learner, subsets=16).fit(X, y), regressor(learner, subsets=2)
    for rows in np.split(np.arange(4000), 8):
        model.partial_fit(X[rows], y[rows])
    new, truth = batch(1, 4000)
    errors = [np.mean((each.predict(new) - truth) ** 2) for each in (model, whole)]
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.parametrize("subsets", [2, Regions(2)])
def test_weight_follows_drift_and_idle_models_can_be_pruned(subsets):
    model = regressor(subsets=subsets)
    for seed, slope in enumerate([1, 1, -1, -1]):
        model.partial_fit(*batch(seed, 600, slope))
    assert weight_by_batch(model)[[2, 3]].sum() > 0.95
    X, y = batch(9, 600, -1)
    assert model.score(X, y) > 0.75

    assert set(model.prune(idle_for=3).summary()["batch"]) == {0, 1, 2, 3}
    pruned = model.prune(idle_for=2)
    assert set(pruned.summary()["batch"]) == {2, 3}
    assert_allclose(pruned.predict(X), model.predict(X))
    assert pruned.partial_fit(X, y).weights_.index.is_unique
    assert len(model.estimators_) == 8


def test_an_idle_model_can_come_back():
    model = regressor(subsets=1).fit(*batch(0, 2000))
    model.partial_fit(*batch(1, 500, -1))
    assert model.weights_.iloc[0] == 0
    model.set_params(estimators=DecisionTreeRegressor(max_depth=1)).partial_fit(*batch(2))
    assert weight_by_batch(model)[0] > 0.8


def test_a_small_batch_hardly_moves_the_model():
    model = regressor(subsets=2).fit(*batch(0, 5000))
    X, _ = batch(9)
    before = model.predict(X)
    for seed in range(1, 6):
        model.partial_fit(*batch(seed, 30))
    assert np.abs(model.predict(X) - before).max() < 0.1


def test_noise_shows_no_skill():
    model = regressor(KNeighborsRegressor(1), subsets=1)
    for seed in range(3):
        X, y = batch(seed, slope=0)
        model.partial_fit(X, y)
    assert (model.cv_risk_ > 1.5).all()


def test_earlier_models_predict_a_bounded_sample():
    model = regressor(subsets=1)
    sizes = [len(model.partial_fit(*batch(seed, 9000)).level_one_) for seed in range(7)]
    assert_allclose(sizes, [9000, 9000, 4500, 3000, 2250, 2000, 2000], rtol=0.06)
    model.set_params(level_one_rows=None)
    assert len(model.partial_fit(*batch(7, 9000)).level_one_) == 9000


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_one_model(kind, anywhere):
    def updated(convert):
        model = regressor(KNeighborsRegressor(), subsets=2)
        for seed in range(2):
            X, y = batch(seed, 200)
            model.partial_fit(convert(X), y)
        return model.weights_

    assert_allclose(updated(lambda X: as_kind(X, kind)), updated(np.asarray))


def test_a_loaded_pickle_goes_on_alike():
    model = regressor(subsets=Regions(2)).fit(*batch(0)).partial_fit(*batch(1))
    loaded = pickle.loads(pickle.dumps(model))
    X, y = batch(2)
    assert_array_equal(loaded.partial_fit(X, y).predict(X), model.partial_fit(X, y).predict(X))


def test_fit_starts_again():
    X, y = batch(2)
    model = regressor().partial_fit(*batch(0)).partial_fit(*batch(1))
    assert_array_equal(model.fit(X, y).predict(X), clone(model).fit(X, y).predict(X))


def test_under_dask_mls_incremental():
    X, y = blobs(0, 900)
    lazy = da.from_array(X, (300, -1)), da.from_array(y, 300)
    wrapper = Incremental(classifier(), shuffle_blocks=False).fit(*lazy, classes=list("abc"))
    model = classifier()
    for rows in np.split(np.arange(900), 3):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(wrapper.predict_proba(lazy[0]).compute(), model.predict_proba(X))


def shops(seed, names, n=600):
    rng = np.random.default_rng(seed)
    shop = rng.choice(list(names), n)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=n)})
    effect = {"a": 6, "b": -3, "c": 0, "d": 3}
    return X.assign(y=X["x"] + [effect[each] for each in shop] + rng.normal(size=n))


@pytest.mark.parametrize(
    "learner",
    [
        "linear",
        LGBMRegressor(n_estimators=30, verbose=-1),
        XGBRegressor(n_estimators=20, max_depth=2, enable_categorical=True),
    ],
    ids=["built-in", "lightgbm", "xgboost"],
)
@pytest.mark.parametrize("form", ["category", "text", "lazy"])
def test_new_levels(learner, form):
    model = regressor(learner, subsets=1, cv=2).fit(shops(0, "bcd"), "y")
    known, new = shops(5, "bcd"), shops(1, "abcd")
    before = model.transform(known)
    given = new if form == "category" else new.astype({"shop": "str"})
    model.partial_fit(dd.from_pandas(given, 3) if form == "lazy" else given, "y")
    assert_allclose(model.transform(known)[:, :1], before)
    assert model.score(shops(2, "abcd"), "y") > 0.85


def test_columns_are_matched_by_name_and_read_as_before():
    X, y = batch(0)
    days = pd.date_range("2020-01-01", periods=400)
    first = frame(X).assign(day=days.strftime("%d/%m/%Y"), y=y)
    model = regressor("linear", subsets=1).fit(first, "y")
    # By themselves, these could have the month first.
    later = frame(batch(1)[0]).assign(day=["03/04/2021", "05/04/2021"] * 200, y=batch(1)[1])
    expected = copy.deepcopy(model).partial_fit(later, "y").predict(first)
    shuffled = later.assign(other=later["y"]).iloc[:, ::-1]
    assert_array_equal(copy.deepcopy(model).partial_fit(shuffled, "y").predict(first), expected)
    assert_allclose(model.partial_fit(later.to_dict("records"), "y").predict(first), expected)
    assert model.column_kinds_["day"] == "date"


@pytest.mark.parametrize("learner", [GaussianNB(), LogisticRegression(), "boosting"], ids=str)
@pytest.mark.parametrize("subsets", [1, Regions(2)], ids=str)
def test_a_missing_class_is_not_forgotten(learner, subsets):
    model = classifier(learner, subsets=subsets).fit(*blobs(0))
    X, y = blobs(1, 900)
    model.partial_fit(X[y != "b"], y[y != "b"])
    new, truth = blobs(2)
    probabilities = model.predict_proba(new)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(model.predict(new[truth == "b"]) == "b") > 0.7
    assert log_loss(truth, probabilities) < 0.35
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(new), probabilities)


@pytest.mark.parametrize("share", [0.04, 0.33])
def test_a_class_that_stays_missing(share):
    X, y = blobs(0, 3000)
    keep = (y != "c") | (np.arange(3000) < 6000 * share / (1 - share))
    model = classifier(subsets=2).fit(X[keep], y[keep])
    new, truth = blobs(9)
    recall = np.mean(model.predict(new[truth == "c"]) == "c")
    for seed in range(1, 6):
        model.partial_fit(*blobs(seed, 2000, k=2))
    for each in (model, model.restack("nonnegative"), model.restack("nonnegative").prune()):
        assert np.mean(each.predict(new[truth == "c"]) == "c") > recall - 0.1
        assert_allclose(
            each.final_estimator_.predict_proba(each.transform(new)), each.predict_proba(new)
        )
    with pytest.raises(ValueError, match="would then never predict"):
        model.restack("linear")


def test_batches_that_are_sorted_by_class():
    X, y = blobs(0, 1800)
    model = classifier(subsets=1)
    is_early = (y == "a") | ((y == "b") & (np.arange(1800) < 900))
    for rows in (is_early, ~is_early):
        model.partial_fit(X[rows], y[rows], classes={"a", "b", "c"})
    new, truth = blobs(1)
    assert all(np.mean(model.predict(new[truth == each]) == each) > 0.7 for each in "abc")


def test_a_batch_whose_classes_separate_does_not_swamp_the_others():
    model = classifier(LogisticRegression(), subsets=1).fit(*blobs(0, 300))
    new, truth = blobs(9)
    before = log_loss(truth, model.predict_proba(new))
    X, y = blobs(1, 300)
    is_easy = (model.predict(X) == y) & (model.predict_proba(X).max(axis=1) > 0.95)
    model.partial_fit(X[is_easy], y[is_easy])
    assert log_loss(truth, model.predict_proba(new)) < 1.5 * before


def test_a_class_that_no_model_has_met_keeps_its_share():
    X, y = blobs(0, 900)
    model = classifier().partial_fit(*blobs(1, k=2), classes=list("abc"))
    model.partial_fit(X[y == "c"], y[y == "c"]).partial_fit(*blobs(2, k=2))
    assert 0.1 < model.predict_proba(X)[:, 2].mean() < 0.3


def test_a_small_batch_from_another_corner_undoes_little():
    X, y = batch(0, 6000)
    model = regressor(subsets=1).fit(X, y)
    corner = batch(1, 100)[0] + 5
    model.partial_fit(corner, -corner[:, 0])
    assert weight_by_batch(model)[0] > 0.9 and model.score(X, y) > 0.78


def test_sample_weights_count_between_batches():
    X, y = batch(0, 1000)
    model = regressor().fit(X, y).partial_fit(*batch(1, 1000, -1), np.full(1000, 1e-6))
    assert model.score(X, y) > 0.8
    model = classifier().fit(X, y > 0)
    before = model.predict_proba(X)
    model.partial_fit(X, np.zeros(1000, bool), np.full(1000, 1e-9))
    assert_allclose(model.predict_proba(X), before, atol=1e-6)


def test_an_earlier_model_that_fails_is_named():
    model = regressor(make_pipeline(OrdinalEncoder(), Ridge()), subsets=1)
    model.fit(shops(0, "bcd").drop(columns="x"), "y")
    with pytest.raises(RuntimeError, match=r"(?s)'ridge\[0\]'.*new levels of \['shop'\]"):
        model.partial_fit(shops(1, "abcd"), "y")


def test_drift_is_followed_while_a_rare_class_is_missing():
    X, y = blobs(0, 1500)
    keep = (y != "c") | (np.arange(1500) < 90)
    model = classifier(subsets=1).fit(X[keep], y[keep])
    X, y = blobs(1, 1000, k=2)
    swapped = np.where(y == "a", "b", "a")
    assert model.partial_fit(X, swapped).score(X, swapped) > 0.9
    new, truth = blobs(2)
    assert np.mean(model.prune().predict(new[truth == "c"]) == "c") > 0.5


@pytest.mark.parametrize("final", ["nonnegative", "convex", LogisticRegression()], ids=str)
def test_a_declared_class_may_come_later(final):
    model = classifier(final_estimator=final).partial_fit(*blobs(0, k=2), classes=["c", "a", "b"])
    X, y = blobs(1)
    assert list(model.classes_) == ["a", "b", "c"] and model.predict_proba(X)[:, 2].max() < 0.02
    assert model.partial_fit(X, y).score(*blobs(2)) > 0.88


def test_a_batch_of_one_class_moves_the_base_rate():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 2)), rng.random(4000) < 0.2
    model = classifier().fit(X, y).partial_fit(X, np.zeros(4000, bool))
    assert len(model.estimators_) == 2
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean() / 2, abs=0.003)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(
    "final", [*NAMED_METALEARNERS["classifier"], LogisticRegression()], ids=str
)
def test_every_metalearner_of_classes(final, k):
    if final == "auc" and k > 2:
        pytest.skip("it takes two classes")
    model = classifier(final_estimator=final)
    for seed in range(3):
        model.partial_fit(*blobs(seed, 300, k))
    assert model.score(*blobs(9, k=k)) > 0.9
    if final in ("convex", "nnls", "best", "mean"):
        assert model.weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        *({"final_estimator": name} for name in NAMED_METALEARNERS["regressor"]),
        {"final_estimator": LinearRegression(), "passthrough": True},
        {"passthrough": True},
        {"loss": "absolute_error"},
        {"clip": True, "refit": False},
        {"cv": 0.3},
        {"subsets": (Regions(2), 2)},
    ],
    ids=str,
)
def test_other_parameters(options):
    model = regressor(**options)
    for seed in range(3):
        X, y = batch(seed)
        model.partial_fit(X, y, np.exp(X[:, 2] / 4))
    assert model.score(*batch(9)) > 0.8


def test_what_follows_a_fit_follows_an_update():
    model = regressor().fit(*batch(0, 1000)).partial_fit(*batch(1, 1000))
    X, y = batch(2, 2000)
    lower, upper = model.predict_interval(X).T
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.03)
    assert "ridge[1@1]" in model._repr_html_()
    assert model.restack("convex").partial_fit(X, y).weights_.sum() == pytest.approx(1)
    assert model.set_params(final_estimator="nnls").partial_fit(X, y).intercept_ == 0


def test_sparse_and_dense_batches_mix():
    X, y = batch(1)
    expected = regressor().fit(*batch(0)).partial_fit(X, y).predict(X)
    model = regressor().fit(*batch(0)).partial_fit(sparse.csr_matrix(X), y)
    assert_allclose(model.predict(X), expected)


def test_no_earlier_model_is_validated_on_a_group_that_it_has_met():
    X, y = batch(0)
    model = regressor().fit(X, y, groups=np.arange(400) // 10)
    groups = np.arange(400) // 10 + 30.0
    model.partial_fit(*batch(1), groups=groups)
    assert list(model.level_one_.index) == list(range(100, 400))
    for same in (groups, np.append(groups[1:], 0.5), np.append(groups[1:].astype(int), "a")):
        with pytest.raises(ValueError, match=r"Only [01] rows of this batch are in new groups"):
            model.partial_fit(*batch(2), groups=same)


class Fragile(Ridge):
    def fit(self, X, y):
        if y.max() > 100:
            raise ArithmeticError("too large")
        return super().fit(X, y)


X1, Y1 = frame(batch(1)[0]), batch(1)[1]


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (X1[:19], Y1[:19], {}, "19 rows .* at least 20"),
        (X1[:99], Y1[:99], {"cv": 0.2}, "at least 100"),
        (X1[:20], Y1[:20], {"cv": TimeSeriesSplit(3)}, "at least 27"),
        (X1, Y1, {"level_one_rows": 10}, "level_one_rows of 20"),
        (X1[:29], Y1[:29], {"subsets": 10}, "at least 30"),
        (X1.drop(columns="x1"), Y1, {}, r"lacks the features \['x1'\]"),
        (X1.assign(x1="text"), Y1, {}, "'x1' held numbers at fit"),
        (X1, "x0", {}, "were features before"),
        (da.from_array(X1.to_numpy()), Y1, {}, "fitted on a frame"),
        (X1, Y1 * np.nan, {}, "NaN"),
        (X1, Y1 + 100, {}, "too large"),
        (X1, Y1, {"quantile": 0.9}, "Set them back"),
        (X1, Y1, {"subsets": "supervised"}, "subsets=Regions"),
    ],
)
def test_a_failed_call_changes_nothing(X, y, options, message):
    model = regressor(Fragile(), subsets=2).fit(frame(batch(0)[0]), batch(0)[1])
    model.set_params(**options)
    before = pickle.dumps(model)
    with pytest.raises(Exception, match=message):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == before


def test_classes_that_cannot_be_added():
    model = classifier().fit(*blobs(0, k=2))
    X, y = blobs(1)
    for rows in (slice(None), y == "c"):
        with pytest.raises(ValueError, match=r"labels \['c'\].*classes="):
            model.partial_fit(X[rows], y[rows])
    with pytest.raises(ValueError, match=r"classes \['c'\] have no sample_weight"):
        classifier().fit(X, y).partial_fit(X, y, y != "c")
    with pytest.raises(ValueError, match="can't be added later"):
        model.partial_fit(X, y, classes=list("abc"))
    with pytest.raises(ValueError, match="would then never predict"):
        classifier(final_estimator=LogisticRegression()).fit(X, y).partial_fit(*blobs(0, k=2))


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.integers(45, 150), st.sets(st.sampled_from("abcd"), max_size=3)),
        min_size=1,
        max_size=3,
    )
)
def test_any_sequence_of_batches_gives_probabilities(sequence):
    model = classifier().fit(*blobs(0, 200, 4))
    for seed, (n, absent) in enumerate(sequence, start=1):
        X, y = blobs(seed, 2 * n, 4)
        keep = ~np.isin(y, list(absent))
        model.partial_fit(X[keep], y[keep])
    probabilities = model.predict_proba(blobs(9, 200, 4)[0])
    assert probabilities.min() >= 0 and probabilities.max(axis=0).min() > 0.25
    assert_allclose(probabilities.sum(axis=1), 1)
