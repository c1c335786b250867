"""Time a call, and watch the memory of this process and its children meanwhile."""

import contextlib
import multiprocessing
import os
import platform
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

import psutil


def resident() -> int:
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def measure(function, interval=0.05):
    """The result, the seconds, and the peak resident bytes."""
    peak, done = [resident()], threading.Event()

    def watch():
        while not done.wait(interval):
            peak.append(resident())

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        result = function()
        seconds = time.perf_counter() - start
    finally:
        done.set()
        watcher.join()
    return result, seconds, max(*peak, resident())


def in_fresh_process(function, *arguments):
    """The result of a call that has to do its own imports, and has its memory to itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def machine() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("scikit-learn", "dask", "numpy"))
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores, {memory:.0f} GiB, Python {platform.python_version()}, {packages}"
    )


def local_cluster(**options):
    """A client of one single-threaded worker process per core."""
    from distributed import Client

    defaults = {"n_workers": os.cpu_count(), "threads_per_worker": 1, "silence_logs": 40}
    return Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", **defaults | options)
