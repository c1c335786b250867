"""Assemble level one from the fold models' predictions."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dasksemble._core.rows import Rows
from dasksemble._core.state import BlockCounts, LevelOne, ModelRecord
from dasksemble._learners.requests import REGION_NOTE
from dasksemble._planning.plan import Fold, PlannedModel, Subset
from dasksemble._stacking.results import EnsembleResults

_TARGET_COLUMNS = ("row", "y", "sample_weight", "groups")


class HeldOut(NamedTuple):
    """The rows of level one, in input order.

    Attributes
    ----------
    fold : the number of each row's fold.
    order : each row's position among the rows of one fold after another.
    """

    rows: Rows
    fold: np.ndarray
    order: np.ndarray


def held_out_rows(results: EnsembleResults) -> HeldOut:
    by_fold = [results.test_rows(fold.test) for fold in results.folds]
    rows = Rows.concat(by_fold)
    if not len(rows):
        error = ValueError("No row was validated. Raise level_one_rows, or the share in cv.")
        if results.plan.has_regions:
            error.add_note(REGION_NOTE)  # their sample may have taken the one test group
        raise error
    order = np.argsort(rows.columns["row"], kind="stable")
    most = results.plan.max_level_one_rows
    if len(order) > most:  # a sample of a holdout can be slightly over
        order = order[np.linspace(0, len(order) - 1, most).round().astype(int)]
    fold = np.repeat(np.arange(len(by_fold)), [len(each) for each in by_fold])
    return HeldOut(rows.take(order), fold[order], order)


def assemble_level_one(
    results: EnsembleResults, models: Sequence[PlannedModel], held_out: HeldOut
) -> LevelOne:
    """Each row as predicted by the models without its fold, and each model's risk."""
    outcome, rows = results.outcome, held_out.rows
    by_model = np.empty((len(models), len(rows), *outcome.shape))
    for model, column in zip(models, by_model, strict=True):
        # The default mode of take copies twice.
        results.held_out_predictions(model).take(held_out.order, axis=0, out=column, mode="clip")
    Z = by_model.swapaxes(0, 1)
    risks = outcome.loss.risks(Z, rows.y, rows.weight)
    return LevelOne(
        outcome=outcome,
        models=_records(results, models, risks),
        predictions=Z.reshape(len(rows), -1),
        targets={name: rows.columns[name] for name in _TARGET_COLUMNS if name in rows.columns},
        is_built_in=results.plan.is_built_in,
        seed=results.plan.seed,
    )


def _records(
    results: EnsembleResults, models: Sequence[PlannedModel], risks: np.ndarray
) -> list[ModelRecord]:
    pools: dict[Hashable, int] = {}  # one for each learner and each way of splitting the rows
    records = []
    for model, risk in zip(models, risks.tolist(), strict=True):
        final = results.final(model)
        record = ModelRecord(
            name=model.name,
            learner_name=model.learner_name,
            subset_label=model.subset.label,
            pool=pools.setdefault((model.learner_name, model.subset.column), len(pools)),
            n_rows=final.n_rows,
            seconds=float(sum(fit.seconds for fit in results.all_fits(model))),
            risk=risk,
            risk_basis=model.risk_basis,
            class_codes=None if final.model is None else final.model.class_codes,
        )
        records.append(record)
    return records


def count_blocks(
    subsets: Sequence[Subset], folds: Sequence[Fold], held_out: HeldOut
) -> BlockCounts:
    """The level-one rows of each subset and fold."""
    n_folds = len(folds)
    by_code = {}
    for column in {subset.column for subset in subsets}:
        codes = 0 if column is None else held_out.rows.columns[column].astype(int)
        n_codes = 1 + max(max(each.codes) for each in subsets if each.column == column)
        counts = np.bincount(codes * n_folds + held_out.fold, minlength=n_codes * n_folds)
        by_code[column] = counts.reshape(-1, n_folds)
    return BlockCounts(
        n_rows=np.array([by_code[each.column][list(each.codes)].sum(axis=0) for each in subsets]),
        subset_labels=["all" if each.label is None else each.label for each in subsets],
        fold_names=[fold.name for fold in folds],
    )


def splits_of_units(rows: Rows, n_folds: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions of each fold's training and test rows in level one. Groups stay whole."""
    units, unit_of_row = np.unique(rows.units, return_inverse=True)
    fold = (np.random.default_rng(seed).permutation(len(units)) % n_folds)[unit_of_row]
    for number in np.unique(fold):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)
