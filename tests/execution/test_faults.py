"""Real workers and drivers that arrive late, die or are interrupted."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin
from numpy.testing import assert_array_equal
from sklearn.tree import ExtraTreeRegressor

from dasksemble import SubsembleRegressor
from tests.support import ROOT, until

pytestmark = pytest.mark.slow
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


class SlowTree(ExtraTreeRegressor):
    def fit(self, X, y):
        time.sleep(0.15)
        return super().fit(X, y)


def slowly(block):
    time.sleep(0.1)
    return block


def fit(**options):
    data = (
        da.random.default_rng(0).random((4000, 4), chunks=(500, 4)).map_blocks(slowly, dtype=float)
    )
    model = SubsembleRegressor(
        SlowTree(max_depth=4), subsets=4, cv=4, **{"random_state": 0} | options
    )
    model.fit(data[:, :3], data.sum(axis=1))
    return model.predict(np.random.default_rng(1).random((50, 3)))


@pytest.fixture(scope="module")
def expected():
    with dask.config.set(scheduler="threads"):
        return fit()


def new_cluster(n_workers):
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **LOOPBACK)


def test_a_fit_waits_for_workers_and_says_so(expected, capsys):
    with new_cluster(0) as cluster, Client(cluster):
        threading.Timer(1, cluster.scale, [2]).start()
        assert_array_equal(fit(), expected)
    assert "no workers yet" in capsys.readouterr().err


def test_a_fit_wakes_an_adaptive_cluster(expected):
    with new_cluster(0) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=2, interval="200ms")
        assert_array_equal(fit(), expected)


@contextmanager
def worker(cluster, wrapper=(), **env):
    """A worker process with no nanny, which could fail to replace it."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
    env = os.environ | {"PYTHONPATH": str(ROOT), **env}
    with subprocess.Popen([*wrapper, *command, *options], env=env) as process:
        try:
            yield process
        finally:
            process.kill()


class Trigger(SchedulerPlugin):
    """Fires when the first task of a stage has finished."""

    def __init__(self, stage):
        self.stage, self.fired = stage, threading.Event()

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory" and self.stage in str(key):
            self.fired.set()


@pytest.mark.parametrize("fault", ["kill one", "kill all", "retire"])
@pytest.mark.parametrize("stage", ["census", "shuffle-transfer", "fit:"])
def test_lost_workers_change_nothing(expected, stage, fault):
    with new_cluster(0) as cluster, Client(cluster) as client, ExitStack() as stack:
        workers = [stack.enter_context(worker(cluster)) for _ in range(2)]
        client.wait_for_workers(2, timeout=60)
        trigger, done = Trigger(stage), []
        cluster.scheduler.add_plugin(trigger)

        def disturb():
            done.append(trigger.fired.wait(60))
            if fault == "retire":
                client.retire_workers(list(client.nthreads())[:1])
            for process in workers[: {"kill one": 1, "kill all": 2}.get(fault, 0)]:
                process.kill()
                stack.enter_context(worker(cluster))

        (thread := threading.Thread(target=disturb)).start()
        assert_array_equal(fit(), expected)
        assert done == [True]
        thread.join()


def test_a_fit_says_when_all_workers_have_left(expected, capsys):
    with new_cluster(0) as cluster, Client(cluster), ExitStack() as stack:
        first = stack.enter_context(worker(cluster))
        cluster.scheduler.add_plugin(trigger := Trigger("fit:"))

        def replace_after_the_message():
            trigger.fired.wait(60)
            first.kill()
            try:
                until(lambda: "all workers have left" in capsys.readouterr().err)
                told.append(True)
            finally:
                stack.enter_context(worker(cluster))

        told = []
        threading.Thread(target=replace_after_the_message).start()
        assert_array_equal(fit(), expected)
        assert told


class Crashing(ExtraTreeRegressor):
    def fit(self, X, y):
        os._exit(1)


def test_a_learner_that_kills_its_worker_is_named():
    limit = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with limit, new_cluster(0) as cluster, Client(cluster), worker(cluster):
        model = SubsembleRegressor([("my tree", Crashing())], cv=2)
        with pytest.raises(RuntimeError, match="died while it fitted the learner 'my tree'"):
            model.fit(np.eye(20), np.arange(20))


def test_workers_share_no_disk(expected, tmp_path):
    """Each worker mounts an empty file system of its own over the scratch and checkpoint folder."""
    if subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    wrapper = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$TMPDIR" && exec "$@"', "sh"]
    with new_cluster(0) as cluster, Client(cluster) as client, ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(worker(cluster, wrapper, TMPDIR=str(tmp_path)))
        client.wait_for_workers(2, timeout=60)
        with dask.config.set({"temporary-directory": str(tmp_path)}):
            assert_array_equal(fit(checkpoint=tmp_path / "store"), expected)
        assert (tmp_path / "store").exists()
        assert not any(client.run(os.path.exists, tmp_path / "store").values())


def driver(program, tmp_path):
    env = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(tmp_path / "scratch")}
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [
        sys.executable,
        "-c",
        f"{prelude}from tests.execution.test_faults import *\n{program}",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, env=env, text=True, **pipes)


INTERRUPTED = "try:\n fit()\nexcept KeyboardInterrupt:\n print('stopped', flush=True); input()"


def test_ctrl_c_removes_scratch_files(tmp_path):
    with driver(INTERRUPTED, tmp_path) as process:
        until(lambda: list(tmp_path.glob("scratch/*/*")))
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "stopped\n"
        assert not list(tmp_path.glob("scratch/*"))
        process.communicate("\n", timeout=30)


def test_ctrl_c_frees_the_cluster(tmp_path):
    with new_cluster(2) as cluster, Client(cluster) as client:
        cluster.scheduler.add_plugin(trigger := Trigger("fit:"))
        with driver(
            f"c = Client('{cluster.scheduler_address}')\n{INTERRUPTED}", tmp_path
        ) as process:
            assert trigger.fired.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped\n"
            until(lambda: not cluster.scheduler.tasks, 10)  # while the driver is still connected
            until(
                lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()), 10
            )
            process.communicate("\n", timeout=30)


def test_a_killed_driver_resumes_without_a_seed(tmp_path):
    store = tmp_path / "store"
    program = f"dask.config.set(scheduler='threads'); fit(random_state=None, checkpoint='{store}')"
    with driver(program, tmp_path) as process:
        until(lambda: len(list(store.glob("fits/*"))) > 8)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in store.glob("fits/" + "?" * 64)}
    assert len(kept) < 22
    resumed = fit(random_state=None, checkpoint=store)
    assert len(list(store.glob("fits/" + "?" * 64))) == 22  # 20 fits, the seed and the sample
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in kept.items())
    for path in store.glob("fits/*"):
        if path.stat().st_size > 200:
            path.unlink()
    assert_array_equal(fit(random_state=None, checkpoint=store), resumed)
