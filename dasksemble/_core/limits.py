"""The stated limits, and the sizes that ``"auto"`` chooses from the shape of the data."""

from __future__ import annotations

import math

SUBSETS = 10_000
FOLDS = 1_000
CLASSES = 1_000
MULTINOMIAL_COEFFICIENTS = 10_000
LEVEL_ONE_BYTES = 2**31
AUTO_LEVEL_ONE_BYTES = 2**28
AUTO_LEVEL_ONE_ROWS = 100_000
RARE_CLASS_ROWS = 1_000
SUBSET_CELLS = 2**24
# A fit holds its subset, a copy of the training rows, and the learner's working memory.
FIT_COPIES = 3


def size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"


def check(count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise ValueError(f"There are {count:,} {what}, and the limit is {limit:,}. {fix}")


def auto_subsets(n: float, row_values: float) -> int:
    return min(max(2, math.ceil(n * row_values / SUBSET_CELLS)), SUBSETS)


def auto_folds(effective_size: float) -> int | None:
    """The number of folds, or None for a holdout."""
    for below, folds in ((5_000, 10), (20_000, 5), (100_000, 3)):
        if effective_size < below:
            return folds
    return None


def auto_level_one_rows(columns: int, row_bytes: float, rarest_share: float) -> int:
    for_rare_class = min(RARE_CLASS_ROWS / rarest_share, AUTO_LEVEL_ONE_BYTES / row_bytes)
    wanted = max(AUTO_LEVEL_ONE_ROWS, for_rare_class)
    return int(min(wanted, max(AUTO_LEVEL_ONE_BYTES / (8 * columns), 10_000)))


def check_level_one(rows: int, columns: int) -> None:
    if 8 * rows * columns > LEVEL_ONE_BYTES:
        raise ValueError(
            f"Level one would have {rows:,} rows x {columns:,} columns, "
            f"{size(8 * rows * columns)}, and the limit is {size(LEVEL_ONE_BYTES)}. "
            f"Set level_one_rows={LEVEL_ONE_BYTES // (8 * columns)} or less, or use fewer subsets."
        )


def evaluation_rows(columns: int, row_values: int, level_one_rows: int) -> int:
    """The most rows that `cross_validate` scores: their features and predictions are bounded."""
    fitting = min(
        2 * AUTO_LEVEL_ONE_BYTES // (8 * row_values), AUTO_LEVEL_ONE_BYTES // (8 * columns)
    )
    return max(fitting, level_one_rows)
