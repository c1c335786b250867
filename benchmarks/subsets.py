"""Test error of each choice of subsets, over that of the full fit: python benchmarks/subsets.py"""

import sys
from pathlib import Path

import numpy as np
from cases import data
from measure import machine
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error

from dasksemble import Regions, SubsembleRegressor
from dasksemble.encoding import TableEncoder

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import flights

CHOICES = {
    "auto": "auto",
    "Regions(16)": Regions(16),
    **{str(J): J for J in (2, 4, 16, 64)},
    "(1, 4, 16)": (1, 4, 16),
    "KMeans(4)": KMeans(4),
    "supervised": "supervised",
}


def flight_delays():
    train, test = flights.load()
    encoder = TableEncoder("codes").fit(train[flights.FEATURES])
    X, X_test = (np.nan_to_num(encoder.transform(t[flights.FEATURES])) for t in (train, test))
    return X, train[flights.TARGET].to_numpy(), X_test, test[flights.TARGET].to_numpy()


if __name__ == "__main__":
    boosting = HistGradientBoostingRegressor(random_state=0)
    forest = RandomForestRegressor(20, max_features=1 / 3, min_samples_leaf=5, random_state=0)
    studies = {
        "Sim 1, 5,000 rows": (data(5000, 20), {"boosting": boosting, "forest": forest}),
        "Sim 1, 200,000 rows": (data(200_000, 20), {"ridge": Ridge(), "boosting": boosting}),
        "Flights, 262,000 rows": (
            flight_delays(),
            {"ridge": Ridge(), "boosting": boosting, "forest": forest},
        ),
    }
    print(f"{machine()}\n\n| Data | Learner | {' | '.join(CHOICES)} |")
    print("|---" * (2 + len(CHOICES)) + "|")
    for name, ((X, y, X_test, y_test), learners) in studies.items():
        for kind, learner in learners.items():
            models = [
                SubsembleRegressor(learner, subsets=s, random_state=0) for s in CHOICES.values()
            ]
            full, *errors = (
                mean_squared_error(y_test, model.fit(X, y).predict(X_test))
                for model in (clone(learner), *models)
            )
            print(
                f"| {name} | {kind} | {' | '.join(f'{e / full:.2f}' for e in errors)} |", flush=True
            )
