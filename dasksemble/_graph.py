"""The algorithm as a Dask graph: which model trains on which rows, and predicts which."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from dask.task_spec import TaskRef
from sklearn import get_config

from dasksemble import _limits, _processes, _tasks
from dasksemble._blocks import Blocks, refs
from dasksemble._collections import Key
from dasksemble._kernels import least_squares
from dasksemble._learners import routes_weights
from dasksemble._level_one import combine
from dasksemble._plan import Member, Plan
from dasksemble._rows import Rows, Where, both
from dasksemble._tasks import Fit, Settings

_MOMENT_CELLS = 2**23  # the most numbers in one task's moments
_KERNEL_CELLS = 2**13  # on less data than this, a kernel saves nothing
_SOLVES_PER_TASK = 48


class Builder:
    """Collects the fits that ensembles need, then adds each to the graph once.

    Parameters
    ----------
    in_place : whether least-squares learners may work from the chunks, with no row moving.
    """

    def __init__(self, blocks: Blocks, in_place: bool) -> None:
        self.blocks, self.in_place = blocks, in_place
        self.census = census = blocks.layout.census
        self.weighted = "sample_weight" in blocks.table.arguments
        self.settings = Settings(census.classes, census.schema.names, get_config())
        self.fit_tasks: dict[Key, tuple[Member, Sequence[Fit]]] = {}
        self.largest_task = 0.0
        self.lanes, scheduler = None, blocks.scheduler
        if scheduler.is_default and scheduler.slots > 1 and _processes.is_possible():
            self.lanes = _processes.Lanes(scheduler.slots)
            blocks.callback(self.lanes.close)
        self._fits: dict[int, dict[Where, Fit]] = defaultdict(dict)
        self._keys: dict[tuple[int, Where], Key] = {}
        self._constants: dict[int, TaskRef] = {}
        self._targets: dict[Where, Key] = {}

    def request(self, plan: Plan, within: Where, tests: Sequence[Where], keep: bool) -> None:
        """Subsemble on the rows `within`. Its final models predict `tests`, and may be kept."""
        for member in plan.members:
            # The fold model trains on its subset without fold v, and predicts fold v of all.
            for fold in plan.folds[within]:
                self._fit(plan, member, fold.train, fold.name).tests.append(fold.test)
            # The final model trains on the whole subset. With a holdout, it is the fold model.
            final = self._fit(plan, member, both(within, plan.final), None)
            final.tests.extend(tests)
            final.keep |= keep

    def _fit(self, plan: Plan, member: Member, train: Where, fold: str | None) -> Fit:
        fits = self._fits[id(member)]
        if train not in fits:
            subset, may_fail = member.subset, plan.template.on_error == "drop"
            names = member.name, member.learner, subset.label, fold
            fits[train] = Fit(
                *names, member.seed, train, plan.bounds, may_fail, within=subset.where
            )
        return fits[train]

    def emit(self, plan: Plan) -> None:
        """Add the tasks for everything that was requested of a plan."""
        by_column: dict[str | None, list[Member]] = defaultdict(list)
        for member in plan.members:
            for fit in self._fits[id(member)].values():
                fit.tests = list(dict.fromkeys(fit.tests))
            if member.nested:
                self._emit_nested(member, member.nested)
            else:
                by_column[member.subset.column].append(member)
        for column, members in by_column.items():
            if sizes := self._sizes_in_place(column, members):
                self._emit_in_place(members, sizes)
            else:
                for member in members:
                    self._check_memory(plan, member)
                    self._emit_on_subset(member)

    def combine(
        self,
        plan: Plan,
        within: Where,
        tests: Sequence[Where],
        finish: Callable[..., Any],
        *rest: Any,
    ) -> Key:
        """The task that fits the metalearner, then calls `finish` with the ensemble."""
        trains = [both(within, plan.final), *(fold.train for fold in plan.folds[within])]
        results = [self._keys.get((id(m), train)) for m in plan.members for train in trains]
        filters = [*(fold.test for fold in plan.folds[within]), *tests]
        rows = [self._targets_of(where, plan.template.passthrough) for where in filters]
        inputs = refs([key for key in dict.fromkeys(results) if key]), filters, refs(rows)
        shared = self._shared("plan", plan), self._shared("settings", self.settings)
        schema = self.census.schema
        return self.blocks.add(
            "metalearner", combine, *shared, schema, within, *inputs, finish, *rest
        )

    def _targets_of(self, where: Where, features: bool) -> Key:
        key = self.blocks.test(where)
        if not features and where not in self._targets:
            self._targets[where] = self.blocks.add("level_one_targets", Rows.targets, TaskRef(key))
        return key if features else self._targets[where]

    def _shared(self, group: str, value: Any) -> TaskRef:
        """A value that enters the graph once, however many tasks use it."""
        if id(value) not in self._constants:
            self._constants[id(value)] = TaskRef(self.blocks.constant(group, value))
        return self._constants[id(value)]

    def _emit_nested(self, member: Member, plan: Plan) -> None:
        fits = self._fits[id(member)].values()
        for fit in fits:
            self.request(plan, fit.train, fit.tests, fit.keep)
        self.emit(plan)
        for fit in fits:
            key = self.combine(plan, fit.train, fit.tests, _tasks.as_learner, fit)
            self._keys[id(member), fit.train] = key

    def _add(
        self,
        function: Callable[..., Any],
        members: Sequence[Member],
        fits: Sequence[Fit],
        source: Key,
        *rest: Any,
    ) -> None:
        member = members[0]
        filters = list(dict.fromkeys(where for fit in fits for where in fit.tests))
        stage = "fit" if len(fits) > 1 else "fold_fit" if fits[0].fold else "final_fit"
        call: list[Any] = [_tasks.with_tests]
        cells = member.subset.rows * self.census.row_cells
        general = function is _tasks.fit_and_predict
        if self.lanes and general and _processes.holds_gil(member.estimator, cells):
            call.insert(0, self.lanes)
        key = self.blocks.add(
            f"{stage}:{member.learner}",
            *call,
            function,
            self._shared("learner", member.estimator),
            fits,
            TaskRef(source),
            filters,
            refs([self.blocks.test(where) for where in filters]),
            self._shared("settings", self.settings),
            *rest,
        )
        self.fit_tasks[key] = member, fits
        ids = {m.name: id(m) for m in members}
        self._keys.update({(ids[fit.model], fit.train): key for fit in fits})

    def _emit_on_subset(self, member: Member) -> None:
        fits = list(self._fits[id(member)].values())
        subset = self.blocks.subset(member.subset.column, member.subset.codes)
        sizes = self._block_sizes(fits)
        if self._has_moments(member) and self._moment_cells(sizes) <= _MOMENT_CELLS:
            self._add(_tasks.fit_least_squares, [member], fits, subset, sizes)
        else:
            for fit in fits:
                self._add(_tasks.fit_and_predict, [member], [fit], subset)

    def _block_sizes(self, fits: Sequence[Fit]) -> dict[str, int]:
        columns = sorted({column for fit in fits for column, _ in fit.train})
        return {column: self.blocks.layout.size(column) for column in columns}

    def _moment_cells(self, sizes: dict[str, int]) -> int:
        return math.prod(sizes.values()) * ((self.census.schema.width or 0) + 1) ** 2

    def _has_moments(self, member: Member) -> bool:
        width, estimator = self.census.schema.width or 0, member.estimator
        return (
            self.census.is_numeric
            and self.census.n * width >= _KERNEL_CELLS
            and member.subset.rows >= 4 * width
            and least_squares.supports(estimator)
            and not (least_squares.has_scaler(estimator) and routes_weights(estimator))
        )

    def _sizes_in_place(self, column: str | None, members: Sequence[Member]) -> dict[str, int]:
        """The label columns to take moments by, if no learner needs these subsets as rows."""
        if not (self.in_place and column != "partition" and all(map(self._has_moments, members))):
            return {}
        sizes = {column: self.blocks.layout.size(column)} if column else {}
        sizes |= self._block_sizes(list(self._fits[id(members[0])].values()))
        rows_per_block = self.census.n / self.blocks.chunk_count / math.prod(sizes.values())
        return sizes if self._moment_cells(sizes) <= _MOMENT_CELLS and rows_per_block >= 8 else {}

    def _emit_in_place(self, members: Sequence[Member], sizes: dict[str, int]) -> None:
        add = self.blocks.add
        kinds = _tasks.moment_kinds([member.estimator for member in members], self.weighted)
        keys = [
            add("moments", _tasks.block_moments, TaskRef(k), sizes, kinds)
            for k in self.blocks.chunks
        ]
        while len(keys) > 1:
            groups = [keys[i : i + 4] for i in range(0, len(keys), 4)]
            keys = [add("merge_moments", _tasks.merge_moments, refs(group)) for group in groups]
        by_learner = defaultdict(list)
        for member in members:
            by_learner[member.learner].append(member)
        for group in by_learner.values():
            step = max(_SOLVES_PER_TASK // len(self._fits[id(group[0])]), 1)
            for batch in (group[i : i + step] for i in range(0, len(group), step)):
                fits = [fit for member in batch for fit in self._fits[id(member)].values()]
                self._add(_tasks.fit_from_moments, batch, fits, keys[0], sizes)

    def _check_memory(self, plan: Plan, member: Member) -> None:
        """Refuse a fit whose rows would not fit in the memory of the process that runs it."""
        census, scheduler = self.census, self.blocks.scheduler
        data = member.subset.rows * census.row_bytes
        need = _limits.FIT_COPIES * data
        in_memory = self.blocks.table.memory is not None and scheduler.shares_memory
        if need <= self.largest_task or (need < 2**27 and scheduler.client is None):
            return
        self.largest_task = need
        if need - data * in_memory <= (memory := scheduler.memory()):
            return
        fitting = math.ceil(_limits.FIT_COPIES * census.n * census.row_bytes / memory * 1.25)
        fix = f"Set subsets={fitting} or more"
        if not hasattr(plan.template, "subsets"):
            kind = "Classifier" if self.settings.n_classes else "Regressor"
            fix = f"Replace this full fit with Subsemble{kind}(learner, subsets={fitting})"
        raise MemoryError(
            f"{member.name!r} would train on {_limits.size(data)} and need about "
            f"{_limits.size(need)}, but a worker has {_limits.size(memory)}. {fix}, or give "
            "the workers more memory."
        )
