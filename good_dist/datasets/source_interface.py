"""The interface of a data source."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from good_dist.config.schema import DataConfig
from good_dist.datasets.source_columns import values_in_paths
from good_dist.io.files import content_fingerprint
from good_sharding.snapshots import DatasetContents

# The settings that name further tables. What those hold goes into a fingerprint, and not where they lie.
_TABLE_SETTINGS = ("catalog", "orders", "validation", "test")
# The settings that cannot change a dataset made from tables.
_IRRELEVANT_SETTINGS = {"source", "features", "markets", "synthetic"}


class Source(ABC):
    """All that the product needs to know of a kind of data. A row of `sources.SOURCES` holds an instance."""

    is_built_in: ClassVar[bool] = False
    """Whether `data.source` names it. If not, `data.kind` does, and `data.source` locates its files."""

    has_dates: ClassVar[bool] = False
    """Whether its rows are dated, so that `data.season` decides how they are cut into seasons."""

    @abstractmethod
    def read(self, data: DataConfig) -> DatasetContents:
        """All that goes into the dataset. Lazy edges let a task be refused before they are made."""

    def check_settings(self, data: DataConfig) -> None:
        """Raise a `UserError` for a setting that this source would ignore."""
        return

    def default_targets(self, data: DataConfig) -> list[str]:
        """The contexts to predict if the user names none."""
        return []

    def tables(self, data: DataConfig) -> list[str | Path]:
        """The files, folders or globs that hold its rows."""
        return [data.source]

    def fingerprint_values(self, data: DataConfig) -> list[object]:
        """JSON values that change whenever `read` would give another dataset. They name it in the cache.

        By default they are the content of its tables, and the settings. Settings at their defaults are left
        out, so that a cached dataset outlasts the adding of a setting.
        """
        settings = data.model_dump(mode="json", exclude=_IRRELEVANT_SETTINGS, exclude_defaults=True)
        for name in _TABLE_SETTINGS:
            if location := getattr(data, name):
                settings[name] = content_fingerprint(location)
        for name in ("source", "orders", "validation", "test"):
            location = getattr(data, name)
            if location and not self.is_built_in and (values := values_in_paths(location, data)):
                settings[f"paths of {name}"] = values
        return [content_fingerprint(*self.tables(data)), settings]

    def write_features(self, data: DataConfig, path: Path) -> None:
        """Write a feature store at `path`, if the source comes with node features."""
        return
