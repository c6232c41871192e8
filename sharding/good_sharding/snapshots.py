"""A stored dataset: one weighted graph, called a snapshot, for each context and season.

All snapshots share a few files, which hold a log's baskets or an edge list's edges. A call reads only the
snapshots that it names, and derives only the rows of their matrices that it asks for.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.basket_files import BasketFiles, write_baskets
from good_sharding.edge_files import EdgeFiles, write_edges
from good_sharding.formats import DATASET
from good_sharding.graph_files import Baskets, Direction, Edges, GraphFiles, Positions
from good_sharding.periods import Period, format_day, parse_day
from good_sharding.products import Products
from good_sharding.publish import Draft
from good_sharding.snapshot_folders import SnapshotFolders
from good_sharding.snapshot_sets import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    WHOLE,
    Snapshot,
    SnapshotMapping,
    SnapshotSet,
)
from good_sharding.sparse_rows import keep_heaviest, sort_columns, stack_rows

__all__ = [
    "ALWAYS_KNOWN",
    "SPLITS",
    "TEST",
    "TRAIN",
    "VALIDATION",
    "WHOLE",
    "Baskets",
    "Dataset",
    "DatasetContents",
    "Direction",
    "Edges",
    "Metadata",
    "Snapshot",
    "SnapshotStats",
    "write_dataset",
]

ALWAYS_KNOWN = -1  # in place of a product's first season: earlier than every season


@dataclass(frozen=True)
class SnapshotStats:
    """The size of one snapshot."""

    baskets: int | None  # an edge list has none
    products: int  # that were sold or linked
    edges: int  # an undirected one counts once
    sales: float = 0.0  # the sum of `Dataset.sales`
    weight: float = 0.0  # the sum of the weighted out-degrees, in which an undirected edge counts twice


@dataclass(frozen=True)
class Metadata:
    """The shape of a dataset, which is known before its pairs are counted."""

    contexts: list[str]
    seasons: list[str]  # labels, oldest first
    linked: SnapshotSet | frozenset[Snapshot]  # the snapshots that have an edge
    stub: bool = False  # the last season has only begun
    directed: bool = False
    given_split: bool = False  # the user chose the splits, so no model may read the held-out ones
    last_day: date | None = None  # of a log's baskets
    forecast_dates: Period | None = None  # of a log: the season after its last whole one
    nodes: int = 0  # the number of products

    @property
    def whole_seasons(self) -> int:
        """The number of seasons that have ended."""
        return len(self.seasons) - 1 if self.stub else len(self.seasons)

    @property
    def forecast_period(self) -> Period | None:
        """The season that a forecast from this dataset is for. A dataset with no seasons has none."""
        if self.forecast_dates or not self.whole_seasons:
            return self.forecast_dates
        return Period(after_season=self.seasons[self.whole_seasons - 1])

    @cached_property
    def first_seasons(self) -> dict[str, int]:
        """The first whole season in which each seasonal context has links, if there is one."""
        first_seasons: dict[str, int] = {}
        for context, season in self.linked:
            if isinstance(season, int) and season < self.whole_seasons:
                first_seasons[context] = min(season, first_seasons.get(context, season))
        return first_seasons

    def is_static(self, context: str) -> bool:
        """Whether the context's edges have no time, so that it has splits in place of seasons."""
        return Snapshot(context, WHOLE) in self.linked

    def to_json(self) -> dict[str, Any]:
        """The fields under their names in a manifest. `linked` follows from the snapshots' statistics."""
        return {
            "contexts": self.contexts,
            "seasons": self.seasons,
            "stub": self.stub,
            "directed": self.directed,
            "given_split": self.given_split,
            "last_day": format_day(self.last_day),
            "forecast_dates": self.forecast_dates.to_json() if self.forecast_dates else None,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], linked: SnapshotSet) -> Self:
        """Read what `to_json` wrote. The manifests of earlier releases have no dates."""
        return cls(
            contexts=stored["contexts"],
            seasons=stored["seasons"],
            linked=linked,
            stub=stored["stub"],
            directed=stored["directed"],
            given_split=stored["given_split"],
            last_day=parse_day(stored.get("last_day")),
            forecast_dates=Period.from_json(stored.get("forecast_dates")),
            nodes=stored["nodes"],
        )


@dataclass(frozen=True)
class DatasetContents:
    """All that goes into a dataset."""

    metadata: Metadata
    products: Products
    snapshots: SnapshotSet  # those that have a basket or an edge
    # A log's baskets, or an edge list's edges, which may come lazily, a few whole snapshots at a time.
    # Their `snapshot_index` is a position in `snapshots`.
    graphs: Baskets | Iterable[Edges]
    notes: list[str]  # what was dropped and why
    tables: dict[str, pl.DataFrame]  # other dated rows, such as `returns`
    catalogued: NDArray[np.bool_] | None = None  # [N]: the products that the user's catalogue lists
    advice: list[str] = field(default_factory=list)  # what the user should act on


def write_dataset(draft: Draft, contents: DatasetContents) -> None:
    """Write a dataset's files into a draft of `DATASET`, and fill in its manifest."""
    contents.products.save(draft.path)
    for name, table in contents.tables.items():
        table.write_parquet(draft.path / f"{name}.parquet")
    if contents.catalogued is not None:
        np.save(draft.path / "catalogued.npy", contents.catalogued)

    snapshots = contents.snapshots
    nodes = len(contents.products)
    tables = list(contents.tables)
    if isinstance(contents.graphs, Baskets):
        stats = write_baskets(draft.path, contents.graphs, len(snapshots))
        has_counts = True
        tables.insert(0, "baskets")
    else:
        directed = contents.metadata.directed
        stats, has_counts = write_edges(draft.path, contents.graphs, len(snapshots), nodes, directed)
    names = {"context": snapshots.context_ids.astype(np.int32), "season": snapshots.seasons.astype(np.int32)}
    pl.DataFrame(names | stats).write_parquet(draft.path / "snapshots.parquet")
    draft.facts.update(
        contents.metadata.to_json(),
        nodes=nodes,
        has_counts=has_counts,
        notes=contents.notes,
        advice=contents.advice,
        tables=tables,
    )


class Dataset:
    """Reads a stored dataset. A snapshot that was never written reads as one with no edges."""

    def __init__(self, path: Path) -> None:
        manifest = DATASET.read(path)
        self.path = path
        self.nodes: int = manifest["nodes"]
        self.notes: list[str] = manifest["notes"]
        self.advice: list[str] = manifest.get("advice", [])
        self.tables: list[str] = manifest["tables"]
        self._has_counts: bool | None = manifest.get("has_counts")

        self._files: GraphFiles
        if "snapshots" in manifest:
            self._files = folders = SnapshotFolders(path, manifest)
            self.snapshots = folders.snapshots
            self._stats = folders.read_stats()
        else:
            table = pl.read_parquet(path / "snapshots.parquet", glob=False)
            self._stats = {column.name: column.to_numpy() for column in table}
            context_ids = self._stats.pop("context")
            self.snapshots = SnapshotSet(manifest["contexts"], context_ids, self._stats.pop("season"))
            if self.has_baskets:
                self._files = BasketFiles(path, self.nodes, self._stats)
            else:
                self._files = EdgeFiles(path, self.nodes, self._stats, manifest["directed"])
        self.metadata = Metadata.from_json(manifest, self.snapshots.subset(self._stats["edges"] > 0))

    @cached_property
    def products(self) -> Products:
        """The item key, name and type of every node, which are read on first use."""
        return Products.load(self.path)

    @property
    def stats(self) -> Mapping[Snapshot, SnapshotStats]:
        """The size of each snapshot. `stats_column` is faster for many."""
        return SnapshotMapping(self.snapshots, self._stats_at)

    def stats_column(self, name: str, snapshots: Iterable[Snapshot] | None = None) -> NDArray[Any]:
        """One field of `SnapshotStats` for these snapshots, or for all. What does not exist is 0."""
        column = self._stats[name] if name != "baskets" or self.has_baskets else 0 * self._stats["edges"]
        if snapshots is None:
            return column
        positions = self.snapshots.positions(snapshots)
        return np.where(positions >= 0, column[positions], 0)

    @property
    def edge_counts(self) -> Mapping[Snapshot, int]:
        """The number of edges in each snapshot."""
        return SnapshotMapping(self.snapshots, self._stats["edges"].item)

    @property
    def has_baskets(self) -> bool:
        """Whether the dataset has real baskets, and not only edges."""
        return "baskets" in self.tables

    @cached_property
    def has_counts(self) -> bool:
        """Whether the weights of edges say how often: in a log of baskets, or in a list that has weights."""
        if self._has_counts is not None:
            return self._has_counts
        return self.has_baskets or any(
            (self.degrees([snapshot], weighted=True) != self.degrees([snapshot])).any()
            for snapshot in self.metadata.linked
        )

    def table(self, name: str) -> pl.LazyFrame:
        """Scan one of the dated tables that `tables` names: `context,season,basket,node_id[,time]`.

        The table `baskets` is made from the whole log. The method `baskets` reads only some snapshots.
        """
        if name != "baskets":
            return pl.scan_parquet(self.path / f"{name}.parquet", glob=False)
        snapshots = self.snapshots
        baskets = self._files.baskets(np.arange(len(snapshots)))
        lines = baskets.incidence.tocoo()
        positions = baskets.snapshot_index[lines.row]
        columns = {
            "context": pl.Series(snapshots.contexts).gather(snapshots.context_ids[positions]),
            "season": snapshots.seasons[positions].astype(np.int32),
            "basket": lines.row.astype(np.uint32),
            "node_id": lines.col,
            "time": baskets.times[lines.row],
        }
        return pl.LazyFrame(columns)

    def baskets(self, snapshots: Iterable[Snapshot]) -> Baskets:
        """The baskets of these snapshots of a log."""
        indices, positions = self._find(snapshots)
        baskets = self._files.baskets(positions)
        return baskets._replace(snapshot_index=indices[baskets.snapshot_index])

    def edges(self, snapshots: Iterable[Snapshot]) -> Edges:
        """The edges of these snapshots of an edge list. Those of a log are derived one by one."""
        indices, positions = self._find(snapshots)
        edges = self._files.edges(positions)
        return edges._replace(snapshot_index=indices[edges.snapshot_index])

    def rows(
        self,
        snapshots: Iterable[Snapshot],
        node_ids: NDArray[Any],
        direction: Direction = "both",
        max_neighbours: int | None = None,
    ) -> csr_array:
        """The adjacency rows [len(node_ids), N] of `node_ids`, summed over `snapshots`. Columns ascend.

        With `max_neighbours`, a row keeps only that many of its heaviest edges, and ties go to lower node
        ids. A log's rows are then pruned block by block, so that they are never all held.
        """
        blocks = self.row_blocks(snapshots, node_ids, direction)
        if max_neighbours is None:
            return stack_rows(map(sort_columns, blocks))
        return stack_rows(keep_heaviest(block, max_neighbours) for block in blocks)

    def row_blocks(
        self, snapshots: Iterable[Snapshot], node_ids: NDArray[Any], direction: Direction = "both"
    ) -> Iterator[csr_array]:
        """The same rows as `rows` in consecutive blocks, whose columns may be in any order."""
        _, positions = self._find(snapshots)
        if not len(positions):
            return iter([csr_array((len(node_ids), self.nodes), dtype=np.float32)])
        return self._files.row_blocks(positions, np.asarray(node_ids), direction)

    def weights(
        self, snapshots: Iterable[Snapshot], src: NDArray[Any], dst: NDArray[Any]
    ) -> NDArray[np.float32]:
        """The weight [P] of each pair (src, dst), summed over both directions and over `snapshots`."""
        _, positions = self._find(snapshots)
        weights = np.zeros(len(src), np.float32)
        if len(positions):
            order = np.argsort(src.astype(np.int64) * self.nodes + dst)  # to read from front to back
            weights[order] = self._files.weights(positions, src[order], dst[order])
        return weights

    def degrees(
        self, snapshots: Iterable[Snapshot], direction: Direction = "both", weighted: bool = False
    ) -> NDArray[np.float64]:
        """Each node's number of edges, or their weight, summed over `snapshots`, as [N]."""
        _, positions = self._find(snapshots)
        return self._files.degrees(positions, direction, weighted)

    def sales(self, snapshot: Snapshot) -> NDArray[Any]:
        """The number of baskets that hold each product, as [N]. For an edge list, its weighted degree."""
        return self.total_sales([snapshot]).astype(np.float32)

    def total_sales(self, snapshots: Iterable[Snapshot]) -> NDArray[np.float64]:
        """The sum [N] of `sales` over these snapshots."""
        _, positions = self._find(snapshots)
        return self._files.sales(positions)

    def known_products(self, season: int) -> NDArray[np.bool_]:
        """A mask [N] of the products that exist by the end of `season`.

        Those are the ones sold or linked by then, in any context, and those of the catalogue.
        """
        return self._first_seasons <= season

    @cached_property
    def _first_seasons(self) -> NDArray[np.int16]:
        """The season [N] of each product's first sale. Static contexts and the catalogue precede them all."""
        first_seasons = np.full(self.nodes, len(self.metadata.seasons), np.int16)
        seasons = self.snapshots.seasons.clip(min=ALWAYS_KNOWN)
        for season in np.unique(seasons)[::-1]:
            first_seasons[self._files.sales(np.flatnonzero(seasons == season)) > 0] = season
        catalogued = self.path / "catalogued.npy"
        if catalogued.exists():
            first_seasons[np.load(catalogued)] = ALWAYS_KNOWN
        return first_seasons

    def _find(self, snapshots: Iterable[Snapshot]) -> tuple[NDArray[np.int32], Positions]:
        """The indices into `snapshots` of those that are stored, and their positions."""
        positions = self.snapshots.positions(snapshots)
        indices = np.flatnonzero(positions >= 0)
        return indices.astype(np.int32), positions[indices]

    def _stats_at(self, position: int) -> SnapshotStats:
        fields = {name: column.item(position) for name, column in self._stats.items()}
        return SnapshotStats(baskets=fields.pop("baskets", None), **fields)
