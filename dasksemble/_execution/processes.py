"""With no client, spread fits that hold the GIL over processes.

Dask's threads still schedule everything; one that has such a fit waits on a loky process, which
needs no ``__main__`` guard. Processes take a second to start, so short jobs never use them. The
user's own code never goes there.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import Pipeline

from dasksemble._execution.cluster import crash_error
from dasksemble._execution.user_code import is_library_only
from dasksemble._learners.inspection import FORESTS, is_catboost, is_lightgbm_or_xgboost
from dasksemble.scaling import Scaled

_PATIENCE = 0.4  # seconds that fits may queue for the GIL before processes are started
_IDLE_SECONDS = 120
_QUICK_MODULES = (
    "sklearn.preprocessing._data",
    "sklearn.preprocessing._polynomial",
    "dasksemble.encoding",
)
_LARGE_CELLS = 2**16
_NATIVE_MODULES = ("sklearn.linear_model.", "sklearn.tree.", "sklearn.svm.", "sklearn.neighbors.")
_FIRST_PROCESS = os.getpid()


def holds_gil(estimator: Any, cells: float) -> bool:
    """Whether a fit is likely to spend a good part of its time in Python."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
        quick = [step for step in steps if type(step).__module__ in _QUICK_MODULES]
        return any(holds_gil(step, cells) for step in steps if step not in quick)
    if isinstance(estimator, SelectFromModel | Scaled):
        return holds_gil(estimator.estimator, cells)
    native = (
        type(estimator) in FORESTS
        or type(estimator).__module__.startswith(_NATIVE_MODULES)
        or is_lightgbm_or_xgboost(estimator)
        or is_catboost(estimator)
    )
    return not native or cells < _LARGE_CELLS


def is_possible() -> bool:
    """False in a pool's worker or a forked server, which shares the cores already."""
    return multiprocessing.parent_process() is None and os.getpid() == _FIRST_PROCESS


class _Pool:
    """The processes. One fit at a time uses them, and leaves them running for the next."""

    in_use = threading.Lock()
    current: _Pool | None = None  # the pool that the last fit left running

    def __init__(self, size: int) -> None:
        # Our own executor: joblib resizes and shuts down the reusable one.
        self.executor = ProcessPoolExecutor(
            size, timeout=_IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),)
        )
        self.size = size
        self.last_used = time.monotonic()
        self.started = self.executor.submit(int)

    @classmethod
    def is_warm(cls, size: int) -> bool:
        pool = cls.current
        if pool is None or pool.size != size:
            return False
        return time.monotonic() - pool.last_used < _IDLE_SECONDS

    @classmethod
    def take(cls, size: int) -> _Pool | None:
        """The running pool or a new one; None while another fit has it."""
        if not cls.in_use.acquire(blocking=False):
            return None
        pool = cls.current if cls.is_warm(size) else None
        cls.current = None
        try:
            if pool is not None:
                pool.started = pool.executor.submit(int)
        except BrokenProcessPool:  # a process was killed while it was idle
            pool = None
        return pool or cls(size)

    def is_ready(self) -> bool:
        return self.started.done() and self.started.exception() is None

    def give_back(self, stop: bool) -> None:
        if stop:
            self.executor.shutdown(wait=False, kill_workers=True)
        else:
            self.last_used = time.monotonic()
            _Pool.current = self
        _Pool.in_use.release()


class Lanes:
    """One fit at a time runs in this process until the pool is up; then all run there."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.waited = 0.0
        self._pool: _Pool | None = None
        self._closed = False
        self._state = threading.Lock()
        self._here = threading.Lock()
        self._running: dict[Future[Any], str] = {}  # the learner of each fit in the pool
        self._warned: dict[Any, Any] = {}

    def _ready_pool(self) -> _Pool | None:
        with self._state:
            patience = _PATIENCE / 8 if _Pool.is_warm(self.size) else _PATIENCE
            if self._pool is None and not self._closed and self.waited >= patience:
                self._pool = _Pool.take(self.size)
            return self._pool if self._pool and self._pool.is_ready() else None

    def __call__(self, learner: str, function: Callable[..., Any], *arguments: Any) -> Any:
        while not (pool := self._ready_pool()):
            start = time.monotonic()
            free = self._here.acquire(timeout=0.02)
            self.waited += (time.monotonic() - start) / (self.size - 1)
            if free:
                try:
                    return function(*arguments)
                finally:
                    self._here.release()
        if not is_library_only(arguments):  # rows and labels can hold the user's objects too
            return function(*arguments)
        try:
            future = pool.executor.submit(_with_warnings, os.getcwd(), function, *arguments)
            self._running[future] = learner
            result, caught = future.result()
        except BrokenProcessPool as error:
            raise crash_error([learner, *self._running.copy().values()]) from error
        del self._running[future]
        for text, category, filename, line in caught:
            warnings.warn_explicit(text, category, filename, line, registry=self._warned)
        return result

    def close(self) -> None:
        """Hand the pool on, or stop it if an error or Ctrl-C has left fits running."""
        with self._state:
            self._closed = True
            if self._pool:
                self._pool.give_back(stop=not all(fit.done() for fit in self._running.copy()))
                self._pool = None


def _serve(driver: int) -> None:
    """Prepare a process of the pool. Unpickling this has imported the package already."""

    def end_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process of a terminal
    if os.name == "posix":
        threading.Thread(target=end_with_driver, daemon=True).start()


def _with_warnings(
    folder: str, function: Callable[..., Any], *arguments: Any
) -> tuple[Any, list[Any]]:
    os.chdir(folder)  # a learner's parameters may hold relative paths
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        result = function(*arguments)
    return result, [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
