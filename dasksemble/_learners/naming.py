"""Name the learners of an ensemble."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dasksemble._core.ensemble import Ensemble, Learners
from dasksemble._core.types import Estimator, NamedEstimator
from dasksemble._learners.inspection import is_frozen, last_step


def named_learners(estimators: Learners | None) -> list[NamedEstimator]:
    """The ``estimators`` parameter as pairs. Appending a learner renames no other.

    None, which stands for the built-in library, gives no pairs.
    """
    if estimators is None:
        return []
    if isinstance(estimators, dict):
        return list(estimators.items())
    items: Sequence[Any] = estimators if isinstance(estimators, list | tuple) else [estimators]
    taken = {item[0] for item in items if _is_pair(item)}
    pairs = []
    for item in items:
        name, learner = item if _is_pair(item) else (_unused_name(item, taken), item)
        taken.add(name)
        pairs.append((name, learner))
    return pairs


def learners_of(ensemble: Ensemble) -> list[Estimator]:
    """The user's learners without their names; none for the built-in library."""
    return [learner for _, learner in named_learners(ensemble.estimators)]


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def _unused_name(learner: Estimator, taken: set[str]) -> str:
    """The name of the model's class in lower case, with a number if that is taken."""
    model = last_step(learner)
    if is_frozen(model):
        model = model.estimator
    stem = type(model).__name__.lower()
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name
