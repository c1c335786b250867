"""Decide how each raw column is read, from a survey of its values that chunks can share."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from dasksemble import _parsing
from dasksemble._parsing import CURRENCIES, ISO, NUMBER_FORMATS, PLAIN, Reading

FEW_LEVELS = 32
_SURVEYED_VALUES = 5_000
_STRAY_SHARE = 0.05  # of the rows: fewer words among whole numbers are mistakes, more are codes
_UNIT = re.compile(rf"[{CURRENCIES}]|(?<=\d) ?([^\d\s.,()-]{{1,6}})\)?$")
# pandas guesses no format that has a year of two digits.
_SHORT_YEAR_FORMATS = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y")

Surveys = dict[Hashable, "Survey"]
Candidates = list[tuple[Reading, np.ndarray]]  # each way of reading, and the values that it gives


@dataclass
class Survey:
    """What one column holds, in some of the rows.

    Attributes
    ----------
    family : that of its dtype.
    present : the rows that have a value.
    infinite : the rows that hold infinity.
    counts : for text, the rows of each distinct value. Past a limit, it keeps the markers of
        missing values and the values with the lowest hashes, which no chunking changes.
    """

    family: str
    present: int
    infinite: int = 0
    counts: pd.Series | None = None


def _sketch(counts: pd.Series) -> pd.Series:
    counts = counts.groupby(level=0, sort=False).sum()
    order = np.argsort(pd.util.hash_array(counts.index.to_numpy(object), categorize=False))
    kept, others = order[:_SURVEYED_VALUES], order[_SURVEYED_VALUES:]
    markers = others[_parsing.is_marker(counts.index[others])]
    return counts.iloc[np.append(kept, markers)]


def _survey_column(name: Hashable, column: pd.Series) -> Survey:
    family = _parsing.family(column.dtype)
    if family == "number":
        numbers = column.to_numpy(float, na_value=np.nan)
        return Survey(family, int(np.isfinite(numbers).sum()), int(np.isinf(numbers).sum()))
    if family not in ("text", "category"):
        return Survey(family, int(column.count()))
    codes, text = _parsing.distinct_text(name, column)
    counts = pd.Series(np.bincount(codes[codes >= 0]), pd.Index(_parsing.tidy(text), dtype=object))
    return Survey(family, int(counts.sum()), counts=_sketch(counts))


def survey(X: pd.DataFrame | np.ndarray) -> Surveys:
    return {name: _survey_column(name, column) for name, column in pd.DataFrame(X).items()}


def _merge(parts: Sequence[Survey]) -> Survey:
    filled = [part for part in parts if part.present] or parts
    texts = [part for part in filled if part.counts is not None]
    return Survey(
        family=(texts or filled)[0].family,
        present=sum(part.present for part in parts),
        infinite=sum(part.infinite for part in parts),
        counts=_sketch(pd.concat([part.counts for part in texts])) if texts else None,
    )


def decide(chunks: Sequence[Surveys]) -> dict[Hashable, Reading]:
    """The reading of each column, from the surveys of all chunks."""
    return {name: _decide(name, _merge([chunk[name] for chunk in chunks])) for name in chunks[0]}


def _decide(name: Hashable, column: Survey) -> Reading:
    if not column.present:
        return {"kind": "dropped", "note": "dropped, since it has no values"}
    if column.family in ("date", "zoned date"):
        return {"kind": "date", "zoned": column.family == "zoned date"}
    if column.counts is None:
        reading: Reading = {"kind": column.family}
        if column.infinite:
            reading["note"] = f"infinity is read as missing, in {column.infinite:,} of the rows"
        return reading
    is_declared = column.family == "category"
    return _parsed(name, column.counts, is_declared) or _unparsed(column.counts)


def _number_candidates(text: pd.Series) -> Candidates:
    units = {match[1] or match[0] for match in map(_UNIT.search, text.head(20)) if match}
    return [
        (
            {"kind": "number", "format": format, "unit": unit},
            _parsing.parse_numbers(text, format, unit),
        )
        for unit in ["", *(units if len(units) == 1 else ())]
        for format in NUMBER_FORMATS
    ]


def _date_formats(text: pd.Series) -> Iterator[str]:
    yield ISO
    for value in text[text.str.len().between(6, 40)].head(20):
        if re.match(r"\d\d?[./-]\w{1,3}[./-]\d\d\b", value):
            yield from _SHORT_YEAR_FORMATS
        for dayfirst in (False, True):
            with warnings.catch_warnings(action="ignore"):  # that the day comes first after all
                format = guess_datetime_format(value, dayfirst=dayfirst) or ""
            has_year_and_month = "%Y" in format and re.search("%[mbB]", format)
            if has_year_and_month and not re.match("%Y.?%d|%Y-%m", format):
                yield format


def _date_candidates(text: pd.Series) -> Candidates:
    return [
        ({"kind": "date", "format": format}, _parsing.parse_dates(text, format))
        for format in dict.fromkeys(_date_formats(text))
    ]


def _duration_candidates(text: pd.Series) -> Candidates:
    return [({"kind": "duration"}, _parsing.parse_durations(text))]


def _parsed(name: Hashable, counts: pd.Series, is_declared: bool) -> Reading | None:
    """The reading of text that holds numbers, dates or durations; None if it holds labels."""
    is_marker = _parsing.is_marker(counts.index)
    markers, written = counts[is_marker], counts[~is_marker]
    text, rows = pd.Series(written.index, dtype=object), written.to_numpy()
    if not text.str.contains(r"\d|(?i:^true$|^false$)").any():
        return None
    for find in (_number_candidates, _date_candidates, _duration_candidates):
        candidates = find(text)
        reading, values = max(candidates, key=lambda each: rows @ pd.notna(each[1]))
        unread = pd.isna(values)
        if 2 * (rows @ unread) < rows.sum():
            break
    else:
        return None
    if reading["kind"] == "number" and _are_codes(values, written, markers, is_declared):
        return None
    if unread.any():
        if is_declared or (len(text) <= FEW_LEVELS and _repeats(written) > 0.9):
            return None
        _parsing.refuse_values(name, reading["kind"], text[unread])

    _refuse_ambiguity(name, text, reading, values, candidates)
    if reading["kind"] == "date":
        zoned = _parsing.has_zone(text)
        if zoned.any() != zoned.all():
            raise ValueError(
                f"The column {name!r} holds dates with a time zone, such as "
                f"{text[zoned].iloc[0]!r}, and without, such as {text[~zoned].iloc[0]!r}. "
                "Convert it with pd.to_datetime."
            )
        reading["zoned"] = bool(zoned.any())
        markers = markers[np.isnat(_parsing.parse_dates(markers.index.to_series()))]
    if len(missing := pd.concat([markers, written[np.isinf(values)]]).sort_index()):
        found = ", ".join(map(repr, missing.index))
        reading["note"] = f"{found} read as missing, in {missing.sum():,} of the rows"
    return reading


def _repeats(counts: pd.Series) -> float:
    """The share of the rows whose value occurs again."""
    return counts[counts > 1].sum() / counts.sum()


def _are_codes(
    numbers: np.ndarray, counts: pd.Series, markers: pd.Series, is_declared: bool
) -> bool:
    """Whether text that mostly reads as numbers is better taken as labels."""
    unread, finite = np.isnan(numbers), numbers[np.isfinite(numbers)]
    are_whole = not (finite % 1).any()
    are_few = len(counts) <= FEW_LEVELS
    if is_declared:
        return are_few or (are_whole and _repeats(counts) > 0.5)
    if are_few and len(markers.drop("", errors="ignore")) > 1:  # such as "+", "-" and "0"
        return _repeats(counts) > 0.9
    are_long = counts.index.str.fullmatch(r"\d{16,}").any()  # a float would merge such IDs
    has_letters = counts[unread].index.str.contains(r"[^\W\d_]").any()
    are_mixed = has_letters and counts[unread].sum() > max(_STRAY_SHARE * counts.sum(), 2)
    return are_whole and bool(are_long or are_mixed)


def _refuse_ambiguity(
    name: Hashable, text: pd.Series, reading: Reading, values: np.ndarray, candidates: Candidates
) -> None:
    for other, other_values in candidates:
        differ = other_values != values
        if pd.isna(other_values).any() or not differ.any():
            continue
        if reading.get("format") == PLAIN and differ.all():
            continue  # three decimals throughout: as thousands they would only change the unit
        if reading["kind"] == "date":
            fix = "pd.to_datetime and format= or dayfirst="
        else:
            fix = "pd.to_numeric, or read the file with thousands= and decimal="
        raise ValueError(
            f"The column {name!r} is ambiguous: {text[differ].iloc[0]!r} fits both the format "
            f"{reading['format']!r} and {other['format']!r}. Convert it with {fix}."
        )


def _unparsed(counts: pd.Series) -> Reading:
    """A category, free text, or labels that never come again."""
    counts = counts.drop("", errors="ignore")
    if not len(counts):
        return {"kind": "dropped", "note": "dropped, since it has no values"}
    words = pd.Series(counts.index, dtype=object).str.lower().str.findall(r"\w+")
    values_per_word = words.map(set).explode().value_counts()
    share_words = values_per_word.between(2, len(counts) - 1).any()
    are_sentences = len(counts) > FEW_LEVELS and words.str.len().mean() >= 3
    if share_words and (are_sentences or _repeats(counts) < 0.5):
        return {"kind": "text"}
    if _repeats(counts) <= 0.1:
        return {"kind": "dropped", "note": "dropped, since its values hardly ever repeat"}
    reading: Reading = {"kind": "category"}
    if (share := 1 - _repeats(counts)) > 0:
        reading["note"] = f"levels that occur once are read as missing, in {share:.1%} of the rows"
    return reading
