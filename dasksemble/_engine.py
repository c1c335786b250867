"""The stages of a fit, in order. docs/how-it-works.md follows them through the folders."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from dasksemble._core.ensemble import Ensemble, Subsemble
from dasksemble._core.filters import ALL_ROWS
from dasksemble._core.history import group_hashes
from dasksemble._core.outcomes import outcome_type_of
from dasksemble._core.seeds import draw_seed
from dasksemble._core.state import FittedState
from dasksemble._core.types import Argument, Data
from dasksemble._data.census import Census, Stratifier
from dasksemble._data.counting import take_census
from dasksemble._data.input_checks import check_pairing, check_target_name
from dasksemble._data.inputs import read_table
from dasksemble._data.readings import decide_readings
from dasksemble._data.table import Table
from dasksemble._execution.store import Store, load_or_store
from dasksemble._graph.running import Job, run_fits
from dasksemble._graph.samples import gather_rows, learn_subsets
from dasksemble._learners.declared_loss import with_loss_of
from dasksemble._learners.inspection import readings_in
from dasksemble._learners.requests import failed_in_region
from dasksemble._planning.needs import needs_of
from dasksemble._planning.parameters import (
    choose_strategies,
    ensembles_in_graph,
    has_automatic_regions,
)
from dasksemble._planning.planner import Facts, make_plan
from dasksemble._planning.validation import ValidationStrategy
from dasksemble._stacking.stack import fit_stack


def fit(ensemble: Ensemble, X: Data, arguments: Mapping[str, Argument]) -> FittedState:
    """Fit an ensemble, which is not changed. `arguments` holds y, weights, groups and labels."""
    started = time.time()

    def stages(allow_regions: bool) -> FittedState:
        table, store, facts = prepare(ensemble, X, arguments, allow_regions)  # 1 to 3
        plan, labels = make_plan(ensemble, facts)  # 4. Plan
        results = run_fits(Job(plan, labels, table, store, started))  # 5. Graph
        return with_groups(fit_stack(results), ensemble, facts.census)  # 6. Stack

    return with_subsets_that_work(ensemble, stages, stacklevel=4)


def prepare(
    ensemble: Ensemble,
    X: Data,
    arguments: Mapping[str, Argument],
    allow_regions: bool,
    outer: ValidationStrategy | None = None,
    earlier: FittedState | None = None,
) -> tuple[Table, Store | None, Facts]:
    """Check all input, and find out what planning needs.

    `outer` is the validation of `cross_validate`. `earlier` is what ``partial_fit`` adds to.
    """
    # 1. Parameters
    strategies = choose_strategies(ensemble, arguments, outer, allow_regions)
    needs = needs_of(ensemble, strategies, outer)

    # 2. Table
    table = read_table(X, arguments, ensemble.verbose)
    check_target_name(table, arguments["y"])
    table = check_pairing(table, find_target=True)
    store = None if ensemble.checkpoint is None else Store(ensemble.checkpoint)

    # 3. Census, and whatever else this ensemble needs to know of the data
    stratifier = Stratifier(outcome_type_of(ensemble), needs.count_by_chunk)
    census = take_census(table, stratifier, hash_all=store is not None)
    for _, each in ensembles_in_graph(ensemble):
        outcome = with_loss_of(each, census.outcome)
        outcome.check_y_range(census.y_range, outcome.loss_name)
    if needs.record_families:
        census = replace(census, schema=census.schema.with_families(table.X))
    settled = {}
    if earlier is not None:
        census = replace(census, schema=earlier.schema.extended_by(census.schema))
        settled = readings_in(earlier.estimators)
    readings = decide_readings(table, census.schema, settled) if needs.decide_readings else {}

    stored = partial(load_or_store, store, "" if store is None else census.digest)
    seed = draw_seed(ensemble.random_state)
    if ensemble.random_state is None:
        seed = stored(("seed",), seed)

    labels = learn_subsets(table, census, strategies, readings, seed)
    targets = None
    if needs.gather_targets:
        targets = gather_rows(table, labels, ALL_ROWS, keep_features=False)
    return table, store, Facts(seed, labels, strategies, readings, targets, load_or_store=stored)


def with_groups(state: FittedState, ensemble: Ensemble, census: Census) -> FittedState:
    """A Subsemble notes its groups, so that no later batch validates its models on them."""
    if census.groups is None or not isinstance(ensemble, Subsemble):
        return state
    return replace(state, group_hashes=group_hashes(census.groups.levels["groups"]))


def with_subsets_that_work[T](
    ensemble: Ensemble, stages: Callable[[bool], T], stacklevel: int
) -> T:
    """If a fit fails in regions that we chose, start again with random subsets.

    `stages` takes whether we may choose regions. `stacklevel` counts from the caller.
    """
    try:
        return stages(True)
    except Exception as error:
        if not (failed_in_region(error) and has_automatic_regions(ensemble)):
            raise
        cause = str(error).splitlines()[0]
    result = stages(False)
    warnings.warn(
        f"{cause}\nThat was with regions, so the subsets are random instead. To skip the "
        "first attempt, set subsets to an int.",
        stacklevel=stacklevel + 1,
    )
    return result
