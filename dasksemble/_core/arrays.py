"""Select and join rows, in the same way for arrays, frames and sparse matrices."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from dasksemble._core.types import Features

_FEW_ROWS = 1000


def take(X: Features, index: np.ndarray | slice) -> Features:
    """Rows by position: a view for a slice, otherwise a copy."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X.iloc[index].reset_index(drop=True)
    if isinstance(index, slice) or sparse.issparse(X):
        return X[index]
    if X.flags.c_contiguous:
        return X.take(index, axis=0)
    is_column_major = X.ndim == 2 and X.strides[0] == X.itemsize
    if not is_column_major or len(index) < _FEW_ROWS:
        return X[index]
    out = np.empty((len(index), X.shape[1]), X.dtype, order="F")
    for source, target in zip(X.T, out.T, strict=True):
        source.take(index, out=target, mode="wrap")  # the default mode copies twice
    return out


def concat(pieces: Sequence[Features]) -> Features:
    """The rows of all pieces, in order."""
    # Empty partitions often have the wrong dtypes, which would spread to the rest.
    filled = [piece for piece in pieces if piece.shape[0]]
    if not filled:
        return pieces[0]
    if len(filled) == 1:
        return filled[0]
    if isinstance(filled[0], pd.DataFrame | pd.Series):
        return pd.concat(filled, ignore_index=True)
    if sparse.issparse(filled[0]):
        return sparse.vstack(filled, "csr")
    return np.concatenate(filled)


def is_real_dtype(dtype: object) -> bool:
    """Whether this is one of NumPy's own dtypes for booleans, integers or floats."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def as_matrix(X: object) -> np.ndarray | None:
    """X as a dense matrix of real numbers, or None if it is anything else."""
    if isinstance(X, pd.DataFrame):
        dtypes = set(X.dtypes.tolist())
        if all(map(is_real_dtype, dtypes)):
            return X.to_numpy(np.result_type(*dtypes))
    elif isinstance(X, np.ndarray) and X.ndim == 2 and is_real_dtype(X.dtype):
        return X
    return None


def nbytes(X: Features) -> int:
    """The memory that the values take."""
    if isinstance(X, pd.DataFrame):
        return int(X.memory_usage(index=False).sum())
    if isinstance(X, sparse.spmatrix | sparse.sparray):
        return int(X.data.nbytes + X.indices.nbytes)
    return int(X.nbytes)


def compact(codes: np.ndarray, n_codes: int) -> np.ndarray:
    """The codes in the smallest type that holds them, which NumPy sorts by radix."""
    return codes.astype(np.min_scalar_type(n_codes), copy=False)


def positions_by_code(codes: np.ndarray, n_codes: int) -> list[np.ndarray]:
    """For each code below `n_codes`, the ascending positions that hold it."""
    if n_codes == 1:
        return [np.arange(len(codes))]
    order = np.argsort(compact(codes, n_codes), kind="stable")
    ends = np.cumsum(np.bincount(codes, minlength=n_codes))
    return np.split(order, ends[:-1])


def occurring_codes(codes: np.ndarray, n_codes: int) -> Iterator[tuple[int, np.ndarray]]:
    """As `positions_by_code`, but only each code that occurs, with its positions."""
    order = np.argsort(compact(codes, n_codes), kind="stable")
    counts = np.bincount(codes)
    start = 0
    for code in counts.nonzero()[0].tolist():
        yield code, order[start : start + counts[code]]
        start += counts[code]


def starts(counts: np.ndarray) -> np.ndarray:
    """Where each run begins, if runs of these lengths follow each other."""
    return np.cumsum(counts) - counts


def slices(n_rows: int, n_slices: int) -> list[slice]:
    """Cut rows into runs of nearly equal length."""
    if n_slices == 1:
        return [slice(0, n_rows)]
    edges = np.linspace(0, n_rows, n_slices + 1).astype(int)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def weighted_quantile(values: np.ndarray, weight: np.ndarray, share: float) -> float:
    """The least value that has this share of the weight at or below it."""
    values, weight = values[weight > 0], weight[weight > 0]
    order = np.argsort(values)
    below = np.cumsum(weight[order])
    position = np.searchsorted(below, share * below[-1] * (1 - 1e-12))  # despite rounding
    return float(values[order[position]])
