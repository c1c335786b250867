"""Decide an ensemble's subsets, folds and level-one sample from the census."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from sklearn.base import is_classifier

from dasksemble._core import limits
from dasksemble._core.checks import is_count, is_option
from dasksemble._core.columns.kinds import decide
from dasksemble._core.columns.parsing import Reading
from dasksemble._core.columns.survey import Surveys, survey
from dasksemble._core.ensemble import Ensemble
from dasksemble._core.filters import RowFilter, all_of, matches, only
from dasksemble._core.outcomes import Classes, Continuous
from dasksemble._core.rows import Rows
from dasksemble._core.seeds import derive_seed, draw_seed
from dasksemble._data.census import Census
from dasksemble._data.collections import as_dask_matrix
from dasksemble._data.table import Table
from dasksemble._execution.checkpoint import Store
from dasksemble._execution.digest import digest
from dasksemble._execution.scheduler import Scheduler
from dasksemble._graph.blocks import Blocks
from dasksemble._learners.fitting import check_can_fit
from dasksemble._learners.inspection import is_built_in, is_frozen, table_encoder_of, unfitted_copy
from dasksemble._learners.naming import named_learners
from dasksemble._learners.out_of_bag import has_out_of_bag
from dasksemble._learners.seeding import seeded, seeded_splitter
from dasksemble._planning.labels import Deal, Layout
from dasksemble._planning.parameters import check_parameters, ensembles_in, is_splitter
from dasksemble._planning.plan import Plan, assign
from dasksemble._planning.subsets import Clusters, Subset, SubsetTree, is_clusterer, sample_rows
from dasksemble._planning.validation import Fold, column_folds, given_folds, splitter_folds
from dasksemble.encoding import TableEncoder
from dasksemble.library import default_library
from dasksemble.metalearners import NAMED_METALEARNERS


@dataclass(frozen=True)
class Scope:
    """Where an ensemble stands in a nest.

    Attributes
    ----------
    path : the prefix of its label columns. Only the outermost one uses the user's labels.
    share : the part of the table that one context holds.
    outer : for each context, the other folds of an outer cross-validation.
    """

    seed: int
    path: str = ""
    contexts: Sequence[RowFilter] = ((),)
    share: float = 1.0
    outer: Mapping[RowFilter, list[Fold]] = field(default_factory=dict)
    may_fail: bool = False


class Planner:
    """Reads the data once, then lays out the label columns that ensembles on it need."""

    def __init__(self, ensemble: Any, X: Any, arguments: Mapping[str, Any]) -> None:
        check_parameters(ensemble)
        self.ensemble = ensemble
        self.classify = is_classifier(ensemble)
        self.table = table = Table(X, arguments, Scheduler(ensemble.verbose))
        table.check_pairing(fitting=True)
        nest = dict(ensembles_in(ensemble))
        splitting = {path: getattr(each, "subsets", 1) for path, each in nest.items()}
        if "subset" in table.arguments:
            del splitting[""]  # the labels override the outermost ensemble's subsets
        table.by_partition = any(is_option(how, "partitions") for how in splitting.values())
        if table.by_partition and table.memory is not None:
            raise ValueError(
                'subsets="partitions" needs a Dask array or DataFrame. For data in memory, '
                "pass a number of subsets, or labels as fit(..., subset=)."
            )
        self.store = None if ensemble.checkpoint is None else Store(ensemble.checkpoint)
        self.layout = Layout(Census(table, self.classify, self.store is not None))
        self.seed = draw_seed(ensemble.random_state)
        if ensemble.random_state is None:
            self.seed = self._settled(self.seed, "seed")
        self.unseen: RowFilter = ()  # the rows whose y has had no say in any subset
        self.readings: dict[Hashable, Reading] = {}
        if any(map(_reads_raw_columns, nest.values())):
            self.readings = self._read_columns()
        if not _leaves_columns_to_encoders(ensemble):
            self.census.schema.note_families(table.X)
        for path, how in splitting.items():
            if is_option(how, "supervised") or is_clusterer(how):
                table.derived[f"{path}learned_subset"] = self._learn_subsets(how, path)
        if table.derived:
            self.layout.census = Census(table, self.classify, bool(self.store), self.census.schema)

    def _read_columns(self) -> dict[Hashable, Reading]:
        """Decide, once and from all rows, how the built-in encoders read each column."""
        table = self.table
        if self.census.is_sparse or table.X.ndim != 2:
            return {}
        if table.memory is not None:
            return decide([survey(table.memory.X)])
        return decide(table.map_chunks("survey", _survey_chunk, None, features=True))

    def _with_readings(self, learner: Any) -> Any:
        encoder = table_encoder_of(learner)
        if encoder is None or encoder.readings or not self.readings:
            return learner
        learner = unfitted_copy(learner)
        cast(TableEncoder, table_encoder_of(learner)).set_params(readings=self.readings)
        return learner

    def _learn_subsets(self, how: Any, path: str) -> Clusters | SubsetTree:
        census, table, supervised = self.census, self.table, isinstance(how, str)
        column, seed = f"{path}learning_sample", derive_seed(self.seed, path, "subsets")
        most = min(sample_rows(how), limits.SUBSET_CELLS // census.row_values)
        self.layout.hashed[column] = seed, min(most / census.n_rows, 0.25 if supervised else 1)
        sample = Blocks(table, self.layout).gather(only(column, 1))
        if not len(sample):
            raise ValueError(
                f"There is too little data to learn subsets from (n_samples={census.n_rows})."
            )
        if not supervised:
            whole = partial(as_dask_matrix, table.X, table.names) if table.memory is None else None
            return Clusters(seeded(how, seed, "subsets"), sample, whole)
        self.unseen = all_of(self.unseen, only(column, 0))
        needed = math.ceil(census.n_rows * census.row_values / limits.SUBSET_CELLS)
        tree = SubsetTree(sample, self.classify, needed, seed, self.readings)
        tree.column = f"{path}learned_subset"
        return tree

    def _settled(self, value: int, *key: Any) -> int:
        """A choice that a checkpoint keeps, so that a repeated fit makes it the same way."""
        return self.store.first(digest(self.census.digest, *key), value) if self.store else value

    @property
    def census(self) -> Census:
        return self.layout.census

    def plan(self, ensemble: Any, scope: Scope) -> Plan:
        census, seed = self.census, scope.seed
        subsets, deal = self._subsets(ensemble, scope)
        learners = self._learners(ensemble, np.median([s.n_rows for s in subsets]) * scope.share)
        members = assign(ensemble, learners, subsets, seed)

        n_classes = 0 if census.classes is None else len(census.classes)
        columns = len(members) * (n_classes if n_classes > 2 else 1)
        limit = ensemble.level_one_rows or census.n_rows
        if limit == "auto":
            rarest = census.class_shares.min() if n_classes else 1
            limit = limits.auto_level_one_rows(columns, 8 * (census.schema.width or 1), rarest)
            limit = self._settled(limit, "level_one_rows", seed, scope.path, len(subsets))
        if isinstance(final_estimator := ensemble.final_estimator, str):
            outcome = Continuous() if census.classes is None else Classes.of(census.classes)
            named = NAMED_METALEARNERS[outcome.estimator_type][final_estimator]
            named.check_problem(outcome, len(members))
        folds, final, validated = self._folds(ensemble.cv, scope, deal, limit)
        rows = census.n_rows * scope.share * validated
        self._check_level_one(int(min(rows, limit)), columns)
        self._check_blocks(subsets, folds)
        sample = self.sample(scope, "sample", limit / rows)
        folds = {
            context: [
                Fold(f.name, all_of(context, f.train), all_of(context, f.test, sample)) for f in fs
            ]
            for context, fs in folds.items()
        }

        contexts = [all_of(c, final) for c in folds] + [
            f.train for fs in folds.values() for f in fs
        ]
        may_fail = scope.may_fail or ensemble.on_error == "drop"
        bags = is_option(ensemble.cv, "auto") and not final and self._rows_are_exchangeable(scope)
        for member in members:
            member.risk_basis = "holdout" if final else "cross-validated"
            if is_frozen(member.learner):
                member.risk_basis = "unverified"
            elif bags and member.subset.column is None and has_out_of_bag(member.learner):
                member.risk_basis = "out-of-bag"
            elif isinstance(member.learner, Ensemble) and member.subset.label is None:
                own = member.learner.random_state
                inner = Scope(
                    derive_seed(member.seed, member.learner_name)
                    if own is None
                    else draw_seed(own),
                    f"{scope.path}{member.name}/",
                    list(dict.fromkeys(contexts)),
                    scope.share * (1 - validated / len(folds[scope.contexts[0]])),
                    may_fail=may_fail,
                )
                member.nested = self.plan(member.learner, inner)
        clip = getattr(ensemble, "clip", False)
        learned = self.table.derived.get(subsets[0].column or "")
        leaves = learned if isinstance(learned, SubsetTree) else None
        template = copy.copy(ensemble)
        template.__dict__ = ensemble.get_params(deep=False)
        return Plan(
            ensemble=template,
            seed=seed,
            models=members,
            folds=folds,
            final_rows=final,
            level_one_rows=int(limit),
            bounds=census.y_range if clip else None,
            y_ranges=self._y_ranges(scope.contexts) if clip else {},
            tree=leaves,
            n_resolutions=len(s)
            if isinstance(s := getattr(ensemble, "subsets", 1), tuple | list)
            else 1,
            may_fail=may_fail,
            is_built_in=all(is_built_in(learner) for _, learner in learners),
            readings=self.readings,
        )

    def _y_ranges(self, contexts: Sequence[RowFilter]) -> dict[RowFilter, tuple[float, float]]:
        if list(contexts) == [()]:
            return {(): self.census.y_range}
        ranges = Blocks(self.table, self.layout, features=False).y_ranges(contexts)
        return dict(zip(contexts, ranges, strict=True))

    def _rows_are_exchangeable(self, scope: Scope) -> bool:
        """Whether a forest's out-of-bag rows are as good as a fold."""
        given = {"groups", "sample_weight", *(() if scope.path else ("fold",))}
        return self.census.n_rows * scope.share >= 50 and given.isdisjoint(self.table.arguments)

    def _learners(self, ensemble: Any, rows: float) -> list[tuple[str, Any]]:
        census, final = self.census, ensemble.final_estimator
        learners = named_learners(ensemble.estimators)
        if ensemble.estimators is None:
            learners = default_library(
                self.classify,
                n_rows=int(rows),
                n_features=census.schema.width,
                sparse=census.is_sparse,
                scalable=hasattr(ensemble, "subsets"),
            )
        weighted = "sample_weight" in self.table.arguments
        others = [] if isinstance(final, str) else [("final_estimator", final)]
        for name, learner in learners + others:
            check_can_fit(name, learner, census.outcome, weighted)
        return [(name, self._with_readings(learner)) for name, learner in learners]

    def _subsets(self, ensemble: Any, scope: Scope) -> tuple[list[Subset], Deal]:
        """The subsets, and the deal that the folds have to join."""
        census, wanted = self.census, getattr(ensemble, "subsets", 1)
        deal = Deal(derive_seed(scope.seed, scope.path, "blocks"))
        if not scope.path and "subset" in self.table.arguments:
            return self._labelled_subsets("subset"), deal
        if is_option(wanted, "partitions"):
            return self._labelled_subsets("partition"), deal
        if learned := self.table.derived.get(column := f"{scope.path}learned_subset"):
            subsets = self._labelled_subsets(column)
            return _nodes(learned, subsets) if isinstance(learned, SubsetTree) else subsets, deal
        if isinstance(wanted, tuple | list):
            # The folds are dealt with the finest resolution, and the others on their own.
            subsets = []
            for J in map(int, wanted):
                column = f"{scope.path}random_subset_{J}"
                if max(wanted) == J:
                    deal = replace(deal, subset=column, n_subsets=J)
                elif J > 1:
                    self.layout.deals.append(Deal(derive_seed(deal.seed, J), column, J))
                subsets += [
                    Subset(f"{j}/{J}", census.n_rows / J, column if J > 1 else None, (j,))
                    for j in range(J)
                ]
            return subsets, deal
        if is_option(wanted, "auto"):
            wanted = limits.auto_subsets(census.n_rows * scope.share, census.row_values)
            wanted = max(min(wanted, int(census.units * scope.share) // 2), 1)
        if wanted == 1:
            return [Subset(0 if hasattr(ensemble, "subsets") else None, census.n_rows)], deal
        column = f"{scope.path}random_subset"
        subsets = [Subset(j, census.n_rows / wanted, column, (j,)) for j in range(wanted)]
        return subsets, replace(deal, subset=column, n_subsets=int(wanted))

    def _labelled_subsets(self, column: str) -> list[Subset]:
        strata = self.census.strata
        labels, rows = strata.levels[column].tolist(), strata.rows_per_level(column)
        limits.check(len(labels), limits.SUBSETS, "subsets", "Merge some of them.")
        return [Subset(label, rows[j], column, (j,)) for j, label in enumerate(labels)]

    def _folds(
        self, cv: Any, scope: Scope, deal: Deal, limit: int
    ) -> tuple[dict[RowFilter, list[Fold]], RowFilter, float]:
        """The folds of each context, the final models' rows, and the share that is validated."""
        census, column = self.census, f"{scope.path}random_fold"
        units = round(census.units * scope.share)
        folds: dict[RowFilter, list[Fold]] = {}
        final: RowFilter = ()
        validated, needed = 1.0, 2
        if not scope.path and "fold" in self.table.arguments:
            argument = "inner_fold" if scope.share < 1 else "fold"
            folds = dict.fromkeys(scope.contexts, given_folds("fold", census, argument))
        elif is_splitter(cv):
            folds, validated = self.split(cv, scope)
        elif is_option(cv, "auto"):
            cv = limits.auto_folds(census.effective_size * scope.share)
            if cv is None:
                cv = min(0.1, limit / (census.n_rows * scope.share))
            elif scope.outer and abs(len(scope.outer[scope.contexts[0]]) - cv) <= cv // 5:
                folds = dict(scope.outer)  # the model without folds v and w then serves twice
            else:
                cv = max(min(cv, units // deal.n_subsets), 2)
        if not folds and is_count(cv):
            deal, needed = replace(deal, fold=column, cv=int(cv)), cv
            folds = dict.fromkeys(scope.contexts, column_folds(column, range(cv)))
        elif not folds:
            deal, final, validated = replace(deal, fold=column, cv=float(cv)), only(column, 0), cv
            folds = {c: [Fold("holdout", final, only(column, 1))] for c in scope.contexts}
            needed = max(np.ceil(1 / (1 - cv)), np.ceil(2 / cv / deal.n_subsets))
        self.require_units(units, deal.n_subsets, int(needed))
        if deal.subset or deal.fold:
            self.layout.deals.append(deal)
        return folds, final, validated

    def outer_folds(self, cv: Any, seed: int) -> tuple[list[Fold], bool]:
        """The folds of an evaluation, and whether each trains on all the others."""
        if "outer_fold" in self.table.arguments:
            return given_folds("outer_fold", self.census, "fold"), True
        if is_splitter(cv):
            return self.split(cv, Scope(seed, "outer/"))[0][()], False
        self.require_units(self.census.units, 1, cv)
        deal = Deal(derive_seed(seed, "outer"), fold="outer/random_fold", cv=int(cv))
        self.layout.deals.append(deal)
        return column_folds("outer/random_fold", range(cv)), True

    def require_units(self, units: int, n_subsets: int, per_subset: int) -> None:
        if units < n_subsets * per_subset:
            kind = "rows" if self.census.groups is None else "groups"
            part = "" if units == self.census.units else f", so {units} in a training set"
            raise ValueError(
                f"There are {self.census.units} {kind} (n_samples={self.census.n_rows}){part}: "
                f"fewer than the {n_subsets * per_subset} that {n_subsets} subsets with these "
                "folds need. Lower subsets or cv, or pass more data."
            )

    def split(self, splitter: Any, scope: Scope) -> tuple[dict[RowFilter, list[Fold]], float]:
        """Run a splitter in each context. This brings y and the groups, whole, to this process."""
        rows = Blocks(self.table, self.layout, features=False).gather()
        folds, validated = {}, 0.0
        for i, context in enumerate(scope.contexts):
            column = f"{scope.path}split_{i}"
            own = seeded_splitter(splitter, derive_seed(scope.seed, scope.path, "split"))
            folds[context], codes, share = splitter_folds(own, rows, context, column)
            self.layout.by_row[column], validated = codes, max(validated, share)
        return folds, validated

    def sample(self, scope: Scope, name: str, rate: float) -> RowFilter:
        """A seeded share of the rows, in which each class has its share."""
        if rate >= 1:
            return self.unseen
        seed, column = derive_seed(scope.seed, scope.path, name), scope.path + name
        self.layout.deals.append(Deal(seed, fold=column, cv=rate, splits_groups=True))
        return all_of(self.unseen, only(column, 1))

    def _check_level_one(self, rows: int, columns: int) -> None:
        census, scheduler = self.census, self.table.scheduler
        limits.check_level_one(rows, columns)
        if self.classify and rows * (1 - census.class_shares.max()) < 1 - 1e-9:
            raise ValueError(
                f"Level one would have {rows:,} rows, too few to hold a second class. Raise "
                "level_one_rows or the share in cv, or add rows of the rare class."
            )
        need = 2 * rows * census.row_bytes  # gathered, then split by fold
        if self.table.memory is None and need > 2**28 and need > (memory := scheduler.memory()):
            raise MemoryError(
                f"The {rows:,} rows that fold models predict need about {limits.size(need)}, but "
                f"a worker has {limits.size(memory)}. Set level_one_rows="
                f"{int(rows * memory / need / 2)} or less."
            )

    def _check_blocks(
        self, subsets: Sequence[Subset], folds: Mapping[RowFilter, list[Fold]]
    ) -> None:
        """Refuse subsets, not of our dealing, that some fold would leave without rows."""
        column = subsets[0].column
        if column not in self.census.strata.levels:
            return
        examples = self.layout.examples()
        for fold in next(iter(folds.values())):
            if all(name in examples for name, _ in fold.train):
                codes = examples[column]
                present = set(codes[matches(examples, fold.train, len(codes))].tolist())
                if empty := [s.label for s in subsets if present.isdisjoint(s.codes)]:
                    raise ValueError(
                        f"{len(empty)} subsets, such as {empty[0]!r}, have all their rows in "
                        f"{fold.name}, which leaves none to train on. Merge small subsets or "
                        "partitions, or spread each over two or more folds and groups."
                    )


def _reads_raw_columns(ensemble: Any) -> bool:
    """Whether a `TableEncoder` of this ensemble gets X as it is."""
    if ensemble.estimators is None or is_option(getattr(ensemble, "subsets", 1), "supervised"):
        return True
    return any(table_encoder_of(learner) for _, learner in named_learners(ensemble.estimators))


def _leaves_columns_to_encoders(estimator: Any) -> bool:
    """Whether only `TableEncoder` sees X, and so can read a column that comes in another form."""
    if not isinstance(estimator, Ensemble):
        return table_encoder_of(estimator) is not None
    learners = [] if estimator.estimators is None else named_learners(estimator.estimators)
    return not estimator.passthrough and all(_leaves_columns_to_encoders(e) for _, e in learners)


def _survey_chunk(rows: Rows, _number: int, _shared: None) -> Surveys:
    return survey(rows.X)


def _nodes(tree: SubsetTree, leaves: Sequence[Subset]) -> list[Subset]:
    """Each node that ends some candidate subtree, as the union of its leaves."""
    by_label, nodes = {leaf.label: leaf for leaf in leaves}, []
    for node in sorted({node for subtree in tree.subtrees for node in subtree}):
        own = [by_label[leaf] for leaf in tree.below[node]]
        codes = tuple(sorted(leaf.codes[0] for leaf in own))
        nodes.append(Subset(node, sum(leaf.n_rows for leaf in own), own[0].column, codes))
    return nodes
