"""What all kernels have in common, and what those that fit and those that walk trees must add."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import ClassVar, NamedTuple, Protocol

from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import Rows
from dasksemble._core.types import Estimator
from dasksemble._learners.kernels.grid import BlockGrid
from dasksemble._learners.kernels.packed_trees import PackedTrees
from dasksemble._learners.requests import FitRequest, FitSettings


class Kernel:
    """Takes only exact types, and only if it knows each parameter that was changed.

    So a subclass, or a parameter that a later version adds, goes to the estimator's own methods.

    Attributes
    ----------
    known_parameters : for each type, the names of those parameters, with spaces between them.
        With none, only the defaults are taken.
    """

    known_parameters: ClassVar[Mapping[type, str]] = {}

    def accepts(self, estimator: Estimator) -> bool:
        known = self.known_parameters.get(type(estimator))
        return known is not None and changes_only(estimator, known)


class Workload(NamedTuple):
    """The fits of one learner on one subset."""

    outcome: Outcome
    is_numeric: bool  # whether X is a dense matrix of numbers
    n_features: int
    table_rows: int
    subset_rows: float
    n_fits: int
    n_blocks: int


class SolvedFits(Protocol):
    """The work that the fits of one learner share, once it is done."""

    def finish(self, request: FitRequest) -> tuple[Model, int]:
        """The model of one fit, and the number of rows that it trained on.

        Every model must be able to predict. One that is to be kept must be a copy of the
        learner itself, fitted.
        """


class FitKernel(Kernel, ABC):
    """Does all fits of a learner on one subset at once, since they differ by only a fold."""

    @abstractmethod
    def pays(self, work: Workload) -> bool:
        """Whether it can do this work, and more quickly than the learner."""

    @abstractmethod
    def solve(
        self,
        learner: Estimator,
        requests: Sequence[FitRequest],
        subset: Rows,
        grid: BlockGrid,
        settings: FitSettings,
    ) -> SolvedFits:
        """Do the work that the fits share, with the rows' weights if they have any.

        This and `SolvedFits.finish` may raise `ImpreciseError` to leave all fits to the learner.

        Parameters
        ----------
        learner : not to be changed. ``request.seeded(learner)`` gives a copy to fit.
        requests : one for each fold model, and one for the final model.
        subset : all rows of the subset.
        grid : numbers its blocks. Sum over ``grid.block_of_each_row(subset)`` once, and put each
            fit together from the blocks in ``grid.used_by(request)``.
        """


class TreeKernel(Kernel, ABC):
    """Reads a fitted model's trees into `PackedTrees`.

    Attributes
    ----------
    tolerance : the relative difference from the public call that rounding explains.
    """

    tolerance = 1e-10

    @abstractmethod
    def n_trees(self, model: Estimator) -> int: ...

    @abstractmethod
    def rows_to_pay(self, model: Estimator) -> int:
        """Packing takes about as long as the public call does on this many rows."""

    @abstractmethod
    def pack(self, model: Estimator) -> PackedTrees | None:
        """None if the model has a feature that the loops lack, such as linear leaves."""


def find_kernel[K: Kernel](kernels: Iterable[K], estimator: Estimator) -> K | None:
    """The first kernel that accepts the estimator."""
    return next((kernel for kernel in kernels if kernel.accepts(estimator)), None)


def changes_only(estimator: object, known: str) -> bool:
    """Whether all parameters but the `known` ones, which spaces separate, have their defaults."""
    kind: type = type(estimator)
    for name, default in _defaults_of_others(kind, known):
        value = getattr(estimator, name, default)
        if type(value) is not type(default) or value != default:
            return False
    return True


@cache
def _defaults_of_others(kind: type, known: str) -> list[tuple[str, object]]:
    parameters = inspect.signature(kind).parameters.values()
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    return [(each.name, each.default) for each in named if each.name not in known.split()]
