"""Rows to predict that come as a list of dicts, as from the JSON of a request."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd

from dasksemble._core.schema import Schema

type Records = Sequence[Mapping[Hashable, object]]

# For a column whose values are all None, by what it held at fit.
_DTYPE_OF_FAMILY = {
    "number": "float64",
    "text": "str",
    "date": "datetime64[us]",
    "zoned date": "datetime64[us, UTC]",
    "duration": "timedelta64[us]",
}


def are_records(X: object) -> TypeGuard[Records]:
    """An empty list counts. A lone dict is refused, since it may be one row or several columns."""
    if type(X) is dict:  # some sparse matrices are dicts too
        raise TypeError("X is a dict. Pass [X] for one row, or pd.DataFrame(X) for columns.")
    return isinstance(X, list | tuple) and (not X or isinstance(X[0], Mapping))


def frame_of_records(
    records: Records, schema: Schema, also: Sequence[Hashable] = (), as_objects: bool = False
) -> pd.DataFrame:
    """The features, and any columns named in `also`. Objects are quicker than inferred dtypes."""
    if schema.names is None:
        if not records:
            return pd.DataFrame(np.empty((0, schema.width or 0)))
        raise TypeError(
            "X is a list of dicts, but the ensemble was fitted on an array, whose columns have "
            "no names. Pass a list of lists, or fit on a DataFrame."
        )
    names = [*schema.names, *also]
    cells = np.fromiter(_cells(records, names), object, len(records) * len(names))
    columns = pd.Index(names, dtype=object)
    frame = pd.DataFrame(cells.reshape(-1, len(names)), columns=columns, dtype=object)
    if as_objects:
        return frame
    typed = [_typed(column, schema.families.get(name)) for name, column in frame.items()]
    return pd.DataFrame(dict(zip(names, typed, strict=True)))


def _cells(records: Records, names: Sequence[Hashable]) -> list[object]:
    """The values, row by row. A key that is left out may be a typing error, so it is refused."""
    cells = []
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise TypeError(f"X is a list of dicts, but its row {number} is {record!r}.")
        if absent := [name for name in names if name not in record]:
            raise ValueError(
                f"Row {number} of X lacks the keys {absent}. Add them, with None for a value that "
                "is missing."
            )
        cells += [record[name] for name in names]
    return cells


def _typed(column: pd.Series, family: str | None) -> pd.Series:
    """Objects in the dtype that learners were fitted on. JSON has no NaN, and no dates."""
    values = pd.Series(column.tolist())
    if family is not None and not values.count():
        return pd.Series(index=values.index, dtype=_DTYPE_OF_FAMILY[family])
    if family == "number" and pd.api.types.infer_dtype(values) == "boolean" and values.hasnans:
        return values.astype(float)
    if family == "date" and isinstance(values.dtype, pd.StringDtype):
        return pd.to_datetime(values, format="ISO8601")
    return values
