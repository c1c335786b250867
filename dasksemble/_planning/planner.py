"""Make the plan of an ensemble, and of those nested in it, from what is known of the data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasksemble._core import limits
from dasksemble._core.checks import is_option
from dasksemble._core.columns.reading import Reading
from dasksemble._core.ensemble import Ensemble, Subsemble
from dasksemble._core.filters import ALL_ROWS, RowFilter, all_of, columns_of, matches
from dasksemble._core.rows import Rows
from dasksemble._core.seeds import derive_seed, draw_seed
from dasksemble._core.state import RiskBasis
from dasksemble._core.types import Estimator, NamedEstimator
from dasksemble._data.census import Census
from dasksemble._learners.declared_loss import with_loss_of
from dasksemble._learners.inspection import are_built_in, gains_from_averaging, is_frozen
from dasksemble._learners.out_of_bag import has_out_of_bag
from dasksemble._learners.validity import check_can_stack
from dasksemble._planning.labels import Labels
from dasksemble._planning.learners import assign_subsets, choose_learners
from dasksemble._planning.parameters import Strategies
from dasksemble._planning.plan import Fold, Nesting, Plan, PlannedModel, Subset, smallest_parts
from dasksemble._planning.subsets import SubsetLayout
from dasksemble._planning.validation import FoldInputs, Folds, make_folds

_LEAST_OUT_OF_BAG_ROWS = 50

# Takes a key and a value. Returns what the checkpoint holds under that key; if there is nothing, it
# stores the value and returns that.
type LoadOrStore = Callable[[tuple[object, ...], int], int]


@dataclass(frozen=True)
class Facts:
    """All that planning may know. Finding it out is what takes passes over the data.

    Attributes
    ----------
    labels : the label columns that exist before planning, with the census.
    strategies : those of each ensemble in the graph, by its path.
    readings : how encoders read the raw columns, if any do.
    targets : y and the groups of all rows, if a splitter needs them.
    load_or_store : lets a fit that resumes from a checkpoint make the same choices as the first.
    """

    seed: int
    labels: Labels
    strategies: Mapping[str, Strategies]
    readings: Mapping[Hashable, Reading]
    targets: Rows | None
    load_or_store: LoadOrStore

    @property
    def census(self) -> Census:
        return self.labels.census


def make_plan(ensemble: Ensemble, facts: Facts) -> tuple[Plan, Labels]:
    """The plan of a plain fit, and every label column that its filters use."""
    return plan_ensemble(ensemble, facts, facts.labels, Nesting(facts.seed))


def plan_ensemble(
    ensemble: Ensemble, facts: Facts, labels: Labels, nesting: Nesting
) -> tuple[Plan, Labels]:
    """The plan of one ensemble, and `labels` with the columns that it adds."""
    census, strategies = facts.census, facts.strategies[nesting.path]

    outcome = with_loss_of(ensemble, census.outcome)

    # The models: each is a learner on a subset.
    layout = strategies.subsets.layout(labels, nesting)
    sizes = [subset.n_rows for subset in smallest_parts(layout.subsets)]
    rows_per_subset = np.median(sizes) * nesting.table_share
    learners = choose_learners(ensemble, outcome, census, rows_per_subset, facts.readings)
    pairs = assign_subsets(ensemble, learners, layout.subsets)
    check_can_stack(ensemble.final_estimator, outcome, len(pairs), census.is_weighted)

    # The folds.
    n_columns = len(pairs) * census.outcome.width
    n_most = _most_level_one_rows(ensemble, facts, nesting, n_columns, layout)
    may_average = any(_wants_fold_mean(ensemble.refit, learner) for _, learner in learners)
    inputs = FoldInputs(
        may_average=may_average,
        labels=labels.plus(*layout.coarser),
        nesting=nesting,
        round_robin=layout.round_robin,
        level_one_rows=n_most,
        targets=facts.targets,
        n_view_models=_n_view_models(len(pairs), facts, nesting) if layout.has_only_views else None,
    )
    folds, labels = make_folds(strategies.validation, inputs)

    # The rows of level one: those in the folds' test sets, or a sample of them.
    n_validated = census.n_rows * nesting.table_share * folds.validated_share
    n_expected = int(min(n_validated, n_most))
    limits.check_level_one(n_expected, n_columns)
    census.outcome.check_level_one(n_expected, census.class_shares)
    _check_no_subset_is_emptied(layout.subsets, folds, labels)
    labels, sample = labels.with_sample(
        nesting.column("sample"), nesting.seed_for("sample"), share=n_most / n_validated
    )
    by_training_set = {
        training_set: [_within(fold, training_set, sample) for fold in its_folds]
        for training_set, its_folds in folds.by_training_set.items()
    }

    plan = Plan(
        ensemble=parameters_only(ensemble),
        outcome=outcome,
        seed=nesting.seed,
        models=[_planned_model(*pair, ensemble.refit, folds, census, nesting) for pair in pairs],
        folds=by_training_set,
        final_filter=ALL_ROWS if _always_refits(ensemble.refit) else folds.final_filter,
        tests_every_row=folds.tests_every_row,
        max_level_one_rows=int(n_most),
        expected_level_one_rows=n_expected,
        clip_range=census.y_range if getattr(ensemble, "clip", False) else None,
        n_resolutions=layout.n_resolutions,
        tree=layout.tree,
        may_fail=nesting.may_fail or ensemble.on_error == "drop",
        is_built_in=are_built_in([learner for _, learner in learners]),
        readings=facts.readings,
    )
    training_share = nesting.table_share * (1 - folds.validated_share / folds.n_folds)
    return _with_nested_plans(plan, facts, labels, nesting.path, training_share)


def _within(fold: Fold, training_set: RowFilter, sample: RowFilter) -> Fold:
    """The fold inside one training set, where it tests only the rows of the level-one sample."""
    train = all_of(training_set, fold.train)
    test = all_of(training_set, fold.test, sample)
    return Fold(fold.name, train, test)


def _with_nested_plans(
    plan: Plan, facts: Facts, labels: Labels, path: str, training_share: float
) -> tuple[Plan, Labels]:
    """Plan each ensemble among the learners, for every training set of its fits."""
    finals = [plan.final_training_set(each) for each in plan.folds]
    of_folds = [fold.train for folds in plan.folds.values() for fold in folds]
    training_sets = list(dict.fromkeys(finals + of_folds))
    models = []
    for model in plan.models:
        learner = model.learner
        if isinstance(learner, Ensemble) and not isinstance(plan.ensemble, Subsemble):
            seed = derive_seed(model.seed, model.learner_name)
            nesting = Nesting(
                seed=seed if learner.random_state is None else draw_seed(learner.random_state),
                path=f"{path}{model.name}/",
                training_sets=training_sets,
                table_share=training_share,
                may_fail=plan.may_fail,
            )
            nested, labels = plan_ensemble(learner, facts, labels, nesting)
            model = replace(model, nested=nested)
        models.append(model)
    return replace(plan, models=models), labels


def _planned_model(
    named_learner: NamedEstimator,
    subset: Subset,
    refit: bool | str,
    folds: Folds,
    census: Census,
    nesting: Nesting,
) -> PlannedModel:
    name, learner = named_learner
    averages_folds = _averages_folds(refit, learner, folds)
    # Out-of-bag predictions can replace folds only with no subsets, groups or weights.
    bags_will_do = (
        folds.allow_out_of_bag
        and not averages_folds
        and subset.column is None
        and census.groups is None
        and not census.is_weighted
        and census.n_rows * nesting.table_share >= _LEAST_OUT_OF_BAG_ROWS
    )
    risk_basis: RiskBasis = "holdout" if folds.is_holdout else "cross-validated"
    if is_frozen(learner):
        risk_basis = "unverified"
    elif bags_will_do and has_out_of_bag(learner):
        risk_basis = "out-of-bag"
    parts = [
        _planned_model(named_learner, part, refit, folds, census, nesting) for part in subset.parts
    ]
    # The regions of all views have the same codes.
    identity = (subset.column, subset.codes) if subset.is_regional else subset.codes
    return PlannedModel(
        name=name if subset.label is None else f"{name}[{subset.label}]",
        learner_name=name,
        learner=learner,
        subset=subset,
        seed=derive_seed(nesting.seed, identity),
        risk_basis=risk_basis,
        averages_folds=averages_folds,
        shares_encoding=folds.tests_every_row and list(nesting.training_sets) == [ALL_ROWS],
        parts=parts,
    )


def _always_refits(refit: bool | str) -> bool:
    return not is_option(refit, "auto") and bool(refit)


def _wants_fold_mean(refit: bool | str, learner: Estimator) -> bool:
    if is_option(refit, "auto"):
        return gains_from_averaging(learner)
    return not refit and not is_frozen(learner)


def _averages_folds(refit: bool | str, learner: Estimator, folds: Folds) -> bool:
    """The one model of a holdout is the final model as it is."""
    if folds.is_holdout or not _wants_fold_mean(refit, learner):
        return False
    # The fold models of a time series, for one, would all miss its latest rows.
    folds_suit = folds.tests_every_row and folds.n_folds >= limits.FOLDS_TO_AVERAGE
    return folds_suit or not is_option(refit, "auto")


def _most_level_one_rows(
    ensemble: Ensemble, facts: Facts, nesting: Nesting, n_columns: int, layout: SubsetLayout
) -> int:
    census, wanted = facts.census, ensemble.level_one_rows
    if not isinstance(wanted, str):
        return wanted or census.n_rows
    n_features = census.schema.width or 1
    standard = limits.AUTO_LEVEL_ONE_ROWS
    if layout.has_only_views:
        standard = limits.AUTO_LEVEL_ONE_ROWS_FOR_VIEWS
    rows = limits.auto_level_one_rows(standard, n_columns, n_features, census.class_shares.min())
    # Reuse the first run's number, so that adding a learner keeps the checkpoint valid.
    key = "level_one_rows", nesting.seed, nesting.path, len(layout.subsets)
    # Two views and two random subsets must not share their number.
    return facts.load_or_store((*key, "views") if layout.has_only_views else key, rows)


def _n_view_models(n_models: int, facts: Facts, nesting: Nesting) -> int:
    """The first run's number, so that adding a learner keeps the folds and the checkpoint."""
    return facts.load_or_store(("view_models", nesting.seed, nesting.path), n_models)


def _check_no_subset_is_emptied(subsets: Sequence[Subset], folds: Folds, labels: Labels) -> None:
    """Random subsets are spread over the folds. Any others may lie within one."""
    column = subsets[0].column
    if column is None or column not in labels.census.strata.levels:
        return
    examples = labels.examples()
    codes = examples[column]
    for fold in next(iter(folds.by_training_set.values())):
        if not all(name in examples for name in columns_of(fold.train)):
            continue  # a splitter's folds show only in the rows themselves
        trained = set(codes[matches(examples, fold.train, len(codes))].tolist())
        emptied = [subset.label for subset in subsets if trained.isdisjoint(subset.codes)]
        if emptied:
            raise ValueError(
                f"{len(emptied)} subsets, such as {emptied[0]!r}, have all their rows in "
                f"{fold.name}, which leaves none to train on. Merge small subsets or "
                "partitions, or spread each over two or more folds and groups."
            )


def parameters_only[E: Ensemble](ensemble: E) -> E:
    """A copy without any earlier fit, which would otherwise travel in the graph."""
    bare = object.__new__(type(ensemble))
    bare.__dict__.update(ensemble.get_params(deep=False))
    return bare
