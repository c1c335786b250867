"""Find the leaves of many small trees without walking them. This module loads on demand.

Number a tree's leaves from left to right, one bit each. A split that sends a row to the right rules
out the leaves to its left, and the row ends in the first leaf that nothing rules out. This is the
idea of QuickScorer (Lucchese and others, 2015).

The values of a feature fall into bins, in each of which all splits decide alike. So for a block of
trees, a table holds the leaves that each bin allows, and a row needs one AND for each feature.
"""

from typing import NamedTuple, Protocol

import numpy as np

from dasksemble._core.arrays import positions_by_code, starts
from dasksemble._learners.kernels.compiling import ROW_BYTES, and_rows, compiled, lowest_bit
from dasksemble._learners.kernels.level_splits import WORD_BITS, LevelWords
from dasksemble._learners.kernels.walk import gather, goes_right, unsigned

_MOST_LEAVES = 256
_MOST_BYTES = 2**26
_BATCH_ROWS = 128  # their masks stay in the fastest cache
_CHUNK_ROWS = 2048  # these are binned, and then pass one block's table after another
_FEATURES_PER_AND = 4
_CACHE_LINE = 64

# Nanoseconds for one row, to choose between these tables and descending.
_NS_PER_TABLE_ROW, _NS_PER_BINNING, _NS_PER_LEVEL = 2, 5, 2.5


class Packed(Protocol):
    """The attributes of `PackedTrees` that the tables are made from."""

    nodes: np.ndarray
    values: np.ndarray
    roots: np.ndarray
    first_outputs: np.ndarray
    columns: np.ndarray
    fills: np.ndarray
    n_words: np.ndarray


class LeafMasks(NamedTuple):
    """The tables of some trees. Bins are numbered through all `features` that the trees split on.

    Attributes
    ----------
    tops : the greatest value in each bin. A feature's last two are infinity and NaN.
    first_bins : for each feature, and then the end.
    table : one row for each block and bin, with `words_per_tree` words for each tree of the block.
    table_rows : blocks x bins. Bins that a block does not tell apart share their row.
    block_features : blocks x features, with those that each splits on first, and then repeats.
    n_block_features : for each block, a multiple of four.
    leaf_values, first_leaves : outputs x all leaves in order, and where each tree's begin.
    """

    features: np.ndarray
    tops: np.ndarray
    first_bins: np.ndarray
    table: np.ndarray
    table_rows: np.ndarray
    block_features: np.ndarray
    n_block_features: np.ndarray
    words_per_tree: int
    leaf_values: np.ndarray
    first_leaves: np.ndarray
    first_outputs: np.ndarray

    def add_to(self, out: np.ndarray, X: np.ndarray) -> None:
        """Add the trees' values for X (rows x features) to `out` (outputs x rows)."""
        allowed = _aligned_rows(_BATCH_ROWS, self.table.dtype)
        n_features, leaves = len(self.features), np.empty(_BATCH_ROWS, unsigned)
        columns = np.zeros((n_features, _BATCH_ROWS), self.tops.dtype)
        bins = np.empty((_CHUNK_ROWS // _BATCH_ROWS, n_features, _BATCH_ROWS), unsigned)
        no_fills = np.full(n_features, np.nan)
        features, tops, first_bins, *of_blocks = self  # in the order of the loops' parameters
        for start in range(0, len(X), _CHUNK_ROWS):
            rows = X[start : start + _CHUNK_ROWS]
            _find_bins(rows, features, no_fills, tops, first_bins, columns, bins)
            _add_leaves(bins, start, len(rows), *of_blocks, allowed, leaves, out)


def leaf_masks(packed: Packed, levels: LevelWords) -> LeafMasks | None:
    """None if the tables would be too large, or slower than descending the trees."""
    nodes, n_nodes = packed.nodes, np.diff(packed.roots)
    n_leaves = (n_nodes + 1) // 2
    splits = np.flatnonzero(~np.isnan(nodes["threshold"]))
    if n_leaves.max() > _MOST_LEAVES or not len(splits):
        return None
    bits_per_tree = max(1 << int(n_leaves.max() - 1).bit_length(), 32)
    word = np.dtype(np.uint32 if bits_per_tree == 32 else np.uint64)
    words_per_tree = bits_per_tree // (8 * word.itemsize)
    tree = np.repeat(np.arange(len(n_nodes)), n_nodes)[splits]
    block, place = np.divmod(tree, 8 * ROW_BYTES // bits_per_tree)
    n_blocks = -(-len(n_nodes) * bits_per_tree // (8 * ROW_BYTES))

    column = nodes["feature"][splits]
    features, feature = np.unique(packed.columns[column], return_inverse=True)
    is_used = np.zeros((n_blocks, len(features)), dtype=bool)
    is_used[block, feature] = True
    by_tables = _NS_PER_TABLE_ROW * is_used.sum() + _NS_PER_BINNING * len(features)
    if by_tables > _NS_PER_LEVEL * np.log2(n_leaves).sum():
        return None

    bins = _bins(feature, nodes["threshold"][splits], packed.n_words[column])
    if n_blocks * len(bins.tops) * 4 > _MOST_BYTES:
        return None
    has_row = is_used[:, bins.feature] & bins.is_always_kept
    has_row[block, bins.of_split] = True
    if has_row.sum() * ROW_BYTES > _MOST_BYTES:
        return None
    table_rows = (np.cumsum(has_row).reshape(has_row.shape) - has_row).astype(np.uint32)

    first_leaf, n_leaves_below = np.zeros(len(nodes), np.intp), np.ones(len(nodes), np.intp)
    _number_leaves(splits, nodes["left"][splits], first_leaf, n_leaves_below)
    first_bit = place * bits_per_tree + first_leaf[splits]
    table = _aligned_rows(int(has_row.sum()), word)
    table.view(np.uint8)[:] = 0xFF
    _rule_out(
        table.view(np.uint8),
        np.broadcast_to(bins.tops, has_row.shape)[has_row],
        nodes[splits],
        packed.fills,
        table_rows[block, bins.first[feature]],
        table_rows[block, bins.first[feature + 1] - 1],
        first_bit,
        first_bit + n_leaves_below[nodes["left"][splits]],
        levels,
    )

    is_leaf = np.isnan(nodes["threshold"])
    leaf_values = np.empty((n_leaves.sum(), packed.values.shape[1]), packed.values.dtype)
    leaf_number = np.repeat(starts(n_leaves), n_nodes) + first_leaf
    leaf_values[leaf_number[is_leaf]] = packed.values[is_leaf]
    return LeafMasks(
        features,
        bins.tops,
        bins.first,
        table,
        table_rows,
        *_features_of_blocks(is_used),
        words_per_tree,
        np.ascontiguousarray(leaf_values.T),
        starts(n_leaves),
        packed.first_outputs,
    )


class _Bins(NamedTuple):
    """Those of all features.

    Attributes
    ----------
    tops, feature : for each bin.
    is_always_kept : whether each block that splits on the feature needs a row for the bin.
    first : for each feature, and then the end.
    of_split : the bin whose top is the split's threshold.
    """

    tops: np.ndarray
    feature: np.ndarray
    is_always_kept: np.ndarray
    first: np.ndarray
    of_split: np.ndarray


def _bins(feature: np.ndarray, threshold: np.ndarray, n_words: np.ndarray) -> _Bins:
    """From the splits. A categorical feature has a bin for each slot of its words."""
    tops, are_kept = [], []
    of_split = np.zeros(len(feature), np.intp)
    for own in positions_by_code(feature, feature.max() + 1):
        is_categorical = n_words[own[0]] > 0
        if is_categorical:
            values = np.arange(WORD_BITS * n_words[own[0]])
        else:
            values, of_split[own] = np.unique(threshold[own], return_inverse=True)
        # No slot is above the last, and a missing level has a slot too.
        ends = [values[-1]] * 2 if is_categorical else [np.inf, np.nan]
        tops.append(np.append(values, ends).astype(threshold.dtype))
        are_kept.append(np.append(np.full(len(values), is_categorical), [True, True]))
    sizes = np.array([len(each) for each in tops])
    first = np.append(starts(sizes), sizes.sum())
    feature_of_bin = np.repeat(np.arange(len(sizes)), sizes)
    return _Bins(
        np.concatenate(tops),
        feature_of_bin,
        np.concatenate(are_kept),
        first,
        first[feature] + of_split,
    )


def _features_of_blocks(is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's features are filled up with its first, since a second AND changes nothing."""
    n_used = is_used.sum(axis=1)
    n_padded = -(-n_used // _FEATURES_PER_AND) * _FEATURES_PER_AND
    position = np.arange(n_padded.max())
    used_first = np.argsort(~is_used, axis=1, kind="stable")
    chosen = np.where(position < n_used[:, None], position, 0)
    return np.take_along_axis(used_first, chosen, axis=1), n_padded


def _aligned_rows(n_rows: int, word: np.dtype) -> np.ndarray:
    """A row that began within a cache line would take three of them."""
    memory = np.empty(n_rows * ROW_BYTES + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + n_rows * ROW_BYTES].view(word).reshape(n_rows, -1)


@compiled
def _number_leaves(
    splits: np.ndarray, lefts: np.ndarray, first: np.ndarray, count: np.ndarray
) -> None:
    """For each node, find the number in its tree of the first leaf below it, and their count."""
    for number in range(len(splits) - 1, -1, -1):  # children come after their parent
        count[splits[number]] = count[lefts[number]] + count[lefts[number] + 1]
    for number in range(len(splits)):
        node, left = splits[number], lefts[number]
        first[left], first[left + 1] = first[node], first[node] + count[left]


@compiled
def _rule_out(
    table: np.ndarray,
    tops: np.ndarray,
    splits: np.recarray,
    fills: np.ndarray,
    first_rows: np.ndarray,
    last_rows: np.ndarray,
    first_bits: np.ndarray,
    end_bits: np.ndarray,
    levels: LevelWords,
) -> None:
    """In each row of the table's bytes that a split sends right, clear the leaves to its left."""
    for number in range(len(splits)):
        split, first_bit, end_bit = splits[number], first_bits[number], end_bits[number]
        for row in range(first_rows[number], last_rows[number] + 1):
            value = fills[split.feature] if np.isnan(tops[row]) else tops[row]
            if goes_right(value, split.threshold, split.feature, levels):
                for byte in range(first_bit // 8, (end_bit + 7) // 8):
                    low, high = max(first_bit - 8 * byte, 0), min(end_bit - 8 * byte, 8)
                    table[row, byte] &= ~((1 << high) - (1 << low))


@compiled
def _find_bins(
    X: np.ndarray,
    features: np.ndarray,
    no_fills: np.ndarray,
    tops: np.ndarray,
    first_bins: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill batches x features x rows. Each step of a binary search is taken for a whole batch."""
    for start in range(0, len(X), _BATCH_ROWS):
        gather(X, start, features, no_fills, columns)
        for feature in range(len(features)):
            x, bins = columns[feature], out[start // _BATCH_ROWS, feature]
            first, of_nan = first_bins[feature], first_bins[feature + 1] - 1
            for row in range(_BATCH_ROWS):
                bins[row] = first
            n_candidates = of_nan - first
            while n_candidates > 1:
                half = n_candidates // 2
                below = tops[half - 1 :]
                for row in range(len(bins)):
                    bins[row] += unsigned(half) * unsigned(below[bins[row]] < x[row])
                n_candidates -= half
            for row in range(_BATCH_ROWS):
                bins[row] = of_nan if np.isnan(x[row]) else bins[row]


@compiled
def _add_leaves(
    bins: np.ndarray,
    first_row: int,
    n_rows: int,
    table: np.ndarray,
    table_rows: np.ndarray,
    block_features: np.ndarray,
    n_block_features: np.ndarray,
    words_per_tree: int,
    leaf_values: np.ndarray,
    first_leaves: np.ndarray,
    first_outputs: np.ndarray,
    allowed: np.ndarray,
    leaves: np.ndarray,
    out: np.ndarray,
) -> None:
    """For one chunk. `allowed` and `leaves` are room for a batch; the rest is as in `LeafMasks`."""
    trees_per_block = table.shape[1] // words_per_tree
    for block in range(len(table_rows)):
        features = block_features[block, : n_block_features[block]]
        first_tree = block * trees_per_block
        for start in range(0, n_rows, _BATCH_ROWS):
            _allow(table, table_rows[block], bins[start // _BATCH_ROWS], features, allowed)
            rows = slice(first_row + start, first_row + min(start + _BATCH_ROWS, n_rows))
            for tree in range(first_tree, min(first_tree + trees_per_block, len(first_leaves))):
                word = unsigned((tree - first_tree) * words_per_tree)
                if words_per_tree > 1:
                    _first_allowed(allowed, word, words_per_tree, leaves)
                for output in range(len(leaf_values)):
                    values = leaf_values[output, first_leaves[tree] :]
                    target = out[first_outputs[tree] + output, rows]
                    for row in range(len(target)):
                        leaf = leaves[row] if words_per_tree > 1 else lowest_bit(allowed[row, word])
                        target[row] += values[leaf]


@compiled
def _allow(
    table: np.ndarray, row_of: np.ndarray, bins: np.ndarray, features: np.ndarray, out: np.ndarray
) -> None:
    """For each row of a batch, the leaves that all of these features allow."""
    for row in range(len(out)):
        for word in range(ROW_BYTES // out.itemsize):
            out[row, word] = -1  # all bits
    for at in range(0, len(features), _FEATURES_PER_AND):
        a, b = bins[features[at]], bins[features[at + 1]]
        c, d = bins[features[at + 2]], bins[features[at + 3]]
        for row in range(len(out)):
            rows = row_of[a[row]], row_of[b[row]], row_of[c[row]], row_of[d[row]]
            and_rows(out, unsigned(row), table, rows)


@compiled
def _first_allowed(allowed: np.ndarray, first_word: int, n_words: int, leaves: np.ndarray) -> None:
    """For each row, the lowest bit that is set in the words of one tree."""
    for row in range(len(leaves)):
        leaves[row] = lowest_bit(allowed[row, unsigned(first_word)])
    for word in range(1, n_words):
        bits_before = unsigned(8 * allowed.itemsize * word)
        for row in range(len(leaves)):
            more = unsigned(lowest_bit(allowed[row, unsigned(first_word + word)]))
            leaves[row] += more * unsigned(leaves[row] == bits_before)
