"""Runs the seasons of a backtest that are not done yet, and sums them up once all are."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from filelock import FileLock
from rich.console import Console

from good_dist.backtest.plan import BacktestPlan, SeasonPlan, check_season
from good_dist.datasets.cache import prepare
from good_dist.evaluation.backtest_summary import BacktestSummary, SeasonOutcome
from good_dist.io.results import write_table
from good_dist.io.stages import is_main_rank, stage
from good_dist.reporting.backtest import figures_table, print_backtest
from good_dist.reporting.wandb_run import WandbRun
from good_dist.runs.folder import RunFolder
from good_dist.tasks.job import Job
from good_dist.training.launching import launch
from good_sharding.errors import UserError
from good_sharding.publish import write_json


def run_backtest(plan: BacktestPlan, only: int | None, console: Console) -> int:
    """Do all seasons, or `only` the one with that number from 1. Return the exit status.

    Every rank calls it and trains. The main rank alone judges the forecasts.
    """
    chosen = plan.seasons if only is None else [plan.seasons[only - 1]]
    for season in [season for season in chosen if _read_outcome(plan, season) is None]:
        number = plan.seasons.index(season) + 1
        console.print(
            f"Season {number} of {len(plan.seasons)}, from {season.first_day}: {season.run.trial_log}"
        )
        with stage("Reading and preparing the data"):
            job = check_season(season)
        plan.folder.begin_season()
        with _logging_into(season.run):
            status = launch(season.config).status
            is_stopped = bool(status) or not season.run.summary.exists()
            if is_main_rank() and not is_stopped:
                _judge(plan, season, job)
        if is_stopped:
            console.print("Saved and stopped, as asked. The same command resumes the backtest.")
            return status
    if is_main_rank():
        with FileLock(plan.folder.lock):  # two tasks of an array may end together
            _sum_up(plan, console)
    return 0


@contextmanager
def _logging_into(run: RunFolder) -> Iterator[None]:
    """Send what a run prints to its own log, as several would fill many screens."""
    run.path.mkdir(exist_ok=True)
    with (
        run.trial_log.open("a", buffering=1, encoding="utf-8") as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        yield


def _judge(plan: BacktestPlan, season: SeasonPlan, job: Job) -> None:
    from good_dist.backtest.outcome import judge_forecast  # these two need torch
    from good_dist.serving.export import load_forecast

    with stage("Judging the forecast on its season"):
        outcome, markets = judge_forecast(job, load_forecast(season.run.path), prepare(season.later_data))
    if markets is not None:
        write_table(markets, plan.folder.markets_of(season.first_day))
    write_json(plan.folder.result_of(season.first_day), outcome.to_json() | {"key": plan.key})


def _read_outcome(plan: BacktestPlan, season: SeasonPlan) -> SeasonOutcome | None:
    """A season's stored outcome, unless it has none for this data and these settings."""
    path = plan.folder.result_of(season.first_day)
    if not path.exists():
        return None
    stored = json.loads(path.read_bytes())
    return SeasonOutcome.from_json(stored) if stored["key"] == plan.key else None


def _sum_up(plan: BacktestPlan, console: Console) -> None:
    from good_dist.reporting.html.page import write_report  # matplotlib is slow to import

    folder = plan.folder
    outcomes = [outcome for season in plan.seasons if (outcome := _read_outcome(plan, season))]
    if len(outcomes) < len(plan.seasons):
        console.print(
            f"{len(outcomes)} of {len(plan.seasons)} seasons are done. The last to end sums them up."
        )
        return
    summary = BacktestSummary(plan.config.model.name, outcomes)
    if not summary.comparisons:
        raise UserError("No target has links in any of these seasons. Give more --seasons, or other targets.")

    table = figures_table(summary)
    write_table(table, folder.table)
    write_json(folder.summary, summary.to_json())
    write_report([folder.path], folder.report)
    with WandbRun(plan.config, RunFolder(folder.path), is_main=True) as wandb:
        wandb.log_backtest(summary, table)
    print_backtest(console, summary)
    console.print(f"\nThe report is {folder.report}, and every figure is in {folder.table.name} beside it.")
