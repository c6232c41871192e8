"""Starts a training job from its settings, for the command line and for Python."""

import json
import signal
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from good_dist.config.locations import cache_folder
from good_dist.config.schema import Config
from good_dist.io.frames import is_frame, to_polars
from good_dist.io.stages import stage
from good_dist.jobs.preparation import prepare_job
from good_dist.reporting import terminal
from good_dist.reporting.console import make_console
from good_dist.runs.folder import RunFolder, load_job_config
from good_sharding.digests import FINGERPRINT_LENGTH, file_digest
from good_sharding.errors import UserError
from good_sharding.publish import writing


class Ending(NamedTuple):
    """Where a job has left its run, and its exit status."""

    run: RunFolder
    status: int


def launch(config: Config) -> Ending:
    """Prepare the data, and train or resume the run, printing how that goes. Every rank calls it."""
    with stage("Reading and preparing the data"):
        job = prepare_job(config)
    console = make_console()
    terminal.print_dataset(console, job.dataset)
    terminal.print_job(console, job)

    # Importing torch takes seconds, so bad input is refused before it.
    from good_dist.distributed.rendezvous import join_world
    from good_dist.training.driver import run_job

    needs_group = job.config.train.engine == "deepspeed"  # even on one rank
    with join_world(job.config.run.timeout, needs_group=needs_group) as world:
        status = run_job(job, world, console)
    terminal.print_advice(console, job.dataset)
    return Ending(RunFolder.of(job), status)


def train_to_the_end(file: str | None, settings: Mapping[str, Any]) -> Path:
    """Train with a config file and then these settings, which may hold tables. Return the run's folder."""
    overrides = [
        f"{key}={json.dumps(value, ensure_ascii=False, default=_to_json)}" for key, value in settings.items()
    ]
    config = load_job_config(file, overrides)
    if config.run.validation_only:
        raise UserError("run.validation_only=true makes no forecast to return. Leave it out.")
    run, status = launch(config)
    from good_dist.training.stopping import SIGNAL_STATUS_BASE  # which needs torch

    if status == SIGNAL_STATUS_BASE + signal.SIGINT:
        raise KeyboardInterrupt
    if status:
        raise SystemExit(status)
    if not run.summary.exists():
        raise UserError(
            f"{run.path} was stopped by run.stop_file. Remove that, and the same call resumes it."
        )
    return run.path


def _to_json(value: Any) -> Any:
    """A setting that JSON has no type for: a table, a collection, or such as a path or a date."""
    if is_frame(value):
        return str(_store_table(value))
    return list(value) if isinstance(value, Iterable) else str(value)


def _store_table(frame: Any) -> Path:
    """Write a table into the cache under a name from its content, so that the same call finds its run."""
    folder = cache_folder() / "tables"
    with writing(folder, "Set GOOD_DIST_CACHE to another folder."):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            draft = Path(temporary, "table.parquet")
            to_polars(frame).rechunk().write_parquet(draft)
            return draft.replace(folder / f"{file_digest(draft)[:FINGERPRINT_LENGTH]}.parquet")
