"""LightGBM with early stopping that needs no validation set from the caller."""

from __future__ import annotations

from typing import Any, Self

import lightgbm
import numpy as np
from sklearn.utils.validation import has_fit_parameter

from dasksemble._core.arrays import take


def _fit_arguments(model: Any, X: Any, y: Any, weight: Any, classify: bool) -> dict[str, Any]:
    """Hold out a tenth of the rows, or 10,000 if that is fewer, with each class's share."""
    y = np.asarray(y)
    order = np.random.default_rng(model.random_state).permutation(len(y))
    if classify:
        order = order[np.argsort(y[order], kind="stable")]
        order = np.delete(order, np.unique(y[order], return_index=True)[1])  # one of each trains
    held = np.zeros(len(y), dtype=bool)
    held[order[:: max(10, len(y) // 10_000)]] = True
    train, test = np.flatnonzero(~held), np.flatnonzero(held)
    held_X = take(X, test)
    if has_fit_parameter(lightgbm.LGBMModel(), "eval_X"):
        # From 4.7. Unlike eval_set, it leaves the labels for the caller to encode.
        codes = np.unique(y, return_inverse=True)[1] if classify else y
        held_out: dict[str, Any] = {"eval_X": (held_X,), "eval_y": (codes[test],)}
    else:
        held_out = {"eval_set": [(held_X, y[test])]}
    return {
        "X": take(X, train),
        "y": y[train],
        "sample_weight": None if weight is None else np.asarray(weight)[train],
        **held_out,
        "eval_sample_weight": None if weight is None else [np.asarray(weight)[test]],
        "callbacks": [lightgbm.early_stopping(50, verbose=False)],
    }


class EarlyStoppingRegressor(lightgbm.LGBMRegressor):
    """``LGBMRegressor`` that stops 50 rounds after its best loss on rows that it holds out."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Fit up to ``n_estimators`` trees."""
        super().fit(**_fit_arguments(self, X, y, sample_weight, False))
        return self


class EarlyStoppingClassifier(lightgbm.LGBMClassifier):
    """``LGBMClassifier`` that stops 50 rounds after its best loss on rows that it holds out."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Fit up to ``n_estimators`` trees per class."""
        super().fit(**_fit_arguments(self, X, y, sample_weight, True))
        return self
