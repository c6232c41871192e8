"""The identity of a run: the settings and the data that a job must share with it in order to resume it."""

import textwrap
from pathlib import Path
from typing import Any

from good_dist.config.parsing import flatten
from good_dist.datasets.cache import dataset_fingerprint, prepare
from good_dist.families.registry import family_of
from good_dist.io.files import content_fingerprint
from good_dist.tasks.job import Job
from good_sharding.formats import RUN

# The entries of an identity that are not settings. Manifests store them, and errors quote them.
DATA_FINGERPRINT = "the data's fingerprint"
FEATURES_FINGERPRINT = "the features' fingerprint"
NEGATIVES_FINGERPRINT = "the negatives' fingerprint"
MARKETS_FINGERPRINT = "the fingerprint of data.markets"
POOLS = "the number of pools of markets"  # 0 up to model.towers markets, and at most that
# No weight of a pooled task belongs to one market, so its weights serve whatever these say.
CHOICES_OF_MARKETS = ("task.targets", "task.inputs", "task.like")

# Prefixes of the settings that an identity leaves out.
_MAY_CHANGE = (
    # These are compared by what they resolve to, so that a file may move and a default may be spelled out.
    "data.",
    "negatives.file",
    "task.targets",
    "task.inputs",
    "task.new_market",
    # These say how the run is evaluated and logged.
    "evaluation.",
    "model.coefficients",
    "task.baskets",
    "run.",
    "wandb.",
    # These say how the work is spread over ranks and devices.
    "graph.store",
    "graph.partition",
    "graph.parts",
    "train.engine",
    "train.zero_stage",
    "train.precision",
    # These say how long the run lasts, and what it saves.
    "train.max_steps",
    "train.patience",
    "train.refit_steps",
    "train.checkpoint_every",
    "train.keep_checkpoints",
)


def identity(job: Job) -> dict[str, Any]:
    """The settings, by dotted key, and the fingerprints of data that make one run differ from another."""
    settings = {key: value for key, value in flatten(job.config).items() if not key.startswith(_MAY_CHANGE)}
    negatives_file = job.config.negatives.file
    markets_file = job.config.data.markets
    return settings | {
        DATA_FINGERPRINT: job.dataset.path.name,
        FEATURES_FINGERPRINT: {node_type: stored.fingerprint for node_type, stored in job.features.items()},
        NEGATIVES_FINGERPRINT: content_fingerprint(negatives_file) if negatives_file else None,
        MARKETS_FINGERPRINT: content_fingerprint(markets_file) if markets_file else None,
        POOLS: len(job.task.pools),
        "task.targets": job.task.targets,
        "task.inputs": job.task.inputs,
    }


def describe_changes(run: Path, job: Job, prefixes: str | tuple[str, ...] = "") -> str:
    """Say how the job's identity differs from that of a run, in the keys that start with one of `prefixes`.

    The text is empty if they agree. A setting that the model ignores is no difference, and neither is one
    that did not exist when the run was made. With `prefixes`, the question is whether the run's weights fit
    the job, which for a pooled task does not depend on its markets.
    """
    manifest = RUN.read(run)
    stored = manifest["identity"]
    compares_data = DATA_FINGERPRINT.startswith(prefixes)
    if compares_data and manifest["version"] == 1 and _is_version_1_data(stored[DATA_FINGERPRINT], job):
        stored[DATA_FINGERPRINT] = job.dataset.path.name

    unused = family_of(job.config).unused_settings(job.config)
    ignored = set(unused)
    if prefixes and (job.task.pools or stored.get(POOLS)):
        ignored.update(CHOICES_OF_MARKETS)
        prefixes = (POOLS, *([prefixes] if isinstance(prefixes, str) else prefixes))
        stored.setdefault(POOLS, 0)
    changes = []
    for key, value in identity(job).items():
        is_compared = key.startswith(prefixes) and key in stored and key not in ignored
        if is_compared and stored[key] != value:
            changes.append(f"{key} was {_shortened(stored[key])} and is now {_shortened(value)}")
    return "; ".join(changes)


def _shortened(value: object) -> str:
    """A setting's value for an error, which must not list thousands of markets."""
    return textwrap.shorten(str(value), 200, placeholder=" ...")


def _is_version_1_data(stored_fingerprint: str, job: Job) -> bool:
    """Whether the job has the files, the settings and the seasons of a run of format version 1."""
    data = job.config.data
    old_settings = data.model_copy(update={"season_start": None, "max_basket_span": None})
    if dataset_fingerprint(old_settings, version=1) != stored_fingerprint:
        return False
    if job.dataset.metadata.last_day is None:
        return True
    old_seasons = prepare(data.model_copy(update={"season_start": "first"}))
    return old_seasons.metadata == job.dataset.metadata
