"""The algorithm as a Dask graph: which model trains on which rows, and predicts which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dasksemble._core.filters import RowFilter, all_of
from dasksemble._data.collections import Key
from dasksemble._graph.blocks import Blocks, refs
from dasksemble._graph.dispatch import Dispatcher
from dasksemble._graph.tasks import Fit
from dasksemble._planning.plan import Member, Plan
from dasksemble._stacking.level_one import as_learner


class Builder:
    """Collects the fits that ensembles need, so that each enters the graph once."""

    def __init__(self, blocks: Blocks, dispatcher: Dispatcher) -> None:
        self.blocks, self.dispatcher = blocks, dispatcher
        self._fits: dict[Member, dict[RowFilter, Fit]] = defaultdict(dict)

    def request(
        self, plan: Plan, within: RowFilter, tests: Sequence[RowFilter], keep: bool
    ) -> None:
        """Subsemble on the rows `within`. Its final models predict `tests`, and may be kept."""
        for member in plan.members:
            # The fold model trains on its subset without fold v, and predicts fold v of all.
            for fold in plan.folds[within] if member.basis != "out-of-bag" else ():
                self._fit(plan, member, fold.train, fold.name).tests.append(fold.test)
            # The final model trains on the whole subset. With a holdout, it is the fold model.
            final = self._fit(plan, member, all_of(within, plan.final), None)
            final.tests.extend(tests)
            final.keep |= keep
            if member.basis == "out-of-bag":
                final.out_of_bag = [fold.test for fold in plan.folds[within]]

    def _fit(self, plan: Plan, member: Member, train: RowFilter, fold: str | None) -> Fit:
        fits = self._fits[member]
        if train not in fits:
            subset = member.subset
            names = member.name, member.learner, subset.label, fold
            fits[train] = Fit(*names, member.seed, train, plan.bounds, plan.may_fail, subset.where)
        return fits[train]

    def emit(self, plan: Plan) -> None:
        """Add the tasks for everything that was requested of a plan."""
        direct = {}
        for member in plan.members:
            fits = list(self._fits[member].values())
            for fit in fits:
                fit.tests = list(dict.fromkeys(fit.tests))
            if member.nested is None:
                direct[member] = fits
                continue
            # A nested ensemble is the same algorithm again, once on each training set.
            for fit in fits:
                self.request(member.nested, fit.train, fit.tests, fit.keep)
            self.emit(member.nested)
            for fit in fits:
                key = self.combine(member.nested, fit.train, fit.tests, partial(as_learner, fit))
                self.dispatcher.keys[member, fit.train] = key
        self.dispatcher.add(direct, subsemble=hasattr(plan.template, "subsets"))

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
        results = [self.dispatcher.keys.get((m, train)) for m in plan.members for train in trains]
        filters = [*(fold.test for fold in plan.folds[within]), *tests]
        rows = list(map(blocks.test if plan.template.passthrough else blocks.targets, filters))
        if plan.leaves:  # the tree routes the rows that the ensemble itself predicts
            rows[len(rows) - len(tests) :] = map(blocks.test, tests)
        inputs = refs([key for key in dict.fromkeys(results) if key]), filters, refs(rows)
        shared = blocks.shared("plan", plan), blocks.shared("settings", self.dispatcher.settings)
        schema = blocks.layout.census.schema
        return blocks.add("metalearner", function, *shared, schema, within, *inputs)
