"""Regions beside the same learner on all rows.

Usage: python benchmarks/regions.py SUITE_FOLDER [STUDY ...] [--regions N ...]

SUITE_FOLDER holds the data sets that are named below, as Parquet files with a column "target" and
rows in random order. The first quarter of each is the test set.
"""

import argparse
from pathlib import Path
from timeit import repeat

import numpy as np
import pandas as pd
from cases import data
from measure import machine, measure
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from dasksemble import Regions, SubsembleClassifier, SubsembleRegressor
from dasksemble.boosting import EarlyStoppingClassifier, EarlyStoppingRegressor

BOOSTING = {"n_estimators": 1000, "num_leaves": 127, "verbose": -1, "random_state": 0}
FOREST = {"n_estimators": 30, "min_samples_leaf": 3, "max_features": 1 / 3, "random_state": 0}
LARGE_ROWS = 100_000
LARGE = ("covertype", "nycflights13", "fremtpl2")
SMALL = ("concrete", "phoneme", "letter")


def load(folder, name):
    """X and y to train on, then to test on. Covertype becomes its commonest class or not."""
    X = pd.read_parquet(folder / f"{name}.parquet")
    if name in ("covertype", "fremtpl2", "phoneme"):
        X["target"] = X["target"] == X["target"].mode()[0]
    for column, dtype in X.dtypes.items():
        if dtype.kind == "M":
            X[column] = X[column].astype("int64")
        elif dtype.kind == "O":
            X[column] = X[column].astype("category")
    return split(X)


def split(X):
    y = X.pop("target")
    n_test = len(X) // 4
    return X[n_test:], y[n_test:].to_numpy(), X[:n_test], y[:n_test].to_numpy()


def as_codes(X):
    return X.assign(**{name: X[name].cat.codes for name in X.select_dtypes("category")})


def tree_studies(X, y, X_test, y_test):
    """Each learner, with the data in a form that it takes."""
    is_labels = y.dtype.kind in "bO"
    boosting = EarlyStoppingClassifier if is_labels else EarlyStoppingRegressor
    forest = RandomForestClassifier if is_labels else RandomForestRegressor
    parameters = BOOSTING if len(y) >= LARGE_ROWS else BOOSTING | {"num_leaves": 31}
    yield "LightGBM", boosting(**parameters), (X, y, X_test, y_test)
    yield "forest", forest(**FOREST, n_jobs=-1), (as_codes(X), y, as_codes(X_test), y_test)


def subsemble(learner, subsets, cv="auto"):
    kind = SubsembleClassifier if is_classifier(learner) else SubsembleRegressor
    return kind(learner, subsets=subsets, cv=cv, random_state=0)


def loss(model, X, y):
    if not is_classifier(model):
        return mean_squared_error(y, model.predict(X))
    probabilities = np.maximum(model.predict_proba(X), 1e-4)  # a forest's can be 0
    return log_loss(y, probabilities / probabilities.sum(axis=1, keepdims=True))


def fitted(model, X, y, X_test, y_test):
    """The model, its test loss and the seconds of its fit."""
    model, seconds, _ = measure(lambda: clone(model).fit(X, y))
    return model, loss(model, X_test, y_test), seconds


def accuracy(folder, counts):
    """Test loss over that of the full fit. In brackets, the same for the views' plain mean."""
    X, y, X_test, y_test = data(250_000, 20)
    tables = {name: load(folder, name) for name in LARGE}
    tables["Sim 1"] = pd.DataFrame(X), y, pd.DataFrame(X_test), y_test
    for name, table in tables.items():
        for kind, learner, rows in tree_studies(*table):
            compare(name, kind, learner, rows, counts)


def compare(name, kind, learner, rows, counts, cv="auto"):
    _, full, _ = fitted(learner, *rows)
    cells = [name, kind]
    for n in counts:
        model, error, _ = fitted(subsemble(learner, Regions(n), cv), *rows)
        of_mean = loss(model.restack("mean"), *rows[2:])
        cells.append(f"{error / full:.3f} ({of_mean / full:.3f})")
    print(f"| {' | '.join(cells)} |", flush=True)


def other_data(folder, counts):
    """The same ratios for small, wide and later data, and many classes: "auto" and one count."""
    X, y, X_test, y_test = load(folder, "nycflights13")
    flights = pd.concat([X, X_test]).assign(target=np.append(y, y_test))
    X, y, X_test, y_test = data(8_000, 200)
    tables = {
        "Flights, later dates": split(flights.sort_values("time_hour", ascending=False)),
        "Sim 1 with 180 useless features": (pd.DataFrame(X), y, pd.DataFrame(X_test), y_test),
    }
    tables |= {name: load(folder, name) for name in SMALL}
    for name, table in tables.items():
        for kind, learner, rows in tree_studies(*table):
            compare(
                name,
                kind,
                learner,
                rows,
                ["auto", counts[0]],
                cv=3 if len(rows[1]) < LARGE_ROWS else "auto",
            )


def large_forest(_folder, counts):
    """The same for 20M rows of Sim 1, where each of 10 trees draws a twentieth of its rows."""
    forest = RandomForestRegressor(**FOREST | {"n_estimators": 10}, max_samples=0.05, n_jobs=-1)
    compare("Sim 1", "forest", forest, data(20_000_000, 20, dtype=np.float32), counts)


def prediction(folder, _counts):
    """Seconds to predict 1M rows of flights as numbers: the first call, and the best of 3 more."""
    X, y, X_test, _ = load(folder, "nycflights13")
    X, X_test = (as_codes(each).to_numpy(float) for each in (X, X_test))
    many = X_test[np.arange(1_000_000) % len(X_test)]
    for kind, learner in [
        ("LightGBM", EarlyStoppingRegressor(**BOOSTING)),
        ("forest", RandomForestRegressor(**FOREST, n_jobs=-1)),
    ]:
        cells = [kind]
        for model in (learner, subsemble(learner, Regions(4)), subsemble(learner, Regions(256))):
            model.fit(X, y)
            first, *later = repeat(lambda model=model: model.predict(many), number=1, repeat=4)
            cells.append(f"{first:.2f}, {min(later):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def kernels(folder, counts):
    """Learners whose cost grows faster than the rows, on protein."""
    X, y, X_test, y_test = load(folder, "protein")
    process = GaussianProcessRegressor(RBF(1.0), alpha=0.2, optimizer=None, normalize_y=True)
    for kind, learner, n_rows in [("SVR", SVR(C=3), len(X)), ("Gaussian process", process, 14_000)]:
        learner = make_pipeline(StandardScaler(), learner)
        rows = X[:n_rows], y[:n_rows], X_test, y_test
        _, full, full_seconds = fitted(learner, *rows)
        cells = [kind, f"{n_rows:,}", f"{full_seconds:.1f} s"]
        for n in counts:
            _, error, seconds = fitted(subsemble(learner, Regions(n)), *rows)
            cells.append(f"{error / full:.3f}, {seconds:.1f} s")
        print(f"| {' | '.join(cells)} |", flush=True)


STUDIES = {
    study.__name__: study for study in (accuracy, other_data, large_forest, prediction, kernels)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--regions", type=int, nargs="+", default=[16, 64])
    options = parser.parse_args()
    print(machine())
    for study in options.studies:
        print(f"\n{STUDIES[study].__doc__}\n")
        STUDIES[study](options.folder, options.regions)
