"""Subsets that are regions of feature space."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, PredefinedSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dasksemble import (
    Regions,
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerRegressor,
    cross_validate,
)
from dasksemble._core import limits
from dasksemble.plots import plot_blocks, plot_regions, plot_weights
from tests.support import (
    KINDS,
    Seen,
    Unfittable,
    as_kind,
    classification,
    frame,
    output,
    partitioned,
    regression,
)

X, Y = regression(1200, 4)
NEW = regression(100, 4, seed=1)[0]
FOLD = np.arange(len(Y)) % 3


def fit(learner, X=X, y=Y, subsets=None, fit_arguments=None, **options):
    options = {"cv": 3, "random_state": 0} | options
    is_labels = y.dtype.kind != "f"
    kind = SubsembleClassifier if is_labels else SubsembleRegressor
    return kind(learner, subsets=subsets or Regions(4), **options).fit(X, y, **fit_arguments or {})


def by_rules(model, name, rows):
    """Each row's region, found by pandas from the rules' own words."""
    rules = model.summary(regions=True).loc[name, "rule"]
    inside = np.array([rows.eval(rule) for rule in rules])
    assert_array_equal(inside.sum(axis=0), 1)
    return inside.argmax(axis=0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "learner",
    [
        Ridge(),
        BayesianRidge(),
        RandomForestRegressor(3, random_state=0),
        GaussianNB(),
        LogisticRegression(tol=1e-10),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_a_view_is_a_plain_loop_over_its_regions(learner, weighted):
    rows, new = frame(X.round(2)), frame(NEW.round(2))
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=len(Y)) if hasattr(learner, "predict_proba") else Y
    weight = rng.random(len(Y)) + 0.5 if weighted else None
    model = fit(learner, rows, y, fit_arguments={"fold": FOLD, "sample_weight": weight})

    def loop(train, region, test_rows, test_region):
        result = np.empty((len(test_rows), *output(model, new).shape[1:]))
        for j in np.unique(test_region):
            own = train & (region == j)
            fitted = clone(learner).fit(rows[own], y[own], weight[own] if weighted else None)
            result[test_region == j] = output(fitted, test_rows[test_region == j])
        return result.reshape(len(test_rows), -1)

    level_one, transformed = [], []
    for name in model.weights_.index:
        region = by_rules(model, name, rows)
        pieces = [loop(v != FOLD, region, rows, region) for v in range(3)]
        level_one.append(np.choose(FOLD[:, None], pieces))
        transformed.append(loop(FOLD >= 0, region, new, by_rules(model, name, new)))
    assert len(level_one) == 2
    assert_allclose(model.level_one_, np.hstack(level_one)[model.level_one_.index], atol=1e-6)
    assert_allclose(model.transform(new), np.hstack(transformed), atol=1e-6)
    assert_allclose(output(model.estimators_[0], new).ravel(), transformed[0].ravel(), atol=1e-6)


def test_the_summary_has_each_regions_rows_and_risk():
    rows = frame(X.round(2))
    model = fit(Ridge(), rows)
    for name, errors in model.level_one_.sub(Y[model.level_one_.index], axis=0).pow(2).items():
        region, table = by_rules(model, name, rows), model.summary(regions=True).loc[name]
        assert_array_equal(table["rows"], np.bincount(region))
        assert_allclose(table["risk"], errors.groupby(region[errors.index]).mean())
    assert "x3" in model.summary().loc["ridge[tree]", "cut_on"]
    assert model.n_subsets_ == 8


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learner", [Ridge(), KNeighborsRegressor()], ids=["moments", "general"])
def test_one_seed_gives_one_model(anywhere, kind, learner):
    with dask.config.set(scheduler="sync"):
        expected = fit(learner, subsets=(Regions(3), 2))
    model = fit(learner, as_kind(X, kind), subsets=(Regions(3), 2))
    assert [name.split("[")[1] for name in model.weights_.index] == [
        "tree]",
        "medians]",
        "0/2]",
        "1/2]",
    ]
    assert_allclose(model.level_one_, expected.level_one_, atol=1e-9)
    assert_allclose(np.asarray(model.predict(as_kind(NEW, kind, [30]))), expected.predict(NEW))


@pytest.mark.parametrize("grouped", [False, True])
def test_no_row_is_validated_whose_y_shaped_the_cuts_or_the_model(grouped):
    groups = np.arange(len(Y)) // 10 if grouped else None
    ids = np.column_stack([np.arange(len(Y)) // (10 if grouped else 1), X])
    model = fit(Seen(), ids, fit_arguments={"groups": groups}, final_estimator="mean")
    assert_array_equal(model.level_one_, 0)
    assert 0.7 < len(model.level_one_) / len(Y) < 0.8

    other_y = Y.copy()
    other_y[model.level_one_.index] *= -100
    other = fit(Seen(), ids, other_y, fit_arguments={"groups": groups}, final_estimator="mean")
    assert list(other.summary(regions=True)["rule"]) == list(model.summary(regions=True)["rule"])
    result = cross_validate(model, ids, Y, groups=groups, cv=3)
    assert_array_equal(result.predictions, 0)
    assert_array_equal(result.predictions.index, model.level_one_.index)


@pytest.mark.parametrize("way", ["fold", "splitter", "outer"])
def test_folds_of_whole_patients_show_no_skill_on_noise(way):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 20)
    y = rng.normal(size=100)[patient]
    rows = pd.DataFrame({"name": patient.astype(str), "number": patient, "x": rng.random(len(y))})
    model = SubsembleRegressor(DummyRegressor(), subsets=Regions(4), cv=2, random_state=0)
    if way == "outer":
        risks = cross_validate(model, rows, y, fold=patient % 5).risk["risk"]
    elif way == "fold":
        risks = model.fit(rows, y, fold=patient % 5).cv_risk_
    else:
        risks = model.set_params(cv=PredefinedSplit(patient % 5)).fit(rows, y).cv_risk_
    assert risks.min() > 0.9 * y.var()


@pytest.mark.parametrize(
    "selector",
    [
        make_column_transformer(("passthrough", ["x0", "x1"])),
        make_column_transformer(("drop", [2, 3]), remainder=StandardScaler()),
        make_column_transformer(("passthrough", make_column_selector("x[01]"))),
    ],
)
def test_no_cut_is_on_a_column_that_the_learner_drops(selector):
    search = GridSearchCV(make_pipeline(selector, DummyRegressor()), {}, cv=2)
    model = fit(search, frame(X), X[:, 3] + X[:, 0], cv=0.3)
    assert set(", ".join(model.summary()["cut_on"]).split(", ")) == {"x0", "x1"}


def test_rounding_moves_no_row_across_a_cut():
    rows = np.where(X[:, :1] > 0, 40.7501, 40.7502)
    model = fit(DummyRegressor(), rows, 1.0 * (X[:, 0] > 0), Regions(2))
    assert list(model.summary(regions=True)["rule"]) == ["x0 <= 40.75015", "x0 > 40.75015"]
    for dtype in (np.float32, np.float64):
        assert model.score(rows.astype(dtype), X[:, 0] > 0) > 0.99


def test_several_subsembles_share_their_sample():
    inner = [SubsembleRegressor(Ridge(), subsets=Regions(n), cv=2) for n in (2, 3, 4)]
    assert len(SuperLearnerRegressor(inner, cv=2).fit(X, Y).level_one_) > 0.7 * len(Y)


def test_adding_a_learner_keeps_the_folds_of_a_checkpoint(tmp_path):
    data = regression(21_000)
    first = fit([BayesianRidge()], *data, cv="auto", checkpoint=tmp_path)
    second = fit([BayesianRidge(), DummyRegressor()], *data, cv="auto", checkpoint=tmp_path)
    assert list(second.summary()["fit_time"][:2]) == list(first.summary()["fit_time"])


def test_noise_shows_no_skill():
    rng = np.random.default_rng(0)
    noise = frame(rng.normal(size=(3000, 20)), code=rng.integers(500, size=3000).astype(str))
    y = rng.normal(size=3000)
    model = fit(DummyRegressor(), noise, y, Regions(16))
    assert model.cv_risk_.min() > np.var(y[model.level_one_.index])


def test_wide_data_is_cut_on_the_features_that_matter():
    rows = np.random.default_rng(0).normal(size=(4000, 300))
    model = fit(DummyRegressor(), rows, 2 * rows[:, 150] + rows[:, 299])
    assert set(model.summary()["cut_on"].iloc[0].split(", ")) <= {"x150", "x299"}


def test_regions_beat_random_subsets_where_detail_matters():
    rng = np.random.default_rng(0)
    rows = rng.random((8000, 2))
    y = np.sin(30 * rows[:, 0]) * np.cos(30 * rows[:, 1])

    def error(model):
        return np.mean((model.predict(rows[6000:]) - y[6000:]) ** 2)

    full = error(KNeighborsRegressor().fit(rows[:6000], y[:6000]))
    regions, random = (
        fit(KNeighborsRegressor(), rows[:6000], y[:6000], s) for s in (Regions(8), 8)
    )
    assert error(regions) < 1.1 * full < error(random) / 2


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 12), st.floats(0, 1), st.integers(1, 3))
def test_no_subset_is_too_large_whatever_the_ties(seed, n, tied_share, n_features):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(6000, n_features)).round(rng.integers(3))
    rows[rng.random(len(rows)) < tied_share] = rng.choice([0, np.nan])
    model = fit(Seen(), rows, rng.normal(size=len(rows)), Regions(n), cv=2, final_estimator="mean")
    for regional in model.estimators_:
        sizes = [len(each.y_) for region in regional.estimators for each in region]
        assert sum(sizes) == len(rows)
        assert max(sizes) < 2.5 * len(rows) / n


def test_random_parts_are_averaged_and_keep_the_bound(monkeypatch):
    monkeypatch.setattr(limits, "REGION_VALUES", 2000)
    rows = regression(8000, 2)[0]
    rows[:4000] = 0
    y = np.arange(8000.0)
    model = fit(DummyRegressor(), rows, y, Regions(), final_estimator="mean")
    tied = model.estimators_[0].estimators[model.estimators_[0].view.regions_of(rows[:1])[0]]
    assert len(tied) > 4
    assert_allclose(model.transform(rows[:1])[0, 0], np.mean([each.constant_ for each in tied]))
    seen = fit(Seen(), rows, y, Regions(), final_estimator="mean").estimators_
    assert max(len(each.y_) for view in seen for own in view.estimators for each in own) <= 1000


@pytest.mark.parametrize("k", [2, 5])
def test_a_region_with_one_class_is_not_certain(k):
    labels = np.digitize(X[:, 0], np.quantile(X[:, 0], np.arange(1, k) / k))
    model = fit(LogisticRegression(), X[:, :1], labels, Regions(6))
    for probabilities in (model.level_one_.to_numpy(), model.transform(X[:, :1])):
        assert 0 < probabilities.min() < probabilities.max() < 1
    assert_allclose(model.estimators_[0].predict_proba(X[:, :1]).sum(axis=1), 1)
    assert model.score(X[:, :1], labels) > 0.85


@pytest.mark.parametrize("learner", [Ridge(), BayesianRidge()], ids=["kernel", "general"])
@pytest.mark.parametrize("kind", ["numpy", "dask_array"])
def test_a_region_with_no_training_rows_predicts_the_training_mean(learner, kind):
    time = np.repeat(np.arange(12_000.0)[:, None], 2, axis=1) ** [1, 2]
    y = np.sqrt(time[:, 0])
    model = fit(learner, as_kind(time, kind), y, cv=TimeSeriesSplit(2))
    assert_allclose(model.level_one_.iloc[-1], y[:8000].mean())
    assert np.abs(model.transform(time[-1:]) - y[-1]).max() < 1

    weight = 1.0 * (time[:, 0] < 6000)
    model = fit(learner, as_kind(time, kind), y, fit_arguments={"sample_weight": weight})
    assert_allclose(model.transform(time[-1:]), y[:6000].mean())


def raw_table(n=4000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Rome", "<b>Lima</b>", None], n),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "h"),
            "size": np.where(rng.random(n) < 0.4, np.nan, rng.random(n)),
            "tags": [[1]] * n,
            "x": rng.normal(size=n),
        }
    )
    y = 9 * (table["city"] == "Rome") + 9 * table["size"].isna() + table["when"].dt.hour
    return table, y.to_numpy(float)


def test_categories_dates_and_gaps_are_cut_and_shown_as_text():
    table, y = raw_table()
    model = fit(DummyRegressor(), table, y, Regions(12))
    assert model.score(table, y) > 0.8
    rules = " ".join(model.summary(regions=True)["rule"])
    assert all(words in rules for words in ("city in {Rome}", "hour of when", "size is missing"))
    new = table.head(3).assign(city="unseen", when=pd.NaT, size=np.inf)
    assert np.isfinite(model.predict(new)).all()

    page = model._repr_html_()
    assert "&lt;b&gt;Lima" in page and "<b>Lima" not in page
    assert any(
        "hour of when" in label.get_text() for label in plot_regions(model).get_yticklabels()
    )
    assert len(plot_weights(model).patches) == 2
    assert len(plot_blocks(model).get_yticks()) > 10
    with pytest.raises(ValueError, match="Choose one of"):
        plot_regions(model, "other")


@pytest.mark.slow
def test_the_built_in_library_cuts_written_columns_as_clean_ones():
    table, y = raw_table(1500)
    clean = table.drop(columns="tags")
    written = clean.assign(when=clean["when"].astype(str), x=clean["x"].map(repr))
    expected = fit(None, clean, y, cv=0.3).predict(clean)
    assert_allclose(fit(None, partitioned(written, [700]), y, cv=0.3).predict(written), expected)


def test_a_super_learner_can_hold_regions():
    bounds = Y.min(), Y.max()
    inner = SubsembleRegressor(Ridge(), subsets=Regions(3), cv=2, random_state=1)
    model = SuperLearnerRegressor([inner, Ridge()], cv=2, clip=True).fit(X, Y)
    assert_allclose(model.transform(NEW)[:, 0], model.estimators_[0].predict(NEW).clip(*bounds))
    assert model.cv_risk_.iloc[0] < 1.1 * model.cv_risk_.iloc[1]
    assert model.estimators_[0].summary()["rows"].tolist() == [len(Y)] * 2


def test_a_nested_level_one_is_honest():
    ids = np.column_stack([np.arange(len(Y)), X])
    inner = SubsembleRegressor(Seen(), subsets=Regions(3), cv=2, final_estimator="mean")
    assert_array_equal(SuperLearnerRegressor([inner], cv=2).fit(ids, Y).level_one_, 0)


def test_cross_validate_with_few_groups():
    model = SubsembleRegressor(Ridge(), subsets=Regions(3), cv=2, random_state=0)
    result = cross_validate(model, X, Y, groups=np.arange(len(Y)) % 8, cv=8)
    assert np.isfinite(result.risk.to_numpy()).all()
    assert result.risk.loc["ensemble", "risk"] < 2


def test_a_checkpoint_resumes_regions_and_tells_them_apart(tmp_path):
    first = fit(BayesianRidge(), checkpoint=tmp_path)
    again = fit(BayesianRidge(), checkpoint=tmp_path)
    assert again.summary().equals(first.summary())  # the stored times too
    other = fit(BayesianRidge(), subsets=Regions(5), checkpoint=tmp_path)
    assert_allclose(other.predict(NEW), fit(BayesianRidge(), subsets=Regions(5)).predict(NEW))


def test_after_the_fit():
    rows, labels = classification(1200, 4, k=3)
    pipelines = [
        make_pipeline(StandardScaler(), each) for each in (GaussianNB(), LogisticRegression())
    ]
    model = fit([("a", pipelines[0]), ("b", pipelines[1])], rows, labels, Regions(3, views=3))
    assert len(model.estimators_) == 6
    expected = model.predict_proba(NEW)
    stored = pickle.dumps(model)
    assert b"dasksemble._" not in stored
    for same in (pickle.loads(stored), model.prune(), model.restack("nonnegative")):
        assert_allclose(same.predict_proba(NEW), expected)
    assert_array_equal(model.estimators_[0].classes_, model.classes_)


def test_trees_predict_alike_through_their_kernel():
    model = fit(HistGradientBoostingRegressor(max_iter=5), cv=0.2)
    expected = np.column_stack([each.predict(X) for each in model.estimators_])
    for _ in range(4):
        assert_allclose(model.transform(X), expected)


def test_a_search_can_tune_the_regions():
    model = SubsembleRegressor(DummyRegressor(), subsets=Regions(), cv=2, random_state=0)
    assert GridSearchCV(model, {"subsets__n": [2, 4]}, cv=2).fit(X, Y).best_params_ == {
        "subsets__n": 4
    }


@pytest.mark.parametrize("n_rows", [4, 30, 200])
def test_small_data_gets_fewer_regions(n_rows):
    model = fit(Ridge(), X[:n_rows], Y[:n_rows], Regions(16), cv=2)
    assert_allclose(model.transform(NEW)[:, 0], Ridge().fit(X[:n_rows], Y[:n_rows]).predict(NEW))
    assert list(model.summary(regions=True)["rule"]) == ["all rows"]


@pytest.mark.parametrize(
    ("subsets", "rows", "message"),
    [
        (Regions(0), X, "n of Regions"),
        (Regions("many"), X, "n of Regions"),
        (Regions(2, views=0), X, "views of Regions"),
        (Regions(6000), X, "limit is 10,000"),
        ((Regions(4), Regions(4)), X, "distinct"),
        (Regions(2), sparse.csr_matrix(X), "columns to cut"),
        (Regions(2), ["word"] * len(Y), "columns to cut"),
        (Regions(2), X[:, :, None], "columns to cut"),
    ],
)
def test_bad_input_is_refused_early(subsets, rows, message):
    with pytest.raises(ValueError, match=message):
        fit(Unfittable(), rows, subsets=subsets)


def test_an_ensemble_without_regions_says_so():
    with pytest.raises(ValueError, match="no regions"):
        fit(Ridge(), subsets=2).summary(regions=True)


@pytest.mark.parametrize(
    "learner",
    [HistGradientBoostingClassifier(max_iter=20), LGBMClassifier(n_estimators=20, verbose=-1)],
    ids=["scikit-learn", "LightGBM"],
)
def test_boosting_does_not_diverge_on_a_class_that_a_cut_has_made_rare(learner):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 4))
    y = np.digitize(X[:, 0] + 0.3 * rng.normal(size=8000), [-0.8, 0, 0.8])
    learner = clone(learner).set_params(learning_rate=0.3)
    model = SubsembleClassifier(learner, subsets=Regions(2), cv=0.1, random_state=0)
    full, regional = (
        log_loss(y[6000:], each.fit(X[:6000], y[:6000]).predict_proba(X[6000:]))
        for each in (clone(learner), model.set_params(final_estimator="mean"))
    )
    assert regional < 1.15 * full
