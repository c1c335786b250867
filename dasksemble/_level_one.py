"""From the fit tasks' results to a fitted ensemble: level one, risks and the metalearner."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dasksemble._learners import fit_learner, seeded
from dasksemble._losses import risks
from dasksemble._plan import Plan
from dasksemble._prediction import Predictor, metalearner_input
from dasksemble._rows import Picked, Rows, Where, both
from dasksemble._schema import Schema
from dasksemble._tasks import Fit, Results, Settings, attempt, finite
from dasksemble.metalearners import _BY_NAME, _Weighted

PICKLE_FORMAT = 1
_MANY_SUBSETS = 16  # past this, the default metalearner shrinks each learner's weights


def combine(
    plan: Plan,
    settings: Settings,
    schema: Schema,
    within: Where,
    parts: Sequence[Results],
    filters: Sequence[Where],
    rows: Sequence[Rows],
    finish: Callable[..., Any],
    *rest: Any,
) -> Any:
    """Fit the ensemble of one context. `finish` gets it, and its final models' predictions."""
    results = {key: result for part in parts for key, result in part.items()}
    folds, final = plan.folds[within], both(within, plan.final)
    rows = [Rows(r.X.copy(), r.columns) if isinstance(r.X, Picked) else r for r in rows]
    tests = dict(zip(filters, rows, strict=True))
    members, models, errors = [], [], []
    for member in plan.members:
        trains = dict.fromkeys([final, *(fold.train for fold in folds)])
        own = [results[member.name, train] for train in trains if (member.name, train) in results]
        if error := next((result.error for result in own if result.error), None):
            errors.append(error)
        else:
            seconds = sum(result.seconds for result in own)
            members.append(member)
            models.append((member.learner, member.subset.label, own[0].rows, seconds, member.basis))
    if not members:
        raise RuntimeError(f"Every model failed. The first: {errors[0]}")

    def predictions(train: Where, test: Where) -> list[np.ndarray]:
        trains = (final if member.basis == "out-of-bag" else train for member in members)
        return [results[m.name, t].predictions[test] for m, t in zip(members, trains, strict=True)]

    # Level one: each row as predicted by the models that left its fold out, in input order.
    held_out = Rows.concat([tests[fold.test] for fold in folds])
    order = np.argsort(held_out.columns["row"], kind="stable")
    if len(order) > plan.level_one_rows:  # a sample of a holdout can be slightly over
        order = order[np.linspace(0, len(order) - 1, plan.level_one_rows).round().astype(int)]
    if not len(order):
        raise ValueError("No row was validated. Raise level_one_rows, or the share in cv.")
    by_fold = [predictions(fold.train, fold.test) for fold in folds]
    Z = np.empty((len(members), len(order), *by_fold[0][0].shape[1:]))
    for m, pieces in enumerate(zip(*by_fold, strict=True)):
        np.concatenate(pieces).take(order, axis=0, out=Z[m], mode="clip")
    kept = held_out.columns.keys() & {"row", "y", "sample_weight", "groups"}
    held_out = Rows(held_out.X, {name: held_out.columns[name] for name in kept}).take(order)

    ensemble = copy.copy(plan.template)
    names = pd.Index([member.name for member in members], name="model")
    finals = [results[name, final] for name in names]
    columns = ["learner", "subset", "rows", "fit_time", "risk_basis"]
    ensemble._fitted = {
        "format": PICKLE_FORMAT,
        "models": pd.DataFrame(models, index=names, columns=columns),
        "present": [result.present for result in finals],
        "schema": vars(schema).copy(),
        "bounds": plan.bounds,
        "seed": plan.seed,
        "targets": held_out.columns,
        "errors": errors + [note for result in finals for note in result.dropped],
        "passthrough": ensemble.passthrough,
    }
    _describe(ensemble, schema, settings.classes)
    ensemble.estimators_ = [result.model for result in finals]
    ensemble.n_subsets_ = len({member.subset for member in plan.members})
    Z = Z.swapaxes(0, 1)
    ensemble.level_one_ = pd.DataFrame(
        Z.reshape(len(Z), -1),
        index=pd.Index(held_out.columns["row"], name="row"),
        columns=level_one_columns(names, settings.classes),
        copy=False,
    )
    risk = risks(Z, held_out.y, held_out.weight, settings.classes is not None)
    ensemble.cv_risk_ = pd.Series(risk, index=names, name="risk")
    with settings.active():
        fit_metalearner(ensemble, held_out.X)
        outer = {
            where: (np.stack(predictions(final, where), axis=1), tests[where])
            for where in filters[len(folds) :]
        }
        return finish(ensemble, outer, *rest)


def as_learner(ensemble: Any, outer: Mapping[Where, tuple[np.ndarray, Rows]], fit: Fit) -> Results:
    """A nested ensemble's result, in the form of any other learner's."""
    results: Results = {}
    with attempt(fit, results) as result:
        models, predictor = ensemble._fitted["models"], Predictor(ensemble)
        result.rows = int(models.drop_duplicates("subset")["rows"].sum())
        result.seconds, result.dropped = models["fit_time"].sum(), ensemble._fitted["errors"]
        result.model = ensemble if fit.keep else None
        result.present = np.arange(predictor.n_classes) if predictor.n_classes else None
        for where, (Z, rows) in outer.items():
            prediction = finite(predictor.combine(Z, rows.X))
            result.predictions[where] = np.clip(prediction, *fit.bounds or (None, None))
    return results


def _describe(ensemble: Any, schema: Schema, classes: np.ndarray | None) -> None:
    if classes is not None:
        ensemble.classes_ = classes
    if schema.width is not None:
        ensemble.n_features_in_ = schema.width
    if schema.names and all(isinstance(name, str) for name in schema.names):
        ensemble.feature_names_in_ = np.array(schema.names, dtype=object)


def level_one_columns(models: Sequence[str], classes: np.ndarray | None) -> list[str]:
    if classes is None or len(classes) == 2:
        return list(models)
    return [f"{model}:{label}" for model in models for label in classes]


def fit_metalearner(ensemble: Any, features: Any = None) -> None:
    """Set ``final_estimator_``, and for a named metalearner ``weights_`` and ``intercept_``."""
    state, final = ensemble._fitted, ensemble.final_estimator
    classes, models = getattr(ensemble, "classes_", None), state["models"]
    if isinstance(final, str):
        final = _BY_NAME[final][classes is not None]()  # type: ignore[misc]
        if hasattr(final, "pools") and models["learner"].value_counts().max() > _MANY_SUBSETS:
            final.pools = pd.factorize(models["learner"])[0].tolist()
    else:
        final = seeded(final, state["seed"], "final_estimator")
    rows, present = Rows(ensemble.level_one_.to_numpy(), state["targets"]), None
    if isinstance(final, _Weighted):
        if classes is not None:
            final.set_params(classes=classes)
        final.fit(rows.X, rows.y if classes is None else classes[rows.y], rows.weight)
        ensemble.weights_ = pd.Series(final.weights_, index=models.index, name="weight")
        ensemble.intercept_ = final.intercept_
    else:
        Z = metalearner_input(rows.X.copy(), list(ensemble.level_one_.columns), features)
        final, present = fit_learner(final, Rows(Z, copy.deepcopy(rows.columns)), classes)
    ensemble.final_estimator_ = final
    ensemble._fitted = state | {"final_present": present}


def warn_of_dropped(errors: Sequence[str]) -> None:
    for error in dict.fromkeys(errors):
        warnings.warn(f"{error}\nThe ensemble goes on without that model.", stacklevel=4)
