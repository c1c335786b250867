"""Turn fits into tasks, each by the cheapest route that gives the learner's own result."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.task_spec import TaskRef
from dask.tokenize import tokenize
from sklearn import get_config
from sklearn.pipeline import Pipeline

from dasksemble._core import limits
from dasksemble._core.filters import RowFilter
from dasksemble._data.collections import Key
from dasksemble._execution import processes
from dasksemble._execution.user_code import is_library_only
from dasksemble._graph import kernel_tasks, tasks
from dasksemble._graph.blocks import Blocks, refs
from dasksemble._graph.tasks import Fit, Settings
from dasksemble._learners.inspect import fresh, is_frozen, routes_weights
from dasksemble._learners.kernels import least_squares, logistic
from dasksemble._learners.kernels.linear import split_scaler
from dasksemble._learners.kernels.parameters import changes_only
from dasksemble._planning.plan import Member

_MOMENT_CELLS = 2**23  # the most numbers in one task's moments
_LEAST_SQUARES_CELLS = 2**13  # on less data than this, the kernel saves nothing
_LOGISTIC_CELLS = 2**16  # the same, in one subset
_TINY_CELLS = 2**13
_SOLVES_PER_TASK = 64

Work = Mapping[Member, Sequence[Fit]]


class Dispatcher:
    """Adds the fit tasks to a graph.

    Parameters
    ----------
    in_place : whether least-squares learners may work from the chunks, with no row moving.

    Attributes
    ----------
    keys : the task that holds the result of each member and training set.
    tasks : the learner and the fits of each task.
    largest_task : the most bytes that a task is expected to need.
    """

    def __init__(self, blocks: Blocks, in_place: bool) -> None:
        self.blocks, self.in_place = blocks, in_place
        self.census = census = blocks.layout.census
        self.width = census.schema.width or 0
        self.settings = Settings(census.classes, census.schema.names, get_config())
        self.keys: dict[tuple[Member, RowFilter], Key] = {}
        self.tasks: dict[Key, tuple[Any, Sequence[Fit]]] = {}
        self.largest_task, self.moment_tasks = 0.0, 0
        self._batches = not census.has_digest  # a checkpoint stores fits one by one
        self._is_library_only: dict[int, bool] = {}
        self._lanes, scheduler = None, blocks.scheduler
        if scheduler.is_default and scheduler.slots > 1 and processes.is_possible():
            self._lanes = processes.Lanes(scheduler.slots)
            blocks.callback(self._lanes.close)

    def add(self, work: Work, subsemble: bool) -> None:
        by_column: dict[str | None, dict[Member, Sequence[Fit]]] = defaultdict(dict)
        for member, fits in work.items():
            by_column[member.subset.column][member] = fits
        for column, group in by_column.items():
            if sizes := self._sizes_in_place(column, group):
                self._add_in_place(group, sizes)
                continue
            general = {}
            for member, fits in group.items():
                self._check_memory(member, subsemble)
                if kernel := self._kernel(member, fits):
                    self._add(kernel, {member: fits}, self._subset(member), self._block_sizes(fits))
                else:
                    general[member] = fits
            self._add_general(general)

    def _subset(self, member: Member) -> Key:
        return self.blocks.subset(member.subset.column, member.subset.codes)

    def _task(
        self,
        stage: str,
        function: Callable[..., Any],
        member: Member,
        fits: Sequence[Fit],
        source: Key,
        filters: Sequence[RowFilter],
        *rest: Any,
    ) -> Key:
        """A task that calls ``function(learner, fits, source, test rows, settings, *rest)``."""
        blocks = self.blocks
        call: list[Any] = [tasks.with_tests, function]
        cells = member.subset.rows * self.census.row_cells
        general = function.__module__ == tasks.__name__
        if general and self._leaves_process(member, cells):
            call[:0] = self._lanes, member.learner
        learner = blocks.shared("learner", member.estimator)
        tests = filters, refs([blocks.test(where) for where in filters])
        settings = blocks.shared("settings", self.settings)
        name = f"{stage}:{member.learner}"
        return blocks.add(name, *call, learner, fits, TaskRef(source), *tests, settings, *rest)

    def _leaves_process(self, member: Member, cells: float) -> bool:
        if not (self._lanes and processes.holds_gil(member.estimator, cells)):
            return False
        if (learner := id(member.estimator)) not in self._is_library_only:
            self._is_library_only[learner] = is_library_only(member.estimator)
        return self._is_library_only[learner]

    def _add(self, function: Callable[..., Any], work: Work, source: Key, *rest: Any) -> None:
        member, fits = next(iter(work)), [fit for fits in work.values() for fit in fits]
        stage = "fit" if len(fits) > 1 else "fold" if fits[0].fold else "final"
        filters = [] if function is tasks.fit_after_prefix else _filters(fits)
        key = self._task(stage, function, member, fits, source, filters, *rest)
        self.tasks[key] = member.estimator, fits
        self.keys.update({(m, fit.train): key for m, fits in work.items() for fit in fits})

    def _add_general(self, work: Work) -> None:
        """One task per fit, unless fits are tiny. Pipelines that begin alike share that part."""
        prefixes = _shared_prefixes({m.learner: m.estimator for m in work}, self.settings.n_classes)
        sharing: dict[Any, list[tuple[Member, Fit]]] = defaultdict(list)
        for member, fits in work.items():
            if prefix := prefixes.get(member.learner):
                for fit in fits:
                    sharing[prefix, member.subset, fit.train].append((member, fit))
                continue
            tiny = member.subset.rows * self.census.row_cells < _TINY_CELLS and self._batches
            n_tasks = min(len(fits), self.blocks.scheduler.slots) if tiny else len(fits)
            for i in range(n_tasks):
                self._add(tasks.fit_and_predict, {member: fits[i::n_tasks]}, self._subset(member))
        for (prefix, *_), pairs in sharing.items():
            (member, fit), filters = pairs[0], _filters([fit for _, fit in pairs])
            source = self._subset(member)
            key = self._task(
                "prefix", tasks.fit_prefix, member, [fit], source, filters, len(prefix)
            )
            for member, fit in pairs:
                self._add(tasks.fit_after_prefix, {member: [fit]}, key)

    def _block_sizes(self, fits: Sequence[Fit]) -> dict[str, int]:
        columns = sorted({column for fit in fits for column, _ in fit.train})
        return {column: self.blocks.layout.size(column) for column in columns}

    def _moments_fit(self, sizes: dict[str, int]) -> bool:
        return math.prod(sizes.values()) * (self.width + 1) ** 2 <= _MOMENT_CELLS

    def _is_linear(self, member: Member, supports: Callable[[Any], bool]) -> bool:
        scaler, model = split_scaler(member.estimator)
        return (
            self.census.is_numeric
            and member.subset.rows >= 4 * self.width
            and supports(model)
            and not (scaler and routes_weights(member.estimator))
        )

    def _has_moments(self, member: Member) -> bool:
        large = self.census.n * self.width >= _LEAST_SQUARES_CELLS
        return large and self._is_linear(member, least_squares.supports)

    def _kernel(self, member: Member, fits: Sequence[Fit]) -> Callable[..., Any] | None:
        if self._has_moments(member):
            kernel = kernel_tasks.fit_least_squares
        elif (
            self.settings.n_classes == 2
            and member.subset.rows * self.width >= _LOGISTIC_CELLS
            and self.width <= 30 * len(fits)  # a Hessian must cost less than the fits it replaces
            and len(fits) > 2
            and self._is_linear(member, logistic.supports)
        ):
            kernel = kernel_tasks.fit_logistic
        else:
            return None
        return kernel if self._moments_fit(self._block_sizes(fits)) else None

    def _sizes_in_place(self, column: str | None, work: Work) -> dict[str, int]:
        """The label columns to take moments by, if no learner needs these subsets as rows."""
        if not (self.in_place and column != "partition" and all(map(self._has_moments, work))):
            return {}
        sizes = {column: self.blocks.layout.size(column)} if column else {}
        sizes |= self._block_sizes(next(iter(work.values())))
        rows_per_block = self.census.n / self.blocks.chunk_count / math.prod(sizes.values())
        return sizes if self._moments_fit(sizes) and rows_per_block >= 8 else {}

    def _add_in_place(self, work: Work, sizes: dict[str, int]) -> None:
        add, weighted = self.blocks.add, "sample_weight" in self.blocks.table.arguments
        kinds = kernel_tasks.moment_kinds([member.estimator for member in work], weighted)
        chunks = map(TaskRef, self.blocks.chunks)
        keys = [add("moments", kernel_tasks.block_moments, rows, sizes, kinds) for rows in chunks]
        self.moment_tasks = self.blocks.scheduler.slots  # one pass keeps every slot busy
        while len(keys) > 1:
            groups = [keys[i : i + 4] for i in range(0, len(keys), 4)]
            keys = [add("merge_moments", kernel_tasks.merge_moments, refs(g)) for g in groups]
        # A task gets the models of one fold, which then predict its rows in one matrix product.
        by_fold: dict[Any, list[tuple[Member, Fit]]] = defaultdict(list)
        for member, fits in work.items():
            for fit in fits:
                by_fold[member.learner, () if self.blocks.is_small else fit.train].append(
                    (member, fit)
                )
        for pairs in by_fold.values():
            for start in range(0, len(pairs), _SOLVES_PER_TASK):
                batch = defaultdict(list)
                for member, fit in pairs[start : start + _SOLVES_PER_TASK]:
                    batch[member].append(fit)
                self._add(kernel_tasks.fit_from_moments, batch, keys[0], sizes)

    def _check_memory(self, member: Member, subsemble: bool) -> None:
        """Refuse a fit whose rows would not fit in the memory of the process that runs it."""
        census, scheduler = self.census, self.blocks.scheduler
        data = member.subset.rows * census.row_bytes
        need = limits.FIT_COPIES * data
        in_memory = self.blocks.table.memory is not None and scheduler.shares_memory
        if need <= self.largest_task or (need < 2**28 and scheduler.client is None):
            return
        self.largest_task = need
        if need - data * in_memory <= (memory := scheduler.memory()):
            return
        fitting = math.ceil(limits.FIT_COPIES * census.n * census.row_bytes / memory * 1.25)
        fix = f"Set subsets={fitting} or more"
        if not subsemble:
            kind = "Classifier" if self.settings.n_classes else "Regressor"
            fix = f"Replace this full fit with Subsemble{kind}(learner, subsets={fitting})"
        raise MemoryError(
            f"{member.name!r} would train on {limits.size(data)} and need about "
            f"{limits.size(need)}, but a worker has {limits.size(memory)}. {fix}, or give "
            "the workers more memory."
        )


def _filters(fits: Sequence[Fit]) -> list[RowFilter]:
    return list(dict.fromkeys(where for fit in fits for where in fit.tests))


def _shared_prefixes(learners: Mapping[str, Any], classify: int) -> dict[str, tuple[str, ...]]:
    """For each pipeline, the tokens of the first steps that it has in common with another."""
    pipelines = {
        name: learner
        for name, learner in learners.items()
        if type(learner) is Pipeline
        and not (routes_weights(learner) or is_frozen(learner))
        and changes_only(learner, "steps memory verbose")
        and (not classify or hasattr(learner, "predict_proba"))  # calibration refits it all
    }
    if len(pipelines) < 2:
        return {}
    steps = {
        name: tuple(
            tokenize(key, s if isinstance(s, str | None) else fresh(s)) for key, s in p.steps[:-1]
        )
        for name, p in pipelines.items()
    }
    starts = {
        name: [tokens[:k] for k in range(len(tokens), 0, -1)] for name, tokens in steps.items()
    }
    users = Counter(start for own in starts.values() for start in own)
    return {name: next((s for s in own if users[s] > 1), ()) for name, own in starts.items()}
