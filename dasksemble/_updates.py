"""The stages of ``partial_fit``. A batch is fitted as an ensemble of its own, and then joined."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from dasksemble._core import limits
from dasksemble._core.checks import is_option
from dasksemble._core.ensemble import Subsemble
from dasksemble._core.history import Batch, group_hashes
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Classes, OneClassError, Outcome
from dasksemble._core.rows import Rows
from dasksemble._core.seeds import derive_seed, hash_units
from dasksemble._core.state import FittedState
from dasksemble._core.types import Argument, Data
from dasksemble._data.census import Census
from dasksemble._data.later_batches import like_earlier
from dasksemble._engine import prepare, with_groups, with_subsets_that_work
from dasksemble._graph.running import Job, run_fits, run_fits_beside
from dasksemble._planning import batch_checks
from dasksemble._planning.plan import Plan
from dasksemble._planning.planner import make_plan, parameters_only
from dasksemble._prediction.batches import PredictionTask
from dasksemble._prediction.predictor import Predictor
from dasksemble._stacking import updating
from dasksemble._stacking.level_one import held_out_rows
from dasksemble._stacking.metalearner import fit_metalearner, fit_with_features
from dasksemble._stacking.results import EnsembleResults
from dasksemble._stacking.revising import restacked
from dasksemble._stacking.reweighing import reweighed
from dasksemble._stacking.stack import fit_stack
from dasksemble._stacking.updating import EarlierPredictions
from dasksemble.metalearners import NonNegativeClassifier, WeightedMetalearner

_LEAST_SAMPLE_ROWS = 2_000
_LEAST_RARE_CLASS_ROWS = 100


def partial_fit(
    ensemble: Subsemble,
    earlier: FittedState | None,
    X: Data,
    arguments: Mapping[str, Argument],
    classes: ArrayLike | None,
) -> FittedState:
    """The state with one more batch. Neither the ensemble nor its `earlier` state is changed."""
    started = time.time()
    batch_checks.check_can_grow(ensemble, earlier)
    known = batch_checks.known_classes(ensemble, earlier, classes)
    has_own_splits = arguments["fold"] is not None or arguments["subset"] is not None
    before: Sequence[Batch] = []
    if earlier is not None:
        X = like_earlier(X, arguments, earlier.schema, type(ensemble).__name__)
        before = updating.batches_of(earlier)
        ensemble = _with_seed_of_batch(ensemble, earlier, len(before))

    def stages(allow_regions: bool) -> FittedState:
        table, store, facts = prepare(ensemble, X, arguments, allow_regions, earlier=earlier)
        census = facts.census
        if earlier is not None:
            batch_checks.check_size(ensemble, census.n_rows, has_own_splits)
        batches = [*before, _batch_of(census, known)]
        plan, labels = make_plan(ensemble, facts)
        outcome = known or plan.outcome
        job = Job(plan, labels, table, store, started)
        if earlier is None:
            return _first_state(run_fits(job), census, outcome, batches)
        return _next_state(job, replace(earlier, schema=census.schema, batches=batches), outcome)

    try:
        return with_subsets_that_work(ensemble, stages, stacklevel=3)
    except OneClassError as error:
        if not (earlier and known and type(earlier.metalearner.estimator) is NonNegativeClassifier):
            raise
        counts = batch_checks.rows_per_class(known, error.labels, [error.n_rows])
        return updating.with_one_class(earlier, Batch(counts, before[-1].n_levels))


def _with_seed_of_batch(ensemble: Subsemble, earlier: FittedState, number: int) -> Subsemble:
    """With one seed for all batches, their models would draw the same features and rows."""
    if ensemble.random_state is None:
        return ensemble
    seeded = parameters_only(ensemble)
    seeded.random_state = derive_seed(earlier.level_one.seed, "batch", number)
    return seeded


def _batch_of(census: Census, known: Classes | None) -> Batch:
    counts = census.strata.rows_per_class
    if known is not None:
        counts = batch_checks.rows_per_class(known, census.strata.levels["y"], counts)
    return Batch(counts, updating.n_levels_in(census.schema))


def _own_state(
    results: EnsembleResults, census: Census, outcome: Outcome, batches: Sequence[Batch]
) -> FittedState:
    ensemble = results.plan.ensemble
    own = with_groups(fit_stack(results), ensemble, census)
    return updating.with_all_classes(own, outcome, batches, ensemble.final_estimator)


def _first_state(
    results: EnsembleResults, census: Census, outcome: Outcome, batches: Sequence[Batch]
) -> FittedState:
    with results.settings.applied():
        own = _own_state(results, census, outcome, batches)
        if batches[0].rows_per_class.all() or batch_checks.has_weights(results.plan.ensemble):
            return own
        return _with_new_metalearner(own, results, np.arange(len(own.level_one.predictions)))


def _next_state(job: Job, earlier: FittedState, outcome: Outcome) -> FittedState:
    """`earlier` has the schema and the batches that the result will have."""
    ensemble, census, batches = job.plan.ensemble, job.labels.census, earlier.batches
    batch_checks.check_same_loss(earlier.outcome, outcome)
    has_weights = batch_checks.has_weights(ensemble)
    if not has_weights:
        before = np.sum([batch.rows_per_class for batch in batches[:-1]], axis=0)
        batch_checks.check_no_class_is_lost(before, batches[-1].rows_per_class, outcome)

    sample = _sample_for(job.plan, census, earlier)
    results, predicted_rows, by_batch = run_fits_beside(job, sample, _earlier_models(earlier))

    with results.settings.applied():
        own = _own_state(results, census, outcome, batches)
        _, positions, order = np.intersect1d(
            own.level_one.targets["row"], predicted_rows, return_indices=True
        )
        predicted = EarlierPredictions(positions, np.hstack(by_batch)[order])
        state = updating.joined(earlier, own, predicted)
        if not has_weights:
            return _with_new_metalearner(state, results, positions)
        if type(earlier.metalearner.estimator) is not type(own.metalearner.estimator):
            earlier = restacked(earlier, ensemble.final_estimator)  # the parameter has changed
        metalearner = reweighed(
            cast(WeightedMetalearner, earlier.metalearner.estimator),
            cast(WeightedMetalearner, own.metalearner.estimator),
            ensemble.final_estimator,
            state.level_one,
            batches,
        )
    return replace(state, metalearner=Model(metalearner, outcome.class_codes))


def _with_new_metalearner(
    state: FittedState, results: EnsembleResults, positions: np.ndarray
) -> FittedState:
    """A scikit-learn metalearner is fitted anew, on the rows at these positions of level one."""
    ensemble, level_one = results.plan.ensemble, state.level_one
    final = ensemble.final_estimator
    if not ensemble.passthrough:
        return replace(state, metalearner=fit_metalearner(final, level_one, level_one.predictions))
    features = held_out_rows(results).rows.take(positions).X
    metalearner, names = fit_with_features(final, level_one, state.schema, features)
    return replace(state, metalearner=metalearner, passthrough_names=names)


def _earlier_models(earlier: FittedState) -> list[PredictionTask]:
    """One task for each batch's models, since those share their steps."""
    models = earlier.level_one.models
    by_batch = groupby(range(len(models)), key=lambda number: models[number].batch)
    parts = [earlier.select(list(numbers)) for _, numbers in by_batch]
    return [PredictionTask(Predictor(part, "the ensemble"), "transform") for part in parts]


@dataclass(frozen=True)
class _Sample:
    """Keeps a share of the rows of level one, and none of a group that has been trained on."""

    share: float
    seed: int
    is_new_group: np.ndarray | None

    def __call__(self, rows: Rows) -> Rows:
        is_kept = hash_units(rows.columns["row"], self.seed) < self.share
        if self.is_new_group is not None:
            is_kept &= self.is_new_group[rows.groups]
        return rows.take(np.flatnonzero(is_kept)).materialised()


def _sample_for(plan: Plan, census: Census, earlier: FittedState) -> _Sample:
    """The more earlier models there are, the fewer rows they predict, so that the cost stays."""
    n_rows, is_new_group = float(plan.expected_level_one_rows), None
    if census.groups is not None and earlier.group_hashes is not None:
        hashes = group_hashes(census.groups.levels["groups"])
        is_new_group = ~np.isin(hashes, earlier.group_hashes)
        n_new_rows = int(census.groups.rows_per_level("groups")[is_new_group].sum())
        batch_checks.check_new_groups(n_new_rows, n_rows / census.n_rows)
        n_rows *= n_new_rows / census.n_rows

    share, n_earlier = 1.0, len(earlier.estimators)
    if is_option(plan.ensemble.level_one_rows, "auto"):
        least = max(_LEAST_SAMPLE_ROWS, _LEAST_RARE_CLASS_ROWS / census.class_shares.min())
        share = min(max(len(plan.models) / n_earlier, least / n_rows), 1)
    n_columns = (n_earlier + len(plan.models)) * earlier.outcome.width
    limits.check_level_one(int(share * n_rows), n_columns)
    return _Sample(share, derive_seed(plan.seed, "earlier models"), is_new_group)
