"""Scheduled ingestion: a flow for one pass over a source, and a deployment of it for each."""

import asyncio
import logging
import os
import re
import signal
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
from prefect import flow, get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.exceptions import PrefectException
from prefect.runner import Runner
from prefect.schedules import Schedule
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Completed, Failed, State
from prefect.types.entrypoint import EntrypointType

from tracker.collection.config import DEFAULT_EVERY_S, Source
from tracker.collection.passes import collect
from tracker.errors import TrackerError
from tracker.flows.ingestion import run_ingestion
from tracker.flows.runtime import named_server
from tracker.flows.schedules import schedule_of
from tracker.flows.server import bounded_history, local_server
from tracker.specs import validated
from tracker.store import Store

POLL_S = 2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

log = logging.getLogger(__name__)


@flow(name="tracker-collect", persist_result=False)
def collect_source(warehouse: str, source: dict[str, Any]) -> State[Any]:
    """Ingest what is new at a source. `source` has the keys of a [[source]] in tracker.toml."""
    store, place = Store(warehouse), validated(Source, source, "source")
    summary = collect(
        store,
        place,
        lambda files: run_ingestion(store, files, place.options(), place.dask, scheduled=True),
        wait=False,
    )
    if summary is None:
        return Completed(name="Skipped", message="An earlier pass is still under way.")
    if summary.failed:
        path, cause = next(iter(summary.failed.items()))
        return Failed(message=f"{summary}. {path}: {cause}")
    return Completed(message=f"{summary}.")


def serve(
    store: Store, sources: Sequence[Source], port: int | None, on_ready: Callable[[str], None]
) -> None:
    """Runs until a signal comes. `on_ready` is given the address of Prefect's UI."""
    scheduled = [(source, schedule_of(source)) for source in sources]
    logging.getLogger("prefect.runner.state_proposer").addFilter(_is_not_a_skipped_pass)
    with suppress(KeyboardInterrupt), _signals_interrupt(), _server(port) as ui_url:
        try:
            asyncio.run(_run(store, scheduled, lambda: on_ready(ui_url)))
        except* (httpx.HTTPError, PrefectException) as errors:
            raise TrackerError(
                f"The Prefect server failed ({errors.exceptions[0]}). Check it, and serve again."
            ) from errors


def _is_not_a_skipped_pass(record: logging.LogRecord) -> bool:
    """The server cancels a pass that falls due during another. The runner calls that aborted."""
    message = record.getMessage()
    return not (message.startswith("Aborted submission") and "CANCELLED" in message)


async def _run(
    store: Store, sources: Sequence[tuple[Source, Schedule]], on_ready: Callable[[], None]
) -> None:
    # A run that was fetched early would hold its source's only slot while it waited.
    runner = Runner("tracker", query_seconds=POLL_S, prefetch_seconds=0, limit=len(sources) + 1)
    for source, schedule in sources:
        await _deploy(runner, store, source, schedule)
    on_ready()
    # The runner stops on SIGTERM by cancelling its runs and pausing its schedules.
    for number in STOP_SIGNALS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
            signal.signal(number, runner.handle_sigterm)
    await runner.start()


async def _deploy(runner: Runner, store: Store, source: Source, schedule: Schedule) -> None:
    deployment = await collect_source.ato_deployment(
        _deployment_name(store, source),
        description=f"{source.label} into {store.root}",
        parameters={
            "warehouse": str(store.root),
            "source": source.model_dump(mode="json", exclude_defaults=True),
        },
        schedule=schedule,
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment_id = await runner.aadd_deployment(deployment)
    async with get_client() as client:
        # A pass that was killed left its slot taken. The source's file lock makes this safe.
        await client.update_global_concurrency_limit(
            f"deployment:{deployment_id}", GlobalConcurrencyLimitUpdate(active_slots=0)
        )
        if not source.cron:
            await client.create_flow_run_from_deployment(deployment_id)
    every_s = source.every_s or DEFAULT_EVERY_S
    when = f"at {source.cron} in {schedule.timezone}" if source.cron else f"every {every_s:g} s"
    log.info("Collecting %s %s.", source.label, when)


def _deployment_name(store: Store, source: Source) -> str:
    """Warehouses that share a server must not replace each other's deployments."""
    readable = re.sub(r"[^\w-]+", "-", source.experiment)
    return f"{readable}-{zlib.crc32(os.fsencode(store.root / source.key)):08x}"


@contextmanager
def _server(port: int | None) -> Iterator[str]:
    """Yields the address of its UI."""
    with ExitStack() as stack:
        if named_server():
            yield get_current_settings().ui_url or ""
            return
        log.info("Starting a Prefect server.")
        url = stack.enter_context(local_server(port, bounded_history()))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        yield url.removesuffix("/api")


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Until the runner has started, SIGTERM ends the command as Ctrl-C does."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
