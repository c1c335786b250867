"""Survey the values of raw columns, in a form that chunks can merge."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dasksemble._core.columns import parsing

_SURVEYED_VALUES = 5_000

Surveys = dict[Hashable, "Survey"]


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

    @property
    def repeats(self) -> float:
        """The share of the rows whose value occurs again; estimated, past the limit."""
        assert self.counts is not None
        sampled = self.counts.head(_SURVEYED_VALUES)
        is_whole = len(sampled) < _SURVEYED_VALUES
        coverage = 1 if is_whole else _hashes(sampled).max() / 2.0**64
        return max(1 - (sampled == 1).sum() / coverage / self.present, 0)


def _hashes(counts: pd.Series) -> np.ndarray:
    return pd.util.hash_array(counts.index.to_numpy(object), categorize=False)


def _sketch(counts: pd.Series) -> pd.Series:
    counts = counts.groupby(level=0, sort=False).sum()
    order = np.argsort(_hashes(counts))
    kept, others = order[:_SURVEYED_VALUES], order[_SURVEYED_VALUES:]
    markers = others[parsing.is_marker(counts.index[others])]
    return counts.iloc[np.append(kept, markers)]


def _survey_column(name: Hashable, column: pd.Series) -> Survey:
    family = parsing.family(column.dtype)
    if family == "number":
        numbers = column.to_numpy(float, na_value=np.nan)
        return Survey(family, int(np.isfinite(numbers).sum()), int(np.isinf(numbers).sum()))
    if family not in ("text", "category"):
        return Survey(family, int(column.count()))
    codes, text = parsing.distinct_text(name, column)
    counts = pd.Series(np.bincount(codes[codes >= 0]), pd.Index(parsing.tidy(text), dtype=object))
    return Survey(family, int(counts.sum()), counts=_sketch(counts))


def survey(X: pd.DataFrame | np.ndarray) -> Surveys:
    return {name: _survey_column(name, column) for name, column in pd.DataFrame(X).items()}


def merge(parts: Sequence[Survey]) -> Survey:
    filled = [part for part in parts if part.present] or parts
    texts = [part for part in filled if part.counts is not None]
    return Survey(
        family=(texts or filled)[0].family,
        present=sum(part.present for part in parts),
        infinite=sum(part.infinite for part in parts),
        counts=_sketch(pd.concat([part.counts for part in texts])) if texts else None,
    )
