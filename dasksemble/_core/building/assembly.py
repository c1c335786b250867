"""Compute the features that `FeatureBuilder`s have learned, for one row or for many.

Unless a docstring says otherwise, arrays here are features x rows.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from dasksemble._core.building.amounts import Arithmetic, scaled
from dasksemble._core.building.lookups import Curves, Positions, Tables
from dasksemble._core.building.table import EncodedTable, split_pair_keys
from dasksemble._core.building.targets import score_words
from dasksemble._core.types import Estimator

# The parts of a builder's features, in order, each with the name of its set.
_SET_OF_PART = {
    "number": "number",
    "code": "code",
    "count": "count",
    "mean": "mean",
    "words": "words",
    "arithmetic": "cross",
    "crossed_mean": "cross",
    "relevant": "relevant",
}

_CACHED_VALUES = 2**18  # arithmetic in double precision is done on this many at a time
_LEAST_ROWS = 64

type Parts = dict[str, np.ndarray]


class Assembly:
    """Fitted builders, arranged so that each operation covers all their columns at once.

    For one row, the time lies in the number of NumPy calls. So the builders of all folds, which
    read the same table, take hardly longer than one.

    Attributes
    ----------
    spans : for each builder, where its features lie among those of all.
    places : for each part, where its features lie.
    """

    def __init__(self, builders: Sequence[Estimator]) -> None:
        self.centres = np.array([each.centre_ for each in builders])[:, :, None]
        self.scales = np.array([each.scale_ for each in builders])[:, :, None]
        self.word_models = [each.word_models_ for each in builders]
        self._prepare_lookups(builders)

        crossed = [
            (number, pair)
            for number, builder in enumerate(builders)
            for pair in combinations(builder.amounts_, 2)
        ]
        owners = np.array([number for number, _ in crossed], np.intp)
        pairs = np.array([pair for _, pair in crossed], np.intp).reshape(-1, 2).T
        self.arithmetic = Arithmetic(pairs, self.centres[owners, pairs], self.scales[owners, pairs])

        self.spans: list[slice] = []
        sources: list[int] = []  # of the relevant features
        places: dict[str, list[int]] = {part: [] for part in _SET_OF_PART}
        for builder in builders:
            start = end = self.spans[-1].stop if self.spans else 0
            own = {}
            for part, width in _widths(builder).items():
                own[part] = range(end, end + width)
                end += width
                places[part] += own[part]
            self.spans.append(slice(start, end))
            main = [*own["number"], *own["mean"], *own["words"]]
            sources += [main[at] for at in builder.curves_]
        self.places = {part: np.array(each, np.intp) for part, each in places.items()}
        self.sources = np.array(sources, np.intp)
        self.curves = Curves([curve for each in builders for curve in each.curves_.values()])

    def _prepare_lookups(self, builders: Sequence[Estimator]) -> None:
        """Each column that has levels gets a row of codes. After those, each pair gets one."""
        self.with_levels: list[int] = []
        levels: list[np.ndarray] = []
        pairs: list[tuple[int, int]] = []
        keys = []
        code, count, mean, crossed_mean = [], [], [], []
        n_with_levels = sum(len(each.levels_) for each in builders)
        for builder in builders:
            row = {at: row for row, at in enumerate(builder.levels_, start=len(levels))}
            self.with_levels += builder.levels_
            levels += builder.levels_.values()
            for at in builder.categories_:
                code.append((row[at], np.append(np.arange(len(builder.levels_[at])), np.nan)))
            count += [(row[at], np.log(each)) for at, each in builder.counts_.items()]
            mean += [(row[at], each) for at, each in builder.level_means_.items()]
            crossed_mean += [(row[at], each) for at, each in builder.value_means_.items()]
            for (first, second), (own_keys, means) in builder.pairs_.items():
                crossed_mean.append((n_with_levels + len(pairs), means))
                pairs.append((row[first], row[second]))
                keys.append(own_keys)

        self.key_base = 1 + max(map(len, levels), default=0)
        self.levels = Positions(levels)
        self.first, self.second = np.array(pairs, np.intp).reshape(-1, 2).T
        self.pairs = Positions([self._pair_keys(*split_pair_keys(each)) for each in keys])
        self.code, self.count, self.mean, self.crossed_mean = map(
            Tables, [code, count, mean, crossed_mean]
        )

    def _pair_keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Small enough to be exact as floats. A position of -1 gives no known pair's key."""
        return first * self.key_base + second

    def __call__(self, table: EncodedTable) -> list[np.ndarray]:
        """For each builder, rows x features of new rows."""
        codes = self.levels(np.array(table.columns, dtype=float)[self.with_levels])
        pair_codes = self.pairs(self._pair_keys(codes[self.first], codes[self.second]))
        from_y = {
            "mean": self.mean(codes),
            "crossed_mean": self.crossed_mean(np.concatenate([codes, pair_codes])),
        }
        if table.texts:
            scores = [
                score_words(documents, model).T
                for models in self.word_models
                for documents, model in zip(table.texts, models, strict=True)
            ]
            from_y["words"] = np.concatenate(scores)
        return self.completed(table, codes, from_y)

    def completed(self, table: EncodedTable, codes: np.ndarray, from_y: Parts) -> list[np.ndarray]:
        """The same, given the parts that are made from y, which training rows get another way."""
        n_rows = len(table.numbers)
        matrix = np.empty((self.spans[-1].stop, n_rows), np.float32)
        looked_up = from_y | {"code": self.code(codes), "count": self.count(codes)}
        for part, values in looked_up.items():
            matrix[self.places[part]] = values
        step = max(_CACHED_VALUES // len(matrix), _LEAST_ROWS)
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            numbers = table.numbers[rows].T
            by_builder = scaled(numbers, self.centres, self.scales)
            matrix[self.places["number"], rows] = by_builder.reshape(-1, numbers.shape[1])
            matrix[self.places["arithmetic"], rows] = self.arithmetic(numbers)
        matrix[self.places["relevant"]] = self.curves(matrix[self.sources])
        return [matrix[span].T for span in self.spans]


def feature_names(builder: Estimator) -> list[str]:
    """Each is the name of its set, and its number there."""
    sizes: Counter[str] = Counter()
    for part, width in _widths(builder).items():
        sizes[_SET_OF_PART[part]] += width
    return [f"{name}_{number}" for name, size in sizes.items() for number in range(size)]


def _widths(builder: Estimator) -> dict[str, int]:
    """The number of features in each part."""

    def total_width(tables: Iterable[np.ndarray]) -> int:
        return sum(table.shape[1] for table in tables)

    by_pair = [means for _, means in builder.pairs_.values()]
    return {
        "number": len(builder.centre_),
        "code": len(builder.categories_),
        "count": len(builder.counts_),
        "mean": total_width(builder.level_means_.values()),
        "words": total_width(model["coefficients"] for model in builder.word_models_),
        "arithmetic": Arithmetic.RESULTS * math.comb(len(builder.amounts_), 2),
        "crossed_mean": total_width([*builder.value_means_.values(), *by_pair]),
        "relevant": len(builder.curves_),
    }
