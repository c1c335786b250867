"""The tools that users would pick instead of a Subsemble, each trained from Parquet files.

Each function takes a `Study` and a learning rate, and returns a function that predicts a frame.
All are called after any start-up, so only reading and training are timed.
"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import dask.dataframe as dd
import lightgbm
import numpy as np
import pandas as pd
import xgboost

PATIENCE = 50
VALIDATION_ROWS = 20_000
SAMPLE_SHARE = 0.1
LIGHTGBM = {"num_leaves": 127, "reg_lambda": 1, "verbose": -1, "random_state": 0}
XGBOOST = {"max_depth": 8, "tree_method": "hist", "seed": 0}


@dataclass(frozen=True)
class Study:
    """A folder of files with numbers and a column "target", whose rows are in random order."""

    folder: Path
    n_classes: int  # 0 for regression
    most_rounds: int

    @property
    def files(self):
        return sorted((self.folder / "train").glob("*.parquet"))

    def validation(self):
        """The rows to stop early on. A Subsemble gets them as training rows."""
        return split(pd.read_parquet(self.files[0]))

    def rounds_file(self, rate):
        return self.folder / f"rounds-{rate}"


def split(frame):
    return frame.drop(columns="target"), frame["target"]


def predictor(model, study):
    return model.predict_proba if study.n_classes else model.predict


def _fit_lightgbm(study, rate, frame):
    kind = lightgbm.LGBMClassifier if study.n_classes else lightgbm.LGBMRegressor
    model = kind(**LIGHTGBM, learning_rate=rate, n_estimators=study.most_rounds)
    y = frame.pop("target")
    X_valid, y_valid = study.validation()
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return model.fit(frame, y, eval_X=(X_valid,), eval_y=(y_valid,), callbacks=[stop])


def lightgbm_in_memory(study, rate):
    model = _fit_lightgbm(study, rate, pd.read_parquet(study.files[1:]))
    study.rounds_file(rate).write_text(str(model.best_iteration_))
    return predictor(model, study)


def lightgbm_on_a_sample(study, rate):
    """A tenth of the rows."""
    files = study.files[1:]
    frame = pd.read_parquet(files[: int(np.ceil(SAMPLE_SHARE * len(files)))])
    return predictor(_fit_lightgbm(study, rate, frame), study)


def lightgbm_dask(study, rate):
    """Its workers can't stop early together, so it is told the best number of rounds for free."""
    kind = lightgbm.DaskLGBMClassifier if study.n_classes else lightgbm.DaskLGBMRegressor
    n_rounds = int(study.rounds_file(rate).read_text())
    model = kind(**LIGHTGBM, learning_rate=rate, n_estimators=n_rounds, tree_learner="data")
    # Unless the frame is persisted, Dask joins the files of y, and not those of X.
    model.fit(*split(dd.read_parquet(study.files[1:]).persist()))
    return predictor(model.to_local().set_params(num_threads=os.cpu_count()), study)


class _Files(xgboost.DataIter):
    def __init__(self, files, cache):
        super().__init__(cache_prefix=f"{cache}/pages")
        self.files = files
        self.reset()

    def reset(self):
        self.remaining = iter(self.files)

    def next(self, input_data):
        file = next(self.remaining, None)
        if file is not None:
            X, y = split(pd.read_parquet(file))
            input_data(data=X, label=y)
        return file is not None


def xgboost_external_memory(study, rate):
    parameters = XGBOOST | {"eta": rate}
    if study.n_classes == 2:
        parameters["objective"] = "binary:logistic"
    elif study.n_classes:
        parameters |= {"objective": "multi:softprob", "num_class": study.n_classes}
    with tempfile.TemporaryDirectory() as cache:
        train = xgboost.ExtMemQuantileDMatrix(_Files(study.files[1:], cache))
        booster = xgboost.train(
            parameters,
            train,
            study.most_rounds,
            evals=[(xgboost.DMatrix(*study.validation()), "validation")],
            early_stopping_rounds=PATIENCE,
            verbose_eval=False,
        )
        del train  # it removes its own cache
    return booster[: booster.best_iteration + 1].inplace_predict
