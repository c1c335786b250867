"""Fit a Subsemble on Parquet files, beside random subsets and one fit on all rows."""

import tempfile
import time

import dask.dataframe as dd
import flights
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

from dasksemble import SubsembleRegressor

categories = dict.fromkeys(["carrier", "origin", "dest"], "category")
train, test = (part.astype(categories) for part in flights.load())
learner = HistGradientBoostingRegressor(random_state=0)


def report(name, model, start):
    seconds = time.perf_counter() - start
    error = root_mean_squared_error(test["arr_delay"], model.predict(test[flights.FEATURES]))
    print(f"{name:<16}{error:>14.2f}{seconds:>10.1f}")


with tempfile.TemporaryDirectory() as folder:
    dd.from_pandas(train, npartitions=8).to_parquet(folder)
    df = dd.read_parquet(folder)
    print(f"{len(train) + len(test):,} flights, {len(test):,} held out\n")
    print(f"{'':<16}{'RMSE, minutes':>14}{'fit, s':>10}")

    start = time.perf_counter()
    model = SubsembleRegressor(learner, random_state=0).fit(df, "arr_delay")
    report("Subsemble", model, start)

    start = time.perf_counter()
    at_random = SubsembleRegressor(learner, subsets=4, random_state=0)
    report("Random subsets", at_random.fit(df, "arr_delay"), start)

    start = time.perf_counter()
    whole = df.compute()  # only the full fit needs all rows in memory
    report("Full fit", learner.fit(whole[flights.FEATURES], whole["arr_delay"]), start)

print(f"\n{model.summary(regions=True).round(1).to_string()}")
