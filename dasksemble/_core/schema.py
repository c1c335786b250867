"""What X looks like: bring every chunk, at fit and at prediction, to one form."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from dasksemble._core.columns import parsing
from dasksemble._core.types import Features, LazyCollection

# scikit-learn's encoders and imputers take NaN for a missing string, but not pd.NA.
_STRING = pd.StringDtype(na_value=np.nan)


def as_features(X: Any) -> Any:
    """An in-memory X as a pandas object, a NumPy array or a CSR matrix."""
    if isinstance(X, str | os.PathLike):
        raise TypeError("X is a path. Read it first, as with dask.dataframe.read_parquet(path).")
    polars = sys.modules.get("polars")
    if polars and isinstance(X, polars.LazyFrame):
        raise TypeError("X is a Polars LazyFrame. Call .collect(), or read the files with Dask.")
    if polars and isinstance(X, polars.DataFrame | polars.Series):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pd.Series) and not pd.api.types.is_numeric_dtype(X):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.shape[1]:
        return X
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        return np.array(X, dtype=object)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    if not sparse.issparse(X):
        X = np.asarray(X)
        if X.ndim == 1 and X.dtype.kind in "OUT":
            return X
    return check_array(
        X,
        accept_sparse="csr",
        dtype=None,
        ensure_all_finite=False,
        ensure_min_samples=0,
        allow_nd=True,
        input_name="X",
    )


def has_columns(X: object) -> TypeGuard[pd.DataFrame]:
    """Whether this is a pandas or Dask DataFrame."""
    return hasattr(X, "columns") and getattr(X, "ndim", None) == 2


def as_column(values: Any, name: str) -> np.ndarray:
    """One value per row as a flat NumPy array."""
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse. Pass a dense array with one value per row.")
    values = np.asarray(values)
    if values.dtype.names:
        raise TypeError(
            f"{name} is a structured array with the fields {values.dtype.names}, as survival "
            "models take. Pass one number or label per row."
        )
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array, got shape {values.shape}. Pass one value per row."
        )
    return values


def categorical_dtypes(X: Any) -> dict[Hashable, pd.CategoricalDtype]:
    if not has_columns(X):
        return {}
    return {k: v for k, v in X.dtypes.items() if isinstance(v, pd.CategoricalDtype)}


def union_dtype(dtypes: Sequence[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """One set of levels for a column whose partitions each have their own."""
    first = dtypes[0]
    if all(dtype.categories.equals(first.categories) for dtype in dtypes):
        return first
    levels = first.categories.append([dtype.categories for dtype in dtypes[1:]])
    return pd.CategoricalDtype(levels.factorize(sort=not first.ordered)[1], first.ordered)


def _recode(column: pd.Series, dtype: pd.CategoricalDtype) -> pd.Categorical:
    """Known levels keep their training codes; new ones go after them."""
    values = pd.Categorical(column).remove_unused_categories()
    families = {parsing.value_family(None, each) for each in (values.dtype, dtype)}
    if len(values.categories) and families == {"number", "text"}:
        return values  # mixing them would hide the change
    new = values.categories.difference(dtype.categories)
    levels = dtype.categories.append(new) if len(new) else dtype.categories
    return values.set_categories(levels, ordered=dtype.ordered)


def _is_na_string(dtype: Any) -> bool:
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.type is str
    return isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA


@dataclass(frozen=True)
class Schema:
    """The features that the learners were given.

    Attributes
    ----------
    families : what each named column held. It is empty if every learner reads raw columns itself.
    is_sparse : whether X was a sparse matrix, if that is known.
    """

    width: int | None  # None for a single column of text
    names: list[Hashable] | None = None
    categories: dict[Hashable, pd.CategoricalDtype] = field(default_factory=dict)
    families: dict[Hashable, str] = field(default_factory=dict)
    is_sparse: bool | None = None

    def with_families(self, X: Features | LazyCollection) -> Schema:
        """This schema, with a record of what the columns of a pandas or Dask frame hold."""
        if self.names is None:
            return self
        families = {}
        dtypes = dict(cast(pd.DataFrame, X).dtypes.items())
        for name in self.names:
            # Only their values tell what objects are, and those of a lazy frame are not at hand.
            values = X[name] if isinstance(X, pd.DataFrame) and dtypes[name] == "O" else None
            if family := parsing.value_family(values, self.categories.get(name, dtypes[name])):
                families[name] = family
        return replace(self, families=families)

    def match_families(self, X: Any) -> Any:
        """Conformed rows to predict, if their columns hold what they did at fit.

        Numbers that have become text are read back. No other change can be undone for sure.
        """
        for name, dtype in X.dtypes.items() if self.families else ():
            fitted = self.families.get(name)
            if fitted is None or (fitted == "number" and dtype.kind in "biuf"):
                continue
            column = X[name]
            if isinstance(dtype, pd.CategoricalDtype):
                if dtype == self.categories.get(name):
                    continue
                column = pd.Series(column.cat.remove_unused_categories().cat.categories.tolist())
            given = parsing.value_family(column, column.dtype)
            if given in (fitted, None) or not column.count():
                continue
            if (fitted, given) != ("number", "text") or name in self.categories:
                parsing.refuse_other_kind(name, fitted, given)
            X = X.copy(deep=False)
            X[name] = parsing.read_numbers(name, column, {})
        return X

    def check(self, X: Any, owner: str) -> None:
        """Refuse an X, lazy or not, that lacks the features."""
        if self.names is not None and has_columns(X):
            present = set(X.columns)
            if missing := [name for name in self.names if name not in present]:
                raise ValueError(
                    f"X lacks the features {missing}, which {owner} was fitted on. "
                    "Add them; other columns and the order of columns do not matter."
                )
            return
        width = X.shape[1] if X.ndim > 1 else None
        if width is None and self.width is not None:
            raise ValueError("X has one dimension. Reshape your data to rows x features.")
        if width != self.width and width == width:  # NaN: a lazy array of unknown width
            raise ValueError(
                f"X has {width} features, but {owner} is expecting "
                f"{self.width or 'one column of text, not a table of'} features as input."
            )

    def conform(self, X: Any) -> Any:
        """X with the training columns, in their order and with their levels."""
        if isinstance(X, pd.Series):
            if isinstance(X.dtype, pd.CategoricalDtype):
                X = pd.Series(np.asarray(X), X.index, name=X.name)
            return X.astype(_STRING) if _is_na_string(X.dtype) else X
        # Learners take the two differently: XGBoost, for one, reads a sparse zero as missing.
        if self.is_sparse is False and sparse.issparse(X):
            X = X.toarray()
        if self.names is None:
            X = X.to_numpy() if isinstance(X, pd.DataFrame) else X
            return sparse.csr_matrix(X) if self.is_sparse and not sparse.issparse(X) else X
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X, columns=self.names).infer_objects()
        elif list(X.columns) != self.names:
            X = X[self.names]
        changed = {}
        for name, dtype in zip(self.names, X.dtypes, strict=True):
            if (wanted := self.categories.get(name)) is not None:
                if dtype != wanted or not dtype.categories.equals(wanted.categories):
                    changed[name] = _recode(X[name], wanted)
            elif _is_na_string(dtype):
                changed[name] = X[name].astype(_STRING).array
        if changed:
            X = X.copy(deep=False)
            for name, values in changed.items():
                X[name] = values
        return X
