"""A real Prefect server and a real Dask cluster on loopback, each started once per test run."""

import pytest


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    from tracker.flows.server import local_server

    env = {
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    with local_server(0, env) as url:
        yield env | {"PREFECT_API_URL": url}


@pytest.fixture
def prefect_server(prefect_api, monkeypatch):
    """Points this process and its children at the server. Yields a client of it."""
    for name, value in prefect_api.items():
        monkeypatch.setenv(name, value)
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_HOME, temporary_settings

    settings = {setting: prefect_api[setting.name] for setting in (PREFECT_API_URL, PREFECT_HOME)}
    with temporary_settings(settings), get_client(sync_client=True) as client:
        yield client


@pytest.fixture(scope="session")
def dask_cluster(prefect_api):
    """Two worker processes. One that is killed is replaced."""
    import distributed

    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        env=prefect_api,
    ) as cluster:
        yield cluster


@pytest.fixture
def dask_address(prefect_server, dask_cluster):
    return dask_cluster.scheduler_address
