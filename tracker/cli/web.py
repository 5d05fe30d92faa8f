"""`tracker ui` and `tracker report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracker.api.web import DEFAULT_PORT
from tracker.cli.common import pass_warehouse, warn_if_absent

if TYPE_CHECKING:
    from tracker.api import Warehouse


@click.command()
@click.option(
    "--port", metavar="N", default=DEFAULT_PORT, show_default=True, help="0 takes any free port."
)
@pass_warehouse
def ui(warehouse: Warehouse, port: int) -> None:
    """Serve pages for runs, timelines, schedules, cost and SQL.

    It listens on 127.0.0.1 only. From another machine, use an SSH tunnel.

    \b
    Example: tracker ui --port 8000
    """
    warn_if_absent(warehouse)
    warehouse.ui(port)


@click.command()
@click.argument("refs", metavar="[REF]...", nargs=-1)
@click.option("--output", metavar="FILE", type=Path, required=True, help="The HTML file to write.")
@pass_warehouse
def report(warehouse: Warehouse, refs: tuple[str, ...], output: Path) -> None:
    """Write findings and charts as one offline HTML file.

    With no REF, it is an overview of the warehouse.

    \b
    Example: tracker report gpipe 1f1b --output report.html
    """
    warn_if_absent(warehouse)
    click.echo(f"Wrote {warehouse.report(*refs, output=output)}")
