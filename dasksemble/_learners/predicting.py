"""Predict with fitted models, by a kernel where there is one and by the public call otherwise."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from dasksemble._core.arrays import as_matrix, take
from dasksemble._core.rows import DeferredRows
from dasksemble._learners.inspect import apply_steps
from dasksemble._learners.kernels import linear, trees
from dasksemble.scaling import ScaledClassifier, ScaledRegressor

Bounds = tuple[float, float] | None

_SERVING_CALLS = 3  # a model that is called this often will be called again
_NUMBA_WORK = 5_000_000  # rows x trees that the public call manages while Numba loads


def clipped(prediction: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Within the bounds, if there are any. Infinity still shows as a fault."""
    if bounds is None:
        return prediction
    return np.where(np.isfinite(prediction), np.clip(prediction, *bounds), np.nan)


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


class _Model:
    """One model. Trees are packed once they have been asked for enough predictions to pay."""

    work = 0  # rows x trees asked of all models in this process

    def __init__(self, model: Any, present: np.ndarray | None, n_classes: int) -> None:
        self.model, self.present, self.n_classes = model, present, n_classes
        self.front: list[tuple[str, Any]] = []
        self.unscale: Callable[[np.ndarray], np.ndarray] = np.asarray
        front, last = [], model
        if type(model) is Pipeline:
            front, last = model.steps[:-1], model.steps[-1][1]
        core = last.estimator if type(last) in (ScaledRegressor, ScaledClassifier) else last
        if trees.count(core):
            self.front, self.model = front, core
            if type(last) is ScaledRegressor:
                self.unscale = last.unscale
        self.trees, self.calls, self.rows = trees.count(self.model), 0, 0
        self.packed: trees.Packed | None = None
        self._lock = threading.Lock()

    def __call__(self, X: Any) -> np.ndarray:
        # The copies are for learners that overwrite their input.
        if self.front:
            X = apply_steps(self.front, X.copy())
        elif isinstance(X, DeferredRows):
            X = X.copy()
        matrix = as_matrix(X) if self.trees else None
        if matrix is not None and self._is_packed(X, matrix) and self._is_plain(matrix):
            return self.unscale(self._from_packed(matrix))
        return self.unscale(public_prediction(self.model, X.copy(), self.present, self.n_classes))

    def _from_packed(self, matrix: np.ndarray) -> np.ndarray:
        assert self.packed is not None
        raw = self.packed(matrix)
        return raw if self.present is None else all_classes(raw, self.present, self.n_classes)

    def _is_plain(self, matrix: np.ndarray) -> bool:
        """Whether X has the right width, and no value that the model would round or refuse."""
        if matrix.shape[1] != self.model.n_features_in_ or matrix.itemsize > 8:
            return False
        # LightGBM reads an array of integers in single precision, but not a frame of them.
        if matrix.dtype.kind in "iu" and not -(2**24) <= matrix.min() <= matrix.max() <= 2**24:
            return False
        assert self.packed is not None
        if self.packed.dtype is np.float64:
            return True
        low, high = np.fmin.reduce(matrix, None), np.fmax.reduce(matrix, None)
        return bool(-3e38 < low <= high < 3e38) and (self._takes_nan or not np.isnan(matrix).any())

    def _is_packed(self, X: Any, matrix: np.ndarray) -> bool:
        with self._lock:
            if self.packed is None and self.trees:
                self.calls, self.rows = self.calls + 1, self.rows + len(matrix)
                _Model.work += self.trees * len(matrix)
                bulk = self.rows >= trees.rows_to_pay(self.model) and _Model.work >= _NUMBA_WORK
                if bulk or self.calls >= _SERVING_CALLS:
                    self._pack(take(X, slice(64)), matrix[:64])
        return self.packed is not None

    def _pack(self, X: Any, matrix: np.ndarray) -> None:
        """Packing reads the model's internals, so the result must first match the public call."""
        expected = public_prediction(self.model, X.copy(), self.present, self.n_classes)
        self._takes_nan = get_tags(self.model).input_tags.allow_nan
        try:
            self.packed = trees.pack(self.model)
            if self.packed and not np.allclose(self._from_packed(matrix), expected, 1e-10, 1e-14):
                self.packed = None
        except (AttributeError, KeyError, IndexError, TypeError, ValueError):
            self.packed = None
        if self.packed is None:
            self.trees = 0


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
        self.n_classes, self.bounds = n_classes, bounds
        self.models = [_Model(*pair, n_classes) for pair in zip(models, present, strict=True)]
        thetas = [linear.affine(model) if n_classes <= 2 else None for model in models]
        self.linear = {m: theta for m, theta in enumerate(thetas) if theta is not None}
        self.thetas = np.array(list(self.linear.values()))

    def scores(self, X: Any, thetas: np.ndarray) -> np.ndarray | None:
        """Models x rows, or None if X is not for us: the public call then accepts or refuses it."""
        if not len(thetas) or X.shape[1:] != (thetas.shape[1] - 1,):
            return None
        scores, start = np.empty((len(thetas), X.shape[0])), 0
        with np.errstate(invalid="ignore", over="ignore"):
            for matrix in X.batches() if isinstance(X, DeferredRows) else [as_matrix(X)]:
                if matrix is None:
                    return None
                out = scores[:, start : (start := start + len(matrix))]
                np.matmul(thetas[:, :-1], matrix.astype(float, copy=False).T, out=out)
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
                yield m, special.expit(score) if self.n_classes else clipped(score, self.bounds)
        for m, model in enumerate(self.models):
            if m not in done:
                yield m, clipped(model(X), self.bounds)

    def matrix(self, X: Any) -> np.ndarray:
        """Rows x models, or rows x models x classes."""
        shape = (self.n_classes,) if self.n_classes > 2 else ()
        Z = np.empty((len(self.models), X.shape[0], *shape))
        for m, prediction in self.each(X) if X.shape[0] else ():
            Z[m] = prediction
        return Z.swapaxes(0, 1)
