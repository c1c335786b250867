"""Folds as row filters: from a label column, or from a scikit-learn splitter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dasksemble._core import limits
from dasksemble._core.arrays import compact
from dasksemble._core.filters import RowFilter, only, without
from dasksemble._core.rows import Rows
from dasksemble._data.census import Census


@dataclass(frozen=True)
class Fold:
    name: str
    train: RowFilter
    test: RowFilter


def column_folds(column: str, labels: Any) -> list[Fold]:
    limits.check(len(labels), limits.FOLDS, "folds", "Use fewer.")
    return [Fold(f"fold {x}", without(column, v), only(column, v)) for v, x in enumerate(labels)]


def given_folds(column: str, census: Census, argument: str) -> list[Fold]:
    labels = census.strata.levels[column]
    if len(labels) < 2:
        raise ValueError(f"{argument} has one label only. Give it two or more.")
    if (groups := census.groups) is not None:
        pairs = np.unique(groups.codes["groups"] * len(labels) + groups.codes[column])
        if len(split := np.flatnonzero(np.bincount(pairs // len(labels)) > 1)):
            raise ValueError(
                f"{argument} splits {len(split)} groups, such as "
                f"{groups.levels['groups'][split[0]]}, which would leak their labels into level "
                f"one. Give each group one fold, or leave {argument} out."
            )
    return column_folds(column, labels)


def splitter_folds(
    splitter: Any, rows: Rows, within: RowFilter, column: str
) -> tuple[list[Fold], np.ndarray, float]:
    """Run a splitter over the rows in `within`.

    Rows that have the same role in every split share a code. Returns the folds, the code of
    each row, and the share of rows that are validated.
    """
    inside = np.flatnonzero(rows.matches(within))
    groups = rows.columns["groups"][inside] if "groups" in rows.columns else None
    splits = splitter
    if not isinstance(splitter, list):
        # Most splitters that ignore groups warn when they get them.
        wanted = not type(splitter).__module__.startswith("sklearn.") or "Group" in repr(splitter)
        splits = splitter.split(
            np.empty((len(inside), 0)), rows.y[inside], groups if wanted else None
        )
    code = np.zeros(len(rows), dtype=np.int64)
    roles = np.zeros((1, 0), dtype=np.int8)  # per code and split: 0 unused, 1 train, 2 test
    for train, test in splits:
        limits.check(roles.shape[1] + 1, limits.FOLDS, "folds or more", "Use fewer splits.")
        role = np.zeros(len(rows), dtype=np.int8)
        role[inside[train]] += 1
        role[inside[test]] += 2
        if role.max() > 2 or (groups is not None and np.isin(groups[test], groups[train]).any()):
            raise ValueError(
                "cv puts the same row or group on both sides of a split, which would leak its "
                "label into level one. Use an int, or a splitter such as GroupKFold."
            )
        code, pairs = pd.factorize(code * 3 + role)
        roles = np.column_stack([roles[pairs // 3], pairs % 3])
    tests = (roles == 2).sum(axis=1)
    if tests.max() != 1:
        raise ValueError(
            "The test sets of cv overlap, or are empty, and level one takes one prediction per "
            "row. Use a splitter such as KFold or TimeSeriesSplit, or a share for one holdout."
        )

    def where(chosen: np.ndarray) -> RowFilter:
        return ((column, sum(1 << int(c) for c in np.flatnonzero(chosen))),)

    folds = [Fold(f"fold {v}", where(r == 1), where(r == 2)) for v, r in enumerate(roles.T)]
    return folds, compact(code, len(roles)), float(tests[code].sum() / len(inside))
