"""A stored dataset: one weighted graph, called a snapshot, for each context and season.

Each snapshot is a CSR matrix in `.npy` files; a directed one is stored with its transpose. The files are
memory-mapped for the length of one call, so a reader pays only for the rows that it asks for.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.csr_files import find_entries, map_array, map_csr, row_lengths, row_sums, write_csr
from good_sharding.formats import DATASET
from good_sharding.periods import Period, format_day, parse_day
from good_sharding.products import Products
from good_sharding.publish import Draft

# A static context has no seasons. In their place it has a snapshot for each split, and one of all its edges.
TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
SPLITS = (TRAIN, VALIDATION, TEST)
WHOLE = "all"

Direction = Literal["out", "in", "both"]  # which of a node's edges are meant; undirected, all are the same

ALWAYS_KNOWN = -1  # in place of a product's first season: earlier than every season


class Snapshot(NamedTuple):
    """The name of one graph of a dataset."""

    context: str
    season: int | str  # counted from 0; in a static context, a split or `WHOLE`

    def to_json(self) -> dict[str, Any]:
        """The fields under their stored names."""
        return {"context": self.context, "season": self.season}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `to_json` wrote, and ignore any other fields."""
        return cls(context=stored["context"], season=stored["season"])


@dataclass(frozen=True)
class SnapshotStats:
    """The size of one snapshot."""

    baskets: int | None  # an edge list has none
    products: int  # that were sold or linked
    edges: int  # an undirected one counts once
    sales: float = 0.0  # the sum of `Dataset.sales`
    weight: float = 0.0  # the sum of the weighted out-degrees, in which an undirected edge counts twice

    def to_json(self) -> dict[str, Any]:
        """The fields under their stored names."""
        return {"baskets": self.baskets, "products": self.products, "edges": self.edges}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `to_json` wrote, and ignore any other fields."""
        return cls(baskets=stored["baskets"], products=stored["products"], edges=stored["edges"])


@dataclass(frozen=True)
class Metadata:
    """The shape of a dataset, which is known before its pairs are counted."""

    contexts: list[str]
    seasons: list[str]  # labels, oldest first
    linked: frozenset[Snapshot]  # the snapshots that have an edge
    stub: bool = False  # the last season has only begun
    directed: bool = False
    given_split: bool = False  # the user chose the splits, so no model may read the held-out ones
    last_day: date | None = None  # of a log's baskets
    forecast_dates: Period | None = None  # of a log: the season after its last whole one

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
    def from_json(cls, stored: Mapping[str, Any], linked: frozenset[Snapshot]) -> Self:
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
        )


@dataclass(frozen=True)
class Graph:
    """The edges and sales of one snapshot, ready to be stored."""

    snapshot: Snapshot
    adjacency: csr_array  # [N, N]; if undirected, symmetric with nothing on the diagonal
    sales: NDArray[Any] | None = None  # [N] baskets that hold each product; an edge list has none
    baskets: int | None = None


@dataclass(frozen=True)
class DatasetContents:
    """All that goes into a dataset. `graphs` is lazy, so that few snapshots are in memory at a time."""

    metadata: Metadata
    products: Products
    graphs: Iterable[Graph]
    notes: list[str]  # what was dropped and why
    tables: dict[str, pl.DataFrame]  # dated rows, such as `baskets` and `returns`
    catalogued: NDArray[np.bool_] | None = None  # [N]: the products that the user's catalogue lists
    advice: list[str] = field(default_factory=list)  # what the user should act on


class Baskets(NamedTuple):
    """The B baskets of some snapshots, in the order of the snapshots."""

    snapshot_index: NDArray[np.int32]  # [B]: among the snapshots that were asked for, ascending
    times: NDArray[np.datetime64]  # [B]
    pair_weights: NDArray[np.float32]  # [B]: what each pair of the basket adds to its edge's weight
    incidence: csr_array  # [B, N] of ones, with ascending columns


class Edges(NamedTuple):
    """The E edges of some snapshots, sorted by snapshot, src and dst. Undirected ones stand both ways."""

    snapshot_index: NDArray[np.int32]  # [E]: among the snapshots that were asked for
    src: NDArray[np.int32]
    dst: NDArray[np.int32]
    weights: NDArray[np.float32]


def drop_diagonal(matrix: csr_array) -> csr_array:
    """Remove a square matrix's self-loops in place, and return it."""
    matrix.sort_indices()
    _, loops = find_entries(matrix, *np.diag_indices(matrix.shape[0]))
    matrix.data[loops] = 0
    matrix.eliminate_zeros()
    return matrix


def write_dataset(draft: Draft, contents: DatasetContents) -> None:
    """Write a dataset's files into a draft of `DATASET`, and fill in its manifest."""
    contents.products.save(draft.path)
    for name, table in contents.tables.items():
        table.write_parquet(draft.path / f"{name}.parquet")
    if contents.catalogued is not None:
        np.save(draft.path / "catalogued.npy", contents.catalogued)
    snapshots = []
    for graph in contents.graphs:
        stats = _write_graph(draft.path, contents.metadata, graph)
        snapshots.append(graph.snapshot.to_json() | stats.to_json())
    draft.facts.update(
        contents.metadata.to_json(),
        nodes=len(contents.products),
        notes=contents.notes,
        advice=contents.advice,
        tables=list(contents.tables),
        snapshots=snapshots,
    )


def _snapshot_folder(root: Path, metadata: Metadata, snapshot: Snapshot) -> Path:
    """A context goes by its index, as its name may be no valid file name."""
    return root / "snapshots" / f"{metadata.contexts.index(snapshot.context)}-{snapshot.season}"


def _write_graph(root: Path, metadata: Metadata, graph: Graph) -> SnapshotStats:
    folder = _snapshot_folder(root, metadata, graph.snapshot)
    weighted_degrees = write_csr(folder / "out", graph.adjacency)
    if metadata.directed:
        weighted_degrees += write_csr(folder / "in", graph.adjacency.T.tocsr())
    sales = weighted_degrees if graph.sales is None else graph.sales
    np.save(folder / "sales.npy", sales.astype(np.float32))
    edges = graph.adjacency.nnz if metadata.directed else graph.adjacency.nnz // 2
    return SnapshotStats(baskets=graph.baskets, products=int(np.count_nonzero(sales)), edges=edges)


class Dataset:
    """Reads a stored dataset. A snapshot that was never written reads as one with no edges."""

    def __init__(self, path: Path) -> None:
        manifest = DATASET.read(path)
        self.path = path
        self.nodes: int = manifest["nodes"]
        self.notes: list[str] = manifest["notes"]
        self.advice: list[str] = manifest.get("advice", [])
        self.tables: list[str] = manifest["tables"]
        self.stats = {
            Snapshot.from_json(entry): SnapshotStats.from_json(entry) for entry in manifest["snapshots"]
        }
        linked = frozenset(snapshot for snapshot, stats in self.stats.items() if stats.edges)
        self.metadata = Metadata.from_json(manifest, linked)
        for snapshot, stats in self.stats.items():
            weight = float(self.degrees([snapshot], "out", weighted=True).sum())
            self.stats[snapshot] = replace(
                stats, sales=float(self.total_sales([snapshot]).sum()), weight=weight
            )

    @cached_property
    def products(self) -> Products:
        """The item key, name and type of every node, which are read on first use."""
        return Products.load(self.path)

    @property
    def edge_counts(self) -> dict[Snapshot, int]:
        """The number of edges in each snapshot."""
        return {snapshot: stats.edges for snapshot, stats in self.stats.items()}

    @property
    def has_baskets(self) -> bool:
        """Whether the dataset has real baskets, and not only edges."""
        return "baskets" in self.tables

    @cached_property
    def has_counts(self) -> bool:
        """Whether the weights of edges say how often: in a log of baskets, or in a list that has weights."""
        if self.has_baskets:
            return True
        return any(
            (self.degrees([snapshot], weighted=True) != self.degrees([snapshot])).any()
            for snapshot in self.metadata.linked
        )

    def table(self, name: str) -> pl.LazyFrame:
        """Scan one of the dated tables that `tables` names, such as `baskets`."""
        return pl.scan_parquet(self.path / f"{name}.parquet", glob=False)

    def baskets(self, snapshots: Sequence[Snapshot]) -> Baskets:
        """The baskets of these snapshots of a log."""
        wanted = pl.LazyFrame(list(snapshots), {"context": pl.String, "season": pl.Int32}, orient="row")
        lines = (
            self.table("baskets")
            .join(wanted.with_row_index("snapshot"), ["context", "season"], maintain_order="left")
            .select("snapshot", "basket", "node_id", "time")
            .sort("snapshot", maintain_order=True)
            .collect()
        )
        basket = lines["basket"].rle_id().cast(pl.Int32).to_numpy()
        first_lines = np.flatnonzero(np.diff(basket, prepend=-1))
        indptr = np.append(first_lines, len(lines)).astype(np.int32)
        incidence = csr_array(
            (np.ones(len(lines), np.float32), lines["node_id"].to_numpy().copy(), indptr),
            shape=(len(first_lines), self.nodes),
        )
        return Baskets(
            snapshot_index=lines["snapshot"].cast(pl.Int32).to_numpy()[first_lines],
            times=lines["time"].to_numpy()[first_lines],
            pair_weights=np.ones(len(first_lines), np.float32),
            incidence=incidence,
        )

    def edges(self, snapshots: Sequence[Snapshot]) -> Edges:
        """The edges of these snapshots of an edge list."""
        matrices = [self.rows([snapshot], np.arange(self.nodes), "out").tocoo() for snapshot in snapshots]
        return Edges(
            snapshot_index=np.repeat(np.arange(len(matrices), dtype=np.int32), [m.nnz for m in matrices]),
            src=np.concatenate([np.empty(0, np.int32), *(matrix.row for matrix in matrices)], dtype=np.int32),
            dst=np.concatenate([np.empty(0, np.int32), *(matrix.col for matrix in matrices)], dtype=np.int32),
            weights=np.concatenate([np.empty(0, np.float32), *(matrix.data for matrix in matrices)]),
        )

    def rows(
        self, snapshots: Iterable[Snapshot], node_ids: NDArray[Any], direction: Direction = "both"
    ) -> csr_array:
        """The adjacency rows [len(node_ids), N] of `node_ids`, summed over `snapshots`. Columns ascend."""
        return self._sum_rows(self._matrix_folders(snapshots, direction), node_ids)

    def weights(
        self, snapshots: Iterable[Snapshot], src: NDArray[Any], dst: NDArray[Any]
    ) -> NDArray[np.float32]:
        """The weight [P] of each pair (src, dst), summed over both directions and over `snapshots`."""
        order = np.lexsort((dst, src))  # so that the files are read from front to back
        sorted_src = src[order]
        sorted_dst = dst[order]
        weights = np.zeros(len(src), np.float32)
        for folder in self._matrix_folders(snapshots, "both"):
            matrix = map_csr(folder, self.nodes)
            pairs, entries = find_entries(matrix, sorted_src, sorted_dst)
            weights[order[pairs]] += matrix.data[entries]
        return weights

    def degrees(
        self, snapshots: Iterable[Snapshot], direction: Direction = "both", weighted: bool = False
    ) -> NDArray[np.float64]:
        """Each node's number of edges, or their weight, summed over `snapshots`, as [N]."""
        degrees = np.zeros(self.nodes)
        for folder in self._matrix_folders(snapshots, direction):
            degrees += row_sums(folder) if weighted else row_lengths(folder)
        return degrees

    def sales(self, snapshot: Snapshot) -> NDArray[Any]:
        """The number of baskets that hold each product, as [N]. For an edge list, its weighted degree."""
        if snapshot not in self.stats:
            return np.zeros(self.nodes, np.float32)
        return np.array(map_array(_snapshot_folder(self.path, self.metadata, snapshot) / "sales.npy"))

    def total_sales(self, snapshots: Iterable[Snapshot]) -> NDArray[np.float64]:
        """The sum [N] of `sales` over these snapshots."""
        return sum(map(self.sales, snapshots), np.zeros(self.nodes))

    def known_products(self, season: int) -> NDArray[np.bool_]:
        """A mask [N] of the products that exist by the end of `season`.

        Those are the ones sold or linked by then, in any context, and those of the catalogue.
        """
        return self._first_seasons <= season

    @cached_property
    def _first_seasons(self) -> NDArray[np.int64]:
        """The season [N] of each product's first sale. Static contexts and the catalogue precede them all."""
        first_seasons = np.full(self.nodes, len(self.metadata.seasons))
        for snapshot in self.stats:
            season = snapshot.season if isinstance(snapshot.season, int) else ALWAYS_KNOWN
            is_sold = self.sales(snapshot) > 0
            first_seasons[is_sold & (season < first_seasons)] = season
        catalogued = self.path / "catalogued.npy"
        if catalogued.exists():
            first_seasons[np.load(catalogued)] = ALWAYS_KNOWN
        return first_seasons

    def _sum_rows(self, folders: list[Path], node_ids: NDArray[Any]) -> csr_array:
        """Add the matrices' rows by halves, or hundreds of small snapshots would each copy the whole sum."""
        if not folders:
            return csr_array((len(node_ids), self.nodes), dtype=np.float32)
        if len(folders) == 1:
            return map_csr(folders[0], self.nodes)[node_ids]
        return self._sum_rows(folders[::2], node_ids) + self._sum_rows(folders[1::2], node_ids)

    def _matrix_folders(self, snapshots: Iterable[Snapshot], direction: Direction) -> list[Path]:
        """The folders of the matrices whose sum holds these snapshots' edges in this direction."""
        if not self.metadata.directed:
            stored_directions = ["out"]
        elif direction == "both":
            stored_directions = ["out", "in"]
        else:
            stored_directions = [direction]
        folders = []
        for snapshot in snapshots:
            if snapshot in self.metadata.linked:
                folder = _snapshot_folder(self.path, self.metadata, snapshot)
                folders += [folder / name for name in stored_directions]
        return folders
