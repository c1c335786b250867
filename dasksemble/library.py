"""Libraries of learners."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import ParameterGrid

from dasksemble._learners import fresh, named


def expand_grid(
    estimator: Any, grid: Mapping[str, Any] | Sequence[Mapping[str, Any]], name: str | None = None
) -> list[tuple[str, Any]]:
    """One named candidate for each point of a parameter grid.

    Parameters
    ----------
    estimator : the learner to vary. It is cloned, not changed.
    grid : a dict of lists of values, or a list of such dicts, as for ``GridSearchCV``.
    name : the stem of the names. By default, the learner's class.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> [name for name, _ in expand_grid(Ridge(), {"alpha": [1, 10]})]
    ['ridge(alpha=1)', 'ridge(alpha=10)']
    """
    stem = name or named(estimator)[0][0]
    candidates = []
    for point in ParameterGrid(grid):
        label = ", ".join(f"{key}={value}" for key, value in point.items()).replace("__", ".")
        candidates.append((f"{stem}({label})", fresh(fresh(estimator).set_params(**point))))
    return candidates


def default_library(classify: bool, **_: Any) -> list[tuple[str, Any]]:
    boosting = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    return [("boosting", boosting())]
