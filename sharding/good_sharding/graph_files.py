"""The interface of the files that hold a dataset's graphs, and the records that go into and out of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from good_sharding.sparse_rows import look_up_in_blocks, renumber, sort_columns

Direction = Literal["out", "in", "both"]  # which of a node's edges are meant; undirected, all are the same
Positions = NDArray[np.int64]  # of stored snapshots, in a `SnapshotSet`. One that is repeated counts again
StatsColumns = dict[str, NDArray[Any]]  # for each field of `SnapshotStats`, its value [S] in every snapshot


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


class GraphFiles(ABC):
    """Reads the graphs of one layout on disk. The methods mean what those of `Dataset` do."""

    nodes: int

    @abstractmethod
    def row_blocks(
        self, positions: Positions, node_ids: NDArray[Any], direction: Direction
    ) -> Iterator[csr_array]:
        """The rows of `node_ids` in one or more consecutive blocks, whose columns may be in any order."""

    @abstractmethod
    def degrees(self, positions: Positions, direction: Direction, weighted: bool) -> NDArray[np.float64]:
        """Each node's number of edges, or their weight, as [N]."""

    @abstractmethod
    def sales(self, positions: Positions) -> NDArray[np.float64]:
        """The number of baskets that hold each product, or its weighted degree, as [N]."""

    def baskets(self, positions: Positions) -> Baskets:
        """The baskets of a log. An edge list has none."""
        incidence = csr_array((0, self.nodes), dtype=np.float32)
        return Baskets(np.empty(0, np.int32), np.empty(0, "M8[us]"), np.empty(0, np.float32), incidence)

    def edges(self, positions: Positions) -> Edges:
        """The edges of each snapshot, from its rows."""
        empty = np.empty(0, np.int32)
        pieces = [Edges(empty, empty, empty, np.empty(0, np.float32))]
        for index in range(len(positions)):
            snapshot = positions[index : index + 1]
            node_ids = np.flatnonzero(self.sales(snapshot)).astype(np.int32)
            first_row = 0
            for block in self.row_blocks(snapshot, node_ids, "out"):
                cells = sort_columns(block).tocoo()
                src = node_ids[first_row + cells.row]
                pieces.append(Edges(np.full_like(src, index), src, cells.col.astype(np.int32), cells.data))
                first_row += block.shape[0]
        return Edges(*map(np.concatenate, zip(*pieces, strict=True)))

    def weights(self, positions: Positions, src: NDArray[Any], dst: NDArray[Any]) -> NDArray[np.float32]:
        """The weight [P] of each pair, from the rows of `src`, which ascends."""
        node_ids, rows = renumber(src, self.nodes)
        return look_up_in_blocks(self.row_blocks(positions, node_ids, "both"), rows, dst)
