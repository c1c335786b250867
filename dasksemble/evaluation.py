"""Honest evaluation: cross-validate the whole ensemble, metalearner included."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dasksemble import _engine
from dasksemble._core.checks import is_count, require
from dasksemble._core.ensemble import Ensemble, Splits
from dasksemble._core.filters import RowFilter
from dasksemble._core.inference import (
    Estimate,
    check_confidence,
    estimate_auc,
    estimate_risk,
    normal_quantile,
)
from dasksemble._core.outcomes import Outcome, outcome_type_of
from dasksemble._core.rows import Rows
from dasksemble._core.types import Argument, Data, Splitter
from dasksemble._data.census import Census
from dasksemble._graph.running import Job, run_outer_folds
from dasksemble._html import evaluation_view
from dasksemble._learners.requests import warn_of_dropped
from dasksemble._planning.outer import plan_evaluation
from dasksemble._planning.splitters import is_splitter
from dasksemble._planning.validation import GivenFolds, validation_strategy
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
    skipped : tuple of str
        The models that ``time_limit`` left unfinished in some outer fold. They have no risk.
    """

    risk: pd.DataFrame
    predictions: pd.DataFrame
    weights: pd.DataFrame
    fold: pd.Series
    loss: str
    skipped: tuple[str, ...] = ()

    def _repr_html_(self) -> str:
        return evaluation_view(self.risk, self.weights, len(self.predictions), self.loss)

    def __repr__(self) -> str:
        table = self.risk.to_string(max_rows=30)
        note = f"\nSkipped for lack of time: {', '.join(self.skipped)}" if self.skipped else ""
        return f"Cross-validated {self.loss}, {len(self.weights)} folds\n{table}{note}"


class _OuterFold(NamedTuple):
    """The test rows of one outer fold, and what the ensemble without them made of them."""

    rows: Rows
    predictions: dict[str, np.ndarray]  # by the name of a row of the result
    weights: pd.Series
    errors: list[str]
    skipped: list[str]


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
    skipped = [model.name for model in state.skipped]
    return _OuterFold(rows.targets(), predictions, by_model, state.errors, skipped)


def cross_validate(
    ensemble: Ensemble,
    X: Data,
    y: Argument,
    *,
    cv: int | Splitter | Splits = 10,
    sample_weight: Argument = None,
    groups: Argument = None,
    fold: Argument = None,
    inner_fold: Argument = None,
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
    outcome_type = outcome_type_of(ensemble)
    loss = loss or outcome_type.loss_name
    losses = (*outcome_type.losses, *outcome_type.other_metrics)
    require(loss in losses, "loss", loss, f"one of {losses}")
    require(is_count(cv, 2) or is_splitter(cv), "cv", cv, "2 or more folds, or a splitter")
    check_confidence(confidence)
    outer = validation_strategy(cv) if fold is None else GivenFolds("outer_fold", argument="fold")

    arguments = {
        "y": y,
        "sample_weight": sample_weight,
        "groups": groups,
        "outer_fold": fold,
        "fold": inner_fold,
    }

    started = time.time()

    def stages(allow_regions: bool) -> CrossValidation:
        table, store, facts = _engine.prepare(ensemble, X, arguments, allow_regions, outer)
        plan, labels, folds = plan_evaluation(ensemble, facts, outer)
        if loss == "auc":
            _check_auc(facts.census, len(folds))
        names = [model.name for model in plan.models]
        for name in _RESERVED:
            if name in names:
                raise ValueError(f"Rename the learner {name!r}: the result has a row of that name.")

        job = Job(plan, labels, table, store, started)
        outer_folds = run_outer_folds(job, folds, _stack_and_predict)
        warn_of_dropped([error for each in outer_folds for error in each.errors], stacklevel=4)
        return _report(outer_folds, names, facts.census.outcome, loss, confidence)

    return _engine.with_subsets_that_work(ensemble, stages, stacklevel=2)


def _check_auc(census: Census, n_folds: int) -> None:
    census.outcome.require_two_classes('loss="auc"', 'Use "log_loss" or "brier".')
    rarest = census.strata.rows_per_class.min()
    if rarest < n_folds:
        raise ValueError(
            f"A class has {rarest} rows, so some of the {n_folds} folds would have no AUC. "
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
        skipped=tuple(dict.fromkeys(name for each in outer_folds for name in each.skipped)),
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
