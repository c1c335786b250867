"""Decide from its survey how each raw column is read, or refuse it if that is in doubt."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType

import numpy as np
import pandas as pd

from dasksemble._core.columns import parsing
from dasksemble._core.columns.candidates import Candidate, as_dates, as_durations, as_numbers
from dasksemble._core.columns.parsing import CURRENCIES, PLAIN
from dasksemble._core.columns.reading import Reading, refuse_values
from dasksemble._core.columns.survey import Survey, Surveys, merge

FEW_LEVELS = 32
_STRAY_SHARE = 0.05  # of the rows: fewer words among whole numbers are mistakes, more are codes
# A number with a fraction, with grouped digits or with a unit, and little else.
_AMOUNT = r"[^\d.]{0,5}\d+(,\d+)*[.,]\d+[^\d.]{0,5}|-?\d+ [a-z]{1,3}"
_LETTER = r"[^\W\d_]"
_AS_CODES = ' If its values are codes, give it the dtype "category".'


def decide(
    chunks: Sequence[Surveys], settled: Mapping[Hashable, Reading] = MappingProxyType({})
) -> dict[Hashable, Reading]:
    """The reading of each column that is not `settled`, from the surveys of all chunks."""
    return {
        name: settled.get(name) or _decide(name, merge([chunk[name] for chunk in chunks]))
        for name in chunks[0]
    }


def _decide(name: Hashable, column: Survey) -> Reading:
    if not column.n_present:
        return {"kind": "dropped", "note": "dropped, since it has no values"}
    if column.family in ("date", "zoned date"):
        return {"kind": "date", "zoned": column.family == "zoned date"}
    if column.counts is None:
        reading: Reading = {"kind": column.family}
        if column.is_single:
            reading["single"] = True
        if column.n_infinite:
            reading["note"] = f"infinity is read as missing, in {column.n_infinite:,} of the rows"
        return reading
    text = _Text(name, column.counts, column.repeat_share, is_declared=column.family == "category")
    return text.as_quantity() or text.as_labels()


class _Text:
    """The surveyed values of a column of text, objects or levels.

    Parameters
    ----------
    counts : the rows of each distinct value.
    repeat_share : the share of the rows whose value occurs again.
    is_declared : whether the user made the column a categorical, which settles any doubt.

    Attributes
    ----------
    markers : the counts of the values that stand for a missing one.
    values, n_rows : the other values, and the rows of each.
    """

    def __init__(
        self, name: Hashable, counts: pd.Series, repeat_share: float, is_declared: bool
    ) -> None:
        self.name = name
        self.counts = counts
        self.repeat_share = repeat_share
        self.is_declared = is_declared
        is_marker = parsing.is_marker(counts.index)
        self.markers = counts[is_marker]
        self.values = pd.Series(counts.index[~is_marker], dtype=object)
        self.n_rows = counts[~is_marker].to_numpy()
        self.has_few_levels = len(self.values) <= FEW_LEVELS and repeat_share > 0.9

    def as_quantity(self) -> Reading | None:
        """The reading as numbers, dates or durations; None if the values are labels or words."""
        candidates = self._candidates()
        if not candidates:
            return None
        best, *rivals = candidates
        reading, parsed = best
        if reading["kind"] == "number" and self._are_codes(parsed):
            return None

        is_unread = pd.isna(parsed)
        if is_unread.any():
            if self.is_declared or self.has_few_levels:
                return None
            refuse_values(self.name, reading["kind"], self.values[is_unread], _AS_CODES)

        doubt = self._rival_format(best, rivals) or self._inconsistency(reading, parsed)
        if doubt:
            if self.is_declared:
                return None
            raise ValueError(f"The column {self.name!r} is ambiguous: {doubt}")
        if reading["kind"] == "date":
            reading["zoned"] = bool(parsing.has_zone(self.values).any())
        return reading | self._note_of_missing(reading, parsed)

    def _candidates(self) -> list[Candidate]:
        """The readings of the first kind that fits most rows, best first."""
        if not self.values.str.contains(r"\d|(?i:^true$|^false$)").any():
            return []
        for find_candidates in (as_numbers, as_dates, as_durations):
            candidates = sorted(find_candidates(self.values), key=self._unread_share)
            if self._unread_share(candidates[0]) < 0.5:
                return candidates
        return []

    def _unread_share(self, candidate: Candidate) -> float:
        return self.n_rows[pd.isna(candidate.values)].sum() / self.n_rows.sum()

    def _are_codes(self, numbers: np.ndarray) -> bool:
        """Whether text that mostly reads as numbers is better taken as labels."""
        are_whole = not (numbers[np.isfinite(numbers)] % 1).any()
        if self.is_declared:
            return len(self.values) <= FEW_LEVELS or (are_whole and self.repeat_share > 0.5)

        # Beside a few numbers, several markers or "none" may well have a meaning.
        markers = set(self.markers.index.str.lower()) - {""}
        if self.has_few_levels and (len(markers) > 1 or markers == {"none"}):
            return True
        if not are_whole:
            return False
        if self.values.str.fullmatch(r"\d{16,}").any():  # a float would merge such IDs
            return True

        is_unread = np.isnan(numbers)
        unread_have_letters = self.values[is_unread].str.contains(_LETTER).any()
        most_stray_rows = max(_STRAY_SHARE * self.n_rows.sum(), 2)
        return bool(unread_have_letters and self.n_rows[is_unread].sum() > most_stray_rows)

    def _rival_format(self, best: Candidate, rivals: list[Candidate]) -> str | None:
        """What to say if another format also reads all values, and differently."""
        reading, parsed = best
        if reading.get("unit") in CURRENCIES and reading["format"] != PLAIN:
            return None  # money has no three decimals
        for other, other_parsed in rivals:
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
            is_odd = self.values.str.fullmatch(r"\d+:\d\d").to_numpy(bool)
            cause = "begin with hours or with minutes. Convert it with pd.to_timedelta"
        elif "%y" in reading["format"] and np.ptp(parsed) > np.timedelta64(80 * 365, "D"):
            is_odd = parsed > np.datetime64("2050")
            cause = "lie in one century. Write years with four digits"
        else:
            is_odd = parsing.has_zone(self.values)
            cause = "lie in one time zone. Convert it with pd.to_datetime"
        if is_odd.all() or not is_odd.any():
            return None
        first, second = self.values[is_odd].iloc[0], self.values[~is_odd].iloc[0]
        return f"it does not show whether {first!r} and {second!r} both {cause}."

    def _note_of_missing(self, reading: Reading, parsed: np.ndarray) -> Reading:
        is_infinite = np.isinf(parsed)
        infinities = pd.Series(self.n_rows[is_infinite], index=self.values[is_infinite])
        missing = pd.concat([self.markers, infinities])
        if reading["kind"] == "date" and len(missing):  # far dates are markers only if unreadable
            text = pd.Series(missing.index, dtype=object)
            missing = missing[np.isnat(parsing.parse_dates(text, reading["format"]))]
        if not len(missing):
            return {}
        found = ", ".join(map(repr, sorted(missing.index)))
        return {"note": f"{found} read as missing, in {missing.sum():,} of the rows"}

    def as_labels(self) -> Reading:
        """A category, free text, or labels that never come again."""
        levels = pd.Series(self.counts.index.drop("", errors="ignore"), dtype=object)
        if not len(levels):
            return {"kind": "dropped", "note": "dropped, since it has no values"}
        if self.repeat_share < 0.9 and not self.is_declared:
            self._refuse_amounts()
        words = levels.str.lower().str.findall(r"\w+")
        levels_per_word = words.map(set).explode().value_counts()
        have_words_in_common = levels_per_word.between(2, len(levels) - 1).any()
        are_sentences = words.str.len().mean() >= 3
        if have_words_in_common and self.repeat_share < (0.9 if are_sentences else 0.5):
            return {"kind": "text"}
        if self.repeat_share <= 0.1:
            return {"kind": "dropped", "note": "dropped, since its values hardly ever repeat"}
        if self.repeat_share == 1:
            return {"kind": "category"}
        share = f"about {1 - self.repeat_share:.1%} of the rows"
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
