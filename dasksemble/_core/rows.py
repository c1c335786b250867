"""The value that tasks pass around: some rows of X, with their targets and labels."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

Columns = dict[str, np.ndarray]

# A row filter. Each pair is a label column and a bit mask of the codes that pass.
Where = tuple[tuple[str, int], ...]


def only(column: str, code: int) -> Where:
    return ((column, 1 << code),)


def without(column: str, code: int) -> Where:
    return ((column, ~(1 << code)),)


def both(*filters: Where) -> Where:
    """The conjunction in canonical form, so that equal filters share their fits."""
    masks: dict[str, int] = {}
    for where in filters:
        for column, mask in where:
            masks[column] = masks.get(column, -1) & mask
    return tuple(sorted(masks.items()))


def matches(columns: Mapping[str, np.ndarray], where: Where, n: int) -> np.ndarray:
    keep = np.ones(n, dtype=bool)
    for column, mask in where:
        codes = columns[column]
        if mask > 0 and mask.bit_count() == 1:
            keep &= codes == mask.bit_length() - 1
        else:
            passes = [mask >> code & 1 for code in range(int(codes.max(initial=0)) + 1)]
            keep &= np.array(passes, dtype=bool)[codes]
    return keep


def compact(codes: np.ndarray, size: int) -> np.ndarray:
    """Codes below `size` in the smallest type, which NumPy sorts by radix."""
    return codes.astype(np.min_scalar_type(size), copy=False)


def positions_by_code(codes: np.ndarray, size: int) -> list[np.ndarray]:
    """For each code below `size`, the ascending positions that hold it."""
    if size == 1:
        return [np.arange(len(codes))]
    order = np.argsort(compact(codes, size), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes, minlength=size))[:-1])


def derive_seed(*parts: object) -> int:
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1


def take(X: Any, index: np.ndarray | slice) -> Any:
    """Rows by position: a view for a slice, otherwise a copy."""
    if X is None:
        return None
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[index].reset_index(drop=True)
    if isinstance(index, slice) or sparse.issparse(X):
        return X[index]
    if X.flags.c_contiguous:
        return X.take(index, axis=0)
    if X.ndim != 2 or X.strides[0] != X.itemsize or len(index) < 1000:
        return X[index]
    out = np.empty((len(index), X.shape[1]), X.dtype, order="F")
    for source, target in zip(X.T, out.T, strict=True):
        source.take(index, out=target, mode="wrap")  # the default mode copies twice
    return out


class Picked:
    """Rows of a matrix in this process, which stay where they are until a model reads them."""

    def __init__(self, matrix: np.ndarray, index: np.ndarray) -> None:
        self.matrix, self.index, self.shape = matrix, index, (len(index), matrix.shape[1])

    def copy(self) -> np.ndarray:
        return take(self.matrix, self.index)

    def batches(self) -> Iterator[np.ndarray]:
        """The rows in pieces that fit the processor's cache."""
        step = max(2**17 // self.shape[1], 16)
        return (take(self.matrix, self.index[i : i + step]) for i in range(0, self.shape[0], step))

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.copy(),)


def concat(pieces: Sequence[Any]) -> Any:
    # Empty partitions often have the wrong dtypes, which would spread to the rest.
    pieces = [piece for piece in pieces if piece is not None and piece.shape[0]] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], pd.DataFrame | pd.Series):
        return pd.concat(pieces, ignore_index=True)
    return sparse.vstack(pieces, "csr") if sparse.issparse(pieces[0]) else np.concatenate(pieces)


def numeric(X: Any) -> np.ndarray | None:
    """X as a dense matrix of real numbers, or None if it is anything else."""
    if isinstance(X, pd.DataFrame):
        dtypes = set(X.dtypes)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return X.to_numpy(np.result_type(*dtypes))
    elif isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        return X
    return None


def nbytes(X: Any) -> int:
    if X is None:
        return 0
    if isinstance(X, pd.DataFrame):
        return int(X.memory_usage(index=False).sum())
    return int(X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes)


@dataclass
class Rows:
    """Features, and aligned columns: ``y``, ``row``, ``sample_weight``, ``groups`` and labels."""

    X: Any
    columns: Columns

    def __len__(self) -> int:
        return len(self.columns["y"])

    def __sizeof__(self) -> int:
        return nbytes(self.X) + sum(column.nbytes for column in self.columns.values())

    @property
    def y(self) -> np.ndarray:
        return self.columns["y"]

    @property
    def weight(self) -> np.ndarray | None:
        return self.columns.get("sample_weight")

    def take(self, index: np.ndarray | slice) -> Rows:
        return Rows(take(self.X, index), {k: v[index] for k, v in self.columns.items()})

    def matches(self, where: Where) -> np.ndarray:
        return matches(self.columns, where, len(self))

    def where(self, *filters: Where) -> Rows:
        """A copy of the rows that pass any of the filters."""
        return self.take(np.flatnonzero(reduce(np.logical_or, map(self.matches, filters))))

    def picked(self, where: Where) -> Rows:
        """Like `where`, but a row-major matrix is not copied yet."""
        if not (
            isinstance(self.X, np.ndarray)
            and numeric(self.X) is not None
            and self.X.flags.c_contiguous
        ):
            return self.where(where)
        index = np.flatnonzero(self.matches(where))
        return Rows(Picked(self.X, index), self.targets().take(index).columns)

    def blocks(self, sizes: Mapping[str, int]) -> np.ndarray:
        """Each row's combination of the labels in `sizes`, numbered in row-major order."""
        block = np.zeros(len(self), dtype=np.intp)
        for column, size in sizes.items():
            block = block * size + self.columns[column]
        return block

    def targets(self) -> Rows:
        return Rows(None, self.columns)

    @staticmethod
    def concat(pieces: Sequence[Rows]) -> Rows:
        columns = {k: concat([p.columns[k] for p in pieces]) for k in pieces[0].columns}
        return Rows(concat([piece.X for piece in pieces]), columns)
