"""Run the stages: inputs, census, plan, graph, metalearner."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.task_spec import DataNode

from dasksemble._core.threads import limit_threads
from dasksemble._data.collections import Key
from dasksemble._execution.checkpoint import Resume
from dasksemble._execution.scheduler import WorkerDiedError, crash_error
from dasksemble._execution.user_code import classes_preserved
from dasksemble._graph.algorithm import Builder
from dasksemble._graph.blocks import Blocks
from dasksemble._graph.dispatch import Dispatcher
from dasksemble._learners.kernels import ImpreciseError
from dasksemble._planning.planner import Planner, Scope
from dasksemble._stacking.level_one import combine, warn_of_dropped


def fit(ensemble: Any, X: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of the fitted ensemble."""
    planner = Planner(ensemble, X, arguments)
    plan = planner.plan(ensemble, Scope(planner.seed))

    def build(builder: Builder) -> list[Key]:
        builder.request(plan, (), [], keep=True)
        builder.emit(plan)
        return [builder.combine(plan, (), [], combine)]

    ((fitted, _),) = run(planner, build, finish_here=True)
    warn_of_dropped(fitted._fitted["errors"])
    parameters = ensemble.get_params(deep=False)
    return {name: value for name, value in vars(fitted).items() if name not in parameters}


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
        fits = Dispatcher(blocks, in_place)
        keys = build(Builder(blocks, fits))
        graph = blocks.finish()
        last = [graph.pop(key) for key in keys] if finish_here else []
        wanted = [key for task in last for key in task.dependencies] or keys
        parallel = max(len(fits.tasks), fits.moment_tasks)
        threads = fits.settings.threads = scheduler.share_out(parallel, fits.largest_task)
        results: dict[Key, Any] = {}
        save = None
        if planner.store:
            resume = Resume(
                planner.store,
                planner.layout,
                fits.settings.config,
                fits.tasks,
                "sample_weight" in planner.table.arguments,
            )
            with classes_preserved(planner.ensemble.get_params(deep=False)):
                results, save = resume.finished(), resume.save
            graph.update({key: DataNode(key, value) for key, value in results.items()})
        wanted, watched = (
            [key for key in each if key not in results] for each in (wanted, fits.tasks)
        )
        copied = None if scheduler.shares_memory else planner.ensemble.get_params(deep=False)
        try:
            with limit_threads(threads[0]), classes_preserved(copied):
                results |= scheduler.run(graph, wanted, "Fitting", watched, save)
        except WorkerDiedError as error:
            if error.key not in fits.tasks:
                raise
            raise crash_error(fit.learner for fit in fits.tasks[error.key][1]) from error
    return [task(results) for task in last] or [results[key] for key in keys]
