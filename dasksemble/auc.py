"""Cross-validated AUC, with an interval from its influence curve."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from dasksemble._core.arrays import positions_by_code
from dasksemble._core.checks import as_numbers, require
from dasksemble._core.ranking import auc_placements
from dasksemble._core.rows import Rows
from dasksemble._core.schema import as_column
from dasksemble._data.census import check_values


class CVAUC(NamedTuple):
    """The mean of the folds' AUCs, its standard error and its confidence interval."""

    auc: float
    se: float
    ci: tuple[float, float]


def half_width(se: Any, confidence: float) -> Any:
    require(0 < confidence < 1, "confidence", confidence, "between 0 and 1, such as 0.95")
    return special.ndtri((1 + confidence) / 2) * se


def fold_aucs(
    positive: np.ndarray,
    prediction: np.ndarray,
    fold: np.ndarray,
    groups: np.ndarray | None,
    weight: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Each fold's AUC, and the standard error of their mean. Folds and groups are codes."""
    share = np.average(positive, weights=weight)
    units = len(fold) if groups is None else len(np.unique(groups))
    aucs, variances = [], []
    for rows in filter(len, positions_by_code(fold, fold.max() + 1)):
        is_positive, w = positive[rows], weight[rows]
        if not (w[is_positive].any() and w[~is_positive].any()):
            raise ValueError(
                "A fold has one class only, so it has no AUC. Use fewer, stratified folds."
            )
        auc, placements = auc_placements(prediction[rows], is_positive, w)
        influence = (placements - auc) / np.where(is_positive, share, 1 - share)
        influence *= w * units / weight.sum()
        if groups is not None:
            influence = np.bincount(pd.factorize(groups[rows])[0], influence)
        aucs.append(auc)
        variances.append(np.mean(influence**2))
    return np.array(aucs), float(np.sqrt(np.mean(variances) / units))


def cv_auc(
    y: Any, prediction: Any, fold: Any, *, groups: Any = None, confidence: float = 0.95
) -> CVAUC:
    """The cross-validated AUC of held-out predictions, as in R's cvAUC.

    Ties count one half, in the AUC and in its influence curve.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Two labels. The one that sorts last is the positive class.
    prediction : array-like of shape (n_samples,)
        Scores, higher for the positive class.
    fold : array-like of shape (n_samples,)
        The fold in which each row was held out.
    groups : array-like of shape (n_samples,), default=None
        Labels of rows that are not independent. Each group must lie in one fold.
    confidence : float, default=0.95

    Examples
    --------
    >>> cv_auc([0, 1, 0, 1], [0.1, 0.9, 0.5, 0.5], fold=[0, 0, 1, 1]).auc
    0.75
    """
    given = {"y": y, "prediction": prediction, "fold": fold, "groups": groups}
    columns = {name: as_column(v, name) for name, v in given.items() if v is not None}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise ValueError(f"Pass one value per row: {lengths}.")
    check_values(Rows(None, columns), classify=True)
    scores = as_numbers(columns.pop("prediction"), "prediction")
    codes = {name: pd.factorize(column, sort=True)[0] for name, column in columns.items()}
    if (n_classes := codes["y"].max(initial=-1) + 1) != 2:
        raise ValueError(f"An AUC needs two classes, but y has {n_classes}.")
    if groups is not None and pd.Series(codes["fold"]).groupby(codes["groups"]).nunique().max() > 1:
        raise ValueError("fold splits a group. Hold out each group in one fold.")
    weight = np.ones(len(scores))
    aucs, se = fold_aucs(codes["y"] == 1, scores, codes["fold"], codes.get("groups"), weight)
    auc, margin = float(aucs.mean()), float(half_width(se, confidence))
    return CVAUC(auc, se, (max(auc - margin, 0.0), min(auc + margin, 1.0)))
