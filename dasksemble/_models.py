"""Predict with fitted models, by a kernel where there is one and by the public call otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

from dasksemble._kernels import linear
from dasksemble._rows import numeric

Bounds = tuple[float, float] | None


def all_classes(probabilities: np.ndarray, present: np.ndarray, n_classes: int) -> np.ndarray:
    """A model's probabilities as level-one columns; for two classes, that of the second."""
    if probabilities.ndim != 2 or probabilities.shape[1] != len(present):
        raise ValueError(
            f"predict_proba gave shape {probabilities.shape} for {len(present)} classes"
        )
    if n_classes == 2:
        return probabilities[:, present == 1].sum(axis=1, dtype=float)
    full = np.zeros((len(probabilities), n_classes))
    full[:, present] = probabilities
    return full / full.sum(axis=1, keepdims=True)  # single-precision learners are slightly off


def public_prediction(model: Any, X: Any, present: np.ndarray | None, n_classes: int) -> np.ndarray:
    if present is None:
        return np.asarray(model.predict(X), dtype=float).reshape(X.shape[0])
    return all_classes(np.asarray(model.predict_proba(X)), present, n_classes)


class Models:
    """Fitted models that predict together.

    Parameters
    ----------
    present : for each classifier, the class code of each column that it predicts.
    n_classes : 0 for regression.
    bounds : the range that predictions are clipped to, if any.
    """

    def __init__(
        self,
        models: Sequence[Any],
        present: Sequence[np.ndarray | None],
        n_classes: int,
        bounds: Bounds,
    ) -> None:
        self.models, self.present, self.n_classes, self.bounds = models, present, n_classes, bounds
        thetas = [linear.affine(model) if n_classes <= 2 else None for model in models]
        self.linear = {m: theta for m, theta in enumerate(thetas) if theta is not None}
        self.thetas = np.array(list(self.linear.values()))

    def scores(self, X: Any, thetas: np.ndarray) -> np.ndarray | None:
        """Models x rows, or None if X is not for us: the public call then accepts or refuses it."""
        matrix = numeric(X) if len(thetas) else None
        if matrix is None or matrix.shape[1] != thetas.shape[1] - 1:
            return None
        with np.errstate(invalid="ignore", over="ignore"):
            scores = thetas[:, :-1] @ matrix.astype(float, copy=False).T
            scores += thetas[:, -1:]
            return scores if np.isfinite(scores.sum()) else None

    def each(self, X: Any, skip: Sequence[int] = ()) -> Iterator[tuple[int, np.ndarray]]:
        """Each model's number and predictions, in no fixed order."""
        done = set(skip)
        numbers = [] if done else list(self.linear)
        for start in range(0, len(numbers), 64):
            scores = self.scores(X, self.thetas[start : start + 64])
            for m, score in zip(numbers[start:], () if scores is None else scores, strict=False):
                done.add(m)
                yield m, special.expit(score) if self.n_classes else self._clip(score)
        for m, model in enumerate(self.models):
            if m not in done:
                # The copy is for learners that overwrite their input.
                yield (
                    m,
                    self._clip(public_prediction(model, X.copy(), self.present[m], self.n_classes)),
                )

    def _clip(self, prediction: np.ndarray) -> np.ndarray:
        if self.bounds is None:
            return prediction
        return np.where(np.isfinite(prediction), np.clip(prediction, *self.bounds), np.nan)

    def matrix(self, X: Any) -> np.ndarray:
        """Rows x models, or rows x models x classes."""
        shape = (self.n_classes,) if self.n_classes > 2 else ()
        Z = np.empty((len(self.models), X.shape[0], *shape))
        for m, prediction in self.each(X) if X.shape[0] else ():
            Z[m] = prediction
        return Z.swapaxes(0, 1)
