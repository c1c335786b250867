"""Libraries of learners."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, SplineTransformer, StandardScaler

from dasksemble._core.penalties import logistic_regression
from dasksemble._learners.inspection import unfitted_copy
from dasksemble._learners.naming import named_learners
from dasksemble.encoding import RelevanceScaler, SparseTableEncoder, TableEncoder, TextEncoder
from dasksemble.network import NetworkClassifier, NetworkRegressor
from dasksemble.scaling import ScaledClassifier, ScaledRegressor

SMALL_ROWS, _LARGE_ROWS = 2_000, 50_000
# Each kernel's power of relevance, and its gamma.
_KERNELS = {"kernel": (0.0, 0.03), "smooth_kernel": (0.5, 0.03), "local_kernel": (0.5, 0.2)}


def expand_grid(
    estimator: Any, grid: Mapping[str, Any] | Sequence[Mapping[str, Any]], name: str | None = None
) -> list[tuple[str, Any]]:
    """One named candidate for each point of a parameter grid.

    Parameters
    ----------
    estimator : the learner to vary. It is cloned, not changed.
    grid : a dict of lists of values, or a list of such dicts, as for ``GridSearchCV``.
    name : the stem of the names. By default, the learner's class.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> [name for name, _ in expand_grid(Ridge(), {"alpha": [1, 10]})]
    ['ridge(alpha=1)', 'ridge(alpha=10)']
    """
    stem = name or named_learners(estimator)[0][0]
    candidates = []
    for point in ParameterGrid(grid):
        label = ", ".join(f"{key}={value}" for key, value in point.items()).replace("__", ".")
        candidates.append(
            (f"{stem}({label})", unfitted_copy(unfitted_copy(estimator).set_params(**point)))
        )
    return candidates


def default_library(
    classify: bool,
    n_rows: int,
    n_features: int | None,
    sparse: bool = False,
    scalable: bool = False,
) -> list[tuple[str, Any]]:
    """The built-in library, which ``estimators=None`` stands for, as pairs that can be extended.

    Parameters
    ----------
    classify : whether the target holds labels.
    n_rows : the rows that each learner trains on.
    n_features : the columns of X, or None for one column of text.
    sparse : whether X is a sparse matrix.
    scalable : keep only linear and boosted models, as a Subsemble does.

    Examples
    --------
    >>> [name for name, _ in default_library(classify=True, n_rows=10_000, n_features=20)]
    ['linear', 'boosting', 'splines', 'forest', 'network']
    """
    from lightgbm import LGBMClassifier, LGBMRegressor  # slow to import

    from dasksemble.boosting import EarlyStoppingClassifier, EarlyStoppingRegressor

    small, large = n_rows < SMALL_ROWS, n_rows >= _LARGE_ROWS

    scaled = ScaledClassifier if classify else ScaledRegressor

    def linear(C: float = 1.0, least: float = 1e-3) -> Any:
        if classify:
            return logistic_regression(1 / C, max_iter=2000)
        return RidgeCV(np.geomspace(least, 1e4, 24)) if small and not sparse else Ridge(1 / C)

    def boosting(stop_early: bool = True, /, **params: Any) -> Any:
        kinds = (LGBMRegressor, LGBMClassifier)
        if stop_early:
            kinds = (EarlyStoppingRegressor, EarlyStoppingClassifier)
        # LightGBM otherwise picks its way of summing by a timing test.
        return kinds[classify](verbose=-1, force_row_wise=True, deterministic=True, **params)

    if n_features is None:
        return [("linear", make_pipeline(TextEncoder(), scaled(linear(10))))]
    # A tree that drew too few features could not learn their interaction.
    columns = max(0.6, min(3 / max(n_features, 1), 1))
    bagging = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": columns}
    if small:
        trees = boosting(
            False,
            n_estimators=200,
            learning_rate=0.04,
            num_leaves=6,
            min_child_samples=5,
            **bagging,
        )
    elif large:
        trees = boosting(n_estimators=1000 if scalable else 3000, num_leaves=127, reg_lambda=1)
    else:
        leaves = {"num_leaves": 24, "min_child_samples": int(np.clip(n_rows // 200, 10, 50))}
        bins = 63 if n_features > 16 else 255
        trees = boosting(
            n_estimators=2000, learning_rate=0.05, reg_lambda=10, max_bin=bins, **leaves, **bagging
        )
    steps: dict[str, list[Any]] = {
        "linear": [SparseTableEncoder(classify), linear()],
        "boosting": [TableEncoder("codes"), trees],
    }

    if not (scalable or sparse):
        if not large and n_features <= 200:
            splines = SplineTransformer(
                4 if small else 6, degree=2, extrapolation="linear" if small else "constant"
            )
            steps["splines"] = [TableEncoder(), splines, linear(0.5)]
        forest = ExtraTreesClassifier if classify else ExtraTreesRegressor
        if small:
            steps["forest"] = [TableEncoder(), forest(60, min_samples_leaf=2, max_features=0.7)]
            for name, (power, gamma) in _KERNELS.items():
                kernel = Nystroem(gamma=gamma, n_components=int(np.clip(n_rows // 2, 1, 200)))
                scaler = RelevanceScaler(power, classify)
                steps[name] = [TableEncoder(), scaler, kernel, linear(3 / gamma, 1e-6)]
        else:
            # Neither a network nor random splits can ignore a useless feature as boosting does.
            probe = boosting(
                False,
                n_estimators=30,
                learning_rate=0.2,
                num_leaves=15,
                max_bin=31,
                importance_type="gain",
            )
            gains = "estimator.feature_importances_"
            selector = SelectFromModel(
                scaled(probe), threshold="0.35*mean", importance_getter=gains
            )
            screen = [TableEncoder(), selector]
            if large:
                wide = {
                    "num_leaves": 255,
                    "cat_smooth": 50,
                    "cat_l2": 50,
                    "min_data_per_group": 300,
                }
                trees = boosting(n_estimators=1500, colsample_bytree=0.9, reg_lambda=1, **wide)
                steps["wide_boosting"] = [TableEncoder("categories"), trees]
            else:
                steps["forest"] = [*screen, forest(50, min_samples_leaf=4, max_features=0.5)]
            network = NetworkClassifier if classify else NetworkRegressor
            epochs, alpha = int(np.clip(3e6 // n_rows, 4, 30)), 2000 / max(n_rows, 10_000)
            ranks = [QuantileTransformer(n_quantiles=50), StandardScaler()]
            steps["network"] = [*screen, *ranks, network(epochs, alpha)]
    return [
        (name, unfitted_copy(make_pipeline(*front, scaled(last))))
        for name, (*front, last) in steps.items()
    ]
