"""Build the graph of a plan, and run it."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from sklearn import get_config

from dasksemble._core.filters import ALL_ROWS, RowFilter
from dasksemble._core.rows import Rows
from dasksemble._core.threads import Threads, limit_threads
from dasksemble._core.types import Features
from dasksemble._data.table import Table
from dasksemble._execution.cluster import Cutoff, WorkerDiedError, crash_error
from dasksemble._execution.graph import Graph, Key, refs
from dasksemble._execution.store import Store
from dasksemble._execution.user_code import classes_preserved
from dasksemble._graph.algorithm import Builder
from dasksemble._graph.dispatch import Dispatcher
from dasksemble._graph.memory import check_fit_memory, check_level_one_memory, fit_bytes
from dasksemble._graph.placement import placed
from dasksemble._graph.resume import Resume
from dasksemble._graph.row_tasks import open_row_tasks
from dasksemble._graph.time_limit import deadline_for_fits, skipped, time_limited
from dasksemble._learners.requests import FitResults, FitSettings, ImpreciseError
from dasksemble._planning.labels import Labels
from dasksemble._planning.plan import Fold, Plan
from dasksemble._stacking.results import EnsembleResults


@dataclass(frozen=True)
class Job:
    """A plan, with the rows that it is for and the checkpoint, if any, that it resumes from.

    Attributes
    ----------
    started : the time of the user's call, from which ``time_limit`` counts.
    """

    plan: Plan
    labels: Labels
    table: Table
    store: Store | None
    started: float

    @property
    def deadline(self) -> float | None:
        """That of the fits. An evaluation has the time of one ensemble for each outer fold."""
        plan, n_ensembles = self.plan, len(self.plan.folds)
        if plan.ensemble.time_limit is None:
            return None
        n_values = (
            plan.expected_level_one_rows * len(plan.models) * self.labels.census.outcome.width
        )
        seconds = plan.ensemble.time_limit * n_ensembles
        return deadline_for_fits(self.started, seconds, n_values * n_ensembles)


def run_fits(job: Job) -> EnsembleResults:
    """Fit every model, and bring the final ones and the level-one predictions to this process."""
    return _compute(job, partial(_whole_fit, job.plan))


def run_fits_beside[T](
    job: Job, select: Callable[[Rows], Rows], functions: Sequence[Callable[[Features], T]]
) -> tuple[EnsembleResults, np.ndarray, list[T]]:
    """`run_fits`, and a task for each function, on the rows of level one that `select` keeps.

    Also returns those rows' positions in the input, and the functions' results.
    """

    def build(builder: Builder) -> Task:
        row_tasks, graph = builder.row_tasks, builder.row_tasks.graph
        results = _whole_fit(job.plan, builder)
        tests = [TaskRef(row_tasks.test(fold.test)) for fold in job.plan.folds[ALL_ROWS]]
        pieces = [graph.add("sample_of_fold", select, rows) for rows in tests]
        sample = TaskRef(graph.add("level_one_sample", Rows.concat, refs(pieces)))
        positions = TaskRef(graph.add("sample_positions", _positions, sample))
        keys = [graph.add("earlier_models", _call, each, sample) for each in functions]
        return List(results, positions, refs(keys))

    return _compute(job, build)


def _whole_fit(plan: Plan, builder: Builder) -> Task:
    builder.request(plan, ALL_ROWS, tests=[], keep_models=True)
    builder.add_tasks(plan)
    return builder.results(plan, ALL_ROWS, tests=[])


def _positions(rows: Rows) -> np.ndarray:
    return rows.columns["row"]


def _call[T](function: Callable[[Features], T], rows: Rows) -> T:
    return function(rows.X)


def run_outer_folds[T](
    job: Job,
    folds: Sequence[Fold],
    finish: Callable[[EnsembleResults, RowFilter], T],
    keep_models: bool,
) -> list[T]:
    """Fit the plan once for each fold. A task then calls ``finish(results, the test rows)``."""

    def build(builder: Builder) -> Task:
        for fold in folds:
            builder.request(job.plan, fold.train, [fold.test], keep_models)
        builder.add_tasks(job.plan)
        keys = []
        for fold in folds:
            results = builder.results(job.plan, fold.train, [fold.test])
            keys.append(builder.row_tasks.graph.add("metalearner", finish, results, fold.test))
        return refs(keys)

    return _compute(job, build)


def _compute(job: Job, build: Callable[[Builder], Task]) -> Any:
    """The value of the task that `build` returns. That task itself runs in this process."""
    check_level_one_memory(job.plan, job.labels.census, job.table)
    try:
        return _build_and_run(job, build, use_chunk_moments=True)
    except ImpreciseError:  # the moments were not enough, so the rows have to move after all
        return _build_and_run(job, build, use_chunk_moments=False)


def _build_and_run(job: Job, build: Callable[[Builder], Task], use_chunk_moments: bool) -> Any:
    census = job.labels.census
    with open_row_tasks(job.table, job.labels) as row_tasks:
        # The settings hold the threads per task, which are known only once all tasks are.
        settings_key = row_tasks.graph.new_key("settings")
        dispatcher = Dispatcher(
            row_tasks,
            TaskRef(settings_key),
            use_chunk_moments=use_chunk_moments,
            batch_tiny_fits=job.store is None,  # a checkpoint resumes whole tasks
            learners_take_turns=job.deadline is not None,
        )
        last_task = build(Builder(dispatcher))

        slots, threads = _share_out(job, dispatcher)
        settings = FitSettings(census.outcome, census.schema.names, get_config(), threads)
        row_tasks.graph.define_constant(settings_key, settings)
        results = _run(job, dispatcher, row_tasks.finish(), last_task.dependencies, settings, slots)
    return last_task(results)  # a Dask task can be called with the results that it depends on


def _share_out(job: Job, dispatcher: Dispatcher) -> tuple[int, Threads]:
    """How many tasks run at a time, and with how many threads each."""
    scheduler, census = job.table.scheduler, job.labels.census
    slots = scheduler.slots
    if dispatcher.on_subsets:
        largest = max(dispatcher.on_subsets, key=lambda model: model.subset.n_rows)
        check_fit_memory(largest, census, job.table)
        slots = scheduler.slots_for(fit_bytes(largest, census))
    n_tasks = len(dispatcher.fit_tasks)
    if dispatcher.has_moment_tasks:  # that pass keeps every slot busy
        n_tasks = max(n_tasks, scheduler.slots)
    return slots, scheduler.threads_per_task(n_tasks, slots)


def _run(
    job: Job,
    dispatcher: Dispatcher,
    graph: Graph,
    wanted: Collection[Key],
    settings: FitSettings,
    slots: int,
) -> dict[Key, Any]:
    """The results of the `wanted` tasks, from the checkpoint or else from the scheduler."""
    scheduler, fit_tasks = job.table.scheduler, dispatcher.fit_tasks
    parameters = job.plan.ensemble.get_params(deep=False)
    stored: dict[Key, FitResults] = {}
    save = None
    if job.store is not None:
        resume = Resume(job.store, fit_tasks, job.labels, settings, job.plan.ensemble.time_limit)
        with classes_preserved(parameters):
            stored, save = resume.finished(), resume.save
        graph = graph | {key: DataNode(key, results) for key, results in stored.items()}

    general = {key: task for key, task in dispatcher.general_tasks.items() if key not in stored}
    deadline = job.deadline
    try:
        with (
            limit_threads(settings.threads.own),
            nullcontext() if scheduler.shares_memory else classes_preserved(parameters),
            placed(graph, general, job.labels.census, scheduler, deadline is not None) as graph,
        ):
            cutoff = None
            if deadline is not None:
                graph = time_limited(graph, job.plan, dispatcher, deadline, slots)
                cutoff = Cutoff(deadline, {key: skipped(task) for key, task in fit_tasks.items()})
            return stored | scheduler.run(
                graph,
                [key for key in wanted if key not in stored],
                stage="Fitting",
                watched=[key for key in fit_tasks if key not in stored],
                on_result=save,
                slots=slots,
                cutoff=cutoff,
            )
    except WorkerDiedError as error:
        if error.key not in fit_tasks:
            raise
        requests = fit_tasks[error.key].requests
        raise crash_error(request.learner_name for request in requests) from error
