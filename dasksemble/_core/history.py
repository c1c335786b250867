"""What a Subsemble remembers of its earlier batches, and what that means for their models."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from dasksemble._core.outcomes import Classes, Outcome
from dasksemble._core.schema import Schema, with_columns
from dasksemble._core.types import Features


class Batch(NamedTuple):
    """The rows of one call of ``fit`` or ``partial_fit``.

    Attributes
    ----------
    rows_per_class : for each of the ensemble's classes. If y holds numbers, all rows count as one.
    n_levels : for each categorical column of the schema, the levels that were known by then.
    """

    rows_per_class: np.ndarray
    n_levels: list[int]

    @property
    def has_models(self) -> bool:
        """A batch with one of several classes has none."""
        return len(self.rows_per_class) == 1 or int(np.count_nonzero(self.rows_per_class)) > 1


def class_shares(batches: Sequence[Batch]) -> np.ndarray:
    """In these batches together. A class that none has met counts as half a row."""
    counts = np.maximum(np.sum([batch.rows_per_class for batch in batches], axis=0), 0.5)
    return counts / counts.sum()


def group_hashes(labels: np.ndarray) -> np.ndarray:
    """One number for each group, which is the same for 3 and 3.0, and in any unit of time."""
    if labels.dtype == object:
        labels = pd.Series(labels).infer_objects().to_numpy()
    if labels.dtype.kind == "f" and not (labels % 1).any():
        labels = labels.astype(np.int64)
    if labels.dtype.kind in "biu":
        return pd.util.hash_array(labels.astype(np.int64))
    if labels.dtype.kind == "M":
        return pd.util.hash_array(labels.astype("datetime64[us]"))
    return pd.util.hash_array(np.array(list(map(str, labels)), dtype=object), categorize=False)


@dataclass(frozen=True, eq=False)
class Scope:
    """The classes and levels that the models of one batch know.

    Attributes
    ----------
    outcome : theirs, which has only the batch's classes.
    has_class, shares : for each of the ensemble's classes, whether they know it, and its share.
    levels : theirs, for each column that has gained some since.
    """

    outcome: Outcome
    has_class: np.ndarray
    shares: np.ndarray
    levels: dict[Hashable, pd.Index]

    @property
    def is_whole(self) -> bool:
        return bool(self.has_class.all()) and not self.levels

    def with_known_levels(self, X: Features) -> Features:
        """Later levels are missing values. XGBoost would refuse a dtype that only lists them."""
        if not self.levels:
            return X
        frame = cast(pd.DataFrame, X)
        known = {name: frame[name].cat.set_categories(each) for name, each in self.levels.items()}
        return with_columns(frame, known)

    def with_all_classes(self, prediction: np.ndarray) -> np.ndarray:
        """A class that they never met gets its overall share, which is no vote against it."""
        if self.has_class.all():
            return prediction
        whole = np.tile(self.shares, (len(prediction), 1))
        whole[:, self.has_class] = self.outcome.as_output(prediction)
        whole[:, self.has_class] *= self.shares[self.has_class].sum()
        return whole


def scopes_of(batches: Sequence[Batch], schema: Schema, outcome: Outcome) -> list[Scope]:
    """One for each batch."""
    shares = class_shares([batch for batch in batches if batch.has_models])
    scopes = []
    for batch in batches:
        has_class, own_outcome = batch.rows_per_class > 0, outcome
        if isinstance(outcome, Classes):
            own_outcome = Classes.of(outcome.labels[has_class])
        levels = {
            name: dtype.categories[:n]
            for (name, dtype), n in zip(schema.categories.items(), batch.n_levels, strict=True)
            if n < len(dtype.categories)
        }
        scopes.append(Scope(own_outcome, has_class, shares, levels))
    return scopes
