"""The commands that show how well runs did. Each imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path

import click

from good_dist.cli import options


def _parse_lists(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """The file of each name."""
    files: dict[str, str] = {}
    for value in values:
        name, _, file = value.partition("=")
        if not (name and file):
            raise click.BadParameter(f'"{value}" is not NAME=FILE, such as incumbent=lists.csv.')
        if name in files:
            raise click.BadParameter(f'"{name}" is given twice.')
        files[name] = file
    return files


@click.command()
@options.run
@click.option(
    "--out", type=options.FILE, help="Write each target's figures to this CSV, Parquet or xlsx file."
)
@click.option(
    "--lists",
    multiple=True,
    metavar="NAME=FILE",
    callback=_parse_lists,
    help="Also judge another recommender's src,dst[,rank][,score][,context]. Repeat it for more.",
)
@click.option("--lists-out", type=options.FILE, help="Write the model's lists that were judged to this file.")
@options.overrides
def evaluate(
    run: Path, out: Path | None, lists: dict[str, str], lists_out: Path | None, overrides: tuple[str, ...]
) -> None:
    """Evaluate RUN on its held-out links, beside the baselines.

    KEY=VALUE may set model.coefficients and evaluation.*.
    """
    from good_dist.evaluation.evaluator import Evaluator
    from good_dist.evaluation.list_comparison import ListJudge, check_names, with_lists
    from good_dist.evaluation.listed_scorer import OWN_LIST_COLUMNS, GivenLists
    from good_dist.evaluation.market_table import MARKET_COLUMNS
    from good_dist.io.results import check_replaceable, write_table
    from good_dist.io.stages import stage
    from good_dist.reporting.console import make_console
    from good_dist.reporting.given_lists import print_list_comparison
    from good_dist.reporting.terminal import print_summary
    from good_dist.runs.restore import restore_run

    check_names(lists)
    if out:
        check_replaceable(out, MARKET_COLUMNS)
    if lists_out:
        check_replaceable(lists_out, OWN_LIST_COLUMNS)
    with stage("Reading the run and its data"):
        model, progress = restore_run(run, overrides)
        given = {name: GivenLists.read(file, model.job.dataset.products) for name, file in lists.items()}
    judge = ListJudge(given, keeps_own=lists_out is not None)
    evaluation = Evaluator(model.job, model.book).evaluate(model, progress, judge.observe)

    console = make_console()
    print_summary(console, evaluation.summary)
    markets = evaluation.markets
    for name in lists:
        comparison = judge.compare(name, evaluation.summary.final_split)
        print_list_comparison(console, evaluation.summary, comparison)
        markets = with_lists(markets, comparison)
    if out:
        write_table(markets, out)
        click.echo(f"Each target's figures are in {out}")
    if lists_out:
        write_table(judge.own_lists, lists_out)
        click.echo(f"The model's lists are in {lists_out}")


@click.command()
@options.config
@click.option("--seasons", type=click.IntRange(min=1), required=True, help="How many of the last seasons.")
@click.option("--only", type=click.IntRange(min=1), help="Do just this one of them, from 1 for the oldest.")
@options.overrides
def backtest(config: str | None, seasons: int, only: int | None, overrides: tuple[str, ...]) -> None:
    """Forecast each of the last seasons from the rows before it, and judge that beside the baselines.

    The settings are those of train. The same command resumes the backtest, or sums it up again:

    \b
      good-dist backtest --seasons 6 data.source=sales.csv run.dir=runs/backtest
    """
    from good_dist.backtest.plan import plan_backtest
    from good_dist.backtest.seasons import run_backtest
    from good_dist.io.stages import stage
    from good_dist.reporting.console import make_console
    from good_dist.runs.folder import load_job_config

    if only and only > seasons:
        raise click.UsageError(f"--only {only} is beyond --seasons {seasons}.")
    with stage("Reading and preparing the data"):
        plan = plan_backtest(load_job_config(config, overrides), seasons)
    if status := run_backtest(plan, only, make_console()):
        sys.exit(status)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.FOLDER, metavar="RUN...")
@click.option("--out", type=options.FILE, help="Where to write it. [default: report.html in the first RUN]")
def report(runs: tuple[Path, ...], out: Path | None) -> None:
    """Write one self-contained HTML page about a finished RUN or backtest, or one that compares several."""
    from good_dist.reporting.html.page import write_report
    from good_dist.runs.folder import RunFolder

    out = out or RunFolder(runs[0]).report
    write_report(runs, out)
    click.echo(f"Wrote {out}")


@click.command()
@click.option("--entity", required=True, help="Your W&B user or team.")
@click.option("--project", required=True, help="The wandb.project of your runs.")
def dashboard(entity: str, project: str) -> None:
    """Publish the dashboard as a saved view of a W&B project."""
    from good_dist.reporting.dashboard import publish

    click.echo(publish(entity, project))
