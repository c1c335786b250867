"""Build the features of the built-in learners from an encoded table and y."""

from collections.abc import Sequence
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dasksemble._core.building.amounts import centres_and_scales, scaled
from dasksemble._core.building.assembly import Assembly, feature_names
from dasksemble._core.building.screening import shares_of_gain, standard_curve
from dasksemble._core.building.table import EncodedTable, by_frequency, pair_keys
from dasksemble._core.building.targets import Targets, level_means, word_scores
from dasksemble._core.columns.features import has_many_repeated_levels, levels_matter
from dasksemble._core.columns.kinds import FEW_LEVELS
from dasksemble._core.stored import Stored, with_dicts, with_pairs
from dasksemble._core.types import Features

__all__ = ["FeatureBuilder"]

_TARGETS_FOR_WORDS = 50  # with more classes than these, the commonest stand for all
_TARGETS_FOR_LEVELS = 6
_TARGETS_FOR_PAIRS = 3
_ROWS_PER_VALUE = 5  # a number whose values recur this often also counts as a category
_MOST_PAIRS_PER_ROW = 0.7  # with more distinct pairs of levels, too few of them recur
_LEAST_OWN_SHARE = 0.3  # of a column's gain; with less, its values are codes and not amounts


class FeatureBuilder(TransformerMixin, BaseEstimator):
    """Add sets of features to the output of ``TableEncoder("frame")``.

    The result is a frame in single precision. Its columns are named by set, as in ``mean_0``:

    ============  ============================================================================
    ``number``    The numbers, centred and scaled
    ``code``      The levels of each category, numbered by frequency. A whole number with over
                  32 values is a category too, if y jumps between neighbouring ones.
    ``count``     How common the level is, for each category with over 32
    ``mean``      The shrunk mean of y by level, for each category
    ``words``     A ridge regression's score of the words of each text
    ``cross``     For the most useful columns: sums, differences, products and ratios of pairs
                  of numbers; and the mean of y by value and by pair of values
    ``relevant``  The most useful of ``number``, ``mean`` and ``words``, standardised and then
                  scaled by the fourth root of their use
    ============  ============================================================================

    As with scikit-learn's ``TargetEncoder``, ``fit_transform`` cross-fits all that is made from
    y, and so differs from ``fit`` and then ``transform``. Ten or more groups stay whole.

    Parameters
    ----------
    classify : bool, default=False
        Whether y holds labels.
    n_crossed : int, default=7
        The columns that ``cross`` is made from.
    n_relevant : int, default=128
        The most columns in ``relevant``.
    random_state : int, default=None
    """

    def __init__(
        self,
        classify: bool = False,
        n_crossed: int = 7,
        n_relevant: int = 128,
        random_state: int | None = None,
    ) -> None:
        self.classify = classify
        self.n_crossed = n_crossed
        self.n_relevant = n_relevant
        self.random_state = random_state

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: np.ndarray | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the means of y, and which columns are useful."""
        self.fit_transform(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: np.ndarray | None = None,
        groups: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Fit, and give the training rows features that have not seen their own y."""
        table = EncodedTable.of(X)
        n_targets = _TARGETS_FOR_WORDS if table.texts else _TARGETS_FOR_LEVELS
        targets = Targets.of(
            np.asarray(y), sample_weight, self.classify, n_targets, self.random_state, groups
        )
        self.n_features_in_ = X.shape[1]
        self.centre_, self.scale_ = centres_and_scales(table.numbers)

        # The values of each column, commonest first, and each row's position among them.
        levels, codes = zip(*map(by_frequency, table.columns), strict=True)
        n_numbers = table.numbers.shape[1]
        self.categories_ = [
            position
            for position, values in enumerate(levels)
            if len(values) > 1
            and (position >= n_numbers or _are_codes(values, codes[position], targets))
        ]
        self.counts_ = {
            position: np.append(np.bincount(codes[position]), 1)  # a new level counts as rare
            for position in self.categories_
            if len(levels[position]) > FEW_LEVELS
        }
        means = self._fit_means(table, codes, targets)

        numbers = scaled(table.numbers, self.centre_, self.scale_)
        main = np.concatenate([each.T for each in (numbers, *means)], dtype=np.float32).T
        gain = shares_of_gain(main, targets)
        self._fit_relevant(main, gain)
        crossed_means = self._fit_crosses(table, codes, gain, targets.first(_TARGETS_FOR_PAIRS))
        used = {
            *self.categories_,
            *self.value_means_,
            *(each for pair in self.pairs_ for each in pair),
        }
        self.levels_ = {position: levels[position] for position in used}

        n_categories, no_rows = len(self.categories_), np.empty((0, len(main)), np.float32)
        cross_fitted = {
            "mean": means[:n_categories],
            "words": means[n_categories:],
            "crossed_mean": crossed_means,
        }
        (matrix,) = Assembly([self]).completed(
            table,
            codes=np.array([codes[at] for at in used], np.intp).reshape(len(used), len(main)),
            from_y={
                part: np.concatenate([no_rows, *(each.T for each in blocks)])
                for part, blocks in cross_fitted.items()
            },
        )
        return self._frame(matrix)

    def transform(self, X: Features) -> pd.DataFrame:
        """The features of new rows."""
        check_is_fitted(self)
        (matrix,) = Assembly([self])(EncodedTable.of(X))
        return self._frame(matrix)

    def _frame(self, matrix: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(matrix, columns=pd.Index(feature_names(self), dtype=object), copy=False)

    def _fit_means(
        self, table: EncodedTable, codes: Sequence[np.ndarray], targets: Targets
    ) -> list[np.ndarray]:
        self.level_means_: dict[int, np.ndarray] = {}
        self.word_models_: list[dict[str, np.ndarray]] = []
        means = []
        for position in self.categories_:
            own = codes[position]
            by_level, by_row = level_means(own, own.max() + 1, targets.first(_TARGETS_FOR_LEVELS))
            self.level_means_[position] = by_level
            means.append(by_row)
        for documents in table.texts:
            model, by_row = word_scores(documents, targets)
            self.word_models_.append(model)
            means.append(by_row)
        return means

    def _fit_relevant(self, main: np.ndarray, gain: np.ndarray) -> None:
        useful = np.argsort(-gain, kind="stable")[: self.n_relevant]
        scales = gain[useful] ** 0.25
        scales /= np.sqrt(np.square(scales).sum() / max(len(scales), 1))
        self.curves_ = {
            int(position): standard_curve(main[:, position]) * [[1], [scale]]
            for position, scale in zip(useful, scales, strict=True)
        }

    def _fit_crosses(
        self, table: EncodedTable, codes: Sequence[np.ndarray], gain: np.ndarray, targets: Targets
    ) -> list[np.ndarray]:
        """Choose the columns to cross, and return the means of y by their values and pairs."""
        n_rows, n_numbers = table.numbers.shape
        owners = [*range(n_numbers)]
        for position, by_level in self.level_means_.items():
            owners += [position] * by_level.shape[1]
        use = np.bincount(owners, gain[: len(owners)], len(codes))
        sizes = [int(each.max()) + 1 for each in codes]
        ranking = [at for at in np.argsort(-use, kind="stable").tolist() if sizes[at] > 1]

        amounts = [at for at in ranking if at < n_numbers and sizes[at] > 2]
        amounts = [at for at in amounts if gain[at] > _LEAST_OWN_SHARE * use[at]]
        self.amounts_ = amounts[: self.n_crossed]
        recurring = [
            at for at in ranking if at in self.level_means_ or sizes[at] * _ROWS_PER_VALUE < n_rows
        ]

        self.value_means_: dict[int, np.ndarray] = {}
        self.pairs_: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        means = []
        for at in recurring[: 2 * self.n_crossed]:
            if at not in self.level_means_ and sizes[at] > 2:
                self.value_means_[at], by_row = level_means(codes[at], sizes[at], targets)
                means.append(by_row)
        for first, second in combinations(recurring[: self.n_crossed], 2):
            pair_codes, keys = pd.factorize(pair_keys(codes[first], codes[second]))
            if len(keys) < _MOST_PAIRS_PER_ROW * n_rows:
                by_pair, by_row = level_means(pair_codes, len(keys), targets)
                if first in self.counts_ and second in self.counts_:
                    count = np.append(np.bincount(pair_codes), 1)
                    by_pair = np.column_stack([by_pair, count]).astype(np.float32)
                    by_row = np.column_stack([by_row, count[pair_codes]])
                self.pairs_[first, second] = keys, by_pair
                means.append(by_row)
        return means

    def __getstate__(self) -> Stored:
        return with_pairs(super().__getstate__(), "pairs_")

    def __setstate__(self, state: Stored) -> None:
        super().__setstate__(with_dicts(state, "pairs_"))


def _are_codes(values: np.ndarray, codes: np.ndarray, targets: Targets) -> bool:
    """Whether these numbers stand for things, such as shops, and are not amounts."""
    if len(values) <= FEW_LEVELS or (values % 1 > 0).any():
        return False
    counts = targets.weight > 0
    in_order, _ = pd.factorize(values[codes[counts]], sort=True)
    columns = list(targets.first(_TARGETS_FOR_PAIRS).columns[counts].T)
    return has_many_repeated_levels(in_order) and levels_matter(in_order, columns)
