"""The built-in library: an ordered list of candidates, and when each of them is used."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sklearn.pipeline import make_pipeline

from dasksemble._core.types import Estimator, NamedEstimator
from dasksemble._library import recipes
from dasksemble._library.problem import Problem
from dasksemble.scaling import ScaledClassifier, ScaledRegressor


def _always(problem: Problem) -> bool:
    return True


def _small(problem: Problem) -> bool:
    return problem.is_small


def _not_large(problem: Problem) -> bool:
    return not problem.is_large


def _few_classes(problem: Problem) -> bool:
    return not problem.has_many_classes


def _linear_is_cheap(problem: Problem) -> bool:
    """With many classes and rows it takes longer than boosting, and adds nothing on a table."""
    return not (problem.is_table and problem.is_large and problem.has_many_classes)


def _simple(problem: Problem) -> bool:
    """Whether a model with few interactions has a chance."""
    return _few_classes(problem) and _not_large(problem)


def _medium_and_simple(problem: Problem) -> bool:
    return _simple(problem) and not problem.is_small


def _small_and_narrow(problem: Problem) -> bool:
    return problem.is_small and (problem.n_features or 0) <= 200


class Candidate(NamedTuple):
    """One built-in learner.

    Attributes
    ----------
    suits : whether the library has it for a problem. Its name gives it regardless.
    scales : whether a Subsemble's library has it too.
    is_deep : whether it is used only under a time limit, to spend what the others have left.
    """

    recipe: Callable[[Problem], recipes.Steps]
    suits: Callable[[Problem], bool] = _always
    scales: bool = False
    is_deep: bool = False


# Under a time limit they run in this order, so the most gain for the least time comes first.
CANDIDATES = {
    "boosting": Candidate(recipes.boosting, scales=True),
    "gaussian_process": Candidate(recipes.gaussian_process, _not_large),
    "feature_boosting": Candidate(recipes.feature_boosting, _few_classes, scales=True),
    "network": Candidate(recipes.network),
    "forest": Candidate(recipes.forest, _not_large),
    "linear": Candidate(recipes.linear, _linear_is_cheap, scales=True),
    "shallow_boosting": Candidate(recipes.shallow_boosting, _simple),
    "small_network": Candidate(
        partial(recipes.network, width=64, length=1 / 3), _medium_and_simple
    ),
    "smooth_process": Candidate(
        partial(recipes.gaussian_process, smooth=True, rotates=False), _small
    ),
    "splines": Candidate(recipes.splines, _small_and_narrow),
    "kernel": Candidate(recipes.kernel, _small),
    "wide_process": Candidate(
        partial(recipes.gaussian_process, smooth=True, cell_rows=300, n_steps=150),
        _not_large,
        is_deep=True,
    ),
    "random_boosting": Candidate(
        partial(recipes.feature_boosting, slowness=2, extra_trees=True),
        _few_classes,
        scales=True,
        is_deep=True,
    ),
    "large_network": Candidate(partial(recipes.network, width=256, length=2.5), is_deep=True),
    "slow_boosting": Candidate(partial(recipes.boosting, slowness=4), scales=True, is_deep=True),
}
_BASELINES = {"mean": recipes.mean, "glm": recipes.glm}
NAMES = (*_BASELINES, *CANDIDATES)


def library_for(problem: Problem, deep: bool = False) -> list[NamedEstimator]:
    """The candidates that suit a problem, in order."""
    return [
        (name, built_in_learner(name, problem))
        for name, candidate in CANDIDATES.items()
        if name in _names_for_input(problem)
        and candidate.suits(problem)
        and (candidate.scales or not problem.is_scalable)
        and (deep or not candidate.is_deep)
    ]


def built_in_learner(name: str, problem: Problem) -> Estimator:
    """The pipeline that one of `NAMES` stands for. Refuses an X that it can't take."""
    usable = _names_for_input(problem)
    if name not in usable:
        given = "sparse" if problem.is_sparse else "one column of text"
        raise ValueError(
            f"The built-in learner {name!r} needs a dense table, but X is {given}. Pass a frame, "
            f"or choose from {usable}."
        )
    if name in _BASELINES:
        return make_pipeline(*_BASELINES[name](problem))
    return scaled_pipeline(CANDIDATES[name].recipe(problem), problem)


def scaled_pipeline(steps: recipes.Steps, problem: Problem) -> Estimator:
    *transformers, model = steps
    return make_pipeline(*transformers, problem.by_task(ScaledRegressor, ScaledClassifier)(model))


def _names_for_input(problem: Problem) -> tuple[str, ...]:
    if problem.is_table:
        return NAMES
    return ("mean", "glm", "linear", "boosting") if problem.is_sparse else ("mean", "linear")
