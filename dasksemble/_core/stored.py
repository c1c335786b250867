"""The format of pickled ensembles, and the upgrade from each earlier one."""

from __future__ import annotations

from typing import Any

PICKLE_FORMAT = 2


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled ensemble, in today's format."""
    fitted = state.get("_fitted")
    if fitted is None:
        return state
    if fitted["format"] > PICKLE_FORMAT:
        raise ValueError("This ensemble was saved by a later dasksemble. Upgrade to load it.")
    if fitted["format"] == 1:
        fitted = fitted | {
            "format": 2,
            "is_built_in": state["estimators"] is None,
            "passthrough_names": list(state["level_one_"].columns),
        }
    return state | {"_fitted": fitted}
