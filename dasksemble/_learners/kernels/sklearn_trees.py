"""Read scikit-learn's forests, decision trees and histogram boosting."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble._core.checks import is_option
from dasksemble._core.types import Estimator, Features
from dasksemble._learners.inspection import FORESTS
from dasksemble._learners.kernels.level_splits import LevelSets, coded_matrix
from dasksemble._learners.kernels.packed_trees import (
    Link,
    PackedTrees,
    Trees,
    fill_for,
    identity,
    probabilities,
)
from dasksemble._learners.kernels.protocol import TreeKernel

# Parameters that shape the trees, and have no say in how a row walks them.
_FOREST_PARAMETERS = """
    bootstrap categorical_features ccp_alpha class_weight criterion max_depth max_features
    max_leaf_nodes max_samples
    min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf
    monotonic_cst n_estimators n_jobs oob_score random_state splitter verbose warm_start
"""
_HISTOGRAM_PARAMETERS = """
    categorical_features class_weight early_stopping interaction_cst l2_regularization
    learning_rate loss max_bins max_depth max_features max_iter max_leaf_nodes min_samples_leaf
    monotonic_cst n_iter_no_change quantile random_state scoring tol validation_fraction verbose
    warm_start
"""
_BY_NUMBER, _BY_BITSET = 0, 1  # the kinds of split in a decision tree
_HISTOGRAM_LINKS: dict[str, Link] = {
    "squared_error": identity,
    "absolute_error": identity,
    "quantile": identity,
    "poisson": np.exp,
    "gamma": np.exp,
    "log_loss": probabilities,
}


class ForestKernel(TreeKernel):
    """A decision tree counts as a forest of one."""

    known_parameters: ClassVar[Mapping[type, str]] = dict.fromkeys(
        (*FORESTS, DecisionTreeRegressor, DecisionTreeClassifier), _FOREST_PARAMETERS
    )

    @staticmethod
    def _members(model: Estimator) -> list[Estimator]:
        return getattr(model, "estimators_", [model])

    def n_trees(self, model: Estimator) -> int:
        return len(self._members(model))

    def rows_to_pay(self, model: Estimator) -> int:
        return max(self._members(model)[0].tree_.node_count, 1000)

    def pack(self, model: Estimator) -> PackedTrees | None:
        members = [member.tree_ for member in self._members(model)]

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in members])

        level_sets, read = None, None
        if getattr(model, "is_categorical_", None) is not None:  # from scikit-learn 1.10
            is_split = joined("children_left") > 0
            kind = np.where(is_split, joined("split_kind"), _BY_NUMBER)
            if not np.isin(kind, [_BY_NUMBER, _BY_BITSET]).all():
                return None  # extra trees hash the levels
            level_sets = _level_sets(
                kind == _BY_BITSET, joined("_left_cat_bitset")[kind == _BY_BITSET]
            )
            read = _reader(model.is_categorical_, model._categorical_encoder)

        n_trees = len(members)
        trees = Trees(
            feature=joined("feature"),
            threshold=joined("threshold"),
            left=joined("children_left"),
            right=joined("children_right"),
            fill=fill_for(joined("missing_go_to_left")),
            value=joined("value")[:, 0],
            n_nodes=np.array([tree.node_count for tree in members]),
            first_output=np.zeros(n_trees, dtype=int),
            level_sets=level_sets,
        )
        baseline = np.zeros(trees.value.shape[1])
        return PackedTrees(trees, np.float32, baseline, lambda sums: sums / n_trees, read)


class HistogramKernel(TreeKernel):
    known_parameters: ClassVar[Mapping[type, str]] = dict.fromkeys(
        (HistGradientBoostingRegressor, HistGradientBoostingClassifier), _HISTOGRAM_PARAMETERS
    )

    def accepts(self, estimator: Estimator) -> bool:
        return super().accepts(estimator) and is_option(estimator.loss, *_HISTOGRAM_LINKS)

    def n_trees(self, model: Estimator) -> int:
        return model.n_iter_ * model.n_trees_per_iteration_

    def rows_to_pay(self, model: Estimator) -> int:
        return 1000

    def pack(self, model: Estimator) -> PackedTrees | None:
        predictors = [predictor for iteration in model._predictors for predictor in iteration]
        members = [predictor.nodes for predictor in predictors]
        nodes = np.concatenate(members)
        feature, level_sets, read = nodes["feature_idx"], None, None
        if model.is_categorical_ is not None:
            # Its trees get the categorical features first.
            feature = np.argsort(~model.is_categorical_, kind="stable")[feature]
            bitsets = [
                each.raw_left_cat_bitsets[each.nodes["bitset_idx"][_splits_levels(each.nodes)]]
                for each in predictors
            ]
            level_sets = _level_sets(_splits_levels(nodes), np.concatenate(bitsets))
            read = _reader(
                model.is_categorical_, model._preprocessor.named_transformers_["encoder"]
            )
        trees = Trees(
            feature=feature,
            threshold=nodes["num_threshold"],
            left=np.where(nodes["is_leaf"], 0, nodes["left"].astype(np.intp)),
            right=nodes["right"].astype(np.intp),
            fill=fill_for(nodes["missing_go_to_left"]),
            value=nodes["value"][:, None],
            n_nodes=np.array([len(each) for each in members]),
            first_output=np.arange(len(members)) % model.n_trees_per_iteration_,
            level_sets=level_sets,
        )
        baseline = model._baseline_prediction.ravel().astype(float)
        return PackedTrees(trees, np.float64, baseline, _HISTOGRAM_LINKS[model.loss], read)


def _splits_levels(nodes: np.ndarray) -> np.ndarray:
    return (nodes["is_categorical"] > 0) & (nodes["is_leaf"] == 0)


def _level_sets(is_categorical: np.ndarray, bitsets: np.ndarray) -> LevelSets | None:
    """`bitsets` has a row of words for each node that `is_categorical`."""
    if not len(bitsets):
        return None
    n_words = np.full(len(bitsets), bitsets.shape[1])
    return LevelSets(np.flatnonzero(is_categorical), bitsets.ravel(), n_words)


def _reader(
    is_categorical: np.ndarray, encoder: Estimator
) -> Callable[[Features], np.ndarray | None]:
    """Does the work of a model's ``OrdinalEncoder``, for which a new level is a missing one."""
    pairs = zip(np.flatnonzero(is_categorical).tolist(), encoder.categories_, strict=True)
    levels = {position: pd.Index(each, dtype=object) for position, each in pairs}
    # The encoder takes None for a level of its own, and only NaN for a missing value.
    has_none = any(level is None for each in levels.values() for level in each)
    return lambda X: None if has_none else coded_matrix(X, levels)
