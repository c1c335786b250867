import os

import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

from tests.support import ESTIMATORS, Job, wait_for_stray_tasks

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # also for the processes that tests start

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_stray_tasks():
    yield
    wait_for_stray_tasks()


@pytest.fixture(scope="session")
def workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as cluster:
        yield cluster


@pytest.fixture
def cluster(workers):
    """Work runs on two worker processes."""
    with Client(workers) as client:
        yield client


@pytest.fixture(params=["local", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("cluster")


@pytest.fixture(params=ESTIMATORS, ids=lambda kind: kind.__name__)
def estimator_job(request, anywhere):
    return Job(request.param, fits=True)


@pytest.fixture(params=[*ESTIMATORS, None], ids=lambda kind: getattr(kind, "__name__", "evaluate"))
def job(request, anywhere):
    """Each estimator's fit, and cross_validate; with no client and on a cluster."""
    return Job(request.param or ESTIMATORS[0], fits=request.param is not None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick tests repeat on a cluster only the pairing and moving of rows."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        moves_rows = item.path.name in ("test_pairing.py", "test_subsemble.py")
        if params.get("anywhere") == "cluster" and not moves_rows:
            item.add_marker(pytest.mark.slow)
