"""Libraries of learners."""

from __future__ import annotations

from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


def default_library(classify: bool) -> list[tuple[str, Any]]:
    boosting = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    return [("boosting", boosting())]
