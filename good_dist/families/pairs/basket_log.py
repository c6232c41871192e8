"""All seasons of a basket log or an edge list as incidence matrices, of which a job holds one copy.

In an edge list, a basket is one node's neighbours in one snapshot and one direction: the node has the basket,
and the basket has the neighbours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from good_dist.distributed.partition_book import PartitionBook
from good_dist.families.pairs.market_cells import MarketCells
from good_dist.families.pairs.season_lengths import days_a_season
from good_dist.nn.sparse import CsrMatrix
from good_sharding.snapshots import Dataset, Snapshot

STATIC = -1  # in place of the season of a snapshot that has none
EDGES_READ_AT_ONCE = 2**21  # of all ranks, so that none ever holds a whole edge list


class BasketFacts(NamedTuple):
    """What is known of each basket. Every field is [B], and baskets are in order of market."""

    market: Tensor  # the index into `BasketLog.markets`
    season: Tensor
    position: Tensor  # tells it from the others of its snapshot, on whichever rank
    day: Tensor  # since 1970, with its fraction. An edge has no date, and 0
    size: Tensor  # its products, or the total weight of its edges
    tally: Tensor  # what it adds to its market's number of baskets: 1, or its edges
    pair_weight: Tensor  # what it adds to the count of each of its pairs, which is less if it is huge
    direction: Tensor  # 1 for a node's outgoing edges, -1 for its incoming, and else 0
    unit: Tensor  # turns a count back into the data's own unit. It is 0 for incoming edges


@dataclass(frozen=True)
class BasketLog:
    """The baskets of a rank's local nodes, in every season that a job reads or learns from.

    Whoever reads it must leave out the seasons that it may not see, as `history.build_history` does.
    """

    markets: Sequence[str]
    node_baskets: CsrMatrix  # [local, B], with ascending columns
    basket_nodes: CsrMatrix  # [B, N]. The values are edge weights, at a mean of 1 in each snapshot
    facts: BasketFacts
    book: PartitionBook
    days_a_season: float | None  # None for an edge list
    is_directed: bool

    @property
    def has_baskets(self) -> bool:
        """Whether the baskets are real. Every rank then has them all, and a node is in its own baskets."""
        return self.days_a_season is not None

    @cached_property
    def cells(self) -> MarketCells:
        """`node_baskets` with a row for each node and market."""
        return MarketCells.split(self.node_baskets, self.facts.market, len(self.markets))

    @cached_property
    def market_index(self) -> dict[str, int]:
        """Each market's index into `markets`."""
        return {market: index for index, market in enumerate(self.markets)}

    @property
    def sales(self) -> Tensor:
        """[B]: what a basket adds to the sales of a node that has it."""
        return torch.ones_like(self.facts.size) if self.has_baskets else self.facts.size

    @property
    def degrees(self) -> Tensor:
        """[B]: what a basket adds to the degree of a node that has it."""
        return (self.facts.size - 1) * self.facts.pair_weight if self.has_baskets else self.facts.size

    def sum_baskets(self, bins: Tensor, values: Tensor, bin_count: int) -> Tensor:
        """Add up `values` [B, D] over the baskets of all ranks, into [bin_count, D] by their `bins` [B]."""
        sums = values.new_zeros(bin_count, values.shape[1], dtype=torch.float64)
        sums.index_add_(0, bins, values.double())
        return sums if self.has_baskets else self.book.world.all_reduce(sums)

    def sum_by_node(self, bins: Tensor, values: Tensor, bin_count: int) -> csr_array:
        """Add up `values` [B] over each local node's baskets, into [local, bin_count] by their `bins` [B]."""
        is_counted = values != 0
        offsets = F.pad(is_counted.cumsum(0), (1, 0))
        one_hot = CsrMatrix(offsets.int(), bins[is_counted].int(), values[is_counted].float(), bin_count)
        return self.node_baskets.to_scipy() @ one_hot.to_scipy()


def read_log(
    dataset: Dataset, markets: Sequence[str], snapshots: Sequence[Snapshot], book: PartitionBook
) -> BasketLog:
    """Read these snapshots of these markets, for the nodes that `book` has as local."""
    market_index = {market: index for index, market in enumerate(markets)}
    snapshots = sorted(snapshots, key=lambda snapshot: market_index[snapshot.context])
    read = _read_baskets if dataset.has_baskets else _read_edges
    node_baskets, basket_nodes, snapshot_index, columns = read(dataset, snapshots, book)

    snapshot_markets = np.array([market_index[context] for context, _ in snapshots], np.int32)
    seasons = np.array([season if isinstance(season, int) else STATIC for _, season in snapshots], np.int32)
    columns |= {"market": snapshot_markets[snapshot_index], "season": seasons[snapshot_index]}
    device = book.world.device
    shape = (len(snapshot_index),)
    facts = {name: torch.as_tensor(values, device=device).expand(shape) for name, values in columns.items()}
    return BasketLog(
        markets=markets,
        node_baskets=CsrMatrix.from_scipy(node_baskets, device),
        basket_nodes=CsrMatrix.from_scipy(basket_nodes, device),
        facts=BasketFacts(**facts),
        book=book,
        days_a_season=days_a_season(dataset) if dataset.has_baskets else None,
        is_directed=dataset.metadata.directed,
    )


class _Incidence(NamedTuple):
    node_baskets: csr_array
    basket_nodes: csr_array
    snapshot_index: NDArray[Any]  # [B], ascending
    facts: dict[str, Any]  # the fields of `BasketFacts` but for market and season. A number serves all


def _read_baskets(dataset: Dataset, snapshots: Sequence[Snapshot], book: PartitionBook) -> _Incidence:
    baskets = dataset.baskets(snapshots)
    index = baskets.snapshot_index
    facts = {
        "position": (np.arange(len(index)) - np.searchsorted(index, index)).astype(np.int32),
        "day": (baskets.times - np.datetime64(0, "D")) / np.timedelta64(1, "D"),
        "size": np.diff(baskets.incidence.indptr).astype(np.float32),
        "tally": 1.0,
        "pair_weight": baskets.pair_weights.copy(),
        "direction": 0,
        "unit": 1.0,
    }
    node_baskets = baskets.incidence[:, book.local_ids].T.tocsr()
    return _Incidence(node_baskets, baskets.incidence, index, facts)


def _read_edges(dataset: Dataset, snapshots: Sequence[Snapshot], book: PartitionBook) -> _Incidence:
    is_directed = dataset.metadata.directed
    ends_per_edge = 1 if is_directed else 2
    stats = [dataset.stats[snapshot] for snapshot in snapshots]
    # Weights may be in any unit, so they are brought to a mean of 1.
    units = np.array([stat.weight / max(stat.edges * ends_per_edge, 1) for stat in stats], np.float32)
    row_of_node = np.full(dataset.nodes, -1)
    row_of_node[book.local_ids] = np.arange(len(book.local_ids))

    # A basket's key is made of its snapshot, whether its edges come in, and its node.
    keys = [np.empty(0, np.int64)]
    lists = [csr_array((0, dataset.nodes), dtype=np.float32)]
    for first, chunk in _chunks(snapshots, [stat.edges for stat in stats]):
        edges = dataset.edges(chunk)
        index = edges.snapshot_index.astype(np.int64) + first
        weights = edges.weights / units[index]
        entry_keys = 2 * index * dataset.nodes + edges.src
        neighbours = edges.dst
        if is_directed:
            entry_keys = np.concatenate([entry_keys, (2 * index + 1) * dataset.nodes + edges.dst])
            neighbours = np.concatenate([neighbours, edges.src])
            weights = np.tile(weights, 2)
        is_local = row_of_node[entry_keys % dataset.nodes] >= 0
        chunk_keys, rows = np.unique(entry_keys[is_local], return_inverse=True)
        keys.append(chunk_keys)
        entries = (weights[is_local], (rows.astype(np.int32), neighbours[is_local]))
        lists.append(csr_array(entries, shape=(len(chunk_keys), dataset.nodes)))

    basket_nodes = sparse.vstack(lists, "csr")
    snapshot_and_direction, node_ids = np.divmod(np.concatenate(keys), dataset.nodes)
    snapshot_index, is_incoming = np.divmod(snapshot_and_direction, 2)
    facts = {
        "position": (2 * node_ids + is_incoming).astype(np.int32),
        "day": 0.0,
        "size": basket_nodes.sum(axis=1),
        "tally": np.diff(basket_nodes.indptr).astype(np.float32) / ends_per_edge,
        "pair_weight": 1.0,
        "direction": (1 - 2 * is_incoming).astype(np.int8) if is_directed else 0,
        "unit": np.where(is_incoming, 0, units[snapshot_index]),
    }
    baskets = len(node_ids)
    node_baskets = csr_array(
        (np.ones(baskets, np.float32), (row_of_node[node_ids], np.arange(baskets))),
        shape=(len(book.local_ids), baskets),
    )
    return _Incidence(node_baskets, basket_nodes, snapshot_index, facts)


def _chunks(snapshots: Sequence[Snapshot], edges: Sequence[int]) -> Iterator[tuple[int, Sequence[Snapshot]]]:
    """Runs of snapshots with about `EDGES_READ_AT_ONCE` edges, each after the index of its first."""
    chunk_numbers = np.cumsum(edges) // EDGES_READ_AT_ONCE
    _, firsts, lengths = np.unique(chunk_numbers, return_index=True, return_counts=True)
    for first, length in zip(firsts.tolist(), lengths.tolist(), strict=True):
        yield first, snapshots[first : first + length]
