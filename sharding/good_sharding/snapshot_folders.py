"""Reads the graphs of a dataset of format version 1, which has a folder of CSR matrices for each snapshot."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.edge_files import stored_directions
from good_sharding.graph_files import Baskets, Direction, GraphFiles, Positions, StatsColumns
from good_sharding.snapshot_sets import STATIC_SEASONS, SnapshotSet
from good_sharding.sparse_rows import offsets_of


class SnapshotFolders(GraphFiles):
    """The snapshots that a manifest of version 1 lists, with their statistics and their graphs."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        self.nodes = manifest["nodes"]
        self._directed = manifest["directed"]
        self._baskets_file = folder / "baskets.parquet"
        contexts = manifest["contexts"]

        def numbers(entry: Mapping[str, Any]) -> tuple[int, int]:
            return contexts.index(entry["context"]), STATIC_SEASONS.get(entry["season"], entry["season"])

        self._entries = sorted(manifest["snapshots"], key=numbers)
        self._folders = [
            folder / "snapshots" / f"{contexts.index(entry['context'])}-{entry['season']}"
            for entry in self._entries
        ]
        context_ids, seasons = np.array([numbers(entry) for entry in self._entries]).T
        self.snapshots = SnapshotSet(contexts, context_ids, seasons)

    def read_stats(self) -> StatsColumns:
        """The statistics in the manifest, and those that it lacks, from the snapshots' files."""
        listed = ["products", "edges", *(["baskets"] if self._baskets_file.exists() else [])]
        stats = {name: np.array([entry[name] for entry in self._entries]) for name in listed}
        singles = np.arange(len(self._entries))[:, None]
        stats["sales"] = np.array([self.sales(single).sum() for single in singles])
        stats["weight"] = np.array([self.degrees(single, "out", weighted=True).sum() for single in singles])
        return stats

    def row_blocks(
        self, positions: Positions, node_ids: NDArray[Any], direction: Direction
    ) -> Iterator[csr_array]:
        total = csr_array((len(node_ids), self.nodes), dtype=np.float32)
        for folder in self._matrix_folders(positions, direction):
            arrays = tuple(_map(folder / f"{name}.npy") for name in ("weights", "indices", "indptr"))
            total = total + csr_array(arrays, shape=(self.nodes, self.nodes))[node_ids]
        yield total

    def degrees(self, positions: Positions, direction: Direction, weighted: bool) -> NDArray[np.float64]:
        degrees = np.zeros(self.nodes)
        for folder in self._matrix_folders(positions, direction):
            degrees += _map(folder / "strength.npy") if weighted else np.diff(_map(folder / "indptr.npy"))
        return degrees

    def sales(self, positions: Positions) -> NDArray[np.float64]:
        sales = np.zeros(self.nodes)
        for position in positions:
            sales += _map(self._folders[position] / "sales.npy")
        return sales

    def baskets(self, positions: Positions) -> Baskets:
        if not self._baskets_file.exists():
            return super().baskets(positions)
        names = [
            (self._entries[position]["context"], self._entries[position]["season"]) for position in positions
        ]
        wanted = pl.LazyFrame(names, {"context": pl.String, "season": pl.Int32}, orient="row")
        lines = (
            pl.scan_parquet(self._baskets_file, glob=False)
            .join(wanted.with_row_index("snapshot"), ["context", "season"])
            .sort("snapshot", "basket", "node_id")
            .collect()
        )
        baskets = lines.group_by("snapshot", "basket", maintain_order=True).agg(pl.first("time"), pl.len())
        node_ids = lines["node_id"].to_numpy(writable=True)
        arrays = (np.ones(len(lines), np.float32), node_ids, offsets_of(baskets["len"].to_numpy()))
        return Baskets(
            snapshot_index=baskets["snapshot"].cast(pl.Int32).to_numpy(),
            times=baskets["time"].to_numpy(),
            pair_weights=np.ones(len(baskets), np.float32),  # version 1 weighed no basket down
            incidence=csr_array(arrays, shape=(len(baskets), self.nodes)),
        )

    def _matrix_folders(self, positions: Positions, direction: Direction) -> list[Path]:
        names = stored_directions(self._directed, direction)
        return [self._folders[position] / name for position in positions for name in names]


def _map(file: Path) -> NDArray[Any]:
    return np.asarray(np.load(file, mmap_mode="r"))
