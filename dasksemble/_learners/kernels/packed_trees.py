"""The trees of any library, in arrays that the compiled loops of `walk` can run through."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from dasksemble._core.arrays import starts
from dasksemble._core.types import Features
from dasksemble._learners.kernels.level_splits import LevelSets, LevelTables, LevelWords

if TYPE_CHECKING:
    from dasksemble._learners.kernels.leaf_masks import LeafMasks

_ROWS_FOR_MASKS = 256  # fewer don't pay for the tables
SINGLE_ROWS = 4  # up to this many go through the trees one by one
# What NaN can stand for at a split, in sorted order: it goes left, counts as 0, or goes right.
_FILLS = np.array([-np.inf, 0, np.nan])

# From the sums of the trees (rows x outputs) to what the model's public method returns.
type Link = Callable[[np.ndarray], np.ndarray]


class Trees(NamedTuple):
    """One array entry per node, tree after tree, with parents before their children.

    Attributes
    ----------
    left, right : the children, counted from their tree's root. At a leaf, `left` is 0 or less.
    fill : the value that NaN stands for, as from `fill_for`.
    value : nodes x outputs.
    n_nodes : for each tree.
    first_output : for each tree, the output that the first column of `value` adds to.
    level_sets : those of any categorical splits, whose thresholds are ignored.
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    fill: np.ndarray
    value: np.ndarray
    n_nodes: np.ndarray
    first_output: np.ndarray
    level_sets: LevelSets | None = None


def fill_for(missing_goes_left: np.ndarray) -> np.ndarray:
    return np.where(missing_goes_left, -np.inf, np.nan)


class PackedTrees:
    """Computes ``link(baseline + the sum of the trees)``.

    Parameters
    ----------
    dtype : the precision in which the library compares features with thresholds.
    baseline : one value per output, in the precision in which the library adds up its trees.
    read : for a model that numbers the levels of some columns, X as it gives it to its trees; or
        None for an X that the model itself should accept or refuse.
    """

    def __init__(
        self,
        trees: Trees,
        dtype: type,
        baseline: np.ndarray,
        link: Link,
        read: Callable[[Features], np.ndarray | None] | None = None,
    ) -> None:
        self.read = read
        self.dtype = dtype
        self.baseline = baseline
        self.link = link
        self.roots = np.cumsum([0, *trees.n_nodes])
        self.first_outputs = trees.first_output

        left = trees.left
        splits = np.flatnonzero(left > 0)
        position, left_child = self._renumber(splits, left, trees.right)
        threshold = _round_down(trees.threshold, dtype)
        is_categorical = np.zeros(len(left), dtype=bool)
        self.tables = None
        if (sets := trees.level_sets) is not None:
            self.tables = LevelTables(sets, trees.feature[sets.nodes], trees.fill[sets.nodes] < 0)
            if len(self.tables.words) > 2 ** (np.finfo(dtype).nmant + 1):
                raise ValueError("A threshold can't hold the position of each split's words.")
            threshold[sets.nodes] = self.tables.first_word
            is_categorical[sets.nodes] = True
        if np.isnan(threshold[splits]).any():
            raise ValueError("A threshold of NaN would mark a leaf.")
        feature = self._register_columns(
            trees.feature[splits], trees.fill[splits], is_categorical[splits]
        )

        # Every node starts as a leaf: no value is at most NaN, and its right child is itself.
        layout = [("threshold", dtype), ("feature", np.uint32), ("left", np.uint32)]
        self.nodes = np.zeros(len(left), layout)
        self.nodes["threshold"] = np.nan
        self.nodes["left"] = np.arange(len(left)) - 1
        self.nodes["threshold"][position[splits]] = threshold[splits]
        self.nodes["feature"][position[splits]] = feature
        self.nodes["left"][position[splits]] = left_child
        self.values = np.empty(trees.value.shape, baseline.dtype)
        self.values[position] = trees.value

    def _renumber(
        self, splits: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Put each right child just after its left one.

        Returns the new position of each node, and that of each split's left child.
        """
        position = np.repeat(self.roots[:-1], np.diff(self.roots))  # right for the roots
        root = position[splits]
        rank_in_tree = np.arange(len(splits)) - np.searchsorted(splits, root)
        left_child = root + 1 + 2 * rank_in_tree
        position[root + left[splits]] = left_child
        position[root + right[splits]] = left_child + 1
        return position, left_child

    def _register_columns(
        self, feature: np.ndarray, fill: np.ndarray, is_categorical: np.ndarray
    ) -> np.ndarray:
        """The loops get one column for each feature and fill in use. Returns that of each split.

        Those of categorical splits come last, and need no fill.
        """
        n_pairs = len(_FILLS) * (int(feature.max(initial=0)) + 1)
        pair = feature.astype(np.intp) * len(_FILLS)
        pair += np.where(is_categorical, n_pairs, np.searchsorted(_FILLS, fill))
        is_used = np.bincount(pair, minlength=n_pairs) > 0
        # A leaf reads the first column as a number, so there is one even if nothing splits so.
        is_used[0] |= not is_used[:n_pairs].any()
        used = np.flatnonzero(is_used)
        self.columns, fill_number = np.divmod(used % n_pairs, len(_FILLS))
        self.fills = _FILLS[fill_number]
        self.n_words = np.zeros(len(used), np.uint32)
        if self.tables is not None:
            of_levels = self.columns[used >= n_pairs].tolist()
            self.n_words[used >= n_pairs] = list(map(self.tables.n_words, of_levels))
        return (np.cumsum(is_used) - 1)[pair]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        from dasksemble._learners.kernels import walk  # Numba is slow to import

        if self.tables is not None:
            X = X.astype(self.dtype)
            self.tables.to_slots(X)
        # One signature for each loop and precision, however the caller's array is laid out.
        X = np.ascontiguousarray(X, self.dtype).view()
        X.flags.writeable = False
        sums = self.baseline[:, None].repeat(len(X), axis=1)
        if len(X) >= _ROWS_FOR_MASKS and self.masks is not None:
            self.masks.add_to(sums, X)
        else:
            loop = walk.row_by_row if len(X) <= SINGLE_ROWS else walk.descend
            trees = self.nodes, self.values, self.roots, self.first_outputs
            loop(X, self.columns, self.fills, *trees, self._levels, sums)
        return self.link(sums.T)

    @property
    def _levels(self) -> LevelWords:
        return None if self.tables is None else (self.tables.words, self.n_words)

    @cached_property
    def masks(self) -> LeafMasks | None:
        from dasksemble._learners.kernels.leaf_masks import leaf_masks

        return leaf_masks(self, self._levels)


def side_by_side(models: Sequence[PackedTrees], widths: Sequence[int]) -> PackedTrees:
    """Several models with one link as one. It takes their features, of these widths, in one matrix.

    Its output has a row for each row and model: the models of one row, then those of the next.
    """

    def joined(name: str, sizes: Sequence[int]) -> np.ndarray:
        """Numbers that count from each model's own start, as they count from the common one."""
        pairs = zip(models, starts(np.array(sizes)), strict=True)
        return np.concatenate([getattr(model, name) + start for model, start in pairs])

    first, n_nodes = models[0], [len(each.nodes) for each in models]
    n_columns = np.array([len(each.columns) for each in models])
    n_outputs = len(first.baseline)
    whole = copy.copy(first)
    whole.masks = None  # it is for few rows
    for name in ("baseline", "fills", "nodes", "values"):
        setattr(whole, name, np.concatenate([getattr(each, name) for each in models]))
    whole.nodes["left"] += np.repeat(starts(np.array(n_nodes)), n_nodes).astype(np.uint32)
    whole.nodes["feature"] += np.repeat(starts(n_columns), n_nodes).astype(np.uint32)
    whole.columns = joined("columns", widths)
    whole.first_outputs = joined("first_outputs", [n_outputs] * len(models))
    whole.roots = np.unique(joined("roots", n_nodes))  # one model's end is the next one's start
    whole.link = lambda sums: first.link(sums.reshape(-1, n_outputs))
    return whole


def _round_down(thresholds: np.ndarray, dtype: type) -> np.ndarray:
    """The largest numbers of this precision that are at most the thresholds, and so split alike."""
    rounded: np.ndarray = thresholds.astype(dtype)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def identity(sums: np.ndarray) -> np.ndarray:
    return sums


def probabilities(sums: np.ndarray) -> np.ndarray:
    """The link of a boosted classifier, whose one output is a logit if it has no more."""
    if sums.shape[1] > 1:
        return special.softmax(sums, axis=1)
    second = special.expit(sums)
    return np.concatenate([1 - second, second], axis=1)
