"""Read one raw column as numbers, dates, durations or text, with pandas' parsers.

Each text parser gives NaN or NaT for a value that it can't read. The functions that take a whole
column then either know that value as a marker of a missing one, or refuse it.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Hashable
from functools import partial
from typing import NoReturn, TypedDict

import numpy as np
import pandas as pd
from pandas.api import types

ISO = "ISO8601"
PLAIN = "1234.5"
CURRENCIES = ("$", "€", "£", "¥", "₹")
# Each way of writing numbers, by example: its thousands separator and its decimal mark.
NUMBER_FORMATS = {
    PLAIN: ("", "."),
    "1,234.5": (",", "."),
    "1.234,5": (".", ","),
    "1 234,5": (" ", ","),
    "1 234.5": (" ", "."),
    "1'234.5": ("'", "."),
}
_MARKER = re.compile(
    r"[\W_]{0,5}|n[./]?a\.?|nan|nat|<na>|none|null|nil|missing|unknown"
    r"|#(n/a|div/0|value|ref|num|name|null)[!?]?"  # spreadsheet errors
    r"|(0000-00-00|9999-12-31|31[./]12[./]9999|12/31/9999)([ T].*)?",  # unless pandas reads them
    re.IGNORECASE,
)
_ZONE = r".*\d:\d\d[\d:.]* ?(Z|UTC|[+-]\d\d(:?\d\d)?)"
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_MICROSECONDS = "datetime64[us]"


class Reading(TypedDict, total=False):
    """How a column is read. It holds plain values, since pickles store it."""

    kind: str  # "number", "date", "duration", "category", "text" or "dropped"
    format: str  # a key of NUMBER_FORMATS, a strftime format, or ISO
    unit: str  # written beside each number
    zoned: bool  # whether dates have a time zone
    note: str  # what is dropped or read as missing


def family(dtype: object) -> str:
    """What a dtype says of its values. "text" also stands for arbitrary objects."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if isinstance(dtype, pd.PeriodDtype):
        return "date"
    if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
        return "category"
    kind = getattr(dtype, "kind", "O")
    if kind == "M":
        zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
        return "date" if zone is None else "zoned date"
    if kind == "m":
        return "duration"
    is_number = types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype)
    return "number" if is_number and kind != "c" else "text"


def value_family(values: pd.Series | pd.Index | None, dtype: object) -> str | None:
    """What a column holds, also behind levels or objects. None if that is unknown or mixed."""
    if isinstance(dtype, pd.CategoricalDtype):
        is_unknown = list(dtype.categories[:2]) == ["__UNKNOWN_CATEGORIES__"]  # Dask's mark
        return None if is_unknown else value_family(dtype.categories, dtype.categories.dtype)
    if types.is_object_dtype(dtype):
        inferred = None if values is None else types.infer_dtype(values)
        if inferred in _NUMERIC_OBJECTS:
            return "number"
        return "text" if inferred == "string" else None
    is_other = family(dtype) in ("text", "category") and not types.is_string_dtype(dtype)
    return None if is_other else family(dtype)


def distinct_text(name: Hashable, column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's code, -1 if missing, and the distinct values as text, whatever their dtype."""
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"The column {name!r} holds lists, dicts or other containers, and the built-in "
            "encoder reads one value from a cell. Expand it into columns, or drop it."
        ) from error
    whole = (int(x) if isinstance(x, float) and x.is_integer() else x for x in values.tolist())
    return codes, pd.Series(list(map(str, whole)), dtype=object)


def tidy(text: pd.Series) -> pd.Series:
    """Text with composed accents, and single plain spaces between its words only."""
    tidied = [" ".join(unicodedata.normalize("NFC", value).split()) for value in text]
    return pd.Series(tidied, text.index, dtype=object)


def is_marker(text: pd.Series) -> np.ndarray:
    """Whether each value is a usual way to write that a number or date is missing."""
    return np.array([_MARKER.fullmatch(value) is not None for value in text], dtype=bool)


def parse_numbers(text: pd.Series, format: str = PLAIN, unit: str = "") -> np.ndarray:
    if unit:
        # An amount may lack its currency, but "5" beside "5k" or "5%" is on another scale.
        has_unit = text.str.contains(unit, regex=False) | (text == "0") | (unit in CURRENCIES)
        text = text.str.replace(f" ?{re.escape(unit)} ?", "", regex=True).where(has_unit, "")
    thousands, mark = NUMBER_FORMATS[format]
    numbers = np.full(len(text), np.nan)
    readable = np.zeros(len(text), dtype=bool)
    if format == PLAIN:
        readable = pd.to_numeric(text, errors="coerce").notna().to_numpy()
        numbers[readable] = text[readable].astype(float)  # to_numeric can miss the last bit
    if readable.all():
        return numbers

    rest = text[~readable].str.lower().str.replace("\N{MINUS SIGN}", "-")
    rest = rest.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)  # accountants' signs
    rest = rest.where(rest != "true", "1").where(rest != "false", "0")
    if thousands:
        grouped = rf"[+-]?[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+({re.escape(mark)}\d*)?"
        rest = rest.where(~rest.str.fullmatch(grouped), rest.str.replace(thousands, ""))
    if mark == ",":
        rest = rest.str.replace(".", "?").str.replace(",", ".")  # no other point is valid
    valid = pd.to_numeric(rest, errors="coerce").notna()
    numbers[~readable] = rest.where(valid, "nan").astype(float)
    return numbers


def _in_utc(dates: pd.Series) -> np.ndarray:
    dates = pd.to_datetime(dates, utc=True) if dates.dtype == object else dates
    if family(dates.dtype) == "zoned date":
        dates = dates.dt.tz_convert("UTC").dt.tz_localize(None)
    return dates.astype(_MICROSECONDS).to_numpy()


def parse_dates(text: pd.Series, format: str = ISO) -> np.ndarray:
    """Times in UTC. ISO 8601 is always read, and so is the format's day with another clock."""
    text, formats = text.str.replace(" UTC$", "Z", regex=True), [ISO]
    if format != ISO:
        day = re.split(" %[HI]", format)[0]
        formats = [format, day, f"{day} %H:%M", f"{day} %H:%M:%S", ISO]
    dates = np.full(len(text), np.datetime64("NaT", "us"))
    for each in dict.fromkeys(formats):
        wanted = np.isnat(dates)
        if each == ISO:  # pandas would also take a bare year
            wanted &= text.str.match(r"\d{4}-\d\d|\d{8}T").to_numpy(bool)
        if wanted.any():
            parsed = pd.to_datetime(text[wanted], format=each, errors="coerce", utc=True)
            dates[wanted] = _in_utc(parsed)
    return dates


def has_zone(text: pd.Series) -> np.ndarray:
    return text.str.fullmatch(_ZONE).to_numpy(bool)


def parse_durations(text: pd.Series) -> np.ndarray:
    """Days. A time of day is the duration since midnight."""
    text = text.str.replace(r"^(\d+:\d\d)( ?[AaPp][Mm])?$", r"\1:00\2", regex=True)
    on_clock = text.where(text.str.fullmatch(r".*[AaPp][Mm]"), "").str.replace(" ", "")
    clock = pd.to_datetime(on_clock, format="%I:%M:%S%p", errors="coerce")
    written = text.where(text.str.fullmatch(r"(-?\d+ days?,? \+?)?\d+:\d\d:[\d.]+|\d+ days?"))
    spans = pd.to_timedelta(written, errors="coerce").fillna(clock - clock.dt.normalize())
    return _in_days(spans)


def _in_days(spans: pd.Series) -> np.ndarray:
    return spans.astype("timedelta64[us]").to_numpy() / np.timedelta64(1, "D")


def refuse_values(name: Hashable, kind: str, unreadable: pd.Series, advice: str = "") -> NoReturn:
    convert = {"number": "numeric", "date": "datetime", "duration": "timedelta"}[kind]
    raise ValueError(
        f"The column {name!r} holds {kind}s, but also {unreadable.head(3).tolist()}, which can't "
        f"be read in the same way. Correct those values, or convert the column with "
        f"pd.to_{convert}.{advice}"
    )


def refuse_other_kind(name: Hashable, fitted: str, given: str) -> NoReturn:
    def plural(kind: str) -> str:
        return {"text": "text", "zoned date": "dates with a time zone"}.get(kind, f"{kind}s")

    raise ValueError(
        f"The column {name!r} held {plural(fitted)} at fit, but holds {plural(given)} now. "
        "Convert it to the form that it had then."
    )


def _read_text(
    name: Hashable, column: pd.Series, kind: str, parse: Callable[[pd.Series], np.ndarray]
) -> np.ndarray:
    """Parse each distinct value once."""
    codes, text = distinct_text(name, column)
    text = tidy(pd.concat([text, pd.Series([""], dtype=object)], ignore_index=True))
    values = parse(text)  # the last one is for the code -1
    failed = text[pd.isna(values)]
    if len(unreadable := failed[~is_marker(failed)]):
        refuse_values(name, kind, unreadable)
    return values[codes]


def _check_family(name: Hashable, column: pd.Series, fitted: str) -> None:
    """Refuse a dtype that can't hold this kind. Text is left to the parsers."""
    given = family(column.dtype)
    if given not in (fitted, "text", "category") and column.notna().any():
        refuse_other_kind(name, fitted, given)


def read_numbers(name: Hashable, column: pd.Series, reading: Reading) -> np.ndarray:
    _check_family(name, column, "number")
    unit = reading.get("unit", "")
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if family(values.dtype) == "number" or types.infer_dtype(values) in _NUMERIC_OBJECTS:
        if unit and unit not in CURRENCIES and column.notna().any():
            refuse_other_kind(name, f"{unit!r} value", "plain number")
        return column.astype(object if values is not column else column.dtype).to_numpy(
            float, na_value=np.nan
        )
    parse = partial(parse_numbers, format=reading.get("format", PLAIN), unit=unit)
    return _read_text(name, column, "number", parse)


def read_dates(name: Hashable, column: pd.Series, reading: Reading) -> np.ndarray:
    given = family(column.dtype)
    zoned = reading.get("zoned", given == "zoned date")
    fitted = "zoned date" if zoned else "date"
    _check_family(name, column, fitted)
    if given == fitted:
        is_period = isinstance(column.dtype, pd.PeriodDtype)
        return _in_utc(column.dt.start_time if is_period else column)

    def parse(text: pd.Series) -> np.ndarray:
        dates = parse_dates(text, reading.get("format", ISO))
        if "zoned" in reading and (has_zone(text[~np.isnat(dates)]) != zoned).any():
            refuse_other_kind(name, fitted, "date" if zoned else "zoned date")
        return dates

    return _read_text(name, column, "date", parse)


def read_durations(name: Hashable, column: pd.Series) -> np.ndarray:
    _check_family(name, column, "duration")
    if family(column.dtype) == "duration":
        return _in_days(column)
    return _read_text(name, column, "duration", parse_durations)


def read_levels(name: Hashable, column: pd.Series, levels: pd.Index) -> np.ndarray:
    """Each row's position in `levels`, or -1. The number 1123 matches the level "01123"."""
    codes, text = distinct_text(name, column)
    positions = levels.get_indexer(text)
    if (unmatched := positions < 0).any():
        positions[unmatched] = levels.get_indexer(tidy(text[unmatched]))
    if (unmatched := positions < 0).any():
        positions[unmatched] = _match_numbers(name, text[unmatched], levels, column)
    return np.append(positions, -1)[codes]


def _match_numbers(
    name: Hashable, text: pd.Series, levels: pd.Index, column: pd.Series
) -> np.ndarray:
    numbers, given = pd.to_numeric(text, errors="coerce"), value_family(column, column.dtype)
    if given in ("text", None) and numbers.isna().all():
        return np.full(len(text), -1)
    known = pd.to_numeric(pd.Series(levels), errors="coerce").dropna()
    if given == "number" and len(levels) and not len(known):
        refuse_other_kind(name, "text", given)
    if given not in ("number", "text", None) and family(column.dtype) != "category":
        refuse_other_kind(name, "text", given)
    known = _comparable(known[known.abs() < 2**53]).drop_duplicates(keep=False)
    return np.append(known.index, -1)[pd.Index(known).get_indexer(_comparable(numbers))]


def _comparable(numbers: pd.Series) -> pd.Series:
    """Fractions in single precision, since a level may come in either."""
    is_whole = ~(numbers % 1 > 0)
    return numbers.astype(float).where(is_whole, numbers.where(~is_whole).astype("float32"))
