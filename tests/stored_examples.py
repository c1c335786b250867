"""The fits behind the files in stored/. Never rewrite those files.

For a new format N, add its files with: python -m tests.stored_examples pickle-N (or checkpoint-N)
"""

import lzma
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import skops.io
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from dasksemble import (
    Regions,
    SubsembleClassifier,
    SubsembleRegressor,
    SuperLearnerClassifier,
    SuperLearnerRegressor,
    cross_validate,
    default_library,
)
from dasksemble.encoding import TableEncoder
from tests.support import frame, output

STORED = Path(__file__).parent / "stored"
IN_SKOPS_TOO = ("library-written", "batches-classes", "batches-levels", "passthrough-default")


def table(n, seed=0):
    """A raw frame with every kind of column, and a noisy target."""
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=n), rng.integers(4, size=n)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(20_000, size=n), "h")
    X = pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.05, np.nan, x),
            "text": np.array(["a", "b", "c", None])[level],
            "digits": rng.choice(["01", "02", "10"], n),
            "level": pd.Categorical(rng.choice([10, 20], n)),
            "flag": rng.random(n) < 0.5,
            "when": when,
            "zoned": when.tz_localize("Etc/GMT+5"),
            "written": when.strftime("%Y-%m-%d"),
            "span": pd.to_timedelta(rng.integers(500, size=n), "min"),
            "order_id": np.arange(n),
        }
    )
    return X, x + level + (when.day_of_week >= 5) + 4 * rng.normal(size=n)


def matrix(n=400):
    """Whole numbers, so that a checkpoint's keys are the same on every processor."""
    X = (np.arange(3 * n).reshape(n, 3) ** 2 % [101, 89, 53]).astype(float)
    return X, X[:, 0] * (X[:, 1] > 40) + X[:, 2] + np.arange(n) % 7


def labels(y, k):
    return np.array(["a", "b", "c"])[np.digitize(y, np.quantile(y, np.arange(1, k) / k))]


def ensembles():
    """Each ensemble's name, the fitted ensemble, and new rows."""
    options = {"cv": 0.3, "level_one_rows": 300, "random_state": 0}
    new = table(40, seed=1)[0]
    new.loc[0, "x"], new.loc[1, "text"] = 50, "unseen"
    X, y = table(300)
    for size, n in [("small", 300), ("medium", 2_500), ("large", 100_000)]:
        model = SuperLearnerRegressor(default_library(False, n, X.shape[1]), **options)
        yield f"library-{size}-regression", model.fit(X, y), new
        k = 2 if size == "large" else 3
        model = SuperLearnerClassifier(default_library(True, n, X.shape[1]), **options)
        yield f"library-{size}-classes", model.fit(X, labels(y, k)), new
    model = SuperLearnerClassifier(["mean", "glm", "boosting"], cv=2, refit=False, random_state=0)
    yield "fold-means", model.fit(X, labels(y, 3)), new
    endless = make_pipeline(TableEncoder(), GradientBoostingRegressor(n_estimators=10**6))
    model = SuperLearnerRegressor(["glm", endless], time_limit=3, **options)
    yield "skipped", model.fit(X, y), new
    counts = np.round(np.exp(y / 6))
    for loss, target in [
        ("poisson", counts),
        ("gamma", counts + 1),
        ("binomial", 1 / (counts + 1)),
    ]:
        model = SuperLearnerRegressor(["boosting", "linear", "network"], loss=loss, **options)
        yield f"loss-{loss}", model.fit(X, target), new
    model = SuperLearnerRegressor(["mean", "glm", "boosting"], quantile=0.9, **options)
    yield "loss-quantile", model.fit(X, y), new
    X, y = table(5_000)
    yield "library-subsemble", SubsembleRegressor(**options).fit(X, y), new
    model = SubsembleRegressor(make_pipeline(TableEncoder(), Ridge()), subsets="supervised")
    yield "supervised-table", model.set_params(**options).fit(X, y), new

    learner = make_pipeline(TableEncoder(), Ridge())
    model = SubsembleRegressor(learner, subsets=(Regions(8), 2), **options)
    yield "regions-table", model.fit(X, y), new
    model = SubsembleRegressor(learner, subsets=Regions(4), loss="absolute_error", **options)
    yield "regions-median", model.fit(X, y), new
    learner = make_pipeline(TableEncoder(), GaussianNB())
    model = SubsembleClassifier(learner, subsets=Regions(4), **options)
    yield "regions-classes", model.fit(X, labels(y, 3)), new

    model = SubsembleClassifier(learner, subsets=Regions(2), **options)
    three, is_first = labels(y, 3), np.arange(len(X)) < 3_000
    model.fit(X[is_first], three[is_first], groups=X["order_id"][is_first] // 10)
    is_later = ~is_first & (three != "b")
    model.partial_fit(X[is_later], three[is_later])
    yield "batches-classes", model, new
    model = SubsembleRegressor(LGBMRegressor(n_estimators=5, verbose=-1), subsets=1, **options)
    later = X[["x"]].assign(level=X["level"].cat.rename_categories([20, 30]))
    model.fit(X[["x", "level"]][is_first], y[is_first]).partial_fit(later[~is_first], y[~is_first])
    yield "batches-levels", model, later[:40]

    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=len(X))
    written = pd.DataFrame(
        {
            "shop": shop.astype(str),
            "price": X["x"].map("{:.2f} €".format).str.replace(".", ",").replace("nan €", "?"),
            "day": X["when"].dt.strftime("%m/%d/%Y"),
            "clock": X["when"].dt.time,
            "review": [f"{level} {rng.integers(999)} w{i}" for i, level in enumerate(X["text"])],
        }
    )
    model = SubsembleRegressor(**options).fit(written, y + 4 * np.sin(7 * shop))
    yield "library-written", model, written[:40]

    X, y = matrix()
    two, three = labels(y, 2), labels(y, 3)
    yield "library-array", SubsembleRegressor(**options).fit(X, y), X[:40]
    csr = sparse.csr_matrix(X)
    yield "library-sparse", SubsembleClassifier(**options).fit(csr, two), csr[:40]
    text = [f"w{a // 10:.0f} v{b // 10:.0f}" for a, b, _ in X]
    yield "library-text", SuperLearnerClassifier(**options).fit(text, two), text[:40]
    model = SubsembleClassifier(GaussianNB(), subsets="supervised", **options)
    yield "supervised-classes", model.fit(X, three), X[:40]
    for clusterer in (KMeans(3), AgglomerativeClustering(3)):
        model = SubsembleRegressor(Ridge(), subsets=clusterer, clip=True, **options)
        yield f"clustered-{type(clusterer).__name__}", model.fit(X, y), X[:40] * 2
    model = SubsembleRegressor(Ridge(), final_estimator=Ridge(), passthrough=True, **options)
    yield "passthrough", model.fit(frame(X), y), frame(X[:40])
    model = SuperLearnerClassifier(GaussianNB(), passthrough=True, **options)
    yield "passthrough-default", model.fit(frame(X), three), frame(X[:40])
    model = SuperLearnerClassifier(make_pipeline(StandardScaler(), LinearSVC()), **options)
    yield "calibrated", model.fit(X, two, X[:, 0]), X[:40]
    yield "many-subsets", SubsembleRegressor(Ridge(), subsets=20, **options).fit(X, y), X[:40]
    model = SuperLearnerClassifier([GaussianNB(), LogisticRegression()], **options).fit(X, two)
    for name in ("linear", "nnls", "convex", "nnloglik", "convex_loglik", "auc", "best", "mean"):
        yield f"metalearner-{name}", model.restack(name), X[:40]


def evaluation(keep_models=False):
    X, y = matrix(90)
    model = SubsembleClassifier(GaussianNB(), cv=2, random_state=0)
    return cross_validate(model, X, labels(y, 3), cv=3, keep_models=keep_models)


def checkpointed(folder):
    """Fits of several kinds of learner that share one store. They have no seed of their own."""
    X, y = matrix()
    learners = [
        Ridge(),
        RandomForestRegressor(50, max_depth=2),
        HistGradientBoostingRegressor(max_iter=3),
        LGBMRegressor(n_estimators=3, verbose=-1),
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        SubsembleRegressor(Ridge(5.0), subsets=2, cv=2),
    ]
    options = {"checkpoint": folder, "cv": 2}
    fits = {
        "stack": (SuperLearnerRegressor(learners, **options), y),
        "out-of-bag": (SuperLearnerRegressor(learners[1], checkpoint=folder), y),
        "clipped": (SubsembleRegressor(Ridge(), clip=True, **options), y),
        "classes": (SubsembleClassifier(GaussianNB(), subsets=2, **options), labels(y, 3)),
        "clustered": (SubsembleRegressor(Ridge(), subsets=KMeans(2), **options), y),
        "library": (SubsembleRegressor(subsets=2, **options), y),
    }
    with dask.config.set(scheduler="sync"):
        for name, (model, target) in fits.items():
            yield name, model.fit(X, target).level_one_.to_numpy()


def store(path, value):
    path.parent.mkdir(exist_ok=True)
    with lzma.open(path, "xb") as file:
        pickle.dump(value, file)


if __name__ == "__main__":
    name = sys.argv[1]
    if name.startswith("pickle"):
        for example, model, rows in ensembles():
            expected = output(model, rows), model.transform(rows)
            store(STORED / name / f"{example}.pickle.xz", (model, rows, *expected))
            if example in IN_SKOPS_TOO:
                with lzma.open(STORED / name / f"{example}.skops.xz", "xb") as file:
                    file.write(skops.io.dumps(model))
        for example, keep_models in [("evaluation", False), ("kept-models", True)]:
            result = evaluation(keep_models)
            store(STORED / name / f"{example}.result.xz", (result, result.risk.to_numpy()))
    else:
        with tempfile.TemporaryDirectory() as folder:
            expected = {example: Z.tolist() for example, Z in checkpointed(folder)}
            with tarfile.open(STORED / f"{name}-learners.tar.xz", "x:xz") as archive:
                archive.add(folder, "store")
        store(STORED / f"{name}-learners.expected.xz", expected)
