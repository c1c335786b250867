"""Run the stages: inputs, census, plan, graph, metalearner."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef
from sklearn import get_config

from dasksemble._core.state import FittedState
from dasksemble._core.threads import Threads, limit_threads
from dasksemble._execution.graph import Key
from dasksemble._execution.processes import Lanes, holds_gil, is_possible
from dasksemble._execution.scheduler import WorkerDiedError, crash_error
from dasksemble._execution.user_code import classes_preserved, is_library_only
from dasksemble._graph.algorithm import Builder
from dasksemble._graph.blocks import Blocks
from dasksemble._graph.dispatch import Dispatcher
from dasksemble._graph.memory import check_fit_memory, fit_bytes
from dasksemble._graph.resume import Resume
from dasksemble._learners.requests import FitSettings, ImpreciseError
from dasksemble._planning.planner import Planner, Scope
from dasksemble._stacking.stack import fit_stack


def fit(ensemble: Any, X: Any, arguments: Mapping[str, Any]) -> FittedState:
    """The attributes of the fitted ensemble."""
    planner = Planner(ensemble, X, arguments)
    plan = planner.plan(ensemble, Scope(planner.seed))

    def build(builder: Builder) -> list[Key]:
        builder.request(plan, (), [], keep=True)
        builder.emit(plan)
        return [builder.combine(plan, (), [], fit_stack)]

    (state,) = run(planner, build, finish_here=True)
    warn_of_dropped(state.errors)
    return state


def warn_of_dropped(errors: Sequence[str]) -> None:
    for error in dict.fromkeys(errors):
        warnings.warn(f"{error}\nThe ensemble goes on without that model.", stacklevel=4)


def run(
    planner: Planner, build: Callable[[Builder], Sequence[Key]], finish_here: bool
) -> list[Any]:
    """Compute the keys that `build` returns; with `finish_here`, their last step right here."""
    try:
        return _run(planner, build, finish_here, in_place=True)
    except ImpreciseError:
        pass  # the moments were not enough, so the rows have to move after all
    return _run(planner, build, finish_here, in_place=False)


def _run(
    planner: Planner, build: Callable[[Builder], Sequence[Key]], finish_here: bool, in_place: bool
) -> list[Any]:
    scheduler = planner.table.scheduler
    with Blocks(planner.table, planner.layout) as blocks:
        census, settings_key = planner.census, blocks.graph.new_key("settings")
        fits = Dispatcher(blocks, TaskRef(settings_key), in_place, not planner.store)
        keys = build(Builder(blocks, fits))
        graph = blocks.finish()
        largest_task = 0.0
        if fits.on_subsets:
            largest = max(fits.on_subsets, key=lambda model: model.subset.n_rows)
            check_fit_memory(largest, census, planner.table)
            largest_task = fit_bytes(largest, census)
        parallel = max(len(fits.fit_tasks), scheduler.slots if fits.has_moment_tasks else 0)
        threads = Threads(*scheduler.share_out(parallel, largest_task * (largest_task > 2**28)))
        settings = FitSettings(census.outcome, census.schema.names, get_config(), threads)
        blocks.graph.define_constant(settings_key, settings)
        if scheduler.is_default and scheduler.slots > 1 and is_possible():
            lanes = Lanes(scheduler.slots)
            blocks.callback(lanes.close)
            is_library = cache(lambda model: is_library_only(model.learner))
            for key, model in fits.general_tasks.items():
                if holds_gil(model.learner, model.subset.n_rows * census.row_values) and is_library(
                    model
                ):
                    graph[key] = Task(
                        key, lanes, model.learner_name, graph[key].func, *graph[key].args
                    )
        last = [graph.pop(key) for key in keys] if finish_here else []
        wanted = [key for task in last for key in task.dependencies] or keys
        results: dict[Key, Any] = {}
        save = None
        if planner.store:
            resume = Resume(planner.store, fits.fit_tasks, census, planner.layout, settings)
            with classes_preserved(planner.ensemble.get_params(deep=False)):
                results, save = resume.finished(), resume.save
            graph.update({key: DataNode(key, value) for key, value in results.items()})
        wanted, watched = (
            [key for key in each if key not in results] for each in (wanted, fits.fit_tasks)
        )
        copied = None if scheduler.shares_memory else planner.ensemble.get_params(deep=False)
        try:
            with limit_threads(threads[0]), classes_preserved(copied):
                results |= scheduler.run(graph, wanted, "Fitting", watched, save)
        except WorkerDiedError as error:
            if error.key not in fits.fit_tasks:
                raise
            raise crash_error(fit.learner_name for fit in fits.fit_tasks[error.key][1]) from error
    return [task(results) for task in last] or [results[key] for key in keys]
