"""Read the columns of a raw table by position. A few rows are read without pandas."""

import re
from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from dasksemble._core.columns.parsing import PLAIN
from dasksemble._core.columns.reading import (
    FEW_ROWS,
    Reading,
    exact_levels,
    read_levels,
    read_numbers,
)

_NUMBERS = frozenset({int, float, bool, type(None)})
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def _is_decimal(cell: object) -> bool:
    return isinstance(cell, str) and _DECIMAL.fullmatch(cell) is not None


class RawTable:
    """A frame or an array. For one row, making a Series takes longer than all else that is done.

    So a few rows are first tried as Python values. Any that are not plain go to the full readers.
    """

    def __init__(self, X: pd.DataFrame | np.ndarray) -> None:
        self.X = X

    def column(self, position: int) -> pd.Series:
        if isinstance(self.X, pd.DataFrame):
            return self.X.iloc[:, position]
        return pd.Series(self.X[:, position])

    def numbers(self, position: int, name: Hashable, reading: Reading) -> np.ndarray:
        if self._cells is not None and not reading.get("unit"):
            cells = self._cells[position]
            is_plain_format = reading.get("format", PLAIN) == PLAIN
            if all(
                type(cell) in _NUMBERS or (is_plain_format and _is_decimal(cell)) for cell in cells
            ):
                return np.array(cells, dtype=float)
        return read_numbers(name, self.column(position), reading)

    def levels(self, position: int, name: Hashable, levels: pd.Index) -> np.ndarray:
        codes = None if self._cells is None else exact_levels(self._cells[position], levels)
        return read_levels(name, self.column(position), levels) if codes is None else codes

    @cached_property
    def _cells(self) -> list[list[object]] | None:
        """The values of each column, if there are few rows."""
        if len(self.X) > FEW_ROWS:
            return None
        if isinstance(self.X, pd.DataFrame):
            return self.X.to_numpy(object).T.tolist()
        # NumPy would give fine dates as integers.
        return None if self.X.dtype.kind in "mM" else self.X.T.tolist()
