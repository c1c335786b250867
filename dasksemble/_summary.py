"""The tables that ``summary`` returns."""

from collections.abc import Sequence

import pandas as pd

from dasksemble._core.state import FittedState, SkippedModel
from dasksemble.regions import RegionalModel


def regional_models(state: FittedState) -> dict[str, RegionalModel]:
    """The final models that are fitted by region, by name."""
    pairs = zip(state.level_one.model_names, state.estimators, strict=True)
    return {name: model for name, model in pairs if isinstance(model, RegionalModel)}


def model_table(state: FittedState, weights: pd.Series | float) -> pd.DataFrame:
    models = state.level_one.models
    columns = {
        "learner": [model.learner_name for model in models],
        "subset": [model.subset_label for model in models],
        "rows": [model.n_rows for model in models],
        "risk": [model.risk for model in models],
        "weight": weights,
        "fit_time": [model.seconds for model in models],
        "risk_basis": [model.risk_basis for model in models],
    }
    table = pd.DataFrame(columns, index=pd.Index(state.level_one.model_names, name="model"))
    if len(state.batches) > 1:
        table["batch"] = pd.array([model.batch for model in models], "Int64")
    if state.skipped:
        table = pd.concat([table, _skipped_table(state.skipped)])
    cut_on = {
        name: ", ".join(dict.fromkeys(str(axis.name) for axis in model.view.axes))
        for name, model in regional_models(state).items()
    }
    if cut_on:
        table["cut_on"] = [cut_on.get(name, "") for name in table.index]
    return table


def _skipped_table(models: Sequence[SkippedModel]) -> pd.DataFrame:
    columns = {
        "learner": [model.learner_name for model in models],
        "subset": [model.subset_label for model in models],
        "rows": 0,
        "weight": 0.0,
        "fit_time": 0.0,
        "risk_basis": "skipped",
    }
    return pd.DataFrame(columns, index=pd.Index([model.name for model in models], name="model"))


def region_table(state: FittedState) -> pd.DataFrame:
    tables = {
        name: pd.DataFrame({"rule": model.view.rules, "rows": model.n_rows, "risk": model.risks})
        for name, model in regional_models(state).items()
    }
    if not tables:
        raise ValueError(
            "This ensemble has no regions. Fit a Subsemble with subsets=Regions(), since "
            '"auto" takes random subsets for linear learners, small data and some other cases. '
            "In a Super Learner, ask the Subsembles in estimators_."
        )
    return pd.concat(tables, names=["model", "region"])
