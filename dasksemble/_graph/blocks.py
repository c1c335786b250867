"""Tasks that deliver rows: labelled chunks, whole subsets, and the rows that models predict."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import dask
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from dasksemble._core.arrays import positions_by_code
from dasksemble._core.filters import RowFilter
from dasksemble._core.rows import Rows
from dasksemble._data.collections import shuffle
from dasksemble._data.table import Table
from dasksemble._execution.graph import Graph, Key, TaskGraph, refs
from dasksemble._graph import movers
from dasksemble._planning.labels import Layout, label
from dasksemble._planning.subsets import Subset

_CHUNK_BYTES = 2**26  # in-memory data is cut into chunks of at most this size
_SMALL_BYTES = 2**20  # cutting less data than this is quicker than scheduling it


class Blocks(ExitStack):
    """A graph under construction. Leaving the context removes its scratch files."""

    def __init__(self, table: Table, layout: Layout, features: bool = True) -> None:
        super().__init__()
        self.table, self.layout, self.scheduler = table, layout, table.scheduler
        self.graph, self.census, self.labels = TaskGraph(), layout.census, layout
        self._features = features
        self._subsets: dict[str, list[Key]] = {}
        self._targets: dict[RowFilter, Key] = {}
        self._tests: dict[RowFilter, Key] = {}
        self._barriers: dict[Key, list[Key]] = {}
        self._sample = self.graph.new_key("level_one_sample")

    @cached_property
    def _memory(self) -> Rows:
        assert self.table.memory is not None
        (place,) = self.layout.places()
        return label(self.table.memory, place, self.layout.rules(self._features))

    def _cut(self, group: str, method: Callable[..., Rows], argument: Any) -> Key:
        """Some in-memory rows. A worker elsewhere is sent these alone, not the whole table."""
        if self.scheduler.shares_memory and not self.is_small:
            return self.graph.add(group, method, self._memory, argument)
        return self.graph.constant(group, method(self._memory, argument))

    @property
    def n_chunks(self) -> int:
        census = self.layout.census
        if self.table.memory is None:
            return len(census.lengths)
        slots = 1 if self.is_small else self.scheduler.slots
        return slots * math.ceil(census.n_rows * census.row_bytes / _CHUNK_BYTES / slots)

    @property
    def is_small(self) -> bool:
        return self.layout.census.n_rows * self.layout.census.row_bytes < _SMALL_BYTES

    @cached_property
    def chunks(self) -> list[Key]:
        """The labelled rows, in input order."""
        census = self.layout.census
        if self.table.memory is not None:
            edges = np.linspace(0, census.n_rows, self.n_chunks + 1).astype(int)
            return [self._cut("chunk", Rows.take, cut) for cut in map(slice, edges, edges[1:])]
        graph, keys = self.table.lazy_chunks(self._features or census.reader.needs_features)
        self.graph.nodes.update(graph)
        rules = TaskRef(self.graph.constant("layout", self.layout.rules(self._features)))
        return [
            self.graph.add("label", label, TaskRef(key), place, rules)
            for key, place, n in zip(keys, self.layout.places(), census.lengths, strict=True)
            if n
        ]

    def subset(self, subset: Subset) -> Key:
        """The rows whose label in `column` is one of `codes`; for None, all rows."""
        column, codes = subset.column, subset.codes
        name = column or ""
        if name not in self._subsets:
            self._subsets[name] = self._move(column) if column else [self._whole()]
        keys = [self._subsets[name][code] for code in codes]
        if len(keys) > 1 and (union := repr((name, codes))) not in self._subsets:
            self._subsets[union] = [self.graph.add("subset", _merge, refs(keys))]
        return keys[0] if len(keys) == 1 else self._subsets[union][0]

    def _whole(self) -> Key:
        if self.table.memory is not None:
            return self.graph.constant("subset", self._memory)
        return self.graph.add("subset", Rows.concat, refs(self.chunks))

    def _move(self, column: str) -> list[Key]:
        size = self.layout.n_codes[column]
        if self.table.memory is not None:
            members = positions_by_code(self._memory.columns[column], size)
            return [self._cut("subset", Rows.take, index) for index in members]
        if column == "partition":
            return self.chunks
        dtypes = movers.level_dtypes(self.table.X, self.layout.census.schema.categories)
        levels = TaskRef(self.graph.constant("levels", dtypes))
        if self.scheduler.client is not None:
            packed = [
                self.graph.add("pack", movers.pack, TaskRef(key), column, size, i)
                for i, key in enumerate(self.chunks)
            ]
            pieces = {key: self.graph.nodes[key] for key in packed}
            graph, keys = shuffle(pieces, movers.messages([], 0), size)
            self.graph.nodes.update(graph)
            return [self.graph.add("subset", movers.unpack, TaskRef(key), levels) for key in keys]
        prefix = os.path.join(self._scratch, str(len(self._barriers)))
        written = [
            self.graph.add(
                "spill", movers.write_scratch, TaskRef(key), column, size, f"{prefix}-{i}"
            )
            for i, key in enumerate(self.chunks)
        ]
        barrier = self.graph.constant("barrier", None)
        self._barriers[barrier] = written
        source = (prefix, len(written), TaskRef(barrier), levels)
        return [self.graph.add("subset", movers.read_scratch, j, *source) for j in range(size)]

    @cached_property
    def _scratch(self) -> str:
        parent = dask.config.get("temporary-directory", None)
        if parent:
            os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="dasksemble-", dir=parent)
        self.callback(_remove, folder)
        return folder

    def test(self, where: RowFilter) -> Key:
        """The rows, from all subsets, that pass a filter. Together they must fit one task."""
        if where not in self._tests:
            if self.table.memory is not None:
                in_place = self.scheduler.shares_memory and not self.is_small
                key = self._cut(
                    "level_one_rows", Rows.where_deferred if in_place else Rows.where, where
                )
            else:
                key = self.graph.add("level_one_rows", Rows.where, TaskRef(self._sample), where)
            self._tests[where] = key
        return self._tests[where]

    def targets(self, where: RowFilter) -> Key:
        """The same rows as `test`, without their features."""
        if where not in self._targets:
            node = self.graph.nodes[key := self.test(where)]
            if isinstance(node, DataNode):
                self._targets[where] = self.graph.constant(
                    "level_one_targets", node.value.targets()
                )
            else:
                self._targets[where] = self.graph.add(
                    "level_one_targets", Rows.targets, TaskRef(key)
                )
        return self._targets[where]

    def finish(self) -> Graph:
        """The graph, once every subset and test set has been asked for."""
        if self._tests and self.table.memory is None:
            filters = TaskRef(self.graph.constant("filters", list(self._tests)))
            pieces = [
                self.graph.add("sample", _sample, TaskRef(key), filters) for key in self.chunks
            ]
            self.graph.nodes[self._sample] = Task(self._sample, Rows.concat, refs(pieces))
        for barrier, written in self._barriers.items():
            # With the test rows ready first, a subset is fitted and freed before the next is read.
            self.graph.nodes[barrier] = Task(
                barrier, movers.end_of_writing, refs([*written, *self._tests.values()])
            )
        return self.graph.nodes

    def y_ranges(self, filters: Sequence[RowFilter]) -> list[tuple[float, float]]:
        """The least and greatest y among the rows of each filter."""
        if self.table.memory is not None:
            by_chunk = [_y_ranges(self._memory, filters)]
        else:
            shared = TaskRef(self.graph.constant("filters", list(filters)))
            keys = [self.graph.add("range", _y_ranges, TaskRef(key), shared) for key in self.chunks]
            by_chunk = list(self.scheduler.run(self.graph.nodes, keys).values())
        lows, highs = np.min(by_chunk, axis=0)[:, 0], np.max(by_chunk, axis=0)[:, 1]
        return list(zip(lows.tolist(), highs.tolist(), strict=True))

    def gather(self, where: RowFilter = ()) -> Rows:
        """Bring rows to this process."""
        if self.table.memory is not None:
            return self._memory.where(where)
        key = self.test(where)
        return self.scheduler.run(self.finish(), [key])[key]


def _sample(rows: Rows, filters: Sequence[RowFilter]) -> Rows:
    return rows.where(*filters)


def _y_ranges(rows: Rows, filters: Sequence[RowFilter]) -> list[tuple[float, float]]:
    targets = (rows.y[rows.matches(where)] for where in filters)
    return [(y.min(initial=np.inf), y.max(initial=-np.inf)) for y in targets]


def _merge(subsets: Sequence[Rows]) -> Rows:
    rows = Rows.concat(subsets)
    return rows.take(np.argsort(rows.columns["row"], kind="stable"))


def _remove(folder: str) -> None:
    # After Ctrl-C, tasks may still be running. Under a new name they can't add files.
    os.rename(folder, folder + "-done")
    shutil.rmtree(folder + "-done")
