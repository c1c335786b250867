"""Load the cases in reference/, with R's learners as scikit-learn estimators."""

import json
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from dasksemble._core.penalties import logistic_regression

FOLDER = Path(__file__).parent / "reference"
FEATURES = [f"x{i}" for i in range(6)]


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def table(name):
    return pd.read_csv(FOLDER / name)


def learners(case):
    binary = case["family"] == "binomial"

    def build(spec):
        if spec["kind"] == "mean":
            return DummyClassifier() if binary else DummyRegressor()
        logistic = logistic_regression(0, solver="newton-cholesky", tol=1e-13)
        model = logistic if binary else LinearRegression()
        if spec["columns"] == FEATURES:
            return model
        return make_pipeline(make_column_transformer(("passthrough", spec["columns"])), model)

    return [(spec["name"], build(spec)) for spec in case["learners"]]
