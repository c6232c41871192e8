"""Checks settings against their data, and gathers all that a job reads."""

from pathlib import Path
from typing import TYPE_CHECKING

from good_dist.config.schema import Config
from good_dist.datasets.cache import bundled_features, prepare
from good_dist.families.registry import family_of
from good_dist.io.downloads import downloading_once
from good_dist.tasks.job import ALL_TYPES, Job
from good_dist.tasks.listed_negatives import read_listed_negatives
from good_sharding.errors import UserError, listing

if TYPE_CHECKING:
    from good_sharding.features import FeatureStore


@downloading_once()
def prepare_job(config: Config) -> Job:
    """Build or find the dataset, plan the task, and refuse what cannot work. No torch is needed."""
    family = family_of(config)
    features = _open_features(config.data.features)  # first, so that a wrong path fails before the long work
    dataset = prepare(config.data, check=lambda metadata: family.plan_task(config, metadata, {}))
    task = family.plan_task(config, dataset.metadata, dataset.edge_counts)
    config = family.complete_settings(config, dataset, task)
    if not features:
        features = _open_features(bundled_features(dataset))
    negatives = None
    if config.negatives.file:
        negatives = read_listed_negatives(config.negatives.file, dataset, task.targets)
    job = Job(config, dataset, task, features, negatives)
    _check_features(job)
    family.check_job(job)
    return job


def _open_features(paths: Path | dict[str, Path] | None) -> dict[str, "FeatureStore"]:
    """The feature stores by node type. A single path serves all types."""
    if not paths:
        return {}
    from good_sharding.features import FeatureStore  # Zarr is slow to import

    by_type = paths if isinstance(paths, dict) else {ALL_TYPES: paths}
    return {node_type: FeatureStore(by_type[node_type]) for node_type in sorted(by_type)}


def _check_features(job: Job) -> None:
    """Refuse a feature store that no product would read, because its type or all of its ids are unknown."""
    products = job.dataset.products.table
    types = products["type"].drop_nulls().unique().sort().to_list()
    is_by_type = list(job.features) != [ALL_TYPES]
    for node_type, features in job.features.items():
        if is_by_type and node_type not in types:
            hint = f"The types are {listing(types)}." if types else "Types come from data.catalog."
            raise UserError(f'data.features: no product has the type "{node_type}". {hint}')
        if not job.feature_ids(node_type).count():
            raise UserError(
                f'{features.path} has features for no product. Ids look like "{products["item"][0]}".'
            )
