"""What an ensemble will fit: its models, folds and level-one sample."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from dasksemble._core.columns.parsing import Reading
from dasksemble._core.filters import RowFilter
from dasksemble._core.seeds import derive_seed
from dasksemble._core.state import RiskBasis
from dasksemble._core.types import Bounds
from dasksemble._planning.subsets import Subset, SubsetTree
from dasksemble._planning.validation import Fold


@dataclass(eq=False)
class PlannedModel:
    """One learner on one subset: a column of level one."""

    name: str
    learner_name: str
    learner: Any
    subset: Subset
    seed: int
    risk_basis: RiskBasis  # where its level-one predictions come from
    nested: Plan | None = None


@dataclass
class Plan:
    """One ensemble. An enclosing ensemble or evaluation fits it once per context: a row filter."""

    ensemble: Any
    seed: int
    models: list[PlannedModel]
    folds: dict[
        RowFilter, list[Fold]
    ]  # per context; the filters include the context and the sample
    final_rows: RowFilter  # the rows that final models train on
    level_one_rows: int
    bounds: (
        Bounds | None
    )  # with clip=True, the range of all y, which fits that contexts share keep to
    y_ranges: dict[RowFilter, tuple[float, float]]  # and the range within each context
    tree: SubsetTree | None  # the tree of supervised subsets
    n_resolutions: int
    may_fail: bool  # whether this ensemble, or one around it, drops what fails
    is_built_in: bool  # whether all learners are from the built-in library
    readings: dict[Hashable, Reading]  # how encoders read the raw columns, if any do


def assign(
    ensemble: Any, learners: Sequence[tuple[str, Any]], subsets: Sequence[Subset], seed: int
) -> list[PlannedModel]:
    pairs = [(learner, subset) for learner in learners for subset in subsets]
    if getattr(ensemble, "assignment", None) == "divisor":
        if len(subsets) < len(learners):
            raise ValueError(
                f'assignment="divisor" gives each subset one learner, but there are '
                f"{len(learners)} learners and {len(subsets)} subsets. Add subsets, or use "
                '"crossprod".'
            )
        pairs = [(learners[j % len(learners)], subset) for j, subset in enumerate(subsets)]
    return [
        PlannedModel(
            name if subset.label is None else f"{name}[{subset.label}]",
            name,
            estimator,
            subset,
            derive_seed(seed, subset.codes),
            risk_basis="holdout",
        )
        for (name, estimator), subset in pairs
    ]
