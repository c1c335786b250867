"""After the fit: updates, single rows, and stored models.

Usage: python benchmarks/production.py DATA [STUDY ...] [--only NAME ...] [--autogluon PYTHON]

DATA and PYTHON are as for accuracy.py.
"""

import argparse
import os
import pickle
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from accuracy import autogluon_result, split
from lightgbm import LGBMRegressor
from measure import in_fresh_process, local_cluster, machine
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error
from sklearn.pipeline import make_pipeline

from dasksemble import SubsembleRegressor, SuperLearnerClassifier, SuperLearnerRegressor
from dasksemble.encoding import TableEncoder

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

LIGHTGBM = make_pipeline(TableEncoder("codes"), LGBMRegressor(verbose=-1))
ENSEMBLES = {
    "library, regions": {},
    "library, random": {"subsets": 2},
    "LightGBM, regions": {"estimators": LIGHTGBM},
    "LightGBM, random": {"estimators": LIGHTGBM, "subsets": 2},
    "Ridge, random": {"estimators": make_pipeline(TableEncoder(), Ridge()), "subsets": 2},
}
SINGLE_ROWS, WARM_UP_ROWS = 500, 20


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ensembles(options):
    for name in options.only or ENSEMBLES:
        yield name, SubsembleRegressor(**ENSEMBLES[name], random_state=0)


def error(model, test):
    return mean_squared_error(test["target"], model.predict(test))


def weight_by_batch(model):
    weight = model.summary().groupby("batch")["weight"].sum()
    return weight / weight.sum()


def months(options):
    """Flights, month by month: seconds of the second and the twelfth call, and of one whole fit."""
    train, _ = split(options.data, "nycflights13")
    for name, model in ensembles(options):
        seconds = [timed(model.partial_fit, rows, "target") for _, rows in train.groupby("month")]
        whole = timed(model.fit, train, "target")
        second, twelfth = seconds[1], seconds[11]
        print(f"| {name} | {second:.2f} | {twelfth:.2f} | {twelfth / second:.2f} | {whole:.2f} |")


def shuffled(options):
    """Twelve shuffled batches: squared test error, and that of one fit on 24 random subsets."""
    train, test = split(options.data, "nycflights13")
    for name, model in ensembles(options):
        for number in range(12):
            model.partial_fit(train[number::12], "target")
        updated = error(model, test)
        whole = error(model.set_params(subsets=24).fit(train, "target"), test)
        print(f"| {name} | {updated:.0f} | {whole:.0f} | {updated / whole:.3f} |")


def drift(options):
    """From the ninth of twelve shuffled batches, each hour of the day adds 6 minutes of delay.

    The weight of the last four batches and the test error; without that drift, and with it.
    """

    def drifted(rows):
        return rows.assign(target=rows["target"] + 6 * (rows["hour"] - 13))

    train, test = split(options.data, "nycflights13")
    for name, model in ensembles(options):
        for number in range(8):
            model.partial_fit(train[number::12], "target")
        cells = [f"{error(model, drifted(test)):.0f}"]
        for change in (lambda rows: rows, drifted):
            later = pickle.loads(pickle.dumps(model))
            for number in range(8, 12):
                later.partial_fit(change(train[number::12]), "target")
            cells += [
                f"{weight_by_batch(later)[8:].sum():.2f}",
                f"{error(later, change(test)):.0f}",
            ]
        print(f"| {name} | {' | '.join(cells)} |")


def interfaces(_options):
    """Seconds of a fit and of the third partial_fit, each of LightGBM on 200,000 x 20 numbers."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600_000, 20))
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + rng.normal(size=len(X))
    kinds = {
        "NumPy": np.asarray,
        "pandas": pd.DataFrame,
        "Dask array": lambda rows: da.from_array(rows, (50_000, -1)),
        "Dask DataFrame": lambda rows: dd.from_pandas(pd.DataFrame(rows).add_prefix("x"), 4),
    }
    for place, context in {"no client": nullcontext, "cluster": local_cluster}.items():
        with context():
            for kind, convert in kinds.items():
                model = SubsembleRegressor(LGBMRegressor(verbose=-1), random_state=0)
                batches = [(convert(X[number::3]), y[number::3]) for number in range(3)]
                update = [timed(model.partial_fit, *batch) for batch in batches][-1]
                print(f"| {kind} | {place} | {timed(model.fit, *batches[-1]):.2f} | {update:.2f} |")


def fitted_library(folder, name, seed=0):
    train, test = split(folder, name)
    task = pd.read_csv(folder / "suite" / "index.csv", index_col="name")["task"][name]
    kind = SuperLearnerRegressor if task == "regression" else SuperLearnerClassifier
    return kind(random_state=seed).fit(train, "target"), test.drop(columns="target"), task


def prediction_method(model):
    return getattr(model, "predict_proba", model.predict)


def median_ms(seconds):
    return f"{1000 * np.median(seconds[WARM_UP_ROWS:]):.2f}"


def one_row(options):
    """Median milliseconds for one row: as a frame with three seeds, as a dict, and AutoGluon's."""
    for name in options.only or ["adult", "california_housing", "credit_g", "ames"]:
        cells = []
        for seed in range(3):
            model, test, task = fitted_library(options.data, name, seed)
            rows = [test[number : number + 1] for number in range(min(SINGLE_ROWS, len(test)))]
            cells.append(median_ms([timed(prediction_method(model), row) for row in rows]))
            if seed == 0:
                records = [row.to_dict("records") for row in rows]
                of_dicts = median_ms([timed(prediction_method(model), row) for row in records])
        rival = ""
        if options.autogluon:
            result = autogluon_result(options.autogluon, options.data, name, task, str(len(rows)))
            rival = median_ms(result["row_seconds"])
        print(f"| {name} | {', '.join(cells)} | {of_dicts} | {rival} |", flush=True)


def save(format, model, path):
    import mlflow.sklearn
    import skops.io

    if format == "pickle":
        path.write_bytes(pickle.dumps(model))
    elif format == "skops":
        skops.io.dump(model, path)
    else:
        trusted = skops.io.get_untrusted_types(data=skops.io.dumps(model))
        mlflow.sklearn.save_model(model, path, skops_trusted_types=trusted, pip_requirements=[])


def load_and_predict(format, path, X):
    import mlflow.sklearn
    import skops.io

    start = time.perf_counter()
    if format == "pickle":
        model = pickle.loads(path.read_bytes())
    elif format == "skops":
        model = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    else:
        model = mlflow.sklearn.load_model(path)
    return time.perf_counter() - start, prediction_method(model)(X)


def formats(options):
    """Megabytes, seconds to save and to load, and the greatest difference in a fresh process."""
    for name in options.only or ["adult"]:
        model, test, _ = fitted_library(options.data, name)
        for format in ("pickle", "skops", "MLflow"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model")
                saving = timed(save, format, model, path)
                size = sum(each.stat().st_size for each in Path(folder).rglob("*")) / 1e6
                loading, output = in_fresh_process(load_and_predict, format, path, test)
            difference = np.abs(output - prediction_method(model)(test)).max()
            print(f"| {format} | {size:.0f} | {saving:.1f} | {loading:.1f} | {difference:g} |")


STUDIES = {each.__name__: each for each in (months, shuffled, drift, interfaces, one_row, formats)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"of {list(STUDIES)}")
    parser.add_argument("--only", nargs="+", help="ensembles; for the last two studies, data sets")
    parser.add_argument("--autogluon")
    options = parser.parse_args()
    print(machine())
    for study in options.studies:
        print(f"\n{STUDIES[study].__doc__}\n", flush=True)
        STUDIES[study](options)
