"""Fit AutoGluon for accuracy.py, which calls this with an interpreter that has it.

Usage: python autogluon_fit.py FOLDER TASK [ROWS]

It reads train.parquet and test.parquet in FOLDER, and writes result.npz there. With ROWS, it also
times that many predictions of one row, with its models kept in memory.
"""

import sys
import time

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "root_mean_squared_error"}

folder, task, *single_rows = sys.argv[1:]
train, test = (pd.read_parquet(f"{folder}/{part}.parquet") for part in ("train", "test"))
model = TabularPredictor("target", task, METRICS[task], path=f"{folder}/models", verbosity=0)

start = time.perf_counter()
model.fit(train, presets="medium_quality", time_limit=60)
fitted = time.perf_counter()
output = (
    model.predict(test) if task == "regression" else model.predict_proba(test).sort_index(axis=1)
)
seconds = fitted - start, time.perf_counter() - fitted

row_seconds = []
if single_rows:
    model.persist()
    predict = model.predict if task == "regression" else model.predict_proba
    for number in range(int(single_rows[0])):
        row = test[number : number + 1]
        start = time.perf_counter()
        predict(row)
        row_seconds.append(time.perf_counter() - start)
np.savez(f"{folder}/result.npz", output=output.to_numpy(), seconds=seconds, row_seconds=row_seconds)
