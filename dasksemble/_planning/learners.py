"""Decide which learners an ensemble fits, and on which subsets."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import cycle, product
from typing import cast

from sklearn.base import is_classifier

from dasksemble._core.columns.reading import Reading
from dasksemble._core.ensemble import Ensemble, Subsemble
from dasksemble._core.outcomes import Outcome
from dasksemble._core.types import Estimator, NamedEstimator
from dasksemble._data.census import Census
from dasksemble._learners.fitting import check_can_fit
from dasksemble._learners.inspection import table_encoder_of, unfitted_copy
from dasksemble._learners.naming import kept_entries
from dasksemble._library.candidates import built_in_learner, library_for
from dasksemble._library.problem import Problem
from dasksemble._planning.plan import Subset
from dasksemble.encoding import TableEncoder


def choose_learners(
    ensemble: Ensemble,
    outcome: Outcome,
    census: Census,
    subset_rows: float,
    readings: Mapping[Hashable, Reading],
) -> list[NamedEstimator]:
    """The listed learners, or else the library. Built-in ones are sized for the subsets."""
    problem = Problem(
        classify=is_classifier(ensemble),
        n_rows=int(subset_rows),
        n_features=census.schema.width,
        is_sparse=bool(census.schema.is_sparse),
        is_scalable=isinstance(ensemble, Subsemble),
        n_classes=max(census.outcome.width, 2),
    ).with_loss_of(outcome)
    learners = _named_learners(ensemble, problem)
    if ensemble.estimators is None:
        learners = library_for(problem, deep=ensemble.time_limit is not None)
    for name, learner in learners:
        check_can_fit(name, learner, census.outcome, census.is_weighted)
    return [(name, _with_readings(_without_fit(learner), readings)) for name, learner in learners]


def learners_of(ensemble: Ensemble) -> list[Estimator]:
    """The listed learners as far as they are known before the data; none for the whole library."""
    any_table = Problem(is_classifier(ensemble), n_rows=1_000, n_features=10)
    return [learner for _, learner in _named_learners(ensemble, any_table)]


def _named_learners(ensemble: Ensemble, problem: Problem) -> list[NamedEstimator]:
    return [
        (name, built_in_learner(entry, problem) if isinstance(entry, str) else entry)
        for name, entry in kept_entries(ensemble)
    ]


def _without_fit(learner: Estimator) -> Estimator:
    """A learner that the user has fitted would otherwise travel whole to each of its tasks."""
    try:
        return unfitted_copy(learner)
    except Exception:  # its fits will fail too, and report that under its name
        return learner


def _with_readings(learner: Estimator, readings: Mapping[Hashable, Reading]) -> Estimator:
    """A learner whose encoder reads the columns as was decided from all rows."""
    encoder = table_encoder_of(learner)
    if encoder is None or encoder.readings or not readings:
        return learner
    learner = unfitted_copy(learner)
    cast(TableEncoder, table_encoder_of(learner)).set_params(readings=readings)
    return learner


def assign_subsets(
    ensemble: Ensemble, learners: Sequence[NamedEstimator], subsets: Sequence[Subset]
) -> list[tuple[NamedEstimator, Subset]]:
    """The learner and the subset of each model, in the order of level one."""
    if not (isinstance(ensemble, Subsemble) and ensemble.assignment == "divisor"):
        return list(product(learners, subsets))
    if len(subsets) < len(learners):
        raise ValueError(
            f'assignment="divisor" gives each subset one learner, but there are '
            f'{len(learners)} learners and {len(subsets)} subsets. Add subsets, or use "crossprod".'
        )
    return list(zip(cycle(learners), subsets))
