"""The first pass over a table: check the targets, and count each class, label and group."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse

from dasksemble._core.arrays import is_real_dtype, nbytes
from dasksemble._core.checks import count_faults, refuse_faults
from dasksemble._core.outcomes import widest
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema, categorical_dtypes, union_dtype
from dasksemble._core.tally import CrossTable, Tally, tally
from dasksemble._core.types import Bounds
from dasksemble._data.census import Census, Fingerprinter, Stratifier, needs_all_features
from dasksemble._data.lazy_table import LazyTable
from dasksemble._data.table import MemoryTable, Table

_TYPICAL_ROW_VALUES = 64  # in a row of text or of a sparse matrix
_OBJECT_BYTES = 16  # a guess, for a value that is not a plain number
_LABEL_BYTES = 24  # y, the row's position and its label columns


class OneClassError(ValueError):
    """A fit refuses such a y, and ``partial_fit`` goes on from the total weight of its rows."""

    def __init__(self, labels: np.ndarray, total_weight: float) -> None:
        super().__init__(labels, total_weight)
        self.labels, self.total_weight = labels, total_weight

    def __str__(self) -> str:
        return f"y has one class only, {self.labels.tolist()[0]!r}. A classifier needs two."


def take_census(table: Table, stratifier: Stratifier, hash_all: bool) -> Census:
    """Count the table. With `hash_all`, also hash all of it, as a checkpoint needs."""
    if stratifier.by_partition and isinstance(table, MemoryTable):
        raise ValueError(
            'subsets="partitions" needs a Dask array or DataFrame. For data in memory, '
            "pass a number of subsets, or labels as fit(..., subset=)."
        )
    width = _width(table)
    fingerprinter = None
    if hash_all:
        fingerprinter = Fingerprinter(features=None)
    elif isinstance(table, LazyTable):
        fingerprinter = Fingerprinter(table.light_features)
    counter = _Counter(stratifier, fingerprinter, table.named, isinstance(table, MemoryTable))
    all_features = needs_all_features(stratifier, fingerprinter)
    chunks = table.map_chunks("census", _count_chunk, counter, all_features=all_features)
    n_rows = sum(chunk.n_rows for chunk in chunks)
    _check(chunks, n_rows)

    strata = CrossTable([chunk.strata for chunk in chunks if chunk.strata is not None])
    class_weights = np.bincount(
        strata.class_codes[np.concatenate(strata.cells_of_chunk)],
        np.concatenate([chunk.cell_weights for chunk in chunks]),
    )
    if "y" in strata.levels and len(strata.levels["y"]) == 1:
        raise OneClassError(strata.levels["y"], class_weights[0])
    by_group = [chunk.groups for chunk in chunks if chunk.groups is not None]
    groups = CrossTable(by_group) if by_group else None
    is_sparse = sparse.issparse(table.X) or sparse.issparse(getattr(table.X, "_meta", None))
    row_values = width or _TYPICAL_ROW_VALUES
    if table.X.ndim > 2:
        row_values = math.prod(table.X.shape[1:])
    if is_sparse:
        row_values = min(row_values, _TYPICAL_ROW_VALUES)
    is_dense_table = table.X.ndim == 2 and not is_sparse
    return Census(
        outcome=stratifier.outcome_type.from_counts(strata, groups),
        schema=Schema(width, table.feature_names, _categories(chunks), is_sparse=is_sparse),
        stratifier=stratifier,
        strata=strata,
        groups=groups,
        stratum_cells=chunks[0].stratum_cells,
        chunk_lengths=[chunk.n_rows for chunk in chunks],
        fingerprinter=fingerprinter,
        chunk_fingerprints=[chunk.fingerprint for chunk in chunks],
        y_range=widest(chunk.y_range for chunk in chunks),
        row_values=row_values,
        row_bytes=_feature_bytes(table, row_values) + _LABEL_BYTES,
        is_dense_table=is_dense_table,
        is_numeric=is_dense_table and all(map(is_real_dtype, _dtypes(table))),
        class_weights=class_weights,
        is_weighted="sample_weight" in {*table.named, *table.separate},
    )


class _Counter(NamedTuple):
    """What the counting of every chunk has in common."""

    stratifier: Stratifier
    fingerprinter: Fingerprinter | None
    named: Mapping[str, Hashable]
    keeps_cells: bool


@dataclass(frozen=True)
class _ChunkCounts:
    """What the first pass learns about one chunk. If it has faults, no more than those."""

    n_rows: int
    faults: Counter[str]
    strata: Tally | None = None
    groups: Tally | None = None
    stratum_cells: np.ndarray | None = None
    y_range: Bounds | None = None
    cell_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each stratum
    categories: Mapping[Hashable, pd.CategoricalDtype] = field(default_factory=dict)
    fingerprint: str | None = None


def _count_chunk(rows: Rows, number: int, counter: _Counter) -> _ChunkCounts:
    stratifier, fingerprinter, named, keeps_cells = counter
    outcome_type, n_rows = stratifier.outcome_type, len(rows)
    checked = Rows(None, rows.columns | outcome_type.numbers_in(rows.columns, named))
    if faults := count_faults(checked.columns):
        return _ChunkCounts(n_rows, faults)
    y_range = outcome_type.checked_range(checked.y) if n_rows else None

    columns = stratifier.columns(rows, number)
    strata, cells = tally(columns, n_rows)
    groups = None
    if rows.groups is not None:
        groups, _ = tally({"groups": rows.groups, **columns}, n_rows)
    return _ChunkCounts(
        n_rows=n_rows,
        faults=faults,
        strata=strata,
        groups=groups,
        stratum_cells=cells if keeps_cells else None,
        y_range=y_range,
        cell_weights=strata.counts
        if checked.weight is None
        else np.bincount(cells, checked.weight),
        categories=categorical_dtypes(rows.X) if n_rows else {},
        fingerprint=None if fingerprinter is None else fingerprinter(rows),
    )


def _check(chunks: Sequence[_ChunkCounts], n_rows: int) -> None:
    if n_rows == 0:
        raise ValueError("X has 0 rows. Check the files and filters that it comes from.")
    refuse_faults(sum((chunk.faults for chunk in chunks), Counter[str]()), n_rows)
    if not any(chunk.cell_weights.any() for chunk in chunks):
        raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")


def _categories(chunks: Sequence[_ChunkCounts]) -> dict[Hashable, pd.CategoricalDtype]:
    """One set of levels for each categorical column, though each chunk may have its own."""
    by_column = defaultdict(list)
    for chunk in chunks:
        for name, dtype in chunk.categories.items():
            by_column[name].append(dtype)
    return {name: union_dtype(dtypes) for name, dtypes in by_column.items()}


def _width(table: Table) -> int | None:
    """The number of features; None for one column of text."""
    if table.feature_names is not None:
        return len(table.feature_names)
    if table.X.ndim == 1:
        return None
    if math.isnan(table.X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes().")
    return table.X.shape[1]


def _dtypes(table: Table) -> list[np.dtype]:
    """One for each feature of a frame; otherwise one for all."""
    if table.feature_names is None:
        return [table.X.dtype]
    frame = cast(pd.DataFrame, table.X)
    return list(frame.dtypes[frame.columns.isin(table.feature_names)])


def _feature_bytes(table: Table, row_values: int) -> float:
    """The memory that the features of one row take."""
    if isinstance(table, MemoryTable):
        return nbytes(table.rows.X) / len(table.rows)
    sizes = [dtype.itemsize if is_real_dtype(dtype) else _OBJECT_BYTES for dtype in _dtypes(table)]
    if table.feature_names is not None:
        return sum(sizes)
    return sizes[0] * row_values
