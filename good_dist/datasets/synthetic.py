"""A random multi-context graph of any size, with a signal planted in it.

Nodes have power-law popularity and belong to communities. Both are shared by all contexts, which is what
lets one context be predicted from the others. Each context and season perturbs the popularity a little.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_dist.config.schema import DataConfig, SyntheticConfig
from good_dist.datasets.source_interface import Source
from good_sharding.errors import UserError
from good_sharding.products import Products
from good_sharding.snapshot_sets import SnapshotSet
from good_sharding.snapshots import DatasetContents, Edges, Metadata, Snapshot

POPULARITY_EXPONENT = 0.6  # popularity falls as rank^-0.6, so degrees have a tail of exponent 1 + 1/0.6
WITHIN_COMMUNITY = 0.8  # the probability that a pair's second node is drawn from the first one's community
CONTEXT_SPREAD = 0.3  # the standard deviation of log-popularity between contexts
SEASON_SPREAD = 0.15  # and between the seasons of one context
EDGES_PER_RETURN = 10

# The settings that filter, group or split rows, of which a generated graph has none.
_ROW_SETTINGS = (
    "catalog",
    "contexts",
    "since",
    "until",
    "exclude",
    "directed",
    "validation",
    "test",
    "season_start",
    "max_basket_span",
)


class SyntheticSource(Source):
    """A generated graph, which depends on `data.synthetic` alone."""

    is_built_in = True

    def check_settings(self, data: DataConfig) -> None:
        for setting in _ROW_SETTINGS:
            if getattr(data, setting):
                raise UserError(f"data.{setting} does nothing for a synthetic graph. See data.synthetic.*.")

    def default_targets(self, data: DataConfig) -> list[str]:
        return [_context_names(data.synthetic)[-1]]

    def fingerprint_values(self, data: DataConfig) -> list[object]:
        return [data.synthetic.model_dump(exclude_defaults=True)]

    def read(self, data: DataConfig) -> DatasetContents:
        return SyntheticGraph(data.synthetic).contents()

    def write_features(self, data: DataConfig, path: Path) -> None:
        if data.synthetic.features:
            SyntheticGraph(data.synthetic).write_features(path)


class SyntheticGraph:
    """Generates the snapshots, the returns and the features. Each has its own random stream."""

    def __init__(self, settings: SyntheticConfig) -> None:
        nodes = settings.nodes
        snapshots = settings.contexts * settings.seasons
        half_of_pairs = nodes * (nodes - 1) // 4
        if not snapshots <= settings.edges <= snapshots * half_of_pairs:
            raise UserError(
                f"data.synthetic.edges={settings.edges} must give each of the {snapshots} snapshots "
                f"at least one edge, and at most half of the pairs of its {nodes} nodes."
            )
        self.settings = settings
        popularity_ranks = self._random("popularity").permutation(nodes) + 1.0
        self.popularity = popularity_ranks**-POPULARITY_EXPONENT  # [N]
        self.communities = max(nodes // settings.community_size, 2)
        self.community_of = self._random("community").permutation(nodes) % self.communities  # [N]
        digits = len(str(nodes - 1))
        self.items = [f"p{node_id:0{digits}d}" for node_id in range(nodes)]

    def contents(self) -> DatasetContents:
        """The dataset, with its edges spread evenly over the snapshots."""
        contexts = _context_names(self.settings)
        seasons = range(self.settings.seasons)
        snapshots = SnapshotSet(contexts, *np.divmod(np.arange(len(contexts) * len(seasons)), len(seasons)))
        labels = [str(season + 1) for season in seasons]
        edges, remainder = divmod(self.settings.edges, len(snapshots))
        graphs = (
            self._edges(snapshot, position, edges + 1 if position < remainder else edges)
            for position, snapshot in enumerate(snapshots)
        )
        returns = pl.concat(self._returns(snapshot, edges // EDGES_PER_RETURN) for snapshot in snapshots)
        return DatasetContents(
            metadata=Metadata(contexts, labels, snapshots, nodes=self.settings.nodes),
            products=self._products(),
            snapshots=snapshots,
            graphs=graphs,
            notes=[],
            tables={"returns": returns},
            catalogued=np.ones(self.settings.nodes, bool),
        )

    def write_features(self, path: Path) -> None:
        """Write features like an image model's: a non-negative, noisy view of each node's community."""
        from good_sharding.features import SHARD_ROWS, write_features  # Zarr is slow to import

        width = self.settings.features
        random = self._random("features")
        centres = random.standard_normal((self.communities, width), np.float32)

        def shards() -> Iterator[NDArray[Any]]:
            for start in range(0, self.settings.nodes, SHARD_ROWS):
                signal = centres[self.community_of[start : start + SHARD_ROWS]]
                yield np.maximum(signal + random.standard_normal(signal.shape, np.float32), 0)

        write_features(path, self.items, shards(), width)

    def _products(self) -> Products:
        names = [f"community {community}" for community in self.community_of]
        types = [f"type{node_id % self.settings.types + 1}" for node_id in range(self.settings.nodes)]
        no_aliases = pl.DataFrame(schema={"alias": pl.String, "item": pl.String})
        return Products(pl.DataFrame({"item": self.items, "name": names, "type": types}), no_aliases)

    def _edges(self, snapshot: Snapshot, position: int, edges: int) -> Edges:
        """Draw pairs until `edges` of them differ. A pair's weight is the number of times that it came up."""
        nodes = self.settings.nodes
        random = self._random(_stream_name(snapshot))
        context_noise = self._random(snapshot.context).normal(0, CONTEXT_SPREAD, nodes)
        season_noise = random.normal(0, SEASON_SPREAD, nodes)
        popularity = self.popularity * np.exp(context_noise + season_noise)

        # Inverse transform sampling. With the nodes sorted by community, each community is an interval of the
        # cumulative popularity, so one search draws from a community or from all nodes.
        by_community = np.argsort(self.community_of, kind="stable")
        cumulative = np.r_[0, np.cumsum(popularity[by_community])]
        total = cumulative[-1]
        bounds = cumulative[np.searchsorted(self.community_of[by_community], np.arange(self.communities + 1))]

        def draw_nodes(low: Any, high: Any) -> NDArray[Any]:
            points = random.uniform(low, high, edges)
            return by_community[np.searchsorted(cumulative[1:-1], points, side="right")]

        pair_codes = np.empty(0, np.int64)  # of each draw: smaller node id * N + larger node id
        first_draws = np.empty(0, np.int64)  # of each distinct pair: where it first is in `pair_codes`
        while len(first_draws) < edges:
            src = draw_nodes(0, total)
            stays_inside = random.random(edges) < WITHIN_COMMUNITY
            community = self.community_of[src]
            low = np.where(stays_inside, bounds[community], 0)
            high = np.where(stays_inside, bounds[community + 1], total)
            dst = draw_nodes(low, high)
            new_codes = np.minimum(src, dst) * nodes + np.maximum(src, dst)
            pair_codes = np.r_[pair_codes, new_codes[src != dst]]
            _, first_draws = np.unique(pair_codes, return_index=True)

        last_draw = np.sort(first_draws)[edges - 1]
        pair_codes = pair_codes[: last_draw + 1]
        ones = np.ones(len(pair_codes), np.float32)
        upper_triangle = csr_array((ones, np.divmod(pair_codes, nodes)), shape=(nodes, nodes))
        cells = (upper_triangle + upper_triangle.T).tocoo()
        return Edges(np.full(cells.nnz, position, np.int32), cells.row, cells.col, cells.data)

    def _returns(self, snapshot: Snapshot, pairs: int) -> pl.DataFrame:
        """Baskets of two popular products that were sent back together, whatever their communities."""
        random = self._random(f"('returns', {_stream_name(snapshot)})")
        probabilities = self.popularity / self.popularity.sum()
        node_ids = random.choice(self.settings.nodes, 2 * pairs, p=probabilities)
        lines = pl.DataFrame({"basket": np.arange(2 * pairs) // 2, "node_id": node_ids.astype(np.int32)})
        return lines.with_columns(context=pl.lit(snapshot.context), season=pl.lit(snapshot.season))

    def _random(self, purpose: str) -> np.random.Generator:
        """The random stream that the seed and this purpose fix."""
        return np.random.default_rng([self.settings.seed, *purpose.encode()])


def _stream_name(snapshot: Snapshot) -> str:
    """The text that seeds a snapshot's draws. Any change to it changes every synthetic graph."""
    return f"Snapshot(context={snapshot.context!r}, season={snapshot.season})"


def _context_names(settings: SyntheticConfig) -> list[str]:
    return [f"c{number}" for number in range(1, settings.contexts + 1)]
