"""Fit the metalearner on level one: one for all rows, or one per leaf of a supervised tree."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dasksemble._core.outcomes import Classes, Continuous
from dasksemble._core.rows import Rows
from dasksemble._learners.fitting import fit_learner
from dasksemble._learners.seeding import seeded
from dasksemble._planning.subsets import Leaves
from dasksemble._prediction.predictor import metalearner_input
from dasksemble.leafwise import Leafwise
from dasksemble.library import SMALL_ROWS
from dasksemble.metalearners import (
    NAMED_METALEARNERS,
    NonNegativeClassifier,
    NonNegativeRegressor,
    WeightedMetalearner,
)

_MANY_SUBSETS = 16  # past this, the default metalearner shrinks each learner's weights
_ROWS_PER_WEIGHT = 10


def _fit(
    final: Any, rows: Rows, classes: np.ndarray | None, seed: int, **shrinkage: Any
) -> tuple[Any, np.ndarray | None]:
    """The fitted metalearner, and the class code of each column that it predicts."""
    outcome = Continuous() if classes is None else Classes.of(classes)
    if isinstance(final, str):
        final = NAMED_METALEARNERS[outcome.estimator_type][final]()
        if isinstance(final, NonNegativeRegressor | NonNegativeClassifier):
            final.set_params(**shrinkage)
    else:
        final = seeded(final, seed, "final_estimator")
    if not isinstance(final, WeightedMetalearner):
        return fit_learner(final, copy.deepcopy(rows), outcome)
    return final.fit_level_one(rows, outcome), outcome.class_codes


def fit_metalearner(ensemble: Any, features: Any = None, leafwise: Leafwise | None = None) -> None:
    """Set ``final_estimator_``, and for a named metalearner ``weights_`` and ``intercept_``."""
    state, classes = ensemble._fitted, getattr(ensemble, "classes_", None)
    models, Z = state["models"], ensemble.level_one_.to_numpy()
    options, present = (classes, state["seed"]), None
    if leafwise:
        by_model = Z if Z.shape[1] == len(models) else Z.reshape(len(Z), len(models), -1)
        rows, subsets = Rows(by_model, state["targets"]), models["subset"].to_numpy()
        final = _fit_leafwise(leafwise, ensemble.final_estimator, rows, subsets, *options)
    else:
        rows = Rows(metalearner_input(Z, state["passthrough_names"], features), state["targets"])
        final, present = _fit(
            ensemble.final_estimator,
            rows,
            *options,
            pools=_pools(ensemble),
            cautious=state["is_built_in"],
        )
    if isinstance(final, WeightedMetalearner):
        ensemble.weights_ = pd.Series(final.weights_, index=models.index, name="weight")
        ensemble.intercept_ = final.intercept_
    ensemble.final_estimator_ = final
    ensemble._fitted = state | {"final_present": present}


def _pools(ensemble: Any) -> list[int] | None:
    """The models whose weights are shrunk together, where there are too many for the rows."""
    pools = ensemble._fitted["models"]["pool"].to_numpy()
    if np.bincount(pools).max() > _MANY_SUBSETS:
        return pools.tolist()
    # The built-in learners are all sensible, so on small data their mean is hard to beat.
    built_in = ensemble._fitted["is_built_in"] and not hasattr(ensemble, "subsets")
    return [0] * len(pools) if built_in and len(ensemble.level_one_) < SMALL_ROWS else None


def _fit_leafwise(
    tree: Leafwise,
    final: Any,
    rows: Rows,
    subsets: np.ndarray,
    classes: np.ndarray | None,
    seed: int,
) -> Leafwise:
    """`subsets` gives the subset of each model in `rows.X`."""
    fitted: dict[int, Any] = {}
    nodes = list(dict.fromkeys(tree.subset_of_leaf.values()))
    of_row, usable = tree.subsets(rows.columns["leaf"]), np.flatnonzero(np.isin(subsets, nodes))
    for node in nodes:
        own = rows.take(np.flatnonzero(of_row == node))
        counted = own.y if own.weight is None else own.y[own.weight > 0]
        evidence = len(counted)
        if classes is not None and evidence:
            evidence -= np.bincount(counted).max()
        # With few rows, a leaf weighs only its own models; with hardly any, it averages them.
        models = np.flatnonzero(subsets == node)
        if evidence >= _ROWS_PER_WEIGHT * len(usable) or not len(models):
            models = usable
        fitted[node] = (models, None, None)
        if evidence >= _ROWS_PER_WEIGHT:
            own.X = own.X[:, models].reshape(len(own), -1)
            fitted[node] = (models, *_fit(final, own, classes, seed))
    return replace(tree, metalearners=fitted)


def best_subtree(
    leaves: Leaves,
    final: Any,
    rows: Rows,
    subsets: Sequence[int],
    classes: np.ndarray | None,
    seed: int,
) -> Leafwise:
    """The subtree with the lowest risk, when its metalearners are cross-validated on level one."""
    units = rows.columns.get("groups", np.arange(len(rows)))
    half = np.random.default_rng(seed).integers(2, size=units.max() + 1)[units]
    halves = [rows.take(np.flatnonzero(half == h)) for h in (0, 1)]
    whole = Rows.concat([h.targets() for h in halves])

    def risk(tree: Leafwise) -> float:
        held_out = [
            _fit_leafwise(tree, final, train, np.array(subsets), classes, seed).combine(
                test.X,
                test.columns["leaf"],
                Continuous() if classes is None else Classes.of(classes),
            )
            for train, test in (halves[::-1], halves)
        ]
        return (Continuous() if classes is None else Classes.of(classes)).loss.risks(
            np.concatenate(held_out)[:, None], whole.y, whole.weight
        )[0]

    trees = [
        Leafwise(leaves.router, {leaf: node for node in nodes for leaf in leaves.below[node]}, {})
        for nodes in leaves.subtrees
        if not set(nodes).isdisjoint(subsets)
    ]
    return min(trees, key=risk)
