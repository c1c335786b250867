"""Run the first steps of built-in learners once for all that share them, and without frames."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.pipeline import Pipeline

from dasksemble._core.building.assembly import Assembly
from dasksemble._core.rows import DeferredRows, materialised
from dasksemble._core.types import Estimator, Features
from dasksemble._learners.inspection import n_blind_steps
from dasksemble.encoding import TableEncoder
from dasksemble.feature_sets import FeatureSets, SmoothFeatures
from dasksemble.features import FeatureBuilder

_BUILDING_STEPS = [FeatureBuilder, FeatureSets], [FeatureBuilder, SmoothFeatures]

# From the output of one step to that of the next. Models that hold the same one share its result.
type Step = Callable[[Any], Any]


class SplitLearner(NamedTuple):
    """The steps that a learner may share, then its own, and the estimator that follows."""

    shared: list[Step]
    own: Step
    rest: Estimator


class FeatureSteps:
    """Takes fitted learners apart. Call `split` for all of them before any step is run."""

    def __init__(self) -> None:
        self._encodings: dict[int, Step] = {}
        self._buildings: dict[int, _Building] = {}

    def split(self, learner: Estimator) -> SplitLearner:
        if not (type(learner) is Pipeline and n_blind_steps(learner)):
            return SplitLearner([], _unchanged, learner)
        encoder, *middle, model = (step for _, step in learner.steps)
        if encoder.output == "frame" and list(map(type, middle)) in _BUILDING_STEPS:
            builder, chooser = middle
            building = self._buildings.setdefault(id(encoder), _Building(encoder))
            return SplitLearner([building], _Choosing(building.add(builder), chooser), model)
        encoding = self._encodings.setdefault(id(encoder), partial(_encoded, encoder))
        return SplitLearner([encoding], _unchanged, cast(Pipeline, learner)[1:])


class _Building:
    """One encoder, and all builders after it. It gives one matrix for each of those."""

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder = encoder
        self.builders: list[Estimator] = []

    def add(self, builder: Estimator) -> int:
        """Returns the number of its matrix."""
        if builder not in self.builders:
            self.builders.append(builder)
        return self.builders.index(builder)

    @cached_property
    def _assembly(self) -> Assembly:
        return Assembly(self.builders)  # on demand, since many regions get no row

    def __call__(self, X: Features | DeferredRows) -> list[np.ndarray]:
        return self._assembly(self.encoder._encoded(materialised(X)))


class _Choosing:
    """What one model sees of its builder's matrix."""

    def __init__(self, number: int, chooser: FeatureSets | SmoothFeatures) -> None:
        self.number = number
        self.chooser = chooser

    @cached_property
    def _choose(self) -> Step:
        return self.chooser._of_matrix()

    def __call__(self, matrices: list[np.ndarray]) -> Features:
        return self._choose(matrices[self.number])


def _encoded(encoder: TableEncoder, X: Features | DeferredRows) -> Features:
    return encoder.transform(materialised(X))


def _unchanged[T](X: T) -> T:
    return X
