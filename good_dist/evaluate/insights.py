"""What a report shows beyond the summary. It is kept with the run, so a report needs no data and no model."""

from dataclasses import asdict
from typing import Any

from good_dist.data.job import Job
from good_dist.evaluate.evaluator import Evaluator
from good_sharding.snapshots import PARTS, TRAIN, Snapshot

MOST_INPUTS = 12  # leaving each out costs an inference


def insights(job: Job, evaluator: Evaluator, validation_score: float) -> dict[str, Any]:
    """All ranks take part."""
    store, task = job.store, job.task
    roles: dict[Snapshot, str] = {
        label: TRAIN for window in task.training for label in window.labels if label.context in task.targets
    }
    roles |= {label: split for split, window in task.held_out.items() for label in window.labels}
    can_spare_one = 1 < len(task.inputs) <= MOST_INPUTS and job.config.model.name != "table"
    return {
        "products": store.nodes,
        "seasons": store.outline.seasons,
        "stub": store.outline.stub,
        "notes": store.notes,
        "snapshots": [
            snapshot._asdict() | asdict(census) | {"role": roles.get(snapshot)}
            for snapshot, census in store.census.items()
            if snapshot.season not in PARTS
        ],
        "roc": evaluator.curves,
        "leaning": evaluator.leaning(validation_score) if can_spare_one else {},
    }
