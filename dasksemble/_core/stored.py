"""The format of pickled ensembles, and the upgrade from each earlier one.

A pickle holds the ensemble's parameters, and under ``_fitted`` its `FittedState` as dicts, lists
and arrays around the fitted estimators. So it names no private class. skops stores the same, but
takes no pandas object, and only strings and numbers as a dict's keys. To change what is stored,
raise `PICKLE_FORMAT`, add an upgrade, and add fixtures with ``tests/stored_examples.py``.
"""

import io
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dasksemble._core.history import Batch
from dasksemble._core.models import Model
from dasksemble._core.outcomes import outcome_from_dict
from dasksemble._core.schema import Schema
from dasksemble._core.state import BlockCounts, FittedState, LevelOne, ModelRecord, SkippedModel

PICKLE_FORMAT = 6

# What ``__getstate__`` returns, or a part of it.
type Stored = dict[str, Any]

# These follow from the state, so a pickle leaves them out.
FITTED_ATTRIBUTES = (
    "classes_",
    "column_kinds_",
    "column_notes_",
    "cv_risk_",
    "estimators_",
    "feature_names_in_",
    "final_estimator_",
    "intercept_",
    "level_one_",
    "n_features_in_",
    "n_subsets_",
    "named_estimators_",
    "weights_",
)


# A column's name may be a tuple, so these are stored as pairs.
_BY_COLUMN = ("column_kinds", "column_notes")


def to_stored(state: FittedState) -> Stored:
    level_one = vars(state.level_one) | {
        "outcome": dict(vars(state.outcome)),
        "models": [_with_plain_label(vars(model)) for model in state.level_one.models],
    }
    labels = list(map(_plain_label, state.blocks.subset_labels))
    return with_pairs(vars(state), *_BY_COLUMN) | {
        "format": PICKLE_FORMAT,
        "schema": _stored_schema(state.schema),
        "level_one": level_one,
        "metalearner": state.metalearner._asdict(),
        "blocks": state.blocks._asdict() | {"subset_labels": labels},
        "batches": [batch._asdict() for batch in state.batches],
        "skipped": [_with_plain_label(model._asdict()) for model in state.skipped],
    }


def from_stored(stored: Stored) -> FittedState:
    level_one = stored["level_one"] | {
        "outcome": outcome_from_dict(stored["level_one"]["outcome"]),
        "models": [ModelRecord(**model) for model in stored["level_one"]["models"]],
    }
    fields: Stored = with_dicts(stored, *_BY_COLUMN) | {
        "schema": _loaded_schema(stored["schema"]),
        "level_one": LevelOne(**level_one),
        "metalearner": Model(**stored["metalearner"]),
        "blocks": BlockCounts(**stored["blocks"]),
        "batches": [Batch(**batch) for batch in stored["batches"]],
        "skipped": [SkippedModel(**model) for model in stored["skipped"]],
    }
    del fields["format"]
    return FittedState(**fields)


def with_pairs(attributes: Stored, *names: str) -> Stored:
    """The attributes, with each of these dicts that is there as a list of pairs."""
    present = [name for name in names if attributes.get(name) is not None]
    return attributes | {name: list(attributes[name].items()) for name in present}


def with_dicts(attributes: Stored, *names: str) -> Stored:
    """The reverse of `with_pairs`. It also takes dicts, as in formats up to 5."""
    present = [name for name in names if attributes.get(name) is not None]
    return attributes | {name: dict(attributes[name]) for name in present}


def _plain_label(label: Hashable) -> Hashable:
    return label.to_pydatetime(warn=False) if isinstance(label, pd.Timestamp) else label


def _with_plain_label(model: Stored) -> Stored:
    return model | {"subset_label": _plain_label(model["subset_label"])}


def _stored_schema(schema: Schema) -> Stored:
    categories = [
        (name, _stored_levels(dtype.categories), dtype.ordered)
        for name, dtype in schema.categories.items()
    ]
    return with_pairs(vars(schema), "families", "dtypes") | {"categories": categories}


def _loaded_schema(stored: Stored) -> Schema:
    categories = {
        name: pd.CategoricalDtype(_loaded_levels(levels), ordered)
        for name, levels, ordered in stored["categories"]
    }
    return replace(Schema(**with_dicts(stored, "families", "dtypes")), categories=categories)


def _stored_levels(levels: pd.Index) -> np.ndarray | bytes:
    """Those of a dtype that NumPy lacks, such as text or intervals, are in Arrow's format."""
    if isinstance(levels.dtype, np.dtype):
        return levels.to_numpy()
    file = io.BytesIO()
    pd.DataFrame({"levels": levels}).to_feather(file, compression="uncompressed")
    return file.getvalue()


def _loaded_levels(stored: np.ndarray | bytes) -> pd.Index:
    if isinstance(stored, np.ndarray):
        return pd.Index(stored, dtype=stored.dtype)
    return pd.Index(pd.read_feather(io.BytesIO(stored), use_threads=False)["levels"].array)


def upgraded_ensemble(attributes: Stored) -> Stored:
    """The attributes of a pickled, fitted ensemble in today's format."""
    found = attributes["_fitted"]["format"]
    if found > PICKLE_FORMAT:
        raise ValueError("This ensemble was saved by a later dasksemble. Upgrade to load it.")
    upgrades = {
        1: _from_format_1,
        2: _from_format_2,
        3: _from_format_3,
        4: _from_format_4,
        5: _from_format_5,
    }
    for number in range(found, PICKLE_FORMAT):
        attributes = upgrades[number](attributes)
    return attributes


def _from_format_1(attributes: Stored) -> Stored:
    added = {
        "is_built_in": attributes["estimators"] is None,
        "passthrough_names": list(attributes["level_one_"].columns),
    }
    return attributes | {"_fitted": attributes["_fitted"] | added}


def _from_format_2(attributes: Stored) -> Stored:
    """Up to format 2, the state was spread over ``_fitted`` and the fitted attributes."""
    old = attributes["_fitted"]
    table, blocks = old["models"], old["blocks"]
    models = [
        {
            "name": name,
            "learner_name": row["learner"],
            "subset_label": row["subset"],
            "pool": row["pool"],
            "n_rows": row["rows"],
            "seconds": row["fit_time"],
            "risk": float(risk),
            "risk_basis": row["risk_basis"],
            "class_codes": class_codes,
        }
        for name, row, risk, class_codes in zip(
            table.index,
            table.to_dict("records"),
            attributes["cv_risk_"],
            old["present"],
            strict=True,
        )
    ]
    outcome = {"bounds": old["bounds"]}
    if "classes_" in attributes:
        outcome = {"labels": attributes["classes_"]}
    fitted = {
        "format": 3,
        "schema": old["schema"],
        "level_one": {
            "outcome": outcome,
            "models": models,
            "predictions": attributes["level_one_"].to_numpy(),
            "targets": old["targets"],
            "is_built_in": old["is_built_in"],
            "seed": old["seed"],
        },
        "estimators": attributes["estimators_"],
        "metalearner": {
            "estimator": attributes["final_estimator_"],
            "class_codes": old["final_present"],
        },
        "passthrough_names": old["passthrough_names"] if old["passthrough"] else None,
        "blocks": {
            "n_rows": blocks.to_numpy(),
            "subset_labels": blocks.index.tolist(),
            "fold_names": blocks.columns.tolist(),
        },
        "column_kinds": attributes.get("column_kinds_", {}),
        "column_notes": attributes.get("column_notes_", {}),
        "errors": old["errors"],
    }
    others = {name: value for name, value in attributes.items() if name not in FITTED_ATTRIBUTES}
    return others | {"_fitted": fitted}


def _from_format_3(attributes: Stored) -> Stored:
    return attributes | {"_fitted": attributes["_fitted"] | {"skipped": []}}


def _from_format_4(attributes: Stored) -> Stored:
    """Regressors had no loss but squared error, which is what an outcome with none has."""
    return attributes


def _from_format_5(attributes: Stored) -> Stored:
    """Up to format 5, the schema held pandas' dtypes, and there were no batches."""
    fitted = attributes["_fitted"]
    schema = _stored_schema(Schema(**fitted["schema"]))
    return attributes | {"_fitted": fitted | {"schema": schema, "batches": []}}


# These can be pickled on their own, and then carry no format number.


def upgraded_encoder(attributes: Stored) -> Stored:
    """In format 1, a `TableEncoder` read no free text and limited no number."""
    if "readings" in attributes:
        return attributes
    attributes = attributes | {"readings": None}
    if "kinds_" not in attributes:  # it was not fitted
        return attributes
    sizes = [len(levels) for levels in attributes["levels_"].values()]
    return attributes | {
        "readings_": {name: {"kind": kind} for name, kind in attributes["kinds_"].items()},
        "words_": {},
        "low_": -np.inf,
        "high_": np.inf,
        "indicators_": [np.array([1]) if size == 2 else np.arange(min(size, 32)) for size in sizes],
    }


def upgraded_nonnegative(attributes: Stored) -> Stored:
    """In format 1, the non-negative metalearners had only ``pools``."""
    return {"cautious": False, "prior_rows": 0, "frugal": False} | attributes


def upgraded_network(attributes: Stored) -> Stored:
    """Up to format 3, a network held scikit-learn's perceptron, and scaled y itself."""
    if "alpha" not in attributes:
        return attributes
    kept = ("epochs", "random_state", "classes_", "n_features_in_")
    upgraded = {name: attributes[name] for name in kept if name in attributes}
    upgraded |= {"hidden": (64, 32), "least_steps": 1, "learning_rate": 0.01}
    if "model_" not in attributes:  # it was not fitted
        return upgraded
    *coefs, last_coef = attributes["model_"].coefs_
    *intercepts, last_intercept = attributes["model_"].intercepts_
    mean, scale = attributes.get("mean_", 0), attributes.get("scale_", 1)
    return upgraded | {
        "coefs_": [*coefs, scale * last_coef.astype(float)],
        "intercepts_": [*intercepts, mean + scale * last_intercept.astype(float)],
    }
