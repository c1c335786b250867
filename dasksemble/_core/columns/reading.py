"""Read a whole column as numbers, dates, durations or levels, whatever dtype it comes in.

Text that a parser can't read is either a known marker of a missing value, or refused.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NoReturn, TypedDict

import numpy as np
import pandas as pd

from dasksemble._core.arrays import is_real_dtype
from dasksemble._core.columns import parsing
from dasksemble._core.columns.families import (
    check_family,
    family,
    holds_numbers,
    refuse_other_kind,
    value_family,
)

_NO_LEVEL = -1
FEW_ROWS = 32  # these are read one by one sooner than pandas has found the distinct values
_EXACT_IN_FLOAT = 2**53


class Reading(TypedDict, total=False):
    """How a column is read. It holds plain values, since pickles store it."""

    kind: str  # "number", "date", "duration", "category", "text" or "dropped"
    format: str  # a key of parsing.NUMBER_FORMATS, a strftime format, or parsing.ISO
    unit: str  # written beside each number
    single: bool  # whether numbers were in single precision
    zoned: bool  # whether dates have a time zone
    lenient: bool  # whether an axis of regions takes what is not a number as missing
    note: str  # what is dropped or read as missing


def read_numbers(name: Hashable, column: pd.Series, reading: Reading) -> np.ndarray:
    unit = reading.get("unit", "")
    if is_real_dtype(column.dtype) and not unit:
        return np.asarray(column.values, dtype=float)  # the usual case, which needs no check
    check_family(name, column, "number")
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not holds_numbers(column.cat.categories if is_categorical else column):
        format = reading.get("format", parsing.PLAIN)
        parse = partial(parsing.parse_numbers, format=format, unit=unit)
        return _read_text(name, column, "number", parse)
    if unit and unit not in parsing.CURRENCIES and column.notna().any():
        refuse_other_kind(name, f"{unit!r} value", "plain number")  # is 5 then 5% or 500%?
    if is_categorical:
        column = column.astype(object)
    return column.to_numpy(float, na_value=np.nan)


def in_precision(numbers: np.ndarray, reading: Reading) -> np.ndarray:
    """0.3 from JSON must be the same value as the 0.3 that was met in single precision."""
    if not reading.get("single"):
        return numbers
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    return np.where(np.isinf(rounded), numbers, rounded)


def read_dates(name: Hashable, column: pd.Series, reading: Reading) -> np.ndarray:
    """Times in UTC. A reading that does not say whether they are zoned takes either."""
    given = family(column.dtype)
    is_zoned = reading.get("zoned", given == "zoned date")
    fitted, opposite = ("zoned date", "date") if is_zoned else ("date", "zoned date")
    check_family(name, column, fitted)
    if given == fitted:
        is_period = isinstance(column.dtype, pd.PeriodDtype)
        return parsing.in_utc(column.dt.start_time if is_period else column)

    def parse(text: pd.Series) -> np.ndarray:
        dates = parsing.parse_dates(text, reading.get("format", parsing.ISO))
        if "zoned" in reading and (parsing.has_zone(text[~np.isnat(dates)]) != is_zoned).any():
            refuse_other_kind(name, fitted, opposite)
        return dates

    return _read_text(name, column, "date", parse)


def read_durations(name: Hashable, column: pd.Series) -> np.ndarray:
    """Durations in days."""
    check_family(name, column, "duration")
    if family(column.dtype) == "duration":
        return parsing.in_days(column)
    return _read_text(name, column, "duration", parsing.parse_durations)


def _read_text(
    name: Hashable, column: pd.Series, kind: str, parse: Callable[[pd.Series], np.ndarray]
) -> np.ndarray:
    """Parse each distinct value once."""
    codes, text = parsing.distinct_text(name, column)
    for_missing = pd.Series([""], dtype=object)  # their code, -1, takes the last value
    text = parsing.tidy(pd.concat([text, for_missing], ignore_index=True))
    values = parse(text)
    failed = text[pd.isna(values)]
    unreadable = failed[~parsing.is_marker(failed)]
    if len(unreadable):
        refuse_values(name, kind, unreadable)
    return values[codes]


def refuse_values(name: Hashable, kind: str, unreadable: pd.Series, advice: str = "") -> NoReturn:
    convert = {"number": "numeric", "date": "datetime", "duration": "timedelta"}[kind]
    raise ValueError(
        f"The column {name!r} holds {kind}s, but also {unreadable.head(3).tolist()}, which can't "
        f"be read in the same way. Correct those values, or convert the column with "
        f"pd.to_{convert}.{advice}"
    )


def read_levels(name: Hashable, column: pd.Series, levels: pd.Index) -> np.ndarray:
    """Each row's position in `levels`, or -1.

    A value matches as it is, or else tidied, or else as a number: 1123 matches the level "01123".
    """
    if len(column) <= FEW_ROWS and (found := exact_levels(column.tolist(), levels)) is not None:
        return found
    codes, text = parsing.distinct_text(name, column)
    positions = levels.get_indexer(text)
    unmatched = positions == _NO_LEVEL
    if unmatched.any():
        positions[unmatched] = levels.get_indexer(parsing.tidy(text[unmatched]))
    unmatched = positions == _NO_LEVEL
    if unmatched.any():
        positions[unmatched] = _match_numbers(name, column, text[unmatched], levels)
    return np.append(positions, _NO_LEVEL)[codes]


def exact_levels(values: list[object], levels: pd.Index) -> np.ndarray | None:
    """`read_levels` for a few values, if each is missing or matches as it is."""
    try:
        positions = [
            _NO_LEVEL if pd.isna(value) is True else levels.get_loc(parsing.as_text(value))
            for value in values
        ]
    except KeyError:
        return None
    return np.array(positions, dtype=np.intp)


def _match_numbers(
    name: Hashable, column: pd.Series, text: pd.Series, levels: pd.Index
) -> np.ndarray:
    """For some of the column's values, as `text`, the position of the level of equal number."""
    numbers = pd.to_numeric(text, errors="coerce")
    given = value_family(column, column.dtype)
    if given in ("text", None) and numbers.isna().all():
        return np.full(len(text), _NO_LEVEL)

    # The index of this Series is each level's position.
    numeric_levels = pd.to_numeric(pd.Series(levels), errors="coerce").dropna()
    if given == "number" and len(levels) and numeric_levels.empty:
        refuse_other_kind(name, "text", given)
    if given not in ("number", "text", None) and family(column.dtype) != "category":
        refuse_other_kind(name, "text", given)

    exact_levels = numeric_levels[numeric_levels.abs() < _EXACT_IN_FLOAT]
    distinct_levels = _comparable(exact_levels).drop_duplicates(keep=False)
    found = pd.Index(distinct_levels).get_indexer(_comparable(numbers))
    return np.append(distinct_levels.index, _NO_LEVEL)[found]


def _comparable(numbers: pd.Series) -> pd.Series:
    """Fractions in single precision, since a level may come in either."""
    is_fraction = numbers % 1 > 0
    rounded_fractions = numbers.where(is_fraction).astype("float32")
    return numbers.astype(float).mask(is_fraction, rounded_fractions)
