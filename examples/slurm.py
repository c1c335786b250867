"""Fit a Subsemble on Slurm through dask-jobqueue: python examples/slurm.py SHARED_FOLDER

Run it again after any interruption: the checkpoint keeps the finished fits.
"""

import argparse
from pathlib import Path

import dask.dataframe as dd
import flights
from dask_jobqueue import SLURMCluster
from distributed import Client
from sklearn.ensemble import HistGradientBoostingRegressor

from dasksemble import SubsembleRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for data and logs, which the nodes must see")
parser.add_argument("--host", default="127.0.0.1", help="this machine's address, as nodes see it")
parser.add_argument("--interface", help="the nodes' network interface, such as ib0")
parser.add_argument("--scratch", default="/tmp", help="a disk that is local to each node")
parser.add_argument("--jobs", type=int, default=2)
options = parser.parse_args()
folder = options.folder.resolve()

categories = dict.fromkeys(["carrier", "origin", "dest"], "category")
train, test = (part.astype(categories) for part in flights.load())
dd.from_pandas(train, npartitions=8).to_parquet(folder / "flights")

network = ["--interface", options.interface] if options.interface else ["--host", options.host]
cluster = SLURMCluster(
    cores=1,
    memory="2GB",  # per worker: at least three times one subset
    walltime="01:00:00",
    local_directory=options.scratch,
    log_directory=str(folder / "logs"),
    # Workers hand their results over and leave before Slurm kills them.
    worker_extra_args=["--lifetime", "55m", "--lifetime-stagger", "2m", "--no-dashboard", *network],
    scheduler_options={"host": options.host, "dashboard_address": "127.0.0.1:0"},
)
with cluster, Client(cluster):
    cluster.adapt(minimum_jobs=1, maximum_jobs=options.jobs)  # this also replaces those that leave
    model = SubsembleRegressor(
        HistGradientBoostingRegressor(), subsets=4, checkpoint=folder / "checkpoint", random_state=0
    )
    model.fit(dd.read_parquet(folder / "flights"), "arr_delay")

print(model.summary()[["rows", "risk", "weight"]])
print(f"Held-out R2: {model.score(test, 'arr_delay'):.3f}")
