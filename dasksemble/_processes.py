"""With no client, spread fits that hold the GIL over processes.

Dask's threads still schedule everything; one that has such a fit waits on a loky process, which
needs no ``__main__`` guard. Processes take a second to start, so short jobs never use them.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from pickle import PicklingError
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import Pipeline

from dasksemble._learners import FORESTS, library_of

_PATIENCE = 0.4  # seconds that fits may queue for the GIL before processes are started
_IDLE_SECONDS = 120
_QUICK_MODULES = (
    "sklearn.preprocessing._data",
    "sklearn.preprocessing._polynomial",
    "dasksemble.encoding",
)
_LARGE_CELLS = 2**16
_NATIVE_MODULES = ("sklearn.linear_model.", "sklearn.tree.", "sklearn.svm.", "sklearn.neighbors.")


def holds_gil(estimator: Any, cells: float) -> bool:
    """Whether a fit is likely to spend a good part of its time in Python."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
        quick = [step for step in steps if type(step).__module__ in _QUICK_MODULES]
        return any(holds_gil(step, cells) for step in steps if step not in quick)
    if type(estimator) is SelectFromModel:
        return holds_gil(estimator.estimator, cells)
    native = (
        type(estimator) in FORESTS
        or type(estimator).__module__.startswith(_NATIVE_MODULES)
        or library_of(estimator) in ("lightgbm", "xgboost", "catboost")
    )
    return not native or cells < _LARGE_CELLS


def is_possible() -> bool:
    return multiprocessing.parent_process() is None  # a pool's worker shares the cores already


class _Pool:
    """The processes, kept for the next fit until they have been idle for a while."""

    current: _Pool | None = None
    lock = threading.Lock()

    def __init__(self, size: int) -> None:
        # Our own executor: joblib resizes and shuts down the reusable one.
        self.executor = ProcessPoolExecutor(size, timeout=_IDLE_SECONDS, initializer=_prepare)
        self.size, self.started = size, self.executor.submit(int)
        self.last_used, self.born = time.monotonic(), time.time()
        self.place = os.getcwd(), list(sys.path)

    def is_stale(self) -> bool:
        """Whether the processes may hold other code than this one, as after a reload."""
        files = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
        installed = sys.prefix, sys.base_prefix
        own = (file for file in files if isinstance(file, str) and not file.startswith(installed))
        edited = any(os.path.exists(file) and os.path.getmtime(file) > self.born for file in own)
        return edited or self.place != (os.getcwd(), sys.path)

    @classmethod
    def warm(cls, size: int) -> _Pool | None:
        pool = cls.current
        usable = pool and pool.size == size and time.monotonic() - pool.last_used < _IDLE_SECONDS
        return pool if usable else None


class Lanes:
    """One fit at a time runs in this process until the pool is up; then all run there."""

    def __init__(self, size: int) -> None:
        self.size, self.waited = size, 0.0
        self._pool: _Pool | None = None
        self._here = threading.Lock()
        self._running: set[Future[Any]] = set()
        self._warned: dict[Any, Any] = {}

    def _started_pool(self) -> _Pool | None:
        with _Pool.lock:
            warm = _Pool.warm(self.size)
            if self._pool is None and self.waited >= (_PATIENCE / 8 if warm else _PATIENCE):
                reuse = warm and not warm.is_stale()
                self._pool = _Pool.current = warm if reuse else _Pool(self.size)
        return self._pool if self._pool and self._pool.started.done() else None

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        while not (pool := self._started_pool()):
            start = time.monotonic()
            free = self._here.acquire(timeout=0.02)
            self.waited += (time.monotonic() - start) / (self.size - 1)
            if free:
                try:
                    return function(*arguments)
                finally:
                    self._here.release()
        future = None
        try:
            self._running.add(future := pool.executor.submit(_with_warnings, function, *arguments))
            result, caught = future.result()
        except PicklingError:  # a learner that can't leave this process
            return function(*arguments)
        except BrokenProcessPool:
            _Pool.current = None
            raise
        finally:
            self._running.discard(future)
            pool.last_used = time.monotonic()
        for text, category, filename, line in caught:
            warnings.warn_explicit(text, category, filename, line, registry=self._warned)
        return result

    def close(self) -> None:
        """Stop any fits that an error or Ctrl-C has left running."""
        self.waited = -float("inf")
        if self._pool and self._running:
            _Pool.current = None
            self._pool.executor.shutdown(wait=False, kill_workers=True)


def _prepare() -> None:
    """Unpickling this function imports the package, which is what takes the time."""


def _with_warnings(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        result = function(*arguments)
    return result, [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
