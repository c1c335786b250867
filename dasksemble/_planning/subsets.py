"""Subsets that are learned from a sample of the rows: clusters of X, or a tree's leaves."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from dasksemble._core.columns.parsing import Reading
from dasksemble._core.filters import RowFilter
from dasksemble._core.rows import Rows
from dasksemble._core.threads import limit_threads
from dasksemble._core.types import loaded_types
from dasksemble._learners.sample_weights import weight_argument
from dasksemble.encoding import TableEncoder
from dasksemble.leafwise import leaves_of

_LEAST_CLUSTER_ROWS, _LEAST_CLUSTER_GROUPS = 20, 10  # in the sample
_MOST_TREES = 12


@dataclass(frozen=True)
class Subset:
    """The rows whose label in `column` is one of `codes`; all rows if there is no column."""

    label: Any
    n_rows: float
    column: str | None = None
    codes: tuple[int, ...] = (0,)

    @property
    def where(self) -> RowFilter:
        return ((self.column, sum(1 << code for code in self.codes)),) if self.column else ()


def is_clusterer(value: Any) -> bool:
    methods = ("fit_predict", "predict")
    return hasattr(value, "get_params") and any(hasattr(value, name) for name in methods)


def sample_rows(subsets: Any) -> int:
    """Clusterers that can't label new rows are those whose cost is quadratic."""
    return 100_000 if isinstance(subsets, str) or hasattr(subsets, "predict") else 5_000


class Clusters:
    """Labels any rows with a cluster that is large enough to be a subset.

    Parameters
    ----------
    whole : gives all features as a Dask array, for a clusterer that works out of core.
    """

    def __init__(self, clusterer: Any, sample: Rows, whole: Any) -> None:
        self.model, self.centers = clusterer, None
        encoder, weights = TableEncoder().fit(sample.X), weight_argument(clusterer)
        extra = {weights: sample.weight} if weights and sample.weight is not None else {}
        if type(clusterer) in loaded_types("dask_ml.cluster", "KMeans"):
            clusterer.fit(np.asarray(sample.X, dtype=float) if whole is None else whole())
            self.model, self.centers = None, clusterer.cluster_centers_
        elif hasattr(clusterer, "predict"):
            with limit_threads(1):  # k-means adds up its threads' sums in no fixed order
                clusterer.fit(sample.X.copy(), **extra)
        else:
            labels = clusterer.fit_predict(sample.X.copy(), **extra)
            self.model = make_pipeline(TableEncoder(), KNeighborsClassifier(1)).fit(
                sample.X, labels
            )

        labels = self._raw(sample.X)
        units = pd.Series(sample.columns.get("groups", sample.columns["row"])).groupby(labels)
        large = (units.size() >= _LEAST_CLUSTER_ROWS) & (units.nunique() >= _LEAST_CLUSTER_GROUPS)
        self.largest = units.size().idxmax()
        large[self.largest] = True
        # A small cluster joins the large one whose centre is nearest.
        features = encoder.transform(sample.X)
        centers = np.vstack([np.asarray(features[labels == k].mean(axis=0)) for k in large.index])
        nearest = large.index[large][pairwise_distances_argmin(centers, centers[large])]
        self.merged = pd.Series(np.where(large, large.index, nearest), large.index)

    def _raw(self, X: Any) -> np.ndarray:
        if self.centers is not None:
            return pairwise_distances_argmin(np.asarray(X, dtype=float), self.centers)
        return np.asarray(self.model.predict(X.copy()))

    def __call__(self, X: Any) -> np.ndarray:
        with limit_threads(1):
            return self.merged.reindex(self._raw(X), fill_value=self.largest).to_numpy()


class SubsetTree:
    """A tree that labels any rows with a leaf, and its nested subtrees from small to large.

    Parameters
    ----------
    needed : the number of subsets that memory asks for; 1 if the data is small.

    Attributes
    ----------
    below : the leaves under each node.
    subtrees : the candidates, each as the nodes that it ends in.
    """

    def __init__(
        self,
        sample: Rows,
        classify: bool,
        needed: int,
        seed: int,
        readings: dict[Hashable, Reading],
    ) -> None:
        least = max(len(sample) // max(_MOST_TREES, 2 * needed), 20)
        kind = DecisionTreeClassifier if classify else DecisionTreeRegressor
        model, encoder = (
            kind(min_samples_leaf=least, random_state=seed),
            TableEncoder(readings=readings),
        )
        y = sample.y
        if not classify and 0 < y.std() < 1e-3 * max(abs(y.mean()), 1):
            y = (y - y.mean()) / y.std()  # or the tree's sums of squares would lose their digits
        tree = model.fit(encoder.fit_transform(sample.X), y, sample.weight).tree_
        self.router = Pipeline([("encoder", encoder), ("tree", model)])

        children = list(zip(tree.children_left.tolist(), tree.children_right.tolist(), strict=True))
        self.below: dict[int, tuple[int, ...]] = {}
        for node, (left, right) in reversed(list(enumerate(children))):
            self.below[node] = (node,) if left < 0 else self.below[left] + self.below[right]
        loss = tree.impurity * tree.weighted_n_node_samples
        too_large = tree.n_node_samples > 2 * len(sample) / needed

        # Split the nodes that are too large for memory, then those whose split gains most.
        ends, queue, subtrees = {0}, [(False, 0.0, 0)] * (children[0][0] > 0), []
        while True:
            if not queue or not too_large[queue[0][2]]:
                subtrees.append(sorted(ends))
            if not queue:
                break
            node = heapq.heappop(queue)[2]
            ends ^= {node, *children[node]}
            for child in (child for child in children[node] if children[child][0] > 0):
                gain = loss[child] - loss[list(children[child])].sum()
                heapq.heappush(queue, (not too_large[child], -gain, child))
        chosen = np.unique(np.linspace(0, len(subtrees) - 1, _MOST_TREES).round().astype(int))
        self.subtrees = [subtrees[i] for i in chosen]

    def __call__(self, X: Any) -> np.ndarray:
        return leaves_of(self.router, X)

    column: str

    def leaf_of(self, rows: Rows) -> np.ndarray:
        return np.array(sorted(self.below[0]))[rows.columns[self.column]]

    def node_above_each_leaf(self, nodes: Sequence[int]) -> dict[int, int]:
        return {leaf: node for node in nodes for leaf in self.below[node]}
