"""Refuse, before anything runs, a task that would not fit in a worker's memory."""

from __future__ import annotations

import math

from dasksemble._core import limits
from dasksemble._data.census import Census
from dasksemble._data.table import Table
from dasksemble._planning.plan import PlannedModel

_NEGLIGIBLE_BYTES = 2**28  # any machine has this much, and asking for its memory takes time


def fit_bytes(model: PlannedModel, census: Census) -> float:
    """The memory that one fit on the model's subset is expected to need."""
    return limits.FIT_COPIES * model.subset.n_rows * census.row_bytes


def check_fit_memory(model: PlannedModel, census: Census, table: Table) -> None:
    scheduler = table.scheduler
    need = fit_bytes(model, census)
    if need < _NEGLIGIBLE_BYTES and scheduler.client is None:
        return
    subset_bytes = model.subset.n_rows * census.row_bytes
    is_held_already = table.memory is not None and scheduler.shares_memory
    extra = need - subset_bytes if is_held_already else need
    available = scheduler.memory()
    if extra <= available:
        return

    table_need = limits.FIT_COPIES * census.n_rows * census.row_bytes
    n_subsets = math.ceil(table_need / available * 1.25)  # with room to spare
    fix = f"Set subsets={n_subsets} or more"
    if model.subset.label is None:  # a Super Learner's
        kind = census.outcome.estimator_type.capitalize()
        fix = f"Replace this full fit with Subsemble{kind}(learner, subsets={n_subsets})"
    raise MemoryError(
        f"{model.name!r} would train on {limits.size(subset_bytes)} and need about "
        f"{limits.size(need)}, but a worker has {limits.size(available)}. {fix}, or give "
        "the workers more memory."
    )
