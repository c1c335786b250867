"""The local process pool, forks, thread limits and other state of the user's process."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_array_equal
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_info, threadpool_limits

import dasksemble
from dasksemble import SubsembleRegressor, SuperLearnerRegressor, default_library
from dasksemble._execution.user_code import is_library_only
from tests.support import Seen, as_kind, regression, run, until

X, Y = regression(2000)
PRELUDE = """
import os, signal, time, dask, numpy as np, psutil
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import *
from dasksemble import *
from dasksemble._execution import processes
dask.config.set(num_workers=2)
X = np.random.default_rng(0).normal(size=(20_000, 3))
y = X[:, 0] + X[:, 1] ** 2

def fit(learner=GradientBoostingRegressor(n_estimators=40), n=2000, **options):
    return SubsembleRegressor(learner, **{"cv": 5, "random_state": 0} | options).fit(X[:n], y[:n])

def pool():
    return [p for p in psutil.Process().children() if "LokyProcess" in str(p.as_dict(["cmdline"]))]

def warm_up():
    fit(GradientBoostingRegressor(n_estimators=400), n=100)
    assert len(pool()) == 2
    with processes.borrow(2) as borrowed:
        borrowed.executor.submit(int).result()
"""


def script(program, folder):
    """Run a program as a user's script, whose classes are in __main__."""
    (folder / "script.py").write_text(PRELUDE + program)
    return run(sys.executable, "script.py", cwd=folder)


def test_only_library_code_may_leave_the_process():
    assert is_library_only([default_library(True, n, 5) for n in (100, 5000)])
    assert is_library_only(make_pipeline(FunctionTransformer(np.log1p), LGBMRegressor()))
    for own in (Seen(), FunctionTransformer(regression), FunctionTransformer(lambda X: X)):
        assert not is_library_only(make_pipeline(own, Ridge()))
    assert not is_library_only(Ridge(alpha=threading.Lock()))


@pytest.mark.slow
def test_processes_start_only_for_fits_that_gain_from_them(tmp_path):
    program = """
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
for _ in range(30):
    fit(KNeighborsRegressor(), n=200)
X = np.tile(X, 4)
fit(DecisionTreeRegressor(max_depth=2), n=20_000)
with dask.config.set(scheduler="threads"):
    fit(GradientBoostingRegressor(n_estimators=400), n=100)
fit(n=100)
print(len(pool()))
for _ in range(10):
    fit(n=100)
print(len(pool()))
"""
    assert script(program, tmp_path) == "0\n2\n"


@pytest.mark.slow
def test_a_fit_finishes_where_processes_cannot_start(tmp_path):
    program = """
os.environ["PYTHONHOME"] = "nowhere"
for _ in range(2):
    print(fit(GradientBoostingRegressor(n_estimators=400), n=100).score(X, y) > 0.5)
"""
    assert script(program, tmp_path) == "True\nTrue\n"


OWN_CLASS = """
COLUMN = 2
class Own(RegressorMixin, BaseEstimator):
    OPTIONS = {"n_estimators": 40}
    def fit(self, X, y):
        self.column_, self.process_ = COLUMN, os.getpid()
        self.model_ = GradientBoostingRegressor(**self.OPTIONS).fit(X[:, [COLUMN]], y)
        return self
    def predict(self, X):
        return self.model_.predict(X[:, [self.column_]])

def check(**options):
    global COLUMN
    before = dict(vars(Own))
    for COLUMN in (2, 0, 2):
        model = fit(Own(), n=300, cv=2, **options).estimators_[0]
        assert model.column_ == COLUMN and type(model) is Own
        assert all(vars(Own)[name] is member for name, member in before.items())
    return model
"""


@pytest.mark.slow
def test_the_users_code_stays_here_and_library_code_gives_the_same_model(tmp_path):
    program = """
warm_up()
assert check().process_ == os.getpid()
in_pool = fit().predict(X)
with dask.config.set(scheduler="threads"):
    print(np.array_equal(fit().predict(X), in_pool))
"""
    assert script(OWN_CLASS + program, tmp_path) == "True\n"


@pytest.mark.slow
def test_clusters_and_checkpoints_leave_the_users_classes_alone(tmp_path):
    program = """
if __name__ == "__main__":
    from distributed import Client
    check(checkpoint="store")
    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None):
        print(check().process_ != os.getpid())
"""
    assert script(OWN_CLASS + program, tmp_path) == "True\n"


@pytest.mark.slow
def test_the_pool_outlives_ctrl_c_and_is_replaced_after_a_kill(tmp_path):
    program = """
warm_up()
expected, first = fit().predict(X), pool()
for process in first:
    process.send_signal(signal.SIGINT)
time.sleep(1)
assert np.array_equal(fit().predict(X), expected) and pool() == first
first[0].kill()
time.sleep(1)
assert np.array_equal(fit().predict(X), expected)

import threading
warm_up()
threading.Timer(2, pool()[0].kill).start()
try:
    fit([("slow", GradientBoostingRegressor(n_estimators=5000))])
except RuntimeError as error:
    print(error)
assert np.array_equal(fit().predict(X), expected)
"""
    assert "process died while it fitted the learner 'slow'" in script(program, tmp_path)


@pytest.mark.slow
def test_a_failing_fit_does_not_stop_another_threads():
    def fit(*learners):
        with pytest.raises(ValueError, match="-1") if len(learners) > 1 else open(os.devnull):
            return SubsembleRegressor(list(learners), random_state=0).fit(X, Y).level_one_

    good, bad = GradientBoostingRegressor(), GradientBoostingRegressor(n_estimators=-1)
    with dask.config.set(num_workers=2), ThreadPoolExecutor(1) as other:
        expected = fit(good)
        future = other.submit(fit, good)
        while not future.done():
            fit(good, bad)
        assert_array_equal(future.result(), expected)


@pytest.mark.slow
def test_the_pool_ends_with_a_terminated_driver():
    program = "warm_up(); print(flush=True); fit(GradientBoostingRegressor(n_estimators=10**5))"
    with subprocess.Popen(
        [sys.executable, "-c", PRELUDE + program], stdout=subprocess.PIPE
    ) as driver:
        driver.stdout.readline()
        children = psutil.Process(driver.pid).children()
        busy = sum(sum(child.cpu_times()[:2]) for child in children) + 1
        until(lambda: sum(sum(child.cpu_times()[:2]) for child in children) > busy)
        driver.send_signal(signal.SIGTERM)

    def is_alive(child):
        return child.is_running() and child.status() != psutil.STATUS_ZOMBIE

    try:
        until(lambda: not any(map(is_alive, children)), seconds=10)
    finally:
        for child in filter(is_alive, children):
            child.kill()


@pytest.mark.slow
def test_fit_and_predict_work_after_a_fork(tmp_path):
    program = """
warm_up()
model = fit(HistGradientBoostingRegressor(max_iter=5), n=20_000, subsets=1, cv=0.2)
expected = model.estimators_[0].predict(X)  # this thread has now started OpenMP's
assert model.predict(X).shape == y.shape and fit(n=500)
if not (child := os.fork()):
    signal.alarm(60)
    same = np.allclose(model.transform(X[:100])[:, 0], expected[:100])
    same &= np.allclose(model.transform(X)[:, 0], expected)
    fit()
    with dask.config.set(scheduler="sync"):
        fit(HistGradientBoostingRegressor(max_iter=5))
    os._exit(0 if same else 1)
print(os.waitpid(child, 0)[1])
"""
    assert script(program, tmp_path) == "0\n"


@pytest.mark.slow
def test_prediction_needs_no_folder_to_write_to(tmp_path):
    """Files stand where Numba's cache folders would go, which stops root too."""
    package = shutil.copytree(
        Path(dasksemble.__file__).parent,
        tmp_path / "dasksemble",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for folder in [path for path in package.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    program = """
os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = __file__
os.environ.pop("NUMBA_CACHE_DIR", None)
model = fit(RandomForestRegressor(3), n=200)
print(np.ptp([model.predict(X[:1]) for _ in range(4)]), "numba" in __import__("sys").modules)
"""
    assert script(program, tmp_path) == "0.0 True\n"


def thread_counts():
    return [pool["num_threads"] for pool in threadpool_info()]


def test_thread_limits_are_restored_whichever_thread_leaves_last():
    with threadpool_limits(2):
        model = SubsembleRegressor(KNeighborsRegressor(), cv=2).fit(X, Y)
    before = thread_counts()
    for _ in range(5):
        model.predict(da.from_array(X, chunks=(300, 3))).compute(num_workers=3)
    assert thread_counts() == before
    for limit in (1, 2):
        with threadpool_limits(limit, "blas"):
            pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            assert max(pool["num_threads"] for pool in pools) == limit


class Spy(LGBMRegressor):
    def fit(self, X, y):
        self.threads_ = max(*thread_counts(), self.n_jobs)
        return super().fit(X, y)


def test_the_users_thread_limit_is_never_raised():
    model = SuperLearnerRegressor(Spy(n_estimators=1, verbose=-1), cv=0.2)
    with dask.config.set(num_workers=2), threadpool_limits(1):
        assert model.fit(X, Y).estimators_[0].threads_ == 1


def test_dasks_configuration_is_never_touched(anywhere):
    """Not even for a moment, which concurrent fits would make lasting."""
    before, seen = repr(dask.config.config), set()

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("simplify", "from_graph"):
            seen.add(repr(dask.config.config))

    data = as_kind(X, "dask_frame")
    sys.setprofile(watch)
    try:
        SubsembleRegressor(KNeighborsRegressor(), cv=2).fit(data, Y)
    finally:
        sys.setprofile(None)
    assert seen == {before}
