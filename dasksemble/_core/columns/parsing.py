"""Parse text as numbers, dates or durations, with pandas' parsers.

Each parser gives NaN or NaT for a value that it can't read.
"""

import re
import unicodedata
from collections.abc import Hashable

import numpy as np
import pandas as pd

from dasksemble._core.columns.families import family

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
_MICROSECONDS = "datetime64[us]"


def distinct_text(name: Hashable, column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's code, -1 if missing, and the distinct values as text, whatever their dtype."""
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"The column {name!r} holds lists, dicts or other containers, and the built-in "
            "encoder reads one value from a cell. Expand it into columns, or drop it."
        ) from error
    return codes, pd.Series([as_text(value) for value in values.tolist()], dtype=object)


def as_text(value: object) -> str:
    """3.0 is "3", since a missing value turns a column of integers into floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value)


def count_text(name: Hashable, column: pd.Series) -> pd.Series:
    """The rows of each distinct value, indexed by its tidied text, which may repeat."""
    codes, text = distinct_text(name, column)
    return pd.Series(np.bincount(codes[codes >= 0]), index=pd.Index(tidy(text), dtype=object))


def tidy(text: pd.Series) -> pd.Series:
    """Text with composed accents, and single plain spaces between its words only."""
    tidied = [" ".join(unicodedata.normalize("NFC", value).split()) for value in text]
    return pd.Series(tidied, text.index, dtype=object)


def is_marker(text: pd.Series) -> np.ndarray:
    """Whether each value is a usual way to write that a number or date is missing."""
    return np.array([_MARKER.fullmatch(value) is not None for value in text], dtype=bool)


def parse_numbers(text: pd.Series, format: str = PLAIN, unit: str = "") -> np.ndarray:
    """Numbers in one of the `NUMBER_FORMATS`, with `unit` before or after them."""
    if unit:
        text = _without_unit(text, unit)
    numbers = np.full(len(text), np.nan)
    if format == PLAIN:
        numbers = _plain_numbers(text)
    is_unread = np.isnan(numbers)
    if is_unread.any():
        numbers[is_unread] = _plain_numbers(_rewritten_plainly(text[is_unread], format))
    return numbers


def _without_unit(text: pd.Series, unit: str) -> pd.Series:
    """An amount may lack its currency. But "5" beside "5k" or "5%" is left unreadable."""
    bare = text.str.replace(f" ?{re.escape(unit)} ?", "", regex=True)
    if unit in CURRENCIES:
        return bare
    is_on_scale = text.str.contains(unit, regex=False) | (text == "0")
    return bare.where(is_on_scale, "")


def _plain_numbers(text: pd.Series) -> np.ndarray:
    is_readable = pd.to_numeric(text, errors="coerce").notna().to_numpy()
    numbers = np.full(len(text), np.nan)
    numbers[is_readable] = text[is_readable].astype(float)  # to_numeric can miss the last bit
    return numbers


def _rewritten_plainly(text: pd.Series, format: str) -> pd.Series:
    thousands, mark = NUMBER_FORMATS[format]
    text = text.str.lower().str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True)  # (5) and 5- are -5
    text = text.mask(text == "true", "1").mask(text == "false", "0")
    if thousands:
        grouped = rf"[+-]?[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+({re.escape(mark)}\d*)?"
        text = text.where(~text.str.fullmatch(grouped), text.str.replace(thousands, ""))
    if mark == ",":
        text = text.str.replace(".", "?")  # a point that is still there makes the value unreadable
        text = text.str.replace(",", ".")
    return text


def in_utc(dates: pd.Series) -> np.ndarray:
    """The times in UTC, without a zone."""
    if dates.dtype == object:
        dates = pd.to_datetime(dates, utc=True)
    if family(dates.dtype) == "zoned date":
        dates = dates.dt.tz_convert("UTC").dt.tz_localize(None)
    return dates.astype(_MICROSECONDS).to_numpy()


def parse_dates(text: pd.Series, format: str = ISO) -> np.ndarray:
    """Times in UTC. ISO 8601 is always read, and so is the format's day with another clock."""
    text = text.str.replace(" UTC$", "Z", regex=True)
    formats = [ISO]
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
            dates[wanted] = in_utc(parsed)
    return dates


def has_zone(text: pd.Series) -> np.ndarray:
    return text.str.fullmatch(_ZONE).to_numpy(bool)


def parse_durations(text: pd.Series) -> np.ndarray:
    """Days. A time of day is the duration since midnight."""
    text = text.str.replace(r"^(\d+:\d\d)( ?[AaPp][Mm])?$", r"\1:00\2", regex=True)  # add seconds
    has_am_or_pm = text.str.fullmatch(r".*[AaPp][Mm]")
    on_clock = text.where(has_am_or_pm, "").str.replace(" ", "")
    clock = pd.to_datetime(on_clock, format="%I:%M:%S%p", errors="coerce")
    since_midnight = clock - clock.dt.normalize()

    is_span = text.str.fullmatch(r"(-?\d+ days?,? \+?)?\d+:\d\d:[\d.]+|\d+ days?")
    spans = pd.to_timedelta(text.where(is_span), errors="coerce")
    return in_days(spans.fillna(since_midnight))


def in_days(spans: pd.Series) -> np.ndarray:
    return spans.astype("timedelta64[us]").to_numpy() / np.timedelta64(1, "D")
