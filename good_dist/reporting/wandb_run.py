"""Logs a job to Weights & Biases. Whatever goes wrong in W&B, training goes on without it."""

import json
import os
import secrets
import statistics
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from good_dist.config.schema import Config
from good_dist.evaluation.backtest_summary import BacktestSummary
from good_dist.evaluation.comparison import MODEL
from good_dist.evaluation.summary import Summary, listed_targets
from good_dist.reporting.step_log import StepRecord
from good_dist.runs.folder import RunFolder
from good_sharding.partition import Partition

CONNECT_SECONDS = 30  # for the server to answer, while the other ranks wait
UPLOAD_SECONDS = 120  # at the end. What is left can be sent by `wandb sync`


@dataclass(frozen=True)
class Bookmark:
    """Which W&B run belongs to a run's folder, and the last step that it has."""

    run_id: str
    step: int

    @classmethod
    def load_or_create(cls, path: Path) -> Self:
        """Read the bookmark at `path`. If there is none, store one for a new W&B run."""
        if path.exists():
            stored = json.loads(path.read_text())
            return cls(stored["id"], stored["step"])
        path.parent.mkdir(exist_ok=True)
        bookmark = cls(secrets.token_hex(6), step=0)
        bookmark.save(path)
        return bookmark

    def save(self, path: Path) -> None:
        """Replace the file atomically, but without `publish_file`, as a step should not wait for the disk."""
        draft = path.with_suffix(".partial")
        draft.write_text(json.dumps({"id": self.run_id, "step": self.step}))
        draft.replace(path)


class WandbRun:
    """A context manager that logs from the main rank, if a project is named or the mode is offline.

    In every other case, and after any failure in W&B, its methods do nothing.
    """

    def __init__(self, config: Config, folder: RunFolder, is_main: bool) -> None:
        self._bookmark_path = folder.wandb_bookmark
        self._bookmark = Bookmark(run_id="", step=0)
        self._run: Any = None
        project = config.wandb.project or os.environ.get("WANDB_PROJECT")
        mode = config.wandb.mode or os.environ.get("WANDB_MODE") or "online"
        if is_main and mode != "disabled" and (project or mode == "offline"):
            with self._tolerating_failure():
                self._bookmark = Bookmark.load_or_create(self._bookmark_path)
                self._run = _start_run(config, folder, project, mode, self._bookmark.run_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.finish(exit_code=0 if failure is None else 1)

    def log_step(self, record: StepRecord) -> None:
        """Log a step, unless W&B has it already, as a resumed job repeats the steps after its checkpoint."""
        if self._run and record.step > self._bookmark.step:
            with self._tolerating_failure():
                self._run.log(_step_metrics(record), step=record.step, commit=True)
                self._bookmark = replace(self._bookmark, step=record.step)
                self._bookmark.save(self._bookmark_path)

    def log_partition(self, partition: Partition) -> None:
        """Put the partition's balance and its share of cut edges in the W&B summary."""
        stats = {
            "nodes_over_mean": _imbalance(partition.nodes),
            "edges_over_mean": _imbalance(partition.edges),
            "cut": partition.cut,
            "parts": len(partition.nodes),
        }
        self._update_summary({"partition": stats})

    def log_summary(self, summary: Summary) -> None:
        """Put every scorer's final metrics in the W&B summary, overall and, unless many, by target."""
        final = {}
        overall = {}
        for split in summary.splits:
            targets = listed_targets(split)
            final[split.name] = {target: comparison.by_scorer for target, comparison in targets.items()}
            overall[split.name] = split.overall.by_scorer
        self._update_summary({"final": final, "overall": overall, "best_step": summary.step})

    def log_sample(self, sample: pl.DataFrame) -> None:
        """Put a sample of the recommendations in the W&B summary, as a table."""
        self._log_table("recommendations", sample)

    def log_backtest(self, summary: BacktestSummary, table: pl.DataFrame) -> None:
        """Put a backtest's means and leads in the W&B summary, with the `table` of all seasons' figures."""
        leads = {}
        for metric, gain in summary.overall.gains.items():
            low, high = gain.interval or (None, None)
            leads[metric] = {"mean": gain.difference, "low": low, "high": high}
        self._update_summary({"backtest": {"mean": summary.overall.by_scorer, "lead": leads}})
        self._log_table("backtest/seasons", table)

    def _log_table(self, name: str, table: pl.DataFrame) -> None:
        if self._run:
            with self._tolerating_failure():
                import wandb

                self._run.summary[name] = wandb.Table([*table.columns], table.rows())

    def _update_summary(self, tree: Mapping[str, Any]) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.summary.update(_flatten(tree))

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        """Turn any exception into a warning, and log no more."""
        try:
            yield
        except Exception as error:
            self._run = None
            with suppress(Exception):  # or W&B would try again when Python exits
                sys.modules["wandb"].teardown()
            hint = " It comes with the `wandb` extra." if isinstance(error, ModuleNotFoundError) else ""
            warnings.warn(f"W&B failed, and the job goes on without it: {error!r}.{hint}", stacklevel=1)


def _start_run(config: Config, folder: RunFolder, project: str | None, mode: str, run_id: str) -> Any:
    """Start or resume the W&B run with this id. If the server cannot be reached, start it offline."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # which would call home even when offline
    import wandb

    def start(mode: Any) -> Any:
        return wandb.init(
            mode=mode,
            project=project or "good-dist",
            entity=config.wandb.entity,
            group=config.wandb.group,
            name=config.wandb.name or os.environ.get("WANDB_NAME") or folder.path.name,
            tags=config.wandb.tags or None,
            id=run_id,
            resume=None if mode == "offline" else "allow",
            dir=folder.path,
            config=config.model_dump(mode="json"),
            settings=wandb.Settings(
                console="off",
                quiet=True,
                init_timeout=CONNECT_SECONDS,
                login_timeout=CONNECT_SECONDS,
                finish_timeout=UPLOAD_SECONDS,
            ),
        )

    try:
        return start(mode)
    except wandb.Error as error:
        if mode == "offline":
            raise
        warnings.warn(f"W&B cannot be reached, so it logs offline, for `wandb sync`: {error}", stacklevel=1)
        return start("offline")


def _step_metrics(record: StepRecord) -> dict[str, Any]:
    """A step's values under the names that the dashboard's panels look for."""
    tree: dict[str, Any] = {
        "train": {},
        "seconds": {},
        "speed": {"links_per_second": record.links_per_second},
        "coefficients": record.coefficients,
    }
    for name, value in record.metrics.items():
        if name.endswith("_seconds"):
            tree["seconds"][name.removesuffix("_seconds")] = value
        else:
            tree["train"][name] = value

    if validation := record.validation:
        scorers = {MODEL: validation.model, **validation.baselines}
        tree["memory"] = {"peak_gib": record.peak_gib}
        tree["validation"] = {name: scores.overall for name, scores in scorers.items()}
        tree["targets"] = {}
        for target in validation.model.by_target:
            tree["targets"][target] = {name: scores.by_target[target] for name, scores in scorers.items()}
    return _flatten(tree)


def _imbalance(sizes: Sequence[int]) -> float:
    """The largest size over the mean size."""
    return max(sizes) / (statistics.fmean(sizes) or 1)


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join the keys of nested mappings with slashes, by which W&B groups its panels."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{name}/")
        else:
            flat[prefix + name] = value
    return flat
