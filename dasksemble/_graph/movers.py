"""Task functions that regroup rows from chunks into subsets: through files, or as messages."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dasksemble._core.arrays import as_matrix, positions_by_code
from dasksemble._core.rows import Rows
from dasksemble._core.schema import has_columns

Dtypes = dict[Hashable, Any]


def _pieces(rows: Rows, column: str, size: int) -> Iterator[bytes]:
    """The rows of each subset, pickled; no bytes for a subset with no rows."""
    names = None
    if isinstance(rows.X, pd.DataFrame):
        X = _without_levels(rows.X)
        # There are chunks x subsets pieces, and each block of a frame is slow to cut and pickle.
        if X.dtypes.nunique() == 1 and (matrix := as_matrix(X)) is not None:
            names, rows = list(X.columns), Rows(np.ascontiguousarray(matrix), rows.columns)
        else:
            rows = Rows(X.copy(), rows.columns)  # one block per dtype
    for index in positions_by_code(rows.columns[column], size):
        yield pickle.dumps((rows.take(index), names), protocol=5) if len(index) else b""


def level_dtypes(X: Any, categories: Dtypes) -> Dtypes:
    """The dtypes that hold a list of levels: the categoricals, and Arrow's dictionaries."""
    dtypes = X.dtypes.items() if has_columns(X) else ()
    return {name: dtype for name, dtype in dtypes if _is_dictionary(dtype)} | categories


def _is_dictionary(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)


def _without_levels(X: pd.DataFrame) -> pd.DataFrame:
    """Every piece would carry all levels of a column, so only its codes or values move."""
    X = X.copy(deep=False)
    for name, dtype in X.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            X[name] = X[name].cat.codes
        elif _is_dictionary(dtype):
            X[name] = X[name].astype(pd.ArrowDtype(dtype.pyarrow_dtype.value_type))
    return X


def _join(pieces: Iterable[Any], levels: Dtypes) -> Rows:
    loaded = [pickle.loads(piece) for piece in pieces if len(piece)]
    if not loaded:
        raise ValueError("A subset has no rows. Use fewer subsets.")
    if all(names is not None for _, names in loaded):
        rows = _framed(Rows.concat([piece for piece, _ in loaded]), loaded[0][1])
    else:
        rows = Rows.concat([_framed(*each) for each in loaded])
    for name, dtype in levels.items():
        if isinstance(dtype, pd.CategoricalDtype):
            rows.X[name] = pd.Categorical.from_codes(rows.X[name], dtype=dtype)
        elif name in rows.X:
            rows.X[name] = rows.X[name].astype(dtype)
    return rows


def _framed(rows: Rows, names: list[Any] | None) -> Rows:
    if not names:
        return rows
    return Rows(pd.DataFrame(rows.X, columns=pd.Index(names), copy=False), rows.columns)


def write_scratch(rows: Rows, column: str, size: int, path: str) -> None:
    """One file per chunk: the offset of each subset's piece, then the pieces."""
    try:
        with open(path, "xb") as file:
            offsets = [file.seek(8 * (size + 1))]
            for piece in _pieces(rows, column, size):
                offsets.append(offsets[-1] + file.write(piece))
            file.seek(0)
            file.write(np.array(offsets, dtype=np.int64).tobytes())
    except OSError as error:
        raise OSError(
            error.errno,
            f"Could not write the scratch file {path}: {error.strerror}. Random subsets need as "
            "much space as the data. Point Dask's temporary-directory at a larger disk, or use "
            'subsets="partitions".',
        ) from error


def read_scratch(subset: int, prefix: str, count: int, _barrier: None, levels: Dtypes) -> Rows:
    return _join((_read_piece(f"{prefix}-{number}", subset) for number in range(count)), levels)


def _read_piece(path: str, subset: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(8 * subset)
        start, stop = np.frombuffer(file.read(16), dtype=np.int64)
        file.seek(start)
        return file.read(stop - start)


def end_of_writing(_written: Any) -> None:
    pa.default_memory_pool().release_unused()  # what reading Parquet left behind


def messages(pieces: Sequence[bytes], number: int) -> pd.DataFrame:
    """One row per subset, so that Dask's frame shuffle can carry any kind of X."""
    payload = pd.arrays.ArrowExtensionArray(pa.array(pieces, pa.large_binary()))
    return pd.DataFrame({"subset": np.arange(len(pieces)), "chunk": number, "rows": payload})


def pack(rows: Rows, column: str, size: int, number: int) -> pd.DataFrame:
    return messages(list(_pieces(rows, column, size)), number)


def unpack(frame: pd.DataFrame, levels: Dtypes) -> Rows:
    payload = pa.array(frame["rows"].array)
    return _join([payload[i].as_buffer() for i in np.argsort(frame["chunk"].to_numpy())], levels)
