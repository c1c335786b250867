"""How graphs grow, and how busy they keep the cores: python benchmarks/graphs.py"""

import os
import time
from timeit import timeit

import cloudpickle
import dask
import dask.array as da
import numpy as np
from cases import BOOSTING, SMALL_FOREST, data
from dask.utils import key_split
from measure import machine
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.tree import DecisionTreeRegressor

from dasksemble import SubsembleRegressor


class BuiltError(Exception):
    pass


def graph_size(J):
    """One chunk of 1,000 rows per subset. The scheduler stops when the fit graph arrives."""
    X = da.random.default_rng(0).random((1000 * J, 10), chunks=(1000, 10))
    y, ends = X.sum(axis=1), []

    def scheduler(graph, keys, **options):
        has_fits = any(key_split(key).startswith(("fit:", "fold:")) for key in graph)
        if not has_fits:  # a check of the input, or the census
            result = dask.get(graph, keys, **options)
            ends.append(time.perf_counter())
            return result
        seconds, size = time.perf_counter() - ends[-1], len(cloudpickle.dumps(graph))
        raise BuiltError(
            f"J = {J}: {len(graph):,} tasks, {size / 1e6:.1f} MB, built in {seconds:.2f} s"
        )

    try:
        with dask.config.set(scheduler=scheduler):
            SubsembleRegressor(BayesianRidge(), subsets=J, cv=10).fit(X, y)
    except BuiltError as built:
        print(built)


def prediction_cost(learner):
    X, y, _, _ = data(300_000, 20)
    model = SubsembleRegressor(learner, subsets=1000, final_estimator="mean", level_one_rows=2000)
    model.fit(X, y).predict(X[:100_000])
    seconds = timeit(lambda: model.predict(X[:100_000]), number=1)
    print(f"J = 1000, {learner}: {seconds:.3f} s to predict 100,000 rows")


def use_of_cores(learner):
    X, y, _, _ = data(200_000, 20)
    subset, fold = np.divmod(np.random.default_rng(1).permutation(len(y)) % 80, 5)
    model = SubsembleRegressor(learner, level_one_rows=None)
    model.fit(X[:50_000], y[:50_000], subset=subset[:50_000], fold=fold[:50_000] % 2)  # warm up
    seconds = timeit(lambda: model.fit(X, y, subset=subset, fold=fold), number=1)
    busy = model.summary()["fit_time"].sum() / os.cpu_count()
    print(
        f"{type(learner).__name__}: {seconds:.1f} s; fits and predictions over cores {busy:.1f} s"
    )


if __name__ == "__main__":
    print(machine())
    for J in (100, 1000):
        graph_size(J)
    for learner in (Ridge(), DecisionTreeRegressor(max_depth=6)):
        prediction_cost(learner)
    for learner in (BOOSTING, SMALL_FOREST):
        use_of_cores(learner)
