"""One strategy for each kind of validation. `validation_strategy` picks it from ``cv``."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import cast

import pandas as pd

from dasksemble._core import limits
from dasksemble._core.checks import is_count, is_option, require
from dasksemble._core.ensemble import CV, Splits
from dasksemble._core.filters import ALL_ROWS, RowFilter, only, without
from dasksemble._core.rows import Rows
from dasksemble._core.tally import CrossTable
from dasksemble._core.types import Columns, Splitter
from dasksemble._data.census import Census
from dasksemble._planning.labelling import relabelled
from dasksemble._planning.labels import Labels, RoundRobin
from dasksemble._planning.plan import Fold, Nesting
from dasksemble._planning.splitters import is_splitter, run_splitter


@dataclass(frozen=True, kw_only=True)
class FoldInputs:
    """What folds are made from.

    Attributes
    ----------
    round_robin : the one that deals out the subsets, which random folds must join.
    targets : y and the groups of all rows, if some strategy `needs_targets`.
    n_view_models : the models of level one if all are on views.
    may_average : whether some learner would have the mean of its fold models as its final model.
    """

    labels: Labels
    nesting: Nesting
    round_robin: RoundRobin
    level_one_rows: int
    targets: Rows | None
    n_view_models: int | None = None
    may_average: bool = False

    @property
    def census(self) -> Census:
        return self.labels.census

    @property
    def n_units(self) -> int:
        """The number of units in one training set."""
        return round(self.census.n_units * self.nesting.table_share)


@dataclass(frozen=True, kw_only=True)
class Folds:
    """The folds of one ensemble.

    Attributes
    ----------
    by_training_set : their filters need not repeat that of the training set.
    round_robin : that of the inputs, with the folds added if they are random.
    listed : any label columns that hold a code for each row of the table.
    final_filter : the rows that final models train on.
    validated_share : the part of a training set that is in some test set.
    units_per_subset : the fewest with which no fold leaves a subset empty.
    are_complementary : whether each fold trains on exactly the rows of all the others.
    allow_out_of_bag : whether a forest's out-of-bag predictions may take their place.
    """

    by_training_set: Mapping[RowFilter, Sequence[Fold]]
    round_robin: RoundRobin
    listed: Columns = field(default_factory=dict)
    final_filter: RowFilter = ALL_ROWS
    validated_share: float = 1.0
    units_per_subset: int = 2
    are_complementary: bool = False
    allow_out_of_bag: bool = False

    @property
    def n_folds(self) -> int:
        """Those of the first training set."""
        return len(next(iter(self.by_training_set.values())))

    @property
    def is_holdout(self) -> bool:
        return self.final_filter != ALL_ROWS

    @property
    def tests_every_row(self) -> bool:
        return self.validated_share == 1 and self.n_folds > 1


class ValidationStrategy(ABC):
    """How rows are held out."""

    needs_targets = False  # if so, y and the groups come to this process, whole

    @abstractmethod
    def folds(self, inputs: FoldInputs) -> Folds: ...


def validation_strategy(cv: CV) -> ValidationStrategy:
    """Refuses a ``cv`` parameter that is not valid."""
    if is_option(cv, "auto"):
        return Automatic()
    if is_option(cv, "prefit"):
        raise ValueError('There is no cv="prefit". Wrap each fitted learner in FrozenEstimator.')
    if is_count(cv, 2):
        return KFolds(int(cv))
    if is_splitter(cv):
        return FromSplitter(cv)
    is_share = isinstance(cv, Real) and 0 < float(cv) < 1
    require(is_share, "cv", cv, '"auto", 2 or more folds, a share between 0 and 1, or a splitter')
    return Holdout(cast(float, cv))


def make_folds(strategy: ValidationStrategy, inputs: FoldInputs) -> tuple[Folds, Labels]:
    """The folds, and the labels with their columns. Refuses data that is too small for them."""
    folds, census = strategy.folds(inputs), inputs.census
    n_subsets = folds.round_robin.n_subsets
    needed = n_subsets * folds.units_per_subset
    if inputs.n_units < needed:
        kind = "rows" if census.groups is None else "groups"
        part = (
            "" if inputs.n_units == census.n_units else f", so {inputs.n_units} in a training set"
        )
        raise ValueError(
            f"There are {census.n_units} {kind} (n_samples={census.n_rows}){part}: "
            f"fewer than the {needed} that {n_subsets} subsets with these "
            "folds need. Lower subsets or cv, or pass more data."
        )
    return folds, inputs.labels.plus(folds.round_robin, listed=folds.listed)


def _leave_one_label_out(column: str, labels: Collection[object]) -> list[Fold]:
    limits.check(len(labels), limits.FOLDS, "folds", "Use fewer.")
    return [
        Fold(f"fold {label}", train=without(column, code), test=only(column, code))
        for code, label in enumerate(labels)
    ]


@dataclass(frozen=True)
class KFolds(ValidationStrategy):
    n_folds: int

    def folds(self, inputs: FoldInputs) -> Folds:
        column = inputs.nesting.column("random_fold")
        folds = _leave_one_label_out(column, range(self.n_folds))
        return Folds(
            by_training_set=dict.fromkeys(inputs.nesting.training_sets, folds),
            round_robin=replace(inputs.round_robin, fold_column=column, n_folds=self.n_folds),
            units_per_subset=self.n_folds,
            are_complementary=True,
        )


@dataclass(frozen=True)
class Holdout(ValidationStrategy):
    """One test set, which the final models never see. So they are the fold models too."""

    share: float

    def folds(self, inputs: FoldInputs) -> Folds:
        column = inputs.nesting.column("random_fold")
        holdout = Fold("holdout", train=only(column, 0), test=only(column, 1))
        # Each subset needs one unit to train on, and all together two to validate on.
        to_train = 1 / (1 - self.share)
        to_validate = 2 / self.share / inputs.round_robin.n_subsets
        return Folds(
            by_training_set={rows: [holdout] for rows in inputs.nesting.training_sets},
            round_robin=replace(
                inputs.round_robin, fold_column=column, holdout_share=float(self.share)
            ),
            final_filter=holdout.train,
            validated_share=self.share,
            units_per_subset=math.ceil(max(to_train, to_validate)),
        )


class Automatic(ValidationStrategy):
    """Ten folds on small data, then fewer, and a holdout on large data."""

    def folds(self, inputs: FoldInputs) -> Folds:
        census, nesting = inputs.census, inputs.nesting
        size = census.effective_size * nesting.table_share
        if inputs.n_view_models is None:
            n_folds, most_share = limits.auto_folds(size), limits.AUTO_HOLDOUT_SHARE
        else:
            n_informative = census.informative_size * nesting.table_share
            n_folds = limits.auto_folds_for_views(size, n_informative, inputs.n_view_models)
            most_share = limits.AUTO_HOLDOUT_SHARE_FOR_VIEWS
        if n_folds is None:
            share = inputs.level_one_rows / (census.n_rows * nesting.table_share)
            return Holdout(min(most_share, share)).folds(inputs)

        if inputs.may_average:
            n_folds = limits.auto_folds_to_average(inputs.n_units)
        n_other_outer = len(nesting.other_outer_folds.get(nesting.training_sets[0], ()))
        is_close_enough = abs(n_other_outer - n_folds) <= n_folds // 5
        if is_close_enough:
            # The other outer folds will do. The model without folds v and w then serves twice.
            folds = Folds(by_training_set=nesting.other_outer_folds, round_robin=inputs.round_robin)
        else:
            most = inputs.n_units // inputs.round_robin.n_subsets
            folds = KFolds(max(min(n_folds, most), 2)).folds(inputs)
        return replace(folds, allow_out_of_bag=True)


@dataclass(frozen=True)
class GivenFolds(ValidationStrategy):
    """The labels in a column that the user has passed as `argument`."""

    column: str
    argument: str

    def folds(self, inputs: FoldInputs) -> Folds:
        census = inputs.census
        labels = census.strata.levels[self.column]
        if len(labels) < 2:
            raise ValueError(f"{self.argument} has one label only. Give it two or more.")
        if census.groups is not None:
            self._check_groups(census.groups)
        folds = _leave_one_label_out(self.column, labels)
        return Folds(
            by_training_set=dict.fromkeys(inputs.nesting.training_sets, folds),
            round_robin=inputs.round_robin,
            are_complementary=True,
        )

    def _check_groups(self, cells: CrossTable) -> None:
        folds_per_group = (
            pd.Series(cells.codes[self.column]).groupby(cells.codes["groups"]).nunique()
        )
        split = folds_per_group.index[folds_per_group > 1]
        if len(split):
            raise ValueError(
                f"{self.argument} splits {len(split)} groups, such as "
                f"{cells.levels['groups'][split[0]]}, which would leak their labels into level "
                f"one. Give each group one fold, or leave {self.argument} out."
            )


@dataclass(frozen=True)
class FromSplitter(ValidationStrategy):
    """A scikit-learn splitter or a list of splits, which is run on each training set."""

    splitter: Splitter | Splits
    needs_targets = True

    def folds(self, inputs: FoldInputs) -> Folds:
        nesting, targets = inputs.nesting, inputs.targets
        assert targets is not None
        if list(nesting.training_sets) != [ALL_ROWS]:
            # They may filter on columns that the targets lack.
            targets = relabelled(targets, inputs.labels)
        by_training_set, listed, shares = {}, {}, []
        for number, training_set in enumerate(nesting.training_sets):
            column = nesting.column(f"split_{number}")
            roles = run_splitter(self.splitter, nesting.seed_for("split"), targets, training_set)
            by_training_set[training_set] = roles.folds(column)
            listed[column] = roles.codes
            shares.append(roles.validated_share)
        return Folds(
            by_training_set=by_training_set,
            round_robin=inputs.round_robin,
            listed=listed,
            validated_share=max(shares),
        )
