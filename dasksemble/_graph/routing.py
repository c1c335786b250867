"""With no client, choose whether the fits of a graph run on threads or in processes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from dask.task_spec import Task

from dasksemble._data.census import Census
from dasksemble._execution.graph import Graph, Key
from dasksemble._execution.processes import Lanes, holds_gil, is_possible
from dasksemble._execution.scheduler import Scheduler
from dasksemble._execution.user_code import is_library_only
from dasksemble._planning.plan import PlannedModel


@contextmanager
def routed(
    graph: Graph, fits: Mapping[Key, PlannedModel], census: Census, scheduler: Scheduler
) -> Iterator[Graph]:
    if not (scheduler.is_default and scheduler.slots > 1 and is_possible()):
        yield graph
        return
    lanes, graph = Lanes(scheduler.slots), dict(graph)
    is_library = cache(lambda model: is_library_only(model.learner))
    for key, model in fits.items():
        if holds_gil(model.learner, model.subset.n_rows * census.row_values) and is_library(model):
            graph[key] = Task(key, lanes, model.learner_name, graph[key].func, *graph[key].args)
    try:
        yield graph
    finally:
        lanes.close()
