"""A log on disk: the baskets of all snapshots, one after another, as one incidence matrix in CSR form.

No pair is stored. Only each product's number of partners in each snapshot is, as it is slow to derive.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.array_files import ArrayFile, appending, node_id_dtype
from good_sharding.graph_files import Baskets, Direction, GraphFiles, Positions, StatsColumns
from good_sharding.pair_counts import PairCounts, count_partners, pair_weights
from good_sharding.sparse_rows import offsets_of, renumber, split_into_blocks

CACHE_BYTES = 2**27  # for the pair counts of snapshots that are asked for again and again
CACHE_ENTRIES = 64
COUNTED_LINES = 2**16  # whose partners are counted at a time, unless one snapshot has more
MAX_THREADS = 4


def write_baskets(folder: Path, baskets: Baskets, snapshots: int) -> StatsColumns:
    """Write the baskets of all `snapshots` into a dataset's folder, and return the snapshots' statistics."""
    incidence = baskets.incidence
    nodes = incidence.shape[1]
    (folder / "baskets").mkdir()
    np.save(folder / "baskets/indptr.npy", incidence.indptr)
    np.save(folder / "baskets/node_ids.npy", incidence.indices.astype(node_id_dtype(nodes), copy=False))
    np.save(folder / "baskets/times.npy", baskets.times)

    sizes = np.diff(incidence.indptr)
    basket_counts = np.bincount(baskets.snapshot_index, minlength=snapshots)
    first_baskets = offsets_of(basket_counts)
    sales = np.diff(incidence.indptr[first_baskets])

    def count(block: slice) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The snapshot, the node id and the degree of each product that these snapshots sold."""
        indptr = incidence.indptr[first_baskets[block.start] : first_baskets[block.stop] + 1]
        node_ids = incidence.indices[indptr[0] : indptr[-1]]
        # With a column for each snapshot and product, one matrix product counts all the snapshots.
        offsets = np.arange(block.stop - block.start) * nodes
        cells, columns = renumber(np.repeat(offsets, sales[block]) + node_ids, offsets[-1] + nodes)
        arrays = (np.ones(len(columns), bool), columns, indptr - indptr[0])
        degrees = count_partners(csr_array(arrays, shape=(len(indptr) - 1, len(cells))))
        return cells // nodes, cells % nodes, degrees

    products = np.zeros(snapshots, np.int64)
    edges = np.zeros(snapshots, np.int64)
    blocks = split_into_blocks(sales, COUNTED_LINES)
    (folder / "sold").mkdir()
    with (
        appending(folder / "sold/node_ids.npy", node_id_dtype(nodes)) as append_node_ids,
        appending(folder / "sold/degrees.npy", node_id_dtype(nodes)) as append_degrees,
        ThreadPoolExecutor(min(pl.thread_pool_size(), MAX_THREADS)) as pool,
    ):
        for block, (snapshot_index, node_ids, degrees) in zip(blocks, pool.map(count, blocks), strict=True):
            append_node_ids(node_ids)
            append_degrees(degrees)
            products[block] = np.bincount(snapshot_index)
            edges[block] = np.bincount(snapshot_index, degrees) // 2
    weight = np.bincount(baskets.snapshot_index, sizes * _weighted_partners(sizes), snapshots)
    return {"baskets": basket_counts, "products": products, "edges": edges, "sales": sales, "weight": weight}


class BasketFiles(GraphFiles):
    """Reads what `write_baskets` wrote."""

    def __init__(self, folder: Path, nodes: int, stats: StatsColumns) -> None:
        self.nodes = nodes
        self._indptr = ArrayFile(folder / "baskets/indptr.npy")
        self._node_ids = ArrayFile(folder / "baskets/node_ids.npy")
        self._times = ArrayFile(folder / "baskets/times.npy")
        self._sold_ids = ArrayFile(folder / "sold/node_ids.npy")
        self._sold_degrees = ArrayFile(folder / "sold/degrees.npy")
        self._edges = stats["edges"]
        # Where each snapshot starts in the files, as [S + 1].
        self._first_baskets = offsets_of(stats["baskets"])
        self._first_lines = offsets_of(stats["sales"])
        self._first_sold = offsets_of(stats["products"])
        self._cache: OrderedDict[bytes, PairCounts] = OrderedDict()  # by positions, the latest used last
        self._recent: deque[bytes] = deque(maxlen=CACHE_ENTRIES)  # what is read once is not cached

    def baskets(self, positions: Positions) -> Baskets:
        starts, stops = _ranges(self._first_baskets, positions)
        incidence = self._incidence(positions)
        return Baskets(
            snapshot_index=np.repeat(np.arange(len(positions), dtype=np.int32), stops - starts),
            times=self._times.read(starts, stops),
            pair_weights=pair_weights(np.diff(incidence.indptr)),
            incidence=incidence,
        )

    def row_blocks(
        self, positions: Positions, node_ids: NDArray[Any], direction: Direction
    ) -> Iterator[csr_array]:
        key = positions.tobytes()
        counts = self._cache.pop(key, None)
        recurs = counts is not None or key in self._recent
        if counts is None:
            self._recent.append(key)
            counts = PairCounts(self._incidence(positions), 2 * int(self._edges[positions].sum()))
        blocks = counts.row_blocks(node_ids)
        if recurs and counts.nbytes <= CACHE_BYTES:
            self._cache[key] = counts
        held = sum(cached.nbytes for cached in self._cache.values())
        while held > CACHE_BYTES or len(self._cache) > CACHE_ENTRIES:
            held -= self._cache.popitem(last=False)[1].nbytes
        return blocks

    def degrees(self, positions: Positions, direction: Direction, weighted: bool) -> NDArray[np.float64]:
        degrees = np.zeros(self.nodes)
        for block in self._blocks(positions):
            if weighted:
                sizes = self._sizes(block)
                values = np.repeat(_weighted_partners(sizes), sizes)
                np.add.at(degrees, self._lines(block), values)
            else:
                ranges = _ranges(self._first_sold, block)
                np.add.at(
                    degrees, self._sold_ids.read(*ranges), self._sold_degrees.read(*ranges).astype(float)
                )
        return degrees

    def sales(self, positions: Positions) -> NDArray[np.float64]:
        sales = np.zeros(self.nodes)
        for block in self._blocks(positions):
            np.add.at(sales, self._lines(block), 1.0)
        return sales

    def _blocks(self, positions: Positions) -> list[Positions]:
        """The positions in groups with a bounded number of lines."""
        starts, stops = _ranges(self._first_lines, positions)
        return [positions[block] for block in split_into_blocks(stops - starts)]

    def _lines(self, positions: Positions) -> NDArray[Any]:
        """The node ids in the baskets of these snapshots."""
        return self._node_ids.read(*_ranges(self._first_lines, positions))

    def _sizes(self, positions: Positions) -> NDArray[Any]:
        """The number of products in each basket of these snapshots."""
        starts, stops = _ranges(self._first_baskets, positions)
        return np.asarray(self._indptr.read(starts + 1, stops + 1) - self._indptr.read(starts, stops))

    def _incidence(self, positions: Positions) -> csr_array:
        node_ids = np.concatenate([self._lines(block) for block in self._blocks(positions)], dtype=np.int32)
        sizes = self._sizes(positions)
        arrays = (np.ones(len(node_ids), np.float32), node_ids, offsets_of(sizes))
        return csr_array(arrays, shape=(len(sizes), self.nodes))


def _ranges(offsets: NDArray[Any], positions: Positions) -> tuple[NDArray[Any], NDArray[Any]]:
    return offsets[positions], offsets[positions + 1]


def _weighted_partners(sizes: NDArray[Any]) -> NDArray[np.float64]:
    """What a basket of each of these sizes adds to the weighted degree of each of its products."""
    return np.asarray((sizes - 1.0) * pair_weights(sizes))
