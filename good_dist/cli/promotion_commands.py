"""The command that puts a new run's forecast in the place of the served one."""

import sys
from pathlib import Path

import click

from good_dist.cli import options

KEPT_STATUS = 3  # 1 is an error, and 2 a mistaken command


@click.command()
@options.run
@click.option("--to", "served", type=options.NEW_FOLDER, required=True, help="The export that is served.")
@click.option("--previous", type=options.FOLDER, help="Last week's run, to set its figures beside RUN's.")
@click.option("--tolerate-noise", is_flag=True, help="Accept a shortfall whose interval reaches zero.")
def promote(run: Path, served: Path, previous: Path | None, tolerate_noise: bool) -> None:
    """Compare RUN's forecast with the served one, and replace that if RUN is no worse than the baselines.

    Otherwise the served forecast stays, and the exit status is 3.
    """
    from good_dist.promotion import promote_run
    from good_dist.reporting.console import make_console

    if not promote_run(run, served, previous, tolerate_noise, make_console()):
        sys.exit(KEPT_STATUS)
