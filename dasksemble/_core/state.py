"""All that a fit has learned, as one value. The estimators' fitted attributes are views of it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from dasksemble._core.absent_classes import AbsentClasses
from dasksemble._core.history import Batch, Scope, class_shares, scopes_of
from dasksemble._core.losses import Loss
from dasksemble._core.models import Model
from dasksemble._core.outcomes import Outcome
from dasksemble._core.rows import Rows
from dasksemble._core.schema import Schema
from dasksemble._core.types import Columns, Estimator

# Where a model's level-one predictions come from. Those of a frozen model are unverified.
type RiskBasis = Literal["cross-validated", "holdout", "out-of-bag", "unverified"]


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """What is known of one learner on one subset.

    Attributes
    ----------
    subset_label : None in a Super Learner.
    pool : a number that it shares with the same learner's models on the other subsets.
    n_rows : the rows that its final model trained on.
    seconds : the time of all its fits and their predictions.
    class_codes : those of its final `Model`, among the classes of its batch.
    batch : the number of the `Batch` that it trained on.
    times_idle : how often in a row it had no weight, before the latest weights were learned.
    """

    name: str
    learner_name: str
    subset_label: Hashable
    pool: int
    n_rows: int
    seconds: float
    risk: float
    risk_basis: RiskBasis
    class_codes: np.ndarray | None
    batch: int = 0
    times_idle: int = 0


@dataclass(frozen=True, kw_only=True)
class LevelOne:
    """The models' held-out predictions, and all else that a metalearner is fitted from.

    Attributes
    ----------
    predictions : rows x columns, with `outcome.width` columns for each model.
    targets : ``y`` and ``row``; also ``sample_weight``, ``groups`` and ``leaf``, where they apply.
    is_built_in : whether all learners are from the built-in library.
    seed : for a metalearner that has none of its own.
    """

    outcome: Outcome
    models: Sequence[ModelRecord]
    predictions: np.ndarray
    targets: Columns
    is_built_in: bool
    seed: int

    @property
    def model_names(self) -> list[str]:
        return [model.name for model in self.models]

    @property
    def column_names(self) -> list[str]:
        return self.outcome.column_names(self.model_names)

    @property
    def rows_by_model(self) -> Rows:
        """The targets, with rows x models (x classes) as their features."""
        return Rows(self.outcome.by_model(self.predictions), self.targets)

    @property
    def absent_classes(self) -> np.ndarray:
        """For each class, whether no row with weight has it. Numbers count as one class."""
        if self.outcome.class_codes is None:
            return np.array([False])
        y, weight = self.targets["y"], self.targets.get("sample_weight")
        return np.bincount(y, weight, len(self.outcome.class_codes)) == 0

    def take(self, index: np.ndarray) -> LevelOne:
        """Only the rows at these positions."""
        rows = Rows(self.predictions, self.targets).take(index)
        return replace(self, predictions=rows.X, targets=rows.columns)

    def select(self, numbers: Sequence[int]) -> LevelOne:
        """Only these models."""
        kept = self.rows_by_model.X[:, numbers]
        models = [self.models[number] for number in numbers]
        return replace(self, models=models, predictions=kept.reshape(len(kept), -1))


class Combiner(NamedTuple):
    """The part of a `FittedState` that turns its models' predictions into the ensemble's.

    Attributes
    ----------
    loss : adapted to level one, so that it knows how near a prediction may be to its range's end.
    """

    outcome: Outcome
    metalearner: Model
    passthrough_names: list[str] | None
    loss: Loss


class SkippedModel(NamedTuple):
    """The first fields of a `ModelRecord`, for a model that there was no time for."""

    name: str
    learner_name: str
    subset_label: Hashable


class BlockCounts(NamedTuple):
    """The level-one rows that each subset has in each fold."""

    n_rows: np.ndarray  # subsets x folds
    subset_labels: list[Hashable]
    fold_names: list[str]


@dataclass(frozen=True, kw_only=True)
class FittedState:
    """A fitted ensemble. Pickles hold the field names of this module; see `stored`.

    Attributes
    ----------
    estimators : the final models, in the order of level one. Empty if they were not kept.
    passthrough_names : the names under which the metalearner gets level one beside the features.
        None if it gets no features.
    column_kinds, column_notes : how the built-in encoders read each raw column, if any do.
    errors : those of the models that were dropped.
    skipped : the models that ``time_limit`` left unfinished.
    transform_has_features : whether ``transform`` gives the features after the predictions.
    batches : those of ``partial_fit``. After a plain fit there are none.
    group_hashes : for a Subsemble, one for each group that some model has trained on.
    """

    schema: Schema
    level_one: LevelOne
    estimators: Sequence[Estimator]
    metalearner: Model
    passthrough_names: list[str] | None
    blocks: BlockCounts
    column_kinds: dict[Hashable, str]
    column_notes: dict[Hashable, str]
    errors: list[str]
    skipped: Sequence[SkippedModel]
    transform_has_features: bool = False
    batches: Sequence[Batch] = ()
    group_hashes: np.ndarray | None = None

    @property
    def outcome(self) -> Outcome:
        return self.level_one.outcome

    @property
    def combiner(self) -> Combiner:
        rows = self.level_one.rows_by_model
        loss = self.outcome.loss.adapted_to(rows.y, rows.weight)
        return Combiner(self.outcome, self.metalearner, self.passthrough_names, loss)

    @property
    def scopes(self) -> list[Scope] | None:
        """What each model knows, if they come from batches."""
        if not self.batches:
            return None
        scopes = scopes_of(self.batches, self.schema, self.outcome)
        return [scopes[model.batch] for model in self.level_one.models]

    @property
    def weights(self) -> np.ndarray:
        """Those of a named metalearner. For any other, all models count alike."""
        return getattr(self.metalearner.estimator, "weights_", np.ones(len(self.level_one.models)))

    def absent_classes(self, has_weight: np.ndarray | None = None) -> AbsentClasses | None:
        """None if every model has met every class. `has_weight` overrides the metalearner's."""
        has_met = np.array([scope.has_class for scope in self.scopes or ()])
        if has_met.all():
            return None
        if has_weight is None:
            has_weight = self.weights != 0
        return AbsentClasses(has_met, class_shares(self.batches), has_weight)

    def select(self, numbers: Sequence[int]) -> FittedState:
        """Only these models. The metalearner stays as it is."""
        estimators = [self.estimators[number] for number in numbers]
        return replace(self, level_one=self.level_one.select(numbers), estimators=estimators)

    @property
    def final_models(self) -> list[Model]:
        pairs = zip(self.estimators, self.level_one.models, strict=True)
        return [Model(estimator, record.class_codes) for estimator, record in pairs]
