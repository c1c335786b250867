"""Keep the threads of BLAS, OpenMP and nested ensembles from multiplying with Dask's."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_state = threading.local()
_lock = threading.Lock()
_holders = 0
_original: dict[str, tuple[Any, int]] = {}


@contextmanager
def inside_task() -> Iterator[None]:
    """An ensemble that is fitted or asked to predict in here stays on the calling thread."""
    before, _state.inside = is_inside_task(), True
    try:
        yield
    finally:
        _state.inside = before


def is_inside_task() -> bool:
    return getattr(_state, "inside", False)


@lru_cache(maxsize=1)
def _pools(_modules_loaded: int) -> tuple[list[Any], list[Any]]:
    """The BLAS and OpenMP libraries. The search is slow, so it repeats only after an import."""
    found = ThreadpoolController().lib_controllers
    return [p for p in found if p.user_api == "blas"], [p for p in found if p.user_api == "openmp"]


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """OpenMP's limit belongs to the calling thread. BLAS's belongs to the process, so the
    first thread to enter sets it and the last to leave restores it."""
    global _holders
    with _lock:
        blas, openmp = _pools(len(sys.modules))
        # Read these first: a BLAS built on OpenMP changes them too.
        before = [(pool, pool.num_threads) for pool in openmp]
        _holders += 1
        for pool in blas:
            if pool.filepath not in _original:
                _original[pool.filepath] = pool, pool.num_threads
                pool.set_num_threads(threads)
    for pool in openmp:
        pool.set_num_threads(threads)
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            while _original and not _holders:
                pool, count = _original.popitem()[1]
                pool.set_num_threads(count)
        for pool, count in before:
            pool.set_num_threads(count)
