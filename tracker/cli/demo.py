"""`tracker demo`."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

import tracker
from tracker.cli.output import tabulated

NEXT_STEPS = """\
Look closer:
  export TRACKER_WAREHOUSE={folder}
  {tracker} ui
  {tracker} show slow-node
  {tracker} compare healthy slow-node
  {tracker} sql "select run, duration_s, cost_usd from runs order by cost_usd desc"

Then try your own traces and logs, in a warehouse of their own:
  export TRACKER_WAREHOUSE=warehouse
  {tracker} ingest PATH --experiment NAME --instance TYPE
  {tracker} runs"""


@click.command()
@click.option(
    "--warehouse", metavar="DIR", help="Default: $TRACKER_WAREHOUSE, else ./demo-warehouse."
)
@click.pass_context
def demo(context: click.Context, warehouse: str | None) -> None:
    """Take a tour on a small synthetic study.

    It needs no network and no GPU. Its experiments' names start with demo-.

    \b
    Example: tracker demo
    """
    from tracker.demo import tour

    named = warehouse or context.meta.get("warehouse") or os.environ.get("TRACKER_WAREHOUSE")
    folder = named or "demo-warehouse"
    click.echo(f"A synthetic study, in {folder}. No figure in it comes from real hardware.\n")
    for question, rows in tour(tracker.open(folder)):
        click.echo(f"{click.style(question, bold=True)}\n{tabulated(rows)}\n")
    click.echo(NEXT_STEPS.format(folder=shlex.quote(folder), tracker=_own_command()))


def _own_command() -> str:
    """`make demo` runs Tracker from a virtual environment that is not on the PATH."""
    script = Path(sys.executable).with_name("tracker")
    if shutil.which("tracker") or not script.exists():
        return "tracker"
    is_near = script.is_relative_to(Path.cwd())
    return shlex.quote(str(script.relative_to(Path.cwd()) if is_near else script))
