"""Read LightGBM's trees from its text format."""

import re

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import get_tags

from dasksemble._core.arrays import starts
from dasksemble._core.types import Estimator, Features, loaded_types
from dasksemble._learners.kernels.level_splits import (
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

# Parameters that shape the trees, or whose effect on predictions shows in the text.
_PARAMETER_NAMES = """
    alpha bagging_fraction bagging_freq bagging_seed boost_from_average boosting boosting_type
    cat_l2 cat_smooth categorical_feature max_cat_threshold max_cat_to_onehot
    class_weight colsample_bynode colsample_bytree data_sample_strategy
    deterministic drop_rate extra_trees feature_fraction feature_fraction_bynode force_col_wise
    force_row_wise importance_type interaction_constraints is_unbalance lambda_l1 lambda_l2
    learning_rate max_bin max_delta_step max_depth metric min_child_samples min_child_weight
    min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split min_split_gain
    min_sum_hessian_in_leaf monotone_constraints n_estimators n_jobs num_class num_leaves
    num_threads objective path_smooth random_state reg_alpha reg_lambda scale_pos_weight seed
    loss quantile subsample subsample_for_bin subsample_freq tweedie_variance_power
    use_missing verbose verbosity
"""
_PARAMETERS = frozenset(_PARAMETER_NAMES.split())

# For each type of estimator, patterns of the objective as the text gives it, and their links.
# Options such as "sqrt" would follow the objective's name.
_LINKS: dict[str, dict[str, Link]] = {
    "regressor": {
        "regression|regression_l1|huber|fair|quantile|mape": identity,
        "poisson|gamma|tweedie": np.exp,
        "cross_entropy": special.expit,
    },
    "classifier": {r"binary sigmoid:1|multiclass num_class:\d+": probabilities},
}

# A split's decision_type has two flags, and above them a number for what counts as missing.
_IS_CATEGORICAL, _MISSING_GOES_LEFT = 1, 2
_ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2


class LightGBMKernel(TreeKernel):
    def accepts(self, estimator: Estimator) -> bool:
        """LightGBM takes most parameters as keywords, and lists only those that were given."""
        types = loaded_types("lightgbm", "LGBMRegressor", "LGBMClassifier")
        types += loaded_types(
            "dasksemble.boosting", "EarlyStoppingRegressor", "EarlyStoppingClassifier"
        )
        types += loaded_types(
            "dasksemble.piloted", "PilotedBoostingRegressor", "PilotedBoostingClassifier"
        )
        return type(estimator) in types and estimator.get_params().keys() <= _PARAMETERS

    def n_trees(self, model: Estimator) -> int:
        return model.booster_.num_trees()

    def rows_to_pay(self, model: Estimator) -> int:
        return 2500

    def pack(self, model: Estimator) -> PackedTrees | None:
        text, _, _ = model.booster_.model_to_string().partition("end of trees")
        header, _, body = text.partition("\nTree=")
        link = _link(model, _lines(header, "objective"))
        if link is None or "average_output" in header or "\nis_linear=1" in body:
            return None
        n_outputs = model.booster_.num_model_per_iteration()
        trees = _trees(body, n_outputs)
        if trees is None:
            return None
        levels = [pd.Index(each, dtype=object) for each in model.booster_.pandas_categorical or ()]

        def read(X: Features) -> np.ndarray | None:
            """LightGBM pairs its lists of levels with a frame's categoricals, in their order."""
            given = categoricals_by_position(X)
            if len(given) != len(levels):
                return None
            return coded_matrix(X, dict(zip(given, levels, strict=True)))

        return PackedTrees(trees, np.float64, np.zeros(n_outputs), link, read if levels else None)


def _lines(text: str, name: str) -> str:
    """The values of all lines with this name, with spaces between them."""
    return " ".join(filter(None, re.findall(f"\n{name}=(.*)", text)))


def _link(model: Estimator, objective: str) -> Link | None:
    links = _LINKS[get_tags(model).estimator_type]
    return next((link for known, link in links.items() if re.fullmatch(known, objective)), None)


def _trees(text: str, n_outputs: int) -> Trees | None:
    """The text lists splits and leaves apart. Here each tree's leaves follow its splits."""

    def read(name: str, dtype: type) -> np.ndarray:
        return np.fromstring(_lines(text, name), dtype, sep=" ")

    decision = read("decision_type", int)
    missing = decision >> 2
    is_categorical = (decision & _IS_CATEGORICAL).astype(bool)
    if (missing == _ZERO_IS_MISSING).any():
        return None
    n_splits = read("num_leaves", int) - 1
    n_nodes = 2 * n_splits + 1
    number_in_tree = np.arange(n_nodes.sum()) - np.repeat(starts(n_nodes), n_nodes)
    is_split = number_in_tree < np.repeat(n_splits, n_nodes)

    def placed(values: np.ndarray, where: np.ndarray = is_split) -> np.ndarray:
        for_all_nodes = np.zeros(len(where), values.dtype)
        for_all_nodes[where] = values
        return for_all_nodes

    def children(name: str) -> np.ndarray:
        child = read(name, int)
        first_leaf = np.repeat(n_splits, n_splits)
        return placed(np.where(child < 0, first_leaf + ~child, child))  # ~i stands for leaf i

    # A split that met no NaN in training takes it for 0.
    fill = np.where(missing == _NAN_IS_MISSING, fill_for(decision & _MISSING_GOES_LEFT), 0)
    fill[is_categorical] = np.nan  # there, a missing value always goes right

    level_sets = None
    if is_categorical.any():
        # Each tree lists where the words of its categorical splits begin, and then their end.
        n_words = np.diff(read("cat_boundaries", int))
        nodes = np.flatnonzero(is_split)[is_categorical]
        level_sets = LevelSets(nodes, read("cat_threshold", np.uint32), n_words[n_words >= 0])
    return Trees(
        feature=placed(read("split_feature", int)),
        threshold=placed(read("threshold", float)),
        left=children("left_child"),
        right=children("right_child"),
        fill=placed(fill),
        value=placed(read("leaf_value", float), where=~is_split)[:, None],
        n_nodes=n_nodes,
        first_output=np.arange(len(n_nodes)) % n_outputs,
        level_sets=level_sets,
    )
