"""R² and accuracy, summed over chunks so that they work on any input."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dasksemble._core.checks import count_faults, refuse_faults
from dasksemble._core.outcomes import Outcome
from dasksemble._core.records import are_records, frame_of_records
from dasksemble._core.rows import Rows
from dasksemble._core.types import Argument, Data, Features
from dasksemble._data.input_checks import check_pairing
from dasksemble._data.inputs import read_table
from dasksemble._data.table import MemoryTable
from dasksemble._prediction.batches import PredictionTask, apply_predictor
from dasksemble._prediction.predictor import Predictor


def score(predictor: Predictor, X: Data, y: Argument, sample_weight: Argument) -> float:
    if are_records(X, predictor.schema):
        named = [each for each in (y, sample_weight) if isinstance(each, str)]
        X = frame_of_records(X, predictor.schema, also=named)
    table = read_table(X, {"y": y, "sample_weight": sample_weight})
    if isinstance(table, MemoryTable):
        predict = partial(apply_predictor, predictor, "predict")
        by_chunk = [_sums(table.rows, predictor.outcome, predict)]
    else:
        predictor.schema.check(table.X, predictor.owner)
        table = check_pairing(table, find_target=False)
        by_chunk = table.map_chunks("score", _chunk_sums, PredictionTask(predictor, "predict"))
    sums = [each for each in by_chunk if each is not None]
    if not sums:
        raise ValueError("There are no rows with weight to score.")
    return predictor.outcome.score(np.array(sums, dtype=float))


def _chunk_sums(rows: Rows, _number: int, task: PredictionTask) -> list[float] | None:
    return _sums(rows, task.predictor.outcome, task)


def _sums(rows: Rows, outcome: Outcome, predict: Callable[[Features], Data]) -> list[float] | None:
    """The outcome's `score_sums`, or None if no row has weight."""
    rows = Rows(rows.X, rows.columns | outcome.numbers_in(rows.columns))
    refuse_faults(count_faults(rows.columns), len(rows))
    weight = rows.weight_or_ones
    if not weight.any():
        return None
    return outcome.score_sums(np.asarray(predict(rows.X)), rows.y, weight)
