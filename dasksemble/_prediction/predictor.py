"""Predict with a fitted ensemble: at once for data in memory, lazily for Dask collections."""

from __future__ import annotations

import operator
import re
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import Task
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.pipeline import Pipeline

from dasksemble._core.arrays import take
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Classes, Continuous
from dasksemble._core.schema import Schema, as_features, has_columns
from dasksemble._core.threads import inside_task, limit_threads, survived_fork
from dasksemble._data.collections import by_rows, is_lazy, map_rows
from dasksemble._execution.scheduler import local_cores, run_on_threads
from dasksemble._learners.inspection import FORESTS
from dasksemble._learners.kernels.linear import linear_scores
from dasksemble._learners.predicting import ModelGroup
from dasksemble.leafwise import Leafwise
from dasksemble.metalearners import WeightedMetalearner
from dasksemble.scaling import Scaled

_BATCH_ROWS = 2**16
_THREADED_ROWS = 2**12


def plain_names(columns: Sequence[str], features: Sequence[Hashable] | None) -> list[str]:
    """Level-one names that LightGBM and XGBoost accept, and that no feature has."""
    taken = set(map(str, features or ()))
    names = []
    for column in columns:
        name = re.sub(r'[\[\]{}<>:,"]+', "_", column.removesuffix("]"))
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def metalearner_input(Z: np.ndarray, names: Sequence[str], features: Any) -> Any:
    """The models' predictions, followed by any features that are passed through."""
    if features is None:
        return Z
    if isinstance(features, pd.DataFrame | pd.Series):
        features = pd.DataFrame(features).rename(columns=str).reset_index(drop=True)
        return pd.concat([pd.DataFrame(Z, columns=list(names)), features], axis=1)
    return sparse.hstack([Z, features], "csr") if sparse.issparse(features) else np.c_[Z, features]


class Predictor:
    """A snapshot of a fitted ensemble, which a later ``fit`` does not change."""

    def __init__(self, ensemble: Any) -> None:
        state = ensemble._fitted
        self.owner = type(ensemble).__name__
        self.schema = Schema(**state["schema"])
        self.estimators, self.present = list(ensemble.estimators_), state["present"]
        self.final, self.final_present = ensemble.final_estimator_, state["final_present"]
        self.classes = getattr(ensemble, "classes_", None)
        self.n_classes = 0 if self.classes is None else len(self.classes)
        self.columns = list(ensemble.level_one_.columns)
        self.bounds, self.passthrough = state["bounds"], state["passthrough"]
        self.outcome = Continuous(self.bounds) if self.classes is None else Classes.of(self.classes)
        self.passthrough_names = state["passthrough_names"]

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_all", "_weighted")}

    def _models(self, numbers: Sequence[int]) -> ModelGroup:
        return ModelGroup(
            [Model(self.estimators[m], self.present[m]) for m in numbers], self.outcome
        )

    @cached_property
    def _all(self) -> ModelGroup:
        return self._models(range(len(self.estimators)))

    @cached_property
    def _weighted(self) -> tuple[list[int], ModelGroup, np.ndarray]:
        """The models with weight, and for regression the linear ones among them as one."""
        # With no weight at all, one model still checks the input.
        numbers = np.flatnonzero(self.final.weights_).tolist() or [0]
        models = self._models(numbers)
        if self.n_classes or self.bounds or not models.linear:
            return numbers, models, np.empty(0)
        return (
            numbers,
            models,
            self.final.weights_[numbers][None, list(models.linear)] @ models.coefficients,
        )

    def transform(self, X: Any) -> np.ndarray:
        return self._all.predict(X).reshape(X.shape[0], len(self.columns))

    def combine(self, Z: np.ndarray, X: Any) -> np.ndarray:
        """The ensemble's prediction from its models', in the form of one model's."""
        if not len(Z):
            return np.empty((0, self.n_classes) if self.n_classes > 2 else 0)
        if isinstance(self.final, Leafwise):
            Z = Z.reshape(len(Z), -1, *([self.n_classes] if self.n_classes > 2 else []))
            return self._clip(self.final.combine(Z, self.final.route(X), self.outcome))
        Z = Z.reshape(len(Z), -1)
        inputs = metalearner_input(Z, self.passthrough_names, X if self.passthrough else None)
        return self._clip(Model(self.final, self.final_present).predict(inputs, self.outcome))

    def _clip(self, prediction: np.ndarray) -> np.ndarray:
        return self.outcome.clip(prediction)

    def value(self, X: Any) -> np.ndarray:
        if not (isinstance(self.final, WeightedMetalearner) and X.shape[0]):
            return self.combine(self.transform(X), X)
        # A running sum: no rows x models matrix is formed.
        numbers, models, collapsed = self._weighted
        total, skip = self.final.intercept_, False
        if len(collapsed) and (linear := linear_scores(collapsed, X)) is not None:
            total, skip = total + linear[0], True
        for m, prediction in models.predict_each(X, skip):
            total = total + self.final.term(numbers[m], prediction)
        return self._clip(self.final.inverse_link(np.asarray(total)))

    def probabilities(self, X: Any) -> np.ndarray:
        p = self.value(X)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    def predict(self, X: Any) -> np.ndarray:
        if self.classes is None:
            return self.value(X)
        p = self.value(X)
        return self.classes[(p > 0.5).view(np.uint8) if p.ndim == 1 else p.argmax(axis=1)]

    def in_task(self, method: str, config: dict[str, Any], X: Any) -> np.ndarray:
        """`config` is the caller's scikit-learn configuration, which is local to its thread."""
        with inside_task(), limit_threads(1), config_context(**config):
            return self._in_batches(method, as_features(X), 1)

    def _in_batches(self, method: str, X: Any, cores: int) -> np.ndarray:
        def function(rows: Any) -> np.ndarray:
            return getattr(self, method)(self.schema.match_families(self.schema.conform(rows)))

        n = X.shape[0]
        batch = min(_BATCH_ROWS, max(2**24 // len(self.columns), _THREADED_ROWS))
        if n <= (_THREADED_ROWS if cores > 1 else batch):
            return function(X)
        edges = np.linspace(0, n, -(-n // (batch * cores)) * cores + 1).astype(int)
        batches = (take(X, rows) for rows in map(slice, edges, edges[1:]))
        if cores == 1:
            return np.concatenate([function(rows) for rows in batches])
        task = partial(self.in_task, method, get_config())
        graph = {i: Task(i, task, rows) for i, rows in enumerate(batches)}
        with limit_threads(1):
            parts = run_on_threads(graph, list(graph), cores, callbacks=[])
        return np.concatenate(parts)

    def __call__(self, method: str, X: Any) -> Any:
        """Apply `transform`, `predict` or `probabilities` to any X."""
        X = by_rows(X)
        if not is_lazy(X):
            X = as_features(X)
            self.schema.check(X, self.owner)
            with limit_threads(1) if survived_fork() else nullcontext():
                return self._in_batches(method, X, local_cores())
        self.schema.check(X, self.owner)
        if self.schema.names is not None and has_columns(X):
            X = X[self.schema.names]
        columns = {"transform": self.columns, "probabilities": self.classes}.get(method)
        dtype = float if self.classes is None or method != "predict" else self.classes.dtype
        return map_rows(X, partial(self.in_task, method, get_config()), dtype, columns)


def _parts(model: Any) -> Iterator[Any]:
    """A model, and those inside it that a kernel may read."""
    yield model
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from _parts(step)
    elif isinstance(model, Scaled):
        yield model.estimator


class _Snapshot:
    """The attributes of an ensemble's models. Fitting one again replaces some of them."""

    def __init__(self, ensemble: Any) -> None:
        self.objects: list[object] = []
        self.coefficients: list[bytes] = []  # these may also be edited in place
        for model in [ensemble.final_estimator_, *ensemble.estimators_]:
            for part in _parts(model):
                attributes = getattr(part, "__dict__", {})
                self.objects += [part, *attributes.values()]
                if type(part) in FORESTS:
                    self.objects += [tree.tree_ for tree in part.estimators_]
                for name in ("coef_", "intercept_", "weights_"):
                    if isinstance(values := attributes.get(name), np.ndarray):
                        self.coefficients.append(values.tobytes())

    def equals(self, other: _Snapshot) -> bool:
        return (
            len(self.objects) == len(other.objects)
            and all(map(operator.is_, self.objects, other.objects))
            and self.coefficients == other.coefficients
        )


# Kept apart from the ensembles, so that nothing compiled enters a pickle.
_predictors: weakref.WeakKeyDictionary[Any, tuple[_Snapshot, Predictor]]
_predictors = weakref.WeakKeyDictionary()


def predictor_of(ensemble: Any) -> Predictor:
    """The predictor of an earlier call, with its packed trees, unless a model has changed."""
    snapshot, known = _Snapshot(ensemble), _predictors.get(ensemble)
    if known is None or not snapshot.equals(known[0]):
        known = _predictors[ensemble] = snapshot, Predictor(ensemble)
    return known[1]
