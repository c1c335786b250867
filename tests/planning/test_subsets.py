"""Several resolutions, clusters and supervised subsets."""

import pickle

import dask_ml.cluster
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from dasksemble import (
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerRegressor,
    cross_validate,
)
from dasksemble._core import limits
from tests.support import (
    Seen,
    Signature,
    as_kind,
    frame,
    output,
    partitioned,
    plain_loop,
    regression,
)


def test_resolutions_share_their_folds(anywhere):
    X, y = regression(480)
    model = SubsembleRegressor(Signature(), subsets=(1, 2, 3), cv=4).fit(
        as_kind(X, "dask_frame"), y
    )
    assert model.summary()["rows"].tolist() == [480, 240, 240, 160, 160, 160]
    assert model.summary()["subset"].tolist() == ["0/1", "0/2", "1/2", "0/3", "1/3", "2/3"]
    Z = model.level_one_.to_numpy()
    assert len(np.unique(Z.round(9), axis=0)) == 4
    assert_allclose(Z[:, 1:3].sum(axis=1), Z[:, 0])
    assert_allclose(Z[:, 3:].sum(axis=1), Z[:, 0])


def test_resolutions_through_the_kernel():
    X, y = regression(4000)
    fold = np.arange(4000) % 3
    model = SubsembleRegressor(Ridge(), subsets=(4, 1)).fit(X, y, fold=fold)
    assert_allclose(
        model.level_one_[["ridge[0/1]"]], plain_loop([Ridge()], X, y, fold * 0, fold, X)[0]
    )


def blobs(n=300):
    X, y = regression(n, 2)
    blob = np.arange(n) % 3
    return X / 4 + 10 * blob[:, None], y, blob


@pytest.mark.parametrize(
    "clusterer",
    [
        KMeans(3),
        make_pipeline(StandardScaler(), KMeans(3)),
        GaussianMixture(3),
        AgglomerativeClustering(3),
        DBSCAN(1),
        dask_ml.cluster.KMeans(3, init_max_iter=2),
    ],
    ids=lambda clusterer: type(clusterer).__module__,
)
def test_clusters_are_the_subsets(clusterer, anywhere):
    X, y, blob = blobs()
    fold, weight = np.arange(300) // 3 % 2, np.exp(y / 9)
    model = SubsembleRegressor(Ridge(), subsets=clusterer, random_state=0)
    model.fit(as_kind(X, "dask_frame", [0, 99]), y, weight, np.arange(300) // 3, fold=fold)
    Z = plain_loop([Ridge()], X, y, blob, fold, X, weight)[0]
    assert_allclose(np.sort(model.level_one_), np.sort(Z))
    assert not hasattr(clusterer, "labels_")


def test_tiny_and_one_class_clusters():
    X, _, blob = blobs()
    X[2] = 60  # a cluster of one row, nearest to the third blob
    model = SubsembleClassifier(LogisticRegression(), subsets=KMeans(4), random_state=0).fit(
        X, blob
    )
    assert model.summary()["rows"].tolist() == [100] * 3
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def regimes(n=2400, k=0):
    """Two different linear laws, on either side of x0 = 0."""
    X, _ = regression(n)
    y = np.where(X[:, 0] > 0, 6 + 3 * X[:, 1], -3 * X[:, 1]) + 0.3 * np.random.default_rng(
        1
    ).normal(size=n)
    return X, np.digitize(y, np.quantile(y, np.arange(1, k) / k)) if k else y


@pytest.mark.parametrize("k", [0, 2, 3])
@pytest.mark.slow
def test_supervised_subsets_find_regimes(k, anywhere):
    X, y = regimes(k=k)
    kind, learner = (
        (SubsembleClassifier, LogisticRegression()) if k else (SubsembleRegressor, Ridge())
    )
    model = kind(learner, subsets="supervised", cv=3, random_state=0)
    extra = {"sample_weight": np.full(2000, 2.0), "groups": np.arange(2000) // 2}
    lazy = output(model.fit(as_kind(X[:2000], "dask_frame"), y[:2000], **extra), X)
    assert model.score(X[2000:], y[2000:]) > 0.9 and model.n_subsets_ == len(model.estimators_) > 1
    assert_allclose(output(model.fit(X[:2000], y[:2000], **extra), X), lazy, atol=1e-6)
    assert_allclose(
        output(pickle.loads(pickle.dumps(model.restack("nonnegative"))), X), lazy, atol=1e-6
    )
    assert b"dasksemble._" not in pickle.dumps(model)


def test_each_leaf_has_its_own_metalearner():
    X, y = regimes()
    model = SubsembleRegressor(
        Ridge(), subsets="supervised", final_estimator="linear", random_state=0
    )
    tree, Z = model.fit(X, y).final_estimator_, model.level_one_
    subset = tree.subsets(tree.route(X))
    for j in np.unique(subset):
        own = Z.index[subset[Z.index] == j]
        expected = LinearRegression().fit(Z.loc[own].to_numpy(), y[own]).predict(model.transform(X))
        assert_allclose(model.predict(X)[subset == j], expected[subset == j])


def test_the_tree_never_sees_a_validated_row_or_its_group(monkeypatch):
    groups = np.arange(1200) // 3
    X, grown, fit = groups[:, None] * 1.0, [], DecisionTreeRegressor.fit
    monkeypatch.setattr(
        DecisionTreeRegressor, "fit", lambda s, X, y, *a: grown.append(y) or fit(s, X, y, *a)
    )
    inner = SubsembleRegressor(Seen(), subsets="supervised", cv=2, final_estimator="mean")
    outer = SuperLearnerRegressor(inner, cv=2)
    for held_out in (
        lambda: inner.fit(X, X[:, 0], groups=groups).level_one_,
        lambda: outer.fit(X, X[:, 0], groups=groups).level_one_,
        lambda: cross_validate(inner, X, X[:, 0], groups=groups, cv=2).predictions,
    ):
        result = held_out()
        assert_array_equal(result.index, np.flatnonzero(~np.isin(groups, grown[-1])))
        assert not result.to_numpy().any()


def test_supervised_subsets_find_no_skill_in_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 20)), rng.normal(size=1500)
    model = SubsembleRegressor(Ridge(1e6), subsets="supervised", cv=3, random_state=0)
    result = cross_validate(model, X, y, cv=3)
    assert result.risk.loc["ensemble", "risk"] > 0.99 * y[result.predictions.index].var()
    assert model.fit(X, y).cv_risk_.min() > 0.99 * y[model.level_one_.index].var()


def test_no_node_larger_than_memory_allows_is_fitted(monkeypatch):
    monkeypatch.setattr(limits, "SUBSET_VALUES", 3000)
    X, y = regimes(8000)
    df = partitioned(frame(X, y=y), [3000])

    class Bounded(Ridge):
        def fit(self, X, y):
            assert len(X) < 2600
            return super().fit(X, y)

    model = SubsembleRegressor(Bounded(), subsets="supervised", cv=2, random_state=0).fit(df, "y")
    assert model.summary()["rows"].sum() == 8000 and model.score(df, "y") > 0.9
