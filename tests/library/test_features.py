"""The features that the built-in learners share."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from dasksemble import SuperLearnerClassifier, SuperLearnerRegressor, cross_validate
from dasksemble._core.building.targets import Targets, level_means
from dasksemble.encoding import TableEncoder
from dasksemble.features import FeatureBuilder


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "a": rng.uniform(1, 3, n),
            "b": rng.uniform(1, 3, n),
            "few": rng.choice(list("uvw"), n),
            "many": [f"level {each}" for each in rng.integers(n // 4, size=n)],
            "shop": rng.integers(50, size=n),
            "review": [f"w{a} v{b} and u{c}" for a, b, c in rng.integers(90, size=(n, 3))],
        }
    )


def builder(**params):
    return make_pipeline(TableEncoder("frame"), FeatureBuilder(random_state=0, **params))


@settings(max_examples=15)
@given(st.integers(10, 40), st.integers(0, 99))
def test_level_means_against_a_plain_loop(n_levels, seed):
    rng = np.random.default_rng(seed)
    codes, weight = rng.integers(n_levels, size=120), rng.integers(3, size=120)
    y = rng.normal(size=n_levels)[codes] + rng.normal(size=120)
    targets = Targets.of(y, weight, classify=False, most_columns=1, seed=seed)
    by_level, by_row = level_means(codes, n_levels, targets)
    (target,), weight, fold = targets.columns.T, targets.weight, targets.rank % 10

    def expected(prior):
        def mean(rows):
            return weight[rows] @ target[rows] / (weight[rows].sum() + prior)

        of_levels = [mean(codes == level) for level in range(n_levels)]
        return [*of_levels, 0], [
            mean((codes == c) & (fold != f)) for c, f in zip(codes, fold, strict=True)
        ]

    # One prior, between 1 and 20 rows, explains every value.
    priors = np.geomspace(1, 20, 60)
    prior = min(priors, key=lambda each: np.abs(expected(each)[0] - by_level[:, 0]).sum())
    assert_allclose(by_level[:, 0], expected(prior)[0], rtol=0.03, atol=1e-6)
    assert_allclose(by_row[:, 0], expected(prior)[1], rtol=0.03, atol=1e-6)


def test_means_of_new_rows_follow_scikit_learns():
    X = table(2000)[["a", "many"]]
    y = X["many"].str.len() + X["many"].str[-1].astype(int) + X["a"]
    ours = builder().fit(X, y).transform(X)["mean_0"]
    theirs = TargetEncoder(smooth=1.0).fit(X[["many"]], y).transform(X[["many"]])[:, 0]
    recurs = X["many"].duplicated(keep=False)
    assert np.corrcoef(ours[recurs], theirs[recurs])[0, 1] > 0.9999


def test_no_training_feature_has_seen_its_own_y():
    X, y = table(3000), np.random.default_rng(1).normal(size=3000)
    pipeline = builder()
    cross_fitted = pipeline.fit_transform(X, y)
    assert cross_fitted.corrwith(pd.Series(y)).max() < 0.07
    assert pipeline.transform(X).corrwith(pd.Series(y)).max() > 0.4


def test_a_ratio_is_among_the_crosses():
    X = table(1000)
    ratio = X["a"] / X["b"]
    crosses = builder().fit_transform(X, ratio).filter(like="cross")
    closeness = [
        crosses.corrwith(each, method="spearman").abs().max() for each in (ratio, X["a"] * X["b"])
    ]
    assert min(closeness) > 0.99999


@pytest.mark.parametrize(
    ("effect", "n_codes"), [(lambda shop: shop / 10, 0), (lambda shop: shop % 3, 1)]
)
def test_whole_numbers_are_codes_only_if_y_jumps(effect, n_codes):
    X = table(1000)[["a", "shop"]]
    assert (
        builder().fit_transform(X, effect(X["shop"]) + X["a"]).filter(like="code").shape[1]
        == n_codes
    )


def test_the_y_of_a_row_without_weight_has_no_effect():
    X, weight = table(400), np.arange(400) % 4.0
    y = (X["a"] + X["shop"] % 3).to_numpy()
    first, second = (
        SuperLearnerRegressor(cv=0.3, random_state=0).fit(X, each, weight).transform(X)
        for each in (y, np.where(weight > 0, y, y[::-1] * 9))
    )
    assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("classify", [False, True])
def test_a_folds_labels_do_not_reach_its_level_one(classify):
    X, fold = table(300), np.arange(300) % 2
    y = (X["a"] + X["shop"] % 3).to_numpy()
    y = np.digitize(y, [2.5, 3.5]) if classify else y
    kind = SuperLearnerClassifier if classify else SuperLearnerRegressor
    first, second = (
        kind(refit=False, random_state=0).fit(X, each, fold=fold).level_one_[fold == 0]
        for each in (y, np.where(fold == 0, y[::-1], y))
    )
    assert_array_equal(first, second)


def test_an_evaluation_never_sees_the_features_of_its_test_rows():
    X, fold = table(300)[["a", "b", "few"]], np.arange(300) % 2
    moved = X.assign(a=np.where(np.arange(300) == 0, 1000, X["a"]))
    model = SuperLearnerRegressor(["kernel", "boosting"], cv=2, random_state=0)
    first, second = (
        cross_validate(model, each, X["a"] * X["b"], fold=fold).predictions[2::2]
        for each in (X, moved)
    )
    assert_array_equal(first, second)


def test_the_builder_takes_whole_numbers_and_refuses_raw_text():
    X = table(100)
    assert (
        FeatureBuilder().fit_transform(X[["shop", "a"]], X["a"]).filter(like="number").shape[1] == 2
    )
    with pytest.raises(ValueError, match="Put TableEncoder"):
        FeatureBuilder().fit(X, X["a"])


@pytest.mark.slow
def test_no_skill_on_noise():
    X, y = table(1200), np.random.default_rng(2).normal(size=1200)
    model = SuperLearnerRegressor(
        ["linear", "feature_boosting", "gaussian_process"], cv=2, random_state=0
    )
    assert cross_validate(model, X, y, cv=2).risk["risk"].min() > 0.99 * y.var()
    assert model.fit(X, y).cv_risk_.min() > 0.99 * y.var()
    assert np.abs(model.predict(table(1200, seed=3)) - y.mean()).max() < 0.1


def test_folds_share_the_encoder_and_learners_the_features(anywhere):
    X = table(300)
    model = SuperLearnerRegressor(["boosting", "shallow_boosting"], cv=5, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(X, X["a"] * X["b"])))
    pipelines = [each for mean in model.estimators_ for each in mean.estimators]
    assert [len({id(each[step]) for each in pipelines}) for step in range(3)] == [1, 5, 10]
    assert_allclose(model.transform(X).T, [mean.predict(X) for mean in model.estimators_])


def test_text_interacts_with_a_number():
    rng = np.random.default_rng(0)
    sign, x = rng.choice([-1, 1], 2500), rng.uniform(0, 4, size=2500)
    words = [
        f"{'up' if s > 0 else 'down'}{rng.integers(150)} w{rng.integers(999)} it" for s in sign
    ]
    X, y = pd.DataFrame({"text": words, "x": x}), sign * x**2
    model = SuperLearnerRegressor(["boosting"], cv=0.1, random_state=0).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.7  # an additive model can reach 0.56
