"""`tracker runs`, `show`, `compare` and `diff`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

import click

from tracker.cli.common import format_option, pass_warehouse, print_rows, warn_if_absent
from tracker.cli.output import printable, tabulated
from tracker.reports.listing import list_runs
from tracker.reports.units import shortened
from tracker.results import Table

if TYPE_CHECKING:
    from tracker.api import Warehouse
    from tracker.reports.report import Report

log = logging.getLogger(__name__)

RUNS_SHOWN = 200
OPERATION_CHARACTERS = 70


@click.command()
@click.argument("refs", metavar="[REF]...", nargs=-1)
@click.option("--experiment", help="Only this experiment's runs, of every version.")
@format_option
@pass_warehouse
def runs(
    warehouse: Warehouse, refs: tuple[str, ...], experiment: str | None, output_format: str
) -> None:
    """List runs, the latest first.

    \b
    Example: tracker runs --experiment gpipe
    """
    warn_if_absent(warehouse)
    table = list_runs(warehouse._store(), refs, experiment)
    if output_format != "table":
        print_rows(table, output_format)
        return
    brief = table.without("params", "note").without_empty_columns()
    rows = [[run_id[:8], *rest] for run_id, *rest in brief.rows[:RUNS_SHOWN]]
    print_rows(Table(brief.columns, rows))
    if len(rows) < len(table.rows):
        log.info(
            "These are the latest %d of %d. --format csv prints all.", len(rows), len(table.rows)
        )


@click.command()
@click.argument("ref")
@format_option
@pass_warehouse
def show(warehouse: Warehouse, ref: str, output_format: str) -> None:
    """Describe a run: findings first, then its figures.

    \b
    Example: tracker show gpipe@0/baseline
    """
    print_report(warehouse._show(ref), output_format)


@click.command()
@click.argument("refs", metavar="REF...", nargs=-1, required=True)
@format_option
@pass_warehouse
def compare(warehouse: Warehouse, refs: tuple[str, ...], output_format: str) -> None:
    """Put runs side by side, measured or simulated.

    Measured runs show the operations that account for the change from the first. Schedules are
    ranked by time per sample. A prediction beside its measurement shows its error.

    \b
    Example: tracker compare baseline slow-node
    """
    print_report(warehouse._compare(*refs), output_format)


@click.command()
@click.argument("before", metavar="REF")
@click.argument("after", metavar="REF")
@format_option
@pass_warehouse
def diff(warehouse: Warehouse, before: str, after: str, output_format: str) -> None:
    """Show what changed between two versions, and what that did.

    \b
    Example: tracker diff geo-18-nodes@1 geo-18-nodes@2
    """
    print_report(warehouse._diff(before, after), output_format)


def print_report(report: Report, output_format: str) -> None:
    for warning in report.warnings:
        log.warning("%s", warning)
    if output_format != "table":
        print_rows(report.table, output_format)
        return
    blocks = [printable("\n".join(report.findings))] if report.findings else []
    for title, table in report.sections.items():
        blocks.append(f"{click.style(printable(title), bold=True)}\n{tabulated(_brief(table))}")
    click.echo("\n\n".join(blocks))


def _brief(table: Table) -> Table:
    """A kernel's name can run to a thousand characters."""
    if table.columns[0] != "operation":
        return table
    rows = [[name and shortened(name, OPERATION_CHARACTERS), *rest] for name, *rest in table.rows]
    return Table(table.columns, rows)
