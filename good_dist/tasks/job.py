"""All that a job reads: its settings, its dataset, its task and its features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from good_dist.config.schema import Config
from good_dist.tasks.listed_negatives import ListedNegatives
from good_dist.tasks.windows import Task
from good_sharding.periods import Period
from good_sharding.snapshots import Dataset

if TYPE_CHECKING:
    from good_sharding.features import FeatureStore

ALL_TYPES = "*"  # in place of a node type, for one feature store that serves every node
SHORTEST_REFITTED_RUN = 100  # steps. A shorter run needs them all for training
STEPS_PER_REFIT_STEP = 5  # so refitting takes at most a fifth of `train.max_steps`


@dataclass(frozen=True)
class Job:
    """Settings that have been checked against their data, with that data. It is the same on every rank."""

    config: Config
    dataset: Dataset
    task: Task
    features: dict[str, "FeatureStore"]  # by node type, or one store under ALL_TYPES
    listed_negatives: ListedNegatives | None  # the pairs of `negatives.file`

    def feature_ids(self, node_type: str) -> pl.Series:
        """[N]: the id under which this type's feature store holds each node, or null if it does not.

        If the store has both a product and variants of it, the product's own id is taken.
        """
        products = self.dataset.products
        feature_ids = self.features[node_type].items
        nodes = products.table.select("item", "type").with_row_index("node_id").cast({"node_id": pl.Int64})
        matches = pl.DataFrame({"key": feature_ids, "node_id": products.node_ids(feature_ids)})
        matches = matches.join(nodes, on="node_id")
        if node_type != ALL_TYPES:
            matches = matches.filter(type=node_type)
        is_variant = pl.col("key") != pl.col("item")
        best_matches = matches.sort(is_variant, "key").unique("node_id", keep="first")
        return nodes.join(best_matches, on="node_id", how="left", maintain_order="left")["key"]

    @property
    def featureless(self) -> int:
        """The number of nodes that no feature store has a row for."""
        with_features = sum(self.feature_ids(node_type).count() for node_type in self.features)
        return self.dataset.nodes - with_features

    @property
    def sides(self) -> int:
        """2 if the graph is undirected and bipartite, so that a node meets only half of the total degree."""
        return 2 if self.config.data.bipartite and not self.dataset.metadata.directed else 1

    @property
    def refit_steps(self) -> int:
        """The steps that are set aside for training on the held-out seasons too, after their evaluation."""
        train = self.config.train
        if not self.task.refit or train.max_steps < SHORTEST_REFITTED_RUN:
            return 0
        return min(train.refit_steps, train.max_steps // STEPS_PER_REFIT_STEP)

    @property
    def forecast_period(self) -> Period | None:
        """The season that is forecast, or None if every target is static."""
        metadata = self.dataset.metadata
        if all(metadata.is_static(target) for target in self.task.targets):
            return None
        return metadata.forecast_period
