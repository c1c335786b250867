"""The last stage of a fit: from the results of the fit tasks to a fitted ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from dasksemble._core.models import Model
from dasksemble._core.outcomes import widest
from dasksemble._core.rows import Rows
from dasksemble._core.state import FittedState, LevelOne, ModelRecord, SkippedModel
from dasksemble._core.types import Estimator
from dasksemble._learners.requests import (
    OUT_OF_TIME,
    REGION_NOTE,
    FitRequest,
    FitResult,
    FitResults,
    attempt,
    require_finite,
)
from dasksemble._planning.plan import PlannedModel, smallest_parts
from dasksemble._stacking.level_one import assemble_level_one, count_blocks, held_out_rows
from dasksemble._stacking.metalearner import combine, fit_metalearner, fit_with_features
from dasksemble._stacking.regional import with_risks
from dasksemble._stacking.results import EnsembleResults
from dasksemble._stacking.subtrees import best_subtree, fit_leafwise, with_leaves
from dasksemble.regions import RegionalModel


def fit_stack(results: EnsembleResults) -> FittedState:
    """Assemble level one, and fit the metalearner on it."""
    plan = results.plan
    final_estimator = plan.ensemble.final_estimator
    models, errors = _working_models(results)
    subsets = list(dict.fromkeys(model.subset for model in plan.models))
    held_out = held_out_rows(results)
    level_one = assemble_level_one(results, models, held_out)

    passthrough_names = None
    with results.settings.applied():
        if plan.tree is not None:
            # Of supervised subsets, only those of the best subtree stay.
            level_one = with_leaves(level_one, plan.tree.leaf_of(held_out.rows))
            subtree = best_subtree(plan.tree, final_estimator, level_one)
            labels = set(subtree.subset_of_leaf.values())
            subsets = [subset for subset in subsets if subset.label in labels]
            kept = [number for number, model in enumerate(models) if model.subset.label in labels]
            models, level_one = [models[number] for number in kept], level_one.select(kept)
            metalearner = fit_leafwise(subtree, final_estimator, level_one)
        elif plan.ensemble.passthrough:
            metalearner, passthrough_names = fit_with_features(
                final_estimator, level_one, results.schema, held_out.rows.X
            )
        else:
            metalearner = fit_metalearner(final_estimator, level_one, level_one.predictions)

    final_fits = [results.final(model) for model in models]
    if plan.is_built_in and plan.clip_range is None:
        # The built-in regressors stay near the range of y, and their ensemble must too.
        bounds = widest(fit.learner_bounds for fit in final_fits)
        level_one = replace(level_one, outcome=level_one.outcome.within(bounds))
    return FittedState(
        schema=results.schema,
        level_one=level_one,
        estimators=_final_estimators(models, final_fits, level_one, held_out.rows),
        metalearner=metalearner,
        passthrough_names=passthrough_names,
        transform_has_features=plan.ensemble.passthrough and isinstance(final_estimator, str),
        blocks=count_blocks(smallest_parts(subsets), results.folds, held_out),
        column_kinds={name: each["kind"] for name, each in plan.readings.items()},
        column_notes={name: each["note"] for name, each in plan.readings.items() if "note" in each},
        errors=errors + [error for fit in final_fits for error in fit.dropped],
        skipped=[
            SkippedModel(model.name, model.learner_name, model.subset.label)
            for model in plan.models
            if results.is_skipped(model)
        ],
    )


def _final_estimators(
    models: Sequence[PlannedModel], fits: Sequence[FitResult], level_one: LevelOne, rows: Rows
) -> list[Estimator]:
    """Those that were kept. `rows` are the labelled rows of level one."""
    estimators = []
    for number, (model, fit) in enumerate(zip(models, fits, strict=True)):
        if fit.model is None:
            continue
        estimator = fit.model.estimator
        if isinstance(estimator, RegionalModel):
            predictions = level_one.rows_by_model.X[:, number]
            estimator = cast(Estimator, with_risks(estimator, model, predictions, rows))
        estimators.append(estimator)
    return estimators


def _working_models(results: EnsembleResults) -> tuple[list[PlannedModel], list[str]]:
    """The models whose fits all ended well, and the errors of those that failed."""
    in_time = [model for model in results.plan.models if not results.is_skipped(model)]
    if not in_time:
        raise TimeoutError(
            f"time_limit={results.plan.ensemble.time_limit} is too short: not even the first "
            f"learner, {results.plan.models[0].learner_name!r}, finished. Raise the limit, put a "
            "quicker learner first, or use fewer folds."
        )
    models, errors = [], []
    for model in in_time:
        if error := results.error(model):
            errors.append(error)
        else:
            models.append(model)
    if not models:
        failure = RuntimeError(f"Every model failed. The first: {errors[0]}")
        if results.plan.has_regions:
            failure.add_note(REGION_NOTE)
        raise failure
    if errors and results.plan.ensemble.on_error == "raise":
        raise RuntimeError(errors[0])  # it was only recorded, since an outer ensemble may go on
    return models, errors


def stack_as_learner(results: EnsembleResults, request: FitRequest) -> FitResults:
    """`fit_stack` for a nested ensemble, whose result has the form of any other learner's."""
    if all(map(results.is_skipped, results.plan.models)):
        return {request.key: FitResult(error=OUT_OF_TIME)}
    result = FitResult()
    outcome = results.settings.outcome.within(request.clip_range)
    with attempt(request, result), results.settings.applied():
        state = fit_stack(results)
        result.n_rows = _rows_trained_on(state.level_one.models, results.plan.n_resolutions)
        result.seconds = sum(model.seconds for model in state.level_one.models)
        result.dropped = state.errors
        if request.keep_model:
            result.model = Model(results.plan.ensemble._with_state(state), outcome.class_codes)
        for test in request.tests:
            Z = results.final_predictions(state.level_one.model_names, test)
            prediction = combine(state.combiner, Z, results.test_rows(test).X)
            result.predictions[test] = outcome.clip(require_finite(prediction))
    return {request.key: result}


def _rows_trained_on(models: Sequence[ModelRecord], n_resolutions: int) -> int:
    """Each row is in one subset of each resolution."""
    rows_of_subset = {model.subset_label: model.n_rows for model in models}
    return sum(rows_of_subset.values()) // n_resolutions
