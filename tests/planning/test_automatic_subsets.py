"""``subsets="auto"`` and sizes such as ``"500MB"``."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import BayesianRidge, Lasso, Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

from dasksemble import Regions, SubsembleClassifier, SubsembleRegressor, cross_validate
from tests.support import Seen, Unfittable, as_kind, frame, regression

X, Y = regression(2000, 4)
OPTIONS = {"cv": 2, "random_state": 0}


def test_auto_is_regions():
    model = SubsembleRegressor([Ridge(), BayesianRidge()], **OPTIONS).fit(X, Y)
    explicit = SubsembleRegressor([Ridge(), BayesianRidge()], subsets=Regions(), **OPTIONS)
    pd.testing.assert_frame_equal(model.level_one_, explicit.fit(X, Y).level_one_)
    assert model.n_subsets_ == 4


@pytest.mark.parametrize(
    ("learners", "rows", "options"),
    [
        ([Ridge(), make_pipeline(StandardScaler(), Lasso(0.01))], X, {}),
        (DummyRegressor(), sparse.csr_matrix(X), {}),
        (DummyRegressor(), ["word"] * len(Y), {}),
        (DummyRegressor(), pd.DataFrame({"text": [f"note {i}" for i in range(len(Y))]}), {}),
        (DummyRegressor(), X[:, :, None], {}),
        (DummyRegressor(), np.ones_like(X), {}),
        (DummyRegressor(), X[:300], {}),
        (DecisionTreeRegressor(monotonic_cst=[1, 0, 0, 0]), X, {}),
        ([DummyRegressor(), BayesianRidge()], X, {"assignment": "divisor"}),
    ],
    ids=[
        "linear",
        "sparse",
        "text",
        "text column",
        "3-D",
        "constant",
        "small",
        "monotone",
        "divisor",
    ],
)
def test_auto_is_random_where_regions_have_nothing_to_offer(learners, rows, options):
    y = Y[: np.shape(rows)[0]]
    model = SubsembleRegressor(learners, **OPTIONS, **options).fit(rows, y)
    explicit = SubsembleRegressor(learners, subsets=2, **OPTIONS, **options).fit(rows, y)
    pd.testing.assert_frame_equal(model.level_one_, explicit.level_one_)
    assert len(model.level_one_) == len(y)


def test_auto_is_random_if_a_sample_could_take_all_of_a_class():
    groups = np.arange(len(Y)) // 150
    labels = (groups < 2) & (X[:, 0] > 0)
    model = SubsembleClassifier(GaussianNB(), **OPTIONS).fit(X, labels, groups=groups)
    assert len(model.level_one_) == len(Y)


@pytest.mark.parametrize(
    ("n_rows", "n_rare", "n_folds"), [(19_000, 5000, 5), (21_000, 1000, 1), (21_000, 900, 3)]
)
def test_views_get_a_holdout_sooner(n_rows, n_rare, n_folds):
    rows = np.random.default_rng(0).normal(size=(n_rows, 2))
    labels = np.where(np.arange(n_rows) < n_rare, 2, rows[:, 0] > 0)
    model = SubsembleClassifier(GaussianNB(), random_state=0).fit(rows, labels)
    assert len(model._fitted.blocks.fold_names) == n_folds
    trained_share = model.summary()["rows"].iloc[0] / n_rows
    assert trained_share == pytest.approx(0.95 if n_folds == 1 else 1, abs=1e-3)


@pytest.mark.parametrize("kind", ["numpy", "dask_array"])
@pytest.mark.parametrize(("size", "n_bytes"), [("16kB", 16_000), ("0.02 MiB", 20_971)])
def test_a_size_bounds_every_region(kind, size, n_bytes):
    model = SubsembleRegressor(Seen(), subsets=size, final_estimator="mean", **OPTIONS)
    views = model.fit(as_kind(X, kind), Y).estimators_
    largest = max(len(each.y_) for view in views for own in view.estimators for each in own)
    assert n_bytes / 2 < X[:largest].nbytes <= n_bytes


@pytest.mark.parametrize(
    ("learner", "rows"), [(Ridge(), X), (DummyRegressor(), X.reshape(-1, 2, 2))]
)
def test_a_size_bounds_random_subsets_too(learner, rows):
    model = SubsembleRegressor(learner, subsets="16kB", **OPTIONS).fit(rows, Y)
    assert model.summary()["rows"].tolist() == [500] * 4


@pytest.mark.parametrize("size", ["500", "MB", "0MB", "-5MB", "5 megabytes", ("5MB", 2)])
def test_what_is_not_a_size_is_refused(size):
    with pytest.raises(ValueError, match='a size such as "500MB"'):
        SubsembleRegressor(Unfittable(), subsets=size).fit(X, Y)


@pytest.mark.parametrize("learner", [Ridge(), Unfittable()])
def test_a_size_that_needs_too_many_subsets_is_refused(learner):
    with pytest.raises(ValueError, match=r"limit is 10,000.*larger"):
        SubsembleRegressor(learner, subsets="0.01kB").fit(*regression(5000, 4))


# Learners that work on all rows must work in regions, though those lack classes and levels.


@pytest.mark.parametrize(
    "learner",
    [
        HistGradientBoostingClassifier(max_iter=10, early_stopping=True),
        LGBMClassifier(n_estimators=10, objective="multiclass", verbose=-1),
        LGBMClassifier(n_estimators=10, num_class=4, verbose=-1),
        XGBClassifier(n_estimators=5, objective="multi:softprob", num_class=4),
    ],
    ids=["stratifies", "multiclass", "num_class", "xgboost"],
)
def test_regions_with_few_classes_and_stray_rows(learner):
    labels = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.25, 0.5, 0.75]))
    labels[X[:, 0].argmin()] = 3
    model = SubsembleClassifier(learner, subsets=Regions(3), **OPTIONS).fit(X[:, :1], labels)
    assert model.score(X[:, :1], labels) > 0.95


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()])
def test_a_level_that_a_region_lacks(encoder):
    rows = frame(X, side=np.where(X[:, 3] > 0, "right", "left"))
    rows.loc[X[:, 3].argmax(), "side"] = "far right"
    front = make_column_transformer((encoder, ["side"]), remainder="passthrough")
    model = SubsembleRegressor(make_pipeline(front, Ridge()), subsets=Regions(4), **OPTIONS)
    model.fit(rows, Y)
    assert np.corrcoef(model.predict(rows.assign(side="far right")), Y)[0, 1] > 0.8


def test_a_region_with_very_few_rows_in_a_fold():
    time = np.arange(2000.0)[:, None]
    model = SubsembleRegressor(KNeighborsRegressor(), cv=TimeSeriesSplit(2), random_state=0)
    n_train = int(model.fit(time, time[:, 0]).estimators_[0].view.threshold[0]) + 3
    model.set_params(cv=TimeSeriesSplit(2, test_size=100, gap=1800 - n_train))
    assert_allclose(model.fit(time, time[:, 0]).level_one_.loc[1800:1899], n_train - 1, atol=2)


def test_a_column_that_is_empty_in_a_region():
    rows = np.column_stack([X[:, 0] > 0, np.where(X[:, 0] > 0, X[:, 1], np.nan)])
    y = 10 * rows[:, 0] + np.nan_to_num(rows[:, 1])
    learner = HistGradientBoostingRegressor(max_iter=30)
    for form in (rows, frame(rows)):
        model = SubsembleRegressor(learner, subsets=Regions(2), **OPTIONS).fit(form, y)
        assert model.score(form, y) > 0.99


def test_counts_that_are_all_zero_in_a_region():
    rows = np.column_stack([X[:, 0] > 0, X[:, 1]])
    y = 5.0 * rows[:, 0] * (1 + (rows[:, 1] > 0))
    learner = HistGradientBoostingRegressor(loss="poisson", max_iter=30)
    assert (
        SubsembleRegressor(learner, subsets=Regions(2), **OPTIONS).fit(rows, y).score(rows, y)
        > 0.99
    )


def test_a_stray_word_among_numbers_that_the_sample_misses():
    rows = frame(X[:, :2], floor=pd.Series((3 * X[:, 3]).astype(int), dtype=object))
    model = SubsembleRegressor(DummyRegressor(), **OPTIONS).fit(rows, X[:, 3] ** 3)
    assert "floor" in model.summary()["cut_on"].iloc[0]
    rows.loc[0, "floor"] = "10A"
    assert np.isfinite(model.predict(rows)).all()


def test_auto_turns_to_random_subsets_if_a_learner_fails_in_regions(anywhere):
    rows, labels = X[:, :1], np.digitize(X[:, 0], [-0.6, 0.6])
    learner = GaussianNB(priors=[0.3, 0.4, 0.3])
    model, random = (SubsembleClassifier(learner, subsets=s, **OPTIONS) for s in ("auto", 2))
    with pytest.warns(UserWarning, match=r"(?s)priors.*random instead") as caught:
        model.fit(rows, labels)
    assert caught[0].filename == __file__
    pd.testing.assert_frame_equal(model.level_one_, random.fit(rows, labels).level_one_)
    with pytest.warns(UserWarning, match="random instead"):
        assert "gaussiannb[0]" in cross_validate(model, rows, labels, cv=2).risk.index
    with pytest.warns(UserWarning, match=r"(?s)Every model failed.*random instead"):
        assert clone(model).set_params(on_error="drop").fit(rows, labels).n_subsets_ == 2
    with pytest.raises(ValueError, match="set subsets to an int"):
        model.set_params(subsets=Regions()).fit(rows, labels)


@pytest.mark.filterwarnings("ignore:No row was validated")
def test_any_group_can_be_the_only_one_held_out():
    groups = np.arange(len(Y)) % 4
    for group in range(4):
        cv = [(np.flatnonzero(groups != group), np.flatnonzero(groups == group))]
        model = SubsembleRegressor(DummyRegressor(), cv=cv, random_state=0)
        assert len(model.fit(X, Y, groups=groups).level_one_) == 500


@pytest.mark.parametrize("subsets", ["auto", Regions(8)])
def test_further_tries_hide_no_error(subsets):
    labels = np.arange(len(Y)) < 90
    with pytest.raises(ValueError, match="typo"):
        SubsembleClassifier(KNeighborsClassifier(metric="typo"), subsets=subsets).fit(X, labels)
