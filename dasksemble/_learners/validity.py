"""Refuse learners and metalearners that can't work, before any of them is fitted."""

import numpy as np
from sklearn.utils import get_tags

from dasksemble._core.checks import is_option, require
from dasksemble._core.outcomes import Outcome
from dasksemble._core.types import Estimator
from dasksemble._learners.fitting import check_can_fit
from dasksemble.metalearners import NAMED_METALEARNERS, LinearClassifier, WeightedMetalearner


def check_is_estimator(estimator: Estimator, role: str, outcome_type: type[Outcome]) -> None:
    """Refuse anything but an estimator for this kind of y. `role` names it in the error."""
    if isinstance(estimator, type):
        raise TypeError(f"{role} is a class. Pass an instance: {estimator.__name__}().")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise TypeError(
            f"{role} is not a scikit-learn estimator: {estimator!r} needs fit and get_params. "
            "Pass an estimator, a list of them, or (name, estimator) pairs."
        )
    wanted, methods = outcome_type.estimator_type, outcome_type.learner_methods
    (other,) = {"regressor", "classifier"} - {wanted}
    has_tags = hasattr(estimator, "__sklearn_tags__")
    is_other = has_tags and get_tags(estimator).estimator_type == other
    if is_other or not any(hasattr(estimator, method) for method in methods):
        raise ValueError(
            f"{role} is not a {wanted} with {' or '.join(methods)}. Replace it, or use the "
            f"ensemble's {other.capitalize()} class."
        )


def check_final_estimator(
    final: str | Estimator, outcome_type: type[Outcome], passthrough: bool
) -> None:
    """Check the parameter, as far as that can be done without the data."""
    if final is None or isinstance(final, str):
        names = list(NAMED_METALEARNERS[outcome_type.estimator_type])
        require(final in names, "final_estimator", final, f"an estimator or one of {names}")
    else:
        check_is_estimator(final, "final_estimator", outcome_type)
    is_default = is_option(final, "nonnegative")
    if passthrough and isinstance(final, str | WeightedMetalearner) and not is_default:
        raise ValueError(
            "passthrough=True hands the features to the metalearner, and this one only weighs "
            "models. Pass a scikit-learn estimator as final_estimator, or leave the default."
        )


def check_can_stack(
    final: str | Estimator, outcome: Outcome, n_models: int, is_weighted: bool
) -> None:
    """Refuse a metalearner that can't work with this level one."""
    if isinstance(final, str):
        NAMED_METALEARNERS[outcome.estimator_type][final]().check_problem(outcome, n_models)
    else:
        if isinstance(final, WeightedMetalearner):
            final.check_problem(outcome, n_models)
        check_can_fit("final_estimator", final, outcome, is_weighted)


def check_keeps_classes(
    final: str | Estimator, is_lost: np.ndarray, outcome: Outcome, passthrough: bool = False
) -> None:
    """Refuse a metalearner that can't predict the known classes that the latest batch lacks."""
    has_coefficients_by_class = is_option(final, "linear") or isinstance(final, LinearClassifier)
    only_weighs = isinstance(final, str | WeightedMetalearner) and not has_coefficients_by_class
    if is_lost.any() and (passthrough or not only_weighs):
        raise ValueError(
            f"The batch lacks the classes {outcome.as_given(np.flatnonzero(is_lost))}, which this "
            "metalearner would then never predict. Add rows of them, or use the default "
            "final_estimator and no passthrough."
        )
