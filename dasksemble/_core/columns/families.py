"""What a dtype says that a column holds: its family.

The families are "number", "date", "zoned date", "duration", "category" and "text". A column's
kind, in contrast, comes from its values: one of the family "text" may be of the kind "number".
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import NoReturn

import pandas as pd
from pandas.api import types

# These stand in the place of a dtype's name.
DATE_OBJECTS = "date"
OBJECTS_WITH_NAN = "object with NaN"  # scikit-learn's encoders tell NaN from None

_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_DASK_UNKNOWN_LEVELS = ["__UNKNOWN_CATEGORIES__"]


def family(dtype: object) -> str:
    """The family of a dtype. "text" also stands for arbitrary objects."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if isinstance(dtype, pd.PeriodDtype):
        return "date"
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return "category"
    numpy_kind = getattr(dtype, "kind", "O")
    if numpy_kind == "M":
        holder_of_zone = dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else dtype
        return "date" if getattr(holder_of_zone, "tz", None) is None else "zoned date"
    if numpy_kind == "m":
        return "duration"
    is_number = types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype)
    is_complex = numpy_kind == "c"
    return "number" if is_number and not is_complex else "text"


def value_family(values: pd.Series | pd.Index | None, dtype: object) -> str | None:
    """What a column holds, also behind levels or objects. None if that is unknown or mixed."""
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        if list(levels[:2]) == _DASK_UNKNOWN_LEVELS:
            return None
        return value_family(levels, levels.dtype)
    if types.is_object_dtype(dtype):
        inferred = None if values is None else types.infer_dtype(values)
        if inferred in _NUMERIC_OBJECTS:
            return "number"
        return "text" if inferred == "string" else None
    if family(dtype) in ("text", "category") and not types.is_string_dtype(dtype):
        return None  # intervals, for example
    return family(dtype)


def dtype_name(values: pd.Series | None, dtype: object) -> str | None:
    """A text that pandas takes for this dtype, or None. `values` are given for objects."""
    if values is not None and types.infer_dtype(values) == "date":
        return DATE_OBJECTS
    if values is not None and any(isinstance(each, float) for each in values[values.isna()][:1]):
        return OBJECTS_WITH_NAN
    with suppress(TypeError, NotImplementedError):
        if types.pandas_dtype(str(dtype)) == dtype:
            return str(dtype)
    return None


def holds_numbers(values: pd.Series | pd.Index) -> bool:
    """Whether the values are numbers, by their dtype or as objects."""
    return family(values.dtype) == "number" or types.infer_dtype(values) in _NUMERIC_OBJECTS


def check_family(name: Hashable, column: pd.Series, fitted: str) -> None:
    """Refuse a dtype that can't hold what the column held at fit. Text and levels can hold all."""
    given = family(column.dtype)
    if given not in (fitted, "text", "category") and column.notna().any():
        refuse_other_kind(name, fitted, given)


def refuse_other_kind(name: Hashable, fitted: str, given: str) -> NoReturn:
    def plural(kind: str) -> str:
        return {"text": "text", "zoned date": "dates with a time zone"}.get(kind, f"{kind}s")

    raise ValueError(
        f"The column {name!r} held {plural(fitted)} at fit, but holds {plural(given)} now. "
        "Convert it to the form that it had then."
    )
