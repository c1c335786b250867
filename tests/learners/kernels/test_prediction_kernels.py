"""Each prediction kernel equals the model's own predict, over random parameters and inputs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from sklearn import ensemble, linear_model, tree
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from dasksemble import SuperLearnerRegressor, default_library
from dasksemble._learners.kernels import LEAST_SQUARES, LINEAR
from dasksemble._learners.kernels.logistic import LogisticKernel
from dasksemble._learners.kernels.sklearn_trees import ForestKernel, HistogramKernel
from tests.support import classification, group_of, is_packed, output, regression

HAS_CATEGORICAL_TREES = hasattr(tree.DecisionTreeRegressor(), "categorical_features")


def learners(kinds, fixed, **choices):
    optional = {name: st.sampled_from(values) for name, values in choices.items()}
    params = st.fixed_dictionaries({}, optional=optional)
    return st.builds(lambda kind, own: kind(**fixed | own), st.sampled_from(kinds), params)


TREE = {
    "max_depth": [1, 3],
    "min_samples_leaf": [5, 400],
    "max_features": [1, 0.5],
    "ccp_alpha": [0.01],
    **({"categorical_features": [[0]]} if HAS_CATEGORICAL_TREES else {}),
}
HISTOGRAM = {"max_bins": [8], "learning_rate": [0.7], "categorical_features": [[0]]}
LIGHTGBM = {"n_estimators": 4, "verbose": -1, "n_jobs": 1}
BOOSTING = {
    "boosting_type": ["dart"],
    "num_leaves": [2, 60],
    "use_missing": [False],
    "extra_trees": [True],
}
ODD_BOOSTING = {"zero_as_missing": [True], "start_iteration_predict": [2]}
OBJECTIVES = ["l1", "huber", "fair", "poisson", "quantile", "mape", "gamma", "tweedie"]
TREE_MODELS = st.one_of(
    learners([tree.DecisionTreeRegressor], {}, criterion=["poisson"], **TREE),
    learners([tree.DecisionTreeClassifier], {}, class_weight=["balanced"], **TREE),
    learners(
        [ensemble.RandomForestRegressor, ensemble.RandomForestClassifier],
        {"n_estimators": 3},
        max_samples=[0.5],
        **TREE,
    ),
    learners(
        [ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier], {"n_estimators": 3}, **TREE
    ),
    learners(
        [ensemble.HistGradientBoostingRegressor],
        {"max_iter": 4, "quantile": 0.8},
        loss=["poisson", "gamma", "quantile", "absolute_error"],
        **HISTOGRAM,
    ),
    learners(
        [ensemble.HistGradientBoostingClassifier],
        {"max_iter": 4},
        class_weight=["balanced"],
        **HISTOGRAM,
    ),
    learners([LGBMRegressor], LIGHTGBM, objective=OBJECTIVES, **BOOSTING),
    learners([LGBMClassifier], LIGHTGBM, class_weight=["balanced"], **BOOSTING),
    learners([LGBMRegressor, LGBMClassifier], LIGHTGBM, linear_tree=[True]),
    learners([LGBMRegressor], LIGHTGBM, reg_sqrt=[True], **ODD_BOOSTING),
    learners([LGBMClassifier], LIGHTGBM, sigmoid=[2.0], pred_early_stop=[True], **ODD_BOOSTING),
)
XGBOOST = {
    "max_depth": [1, 9],
    "grow_policy": ["lossguide"],
    "num_parallel_tree": [2],
    "base_score": [0.3],
    "tree_method": ["exact"],
    "gamma": [0.5],
    "missing": [0.0],
}
XGBOOST_MODELS = st.one_of(
    learners(
        [XGBRegressor],
        {"n_estimators": 4, "n_jobs": 1},
        objective=["reg:absoluteerror", "count:poisson", "reg:gamma", "reg:squaredlogerror"],
        **XGBOOST,
    ),
    learners([XGBClassifier], {"n_estimators": 4, "n_jobs": 1}, **XGBOOST),
    learners(
        [XGBClassifier], {"n_estimators": 4, "n_jobs": 1}, multi_strategy=["multi_output_tree"]
    ),
)
LINEAR_MODELS = st.one_of(
    learners(
        [linear_model.LinearRegression, linear_model.Ridge, linear_model.Lasso],
        {},
        fit_intercept=[False],
        positive=[True],
    ),
    learners(
        [linear_model.BayesianRidge, linear_model.RidgeCV, linear_model.HuberRegressor],
        {},
        fit_intercept=[False],
    ),
    learners([linear_model.ElasticNet, linear_model.ElasticNetCV], {}, l1_ratio=[0.1]),
    learners([linear_model.SGDRegressor], {"eta0": 1e-4}, average=[True], loss=["huber"]),
    learners(
        [linear_model.LogisticRegression], {}, fit_intercept=[False], class_weight=["balanced"]
    ),
)
SCALERS = st.none() | learners([StandardScaler], {}, with_mean=[False], with_std=[False])
INPUTS = {
    "float64": lambda X: X,
    "float32": lambda X: X.astype("float32"),
    "column-major": np.asfortranarray,
    "small integers": lambda X: (X * [1, 9, 9]).astype("int16"),
    "large integers": lambda X: (X * [1, 3000, 1] + [0, 1.7e9, 0]).astype("int64"),
    "frame of large integers": lambda X: pd.DataFrame(INPUTS["large integers"](X)),
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "int8", 1: "float32"}),
    "zeros and gaps": lambda X: np.where(X < -1, np.nan, np.where(X < 0, 0, X)),
}


def data(classes, seed):
    """Training rows, then new ones. The first column holds codes, and y is positive."""
    X, y = regression(900, 3, seed)
    X[:, 0] = np.digitize(y, [-3, 0, 3]) * 3 % 4
    y = np.digitize(y, [0, 3][: classes - 1]) if classes else np.exp(y / 4)
    return X, y[:400]


def assert_equal_to_the_public_call(models, model, X, **tolerance):
    expected = output(model, X)
    expected = expected[:, 1] if expected.shape[1:] == (2,) else expected
    assert_allclose(models.predict(X)[:, 0], expected, **tolerance)


@settings(max_examples=250)
@given(TREE_MODELS, st.sampled_from(list(INPUTS)), st.integers(2, 3), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_trees(learner, form, k, seed):
    k = 2 if getattr(learner, "categorical_features", None) == [0] else k  # trees take no more
    X, y = data(k if is_classifier(learner) else 0, seed)
    X = INPUTS[form](X)
    model = learner.set_params(random_state=0).fit(X[:400], y)
    models = group_of(model)
    for _ in range(3):  # so the check at packing sees one row, and can't hide a difference
        models.predict(X[:1])
    assert_equal_to_the_public_call(models, model, X[400:], rtol=1e-12, atol=1e-14)


@settings(max_examples=80)
@given(XGBOOST_MODELS, st.sampled_from(list(INPUTS)), st.integers(2, 3), st.integers(0, 99))
def test_xgboost(learner, form, k, seed):
    X, y = data(k if is_classifier(learner) else 0, seed)
    X = INPUTS[form](X)
    model = learner.fit(X[:400], y)
    models = group_of(model)
    for rows in (X[:1], X[:1], X[:1], X[400:], X[400:450]):
        assert_equal_to_the_public_call(models, model, rows, rtol=1e-6)


def test_xgboost_that_has_stopped_early():
    X, y = regression(900)
    model = XGBRegressor(learning_rate=1, early_stopping_rounds=3)
    model.fit(X[:400], y[:400], eval_set=[(X[400:], y[400:])], verbose=False)
    models = group_of(model)
    for _ in range(3):
        assert_equal_to_the_public_call(models, model, X, rtol=0)
    assert is_packed(models) and model.best_iteration + 1 < model.get_booster().num_boosted_rounds()


@pytest.mark.parametrize("n_leaves", [2, 32, 33, 64, 65, 200])
def test_leaf_masks_of_each_width(n_leaves):
    X, y = regression(3000, 3)
    X[::9, 0], X[::11, 1] = np.nan, np.inf
    model = LGBMRegressor(n_estimators=37, num_leaves=n_leaves, min_child_samples=2, verbose=-1)
    models = group_of(model.fit(X[:1000], y[:1000]))
    for _ in range(3):
        assert_equal_to_the_public_call(models, model, X, rtol=0)
    assert models.predictors[0].rest.packed.masks is not None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_split_between_infinity_and_nan():
    """Histogram boosting may give it a threshold of NaN."""
    X = np.random.default_rng(0).normal(size=(1000, 2))
    X[::10, 0], X[5::10] = np.inf, [np.nan, 0]
    y = X[:, 1] + 5 * np.isnan(X[:, 0]) + 2 * np.isinf(X[:, 0])
    model = ensemble.HistGradientBoostingRegressor(max_iter=10).fit(X, y)
    models = group_of(model)
    for n_rows in (1, 1, 1, 5, 1000):
        assert_equal_to_the_public_call(models, model, X[:n_rows], rtol=1e-12)


WITH_LEVELS = [
    LGBMRegressor(
        n_estimators=20, min_data_per_group=2, cat_smooth=0, min_child_samples=2, verbose=-1
    ),
    XGBRegressor(n_estimators=20, enable_categorical=True),
    ensemble.HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=2),
]
if HAS_CATEGORICAL_TREES:
    WITH_LEVELS.append(ensemble.RandomForestRegressor(3, categorical_features="from_dtype"))


@settings(max_examples=60)
@given(
    st.sampled_from(WITH_LEVELS),
    st.sampled_from([2, 30, 31, 32, 33, 63, 150]),
    st.sampled_from([str, int]),
    st.booleans(),
    st.integers(0, 99),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_categorical_splits(learner, n_levels, kind, has_gaps, seed):
    rng = np.random.default_rng(seed)
    levels = pd.Index([kind(3 * number) for number in range(n_levels + 1)])
    codes = rng.integers(-has_gaps, n_levels, size=(2, 1200))
    X = pd.DataFrame({"x": rng.normal(size=1200)})
    X["a"], X["b"] = (pd.Categorical.from_codes(each, levels[:-1]) for each in codes)
    y = X["x"] + rng.normal(size=n_levels + 1)[codes].sum(axis=0)
    model = learner.fit(X[:800], y[:800])

    # The new rows have gaps, their levels in another order, and for most libraries a new one.
    new = X[800:].assign(a=lambda rows: rows["a"].cat.reorder_categories(levels[-2::-1]))
    new.loc[::5, "a"] = np.nan
    if not isinstance(model, XGBRegressor):
        new["b"] = new["b"].cat.add_categories(levels[-1:]).mask(new["x"] > 1, levels[-1])
    models = group_of(model)
    for rows in (X[:1], X[:1], X[:1], new, new[:40], new[:4]):
        assert_equal_to_the_public_call(models, model, rows, rtol=1e-12)
    assert is_packed(models)


def test_lightgbm_with_codes_in_an_array():
    X, y = data(0, 0)
    model = LGBMRegressor(**LIGHTGBM, min_data_per_group=2).fit(X[:400], y, categorical_feature=[0])
    X[:8, 0] = -3, -1, -0.5, 1.5, 40, 1e12, np.nan, np.inf
    models = group_of(model)
    for rows in (X[8:9], X[8:9], X[8:9], X, X[:8]):
        assert_equal_to_the_public_call(models, model, rows, rtol=0)
    assert models.predictors[0].rest.packed.tables is not None


@settings(max_examples=80)
@given(LINEAR_MODELS, SCALERS, st.sampled_from(list(INPUTS)[:4]), st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_linear_models(learner, scaler, form, seed):
    X, y = data(2 + seed % 2 if is_classifier(learner) else 0, seed)
    X = INPUTS[form](X)
    model = (make_pipeline(scaler, learner) if scaler else learner).fit(X[:400], y)
    models = group_of(model)
    assert models.linear
    assert_equal_to_the_public_call(
        models, model, X[400:], atol=1e-4 if form == "float32" else 1e-9
    )


@pytest.mark.parametrize("k", [0, 2, 3])
@pytest.mark.parametrize("n_rows", [100, 5000, 100_000])
def test_the_built_in_trees_take_the_kernel(k, n_rows):
    X, y = classification(300, k=k) if k else regression(300)
    library = dict(default_library(bool(k), n_rows, 3))
    for model in (library[name] for name in library.keys() & {"boosting", "forest"}):
        model[-1].estimator.set_params(n_estimators=5)
        models = group_of(model.fit(X, y))
        for _ in range(3):
            assert_equal_to_the_public_call(models, model, 3 * X, rtol=1e-12, atol=1e-14)
        assert is_packed(models)


@pytest.mark.parametrize(
    ("model", "is_taken"),
    [
        (linear_model.Ridge(), LEAST_SQUARES.accepts),
        (linear_model.Lasso(), LEAST_SQUARES.accepts),
        (linear_model.LogisticRegression(), LogisticKernel().accepts),
        (linear_model.Ridge(), LINEAR.accepts),
        (ensemble.RandomForestRegressor(2), ForestKernel().accepts),
        (ensemble.HistGradientBoostingRegressor(max_iter=2), HistogramKernel().accepts),
    ],
)
def test_a_parameter_of_a_later_version_turns_a_kernel_off_if_it_is_used(
    model, is_taken, monkeypatch
):
    model.fit(*classification())
    monkeypatch.setattr(
        "dasksemble._learners.kernels.protocol._defaults_of_others", lambda *_: [("new", 0)]
    )
    for model.new in (0, 1):
        assert bool(is_taken(model)) == (model.new == 0)


@pytest.mark.parametrize(
    "learner",
    [
        linear_model.Ridge(),
        make_pipeline(StandardScaler(), linear_model.SGDRegressor()),
        ensemble.RandomForestRegressor(3),
        LGBMRegressor(**LIGHTGBM),
    ],
)
def test_a_model_that_is_refitted_in_place_predicts_anew(learner):
    X, y = regression()
    model = SuperLearnerRegressor(learner, final_estimator="mean", cv=2).fit(X, y)
    for target in (y, -y):
        model.estimators_[0].fit(X, target)
        for _ in range(4):
            assert_allclose(model.predict(X), model.estimators_[0].predict(X))
    if hasattr(model.estimators_[0], "coef_"):
        model.estimators_[0].coef_[0] = 0
    if hasattr(model.estimators_[0], "estimators_"):
        model.estimators_[0].estimators_.pop()
    assert_allclose(model.predict(X), model.estimators_[0].predict(X))


class Square(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X**2


def test_a_stateless_step_before_trees():
    X, y = regression()
    pipeline = make_pipeline(Square(), "passthrough", ensemble.RandomForestRegressor(3))
    model = SuperLearnerRegressor(pipeline, final_estimator="mean", cv=2).fit(X, y)
    for _ in range(4):
        assert_allclose(model.predict(X), model.estimators_[0].predict(X))
