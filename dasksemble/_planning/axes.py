"""Turn the columns of a sample into axes that regions can be cut on, and rank them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dasksemble._core.columns.families import family, holds_numbers
from dasksemble._core.columns.features import DATE_PARTS, common_levels
from dasksemble._core.columns.kinds import FEW_LEVELS
from dasksemble._core.columns.reading import Reading, read_levels
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import Rows
from dasksemble.regions import Axis

_PRIOR_ROWS = 20  # a level's mean is shrunk as if it had this many more rows at the overall mean
_RANKING_ROWS = 20_000
_RANKED_TARGETS = 3


@dataclass(frozen=True)
class CutSample:
    """The rows that cuts are chosen on.

    Attributes
    ----------
    axes : the most useful first.
    values : axes x rows.
    targets : rows x columns of numbers that stand for y, each with a mean of 0.
    """

    axes: list[Axis]
    values: np.ndarray
    targets: np.ndarray
    weight: np.ndarray


def cut_sample(
    sample: Rows, outcome: Outcome, readings: Mapping[Hashable, Reading], seed: int
) -> CutSample:
    """`readings` are those of the ensemble's encoders. With none, each column's dtype decides.

    The y of a row with no weight is not used.
    """
    weight = sample.weight_or_ones
    targets = np.zeros((len(sample), 1))
    if weight.any():
        weight = weight / weight[weight > 0].mean()
        targets = outcome.as_numbers(sample.y, weight)
        targets -= np.average(targets, axis=0, weights=weight)

    # Levels get their values from one half of the rows, and axes are judged on the other. A column
    # with many levels would otherwise seem to predict y.
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(weight))
    for_judging, for_levels = np.array_split(shuffled, 2)
    weight_for_levels = _only_at(for_levels, weight)
    for_ranking = np.sort(for_judging[:_RANKING_ROWS])

    axes, values = [], []
    for position, (name, column) in enumerate(pd.DataFrame(sample.X).items()):
        reading = readings.get(name) or _reading_by_dtype(column)
        template = Axis(name if isinstance(sample.X, pd.DataFrame) else None, position, reading)
        for axis in _axes_of(template, column, targets[:, 0], weight_for_levels):
            own = axis.values(sample.X)
            if (own != own[:1]).any():
                axes.append(axis)
                values.append(own)
    matrix = np.array(values).reshape(len(axes), len(sample))
    usefulness = _usefulness(matrix[:, for_ranking], targets[for_ranking], weight[for_ranking])
    order = np.argsort(-usefulness, kind="stable")
    if any(len(axis.levels) > FEW_LEVELS for axis in axes):
        weight = _only_at(for_judging, weight)
    return CutSample([axes[number] for number in order], matrix[order], targets, weight)


def _only_at(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    kept = np.zeros_like(weight)
    kept[rows] = weight[rows]
    return kept


def _reading_by_dtype(column: pd.Series) -> Reading:
    """A reading that refuses no value, since the user's own learner may well take them all."""
    given = family(column.dtype)
    if given in ("date", "zoned date"):
        return {"kind": "date"}
    if given == "text" and holds_numbers(column):
        return {"kind": "number"}
    return {"kind": "category" if given == "text" else given}


def _axes_of(
    template: Axis, column: pd.Series, target: np.ndarray, weight: np.ndarray
) -> list[Axis]:
    kind = template.reading["kind"]
    if kind in ("number", "duration"):
        return [template]
    if kind == "date":
        return [replace(template, date_part=part) for part in range(len(DATE_PARTS))]
    if kind != "category":
        return []
    try:
        levels = common_levels(template.name, column)
    except TypeError:  # its cells are lists or arrays
        return []
    # Levels are ordered by their mean target. The code -1 becomes the last one.
    codes = read_levels(template.name, column, levels) % (len(levels) + 1)
    sums = np.bincount(codes, weight * target, minlength=len(levels) + 1)
    counts = np.bincount(codes, weight, minlength=len(levels) + 1)
    return [replace(template, levels=list(levels), level_values=sums / (counts + _PRIOR_ROWS))]


def _usefulness(values: np.ndarray, targets: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """How often a quick boosted model splits on each axis.

    Unlike their gain, this favours the axes whose effect takes many splits, as an interaction
    does. Those are the ones that a model within a region finds easier.
    """
    import lightgbm  # slow to import

    total = np.zeros(len(values))
    if len(values) < 2 or not weight.any():
        return total
    parameters = {
        "learning_rate": 0.3,
        "num_leaves": 63,
        "max_bin": 63,
        "min_data_in_leaf": 10,
        "feature_pre_filter": False,
        "num_threads": 1,
        "force_row_wise": True,
        "verbose": -1,
    }
    X = np.where(np.isfinite(values.T), values.T, np.nan)
    data = lightgbm.Dataset(X, targets[:, 0], weight=weight, params=parameters).construct()
    for target in targets.T[:_RANKED_TARGETS]:
        model = lightgbm.train(parameters, data.set_label(target), num_boost_round=60)
        total += model.feature_importance("split")
    return total
