"""The first pass: check the targets, and count the rows of each class, label and group."""

from __future__ import annotations

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dasksemble._core import limits
from dasksemble._core.arrays import nbytes
from dasksemble._core.checks import as_numbers
from dasksemble._core.outcomes import Classes, Continuous
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema, categorical_dtypes, union_dtype
from dasksemble._core.tally import CrossTable, Tally, tally
from dasksemble._core.types import Columns
from dasksemble._data.pairing import buffers
from dasksemble._data.table import Table

PARTITION = "partition"


@dataclass(frozen=True)
class Reader:
    """How a task sorts the columns of a chunk. Both passes use the same one."""

    classify: bool
    probe: list[Hashable] | None  # None: the fingerprint covers all of X
    by_partition: bool
    derived: Mapping[str, Callable[[Any], np.ndarray]]
    named: Mapping[str, Hashable]  # the column of X behind each argument that names one

    @property
    def needs_features(self) -> bool:
        return self.probe is None or bool(self.derived)

    def strata(self, rows: Rows, number: int, conform: Callable[[Any], Any]) -> Columns:
        """The columns within whose cells rows are dealt out: the class, then given labels."""
        columns = {"y": rows.y} if self.classify else {}
        for name in ("subset", "outer_fold", "fold"):
            if name in rows.columns:
                columns[name] = rows.columns[name]
        if self.by_partition:
            columns["partition"] = np.full(len(rows), number)
        for name, derive in self.derived.items():
            columns[name] = derive(conform(rows.X)) if len(rows) else np.zeros(0, dtype=int)
        return columns

    def fingerprint(self, rows: Rows) -> str:
        """A digest that differs if the chunk's content does."""
        X: Any = rows.X
        if self.probe is not None:
            X = X[self.probe] if self.probe else None
        parts = [*(column for _, column in sorted(rows.columns.items())), X]
        content = [buffer for part in parts for buffer in buffers(part)]
        if self.probe is not None:
            return str([zlib.crc32(buffer) for buffer in content])
        dtypes = list(X.dtypes) if isinstance(X, pd.DataFrame) else [X.dtype]
        dtypes += [column.dtype for _, column in sorted(rows.columns.items())]
        digest = hashlib.sha256(repr((X.shape, sorted(rows.columns), *map(str, dtypes))).encode())
        for buffer in content:
            digest.update(buffer)
        return digest.hexdigest()


@dataclass
class _Report:
    """What the first pass learns about one chunk."""

    n: int
    faults: Counter[str]
    strata: Tally = field(init=False)
    groups: Tally | None = None
    cell: np.ndarray | None = None
    y_range: tuple[float, float] = (np.inf, -np.inf)
    weight: float = 0.0
    categories: dict[Hashable, pd.CategoricalDtype] = field(default_factory=dict)
    fingerprint: str | None = None


def _faults(rows: Rows, classify: bool, named: Mapping[str, Hashable]) -> Counter[str]:
    faults: Counter[str] = Counter()
    for name, values in rows.columns.items():
        if name == "sample_weight" or (name == "y" and not classify):
            values = as_numbers(values, name, named.get(name))
        if values.dtype.kind == "f":
            faults[f"{name} is NaN or infinity"] = len(values) - int(np.isfinite(values).sum())
        else:
            faults[f"{name} is missing (NaN or None)"] = int(pd.isna(values).sum())
        if name == "sample_weight":
            faults["sample_weight is negative"] = int((values < 0).sum())
    return +faults


def _refuse(faults: Counter[str], n: int) -> None:
    if faults:
        found = "; ".join(f"{what} in {count} of {n} rows" for what, count in faults.items())
        raise ValueError(f"{found}. Drop those rows or correct the values.")


def _report(rows: Rows, number: int, shared: tuple[Reader, Schema], lazy: bool = True) -> _Report:
    reader, schema = shared
    report = _Report(len(rows), _faults(rows, reader.classify, reader.named))
    if report.faults:
        return report
    y = rows.y
    if reader.classify and (y.dtype.kind == "c" or (y.dtype.kind == "f" and (y % 1).any())):
        raise ValueError(
            "Unknown label type: continuous. y holds fractions; use a regressor, or pass labels."
        )
    strata = reader.strata(rows, number, schema.conform)
    report.strata, cell = tally(strata, len(rows))
    if "groups" in rows.columns:
        report.groups = tally({"groups": rows.columns["groups"], **strata}, len(rows))[0]
    if len(rows):
        report.categories = categorical_dtypes(rows.X)
        report.weight = 1 if rows.weight is None else as_numbers(rows.weight, "weight").sum()
        if not reader.classify:
            y = as_numbers(y, "y")
            report.y_range = (float(y.min()), float(y.max()))
    if not lazy:
        report.cell = cell
    if lazy or reader.probe is None:
        report.fingerprint = reader.fingerprint(rows)
    return report


class Census:
    """What is known about a table before any row moves.

    Parameters
    ----------
    digest : read and hash all of X, as a checkpoint needs to.
    schema : the schema that an earlier census found, which derived columns need.
    """

    def __init__(
        self, table: Table, classify: bool, digest: bool = False, schema: Schema | None = None
    ) -> None:
        X = table.X
        width = len(table.names) if table.names else X.shape[1] if X.ndim > 1 else None
        if width != width:
            raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes().")
        self.schema = schema or Schema(width, table.names)
        self.has_digest = digest
        probe = None if digest else table.probe
        self.reader = Reader(classify, probe, table.by_partition, dict(table.derived), table.named)
        if table.memory is not None:
            reports = [_report(table.memory, 0, (self.reader, self.schema), lazy=False)]
        else:
            shared = self.reader, self.schema
            reports = table.map_chunks("census", _report, shared, self.reader.needs_features)

        self.lengths = [report.n for report in reports]
        self.n_rows = sum(self.lengths)
        self._check(reports)
        self.fingerprints = [report.fingerprint for report in reports]
        self.cell = reports[0].cell
        self.y_range = min(r.y_range[0] for r in reports), max(r.y_range[1] for r in reports)
        self.strata = CrossTable([report.strata for report in reports])
        groups = [report.groups for report in reports if report.groups is not None]
        self.groups = CrossTable(groups) if groups else None
        self.classes = self._classes() if classify else None
        self.outcome = Continuous() if self.classes is None else Classes.of(self.classes)
        self.is_weighted = "sample_weight" in table.arguments
        self.schema.categories = {
            name: union_dtype([r.categories[name] for r in reports if name in r.categories])
            for name in dict.fromkeys(name for report in reports for name in report.categories)
        }
        self.is_sparse = sparse.issparse(X) or sparse.issparse(getattr(X, "_meta", None))
        self.schema.is_sparse = self.is_sparse
        # A row of text or of a sparse matrix is taken to hold a typical number of values.
        self.row_values = min(width or 64, 64) if self.is_sparse or not width else width
        self.row_bytes, self.is_numeric = self._measure(table)

    def _check(self, reports: Sequence[_Report]) -> None:
        if self.n_rows == 0:
            raise ValueError("X has 0 rows. Check the files and filters that it comes from.")
        _refuse(sum((report.faults for report in reports), Counter[str]()), self.n_rows)
        if not any(report.weight for report in reports):
            raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")

    def _classes(self) -> np.ndarray:
        classes = self.strata.levels["y"]
        if len(classes) < 2:
            raise ValueError(f"y has one class only, {classes[0]!r}. A classifier needs two.")
        limits.check(len(classes), limits.CLASSES, "classes", "Merge some, or use a regressor.")
        if classes.dtype == object and len({isinstance(label, str) for label in classes}) > 1:
            raise ValueError("y mixes strings and numbers. Convert the labels to one type.")
        if self.groups is not None and len(classes) == 2:
            self._check_groups_per_class(classes, self.groups)
        if classes.dtype == object and not isinstance(classes[0], str):
            return np.array(classes.tolist())
        return classes

    @staticmethod
    def _check_groups_per_class(classes: np.ndarray, cells: CrossTable) -> None:
        for code, label in enumerate(classes.tolist()):
            own = np.unique(cells.codes["groups"][cells.codes["y"] == code])
            if len(own) == 1:
                raise ValueError(
                    f"All rows of the class {label!r} are in one group, "
                    f"{cells.levels['groups'][own].tolist()[0]!r}, so no model can both learn "
                    "that class and be validated on it. Use finer groups, or add data."
                )

    @cached_property
    def digest(self) -> str:
        """The content of the table, for a census that was asked to read all of it."""
        levels = [(list(d.categories), d.ordered) for d in self.schema.categories.values()]
        content = self.fingerprints, self.schema.names, levels, self.classes is None
        return hashlib.sha256(repr(content).encode()).hexdigest()

    @property
    def units(self) -> int:
        """The number of things that are dealt out: groups if there are any, or rows."""
        return self.n_rows if self.groups is None else len(self.groups.levels["groups"])

    @property
    def class_shares(self) -> np.ndarray:
        return self.strata.rows_per_level("y") / self.n_rows

    @property
    def effective_size(self) -> int:
        if self.classes is None:
            return self.units
        if self.groups is None:
            return min(self.n_rows, 5 * int(self.strata.rows_per_level("y").min()))
        pairs = np.unique(self.groups.codes["groups"] * len(self.classes) + self.groups.codes["y"])
        return min(self.units, 5 * int(np.bincount(pairs % len(self.classes)).min()))

    def _measure(self, table: Table) -> tuple[float, bool]:
        """The bytes in a row (estimated, if X is lazy), and whether X is a matrix of numbers."""
        X = table.X
        dtypes = list(X.dtypes[X.columns.isin(table.names)]) if table.names else [X.dtype]
        plain = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes]
        if table.memory is not None:
            size = nbytes(table.memory.X) / self.n_rows
        else:
            size = sum(d.itemsize if ok else 16 for d, ok in zip(dtypes, plain, strict=True))
            size *= 1 if table.names else self.row_values * math.prod(X.shape[2:])
        return size + 24, all(plain) and X.ndim == 2 and not self.is_sparse
