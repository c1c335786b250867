"""Matplotlib plots of fitted ensembles and evaluations. They need the ``plot`` extra.

Each function draws on `ax`, or on a new figure if that is None, and returns the axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dasksemble._core.ensemble import Ensemble
from dasksemble._core.rows import Rows
from dasksemble.auc import half_width
from dasksemble.evaluation import CrossValidation, risk_by_fold

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Plots need Matplotlib: pip install matplotlib") from error

__all__ = ["plot_blocks", "plot_correlation", "plot_risks", "plot_weights"]

_MOST_LABELS = 24


def _summary(ensemble: Any) -> pd.DataFrame:
    if not isinstance(ensemble, Ensemble):
        raise TypeError(
            f"This plot takes a fitted ensemble, not a {type(ensemble).__name__}. For a "
            "cross_validate result, use plot_risks, or plot its .weights."
        )
    return ensemble.summary()


def _axes(ax: Any, rows: int) -> Any:
    height = np.clip(1.6 + 0.25 * rows, 2.6, 5.5)
    return plt.subplots(figsize=(7, height), layout="constrained")[1] if ax is None else ax


def _label(axis: Any, labels: Sequence[Any], at: Sequence[float] | None = None) -> None:
    """Tick labels as plain text, thinned out until they can be read."""
    most = _MOST_LABELS // (2 if axis.axis_name == "x" else 1)
    step = -(-len(labels) // most)
    text = [s if len(s) <= 36 else f"{s[:22]}…{s[-12:]}" for s in map(str, labels)][::step]
    slanted = axis.axis_name == "x" and sum(map(len, text)) > 50
    style = {"rotation": 40, "ha": "right"} if slanted else {}
    axis.set_ticks(list(at or range(len(labels)))[::step], text, parse_math=False, **style)


def _label_models(axis: Any, names: Sequence[Any], learners: Sequence[Any]) -> None:
    """Name each model, or if they are many, each learner's run of models."""
    places = pd.Series(range(len(names))).groupby(list(learners), sort=False).mean()
    if len(names) <= _MOST_LABELS or len(places) == 1:
        _label(axis, names)
    else:
        _label(axis, list(places.index), list(places))


def _heatmap(ax: Any, table: pd.DataFrame, name: str, **style: Any) -> None:
    image = ax.imshow(table.to_numpy(float), aspect="auto", interpolation="nearest", **style)
    ax.figure.colorbar(image, ax=ax, label=name)
    _label(ax.xaxis, list(table.columns))
    _label(ax.yaxis, list(table.index))
    if max(table.shape) <= _MOST_LABELS:
        ax.hlines(np.arange(len(table) - 1) + 0.5, -0.5, table.shape[1] - 0.5, "w", linewidth=1)
        ax.vlines(np.arange(table.shape[1] - 1) + 0.5, -0.5, len(table) - 0.5, "w", linewidth=1)
    for (i, j), value in np.ndenumerate(table) if max(table.shape) <= 10 else ():
        if value == value:
            dark = sum(image.cmap(image.norm(value))[:3]) < 1.6
            text = f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2f}"
            ax.text(j, i, text, ha="center", va="center", color="w" if dark else "k", size=8)


def plot_weights(ensemble: Any, *, ax: Any = None) -> Any:
    """The metalearner's weights: bars, or a map of learners by subsets if both are several."""
    table = _summary(ensemble)
    if not hasattr(ensemble, "weights_"):
        raise ValueError('Only a named metalearner has weights. Try .restack("nonnegative").')
    learners, subsets = table["learner"].unique(), table["subset"].unique()
    ax = _axes(ax, len(learners))
    if len(subsets) == 1:
        ax.barh(range(len(table)), table["weight"])
        _label(ax.yaxis, list(learners))
        ax.set(xlabel="Weight", ylim=(len(table) - 0.5, -0.5))
    elif len(learners) == 1:
        ax.bar(range(len(table)), table["weight"], width=0.8 if len(table) < 50 else 1)
        _label(ax.xaxis, list(subsets))
        ax.set(xlabel="Subset", ylabel="Weight")
    else:
        grid = table.pivot(index="learner", columns="subset", values="weight").loc[
            learners, subsets
        ]
        top, signed = table["weight"].abs().max(), table["weight"].min() < 0
        _heatmap(
            ax, grid, "Weight", cmap="RdBu" if signed else "Blues", vmin=-top * signed, vmax=top
        )
        ax.set(xlabel="Subset")
    ax.set_title("Weights")
    return ax


def _level_one_risks(ensemble: Any) -> tuple[pd.DataFrame, str]:
    risk, rows = _summary(ensemble)["risk"], Rows(None, ensemble._fitted["targets"])
    loss = "log_loss" if hasattr(ensemble, "classes_") else "squared_error"
    Z = ensemble.level_one_.to_numpy().reshape(len(rows), len(risk), -1).swapaxes(0, 1)
    fold = np.zeros(len(rows), dtype=int)
    se = [risk_by_fold(z[:, 0] if z.shape[1] == 1 else z, rows, fold, loss)[1] for z in Z]
    margin = half_width(np.array(se), 0.95)
    return pd.DataFrame({"risk": risk, "ci_low": risk - margin, "ci_high": risk + margin}), loss


def plot_risks(result: Any, *, ax: Any = None) -> Any:
    """Risks with their intervals, from `cross_validate` or from a fitted ensemble's level one."""
    evaluated = isinstance(result, CrossValidation)
    table, loss = (result.risk, result.loss) if evaluated else _level_one_risks(result)
    ax, many = _axes(ax, len(table)), len(table) > _MOST_LABELS
    if evaluated:
        best = table.loc["ensemble"]
        ax.axvspan(best["ci_low"], best["ci_high"], color="C1", alpha=0.15, linewidth=0)
        ax.axvline(best["risk"], color="C1", label="ensemble")
        if many:
            table = table.iloc[2:]
            ax.legend()
    rows = np.arange(len(table))
    colors = ["C1" if evaluated and name == "ensemble" else "C0" for name in table.index]
    ax.hlines(rows, table["ci_low"], table["ci_high"], colors, alpha=0.35 if many else 1)
    ax.scatter(table["risk"], rows, s=6 if many else 30, c=colors)
    _label_models(ax.yaxis, list(table.index), [n.rsplit("[", 1)[0] for n in table.index])
    name = "AUC" if loss == "auc" else loss.replace("_", " ").capitalize()
    title = "Cross-validated risk" if evaluated else "Level-one risk, with 95% intervals"
    ax.set(xlabel=name, title=title, ylim=(len(table) - 0.5, -0.5))
    return ax


def plot_correlation(ensemble: Any, *, ax: Any = None) -> Any:
    """The correlation between the models' level-one predictions, averaged over classes."""
    table = _summary(ensemble)
    Z = ensemble.level_one_.to_numpy().reshape(len(ensemble.level_one_), len(table), -1)
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant model stays blank
        matrix = np.mean([np.atleast_2d(np.corrcoef(z)) for z in Z.T], axis=0)
    ax = _axes(ax, 100)
    _heatmap(ax, pd.DataFrame(matrix), "Correlation", cmap="viridis", vmax=1)
    for axis in (ax.xaxis, ax.yaxis):
        _label_models(axis, list(table.index), list(table["learner"]))
    ax.set_title("Level-one correlation")
    return ax


def plot_blocks(ensemble: Any, *, ax: Any = None) -> Any:
    """The subset x fold layout: how many level-one rows each block holds."""
    _summary(ensemble)
    blocks = ensemble._fitted["blocks"]
    ax = _axes(ax, len(blocks))
    _heatmap(ax, blocks, "Rows", cmap="Blues", vmin=0)
    ax.set(ylabel="Subset", title="Level-one rows in each block")
    return ax
