"""Count the combinations of label columns in each chunk, and merge those counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dasksemble._core.rows import Columns


@dataclass
class Tally:
    """The distinct combinations (cells) of some columns in one chunk, with their row counts."""

    cells: Columns
    counts: np.ndarray


def tally(columns: Columns, n: int) -> tuple[Tally, np.ndarray]:
    """Count the cells, in order of appearance. Also returns the cell of each row."""
    cell = np.zeros(n, dtype=np.intp)
    for i, values in enumerate(columns.values()):
        codes, levels = pd.factorize(values)
        cell = pd.factorize(cell * len(levels) + codes)[0] if i else codes
    counts = np.bincount(cell)
    example = np.empty(len(counts), dtype=np.intp)
    example[cell] = np.arange(n)
    return Tally({name: values[example] for name, values in columns.items()}, counts), cell


class Cells:
    """The tallies of all chunks, merged. Cells are sorted by their labels, first column first.

    Attributes
    ----------
    levels : the sorted labels of each column.
    codes : for each column, each cell's position in `levels`.
    counts : the rows in each cell.
    of_chunk : for each chunk, the cell that each entry of its tally stands for.
    seen : for each chunk and entry, the rows of that cell in earlier chunks.
    """

    def __init__(self, tallies: Sequence[Tally]) -> None:
        filled = [t for t in tallies if len(t.counts)]
        counts = np.concatenate([t.counts for t in filled])
        self.levels: Columns = {}
        codes, cell = {}, np.zeros(len(counts), dtype=np.intp)
        for name in filled[0].cells:
            values = np.concatenate([t.cells[name] for t in filled])
            codes[name], self.levels[name] = pd.factorize(values, sort=True)
            cell = np.unique(cell * len(self.levels[name]) + codes[name], return_inverse=True)[1]
        example = np.unique(cell, return_index=True)[1]
        self.codes = {name: values[example] for name, values in codes.items()}
        self.counts = np.bincount(cell, counts).astype(np.int64)
        seen = counts * 0
        if len(filled) > 1:
            seen = pd.Series(counts).groupby(cell).cumsum().to_numpy() - counts
        bounds = np.cumsum([len(t.counts) for t in tallies])[:-1]
        self.of_chunk, self.seen = np.split(cell, bounds), np.split(seen, bounds)

    def rows_per_level(self, column: str) -> np.ndarray:
        return np.bincount(self.codes[column], self.counts).astype(np.int64)
