"""Rows that come as a list of dicts, as from the JSON of a request.

A column takes the dtype that it had at fit, so that no row's result depends on the others.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd
from pandas.api import types

from dasksemble._core.columns.families import (
    DATE_OBJECTS,
    OBJECTS_WITH_NAN,
    refuse_other_kind,
    value_family,
)
from dasksemble._core.columns.reading import read_dates, read_numbers
from dasksemble._core.schema import Schema

type Records = Sequence[Mapping[Hashable, object]]


def are_records(X: object, schema: Schema) -> TypeGuard[Records]:
    """An empty list counts. A lone dict is refused, since it may be one row or several columns."""
    if type(X) is dict:  # some sparse matrices are dicts too
        raise TypeError("X is a dict. Pass [X] for one row, or pd.DataFrame(X) for columns.")
    # With no width, the learners were fitted on one object for each row, as by a DictVectorizer.
    if not isinstance(X, list | tuple) or schema.width is None:
        return False
    if X and isinstance(X[0], pd.Series):
        return schema.names is not None and schema.names[0] in X[0].index
    return not X or isinstance(X[0], Mapping)


def frame_of_records(
    records: Records, schema: Schema, also: Sequence[Hashable] = (), as_objects: bool = False
) -> pd.DataFrame:
    """The features, and any columns named in `also`. Objects are quicker, and suit encoders."""
    if schema.names is None:
        if not records:
            return pd.DataFrame(np.empty((0, schema.width or 0)))
        raise TypeError(
            "X is a list of dicts, but the ensemble was fitted on an array, whose columns have "
            "no names. Pass a list of lists, or fit on a DataFrame."
        )
    names = list(dict.fromkeys([*schema.names, *also]))
    cells = np.fromiter(_cells(records, names), object, len(records) * len(names))
    columns = pd.Index(names, dtype=object)
    frame = pd.DataFrame(cells.reshape(-1, len(names)), columns=columns, dtype=object)
    if as_objects:
        return frame
    return pd.DataFrame({name: _as_at_fit(name, each, schema) for name, each in frame.items()})


def _cells(records: Records, names: Sequence[Hashable]) -> list[object]:
    """The values, row by row. A key that is left out may be a typing error, so it is refused."""
    cells = []
    for number, record in enumerate(records):
        if not isinstance(record, Mapping | pd.Series):
            raise TypeError(f"X is a list of dicts, but its row {number} is {record!r}.")
        keys = [name if name in record else str(name) for name in names]  # JSON's are all text
        if absent := [key for key in keys if key not in record]:
            raise ValueError(
                f"Row {number} of X lacks the keys {absent}. Add them, with None for a value that "
                "is missing."
            )
        cells += [record[key] for key in keys]
    return cells


def _as_at_fit(name: Hashable, objects: pd.Series, schema: Schema) -> pd.Series:
    if name not in schema.categories:
        return _typed(name, objects, schema.families.get(name), schema.dtypes.get(name))
    levels = schema.categories[name].categories
    family = value_family(levels, levels.dtype)
    present = objects.dropna()  # a missing value would make floats of large integers
    if family == "number":
        _refuse_others(name, present, family)
    typed = _typed(name, present, family, str(levels.dtype))
    return typed.astype("category").reindex(objects.index)


def _typed(name: Hashable, objects: pd.Series, family: str | None, dtype: str | None) -> pd.Series:
    """`dtype` is unknown for ensembles of pickle formats up to 5."""
    if dtype == DATE_OBJECTS:
        return pd.Series(read_dates(name, objects, {}), objects.index).dt.date.astype(object)
    if dtype == OBJECTS_WITH_NAN:
        return _typed(name, objects, family, "object").astype(object).where(objects.notna(), np.nan)
    if family == "number":
        return objects if dtype == "object" else _numbers(name, objects, dtype)
    if family == "text":
        _refuse_others(name, objects.dropna(), family)
        return objects.astype(dtype or "str")
    if family in ("date", "zoned date"):
        is_zoned = family == "zoned date"
        dates = pd.Series(read_dates(name, objects, {"zoned": is_zoned}), objects.index)
        dates = dates.dt.tz_localize("UTC") if is_zoned else dates
        return dates.astype(dtype or dates.dtype)
    if family == "duration":
        return pd.to_timedelta(objects).astype(dtype or "timedelta64[us]")
    return objects.infer_objects()


def _numbers(name: Hashable, objects: pd.Series, dtype: str | None) -> pd.Series:
    """In the dtype of the fit; as floats if that can't hold a fraction or a missing value."""
    if types.infer_dtype(objects) in ("integer", "boolean"):
        numbers = pd.Series(pd.array(objects.tolist()), objects.index)  # exact, also beside None
    else:
        numbers = pd.Series(read_numbers(name, objects, {}), objects.index)
    try:
        with np.errstate(invalid="ignore"):
            converted = numbers.astype(dtype or float)
    except TypeError, ValueError:
        return numbers.astype(float)
    is_same = converted.astype(float).equals(numbers.astype(float))
    return converted if is_same or converted.dtype.kind == "f" else numbers.astype(float)


def _refuse_others(name: Hashable, present: pd.Series, fitted: str) -> None:
    """Text and numbers can't stand for each other where they are labels."""
    is_text = [isinstance(value, str) for value in present]
    if fitted == "text" and not all(is_text):
        refuse_other_kind(name, fitted, "number")
    if fitted == "number" and any(is_text):
        refuse_other_kind(name, fitted, "text")
