"""The record of a training step, and the log of such records, metrics.jsonl."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from good_dist.evaluation.summary import Validation
from good_sharding.publish import publish_file, writing


@dataclass
class StepRecord:
    """What one optimiser step measured, with its validation if it had one."""

    step: int
    metrics: Mapping[str, float]  # the losses, the links, the learning rate and the seconds by activity
    seconds: float
    refit: bool = False
    coefficients: Mapping[str, float] = field(default_factory=dict)  # by input context, or by pool
    validation: Validation | None = None
    peak_gib: float | None = None  # of the rank that needed the most; measured with each validation

    @property
    def links_per_second(self) -> float:
        """The training throughput of all ranks together."""
        return self.metrics["links"] / self.seconds

    def to_json(self) -> dict[str, Any]:
        """The content of this step's line in metrics.jsonl."""
        stored: dict[str, Any] = {"step": self.step, **self.metrics, "step_seconds": self.seconds}
        if self.refit:
            stored["refit"] = True
        if validation := self.validation:
            by_target = validation.model.by_target
            stored["validation"] = {target: {validation.metric: score} for target, score in by_target.items()}
            stored["validation_score"] = validation.score
            stored["peak_gib"] = self.peak_gib
        return stored


def append_step(log: Path, record: StepRecord) -> None:
    """Add a step's line to the log."""
    with writing(log), log.open("a") as file:
        file.write(json.dumps(record.to_json()) + "\n")


def read_steps(log: Path) -> list[dict[str, Any]]:
    """The lines of a log that may be missing, or in the middle of being written."""
    text = log.read_text() if log.exists() else ""
    *whole_lines, _unfinished = text.split("\n")
    return [json.loads(line) for line in whole_lines]


def truncate_steps(log: Path, last_step: int) -> None:
    """Drop the lines after `last_step`, which a resumed run will write again. A missing log is created."""
    kept = [line for line in read_steps(log) if line["step"] <= last_step]
    with publish_file(log) as draft:
        draft.write_text("".join(json.dumps(line) + "\n" for line in kept))
