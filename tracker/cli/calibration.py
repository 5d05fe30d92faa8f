"""`tracker calibrate`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.cli.common import pass_warehouse
from tracker.cli.output import printable

if TYPE_CHECKING:
    from tracker.api import Warehouse


@click.command()
@click.argument("ref")
@click.option(
    "--output",
    "-o",
    metavar="SPEC",
    type=click.Path(dir_okay=False),
    required=True,
    help="The TOML file to write.",
)
@click.option("--steps", metavar="LIST", help="Such as 2-10. Default: all but the first.")
@pass_warehouse
def calibrate(warehouse: Warehouse, ref: str, output: str, steps: str | None) -> None:
    """Fit a spec to a measured pipeline run.

    It measures the order, each rank's passes, the hops, the gradient exchange and the optimizer,
    and reports how well they replay the run. `tracker simulate` and `tracker plan` then predict,
    and the `predictions` view holds each prediction against the runs that test it.

    \b
    Example: tracker calibrate gpipe --output gpipe.toml --steps 2-10
    """
    click.echo(printable(str(warehouse.calibrate(ref, output, steps=steps))))
