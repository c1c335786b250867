"""Subsets that are regions of feature space, and the fitted classes that route rows to them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from dasksemble._core.arrays import compact, occurring_codes, take
from dasksemble._core.columns.features import date_parts
from dasksemble._core.columns.reading import (
    Reading,
    in_precision,
    read_dates,
    read_durations,
    read_levels,
    read_numbers,
)
from dasksemble._core.composite import Composite
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.stored import Stored
from dasksemble._core.types import Estimator, Features

__all__ = ["Axis", "RegionalModel", "Regions", "View"]


class Regions(BaseEstimator):
    """As ``subsets=``: cut feature space into regions, and fit each learner in each region.

    A random subset thins the data everywhere, but a region keeps all rows of one part of feature
    space. A view is one way of cutting all rows into regions. Its models act as one: each row goes
    to the model of its region. The metalearner weighs the views.

    Parameters
    ----------
    n : int or "auto", default="auto"
        The regions of each view. "auto" is the fewest that keep each within 50 MB,
        and at least two. Small data may get fewer than `n`.
    views : int, default=2
        The ways of cutting.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.svm import SVR
    >>> from dasksemble import SubsembleRegressor
    >>> model = SubsembleRegressor(SVR(), subsets=Regions(4)).fit(*make_friedman1(1000))
    >>> list(model.weights_.index)
    ['svr[tree]', 'svr[medians]']
    """

    def __init__(self, n: int | str = "auto", views: int = 2) -> None:
        self.n = n
        self.views = views


@dataclass(frozen=True, eq=False)
class Axis:
    """One number for each row, from one column of X, that regions are cut on.

    Attributes
    ----------
    column : its name in a frame, or None in an array.
    position : its position in X.
    reading : how it is read, as in ``TableEncoder.readings_``.
    date_part : for a date, the number of its part: the day, month, weekday or hour.
    levels, level_values : for a category, its levels and the number of each. The last number is
        for a level that is missing, rare or new.
    """

    column: Hashable
    position: int
    reading: Reading
    date_part: int = 0
    levels: Sequence[str] = ()
    level_values: np.ndarray | None = None

    @property
    def name(self) -> Hashable:
        return f"x{self.position}" if self.column is None else self.column

    def values(self, X: Features) -> np.ndarray:
        """The number of each row. One that is missing counts as infinity."""
        values = in_precision(self._read(X), self.reading)
        return np.where(np.isfinite(values), values, np.inf)

    def _read(self, X: Features) -> np.ndarray:
        kind = self.reading["kind"]
        if isinstance(X, pd.DataFrame):
            column = X.iloc[:, self.position] if self.column is None else X[self.column]
        elif kind == "number" and X.dtype.kind in "biuf":
            return X[:, self.position].astype(float)
        else:
            column = pd.Series(X[:, self.position])
        if self.reading.get("lenient"):
            return pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        if kind == "number":
            return read_numbers(self.name, column, self.reading)
        if kind == "duration":
            return read_durations(self.name, column)
        if kind == "date":
            return date_parts(read_dates(self.name, column, self.reading))[self.date_part]
        codes = read_levels(self.name, column, pd.Index(self.levels, dtype=object))
        return cast(np.ndarray, self.level_values)[codes]


@dataclass(frozen=True, eq=False)
class View:
    """A binary tree of cuts, whose leaves are the regions. Node 0 is its root.

    Attributes
    ----------
    axis, threshold, children : for each node. A row goes to the first child if its value on the
        axis of that number is at most the threshold. Both children of a leaf are that leaf.
    region : for each node, the number of its region; -1 unless it is a leaf.
    depth : the most cuts between the root and a leaf.
    rules : each region in words.
    """

    name: str
    axes: Sequence[Axis]
    axis: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    region: np.ndarray
    depth: int
    rules: Sequence[str]

    @property
    def n_regions(self) -> int:
        return len(self.rules)

    def regions_of(self, X: Features) -> np.ndarray:
        """The number of each row's region."""
        n_rows = X.shape[0]
        node = np.zeros(n_rows, dtype=np.intp)
        if n_rows and self.axes:
            values = np.concatenate([axis.values(X) for axis in self.axes])
            first_value = self.axis * n_rows  # where each node's axis starts in `values`
            rows = np.arange(n_rows)
            for _ in range(self.depth):
                side = values[first_value[node] + rows] > self.threshold[node]
                node = self.children[node, side.view(np.uint8)]
        return compact(self.region[node], self.n_regions)


@dataclass(frozen=True, eq=False, repr=False)
class RegionalModel(Composite):
    """One learner's models in all regions of a view. This is its entry in ``estimators_``.

    Attributes
    ----------
    estimators : for each region, its fitted models. There are several where ties forced a random
        split, and they are averaged. There are none if it had no rows to train on.
    class_codes : for each of those models that is a classifier, the classes that it has met.
    fallback : the prediction where there is no model: the mean of y, or the classes' shares.
    n_rows : the rows that each region trained on.
    risks : each region's risk on level one; NaN if it has no rows there.
    """

    view: View
    estimators: Sequence[Sequence[Estimator]]
    class_codes: Sequence[Sequence[np.ndarray | None]]
    fallback: np.ndarray
    n_rows: np.ndarray
    risks: np.ndarray
    stored_outcome: Stored

    def __repr__(self) -> str:
        return f"RegionalModel(view={self.view.name!r}, regions={self.view.n_regions})"

    def models_of(self, region: int) -> list[Model]:
        return list(map(Model, self.estimators[region], self.class_codes[region], strict=True))

    def _predict_by_public_calls(self, X: Features) -> np.ndarray:
        def predict_region(region: int, rows: Features) -> list[np.ndarray]:
            return [model.predict(rows.copy(), self.outcome) for model in self.models_of(region)]

        return self.predict_with(predict_region, X)

    def predict_with(
        self, predict_region: Callable[[int, Features], Sequence[np.ndarray]], X: Features
    ) -> np.ndarray:
        """Route the rows. `predict_region` gives the predictions of each model of one region."""
        return join_regions(
            self.view.regions_of(X),
            lambda region, rows: predict_region(
                region, X if len(rows) == len(X) else take(X, rows)
            ),
            self.n_rows,
            self.fallback,
            self.outcome,
        )


def join_regions(
    region_of_row: np.ndarray,
    predictions_for: Callable[[int, np.ndarray], Sequence[np.ndarray]],
    n_training_rows: np.ndarray,
    fallback: np.ndarray,
    outcome: Outcome,
) -> np.ndarray:
    """One prediction for each row, from those that each region's models make for its own rows."""
    joined = np.empty((len(region_of_row), *outcome.shape))
    for region, rows in occurring_codes(region_of_row, len(n_training_rows)):
        if n_training_rows[region] == 0:
            joined[rows] = outcome.without_certainty(fallback[None], n_training_rows.sum())
            continue
        first, *others = predictions_for(region, rows)
        mean = np.mean([first, *others], axis=0) if others else first
        joined[rows] = outcome.without_certainty(mean, n_training_rows[region])
    return joined
