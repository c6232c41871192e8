"""Builds a dataset once, and keeps it under a fingerprint of its source's content and its settings."""

from collections.abc import Callable
from pathlib import Path

from good_dist.config.locations import cache_folder
from good_dist.config.schema import DataConfig
from good_dist.datasets.sources import source_of
from good_dist.io.downloads import downloading_once
from good_sharding.digests import fingerprint
from good_sharding.errors import UserError
from good_sharding.formats import DATASET
from good_sharding.snapshots import Dataset, Metadata, write_dataset

BUNDLED_FEATURES = "features.zarr"  # in the dataset's folder


@downloading_once()
def prepare(data: DataConfig, check: Callable[[Metadata], object] = lambda metadata: None) -> Dataset:
    """The dataset for these settings. `check` may refuse a new one before its pairs are counted."""
    source = source_of(data)
    folder = cache_folder() / "datasets" / dataset_fingerprint(data)

    def build() -> None:
        contents = source.read(data)
        if dataset_fingerprint(data) != folder.name:
            raise UserError(f"{data.source}, or a table with it, changed while it was read. Try again.")
        check(contents.metadata)
        with DATASET.publish(folder) as draft:
            write_dataset(draft, contents)
            source.write_features(data, draft.path / BUNDLED_FEATURES)

    DATASET.build_once(folder, build)
    return Dataset(folder)


def bundled_features(dataset: Dataset) -> Path | None:
    """The feature store that the dataset's source wrote, or None if it has no features."""
    path = dataset.path / BUNDLED_FEATURES
    return path if path.exists() else None


def dataset_fingerprint(data: DataConfig, version: int = DATASET.version) -> str:
    """The fingerprint of the dataset that these settings give, in this version of the stored format."""
    return fingerprint([version, *source_of(data).fingerprint_values(data)])
