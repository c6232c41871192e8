"""Arguments that several commands take."""

from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

overrides = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
config = click.option(
    "--config", type=click.Path(exists=True, dir_okay=False), help="A YAML file of settings."
)
run = click.argument("run", type=FOLDER)
