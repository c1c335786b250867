"""In ``partial_fit``, the earlier models predict a sample of the new level one."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from sklearn.dummy import DummyRegressor

from dasksemble._core import limits
from dasksemble._core.checks import is_option
from dasksemble._core.history import group_hashes
from dasksemble._core.models import Model
from dasksemble._core.rows import Rows
from dasksemble._core.seeds import derive_seed, hash_units
from dasksemble._core.state import FittedState
from dasksemble._core.types import Features
from dasksemble._data.census import Census
from dasksemble._planning.batch_checks import check_new_groups
from dasksemble._planning.plan import Plan
from dasksemble._prediction.batches import PredictionTask
from dasksemble._prediction.predictor import Predictor

_LEAST_ROWS = 2_000
_LEAST_RARE_CLASS_ROWS = 100


@dataclass(frozen=True)
class EarlierModels:
    """Those of one batch, which share their steps.

    Attributes
    ----------
    with_new_levels : the categorical columns that have gained levels since.
    """

    task: PredictionTask
    names: list[str]
    with_new_levels: list[Hashable]

    def __call__(self, X: Features) -> np.ndarray:
        try:
            return self.task(X)
        except Exception as error:
            cause = f"They get the new levels of {self.with_new_levels} as missing values. "
            raise RuntimeError(
                f"One of the earlier models {self.names[:5]} can't predict the new rows: {error}\n"
                f"{cause if self.with_new_levels else ''}Make the rows like the earlier ones; or "
                "call fit with learners that take such values, as encoders do with handle_unknown=."
            ) from error


def earlier_models(state: FittedState) -> list[EarlierModels]:
    """One for each batch, in the order of level one."""
    models, tasks = state.level_one.models, []
    for _, of_batch in groupby(range(len(models)), key=lambda number: models[number].batch):
        numbers = list(of_batch)
        part = state.select(numbers)
        # The metalearner's weights are for all models, and `transform` needs none.
        unweighted = replace(part, metalearner=Model(DummyRegressor()))
        task = PredictionTask(Predictor(unweighted, "the ensemble"), "transform")
        levels = (part.scopes or [])[0].levels
        tasks.append(EarlierModels(task, part.level_one.model_names, list(levels)))
    return tasks


@dataclass(frozen=True)
class Sample:
    """Keeps a share of the rows of level one, and none of a group that has been trained on."""

    share: float
    seed: int
    is_new_group: np.ndarray | None

    def __call__(self, rows: Rows) -> Rows:
        is_kept = hash_units(rows.columns["row"], self.seed) < self.share
        if self.is_new_group is not None:
            is_kept &= self.is_new_group[rows.groups]
        return rows.take(np.flatnonzero(is_kept)).materialised()


def sample_for(plan: Plan, census: Census, earlier: FittedState) -> Sample:
    """The more earlier models there are, the fewer rows they predict, so that the cost stays."""
    n_rows, is_new_group = float(plan.expected_level_one_rows), None
    if census.groups is not None and earlier.group_hashes is not None:
        hashes = group_hashes(census.groups.levels["groups"])
        is_new_group = ~np.isin(hashes, earlier.group_hashes)
        n_new_rows = int(census.groups.rows_per_level("groups")[is_new_group].sum())
        check_new_groups(n_new_rows, n_rows / census.n_rows)
        n_rows *= n_new_rows / census.n_rows

    share, n_earlier = 1.0, len(earlier.estimators)
    if is_option(plan.ensemble.level_one_rows, "auto"):
        least = max(_LEAST_ROWS, _LEAST_RARE_CLASS_ROWS / census.class_shares.min())
        share = min(max(len(plan.models) / n_earlier, least / n_rows), 1)
    n_columns = (n_earlier + len(plan.models)) * earlier.outcome.width
    limits.check_level_one(int(share * n_rows), n_columns)
    return Sample(share, derive_seed(plan.seed, "earlier models"), is_new_group)
