"""The commands that show how well runs did. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path

import click

from good_dist.cli import options


@click.command()
@options.run
@click.option(
    "--out", type=options.FILE, help="Write each target's figures to this CSV, Parquet or xlsx file."
)
@options.overrides
def evaluate(run: Path, out: Path | None, overrides: tuple[str, ...]) -> None:
    """Evaluate RUN on its held-out links, beside the baselines.

    KEY=VALUE may set model.coefficients and evaluation.*.
    """
    from good_dist.evaluation.evaluator import Evaluator
    from good_dist.evaluation.market_table import MARKET_COLUMNS
    from good_dist.io.results import check_replaceable, write_table
    from good_dist.io.stages import stage
    from good_dist.reporting.console import make_console
    from good_dist.reporting.terminal import print_summary
    from good_dist.runs.restore import restore_run

    if out:
        check_replaceable(out, MARKET_COLUMNS)
    with stage("Reading the run and its data"):
        model, progress = restore_run(run, overrides)
    evaluation = Evaluator(model.job, model.book).evaluate(model, progress)
    print_summary(make_console(), evaluation.summary)
    if out:
        write_table(evaluation.markets, out)
        click.echo(f"Each target's figures are in {out}")


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.FOLDER, metavar="RUN...")
@click.option("--out", type=options.FILE, help="Where to write it. [default: report.html in the first RUN]")
def report(runs: tuple[Path, ...], out: Path | None) -> None:
    """Write one self-contained HTML page about a finished RUN, or one that compares several."""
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
