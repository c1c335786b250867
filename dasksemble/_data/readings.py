"""A pass over raw columns, so that the encoders of all folds and subsets read them alike."""

from collections.abc import Hashable, Mapping

from dasksemble._core.columns.kinds import decide
from dasksemble._core.columns.reading import Reading
from dasksemble._core.columns.survey import Surveys, survey
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema
from dasksemble._data.table import Table


def decide_readings(
    table: Table, schema: Schema, settled: Mapping[Hashable, Reading]
) -> dict[Hashable, Reading]:
    """How each column is to be read: as is `settled`, or else as all rows suggest."""
    if schema.is_sparse or table.X.ndim != 2:
        return {}
    return decide(table.map_chunks("survey", _survey_chunk, None), settled)


def _survey_chunk(rows: Rows, _number: int, _shared: None) -> Surveys:
    return survey(rows.X)
