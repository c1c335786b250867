import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dasksemble import SubsembleRegressor
from tests.support import KINDS, as_kind, plain_loop, regression

N = 2400
SUBSET, FOLD = np.divmod(np.random.default_rng(0).permutation(N) % 6, 3)
LEARNERS = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    Ridge(3.0),
    Ridge(solver="svd", fit_intercept=False),
    Lasso(0.05),
    ElasticNet(0.05, positive=True),
]


def awkward(X, flaw, rng):
    if flaw == "dummies":
        return np.column_stack([X, np.eye(3)[rng.integers(3, size=N)]])
    if flaw == "constant":
        return np.column_stack([X, np.full(N, 0.1), np.zeros(N)])
    if flaw == "epoch":
        return np.column_stack([X, 1.7e9 + rng.uniform(0, 1e5, N).round()])
    if flaw == "near_copy":
        return np.column_stack([X, X[:, 0] + 1e-5 * rng.normal(size=N)])
    if flaw == "far_from_zero":
        return np.column_stack([X, 1e9 + rng.normal(size=N)])
    return X


@settings(max_examples=80)
@given(
    st.sampled_from(LEARNERS),
    st.sampled_from([None, "dummies", "constant", "epoch", "near_copy", "far_from_zero"]),
    st.sampled_from(KINDS),
    st.booleans(),
    st.integers(0, 100),
)
@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_equals_scikit_learn(learner, flaw, kind, weighted, seed):
    rng = np.random.default_rng(seed)
    X, y = regression(N, 4, seed)
    X, weight = awkward(X, flaw, rng), rng.integers(0, 4, N) if weighted else None
    model = SubsembleRegressor(learner)
    model.fit(as_kind(X, kind, (700, 700, 1500)), y, weight, subset=SUBSET, fold=FOLD)
    Z, P = plain_loop([learner], X, y, SUBSET, FOLD, X, weight)
    # At a condition number of 1e9, scikit-learn's own answer has about six digits.
    atol = 1e-9 if flaw in (None, "dummies", "constant") else 1e-5
    assert_allclose(model.level_one_, Z, atol=atol)
    assert_allclose(model.transform(X), P, atol=atol)
    assert type(model.estimators_[0]) is type(learner)


@pytest.mark.parametrize("weighted", [False, True])
def test_scaler_in_front(weighted, anywhere):
    X, y = regression(N, 4)
    X, weight = X * [1, 10, 100, 0] + 5, np.exp(X[:, 0]) if weighted else None
    learner = make_pipeline(StandardScaler(), Lasso(0.3))
    model = SubsembleRegressor(learner).fit(as_kind(X, "dask_frame"), y, weight, subset=SUBSET)
    rows = SUBSET == 1
    extra = {"lasso__sample_weight": weight[rows]} if weighted else {}
    learner.fit(X[rows], y[rows], **extra)
    assert_allclose(model.estimators_[1][-1].coef_, learner[-1].coef_, atol=1e-9)
    assert_allclose(model.estimators_[1].predict(as_kind(X, "pandas")), learner.predict(X))
    assert model.estimators_[1][0].n_samples_seen_ == rows.sum()


def test_learner_sees_stand_in_rows_only(monkeypatch):
    sizes, fit = [], Ridge.fit
    monkeypatch.setattr(
        Ridge, "fit", lambda s, X, *a, **k: sizes.append(len(X)) or fit(s, X, *a, **k)
    )
    SubsembleRegressor(Ridge(), cv=3).fit(*regression(N, 4))
    assert sizes == [10] * 2


class Halved(Ridge):
    def fit(self, X, y):
        return super().fit(X[: len(X) // 2], y[: len(X) // 2])


@pytest.mark.parametrize(
    ("learner", "p"),
    [(Halved(), 4), (Ridge(positive=True), 4), (Ridge(solver="lsqr"), 4), (Ridge(), 900)],
)
def test_subclasses_other_parameters_and_wide_data_take_the_general_path(learner, p):
    X, y = regression(N, p)
    model = SubsembleRegressor(learner).fit(X, y, subset=SUBSET, fold=FOLD)
    assert_allclose(model.level_one_, plain_loop([learner], X, y, SUBSET, FOLD, X)[0], atol=1e-7)


def test_float32_is_at_least_as_exact_as_scikit_learn():
    X, y = regression(N, 4)
    X = X.astype(np.float32)
    model = SubsembleRegressor(Ridge()).fit(X, y, subset=SUBSET, fold=FOLD)
    exact = plain_loop([Ridge()], X.astype(float), y, SUBSET, FOLD, X)[0]
    assert_allclose(model.level_one_, exact, atol=1e-9)


def test_nan_gets_the_learners_own_error():
    X, y = regression(N, 4)
    X[5, 1] = np.nan
    with pytest.raises(ValueError, match=r"'ridge' failed \(subset \d.*NaN"):
        SubsembleRegressor(Ridge()).fit(X, y)
