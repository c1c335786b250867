"""A few rows take other code than many do, and must get the same predictions."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from dasksemble import Regions, SubsembleRegressor, SuperLearnerClassifier, SuperLearnerRegressor
from dasksemble._core.building.lookups import Curves, Positions
from dasksemble.encoding import TableEncoder
from tests.stored_examples import labels, table
from tests.support import frame, output, regression

LEARNERS = ["boosting", "feature_boosting", "network", "linear", "forest", "gaussian_process"]


@pytest.mark.parametrize("k", [0, 2, 3])
def test_one_row_of_the_library_equals_the_public_calls_on_many(k):
    X, y = table(300)
    kind = SuperLearnerClassifier if k else SuperLearnerRegressor
    model = kind(LEARNERS, final_estimator="mean", cv=2, refit=False, random_state=0)
    model.fit(X, labels(y, k) if k else y)
    new = table(300, seed=1)[0]
    new.loc[0, "x"], new.loc[1, "text"], new.loc[2, "digits"] = 50, "unseen", " 01"
    expected = np.mean([output(each, new) for each in model.estimators_], axis=0)
    for rows in [*(slice(n, n + 1) for n in range(8)), slice(4), slice(20), slice(40), slice(300)]:
        assert_allclose(output(model, new[rows]), expected[rows], rtol=1e-6)
        assert_allclose(output(model, new[rows].to_dict("records")), expected[rows], rtol=1e-6)


@pytest.mark.parametrize("k", [0, 2, 3])
def test_fold_models_that_are_walked_together(k):
    X, y = regression(300)
    X[::7, 0] = np.nan
    learner = (LGBMClassifier if k else LGBMRegressor)(n_estimators=9, verbose=-1)
    kind = SuperLearnerClassifier if k else SuperLearnerRegressor
    model = kind(learner, final_estimator="mean", cv=3, refit=False)
    model.fit(X, labels(y, k) if k else y)
    expected = output(model.estimators_[0], X)
    for start in range(8):
        rows = slice(start, start + 1 + start % 4)
        assert_allclose(output(model, X[rows]), expected[rows])


VALUES = st.one_of(st.integers(-3, 3).map(float), st.sampled_from([np.nan, 0.5, -0.0, 1e30]))


@given(st.lists(st.lists(VALUES, min_size=1), min_size=1, max_size=3), VALUES)
def test_lookups_of_one_row(columns, value):
    row = np.full((len(columns), 1), value)
    known = [pd.unique(np.array(each)) for each in columns]
    expected = [pd.Index(each).get_indexer([value]) for each in known]
    assert_array_equal(Positions(known)(row), expected)
    knots = [np.unique(np.nan_to_num(each)) for each in known]
    curves = [np.array([each, np.cos(each)]) for each in knots]
    assert_allclose(Curves(curves)(row), [np.interp([value], *each) for each in curves])


CELLS = {
    "number": [1, 2.5, True, None, np.nan, np.inf, "3", "-0.25", "1e3", "?", " 7", pd.NA],
    "level": ["a", "b", "1", 1, 1.0, " a", "new", None, np.nan, pd.NA, ""],
}


@given(st.fixed_dictionaries({name: st.sampled_from(each) for name, each in CELLS.items()}))
def test_a_cell_is_read_alike_among_few_rows_and_many(record):
    train = pd.DataFrame({"number": np.arange(60.0), "level": ["a", "b", "1", "c", "d"] * 12})
    encoder = TableEncoder("codes").fit(train)
    few, many = (encoder.transform(pd.DataFrame([record] * n, dtype=object)) for n in (1, 40))
    assert_array_equal(few, many[:1])


@pytest.fixture(scope="module")
def own_pipeline():
    X, y = table(600)
    X = X[["x", "text", "level", "flag", "when"]]
    columns = make_column_transformer(
        (SimpleImputer(), ["x", "flag"]),
        (OneHotEncoder(handle_unknown="ignore"), ["text", "level"]),
        (FunctionTransformer(lambda X: X["when"].dt.hour.fillna(0).to_frame()), ["when"]),
    )
    model = SubsembleRegressor(make_pipeline(columns, Ridge()), subsets=Regions(2), cv=2)
    return model.fit(X, y), X[:60], y[:60]


def test_records_from_json_equal_the_frame(own_pipeline):
    model, X, y = own_pipeline
    records = json.loads(X.assign(y=y).to_json(orient="records", date_format="iso"))
    expected = model.predict(X)
    assert_allclose(model.predict(records), expected)
    assert_allclose([model.predict([record])[0] for record in records], expected)
    assert model.score(records, "y") == pytest.approx(model.score(X, y))
    assert model.predict([]).shape == (0,)
    assert np.isfinite(model.predict([dict.fromkeys(X.columns)])).all()


DAYS = pd.date_range("2024-01-01", periods=4, freq="25h")


@pytest.mark.parametrize(
    ("levels", "written"),
    [
        (pd.Series([0.1, 0.7, 0.2, 0.3], dtype="float32"), [0.1, 0.7, 0.2, 0.3]),
        (pd.Series([0.1, 0.7, 0.3], dtype="float32").astype("category"), [0.1, 0.7, 0.3]),
        (pd.Series([1, 2, 3]), [1.0, "2", Decimal(3)]),
        (pd.Series(2**60 + np.arange(3), dtype="category"), [2**60, 2**60 + 1, 2**60 + 2]),
        (pd.Series([False, True], dtype="category"), [False, 1]),
        (pd.Series([False, True, None], dtype=object), [False, True, None]),
        (pd.Series([1, 2, None], dtype="Int8"), [1, 2, None]),
        (pd.Series([2**60, 2**60 + 1, None], dtype="Int64"), [2**60, 2**60 + 1, None]),
        (pd.Series(["a", "b", np.nan], dtype=object), ["a", "b", None]),
        (pd.Series(DAYS.date), list(DAYS.strftime("%F"))),
        (pd.Series(DAYS, dtype="category"), list(DAYS.strftime("%FT%T"))),
        (
            pd.Series(DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
            list(DAYS.strftime("%FT%TZ")),
        ),
    ],
    ids=lambda each: str(getattr(each, "dtype", "")),
)
def test_records_take_the_dtypes_of_the_fit(levels, written):
    k = np.arange(60) % len(levels)
    as_text = FunctionTransformer(lambda X: X.astype(object).map(str))
    learner = make_pipeline(as_text, OneHotEncoder(handle_unknown="ignore"), Ridge(1e-6))
    model = SuperLearnerRegressor(learner, final_estimator="mean", cv=2)
    model.fit(levels.iloc[k].to_frame("c"), k)
    records = [{"c": value} for value in written]
    assert_allclose(model.predict(records), range(len(levels)), atol=1e-4)
    assert_allclose([model.predict([each])[0] for each in records], range(len(levels)), atol=1e-4)
    if levels.dtype == "category":
        assert_allclose(model.predict([*records, {"c": None}])[:-1], range(len(levels)), atol=1e-4)
    if levels.dtype.kind == "M":
        in_utc = levels.dt.tz_convert("UTC").to_frame("c")
        assert_allclose(model.predict(in_utc), range(len(levels)), atol=1e-4)


@pytest.mark.parametrize("as_frame", [False, True])
def test_the_library_reads_numbers_in_the_precision_of_the_fit(as_frame):
    k = np.arange(300) % 4
    exact = np.array([[0.1], [0.7], [0.2], [0.3]])
    convert = frame if as_frame else np.asarray
    model = SuperLearnerRegressor(["boosting", "feature_boosting"], cv=2, random_state=0)
    model.fit(convert(exact[k].astype("float32")), k)
    expected = model.transform(convert(exact.astype("float32")))
    assert_array_equal(model.transform(convert(exact)), expected)


def test_keys_as_text_and_series_as_records():
    X, y = regression()
    model = SuperLearnerRegressor(Ridge()).fit(pd.DataFrame(X), y)
    rows = pd.DataFrame(X[:2]).iloc[:, ::-1]
    assert_allclose(model.predict(json.loads(rows.to_json(orient="records"))), model.predict(X[:2]))
    assert_allclose(model.predict([row for _, row in rows.iterrows()]), model.predict(X[:2]))


def test_bad_records(own_pipeline):
    model, X, _ = own_pipeline
    record = X.to_dict("records")[0]
    with pytest.raises(ValueError, match=r"Row 1 of X lacks the keys \['x'\].*None"):
        model.predict([record, {name: record[name] for name in X.columns[1:]}])
    with pytest.raises(TypeError, match=r"Pass \[X\]"):
        model.predict(record)
    with pytest.raises(TypeError, match="row 1 is 3"):
        model.predict([record, 3])
    with pytest.raises(ValueError, match=r"'x' holds numbers, but also \['many'\]"):
        model.predict([record | {"x": "many"}])
    with pytest.raises(ValueError, match="'text' held text at fit"):
        model.predict([record | {"text": "a"}, record | {"text": 3}])
    with pytest.raises(ValueError, match="'level' held numbers at fit"):
        model.predict([record, record | {"level": "10"}])
    with pytest.raises(ValueError, match="'when' holds dates, but also"):
        model.predict([record | {"when": "01/02/2024 18:00"}])
    with pytest.raises(TypeError, match="fitted on an array"):
        SubsembleRegressor(Ridge()).fit(*regression()).predict([record])


def test_dicts_still_reach_a_dict_vectorizer():
    X, y = regression()
    records = frame(X).to_dict("records")
    model = SuperLearnerRegressor(make_pipeline(DictVectorizer(), Ridge()), final_estimator="mean")
    assert_allclose(model.fit(records, y).predict(records), Ridge().fit(X, y).predict(X), atol=0.01)


def test_threads_predict_with_a_whole_model_while_it_is_updated():
    X, y = regression(1200)
    model = SubsembleRegressor(LGBMRegressor(n_estimators=5, verbose=-1), subsets=1, cv=2)
    allowed = [model.fit(X[:300], y[:300]).predict(X[:1])[0]]
    with ThreadPoolExecutor(3) as threads:
        futures = []
        for start in (300, 600, 900):
            futures += [threads.submit(model.predict, X[:1]) for _ in range(300)]
            model.partial_fit(X[start : start + 300], y[start : start + 300])
            allowed.append(model.predict(X[:1])[0])
    assert all(np.isclose(each.result(), allowed).any() for each in futures)
