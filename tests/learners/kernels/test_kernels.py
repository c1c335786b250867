"""The logistic and tree kernels, out-of-bag predictions and shared prefixes."""

import pickle

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble import (
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    cross_validate,
)
from dasksemble._core.penalties import logistic_regression
from tests.support import (
    KINDS,
    as_kind,
    classification,
    frame,
    group_of,
    is_packed,
    output,
    plain_loop,
    regression,
)

N = 9000
FOLD = np.arange(N) % 3


@settings(max_examples=30)
@given(
    st.sampled_from([0.01, 1.0, np.inf]),
    st.sampled_from([None, "scales", "dummies", "constant", "separable", "float32"]),
    st.sampled_from(KINDS),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_logistic_reaches_scikit_learns_optimum(C, flaw, kind, scaled, weighted):
    X, y = classification(N, 8)
    if flaw == "scales":
        X = X * np.logspace(-2, 3, 8) + 100
    elif flaw in ("dummies", "constant"):
        X = np.column_stack(
            [X, np.eye(3)[np.arange(N) // 7 % 3] if flaw == "dummies" else y * 0 + 2]
        )
    elif flaw == "separable":
        y = (X[:, 0] > 0).astype(int)
    elif flaw == "float32":
        X = X.astype("float32").astype(float)
    weight = np.exp(X[:, 0] / X[:, 0].max()) if weighted and not scaled else None
    learner = logistic_regression(1 / C, solver="newton-cholesky", tol=1e-10, max_iter=1000)
    learner = make_pipeline(StandardScaler(), learner) if scaled else learner
    data = as_kind(X.astype("float32") if flaw == "float32" else X, kind)
    model = SuperLearnerClassifier(learner).fit(data, y, weight, fold=FOLD)
    Z, P = plain_loop([learner], X, y, FOLD * 0, FOLD, X, weight)
    atol = 1e-3 if np.inf == C and flaw in ("separable", "dummies", "constant") else 1e-6
    assert_allclose(model.level_one_, Z, atol=atol)
    plain = frame(X) if kind in ("pandas", "dask_frame") else X
    assert_allclose(model.estimators_[0].predict_proba(plain)[:, 1:], P, atol=atol)


@settings(max_examples=20)
@given(
    st.sampled_from([0.01, 1.0, np.inf]),
    st.integers(3, 5),
    st.sampled_from(KINDS),
    st.sampled_from(["plain", "scaled", "weighted", "rare class"]),
)
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_multinomial_reaches_scikit_learns_optimum(C, k, kind, variant):
    rng = np.random.default_rng(k)
    X = rng.normal(size=(N, 8))
    y = (X @ rng.normal(size=(8, k)) + rng.gumbel(size=(N, k))).argmax(axis=1)
    X = X * np.logspace(-1, 1, 8) + 5
    if variant == "rare class":  # one fold model never meets it
        y[:6:3] = k
        C = min(C, 1.0)
    weight = np.exp(X[:, 3] / 5) if variant == "weighted" else None
    learner = logistic_regression(1 / C, solver="newton-cholesky", tol=1e-10, max_iter=1000)
    learner = make_pipeline(StandardScaler(), learner) if variant == "scaled" else learner
    model = SuperLearnerClassifier(learner).fit(as_kind(X, kind), y, weight, fold=FOLD)
    Z, P = plain_loop([learner], X, y, FOLD * 0, FOLD, X, weight)
    assert_allclose(model.level_one_, Z, atol=1e-6)
    assert_allclose(model.transform(X), P, atol=1e-6)
    if variant == "plain":
        plain = frame(X) if kind in ("pandas", "dask_frame") else X
        assert_allclose(model.estimators_[0].predict_proba(plain), P, atol=1e-6)
        assert_allclose(model.estimators_[0].coef_, learner.fit(X, y).coef_, atol=1e-5)


class Subclass(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("learner", "fits"),
    [
        (LogisticRegression(), 0),
        (make_pipeline(StandardScaler(), LogisticRegression()), 0),
        (Subclass(), 4),
        (LogisticRegression(class_weight="balanced"), 4),
        (LogisticRegression(solver="sag"), 4),
        (LogisticRegression(tol=0.01), 4),
    ],
)
@pytest.mark.parametrize("k", [2, 3])
def test_logistic_kernel_takes_only_what_it_supports(learner, fits, k, monkeypatch):
    X, y = classification(N, 8, k=k)
    calls, fit = [], LogisticRegression.fit
    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(LogisticRegression, "fit", lambda *a, **k: calls.append(1) or fit(*a, **k))
        model = SuperLearnerClassifier(learner).fit(X, y, fold=FOLD)
    assert len(calls) == fits
    assert_allclose(model.level_one_, plain_loop([learner], X, y, FOLD * 0, FOLD, X)[0], atol=0.01)


TREE_MODELS = [
    DecisionTreeRegressor(),
    DecisionTreeClassifier(min_samples_split=10_000),  # a single leaf
    RandomForestRegressor(4),
    RandomForestClassifier(4, max_depth=3),
    ExtraTreesClassifier(4),
    HistGradientBoostingRegressor(max_iter=5),
    HistGradientBoostingRegressor(
        max_iter=5, loss="poisson", max_leaf_nodes=None, min_samples_leaf=1
    ),
    HistGradientBoostingClassifier(max_iter=5),
    LGBMRegressor(n_estimators=5, verbose=-1),
    LGBMClassifier(n_estimators=5, verbose=-1),
]


def served(model, X):
    """Predictions once the model has been called often enough to be packed."""
    models = group_of(model)
    result = [models.predict(X) for _ in range(3)][-1][:, 0]
    return result, is_packed(models)


@settings(max_examples=120)
@given(
    st.sampled_from(TREE_MODELS),
    st.integers(2, 3),
    st.sampled_from(["float64", "float32"]),
    st.sampled_from([None, "training", "prediction"]),
    st.sampled_from([1, 70, 4200]),
    st.integers(0, 99),
)
def test_packed_trees_equal_the_public_call(learner, k, dtype, missing, n, seed):
    rng = np.random.default_rng(seed)
    X, y = classification(500, 4, k, seed) if is_classifier(learner) else regression(500, 4, seed)
    # Halves of neighbouring float32 values lie exactly on, or a hair beside, the thresholds.
    X[:, 0] = 1 + np.round(X[:, 0] * 3) * 2.0**-22
    new = X[rng.integers(500, size=n)] + [2.0**-23, 0, 0, 0] * rng.integers(-2, 3, (n, 1))
    if missing:
        new[rng.random(new.shape) < 0.2] = np.nan
    if missing == "training":
        X[(rng.random(X.shape) < 0.3) & (y > np.median(y))[:, None]] = np.nan
    model = clone(learner).set_params(random_state=0).fit(X.astype(dtype), np.abs(y))
    expected = output(model, new.astype(dtype))
    result, packed = served(model, np.asfortranarray(new.astype(dtype)))
    assert packed
    assert_allclose(result, expected[:, 1] if expected.shape[1:] == (2,) else expected, atol=1e-14)


class Doubling(RandomForestRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    "learner",
    [
        Doubling(3),
        LGBMRegressor(n_estimators=5, verbose=-1, linear_tree=True),
        LGBMRegressor(n_estimators=5, verbose=-1, zero_as_missing=True),
        LGBMRegressor(n_estimators=5, verbose=-1, reg_sqrt=True),
    ],
)
def test_trees_that_the_kernel_declines(learner):
    X, y = regression(500)
    result, packed = served(learner.fit(X, y), X)
    assert not packed
    assert_array_equal(result, learner.predict(X))


def test_changed_internals_fall_back_and_bad_input_is_still_refused(monkeypatch):
    X, y = regression()
    model = SubsembleRegressor(RandomForestRegressor(3), cv=2).fit(X, y)
    expected = [model.predict(X) for _ in range(4)]
    assert_array_equal(expected[0], expected[-1])
    with pytest.raises(ValueError, match="infinity"):
        model.predict(X * np.inf)
    monkeypatch.setattr(
        "dasksemble._learners.kernels.sklearn_trees.fill_for", lambda flags: flags.renamed
    )
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal([copy.predict(X) for _ in range(4)], expected)


@pytest.mark.parametrize("k", [0, 3])
def test_out_of_bag_replaces_fold_fits(k):
    X, y = classification(k=k) if k else regression()
    forest = (RandomForestClassifier if k else RandomForestRegressor)(50, random_state=0)
    model = (SuperLearnerClassifier if k else SuperLearnerRegressor)(forest).fit(X, y)
    plain = clone(forest).set_params(oob_score=True).fit(X, y)
    assert_allclose(
        model.level_one_.squeeze(), plain.oob_decision_function_ if k else plain.oob_prediction_
    )
    assert model.estimators_[0].get_params() == forest.get_params()
    assert model.summary()["risk_basis"].item() == "out-of-bag"


def test_out_of_bag_is_not_used_where_it_would_leak():
    X, y = regression(60)
    forest = RandomForestRegressor(50, max_depth=1)
    screened = make_pipeline(SelectKBest(f_regression, k=1), forest)
    for model in (
        SuperLearnerRegressor(screened).fit(X, y),
        SuperLearnerRegressor(forest).fit(X, y, groups=np.arange(60) % 3),
        SuperLearnerRegressor(forest, cv=2).fit(X, y),
    ):
        assert model.summary()["risk_basis"].item() == "cross-validated"


def test_out_of_bag_inside_an_evaluation():
    X, y = regression(120)
    model, fold = (
        SuperLearnerRegressor(RandomForestRegressor(50, random_state=0)),
        np.arange(120) % 2,
    )
    held_out = cross_validate(model, X, y, fold=fold).predictions["ensemble"]
    assert_allclose(
        held_out[fold == 0], model.fit(X[fold == 1], y[fold == 1]).predict(X[fold == 0])
    )


@pytest.mark.parametrize("classify", [False, True])
def test_a_shared_prefix_is_fitted_once_and_changes_nothing(classify, monkeypatch):
    X, y = classification(k=3) if classify else regression()
    lasts = [GaussianNB(), LogisticRegression()] if classify else [Ridge(), BayesianRidge()]
    front = [StandardScaler(), PCA(2, svd_solver="randomized")]
    learners = [
        make_pipeline(*front, lasts[0]),
        make_pipeline(*front, FunctionTransformer(np.tanh), lasts[1]),
    ]
    kind = SubsembleClassifier if classify else SubsembleRegressor
    alone = [kind(learner, cv=3, random_state=0).fit(X, y) for learner in learners]
    calls, fit = [], PCA.fit_transform
    with monkeypatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(PCA, "fit_transform", lambda *a: calls.append(1) or fit(*a))
        model = kind(learners, cv=3, random_state=0).fit(X, y)
    assert len(calls) == 2 * 4
    assert_allclose(model.level_one_, np.hstack([each.level_one_ for each in alone]))
    assert_allclose(model.transform(X), np.hstack([each.transform(X) for each in alone]))


def test_a_failing_prefix_names_a_learner():
    learners = [make_pipeline(PCA(9), last) for last in (Ridge(), BayesianRidge())]
    with pytest.raises(ValueError, match=r"ridge' failed.*n_components=9"):
        SuperLearnerRegressor(learners).fit(*regression())


@pytest.mark.parametrize("kind", ["dask_array", "dask_frame"])
def test_each_model_is_in_a_lazy_graph_once(kind):
    X, y = regression(4000)
    model = SubsembleRegressor(DecisionTreeRegressor(), cv=2).fit(X, y)
    lazy = model.predict(as_kind(X, kind, range(10, 4000, 10)))
    graph = dict(dask.base.collections_to_expr([lazy]).optimize().__dask_graph__())
    marker = model.estimators_[0].estimators[0][0].tree_.value[:4].tobytes()
    assert sum(marker in cloudpickle.dumps(task) for task in graph.values()) == 1


def test_tasks_grow_linearly():
    def count(J):
        graphs = []
        X = da.random.default_rng(0).random((40 * J, 2), chunks=(40, 2))
        with Callback(start=graphs.append):
            SubsembleRegressor(BayesianRidge(), subsets=J, cv=2).fit(X, X[:, 0])
        return len(graphs[-1]), sum(len(task.dependencies) for task in graphs[-1].values())

    assert all(large <= 4 * small for small, large in zip(count(8), count(32), strict=True))
