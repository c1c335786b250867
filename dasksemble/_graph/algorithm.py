"""The algorithm as a Dask graph: which model trains on which rows, and predicts which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dask.task_spec import Task

from dasksemble._core.filters import RowFilter, all_of
from dasksemble._execution.graph import Key, refs, refs_by_name
from dasksemble._graph.blocks import Blocks
from dasksemble._graph.dispatch import Dispatcher
from dasksemble._learners.requests import FitRequest
from dasksemble._planning.plan import Plan, PlannedModel
from dasksemble._stacking.results import EnsembleResults
from dasksemble._stacking.stack import stack_as_learner


class Builder:
    """Collects the fits that ensembles need, so that each enters the graph once."""

    def __init__(self, blocks: Blocks, dispatcher: Dispatcher) -> None:
        self.blocks, self.dispatcher = blocks, dispatcher
        self._fits: dict[PlannedModel, dict[RowFilter, FitRequest]] = defaultdict(dict)

    def request(
        self, plan: Plan, within: RowFilter, tests: Sequence[RowFilter], keep: bool
    ) -> None:
        """Subsemble on the rows `within`. Its final models predict `tests`, and may be kept."""
        for member in plan.models:
            # The fold model trains on its subset without fold v, and predicts fold v of all.
            for fold in plan.folds[within] if member.risk_basis != "out-of-bag" else ():
                self._fit(plan, member, fold.train, fold.name, [fold.test], False)
            # The final model trains on the whole subset. With a holdout, it is the fold model.
            train = all_of(within, plan.final_rows)
            self._fit(plan, member, train, None, tests, keep)
            if member.risk_basis == "out-of-bag":
                out_of_bag = tuple(fold.test for fold in plan.folds[within])
                self._fits[member][train] = replace(
                    self._fits[member][train], out_of_bag=out_of_bag
                )

    def _fit(
        self,
        plan: Plan,
        member: PlannedModel,
        train: RowFilter,
        fold: str | None,
        tests: Sequence[RowFilter],
        keep: bool,
    ) -> None:
        known = self._fits[member].get(train) or FitRequest(
            model_name=member.name,
            learner_name=member.learner_name,
            subset_label=member.subset.label,
            fold_name=fold,
            seed=member.seed,
            subset=member.subset.where,
            train=train,
            bounds=plan.bounds,
            may_fail=plan.may_fail,
        )
        tests = tuple(dict.fromkeys([*known.tests, *tests]))
        self._fits[member][train] = replace(known, tests=tests, keep_model=known.keep_model or keep)

    def emit(self, plan: Plan) -> None:
        """Add the tasks for everything that was requested of a plan."""
        direct = {}
        for member in plan.models:
            fits = list(self._fits[member].values())
            if member.nested is None:
                direct[member] = fits
                continue
            # A nested ensemble is the same algorithm again, once on each training set.
            for fit in fits:
                self.request(member.nested, fit.train, fit.tests, fit.keep_model)
            self.emit(member.nested)
            for fit in fits:
                key = self.combine(member.nested, fit.train, fit.tests, stack_as_learner, fit)
                self.dispatcher.key_of[member, fit.train] = key
        self.dispatcher.add(direct)

    def combine(
        self,
        plan: Plan,
        within: RowFilter,
        tests: Sequence[RowFilter],
        function: Callable[..., Any],
        *extra: object,
    ) -> Key:
        """The task that fits the metalearner: `_level_one.combine`, or a function around it."""
        blocks = self.blocks
        trains = [all_of(within, plan.final_rows), *(fold.train for fold in plan.folds[within])]
        results = [self.dispatcher.key_of.get((m, train)) for m in plan.models for train in trains]
        rows_of = blocks.test if plan.ensemble.passthrough else blocks.targets
        test_sets = {fold.test: rows_of(fold.test) for fold in plan.folds[within]}
        test_sets |= {test: (blocks.test if plan.tree else rows_of)(test) for test in tests}
        inputs = Task(
            None,
            EnsembleResults,
            blocks.graph.shared("plan", plan),
            within,
            self.dispatcher.settings,
            blocks.census.schema,
            plan.y_ranges.get(within),
            refs([key for key in dict.fromkeys(results) if key]),
            refs_by_name(test_sets),
        )
        return blocks.graph.add("metalearner", function, inputs, *extra)
