"""The metalearner of ``subsets="supervised"``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dasksemble._learners.predicting import public_prediction


def leaves_of(router: Any, X: Any) -> np.ndarray:
    """The leaf of each row, for training and prediction alike."""
    return router[-1].apply(router[0].transform(X))


@dataclass(eq=False)
class Leafwise:
    """One metalearner per subset, each of which predicts the rows that fall in its subset.

    Attributes
    ----------
    router : Pipeline
        The encoder and the decision tree.
    subset_of_leaf : dict
        The subset, a node of that tree, that each of its leaves lies under.
    metalearners : dict
        For each subset: the models that it combines, their fitted metalearner (None for their
        mean), and the class code of each column that this predicts.
    """

    router: Any
    subset_of_leaf: dict[int, int]
    metalearners: dict[int, tuple[np.ndarray, Any, np.ndarray | None]]

    def subsets(self, leaves: np.ndarray) -> np.ndarray:
        """The subset of each row, given its leaf."""
        lookup = np.zeros(max(self.subset_of_leaf) + 1, dtype=int)
        lookup[list(self.subset_of_leaf)] = list(self.subset_of_leaf.values())
        return lookup[leaves]

    def route(self, X: Any) -> np.ndarray:
        """The leaf of each row of `X`."""
        return leaves_of(self.router, X)

    def combine(self, Z: np.ndarray, leaves: np.ndarray, n_classes: int) -> np.ndarray:
        """Combine predictions of shape rows x models, or rows x models x classes."""
        out, subsets = np.empty_like(Z[:, 0]), self.subsets(leaves)
        for subset, (models, final, present) in self.metalearners.items():
            if len(own := Z[subsets == subset][:, models]):
                out[subsets == subset] = (
                    own.mean(axis=1)
                    if final is None
                    else public_prediction(final, own.reshape(len(own), -1), present, n_classes)
                )
        return out
