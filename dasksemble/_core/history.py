"""What a Subsemble remembers of its earlier batches, and what that means for their models."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from dasksemble._core.columns.parsing import as_text
from dasksemble._core.outcomes import Classes, Outcome
from dasksemble._core.schema import Schema, with_columns
from dasksemble._core.types import Features

_UNMET_SIZE = 1e-3  # of that of the rarest class
_INTEGER = re.compile("0|-?[1-9][0-9]{0,19}")


class Batch(NamedTuple):
    """The rows of one call of ``fit`` or ``partial_fit``.

    Attributes
    ----------
    class_sizes : the rows of each of the ensemble's classes, or their total sample weight.
        If y holds numbers, all rows count as one class.
    n_levels : for each categorical column of the schema, the levels that were known by then.
    """

    class_sizes: np.ndarray
    n_levels: list[int]

    @property
    def size(self) -> float:
        return float(self.class_sizes.sum())

    @property
    def has_models(self) -> bool:
        """A batch with one of several classes has none."""
        return len(self.class_sizes) == 1 or int(np.count_nonzero(self.class_sizes)) > 1


def class_shares(batches: Sequence[Batch]) -> np.ndarray:
    """In these batches together. A class that none has met gets a tiny one."""
    sizes = np.sum([batch.class_sizes for batch in batches], axis=0)
    sizes = np.where(sizes > 0, sizes, _UNMET_SIZE * sizes[sizes > 0].min())
    return sizes / sizes.sum()


def classes_with_models(batches: Sequence[Batch]) -> np.ndarray:
    """For each class, whether some model has met it."""
    return np.any([batch.class_sizes for batch in batches if batch.has_models], axis=0)


def group_hashes(labels: np.ndarray) -> np.ndarray:
    """One number for each group, which is the same for 3, 3.0 and "3"."""
    if labels.dtype.kind in "iu":
        return pd.util.hash_array(labels.astype(np.int64))
    text = np.array([as_text(label) for label in pd.Index(labels)], dtype=object)
    is_integer = np.array([_INTEGER.fullmatch(each) is not None for each in text])
    hashes = pd.util.hash_array(text, categorize=False)
    integers = [int(each) % 2**64 for each in text[is_integer]]
    hashes[is_integer] = group_hashes(np.array(integers, dtype=np.uint64))
    return hashes


@dataclass(frozen=True, eq=False)
class Scope:
    """The classes and levels that the models of one batch know.

    Attributes
    ----------
    outcome : theirs, which has only the batch's classes.
    has_class : for each of the ensemble's classes.
    levels : theirs, for each column that has gained some since.
    """

    outcome: Outcome
    has_class: np.ndarray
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

    def widened(self, prediction: np.ndarray) -> np.ndarray:
        """With zeros for the classes that they lack, which `AbsentClasses` fills in."""
        if self.has_class.all():
            return prediction
        whole = np.zeros((len(prediction), len(self.has_class)))
        whole[:, self.has_class] = self.outcome.as_output(prediction)
        return whole


def scopes_of(batches: Sequence[Batch], schema: Schema, outcome: Outcome) -> list[Scope]:
    """One for each batch."""
    scopes = []
    for batch in batches:
        has_class, own_outcome = batch.class_sizes > 0, outcome
        if isinstance(outcome, Classes):
            own_outcome = Classes.of(outcome.labels[has_class])
        levels = {
            name: dtype.categories[:n]
            for (name, dtype), n in zip(schema.categories.items(), batch.n_levels, strict=True)
            if n < len(dtype.categories)
        }
        scopes.append(Scope(own_outcome, has_class, levels))
    return scopes
