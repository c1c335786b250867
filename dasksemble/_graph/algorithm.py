"""The algorithm as a Dask graph: which model trains on which rows, and predicts which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dasksemble._core.filters import RowFilter, all_of
from dasksemble._execution.graph import Key, refs
from dasksemble._graph.blocks import Blocks
from dasksemble._graph.dispatch import Dispatcher
from dasksemble._learners.requests import FitRequest
from dasksemble._planning.plan import Plan, PlannedModel
from dasksemble._stacking.level_one import as_learner


class Builder:
    """Collects the fits that ensembles need, so that each enters the graph once."""

    def __init__(self, blocks: Blocks, dispatcher: Dispatcher) -> None:
        self.blocks, self.dispatcher = blocks, dispatcher
        self._fits: dict[PlannedModel, dict[RowFilter, FitRequest]] = defaultdict(dict)

    def request(
        self, plan: Plan, within: RowFilter, tests: Sequence[RowFilter], keep: bool
    ) -> None:
        """Subsemble on the rows `within`. Its final models predict `tests`, and may be kept."""
        for member in plan.members:
            # The fold model trains on its subset without fold v, and predicts fold v of all.
            for fold in plan.folds[within] if member.basis != "out-of-bag" else ():
                self._fit(plan, member, fold.train, fold.name, [fold.test], False)
            # The final model trains on the whole subset. With a holdout, it is the fold model.
            train = all_of(within, plan.final)
            self._fit(plan, member, train, None, tests, keep)
            if member.basis == "out-of-bag":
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
        for member in plan.members:
            fits = list(self._fits[member].values())
            if member.nested is None:
                direct[member] = fits
                continue
            # A nested ensemble is the same algorithm again, once on each training set.
            for fit in fits:
                self.request(member.nested, fit.train, fit.tests, fit.keep_model)
            self.emit(member.nested)
            for fit in fits:
                key = self.combine(member.nested, fit.train, fit.tests, partial(as_learner, fit))
                self.dispatcher.key_of[member, fit.train] = key
        self.dispatcher.add(direct)

    def combine(
        self,
        plan: Plan,
        within: RowFilter,
        tests: Sequence[RowFilter],
        function: Callable[..., Any],
    ) -> Key:
        """The task that fits the metalearner: `_level_one.combine`, or a function around it."""
        blocks = self.blocks
        trains = [all_of(within, plan.final), *(fold.train for fold in plan.folds[within])]
        results = [self.dispatcher.key_of.get((m, train)) for m in plan.members for train in trains]
        filters = [*(fold.test for fold in plan.folds[within]), *tests]
        rows = list(map(blocks.test if plan.template.passthrough else blocks.targets, filters))
        if plan.leaves:  # the tree routes the rows that the ensemble itself predicts
            rows[len(rows) - len(tests) :] = map(blocks.test, tests)
        inputs = refs([key for key in dict.fromkeys(results) if key]), filters, refs(rows)
        shared = blocks.graph.shared("plan", plan), self.dispatcher.settings
        schema = blocks.layout.census.schema
        return blocks.graph.add("metalearner", function, *shared, schema, within, *inputs)
