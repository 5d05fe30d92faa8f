"""What every flow runs on: one Prefect server, and threads or a Dask cluster for its tasks."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import State
from prefect.task_runners import ThreadPoolTaskRunner

from tracker.errors import TrackerError
from tracker.flows import keep_loopback_off_proxies

P = ParamSpec("P")
R = TypeVar("R")

SERVER_START_S = 180
DRAIN_S = 10
THREADS_AT_MOST = 4

log = logging.getLogger(__name__)


def run_flow(flow: Flow[P, R], dask: str | None, /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Tasks that the flow submits run on the Dask cluster at this address, else in threads."""
    with _task_runner(dask) as runner, _server():
        return flow.with_options(task_runner=runner)(*args, **kwargs)


def may_pass(_task: object, _task_run: object, state: State[Any]) -> bool:
    """A task's `retry_condition_fn`. A fault in the input would only come again."""
    return not isinstance(state.data, TrackerError)


def named_server() -> str | None:
    """The address of the API that the user's Prefect settings name, once it has answered."""
    keep_loopback_off_proxies()
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise TrackerError(
                    f"No Prefect server answers at {url} ({error}). Start it, or unset "
                    "PREFECT_API_URL to have a local one started."
                )
    return url


def send_last_reports() -> None:
    """Logs and task states are sent in the background, and must not find the server gone."""
    APILogWorker.drain_all(timeout=DRAIN_S)
    EventsWorker.drain_all(timeout=DRAIN_S)


@contextmanager
def _server() -> Iterator[None]:
    if named_server():
        yield
        return
    from prefect.server.api.server import SubprocessASGIServer

    log.info("PREFECT_API_URL is not set, so a temporary Prefect server is starting.")
    server = SubprocessASGIServer()
    try:
        server.start(timeout=SERVER_START_S)
        # Dask workers get this setting with their tasks. Without it each would start a server.
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            yield
    finally:
        send_last_reports()
        server.stop()


@contextmanager
def _task_runner(dask: str | None) -> Iterator[Any]:
    if not dask:
        yield ThreadPoolTaskRunner(max_workers=min(os.cpu_count() or 1, THREADS_AT_MOST))
        return
    try:
        from tracker.flows.dask_cluster import cluster_runner
    except ModuleNotFoundError as error:
        raise TrackerError(
            f"Running on Dask needs {error.name}. Install Tracker with its `dask` extra."
        ) from error
    with cluster_runner(dask) as runner:
        yield runner


def _without_traceback(record: logging.LogRecord) -> bool:
    """Our own errors say all that a user needs."""
    if record.exc_info and isinstance(record.exc_info[1], TrackerError):
        record.exc_info = None
    return True


for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_without_traceback)
