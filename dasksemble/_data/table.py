"""Turn any X and its per-row arguments into one table whose chunks are paired by position."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count, pairwise
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import DataNode, List, Task, TaskRef
from sklearn.exceptions import DataConversionWarning

from dasksemble._core.arrays import concat, take
from dasksemble._core.rows import Rows
from dasksemble._core.schema import as_column, as_features, categorical_dtypes, has_columns
from dasksemble._data import pairing
from dasksemble._data.collections import (
    annotations_of,
    chunked_by_rows,
    chunks_of,
    is_frame,
    is_lazy,
    is_stored,
    known_lengths,
    needs_dasks_plan,
    reordering_tasks,
    scalar_keys,
    upstream,
)
from dasksemble._execution.graph import Graph, Key
from dasksemble._execution.scheduler import Scheduler


class MisalignedError(ValueError):
    """The chunks of two inputs have different lengths."""


class Table:
    """X with y and the other per-row arguments.

    Attributes
    ----------
    memory : the rows, if X is in memory; otherwise None.
    names : the feature names, if X is a frame.
    probe : the few features that the first pass over a lazy frame has to read.
    by_partition : whether a column holds the number of each row's chunk.
    derived : functions of the features, each giving one more column.
    """

    def __init__(self, X: Any, arguments: Mapping[str, Any], scheduler: Scheduler) -> None:
        if arguments["y"] is None:
            raise ValueError(
                "This estimator requires y to be passed, but the target y is None. "
                "Pass one value per row, or the name of a column of X."
            )
        X = chunked_by_rows(X)
        self.X = X if is_lazy(X) else as_features(X)
        self.scheduler = scheduler
        given = {
            name: chunked_by_rows(value) for name, value in arguments.items() if value is not None
        }
        self.named = {name: value for name, value in given.items() if _is_name(value, X)}
        for value in filter(is_lazy, [X, *given.values()]):
            scheduler.annotations |= annotations_of(value)
        self.values = {
            name: value if is_lazy(value) and is_lazy(X) else self._computed(value, name)
            for name, value in given.items()
            if name not in self.named
        }
        inputs = [X, *self.values.values()]
        read_apart = not all(map(is_frame, inputs))
        self._dasks_plan = any(needs_dasks_plan(value, read_apart) for value in inputs)
        self.arguments = list(given)
        self.names = self._feature_names()
        y = given["y"]
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. It is flattened."
            warnings.warn(message, DataConversionWarning, stacklevel=6)
        self._target_name = y.columns[0] if hasattr(y, "columns") else getattr(y, "name", None)
        self.by_partition = False
        self.derived: dict[str, Callable[[Any], np.ndarray]] = {}
        self.memory: Rows | None = None
        self.probe: list[Hashable] = []
        self._lengths: dict[str, list[int]] | None = None
        self._first_chunk: tuple[int, int] | None = None  # its number and fingerprint
        if not is_lazy(X):
            _check_lengths(self.X.shape[0], {k: len(v) for k, v in self.values.items()})
            self.memory = _pair(self.named, self.X, self.values)
        elif self.names is not None:
            levelled = categorical_dtypes(X)
            self.probe = [name for i, name in enumerate(self.names) if not i or name in levelled]

    def _computed(self, value: Any, name: str) -> np.ndarray:
        if not is_lazy(value):
            return as_column(value, name)
        graph, keys = chunks_of({name: value}, dasks_plan=True)
        if reordering_tasks(graph):
            pairing.refuse_separate_shuffles(name)
        readings = []
        for _ in range(2):  # X is in memory, so an order that changes can't be its order
            stage = f"read-{uuid.uuid4().hex}"  # under the old keys, a cluster would not read again
            tasks = {
                (stage, i): Task((stage, i), as_column, TaskRef(key), name)
                for i, key in enumerate(keys[name])
            }
            chunks = self.scheduler.run(graph | tasks, list(tasks))
            readings.append(concat([chunks[key] for key in tasks]))
        if len({pairing.order_fingerprint([each]) for each in readings}) > 1:
            pairing.refuse_changed(name)
        return readings[0]

    def _feature_names(self) -> list[Hashable] | None:
        if not has_columns(self.X):
            for name, value in self.named.items():
                raise ValueError(
                    f"{name}={value!r} names a column, but X is not a DataFrame. "
                    "Pass one value per row."
                )
            return None
        columns = self.X.columns
        if columns.has_duplicates:
            repeated = list(columns[columns.duplicated()].unique())
            raise ValueError(f"X has several columns named {repeated}. Rename or drop them.")
        if any(pd.isna(name) is True for name in columns):
            raise ValueError("X has a column whose name is None or NaN. Rename it.")
        for name, value in self.named.items():
            if value not in list(columns):  # the first of two levels is no column's name
                raise ValueError(
                    f"{name}={value!r} is not a column of X. Pass one of {list(columns)[:20]}, "
                    "or one value per row."
                )
        names = [column for column in columns if column not in self.named.values()]
        if not names:
            raise ValueError("X has no feature columns. Pass at least one beside the target.")
        return names

    def check_pairing(self, fitting: bool) -> None:
        """Refuse a target that is still among the features of a fit. And where a lazy X comes
        apart from its arguments, note one chunk's order, which each later pass must find again.
        """
        find_y = fitting and self.names is not None and "y" in self.values
        # Numbered columns clash by accident, so those count only if they hold the same values.
        if (
            find_y
            and isinstance(self._target_name, str)
            and self._target_name in (self.names or ())
        ):
            pairing.refuse_target(self._target_name, by_name=True)
        find_y = find_y and len(self.names or ()) > 1  # a lone feature can't be there by mistake
        copies: set[Hashable] = set()
        if self.memory is not None:
            if find_y and len(self.memory) > 1:
                copies = pairing.copies_of_y(self.memory)
        elif self.values:
            is_apart = self._may_come_apart()
            if is_apart or find_y:
                copies = self._glance_at_first_chunk(is_apart, find_y)
            if copies:
                glances = self.map_chunks("check", _glance, find_y, features=True)
                copies = copies.intersection(*(found for _, _, found in glances))
        for name in self.names or ():
            if name in copies:
                pairing.refuse_target(name)

    def _may_come_apart(self) -> bool:
        """False if all is stored already, or if X shares tasks with each argument."""
        lazy = {name: value for name, value in self.values.items() if is_lazy(value)}
        graph, keys = chunks_of({"X": self.X, **lazy}, self._dasks_plan)
        sources = {name: upstream(graph, chunks[:1]) for name, chunks in keys.items()}
        if all(is_stored(graph.get(key)) for source in sources.values() for key in source):
            return False
        return not all(sources["X"] & sources.get(name, set()) for name in self.values)

    def _glance_at_first_chunk(self, note_order: bool, find_y: bool) -> set[Hashable]:
        """The columns that hold y in the first chunk that has an order."""
        for number in count():
            glances = self.map_chunks("check", _glance, find_y, True, slice(number, number + 1))
            if not glances:
                break
            n, fingerprint, copies = glances[0]
            if n > 1:
                self._first_chunk = (number, fingerprint) if note_order else None
                return copies
        return set()

    def map_chunks(
        self,
        stage: str,
        function: Callable[..., Any],
        shared: Any,
        features: bool,
        numbers: slice = slice(None),
    ) -> list[Any]:
        """Compute ``function(rows, chunk number, shared)`` for each chunk of a lazy table."""
        graph, chunks = self.lazy_chunks(features)
        name, constant = f"{stage}-{uuid.uuid4().hex}", f"rules-{uuid.uuid4().hex}"
        graph[constant] = DataNode(constant, shared)
        keys = [(name, i) for i in range(len(chunks))[numbers]]
        for key in keys:
            graph[key] = Task(key, function, TaskRef(chunks[key[1]]), key[1], TaskRef(constant))
        try:
            results = self.scheduler.run(graph, keys, stage.capitalize())
        except MisalignedError:
            if self._lengths is not None:
                raise
            self.measure()
            return self.map_chunks(stage, function, shared, features, numbers)
        return [results[key] for key in keys]

    def lazy_chunks(self, features: bool) -> tuple[Graph, list[Key]]:
        """Tasks that each give the rows of one chunk of X.

        Without `features`, X is cut down to `probe`, or not read at all.
        """
        lazy = {name: value for name, value in self.values.items() if is_lazy(value)}
        lengths = self._lengths["X"] if self._lengths else known_lengths(self.X)
        if not features and self.probe and not self._dasks_plan:
            lazy["X"] = self.X[list(dict.fromkeys([*self.probe, *self.named.values()]))]
        elif features or lengths is None or is_frame(self.X):
            lazy["X"] = self.X
        graph, keys = chunks_of(lazy, self._dasks_plan)
        if features and self.values:
            self._check_shuffles(lazy, graph, keys)
        n_chunks = len(keys["X"] if lengths is None else lengths)
        if self._lengths is None and (
            len(lazy.keys() - {"X"}) < len(self.values)
            or any(len(chunks) != n_chunks for chunks in keys.values())
            or any(known_lengths(value) not in (None, lengths) for value in lazy.values())
        ):
            self.measure()
            return self.lazy_chunks(features)

        name = f"read-{uuid.uuid4().hex}"
        columns = {argument: self._aligned(argument, keys) for argument in self.values}
        for i in range(n_chunks):
            X = TaskRef(keys["X"][i]) if "X" in keys else None
            n = None if lengths is None else lengths[i]
            values = [List(*pieces[i]) for pieces in columns.values()]
            seen = self._first_chunk if features else None
            check = seen if seen and seen[0] == i else None
            graph[name, i] = Task(
                (name, i), _read, self.named, X, n, check, tuple(columns), *values
            )
        return graph, [(name, i) for i in range(n_chunks)]

    def _check_shuffles(
        self, lazy: Mapping[str, Any], graph: Graph, keys: Mapping[str, list[Key]]
    ) -> None:
        """Two inputs are in one order only if the very same tasks have shuffled both."""
        if shuffles := reordering_tasks(graph):
            # A shuffle that ends in one number, as for nunique, orders no rows.
            scalars = scalar_keys(lazy, self._dasks_plan)
            graph = graph | {key: DataNode(key, None) for key in scalars}
            of_X = shuffles & upstream(graph, keys["X"])
            for argument in self.values:
                if of_X != shuffles & upstream(graph, keys.get(argument, [])):
                    pairing.refuse_separate_shuffles(argument)

    def measure(self) -> None:
        """Learn the length of every chunk, so that inputs chunked differently can be paired."""
        inputs = {"X": self.X, **self.values}
        lengths = {k: known_lengths(v) if is_lazy(v) else [len(v)] for k, v in inputs.items()}
        unknown = {k: v for k, v in inputs.items() if lengths[k] is None}
        graph, keys = chunks_of(unknown, self._dasks_plan)
        name = f"count-{uuid.uuid4().hex}"
        tasks = {
            (name, argument, i): Task((name, argument, i), _length, TaskRef(key))
            for argument, chunks in keys.items()
            for i, key in enumerate(chunks)
        }
        counts = self.scheduler.run(graph | tasks, list(tasks)) if tasks else {}
        self._lengths = {
            k: known or [counts[name, k, i] for i in range(len(keys[k]))]
            for k, known in lengths.items()
        }
        _check_lengths(sum(self._lengths["X"]), {k: sum(v) for k, v in self._lengths.items()})

    def _aligned(self, argument: str, keys: Mapping[str, list[Key]]) -> list[list[Any]]:
        """For each chunk of X, the pieces of an argument that hold the same rows."""
        if self._lengths is None:
            return [[TaskRef(key)] for key in keys[argument]]
        wanted = np.cumsum([0, *self._lengths["X"]]).tolist()
        held = np.cumsum([0, *self._lengths[argument]]).tolist()
        aligned: list[list[Any]] = []
        for start, stop in pairwise(wanted):
            if argument not in keys:
                aligned.append([DataNode(None, self.values[argument][start:stop])])
                continue
            first = min(int(np.searchsorted(held, start, side="right")), len(held) - 1) - 1
            last = max(int(np.searchsorted(held, stop)), first + 1)
            cuts = {k: slice(max(start - held[k], 0), stop - held[k]) for k in range(first, last)}
            aligned.append([Task(None, take, TaskRef(keys[argument][k]), cuts[k]) for k in cuts])
        return aligned


def _length(chunk: Any) -> int:
    return chunk.shape[0]


def _check_lengths(n: int, lengths: Mapping[str, int]) -> None:
    for name, length in lengths.items():
        if length != n:
            raise ValueError(
                f"X has {n} rows but {name} has {length}. Rows pair by position: pass one value "
                "per row of X, or the name of a column."
            )


def _read(
    named: Mapping[str, Any],
    X: Any,
    n: int | None,
    seen: tuple[int, int] | None,
    names: Sequence[str],
    *pieces: list[Any],
) -> Rows:
    values = {
        name: concat([as_column(piece, name) for piece in column])
        for name, column in zip(names, pieces, strict=True)
    }
    rows = _pair(named, None if X is None else as_features(X), values)
    lengths = {len(column) for column in rows.columns.values()}
    if len((lengths | {n, None if X is None else X.shape[0]}) - {None}) > 1:
        raise MisalignedError(
            "The lazy input gave chunks of other lengths when it was read again. "
            "Call .persist() on it, or write it to disk, before fitting."
        )
    if seen and _order_of(rows) != seen[1]:
        pairing.refuse_changed(f"Chunk {seen[0]} of the input")
    return rows


def _order_of(rows: Rows) -> int:
    return pairing.order_fingerprint([rows.X, *rows.columns.values()])


def _glance(rows: Rows, _number: int, find_y: bool) -> tuple[int, int, set[Hashable]]:
    copies = pairing.copies_of_y(rows) if find_y else set()
    return len(rows), _order_of(rows), copies


def _is_name(value: Any, X: Any) -> bool:
    """Whether an argument names a column. With two levels of names, that takes a tuple."""
    levels = X.columns.nlevels if isinstance(getattr(X, "columns", None), pd.Index) else 1
    return np.isscalar(value) or (isinstance(value, tuple) and len(value) == levels > 1)


def _pair(named: Mapping[str, Any], X: Any, values: Mapping[str, np.ndarray]) -> Rows:
    columns = {name: as_column(X[column], name) for name, column in named.items()}
    if named and isinstance(X, pd.DataFrame):
        X = X.drop(columns=list(set(named.values())))
    return Rows(X, {**columns, **values})
