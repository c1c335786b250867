"""Read LightGBM's trees from its text format."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
from sklearn.utils import get_tags

from dasksemble._core.types import Estimator, loaded_types
from dasksemble._learners.kernels.packed_trees import (
    Link,
    PackedTrees,
    Tree,
    fill_for,
    identity,
    probabilities,
)
from dasksemble._learners.kernels.protocol import TreeKernel

# Parameters that shape the trees, or whose effect on predictions shows in the text.
_PARAMETER_NAMES = """
    alpha bagging_fraction bagging_freq bagging_seed boost_from_average boosting boosting_type
    cat_l2 cat_smooth class_weight colsample_bynode colsample_bytree data_sample_strategy
    deterministic drop_rate extra_trees feature_fraction feature_fraction_bynode force_col_wise
    force_row_wise importance_type interaction_constraints is_unbalance lambda_l1 lambda_l2
    learning_rate max_bin max_delta_step max_depth metric min_child_samples min_child_weight
    min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split min_split_gain
    min_sum_hessian_in_leaf monotone_constraints n_estimators n_jobs num_class num_leaves
    num_threads objective path_smooth random_state reg_alpha reg_lambda scale_pos_weight seed
    subsample subsample_for_bin subsample_freq tweedie_variance_power use_missing verbose verbosity
"""
_PARAMETERS = frozenset(_PARAMETER_NAMES.split())

# For each type of estimator, patterns of the objective as the text gives it, and their links.
# Options such as "sqrt" would follow the objective's name.
_LINKS: dict[str, dict[str, Link]] = {
    "regressor": {
        "regression|regression_l1|huber|fair|quantile|mape": identity,
        "poisson|gamma|tweedie": np.exp,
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
        return type(estimator) in types and estimator.get_params().keys() <= _PARAMETERS

    def n_trees(self, model: Estimator) -> int:
        return model.booster_.num_trees()

    def rows_to_pay(self, model: Estimator) -> int:
        return 5000

    def pack(self, model: Estimator) -> PackedTrees | None:
        text, _, _ = model.booster_.model_to_string().partition("end of trees")
        header, *sections = text.split("\nTree=")
        link = _link(model, _fields(header).get("objective", ""))
        if link is None or "average_output" in header:
            return None
        n_outputs = model.booster_.num_model_per_iteration()
        trees = []
        for number, section in enumerate(sections):
            tree = _tree(_fields(section), output=number % n_outputs)
            if tree is None:
                return None
            trees.append(tree)
        return PackedTrees(trees, np.float64, np.zeros(n_outputs), link)


def _fields(text: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def _link(model: Estimator, objective: str) -> Link | None:
    links = _LINKS[get_tags(model).estimator_type]
    return next((link for known, link in links.items() if re.fullmatch(known, objective)), None)


def _tree(fields: Mapping[str, str], output: int) -> Tree | None:
    """The text lists splits and leaves apart. Here the leaves follow the splits."""

    def read(name: str, dtype: type) -> np.ndarray:
        return np.array(fields[name].split(), dtype)

    decision, leaf_values = read("decision_type", int), read("leaf_value", float)
    n_splits = len(decision)
    missing = decision >> 2
    if (decision & _IS_CATEGORICAL).any() or (missing == _ZERO_IS_MISSING).any():
        return None
    if fields.get("is_linear") == "1":
        return None

    def for_all_nodes(of_splits: np.ndarray) -> np.ndarray:
        return np.pad(of_splits, (0, len(leaf_values)))

    def children(name: str) -> np.ndarray:
        child = read(name, int)
        return for_all_nodes(np.where(child < 0, n_splits + ~child, child))  # ~i stands for leaf i

    # A split that met no NaN in training takes it for 0.
    fill = np.where(missing == _NAN_IS_MISSING, fill_for(decision & _MISSING_GOES_LEFT), 0)
    return Tree(
        feature=for_all_nodes(read("split_feature", int)),
        threshold=for_all_nodes(read("threshold", float)),
        left=children("left_child"),
        right=children("right_child"),
        fill=for_all_nodes(fill),
        value=np.pad(leaf_values, (n_splits, 0))[:, None],
        first_output=output,
    )
