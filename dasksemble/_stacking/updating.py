"""Join the ensemble of a new batch to the earlier one."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from dasksemble._core.absent_classes import AbsentClasses
from dasksemble._core.history import Batch, class_shares, scopes_of
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Continuous, Outcome, widest
from dasksemble._core.schema import Schema
from dasksemble._core.state import BlockCounts, FittedState, LevelOne, ModelRecord, SkippedModel
from dasksemble._stacking.reweighing import (
    with_base_rates,
)
from dasksemble.metalearners import WeightedMetalearner


class EarlierPredictions(NamedTuple):
    """What the earlier models predict for a sample of the new level one.

    Attributes
    ----------
    positions : those of the sample's rows in level one.
    """

    positions: np.ndarray
    predictions: np.ndarray


def batches_of(state: FittedState) -> Sequence[Batch]:
    """After a plain fit there is one, which the models' rows and level one describe well enough."""
    if state.batches:
        return state.batches
    models, rows = state.level_one.models, state.level_one.rows_by_model
    n_rows = np.bincount([each.pool for each in models], [each.n_rows for each in models]).max()
    shares = np.ones(1)
    if (codes := state.outcome.class_codes) is not None:
        shares = np.maximum(np.bincount(rows.y, minlength=len(codes)), 0.5) / len(rows)
    return [Batch(max(n_rows, 1) * rows.weight_or_ones.mean() * shares, n_levels_in(state.schema))]


def n_levels_in(schema: Schema) -> list[int]:
    return [len(dtype.categories) for dtype in schema.categories.values()]


def widened(own: FittedState, outcome: Outcome, batches: Sequence[Batch]) -> FittedState:
    """The state of the last batch, with all classes in its level one. Its metalearner is kept."""
    own = replace(own, batches=batches)
    scope = scopes_of(batches, own.schema, outcome)[-1]
    if scope.has_class.all():
        return own
    rows = own.level_one.rows_by_model
    Z = np.stack([scope.widened(each) for each in rows.X.swapaxes(0, 1)], axis=1)
    has_met, has_weight = np.tile(scope.has_class, (Z.shape[1], 1)), np.ones(Z.shape[1], bool)
    Z = AbsentClasses(has_met, class_shares(batches), has_weight).filled(Z)
    level_one = replace(
        own.level_one,
        outcome=outcome,
        predictions=Z.reshape(len(Z), -1),
        targets=rows.columns | {"y": np.flatnonzero(scope.has_class)[rows.y]},
    )
    return replace(own, level_one=_with_risks(level_one))


def joined(earlier: FittedState, own: FittedState, predicted: EarlierPredictions) -> FittedState:
    """The models of both on the new level one. It still has the metalearner of the batch."""
    number = len(own.batches) - 1
    sample = own.level_one.take(predicted.positions)
    outcome = _for_both(earlier.outcome, own.outcome)
    hashes = [each.group_hashes for each in (earlier, own) if each.group_hashes is not None]
    first_pool = 1 + max(model.pool for model in earlier.level_one.models)
    new_models = [
        replace(model, **_named(model, number), pool=first_pool + model.pool, batch=number)
        for model in sample.models
    ]
    level_one = replace(
        sample,
        outcome=outcome,
        models=[*_older(earlier), *new_models],
        predictions=outcome.clip(np.hstack([predicted.predictions, sample.predictions])),
        is_built_in=earlier.level_one.is_built_in and sample.is_built_in,
    )
    both = replace(
        own,
        level_one=level_one,
        estimators=[*earlier.estimators, *own.estimators],
        blocks=_joined_blocks(earlier.blocks, own.blocks, number),
        column_kinds=own.column_kinds | _read_columns(earlier),
        column_notes=earlier.column_notes | own.column_notes,
        errors=earlier.errors + own.errors,
        group_hashes=np.unique(np.concatenate(hashes)) if hashes else None,
        skipped=[
            *earlier.skipped,
            *(each._replace(**_named(each, number)) for each in own.skipped),
        ],
    )
    has_weight = np.append(earlier.weights, np.ones(len(new_models))) != 0
    if (absent := both.absent_classes(has_weight)) is not None:
        Z = absent.filled(level_one.rows_by_model.X)
        level_one = replace(level_one, predictions=Z.reshape(len(Z), -1))
    return replace(both, level_one=_with_risks(level_one))


def with_one_class(earlier: FittedState, batch: Batch) -> FittedState:
    """A batch with one class gives no model, but makes that class more common."""
    before = batches_of(earlier)
    batches = [*before, batch]
    weighted = cast(WeightedMetalearner, earlier.metalearner.estimator)
    metalearner = Model(with_base_rates(weighted, before, batches), earlier.outcome.class_codes)
    return replace(earlier, batches=batches, metalearner=metalearner)


def _for_both(earlier: Outcome, own: Outcome) -> Outcome:
    if not (isinstance(earlier, Continuous) and isinstance(own, Continuous)):
        return earlier
    bounds = earlier.bounds, own.bounds
    return own.within(None if None in bounds else widest(bounds))


def _label(label: Hashable, batch: int) -> str:
    return f"{label}@{batch}"


def _named(model: ModelRecord | SkippedModel, batch: int) -> dict[str, Any]:
    label = _label(model.subset_label, batch)
    return {"name": f"{model.learner_name}[{label}]", "subset_label": label}


def _older(earlier: FittedState) -> list[ModelRecord]:
    """The earlier models, with the count of the times that they have had no weight."""
    return [
        replace(model, times_idle=0 if weight else model.times_idle + 1)
        for model, weight in zip(earlier.level_one.models, earlier.weights, strict=True)
    ]


def _with_risks(level_one: LevelOne) -> LevelOne:
    rows = level_one.rows_by_model
    risks = level_one.outcome.loss.risks(rows.X, rows.y, rows.weight).tolist()
    models = [replace(each, risk=risk) for each, risk in zip(level_one.models, risks, strict=True)]
    return replace(level_one, models=models)


def _read_columns(state: FittedState) -> dict[Hashable, str]:
    return {name: kind for name, kind in state.column_kinds.items() if kind != "dropped"}


def _joined_blocks(earlier: BlockCounts, own: BlockCounts, batch: int) -> BlockCounts:
    tables = [pd.DataFrame(each.n_rows, columns=each.fold_names) for each in (earlier, own)]
    table = pd.concat(tables).fillna(0)
    labels = [*earlier.subset_labels, *(_label(label, batch) for label in own.subset_labels)]
    return BlockCounts(table.to_numpy(int), labels, table.columns.tolist())
