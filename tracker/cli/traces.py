from typing import Any

import click

import tracker
from tracker.cli.common import pass_warehouse


@click.command("trace")
@click.argument("ref")
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    required=True,
    help="The file to write. A name that ends in .gz is compressed.",
)
@click.option(
    "--label", metavar="TEXT", help="Ranks are named 'TEXT node N'. Default: the run's name."
)
@click.option("--ranks", metavar="LIST", help="Only these ranks, such as 0,4-7.")
@click.option("--steps", metavar="LIST", help="Only these steps, such as 2-10.")
@click.option("--align/--no-align", default=True, help="Correct each rank's clock. Default: yes.")
@pass_warehouse
def export_trace(warehouse: "tracker.Warehouse", ref: str, **options: Any) -> None:
    """Write a run's ranks as one trace, for Perfetto or chrome://tracing.

    Example: tracker export trace gpipe --steps 2-3 --output gpipe.json.gz
    """
    click.echo(warehouse.export_trace(ref, **options))
