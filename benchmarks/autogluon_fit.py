"""Fit AutoGluon for accuracy.py, which calls this with an interpreter that has it.

Usage: python autogluon_fit.py FOLDER TASK

It reads train.parquet and test.parquet in FOLDER, and writes result.npz there.
"""

import sys
import time

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "root_mean_squared_error"}

folder, task = sys.argv[1:]
train, test = (pd.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test"))
model = TabularPredictor("target", task, METRICS[task], path=f"{folder}/models", verbosity=0)

start = time.perf_counter()
model.fit(train, presets="medium_quality", time_limit=60)
fitted = time.perf_counter()
output = (
    model.predict(test) if task == "regression" else model.predict_proba(test).sort_index(axis=1)
)
seconds = fitted - start, time.perf_counter() - fitted
np.savez(f"{folder}/result.npz", output=output.to_numpy(), seconds=seconds)
