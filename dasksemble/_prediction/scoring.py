"""R² and accuracy, summed over chunks so that they work on any input."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config

from dasksemble._core.checks import as_numbers
from dasksemble._core.rows import Rows
from dasksemble._data.census import check_values
from dasksemble._data.collections import is_lazy
from dasksemble._data.table import Table
from dasksemble._execution.scheduler import Scheduler
from dasksemble._prediction.predictor import Predictor


def _sums(
    rows: Rows, predictor: Predictor, predict: Callable[[Any], np.ndarray]
) -> tuple[float, float, float, float]:
    """The total weight and loss, then the mean of y and the scatter around it."""
    check_values(rows, predictor.classes is not None)
    weight = np.ones(len(rows)) if rows.weight is None else as_numbers(rows.weight, "sample_weight")
    if not weight.any():
        return 0, 0, 0, 0
    prediction = predict(rows.X)
    if predictor.classes is not None:
        if isinstance(prediction[0], str) != isinstance(rows.y[0], str):
            raise ValueError(
                f"y has labels such as {rows.y[0]}, but the classes are {predictor.classes}."
            )
        return weight.sum(), weight @ (prediction != rows.y), 0, 0
    y = as_numbers(rows.y, "y")
    mean = np.average(y, weights=weight)
    return weight.sum(), weight @ np.square(y - prediction), mean, weight @ np.square(y - mean)


def score(predictor: Predictor, X: Any, y: Any, sample_weight: Any) -> float:
    table = Table(X, {"y": y, "sample_weight": sample_weight}, Scheduler())
    if is_lazy(table.X):
        predictor.schema.check(table.X, predictor.owner)
    table.check_pairing(fitting=False)
    if table.memory is not None:
        sums = [_sums(table.memory, predictor, partial(predictor, "predict"))]
    else:
        sums = table.map_chunks("score", _chunk_sums, (predictor, get_config()), features=True)
    weight, loss, mean, scatter = np.array(sums, dtype=float).T
    if not weight.any():
        raise ValueError("There are no rows with weight to score.")
    if predictor.classes is not None:
        return float(1 - loss.sum() / weight.sum())
    total = scatter.sum() + weight @ np.square(mean - np.average(mean, weights=weight))
    return float(1 - loss.sum() / total) if total else float(not loss.any())


def _chunk_sums(
    rows: Rows, _number: int, shared: tuple[Predictor, dict[str, Any]]
) -> tuple[float, ...]:
    predictor, config = shared
    return _sums(rows, predictor, partial(predictor.in_task, "predict", config))
