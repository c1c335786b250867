"""The built-in library beside AutoGluon.

Usage: python benchmarks/accuracy.py DATA [STUDY ...] [--only SET ...] [--time-limit SECONDS]
                                     [--autogluon PYTHON]

DATA holds suite/ and polley/, which docs/accuracy.md describes. PYTHON has autogluon.tabular 1.6.3
with all its default models. Without it, the comparison is with the figures in suite/index.csv.
"""

import argparse
import subprocess
import tempfile
import time
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from measure import in_fresh_process, local_cluster, machine
from scipy.stats import gmean
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from dasksemble import SuperLearnerClassifier, SuperLearnerRegressor, cross_validate

ERRORS = {
    "regression": root_mean_squared_error,
    "binary": lambda y, probabilities: 1 - roc_auc_score(y, probabilities[:, 1]),
    "multiclass": log_loss,
}


def chosen_sets(options):
    index = pd.read_csv(options.data / "suite" / "index.csv", index_col="name")
    return index.loc[options.only or index["size"] == "medium"]


def split(folder, name):
    """The training rows, and the test rows, which are the first quarter."""
    frame = pd.read_parquet(folder / "suite" / f"{name}.parquet")
    return frame[len(frame) // 4 :], frame[: len(frame) // 4]


def ours(folder, name, task, time_limit, on_cluster=False):
    """The test error, and the seconds to fit and to predict."""
    train, test = split(folder, name)
    kind = SuperLearnerRegressor if task == "regression" else SuperLearnerClassifier
    model = kind(time_limit=time_limit, random_state=0)
    with local_cluster() if on_cluster else nullcontext():
        start = time.perf_counter()
        model.fit(train, "target")
        fitted = time.perf_counter()
        output = model.predict(test) if task == "regression" else model.predict_proba(test)
        seconds = fitted - start, time.perf_counter() - fitted
    return ERRORS[task](test["target"], output), *seconds


def autogluon_result(python, folder, name, task, *arguments):
    """What autogluon_fit.py has written."""
    train, test = split(folder, name)
    with tempfile.TemporaryDirectory() as work:
        train.to_parquet(f"{work}/train.parquet")
        test.drop(columns="target").to_parquet(f"{work}/test.parquet")
        script = Path(__file__).with_name("autogluon_fit.py")
        subprocess.run([python, script, work, task, *arguments], check=True, capture_output=True)
        return dict(np.load(f"{work}/result.npz"))


def autogluon(python, folder, name, task):
    result = autogluon_result(python, folder, name, task)
    truth = split(folder, name)[1]["target"]
    return ERRORS[task](truth, result["output"]), *result["seconds"]


def suite(options):
    """Error, and seconds to fit and to predict: ours, AutoGluon's, and their ratio."""
    ratios = []
    for name, row in chosen_sets(options).iterrows():
        own = in_fresh_process(ours, options.data, name, row["task"], options.time_limit)
        rival = row["autogluon_error"], row["autogluon_seconds"], np.nan
        if options.autogluon:
            rival = autogluon(options.autogluon, options.data, name, row["task"])
        ratios.append(np.divide(own, rival))
        cells = [f"{a:.4g} / {b:.4g} = {a / b:.3f}" for a, b in zip(own, rival, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    wins = sum(error < 1 for error, _, _ in ratios)
    means = " | ".join(f"{mean:.3f}" for mean in gmean(ratios))
    print(f"| Geometric mean | {means} |\n\n{wins} wins, {len(ratios) - wins} losses")


def limits(options):
    """The seconds that a fit takes under each limit, and its error over AutoGluon's."""
    for (name, row), on_cluster in product(chosen_sets(options).iterrows(), (False, True)):
        cells = [name, "cluster" if on_cluster else "no client"]
        for limit in [options.time_limit] if options.time_limit else [5, 20, 60]:
            arguments = options.data, name, row["task"], limit, on_cluster
            error, seconds, _ = in_fresh_process(ours, *arguments)
            cells.append(f"{seconds:.1f} s, {error / row['autogluon_error']:.3f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def noise(_options):
    """With y independent of X: the least risks over a constant's, and the predictions' spread."""
    for n_rows, classify in product((300, 5000), (False, True)):
        rng = np.random.default_rng(n_rows)
        X = pd.DataFrame(rng.normal(size=(2 * n_rows, 8))).add_prefix("x")
        for n_levels in (5, n_rows // 10, n_rows // 2):
            X[f"of_{n_levels}"] = pd.Categorical(rng.integers(n_levels, size=len(X)))
        X, new = X[:n_rows], X[n_rows:]
        y = rng.random(n_rows) < 0.3 if classify else rng.normal(size=n_rows)
        constant = log_loss(y, np.full(n_rows, y.mean())) if classify else y.var()
        model = (SuperLearnerClassifier if classify else SuperLearnerRegressor)(random_state=0)
        outer = cross_validate(model, X, y, cv=3).risk["risk"]["ensemble"]
        model.fit(X, y)
        output = model.predict_proba(new)[:, 1] if classify else model.predict(new)
        figures = (
            model.cv_risk_.min() / constant,
            outer / constant,
            abs(output - y.mean()).max() / y.std(),
        )
        task = "classes" if classify else "numbers"
        print(
            f"| {n_rows} | {task} | {' | '.join(f'{each:.3f}' for each in figures)} |", flush=True
        )


def polley(folder, model):
    """Ten-fold mean squared errors, relative to that of ordinary least squares."""
    ratios = {}
    for path in sorted((folder / "polley").glob("*.csv")):
        frame = pd.read_csv(path)
        X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
        fold = np.random.default_rng(0).permutation(len(y)) % 10
        dummies = pd.get_dummies(X, drop_first=True, dtype=float)
        ols = cross_val_predict(LinearRegression(), dummies, y, cv=PredefinedSplit(fold))
        held_out = cross_validate(model, X, y, fold=fold).predictions
        ratios[path.stem] = held_out.sub(y, axis=0).pow(2).mean() / np.mean((ols - y) ** 2)
    table = pd.DataFrame(ratios).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table


def small(options):
    """On the sets of Polley, Rose and van der Laan: squared error over that of least squares."""
    print(polley(options.data, SuperLearnerRegressor(random_state=0)).round(3).to_string())


STUDIES = {study.__name__: study for study in (suite, limits, noise, small)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=["suite"], help=f"of {list(STUDIES)}")
    parser.add_argument("--only", nargs="+", help="by default, the medium sets")
    parser.add_argument("--time-limit", type=float)
    parser.add_argument("--autogluon")
    options = parser.parse_args()
    print(machine())
    for study in options.studies:
        print(f"\n{STUDIES[study].__doc__}\n")
        STUDIES[study](options)
