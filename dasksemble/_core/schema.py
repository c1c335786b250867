"""What X looks like: bring every chunk, at fit and at prediction, to one form."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from dasksemble._core.columns.families import dtype_name, refuse_other_kind, value_family
from dasksemble._core.columns.reading import read_numbers
from dasksemble._core.types import Features, LazyCollection, loaded_types

# scikit-learn's encoders and imputers take NaN for a missing string, but not pd.NA.
_STRING = pd.StringDtype(na_value=np.nan)


def as_features(X: object) -> Features:
    """An in-memory X as a pandas object, a NumPy array or a CSR matrix."""
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            "X is a path or a text. Read it first, as with dask.dataframe.read_parquet(path) "
            "or json.loads(text)."
        )
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.shape[1]:
        return X  # the usual case, which is spared the checks below
    if isinstance(X, loaded_types("polars", "LazyFrame")):
        raise TypeError("X is a Polars LazyFrame. Call .collect(), or read the files with Dask.")
    if isinstance(X, loaded_types("polars", "DataFrame", "Series")):
        X = X.to_pandas()  # type: ignore[attr-defined]
    if isinstance(X, pd.DataFrame):
        return X

    # One column of text may be a Series, a list or a flat array.
    if isinstance(X, pd.Series) and not pd.api.types.is_numeric_dtype(X):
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


def as_column(values: object, name: str) -> np.ndarray:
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


def categorical_dtypes(X: object) -> dict[Hashable, pd.CategoricalDtype]:
    if not has_columns(X):
        return {}
    return {
        name: dtype for name, dtype in X.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)
    }


def union_dtype(dtypes: Sequence[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """One set of levels for a column whose partitions each have their own."""
    first = dtypes[0]
    if all(dtype.categories.equals(first.categories) for dtype in dtypes):
        return first
    levels = first.categories.append([dtype.categories for dtype in dtypes[1:]])
    _, distinct = levels.factorize(sort=not first.ordered)
    return pd.CategoricalDtype(distinct, first.ordered)


def _with_new_levels(known: pd.CategoricalDtype, given: pd.CategoricalDtype) -> pd.Index | None:
    """The known levels, and then any others. None for numbers and text, whose mix would hide it."""
    families = {value_family(None, each) for each in (known, given)}
    if len(given.categories) and families == {"number", "text"}:
        return None
    new = given.categories.difference(known.categories)
    return known.categories.append(new) if len(new) else known.categories


def _recode(column: pd.Series, dtype: pd.CategoricalDtype) -> pd.Categorical:
    """Known levels keep their training codes; new ones go after them."""
    values = pd.Categorical(column).remove_unused_categories()
    levels = _with_new_levels(dtype, values.dtype)
    return values if levels is None else values.set_categories(levels, ordered=dtype.ordered)


def _is_na_string(dtype: object) -> bool:
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.type is str
    return isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA


@dataclass(frozen=True)
class Schema:
    """The features that the learners were given.

    Attributes
    ----------
    families : what each named column held. It is empty if every learner reads raw columns itself.
    dtypes : the names of those columns' dtypes, as far as they have any.
    is_sparse : whether X was a sparse matrix, if that is known.
    """

    width: int | None  # None for a single column of text
    names: list[Hashable] | None = None
    categories: dict[Hashable, pd.CategoricalDtype] = field(default_factory=dict)
    families: dict[Hashable, str] = field(default_factory=dict)
    is_sparse: bool | None = None
    dtypes: dict[Hashable, str] = field(default_factory=dict)

    def with_families(self, X: Features | LazyCollection) -> Schema:
        """This schema, with a record of what the columns of a pandas or Dask frame hold."""
        if self.names is None:
            return self
        families, dtype_names = {}, {}
        dtypes = dict(cast(pd.DataFrame, X).dtypes.items())
        for name in self.names:
            # Only their values tell what objects are, and those of a lazy frame are not at hand.
            values = X[name] if isinstance(X, pd.DataFrame) and dtypes[name] == "O" else None
            family = value_family(values, self.categories.get(name, dtypes[name]))
            if family is not None:
                families[name] = family
            if (text := dtype_name(values, dtypes[name])) is not None:
                dtype_names[name] = text
        return replace(self, families=families, dtypes=dtype_names)

    def extended_by(self, later: Schema) -> Schema:
        """With the levels that a later batch adds, after the known ones, whose codes stay."""
        for name in self.families.keys() & later.families.keys():
            if self.families[name] != later.families[name]:
                refuse_other_kind(name, self.families[name], later.families[name])
        categories = {}
        for name, dtype in self.categories.items():
            levels = _with_new_levels(dtype, later.categories[name])
            categories[name] = (
                dtype if levels is None else pd.CategoricalDtype(levels, dtype.ordered)
            )
        return replace(self, categories=categories, families=later.families | self.families)

    def match_families(self, X: Features) -> Features:
        """Conformed rows to predict, if their columns hold what they did at fit.

        Numbers that have become text are read back, and times go back to their zone. No other
        change can be undone for sure.
        """
        if not self.families:
            return X
        frame = cast(pd.DataFrame, X)
        read_back = {}
        for name, dtype in frame.dtypes.items():
            given = self._changed_family(frame, name, dtype)
            if given is None:
                if self._changed_zone(name, dtype):
                    times = pd.to_datetime(frame[name], utc=True)
                    read_back[name] = times.astype(self.dtypes[name])
                continue
            fitted = self.families[name]
            if (fitted, given) != ("number", "text") or name in self.categories:
                refuse_other_kind(name, fitted, given)
            read_back[name] = read_numbers(name, frame[name], reading={})
        return with_columns(frame, read_back)

    def _changed_zone(self, name: Hashable, dtype: object) -> bool:
        return self.families.get(name) == "zoned date" and dtype != self.dtypes.get(name, dtype)

    def _changed_family(self, X: pd.DataFrame, name: Hashable, dtype: np.dtype) -> str | None:
        """What a column holds now, if that is known to differ from what it held at fit."""
        fitted = self.families.get(name)
        if fitted is None or (fitted == "number" and dtype.kind in "biuf"):
            return None
        values = X[name]
        if isinstance(dtype, pd.CategoricalDtype):
            if dtype == self.categories.get(name):
                return None
            values = pd.Series(values.cat.remove_unused_categories().cat.categories.tolist())
        given = value_family(values, values.dtype)
        return None if given == fitted or not values.count() else given

    def check(self, X: Features | LazyCollection, owner: str) -> None:
        """Refuse an X, lazy or not, that lacks the features."""
        if self.names is not None and has_columns(X):
            present = set(X.columns.tolist())
            missing = [name for name in self.names if name not in present]
            if missing:
                raise ValueError(
                    f"X lacks the features {missing}, which {owner} was fitted on. "
                    "Add them; other columns and the order of columns do not matter."
                )
            return
        width = X.shape[1] if X.ndim > 1 else None
        if width is None and self.width is not None:
            raise ValueError("X has one dimension. Reshape your data to rows x features.")
        is_unknown = width is not None and math.isnan(width)  # as that of a lazy array can be
        if width != self.width and not is_unknown:
            raise ValueError(
                f"X has {width} features, but {owner} is expecting "
                f"{self.width or 'one column of text, not a table of'} features as input."
            )

    def conform(self, X: Features) -> Features:
        """X with the training columns, in their order and with their levels."""
        if isinstance(X, pd.Series):
            return _conformed_text(X)
        # Learners take sparse and dense differently: XGBoost reads a sparse zero as missing.
        if self.is_sparse is False and sparse.issparse(X):
            X = cast(sparse.csr_matrix, X).toarray()
        if self.names is not None:
            return self._conformed_frame(X, self.names)
        if isinstance(X, pd.DataFrame):
            X = X.to_numpy()
        return sparse.csr_matrix(X) if self.is_sparse and not sparse.issparse(X) else X

    def select(self, X: pd.DataFrame) -> pd.DataFrame:
        """The training columns, in their order."""
        return X if X.columns.tolist() == self.names else X[self.names]

    def _conformed_frame(self, X: Features, names: list[Hashable]) -> pd.DataFrame:
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, columns=names).infer_objects()
        frame = self.select(frame)
        changed = {}
        for name, dtype in zip(names, frame.dtypes.tolist(), strict=True):
            wanted = self.categories.get(name)
            if wanted is None:
                if _is_na_string(dtype):
                    changed[name] = frame[name].astype(_STRING).array
            # Dtypes are equal whatever the order of their levels, but the codes depend on it.
            elif dtype != wanted or not dtype.categories.equals(wanted.categories):
                changed[name] = _recode(frame[name], wanted)
        return with_columns(frame, changed)


def _conformed_text(X: pd.Series) -> pd.Series:
    if isinstance(X.dtype, pd.CategoricalDtype):
        X = pd.Series(np.asarray(X), index=X.index, name=X.name)
    return X.astype(_STRING) if _is_na_string(X.dtype) else X


def with_columns(X: pd.DataFrame, columns: Mapping[Hashable, object]) -> pd.DataFrame:
    """Like ``assign``, for names that need not be strings."""
    if not columns:
        return X
    X = X.copy(deep=False)
    for name, values in columns.items():
        X[name] = values
    return X
