"""With no client, spread fits that hold the GIL over processes.

Dask's threads still schedule everything; one that has such a fit waits on a loky process, which
needs no ``__main__`` guard. Processes take a second to start, so short jobs never use them.
"""

from __future__ import annotations

import multiprocessing
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from sklearn.pipeline import Pipeline

from dasksemble._learners import FORESTS, library_of

_PATIENCE = 0.4  # seconds that fits may queue for the GIL before processes are started
_IDLE_SECONDS = 120
_LARGE_CELLS = 2**16
_NATIVE_MODULES = ("sklearn.linear_model.", "sklearn.tree.", "sklearn.svm.", "sklearn.neighbors.")


def holds_gil(estimator: Any, cells: float) -> bool:
    """Whether a fit is likely to spend a good part of its time in Python."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
        scalers = [s for s in steps if type(s).__module__ == "sklearn.preprocessing._data"]
        return any(holds_gil(step, cells) for step in steps if step not in scalers)
    native = (
        type(estimator) in FORESTS
        or type(estimator).__module__.startswith(_NATIVE_MODULES)
        or library_of(estimator) in ("lightgbm", "xgboost", "catboost")
    )
    return not native or cells < _LARGE_CELLS


def is_possible() -> bool:
    return multiprocessing.parent_process() is None  # a pool's worker shares the cores already


class Lanes:
    """One fit at a time runs in this process until the pool is up; then all run there."""

    _pool: Any = None
    _ready: Future[Any] | None = None
    _last_used = 0.0
    _pool_lock = threading.Lock()

    def __init__(self, size: int) -> None:
        self.size, self.waited = size, 0.0
        self._warned: dict[Any, Any] = {}
        self._here = threading.Lock()
        self._running: set[Future[Any]] = set()

    def _pool_is_up(self) -> bool:
        warm = time.monotonic() - Lanes._last_used < _IDLE_SECONDS
        if self.waited < (_PATIENCE / 8 if warm else _PATIENCE):
            return False
        from loky import get_reusable_executor

        with Lanes._pool_lock:
            pool = get_reusable_executor(self.size, timeout=_IDLE_SECONDS, initializer=_prepare)
            if pool is not Lanes._pool or not warm or Lanes._ready is None:
                Lanes._pool, Lanes._ready = pool, pool.submit(int)
            Lanes._last_used = time.monotonic()
            return Lanes._ready.done()

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        while not self._pool_is_up():
            start = time.monotonic()
            free = self._here.acquire(timeout=0.02)
            self.waited += (time.monotonic() - start) / (self.size - 1)
            if free:
                try:
                    return function(*arguments)
                finally:
                    self._here.release()
        future = Lanes._pool.submit(_with_warnings, function, *arguments)
        self._running.add(future)
        try:
            result, caught = future.result()
        finally:
            self._running.discard(future)
        for text, category, filename, line in caught:
            warnings.warn_explicit(text, category, filename, line, registry=self._warned)
        return result

    def close(self) -> None:
        """Stop any fits that an error or Ctrl-C has left running."""
        self.waited = -float("inf")
        if self._running:
            Lanes._last_used = 0.0
            Lanes._pool.shutdown(wait=False, kill_workers=True)


def _prepare() -> None:
    """Unpickling this function imports the package, which is what takes the time."""


def _with_warnings(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        result = function(*arguments)
    return result, [(str(w.message), w.category, w.filename, w.lineno) for w in caught]
