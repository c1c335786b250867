"""The built-in library beside AutoGluon and default histogram boosting.

Usage: python benchmarks/accuracy.py DATA [--autogluon PYTHON] [--only NAME ...]

DATA holds higgs_train_10k.csv, higgs_test_5k.csv and polley/*.csv (docs/accuracy.md names the
sources). PYTHON has autogluon.tabular 1.6.3 with lightgbm, xgboost and catboost.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import machine
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_predict, train_test_split

from dasksemble import SuperLearnerClassifier, SuperLearnerRegressor, cross_validate

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import flights

AUTOGLUON = """
import sys, time, numpy as np, pandas as pd
from autogluon.tabular import TabularPredictor
folder, label, kind = sys.argv[1:]
train, test = pd.read_csv(f"{folder}/train.csv"), pd.read_csv(f"{folder}/test.csv")
models = {"GBM": [{}, {"extra_trees": True, "ag_args": {"name_suffix": "XT"}}],
          "CAT": {}, "XGB": {}, "RF": {}, "XT": {}}
metric = "roc_auc" if kind == "binary" else "root_mean_squared_error"
start = time.perf_counter()
model = TabularPredictor(label, kind, metric, path=f"{folder}/models", verbosity=0)
model.fit(train, presets="medium_quality", hyperparameters=models, time_limit=120)
print(time.perf_counter() - start)
out = model.predict_proba(test)[1] if kind == "binary" else model.predict(test)
np.save(f"{folder}/out.npy", out)
"""


def autogluon(python, train, test, label, binary):
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        command = [python, "-c", AUTOGLUON, folder, label, "binary" if binary else "regression"]
        seconds = float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])
        return np.load(f"{folder}/out.npy"), seconds


def timed(model, train, test, label, binary):
    start = time.perf_counter()
    model.fit(train.drop(columns=label), train[label])
    seconds, X = time.perf_counter() - start, test.drop(columns=label)
    return model.predict_proba(X)[:, 1] if binary else model.predict(X), seconds


def compare(name, train, test, label, python):
    binary = train[label].nunique() == 2
    ours = (SuperLearnerClassifier if binary else SuperLearnerRegressor)(random_state=0)
    plain = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(
        random_state=0
    )
    text = dict.fromkeys(train.select_dtypes(exclude="number"), "category")
    results = {
        "dasksemble": timed(ours, train, test, label, binary),
        "boosting": timed(plain, train.astype(text), test.astype(text), label, binary),
    }
    if python:
        results["AutoGluon"] = autogluon(python, train, test, label, binary)
    metric = roc_auc_score if binary else root_mean_squared_error
    cells = [f"{who} {metric(test[label], p):.4f} in {s:.1f} s" for who, (p, s) in results.items()]
    print(f"{name}, {'AUC' if binary else 'RMSE'}: {'; '.join(cells)}", flush=True)


def tables(folder):
    """Those after the first two played no part in choosing the library."""
    from statsmodels.datasets import fair, randhie

    def split(frame, label):
        return *train_test_split(frame, test_size=0.25, random_state=0), label

    higgs = [pd.read_csv(folder / f"higgs_{part}.csv") for part in ("train_10k", "test_5k")]
    affairs = fair.load_pandas().data
    weather = pd.read_csv(flights.csv_path().with_name("weather.csv")).dropna(subset="visib")
    return {
        "higgs": (*higgs, "response"),
        "flights": (*flights.load(), flights.TARGET),
        "randhie": split(randhie.load_pandas().data, "mdvis"),
        "fair": split(affairs.assign(affairs=(affairs["affairs"] > 0).astype(int)), "affairs"),
        "weather": split(weather.drop(columns="time_hour"), "visib"),
        "diabetes": split(datasets.load_diabetes(as_frame=True).frame, "target"),
    }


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--autogluon")
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    print(machine())
    for name, table in tables(options.data).items():
        if name in (options.only or [name]):
            compare(name, *table, options.autogluon)
    if "polley" in (options.only or ["polley"]):
        print(polley(options.data, SuperLearnerRegressor(random_state=0)).round(3).to_string())
