"""Run a graph on whichever Dask scheduler is active, and report results as they arrive."""

from __future__ import annotations

import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.local import get_sync
from dask.optimization import cull
from dask.system import CPU_COUNT

from dasksemble._core.threads import allowed_threads, is_inside_task
from dasksemble._data.collections import Annotations, annotated
from dasksemble._execution.graph import Graph, Key

_WAITING = "dasksemble: {}; waiting for one."


class WorkerDiedError(RuntimeError):
    """The process that ran a task died. `key` is that task."""

    key: Key = None


def crash_error(learners: Iterable[str]) -> WorkerDiedError:
    names = " or ".join(sorted(set(map(repr, learners))))
    return WorkerDiedError(
        f"A worker process died while it fitted the learner {names}. Either it ran out of "
        "memory, which more subsets or more memory would cure, or that learner crashed."
    )


def run_on_threads(graph: Graph, keys: list[Key], threads: int, callbacks: list[Any]) -> list[Any]:
    """Dask's threaded scheduler, but not on its standing threads, which a fork leaves dead."""
    own = ThreadPoolExecutor(threads, thread_name_prefix="dasksemble")
    try:
        pool = dask.config.get("pool", None) or own
        return list(dask.threaded.get(graph, keys, pool=pool, callbacks=callbacks))
    finally:
        own.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _watching_workers(client: Any) -> Iterator[None]:
    """Say so when the last worker leaves, since Dask then waits in silence."""
    finished = threading.Event()

    def watch() -> None:
        had_workers = True
        while not finished.wait(2) and client.status == "running":
            with suppress(OSError, RuntimeError):  # the client may be closing
                has_workers = bool(client.nthreads())
                if had_workers and not has_workers:
                    message = _WAITING.format("all workers have left the cluster")
                    print(message, file=sys.stderr, flush=True)
                had_workers = has_workers

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _on_worker() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        sys.modules["distributed"].get_worker()
    except ValueError:
        return False
    return True


def local_cores() -> int:
    """The threads that work on this machine may use."""
    if is_inside_task() or _on_worker():
        return 1
    return dask.config.get("num_workers", None) or CPU_COUNT


class Scheduler:
    """The active scheduler.

    Attributes
    ----------
    client : the distributed client, if there is one.
    is_default : whether the user has chosen no scheduler, which leaves the choice to us.
    shares_memory : whether tasks run in this process.
    slots : the number of tasks that run at a time.
    annotations : those of the input's tasks, such as the workers that may run them.
    """

    def __init__(self, verbose: bool | str = False) -> None:
        self.verbose = False if is_inside_task() else verbose
        get = None
        if is_inside_task() or _on_worker():
            get = get_sync  # waiting for the cluster from one of its slots can deadlock
        elif "distributed" in sys.modules or dask.config.get("scheduler", None):
            get = get_scheduler()
        self.is_default = get is None
        self.get = get or dask.threaded.get
        self.client = getattr(get, "__self__", None)
        self.shares_memory = self.get in (dask.threaded.get, get_sync)
        self.slots = 1 if get is get_sync else local_cores()
        self.cores = local_cores()
        self.annotations: Annotations = {}
        self._workers: list[dict[str, Any]] = []
        if self.client is not None:
            self._workers = self._wait_for_workers(self.client)
            self.slots = sum(worker["nthreads"] for worker in self._workers)
            self.cores = min(worker["nthreads"] for worker in self._workers)

    @staticmethod
    def _wait_for_workers(client: Any) -> list[dict[str, Any]]:
        demand = None
        while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
            if demand is None:
                message = _WAITING.format("the cluster has no workers yet")
                print(message, file=sys.stderr, flush=True)
                demand = client.submit(int, pure=False)  # wakes an adaptive cluster
            time.sleep(0.2)
        return list(workers.values())

    def memory(self) -> float:
        """The bytes that one task can count on."""
        if self.client is not None:
            return min(worker["memory_limit"] or float("inf") for worker in self._workers)
        from distributed.system import MEMORY_LIMIT

        return MEMORY_LIMIT

    def share_out(self, tasks: int, task_bytes: float) -> tuple[int, int]:
        """Fit the slots to the memory. Returns the threads that a task has to itself, and those
        that it may use if they wait idly when there is no core for them."""
        if self.client is None and task_bytes:
            self.slots = max(min(self.slots, int(self.memory() / task_bytes)), 1)
        if self.client is not None:
            own = self.cores // math.ceil(min(tasks, self.slots) / len(self._workers))
        else:
            own = self.cores // min(tasks, self.slots)
        own = max(own, 1)
        shared = self.cores if tasks <= 4 * self.slots else own
        if self.client is not None:
            return own, shared
        return allowed_threads(own), allowed_threads(shared)

    def run(
        self,
        graph: Graph,
        keys: Sequence[Key],
        stage: str | None = None,
        watched: Sequence[Key] | None = None,
        on_result: Callable[[Key, Any], None] | None = None,
    ) -> dict[Key, Any]:
        """Compute `keys`. The `watched` keys advance the progress bar and go to `on_result`."""
        graph = cull(graph, list(keys))[0]
        pending = {key for key in (keys if watched is None else watched) if key in graph}
        with self._progress(stage, len(pending)) as advance:

            def arrived(key: Key, result: Any, *_: Any) -> None:
                if key in pending:
                    if on_result:
                        on_result(key, result)
                    advance()

            if self.client is not None:
                wanted = pending if on_result else set()
                with _watching_workers(self.client):
                    return self._run_on_cluster(self.client, graph, keys, pending, wanted, arrived)
            callbacks = [(None, None, None, arrived, None), *Callback.active]
            if self.get is dask.threaded.get:
                results = run_on_threads(graph, list(keys), self.slots, callbacks)
            else:
                results = self.get(graph, list(keys), callbacks=callbacks)
            return dict(zip(keys, results, strict=True))

    def _run_on_cluster(
        self,
        client: Any,
        graph: Graph,
        keys: Sequence[Key],
        watched: set[Key],
        wanted: set[Key],
        arrived: Callable[[Key, Any], None],
    ) -> dict[Key, Any]:
        from distributed import KilledWorker, as_completed

        results, kept = {}, set(keys)
        with warnings.catch_warnings():
            # In-memory data travels in the graph on purpose: scattered data dies with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.get(
                annotated(graph, self.annotations), list(kept | watched), sync=False
            )
        try:
            for batch in as_completed(futures, loop=client.loop).batches():
                fetch = [
                    f for f in batch if f.key in kept or f.key in wanted or f.status == "error"
                ]
                values = dict(zip([f.key for f in fetch], client.gather(fetch), strict=True))
                for future in batch:
                    arrived(future.key, values.get(future.key))
                    # The dashboard counts only the finished tasks that are held. But a stored
                    # result is let go, so that the loss of its worker costs nothing.
                    if future.key in wanted:
                        future.release()
                results.update({key: values[key] for key in values.keys() & kept})
        except KilledWorker as error:
            died = WorkerDiedError(
                f"Workers kept dying while they ran the task {error.task!r}. They may need more "
                "memory, or smaller chunks."
            )
            died.key = error.task
            raise died from error
        finally:
            for future in futures:
                future.release()
        return results

    @contextmanager
    def _progress(self, stage: str | None, total: int) -> Iterator[Callable[[], Any]]:
        in_notebook = "ipykernel" in sys.modules
        watching = in_notebook or (sys.stderr.isatty() and sys.stdout.isatty())
        automatic = self.verbose == "auto"
        if stage is None or not self.verbose or (automatic and not watching):
            yield lambda: None
            return
        from tqdm import tqdm

        # The text bar redraws in notebooks too, and needs no widgets.
        options = {"desc": stage, "unit": "task", "smoothing": 0.05, "delay": 2 * automatic}
        with tqdm(total=total, file=sys.stdout if in_notebook else None, **options) as bar:
            yield bar.update
