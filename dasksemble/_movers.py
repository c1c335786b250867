"""Task functions that regroup rows from chunks into subsets: through files, or as messages."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dasksemble._rows import Rows, positions_by_code


def _pieces(rows: Rows, column: str, size: int) -> Iterator[bytes]:
    """The rows of each subset, pickled; no bytes for a subset with no rows."""
    members = positions_by_code(rows.columns[column], size)
    rows, start = rows.take(np.concatenate(members)), 0
    for index in members:
        piece = slice(start, start + len(index))
        yield pickle.dumps(rows.take(piece), protocol=5) if len(index) else b""
        start = piece.stop


def _join(pieces: Sequence[Any]) -> Rows:
    return Rows.concat([pickle.loads(piece) for piece in pieces if len(piece)])


def write_scratch(rows: Rows, column: str, size: int, path: str) -> None:
    """One file per chunk: the offset of each subset's piece, then the pieces."""
    with open(path, "xb") as file:
        offsets = [file.seek(8 * (size + 1))]
        for piece in _pieces(rows, column, size):
            offsets.append(offsets[-1] + file.write(piece))
        file.seek(0)
        file.write(np.array(offsets, dtype=np.int64).tobytes())


def read_scratch(subset: int, prefix: str, count: int, _barrier: None) -> Rows:
    pieces = []
    for number in range(count):
        with open(f"{prefix}-{number}", "rb") as file:
            file.seek(8 * subset)
            start, stop = np.frombuffer(file.read(16), dtype=np.int64)
            file.seek(start)
            pieces.append(file.read(stop - start))
    return _join(pieces)


def messages(pieces: Sequence[bytes], number: int) -> pd.DataFrame:
    """One row per subset, so that Dask's frame shuffle can carry any kind of X."""
    payload = pd.arrays.ArrowExtensionArray(pa.array(pieces, pa.large_binary()))
    return pd.DataFrame({"subset": np.arange(len(pieces)), "chunk": number, "rows": payload})


def pack(rows: Rows, column: str, size: int, number: int) -> pd.DataFrame:
    return messages(list(_pieces(rows, column, size)), number)


def unpack(frame: pd.DataFrame) -> Rows:
    payload = pa.array(frame["rows"].array)
    return _join([payload[i].as_buffer() for i in np.argsort(frame["chunk"].to_numpy())])
