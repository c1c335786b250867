"""Fits under random faults, and what a checkpoint costs and saves.

Usage: python benchmarks/faults.py [kills | checkpoint]
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from timeit import timeit

import dask.array as da
import numpy as np
from distributed import Client
from measure import local_cluster, machine
from peers import sim_1
from sklearn.ensemble import HistGradientBoostingRegressor

from dasksemble import SubsembleRegressor


def fit(n, store, iterations):
    X = 3 * da.random.default_rng(0).normal(size=(n, 20), chunks=(n // 8, 20))
    learner = HistGradientBoostingRegressor(max_iter=iterations)
    model = SubsembleRegressor(learner, subsets=8, cv=4, checkpoint=store, random_state=0)
    model.fit(X, X.map_blocks(sim_1, drop_axis=1, dtype=float))
    return model.predict(np.random.default_rng(1).normal(size=(100, 20)))


def drive(address, folder):
    """One fit in a process of its own, so that it can be killed."""
    with Client(address):
        print("connected", flush=True)
        Path(folder, "result").write_bytes(pickle.dumps(fit(24_000, Path(folder, "store"), 15)))


def start_driver(client, folder):
    command = [sys.executable, __file__, "drive", client.scheduler.address, folder]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def start_worker(client):
    """With no nanny, since one can fail to replace a worker that was killed."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
    options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
    return subprocess.Popen(command + options, stderr=subprocess.DEVNULL)


def kills(runs=30):
    rng, same, hits = np.random.default_rng(0), 0, 0
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    with local_cluster(n_workers=0, silence_logs=50) as client, contextlib.ExitStack() as stack:
        workers = [start_worker(client) for _ in range(2)]
        stack.callback(lambda: [worker.kill() for worker in workers])
        expected = fit(24_000, None, 15)
        seconds = timeit(lambda: fit(24_000, None, 15), number=1)
        for run in range(runs):
            victim, moment = ("a worker", "all workers", "the driver")[run % 3], rng.random()
            client.wait_for_workers(2)
            with tempfile.TemporaryDirectory() as folder:
                driver, result = start_driver(client, folder), Path(folder, "result")
                time.sleep(moment * seconds)
                hits += not result.exists()
                if victim == "the driver":
                    driver.kill()
                    driver.wait()
                    driver = start_driver(client, folder)
                for i in {"a worker": [rng.integers(2)], "all workers": [0, 1]}.get(victim, []):
                    workers[i].kill()
                    workers[i].wait()
                    workers[i] = start_worker(client)
                equal = not driver.wait(120) and np.array_equal(
                    pickle.loads(result.read_bytes()), expected
                )
            same += equal
            print(
                f"{victim} killed at {moment:.0%}: {'same' if equal else 'DIFFERENT'}", flush=True
            )
    print(f"{same} of {runs} fits gave the undisturbed predictions; {hits} faults came mid-fit")


def checkpoint(repeats=3):
    times = []
    fit(200_000, None, 10)  # starts the processes
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as store:
            plain = timeit(lambda: fit(200_000, None, 100), number=1)
            stored = timeit(lambda: fit(200_000, store, 100), number=1)
            entries = sorted(Path(store, "fits").iterdir(), key=os.path.getmtime)
            for path in entries[-4:]:  # the last tenth of the 40 fits
                path.unlink()
            times.append([plain, stored, timeit(lambda: fit(200_000, store, 100), number=1)])
    plain, stored, resumed = np.median(times, axis=0)
    print(f"Plain {plain:.1f} s; with a checkpoint {stored:.1f} s ({stored / plain - 1:+.1%})")
    print(
        f"Resumed after 90% of the fits: {resumed:.1f} s ({resumed / plain:.0%} of the full time)"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["drive"]:
        drive(*sys.argv[2:])
    else:
        print(machine())
        for name in sys.argv[1:] or ["kills", "checkpoint"]:
            {"kills": kills, "checkpoint": checkpoint}[name]()
