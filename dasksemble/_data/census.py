"""What is known about a table before any row moves. `counting` finds it out."""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dasksemble._core.outcomes import Continuous, Outcome
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema
from dasksemble._core.tally import CrossTable
from dasksemble._core.types import Bounds, Columns, Features
from dasksemble._data.fingerprints import full_fingerprint, light_fingerprint

PARTITION = "partition"  # the label column that holds the number of each row's chunk
_GIVEN_LABELS = ("subset", "outer_fold", "fold")
_UNITS_PER_RARE_UNIT = 5

# Gives the learned subset of any rows, from their features.
type SubsetAssigner = Callable[[Features], np.ndarray]


@dataclass(frozen=True)
class Stratifier:
    """Finds each row's stratum: its class, and the labels that are not drawn at random.

    Random subsets and folds are dealt out evenly within each stratum.

    Attributes
    ----------
    assigners : for each column of learned subsets, the function that gives it.
    schema : the form in which the assigners take the features.
    """

    outcome_type: type[Outcome]
    by_partition: bool
    assigners: Mapping[str, SubsetAssigner] = field(default_factory=dict)
    schema: Schema | None = None

    def columns(self, rows: Rows, chunk_number: int) -> Columns:
        columns = self.outcome_type.strata(rows.y)
        columns |= {name: rows.columns[name] for name in _GIVEN_LABELS if name in rows.columns}
        if self.by_partition:
            columns[PARTITION] = np.full(len(rows), chunk_number)
        for name, assigner in self.assigners.items():
            assert self.schema is not None
            columns[name] = assigner(self.schema.conform(rows.X)) if len(rows) else np.zeros(0, int)
        return columns


@dataclass(frozen=True)
class Fingerprinter:
    """Sums up a chunk, so that a later pass can tell whether it reads the same rows.

    Attributes
    ----------
    features : the few that it looks at. None for all, as a checkpoint needs.
    """

    features: Sequence[Hashable] | None

    @property
    def covers_all_features(self) -> bool:
        return self.features is None

    def __call__(self, rows: Rows) -> str:
        if self.features is None:
            return full_fingerprint(rows)
        return light_fingerprint(rows, self.features)


@dataclass(frozen=True, kw_only=True)
class Census:
    """The counts of a table's rows, and what its features are like.

    Attributes
    ----------
    strata : the rows of each stratum.
    groups : the rows of each group and stratum, if there are groups.
    stratum_cells : for a table in memory, each row's cell in its tally, which saves a second one.
    fingerprinter : None for a table in memory, unless there is a checkpoint.
    y_range : the least and the greatest y, if it holds numbers.
    row_values : the numbers in a row; for text or a sparse matrix, a typical count.
    row_bytes : the memory that a row takes with its labels; estimated, if X is lazy.
    is_dense_table : whether X has two dimensions, and is not sparse.
    class_weights : the total sample weight of each class; with no weights, its rows.
    is_numeric : whether X is a dense matrix of numbers.
    """

    outcome: Outcome
    schema: Schema
    stratifier: Stratifier
    strata: CrossTable
    groups: CrossTable | None
    stratum_cells: np.ndarray | None
    chunk_lengths: list[int]
    fingerprinter: Fingerprinter | None
    chunk_fingerprints: list[str | None]
    y_range: Bounds | None
    row_values: int
    row_bytes: float
    is_dense_table: bool
    is_numeric: bool
    is_weighted: bool
    class_weights: np.ndarray

    @cached_property
    def n_rows(self) -> int:
        return sum(self.chunk_lengths)

    @property
    def n_units(self) -> int:
        """The independent units, which are dealt out whole: groups if there are any, or rows."""
        return self.n_rows if self.groups is None else len(self.groups.levels["groups"])

    @property
    def class_shares(self) -> np.ndarray:
        """If y holds numbers, all rows count as one class."""
        return self.strata.rows_per_class / self.n_rows

    @cached_property
    def _units_per_class(self) -> np.ndarray:
        if self.groups is None:
            return self.strata.rows_per_class
        pairs = np.column_stack([self.groups.class_codes, self.groups.codes["groups"]])
        return np.bincount(pd.DataFrame(pairs).drop_duplicates()[0])

    @property
    def effective_size(self) -> int:
        """The units, but no more than a few for each one that has the rarest class."""
        return min(self.n_units, _UNITS_PER_RARE_UNIT * int(self._units_per_class.min()))

    @property
    def minority_units(self) -> int:
        """Those that have a class other than the commonest; all, if y holds numbers."""
        return _outside_commonest(self._units_per_class)

    @property
    def minority_rows(self) -> int:
        return _outside_commonest(self.strata.rows_per_class)

    @property
    def informative_size(self) -> int:
        """As `effective_size`, if all classes but the commonest count as one."""
        return min(self.n_units, _UNITS_PER_RARE_UNIT * self.minority_units)

    @property
    def covers_all_features(self) -> bool:
        """Whether the fingerprints do, as a checkpoint needs."""
        return self.fingerprinter is not None and self.fingerprinter.covers_all_features

    @cached_property
    def digest(self) -> str:
        """The content of the table, if it `covers_all_features`. Checkpoint keys hold it."""
        levels = [(list(each.categories), each.ordered) for each in self.schema.categories.values()]
        is_continuous = isinstance(self.outcome, Continuous)
        content = self.chunk_fingerprints, self.schema.names, levels, is_continuous
        return hashlib.sha256(repr(content).encode()).hexdigest()


def _outside_commonest(count_per_class: np.ndarray) -> int:
    return int(count_per_class.sum() - count_per_class.max()) or int(count_per_class.sum())


def needs_all_features(stratifier: Stratifier, fingerprinter: Fingerprinter | None) -> bool:
    """Whether a pass has to read all of X to stratify and fingerprint a chunk."""
    hashes_all = fingerprinter is not None and fingerprinter.covers_all_features
    return hashes_all or bool(stratifier.assigners)
