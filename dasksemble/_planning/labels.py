"""Deal rows out to subsets, folds and samples.

A row's labels depend on the seed, its stratum and its rank in that stratum, so each chunk can
be labelled on its own, and the result is the same for every chunking.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dasksemble._core.arrays import compact, positions_by_code
from dasksemble._core.checks import as_numbers
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema
from dasksemble._core.tally import tally
from dasksemble._core.types import Columns
from dasksemble._data.census import Census, Reader
from dasksemble._data.pairing import refuse_changed

# Ranks are shuffled within windows of this many, so a chunk draws only the windows it touches.
_WINDOW = 8192
_PHASE = 0.5**0.5  # irrational, so that rounding never decides whether a row is held out


@dataclass(frozen=True)
class Deal:
    """Round-robin labels for shuffled positions, which run through one stratum after another."""

    seed: int
    subset: str | None = None
    n_subsets: int = 1
    fold: str | None = None
    cv: int | float = 1  # folds, or the share that gets fold 1 while the rest get fold 0
    splits_groups: bool = False

    def __call__(self, position: np.ndarray) -> Columns:
        # NumPy vectorises // by a constant, but not %.
        turn = position // self.n_subsets
        subset = position - turn * self.n_subsets if self.subset else 0
        columns = {self.subset: compact(np.asarray(subset), self.n_subsets)} if self.subset else {}
        # Each subset starts elsewhere, so that a class with few rows still reaches every fold.
        if self.fold and isinstance(self.cv, int):
            turn += subset
            columns[self.fold] = compact(turn - turn // self.cv * self.cv, self.cv)
        elif self.fold:
            due = turn * self.cv + (subset + _PHASE) / self.n_subsets
            columns[self.fold] = (due - np.floor(due) >= 1 - self.cv).view(np.uint8)
        return columns


def _hashed_below(units: np.ndarray, seed: int, rate: float) -> np.ndarray:
    """1 for a share of the units. Unlike a deal, it does not change when strata are added."""
    keys = units.astype(np.uint64) + np.uint64(seed << 32)
    return (pd.util.hash_array(keys) / 2.0**64 < rate).view(np.uint8)


def _shuffled(seed: int, stratum: int, size: int, start: int, count: int) -> np.ndarray:
    """Entries `start` to `start + count` of a seeded permutation of `range(size)`."""
    windows = range(start - start % _WINDOW, start + count, _WINDOW)
    pieces = [
        at + np.random.default_rng([seed, stratum, at]).permutation(min(_WINDOW, size - at))
        for at in windows
    ]
    return np.concatenate(pieces)[start % _WINDOW :][:count]


@dataclass
class Place:
    """Where one chunk stands in the whole table. Arrays follow the chunk's own tallies."""

    number: int
    first_row: int
    fingerprint: str | None
    strata: np.ndarray  # per cell: stratum, its first position, its size, its rows seen so far
    by_cell: Columns
    by_group: Columns
    by_row: Columns
    cell: np.ndarray | None = None


class Rules(NamedTuple):
    """What the labelling of every chunk has in common."""

    deals: Sequence[Deal]
    hashed: dict[str, tuple[int, float]]
    reader: Reader
    schema: Schema
    features: bool


def label(rows: Rows, place: Place, rules: Rules) -> Rows:
    """A chunk as the learners and later stages need it, with every label column."""
    deals, hashed, reader, schema, features = rules
    if place.cell is None and reader.fingerprint(rows) != place.fingerprint:
        refuse_changed(f"Chunk {place.number} of the input")
    n, cell = len(rows), place.cell
    if cell is None or place.by_group:
        strata = reader.strata(rows, place.number, schema.conform)
    if cell is None:
        cell = tally(strata, n)[1]
    columns = {name: codes[cell] for name, codes in place.by_cell.items()} | place.by_row
    columns["row"] = np.arange(place.first_row, place.first_row + n)
    if not reader.classify:
        columns["y"] = as_numbers(rows.y, "y")
    if rows.weight is not None:
        columns["sample_weight"] = as_numbers(rows.weight, "sample_weight")
    if place.by_group:
        group = tally({"groups": rows.columns["groups"], **strata}, n)[1]
        columns |= {name: codes[group] for name, codes in place.by_group.items()}
    for name, (seed, rate) in hashed.items():
        columns[name] = _hashed_below(columns.get("groups", columns["row"]), seed, rate)
    members = positions_by_code(cell, len(place.strata)) if deals and n else []
    for deal in deals:
        position = np.empty(n, dtype=np.int64)
        for index, (stratum, offset, size, seen) in zip(members, place.strata, strict=True):
            shuffled = _shuffled(deal.seed, stratum, size, seen, len(index))
            position[index if len(index) < n else slice(None)] = offset + shuffled
        columns |= deal(position)
    return Rows(schema.conform(rows.X) if features else None, columns)


@dataclass
class Layout:
    """Every label column of a fit: given by the user, dealt out, or listed row by row."""

    census: Census
    deals: list[Deal] = field(default_factory=list)
    by_row: Columns = field(default_factory=dict)
    hashed: dict[str, tuple[int, float]] = field(default_factory=dict)  # each a seed and a share

    def rules(self, features: bool) -> Rules:
        deals = [deal for deal in self.deals if self.census.groups is None or deal.splits_groups]
        return Rules(deals, self.hashed, self.census.reader, self.census.schema, features)

    @cached_property
    def n_codes(self) -> dict[str, int]:
        """The number of codes that each column can hold."""
        sizes = {name: len(levels) for name, levels in self.census.strata.levels.items()}
        for deal in self.deals:
            if deal.subset:
                sizes[deal.subset] = deal.n_subsets
            if deal.fold:
                sizes[deal.fold] = deal.cv if isinstance(deal.cv, int) else 2
        return sizes | {name: int(codes.max()) + 1 for name, codes in self.by_row.items()}

    def places(self) -> list[Place]:
        census, strata = self.census, self.census.strata
        offsets = np.cumsum(strata.counts) - strata.counts
        codes = {name: compact(c, len(strata.levels[name])) for name, c in strata.codes.items()}
        by_group = self._deal_groups()
        places, first = [], 0
        for i, (n, cell) in enumerate(zip(census.lengths, strata.cells_of_chunk, strict=True)):
            groups = census.groups.cells_of_chunk[i] if census.groups else None
            place = Place(
                number=i,
                first_row=first,
                fingerprint=census.fingerprints[i],
                strata=np.column_stack(
                    [cell, offsets[cell], strata.counts[cell], strata.rows_before_chunk[i]]
                ),
                by_cell={name: values[cell] for name, values in codes.items()},
                by_group={name: values[groups] for name, values in by_group.items()},
                by_row={name: values[first : first + n] for name, values in self.by_row.items()},
                cell=census.cell,
            )
            places.append(place)
            first += n
        return places

    def _deal_groups(self) -> Columns:
        """Labels for each cell of the group census. Whole groups are dealt out, like rows."""
        census, cells = self.census, self.census.groups
        if cells is None:
            return {}
        group = cells.codes["groups"]
        # A group counts as its rarest class, and groups of like size are dealt out in a run.
        rarity = group * 0
        if census.classes is not None:
            rarity = np.argsort(np.argsort(census.class_shares, kind="stable"))[cells.codes["y"]]
        order = np.lexsort((-cells.counts, rarity, group))
        lead = order[np.unique(group[order], return_index=True)[1]]
        given = [codes[lead] for name, codes in cells.codes.items() if name not in ("groups", "y")]
        keys = (-np.log2(cells.counts[lead]).astype(int), *given[::-1], rarity[lead])
        columns = {"groups": group}
        for deal in self.deals:
            if not deal.splits_groups:
                ties = np.random.default_rng(deal.seed).permutation(len(lead))
                position = np.argsort(np.lexsort((ties, *keys)))
                columns |= {name: codes[group] for name, codes in deal(position).items()}
        return columns

    def examples(self) -> Columns:
        """The labels of a few rows of each stratum: enough to tell which blocks are empty."""
        if self.census.groups is not None:
            return self.census.groups.codes | self._deal_groups()
        strata = self.census.strata
        counts = np.minimum(strata.counts, 64)
        cell = np.repeat(np.arange(len(counts)), counts)
        skipped = np.cumsum(strata.counts - counts) - (strata.counts - counts)
        columns = {name: codes[cell] for name, codes in strata.codes.items()}
        for deal in self.deals:
            columns |= deal(np.arange(len(cell)) + skipped[cell])
        return columns
