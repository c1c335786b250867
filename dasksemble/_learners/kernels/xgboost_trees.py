"""Read XGBoost's trees from its JSON format."""

import json
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from dasksemble._core.arrays import starts
from dasksemble._core.types import Estimator, Features, loaded_types
from dasksemble._learners.kernels.level_splits import (
    WORD_BITS,
    LevelSets,
    categoricals_by_position,
    coded_matrix,
)
from dasksemble._learners.kernels.packed_trees import (
    Link,
    PackedTrees,
    Trees,
    fill_for,
    identity,
    probabilities,
)
from dasksemble._learners.kernels.protocol import TreeKernel

# Parameters that shape the trees, or whose effect on predictions shows in the JSON.
_PARAMETER_NAMES = """
    base_score booster callbacks colsample_bylevel colsample_bynode colsample_bytree
    early_stopping_rounds enable_categorical eval_metric feature_weights gamma grow_policy
    importance_type interaction_constraints learning_rate max_bin max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight missing
    monotone_constraints multi_strategy n_estimators n_jobs num_class num_parallel_tree objective
    quantile_alpha random_state reg_alpha reg_lambda sampling_method scale_pos_weight subsample
    tree_method tweedie_variance_power validate_parameters verbosity
"""
_PARAMETERS = frozenset(_PARAMETER_NAMES.split())


# XGBoost's own steps, each rounded to single precision, so that the last bits agree too.


def _exp(x: np.ndarray) -> np.ndarray:
    return np.exp(x, dtype=float).astype(np.float32)


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(x, dtype=float).astype(np.float32)


def _logit(p: np.ndarray) -> np.ndarray:
    return -_log(1 / p - 1)


def _softmax(sums: np.ndarray) -> np.ndarray:
    odds = _exp(sums - sums.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True, dtype=float).astype(np.float32)


# For each objective: the link of the sums, and what takes the base score to their scale.
_LINKS: dict[str, tuple[Link, Link]] = {
    "reg:squarederror": (identity, identity),
    "reg:absoluteerror": (identity, identity),
    "reg:pseudohubererror": (identity, identity),
    "reg:quantileerror": (identity, identity),
    "count:poisson": (_exp, _log),
    "reg:gamma": (_exp, _log),
    "reg:tweedie": (_exp, _log),
    "reg:logistic": (special.expit, _logit),
    "binary:logistic": (probabilities, _logit),
    "multi:softprob": (_softmax, identity),
}

type _Tree = dict[str, Any]


class XGBoostKernel(TreeKernel):
    tolerance = 1e-5  # XGBoost takes its links in single precision

    def accepts(self, estimator: Estimator) -> bool:
        if type(estimator) not in loaded_types("xgboost", "XGBRegressor", "XGBClassifier"):
            return False
        given = {name for name, value in estimator.get_params().items() if value is not None}
        is_nan_missing = isinstance(estimator.missing, float) and np.isnan(estimator.missing)
        return given <= _PARAMETERS and is_nan_missing and estimator.booster in (None, "gbtree")

    def n_trees(self, model: Estimator) -> int:
        return model.get_booster().num_boosted_rounds()

    def rows_to_pay(self, model: Estimator) -> int:
        return 500 * 2 ** min(model.max_depth or 6, 12)

    def pack(self, model: Estimator) -> PackedTrees | None:
        booster = model.get_booster()
        levels = _levels(booster)
        if hasattr(model, "best_iteration"):
            booster = booster[: model.best_iteration + 1]
        learner = json.loads(booster.save_raw("json"))["learner"]
        objective, forest = learner["objective"]["name"], learner["gradient_booster"]["model"]
        if objective not in _LINKS or levels is None or not all(map(_is_plain, forest["trees"])):
            return None
        link, to_sums = _LINKS[objective]
        base_score = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32)

        def read(X: Features) -> np.ndarray | None:
            """XGBoost takes categories only from a frame that has them in the same columns."""
            given = categoricals_by_position(X)
            if given.keys() != levels.keys():
                return None
            # It refuses a level that it has not met, and so must be asked itself.
            are_known = all(own.isin(levels[at]).all() for at, own in given.items())
            return coded_matrix(X, levels) if are_known else None

        trees = _trees(forest["trees"], forest["tree_info"])
        baseline = np.atleast_1d(to_sums(base_score))
        return PackedTrees(trees, np.float32, baseline, link, read if levels else None)


def _is_plain(tree: _Tree) -> bool:
    """Whether each leaf has one value, and no pruned node is left in the lists."""
    sizes = tree["tree_param"]
    return int(sizes["size_leaf_vector"]) <= 1 and int(sizes["num_deleted"]) == 0


def _levels(booster: Any) -> dict[int, pd.Index] | None:
    """Those of each categorical column. None if the model does not hold them."""
    kinds = booster.feature_types or []
    if "c" not in kinds:
        return {}
    categories = booster.get_categories(export_to_arrow=True).to_arrow()
    levels = {
        position: pd.Index(values.to_pylist(), dtype=object)
        for position, (_, values) in enumerate(categories)
        if values is not None
    }
    return levels if len(levels) == kinds.count("c") else None


def _trees(trees: list[_Tree], first_output: list[int]) -> Trees:
    def joined(name: str, dtype: type) -> np.ndarray:
        return np.concatenate([np.array(tree[name], dtype) for tree in trees])

    n_nodes = np.array([len(tree["left_children"]) for tree in trees])
    left, right = joined("left_children", np.intp), joined("right_children", np.intp)
    condition = joined("split_conditions", np.float32)  # at a leaf, this is its value
    missing_goes_left = joined("default_left", bool)

    # XGBoost sends a set of levels to the right, so those splits change sides.
    sets = _level_sets(trees, starts(n_nodes))
    if sets is not None:
        left[sets.nodes], right[sets.nodes] = right[sets.nodes], left[sets.nodes]
        missing_goes_left[sets.nodes] ^= True
    return Trees(
        feature=joined("split_indices", np.intp),
        threshold=np.nextafter(condition, -np.inf),  # a value goes left if it is below
        left=left,
        right=right,
        fill=fill_for(missing_goes_left),
        value=condition[:, None],
        n_nodes=n_nodes,
        first_output=np.array(first_output),
        level_sets=sets,
    )


def _level_sets(trees: list[_Tree], roots: np.ndarray) -> LevelSets | None:
    pairs = zip(trees, roots, strict=True)
    nodes = [root + node for tree, root in pairs for node in tree["categories_nodes"]]
    if not nodes:
        return None
    sizes = [size for tree in trees for size in tree["categories_sizes"]]
    codes = np.array([code for tree in trees for code in tree["categories"]])
    split = np.repeat(np.arange(len(nodes)), sizes)
    word, bit = np.divmod(codes, WORD_BITS)
    n_words = np.zeros(len(nodes), np.intp)
    np.maximum.at(n_words, split, word + 1)
    words = np.zeros(n_words.sum(), np.uint32)
    np.bitwise_or.at(words, starts(n_words)[split] + word, (1 << bit).astype(np.uint32))
    return LevelSets(np.array(nodes), words, n_words)
