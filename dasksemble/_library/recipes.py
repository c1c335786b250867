"""How each built-in learner is made.

A recipe gives the steps of a pipeline. The last is the model, which must take ``sample_weight``.
Equal first steps are fitted only once: a `TableEncoder` for all folds, and others for each fold.
"""

import math

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from dasksemble._core.penalties import logistic_regression
from dasksemble._core.regression_losses import Pinball, regression_loss
from dasksemble._core.types import Estimator
from dasksemble._library.problem import Problem
from dasksemble.encoding import RelevanceScaler, SparseScaler, TableEncoder, TextEncoder
from dasksemble.feature_sets import FeatureSets, SmoothFeatures
from dasksemble.features import FeatureBuilder
from dasksemble.gaussian_process import LocalProcessClassifier, LocalProcessRegressor
from dasksemble.generalised import GeneralisedLinearRegressor
from dasksemble.links import LINK_OF_LOSS, Link
from dasksemble.network import NetworkClassifier, NetworkRegressor

type Steps = list[Estimator]

_PLAIN = ("number", "code", "count")
_MOST_SOLVER_STEPS = 40
_ALL = (*_PLAIN, "mean", "cross")


def _features(problem: Problem) -> Steps:
    builder = FeatureBuilder(problem.classify)
    if problem.must_save_memory:
        builder.set_params(n_crossed=4, n_relevant=0 if problem.is_scalable else 64)
    return [TableEncoder("frame"), builder]


def _standardising(problem: Problem) -> Steps:
    return [TableEncoder(), SparseScaler()] if problem.is_sparse else [TableEncoder()]


# Baselines, after their namesakes in R.


def mean(problem: Problem) -> Steps:
    """The best constant, which for the pinball loss is a quantile."""
    if isinstance(loss := regression_loss(problem.loss, problem.quantile), Pinball):
        return [DummyRegressor(strategy="quantile", quantile=loss.quantile)]
    return [problem.by_task(DummyRegressor(), DummyClassifier())]


def glm(problem: Problem) -> Steps:
    if problem.has_own_loss:
        exact = GeneralisedLinearRegressor(alpha=0, tol=1e-13, max_iter=5000, **problem.loss_params)
        return [*_standardising(problem), exact]
    logistic = logistic_regression(0, tol=1e-8, max_iter=5000)
    return [*_standardising(problem), problem.by_task(LinearRegression(), logistic)]


# Penalised linear models, on several kinds of features.


def _penalised(problem: Problem, alpha: float, least_alpha: float = 1e-3) -> Estimator:
    """A model with an L2 penalty. A small regression searches for its own."""
    if problem.classify:
        tolerance = 1e-3 if problem.has_many_classes else 1e-4
        return logistic_regression(alpha, tol=tolerance, max_iter=2000)
    if problem.has_own_loss:
        return GeneralisedLinearRegressor(alpha=alpha, **problem.loss_params)
    if problem.is_small and not problem.is_sparse:
        return RidgeCV(alphas=np.geomspace(least_alpha, 1e4, 24))
    return Ridge(alpha=alpha)


def linear(problem: Problem) -> Steps:
    if problem.n_features is None:
        return [TextEncoder(), _penalised(problem, alpha=0.1)]
    if problem.is_sparse:
        return [*_standardising(problem), _penalised(problem, alpha=1)]
    inputs = SmoothFeatures(("number", "count", "words"), levels="all")
    model = _penalised(problem, problem.by_size(3, 1, 1))
    # The solvers are slow to converge on many rows of indicators. For labels, which are noisy
    # anyway, the levels' means do about as well.
    if problem.is_large and (problem.classify or problem.has_own_loss):
        inputs = SmoothFeatures(("number", "count", "words", "mean"), levels="none")
    elif problem.is_large:
        model.set_params(max_iter=_MOST_SOLVER_STEPS)
    return [*_features(problem), inputs, model]


def splines(problem: Problem) -> Steps:
    basis = SplineTransformer(n_knots=problem.by_size(4, 6, 6), degree=2, extrapolation="linear")
    return [TableEncoder(), basis, _penalised(problem, alpha=2)]


def kernel(problem: Problem) -> Steps:
    return [
        TableEncoder(),
        RelevanceScaler(classify=problem.classify),
        Nystroem(gamma=0.03, n_components=int(np.clip(problem.n_rows // 2, 1, 200))),
        _penalised(problem, alpha=0.01, least_alpha=1e-6),
    ]


def metalearner_with_features(problem: Problem, n_predictions: int) -> Steps:
    """For X with this many columns of level one, and then raw features."""
    link = "logit" if problem.classify else LINK_OF_LOSS.get(problem.loss, "identity")
    parts = [
        ("models", make_pipeline(Link(link), TableEncoder()), slice(n_predictions)),
        ("features", make_pipeline(*_standardising(problem)), slice(n_predictions, None)),
    ]
    both = ColumnTransformer(parts, sparse_threshold=float(problem.is_sparse))
    return [both, _penalised(problem, alpha=1)]


# Trees.


def _boosted(
    problem: Problem, n_rounds: int, learning_rate: float, **params: int | float | bool
) -> Estimator:
    """Each class has its own trees, so many classes get fewer and larger steps."""
    from dasksemble import piloted  # LightGBM is slow to import

    if problem.has_many_classes:
        speed = problem.n_classes / 3
        n_rounds = max(round(n_rounds / speed), 10)
        learning_rate = min(learning_rate * math.sqrt(speed), 0.3)
    kind = problem.by_task(piloted.PilotedBoostingRegressor, piloted.PilotedBoostingClassifier)
    model = kind(n_estimators=n_rounds, learning_rate=learning_rate, **problem.loss_params)
    model.set_params(**params)
    if problem.quantile is not None:  # a leaf needs rows on both sides of its quantile
        rarer_side = min(problem.quantile, 1 - problem.quantile)
        least_rows = min(round(2 / rarer_side), problem.n_rows // 10)
        model.set_params(min_child_samples=max(model.min_child_samples, least_rows))
    return model


def _column_share(problem: Problem) -> float:
    """The features that a tree draws: a smaller share of many, but three for an interaction."""
    if problem.is_sparse:  # most of its features say nothing about any one row
        return 1
    width = problem.n_features or 1
    return min(max(min(0.6, 8 / math.sqrt(width)), 3 / width), 1)


def boosting(problem: Problem, slowness: float = 1) -> Steps:
    model = _boosted(
        problem,
        n_rounds=round(slowness * problem.by_size(300, 450, 1000)),
        learning_rate=problem.by_size(0.07, 0.1, 0.1) / math.sqrt(slowness),
        num_leaves=problem.by_size(12, 31, 127),
        min_child_samples=problem.by_size(5, 10, 20),
        colsample_bytree=problem.by_size(_column_share(problem), _column_share(problem), 1.0),
        max_bin=255 if (problem.n_features or 0) <= 50 else 63,
    )
    if problem.is_sparse:
        return [TableEncoder(), model]
    return [*_features(problem), FeatureSets((*_PLAIN, "words")), model]


def feature_boosting(problem: Problem, slowness: float = 1, extra_trees: bool = False) -> Steps:
    is_narrow = problem.must_save_memory  # then fewer features are built
    model = _boosted(
        problem,
        n_rounds=round(slowness * problem.by_size(200, 300, 400)),
        learning_rate=problem.by_size(0.07, 0.1, 0.15) / math.sqrt(slowness),
        num_leaves=problem.by_size(12, 31, 127),
        min_child_samples=5 if extra_trees else problem.by_size(10, 20, 50),
        colsample_bytree=0.3 if extra_trees or is_narrow else 0.15,
        max_bin=63 if extra_trees or is_narrow else 31,
        extra_trees=extra_trees,
    )
    return [*_features(problem), FeatureSets((*_ALL, "words")), model]


def shallow_boosting(problem: Problem) -> Steps:
    model = _boosted(
        problem,
        n_rounds=problem.by_size(300, 600, 600),
        learning_rate=problem.by_size(0.1, 0.15, 0.15),
        num_leaves=5,
        min_child_samples=problem.by_size(5, 10, 20),
        colsample_bytree=_column_share(problem),
    )
    return [*_features(problem), FeatureSets((*_PLAIN, "mean", "words")), model]


def forest(problem: Problem) -> Steps:
    # Leaves grow with the rows and the classes, or the trees would fill the memory.
    leaf_rows = 1 + problem.n_rows * max(problem.n_classes, 30) // 500_000
    model = problem.by_task(ExtraTreesRegressor, ExtraTreesClassifier)(
        n_estimators=40,
        min_samples_leaf=leaf_rows,
        max_features=min(0.4, 2 / math.sqrt(problem.n_features or 1)),
    )
    return [*_features(problem), FeatureSets(("number", "count", "mean", "words")), model]


# Smooth models, on the features that a quick boosted model has found useful.


def _with_relevant(problem: Problem) -> Steps:
    encoder, builder = _features(problem)
    return [encoder, builder.set_params(n_relevant=builder.n_relevant or 64)]


def gaussian_process(problem: Problem, **params: int | bool) -> Steps:
    model = problem.by_task(LocalProcessRegressor, LocalProcessClassifier)().set_params(**params)
    return [*_with_relevant(problem), FeatureSets(("relevant",)), model]


def network(problem: Problem, width: int = 128, length: float = 1) -> Steps:
    model = problem.by_task(NetworkRegressor, NetworkClassifier)(
        hidden=(width, width),
        epochs=length * float(np.clip(500_000 / max(problem.n_rows, 1), 4, 24)),
        least_steps=round(length * 300),
        learning_rate=0.01 * min(1, (128 / width) ** 0.75),
        **problem.loss_params,
    )
    inputs = SmoothFeatures(("relevant", "count"), n_ramps=width)
    return [*_with_relevant(problem), inputs, model]
