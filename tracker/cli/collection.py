"""`tracker collect` and `tracker serve`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.cli.common import pass_warehouse
from tracker.cli.ingestion import print_summary

if TYPE_CHECKING:
    from tracker.api import Warehouse


@click.command()
@click.argument("config", default="tracker.toml")
@pass_warehouse
def collect(warehouse: Warehouse, config: str) -> None:
    """Ingest what is new at each source in CONFIG, once.

    CONFIG defaults to tracker.toml. Each [[source]] in it has a path, perhaps SSH hosts, and any
    option of `tracker ingest`. Unchanged files are not read, and deleted runs stay deleted. Then
    each [[alert]] is sent the rows of its query that are new.

    \b
    Example: tracker collect lab.toml
    """
    print_summary(warehouse.collect(config))


@click.command()
@click.argument("config", default="tracker.toml")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="For the Prefect server that it starts. Default: 4200, or any if that is taken.",
)
@pass_warehouse
def serve(warehouse: Warehouse, config: str, port: int | None) -> None:
    """Keep collecting each source in CONFIG on its schedule.

    CONFIG defaults to tracker.toml; a source gives every_s or cron. Alerts fire after each pass.
    It uses the Prefect server in PREFECT_API_URL, else starts one on 127.0.0.1. Ctrl-C or SIGTERM
    stops it.

    \b
    Example: tracker serve lab.toml
    """
    warehouse.serve(config, port)
