"""Classes, groups, weights and splitters."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from dasksemble import (
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    cross_validate,
)
from tests.support import (
    KINDS,
    Seen,
    SeenClassifier,
    Signature,
    as_kind,
    classification,
    frame,
    partitioned,
    plain_loop,
    regression,
)

CLASSIFIERS = [SubsembleClassifier, SuperLearnerClassifier]


def spy(job, **options):
    learner = SeenClassifier() if job.classify else Seen()
    return job.model(learner=learner, final_estimator="mean", **options)


def test_sorted_rows_are_as_good_as_shuffled_ones(job):
    X, y = regression(1200)
    y, order = job.target(y), np.argsort(y)

    def error(X, y):
        return np.mean((job.run(as_kind(X, "dask_frame", [300, 600, 900]), y).T - y) ** 2)

    assert error(X[order], y[order]) == pytest.approx(error(X, y), rel=0.05)


LABELS = {
    "strings": lambda y: np.array(["b", "c", "a"])[y],
    "categorical": lambda y: pd.Series(pd.Categorical.from_codes(y, ["z", "x", "y", "unused"])),
    "gaps": lambda y: y * 5 - 1,
    "floats": lambda y: y + 1.0,
    "booleans": lambda y: y > 0,
    "nullable": lambda y: pd.array(y + 1, dtype="Int64"),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_any_labels(kind, labels, anywhere):
    X, y = classification(k=3)
    y = LABELS[labels](y)
    learners = [GaussianNB(), XGBClassifier(n_estimators=3)]
    model = kind(learners, cv=2, random_state=0).fit(partitioned(frame(X, y=y), [99]), "y")
    p = model.predict_proba(X)
    assert_array_equal(model.classes_, np.unique(np.asarray(y)))
    assert p.shape == (240, len(model.classes_)) and np.allclose(p.sum(axis=1), 1)
    assert_array_equal(model.predict(X), model.classes_[p.argmax(axis=1)])
    assert np.mean(model.predict(X) == y) > 0.7
    assert cross_validate(model, X, y, cv=2).risk.loc["ensemble", "risk"] < 0.8


def test_subsets_that_lack_classes(anywhere):
    X, y = classification(k=4)
    subset = np.where(y == 0, "only zeros", np.where((y == 1) | (X[:, 0] > 0), "1-3", "2-3"))
    fold = np.arange(240) % 3
    model = SubsembleClassifier([GaussianNB(), XGBClassifier(n_estimators=2)])
    model.fit(as_kind(X, "dask_array"), y, subset=subset, fold=fold)
    Z, P = plain_loop([GaussianNB()], X, y, subset, fold, X)
    assert_allclose(model.level_one_.iloc[:, :12], Z, atol=1e-12)
    assert_allclose(model.transform(X)[:, :12], P, atol=1e-12)
    assert not model.level_one_[["xgbclassifier[2-3]:0", "xgbclassifier[2-3]:1"]].to_numpy().any()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_class_weight_is_keyed_by_the_users_labels(anywhere):
    X, y = classification(k=3)
    y, fold = np.array([7, 0, 1])[y], np.arange(240) % 2
    learner = LogisticRegression(class_weight={7: 9, 1: 0.1})
    model = SuperLearnerClassifier(learner).fit(X, y, fold=fold)
    assert_allclose(model.level_one_, plain_loop([learner], X, y, fold * 0, fold, X)[0])
    with pytest.raises(ValueError, match="Key it by those labels"):
        model.fit(X, y.astype(str))


@pytest.mark.parametrize(
    "learner", [LinearSVC(), make_pipeline(StandardScaler(), RidgeClassifier())]
)
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_decision_function_is_calibrated(kind, learner, anywhere):
    X, y = classification(1000)
    model = kind(learner, cv=2, random_state=0)
    reference = SuperLearnerClassifier(LogisticRegression(), cv=2).fit(X, y).cv_risk_.iloc[0]
    for extra in ({}, {"groups": np.arange(1000) // 4, "sample_weight": np.full(1000, 2.0)}):
        assert model.fit(X, y, **extra).cv_risk_.mean() == pytest.approx(reference, rel=0.2)


def test_rare_class_reaches_every_block_and_stays_calibrated(anywhere):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 1))
    y = rng.random(len(X)) < special.expit(X[:, 0] - 7.4)
    data = as_kind(X, "dask_array", [20_000])
    counts = SubsembleClassifier(DummyClassifier(), subsets=4, cv=5).fit(data, y).level_one_
    positives = counts.to_numpy() * 12_000  # each fold model's prior, as a count
    assert positives.max() - positives.min() < 2.1 and positives.min() > y.sum() / 5 - 1.5
    model = SubsembleClassifier(GaussianNB(), cv=3, level_one_rows=20_000, random_state=0)
    assert y[model.fit(data, y).level_one_.index].sum() == pytest.approx(y.sum() / 3, abs=1)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize("cv", [3, 0.3, "auto", GroupKFold(3)])
def test_no_group_is_on_both_sides(job, cv):
    groups = np.random.default_rng(0).integers(60, size=300)
    X, y = groups[:, None] * 1.0, (groups < 24) & (np.arange(300) % 2 == 0)
    df = partitioned(frame(X, y=y, g=[f"g{g}" for g in groups]), [100, 200])
    assert not job.run(df, "y", groups="g", model=spy(job, cv=cv)).any()
    if "Subsemble" in job.kind.__name__:
        assert not job.run(df, "y", groups="g", model=spy(job, cv=cv, subsets="partitions")).any()
        if job.fits:
            assert not job.run(
                df, "y", groups="g", subset=np.arange(300) % 2, model=spy(job, cv=cv)
            ).any()


@given(st.integers(0, 999), st.sampled_from(KINDS), st.lists(st.integers(0, 200), max_size=3))
def test_groups_keep_one_block_and_events_are_spread(seed, kind, cuts):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.append(np.arange(40), rng.zipf(1.5, 160) % 40))
    X, y = groups[:, None] * 1.0, np.zeros(200, dtype=int)
    y[[np.flatnonzero(groups == g)[0] for g in rng.choice(40, 6, replace=False)]] = 1
    model = SubsembleClassifier(SeenClassifier(), subsets=2, cv=3, random_state=seed)
    first, second = (
        m.seen_ for m in model.fit(as_kind(X, kind, cuts), y, groups=groups).estimators_
    )
    assert not set(first.ids_) & set(second.ids_) and first.y_.sum() == second.y_.sum() == 3
    assert_array_equal(model.fit(X, y, groups=groups).estimators_[0].seen_.ids_, first.ids_)
    # With one event in each block, every fold model meets some.
    model.set_params(estimators=DummyClassifier()).fit(X, y, groups=groups)
    assert (model.level_one_.to_numpy() > 0).all()


def test_a_fold_that_splits_a_group_is_refused(job):
    X, y = regression()
    groups = np.arange(240) // 4
    with pytest.raises(ValueError, match="splits 60 groups"):
        job.run(X, job.target(y), groups=groups, fold=np.arange(240) % 2)
    with pytest.raises(ValueError, match="both sides"):
        job.run(X, job.target(y), groups=groups, model=job.model(cv=KFold(7)))


class Cheats(Seen):
    def score(self, X, y):
        return self.predict(X).mean()


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(2)])
@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_searches_and_nested_ensembles(cv, routing):
    groups = np.arange(240) % 60
    X = groups[:, None] * 1.0
    search = make_pipeline("passthrough", GridSearchCV(Cheats(), {}, cv=cv))
    nested = make_pipeline("passthrough", SuperLearnerRegressor(Seen(), cv=2))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = SubsembleRegressor([search, nested], cv=2).fit(X, X[:, 0], groups=groups)
    assert model.estimators_[0][-1].best_score_ == 0
    assert not model.estimators_[2][-1].level_one_.to_numpy().any()


@pytest.mark.parametrize("routing", [None, "unrequested", "requested"])
def test_weights_reach_a_pipeline(job, routing):
    X, y = regression()
    y, weight = job.target(y), np.exp(X[:, 0])
    plain = job.model()
    expected = job.run(X, y, sample_weight=weight, model=plain)
    assert not np.allclose(expected, job.run(X, y))
    with sklearn.config_context(enable_metadata_routing=routing is not None):
        model = job.model([StandardScaler(with_mean=False, with_std=False)])
        if routing == "requested":
            model.estimators[0].set_fit_request(sample_weight=False)
            model.estimators[1].set_fit_request(sample_weight=True)
        assert_allclose(job.run(X, y, sample_weight=weight, model=model), expected)
    if job.fits:
        assert_allclose(model.transform(X), plain.transform(X))
        assert_allclose(model.weights_, plain.weights_)


def test_a_learner_that_takes_no_weights_is_named(job):
    X, y = regression()
    learner = KNeighborsClassifier() if job.classify else KNeighborsRegressor()
    with pytest.raises(ValueError, match=f"{type(learner).__name__}.* does not take it"):
        job.run(X, job.target(y), sample_weight=y**2, model=job.model([StandardScaler()], learner))


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3, gap=5, max_train_size=70), GroupKFold(3), KFold(4)]
)
@pytest.mark.parametrize("kind", [SubsembleRegressor, SuperLearnerRegressor])
def test_splitters_are_honoured(kind, cv, anywhere):
    X, y = regression()
    groups = np.arange(240) % 17 if isinstance(cv, GroupKFold) else None
    model = kind(Signature(), cv=cv).fit(as_kind(X, "dask_frame"), y, groups=groups)
    splits = list(cv.split(X, y, groups))
    assert_array_equal(
        model.level_one_.index, np.sort(np.concatenate([test for _, test in splits]))
    )
    for train, test in splits:
        assert_allclose(model.level_one_.loc[test].sum(axis=1), X[train, 0].sum())


def test_stratified_splitter_sees_the_labels_and_overlap_is_refused():
    X, y = classification()
    model = SuperLearnerClassifier(DummyClassifier(), cv=StratifiedKFold(4)).fit(X, np.sort(y))
    assert_allclose(model.level_one_, 0.5)
    with pytest.raises(ValueError, match="overlap"):
        model.set_params(cv=RepeatedKFold(n_splits=2, n_repeats=2)).fit(X, y)


def test_a_subset_inside_one_fold_is_refused():
    X, y = regression()
    with pytest.raises(ValueError, match="such as 1, have all their rows in fold 1"):
        SubsembleRegressor(Ridge()).fit(
            X, y, subset=np.arange(240) % 4 % 3 % 2, fold=np.arange(240) % 2
        )


@given(
    st.integers(0, 999),
    st.sampled_from(["float32", "int16", "bool", "Float64", "int64[pyarrow]"]),
    st.lists(st.integers(0, 150), max_size=4),
    st.floats(0.02, 0.5),
    st.booleans(),
)
def test_dtypes_balance_groups_and_weights_against_the_plain_loop(
    seed, dtype, cuts, share, weighted
):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2 if dtype == "bool" else 9, (150, 3))
    y = np.array(["a", "b", "c"])[
        np.append([0, 1, 2], rng.choice(3, 147, p=[share, share, 1 - 2 * share]))
    ]
    groups, subset = rng.permutation(150) // 5, rng.integers(2, size=150)
    weight = rng.uniform(0.5, 3, 150) if weighted else None
    learner = DecisionTreeClassifier(max_depth=2, random_state=0)
    data = partitioned(frame(X).astype(dtype), cuts)
    model = SubsembleClassifier(learner).fit(data, y, weight, groups, subset, groups % 3)
    Z, P = plain_loop([learner], X, y, subset, groups % 3, X, weight)
    assert_allclose(model.level_one_, Z, atol=1e-12)
    assert_allclose(model.transform(data).compute(), P, atol=1e-12)
    assert np.isfinite(model.weights_).all()
