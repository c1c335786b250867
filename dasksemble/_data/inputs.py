"""Turn any X and its per-row arguments into a `Table`."""

import warnings
from collections.abc import Hashable, Mapping
from typing import TypeGuard

import numpy as np
import pandas as pd
from dask.task_spec import TaskRef
from sklearn.exceptions import DataConversionWarning

from dasksemble._core.arrays import concat
from dasksemble._core.schema import as_column, as_features, has_columns
from dasksemble._core.types import Argument, Data, Features, LazyCollection
from dasksemble._data.collections import annotations_of, chunk_tasks, chunked_by_rows, is_lazy
from dasksemble._data.fingerprints import order_fingerprint, refuse_changed
from dasksemble._data.lazy_table import LazyTable
from dasksemble._data.shuffles import refuse_separate_shuffles, reordering_tasks
from dasksemble._data.table import MemoryTable, Table, check_lengths
from dasksemble._execution.cluster import Annotations
from dasksemble._execution.graph import TaskGraph
from dasksemble._execution.scheduler import Scheduler


def read_table(X: Data, arguments: Mapping[str, Argument], verbose: bool | str = False) -> Table:
    """The table is lazy if X is. `arguments` holds ``y``, and others that may be None."""
    if arguments["y"] is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. "
            "Pass one value per row, or the name of a column of X."
        )
    X = chunked_by_rows(X)
    features = X if is_lazy(X) else as_features(X)
    given = {name: chunked_by_rows(each) for name, each in arguments.items() if each is not None}
    annotations: Annotations = {}
    for collection in filter(is_lazy, [X, *given.values()]):
        annotations |= annotations_of(collection)
    scheduler = Scheduler(verbose, annotations)

    named: dict[str, Hashable] = {}
    separate: dict[str, np.ndarray | LazyCollection] = {}
    for argument, value in given.items():
        if names_a_column(value, X):
            named[argument] = value
        elif not is_lazy(value):
            separate[argument] = as_column(value, argument)
        elif is_lazy(X):
            separate[argument] = value
        else:
            separate[argument] = _computed(value, argument, scheduler)
    feature_names = _feature_names(features, named)
    if isinstance(given["y"], np.ndarray) and given["y"].shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. It is flattened."
        warnings.warn(message, DataConversionWarning, stacklevel=6)

    if not is_lazy(X):
        check_lengths(features.shape[0], {name: each.shape[0] for name, each in separate.items()})
    kind: type[Table] = LazyTable if is_lazy(X) else MemoryTable
    return kind(
        X=features, feature_names=feature_names, named=named, separate=separate, scheduler=scheduler
    )


def names_a_column(value: object, X: Data) -> TypeGuard[Hashable]:
    """With several levels of column names, a name is a tuple."""
    if np.isscalar(value):
        return True
    columns = getattr(X, "columns", None)
    n_levels = columns.nlevels if isinstance(columns, pd.Index) else 1
    return n_levels > 1 and isinstance(value, tuple) and len(value) == n_levels


def _computed(values: LazyCollection, argument: str, scheduler: Scheduler) -> np.ndarray:
    """A lazy argument of an X in memory. An order that changes can't be the order of X."""
    tasks = chunk_tasks({argument: values}, dasks_plan=True)
    if reordering_tasks(tasks.graph):
        refuse_separate_shuffles(argument)

    def read() -> np.ndarray:
        graph = TaskGraph()  # under the same keys, a cluster would not read again
        graph.nodes.update(tasks.graph)
        keys = [
            graph.add("read", as_column, TaskRef(key), argument) for key in tasks.keys[argument]
        ]
        chunks = scheduler.run(graph.nodes, keys)
        return concat([chunks[key] for key in keys])

    column = read()
    if order_fingerprint([column]) != order_fingerprint([read()]):
        refuse_changed(argument)
    return column


def _feature_names(
    X: Features | LazyCollection, named: Mapping[str, Hashable]
) -> list[Hashable] | None:
    """The columns of a frame that no argument names."""
    if not has_columns(X):
        if named:
            argument, column = next(iter(named.items()))
            raise ValueError(
                f"{argument}={column!r} names a column, but X is not a DataFrame. "
                "Pass one value per row."
            )
        return None
    if X.columns.has_duplicates:
        repeated = list(X.columns[X.columns.duplicated()].unique())
        raise ValueError(f"X has several columns named {repeated}. Rename or drop them.")
    columns = list(X.columns)  # an index would also find the first of two levels
    if any(pd.isna(name) is True for name in columns):
        raise ValueError("X has a column whose name is None or NaN. Rename it.")
    for argument, column in named.items():
        if column not in columns:
            raise ValueError(
                f"{argument}={column!r} is not a column of X. Pass one of {columns[:20]}, "
                "or one value per row."
            )
    names = [column for column in columns if column not in named.values()]
    if not names:
        raise ValueError("X has no feature columns. Pass at least one beside the target.")
    return names
