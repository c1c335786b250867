"""Honest evaluation: cross-validate the whole ensemble, metalearner included."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from dasksemble import _engine
from dasksemble._core import limits
from dasksemble._core.checks import is_count, require
from dasksemble._core.ensemble import Ensemble
from dasksemble._core.filters import all_of
from dasksemble._core.outcomes import Classes, TwoClasses
from dasksemble._core.rows import Rows
from dasksemble._execution.graph import Key
from dasksemble._graph.algorithm import Builder
from dasksemble._html import evaluation_view
from dasksemble._planning.parameters import is_splitter
from dasksemble._planning.planner import Planner, Scope
from dasksemble._planning.validation import Fold
from dasksemble._prediction.predictor import Predictor
from dasksemble._stacking.level_one import combine, warn_of_dropped
from dasksemble.auc import fold_aucs, half_width

_RESERVED = ("ensemble", "best")


@dataclass(eq=False)
class CrossValidation:
    """The result of `cross_validate`.

    Attributes
    ----------
    risk : DataFrame
        Rows ``"ensemble"``, ``"best"`` (the discrete selector) and each model. Columns: ``risk``
        (the mean over outer folds), ``se``, ``ci_low``, ``ci_high``, and the ``min`` and ``max``
        over folds.
    predictions : DataFrame
        Held-out predictions, indexed by row position, one column per row of `risk`. For two
        classes, the probability of the second; for more, the columns are (model, class).
    weights : DataFrame
        The metalearner's weights, one row per outer fold.
    fold : Series
        The outer fold of each row of `predictions`.
    loss : str
    """

    risk: pd.DataFrame
    predictions: pd.DataFrame
    weights: pd.DataFrame
    fold: pd.Series
    loss: str

    def _repr_html_(self) -> str:
        return evaluation_view(self)

    def __repr__(self) -> str:
        table = self.risk.to_string(max_rows=30)
        return f"Cross-validated {self.loss}, {len(self.weights)} folds\n{table}"


class _HeldOut(NamedTuple):
    rows: Rows
    predictions: dict[str, np.ndarray]
    weights: pd.Series
    errors: list[str]


def _held_out(*arguments: Any) -> _HeldOut:
    ensemble, outer = combine(*arguments)
    ((Z, rows),) = outer.values()
    models = dict(zip(ensemble.cv_risk_.index, Z.swapaxes(0, 1), strict=True))
    combined = Predictor(ensemble).combine(Z, rows.X)
    predictions = {"ensemble": combined, "best": models[ensemble.cv_risk_.idxmin()], **models}
    weights = ensemble.summary()["weight"]
    return _HeldOut(rows.targets(), predictions, weights, ensemble._fitted["errors"])


def cross_validate(
    ensemble: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 10,
    sample_weight: Any = None,
    groups: Any = None,
    fold: Any = None,
    inner_fold: Any = None,
    loss: str | None = None,
    confidence: float = 0.95,
) -> CrossValidation:
    """Estimate the risk of an ensemble and of each of its models, in one Dask graph.

    Parameters
    ----------
    ensemble : a Subsemble or Super Learner
        It is not changed. Its ``random_state`` also seeds the outer folds.
    X, y, sample_weight, groups : as for ``fit``.
    cv : int or splitter, default=10
        The outer folds.
    fold, inner_fold : one label per row, or a column name
        Labels that override `cv`, and the ensemble's own ``cv``.
    loss : {"squared_error", "log_loss", "brier", "auc"}, default=None
        None is squared error for regression and log loss for classification. With ``"auc"`` the
        ``risk`` column holds the AUC itself, so higher is better.
    confidence : float, default=0.95

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso, Ridge
    >>> from dasksemble import SuperLearnerRegressor
    >>> model = SuperLearnerRegressor([Ridge(), Lasso()])
    >>> list(cross_validate(model, *load_diabetes(return_X_y=True)).risk.index)
    ['ensemble', 'best', 'ridge', 'lasso']
    """
    if not isinstance(ensemble, Ensemble):
        raise TypeError(
            f"cross_validate takes a dasksemble ensemble, not {type(ensemble).__name__}. "
            "Wrap other estimators in a Super Learner."
        )
    classify = is_classifier(ensemble)
    losses = ("log_loss", "brier", "squared_error", "auc") if classify else ("squared_error",)
    loss = loss or losses[0]
    require(loss in losses, "loss", loss, f"one of {losses}")
    require(is_count(cv, 2) or is_splitter(cv), "cv", cv, "2 or more folds, or a splitter")
    half_width(0, confidence)
    labels = {"groups": groups, "outer_fold": fold, "fold": inner_fold}
    planner = Planner(ensemble, X, {"y": y, "sample_weight": sample_weight, **labels})
    census, seed = planner.census, planner.seed
    folds, complementary = planner.outer_folds(cv, seed)
    if loss == "auc":
        _check_auc(planner, len(folds))

    others = {f.train: [g for g in folds if g is not f] for f in folds} if complementary else {}
    contexts = list(dict.fromkeys(f.train for f in folds))
    plan = planner.plan(ensemble, Scope(seed, "", contexts, 1 - 1 / max(len(folds), 2), others))
    names = [member.name for member in plan.members]
    if taken := set(_RESERVED) & set(names):
        raise ValueError(f"Rename the learner {taken.pop()!r}: the result has a row of that name.")
    columns = len(names) * (1 if census.classes is None else len(census.classes) - 1)
    limit = limits.evaluation_rows(columns, census.row_values, plan.level_one_rows)
    sample = planner.sample(Scope(seed), "outer/sample", limit / census.n_rows)
    folds = [Fold(f.name, f.train, all_of(f.test, sample)) for f in folds]

    def build(builder: Builder) -> list[Key]:
        for f in folds:
            builder.request(plan, f.train, [f.test], keep=False)
        builder.emit(plan)
        return [builder.combine(plan, f.train, [f.test], _held_out) for f in folds]

    results = _engine.run(planner, build, finish_here=False)
    warn_of_dropped([error for result in results for error in result.errors])
    return _report(results, names, census.classes, loss, confidence)


def _check_auc(planner: Planner, n_folds: int) -> None:
    counts = planner.census.strata.rows_per_level("y")
    if len(counts) > 2:
        raise ValueError('loss="auc" needs two classes. Use "log_loss" or "brier".')
    if counts.min() < n_folds:
        raise ValueError(
            f"A class has {counts.min()} rows, so some of the {n_folds} folds would have no AUC. "
            "Lower cv, or use another loss."
        )


def _report(
    results: Sequence[_HeldOut],
    models: Sequence[str],
    classes: np.ndarray | None,
    loss: str,
    confidence: float,
) -> CrossValidation:
    rows = Rows.concat([result.rows for result in results])
    fold = np.repeat(np.arange(len(results)), [len(result.rows) for result in results])
    order = np.argsort(rows.columns["row"])
    rows, fold = rows.take(order), fold[order]
    index = pd.Index(rows.columns["row"], name="row")
    # A model that was dropped in any fold has no risk to report.
    names = [n for n in (*_RESERVED, *models) if all(n in r.predictions for r in results)]
    columns = {n: np.concatenate([r.predictions[n] for r in results])[order] for n in names}

    by_fold, se = zip(*(risk_by_fold(p, rows, fold, loss) for p in columns.values()), strict=True)
    mean, margin = np.mean(by_fold, axis=1), half_width(np.array(se), confidence)
    interval = np.clip([mean - margin, mean + margin], 0, 1 if loss == "auc" else None)
    risk = pd.DataFrame(
        np.transpose([mean, se, *interval, np.min(by_fold, axis=1), np.max(by_fold, axis=1)]),
        index=pd.Index(names, name="model"),
        columns=["risk", "se", "ci_low", "ci_high", "min", "max"],
    )
    multiclass = classes is not None and len(classes) > 2
    labels = pd.MultiIndex.from_product([names, classes]) if multiclass else names
    predictions = pd.DataFrame(np.column_stack(list(columns.values())), index, labels)
    weights = pd.DataFrame([r.weights.reindex(models, fill_value=0.0) for r in results])
    weights.index = pd.RangeIndex(len(results), name="fold")
    return CrossValidation(risk, predictions, weights, pd.Series(fold, index, name="fold"), loss)


def risk_by_fold(
    prediction: np.ndarray, rows: Rows, fold: np.ndarray, loss: str
) -> tuple[np.ndarray, float]:
    """The risk in each fold, and the standard error of the whole."""
    y, groups = rows.y, rows.columns.get("groups")
    weight = np.ones(len(y)) if rows.weight is None else rows.weight
    if loss == "auc":
        return fold_aucs(y == 1, prediction, fold, groups, weight)
    kind = TwoClasses if prediction.ndim == 1 else Classes
    losses = kind.losses[loss].adapted_to(y, weight).values(prediction, y)
    totals = np.bincount(fold, weight)
    by_fold = np.bincount(fold, weight * losses)[totals > 0] / totals[totals > 0]
    # Each independent unit's part in the error of the mean: a row, or a whole group.
    parts = weight * (losses - np.average(losses, weights=weight)) / weight.sum()
    if groups is not None:
        parts = np.bincount(pd.factorize(groups)[0], parts)
    return by_fold, float(np.sqrt(parts @ parts * len(parts) / (len(parts) - 1)))
