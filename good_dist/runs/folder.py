"""A run's folder: the name of each file in it, the settings that it stores, and the lock on writing to it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from good_dist.config.parsing import dump_config, flatten, gather_settings
from good_dist.config.schema import Config
from good_dist.datasets.sources import source_of
from good_dist.families.registry import family_of
from good_dist.jobs.settings import load_config, parse_config
from good_dist.runs.identity import describe_changes, identity
from good_dist.tasks.job import Job
from good_sharding.digests import fingerprint
from good_sharding.errors import UserError, listing
from good_sharding.formats import RUN
from good_sharding.publish import MANIFEST, publish_file, write_json, writing


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, which need not exist yet. No other module spells the name of a file in it."""

    path: Path

    @classmethod
    def of(cls, job: Job) -> Self:
        """The folder `run.dir`, or else one named for the job's identity, which the same command finds."""
        name = f"{job.config.model.name}-{fingerprint(identity(job))[:8]}"
        return cls(job.config.run.dir or Path("runs", name).absolute())

    @property
    def manifest(self) -> Path:
        """The file that marks the folder as a run, and holds its format version and its identity."""
        return self.path / MANIFEST

    @property
    def config(self) -> Path:
        """The file of the run's settings, with every default filled in."""
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        """The log of training, with a line of JSON for each step."""
        return self.path / "metrics.jsonl"

    @property
    def summary(self) -> Path:
        """The file of the final metrics. It is written last, so it marks the run as finished."""
        return self.path / "summary.json"

    @property
    def markets(self) -> Path:
        """The table of each target's figures on the final split."""
        return self.path / "markets.csv"

    @property
    def insights(self) -> Path:
        """The file of what the report shows beyond the summary, such as curves and sample lists."""
        return self.path / "insights.json"

    @property
    def trained_links(self) -> Path:
        """The table of the static links that the weights were trained on, which a warm start checks."""
        return self.path / "trained_links.parquet"

    @property
    def forecast(self) -> Path:
        """The folder of the run's own export."""
        return self.path / "forecast"

    @property
    def report(self) -> Path:
        """The page that `good-dist report` writes, unless it is given another path."""
        return self.path / "report.html"

    @property
    def wandb_bookmark(self) -> Path:
        """The file of the W&B run's id and last logged step, from which a resumed job goes on logging."""
        return self.path / "wandb" / "bookmark.json"

    @property
    def trial_config(self) -> Path:
        """The file of settings from which a sweep starts this run, if it is a trial."""
        return self.path / "trial.yaml"

    @property
    def trial_log(self) -> Path:
        """The file of all that this run printed, if it is a sweep's trial or a backtest's season."""
        return self.path / "output.log"

    @property
    def trial_lock(self) -> Path:
        """The file that a sweep's worker keeps locked while it runs this trial."""
        return self.path / ".worker.lock"

    @property
    def checkpoints(self) -> Path:
        """The folder that holds all of the run's checkpoints."""
        return self.path / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        """The folder of the checkpoint that was saved after this step."""
        return self.checkpoints / f"step-{step:08d}"

    def checkpoint_drafts(self) -> list[Path]:
        """The hidden folders of checkpoints that are being written or removed, or were when a job died."""
        return list(self.checkpoints.glob(".step-*"))

    def saved_steps(self) -> list[int]:
        """The steps that have a checkpoint, whole or damaged, in ascending order."""
        folders = self.checkpoints.glob("step-" + "[0-9]" * 8)
        return sorted(int(folder.name.removeprefix("step-")) for folder in folders)

    def load_config(self, overrides: Iterable[str] = ()) -> Config:
        """Read the run's settings, and apply `overrides` to them."""
        defaults = self.former_defaults() if RUN.read(self.path)["version"] == 1 else {}
        return load_config(self.config, list(overrides), "in file", defaults)

    def former_defaults(self) -> dict[str, object]:
        """The defaults of format version 1 that have changed since, and that this run has.

        A run of that version also has those that were then no setting, and so are not in its config.yaml.
        """
        is_version_1 = RUN.read(self.path)["version"] == 1
        stored, _ = gather_settings(self.config, [])
        config = parse_config(self.config, [])
        defaults = dict(family_of(config).former_defaults)
        if source_of(config.data).has_dates:
            defaults["data.season_start"] = "first"
        values = flatten(config)
        return {
            key: default
            for key, default in defaults.items()
            if values[key] == default or (is_version_1 and key not in stored)
        }

    def check(self, job: Job, way_out: str) -> None:
        """Refuse a job if the folder holds the results of another, or files that a run would overwrite."""
        if not RUN.holds(self.path):
            if taken := [path.name for path in self._training_outputs() if path.exists()]:
                raise UserError(
                    f"{self.path} is not a run, and a run would overwrite its {listing(taken)}. {way_out}"
                )
            return
        changes = describe_changes(self.path, job)
        if changes and (self.saved_steps() or self.forecast.exists()):
            raise UserError(f"{self.path} holds another run: {changes}. {way_out}")

    @contextmanager
    def claim(self, job: Job) -> Iterator[None]:
        """Lock the folder for one job, and record that job's identity and settings in it."""
        with writing(self.path, "Set another run.dir."):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / ".lock").acquire(blocking=False)
            except Timeout:
                raise UserError(
                    f"Another job is writing to {self.path}. Wait for it, or set another run.dir."
                ) from None
        with lock:
            self.check(job, "Set another run.dir.")
            write_json(self.manifest, RUN.header | {"identity": identity(job)})
            self._write_config(job)
            yield

    def _write_config(self, job: Job) -> None:
        """Store the settings with the targets and inputs resolved, and without those of this one launch.

        A pooled task's stay open, so that a forecast from a newer log has the markets that opened since.
        """
        settings = job.config.model_dump()
        if not job.task.pools:
            settings["task"] |= {"targets": job.task.targets, "inputs": job.task.inputs}
        settings["run"] = {"dir": self.path, "timeout": job.config.run.timeout}
        with publish_file(self.config) as draft:
            draft.write_text(dump_config(Config.model_validate(settings)), encoding="utf-8")

    def _training_outputs(self) -> list[Path]:
        return [
            self.config,
            self.metrics,
            self.summary,
            self.insights,
            self.trained_links,
            self.checkpoints,
            self.forecast,
            self.manifest,
        ]


def load_job_config(file: str | None, overrides: Sequence[str]) -> Config:
    """Read the settings of a training command, such that the command that started a run also resumes it.

    A run's own config.yaml is taken as it was written. A run that began under other defaults keeps them, and
    so does one that starts from its weights.
    """
    is_stored = file is not None and _is_config_of_a_run(Path(file))
    given = parse_config(file, overrides)
    origin = _started_run(given.run.dir, given) or _started_run(given.train.start_from, given)
    defaults = origin.former_defaults() if origin else {}
    return load_config(file, overrides, "in file" if is_stored else "nowhere", defaults)


def _started_run(path: Path | None, config: Config) -> RunFolder | None:
    """The run in this folder, if there is one that has a checkpoint and the model of `config`."""
    if not (path and RUN.holds(path) and RunFolder(path).saved_steps()):
        return None
    run = RunFolder(path)
    RUN.read(path)  # a newer format may keep other settings
    return run if parse_config(run.config, []).model.name == config.model.name else None


def _is_config_of_a_run(file: Path) -> bool:
    return file == RunFolder(file.parent).config and RUN.holds(file.parent)
