"""Time and peak memory on data that should not be held in memory.

Usage: python benchmarks/scale.py FOLDER [CASE ...]
Writes 3.8 GB of Parquet to FOLDER once. Each case runs in a fresh process.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import local_cluster, machine, measure
from sklearn.linear_model import BayesianRidge, Ridge

from dasksemble import Regions, SubsembleRegressor

FILES, ROWS, WIDTH = 96, 250_000, 20


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(FILES):
        if not (path := folder / f"part-{i:03}.parquet").exists():
            rng = np.random.default_rng(i)
            X = pd.DataFrame(rng.normal(size=(ROWS, WIDTH))).add_prefix("x")
            X.assign(y=X.sum(axis=1) + rng.normal(size=ROWS)).to_parquet(path, use_dictionary=False)


def parquet(folder, rows):
    """Subsets of 250,000 rows, whatever the size of the data."""
    import dask.dataframe as dd

    df = dd.read_parquet(sorted(map(str, folder.glob("*.parquet")))[: int(np.ceil(rows / ROWS))])
    model = SubsembleRegressor(BayesianRidge(), subsets=df.npartitions, random_state=0)
    return model.fit(df, "y")


def regions(folder):
    """As many regions as `Regions` chooses. One feature has the same value in half of the rows."""
    import dask.dataframe as dd

    df = dd.read_parquet(folder)
    df["x0"] = df["x0"].clip(lower=0)
    return SubsembleRegressor(BayesianRidge(), subsets=Regions(), random_state=0).fit(df, "y")


def on_cluster(case, folder):
    with local_cluster(n_workers=2, memory_limit="2GB"):
        return CASES[case](folder)


def generated(_folder):
    import dask.array as da

    data = da.random.default_rng(0).random((100_000_000, 51), chunks=(200_000, -1))
    X = data[:, :50]
    return SubsembleRegressor(Ridge(), random_state=0).fit(X, X.sum(axis=1) + data[:, 50])


CASES = {
    "parquet-9-files": lambda folder: parquet(folder, 9 * ROWS),
    "parquet-90-files": lambda folder: parquet(folder, 90 * ROWS),
    "parquet-96-files": lambda folder: parquet(folder, FILES * ROWS),
    "parquet-96-files-cluster": partial(on_cluster, "parquet-96-files"),
    "regions": regions,
    "regions-cluster": partial(on_cluster, "regions"),
    "array-40-GB": generated,
}

if __name__ == "__main__":
    folder, cases = Path(sys.argv[1]), sys.argv[2:] or list(CASES)
    if len(cases) == 1:
        import dask.dataframe  # noqa: F401 (imports are not timed)

        write(folder)
        model, seconds, peak = measure(lambda: CASES[cases[0]](folder))
        print(
            f"{cases[0]:<26}{seconds:7.1f} s {peak / 1e9:6.2f} GB {model.n_subsets_:5} subsets"
            f"   risk {model.cv_risk_.mean():.4f}"
        )
    else:
        print(machine(), flush=True)
        write(folder)
        for case in cases:
            subprocess.run([sys.executable, __file__, folder, case], check=True)
