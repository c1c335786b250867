"""Bring a batch of ``partial_fit`` to the form that the earlier rows had."""

from collections.abc import Hashable, Mapping
from typing import cast

import pandas as pd
from scipy import sparse

from dasksemble._core.records import are_records, frame_of_records
from dasksemble._core.schema import Schema, as_features, categorical_dtypes, has_columns
from dasksemble._core.types import Argument, Data
from dasksemble._data.collections import chunked_by_rows, is_lazy
from dasksemble._data.inputs import names_a_column

_DTYPE_OF_FAMILY = {"text": "str", "number": "float64"}


def like_earlier(X: Data, arguments: Mapping[str, Argument], schema: Schema, owner: str) -> Data:
    """X with the earlier features in their order, and any columns that `arguments` name."""
    named = [each for each in arguments.values() if each is not None and names_a_column(each, X)]
    X = chunked_by_rows(X)
    if are_records(X, schema):
        X = frame_of_records(X, schema, also=named)
    features = X if is_lazy(X) else as_features(X)
    schema.check(features, owner)

    is_sparse = sparse.issparse(features) or sparse.issparse(getattr(features, "_meta", None))
    is_same_kind = has_columns(features) == (schema.names is not None)
    if not is_same_kind or schema.is_sparse not in (None, is_sparse):
        if is_lazy(features) or named:
            earlier = "frame" if schema.names else "sparse matrix" if schema.is_sparse else "array"
            raise ValueError(f"{owner} was fitted on a {earlier}. Pass the new rows as one too.")
        features = schema.conform(features)
    if schema.names is None:
        return features
    return _like_earlier_frame(cast(pd.DataFrame, features), named, schema)


def _like_earlier_frame(X: pd.DataFrame, named: list[Hashable], schema: Schema) -> pd.DataFrame:
    """X may be a Dask frame."""
    names = cast(list[Hashable], schema.names)
    if features := [name for name in named if name in names]:
        raise ValueError(f"The columns {features} were features before. Name other columns.")
    columns = list(dict.fromkeys([*names, *(name for name in named if name in X.columns)]))
    if list(X.columns) != columns:
        X = X[columns]
    categorical = categorical_dtypes(X).keys()
    dtypes = dict.fromkeys(schema.categories.keys() - categorical, "category")
    for name in categorical - schema.categories.keys():
        if (family := schema.families.get(name)) in _DTYPE_OF_FAMILY:
            dtypes[name] = _DTYPE_OF_FAMILY[family]
    return X.astype(dtypes) if dtypes else X
