"""Keep an ensemble's predictor, with its packed trees, until one of its models changes."""

import operator
import weakref
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from sklearn.pipeline import Pipeline

from dasksemble._core.ensemble import Ensemble
from dasksemble._core.state import FittedState
from dasksemble._core.types import Estimator
from dasksemble._learners.inspection import FORESTS
from dasksemble._prediction.predictor import Predictor
from dasksemble.averaging import FoldMean
from dasksemble.regions import RegionalModel
from dasksemble.scaling import Scaled

_COEFFICIENTS = ("coef_", "intercept_", "weights_")


class _Snapshot:
    """The attributes of some fitted estimators. Fitting one again replaces some of them.

    It holds live views of those attributes, so that a check need not search the estimators again.
    """

    def __init__(self, estimators: Sequence[Estimator]) -> None:
        self.estimators = list(estimators)
        self.containers: list[Iterable[object]] = []
        self.trees: list[Estimator] = []
        self.coefficients: list[np.ndarray] = []  # these may also be edited in place
        self._seen: set[int] = set()
        self._add_all(self.estimators)
        self.objects, self.values = self._contents()

    def is_current_for(self, estimators: Sequence[Estimator]) -> bool:
        objects, values = self._contents()
        return (
            are_same(estimators, self.estimators)
            and are_same(objects, self.objects)
            and values == self.values
        )

    def _contents(self) -> tuple[list[object], list[bytes]]:
        objects = [*chain.from_iterable(self.containers), *(tree.tree_ for tree in self.trees)]
        return objects, [each.tobytes() for each in self.coefficients]

    def _add_all(self, estimators: Sequence[Estimator]) -> None:
        self.containers.append(estimators)
        for estimator in estimators:
            self._add(estimator)

    def _add(self, estimator: Estimator) -> None:
        """Note an estimator, and those inside it that a kernel may read."""
        if id(estimator) in self._seen:
            return
        self._seen.add(id(estimator))
        attributes = getattr(estimator, "__dict__", {})
        self.containers.append(attributes.values())
        for name in _COEFFICIENTS:
            if isinstance(values := attributes.get(name), np.ndarray):
                self.coefficients.append(values)
        if type(estimator) in FORESTS:
            self.containers.append(estimator.estimators_)
            self.trees += estimator.estimators_
        elif isinstance(estimator, Scaled):
            self._add(estimator.estimator)
        elif isinstance(estimator, RegionalModel):
            self.containers.append(estimator.estimators)
            for of_region in estimator.estimators:
                self._add_all(of_region)
        elif isinstance(estimator, FoldMean):
            self._add_all(estimator.estimators)
        elif isinstance(estimator, Pipeline):
            self.containers.append(estimator.steps)
            for _, step in estimator.steps:
                self._add(step)


def are_same(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two lists hold the very same objects."""
    return len(first) == len(second) and all(map(operator.is_, first, second, strict=True))


# Kept apart from the ensembles, so that nothing compiled enters a pickle.
_predictors: weakref.WeakKeyDictionary[Ensemble, tuple[_Snapshot, Predictor]]
_predictors = weakref.WeakKeyDictionary()


def predictor_of(ensemble: Ensemble, state: FittedState) -> Predictor:
    """The predictor of an earlier call if the models are the same, and otherwise a new one."""
    estimators = [state.metalearner.estimator, *state.estimators]
    if (earlier := _predictors.get(ensemble)) is not None:
        snapshot, predictor = earlier
        if snapshot.is_current_for(estimators):
            return predictor
    predictor = Predictor(state, owner=type(ensemble).__name__)
    _predictors[ensemble] = _Snapshot(estimators), predictor
    return predictor
