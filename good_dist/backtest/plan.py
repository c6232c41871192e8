"""Which seasons a backtest forecasts, and the settings that hide each one from its own run."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from good_dist.config.schema import Config, DataConfig
from good_dist.datasets.seasons import ONE_DAY
from good_dist.datasets.sources import source_of
from good_dist.jobs.preparation import prepare_job
from good_dist.runs.backtest_folder import BacktestFolder
from good_dist.runs.folder import RunFolder
from good_dist.runs.identity import identity
from good_dist.tasks.job import Job
from good_sharding.digests import fingerprint
from good_sharding.errors import UserError


@dataclass(frozen=True)
class SeasonPlan:
    """One season of a backtest."""

    first_day: date
    run: RunFolder
    config: Config  # of its run, whose log ends the day before
    later_data: DataConfig  # the log up to the end of the season


@dataclass(frozen=True)
class BacktestPlan:
    """The seasons of a backtest, oldest first."""

    config: Config  # as the user gave it, with the W&B group of the seasons' runs
    folder: BacktestFolder
    key: str  # changes with anything that could change a season's figures
    seasons: list[SeasonPlan]


def plan_backtest(config: Config, season_count: int) -> BacktestPlan:
    """Check the settings on the whole log, of which only the calendar reaches the seasons' runs."""
    _check_settings(config)
    job = prepare_job(config)
    metadata = job.dataset.metadata
    starts = [date.fromisoformat(label) for label in metadata.seasons]
    tested = range(metadata.whole_seasons - season_count, metadata.whole_seasons)
    if tested.start < 1:
        raise UserError(
            f"--seasons {season_count} leaves none to learn from, as the log has {metadata.whole_seasons}. "
            "Give fewer, or set a shorter data.season."
        )

    folder = BacktestFolder(config.run.dir or Path("runs", f"backtest-{fingerprint(identity(job))[:8]}"))
    folder.check()
    wandb = config.wandb.model_copy(update={"group": config.wandb.group or folder.path.name})
    config = config.model_copy(update={"wandb": wandb})
    seasons = []
    for number in tested:
        run = folder.run_of(starts[number])
        is_last = number + 1 == len(starts)
        later_data = config.data if is_last else _data_before(config, starts[number + 1])
        run_config = _run_config(config, starts[number], run)
        seasons.append(SeasonPlan(starts[number], run, run_config, later_data))
    return BacktestPlan(config, folder, _key(job), seasons)


def check_season(season: SeasonPlan) -> Job:
    """Return the job of a season's run, unless the log before that season cannot forecast it."""
    try:
        job = prepare_job(season.config)
    except UserError as error:
        raise UserError(
            f"The season from {season.first_day} cannot be forecast from the log before it, so give fewer "
            f"--seasons, or mend this: {error}"
        ) from None
    if job.forecast_period is None or job.forecast_period.first_day != season.first_day:
        raise UserError(
            f"The log before {season.first_day} ends so early that it forecasts {job.forecast_period}. "
            "Give fewer --seasons, or set a longer data.season."
        )
    return job


def _check_settings(config: Config) -> None:
    if not source_of(config.data).has_dates:
        raise UserError(
            "A backtest cuts a log of baskets at past dates, and this data has none. "
            "`good-dist train` tests on its last season."
        )
    if config.train.start_from:
        raise UserError("train.start_from has weights that may have seen the tested seasons. Leave it out.")
    if config.run.validation_only:
        raise UserError("run.validation_only=true makes no forecast to test. Leave it out.")


def _data_before(config: Config, day: date) -> DataConfig:
    return config.data.model_copy(update={"until": day - ONE_DAY})


def _run_config(config: Config, first_day: date, run: RunFolder) -> Config:
    """The targets were checked on the whole log, so one that is missing here has yet to open."""
    sections = {
        "data": _data_before(config, first_day),
        "task": config.task.model_copy(update={"new_market": True}),
        "run": config.run.model_copy(update={"dir": run.path.absolute()}),
        "wandb": config.wandb.model_copy(update={"name": None}),
    }
    return config.model_copy(update=sections)


def _key(job: Job) -> str:
    settings = job.config.model_dump(mode="json", include={"task", "model", "train", "evaluation"})
    return fingerprint([identity(job), settings])
