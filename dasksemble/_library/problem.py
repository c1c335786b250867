"""What the built-in learners are sized for."""

from dataclasses import dataclass, replace
from typing import Any

from dasksemble._core.outcomes import Continuous, Outcome

SMALL_ROWS = 2_000
LARGE_ROWS = 100_000
_FEW_CLASSES = 4


@dataclass(frozen=True)
class Problem:
    """A task and the shape of its data.

    Attributes
    ----------
    n_rows : those that each learner trains on.
    n_features : None for one column of text.
    is_scalable : whether the learners are for the subsets of a Subsemble.
    loss, quantile : those of a regressor.
    """

    classify: bool
    n_rows: int
    n_features: int | None
    is_sparse: bool = False
    is_scalable: bool = False
    n_classes: int = 2
    loss: str = "squared_error"
    quantile: float | None = None

    def with_loss_of(self, outcome: Outcome) -> Problem:
        if isinstance(outcome, Continuous):
            return replace(self, loss=outcome.loss_name, quantile=outcome.quantile)
        return self

    @property
    def has_own_loss(self) -> bool:
        """Whether it is a regression with another loss than squared error."""
        return self.loss != "squared_error"

    @property
    def loss_params(self) -> dict[str, Any]:
        """For a model that can minimise any loss."""
        return {"loss": self.loss, "quantile": self.quantile} if self.has_own_loss else {}

    @property
    def is_table(self) -> bool:
        """Whether X is dense, and has columns."""
        return self.n_features is not None and not self.is_sparse

    @property
    def is_small(self) -> bool:
        return self.n_rows < SMALL_ROWS

    @property
    def is_large(self) -> bool:
        return self.n_rows >= LARGE_ROWS

    @property
    def must_save_memory(self) -> bool:
        """Whether all the added features would be too many."""
        return self.is_scalable or self.is_large

    @property
    def has_many_classes(self) -> bool:
        return self.n_classes > _FEW_CLASSES

    def by_task[T](self, for_regression: T, for_classes: T) -> T:
        return for_classes if self.classify else for_regression

    def by_size[T](self, small: T, medium: T, large: T) -> T:
        return small if self.is_small else large if self.is_large else medium
