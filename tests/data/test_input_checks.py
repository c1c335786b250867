"""X and y pair rightly or are refused, and y never reaches a model that is judged on it."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from dasksemble import SubsembleRegressor, SuperLearnerRegressor, cross_validate
from tests.support import as_kind, frame, partitioned, regression

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"k": RNG.integers(20, size=400), "a": RNG.normal(size=400)})
TABLE["y"] = 3 * TABLE["a"]
F = ["k", "a"]
KEYS = pd.DataFrame({"k": np.arange(20)})
REORDERINGS = {
    "merge": lambda df: df.merge(dd.from_pandas(KEYS, 2), on="k", broadcast=False),
    "broadcast": lambda df: df.merge(dd.from_pandas(KEYS, 2), on="k", broadcast=True),
    "sort": lambda df: df.sort_values("k"),
}
PAIRS = [
    lambda df: (df[F].values, df["y"].values),
    lambda df: (df[F].to_dask_array(lengths=True), df["y"].compute()),
    lambda df: (df[F], df["y"].compute()),
    lambda df: (df[F].compute(), df["y"]),
]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
@pytest.mark.parametrize("reorder", REORDERINGS)
def test_inputs_that_are_shuffled_apart_are_refused(reorder, method, request):
    if method == "p2p":
        request.getfixturevalue("cluster")
    model = SubsembleRegressor(Ridge(), cv=2).fit(TABLE, "y")
    with dask.config.set({"dataframe.shuffle.method": method}):
        df = REORDERINGS[reorder](dd.from_pandas(TABLE, 3))
        for X, y in (pair(df) for pair in PAIRS):
            for call in (model.fit, model.score):
                with pytest.raises(ValueError, match=r"paired by position.*persist"):
                    call(X, y)
        assert model.score(df[F], df["y"]) > 0.99 and model.score(df, "y") > 0.99
        df = df.persist()
        for X, y in (pair(df) for pair in PAIRS[::2]):
            assert model.fit(X, y).score(TABLE, "y") > 0.99


@pytest.fixture
def parquet(tmp_path):
    """Dask fuses these files when few of their columns are selected."""
    wide = TABLE.assign(u=RNG.permutation(400) // 2, **{f"z{i}": TABLE["a"] for i in range(6)})
    dd.from_pandas(wide, 8).to_parquet(tmp_path, write_index=False)
    return dd.read_parquet(tmp_path)


PARTITION_DEPENDENT = {
    "by size": lambda df: df.repartition(partition_size="2kB"),
    "sample": lambda df: df.sample(frac=0.7, random_state=0),
    "sorted within": lambda df: df.map_partitions(lambda part: part.sort_values("a")),
    "grouped": lambda df: df.groupby("u").mean(),
    "index in order": lambda df: df.assign(i=1).assign(i=lambda d: d["i"].cumsum()).set_index("i"),
}


@pytest.mark.parametrize("step", PARTITION_DEPENDENT)
def test_a_frame_has_the_rows_and_order_that_dask_gives_it(parquet, step):
    df = PARTITION_DEPENDENT[step](parquet[["u", *F, "y"]])
    model, computed = SuperLearnerRegressor(Ridge(), cv=2), df.compute()
    for X, y in [(df, "y"), (df[F], df["y"]), (df[F], df["y"].compute()), (df[F], df["y"].values)]:
        assert model.fit(X, y).cv_risk_.item() < 0.1 and model.score(X, y) > 0.99
        assert len(model.level_one_) == len(computed)


def test_a_shuffle_that_ends_in_one_number_is_harmless():
    df = dd.from_pandas(TABLE, 3)
    X = df[F].assign(share=df["k"] / df["k"].nunique())
    assert SubsembleRegressor(Ridge(), cv=2).fit(X, df["y"]).cv_risk_.max() < 0.1


@pytest.mark.parametrize("kind", ["dask_array", "dask_frame"])
def test_persisted_inputs_pair_with_each_other_and_with_memory(kind, anywhere):
    X, y = TABLE[F].to_numpy(), TABLE["y"].to_numpy()
    lazy_y = da.from_array(y, 90) if kind == "dask_array" else partitioned(TABLE, [90])["y"]
    lazy_X, lazy_y = as_kind(X, kind).persist(), lazy_y.persist()
    for pair in [(lazy_X, y), (X, lazy_y), (lazy_X, lazy_y)]:
        assert SubsembleRegressor(Ridge(), cv=2).fit(*pair).score(*pair) > 0.99


def test_arrays_keep_their_order_through_a_rechunk_or_a_take(cluster):
    order = np.random.default_rng(0).permutation(400)
    X = da.from_array(TABLE[F].to_numpy(), chunks=(400, 1)).rechunk((100, 2), method="p2p")
    y = TABLE["y"].to_numpy()[order]
    assert SubsembleRegressor(Ridge(), cv=2).fit(X[order], y).score(X[order], y) > 0.99


def test_an_unordered_source_does_not_pair_with_y_in_memory(anywhere):
    """Only the second column shows the new order, and the first chunk is empty."""
    df = partitioned(TABLE.assign(k=0), [0, 200])[F].map_partitions(lambda x: x.sample(frac=1))
    model = SubsembleRegressor(Ridge(), cv=2).fit(TABLE, "y")
    for X in (df, df.values):
        for call in (model.fit, model.score):
            with pytest.raises(ValueError, match=r"changed between two passes.*persist"):
                call(X, TABLE["y"])
    y = partitioned(TABLE, [200])["y"].map_partitions(lambda x: x.sample(frac=1))
    for X in (TABLE[F], da.from_array(TABLE[F].to_numpy())):
        for call in (model.fit, model.score):
            with pytest.raises(ValueError, match=r"changed between two passes.*persist"):
                call(X, y)


def test_the_target_among_the_features_is_found_by_its_values(job):
    X, y = regression(120)
    df = frame(X, label=job.target(y))
    values = df["label"].to_numpy()
    for data in (df, partitioned(df, [0, 50])):
        for copy in (values, values.astype("float32"), data["label"].rename("other")):
            with pytest.raises(ValueError, match="Pass 'label' as y, or drop the column"):
                job.run(data, copy, steps=[job.unfittable])
    near = np.append(values[:-2], [1 - values[-2], 1 - values[-1]])
    assert_allclose(job.run(partitioned(df, [50]), near), job.run(df.to_numpy(), near))


class OrdinalEncoder(TransformerMixin, BaseEstimator):
    """Shares its name with scikit-learn's, and uses y as feature-engine's does."""

    def fit(self, X, y):
        self.means_ = pd.Series(y).groupby(X[:, 0]).mean()
        return self

    def transform(self, X):
        return self.means_.reindex(X[:, 0], fill_value=0).to_numpy()[:, None]


FOREST = RandomForestRegressor(50, min_samples_leaf=20)


@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(OrdinalEncoder(), FOREST),
        make_pipeline(StandardScaler(), make_pipeline(OrdinalEncoder(), FOREST)),
        make_pipeline(make_column_transformer(("drop", []), remainder=OrdinalEncoder()), FOREST),
    ],
)
def test_a_step_that_sees_y_shows_no_skill_on_noise(learner):
    rng = np.random.default_rng(0)
    X, y = rng.integers(100, size=(200, 1)) * 1.0, rng.normal(size=200)
    model = SuperLearnerRegressor(learner, random_state=0).fit(X, y)
    assert model.cv_risk_.item() > 0.95 * y.var()


def test_blind_steps_keep_the_out_of_bag_shortcut():
    blind = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    learners = [make_pipeline(step, make_pipeline(FOREST)) for step in (blind, TargetEncoder())]
    model = SuperLearnerRegressor(learners).fit(*regression(60))
    assert list(model.summary()["risk_basis"]) == ["out-of-bag", "cross-validated"]


@pytest.mark.parametrize("kind", ["numpy", "dask_array"])
@pytest.mark.parametrize("cv", [2, "auto"])
def test_clipping_uses_no_held_out_target(kind, cv):
    X, fold = np.arange(100.0)[:, None], np.arange(100) // 10
    y = 2 * X[:, 0]
    model = SuperLearnerRegressor(Ridge(), clip=True, cv=cv)
    held_out = cross_validate(model, as_kind(X, kind, [40]), y, fold=fold).predictions
    assert held_out[fold == 9].max().max() == y[89] and held_out[fold == 0].min().min() == y[10]
    nested = SuperLearnerRegressor([model]).fit(as_kind(X, kind, [40]), y, fold=fold).level_one_
    assert nested.max().item() < y[90]
