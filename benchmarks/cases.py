"""The cases of speed.py. Each yields its contenders, and the test error of what they return."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import pandas as pd
import peers
from joblib import parallel_config
from measure import local_cluster
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
)
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import (
    BayesianRidge,
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
)
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from dasksemble import (
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerRegressor,
    cross_validate,
)
from dasksemble.boosting import EarlyStoppingRegressor

TEST_ROWS = 20_000


def data(n, p, linear=False, classify=False, dtype=float, n_classes=2):
    """Training and test rows: linear, or from the first simulation of the Subsemble paper."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + TEST_ROWS, p))
    if n_classes > 2:
        scores = X @ rng.normal(size=(p, n_classes))
        y = (scores + rng.normal(size=scores.shape) * np.sqrt(p) / 2).argmax(axis=1)
        return X[:n], y[:n], X[n:], y[n:]
    if linear:
        y = X @ rng.normal(size=p) + rng.normal(size=len(X)) * np.sqrt(p) / 2
    else:
        X *= 3
        y = peers.sim_1(X) + 3 * rng.normal(size=len(X))
    X, y = X.astype(dtype, copy=False), (y > np.median(y)).astype(int) if classify else y
    return X[:n], y[:n], X[n:], y[n:]


def error_on(X, y):
    def error(model):
        if isinstance(model, float):
            return model
        output = model.output(X) if hasattr(model, "output") else peers.output(model, X)
        return (log_loss if y.dtype.kind == "i" else mean_squared_error)(y, output)

    return error


def handed_over(X, via, cluster, stack):
    """X as we are given it, and the call by which a peer gets it into memory."""
    given, load = X, lambda: X
    if via == "dask":
        import dask.array as da

        given = da.from_array(X, chunks=(len(X) // 8, -1), name=False)
    if via == "parquet":
        import dask.dataframe as dd

        folder = stack.enter_context(tempfile.TemporaryDirectory())
        dd.from_pandas(X, npartitions=8).to_parquet(folder, write_index=False)
        given, load = dd.read_parquet(folder), partial(pd.read_parquet, folder)
    if cluster:
        client = stack.enter_context(local_cluster())
        client.run(exec, "import dasksemble, lightgbm")
    return given.persist() if cluster and via == "dask" else given, load


@contextmanager
def subsemble(
    learner, n, p, J, V, mode="same", via="numpy", cluster=False, extras=False, n_classes=2
):
    """`mode`: "same" gives us the loop's blocks and all rows in level one; "sampled" keeps V and
    leaves the rest at its defaults; "defaults" leaves cv too."""
    classify, linear = is_classifier(learner), "linear_model" in repr(type(peers.last(learner)))
    X, y, X_test, y_test = data(
        n, p, linear, classify, "float32" if via == "float32" else float, n_classes
    )
    rng = np.random.default_rng(1)
    groups = np.arange(n) // 5 if extras else np.arange(n)
    subset, fold = np.divmod(rng.permutation(groups[-1] + 1)[groups] % (J * V), V)
    weight = rng.uniform(0.5, 2, n) if extras else None
    kind = SubsembleClassifier if classify else SubsembleRegressor
    model = kind(learner, subsets=J, cv="auto" if mode == "defaults" else V, random_state=0)
    labels = {"sample_weight": weight, "groups": groups if extras else None}
    if mode == "same":
        model.set_params(final_estimator="linear", level_one_rows=None)
        labels |= {"subset": subset, "fold": fold}
    if via in ("pandas", "parquet"):
        X, X_test = (pd.DataFrame(part).add_prefix("x") for part in (X, X_test))

    with ExitStack() as stack:
        given, load = handed_over(X, via, cluster, stack)
        contenders = {"ours": lambda: clone(model).fit(given, y, **labels)}
        for backend in ("threading", "loky"):
            loop = peers.Loop(learner, backend)
            contenders[f"loop, {backend}"] = lambda f=loop.fit: f(load(), y, subset, fold, weight)
        if (
            os.environ.get("MLENS_PYTHON")
            and via == "numpy"
            and not (classify or extras or cluster)
        ):
            contenders |= peers.mlens(learner, X, y, X_test, y_test, J, V, stack)
        yield contenders, error_on(X_test, y_test)


@contextmanager
def regions(n, p, via="numpy", cluster=False):
    """Default subsets. The peer is the same early-stopped LightGBM on all rows, on all cores."""
    X, y, X_test, y_test = data(n, p)
    if via in ("pandas", "parquet"):
        X, X_test = (pd.DataFrame(part).add_prefix("x") for part in (X, X_test))
    learner = EarlyStoppingRegressor(n_estimators=300, learning_rate=0.2, verbose=-1)
    model = SubsembleRegressor(learner, random_state=0)
    with ExitStack() as stack:
        given, load = handed_over(X, via, cluster, stack)
        contenders = {
            "ours": lambda: clone(model).fit(given, y),
            "one fit": lambda: clone(learner).fit(load(), y),
        }
        yield contenders, error_on(X_test, y_test)


@contextmanager
def voting(learner, n, p, J):
    """dask-ml averages one model per block. It has no folds and no metalearner."""
    import dask.array as da
    from dask_ml.ensemble import BlockwiseVotingRegressor

    X, y, X_test, y_test = data(n, p)
    X, y = da.from_array(X, (n // J, -1)), da.from_array(y, n // J)
    model = SubsembleRegressor(learner, subsets="partitions", random_state=0)
    peer = BlockwiseVotingRegressor(learner)
    contenders = {
        "ours": lambda: clone(model).fit(X, y),
        "dask-ml": lambda: (peer.fit(X, y), peer)[1],
    }
    yield contenders, error_on(X_test, y_test)


def stackings(learners, cv, jobs, fit):
    def on(backend, n_jobs):
        with parallel_config(backend):
            return fit(StackingRegressor(learners, LinearRegression(), cv=cv, n_jobs=n_jobs))

    return {f"stacking, {b} x {j}": partial(on, b, j) for b, j in jobs}


PARALLEL = [("loky", os.cpu_count()), ("threading", os.cpu_count())]


@contextmanager
def stacking(learners, n, V, same, jobs=PARALLEL, calls=1):
    X, y, X_test, y_test = data(n, 20)
    model = SuperLearnerRegressor(learners, random_state=0)
    if same:
        model.set_params(cv=KFold(V), final_estimator="linear", level_one_rows=None)

    def fit(model):
        return [clone(model).fit(X, y) for _ in range(calls)][-1]

    yield (
        {"ours": partial(fit, model), **stackings(learners, V, jobs, fit)},
        error_on(X_test, y_test),
    )


@contextmanager
def evaluation(learners):
    X, y, _, _ = data(2000, 20)
    model, peer = (
        SuperLearnerRegressor(learners, random_state=0),
        StackingRegressor(learners, LinearRegression(positive=True), cv=10),
    )
    options = {"cv": 10, "n_jobs": -1, "scoring": "neg_mean_squared_error"}
    contenders = {
        "ours": lambda: cross_validate(model, X, y).risk["risk"].iloc[0],
        "cross_val_score": lambda: -cross_val_score(peer, X, y, **options).mean(),
    }
    yield contenders, float


@contextmanager
def prediction(learner, n, p, J, via="numpy"):
    """Every model has weight. The peer calls each model's own predict, on all cores."""
    classify, linear = is_classifier(learner), "linear_model" in repr(type(learner))
    X, y, _, _ = data(n + 1_000_000, p, linear, classify)
    X = pd.DataFrame(X).add_prefix("x") if via == "pandas" else X
    X = with_levels(X) if via == "levels" else X
    kind = SubsembleClassifier if classify else SubsembleRegressor
    model = kind(learner, subsets=J, final_estimator="mean", random_state=0).fit(X[:n], y[:n])
    X, y = X[n:], y[n:]
    contenders = {
        "ours": partial(peers.output, model, X),
        "a model per core": partial(peers.mean_prediction, model.estimators_, X, across=True),
        "all cores per model": partial(peers.mean_prediction, model.estimators_, X, across=False),
    }
    yield contenders, partial(log_loss if classify else mean_squared_error, y)


@contextmanager
def one_row(learners):
    X, y, X_test, y_test = data(2000, 20)
    options = {"final_estimator": LinearRegression(), "cv": KFold(3)}
    ours = SuperLearnerRegressor(learners, cv=KFold(3), final_estimator="linear").fit(X, y)
    models = {"ours": ours, "stacking": StackingRegressor(learners, **options).fit(X, y)}

    def serve(model):
        return [model.predict(X_test[i : i + 1])[0] for i in range(200)]

    yield (
        {k: partial(serve, m) for k, m in models.items()},
        partial(mean_squared_error, y_test[:200]),
    )


def with_levels(X):
    """A frame whose first four columns are categories, of 3 to 200 levels."""
    frame = pd.DataFrame(X).add_prefix("x")
    for name, n_levels in zip(frame.columns, (3, 12, 50, 200), strict=False):
        frame[name] = pd.qcut(frame[name], n_levels, labels=False).astype(str).astype("category")
    return frame


def xgboost_prediction(via="numpy", **params):
    from xgboost import XGBRegressor

    return prediction(XGBRegressor(enable_categorical=True, **params), 100_000, 20, 4, via)


def lightgbm_prediction(via="numpy"):
    from lightgbm import LGBMRegressor

    return prediction(LGBMRegressor(verbose=-1), 100_000, 20, 4, via)


BOOSTING = HistGradientBoostingRegressor(random_state=0)
FOREST = RandomForestRegressor(50, max_features=1 / 3, min_samples_leaf=5, random_state=0)
LIBRARY = [
    ("forest", FOREST),
    ("extra", ExtraTreesRegressor(50, max_features=1 / 3, min_samples_leaf=5, random_state=0)),
    ("boosting", BOOSTING),
    ("linear", Ridge()),
]
SMALL_FOREST = clone(FOREST).set_params(n_estimators=10)
SMALL_LIBRARY = [
    ("forest", SMALL_FOREST),
    ("extra", clone(LIBRARY[1][1]).set_params(n_estimators=10)),
    *LIBRARY[2:],
]
TREE = DecisionTreeRegressor(max_depth=4, random_state=0)
CHEAP = [("ridge", Ridge()), ("tree", TREE), ("knn", KNeighborsRegressor())]
KERNEL_MAP = Nystroem(gamma=0.002, n_components=600, random_state=0)
PREFIXED = [
    (
        f"ridge{alpha}",
        make_pipeline(KERNEL_MAP, PCA(40, svd_solver="covariance_eigh"), Ridge(alpha)),
    )
    for alpha in (0.01, 0.1, 1, 10)
]
NO_KERNEL = [
    ("svr", SVR(C=30)),
    ("bayes", BayesianRidge()),
    ("boosting", clone(BOOSTING).set_params(max_iter=40)),
]
LARGE, TREES, OTHER = (1_000_000, 50, 8, 10), (200_000, 20, 16), (600_000, 30, 5, 6)
SCALED_LASSO = make_pipeline(StandardScaler(), Lasso(0.01))
SCALED_NET = make_pipeline(StandardScaler(), ElasticNet(0.01))
SCALED_LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
S = partial(partial, subsemble)

SECTIONS = {
    "Same folds, same result": {
        "LinearRegression, 1M x 50": S(LinearRegression(), *LARGE),
        "Ridge, 1M x 50": S(Ridge(), *LARGE),
        "Lasso, 1M x 50": S(Lasso(0.01), *LARGE),
        "ElasticNet, 1M x 50": S(ElasticNet(0.01), *LARGE),
        "Scaler + Lasso, 1M x 50": S(SCALED_LASSO, *LARGE),
        "Scaler + ElasticNet, 1M x 50": S(SCALED_NET, *LARGE),
        "LogisticRegression, 500k x 50": S(LogisticRegression(), 500_000, 50, 8, 10),
        "LogisticRegression, 3 classes, 500k x 50": S(
            LogisticRegression(), 500_000, 50, 8, 10, n_classes=3
        ),
        "LogisticRegression, 7 classes, 200k x 20": S(
            LogisticRegression(), 200_000, 20, 4, 10, n_classes=7
        ),
        "Boosting, 200k x 20, V=5": S(BOOSTING, *TREES, 5),
        "Forest, 200k x 20, V=5": S(SMALL_FOREST, *TREES, 5),
        "Four pipelines with one prefix, 8k rows": partial(stacking, PREFIXED, 8000, 5, True),
        "Three cheap learners, 300 rows, 20 fits": partial(
            stacking, CHEAP, 300, 10, True, [("loky", 1), *PARALLEL], 20
        ),
    },
    "Same number of folds, default level-one sample": {
        "LinearRegression, 1M x 50, sampled": S(LinearRegression(), *LARGE, "sampled"),
        "Ridge, 1M x 50, sampled": S(Ridge(), *LARGE, "sampled"),
        "Lasso, 1M x 50, sampled": S(Lasso(0.01), *LARGE, "sampled"),
        "LogisticRegression, 500k x 50, sampled": S(
            LogisticRegression(), 500_000, 50, 8, 10, "sampled"
        ),
    },
    "Defaults, equal error": {
        "Boosting, 200k x 20, loop at V=5": S(BOOSTING, *TREES, 5, "defaults"),
        "Boosting, 200k x 20, loop at V=2": S(BOOSTING, *TREES, 2, "defaults"),
        "Forest, 200k x 20, loop at V=5": S(SMALL_FOREST, *TREES, 5, "defaults"),
        "Forest, 200k x 20, loop at V=2": S(SMALL_FOREST, *TREES, 2, "defaults"),
        "Super Learner, 10k rows": partial(stacking, LIBRARY, 10_000, 5, False),
        "Super Learner, 200k rows": partial(
            stacking, SMALL_LIBRARY, 200_000, 5, False, PARALLEL[:1]
        ),
        "cross_validate, 2,000 rows": partial(evaluation, NO_KERNEL),
        "Boosting on partitions, beside voting": partial(voting, BOOSTING, *TREES),
    },
    "Regions beside one fit of the same LightGBM": {
        "Regions, 8k x 24, NumPy": partial(regions, 8000, 24),
        "Regions, 8k x 24, Parquet, cluster": partial(regions, 8000, 24, "parquet", True),
        "Regions, 400k x 24, NumPy": partial(regions, 400_000, 24),
        "Regions, 400k x 24, pandas": partial(regions, 400_000, 24, "pandas"),
        "Regions, 400k x 24, Dask array": partial(regions, 400_000, 24, "dask"),
        "Regions, 400k x 24, Parquet": partial(regions, 400_000, 24, "parquet"),
        "Regions, 400k x 24, Dask array, cluster": partial(regions, 400_000, 24, "dask", True),
        "Regions, 400k x 24, Parquet, cluster": partial(regions, 400_000, 24, "parquet", True),
    },
    "Prediction, same values": {
        "Predict 1M rows, linear": partial(prediction, Ridge(), 100_000, 50, 8),
        "Predict 1M rows, logistic": partial(prediction, LogisticRegression(), 100_000, 50, 8),
        "Predict 1M rows, boosting": partial(prediction, BOOSTING, 100_000, 20, 4),
        "Predict 1M rows, boosting classifier, pandas": partial(
            prediction, HistGradientBoostingClassifier(), 60_000, 30, 3, "pandas"
        ),
        "Predict 1M rows, LightGBM": lightgbm_prediction,
        "Predict 1M rows, LightGBM, categories": partial(lightgbm_prediction, "levels"),
        "Predict 1M rows, boosting, categories": partial(
            prediction, BOOSTING, 100_000, 20, 4, "levels"
        ),
        "Predict 1M rows, XGBoost": xgboost_prediction,
        "Predict 1M rows, XGBoost, depth 10": partial(xgboost_prediction, max_depth=10),
        "Predict 1M rows, XGBoost, categories": partial(xgboost_prediction, "levels"),
        "Predict 1M rows, forest": partial(prediction, FOREST, 100_000, 20, 4),
        "Predict one row, 200 times": partial(one_row, LIBRARY),
    },
    "Other inputs and shapes: 600k x 30, J=5, V=6, default sample": {
        "Ridge, pandas": S(Ridge(), *OTHER, "sampled", "pandas"),
        "Ridge, float32": S(Ridge(), *OTHER, "sampled", "float32"),
        "Ridge, Dask array": S(Ridge(), *OTHER, "sampled", "dask"),
        "Ridge, Parquet": S(Ridge(), *OTHER, "sampled", "parquet"),
        "Ridge, weights and groups": S(Ridge(), *OTHER, "sampled", extras=True),
        "Ridge, NumPy, cluster": S(Ridge(), *OTHER, "sampled", cluster=True),
        "Ridge, Dask array, cluster": S(Ridge(), *OTHER, "sampled", "dask", True),
        "Ridge, Parquet, cluster": S(Ridge(), *OTHER, "sampled", "parquet", True),
        "Scaler + logistic, pandas": S(SCALED_LOGISTIC, *OTHER, "sampled", "pandas"),
        "Boosting classifier, defaults, Parquet": S(
            HistGradientBoostingClassifier(), 300_000, 25, 6, 3, "defaults", "parquet"
        ),
        "Boosting classifier, defaults, Parquet, cluster": S(
            HistGradientBoostingClassifier(), 300_000, 25, 6, 3, "defaults", "parquet", True
        ),
    },
}
CASES = {
    name: (section, case) for section, cases in SECTIONS.items() for name, case in cases.items()
}
