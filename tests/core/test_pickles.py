"""What a pickle holds. test_stored.py opens those of earlier releases."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

from dasksemble import SubsembleRegressor
from tests.support import ESTIMATORS, Job, as_kind, frame, regression

X, Y = regression(60)


def example(kind):
    job = Job(kind, True)
    learners = [LogisticRegression(), GaussianNB()] if job.classify else [Ridge()]
    if not job.classify:
        learners.append(SubsembleRegressor(Ridge(5.0), cv=2))
    y = np.array(["a", "b", "c"])[np.digitize(Y, [-2, 2])] if job.classify else Y
    return kind(learners, cv=2, random_state=0).fit(frame(X), y, np.exp(X[:, 0]))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_pickle_holds_no_private_class_and_no_features(kind):
    model = example(kind)
    model.predict(X)
    stored = pickle.dumps(model)
    assert b"dasksemble._" not in stored and b"dask." not in stored
    assert X[7, 1].tobytes() not in stored


def test_a_later_format_is_refused():
    model = example(SubsembleRegressor)
    stored = model.__getstate__()
    stored["_fitted"]["format"] += 1
    with pytest.raises(ValueError, match="later dasksemble"):
        SubsembleRegressor().__setstate__(stored)


@pytest.mark.slow
def test_new_process_after_the_cluster_has_closed(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with Client(processes=False, **options):
        model = SubsembleRegressor(KNeighborsRegressor()).fit(as_kind(X, "dask_array", [30]), Y)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    program = "import pickle; m, X = pickle.load(open('model', 'rb')); print(*m.predict(X))"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert_allclose(np.array(printed.split(), dtype=float), model.predict(X))
