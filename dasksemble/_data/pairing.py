"""Checks that X and its per-row arguments describe the same rows, and that y is not in X."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from dasksemble._core.arrays import take
from dasksemble._core.rows import Rows

_FINGERPRINT_ROWS = 256


def buffers(X: Any) -> list[Any]:
    """The content of features or of one column, as buffers that can be hashed."""
    if isinstance(X, pd.DataFrame):
        return [_buffer(column) for _, column in X.items()]
    if sparse.issparse(X):
        return [_buffer(part) for part in (X.data, X.indices, X.indptr)]
    return [] if X is None else [_buffer(X)]


def _buffer(values: Any) -> Any:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind not in "OT":
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    if isinstance(values, np.ndarray):
        values = pd.Series(values.ravel(), dtype=object)
    try:
        return pd.util.hash_pandas_object(values, index=False).to_numpy()
    except (TypeError, NotImplementedError):  # cells that hold lists or dicts
        return pickle.dumps(values.tolist())


def order_fingerprint(parts: Sequence[Any]) -> int:
    """A checksum of rows from all over some aligned features and columns. Their order counts."""
    n = parts[0].shape[0]
    spread = np.arange(0, n, n // _FINGERPRINT_ROWS + 1)
    checksum = 0
    for part in parts:
        for buffer in buffers(take(part, spread)):
            checksum = zlib.crc32(buffer, checksum)
    return checksum


def refuse_changed(what: str) -> NoReturn:
    raise ValueError(
        f"{what} changed between two passes over it, so its source is random, unordered or being "
        "rewritten. Call .persist() on the input, or write it to disk, first."
    )


def refuse_separate_shuffles(argument: str) -> NoReturn:
    raise ValueError(
        f"X and {argument} can't be paired by position: a lazy merge, sort or shuffle orders the "
        "rows of one, and it does not give the same order each time it runs. Call .persist() on "
        f"the frame before you take X and {argument} from it, or write it to disk. If that "
        "step only makes a lookup table, such as value_counts, compute the table first."
    )


def copies_of_y(rows: Rows) -> set[Hashable]:
    """The columns of a frame that hold y in each of these rows."""
    return {name for name, column in rows.X.items() if _holds(column, rows.y)}


def _holds(column: pd.Series, y: np.ndarray) -> bool:
    for rows in (slice(8), slice(None)):  # nearly all columns differ in the first rows
        values = column.iloc[rows].to_numpy()
        try:
            if y.dtype == np.float32 and values.dtype.kind == "f":
                with np.errstate(over="ignore"):
                    values = values.astype(np.float32)
            if not np.array_equal(values, y[rows]):
                return False
        except (TypeError, ValueError):  # pd.NA, or arrays in cells
            return False
    return True


def refuse_target(column: Hashable, by_name: bool = False) -> NoReturn:
    raise ValueError(
        f"The target {column!r} is still a column of X, so the learners would see it. "
        f"Pass {column!r} as y, or drop the column."
        + (" If they differ, rename y." if by_name else "")
    )
