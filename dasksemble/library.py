"""Libraries of learners."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, SplineTransformer, StandardScaler

from dasksemble._core.penalties import logistic_regression
from dasksemble._core.types import Estimator, NamedEstimator
from dasksemble._learners.inspection import unfitted_copy
from dasksemble._learners.naming import named_learners
from dasksemble.encoding import RelevanceScaler, SparseTableEncoder, TableEncoder, TextEncoder
from dasksemble.network import NetworkClassifier, NetworkRegressor
from dasksemble.scaling import ScaledClassifier, ScaledRegressor

SMALL_ROWS = 2_000
_LARGE_ROWS = 50_000
_MOST_SPLINE_FEATURES = 200

_Grid: TypeAlias = Mapping[str, Sequence[object]]


def expand_grid(
    estimator: Estimator, grid: _Grid | Sequence[_Grid], name: str | None = None
) -> list[NamedEstimator]:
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
        candidate = unfitted_copy(estimator).set_params(**point)
        # The second copy is for estimators among the grid's values, which points share.
        candidates.append((f"{stem}({label})", unfitted_copy(candidate)))
    return candidates


def default_library(
    classify: bool,
    n_rows: int,
    n_features: int | None,
    sparse: bool = False,
    scalable: bool = False,
) -> list[NamedEstimator]:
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
    problem = _Problem(classify, n_rows, n_features or 0, is_sparse=sparse, is_scalable=scalable)
    if n_features is None:
        recipes = _FOR_TEXT
    elif scalable or sparse:
        recipes = _SCALABLE
    else:
        recipes = _SCALABLE | _OTHERS

    scaled = problem.types.scaled
    library = []
    for name, recipe in recipes.items():
        steps = recipe(problem)
        if steps is not None:
            *transformers, model = steps
            library.append((name, make_pipeline(*transformers, scaled(model))))
    return library


class _EstimatorTypes(NamedTuple):
    """The estimators of one task, regression or classification."""

    scaled: type
    boosting: type
    early_stopping: type
    forest: type
    network: type


@dataclass(frozen=True)
class _Problem:
    """What the learners are sized for."""

    classify: bool
    n_rows: int
    n_features: int
    is_sparse: bool
    is_scalable: bool

    @property
    def is_small(self) -> bool:
        return self.n_rows < SMALL_ROWS

    @property
    def is_large(self) -> bool:
        return self.n_rows >= _LARGE_ROWS

    @property
    def types(self) -> _EstimatorTypes:
        from lightgbm import LGBMClassifier, LGBMRegressor  # slow to import

        from dasksemble.boosting import EarlyStoppingClassifier, EarlyStoppingRegressor

        if self.classify:
            return _EstimatorTypes(
                scaled=ScaledClassifier,
                boosting=LGBMClassifier,
                early_stopping=EarlyStoppingClassifier,
                forest=ExtraTreesClassifier,
                network=NetworkClassifier,
            )
        return _EstimatorTypes(
            scaled=ScaledRegressor,
            boosting=LGBMRegressor,
            early_stopping=EarlyStoppingRegressor,
            forest=ExtraTreesRegressor,
            network=NetworkRegressor,
        )

    def linear_model(self, C: float, least_alpha: float = 1e-3) -> Estimator:
        """A model with the L2 penalty 1 / C. A small regression searches for its own penalty."""
        if self.classify:
            return logistic_regression(1 / C, max_iter=2000)
        if self.is_small and not self.is_sparse:
            return RidgeCV(alphas=np.geomspace(least_alpha, 1e4, 24))
        return Ridge(alpha=1 / C)

    def lightgbm(self, *, stop_early: bool, **params: object) -> Estimator:
        kind = self.types.early_stopping if stop_early else self.types.boosting
        # LightGBM otherwise picks its way of summing by a timing test.
        return kind(verbose=-1, force_row_wise=True, deterministic=True, **params)


# A recipe gives the steps of one learner's pipeline, or None if that does not suit the problem.
# The first step is an encoder. The last is the model, which must take ``sample_weight``.
_Steps: TypeAlias = list[Estimator] | None
_Recipes: TypeAlias = dict[str, Callable[[_Problem], _Steps]]


def _linear(problem: _Problem) -> _Steps:
    return [SparseTableEncoder(problem.classify), problem.linear_model(C=1.0)]


def _linear_on_text(problem: _Problem) -> _Steps:
    return [TextEncoder(), problem.linear_model(C=10)]


def _boosting(problem: _Problem) -> _Steps:
    # A tree that drew fewer than three features could not learn their interaction.
    share_of_three = min(3 / max(problem.n_features, 1), 1)
    bagging = {"subsample": 0.8, "subsample_freq": 1, "colsample_bytree": max(0.6, share_of_three)}
    if problem.is_small:
        model = problem.lightgbm(
            stop_early=False,
            n_estimators=200,
            learning_rate=0.04,
            num_leaves=6,
            min_child_samples=5,
            **bagging,
        )
    elif problem.is_large:
        n_rounds = 1000 if problem.is_scalable else 3000
        model = problem.lightgbm(
            stop_early=True, n_estimators=n_rounds, num_leaves=127, reg_lambda=1
        )
    else:
        model = problem.lightgbm(
            stop_early=True,
            n_estimators=2000,
            learning_rate=0.05,
            num_leaves=24,
            min_child_samples=int(np.clip(problem.n_rows // 200, 10, 50)),
            reg_lambda=10,
            max_bin=63 if problem.n_features > 16 else 255,
            **bagging,
        )
    return [TableEncoder("codes"), model]


def _splines(problem: _Problem) -> _Steps:
    if problem.is_large or problem.n_features > _MOST_SPLINE_FEATURES:
        return None
    if problem.is_small:
        splines = SplineTransformer(n_knots=4, degree=2, extrapolation="linear")
    else:
        splines = SplineTransformer(n_knots=6, degree=2, extrapolation="constant")
    return [TableEncoder(), splines, problem.linear_model(C=0.5)]


def _forest(problem: _Problem) -> _Steps:
    if problem.is_large:
        return None
    forest = problem.types.forest
    if problem.is_small:
        return [TableEncoder(), forest(n_estimators=60, min_samples_leaf=2, max_features=0.7)]
    return [*_screening(problem), forest(n_estimators=50, min_samples_leaf=4, max_features=0.5)]


def _nystroem(problem: _Problem, *, relevance_power: float, gamma: float) -> _Steps:
    if not problem.is_small:
        return None
    return [
        TableEncoder(),
        RelevanceScaler(relevance_power, problem.classify),
        Nystroem(gamma=gamma, n_components=int(np.clip(problem.n_rows // 2, 1, 200))),
        problem.linear_model(C=3 / gamma, least_alpha=1e-6),
    ]


def _wide_boosting(problem: _Problem) -> _Steps:
    if not problem.is_large:
        return None
    model = problem.lightgbm(
        stop_early=True,
        n_estimators=1500,
        num_leaves=255,
        colsample_bytree=0.9,
        reg_lambda=1,
        cat_smooth=50,
        cat_l2=50,
        min_data_per_group=300,
    )
    return [TableEncoder("categories"), model]


def _network(problem: _Problem) -> _Steps:
    if problem.is_small:
        return None
    epochs = int(np.clip(3e6 // problem.n_rows, 4, 30))
    alpha = 2000 / max(problem.n_rows, 10_000)
    return [
        *_screening(problem),
        QuantileTransformer(n_quantiles=50),
        StandardScaler(),
        problem.types.network(epochs=epochs, alpha=alpha),
    ]


def _screening(problem: _Problem) -> list[Estimator]:
    """Steps that keep the features that a quick boosted model finds useful.

    Neither a network nor random splits can ignore a useless feature as boosting does.
    """
    quick_model = problem.lightgbm(
        stop_early=False,
        n_estimators=30,
        learning_rate=0.2,
        num_leaves=15,
        max_bin=31,
        importance_type="gain",
    )
    selector = SelectFromModel(
        problem.types.scaled(quick_model),
        threshold="0.35*mean",
        importance_getter="estimator.feature_importances_",
    )
    return [TableEncoder(), selector]


# The learners, in the order of level one. A Subsemble, and any ensemble on sparse data, has only
# the scalable ones.
_FOR_TEXT: _Recipes = {"linear": _linear_on_text}
_SCALABLE: _Recipes = {"linear": _linear, "boosting": _boosting}
_OTHERS: _Recipes = {
    "splines": _splines,
    "forest": _forest,
    "kernel": partial(_nystroem, relevance_power=0.0, gamma=0.03),
    "smooth_kernel": partial(_nystroem, relevance_power=0.5, gamma=0.03),
    "local_kernel": partial(_nystroem, relevance_power=0.5, gamma=0.2),
    "wide_boosting": _wide_boosting,
    "network": _network,
}
