import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def _client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(_client):
    """Work runs on two worker processes."""
    with dask.config.set(scheduler=_client):
        yield _client


@pytest.fixture(params=["local", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("cluster")
