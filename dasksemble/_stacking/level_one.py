"""From the fit tasks' results to a fitted ensemble: level one, risks and the metalearner."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from dasksemble._core.arrays import take
from dasksemble._core.filters import RowFilter, all_of
from dasksemble._core.models import Model
from dasksemble._core.rows import DeferredRows, Rows
from dasksemble._core.schema import Schema
from dasksemble._core.stored import PICKLE_FORMAT
from dasksemble._core.types import Bounds
from dasksemble._learners.requests import (
    FitRequest,
    FitResult,
    FitResults,
    FitSettings,
    attempt,
    require_finite,
)
from dasksemble._planning.plan import Plan, PlannedModel
from dasksemble._planning.subsets import Subset
from dasksemble._planning.validation import Fold
from dasksemble._prediction.predictor import Predictor, plain_names
from dasksemble._stacking.metalearner import best_subtree, fit_metalearner


def combine(
    plan: Plan,
    settings: FitSettings,
    schema: Schema,
    within: RowFilter,
    parts: Sequence[FitResults],
    filters: Sequence[RowFilter],
    rows: Sequence[Rows],
) -> tuple[Any, dict[RowFilter, tuple[np.ndarray, Rows]]]:
    """Fit the ensemble of one context.

    `filters` names `rows`: one per fold, then any that the final models predicted. For each of
    the latter, also returns those predictions and the rows.
    """
    results = {key: result for part in parts for key, result in part.items()}
    folds, final = plan.folds[within], all_of(within, plan.final)
    rows = [Rows(r.X.copy(), r.columns) if isinstance(r.X, DeferredRows) else r for r in rows]
    tests = dict(zip(filters, rows, strict=True))
    by_member = {}
    for member in plan.members:
        trains = dict.fromkeys([final, *(fold.train for fold in folds)])
        by_member[member] = [results[member.name, t] for t in trains if (member.name, t) in results]
    failed = {m: r.error for m, own in by_member.items() for r in own[::-1] if r.error}
    members, errors = [m for m in plan.members if m not in failed], list(failed.values())
    if errors and (not members or plan.template.on_error == "raise"):
        raise RuntimeError(errors[0] if members else f"Every model failed. The first: {errors[0]}")

    y_range = plan.y_ranges.get(within)

    def predictions(train: RowFilter, test: RowFilter) -> list[np.ndarray]:
        trains = (final if member.basis == "out-of-bag" else train for member in members)
        own = [results[m.name, t].predictions[test] for m, t in zip(members, trains, strict=True)]
        return [settings.outcome.within(y_range).clip(each) for each in own]

    held_out = Rows.concat([tests[fold.test] for fold in folds])
    by_fold = [predictions(fold.train, fold.test) for fold in folds]
    Z, order = _level_one(by_fold, held_out.columns["row"], plan.level_one_rows)
    kept = held_out.columns.keys() & {"row", "y", "sample_weight", "groups"}
    targets = {name: held_out.columns[name][order] for name in kept}
    features = take(held_out.X, order) if plan.template.passthrough else None
    leafwise, subsets = None, list(dict.fromkeys(member.subset for member in plan.members))
    if plan.leaves:
        leaf = held_out.columns[members[0].subset.column or ""][order]
        targets["leaf"] = np.array(sorted(plan.leaves.below[0]))[leaf]
        labels = [member.subset.label for member in members]
        options = (
            plan.template.final_estimator,
            Rows(Z, targets),
            labels,
            getattr(settings.outcome, "labels", None),
        )
        with settings.applied():
            leafwise = best_subtree(plan.leaves, *options, plan.seed)
        subsets = [s for s in subsets if s.label in leafwise.subset_of_leaf.values()]
        chosen = [m for m, member in enumerate(members) if member.subset in subsets]
        members, Z = [members[m] for m in chosen], Z[:, chosen]

    ensemble = copy.copy(plan.template)
    models, finals = _model_table(members, by_member), [by_member[m][0] for m in members]
    names = models.index
    columns = level_one_columns(names, getattr(settings.outcome, "labels", None))
    ensemble._fitted = {
        "format": PICKLE_FORMAT,
        "models": models,
        "blocks": _block_counts(subsets, folds, [tests[fold.test] for fold in folds], order),
        "present": [result.model and result.model.class_codes for result in finals],
        "schema": vars(schema).copy(),
        "bounds": y_range or _built_in_bounds(plan, finals),
        "is_built_in": plan.is_built_in,
        "passthrough_names": plain_names(columns, schema.names) if ensemble.passthrough else [],
        "seed": plan.seed,
        "targets": targets,
        "errors": errors + [note for result in finals for note in result.dropped],
        "passthrough": ensemble.passthrough,
    }
    _describe(ensemble, schema, getattr(settings.outcome, "labels", None))
    if plan.readings:
        readings = plan.readings.items()
        ensemble.column_kinds_ = {name: reading["kind"] for name, reading in readings}
        ensemble.column_notes_ = {name: r["note"] for name, r in readings if "note" in r}
    ensemble.estimators_ = [result.model and result.model.estimator for result in finals]
    ensemble.n_subsets_ = len(subsets)
    ensemble.level_one_ = pd.DataFrame(
        Z.reshape(len(Z), -1),
        index=pd.Index(targets["row"], name="row"),
        columns=columns,
        copy=False,
    )
    risk = settings.outcome.loss.risks(Z, targets["y"], targets.get("sample_weight"))
    ensemble.cv_risk_ = pd.Series(risk, index=names, name="risk")
    with settings.applied():
        fit_metalearner(ensemble, features, leafwise)
    outer = filters[len(folds) :]
    return ensemble, {w: (np.stack(predictions(final, w), axis=1), tests[w]) for w in outer}


def _built_in_bounds(plan: Plan, finals: Sequence[FitResult]) -> Bounds | None:
    """The built-in regressors stay near the range of y, and their ensemble must too."""
    if not plan.is_built_in or is_classifier(plan.template):
        return None
    lows, highs = zip(*(r.bounds for r in finals if r.bounds), strict=True)
    return min(lows), max(highs)


def _level_one(
    by_fold: Sequence[list[np.ndarray]], row: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row as predicted by the models without its fold, in input order; and that order."""
    order = np.argsort(row, kind="stable")
    if len(order) > most:  # a sample of a holdout can be slightly over
        order = order[np.linspace(0, len(order) - 1, most).round().astype(int)]
    if not len(order):
        raise ValueError("No row was validated. Raise level_one_rows, or the share in cv.")
    Z = np.empty((len(by_fold[0]), len(order), *by_fold[0][0].shape[1:]))
    for m, pieces in enumerate(zip(*by_fold, strict=True)):
        np.concatenate(pieces).take(order, axis=0, out=Z[m], mode="clip")
    return Z.swapaxes(0, 1), order


def as_learner(fit: FitRequest, plan: Plan, settings: FitSettings, *arguments: Any) -> FitResults:
    """`combine` for a nested ensemble, whose result has the form of any other learner's."""
    result = FitResult()
    with attempt(fit, result), settings.applied():
        ensemble, outer = combine(plan, settings, *arguments)
        models, predictor = ensemble._fitted["models"], Predictor(ensemble)
        subsets = getattr(ensemble, "subsets", 1)
        resolutions = len(subsets) if isinstance(subsets, tuple | list) else 1
        result.n_rows = int(models.drop_duplicates("subset")["rows"].sum()) // resolutions
        result.seconds, result.dropped = models["fit_time"].sum(), ensemble._fitted["errors"]
        result.model = Model(ensemble, settings.outcome.class_codes) if fit.keep_model else None
        for where, (Z, rows) in outer.items():
            prediction = require_finite(predictor.combine(Z, rows.X))
            result.predictions[where] = settings.outcome.within(fit.bounds).clip(prediction)
    return {fit.key: result}


def _model_table(
    members: Sequence[PlannedModel], results: Mapping[PlannedModel, list[FitResult]]
) -> pd.DataFrame:
    """Models of one learner and one way of splitting the rows form a pool."""
    pools: dict[Any, int] = {}
    rows = [
        (
            member.learner_name,
            member.subset.label,
            results[member][0].n_rows,
            sum(result.seconds for result in results[member]),
            member.basis,
            pools.setdefault((member.learner_name, member.subset.column), len(pools)),
        )
        for member in members
    ]
    index = pd.Index([member.name for member in members], name="model")
    return pd.DataFrame(
        rows, index, ["learner", "subset", "rows", "fit_time", "risk_basis", "pool"]
    )


def _block_counts(
    subsets: Sequence[Subset], folds: Sequence[Fold], tests: Sequence[Rows], used: np.ndarray
) -> pd.DataFrame:
    """The level-one rows of each subset and fold."""
    fold, counts = np.repeat(np.arange(len(folds)), list(map(len, tests)))[used], {}
    for column in {subset.column for subset in subsets}:
        codes = np.concatenate([t.columns[column] for t in tests], dtype=int)[used] if column else 0
        size = 1 + max(max(s.codes) for s in subsets if s.column == column)
        cells = np.bincount(codes * len(folds) + fold, minlength=size * len(folds))
        counts[column] = cells.reshape(-1, len(folds))
    table = [counts[subset.column][list(subset.codes)].sum(axis=0) for subset in subsets]
    labels = ["all" if subset.label is None else subset.label for subset in subsets]
    return pd.DataFrame(np.array(table), labels, [f.name for f in folds])


def _describe(ensemble: Any, schema: Schema, classes: np.ndarray | None) -> None:
    if classes is not None:
        ensemble.classes_ = classes
    if schema.width is not None:
        ensemble.n_features_in_ = schema.width
    if schema.names and all(isinstance(name, str) for name in schema.names):
        ensemble.feature_names_in_ = np.array(schema.names, dtype=object)


def level_one_columns(models: Sequence[str], classes: np.ndarray | None) -> list[str]:
    if classes is None or len(classes) == 2:
        return list(models)
    return [f"{model}:{label}" for model in models for label in classes]


def warn_of_dropped(errors: Sequence[str]) -> None:
    for error in dict.fromkeys(errors):
        warnings.warn(f"{error}\nThe ensemble goes on without that model.", stacklevel=4)
