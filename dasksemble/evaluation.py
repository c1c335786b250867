"""Honest evaluation: cross-validate the whole ensemble, metalearner included."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from dasksemble import _engine
from dasksemble._core import limits
from dasksemble._core.checks import is_count, require
from dasksemble._core.ensemble import Ensemble
from dasksemble._core.filters import RowFilter, all_of
from dasksemble._core.inference import (
    Estimate,
    check_confidence,
    estimate_auc,
    estimate_risk,
    normal_quantile,
)
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import Rows
from dasksemble._engine import warn_of_dropped
from dasksemble._execution.graph import Key
from dasksemble._graph.algorithm import Builder
from dasksemble._html import evaluation_view
from dasksemble._planning.parameters import is_splitter
from dasksemble._planning.planner import Planner, Scope
from dasksemble._planning.validation import Fold
from dasksemble._stacking.metalearner import combine
from dasksemble._stacking.results import EnsembleResults
from dasksemble._stacking.stack import fit_stack
from dasksemble.metalearners import WeightedMetalearner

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
        return evaluation_view(self.risk, self.weights, len(self.predictions), self.loss)

    def __repr__(self) -> str:
        table = self.risk.to_string(max_rows=30)
        return f"Cross-validated {self.loss}, {len(self.weights)} folds\n{table}"


class _OuterFold(NamedTuple):
    """The test rows of one outer fold, and what the ensemble without them made of them."""

    rows: Rows
    predictions: dict[str, np.ndarray]  # by the name of a row of the result
    weights: pd.Series
    errors: list[str]


def _stack_and_predict(results: EnsembleResults, test: RowFilter) -> _OuterFold:
    """The last task of an outer fold."""
    state = fit_stack(results)
    names, rows = state.level_one.model_names, results.test_rows(test)
    Z = results.final_predictions(names, test)
    best = np.argmin([model.risk for model in state.level_one.models])
    predictions = {
        "ensemble": combine(state.combiner, Z, rows.X),
        "best": Z[:, best],
        **{name: Z[:, number] for number, name in enumerate(names)},
    }
    metalearner = state.metalearner.estimator
    weights = metalearner.weights_ if isinstance(metalearner, WeightedMetalearner) else np.nan
    by_model = pd.Series(weights, pd.Index(names, name="model"))
    return _OuterFold(rows.targets(), predictions, by_model, state.errors)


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
    check_confidence(confidence)
    labels = {"groups": groups, "outer_fold": fold, "fold": inner_fold}
    planner = Planner(ensemble, X, {"y": y, "sample_weight": sample_weight, **labels})
    census, seed = planner.census, planner.seed
    folds, complementary = planner.outer_folds(cv, seed)
    if loss == "auc":
        _check_auc(planner, len(folds))

    others = {f.train: [g for g in folds if g is not f] for f in folds} if complementary else {}
    contexts = list(dict.fromkeys(f.train for f in folds))
    plan = planner.plan(ensemble, Scope(seed, "", contexts, 1 - 1 / max(len(folds), 2), others))
    names = [member.name for member in plan.models]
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
        return [builder.combine(plan, f.train, [f.test], _stack_and_predict, f.test) for f in folds]

    results = _engine.run(planner, build, finish_here=False)
    warn_of_dropped([error for result in results for error in result.errors])
    return _report(results, names, census.outcome, loss, confidence)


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
    outer_folds: Sequence[_OuterFold],
    model_names: Sequence[str],
    outcome: Outcome,
    loss: str,
    confidence: float,
) -> CrossValidation:
    """Join the outer folds, with their rows in input order."""
    rows = Rows.concat([each.rows for each in outer_folds])
    fold = np.repeat(np.arange(len(outer_folds)), [len(each.rows) for each in outer_folds])
    order = np.argsort(rows.columns["row"])
    rows, fold = rows.take(order), fold[order]
    predictions = {
        name: np.concatenate([each.predictions[name] for each in outer_folds])[order]
        for name in (*_RESERVED, *model_names)
        # A model that was dropped in any fold has no risk to report.
        if all(name in each.predictions for each in outer_folds)
    }
    estimate = estimate_auc if loss == "auc" else partial(estimate_risk, outcome.losses[loss])
    estimates = {name: estimate(values, rows, fold) for name, values in predictions.items()}

    index = pd.Index(rows.columns["row"], name="row")
    columns = outcome.column_index(list(predictions))
    weights = [each.weights.reindex(model_names, fill_value=0.0) for each in outer_folds]
    return CrossValidation(
        risk=_risk_table(estimates, confidence, most=1 if loss == "auc" else np.inf),
        predictions=pd.DataFrame(np.column_stack(list(predictions.values())), index, columns),
        weights=pd.DataFrame(weights, pd.RangeIndex(len(weights), name="fold")),
        fold=pd.Series(fold, index, name="fold"),
        loss=loss,
    )


def _risk_table(estimates: Mapping[str, Estimate], confidence: float, most: float) -> pd.DataFrame:
    by_fold = np.array([estimate.by_fold for estimate in estimates.values()])
    se = np.array([estimate.standard_error for estimate in estimates.values()])
    risk, margin = by_fold.mean(axis=1), normal_quantile(confidence) * se
    columns = {
        "risk": risk,
        "se": se,
        "ci_low": np.clip(risk - margin, 0, most),
        "ci_high": np.clip(risk + margin, 0, most),
        "min": by_fold.min(axis=1),
        "max": by_fold.max(axis=1),
    }
    return pd.DataFrame(columns, pd.Index(list(estimates), name="model"))
