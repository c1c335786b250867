"""Features that are made from y, with cross-fitting: no row's feature has seen that row's y."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from dasksemble._core.units import coarse, group_numbers, standardised, unit_weights

_FOLDS_FOR_LEVELS = 10
_FOLDS_FOR_WORDS = 5  # each costs a fit
_PRIOR_ROWS = 1, 20  # the least and the most

# For each row of a text, the numbers of its distinct words.
type Documents = list[np.ndarray]


class Targets(NamedTuple):
    """y as centred columns of numbers, the most telling first.

    Attributes
    ----------
    rank : each row's place in a random order.
    group_rank : the same for its group, which folds follow. With no groups, it is `rank`.
    """

    columns: np.ndarray
    weight: np.ndarray
    rank: np.ndarray
    group_rank: np.ndarray

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        sample_weight: np.ndarray | None,
        classify: bool,
        most_columns: int,
        seed: int | None,
        groups: ArrayLike | None = None,
    ) -> Targets:
        """For labels, the columns are indicators of the commonest classes."""
        given = unit_weights(sample_weight)
        weight = np.ones(len(y)) if given is None else given
        if classify:
            labels, codes = np.unique(y, return_inverse=True)
            commonest = np.argsort(-np.bincount(codes, weight), kind="stable")
            raw = codes[:, None] == commonest[: 1 if len(labels) == 2 else most_columns]
        else:
            raw = y[:, None]
        standard = [standardised(each, given)[0] for each in raw.T.astype(float)]
        columns = coarse(np.column_stack(standard))
        columns -= np.average(columns, axis=0, weights=weight)
        rng, group = np.random.default_rng(seed), group_numbers(groups)
        rank = rng.permutation(len(y))
        group_rank = rank if group is None else rng.permutation(group.max() + 1)[group]
        return cls(columns, weight, rank, group_rank)

    def first(self, n_columns: int) -> Targets:
        return self._replace(columns=self.columns[:, :n_columns])


def level_means(
    codes: np.ndarray, n_levels: int, targets: Targets
) -> tuple[np.ndarray, np.ndarray]:
    """The shrunk mean of each target: by level for new rows, and by row for the training rows.

    The table by level has one more row, of zeros, so that the code -1 finds no effect.
    """
    cell = targets.group_rank % _FOLDS_FOR_LEVELS * n_levels + codes

    def by_fold_and_level(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, _FOLDS_FOR_LEVELS * n_levels).reshape(-1, n_levels)

    counts = by_fold_and_level(targets.weight)
    all_counts = counts.sum(axis=0)
    by_level = np.zeros((n_levels + 1, targets.columns.shape[1]), np.float32)
    by_row = np.empty(targets.columns.shape, np.float32)
    for number, target in enumerate(targets.columns.T):
        sums = by_fold_and_level(targets.weight * target)
        all_sums = sums.sum(axis=0)
        prior = _prior_rows(all_counts, all_sums, float(targets.weight @ np.square(target)))
        by_level[:-1, number] = all_sums / (all_counts + prior)
        by_row[:, number] = ((all_sums - sums) / (all_counts - counts + prior)).ravel()[cell]
    return by_level, by_row


def _prior_rows(counts: np.ndarray, sums: np.ndarray, scatter: float) -> float:
    """Empirical Bayes: the variance within levels over that between them."""
    seen = counts > 0
    n_rows, n_levels = counts.sum(), int(seen.sum())
    explained = np.sum(np.square(sums[seen]) / counts[seen])
    within = (scatter - explained) / max(n_rows - n_levels, 1)
    between = (explained - (n_levels - 1) * within) / max(n_rows - counts @ counts / n_rows, 1)
    return float(np.clip(within / max(between, 1e-9), *_PRIOR_ROWS))


def word_scores(documents: Documents, targets: Targets) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Ridge regression on TF-IDF: the model for new rows, and the training rows' scores."""
    frequency = np.bincount(np.concatenate(documents), minlength=1)
    idf = np.log((1 + len(documents)) / (1 + frequency)) + 1
    X = _tf_idf(documents, idf)

    def coefficients(rows: np.ndarray) -> np.ndarray:
        if not targets.weight[rows].any():
            return np.zeros((len(idf), targets.columns.shape[1]))
        ridge = Ridge(solver="lsqr", tol=1e-3)
        ridge.fit(X[rows], targets.columns[rows], targets.weight[rows])
        return np.atleast_2d(ridge.coef_).T

    fold = targets.group_rank % _FOLDS_FOR_WORDS
    by_row = np.empty(targets.columns.shape)
    for number in np.unique(fold):
        by_row[fold == number] = X[fold == number] @ coefficients(fold != number)
    return {"idf": idf, "coefficients": coefficients(fold >= 0)}, by_row


def score_words(documents: Documents, model: dict[str, np.ndarray]) -> np.ndarray:
    """The scores of new rows."""
    return _tf_idf(documents, model["idf"]) @ model["coefficients"]


def _tf_idf(documents: Documents, idf: np.ndarray) -> sparse.csr_matrix:
    words = np.concatenate(documents)
    rows = np.repeat(np.arange(len(documents)), [len(each) for each in documents])
    is_known = words < len(idf)
    words, rows = words[is_known], rows[is_known]
    return normalize(sparse.csr_matrix((idf[words], (rows, words)), (len(documents), len(idf))))
