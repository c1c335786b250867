"""Apply a predictor to any X: in batches for data in memory, and lazily for Dask collections."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from dask.task_spec import Task
from sklearn import config_context, get_config

from dasksemble._core import limits
from dasksemble._core.arrays import concat, is_real_dtype, slices, take
from dasksemble._core.outcomes import Classes
from dasksemble._core.records import are_records, frame_of_records
from dasksemble._core.schema import as_features, has_columns
from dasksemble._core.threads import inside_task, limit_threads, survived_fork
from dasksemble._core.types import Data, Features, LazyCollection
from dasksemble._data.collections import chunked_by_rows, is_frame, is_lazy
from dasksemble._execution.scheduler import local_cores, run_on_threads
from dasksemble._prediction.lazy import map_rows
from dasksemble._prediction.predictor import Method, Predictor
from dasksemble._stacking.intervals import Interval

_BATCH_ROWS = 2**16
_ROWS_PER_REGION = 2**12
_BATCH_VALUES = 2**24  # rows x level-one columns, or rows x features
_THREADED_ROWS = 2**12  # fewer rows than this are not worth a second thread


def apply_predictor(predictor: Predictor, method: Method, X: Data) -> np.ndarray | LazyCollection:
    X = chunked_by_rows(X)
    if is_lazy(X):
        return _lazily(predictor, method, X)
    if are_records(X, predictor.schema):
        X = frame_of_records(X, predictor.schema, as_objects=predictor.takes_any_dtype)
    features = as_features(X)
    predictor.schema.check(features, predictor.owner)
    with limit_threads(1) if survived_fork() else nullcontext():
        if features.shape[0] > _THREADED_ROWS and (cores := local_cores()) > 1:
            return _on_threads(predictor, method, features, cores)
        return _sequentially(predictor, method, features)


@dataclass(frozen=True)
class PredictionTask:
    """Predicts a chunk on one thread, with the scikit-learn configuration of the caller's."""

    predictor: Predictor
    method: Method
    sklearn_config: dict[str, Any] = field(default_factory=get_config)

    def __call__(self, X: Features) -> np.ndarray:
        with inside_task(), limit_threads(1), config_context(**self.sklearn_config):
            return _sequentially(self.predictor, self.method, as_features(X))


def _batch_rows(predictor: Predictor) -> int:
    """With many regions, batches are larger, so that each model has enough rows for one call."""
    for_regions = min(
        _ROWS_PER_REGION * predictor.n_regions, _BATCH_VALUES // (predictor.schema.width or 1)
    )
    wanted = max(_BATCH_ROWS, for_regions)
    # The built-in learners keep the features that they have built for each fold.
    kept_features = predictor.n_fold_models * (
        (predictor.schema.width or 1) + limits.BUILT_FEATURES
    )
    most = _BATCH_VALUES // max(len(predictor.column_names), kept_features)
    return max(min(wanted, most), _THREADED_ROWS)


def _sequentially(predictor: Predictor, method: Method, X: Features) -> np.ndarray:
    n_batches = math.ceil(X.shape[0] / _batch_rows(predictor))
    if n_batches <= 1:
        return predictor(method, X)
    batches = slices(X.shape[0], n_batches)
    return concat([predictor(method, take(X, rows)) for rows in batches])


def _on_threads(predictor: Predictor, method: Method, X: Features, cores: int) -> np.ndarray:
    batches_per_core = math.ceil(X.shape[0] / (_batch_rows(predictor) * cores))
    batches = slices(X.shape[0], batches_per_core * cores)
    task = PredictionTask(predictor, method)
    graph = {key: Task(key, task, take(X, rows)) for key, rows in enumerate(batches)}
    with limit_threads(1):
        return concat(run_on_threads(graph, list(graph), cores, callbacks=[]))


def _lazily(predictor: Predictor, method: Method, X: LazyCollection) -> LazyCollection:
    schema, outcome = predictor.schema, predictor.outcome
    schema.check(X, predictor.owner)
    if schema.names is not None and has_columns(X):
        X = X[schema.names]  # so that Dask need not read the other columns
    task = PredictionTask(predictor, method)
    if method == "predict":
        no_rows = outcome.decide(np.empty((0, *outcome.shape)))
        return map_rows(X, task, no_rows.dtype, columns=None)
    if isinstance(method, Interval):
        return map_rows(X, task, float, ["lower", "upper"])
    if method == "decision_function" and outcome.width == 1:
        return map_rows(X, task, float, columns=None)
    if method == "transform_with_features":
        return _lazily_with_features(predictor, X)
    if method == "transform":
        return map_rows(X, task, float, predictor.column_names)
    return map_rows(X, task, float, list(cast(Classes, outcome).labels))


def _lazily_with_features(predictor: Predictor, X: LazyCollection) -> LazyCollection:
    names = cast(list[str], predictor.passthrough_names)
    if not is_frame(X):
        task = PredictionTask(predictor, "transform_with_features")
        columns = range(len(names) + (predictor.schema.width or 1))
        return map_rows(X, task, float if is_real_dtype(X.dtype) else object, columns)
    features = X if has_columns(X) else X.to_frame()
    predictions = map_rows(X, PredictionTask(predictor, "transform"), float, names)
    return predictions.assign(**{str(name): features[name] for name in features.columns})
