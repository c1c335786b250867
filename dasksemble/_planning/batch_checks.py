"""Refuse a batch of ``partial_fit`` that can't be added, before any model is fitted."""

import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from dasksemble._core.checks import is_count, is_option
from dasksemble._core.ensemble import Subsemble
from dasksemble._core.outcomes import Classes, Continuous, Outcome
from dasksemble._core.state import FittedState
from dasksemble._planning.plan import Plan
from dasksemble.leafwise import Leafwise
from dasksemble.metalearners import WeightedMetalearner

LEAST_LEVEL_ONE_ROWS = 20


def check_can_grow(ensemble: Subsemble, earlier: FittedState | None) -> None:
    was_supervised = earlier is not None and isinstance(earlier.metalearner.estimator, Leafwise)
    if was_supervised or is_option(ensemble.subsets, "supervised"):
        raise ValueError(
            'partial_fit does not take subsets="supervised", whose metalearners belong to one '
            "tree. Fit with subsets=Regions()."
        )


def has_weights(ensemble: Subsemble) -> bool:
    """Whether its metalearner will be one of the named ones."""
    is_named = isinstance(ensemble.final_estimator, str | WeightedMetalearner)
    return is_named and not ensemble.passthrough


def known_classes(
    ensemble: Subsemble, earlier: FittedState | None, classes: ArrayLike | None
) -> Classes | None:
    """The classes of the earlier fit, or else those that are declared, if any."""
    known = earlier.outcome if earlier and isinstance(earlier.outcome, Classes) else None
    if classes is None:
        return known
    if not is_classifier(ensemble):
        raise ValueError("classes is for classifiers. Leave it out.")
    labels = np.unique(list(classes) if isinstance(classes, set) else np.asarray(classes))
    if known is None:
        return Classes.of(labels)
    if labels.tolist() != known.labels.tolist():
        raise ValueError(
            f"classes is {labels}, but the ensemble has {known.labels}. Classes can't be added "
            "later: list them all in the first call of partial_fit."
        )
    return known


def class_sizes(outcome: Classes, labels: np.ndarray, sizes: ArrayLike) -> np.ndarray:
    """For each class of the outcome, from the sizes of the batch's own labels."""
    known = set(outcome.labels.tolist())
    if new := [label for label in labels.tolist() if label not in known]:
        raise ValueError(
            f"y has the labels {new}, but the classes are {outcome.labels}. Leave those rows out; "
            "or start again, with all labels as classes= in the first call of partial_fit."
        )
    return np.bincount(outcome.as_labelled(labels), np.asarray(sizes), len(outcome.labels))


def check_size(ensemble: Subsemble, n_rows: int, has_own_splits: bool) -> None:
    """As far as the parameters tell, so that one error gives the whole size."""
    needed, cv = LEAST_LEVEL_ONE_ROWS, ensemble.cv
    if not has_own_splits:
        if is_count(cv) and is_count(ensemble.subsets):
            needed = max(needed, int(cv) * int(ensemble.subsets))
        elif isinstance(cv, float):
            needed = math.ceil(needed / cv)
    _require_rows(n_rows, needed)


def check_level_one(plan: Plan, n_rows: int) -> None:
    """For what only the plan tells, such as the share of the rows that a splitter tests."""
    if plan.max_level_one_rows < min(LEAST_LEVEL_ONE_ROWS, n_rows):
        raise ValueError(f"partial_fit needs level_one_rows of {LEAST_LEVEL_ONE_ROWS} or more.")
    if plan.expected_level_one_rows < LEAST_LEVEL_ONE_ROWS:
        rows_per_validated = n_rows / max(plan.expected_level_one_rows, 1)
        _require_rows(n_rows, math.ceil(LEAST_LEVEL_ONE_ROWS * rows_per_validated))


def _require_rows(n_rows: int, needed: int) -> None:
    if n_rows < needed:
        raise ValueError(
            f"This batch has {n_rows} rows (n_samples={n_rows}), too few to validate: it needs at "
            f"least {needed}. Collect more rows, and pass them together."
        )


def check_same_loss(earlier: Outcome, own: Outcome) -> None:
    if isinstance(earlier, Continuous) and earlier.within(None) != own.within(None):
        raise ValueError(
            f"The ensemble was fitted for the {earlier.risk_description}, but its parameters now "
            f"ask for the {own.risk_description}. Set them back, or call fit."
        )


def check_new_groups(n_new_rows: int, validated_share: float) -> None:
    needed = math.ceil(LEAST_LEVEL_ONE_ROWS / validated_share)
    if n_new_rows < needed:
        raise ValueError(
            f"Only {n_new_rows} rows of this batch are in new groups, and it needs at least "
            f"{needed}: earlier models can't be validated on groups that they have trained on. Add "
            "new groups; or leave groups out, if the ensemble is to predict these same groups."
        )
