"""Turn a raw table into numbers, for the built-in library."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dasksemble._core.arrays import as_matrix
from dasksemble._core.columns import parsing
from dasksemble._core.columns.kinds import FEW_LEVELS, decide
from dasksemble._core.columns.parsing import Reading
from dasksemble._core.columns.survey import survey
from dasksemble._core.stored import Stored, upgraded_encoder

__all__ = ["RelevanceScaler", "SparseTableEncoder", "TableEncoder", "TextEncoder"]

_OUTPUTS = ("codes", "categories", "dense")
_COMMON_WORDS = 64
_WORD = r"\w+"
_TFIDF_SCALE = 3  # rows of length 1 would suffer too much from the penalty that suits the rest
_WILD = 1e6  # times a column's usual spread; beside such a value, single precision loses the rest
_LARGEST = 1e150  # its square is finite

_Table: TypeAlias = pd.DataFrame | np.ndarray


def _date_parts(dates: np.ndarray) -> Iterator[np.ndarray]:
    """The day number, month, weekday and hour of each time; NaN for NaT."""
    days = dates.astype("datetime64[D]")
    epoch, day = np.datetime64(0, "D"), np.timedelta64(1, "D")
    yield (dates - epoch) / day
    yield np.where(np.isnat(dates), np.nan, dates.astype("datetime64[M]").astype(int) % 12 + 1)
    yield ((days - epoch) / day + 3) % 7  # the epoch was a Thursday
    yield (dates.astype("datetime64[m]") - days) / np.timedelta64(1, "h")


def _common_levels(name: Hashable, column: pd.Series) -> pd.Index:
    """The levels that occur at least twice, commonest first."""
    codes, text = parsing.distinct_text(name, column)
    counts = pd.Series(np.bincount(codes[codes >= 0])).groupby(parsing.tidy(text)).sum()
    common = counts[(counts > 1) & (counts.index != "")]
    return pd.Index(common.sort_values(ascending=False, kind="stable").index, dtype=object)


def _documents(name: Hashable, column: pd.Series) -> np.ndarray:
    if (given := parsing.family(column.dtype)) not in ("text", "category") and column.count():
        parsing.refuse_other_kind(name, "text", given)
    codes, text = parsing.distinct_text(name, column)
    return np.append(parsing.tidy(text), "")[codes]


def _vocabulary(documents: np.ndarray, most: int | None = None) -> list[str]:
    """The words that are in two or more documents but not in all, commonest first."""
    words = pd.Series(documents, dtype=object).str.lower().str.findall(_WORD)
    counts = words.map(set).explode().value_counts().sort_index()
    counts = counts[counts.between(2, len(documents) - 1)]
    return counts.sort_values(ascending=False, kind="stable").index[:most].tolist()


def _limits(column: np.ndarray) -> tuple[float, float]:
    """A quarter more than the column's range at each end, less any wild values in it."""
    known = np.clip(column[~np.isnan(column)], -_LARGEST, _LARGEST)
    if not len(known):
        return 0, 0
    low, high = known.min(), known.max()
    tail = min(len(known) // 100 + 1, (len(known) - 1) // 2)
    usual_low, usual_high = np.partition(known, [tail, -1 - tail])[[tail, -1 - tail]]
    if reach := _WILD * (usual_high - usual_low):
        low, high = max(low, usual_low - reach), min(high, usual_high + reach)
    margin = (high - low) / 4
    return low - margin, high + margin


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode numbers, booleans, categories, dates, durations and free text, with missing values.

    A column's kind comes from its values, never from its name, so numbers and dates may be
    written as text. A date becomes its day number, month, weekday and hour in UTC. A level that
    was not met at least twice in training counts as missing, and so does infinity. Free text
    is a category with indicators of its 64 commonest words. Sparse matrices pass through. The
    encoder never looks at y.

    Parameters
    ----------
    output : {"codes", "categories", "dense"}, default="dense"
        "codes": a matrix with NaN, and levels numbered by frequency. "categories": the same as
        a frame whose levels are categoricals. "dense": standardised numbers, kept near their
        training range, with the median for NaN; indicators of NaN; and indicators of the 32
        commonest levels of each category.
    readings : dict, default=None
        The ``readings_`` of another encoder, to use in place of deciding them. An ensemble sets
        this from all rows, so that every fold reads a column in the same way.

    Attributes
    ----------
    readings_ : dict
        For each column, a dict with its ``kind``, and where they apply its ``format``, its
        ``unit``, whether it is ``zoned``, and a ``note`` of what is dropped or read as missing.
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, levels and scale."""
        if self.output not in _OUTPUTS:
            raise ValueError(f"output must be one of {_OUTPUTS}; got {self.output!r}.")
        self.n_features_in_ = np.shape(X)[1]
        self.readings_: dict[Hashable, Reading] = {}
        if not sparse.issparse(X):
            self.readings_ = dict(self.readings or decide([survey(X)]))
            X = self._conform(X)
        self.kinds_ = {name: reading["kind"] for name, reading in self.readings_.items()}
        self.levels_ = {
            name: _common_levels(name, column)
            for name, column in self._columns(X, "category", "text")
        }
        self.words_ = {
            name: _vocabulary(_documents(name, column), _COMMON_WORDS)
            for name, column in self._columns(X, "text")
        }
        if self.output == "dense" and self.readings_:
            self._fit_dense(self._numbers(X), self._codes(X), y)
        return self

    def _fit_dense(self, numbers: np.ndarray, codes: list[np.ndarray], y: Any) -> None:
        self.low_, self.high_ = np.transpose([_limits(column) for column in numbers.T])
        clipped = pd.DataFrame(np.clip(numbers, self.low_, self.high_))
        self.median_ = clipped.median().fillna(0).to_numpy()
        spread = clipped.std().to_numpy()
        self.scale_ = np.where(spread > 1e-12 * np.abs(self.median_), spread, 1)
        missing = np.isnan(numbers)
        self.gaps_ = missing.any(axis=0) & ~missing.all(axis=0)
        self.indicators_ = []
        for own, levels in zip(codes, self.levels_.values(), strict=True):
            # Where the first level follows from the rest, it needs no indicator.
            is_implied = len(levels) <= 2 and own.min() == 0
            self.indicators_.append(np.arange(int(is_implied), min(len(levels), FEW_LEVELS)))

    def _conform(self, X: Any) -> _Table:
        """X with the training columns in their order: by name if it has them, else by position."""
        names = list(self.readings_)
        if hasattr(X, "columns"):
            X = X if isinstance(X, pd.DataFrame) else X.to_pandas()
            if list(X.columns) == names:
                return X
            absent = [name for name in names if name not in X.columns]
            if not absent:
                return X[names]
            if names != list(range(len(names))):
                raise ValueError(f"X lacks the columns {absent}, which the encoder was fitted on.")
        else:
            X = X.toarray() if sparse.issparse(X) else np.asarray(X)
        if X.shape[1:] != (len(names),):
            raise ValueError(f"X has the shape {X.shape}, but needs {len(names)} columns.")
        return X

    def _columns(self, X: _Table, *kinds: str) -> Iterator[tuple[Hashable, pd.Series]]:
        """The name and values of each column of these kinds."""
        for i, (name, kind) in enumerate(self.kinds_.items()):
            if kind in kinds:
                yield name, X.iloc[:, i] if isinstance(X, pd.DataFrame) else pd.Series(X[:, i])

    def _numbers(self, X: _Table) -> np.ndarray:
        """All that is not a category, with NaN for what is missing."""
        is_plain = all(r["kind"] == "number" and not r.get("unit") for r in self.readings_.values())
        matrix = as_matrix(X) if is_plain else None
        if matrix is None:
            columns = [
                part
                for name, column in self._columns(X, "number", "date", "duration", "text")
                for part in self._parts(name, column)
            ]
            matrix = np.column_stack(columns or [np.zeros(len(X))])
        return np.where(np.isfinite(matrix), matrix, np.nan).astype(float, copy=False)

    def _parts(self, name: Hashable, column: pd.Series) -> Iterator[np.ndarray]:
        reading = self.readings_[name]
        if reading["kind"] == "number":
            yield parsing.read_numbers(name, column, reading)
        elif reading["kind"] == "duration":
            yield parsing.read_durations(name, column)
        elif reading["kind"] == "date":
            yield from _date_parts(parsing.read_dates(name, column, reading))
        elif words := self.words_[name]:
            counter = CountVectorizer(token_pattern=_WORD, vocabulary=words, binary=True)
            yield counter.transform(_documents(name, column)).toarray()

    def _codes(self, X: _Table) -> list[np.ndarray]:
        return [
            parsing.read_levels(name, column, self.levels_[name])
            for name, column in self._columns(X, "category", "text")
        ]

    def transform(self, X: Any) -> Any:
        """Encode rows that have the training columns."""
        check_is_fitted(self)
        if not self.readings_:  # it was fitted on a sparse matrix
            return sparse.csr_matrix(X, dtype=float, copy=True)
        X = self._conform(X)
        numbers, codes = self._numbers(X), self._codes(X)
        if self.output == "dense":
            return self._dense(X, numbers, codes)
        if self.output == "codes" or not codes:
            return np.column_stack([numbers, *(np.where(own < 0, np.nan, own) for own in codes)])
        categoricals = [
            pd.Categorical.from_codes(own, range(max(len(levels), 1)))
            for own, levels in zip(codes, self.levels_.values(), strict=True)
        ]
        columns = [*numbers.T, *categoricals]
        return pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)})

    def _dense(self, X: _Table, numbers: np.ndarray, codes: list[np.ndarray]) -> Any:
        missing = np.isnan(numbers)
        scaled = (np.clip(numbers, self.low_, self.high_) - self.median_) / self.scale_
        scaled[missing] = 0
        pairs = zip(codes, self.indicators_, strict=True)
        indicators = [own[:, None] == shown for own, shown in pairs]
        return np.column_stack([scaled, missing[:, self.gaps_], *indicators])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags

    def __setstate__(self, state: Stored) -> None:
        super().__setstate__(upgraded_encoder(state))


def _levels_matter(codes: np.ndarray, y: np.ndarray, classify: bool) -> bool:
    """Whether neighbouring levels differ in their mean y by more than noise explains.

    They do for the codes of shops or towns, and don't for a quantity whose effect is smooth.
    """
    known = codes >= 0
    level = np.unique(codes[known], return_inverse=True)[1]
    counts = np.bincount(level)
    if len(counts) <= FEW_LEVELS or counts.mean() < 1.5:
        return False
    if classify:  # the three commonest classes stand for all
        classes = pd.factorize(y, sort=True)[0]
        targets = [1.0 * (classes == k) for k in np.argsort(-np.bincount(classes))[:3]]
    else:
        targets = [y - np.mean(y)]
    between = within = 0.0
    for target in targets:
        means = np.bincount(level, target[known]) / counts
        between += np.mean(np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1]))
        within += np.sum((target[known] - means[level]) ** 2) / (len(level) - len(counts))
    standard_error = np.sqrt(3 / len(counts))  # of between / within, if levels are all alike
    return bool(between > within * (1 + 4 * standard_error))


def _one_hot(codes: np.ndarray, size: int) -> sparse.csr_matrix:
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), (len(codes), size))


class SparseTableEncoder(TableEncoder):
    """The dense encoding, and beside it the many columns that only a linear model can use.

    Those are the TF-IDF of all words of free text, and an indicator for each level of a category
    or whole number that has more than 32, if y differs between them. With any such columns the
    result is a sparse matrix. Unlike `TableEncoder`, this encoder looks at y.

    Parameters
    ----------
    classify : bool, default=False
        Whether y holds labels.
    readings : dict, default=None
        As in `TableEncoder`.
    """

    output = "dense"

    def __init__(
        self, classify: bool = False, readings: Mapping[Hashable, Reading] | None = None
    ) -> None:
        self.classify = classify
        self.readings = readings

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the dense encoding, the levels that matter, and the words."""
        super().fit(X, y)
        self.vectorizers_ = {}
        for name, column in self._columns(self._conform(X), "text") if self.words_ else ():
            documents = _documents(name, column)
            if words := _vocabulary(documents):
                vectorizer = TfidfVectorizer(token_pattern=_WORD, vocabulary=words)
                self.vectorizers_[name] = vectorizer.fit(documents)
        return self

    def _fit_dense(self, numbers: np.ndarray, codes: list[np.ndarray], y: Any) -> None:
        super()._fit_dense(numbers, codes, y)
        self.coded_values_: dict[int, np.ndarray] = {}
        for i, column in enumerate(self._as_values(numbers, codes)):
            if not (column % 1 > 0).any():
                own, values = pd.factorize(column, sort=True)
                if _levels_matter(own, np.asarray(y), self.classify):
                    self.coded_values_[i] = values

    @staticmethod
    def _as_values(numbers: np.ndarray, codes: list[np.ndarray]) -> list[np.ndarray]:
        return [*numbers.T, *(np.where(own < 0, np.nan, own) for own in codes)]

    def _dense(self, X: _Table, numbers: np.ndarray, codes: list[np.ndarray]) -> Any:
        dense, columns = super()._dense(X, numbers, codes), self._as_values(numbers, codes)
        wide = [
            _one_hot(pd.Index(values).get_indexer(columns[i]), len(values))
            for i, values in self.coded_values_.items()
        ]
        wide += [
            _TFIDF_SCALE * self.vectorizers_[name].transform(_documents(name, column))
            for name, column in self._columns(X, "text")
            if name in self.vectorizers_
        ]
        return sparse.hstack([sparse.csr_matrix(dense), *wide], "csr") if wide else dense


class TextEncoder(TfidfVectorizer):
    """``TfidfVectorizer`` that takes a missing document as an empty one."""

    def decode(self, doc: Any) -> str:
        """The document as a string."""
        return super().decode(doc) if isinstance(doc, str | bytes) else ""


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

    def fit(self, X: Any, y: Any) -> Self:
        """Learn ``scale_``."""
        X = np.asarray(X)
        target = pd.get_dummies(y, dtype=float).to_numpy() if self.classify else y
        coef = RidgeCV(np.logspace(-3, 4, 8)).fit(X, target).coef_
        scale = np.linalg.norm(np.atleast_2d(coef), axis=0) ** self.power
        self.scale_ = scale / (np.sqrt(np.var(X * scale, axis=0).sum()) or 1)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Multiply by ``scale_``."""
        return np.asarray(X) * self.scale_
