"""Fit the metalearner on level one, and predict with it."""

import copy

import numpy as np
from scipy import sparse

from dasksemble._core.checks import is_option
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema
from dasksemble._core.state import Combiner, LevelOne
from dasksemble._core.types import Estimator, Features
from dasksemble._learners.fitting import fit_learner
from dasksemble._learners.seeding import seeded
from dasksemble._library.candidates import scaled_pipeline
from dasksemble._library.problem import SMALL_ROWS, Problem
from dasksemble._library.recipes import metalearner_with_features
from dasksemble._stacking.passthrough import plain_names, with_features
from dasksemble.leafwise import Leafwise
from dasksemble.metalearners import NAMED_METALEARNERS, WeightedMetalearner

_PRIOR_ROWS = 50
_MANY_SUBSETS = 16  # past this, the default metalearner shrinks each learner's weights


def fit_metalearner(final_estimator: str | Estimator, level_one: LevelOne, X: Features) -> Model:
    """Fit ``final_estimator`` on X: all of level one, with any features that are passed through."""
    metalearner = new_metalearner(final_estimator, level_one)
    if is_option(final_estimator, "nonnegative"):
        is_built_in = level_one.is_built_in
        metalearner.set_params(pools=_pools(level_one), cautious=is_built_in, frugal=is_built_in)
        # The built-in learners are all sensible, so few rows should not set them far apart.
        if is_built_in and len(level_one.predictions) < SMALL_ROWS:
            metalearner.set_params(prior_rows=_PRIOR_ROWS)
    return fit_on_rows(metalearner, Rows(X, level_one.targets), level_one.outcome)


def fit_with_features(
    final_estimator: str | Estimator, level_one: LevelOne, schema: Schema, features: Features
) -> tuple[Model, list[str]]:
    """For ``passthrough=True``. Also returns the names under which it gets level one."""
    outcome, names = level_one.outcome, plain_names(level_one.column_names, schema.names)
    X = with_features(level_one.predictions, names, features)
    if isinstance(final_estimator, str):  # the default is then a penalised linear model
        problem = Problem(
            classify=outcome.class_codes is not None,
            n_rows=X.shape[0],
            n_features=X.shape[1],
            is_sparse=sparse.issparse(X),
            n_classes=max(outcome.width, 2),
        ).with_loss_of(outcome)
        final_estimator = scaled_pipeline(metalearner_with_features(problem, len(names)), problem)
    return fit_metalearner(final_estimator, level_one, X), names


def new_metalearner(final_estimator: str | Estimator, level_one: LevelOne) -> Estimator:
    """The unfitted estimator that ``final_estimator`` stands for."""
    if isinstance(final_estimator, str):
        return NAMED_METALEARNERS[level_one.outcome.estimator_type][final_estimator]()
    return seeded(final_estimator, level_one.seed, "final_estimator")


def fit_on_rows(metalearner: Estimator, rows: Rows, outcome: Outcome) -> Model:
    if isinstance(metalearner, WeightedMetalearner):
        return Model(metalearner.fit_level_one(rows, outcome), outcome.class_codes)
    return fit_learner(metalearner, copy.deepcopy(rows), outcome)  # it may overwrite its input


def combine(combiner: Combiner, Z: np.ndarray, X: Features) -> np.ndarray:
    """The ensemble's prediction for the rows X, given its models' predictions Z for them."""
    outcome, metalearner, passthrough_names, loss = combiner
    if not len(Z):
        return np.empty((0, *outcome.shape))
    if isinstance(leafwise := metalearner.estimator, Leafwise):
        prediction = leafwise.combine(Z, leafwise.route(X), outcome)
    else:
        inputs = Z.reshape(len(Z), -1)
        if passthrough_names is not None:
            inputs = with_features(inputs, passthrough_names, X)
        prediction = metalearner.predict(inputs, outcome)
    if not isinstance(metalearner.estimator, WeightedMetalearner):
        prediction = loss.limited(prediction)  # a scikit-learn one knows nothing of the range
    return outcome.clip(prediction)


def _pools(level_one: LevelOne) -> list[int] | None:
    """The models whose weights are shrunk together, where there are too many for the rows."""
    pools = [model.pool for model in level_one.models]
    return pools if np.bincount(pools).max() > _MANY_SUBSETS else None
