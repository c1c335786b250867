"""LightGBM with early stopping that needs no validation set from the caller."""

from __future__ import annotations

from typing import Any, Self

import lightgbm
import numpy as np

from dasksemble._rows import take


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
    return {
        "X": take(X, train),
        "y": y[train],
        "sample_weight": None if weight is None else np.asarray(weight)[train],
        "eval_X": (take(X, test),),
        "eval_y": (y[test],),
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
