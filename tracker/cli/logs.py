import click

import tracker
from tracker.cli.common import pass_warehouse


@click.command("epoch-csv")
@click.argument("refs", metavar="[REF]...", nargs=-1)
@click.option(
    "--output",
    "-o",
    metavar="DIR",
    type=click.Path(file_okay=False),
    required=True,
    help="The folder to write to.",
)
@pass_warehouse
def export_epoch_csv(warehouse: "tracker.Warehouse", refs: tuple[str, ...], output: str) -> None:
    """Write the time and cost of each epoch and run as CSV.

    The files are epoch_times.csv and total_times.csv. Without a REF they hold every run that has
    timed epochs.

    Example: tracker export epoch-csv resnet-study --output results/
    """
    for path in warehouse.export_epoch_csv(*refs, output=output):
        click.echo(path)
