"""The stages of ``partial_fit``. A batch is fitted as an ensemble of its own, and then joined."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from dasksemble._core.ensemble import Subsemble
from dasksemble._core.history import Batch, classes_with_models
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Classes, Outcome
from dasksemble._core.seeds import derive_seed
from dasksemble._core.state import FittedState
from dasksemble._core.types import Argument, Data
from dasksemble._data.census import Census
from dasksemble._data.counting import OneClassError
from dasksemble._data.later_batches import like_earlier
from dasksemble._engine import prepare, with_groups, with_subsets_that_work
from dasksemble._graph.running import Job, run_fits, run_fits_beside
from dasksemble._learners.validity import check_keeps_classes
from dasksemble._planning import batch_checks
from dasksemble._planning.planner import make_plan, parameters_only
from dasksemble._prediction.earlier_models import earlier_models, sample_for
from dasksemble._stacking import updating
from dasksemble._stacking.level_one import held_out_rows
from dasksemble._stacking.metalearner import fit_metalearner, fit_with_features
from dasksemble._stacking.results import EnsembleResults
from dasksemble._stacking.revising import restacked
from dasksemble._stacking.reweighing import fit_weights, reweighed
from dasksemble._stacking.stack import fit_stack
from dasksemble._stacking.updating import EarlierPredictions
from dasksemble.metalearners import NonNegativeClassifier, WeightedMetalearner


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
        job, outcome = Job(plan, labels, table, store, started), known or plan.outcome
        if earlier is None:
            results = run_fits(job)
            with results.settings.applied():
                return _own_state(results, census, outcome, batches)
        return _next_state(job, earlier, outcome, batches)

    try:
        return with_subsets_that_work(ensemble, stages, stacklevel=3)
    except OneClassError as error:
        if not (earlier and known and type(earlier.metalearner.estimator) is NonNegativeClassifier):
            error.add_note(
                "Only a fitted ensemble with the default metalearner takes such a batch."
            )
            raise
        sizes = batch_checks.class_sizes(known, error.labels, [error.total_weight])
        return updating.with_one_class(earlier, Batch(sizes, before[-1].n_levels))


def _with_seed_of_batch(ensemble: Subsemble, earlier: FittedState, number: int) -> Subsemble:
    """With one seed for all batches, their models would draw the same features and rows."""
    if ensemble.random_state is None:
        return ensemble
    seeded = parameters_only(ensemble)
    seeded.random_state = derive_seed(earlier.level_one.seed, "batch", number)
    return seeded


def _batch_of(census: Census, known: Classes | None) -> Batch:
    sizes = census.class_weights
    if not sizes.all():
        raise ValueError(
            f"All rows of the classes {census.strata.levels['y'][sizes == 0]} have no "
            "sample_weight in this batch. Leave those rows out."
        )
    if known is not None:
        sizes = batch_checks.class_sizes(known, census.strata.levels["y"], sizes)
    return Batch(sizes, updating.n_levels_in(census.schema))


def _own_state(
    results: EnsembleResults, census: Census, outcome: Outcome, batches: Sequence[Batch]
) -> FittedState:
    """The ensemble of the last batch alone, with all the classes of `outcome`."""
    ensemble = results.plan.ensemble
    own = with_groups(fit_stack(results), ensemble, census)
    state = updating.widened(own, outcome, batches)
    if state.outcome.width == own.outcome.width:  # the batch lacks no class
        return state
    if batch_checks.has_weights(ensemble):
        weighted = fit_weights(ensemble.final_estimator, state.level_one, batches)
        return replace(state, metalearner=Model(weighted, outcome.class_codes))
    return _with_new_metalearner(state, results, np.arange(len(own.level_one.predictions)))


def _next_state(
    job: Job, earlier: FittedState, outcome: Outcome, batches: Sequence[Batch]
) -> FittedState:
    ensemble, census = job.plan.ensemble, job.labels.census
    final = ensemble.final_estimator
    batch_checks.check_same_loss(earlier.outcome, outcome)
    batch_checks.check_level_one(job.plan, census.n_rows)
    is_lost = classes_with_models(batches[:-1]) & (batches[-1].class_sizes == 0)
    check_keeps_classes(final, is_lost, outcome, ensemble.passthrough)

    # Fit the batch, while the earlier models predict its level one, with its levels in the dtypes.
    models = earlier_models(replace(earlier, schema=census.schema, batches=batches))
    sample = sample_for(job.plan, census, earlier)
    results, predicted_rows, by_batch = run_fits_beside(job, sample, models)

    with results.settings.applied():
        own = _own_state(results, census, outcome, batches)
        _, positions, order = np.intersect1d(
            own.level_one.targets["row"], predicted_rows, return_indices=True
        )
        predicted = EarlierPredictions(positions, np.hstack(by_batch)[order])
        state = updating.joined(earlier, own, predicted)
        if not batch_checks.has_weights(ensemble):
            return _with_new_metalearner(state, results, positions)
        if type(earlier.metalearner.estimator) is not type(own.metalearner.estimator):
            # The user has changed the metalearner since.
            earlier = restacked(replace(earlier, passthrough_names=None), final)
        metalearner = reweighed(
            cast(WeightedMetalearner, earlier.metalearner.estimator),
            cast(WeightedMetalearner, own.metalearner.estimator),
            final,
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
