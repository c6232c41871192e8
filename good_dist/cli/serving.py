"""The commands that forecast."""

from pathlib import Path

import click

from good_dist.cli import options
from good_sharding.errors import UserError

_context = click.option("--context", help="The target to forecast, if the run has several.")


@click.command()
@options.run
@click.argument("pairs", type=click.Path(path_type=Path))
@click.option("--out", type=options.FILE, required=True, help="Where to write src,dst,score.")
@_context
def score(run: Path, pairs: Path, out: Path, context: str | None) -> None:
    """Score the src,dst table PAIRS for next season. RUN may be an export."""
    from good_dist.data.tables import Wanted, read_table, write_table
    from good_dist.serve.export import load_forecast

    _keep_input(pairs, out)
    table = read_table(pairs, Wanted(["src", "dst"]))
    write_table(load_forecast(run).score(table["src"], table["dst"], context), out)


@click.command()
@options.run
@click.option(
    "--items", type=click.Path(path_type=Path), help="A table with an item column. [default: all products]"
)
@click.option(
    "--top", type=click.IntRange(min=1), default=10, show_default=True, help="Partners for each product."
)
@click.option("--out", type=options.FILE, help="Where to write src,dst,rank,score. [default: print them]")
@click.option("--names", is_flag=True, help="Also write src_name and dst_name.")
@_context
def recommend(
    run: Path, items: Path | None, top: int, out: Path | None, names: bool, context: str | None
) -> None:
    """List each product's best partners for next season. RUN may be an export."""
    from good_dist.data.tables import Wanted, read_table, write_table
    from good_dist.serve.export import load_forecast
    from good_dist.tracking.console import make_console
    from good_dist.tracking.reports import print_recommendations

    if not (items or out):
        raise click.UsageError("Give --out for the lists of all products, or --items to print a few.")
    _keep_input(items, out)
    keys = read_table(items, Wanted(["item"]))["item"] if items else None
    lists = load_forecast(run).recommend(keys, top, context)
    if out:
        write_table(lists if names else lists.drop("src_name", "dst_name"), out)
    else:
        print_recommendations(make_console(), "Bought together next season", lists)


@click.command()
@options.run
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The folder to make.")
@options.overrides
def export(run: Path, out: Path, overrides: tuple[str, ...]) -> None:
    """Write a self-contained folder that scores and recommends as RUN does.

    KEY=VALUE may set model.coefficients, to forecast with another mix of the input contexts.
    """
    from good_dist.checkpoint.restore import restore_run
    from good_dist.serve.export import load_forecast, save_forecast
    from good_dist.train.forecasting import make_forecast

    save_forecast(make_forecast(restore_run(run, overrides)[0]) if overrides else load_forecast(run), out)


def _keep_input(table: Path | None, out: Path | None) -> None:
    if table and out and table.resolve() == out.resolve():
        raise UserError(f"--out would overwrite the input {table}. Give another file.")
