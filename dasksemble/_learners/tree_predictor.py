"""Decide when a tree model predicts through its kernel."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from dasksemble._core.arrays import as_matrix, take
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import DeferredRows
from dasksemble._core.types import Estimator, Features
from dasksemble._learners.inspection import Steps, apply_steps
from dasksemble._learners.kernels.packed_trees import SINGLE_ROWS, PackedTrees, side_by_side
from dasksemble._learners.kernels.protocol import TreeKernel
from dasksemble.scaling import ScaledClassifier, ScaledRegressor

_SERVING_CALLS = 3  # a model that is called this often will be called again
_NUMBA_WORK = 20_000_000  # rows x trees that the public call manages while Numba loads
_CHECKED_ROWS = 64
_LARGEST_EXACT_INTEGER = 2**24  # in single precision


class Unwrapped(NamedTuple):
    """A fitted learner as the steps before its model, that model, and what follows it."""

    front: Steps
    model: Estimator
    unscale: Callable[[np.ndarray], np.ndarray] = np.asarray


def unwrap(learner: Estimator) -> Unwrapped:
    """Reach the model in a pipeline, and behind the last step of a built-in learner."""
    front, last = [], learner
    if type(learner) is Pipeline:
        front, last = learner.steps[:-1], learner.steps[-1][1]
    if type(last) is ScaledRegressor:
        return Unwrapped(front, last.estimator, last.unscale)
    return Unwrapped(front, last.estimator if type(last) is ScaledClassifier else last)


class TreePredictor:
    """Predicts by the public call, until it has been asked for enough that packing pays."""

    _work_in_process = 0  # rows x trees asked of all models

    def __init__(self, model: Model, outcome: Outcome, kernel: TreeKernel) -> None:
        self.outcome = outcome
        self.kernel = kernel
        self.front, trees, self.unscale = unwrap(model.estimator)
        self.model = Model(trees, model.class_codes)
        self.packed: PackedTrees | None = None
        self._has_tried_packing = False
        self._calls = 0
        self._rows = 0
        self._lock = threading.Lock()

    def __call__(self, X: Features | DeferredRows) -> np.ndarray:
        # The copies are for learners that overwrite their input.
        if self.front or isinstance(X, DeferredRows):
            X = apply_steps(self.front, X.copy())
        if not self._has_tried_packing and isinstance(X, np.ndarray | pd.DataFrame):
            self._pack_if_it_pays(X)
        matrix = self._matrix_for(self.packed, X) if self.packed else None
        if self.packed and matrix is not None:
            return self.unscale(self._predict_packed(self.packed, matrix))
        return self.unscale(self.model.predict(X.copy(), self.outcome))

    def _matrix_for(self, packed: PackedTrees, X: Features) -> np.ndarray | None:
        """None for an X that is left to the public call."""
        if sparse.issparse(X) or X.shape[1:] != (self._width,):
            return None
        matrix = (packed.read or as_matrix)(X)
        if matrix is None or not _is_read_exactly(matrix):
            return None
        if packed.dtype is np.float64:
            return matrix
        # Models in single precision refuse what overflows it, and some refuse NaN.
        with np.errstate(over="ignore"):
            matrix = np.asarray(matrix, np.float32)
        is_refused = np.isinf(matrix) if self._takes_nan else ~np.isfinite(matrix)
        return None if is_refused.any() else matrix

    @cached_property
    def _width(self) -> int:
        return self.model.estimator.n_features_in_

    def _predict_packed(self, packed: PackedTrees, matrix: np.ndarray) -> np.ndarray:
        return self.outcome.from_output(packed(matrix), self.model.class_codes)

    @cached_property
    def _takes_nan(self) -> bool:
        return get_tags(self.model.estimator).input_tags.allow_nan

    def _pack_if_it_pays(self, X: Features) -> None:
        trees = self.model.estimator
        with self._lock:
            if self._has_tried_packing:
                return
            self._calls += 1
            self._rows += len(X)
            TreePredictor._work_in_process += self.kernel.n_trees(trees) * len(X)
            is_bulk = (
                self._rows >= self.kernel.rows_to_pay(trees)
                and TreePredictor._work_in_process >= _NUMBA_WORK
            )
            if is_bulk or self._calls >= _SERVING_CALLS:
                self.packed = self._pack(take(X, slice(_CHECKED_ROWS)))
                self._has_tried_packing = True

    def _pack(self, X: Features) -> PackedTrees | None:
        """Packing reads the model's internals, so the result must first match the public call."""
        expected = self.model.predict(X.copy(), self.outcome)
        with suppress(AttributeError, KeyError, IndexError, TypeError, ValueError):
            packed = self.kernel.pack(self.model.estimator)
            if packed is not None and (matrix := (packed.read or as_matrix)(X)) is not None:
                prediction = self._predict_packed(packed, matrix)
                tolerance = self.kernel.tolerance
                if np.allclose(prediction, expected, rtol=tolerance, atol=tolerance * 1e-4):
                    return packed
        return None


def _is_read_exactly(matrix: np.ndarray) -> bool:
    """LightGBM reads an array of integers in single precision, but not a frame of them."""
    if matrix.dtype.kind in "iu":
        return max(-int(matrix.min()), int(matrix.max())) <= _LARGEST_EXACT_INTEGER
    return matrix.itemsize <= 8


class FoldTrees:
    """The boosted fold models of one learner, which predict a very few rows in one call."""

    def __init__(self, folds: Sequence[TreePredictor]) -> None:
        self.folds = folds
        self.widths = [fold._width for fold in folds]

    def suits(self, n_rows: int) -> bool:
        return n_rows <= SINGLE_ROWS and all(fold.packed for fold in self.folds)

    def __call__(self, inputs: Sequence[Features]) -> list[np.ndarray]:
        """Each model's predictions for its own input."""
        are_floats = all(
            type(X) is np.ndarray and X.dtype.char in "fd" and X.shape[1:] == (width,)
            for X, width in zip(inputs, self.widths, strict=True)
        )
        if are_floats and self._packed is not None:
            first = self.folds[0]
            output = first._predict_packed(self._packed, np.concatenate(inputs, axis=1))
            step = len(self.folds)
            return [fold.unscale(output[at::step]) for at, fold in enumerate(self.folds)]
        return [fold(X) for fold, X in zip(self.folds, inputs, strict=True)]

    @cached_property
    def _packed(self) -> PackedTrees | None:
        """None unless the models differ in nothing but their trees, and take any float."""
        first = self.folds[0]
        packed = [cast(PackedTrees, fold.packed) for fold in self.folds]
        are_alike = all(
            not fold.front
            and own.dtype is np.float64
            and own.read is None
            and own.tables is None
            and own.link is packed[0].link
            and np.array_equal(
                np.asarray(fold.model.class_codes), np.asarray(first.model.class_codes)
            )
            for fold, own in zip(self.folds, packed, strict=True)
        )
        return side_by_side(packed, self.widths) if are_alike else None
