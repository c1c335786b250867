"""Features and per-row arguments as users have them, for every estimator and cross_validate."""

from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from dask.callbacks import Callback
from distributed import get_worker
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from dasksemble import SubsembleClassifier, SubsembleRegressor
from tests.support import Seen, as_kind, frame, output, partitioned, regression

X, Y = regression(120)


def test_columns_of_one_parquet_frame_stay_paired(job, tmp_path):
    df = frame(X, y=job.target(Y), w=np.exp(X[:, 0]), g=np.arange(120) // 3)
    dd.from_pandas(df, npartitions=20).to_parquet(tmp_path)
    ddf, features = dd.read_parquet(tmp_path), ["x0", "x1", "x2"]
    expected = job.run(X, df["y"].to_numpy(), sample_weight=df["w"], groups=df["g"])
    assert_allclose(job.run(ddf, "y", sample_weight="w", groups="g"), expected)
    separate = {"sample_weight": ddf["w"], "groups": ddf["g"].values}
    assert_allclose(job.run(ddf[features], ddf["y"], **separate), expected)


FORMS = {
    "chunked differently": lambda y: (da.from_array(X, (50, 3)), da.from_array(y, 33)),
    "equally many chunks": lambda y: (partitioned(frame(X), [50]), partitioned(pd.Series(y), [70])),
    "numpy y": lambda y: (da.from_array(X, (50, 3)), y),
    "pandas y": lambda y: (partitioned(frame(X), [7]), pd.Series(y, index=np.arange(120)[::-1])),
    "lazy y alone": lambda y: (X, da.from_array(y, 33)),
    "column chunks": lambda y: (da.from_array(X, (50, 2)), da.from_array(y[:, None], (9, 1))),
    "y as a frame": lambda y: (frame(X), pd.DataFrame({"y": y})),
    "lists": lambda y: (X.tolist(), y.tolist()),
    "unknown sizes": lambda y: (
        partitioned(frame(X), [50]).values,
        partitioned(pd.Series(y), [9]).values,
    ),
    "empty partitions": lambda y: (partitioned(frame(X, y=y), [0, 60, 60, 120]), "y"),
    "integer names": lambda y: (partitioned(pd.DataFrame(X).join(pd.Series(y, name=3)), [50]), 3),
    "polars": lambda y: (pl.from_pandas(frame(X, y=y)), "y"),
    "polars y": lambda y: (pl.from_pandas(frame(X)), pl.Series("y", y)),
    "zarr": lambda y: (zarr.array(X, chunks=(50, 2)), zarr.array(y, chunks=(30,))),
    "dask over zarr": lambda y: (da.from_zarr(zarr.array(X, chunks=(50, 2))), y),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_model_of_clean_input(job, form):
    y = job.target(Y)
    assert_allclose(job.run(*FORMS[form](y)), job.run(X, y))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_predicts_and_scores(estimator_job, form):
    y = estimator_job.target(Y)
    model, clean = estimator_job.model().fit(*FORMS[form](y)), estimator_job.model().fit(X, y)
    assert_allclose(output(model, FORMS[form](y)[0]), output(clean, X))
    assert model.score(*FORMS[form](y)) == pytest.approx(clean.score(X, y))


@pytest.mark.parametrize("kind", ["numpy", "dask_array", "dask_frame"])
def test_different_lengths_are_both_reported(job, kind):
    y = job.target(Y)[:-3]
    for short in (y, partitioned(pd.Series(y), [50])):
        with pytest.raises(ValueError, match="120 rows but y has 117"):
            job.run(as_kind(X, kind, [50]), short)


def test_lazy_prediction_assigns_back_to_a_duplicated_index(estimator_job):
    df = frame(X, y=estimator_job.target(Y)).set_axis(
        np.random.default_rng(0).integers(9, size=120)
    )
    ddf = partitioned(df, [0, 40, 80])
    ddf = ddf[ddf["x0"] < 1]
    model = estimator_job.model().fit(ddf, "y")
    result = ddf.assign(p=model.predict(ddf)).compute()
    assert_allclose(result["p"], model.predict(df[df["x0"] < 1]))


def codes(df):
    return df.assign(c=df["c"].cat.codes)


def test_a_level_has_one_code_everywhere(job):
    levels = np.repeat(["c", "b", "c", "a"], 30)
    df = frame(X, c=levels, y=job.target(Y + (levels == "c") * 5))
    lazy = partitioned(df, [30, 70]).astype({"c": "category"})
    steps = [FunctionTransformer(codes)]
    assert_allclose(
        job.run(lazy, "y", steps=steps), job.run(df.astype({"c": "category"}), "y", steps=steps)
    )
    if job.fits:
        model = job.model(steps).fit(lazy, "y")
        new = df.iloc[[0, 0]].assign(c=["c", "a new level"]).astype({"c": "category"})
        assert_allclose(output(model, new)[0], output(model, df)[0])
        assert_allclose(output(model, lazy), output(model, df))


@pytest.mark.parametrize("source", ["from_pandas", "read_csv"])
def test_missing_strings(job, source, tmp_path):
    text = np.array(["u", "v", np.nan], dtype=object)[np.arange(120) % 3]
    df = frame(X.round(3), s=text, y=job.target(Y).round(3))
    df.to_csv(tmp_path / "a.csv", index=False)
    lazy = dd.from_pandas(df, 3) if source == "from_pandas" else dd.read_csv(tmp_path / "a.csv")
    impute = make_column_transformer(
        (SimpleImputer(strategy="most_frequent"), ["s"]), ("passthrough", ["x0"])
    )
    steps = [impute, make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")]
    assert_allclose(job.run(lazy, "y", steps=steps), job.run(df, "y", steps=steps))


MIXED = pd.DataFrame(
    {
        "single": X[:, 0].astype("float32"),
        "nullable": pd.array([None, *range(119)], dtype="Int64"),
        "arrow": pd.array(X[:, 1], dtype="float64[pyarrow]"),
        "flag": X[:, 2] > 0,
        "date": pd.date_range("2020-01-01", periods=120, tz="UTC"),
        "gaps": np.where(X[:, 0] > 1, np.nan, X[:, 0]),
    }
)


def expect_mixed(df):
    assert df.dtypes.equals(MIXED.dtypes)
    assert df["gaps"].isna().equals(df["single"] > 1)
    return df[["single"]].to_numpy()


def test_learners_get_names_dtypes_and_nan_untouched(job):
    y, steps = job.target(Y), [FunctionTransformer(expect_mixed)]
    expected = job.run(MIXED[["single"]].to_numpy(), y)
    assert_allclose(job.run(partitioned(MIXED, [0, 50]), y, steps=steps), expected, atol=1e-6)
    assert_allclose(job.run(MIXED, y, steps=steps), expected, atol=1e-6)


def test_prediction_matches_columns_by_name(estimator_job):
    df = frame(X, y=estimator_job.target(Y), w=1.0)
    model = estimator_job.model().fit(df, "y", sample_weight="w")
    assert list(model.feature_names_in_) == ["x0", "x1", "x2"]
    for wrap in (lambda df: df, lambda df: partitioned(df, [50])):
        assert_allclose(output(model, wrap(df[df.columns[::-1]])), output(model, X))
        with pytest.raises(ValueError, match=r"lacks the features \['x1'\]"):
            model.predict(wrap(df.drop(columns="x1")))


def stays_sparse(X):
    assert sparse.issparse(X)
    return X


def test_text_and_sparse_input(job):
    words = pd.Series([f"w{int(a)} v{int(b)} common" for a, b in X[:, :2] + 5], name="text")
    y, vectorizer = job.target(Y), CountVectorizer()
    matrix = vectorizer.fit_transform(words).astype(float)
    vectorizer = CountVectorizer(vocabulary=vectorizer.vocabulary_, dtype=float)
    guard = [FunctionTransformer(stays_sparse)]
    expected = job.run(matrix, y, steps=guard)
    by_name = make_column_transformer((vectorizer, "text"), sparse_threshold=1)
    lazy_matrix = da.from_array(matrix.toarray(), (50, -1)).map_blocks(sparse.csr_matrix)
    for data, steps in [
        (matrix.tocoo(), guard),
        (lazy_matrix, guard),
        (words.tolist(), [vectorizer]),
        (partitioned(words, [50]), [vectorizer]),
        (partitioned(words.to_frame(), [50]), [by_name]),
    ]:
        assert_allclose(job.run(data, y, steps=steps), expected)
        if job.fits:
            assert len(output(job.model(steps).fit(data, y), data)) == 120


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("y", np.nan, "y is NaN or infinity in 2 of 120 rows. Drop"),
        ("y", np.inf, "y is NaN or infinity in 2 of 120 rows"),
        ("w", -1.0, "sample_weight is negative in 2 of 120"),
        ("w", np.nan, "sample_weight is NaN or infinity in 2 of 120"),
        ("g", None, "groups is missing.* in 2 of 120"),
    ],
)
def test_bad_values_are_counted_before_any_fit(job, column, value, message):
    df = frame(X, y=job.target(Y) * 1.0, w=1.0, g=[f"g{i}" for i in range(120)])
    df.loc[[3, 100], column] = value
    for data in (df, partitioned(df, [50])):
        with pytest.raises(ValueError, match=message):
            job.run(data, "y", sample_weight="w", groups="g", steps=[job.unfittable])


def test_too_little_data(job):
    df = frame(X, y=job.target(Y), g=np.arange(120) % 2)
    steps = [job.unfittable]
    with pytest.raises(ValueError, match="0 rows"):
        job.run(partitioned(df[:0], [0]), "y", steps=steps)
    with pytest.raises(ValueError, match=r"2 groups.*Lower subsets or cv"):
        job.run(df, "y", groups="g", steps=steps)
    with pytest.raises(ValueError, match=r"2 rows.*Lower subsets or cv"):
        job.run(X[:2], [0, 1], steps=steps)


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize("kind", ["numpy", "pandas", "dask_array", "dask_frame"])
def test_one_row_or_none(estimator_job, kind, n):
    model = estimator_job.model().fit(X, estimator_job.target(Y))
    data = as_kind(X[:n], kind, [])
    assert_allclose(output(model, data), output(model, X)[:n])
    assert np.asarray(model.predict(data)).shape == (n,)
    assert np.asarray(model.transform(data)).shape == (n, model.level_one_.shape[1])


def test_target_still_among_the_features(job):
    df = frame(X, y=job.target(Y))
    for data in (df, partitioned(df, [50])):
        with pytest.raises(ValueError, match="Pass 'y' as y, or drop the column"):
            job.run(data, data["y"])


def test_input_that_changes_between_passes(job):
    df = partitioned(frame(X, y=job.target(Y)), [60])
    df = df.map_partitions(lambda part: part.sample(frac=1))
    for arguments in [(df, "y"), (df[["x0"]], df["y"]), (df[["x0"]].values, df["y"].values)]:
        with pytest.raises(ValueError, match="persist"):
            job.run(*arguments)


def test_seeded_sample_and_persisted_input(job):
    df = partitioned(frame(X, y=job.target(Y)), [60]).sample(frac=0.9)
    expected = job.run(df.compute(), "y")
    assert_allclose(job.run(df[["x0", "x1", "x2"]], df["y"]), expected)
    assert_allclose(job.run(df.persist(), "y"), expected)


@pytest.mark.parametrize("kind", ["dask_array", "dask_frame"])
def test_lazy_prediction_waits_and_keeps_its_model(estimator_job, kind):
    y = estimator_job.target(Y)
    model, data, started = estimator_job.model().fit(X, y), as_kind(X, kind, [50]), []
    expected = model.predict(X), model.transform(X), output(model, X)
    with Callback(start=started.append):
        lazy = [model.predict(data), model.transform(data)]
        lazy.append(model.predict_proba(data) if is_classifier(model) else lazy[0])
    assert not started
    model.fit(X, y[::-1])
    for result, values in zip(lazy, expected, strict=True):
        assert_allclose(result.compute(), values)


def test_string_predictions_are_lazy_too():
    model = SubsembleClassifier(GaussianNB()).fit(X, np.where(Y > 0, "up", "down"))
    for kind in ("dask_array", "dask_frame"):
        assert_array_equal(model.predict(as_kind(X, kind, [0, 50])).compute(), model.predict(X))
    assert list(model.predict_proba(as_kind(X, "dask_frame", [50])).columns) == ["down", "up"]


def test_odd_column_names(job):
    y = job.target(Y)
    names = [("x", 0), ("x", 1), ("z", 0), ("y", "")]
    df, expected = frame(X, y=y).set_axis(pd.Index(names), axis=1), job.run(X, y)
    for data in (df, partitioned(df, [50])):
        assert_allclose(job.run(data, ("y", "")), expected)
        assert_allclose(job.run(data[names[:3]], y), expected)
    with pytest.raises(ValueError, match=r"'y' is not a column of X.*\('y', ''\)"):
        job.run(df, "y")
    with pytest.raises(ValueError, match=r"name is None or NaN\. Rename it"):
        job.run(frame(X).rename(columns={"x0": None}), y)


def test_targets_that_cannot_work_are_explained(job):
    survival = np.zeros(120, dtype=[("event", bool), ("time", float)])
    with pytest.raises(TypeError, match=r"structured.*survival"):
        job.run(X, survival)
    if not job.classify:
        with pytest.raises(ValueError, match=r"column 'cost', must hold numbers.*'3,6'.*decimal="):
            job.run(frame(X, cost="3,6"), "cost")
    else:
        with pytest.raises(ValueError, match="class True are in one group, 0"):
            job.run(X, np.arange(120) < 5, groups=np.arange(120) // 10)


class ScratchSize(Seen):
    def fit(self, X, y):
        files = Path(dask.config.get("temporary-directory")).rglob("*-*/*")
        self.bytes_, self.seen_ = sum(file.stat().st_size for file in files), X
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.parametrize("arrow", [False, True])
def test_moving_rows_does_not_copy_all_levels_into_each_piece(arrow, tmp_path):
    names = pd.Series([f"customer-{i:08d}" for i in range(20_000)], dtype="category")
    if arrow:
        names = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(list(names)).dictionary_encode()))
    df = pd.DataFrame({"name": names, "x": np.arange(20_000.0), "y": 1.0})
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        model = SubsembleRegressor(ScratchSize(), subsets=8, cv=0.1)
        first = model.fit(partitioned(df, range(2500, 20_000, 2500)), "y").estimators_[0]
    assert 0 < first.bytes_ < 3 * df.memory_usage(deep=True).sum()
    assert first.seen_["name"].dtype == names.dtype
    assert list(first.seen_["name"]) == list(names[first.seen_["x"].astype(int)])


def read_on(address, seed):
    assert get_worker().address == address, "the file is on another worker's disk"
    return regression(30, seed=seed)[0]


@pytest.mark.slow
def test_the_inputs_annotations_reach_the_cluster(cluster):
    for address in cluster.nthreads():
        with dask.annotate(workers=[address]):
            chunks = [dask.delayed(read_on)(address, seed) for seed in range(4)]
            data = da.concatenate([da.from_delayed(chunk, (30, 3), float) for chunk in chunks])
        model = SubsembleClassifier(GaussianNB(), cv=2).fit(data + 1, Y > 0)
        assert len(model.level_one_) == 120 and 0 < model.score(data, Y > 0) < 1


def test_tuples_are_refused_as_labels():
    y = pd.Series([("a", 1), ("b", 2)] * 20)
    with pytest.raises(ValueError, match="y holds tuples"):
        SubsembleClassifier().fit(np.eye(40), y)
