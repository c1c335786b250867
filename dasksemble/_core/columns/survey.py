"""Survey the values of raw columns, in a form that chunks can merge."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dasksemble._core.columns import families, parsing

_SURVEYED_VALUES = 5_000

Surveys = dict[Hashable, "Survey"]


@dataclass
class Survey:
    """What one column holds, in some of the rows.

    Attributes
    ----------
    family : that of its dtype.
    n_present : the rows that have a value.
    n_infinite : the rows that hold infinity.
    counts : for text, the rows of each distinct value. Past a limit, it keeps the markers of
        missing values and the values with the lowest hashes, which no chunking changes.
    """

    family: str
    n_present: int
    n_infinite: int = 0
    counts: pd.Series | None = None
    is_single: bool = False  # whether it holds floats in single precision

    @property
    def repeat_share(self) -> float:
        """The share of the rows whose value occurs again; estimated, past the limit."""
        assert self.counts is not None
        sampled = self.counts.head(_SURVEYED_VALUES)
        has_all_values = len(sampled) < _SURVEYED_VALUES
        # Hashes are uniform, so the highest one kept tells what share of the values were.
        share_kept = 1 if has_all_values else _hashes(sampled).max() / 2.0**64
        n_single_rows = (sampled == 1).sum() / share_kept
        return max(1 - n_single_rows / self.n_present, 0)


def _hashes(counts: pd.Series) -> np.ndarray:
    return pd.util.hash_array(counts.index.to_numpy(object), categorize=False)


def _sketch(counts: pd.Series) -> pd.Series:
    """The counts that a survey keeps: those of the lowest hashes, and after them of any markers."""
    counts = counts.groupby(level=0, sort=False).sum()
    order = np.argsort(_hashes(counts))
    kept, others = order[:_SURVEYED_VALUES], order[_SURVEYED_VALUES:]
    markers = others[parsing.is_marker(counts.index[others])]
    return counts.iloc[np.append(kept, markers)]


def _survey_column(name: Hashable, column: pd.Series) -> Survey:
    family = families.family(column.dtype)
    if family == "number":
        numbers = column.to_numpy(float, na_value=np.nan)
        return Survey(
            family,
            n_present=int(np.isfinite(numbers).sum()),
            n_infinite=int(np.isinf(numbers).sum()),
            is_single=column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4,
        )
    if family not in ("text", "category"):
        return Survey(family, n_present=int(column.count()))
    counts = parsing.count_text(name, column)
    return Survey(family, n_present=int(counts.sum()), counts=_sketch(counts))


def survey(X: pd.DataFrame | np.ndarray) -> Surveys:
    return {name: _survey_column(name, column) for name, column in pd.DataFrame(X).items()}


def merge(parts: Sequence[Survey]) -> Survey:
    """The survey of one column in all chunks. If any chunk holds text, so does the column."""
    filled = [part for part in parts if part.n_present] or parts
    texts = [part for part in filled if part.counts is not None]
    return Survey(
        family=(texts or filled)[0].family,
        n_present=sum(part.n_present for part in parts),
        n_infinite=sum(part.n_infinite for part in parts),
        counts=_sketch(pd.concat([part.counts for part in texts])) if texts else None,
        is_single=all(part.is_single for part in filled),
    )
