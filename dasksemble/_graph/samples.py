"""Bring to this process the rows that planning needs to see."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from dasksemble._core.columns.reading import Reading
from dasksemble._core.filters import RowFilter, only
from dasksemble._core.rows import Rows
from dasksemble._data.census import Census, SubsetAssigner
from dasksemble._data.counting import take_census
from dasksemble._data.lazy_table import LazyTable
from dasksemble._data.table import Table
from dasksemble._graph.row_tasks import MemoryRowTasks, open_row_tasks
from dasksemble._planning.labels import HashedSample, Labels
from dasksemble._planning.parameters import Strategies
from dasksemble._planning.plan import Nesting
from dasksemble._planning.subsets import LearnedSubsets, LearningInputs


def gather_rows(table: Table, labels: Labels, rows: RowFilter, keep_features: bool) -> Rows:
    """The labelled rows that pass a filter."""
    with open_row_tasks(table, labels, keep_features) as row_tasks:
        if isinstance(row_tasks, MemoryRowTasks):
            return row_tasks.rows.where(rows)
        key = row_tasks.test(rows)
        return table.scheduler.run(row_tasks.finish(), [key])[key]


def learn_subsets(
    table: Table,
    census: Census,
    strategies: Mapping[str, Strategies],
    readings: Mapping[Hashable, Reading],
    seed: int,
) -> Labels:
    """Learn any subsets that come from a model, and count the rows again by those.

    Returns the label columns that planning starts from.
    """
    assigners: dict[str, SubsetAssigner] = {}
    seen_samples: dict[str, HashedSample] = {}
    for path, (strategy, _) in strategies.items():
        if not isinstance(strategy, LearnedSubsets):
            continue
        nesting = Nesting(seed, path)
        sample_column = nesting.column("learning_sample")
        sample = HashedSample(nesting.seed_for("subsets"), strategy.sample_share(census))
        inputs = LearningInputs(
            sample=_gather_sample(table, census, sample_column, sample),
            census=census,
            readings=readings,
            column=nesting.column(strategy.COLUMN),
            seed=sample.seed,
            all_rows=table.as_matrix if isinstance(table, LazyTable) else None,
        )
        assigners[inputs.column] = strategy.learn(inputs)
        if strategy.uses_y:
            seen_samples[sample_column] = sample
    if assigners:
        stratifier = replace(census.stratifier, assigners=assigners, schema=census.schema)
        recount = take_census(table, stratifier, census.covers_all_features)
        census = replace(recount, schema=census.schema)
    return Labels(census, hashed=seen_samples)


def _gather_sample(table: Table, census: Census, column: str, sample: HashedSample) -> Rows:
    rows = gather_rows(
        table, Labels(census, hashed={column: sample}), only(column, 1), keep_features=True
    )
    if not len(rows):
        raise ValueError(
            f"There is too little data to learn subsets from (n_samples={census.n_rows})."
        )
    return rows
