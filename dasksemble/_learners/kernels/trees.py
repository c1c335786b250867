"""Forests and boosted trees, packed into arrays for the compiled loops."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble._learners.inspect import FORESTS
from dasksemble._learners.kernels.parameters import changes_only

_SWEEP_NODES = 250  # in the average tree
_HISTOGRAM = (HistGradientBoostingRegressor, HistGradientBoostingClassifier)
_SINGLE = (DecisionTreeRegressor, DecisionTreeClassifier)
_LIGHTGBM = (
    "lightgbm.sklearn.LGBMRegressor",
    "lightgbm.sklearn.LGBMClassifier",
    "dasksemble.boosting.EarlyStoppingRegressor",
    "dasksemble.boosting.EarlyStoppingClassifier",
)

# Parameters that shape the trees, and have no say in how a row walks them.
_FOREST_PARAMETERS = """
    bootstrap ccp_alpha class_weight criterion max_depth max_features max_leaf_nodes max_samples
    min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf
    monotonic_cst n_estimators n_jobs oob_score random_state splitter verbose warm_start
"""
_HISTOGRAM_PARAMETERS = """
    categorical_features class_weight early_stopping interaction_cst l2_regularization
    learning_rate loss max_bins max_depth max_features max_iter max_leaf_nodes min_samples_leaf
    monotonic_cst n_iter_no_change quantile random_state scoring tol validation_fraction verbose
    warm_start
"""
_HISTOGRAM_LOSSES = ("squared_error", "absolute_error", "quantile", "poisson", "gamma", "log_loss")
_LIGHTGBM_NAMES = """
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
_LIGHTGBM_PARAMETERS = frozenset(_LIGHTGBM_NAMES.split())
# Objectives as LightGBM's text format gives them, in which options such as "sqrt" would follow.
_LOG_LINK = re.compile("^objective=(poisson|gamma|tweedie)$", re.MULTILINE)
_USUAL_LINK = re.compile(
    r"^objective=(regression|regression_l1|huber|fair|quantile|mape|binary sigmoid:1"
    r"|multiclass num_class:\d+)$",
    re.MULTILINE,
)


class Tree(NamedTuple):
    """Nodes with parents before children. `left` is 0 or less at a leaf."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing: np.ndarray  # the value that NaN stands for: -inf goes left, NaN right
    value: np.ndarray  # nodes x outputs
    output: int = 0  # the first output that it adds to


class Packed:
    """``link(base + the sum of the trees)``, as ``predict`` or ``predict_proba`` would give it."""

    def __init__(
        self, trees: list[Tree], dtype: type, base: np.ndarray, link: Callable[[np.ndarray], Any]
    ) -> None:
        self.dtype, self.base, self.link = dtype, base, link
        self.roots = np.cumsum([0, *(len(tree.left) for tree in trees)])
        self.outputs = np.array([tree.output for tree in trees])
        feature, threshold, left, right, missing, value = (
            np.concatenate([tree[field] for tree in trees]) for field in range(6)
        )
        # Renumber, so that each pair of children is adjacent and follows its parent.
        root = np.repeat(self.roots[:-1], np.diff(self.roots))
        split = np.flatnonzero(left > 0)
        rank = np.arange(len(split)) - np.searchsorted(split, root[split])
        child, place = root[split] + 1 + 2 * rank, root.copy()
        place[left[split] + root[split]], place[right[split] + root[split]] = child, child + 1

        # A feature appears once for each way in which nodes treat its missing values.
        self.fills = np.array([-np.inf, 0, np.nan])
        ways = feature[split].astype(np.intp) * 3 + np.searchsorted(self.fills, missing[split])
        used = np.bincount(ways, minlength=1) >= min(len(ways), 1)
        self.columns, self.fills = np.flatnonzero(used) // 3, self.fills[np.flatnonzero(used) % 3]
        # The largest number of this precision that is at most the threshold splits alike.
        rounded: np.ndarray = threshold[split].astype(dtype)
        rounded = np.where(rounded > threshold[split], np.nextafter(rounded, -np.inf), rounded)
        fields = [("threshold", dtype), ("feature", np.uint32), ("left", np.uint32)]
        self.nodes = np.zeros(len(left), fields)
        self.nodes["threshold"], self.nodes["left"] = np.nan, np.arange(-1, len(left) - 1)
        self.nodes["threshold"][place[split]] = rounded
        self.nodes["feature"][place[split]] = (np.cumsum(used) - 1)[ways]
        self.nodes["left"][place[split]] = child
        self.values = np.empty(value.shape)
        self.values[place] = value

    def __call__(self, X: np.ndarray) -> np.ndarray:
        from dasksemble._learners.kernels import _walk

        small = len(self.nodes) <= _SWEEP_NODES * len(self.outputs) and len(X) >= 64
        out = np.repeat(self.base[:, None], len(X), axis=1)
        # One signature for each loop and precision, however the caller's array is laid out.
        X = np.require(X, self.dtype, ["C"]).view()
        X.flags.writeable = False
        trees = self.nodes, self.values, self.roots, self.outputs
        (_walk.sweep if small else _walk.descend)(X, self.columns, self.fills, *trees, out)
        return self.link(out.T)


def count(model: Any) -> int:
    """The number of trees, or 0 if this is not a model that `pack` knows."""
    kind = type(model)
    if kind in FORESTS + _SINGLE:
        is_known = changes_only(model, _FOREST_PARAMETERS)
        return len(getattr(model, "estimators_", [model])) if is_known else 0
    if kind in _HISTOGRAM:
        is_known = model.loss in _HISTOGRAM_LOSSES and changes_only(model, _HISTOGRAM_PARAMETERS)
        return model.n_iter_ * model.n_trees_per_iteration_ if is_known else 0
    if f"{kind.__module__}.{kind.__name__}" in _LIGHTGBM:
        is_known = model.get_params().keys() <= _LIGHTGBM_PARAMETERS
        return model.booster_.num_trees() if is_known else 0
    return 0


def rows_to_pay(model: Any) -> int:
    """Packing takes about as long as the public call does on this many rows."""
    if type(model) in FORESTS + _SINGLE:
        return max(getattr(model, "estimators_", [model])[0].tree_.node_count, 1000)
    return 1000 if type(model) in _HISTOGRAM else 5000


def pack(model: Any) -> Packed | None:
    """None if the model has categorical splits, or another feature that the loops lack."""
    if type(model) in FORESTS + _SINGLE:
        return _forest(model)
    return _histogram(model) if type(model) in _HISTOGRAM else _lightgbm(model)


def _side(goes_left: np.ndarray) -> np.ndarray:
    return np.where(goes_left, -np.inf, np.nan)


def _forest(model: Any) -> Packed:
    classify = hasattr(model, "classes_")
    trees = [
        Tree(
            t.feature,
            t.threshold,
            t.children_left,
            t.children_right,
            _side(t.missing_go_to_left),
            t.value[:, 0],
        )
        for t in (member.tree_ for member in getattr(model, "estimators_", [model]))
    ]
    n, base = len(trees), np.zeros(trees[0].value.shape[1])
    return Packed(trees, np.float32, base, lambda s: s / n if classify else s[:, 0] / n)


def _boosting_link(model: Any, log: bool) -> Callable[[np.ndarray], np.ndarray]:
    if not hasattr(model, "classes_"):
        return lambda s: np.exp(s[:, 0]) if log else s[:, 0]
    if len(model.classes_) > 2:
        return lambda s: special.softmax(s, axis=1)
    return lambda s: np.column_stack([1 - (p := special.expit(s)), p])


def _histogram(model: Any) -> Packed | None:
    if model.is_categorical_ is not None:
        return None
    trees = [
        Tree(
            n["feature_idx"],
            n["num_threshold"],
            np.where(n["is_leaf"], 0, n["left"].astype(np.intp)),
            n["right"].astype(np.intp),
            _side(n["missing_go_to_left"]),
            n["value"][:, None],
            output,
        )
        for iteration in model._predictors
        for output, n in enumerate(predictor.nodes for predictor in iteration)
    ]
    link = _boosting_link(model, model.loss in ("poisson", "gamma"))
    return Packed(trees, np.float64, model._baseline_prediction.ravel().astype(float), link)


def _lightgbm(model: Any) -> Packed | None:
    """Read LightGBM's text format, in which a negative child ~i is leaf i."""
    header, *blocks = model.booster_.model_to_string().split("end of trees")[0].split("\nTree=")
    log = _LOG_LINK.search(header) is not None
    if "average_output" in header or not (log or _USUAL_LINK.search(header)):
        return None
    if hasattr(model, "classes_") != bool(re.search("objective=(binary|multiclass)", header)):
        return None
    outputs, trees = model.booster_.num_model_per_iteration(), []
    for number, block in enumerate(blocks):
        fields = dict(line.split("=") for line in block.splitlines() if "=" in line)

        def read(name: str, dtype: type, fields: dict[str, str] = fields) -> np.ndarray:
            return np.array(fields[name].split(), dtype)

        kind, leaves = read("decision_type", int), read("leaf_value", float)
        # Bit 0: categorical. Bit 1: missing goes left. Bits 2 and 3: nothing, 0 or NaN is missing.
        if (kind & 1).any() or (kind >> 2 == 1).any() or fields.get("is_linear") == "1":
            return None
        children = (read(name, int) for name in ("left_child", "right_child"))
        splits = (
            read("split_feature", int),
            read("threshold", float),
            *(np.where(child < 0, len(kind) + ~child, child) for child in children),
            np.where(kind >> 2 == 2, _side(kind & 2), 0),
        )
        feature, threshold, left, right, missing = (np.pad(a, (0, len(leaves))) for a in splits)
        value = np.pad(leaves, (len(kind), 0))[:, None]
        trees.append(Tree(feature, threshold, left, right, missing, value, number % outputs))
    return Packed(trees, np.float64, np.zeros(outputs), _boosting_link(model, log))
