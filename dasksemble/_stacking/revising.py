"""Change a fitted ensemble without fitting any learner again."""

from dataclasses import replace

import numpy as np

from dasksemble._core.absent_classes import needed_models
from dasksemble._core.checks import is_count, require
from dasksemble._core.history import classes_with_models
from dasksemble._core.models import Model
from dasksemble._core.state import FittedState
from dasksemble._core.types import Estimator
from dasksemble._learners.validity import (
    check_can_stack,
    check_final_estimator,
    check_keeps_classes,
)
from dasksemble._stacking.metalearner import fit_metalearner
from dasksemble._stacking.reweighing import fit_weights
from dasksemble._stacking.subtrees import fit_leafwise
from dasksemble.leafwise import Leafwise
from dasksemble.metalearners import WeightedMetalearner


def restacked(state: FittedState, final_estimator: str | Estimator) -> FittedState:
    """The same models with another metalearner."""
    if state.passthrough_names is not None:
        raise ValueError(
            "A fitted ensemble keeps no features to pass through. Call fit again with the "
            "other final_estimator; with checkpoint=, no learner is refitted."
        )
    level_one = state.level_one
    check_final_estimator(final_estimator, type(state.outcome), passthrough=False)
    is_weighted = "sample_weight" in level_one.targets
    check_can_stack(final_estimator, state.outcome, len(level_one.models), is_weighted)
    if isinstance(subtree := state.metalearner.estimator, Leafwise):
        return replace(state, metalearner=fit_leafwise(subtree, final_estimator, level_one))
    if state.batches:
        is_lost = level_one.absent_classes & classes_with_models(state.batches)
        check_keeps_classes(final_estimator, is_lost, state.outcome)
        if isinstance(final_estimator, str | WeightedMetalearner):
            weighted = fit_weights(final_estimator, level_one, state.batches)
            return replace(state, metalearner=Model(weighted, state.outcome.class_codes))
    return replace(
        state, metalearner=fit_metalearner(final_estimator, level_one, level_one.predictions)
    )


def pruned(state: FittedState, idle_for: int) -> FittedState:
    """Without the models that have had no weight that often in a row. One always stays."""
    require(is_count(idle_for), "idle_for", idle_for, "a positive int")
    metalearner = state.metalearner.estimator
    if not isinstance(metalearner, WeightedMetalearner):
        raise ValueError(
            'prune needs weights_, from one named metalearner. Try .restack("nonnegative"), or '
            "after passthrough=True, fit without it."
        )
    times_idle = np.array([model.times_idle + 1 for model in state.level_one.models])
    keep = needed_models(metalearner.weights_, state.absent_classes()) | (times_idle < idle_for)
    if not keep.any():
        keep[np.argmin([model.risk for model in state.level_one.models])] = True
    kept = Model(metalearner.restricted_to(keep), state.metalearner.class_codes)
    return replace(state.select(np.flatnonzero(keep).tolist()), metalearner=kept)
