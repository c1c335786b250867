"""Decide from its survey how each raw column is read, or refuse it if that is in doubt."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from dasksemble._core.columns import parsing
from dasksemble._core.columns.parsing import CURRENCIES, ISO, NUMBER_FORMATS, PLAIN, Reading
from dasksemble._core.columns.survey import Survey, Surveys, merge

FEW_LEVELS = 32
_STRAY_SHARE = 0.05  # of the rows: fewer words among whole numbers are mistakes, more are codes
_SIGNS = "".join(CURRENCIES)
_UNIT = re.compile(
    rf"(?P<before>^[A-Z]{{3}}(?= -?\d)|[A-Z]{{0,2}}[{_SIGNS}])"
    r"|(?<=\d) ?(?!days?$)(?P<after>[^\d\s.,()-]{1,6})\)?$"
)
# A number with a fraction, with grouped digits or with a unit, and little else.
_AMOUNT = r"[^\d.]{0,5}\d+(,\d+)*[.,]\d+[^\d.]{0,5}|-?\d+ [a-z]{1,3}"
# pandas guesses no format that has a year of two digits.
_SHORT_YEAR_FORMATS = {
    r"\d\d?/\d\d?/\d\d\b": ("%m/%d/%y", "%d/%m/%y", "%y/%m/%d"),
    r"\d\d\.\d\d\.\d\d\b": ("%d.%m.%y",),
    r"\d\d?-[A-Za-z]{3}-\d\d\b": ("%d-%b-%y",),
}
_AS_CODES = ' If its values are codes, give it the dtype "category".'

Candidates = list[tuple[Reading, np.ndarray]]  # each way of reading, and the values that it gives


def decide(chunks: Sequence[Surveys]) -> dict[Hashable, Reading]:
    """The reading of each column, from the surveys of all chunks."""
    return {name: _decide(name, merge([chunk[name] for chunk in chunks])) for name in chunks[0]}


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
    text = _Text(name, column.counts, column.repeats, is_declared=column.family == "category")
    return text.parsed() or text.unparsed()


def _number_candidates(text: pd.Series) -> Candidates:
    units = {
        match["before"] or match["after"] for match in map(_UNIT.search, text.head(20)) if match
    }
    return [
        (
            {"kind": "number", "format": format, "unit": unit},
            parsing.parse_numbers(text, format, unit),
        )
        for unit in ["", *(units if len(units) == 1 else ())]
        for format in NUMBER_FORMATS
    ]


def _date_formats(text: pd.Series) -> Iterator[str]:
    yield ISO
    for value in text[text.str.len().between(6, 40)].head(20):
        for pattern, formats in _SHORT_YEAR_FORMATS.items():
            if re.match(pattern, value):
                yield from formats
        for dayfirst in (False, True):
            with warnings.catch_warnings(action="ignore"):  # that the day comes first after all
                format = guess_datetime_format(value, dayfirst=dayfirst) or ""
            has_year = "%Y" in format and re.search(r"\d{4}", value)
            if has_year and re.search("%[mbB]", format) and not re.match("%Y.?%d|%Y-%m", format):
                yield format


def _date_candidates(text: pd.Series) -> Candidates:
    return [
        ({"kind": "date", "format": format}, parsing.parse_dates(text, format))
        for format in dict.fromkeys(_date_formats(text))
    ]


def _duration_candidates(text: pd.Series) -> Candidates:
    return [({"kind": "duration"}, parsing.parse_durations(text))]


class _Text:
    """The surveyed values of a column of text, objects or levels.

    Parameters
    ----------
    repeats : the share of the rows whose value occurs again.
    is_declared : whether the user made the column a categorical, which settles any doubt.
    """

    def __init__(self, name: Hashable, counts: pd.Series, repeats: float, is_declared: bool):
        self.name, self.counts, self.repeats, self.is_declared = name, counts, repeats, is_declared
        is_marker = parsing.is_marker(counts.index)
        self.markers = counts[is_marker]
        self.values = pd.Series(counts.index[~is_marker], dtype=object)
        self.rows = counts[~is_marker].to_numpy()
        self.has_few_levels = len(self.values) <= FEW_LEVELS and repeats > 0.9

    def parsed(self) -> Reading | None:
        """The reading as numbers, dates or durations; None if the values are labels or words."""
        candidates = self._candidates()
        if not candidates:
            return None
        reading, parsed = candidates[0]
        if reading["kind"] == "number" and self._are_codes(parsed):
            return None
        if (unread := pd.isna(parsed)).any():
            if self.is_declared or self.has_few_levels:
                return None
            parsing.refuse_values(self.name, reading["kind"], self.values[unread], _AS_CODES)
        if doubt := self._rival_format(candidates) or self._inconsistency(reading, parsed):
            if self.is_declared:
                return None
            raise ValueError(f"The column {self.name!r} is ambiguous: {doubt}")
        if reading["kind"] == "date":
            reading["zoned"] = bool(parsing.has_zone(self.values).any())
        return reading | self._note_of_missing(reading, parsed)

    def _candidates(self) -> Candidates:
        """The readings of the first kind that fits most rows, best first."""
        if self.values.str.contains(r"\d|(?i:^true$|^false$)").any():
            for find in (_number_candidates, _date_candidates, _duration_candidates):
                candidates = sorted(find(self.values), key=lambda each: self._unread_share(each[1]))
                if self._unread_share(candidates[0][1]) < 0.5:
                    return candidates
        return []

    def _unread_share(self, parsed: np.ndarray) -> float:
        return self.rows @ pd.isna(parsed) / self.rows.sum()

    def _are_codes(self, numbers: np.ndarray) -> bool:
        """Whether text that mostly reads as numbers is better taken as labels."""
        are_whole = not (numbers[np.isfinite(numbers)] % 1).any()
        if self.is_declared:
            return len(self.values) <= FEW_LEVELS or (are_whole and self.repeats > 0.5)
        # Beside a few numbers, several marks or "none" may well have a meaning.
        marks = set(self.markers.index.str.lower()) - {""}
        if self.has_few_levels and (len(marks) > 1 or marks == {"none"}):
            return True
        are_long = self.values.str.fullmatch(r"\d{16,}").any()  # a float would merge such IDs
        unread = np.isnan(numbers)
        has_letters = self.values[unread].str.contains(r"[^\W\d_]").any()
        are_many = self.rows @ unread > max(_STRAY_SHARE * self.rows.sum(), 2)
        return are_whole and bool(are_long or (has_letters and are_many))

    def _rival_format(self, candidates: Candidates) -> str | None:
        """What to say if another format also reads all values, and differently."""
        (reading, parsed), *others = candidates
        if reading.get("unit") in CURRENCIES and reading["format"] != PLAIN:
            return None  # money has no three decimals
        for other, other_parsed in others:
            differ = other_parsed != parsed
            if pd.isna(other_parsed).any() or not differ.any():
                continue
            if reading["format"] == PLAIN and differ.all():
                continue  # three decimals throughout, which is how pandas reads them too
            if reading["kind"] == "date":
                fix = "Convert it with pd.to_datetime and format=."
            else:
                fix = "Convert it to numbers, or read its file with thousands= and decimal=."
            return (
                f"{self.values[differ].iloc[0]!r} fits both the format {reading['format']!r} "
                f"and {other['format']!r}. {fix}"
            )
        return None

    def _inconsistency(self, reading: Reading, parsed: np.ndarray) -> str | None:
        """What to say if some values are written in a way that changes the meaning of others."""
        if reading["kind"] == "number":
            return None
        if reading["kind"] == "duration":
            apart = self.values.str.fullmatch(r"\d+:\d\d").to_numpy(bool)
            cause = "begin with hours or with minutes. Convert it with pd.to_timedelta"
        elif "%y" in reading["format"] and np.ptp(parsed) > np.timedelta64(80 * 365, "D"):
            apart = parsed > np.datetime64("2050")
            cause = "lie in one century. Write years with four digits"
        else:
            apart = parsing.has_zone(self.values)
            cause = "lie in one time zone. Convert it with pd.to_datetime"
        if apart.all() or not apart.any():
            return None
        first, second = self.values[apart].iloc[0], self.values[~apart].iloc[0]
        return f"it does not show whether {first!r} and {second!r} both {cause}."

    def _note_of_missing(self, reading: Reading, parsed: np.ndarray) -> Reading:
        infinite = np.isinf(parsed)
        missing = pd.concat([self.markers, pd.Series(self.rows[infinite], self.values[infinite])])
        if reading["kind"] == "date" and len(missing):  # far dates are markers only if unreadable
            text = pd.Series(missing.index, dtype=object)
            missing = missing[np.isnat(parsing.parse_dates(text, reading["format"]))]
        if not len(missing):
            return {}
        found = ", ".join(map(repr, sorted(missing.index)))
        return {"note": f"{found} read as missing, in {missing.sum():,} of the rows"}

    def unparsed(self) -> Reading:
        """A category, free text, or labels that never come again."""
        levels = pd.Series(self.counts.index.drop("", errors="ignore"), dtype=object)
        if not len(levels):
            return {"kind": "dropped", "note": "dropped, since it has no values"}
        if self.repeats < 0.9 and not self.is_declared:
            self._refuse_amounts()
        words = levels.str.lower().str.findall(r"\w+")
        share_words = words.map(set).explode().value_counts().between(2, len(levels) - 1).any()
        are_sentences = words.str.len().mean() >= 3
        if share_words and self.repeats < (0.9 if are_sentences else 0.5):
            return {"kind": "text"}
        if self.repeats <= 0.1:
            return {"kind": "dropped", "note": "dropped, since its values hardly ever repeat"}
        if self.repeats == 1:
            return {"kind": "category"}
        share = f"about {1 - self.repeats:.1%} of the rows"
        note = f"levels that occur once are read as missing, in {share}"
        return {"kind": "category", "note": note}

    def _refuse_amounts(self) -> None:
        """As words or levels, numbers in a format that we don't know would lose their sizes."""
        amounts = self.values[self.values.str.fullmatch(_AMOUNT)]
        if len(amounts) > max(len(self.values) / 2, FEW_LEVELS):
            raise ValueError(
                f"The column {self.name!r} holds amounts, such as {amounts.head(3).tolist()}, in "
                f"no single format or unit that is known. Convert it to numbers.{_AS_CODES}"
            )
