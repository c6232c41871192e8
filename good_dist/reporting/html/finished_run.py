"""Reads what the report needs from the folders of finished runs."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from good_dist.config.schema import Config
from good_dist.evaluation.insights import Insights
from good_dist.evaluation.metrics import metric_title
from good_dist.evaluation.summary import MAX_NAMED_TARGETS, Summary
from good_dist.reporting.html.charts import RUN_COLOURS
from good_dist.reporting.step_log import read_steps
from good_dist.runs.folder import RunFolder
from good_dist.runs.identity import DATA_FINGERPRINT
from good_sharding.errors import UserError
from good_sharding.formats import RUN


@dataclass(frozen=True)
class FinishedRun:
    """A run's settings and results, with its name and its colour on the page."""

    name: str
    colour: str
    folder: RunFolder
    config: Config
    summary: Summary
    insights: Insights
    steps: list[dict[str, Any]]  # the lines of metrics.jsonl
    identity: dict[str, Any]  # as its manifest records it

    @property
    def selection_title(self) -> str:
        """The title of the metric that picked the run's best step."""
        return metric_title(self.config.train.select_by)

    @property
    def targets(self) -> list[str]:
        """The targets among the contexts on the map of the data."""
        return self.config.task.targets if self.insights.targets is None else self.insights.targets

    @property
    def subject(self) -> str:
        """The words for all that the run's final split was evaluated on."""
        split = self.summary.final_split
        return (
            ", ".join(split.targets) if split.target_count <= MAX_NAMED_TARGETS else split.subjects(0)[0][0]
        )

    @property
    def evaluation_key(self) -> str:
        """A text that two runs share if they were evaluated on the same links, and so can be compared."""
        return json.dumps(
            [
                self.identity[DATA_FINGERPRINT],
                self.identity["task.targets"],
                self.summary.final_split.name,
                list(self.insights.roc_curves),
                self.config.evaluation.model_dump(),
            ]
        )


def load_runs(paths: Sequence[Path]) -> list[FinishedRun]:
    """Read each distinct run, and name it by as much of its path as tells it from the others."""
    paths = list(dict.fromkeys(path.resolve() for path in paths))
    common_parent = os.path.commonpath([path.parent for path in paths])
    return [
        _load_run(path, str(path.relative_to(common_parent)), RUN_COLOURS[index % len(RUN_COLOURS)])
        for index, path in enumerate(paths)
    ]


def _load_run(path: Path, name: str, colour: str) -> FinishedRun:
    if not RUN.holds(path):
        raise UserError(f"{path} is not a run. For a sweep, train its best.yaml, and report on that run.")
    folder = RunFolder(path)
    config = folder.load_config()
    if not (folder.summary.exists() and folder.insights.exists()):
        state = "was run.validation_only" if folder.summary.exists() else "has not finished"
        raise UserError(f"{path} {state}, so there is nothing to report.")
    return FinishedRun(
        name=name,
        colour=colour,
        folder=folder,
        config=config,
        summary=Summary.from_json(json.loads(folder.summary.read_bytes())),
        insights=Insights.from_json(json.loads(folder.insights.read_bytes())),
        steps=read_steps(folder.metrics),
        identity=RUN.read(path)["identity"],
    )
