"""Turn a raw table into numbers, for the built-in library."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dasksemble._core.arrays import as_matrix
from dasksemble._core.building.table import EncodedTable
from dasksemble._core.columns import features
from dasksemble._core.columns.kinds import FEW_LEVELS, decide
from dasksemble._core.columns.raw_table import RawTable
from dasksemble._core.columns.reading import (
    Reading,
    in_precision,
    read_dates,
    read_durations,
)
from dasksemble._core.columns.survey import survey
from dasksemble._core.schema import as_features
from dasksemble._core.stored import Stored, upgraded_encoder, with_dicts, with_pairs
from dasksemble._core.types import Features
from dasksemble._core.units import unit_weights, with_weight

__all__ = ["RelevanceScaler", "SparseScaler", "TableEncoder", "TextEncoder"]

_OUTPUTS = ("codes", "categories", "frame", "dense")
_COMMON_WORDS = 64
_SPARSE_LIMIT = 1.25
_MOST_WORDS = 50_000
_TFIDF_SCALE = 3  # rows of length 1 would suffer too much from the penalty that suits the rest
_BY_COLUMN = ("readings", "readings_", "kinds_", "levels_", "words_", "vectorizers_")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode numbers, booleans, categories, dates, durations and free text, with missing values.

    A column's kind comes from its values, never from its name, so numbers and dates may be
    written as text. A date becomes its day number, month, weekday and hour in UTC. A level that
    was not met at least twice in training counts as missing, and so does infinity. Free text
    is a category with indicators of its 64 commonest words. Sparse matrices pass through. The
    encoder never looks at y.

    Parameters
    ----------
    output : {"codes", "categories", "frame", "dense"}, default="dense"
        "codes": a matrix with NaN, and levels numbered by frequency. "categories": the same as
        a frame whose levels are categoricals. "frame": that frame, and for each free text the
        numbers of all its words, as `FeatureBuilder` takes them. "dense": standardised numbers,
        kept near their training range, with the median for NaN; indicators of NaN; and
        indicators of the 32 commonest levels of each category.
    readings : dict, default=None
        The ``readings_`` of another encoder, to use in place of deciding them. An ensemble sets
        this from all rows, so that every fold reads a column in the same way.

    Attributes
    ----------
    readings_ : dict
        For each column, a dict with its ``kind``, and where they apply its ``format``, its
        ``unit``, whether it is ``zoned`` or in ``single`` precision, and a ``note`` of what is
        dropped or read as missing.
    kinds_ : dict
        For each column: "number", "date", "duration", "category", "text" or "dropped".
    levels_, words_ : dict
        The levels of each category or text, and the words of each text; commonest first.
    """

    def __init__(
        self, output: str = "dense", readings: Mapping[Hashable, Reading] | None = None
    ) -> None:
        self.output = output
        self.readings = readings

    def fit(self, X: Features, y: ArrayLike | None = None) -> Self:
        """Learn each column's kind, levels and scale."""
        if self.output not in _OUTPUTS:
            raise ValueError(f"output must be one of {_OUTPUTS}; got {self.output!r}.")
        self.n_features_in_ = np.shape(X)[1]
        self.readings_: dict[Hashable, Reading] = {}
        self.kinds_: dict[Hashable, str] = {}
        self.levels_: dict[Hashable, pd.Index] = {}
        self.words_: dict[Hashable, list[str]] = {}
        if sparse.issparse(X):
            return self

        self.readings_ = dict(self.readings or decide([survey(X)]))
        self.kinds_ = {name: reading["kind"] for name, reading in self.readings_.items()}
        table = RawTable(self._conform(X))
        for name, column in self._columns(table, "category", "text"):
            self.levels_[name] = features.common_levels(name, column)
        for name, column in self._columns(table, "text"):
            n_words = _MOST_WORDS if self.output == "frame" else _COMMON_WORDS
            self.words_[name] = features.vocabulary(features.documents(name, column), n_words)
        if self.output == "dense" and self.readings_:
            self._fit_dense(self._numbers(table), self._codes(table))
        return self

    def _fit_dense(self, numbers: np.ndarray, codes: list[np.ndarray]) -> None:
        ranges = [features.plausible_range(column) for column in numbers.T]
        self.low_, self.high_ = np.transpose(ranges)
        clipped = pd.DataFrame(np.clip(numbers, self.low_, self.high_))
        self.median_ = clipped.median().fillna(0).to_numpy()
        spread = clipped.std().to_numpy()
        varies = spread > 1e-12 * np.abs(self.median_)
        self.scale_ = np.where(varies, spread, 1)

        is_missing = np.isnan(numbers)
        self.gaps_ = is_missing.any(axis=0) & ~is_missing.all(axis=0)
        self.indicators_ = []
        for column, levels in zip(codes, self.levels_.values(), strict=True):
            # Of two levels with none missing, the first follows from the second.
            first = 1 if len(levels) <= 2 and column.min() == 0 else 0
            self.indicators_.append(np.arange(first, min(len(levels), FEW_LEVELS)))

    def _conform(self, X: Features) -> pd.DataFrame | np.ndarray:
        """X with the training columns in their order: by name if it has them, else by position."""
        names = list(self.readings_)
        if hasattr(X, "columns"):
            X = cast(pd.DataFrame, as_features(X))  # it may be a Polars frame
            if X.columns.tolist() == names:
                return X
            absent = [name for name in names if name not in X.columns]
            if not absent:
                return X[names]
            was_fitted_on_array = names == list(range(len(names)))
            if not was_fitted_on_array:
                raise ValueError(f"X lacks the columns {absent}, which the encoder was fitted on.")
        else:
            X = cast(sparse.csr_matrix, X).toarray() if sparse.issparse(X) else np.asarray(X)
        if X.shape[1:] != (len(names),):
            raise ValueError(f"X has the shape {X.shape}, but needs {len(names)} columns.")
        return X

    def _positions(self, *kinds: str) -> list[tuple[int, Hashable]]:
        """The position and name of each column of these kinds."""
        return [(at, name) for at, (name, kind) in enumerate(self.kinds_.items()) if kind in kinds]

    def _columns(self, table: RawTable, *kinds: str) -> Iterator[tuple[Hashable, pd.Series]]:
        """The name and values of each column of these kinds."""
        return ((name, table.column(at)) for at, name in self._positions(*kinds))

    def _numbers(self, table: RawTable) -> np.ndarray:
        """All that is not a category, with NaN for what is missing."""
        has_only_plain_numbers = all(
            reading["kind"] == "number" and not reading.get("unit")
            for reading in self.readings_.values()
        )
        matrix = as_matrix(table.X) if has_only_plain_numbers else None
        needs_rounding = matrix is not None and matrix.dtype != np.float32
        if needs_rounding and any(reading.get("single") for reading in self.readings_.values()):
            matrix = None
        if matrix is None:
            parts: list[np.ndarray] = []
            for position, name in self._positions("number", "date", "duration", "text"):
                parts += self._numbers_of(table, position, name)
            # A learner needs some feature.
            matrix = np.array(parts or [np.zeros(len(table.X))], np.float64).T
        return np.where(np.isfinite(matrix), matrix, np.nan).astype(float, copy=False)

    def _numbers_of(self, table: RawTable, position: int, name: Hashable) -> Sequence[np.ndarray]:
        reading = self.readings_[name]
        if reading["kind"] == "number":
            return [in_precision(table.numbers(position, name, reading), reading)]
        column = table.column(position)
        if reading["kind"] == "duration":
            return [read_durations(name, column)]
        if reading["kind"] == "date":
            return features.date_parts(read_dates(name, column, reading))
        words = self.words_[name][:_COMMON_WORDS]
        return list(_word_indicators(name, column, words).toarray().T) if words else []

    def _word_numbers(self, table: RawTable) -> Iterator[list[np.ndarray]]:
        """For each text, a column in which each row holds an array."""
        for name, column in self._columns(table, "text"):
            if self.words_[name]:
                found = _word_indicators(name, column, self.words_[name])
                yield np.split(found.indices, found.indptr[1:-1])

    def _codes(self, table: RawTable) -> list[np.ndarray]:
        """For each column that has levels, each row's position among them, or -1."""
        return [
            table.levels(position, name, self.levels_[name])
            for position, name in self._positions("category", "text")
        ]

    def transform(self, X: Features) -> Features:
        """Encode rows that have the training columns."""
        check_is_fitted(self)
        if not self.readings_:  # it was fitted on a sparse matrix
            return sparse.csr_matrix(X, dtype=float, copy=True)
        numbers, codes, documents = self._encoded(X)
        if self.output == "dense":
            return self._dense(X, numbers, codes)
        if self.output == "codes" or not codes:
            return np.column_stack([numbers, *map(features.with_nan, codes)])
        categoricals = [
            pd.Categorical.from_codes(column, categories=range(max(len(levels), 1)))
            for column, levels in zip(codes, self.levels_.values(), strict=True)
        ]
        texts = [pd.Series(each, dtype=object) for each in documents]
        columns = [*numbers.T, *categoricals, *texts]
        return pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)})

    def _encoded(self, X: Features) -> EncodedTable:
        """The parts of the output, before they are joined."""
        table = RawTable(self._conform(X))
        texts = list(self._word_numbers(table)) if self.output == "frame" else []
        return EncodedTable(self._numbers(table), self._codes(table), texts)

    def _dense(self, X: Features, numbers: np.ndarray, codes: list[np.ndarray]) -> Features:
        is_missing = np.isnan(numbers)
        scaled = (np.clip(numbers, self.low_, self.high_) - self.median_) / self.scale_
        scaled[is_missing] = 0
        indicators = [
            column[:, None] == levels
            for column, levels in zip(codes, self.indicators_, strict=True)
        ]
        return np.column_stack([scaled, is_missing[:, self.gaps_], *indicators])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags

    def __getstate__(self) -> Stored:
        state = _with_levels_as(np.asarray, super().__getstate__())
        return with_pairs(state, *_BY_COLUMN)

    def __setstate__(self, state: Stored) -> None:
        state = _with_levels_as(partial(pd.Index, dtype=object), with_dicts(state, *_BY_COLUMN))
        super().__setstate__(upgraded_encoder(state))


def _with_levels_as(convert: Callable[[ArrayLike], ArrayLike], state: Stored) -> Stored:
    if "levels_" not in state:  # it was not fitted
        return state
    return state | {"levels_": {name: convert(each) for name, each in state["levels_"].items()}}


def _word_indicators(name: Hashable, column: pd.Series, words: list[str]) -> sparse.csr_matrix:
    counter = CountVectorizer(token_pattern=features.WORD, vocabulary=words, binary=True)
    return counter.transform(features.documents(name, column))


class SparseTableEncoder(TableEncoder):
    """A step in stored ensembles of pickle formats 2 and 3. No built-in learner has it.

    To the dense encoding it adds the TF-IDF of free text, and an indicator for each level of some
    columns. Fitted again, it is a plain `TableEncoder`.
    """

    output = "dense"

    def __init__(
        self, classify: bool = False, readings: Mapping[Hashable, Reading] | None = None
    ) -> None:
        self.classify = classify
        self.readings = readings

    def fit(self, X: Features, y: ArrayLike | None = None) -> Self:
        """Learn the dense encoding."""
        self.coded_values_: dict[int, np.ndarray] = {}
        self.vectorizers_: dict[Hashable, TfidfVectorizer] = {}
        return super().fit(X, y)

    def _dense(self, X: Features, numbers: np.ndarray, codes: list[np.ndarray]) -> Features:
        dense = super()._dense(X, numbers, codes)
        columns = [*numbers.T, *map(features.with_nan, codes)]
        wide = []
        for position, levels in self.coded_values_.items():
            level_of_row = pd.Index(levels).get_indexer(columns[position])
            wide.append(features.one_hot(level_of_row, len(levels)))
        for name, column in self._columns(RawTable(self._conform(X)), "text"):
            if name in self.vectorizers_:
                tfidf = self.vectorizers_[name].transform(features.documents(name, column))
                wide.append(_TFIDF_SCALE * tfidf)
        if not wide:
            return dense
        return sparse.hstack([sparse.csr_matrix(dense), *wide], format="csr")


class TextEncoder(TfidfVectorizer):
    """``TfidfVectorizer`` that takes a missing document as an empty one."""

    def decode(self, doc: object) -> str:
        """The document as a string."""
        return super().decode(doc) if isinstance(doc, str | bytes) else ""


class SparseScaler(TransformerMixin, BaseEstimator):
    """Bring the columns of a sparse matrix to one size, for a linear model. It stays sparse.

    Columns that are mostly filled, such as amounts beside indicators, get the dense encoding of
    `TableEncoder`. In the others a missing value is 0, and the largest size is scaled to 1. New
    values are limited to 1.25.
    """

    def fit(self, X: Features, y: ArrayLike | None = None) -> Self:
        """Learn which columns are filled, and their scales."""
        matrix = sparse.csr_matrix(X, dtype=float)
        self.n_features_in_ = matrix.shape[1]
        self.is_filled_ = (matrix != 0).getnnz(axis=0) > matrix.shape[0] / 2
        self.encoder_ = None
        if self.is_filled_.any():
            self.encoder_ = TableEncoder().fit(matrix[:, self.is_filled_].toarray())
        largest = abs(self._thin_part(matrix)).max(axis=0).toarray().ravel()
        self.scale_ = np.where(largest > 0, largest, 1)
        return self

    def transform(self, X: Features) -> sparse.csr_matrix:
        """The thin columns in their places, and after them the encoding of the filled ones."""
        check_is_fitted(self)
        matrix = sparse.csr_matrix(X, dtype=float)
        thin = self._thin_part(matrix)
        thin.data = np.clip(thin.data / self.scale_[thin.indices], -_SPARSE_LIMIT, _SPARSE_LIMIT)
        if self.encoder_ is None:
            return thin
        filled = self.encoder_.transform(matrix[:, self.is_filled_].toarray())
        return sparse.hstack([thin, sparse.csr_matrix(filled)], format="csr")

    def _thin_part(self, matrix: sparse.csr_matrix) -> sparse.csr_matrix:
        """A copy with zeros for the filled columns and for what is missing."""
        thin = matrix.copy()
        thin.data[self.is_filled_[thin.indices] | ~np.isfinite(thin.data)] = 0
        thin.eliminate_zeros()
        return thin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class RelevanceScaler(TransformerMixin, BaseEstimator):
    """Scale standardised features for a kernel, so that their variances sum to 1.

    Parameters
    ----------
    power : float, default=0.5
        Each feature is first multiplied by this power of the size of its ridge coefficient.
    classify : bool, default=False
        Whether y holds labels.
    """

    def __init__(self, power: float = 0.5, classify: bool = False) -> None:
        self.power = power
        self.classify = classify

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn ``scale_``."""
        X, y, weight = with_weight(X, y, unit_weights(sample_weight))
        target = pd.get_dummies(y, dtype=float).to_numpy() if self.classify else y
        coef = RidgeCV(np.logspace(-3, 4, 8)).fit(X, target, weight).coef_
        relevance = np.linalg.norm(np.atleast_2d(coef), axis=0) ** self.power
        total_variance = np.var(X * relevance, axis=0).sum()
        self.scale_ = relevance / (np.sqrt(total_variance) or 1)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Multiply by ``scale_``."""
        return np.asarray(X) * self.scale_
