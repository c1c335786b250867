"""How data is labelled, named, typed or scaled does not change the built-in library's model."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dasksemble import SuperLearnerClassifier, SuperLearnerRegressor, default_library
from tests.support import output

N = 300
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "number": RNG.integers(-400, 400, N) / 8,  # exact in single precision and in decimals
        "whole": RNG.permutation(N),
        "flag": RNG.random(N) < 0.5,
        "level": RNG.choice(["a", "b", "c"], N),
        "day": pd.Timestamp("2024") + pd.to_timedelta(RNG.integers(400, size=N), "D"),
    }
)
Y = (TABLE["number"] / 30 * TABLE["flag"] + TABLE["whole"] / 100 + (TABLE["level"] == "a")).values
Y = Y + RNG.normal(size=N) / 2
CLASSES = np.digitize(Y, np.quantile(Y, [0.4, 0.7]))
WEIGHT = RNG.exponential(size=N)
SIZES = pytest.mark.parametrize("size", [N, 5_000, 100_000])
few = settings(max_examples=3)


def fit(size, X=TABLE, y=Y, weight=None):
    """The library for `size` rows, with fewer trees."""
    classify = y.dtype.kind != "f"
    library = default_library(classify, size, 5)
    for _, learner in library:
        if hasattr(learner[-1].estimator, "n_estimators"):
            learner[-1].estimator.set_params(n_estimators=15)
    kind = SuperLearnerClassifier if classify else SuperLearnerRegressor
    return kind(library, cv=0.4, random_state=0).fit(X, y, weight)


def outputs(model, X=TABLE):
    """The ensemble's predictions and every model's, since some have no weight."""
    return np.column_stack([output(model, X), model.transform(X)])


@cache
def expected(size, k=0, weighted=False):
    y = np.minimum(CLASSES, k - 1) if k else Y
    return outputs(fit(size, y=y, weight=WEIGHT if weighted else None))


def labels(values):
    return st.lists(values, min_size=2, max_size=3, unique=True).map(sorted)


@pytest.mark.slow
@SIZES
@few
@given(labels(st.integers(-5, 10**9)) | labels(st.text("abc 1", min_size=1)))
@example([1, 2])
@example([110100, 541511, 722511])
def test_class_labels(size, names):
    y = np.array(names)[np.minimum(CLASSES, len(names) - 1)]
    assert_allclose(outputs(fit(size, y=y)), expected(size, len(names)), atol=1e-9)


@SIZES
@few
@given(st.floats(-9, 9), st.sampled_from([0, 2]))
@example(-np.log10(WEIGHT.sum()), 0)
@example(5.5, 2)
def test_unit_of_weights(size, power, k):
    model = fit(size, y=np.minimum(CLASSES, 1) if k else Y, weight=WEIGHT * 10**power)
    assert_allclose(outputs(model), expected(size, k, weighted=True), atol=1e-6)


@pytest.mark.slow
@SIZES
@few
@given(st.floats(-1e4, 1e4), st.floats(-9, 9))
@example(0, -8.5)
@example(-731.7, 4.1)
def test_shift_and_scale_of_y(size, shift, power):
    model = fit(size, y=(Y + shift) * 10**power)
    assert_allclose(outputs(model) / 10**power - shift, expected(size), atol=1e-6)


@SIZES
def test_a_shift_that_costs_y_half_its_digits(size):
    assert_allclose(outputs(fit(size, y=Y + 1e8)) - 1e8, expected(size), atol=1e-3)


NAMES = st.sampled_from(["id", "Heat Index", "Unnamed: 0", "x0", "[a]:{b}", 0, 3]) | st.text()


@few
@given(st.lists(NAMES, min_size=5, max_size=5, unique=True), st.permutations(range(5)))
@example(["price_index", "order_id", "key", "row", ""], [4, 3, 2, 1, 0])
def test_names_and_order_of_columns(names, order):
    renamed = TABLE.set_axis(pd.Index(names, dtype=object), axis=1)
    assert_allclose(outputs(fit(N, renamed), renamed.iloc[:, list(order)]), expected(N), atol=1e-9)


DTYPES = {
    "number": ["float32", "Float64", "float64[pyarrow]", object, str, Decimal],
    "whole": ["int16", "uint64", float, "Int64", "int32[pyarrow]", object, str],
    "flag": ["boolean", "bool[pyarrow]", "int8", float, object, str],
    "level": [object, "category", "string[python]", "string[pyarrow]"],
    "day": ["datetime64[s]", "datetime64[ns]", "timestamp[ms][pyarrow]", object, str, "category"],
}
TYPED = st.fixed_dictionaries({name: st.sampled_from(DTYPES[name]) for name in DTYPES})


def retyped(dtypes):
    return pd.DataFrame(
        {
            name: TABLE[name].map(Decimal) if dtype is Decimal else TABLE[name].astype(dtype)
            for name, dtype in dtypes.items()
        }
    )[TABLE.columns]


@settings(max_examples=12)
@given(TYPED, TYPED)
def test_dtypes(at_fit, at_prediction):
    model = fit(N, retyped(at_fit))
    assert_allclose(outputs(model, retyped(at_prediction)), expected(N), atol=1e-9)
