"""The `good-dist` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import io
import os
import sys
import warnings
from typing import Any

import click

from good_dist.cli import (
    evaluation_commands,
    feature_commands,
    promotion_commands,
    serving_commands,
    training_commands,
)
from good_dist.cli.failures import explained_failures, show_warning
from good_dist.io.downloads import downloading_once
from good_sharding.processes import die_with_parent

# In the order in which `--help` lists them.
COMMANDS = [
    training_commands.train,
    training_commands.prepare,
    training_commands.partition,
    training_commands.sweep,
    training_commands.doctor,
    feature_commands.features,
    feature_commands.pack,
    evaluation_commands.evaluate,
    evaluation_commands.backtest,
    evaluation_commands.report,
    evaluation_commands.dashboard,
    serving_commands.score,
    serving_commands.recommend,
    serving_commands.serve,
    serving_commands.export,
    promotion_commands.promote,
]


class _CommandGroup(click.Group):
    """Lists its commands in the given order, and runs each with plain warnings and errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        warnings.showwarning = show_warning
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # a product's name must not end a job in an ASCII locale
        if "TORCHELASTIC_RUN_ID" in os.environ:
            die_with_parent()  # or a rank would outlive a killed torchrun, and keep its run locked
        with explained_failures(), downloading_once():
            return super().invoke(ctx)


@click.group(cls=_CommandGroup, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="good-dist")
def main() -> None:
    """Forecast which products a market will buy together next season."""
