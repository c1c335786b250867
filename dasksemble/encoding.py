"""Turn a raw table into numbers, for the built-in library."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dasksemble._rows import numeric

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|row|rowid)$)|[a-z]I[dD]$|^Unnamed: \d+$")
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"
_MOST_INDICATORS = 32
_DAY = pd.Timedelta(days=1)


def _kind(name: Hashable, column: pd.Series) -> str:
    values = column.dropna()
    if not len(values):
        return "dropped"
    inferred = types.infer_dtype(values.head(1000))
    if inferred in ("datetime64", "datetime", "date", "period"):
        return "date"
    if inferred in ("timedelta64", "timedelta"):
        return "duration"
    if inferred in ("integer", "floating", "mixed-integer-float", "decimal", "boolean"):
        return "dropped" if _ID_NAME.search(str(name)) and values.is_unique else "number"
    if inferred == "string" and values.head(1000).str.fullmatch(_ISO_DATE).all():
        return "date"
    return "category"


def _as_text(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Codes and levels. As text, a level is the same whichever dtype carries it."""
    codes, levels = pd.factorize(column)
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in levels]
    return codes, pd.Index(list(map(str, whole)), dtype=object)


def _date_parts(column: pd.Series) -> Iterator[pd.Series]:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    when = pd.to_datetime(column, utc=True, errors="coerce", format="ISO8601")
    yield (when - pd.Timestamp(0, tz="UTC")) / _DAY
    yield from (when.dt.month, when.dt.day_of_week, when.dt.hour + when.dt.minute / 60)


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode numbers, booleans, text categories, dates and durations, with missing values.

    A date, also one written as ISO 8601 text, becomes its day number, month, weekday and hour
    in UTC. A level that was not met at least twice in training counts as missing, so text IDs
    vanish. A numeric column is dropped if its name is like an ID's and no value repeats. Infinity
    counts as missing. Sparse matrices pass through. The encoder never looks at y.

    Parameters
    ----------
    output : {"codes", "categories", "dense"}, default="dense"
        "codes": a matrix with NaN, and levels numbered by frequency. "categories": the same as
        a frame whose levels are categoricals. "dense": standardised numbers with the median for
        NaN, indicators of NaN, and indicators of the 32 commonest levels of each category.

    Attributes
    ----------
    kinds_ : dict
        For each column: "number", "date", "duration", "category" or "dropped".
    levels_ : dict
        For each category, its levels, commonest first.
    """

    def __init__(self, output: str = "dense") -> None:
        self.output = output

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, levels and scale."""
        self.n_features_in_ = np.shape(X)[1]
        self.kinds_: dict[Hashable, str] = {}
        self.levels_: dict[Hashable, pd.Index] = {}
        if sparse.issparse(X):
            return self
        for name, column in pd.DataFrame(X).items():
            self.kinds_[name] = _kind(name, column)
            if self.kinds_[name] == "category":
                codes, levels = _as_text(column)
                counts = pd.Series(np.bincount(codes[codes >= 0]), levels).groupby(level=0).sum()
                common = counts[counts > 1].sort_values(ascending=False, kind="stable")
                if common.sum() > 0.1 * counts.sum():
                    self.levels_[name] = common.index
                else:
                    self.kinds_[name] = "dropped"
        if self.output == "dense":
            numbers = pd.DataFrame(self._numbers(X))
            self.median_, self.gaps_ = (
                numbers.median().fillna(0).to_numpy(),
                numbers.isna().any().to_numpy(),
            )
            self.scale_ = (
                numbers.std().where(lambda s: s > 1e-12 * np.abs(self.median_), 1).to_numpy()
            )
        return self

    def _numbers(self, X: Any) -> np.ndarray:
        matrix = numeric(X) if set(self.kinds_.values()) == {"number"} else None
        if matrix is None:
            X, columns = pd.DataFrame(X), []
            for name, kind in self.kinds_.items():
                if kind == "number":
                    columns.append(pd.to_numeric(X[name]))
                elif kind == "duration":
                    columns.append(pd.to_timedelta(X[name]) / _DAY)
                elif kind == "date":
                    columns.extend(_date_parts(X[name]))
            values = [column.to_numpy(float, na_value=np.nan) for column in columns]
            matrix = np.column_stack(values or [np.zeros(len(X))])
        return np.where(np.isfinite(matrix), matrix, np.nan).astype(float, copy=False)

    def transform(self, X: Any) -> Any:
        """Encode rows that have the training columns."""
        check_is_fitted(self)
        if sparse.issparse(X):
            return X.astype(float)
        numbers, codes = self._numbers(X), []
        for name, known in self.levels_.items():
            own, levels = _as_text(pd.DataFrame(X)[name])
            codes.append((np.append(known.get_indexer(levels), -1)[own], len(known)))
        if self.output == "dense":
            missing = np.isnan(numbers)
            scaled = np.where(missing, 0, (numbers - self.median_) / self.scale_)
            indicators = [
                c[:, None] == np.arange(k == 2, min(k, _MOST_INDICATORS)) for c, k in codes
            ]
            return np.column_stack([scaled, missing[:, self.gaps_], *indicators])
        if self.output == "codes" or not codes:
            return np.column_stack([numbers, *(np.where(c < 0, np.nan, c) for c, _ in codes)])
        columns = [*numbers.T, *(pd.Categorical.from_codes(c, range(k)) for c, k in codes)]
        return pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags


class RelevanceScaler(TransformerMixin, BaseEstimator):
    """Scale standardised features for a kernel, so that their variances sum to 1.

    Parameters
    ----------
    power : float, default=0.5
        Each feature is first multiplied by this power of the size of its ridge coefficient.
    classify : bool, default=False
        Whether y holds labels.
    """

    def __init__(self, power: float = 0.5, classify: bool = False) -> None:
        self.power = power
        self.classify = classify

    def fit(self, X: Any, y: Any) -> Self:
        """Learn ``scale_``."""
        X = np.asarray(X)
        target = pd.get_dummies(y, dtype=float).to_numpy() if self.classify else y
        coef = RidgeCV(np.logspace(-3, 4, 8)).fit(X, target).coef_
        scale = np.linalg.norm(np.atleast_2d(coef), axis=0) ** self.power
        self.scale_ = scale / (np.sqrt(np.var(X * scale, axis=0).sum()) or 1)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Multiply by ``scale_``."""
        return np.asarray(X) * self.scale_
