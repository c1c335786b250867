"""A kernel takes an estimator only if it knows each parameter that was changed."""

from __future__ import annotations

import inspect
from functools import cache


@cache
def _defaults_of_others(kind: type, known: str) -> list[tuple[str, object]]:
    parameters = inspect.signature(kind).parameters.values()
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    return [(each.name, each.default) for each in named if each.name not in known.split()]


def changes_only(estimator: object, known: str) -> bool:
    """Whether all parameters but the `known` ones, which spaces separate, have their defaults.

    So a parameter that a later version adds turns the kernel off only where it is used.
    """
    kind: type = type(estimator)
    for name, default in _defaults_of_others(kind, known):
        value = getattr(estimator, name, default)
        if type(value) is not type(default) or value != default:
            return False
    return True
